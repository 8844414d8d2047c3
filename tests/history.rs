//! `history = true`, as `status`, `verify`, `backfill` and the manual's recipes see it.

use crate::support::dynamodb::{LOCAL, MOTO, Table, item};
use crate::support::scripted::Scripted;
use crate::support::{Record, Sandbox, TIME};

const HISTORY: &str = "history = true";

#[test]
fn a_backfill_adds_no_version_that_the_stream_brings() {
    let table = Table::create(MOTO);
    let (sandbox, name) = (table.sandbox().configured(HISTORY), &table.name);
    ["first", "second"].into_iter().for_each(|note| table.put(item("a", note)));
    sandbox.run(&["follow", name, "--once"]).exits(0);
    sandbox.run(&["backfill", name]).exits(0);
    let notes = format!("SELECT note FROM {name}_history ORDER BY _skippr_order_token");
    assert_eq!(sandbox.query(&notes), ["first", "second"]);
    assert_eq!(sandbox.run(&["status", "--json"]).exits(0).json()[0]["versions"], 2);
    sandbox.run(&["status"]).prints(&["versions"]);
    sandbox.run(&["schema", name]).prints(&[HISTORY]);
    sandbox.assert_verified(name);
}

#[test]
fn verify_repairs_an_open_version_that_differs_from_the_row() {
    let table = Table::create(LOCAL);
    let (sandbox, name) = (table.sandbox().configured(HISTORY), &table.name);
    ["sound", "lost", "edited"].into_iter().for_each(|id| table.put(item(id, "x")));
    sandbox.run(&["backfill", name]).exits(0);
    let damage = format!(
        "UPDATE _skippr_history_{name} SET id = 'stray' WHERE id = 'lost';
         UPDATE _skippr_history_{name} SET note = 'tampered' WHERE id = 'edited'"
    );
    sandbox.database().execute_batch(&damage).unwrap();
    sandbox.verify(name, &[]).exits(1).prints(&[
        r#"history   {"id":"lost"}"#,
        r#"history   {"id":"stray"}"#,
        r#"history   {"id":"edited"}"#,
        "3 items, 3 rows: 0 missing, 0 extra, 3 different",
    ]);
    sandbox.verify(name, &["--repair"]).exits(0);
    sandbox.assert_verified(name);
}

#[test]
fn a_repair_of_a_row_that_is_behind_its_history_gives_way_to_the_real_change() {
    let table = Table::create(MOTO);
    let (sandbox, name) = (table.sandbox().configured(HISTORY), &table.name);
    let deliver = |hour, note| {
        let record = Record::put("a", hour).source("123456789012", name).at(TIME + hour * 3600);
        sandbox.apply(&[record.text("note", note)]).exits(0);
    };
    let alter = |sql: String| sandbox.database().execute_batch(&sql).unwrap();
    deliver(1, "first");
    // The second write reaches only the history, as if it had broken off.
    alter(format!("CREATE TABLE earlier AS FROM {name}"));
    deliver(2, "second");
    alter(format!("DELETE FROM {name}; INSERT INTO {name} FROM earlier"));
    table.put(item("a", "third"));
    sandbox.verify(name, &["--repair"]).exits(0);
    deliver(3, "third");
    let notes = format!("SELECT note FROM {name}_history ORDER BY _skippr_version");
    assert_eq!(sandbox.query(&notes), ["first", "second", "third"]);
}

#[test]
fn a_repair_that_cannot_replace_a_recent_row_adds_no_version() {
    let dynamodb = Scripted::start();
    let sandbox = dynamodb.sandbox().configured("history = true\nexclude = ['note']");
    ["first", "second"].into_iter().for_each(|note| dynamodb.world().put("a", note));
    sandbox.run(&["follow", "Items", "--once"]).exits(0);
    let versions = "SELECT CAST(_skippr_valid_from AS text) FROM items_history ORDER BY 1";
    let before = sandbox.query(versions);

    let sandbox = sandbox.configured(HISTORY);
    sandbox.run(&["migrate", "Items", "--yes"]).exits(0);
    sandbox.verify("Items", &["--repair"]).exits(1).prints(&["1 different"]);
    assert_eq!(sandbox.query(versions), before);
}

#[test]
fn the_recipes_answer_their_questions() {
    let sandbox = Sandbox::new().configured(HISTORY);
    let order = |sequence, status| {
        Record::put("o1", sequence)
            .table("Orders")
            .at(TIME + sequence * 3600)
            .text("status", status)
    };
    sandbox.apply(&[order(1, "placed"), order(3, "paid"), order(30, "shipped")]).counts(1, 2, 0);
    sandbox.apply(&[Record::remove("o1", 40).table("Orders").at(TIME + 40 * 3600)]).exits(0);
    let recipe = |heading: &str| {
        let (_, section) = include_str!("../docs/history.md").split_once(heading).unwrap();
        section
            .split("```")
            .nth(1)
            .unwrap()
            .trim_start_matches("sql")
            .trim()
            .trim_end_matches(';')
            .to_owned()
    };
    let as_of = recipe("## As of a moment").replace("2026-03-10 12:00", "2023-11-15 12:00");
    assert_eq!(sandbox.query(&format!("SELECT status FROM ({as_of})")), ["paid"]);
    let spent = recipe("## Time spent in each status");
    let hours =
        format!("SELECT concat(status, ' ', CAST(hours AS INTEGER)) FROM ({spent}) ORDER BY 1");
    assert_eq!(sandbox.query(&hours), ["paid 27", "placed 2", "shipped 10"]);
}

#[test]
fn a_view_of_that_name_is_refused_only_beside_a_history() {
    let view = "views.history = {}";
    Sandbox::new().configured(view).apply(&[Record::put("a", 1)]).counts(1, 0, 0);
    let sandbox = Sandbox::new().configured(&format!("{HISTORY}\n{view}"));
    sandbox.apply(&[Record::put("a", 1)]).exits(2).logs(&["`history` is dynamerge's own"]);
}

#[test]
fn on_postgresql_a_new_history_and_a_renamed_target_keep_the_tables_grants() {
    let (sandbox, session) = Sandbox::new().configured("").in_new_schema();
    sandbox.apply(&[Record::put("a", 1)]).counts(1, 0, 0);
    session.sql("GRANT SELECT ON items, _skippr_state_items TO analyst; CREATE VIEW mine AS SELECT id FROM items");
    let sandbox = sandbox.configured("target = 'moved'");
    sandbox.run(&["migrate", "Items", "--rename"]).exits(0);
    assert_eq!(session.sql("SELECT id FROM mine"), ["a"]);
    sandbox.run(&["drop", "Items", "--yes"]).exits(1).logs(&[
        "view",
        "mine",
        "nothing was changed",
    ]);

    session.sql("DROP VIEW mine");
    sandbox.configured(&format!("target = 'moved'\n{HISTORY}")).run(&["migrate", "Items"]).exits(0);
    let may_read = ["moved", "_skippr_state_moved", "_skippr_history_moved"]
        .map(|table| format!("has_table_privilege('analyst', '{table}', 'SELECT')"));
    assert_eq!(session.sql(&format!("SELECT {}", may_read.join(", "))), ["t"; 3]);
}
