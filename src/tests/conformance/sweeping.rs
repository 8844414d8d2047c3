//! The floor, the sweep, and the reads that backfills and `verify` depend on.

use serde_json::json;

use crate::base::time::SECOND;
use crate::change::{OrderToken, Sequence};
use crate::destination::Destination;
use crate::destination::RowSet;
use crate::item::Key;
use crate::jobs::backfill;
use crate::jobs::backfill::{Options, Snapshot};
use crate::pipeline::{Checkpoint, SourceTable};
use crate::target::Concealer;
use crate::tests::bed::{Bed, Writer};
use crate::tests::records::{START, id, n, put, remove, s};

async fn wanted(bed: &Bed) -> SourceTable {
    let state = bed.target().await.state;
    SourceTable::keyed(state.source, state.layout.key_schema())
}

pub async fn sweep(bed: &Bed, writer: &Writer, step: i64) -> Option<u64> {
    let (wanted, floor) =
        (wanted(bed).await, OrderToken::new((START + step) * SECOND, Sequence::ZERO).unwrap());
    let (checkpoint, ..) = Checkpoint::open::<()>(&writer.pipeline, &wanted, "test").await.unwrap();
    backfill::sweep(
        &writer.pipeline,
        &wanted,
        &checkpoint,
        Snapshot::Scan { stamp: floor, read_by: floor.read_time().unwrap() },
        Options::default(),
    )
    .await
    .unwrap()
}

pub async fn below_the_floor_only_deletes_apply(bed: &Bed) {
    let (warm, appender) = (bed.writer(), bed.configured("inbox = true"));
    warm.commit(&[put(1, id("swept"), json!({})), put(11, id("live"), json!({}))]).await;
    appender.commit(&[put(2, id("waiting"), json!({}))]).await;
    assert!(sweep(bed, &bed.writer(), 10).await >= Some(1));
    bed.merge().await;
    warm.commit(&[
        put(1, id("swept"), json!({})),
        put(3, id("redriven"), json!({})),
        remove(4, id("deleted")),
    ])
    .await;
    bed.assert_rows(json!([{"id": "live"}])).await;
    assert!(bed.totals().await.tombstones >= 2);
    bed.check(&[&[put(12, id("swept"), json!({}))]], json!([{"id": "live"}, {"id": "swept"}]))
        .await;
}

pub async fn a_soft_sweep_flags_rows_as_deleted(bed: &Bed) {
    let writer = bed.configured("deletes = 'soft'");
    let item = || json!({"v": s("x")});
    let records = [
        put(1, id("swept"), item()),
        remove(2, id("kept")).old(item()).by_ttl(),
        put(11, id("live"), item()),
    ];
    writer.commit(&records).await;
    assert_eq!(sweep(bed, &writer, 10).await, Some(1));
    writer.commit(&records).await;
    writer.commit(&[remove(3, id("late")).old(item())]).await;
    bed.assert_rows(json!([
        {"id": "swept", "v": "x", "_skippr_deleted": "true"},
        {"id": "kept", "v": "x", "_skippr_deleted": "true", "_skippr_expired": "true"},
        {"id": "late", "v": "x", "_skippr_deleted": "true"},
        {"id": "live", "v": "x"},
    ]))
    .await;
    assert_eq!(bed.select("current", "id").await, ["live"]);
}

pub async fn rows_read_back_as_they_were_encoded(bed: &Bed) {
    let key = |number: &str| json!({"pk": {"B": "AP8="}, "sk": n(number)});
    let item = json!({"text": s("é"), "number": n("1.50"), "flag": {"BOOL": true}, "doc": {"M": {"b": n("1E-130"), "a": {"SS": ["x"]}}}});
    let writer = bed.writer();
    writer.commit(&[put(1, key("1E-130"), item.clone()), put(2, key("0"), json!({}))]).await;
    let (target, key) = (bed.target().await, Key::from_json(&key("1E-130").to_string()).unwrap());
    let catalogue = bed.warehouse.schema().catalogue(&target).await.unwrap();
    let rows = bed
        .warehouse
        .reads()
        .rows(&target, &catalogue, RowSet::Keys(vec![target.encode_key(&key)]))
        .await
        .unwrap();
    let (item, seen) = (serde_json::from_value(item).unwrap(), &mut Default::default());
    let stored = Concealer { target: &target, hash_key: None }.item(&key, &item, seen);
    let expected = target.encode_content(&key, Some(&stored), seen);
    assert_eq!(
        rows.iter().map(|row| (target.key_of(row), target.content(row))).collect::<Vec<_>>(),
        [(Some(key), target.content(&expected))]
    );
    assert_eq!(
        bed.warehouse
            .reads()
            .rows(&target, &catalogue, RowSet::Live { limit: Some(1) })
            .await
            .unwrap()
            .len(),
        1
    );

    let wanted = wanted(bed).await;
    let open =
        async || Checkpoint::open::<String>(&writer.pipeline, &wanted, "test").await.unwrap();
    for text in ["first", "it's \\ \"second\"; --"] {
        open().await.0.save(&text).await.unwrap();
        assert_eq!(open().await.2.as_deref(), Some(text));
    }
}

pub async fn the_floor_outlasts_a_dropped_column(bed: &Bed) {
    let writer = bed.writer();
    writer.commit(&[put(1000, id("live"), json!({"v": s("1")}))]).await;
    let target = bed.target().await;
    let floor = OrderToken::snapshot((START + 900) * SECOND).unwrap();
    bed.warehouse
        .writes()
        .sweep(&target, &target.state.revised(|state| state.floor = Some(floor)), floor, 0)
        .await
        .unwrap();
    bed.warehouse
        .sql(|syntax| {
            format!("ALTER TABLE {} DROP COLUMN {}", syntax.table(&bed.table), syntax.quote("v"))
        })
        .await;
    bed.check(&[&[put(1, id("deleted long ago"), json!({}))]], json!([{"id": "live"}])).await;
}
