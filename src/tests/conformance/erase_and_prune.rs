//! `erase` and `prune`: what they remove stays away.

use serde_json::{Value, json};

use super::history::HISTORY;
use super::sweeping::sweep;
use crate::base::time::SECOND;
use crate::destination::sql::Definitions;
use crate::item::Key;
use crate::jobs::erase::{Choice, Eraser, Found, Wanted};
use crate::jobs::prune::{Pruned, Pruner};
use crate::tests::bed::Bed;
use crate::tests::faults::recorded;
use crate::tests::records::{START, b, id, n, put, remove, s, set, v};

pub async fn erase(bed: &Bed, key: Value) -> Found {
    erase_chosen(bed, Choice::Keys(vec![Key::from_json(&key.to_string()).unwrap()]), false).await
}

pub async fn erase_chosen(bed: &Bed, choice: Choice, past: bool) -> Found {
    let pipeline = &bed.writer().pipeline;
    Eraser::new(pipeline, &bed.table, choice, past).run(std::future::pending()).await.unwrap()
}

pub async fn prune(bed: &Bed, step: i64, with_history: bool) -> Pruned {
    let (pipeline, before) = (&bed.writer().pipeline, (START + step) * SECOND);
    let pruner = Pruner { pipeline, table: &bed.table, before, with_history };
    pruner.run(std::future::pending()).await.unwrap()
}

pub async fn no_replay_brings_back_what_is_erased(bed: &Bed) {
    let section = format!("{HISTORY}\ndeletes = 'soft'");
    let (warm, appender) =
        (bed.configured(&section), bed.configured(&format!("{section}\ninbox = true")));
    let stream = [
        set(1, "k", "SECRET 1"),
        set(2, "K", "other"),
        set(3, "k", "SECRET 2"),
        remove(4, id("k")).old(v("SECRET 2")),
    ];
    appender.commit(&stream[..1]).await;
    warm.commit(&stream[1..3]).await;
    appender.commit(&stream[3..]).await;
    let found = erase(bed, id("k")).await;
    assert_eq!((found.items.len(), found.kept_rows, found.versions), (1, 1, 2));
    assert!(!bed.all_text().await.contains("SECRET"));
    for writer in [&appender, &warm] {
        writer.commit(&stream).await;
        assert!(!bed.all_text().await.contains("SECRET"));
    }

    // A later item with the same key is loaded. When that item is deleted too, the first one stays erased.
    warm.commit(&[set(5, "k", "new")]).await;
    assert_eq!(erase(bed, id("k")).await.live.len(), 1);
    warm.commit(&[&stream[..], &[remove(6, id("k")).old(v("new"))]].concat()).await;
    bed.merge().await;
    assert!(!bed.all_text().await.contains("SECRET"));
    assert_eq!(bed.versions("id", "v").await, ["K other 2..", "k new 5..6"]);
    let expected =
        json!([{"id": "K", "v": "other"}, {"id": "k", "v": "new", "_skippr_deleted": "true"}]);
    bed.assert_rows(expected).await;
}

pub async fn a_partition_is_erased_unless_an_item_lives(bed: &Bed) {
    let writer = bed.configured("keys = ['pk', 'sk']\nkeep_expired = true");
    let key = |pk: &str, sk: u8| json!({"pk": s(pk), "sk": b(&[sk])});
    let life = |pk, sk, value| {
        [put(1, key(pk, sk), v(value)), remove(2, key(pk, sk)).old(v(value)).by_ttl()]
    };
    let stream = [
        life("it's", 0, "SECRET"),
        life("it's", 1, "SECRET"),
        life("IT'S", 0, "kept"),
        life("it's ", 0, "kept"),
    ]
    .concat();
    writer.commit(&[&stream[..], &[put(3, key("it's", 2), v("SECRET"))]].concat()).await;
    let partition = json!({"pk": s("it's")});
    assert_eq!(erase(bed, partition.clone()).await.live.len(), 1);
    assert_eq!(bed.totals().await.kept, 4);

    writer.commit(&[remove(4, key("it's", 2))]).await;
    assert_eq!(erase(bed, partition).await.items.len(), 3);
    writer.commit(&stream).await;
    assert!(!bed.all_text().await.contains("SECRET"));
    assert_eq!(bed.totals().await.kept, 2);
    assert_eq!(erase(bed, json!({"pk": s("nobody")})).await.unknown.len(), 1);
}

pub async fn a_live_item_loses_its_past_for_good(bed: &Bed) {
    let writer = bed.configured(&format!("{HISTORY}\nhash = ['email']"));
    let order = |step, key, buyer: &str| {
        put(step, id(key), json!({"v": s(buyer), "email": s(&format!("{}@x.org", buyer.len()))}))
    };
    let stream = [
        order(1, "blanked", "SECRET"),
        // This clock steps back, so the version that stays has the smaller token.
        order(12, "blanked", "SECRET").at(START + 20),
        order(13, "blanked", "-"),
        order(2, "deleted", "SECRET"),
        remove(3, id("deleted")),
        order(4, "other", "Bob"),
        order(5, "other", "Robert Jr"),
    ];
    for record in &stream {
        writer.commit(std::slice::from_ref(record)).await;
    }
    let by_email = || Choice::Where(vec![Wanted { path: "email".into(), value: "6@x.org".into() }]);
    assert_eq!(erase_chosen(bed, by_email(), false).await.live.len(), 1);
    assert!(bed.all_text().await.contains("SECRET"));

    let found = erase_chosen(bed, by_email(), true).await;
    assert_eq!((found.items.len(), found.pasts.len(), found.versions), (1, 1, 2));
    // The stream has a change from between the two that the target had not seen.
    writer.commit(&[&stream[..], &[order(7, "blanked", "SECRET too")]].concat()).await;
    assert!(!bed.all_text().await.contains("SECRET"));
    writer.commit(&[order(30, "blanked", "later")]).await;
    let expected =
        ["blanked - 13..30", "blanked later 30..", "other Bob 4..5", "other Robert Jr 5.."];
    assert_eq!(bed.versions("id", "v").await, expected);
    assert_eq!(bed.totals().await.rows, 2);
}

