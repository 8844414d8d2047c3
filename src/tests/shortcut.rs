//! The quicker write on a DuckDB file, which must give way wherever a change does not plainly win.

use serde_json::json;

use super::bed::Bed;
use super::faults::{Fault, inject};
use super::records::{Record, START, id, remove, set};
use crate::target::names;

/// Returns whether the shortcut alone can write `record` after `before`.
async fn is_enough(before: Record, record: Record) -> bool {
    let bed = Bed::new("duckdb");
    bed.writer().commit(&[set(1, "other", "x"), before]).await;
    let without_the_rest = inject(&bed.warehouse, |script| {
        if !script.shortcut.is_empty() {
            script.statements = vec!["SELECT error('the shortcut gave way')".into()];
        }
        Fault::None
    });
    bed.writer_on(without_the_rest, None).impatient().apply(&[record]).await.failures.is_empty()
}

#[tokio::test]
async fn it_is_taken_only_if_every_change_wins_with_its_own_token() {
    for before in [set(5, "k", "old"), remove(5, id("k"))] {
        for (record, is_plain) in [
            (set(6, "k", "new"), true),
            (remove(6, id("k")), true),
            (set(4, "new", "key"), true),
            (set(6, "k", "days later").at(START + 200_000), true),
            (set(5, "k", "replay"), false),
            (remove(4, id("k")), false),
            (set(6, "k", "the clock stepped back").at(START + 2), false),
            (set(4, "k", "an earlier change with a later time").at(START + 9), false),
        ] {
            let json = record.to_json("t");
            assert_eq!(is_enough(before.clone(), record).await, is_plain, "{json}");
        }
    }
}

#[tokio::test]
async fn rows_and_tombstones_that_have_lost_their_times_still_count() {
    let bed = Bed::new("duckdb");
    bed.writer().commit(&[set(3, "k", "old"), remove(5, id("gone"))]).await;
    let forget = async |prefix: &str| {
        let update = format!("UPDATE {prefix}{} SET _skippr_changed_at = NULL", bed.table);
        bed.warehouse.sql(|_| update).await;
    };
    forget(names::TOMBSTONES).await;
    bed.check(&[&[set(4, "gone", "late")]], json!([{"id": "k", "v": "old"}])).await;
    forget("").await;
    bed.check(&[&[set(6, "k", "new")]], json!([{"id": "k", "v": "new"}])).await;
}
