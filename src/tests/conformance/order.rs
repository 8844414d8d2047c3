//! Which of a key's changes wins.

use serde_json::{Value, json};

use super::history::{HISTORY, set};
use crate::base::time::SECOND;
use crate::tests::bed::Bed;
use crate::tests::records::{Record, START, id, put, remove, s};

fn version(step: u32, key: &str, text: &str) -> Record {
    put(step, id(key), json!({"v": s(text)}))
}

pub async fn a_deleted_item_stays_deleted(bed: &Bed) {
    let inserts = [version(1, "seen", "old"), version(2, "unseen", "old")];
    bed.check(
        &[&inserts[..1], &[remove(3, id("seen")), remove(4, id("unseen"))], &inserts],
        json!([]),
    )
    .await;
    assert_eq!(bed.totals().await.tombstones, 2);
    bed.check(
        &[&[version(5, "seen", "new")], &[remove(3, id("seen"))]],
        json!([{"id": "seen", "v": "new"}]),
    )
    .await;
}

pub async fn changes_within_one_second(bed: &Bed) {
    // The last sequence number has one more digit, so a comparison as text would get the order wrong.
    let story = |key| {
        [
            (version(0, key, "first"), "999999999999999999998"),
            (remove(0, id(key)), "999999999999999999999"),
            (version(0, key, "again"), "1000000000000000000000"),
        ]
        .map(|(record, sequence)| record.sequence(sequence))
    };
    let (together, apart) = (story("together"), story("apart"));
    let expected = json!([{"id": "together", "v": "again"}, {"id": "apart", "v": "again"}]);
    bed.check(&[&together, &apart[2..], &apart[1..2], &apart[..1]], expected).await;
}

pub async fn a_removed_attribute_becomes_null(bed: &Bed) {
    let full = put(1, id("k"), json!({"a": s("1"), "b": s("2"), "c": s("3")}));
    bed.check(
        &[&[full], &[put(2, id("k"), json!({"a": s("4"), "c": {"NULL": true}}))]],
        json!([{"id": "k", "a": "4"}]),
    )
    .await;
}

pub async fn a_re_enabled_stream_wins_by_time(bed: &Bed) {
    let story = |key| {
        [
            version(1, key, "old").sequence("900"),
            version(2, key, "new").sequence("5").on_stream("2023-11-14T22:13:22.000"),
        ]
    };
    let (together, apart) = (story("together"), story("apart"));
    let expected = json!([{"id": "together", "v": "new"}, {"id": "apart", "v": "new"}]);
    bed.check(&[&together, &apart[..1], &apart[1..], &apart[..1]], expected).await;
}

pub async fn missing_and_millisecond_times(bed: &Bed) {
    let first = [
        version(1, "lifted", "timed"),
        version(2, "lifted", "untimed").at(Value::Null),
        version(3, "alone", "untimed").at(Value::Null),
        version(4, "millis", "old").at((START + 4) * 1000),
    ];
    // These would lose if an untimed record took its time from another key, or milliseconds were read as seconds.
    let second =
        [version(1, "lifted", "timed"), version(0, "alone", "timed"), version(5, "millis", "new")];
    let expected = json!([{"id": "lifted", "v": "untimed"}, {"id": "alone", "v": "timed"}, {"id": "millis", "v": "new"}]);
    bed.check(&[&first, &second], expected).await;
}

pub async fn counts_tell_changed_from_stale(bed: &Bed) {
    let writer = bed.writer();
    let first =
        [version(1, "a", "x"), version(2, "a", "y"), version(3, "b", "x"), remove(4, id("c"))];
    let mixed =
        [version(1, "a", "x"), remove(5, id("b")), version(3, "c", "x"), remove(1, id("a"))];
    for (batch, changed, stale) in [(&first, 3, 1), (&first, 0, 4), (&mixed, 1, 3)] {
        let counts = writer.commit(batch).await;
        assert_eq!(
            (counts.read, counts.changed, counts.stale, counts.failed),
            (4, changed, stale, 0)
        );
    }
}

pub async fn kinesis_and_a_stream_agree(bed: &Bed) {
    let (writer, second) = (bed.configured(HISTORY), (START + 1) * SECOND);
    let changes =
        [set(1, "k", "first"), set(1, "k", "second"), remove(1, id("k")), set(1, "k", "last")];
    let kinesis = |number: usize| {
        changes[number].clone().through_kinesis(second + 9 * 10_i64.pow(number as u32))
    };
    for batch in [&[3, 1][..], &[2], &[0, 1, 2]] {
        writer.commit(&batch.iter().copied().map(kinesis).collect::<Vec<_>>()).await;
    }
    let versions = ["k first 1..1", "k last 1..", "k second 1..1"];
    bed.assert_rows(json!([{"id": "k", "v": "last"}])).await;
    assert_eq!(bed.versions("id", "v").await, versions);
    // The stream's records of the same changes replace those from Kinesis, and add no version.
    for (change, number) in changes.iter().zip(1..) {
        writer.commit(&[change.clone().sequence(&format!("{number}{:020}", 0))]).await;
    }
    writer.commit(&[kinesis(0)]).await;
    bed.assert_rows(json!([{"id": "k", "v": "last"}])).await;
    assert_eq!(bed.versions("id", "v").await, versions);
    writer.commit(&[set(2, "k", "moved").through_kinesis(second + SECOND)]).await;
    bed.assert_rows(json!([{"id": "k", "v": "moved"}])).await;
}
