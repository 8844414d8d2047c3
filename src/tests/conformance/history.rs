//! The history: one row for each version, however the changes came.

use fastrand::Rng;
use serde_json::json;

use super::failed_migrations::{is_rename, set_lease};
use super::migrating::migrate;
use super::sweeping::sweep;
use crate::base::error::Error;
use crate::target::names;
use crate::tests::bed::Bed;
use crate::tests::faults::{Fault, inject, unreliable};
use crate::tests::model::deliveries;
use crate::tests::records::{START, id, n, put, remove, s, set, v};

pub const HISTORY: &str = "history = true";

pub async fn any_delivery_gives_the_same_history(bed: &Bed) {
    let records = [
        set(1, "a", "x"),
        set(2, "A", "x"),
        set(3, "a", "y").at(START + 1),
        set(4, "a", "x"),
        remove(5, id("a")).old(v("x")),
        put(6, id("A"), json!({"v": s("x"), "late": n(1)})),
        set(7, "a", "z"),
        remove(8, id("never seen")).old(v("x")),
        set(9, "A", "new stream").sequence("1").on_stream("2023-11-14T22:13:29.000"),
    ];
    let expected =
        ["A new stream 9..", "A x 2..6", "A x 6..9", "a x 1..1", "a x 4..5", "a y 1..4", "a z 7.."];
    for seed in crate::tests::seeds().unwrap_or(0..if bed.is_thorough() { 8 } else { 1 }) {
        let mut random = Rng::with_seed(seed);
        let deletes = ["hard", "soft"][seed as usize % 2];
        let writers = [false, true].map(|inbox| {
            let section = format!("{HISTORY}\ninbox = {inbox}\ndeletes = '{deletes}'");
            bed.writer_on(unreliable(&bed.warehouse, random.u64(..), 16), Some(&section))
        });
        for (round, batch) in deliveries(&mut random, &records).iter().enumerate() {
            writers[round % 2].commit(batch).await;
        }
        bed.merge().await;
        assert_eq!(bed.versions("id", "v").await, expected, "seed {seed}");
        let late = bed.view("history", &[("late", "decimal(38,9)")]).await;
        assert_eq!(late, json!([["1"], [null], [null], [null], [null], [null], [null]]));
        bed.clean_up().await;
    }
}

pub async fn a_clock_that_steps_back_changes_no_order(bed: &Bed) {
    let writer = bed.configured(HISTORY);
    let records = |key| [set(1, key, "1").at(START + 10), set(2, key, "2").at(START + 9)];
    let counts = writer.commit(&[records("together"), records("both")].concat()).await;
    assert_eq!((counts.changed, counts.stale), (2, 2));
    for record in [1, 0] {
        writer.commit(&["apart", "both"].map(|key| records(key)[record].clone())).await;
    }
    let expected = ["apart", "both", "together"]
        .map(|key| [format!("{key} 1 10..10"), format!("{key} 2 10..")]);
    assert_eq!(bed.versions("id", "v").await, expected.concat());
}

pub async fn a_snapshot_adds_only_what_is_new(bed: &Bed) {
    let writer = bed.configured(HISTORY);
    writer.commit(&[set(1, "same", "x"), set(2, "missed", "x"), set(3, "held", "1")]).await;
    for (key, value) in [("same", "x"), ("missed", "y"), ("held", "3"), ("back", "x")] {
        writer.snapshot(set(0, key, value), 100, 900).await;
    }
    // The first two changes happened before the snapshot's read, and the others after it.
    let later = [
        set(200, "held", "2"),
        set(800, "held", "3"),
        set(910, "back", "y"),
        set(920, "back", "x"),
    ];
    writer.commit(&later).await;
    writer.snapshot(set(0, "missed", "y"), 150, 950).await;
    let expected = [
        "back x 100..910",
        "back x 920..",
        "back y 910..920",
        "held 1 3..200",
        "held 2 200..800",
        "held 3 800..",
        "missed x 2..100",
        "missed y 100..",
        "same x 1..",
    ];
    assert_eq!(bed.versions("id", "v").await, expected);
}