pub async fn a_swept_items_own_remove_brings_nothing_back(bed: &Bed) {
    let (writer, key) = (bed.configured("deletes = 'soft'"), || json!({"id": n("1.50")}));
    writer.commit(&[put(1, key(), v("SECRET"))]).await;
    sweep(bed, &writer, 100).await;
    assert_eq!(erase(bed, key()).await.kept_rows, 1);
    writer.commit(&[remove(200, key()).old(v("SECRET"))]).await;
    assert!(!bed.all_text().await.contains("SECRET"));
    bed.assert_rows(json!([])).await;
}

pub async fn below_the_horizon_no_row_is_made(bed: &Bed) {
    let warm = bed.writer();
    let first =
        [set(1, "live", "1"), set(1, "gone", "x"), set(1, "back", "1"), set(1, "doomed", "1")];
    warm.commit(&first).await;
    warm.commit(&[remove(2, id("gone")), remove(2, id("back")), remove(200, id("recent"))]).await;
    warm.commit(&[set(3, "back", "2")]).await;
    assert_eq!(prune(bed, 100, false).await, Pruned { tombstones: 2, versions: 0 });
    assert_eq!(prune(bed, 50, false).await.tombstones, 0);
    assert_eq!(bed.totals().await.tombstones, 1);
    let select = |syntax: &dyn Definitions| {
        format!("SELECT DISTINCT {} FROM {}", syntax.quote("id"), syntax.table(&bed.table))
    };
    let keys = match bed.warehouse.lake() {
        Some(lake) => {
            format!("{:?}", lake.cells(&bed.table, bed.target().await.key_columns(), true).await)
        }
        None => bed.warehouse.sql(select).await.concat(),
    };
    assert!(keys.contains("live") && !keys.contains("gone"));

    let records = [
        set(1, "gone", "x"),
        set(60, "live", "2"),
        set(1, "back", "1"),
        remove(5, id("doomed")),
        set(1, "new", "1"),
        set(101, "new", "2"),
    ];
    let outcome = warm.apply(&records).await;
    let [(0, error)] = &outcome.failures[..] else { panic!("{:?}", outcome.failures) };
    assert!(error.to_string().contains("--repair"), "{error}");
    let expected =
        json!([{"id": "live", "v": "2"}, {"id": "back", "v": "2"}, {"id": "new", "v": "2"}]);
    bed.assert_rows(expected).await;

    // A migration's copy keeps both the rows from before the horizon and the horizon itself.
    bed.migrate("columns.v = { type = 'text', name = 'w' }").await;
    assert_eq!(bed.totals().await.rows, 3);
    assert!(warm.refusal(&records[..1]).await.contains("horizon"));
}

pub async fn pruning_removes_ended_versions(bed: &Bed) {
    let writer = bed.configured(HISTORY);
    let stream = [
        set(1, "old", "x"),
        set(1, "gone", "ENDED"),
        remove(2, id("gone")),
        set(1, "k", "ENDED"),
        set(2, "k", "spans"),
        set(200, "k", "open"),
        set(1, "erased", "ENDED"),
        remove(2, id("erased")),
    ];
    writer.commit(&stream).await;
    for (key, value) in [("old", "x"), ("k", "spans")] {
        writer.snapshot(set(0, key, value), 50, 60).await;
    }
    sweep(bed, &writer, 50).await;
    erase(bed, id("erased")).await;
    assert_eq!(prune(bed, 100, true).await, Pruned { tombstones: 2, versions: 2 });
    let outcome = writer.apply(&[&stream[..], &[set(70, "old", "missed")]].concat()).await;
    assert_eq!(outcome.total().failed, 1);
    assert_eq!(bed.versions("id", "v").await, ["k open 200..", "k spans 2..200", "old x 1.."]);
    assert!(!bed.all_text().await.contains("ENDED"));
}

pub async fn thousands_of_keys_are_erased_with_as_many_requests_as_one(bed: &Bed) {
    let keys = Vec::from_iter((0..3000).map(|number| id(&format!("k{number}"))));
    let removals = keys.iter().map(|key| remove(1, key.clone()).old(v("SECRET")));
    bed.configured("deletes = 'soft'").commit(&Vec::from_iter(removals)).await;
    let requests = async |keys: &[Value]| {
        let (warehouse, scripts) = recorded(&bed.warehouse);
        let choice = keys.iter().map(|key| Key::from_json(&key.to_string()).unwrap()).collect();
        let pipeline = &bed.writer_on(warehouse, None).pipeline;
        let eraser = Eraser::new(pipeline, &bed.table, Choice::Keys(choice), false);
        assert_eq!(eraser.run(std::future::pending()).await.unwrap().kept_rows, keys.len() as u64);
        // Each call of a catalogue has its arguments as a payload.
        let without_rows = usize::from(bed.warehouse.lake().is_some());
        scripts.lock().unwrap().iter().filter(|script| script.payloads.len() > without_rows).count()
    };
    let (one, many) = (requests(&keys[..1]).await, requests(&keys[1..]).await);
    match bed.warehouse.lake() {
        // A file that loses every row is not written again.
        Some(_) => assert!(one >= many),
        None => assert_eq!(one, many),
    }
    bed.assert_rows(json!([])).await;
}
