//! Full and incremental exports of one table, loaded over several runs.

use serde_json::{Value, json};

use crate::support::dynamodb::item;
use crate::support::export::Export;
use crate::support::{Record, Run, Sandbox};

const NOON: i64 = 1_704_110_400;
const DAY: i64 = 86_400;

fn iso(seconds: i64) -> String {
    format!("{:.3}", jiff::Timestamp::from_second(NOON + seconds).unwrap())
}

fn export(name: &str, summary: Value, lines: &[Value]) -> Export {
    Export::new(&format!("all/{name}/data"), summary, lines)
}

fn save(sandbox: &Sandbox, name: &str, export: Export) {
    export
        .files_in(&format!("all/{name}"))
        .into_iter()
        .for_each(|(file, bytes)| sandbox.write(&file, bytes));
}

/// Writes a full export. `at` is in seconds after `NOON`.
fn full(sandbox: &Sandbox, name: &str, at: i64, notes: &[(&str, &str)]) {
    let lines: Vec<_> = notes.iter().map(|(id, note)| json!({"Item": item(id, note)})).collect();
    save(sandbox, name, export(name, json!({"exportTime": iso(at)}), &lines));
}

/// Writes an incremental export, in which every item changed ten seconds before the export's end.
fn incremental(sandbox: &Sandbox, name: &str, [from, to]: [i64; 2], notes: &[(&str, &str)]) {
    let written = json!({"WriteTimestampMicros": {"N": format!("{}000123", NOON + to - 10)}});
    let line = |(id, note): &(&str, &str)| json!({"Metadata": written, "Keys": {"id": {"S": id}}, "NewImage": item(id, note)});
    let summary = json!({"exportType": "INCREMENTAL_EXPORT", "exportFromTime": iso(from), "exportToTime": iso(to)});
    save(sandbox, name, export(name, summary, &notes.iter().map(line).collect::<Vec<_>>()));
}

fn load(sandbox: &Sandbox, name: &str) -> Run {
    sandbox.run(&["backfill", "Items", "--allow-deletes", "--from-export", &format!("all/{name}")])
}

#[test]
fn a_full_export_outranks_an_incremental_one_that_ended_just_before_it() {
    for runs in [&[""][..], &["before", "full", "after"], &["full", "after", "before"], &["", ""]] {
        let sandbox = Sandbox::new().configured("keys = ['id']\nhistory = true");
        incremental(&sandbox, "before", [-1000, -60], &[("changed", "old"), ("deleted", "old")]);
        full(&sandbox, "full", 0, &[("changed", "new"), ("later", "old")]);
        incremental(&sandbox, "after", [0, 15], &[("later", "new")]);
        for name in runs {
            load(&sandbox, name).exits(0);
        }
        for table in ["items", "items_history WHERE _skippr_valid_to IS NULL"] {
            let rows = sandbox.query(&format!("SELECT id || ' ' || note FROM {table} ORDER BY 1"));
            assert_eq!(rows, ["changed new", "later new"], "{runs:?}");
        }
    }
}

#[test]
fn a_day_that_failed_is_missed_by_the_next_run() {
    // If the second file is the damaged one, the day's load stops halfway.
    for (damaged, has_stream) in [(0, false), (1, false), (1, true)] {
        let sandbox = Sandbox::new().configured("keys = ['id']");
        if has_stream {
            sandbox.apply(&[Record::put("a", 1)]).exits(0);
        }
        let write_first_day = || incremental(&sandbox, "day1", [0, DAY], &[("a", "1"), ("b", "1")]);
        full(&sandbox, "full", 0, &[("a", "0")]);
        write_first_day();
        sandbox.write(&format!("all/day1/data/{damaged}.json.gz"), "damaged");
        load(&sandbox, "").exits(1).logs(&["MD5"]);
        if damaged == 1 {
            // A larger export would have committed some rows before it failed. This gives the rows such a token.
            let time = format!("{}000000{:040}", NOON + DAY - 10, 123);
            sandbox
                .database()
                .execute_batch(&format!("UPDATE items SET _skippr_order_token = '{time}'"))
                .unwrap();
        }
        incremental(&sandbox, "day2", [DAY, 2 * DAY], &[("c", "2")]);
        load(&sandbox, "day2").exits(1).logs(&["2024-01-01T12:00:00Z to 2024-01-02T12:00:00Z"]);
        write_first_day();
        load(&sandbox, "day1").exits(0);
    }
}
