//! Transactions on one target that overlap on purpose. Order tokens alone would fail each of these tests.

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::sync::Notify;

use super::bed::{Bed, on_engine};
use super::conformance::migrate;
use super::faults::{Fault, inject};
use super::records::{Record, bare, id, put, remove, s, set};

/// Writes `second` while the transaction of `first` is open and has made its changes.
async fn overlap(first: Record, second: Record, expected: Value) {
    for warehouse in ["duckdb", "motherduck", "postgres", "pgbouncer"] {
        let bed = Bed::new(warehouse);
        let setup = [set(1, "other", "x")];
        bed.writer().commit(&setup).await;
        let began = Arc::new(Notify::new());
        let signal = began.clone();
        let slow = inject(&bed.warehouse, move |script| {
            if !script.payloads.is_empty() {
                let sleep =
                    if bed.is_in_process { "SELECT sleep_ms(700)" } else { "SELECT pg_sleep(0.7)" };
                for statements in [&mut script.statements, &mut script.shortcut] {
                    let commit = statements.len().checked_sub(1);
                    commit.into_iter().for_each(|at| statements.insert(at, sleep.to_owned()));
                }
                signal.notify_one();
            }
            Fault::None
        });
        let (slow, quick) = (bed.writer_on(slow, None), bed.writer());
        let later = async {
            began.notified().await;
            tokio::time::sleep(Duration::from_millis(250)).await;
            quick.commit(std::slice::from_ref(&second)).await
        };
        tokio::join!(slow.commit(std::slice::from_ref(&first)), later);
        bed.check(&[&[remove(2, id("other"))]], expected.clone()).await;
        bed.clean_up().await;
    }
}

#[tokio::test]
async fn an_insert_and_a_newer_delete_leave_no_ghost() {
    let (insert, delete) = (set(5, "k", "old"), remove(6, id("k")));
    overlap(insert.clone(), delete.clone(), json!([])).await;
    overlap(delete, insert, json!([])).await;
}

#[tokio::test]
async fn two_inserts_leave_one_row() {
    let version = |step, text| set(step, "k", text);
    overlap(version(5, "old"), version(6, "new"), json!([{"id": "k", "v": "new"}])).await;
}

#[tokio::test]
async fn a_claim_during_a_write_leaves_no_stale_column() {
    let (newer, older) = (set(6, "k", "new"), put(5, id("k"), json!({"extra": s("old")})));
    overlap(newer, older, json!([{"id": "k", "v": "new"}])).await;
}

/// The migration stalls just before its first rename, until a writer has undone it.
#[tokio::test]
async fn a_migration_that_wakes_too_late_takes_no_table_away() {
    let bed = Bed::new("duckdb");
    bed.writer().commit(&[set(1, "k", "1"), remove(3, id("gone"))]).await;
    let (meanwhile, mut has_stalled) = (bed.clone(), false);
    let stalling = inject(&bed.warehouse, move |script| {
        if script.carries("RENAME") && !std::mem::replace(&mut has_stalled, true) {
            on_engine(async || {
                meanwhile.writer().pipeline.locks.release(&meanwhile.target().await).await.unwrap()
            });
        }
        Fault::None
    });
    assert!(migrate(&bed.writer_on(stalling, Some("exclude = ['v']"))).await.is_err());
    bed.check(&[&[bare(2, "gone")]], json!([{"id": "k", "v": "1"}])).await;
    assert!(!bed.is_backfill_due().await);
}
