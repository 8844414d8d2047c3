//! Bulk loads, whose files are pending until one commit adds them all.

use serde_json::json;

use super::files::text_after_expiry;
use super::scripted::parquet_files;
use crate::base::error::Result;
use crate::base::time::SECOND;
use crate::change::{OrderToken, Origin, Timing};
use crate::destination::RowSet;
use crate::pipeline::Bulk;
use crate::source::RecordReader;
use crate::target::slot;
use crate::tests::bed::{Bed, Writer, on_engine};
use crate::tests::conformance::{erase, rename, sweep};
use crate::tests::faults::{Fault, dying_after, inject};
use crate::tests::records::{START, id, remove, set};

/// Loads part of the snapshot with this stamp as a worker does, and leaves it pending.
async fn load(writer: &Writer, stamp: i64, keys: &[&str], value: &str) -> Result<()> {
    let mut bulk = Bulk::new(&writer.pipeline.writer, &writer.table).without_merging();
    feed(&mut bulk, writer, stamp, keys, value).await?;
    bulk.flush().await
}

async fn feed(
    bulk: &mut Bulk,
    writer: &Writer,
    stamp: i64,
    keys: &[&str],
    value: &str,
) -> Result<()> {
    let (time, mut reader) = ((START + stamp) * SECOND, RecordReader::new(None));
    let item = |key: &&str| {
        let mut change = reader.read(&set(1, key, value).to_json(&writer.table)).unwrap();
        change.origin = Origin::unstreamed(&change.origin.source, Timing::ReadBy(time));
        change.token = OrderToken::first_at(time);
        change
    };
    let changes: Vec<_> = keys.iter().map(item).collect();
    bulk.load(0, move || Ok(changes.clone())).await
}

/// Returns each row's `_skippr_loaded_at`, in the order of the keys.
async fn loaded_at(bed: &Bed) -> Vec<String> {
    let (_, rows) = bed.stored_rows(RowSet::Live { limit: None }).await;
    rows.iter().map(|row| row[slot::LOADED_AT].as_deref().unwrap().to_owned()).collect()
}

#[tokio::test]
async fn many_workers_files_are_added_by_one_commit() {
    for bed in ["iceberg", "iceberg_copy_on_write", "s3_tables"].map(Bed::new) {
        // The last worker repeats part of the first one's work.
        for keys in [["a", "b"], ["c", "d"], ["b", "e"]] {
            load(&bed.configured("history = true"), 10, &keys, "x").await.unwrap();
        }
        assert_eq!((bed.rows().await.len(), bed.waiting().await), (0, 6));
        let before = bed.iceberg_table().await.metadata.snapshots().len();
        let merged = bed.merge().await;
        assert_eq!((merged.merged, merged.changed, bed.waiting().await), (6, 5, 0));
        assert_eq!(bed.iceberg_table().await.metadata.snapshots().len(), before + 1);
        let keys = ["a", "b", "c", "d", "e"];
        bed.assert_rows(json!(keys.map(|key| json!({"id": key, "v": "x"})))).await;
        assert_eq!(bed.versions("id", "v").await, keys.map(|key| format!("{key} x 10..")));
    }
}

#[tokio::test]
async fn a_pending_row_must_be_newer_than_everything_else_of_its_key() {
    let bed = Bed::new("iceberg");
    let writer = bed.writer();
    writer.commit(&[set(1, "older", "stream"), remove(2, id("returned"))]).await;
    load(&writer, 3, &["swept"], "abandoned").await.unwrap();
    sweep(&bed, &writer, 5).await;
    writer.commit(&[set(6, "older", "stream")]).await;
    load(&writer, 12, &["twice"], "later").await.unwrap();
    load(&writer, 10, &["older", "newer", "deleted", "returned", "twice"], "bulk").await.unwrap();
    writer.commit(&[set(20, "newer", "stream"), remove(20, id("deleted"))]).await;
    assert_eq!(bed.merge().await.changed, 3);
    bed.assert_rows(json!([
        {"id": "older", "v": "bulk"}, {"id": "newer", "v": "stream"}, {"id": "returned", "v": "bulk"},
        {"id": "twice", "v": "later"},
    ]))
    .await;
}

#[tokio::test]
async fn an_abandoned_loads_rows_are_not_counted_as_the_next_ones() {
    let bed = Bed::new("iceberg");
    let writer = bed.writer();
    load(&writer, 10, &["a", "b"], "abandoned").await.unwrap();
    let mut bulk = Bulk::new(&writer.pipeline.writer, &bed.table);
    feed(&mut bulk, &writer, 20, &["a"], "next").await.unwrap();
    bulk.merge().await.unwrap();
    assert_eq!((bulk.counts.changed, bulk.counts.stale), (1, 0));
}

/// Returns a bed whose first call with this text is overtaken by `rival`.
fn overtaken(
    bed: &Bed,
    text: &'static str,
    rival: impl AsyncFn(&Bed) + Send + Sync + 'static,
) -> Bed {
    let (other, mut slow, mut is_first) = (bed.clone(), bed.clone(), true);
    slow.warehouse = inject(&bed.warehouse, move |script| {
        if script.carries(text) && std::mem::take(&mut is_first) {
            on_engine(async || rival(&other).await);
        }
        Fault::None
    });
    slow
}

