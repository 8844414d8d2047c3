//! Bulk loads, whose rows wait in memory or in the inbox while other writers go on.

use serde_json::json;

use super::erase_and_prune::erase;
use super::history::HISTORY;
use crate::pipeline::Bulk;
use crate::source::RecordReader;
use crate::tests::bed::Bed;
use crate::tests::faults::{recorded, times_sent};
use crate::tests::records::{Record, id, n, put, remove, set};

async fn load(bed: &Bed, bulk: &mut Bulk, records: &[Record]) {
    let read = |record: &Record| RecordReader::new(None).read(&record.to_json(&bed.table)).unwrap();
    let changes: Vec<_> = records.iter().map(read).collect();
    bulk.load(0, move || Ok(changes.clone())).await.unwrap();
}

pub async fn a_bulk_load_keeps_every_guard(bed: &Bed) {
    let (stream, mut bulk) = (bed.writer(), Bulk::new(&bed.writer().pipeline.writer, &bed.table));
    stream.commit(&[set(1, "older", "stream"), set(20, "newer", "stream")]).await;
    load(bed, &mut bulk, &[set(10, "older", "bulk"), set(10, "newer", "bulk")]).await;
    load(bed, &mut bulk, &[set(10, "deleted", "bulk")]).await;
    stream.commit(&[remove(21, id("deleted"))]).await;
    bulk.merge().await.unwrap();
    assert_eq!((bulk.counts.read, bulk.counts.changed, bulk.counts.stale), (3, 1, 2));
    // The first two parts share a key, and the last part adds a column that the one before it lacks.
    load(bed, &mut bulk, &[set(12, "twice", "second")]).await;
    load(bed, &mut bulk, &[set(11, "twice", "first")]).await;
    load(bed, &mut bulk, &[set(13, "narrow", "bulk")]).await;
    load(bed, &mut bulk, &[put(14, id("wide"), json!({"w": n("1")}))]).await;
    bulk.merge().await.unwrap();
    bed.assert_rows(json!([
        {"id": "older", "v": "bulk"}, {"id": "newer", "v": "stream"}, {"id": "twice", "v": "second"},
        {"id": "narrow", "v": "bulk"}, {"id": "wide", "w": "1"},
    ]))
    .await;
}

pub async fn gathered_rows_do_not_outlast_an_erasure(bed: &Bed) {
    let (stream, loader) = (bed.configured(HISTORY), bed.configured(HISTORY));
    stream.commit(&[set(1, "k", "SECRET"), remove(3, id("k"))]).await;
    let mut bulk = Bulk::new(&loader.pipeline.writer, &bed.table);
    load(bed, &mut bulk, &[set(2, "k", "SECRET 2"), set(2, "other", "kept")]).await;
    erase(bed, id("k")).await;
    bulk.merge().await.unwrap();
    assert!(!bed.all_text().await.contains("SECRET"));
    assert_eq!(bed.versions("id", "v").await, ["other kept 2.."]);
}

pub async fn a_large_part_is_one_write(bed: &Bed) {
    let (warehouse, scripts) = recorded(&bed.warehouse);
    let mut bulk = Bulk::new(&bed.writer_on(warehouse, None).pipeline.writer, &bed.table);
    let records: Vec<_> =
        (0..2400).map(|number| set(1, &number.to_string(), "tab\t'\\N é")).collect();
    for part in records.chunks(1200) {
        load(bed, &mut bulk, part).await;
    }
    bulk.merge().await.unwrap();
    assert_eq!(bulk.counts.changed, 2400);
    let rows = bed.rows().await;
    assert!(rows.len() == 2400 && rows.iter().all(|row| row["v"] == "tab\t'\\N é"));
    let sent = times_sent(&scripts, "N é");
    assert_eq!(sent, if bed.warehouse.capabilities().buffer_bytes.is_some() { 1 } else { 2 });
}
