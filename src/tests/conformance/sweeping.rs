//! The floor, the sweep, and the reads that backfills and `verify` depend on.

use serde_json::json;

use crate::base::time::SECOND;
use crate::change::{OrderToken, Sequence};
use crate::destination::RowSet;
use crate::item::Key;
use crate::jobs::backfill;
use crate::jobs::backfill::{Options, Snapshot};
use crate::pipeline::{AuditedKeys, Checkpoint, SourceTable};
use crate::target::Concealer;
use crate::tests::bed::{Bed, Writer};
use crate::tests::records::{START, bare, id, n, put, remove, s, set};

async fn wanted(bed: &Bed) -> SourceTable {
    let state = bed.target().await.state;
    SourceTable::keyed(state.source, state.layout.key_schema())
}

pub async fn sweep(bed: &Bed, writer: &Writer, step: i64) -> Option<u64> {
    let (wanted, floor) =
        (wanted(bed).await, OrderToken::new((START + step) * SECOND, Sequence::ZERO).unwrap());
    let (checkpoint, ..) = Checkpoint::open::<()>(&writer.pipeline, &wanted, "test").await.unwrap();
    let snapshot = Snapshot::Scan { stamp: floor, read_by: floor.read_time().unwrap() };
    let options = Options::default();
    backfill::sweep(&writer.pipeline, &wanted, &checkpoint, snapshot, options).await.unwrap()
}

pub async fn below_the_floor_only_deletes_apply(bed: &Bed) {
    let (warm, appender) = (bed.writer(), bed.configured("inbox = true"));
    warm.commit(&[bare(1, "swept"), bare(11, "live")]).await;
    appender.commit(&[bare(2, "waiting")]).await;
    assert!(sweep(bed, &bed.writer(), 10).await >= Some(1));
    bed.merge().await;
    warm.commit(&[bare(1, "swept"), bare(3, "redriven"), remove(4, id("deleted"))]).await;
    bed.assert_rows(json!([{"id": "live"}])).await;
    assert!(bed.totals().await.tombstones >= 2);
    bed.check(&[&[bare(12, "swept")]], json!([{"id": "live"}, {"id": "swept"}])).await;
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
    bed.assert_view("current", "id", &["live"]).await;
}

pub async fn rows_read_back_as_they_were_encoded(bed: &Bed) {
    let key = |number: &str| json!({"pk": {"B": "AP8="}, "sk": n(number)});
    let item = json!({"text": s("é"), "number": n("1.50"), "flag": {"BOOL": true}, "doc": {"M": {"b": n("1E-130"), "a": {"SS": ["x"]}}}});
    let writer = bed.writer();
    writer.commit(&[put(1, key("1E-130"), item.clone()), put(2, key("0"), json!({}))]).await;
    let (target, key) = (bed.target().await, Key::from_json(&key("1E-130").to_string()).unwrap());
    let (_, rows) = bed.stored_rows(RowSet::Keys(vec![target.encoder().encode_key(&key)])).await;
    let (item, seen) = (serde_json::from_value(item).unwrap(), &mut Default::default());
    let (_, stored) =
        Concealer { target: &target, hash_key: None }.item(&key, &item, seen).unwrap();
    let expected = target.encoder().encode_content(&key, Some(&stored), seen);
    let read = Vec::from_iter(
        rows.iter().map(|row| (target.decoder().key_of(row), target.decoder().content(row))),
    );
    assert_eq!(read, [(Some(key), target.decoder().content(&expected))]);
    assert_eq!(bed.stored_rows(RowSet::Live { limit: Some(1) }).await.1.len(), 1);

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
    writer.commit(&[set(1000, "live", "1")]).await;
    let target = bed.target().await;
    let floor = OrderToken::snapshot((START + 900) * SECOND).unwrap();
    let floored = target.state.revised(|state| state.floor = Some(floor));
    bed.warehouse.writes().sweep(&target, &floored, floor, 0).await.unwrap();
    bed.drop_column("v").await;
    bed.check(&[&[bare(1, "deleted long ago")]], json!([{"id": "live"}])).await;
}

pub async fn the_audits_keys_choose_rows_both_ways(bed: &Bed) {
    let key = |name: &str, number: &str| json!({"pk": s(name), "sk": n(number)});
    let writer = bed.configured("deletes = 'soft'");
    let keys = [
        ("it's", "1"),
        ("it's ", "1"),
        ("IT'S", "1"),
        ("it's", "1.5"),
        ("kept", "1"),
        ("new", "1"),
    ];
    let mut records: Vec<_> = keys
        .iter()
        .zip(1..)
        .map(|((name, number), step)| put(step, key(name, number), json!({})))
        .collect();
    records[4] = remove(5, key("kept", "1")).old(json!({}));
    writer.commit(&records).await;
    let (target, rows) = bed.stored_rows(RowSet::All).await;
    let stored = |position: usize| {
        Key::from_json(&key(keys[position].0, keys[position].1).to_string()).unwrap()
    };
    assert_eq!(rows.len(), 6);
    let positions = async |set| {
        let (target, rows) = bed.stored_rows(set).await;
        let position =
            |row| (0..6).find(|at| Some(stored(*at)) == target.decoder().key_of(row)).unwrap();
        let mut positions: Vec<_> = rows.iter().map(position).collect();
        positions.sort_unstable();
        positions
    };
    let token = |step: i64| OrderToken::first_at((START + step) * SECOND);
    let unmet = || RowSet::Unaudited { below: token(6), limit: 10 };

    let [mut first, mut second] =
        [1, 2].map(|step| AuditedKeys::new(&writer.pipeline, &target, token(step)));
    first.clear().await.unwrap();
    // A retry may add a key twice.
    for position in [0, 0] {
        first.add(stored(position)).await.unwrap();
        first.flush().await.unwrap();
    }
    second.add(stored(2)).await.unwrap();
    second.flush().await.unwrap();
    assert_eq!(positions(RowSet::Audited(token(1))).await, [0]);
    assert_eq!(positions(unmet()).await, [1, 3]);
    first.clear().await.unwrap();
    assert_eq!(positions(unmet()).await, [0, 1, 2, 3]);
}