pub async fn a_snapshot_under_another_policy_repeats_no_version(bed: &Bed) {
    let item = |step, value| put(step, id("k"), json!({"v": s(value), "note": s("n")}));
    let narrow = bed.configured(&format!("{HISTORY}\nexclude = ['note']"));
    narrow.commit(&[item(1, "1"), item(200, "2"), item(300, "3")]).await;
    bed.migrate(HISTORY).await;
    bed.writer().snapshot(item(0, "3"), 100, 400).await;
    assert_eq!(bed.versions("id", "v").await, ["k 1 1..200", "k 2 200..300", "k 3 300.."]);
}

pub async fn a_write_that_changes_nothing_makes_no_version(bed: &Bed) {
    let section = |history: &str| format!("history = {history}\nexclude = ['aws:rep:*']");
    let write =
        |step, value| put(step, id("k"), json!({"v": s(value), "aws:rep:updatetime": n(step)}));
    let writer = bed.configured(&section("true"));
    writer.commit(&[write(2, "x"), write(5, "x"), write(4, "y")]).await;
    writer.commit(&[write(1, "x"), write(3, "x")]).await;
    assert_eq!(bed.versions("id", "v").await, ["k x 1..4", "k x 5..", "k y 4..5"]);
    assert!(!bed.migrate(&section("'every_write'")).await.rewrites());
    assert_eq!(
        bed.versions("id", "v").await,
        ["k x 1..2", "k x 2..3", "k x 3..4", "k x 5..", "k y 4..5"]
    );
}

pub async fn a_view_has_a_history(bed: &Bed) {
    let views = "views.open = { match = { id = 'ORDER#${order}' }, where = { v = { not = 'paid' } }, columns = ['v'] }
        views.lines = { each = 'lines' }";
    let order =
        |step, status| put(step, id("ORDER#7"), json!({"v": s(status), "lines": {"L": [n(step)]}}));
    let writer = bed.configured(&format!("{HISTORY}\n{views}"));
    writer
        .commit(&[order(1, "new"), order(2, "paid"), order(3, "returned"), set(4, "USER#1", "new")])
        .await;
    let columns = [("order", "text"), ("v", "text"), ("_skippr_version", "integer")];
    assert_eq!(
        bed.view("open_history", &columns).await,
        json!([["7", "new", "1"], ["7", "returned", "3"]])
    );
    assert_eq!(bed.select("lines_history", "value").await, ["1", "2", "3"]);

    // A view of that name which a user has made stays, and stops no write.
    let syntax = bed.warehouse.syntax();
    let [mine, table] =
        ["_all_history", ""].map(|suffix| syntax.table(&format!("{}{suffix}", bed.table)));
    bed.warehouse
        .sql(|_| {
            format!("CREATE VIEW {mine} AS SELECT DISTINCT {} FROM {table}", syntax.quote("id"))
        })
        .await;
    let writer = bed.configured(&format!("{HISTORY}\n{views}\nviews.all = {{}}"));
    writer.commit(&[set(5, "USER#1", "old")]).await;
    assert_eq!(bed.select("all_history", "id").await, ["ORDER#7", "USER#1"]);
    bed.warehouse.sql(|syntax| syntax.drop_view(&format!("{}_all_history", bed.table))).await;
}

