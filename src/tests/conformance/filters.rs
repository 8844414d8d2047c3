//! `where`: what fails it is not in the table, however the changes came, and views take the same tests.

use fastrand::Rng;
use serde_json::{Value, json};

use super::history::HISTORY;
use super::migrating::migrate;
use super::sweeping::sweep;
use crate::destination::RowSet;
use crate::target::slot;
use crate::tests::bed::Bed;
use crate::tests::model::deliveries;
use crate::tests::records::{id, n, put, remove, s, set, v};

const NO_TESTS: &str = "where = { v = { not = { prefix = 'test' } } }";

/// Returns every key that the tombstones, or the history's records, have.
async fn keys_in(bed: &Bed, set: RowSet) -> Vec<String> {
    let (_, rows) = bed.stored_rows(set).await;
    let mut keys: Vec<_> =
        rows.iter().map(|row| row[slot::FIRST_KEY].as_deref().unwrap().to_owned()).collect();
    keys.sort();
    keys.dedup();
    keys
}

pub async fn an_item_that_stops_passing_leaves_and_one_that_never_passed_leaves_nothing(bed: &Bed) {
    let records = [
        set(1, "never", "test 1").inserting(),
        set(2, "never", "test 2").old(v("test 1")),
        remove(3, id("never")).old(v("test 2")),
        set(1, "stops", "x").inserting(),
        set(2, "stops", "test 1").old(v("x")),
        set(3, "stops", "test 2").old(v("test 1")),
        set(1, "starts", "test 1").inserting(),
        set(2, "starts", "y").old(v("test 1")),
        set(1, "deleted", "z").inserting(),
        remove(2, id("deleted")).old(v("z")),
        set(1, "no old image", "x"),
        set(2, "no old image", "test 1"),
    ];
    for seed in 0..if bed.is_thorough() { 6 } else { 1 } {
        let section = |inbox| format!("{NO_TESTS}\n{HISTORY}\ndeletes = 'soft'\ninbox = {inbox}");
        let writers = [false, true].map(|inbox| bed.configured(&section(inbox)));
        for (round, batch) in deliveries(&mut Rng::with_seed(seed), &records).iter().enumerate() {
            writers[round % 2].commit(batch).await;
        }
        bed.merge().await;
        let kept = json!({"id": "deleted", "v": "z", "_skippr_deleted": "true"});
        bed.assert_rows(json!([{"id": "starts", "v": "y"}, kept])).await;
        let versions = ["deleted z 1..2", "no old image x 1..2", "starts y 2..", "stops x 1..2"];
        assert_eq!(bed.versions("id", "v").await, versions);
        assert_eq!(keys_in(bed, RowSet::Tombstones).await, ["deleted", "no old image", "stops"]);
        assert!(!keys_in(bed, RowSet::Records).await.contains(&"never".to_owned()));
        let counts = writers[0].commit(&records[..3]).await;
        assert_eq!((counts.filtered, counts.stale), (3, 0));
        bed.clean_up().await;
    }
}

pub async fn a_snapshot_removes_what_fails_without_the_sweep(bed: &Bed) {
    let writer = bed.configured(&format!("{NO_TESTS}\ndeletes = 'soft'"));
    writer
        .commit(&[set(1, "missed", "x"), set(1, "stays", "x"), remove(2, id("kept")).old(v("x"))])
        .await;
    for (key, value) in [("missed", "test"), ("never", "test"), ("kept", "test"), ("stays", "x")] {
        writer.snapshot(set(0, key, value), 100, 400).await;
    }
    assert_eq!(sweep(bed, &writer, 100).await, Some(0));
    bed.assert_rows(
        json!([{"id": "stays", "v": "x"}, {"id": "kept", "v": "x", "_skippr_deleted": "true"}]),
    )
    .await;
    assert_eq!(keys_in(bed, RowSet::Tombstones).await, ["kept", "missed"]);
}

