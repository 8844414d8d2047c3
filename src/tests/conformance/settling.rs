//! Settling a history changes how it is stored, and nothing that a reader sees.

use fastrand::Rng;
use serde_json::{Value, json};

use super::erase_and_prune::{erase, erase_chosen, prune};
use super::history::HISTORY;
use super::sweeping::sweep;
use crate::change::Timing;
use crate::destination::sql::Definitions;
use crate::item::Key;
use crate::jobs::erase::Choice;
use crate::pipeline::Occasion;
use crate::target::history::settled::SETTLED;
use crate::target::{ColumnType, names};
use crate::tests::bed::Bed;
use crate::tests::records::{Record, id, remove, set};

async fn settle(bed: &Bed) {
    bed.writer().pipeline.tuner().tune_table(&bed.table, Occasion::Rewrite).await;
}

/// Returns how many rows the history's table has, and how many of those are settled. That is `None` where none ever is.
async fn stored(bed: &Bed) -> Option<(u64, u64)> {
    bed.target().await.settled_fields().first()?;
    let select = |syntax: &dyn Definitions| {
        let counts = ["*", &syntax.quote(SETTLED)]
            .map(|counted| syntax.to_text(&syntax.count(counted), ColumnType::Integer));
        let table = syntax.table(&format!("{}{}", names::HISTORY, bed.table));
        format!("SELECT {} FROM {table}", counts.join(", "))
    };
    let counts = bed.warehouse.sql(select).await;
    Some((counts[0].parse().unwrap(), counts[1].parse().unwrap()))
}

async fn assert_settled_rows(bed: &Bed, rows: u64) {
    let settles = bed.warehouse.capabilities().rules.settles_history;
    assert_eq!(stored(bed).await, settles.then_some((rows, rows)));
}

async fn numbered(bed: &Bed) -> Value {
    let times = ["_skippr_valid_from", "_skippr_valid_to"].map(|name| (name, "timestamp"));
    let others = [("id", "text"), ("_skippr_version", "integer"), ("v", "text")];
    bed.view("history", &[&others[..], &times].concat()).await
}

async fn backfill(bed: &Bed, items: &[(&str, &str)], step: i64) {
    let writer = bed.writer();
    for (key, value) in items {
        writer.snapshot(set(0, key, value), step, step + 310).await;
    }
    sweep(bed, &writer, step).await;
}

pub async fn backfills_add_no_rows_and_a_late_change_still_finds_its_place(bed: &Bed) {
    let writer = bed.configured(HISTORY);
    writer.commit(&[set(1, "a", "x"), set(2, "a", "y"), set(3, "gone", "x")]).await;
    writer.commit(&[set(2, "a", "y"), set(1100, "busy", "x")]).await;
    for step in [1000, 2000, 3000, 4000] {
        backfill(bed, &[("a", "y"), ("busy", "x"), ("found", "x")], step).await;
    }
    let mut expected =
        vec!["a x 1..2", "a y 2..", "busy x 1100..", "found x 1000..", "gone x 3..1000"];
    assert_eq!(bed.versions("id", "v").await, expected);
    // One row is the delete of `gone`.
    assert_settled_rows(bed, 6).await;

    writer.commit(&[set(500, "a", "z"), set(3500, "found", "z")]).await;
    expected.retain(|version| !["a y 2..", "found x 1000.."].contains(version));
    expected.extend(["a y 2..500", "a z 500..1000", "a y 1000.."]);
    expected.extend(["found x 1000..3500", "found z 3500..4000", "found x 4000.."]);
    expected.sort();
    assert_eq!(bed.versions("id", "v").await, expected);
    settle(bed).await;
    assert_eq!(bed.versions("id", "v").await, expected);
    assert_settled_rows(bed, 10).await;
}

