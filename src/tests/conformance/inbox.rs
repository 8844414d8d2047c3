//! Appends to the inbox, and their merges. ClickHouse has no inbox, and must end with the same tables.

use serde_json::json;

use crate::base::error::Error;
use crate::destination::Billing;
use crate::destination::Counting;
use crate::target::names;
use crate::tests::bed::Bed;
use crate::tests::faults::{Fault, inject, recorded, rejecting, times_sent};
use crate::tests::records::{bare, id, put, remove, s, set};
use crate::tests::s3::{S3, account};

const INBOX: &str = "inbox = true";

pub async fn appends_wait_for_a_merge(bed: &Bed) {
    let (older, newer) = (bed.configured(INBOX), bed.configured(INBOX));
    older.commit(&[set(1, "old", "1"), bare(2, "gone")]).await;
    newer.commit(&[put(4, id("new"), json!({"w": s("4")})), remove(3, id("gone"))]).await;
    older.commit(&[set(3, "new", "stale")]).await;
    if bed.warehouse.capabilities().inbox.is_some() {
        // The last change is counted once: its first append was built for an old layout, and was deleted again.
        assert_eq!((bed.rows().await.len(), bed.waiting().await), (0, 5));
        let merged = bed.merge().await;
        assert_eq!((merged.merged, merged.changed), (5, 3));
    }
    bed.assert_rows(json!([{"id": "old", "v": "1"}, {"id": "new", "w": "4"}])).await;
    assert_eq!((bed.waiting().await, bed.totals().await.tombstones), (0, 1));

    let (warehouse, scripts) = recorded(&bed.warehouse);
    bed.writer_on(warehouse, None).pipeline.merger.merge(&bed.table).await.unwrap();
    let scripts = scripts.lock().unwrap();
    let mut statements = scripts.iter().flat_map(|script| &script.statements);
    assert!(statements.all(|sql| sql.starts_with("SELECT")));
}

pub async fn a_merge_removes_only_what_it_consumed(bed: &Bed) {
    let writer = bed.configured(INBOX);
    writer.commit(&[bare(1, "early")]).await;
    let target = bed.target().await;
    let waiting = bed.appends().await;
    let chosen = Vec::from_iter(waiting.iter().map(|append| append.id.as_str()));
    writer.commit(&[bare(2, "late")]).await;
    if bed.warehouse.capabilities().inbox.is_some() {
        bed.warehouse.inbox().unwrap().merge(&target, &chosen, Counting::Exact).await.unwrap();
        bed.assert_rows(json!([{"id": "early"}])).await;
        assert_eq!(bed.merge().await.merged, 1);
    }
    bed.assert_rows(json!([{"id": "early"}, {"id": "late"}])).await;
}

pub async fn a_rejected_append_holds_up_no_other(bed: &Bed) {
    let writer = bed.configured(INBOX);
    for key in ["a", "b", "c"] {
        writer.commit(&[bare(1, key)]).await;
    }
    let target = bed.target().await;
    let waiting = bed.appends().await;
    if let Some(poisoned) = waiting.first().map(|append| append.id.clone()) {
        let picky = rejecting(&bed.warehouse, &poisoned);
        let error = bed.writer_on(picky, None).pipeline.merger.merge(&bed.table).await.unwrap_err();
        assert!(error.to_string().contains(&waiting[0].id));
        assert_eq!((bed.rows().await.len(), bed.waiting().await), (2, 1));

        // Dropping the inbox loses that change, which must not pass unnoticed.
        bed.warehouse.admin(None).drop_tables(&[target.table(names::INBOX)]).await.unwrap();
    }
    writer.commit(&[bare(2, "d")]).await;
    assert_eq!(bed.is_backfill_due().await, !waiting.is_empty());
}

pub async fn an_oversized_batch_merges_only_itself(bed: &Bed) {
    if bed.warehouse.capabilities().inbox.is_none_or(|limits| limits.write_bytes == usize::MAX) {
        let unlimited = ["duckdb", "motherduck", "clickhouse", "postgres", "pgbouncer"];
        return assert!(unlimited.contains(&bed.name));
    }
    bed.configured(INBOX).commit(&[bare(1, "waits")]).await;
    let large = |step: u32| put(step, id(&step.to_string()), json!({"v": s(&"x".repeat(390_000))}));
    let records: Vec<_> = (0..11).map(large).collect();
    let refusing = inject(&bed.warehouse, |script| match script.carries("newness") {
        true => Fault::Refuse(Error::fatal("injected: no")),
        false => Fault::None,
    });
    bed.writer_on(refusing, None).refusal(&records).await;
    assert_eq!(bed.waiting().await, 1);
    assert_eq!(bed.writer().commit(&records).await.changed, 11);
    assert_eq!((bed.totals().await.rows, bed.waiting().await), (11, 1));
}

pub async fn objects_in_s3_are_merged_with_one_merge(bed: &Bed) {
    let s3 = S3::default();
    let bed = &bed.with_s3_inbox(account(s3.clone()), Billing::ByScan, 700);
    let (warehouse, scripts) = recorded(&bed.warehouse);
    let function = bed.function_on(warehouse, Some(""));
    function.take(&[set(1, "old", "1"), bare(2, "gone")]).await;
    function.take(&[put(4, id("new"), json!({"w": s("4")})), remove(3, id("gone"))]).await;
    function.take(&[set(3, "new", "stale"), set(5, "old", "5")]).await;
    assert_eq!(
        (scripts.lock().unwrap().len(), s3.contents().requests.clone()),
        (0, vec!["PUT".to_owned(); 3])
    );

    let drained = function.drain().await;
    assert_eq!((drained.merged, drained.error.is_none(), s3.keys("").len()), (6, true, 0));
    bed.assert_rows(json!([{"id": "old", "v": "5"}, {"id": "new", "w": "4"}])).await;
    let merges = usize::from(bed.warehouse.capabilities().inbox.is_some());
    assert_eq!((times_sent(&scripts, "newness"), bed.waiting().await), (merges, 0));
}