#[tokio::test]
async fn a_delete_that_overtakes_the_commit_leaves_no_row() {
    let bed = Bed::new("iceberg");
    load(&bed.writer(), 10, &["ghost", "k"], "x").await.unwrap();
    let delete = async |bed: &Bed| _ = bed.writer().commit(&[remove(20, id("ghost"))]).await;
    assert_eq!(overtaken(&bed, "remove-properties", delete).merge().await.changed, 1);
    bed.assert_rows(json!([{"id": "k", "v": "x"}])).await;
}

#[tokio::test]
async fn loaded_at_never_falls_from_one_commit_to_the_next() {
    let bed = Bed::new("iceberg");
    bed.writer().commit(&[set(1, "a", "x")]).await;
    // The first file is noted only after a row with a later time has been committed.
    let write = async |bed: &Bed| _ = bed.writer().commit(&[set(2, "b", "x")]).await;
    load(&overtaken(&bed, "late", write).writer(), 10, &["d"], "late").await.unwrap();
    load(&bed.writer(), 10, &["e"], "x").await.unwrap();
    bed.writer().commit(&[set(3, "c", "x"), remove(3, id("gone"))]).await;
    let files = parquet_files(&bed.path("lake")).count();
    bed.merge().await;
    assert_eq!(parquet_files(&bed.path("lake")).count(), files, "one file is replaced");
    bed.writer().commit(&[set(20, "f", "x")]).await;
    let times = loaded_at(&bed).await;
    assert!(times.len() == 6 && times.is_sorted() && times[4] < times[5], "{times:?}");
    let (_, tombstones) = bed.stored_rows(RowSet::Tombstones).await;
    assert_eq!(tombstones[0][slot::LOADED_AT].as_deref(), Some(&*times[2]));
}

#[tokio::test]
async fn no_pending_file_outlasts_an_erasure() {
    let bed = Bed::new("iceberg");
    bed.configured("history = true").commit(&[set(1, "k", "x"), remove(20, id("k"))]).await;
    load(&bed.writer(), 10, &["k"], "SECRET noted").await.unwrap();
    let erasure = async |bed: &Bed| drop(erase(bed, id("k")).await);
    let stalled = overtaken(&bed, "dynamerge.pending.", erasure);
    load(&stalled.writer(), 10, &["k"], "SECRET stalled").await.unwrap();
    bed.merge().await;
    assert!(!text_after_expiry(&bed).await.contains("SECRET"));
}

#[tokio::test]
async fn a_migration_and_a_rename_keep_pending_rows() {
    let bed = Bed::new("iceberg");
    load(&bed.writer(), 10, &["a"], "x").await.unwrap();
    bed.migrate("columns.v = { type = 'text', name = 'w' }").await;
    load(&bed.writer(), 10, &["b"], "x").await.unwrap();
    let moved = bed.configured("columns.v = { type = 'text', name = 'w' }\ntarget = 'moved'");
    rename(&moved).await.unwrap();
    assert_eq!(bed.target().await.name, "moved");
    bed.assert_rows(json!([{"id": "a", "w": "x"}, {"id": "b", "w": "x"}])).await;
}

#[tokio::test]
async fn a_pending_file_that_is_gone_makes_a_backfill_due() {
    let bed = Bed::new("iceberg");
    load(&bed.writer(), 10, &["lost"], "x").await.unwrap();
    parquet_files(&bed.path("lake")).for_each(|file| std::fs::remove_file(file).unwrap());
    load(&bed.writer(), 10, &["k"], "x").await.unwrap();
    let generation = bed.target().await.state.status.generation;
    bed.merge().await;
    assert!(bed.is_backfill_due().await);
    assert_ne!(bed.target().await.state.status.generation, generation);
    bed.assert_rows(json!([{"id": "k", "v": "x"}])).await;
}

#[tokio::test]
async fn a_load_that_is_killed_anywhere_can_be_repeated() {
    for calls in 0.. {
        let (bed, section) = (Bed::new("iceberg"), Some("history = true"));
        bed.writer_on(bed.warehouse.clone(), section).commit(&[set(1, "a", "old")]).await;
        let whole = async |writer: Writer| {
            load(&writer, 10, &["a", "b"], "x").await?;
            writer.pipeline.merge_table(&writer.table).await
        };
        let has_survived =
            whole(bed.writer_on(dying_after(&bed.warehouse, calls), section)).await.is_ok();
        if !has_survived {
            whole(bed.writer()).await.unwrap();
        }
        bed.assert_rows(json!([{"id": "a", "v": "x"}, {"id": "b", "v": "x"}])).await;
        assert_eq!(bed.versions("id", "v").await, ["a old 1..10", "a x 10..", "b x 10.."]);
        if has_survived {
            return assert!(calls > 8);
        }
    }
}
