//! `dynamerge show` and `dynamerge status`.

use std::process::Stdio;

use serde_json::json;

use crate::support::{Record, Run, Sandbox, TIME};

fn sandbox_with_rows(count: u64) -> Sandbox {
    let sandbox = Sandbox::new();
    let records: Vec<_> = (1..=count).map(|n| Record::put(&format!("k{n:04}"), n)).collect();
    sandbox.apply(&records).exits(0);
    sandbox
}

#[test]
fn show_says_when_it_left_rows_out_and_json_gives_them_all() {
    let sandbox = sandbox_with_rows(45);
    let run = sandbox.run(&["show", "Items"]);
    run.exits(0).prints(&["k0040", "40 rows shown", "--limit"]);
    assert!(!run.stdout.contains("k0041"));
    sandbox.run(&["show", "Items", "--limit", "45"]).exits(0).prints(&["k0045", "\n45 rows\n"]);
    assert_eq!(sandbox.rows("Items").len(), 45);
    assert_eq!(sandbox.run(&["show", "Items", "--json", "--limit", "2"]).json().len(), 2);
}

#[test]
fn show_prints_control_characters_harmlessly() {
    let text = "\u{1b}[2J\u{7}\r\n\t\0\u{7f}\u{9b}31m\u{202e}end";
    let sandbox = Sandbox::new();
    let nested = json!({"M": {text: {"S": text}}});
    let record = Record::put(text, 1).text("note", text).with("map", nested).text(text, "name");
    sandbox.apply(&[record]).exits(0);
    for arguments in [&["show", "Items"][..], &["show", "Items", "--json"]] {
        let run = sandbox.run(arguments);
        run.exits(0).prints(&["end"]);
        let is_obeyed = |c: char| c == '\u{202e}' || c.is_control() && c != '\n';
        assert!(!run.stdout.contains(is_obeyed), "{:?}", run.stdout);
    }
    assert_eq!(sandbox.column("Items", "note"), json!([text]));
}

#[test]
fn show_is_quiet_when_its_reader_leaves() {
    let sandbox = sandbox_with_rows(1);
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let mut show = sandbox.command(Sandbox::CLI);
    show.args(["show", "Items", "--json"]).stdout(Stdio::from(writer));
    assert_eq!(Run::from(show.output().unwrap()).stderr, "");
}

#[test]
fn looking_at_a_missing_file_says_so_and_creates_none() {
    let sandbox = Sandbox::new();
    sandbox.run(&["status"]).exits(0).logs(&["no targets"]);
    assert_eq!(sandbox.run(&["status", "--json"]).exits(0).stdout, "");
    sandbox.run(&["show", "Items"]).exits(1).logs(&["Items", "dynamerge status"]);
    assert!(!sandbox.path(Sandbox::DATABASE).exists());
}

#[test]
fn status_gives_the_totals_of_each_target() {
    let sandbox = Sandbox::new();
    let records = [
        Record::put("a", 1).with("price", json!({"N": "1"})),
        Record::put("b", 2).text("price", "free"),
        Record::remove("c", 3).at(TIME + 1),
        Record::put("d", 4).table("OrderLines"),
    ];
    sandbox.apply(&records).exits(0);
    let names = ["target", "table", "rows", "tombstones", "rescued", "waiting", "newest_change"];
    let statuses = sandbox.run(&["status", "--json"]).exits(0).json();
    assert_eq!(
        json!(statuses.iter().map(|status| names.map(|name| &status[name])).collect::<Vec<_>>()),
        json!([
            ["items", "Items", 2, 1, 1, 0, "2023-11-14T22:13:21Z"],
            ["order_lines", "OrderLines", 1, 0, 0, 0, "2023-11-14T22:13:20Z"],
        ])
    );
    sandbox.run(&["status"]).exits(0).prints(&[
        "tombstones",
        "newest change",
        "items",
        "order_lines",
    ]);
}