pub async fn a_migration_narrows_and_widens_a_filter(bed: &Bed) {
    let stream = [
        set(1, "a", "x"),
        set(2, "a", "test"),
        set(1, "b", "test"),
        set(2, "b", "y"),
        set(1, "_lock", "z"),
    ];
    bed.configured(HISTORY).commit(&stream).await;
    let nothing = bed.configured(&format!("{HISTORY}\nwhere = {{ v = 'typo' }}"));
    let refusal = migrate(&nothing).await.err().unwrap().to_string();
    assert!(
        refusal.contains("none of the 3 stored rows passes the `where` on line 3"),
        "{refusal}"
    );

    let narrow = format!(
        "{HISTORY}\nwhere = {{ v = {{ not = 'test' }}, id = {{ not = {{ prefix = '_' }} }} }}"
    );
    let plan = bed.migrate(&narrow).await;
    assert!(
        plan.destroys()
            && !plan.needs_backfill()
            && plan.steps[0].describe().ends_with(": 2 rows, and 3 in the history")
    );
    // The first version passes, and must not come back.
    bed.writer().commit(&[stream[0].clone(), remove(3, id("_lock"))]).await;
    bed.assert_rows(json!([{"id": "b", "v": "y"}])).await;
    assert_eq!(bed.versions("id", "v").await, ["a x 1..2", "b y 2.."]);
    assert_eq!(keys_in(bed, RowSet::Tombstones).await, ["a"]);

    let plan = bed.migrate(HISTORY).await;
    assert!(plan.exposes() && !plan.rewrites() && bed.is_backfill_due().await);
    let due = bed.target().await.state.status.backfill_due.unwrap();
    assert!(due.refill_above.unwrap().time() > crate::base::time::now() - crate::base::time::DAY);
}

pub async fn tables_and_views_take_the_same_tests(bed: &Bed) {
    let awkward = "it's 100%_\\\"[a]";
    let items = [
        (
            "a",
            json!({"v": s(awkward), "n": n("1.5"), "gone": {"BOOL": true}, "m": {"M": {"c": s("DE")}}}),
        ),
        ("b", json!({"v": s("it's 100x_\\\"[a]"), "n": n(10), "gone": {"BOOL": false}})),
        (
            "c",
            json!({"v": s("It's"), "n": n(-3), "gone": {"NULL": true}, "m": {"M": {"c": s("de")}}}),
        ),
        ("d", json!({})),
    ];
    let text = |text: &str| Value::from(text).to_string();
    let cases = [
        (format!("v = {}", text(awkward)), "a"),
        (format!("v = {{ not = [{}, \"It's\"] }}", text(awkward)), "b d"),
        (format!("v = {{ prefix = {} }}", text("it's 100%_\\")), "a"),
        ("v = { at_least = 'a', below = 'j' }".into(), "a b"),
        ("n = { at_least = 1.5, below = 10 }".into(), "a"),
        ("n = { not = { below = 2 } }".into(), "b d"),
        ("n = [10, -3], gone = { exists = false }".into(), "c"),
        ("gone = { not = true }".into(), "b c d"),
        ("unseen = { not = true }, v = { exists = true }".into(), "a b c"),
        ("'m.c' = { not = 'DE' }".into(), "b c d"),
        (format!("v = {{ contains = {} }}", text("0%_\\\"[")), "a"),
        ("v = { not = { contains = ['It', 'x_'] } }".into(), "a d"),
    ];
    let records = items.map(|(key, item)| put(1, id(key), item));
    let views = cases
        .iter()
        .enumerate()
        .map(|(case, (tests, _))| format!("views.v{case}.where = {{ {tests} }}\n"));
    let writer = bed.configured(&format!(
        "columns.c = {{ from = 'm.c', type = 'text' }}\n{}",
        views.collect::<String>()
    ));
    writer.commit(&records).await;
    for (case, (tests, expected)) in cases.iter().enumerate() {
        assert_eq!(bed.select(&format!("v{case}"), "id").await.join(" "), *expected, "{tests}");
    }
    writer.commit(&[put(2, id("a"), json!({"v": s("x"), "unseen": {"BOOL": true}}))]).await;
    assert_eq!(bed.select("v8", "id").await, ["b", "c"]);
    // A table's tests never reach SQL, so one warehouse shows them all.
    for (tests, expected) in cases.iter().take(if bed.is_in_process { cases.len() } else { 1 }) {
        bed.clean_up().await;
        bed.configured(&format!("where = {{ {tests} }}")).commit(&records).await;
        assert_eq!(keys_in(bed, RowSet::All).await.join(" "), *expected, "{tests}");
    }
}