pub async fn settling_at_any_time_gives_the_same_history(bed: &Bed) {
    enum Delivery {
        Stream(Record),
        Snapshot(Record, i64),
    }
    let twin = bed.for_table(&format!("{}_twin", bed.table));
    let seeds = match bed.name {
        "duckdb" => 12,
        _ if bed.is_thorough() => 3,
        _ => 1,
    };
    for seed in crate::tests::seeds().unwrap_or(0..seeds) {
        let random = &mut Rng::with_seed(seed);
        let section = [HISTORY, "history = 'every_write'"][usize::from(seed % 3 == 2)];
        let value = |random: &mut Rng| ["x", "y"][random.usize(..2)];
        let mut deliveries = Vec::new();
        for key in ["a", "b"] {
            for step in
                (1..15).map(|place| place * 200).filter(|_| random.u8(..3) == 0).collect::<Vec<_>>()
            {
                let record = if random.u8(..4) == 0 {
                    remove(step, id(key))
                } else {
                    set(step, key, value(random))
                };
                deliveries.extend((0..random.u8(1..3)).map(|_| Delivery::Stream(record.clone())));
            }
            deliveries.extend(
                [900, 2100].map(|step| Delivery::Snapshot(set(0, key, value(random)), step)),
            );
        }
        random.shuffle(&mut deliveries);
        let writers = [bed, &twin].map(|bed| bed.configured(section));
        for delivery in &deliveries {
            for writer in &writers {
                match delivery {
                    Delivery::Stream(record) => {
                        _ = writer.commit(std::slice::from_ref(record)).await
                    }
                    Delivery::Snapshot(item, step) => {
                        writer.snapshot(item.clone(), *step, step + 310).await
                    }
                }
            }
            if random.u8(..if bed.is_in_process { 3 } else { 8 }) == 0 {
                settle(bed).await;
            }
        }
        let expected = numbered(&twin).await;
        assert_eq!(numbered(bed).await, expected, "seed {seed}");
        settle(bed).await;
        assert_eq!(numbered(bed).await, expected, "seed {seed}");
        assert!(stored(bed).await.is_none_or(|(rows, settled)| rows == settled), "seed {seed}");
        for bed in [bed, &twin] {
            bed.clean_up().await;
        }
    }
}

pub async fn erase_and_prune_reach_what_is_settled(bed: &Bed) {
    let writer = bed.configured(HISTORY);
    let keys = ["erased", "past", "pruned"];
    writer
        .commit(&[set(1, "erased", "SECRET"), set(1, "past", "SECRET"), set(1, "pruned", "old")])
        .await;
    writer.commit(&[set(2, "past", "x"), set(2, "pruned", "x")]).await;
    backfill(bed, &[(keys[0], "SECRET"), (keys[1], "x"), (keys[2], "x")], 1000).await;
    writer.commit(&[remove(2000, id("erased"))]).await;
    settle(bed).await;

    erase(bed, id("erased")).await;
    erase_chosen(bed, Choice::Keys(vec![Key::from_json(&id("past").to_string()).unwrap()]), true)
        .await;
    assert!(!bed.all_text().await.contains("SECRET"));
    prune(bed, 1500, true).await;
    assert_eq!(bed.versions("id", "v").await, ["past x 2..", "pruned x 2.."]);
    assert_eq!(bed.view("history", &[("_skippr_version", "integer")]).await, json!([["1"], ["1"]]));
    assert_settled_rows(bed, 2).await;
}

pub async fn a_change_with_an_exact_time_is_never_folded(bed: &Bed) {
    let writer = bed.configured(HISTORY);
    for (steps, value) in [(&[1, 3, 5, 7][..], "x"), (&[2, 4, 6], "y")] {
        for step in steps {
            writer.unstreamed(set(0, "k", value), *step, Timing::Exact).await;
        }
        settle(bed).await;
    }
    assert_eq!(bed.versions("id", "v").await.len(), 7);
}

pub async fn a_settled_column_that_is_dropped_makes_a_backfill_due(bed: &Bed) {
    bed.configured(HISTORY).commit(&[set(1, "k", "x")]).await;
    let target = bed.target().await;
    let Some(field) = target.settled_fields().first() else { return };
    settle(bed).await;
    bed.warehouse.sql(|syntax| syntax.drop_view(&format!("{}_history", bed.table))).await;
    let drop = |syntax: &dyn Definitions| {
        let table = syntax.table(&target.table(names::HISTORY));
        format!("ALTER TABLE {table} DROP COLUMN {}", syntax.quote(&field.name))
    };
    bed.warehouse.sql(drop).await;
    bed.merge().await;
    assert!(bed.is_backfill_due().await);
    backfill(bed, &[("k", "x")], 1000).await;
    assert_eq!(bed.versions("id", "v").await, ["k x 1.."]);
}
