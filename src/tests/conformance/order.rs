//! Which of a key's changes wins.

use serde_json::{Value, json};

use super::history::HISTORY;
use crate::base::time::SECOND;
use crate::tests::bed::Bed;
use crate::tests::records::{START, id, put, remove, s, set};

pub async fn a_deleted_item_stays_deleted(bed: &Bed) {
    let inserts = [set(1, "seen", "old"), set(2, "unseen", "old")];
    let removes = [remove(3, id("seen")), remove(4, id("unseen"))];
    bed.check(&[&inserts[..1], &removes, &inserts], json!([])).await;
    assert_eq!(bed.totals().await.tombstones, 2);
    let expected = json!([{"id": "seen", "v": "new"}]);
    bed.check(&[&[set(5, "seen", "new")], &[remove(3, id("seen"))]], expected).await;
}

pub async fn changes_within_one_second(bed: &Bed) {
    // The last sequence number has one more digit, so a comparison as text would get the order wrong.
    let story = |key| {
        [
            set(0, key, "first").sequence("999999999999999999998"),
            remove(0, id(key)).sequence("999999999999999999999"),
            set(0, key, "again").sequence("1000000000000000000000"),
        ]
    };
    let (together, apart) = (story("together"), story("apart"));
    let expected = json!([{"id": "together", "v": "again"}, {"id": "apart", "v": "again"}]);
    bed.check(&[&together, &apart[2..], &apart[1..2], &apart[..1]], expected).await;
}

pub async fn a_removed_attribute_becomes_null(bed: &Bed) {
    let full = put(1, id("k"), json!({"a": s("1"), "b": s("2"), "c": s("3")}));
    let reduced = put(2, id("k"), json!({"a": s("4"), "c": {"NULL": true}}));
    bed.check(&[&[full], &[reduced]], json!([{"id": "k", "a": "4"}])).await;
}

pub async fn a_re_enabled_stream_wins_by_time(bed: &Bed) {
    let story = |key| {
        [
            set(1, key, "old").sequence("900"),
            set(2, key, "new").sequence("5").on_stream("2023-11-14T22:13:22.000"),
        ]
    };
    let (together, apart) = (story("together"), story("apart"));
    let expected = json!([{"id": "together", "v": "new"}, {"id": "apart", "v": "new"}]);
    bed.check(&[&together, &apart[..1], &apart[1..], &apart[..1]], expected).await;
}

pub async fn missing_and_millisecond_times(bed: &Bed) {
    let first = [
        set(1, "lifted", "timed"),
        set(2, "lifted", "untimed").at(Value::Null),
        set(3, "alone", "untimed").at(Value::Null),
        set(4, "millis", "old").at((START + 4) * 1000),
    ];
    // These would lose if an untimed record took its time from another key, or milliseconds were read as seconds.
    let second = [set(1, "lifted", "timed"), set(0, "alone", "timed"), set(5, "millis", "new")];
    let expected = json!([{"id": "lifted", "v": "untimed"}, {"id": "alone", "v": "timed"}, {"id": "millis", "v": "new"}]);
    bed.check(&[&first, &second], expected).await;
}

pub async fn counts_tell_changed_from_stale(bed: &Bed) {
    let writer = bed.writer();
    let first = [set(1, "a", "x"), set(2, "a", "y"), set(3, "b", "x"), remove(4, id("c"))];
    let mixed = [set(1, "a", "x"), remove(5, id("b")), set(3, "c", "x"), remove(1, id("a"))];
    for (batch, changed, stale) in [(&first, 3, 1), (&first, 0, 4), (&mixed, 1, 3)] {
        let counts = writer.commit(batch).await;
        let counted = (counts.read, counts.changed, counts.stale, counts.failed);
        assert_eq!(counted, (4, changed, stale, 0));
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
