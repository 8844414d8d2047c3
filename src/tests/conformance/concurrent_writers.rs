//! Several writers on one target.

use futures_util::future::join_all;
use serde_json::json;

use crate::tests::bed::Bed;
use crate::tests::faults::{Fault, inject};
use crate::tests::records::{bare, id, n, put, remove, s, set};

pub async fn an_old_layout_leaves_no_stale_column(bed: &Bed) {
    let (early, late) = (bed.writer(), bed.writer());
    early.commit(&[set(1, "k", "1")]).await;
    late.commit(&[put(2, id("k"), json!({"v": s("2"), "extra": s("stale")}))]).await;
    early.commit(&[set(3, "k", "3")]).await;
    bed.assert_rows(json!([{"id": "k", "v": "3"}])).await;
}

/// The writers also race to create the target.
pub async fn racing_writers_agree(bed: &Bed) {
    let writers = (1..=6).map(async |step| {
        let version = |key| put(step, id(key), json!({"v": n(step)}));
        let (ghost, back) = if step == 6 {
            (remove(6, id("ghost")), version("back"))
        } else {
            (version("ghost"), remove(step, id("back")))
        };
        bed.writer().commit(&[version("twin"), ghost, back]).await
    });
    join_all(writers).await;
    bed.assert_rows(json!([{"id": "twin", "v": "6"}, {"id": "back", "v": "6"}])).await;
}

pub async fn racing_claims_agree(bed: &Bed) {
    let names = ["a!b", "a%b", "a b", "aB"];
    let writers = names.map(|_| bed.writer());
    for writer in &writers {
        writer.commit(&[remove(1, id("none"))]).await;
    }
    let claims = names.iter().zip(&writers).map(async |(name, writer)| {
        writer.commit(&[put(2, id(name), json!({*name: s(name)}))]).await
    });
    join_all(claims).await;
    let state = bed.target().await.state;
    assert_eq!((state.layout.columns.len(), state.status.is_backfill_due()), (4, false));
    let row = |name| json!({"id": name, &state.layout.column(name).unwrap().name: name});
    bed.assert_rows(names.map(row).into()).await;
}

/// Another writer creates the table, with fewer columns, just after this writer has found it missing.
pub async fn a_narrower_table_from_another_writer_is_not_taken_for_damage(bed: &Bed) {
    bed.writer().commit(&[bare(1, "a")]).await;
    let target = bed.target().await;
    let unbuilt = target.state.revised(|state| state.status.built_columns = None);
    bed.warehouse.writes().revise(&target, unbuilt).await.unwrap();
    let mut is_early = true;
    let early = inject(&bed.warehouse, move |script| {
        if script.carries("SELECT TABLE_NAME, COLUMN_NAME") && std::mem::take(&mut is_early) {
            script.statements[0] += " AND 1 = 0";
        }
        Fault::None
    });
    bed.writer_on(early, None).commit(&[set(2, "b", "2")]).await;
    bed.assert_rows(json!([{"id": "a"}, {"id": "b", "v": "2"}])).await;
    assert!(!bed.is_backfill_due().await);
}