pub async fn a_sweep_ends_a_version(bed: &Bed) {
    let writer = bed.configured(HISTORY);
    writer.commit(&["gone", "back", "slow", "stays"].map(|key| set(1, key, "x"))).await;
    writer.snapshot(set(0, "stays", "x"), 100, 400).await;
    assert_eq!(sweep(bed, &writer, 100).await, Some(3));
    // A put below the floor creates no row, but still adds a version to the history.
    writer.commit(&[set(2, "late", "x"), remove(300, id("slow")), set(500, "back", "y")]).await;
    let expected = [
        "back x 1..100",
        "back y 500..",
        "gone x 1..100",
        "late x 2..100",
        "slow x 1..300",
        "stays x 1..",
    ];
    assert_eq!(bed.versions("id", "v").await, expected);
    for (key, value) in [("stays", "x"), ("back", "y")] {
        writer.snapshot(set(0, key, value), 1000, 1300).await;
    }
    sweep(bed, &writer, 1000).await;
    assert_eq!(bed.versions("id", "v").await, expected);
}

pub async fn migrations_reach_the_history(bed: &Bed) {
    let item = |step, value| {
        put(step, id("k"), json!({"v": s(value), "ssn": s("SECRET"), "count": n("1")}))
    };
    bed.writer().commit(&[item(1, "lost"), item(2, "seed"), remove(4, id("gone"))]).await;
    let writer = bed.configured(HISTORY);
    assert!(writer.refusal(&[item(3, "x")]).await.contains("in history"));
    assert!(!migrate(&writer).await.unwrap().destroys());
    writer.commit(&[item(2, "seed"), item(3, "next"), set(3, "gone", "replayed")]).await;
    writer.snapshot(item(0, "next"), 100, 400).await;
    let expected = ["gone replayed 3..4", "k next 3..", "k seed 2..3"];
    assert_eq!(bed.versions("id", "v").await, expected);

    let changed =
        "exclude = ['ssn']\ncolumns.count = 'integer'\ncolumns.v = { type = 'text', name = 'w' }";
    let writer = bed.configured(&format!("{HISTORY}\n{changed}"));
    migrate(&writer).await.unwrap();
    writer.snapshot(item(0, "next"), 200, 500).await;
    assert_eq!(bed.versions("id", "w").await, expected);
    assert!(!bed.all_text().await.contains("SECRET"));

    assert!(bed.migrate(changed).await.destroys());
    assert!(!has_history(bed).await);
    bed.assert_rows(json!([{"id": "k", "w": "next", "count": "1"}])).await;
}

async fn has_history(bed: &Bed) -> bool {
    let mut target = bed.target().await;
    target.state.status.views.owned.push(format!("{}_history", bed.table));
    let catalogue = bed.warehouse.schema().catalogue(&target).await.unwrap();
    let has_table = catalogue.has(&target.table(names::HISTORY));
    assert_eq!(catalogue.has(&format!("{}_history", bed.table)), has_table);
    has_table
}

pub async fn a_killed_migration_gains_or_keeps_a_whole_history(bed: &Bed) {
    // Adding or removing a history takes five renames. The run is killed after each on PostgreSQL, else after the last.
    let kills = if bed.name == "postgres" { 1..=5 } else { 5..=5 };
    let ways = [("", HISTORY), (HISTORY, "")].into_iter();
    for ((before, after), most) in ways.flat_map(|way| kills.clone().map(move |most| (way, most))) {
        bed.configured(before).commit(&[set(1, "k", "x")]).await;
        let mut renames = 0;
        let dying = inject(&bed.warehouse, move |script| {
            let is_dead = renames >= most;
            renames += usize::from(is_rename(script));
            if is_dead { Fault::Refuse(Error::fatal("injected: killed")) } else { Fault::None }
        });
        assert!(migrate(&bed.writer_on(dying, Some(after))).await.is_err());
        assert_goes_on(bed).await;
    }
}

async fn assert_goes_on(bed: &Bed) {
    set_lease(bed, Some(0)).await;
    bed.writer().commit(&[set(2, "k", "y")]).await;
    let state = bed.target().await.state;
    assert!(!state.status.is_backfill_due());
    assert_eq!(has_history(bed).await, state.policy.history);
    if state.policy.history {
        assert_eq!(bed.versions("id", "v").await, ["k x 1..2", "k y 2.."]);
    }
    bed.clean_up().await;
}
