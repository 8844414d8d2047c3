//! `dynamerge apply`: what it reads, what it reports and what it refuses.

use serde_json::{Value, json};

use crate::support::{EVENTS, Record, Sandbox, TIME, event, lines};

const EXPIRED: &str = "SELECT id FROM _skippr_tombstones_items WHERE _skippr_expired";
const TABLES: &str = "SELECT table_name FROM information_schema.tables ORDER BY 1";

#[test]
fn every_envelope_gives_the_same_rows_from_a_file_and_from_standard_input() {
    let record = |table| Record::put("a", 7).text("plan", "pro").table(table);
    let sandbox = Sandbox::new();
    for (table, content) in [
        ("Event", format!("{:#}", event(&[record("Event")]))),
        ("Array", format!("{:#}", json!([record("Array")]))),
        ("Bare", format!("{:#}", record("Bare").0)),
        ("Lines", lines(&[record("Lines")])),
    ] {
        sandbox.write("input", &content);
        sandbox.run(&["apply", "input", "--json"]).exits(0).counts(1, 0, 0);
        sandbox.run_with_input(&["apply", "-", "--json"], content).exits(0).counts(0, 1, 0);
        let rows = sandbox.rows(table);
        assert_eq!(json!([rows.len(), rows[0]["id"], rows[0]["plan"]]), json!([1, "a", "pro"]));
        assert_eq!(rows[0]["_skippr_order_token"], format!("{TIME}000000{:040}", 7));
    }
}

#[test]
fn the_output_of_get_records_is_read_once_the_table_is_named() {
    let ttl = json!({"Type": "Service", "PrincipalId": "dynamodb.amazonaws.com"});
    let records = [
        Record::put("iso", 1).at("2023-11-15T00:13:20+02:00"),
        Record::put("float", 2).at(1_700_000_000.25),
        Record::remove("expired", 3).set("/userIdentity", ttl),
        Record::remove("deleted", 4),
    ];
    let records = records.map(|record| record.without("/eventSourceARN"));
    let sandbox = Sandbox::new();
    sandbox.write("page.json", json!({"Records": records, "NextShardIterator": "x"}).to_string());
    sandbox.run(&["apply", "page.json", "--json"]).exits(1).counts(0, 0, 4).logs(&["--table"]);
    sandbox.run(&["apply", "page.json", "--table", "Items"]).exits(0);
    assert_eq!(micros(&sandbox), ["1700000000250000", "1700000000000000"]);
    assert_eq!(sandbox.query(EXPIRED), ["expired"]);
}

#[test]
fn the_samples_tell_their_story() {
    let sandbox = Sandbox::new();
    let apply = |name| sandbox.run(&["apply", &format!("{EVENTS}/{name}.json"), "--json"]);
    apply("01-account-created").exits(0).counts(2, 0, 0);
    assert_eq!(sandbox.column("Accounts", "plan"), json!(["free", "free"]));
    apply("02-account-upgraded").exits(0).counts(1, 0, 0);
    assert_eq!(sandbox.column("Accounts", "plan"), json!(["pro", "free"]));
    apply("03-order-placed").exits(0).counts(1, 0, 0);
    apply("04-account-deleted").exits(0).counts(1, 0, 0);
    apply("05-stale-replay").exits(0).counts(0, 1, 0);
    apply("06-session-expired").exits(0).counts(1, 1, 0);
    apply("07-every-type").exits(0).counts(1, 0, 0);
    apply("08-one-bad-record").exits(1).counts(2, 0, 1).logs(&["08-one-bad-record.json: line "]);
    assert_story_ended(&sandbox);
}

#[test]
fn the_story_ends_the_same_in_one_batch_and_backwards() {
    let at_once = Sandbox::new();
    at_once.run(&["apply", EVENTS]).exits(1);
    assert_story_ended(&at_once);

    let backwards = Sandbox::new();
    let files = std::fs::read_dir(EVENTS).unwrap().map(|file| file.unwrap().path());
    for file in std::collections::BTreeSet::from_iter(files).iter().rev() {
        backwards.run(&["apply", file.to_str().unwrap()]);
    }
    assert_story_ended(&backwards);
}

fn assert_story_ended(sandbox: &Sandbox) {
    assert_eq!(sandbox.column("Accounts", "account_id"), json!([17]));
    assert_eq!(sandbox.column("Accounts", "plan"), json!(["pro"]));
    assert_eq!(sandbox.column("Orders", "total"), json!([19.99, 5, 7.5]));
    assert_eq!(sandbox.column("Sessions", "session_id"), json!([]));
    assert_eq!(
        sandbox.query("SELECT _skippr_expired::TEXT FROM _skippr_tombstones_sessions"),
        ["true"]
    );
    sandbox.run(&["show", "Types", "--json"]).prints(&["12345678901234567890.123456789", "héllo"]);
}

#[test]
fn every_record_is_counted_as_changed_stale_or_failed() {
    let sandbox = Sandbox::new();
    sandbox.apply(&[Record::put("a", 5)]).exits(0);
    let records =
        [Record::put("a", 4), Record::put("b", 6), Record::bad("c", 7), Record::put("b", 8)];
    let run = sandbox.run_with_input(&["apply", "-"], lines(&records));
    run.exits(1).logs(&["standard input: line 3", "price"]);
    assert_eq!(run.stdout, "read 4, changed 1, stale 2, failed 1\n");
}

#[test]
fn input_longer_than_one_batch_is_applied_whole() {
    let sandbox = Sandbox::new();
    let mut records: Vec<_> = (1..=10_000).map(|n| Record::put(&n.to_string(), n)).collect();
    records.extend([Record::remove("1", 10_001), Record::bad("x", 10_002)]);
    sandbox.apply(&records).exits(1).counts(10_001, 0, 1).logs(&["line 10002"]);
    assert_eq!(sandbox.query("SELECT count(*)::TEXT FROM items"), ["9999"]);
}

#[test]
fn wrong_usage_exits_2_and_writes_nothing() {
    let sandbox = Sandbox::new();
    sandbox.write("in.json", lines(&[Record::put("a", 1)]));
    sandbox.write("typo.toml", "[tables.Items]\n\nexlude = []\n");
    for (arguments, cause) in [
        (&["apply"][..], "SOURCE"),
        (&["apply", "in.json", "missing.json"], "missing.json"),
        (&["apply", "in.json", "--table", ""], "--table"),
        (&["apply", "in.json", "--to", "warehouse"], "--to"),
        (&["apply", "in.json", "--to", "duckdb:no/folder.duckdb"], "folder does not exist"),
        (&["apply", "in.json", "--config", "missing.toml"], "missing.toml"),
        (&["apply", "in.json", "--config", "typo.toml"], "typo.toml: line 3"),
        (&["show", "Items", "--limit", "many"], "--limit"),
    ] {
        sandbox.run(arguments).exits(2).logs(&[cause]);
        assert!(!sandbox.path(Sandbox::DATABASE).exists(), "{arguments:?}");
    }
}

#[test]
fn the_flag_beats_the_variable_which_beats_the_default_destination() {
    for (variable, flag, file) in [
        ("", &[][..], "dynamerge.duckdb"),
        ("duckdb:variable.db", &[], "variable.db"),
        ("duckdb:variable.db", &["--to", "duckdb:flag.db"], "flag.db"),
    ] {
        let sandbox = Sandbox::new().with("DYNAMERGE_DESTINATION", variable);
        let arguments = [&["apply", "-"], flag].concat();
        sandbox.run_with_input(&arguments, lines(&[Record::put("a", 1)])).exits(0);
        let files = std::fs::read_dir(sandbox.path("")).unwrap();
        assert_eq!(files.map(|file| file.unwrap().file_name()).collect::<Vec<_>>(), [file]);
    }
}

#[test]
fn a_dry_run_prints_the_sql_and_writes_nothing() {
    let sandbox = Sandbox::new();
    sandbox.write("in.json", lines(&[Record::put("a", 1).text("plan", "pro")]));
    sandbox.run(&["apply", "in.json", "--dry-run"]).exits(0).prints(&["CREATE TABLE", "MERGE"]);
    assert!(!sandbox.path(Sandbox::DATABASE).exists());

    sandbox.apply(&[Record::put("b", 2)]).exits(0);
    let stored = || std::fs::read(sandbox.path(Sandbox::DATABASE)).unwrap();
    let before = stored();
    let run = sandbox.run(&["apply", "in.json", "--dry-run", "--json"]);
    let mut results = run.exits(0).prints(&["ADD COLUMN"]).json();
    assert_eq!(results.pop().unwrap(), json!({"read": 1, "failed": 0}));
    assert!(results.iter().all(|result| result["sql"].is_string()));
    assert!(stored() == before);

    sandbox.run_with_input(&["apply", "-", "--dry-run"], lines(&[Record::bad("c", 3)])).exits(1);
}

#[test]
fn the_table_flag_overrides_the_name_and_account_in_the_arn() {
    let sandbox = Sandbox::new();
    let records = [Record::put("a", 1), Record::put("b", 2).source("999999999999", "Other")];
    sandbox.run_with_input(&["apply", "-", "--table", "Orders-Prod"], lines(&records)).exits(0);
    assert_eq!(sandbox.query("SELECT id FROM orders_prod ORDER BY 1"), ["a", "b"]);
    assert!(sandbox.query(TABLES).iter().all(|name| name.ends_with("orders_prod")));
}

#[test]
fn a_table_that_dynamerge_did_not_make_is_left_alone() {
    let sandbox = Sandbox::new();
    sandbox.database().execute_batch("CREATE TABLE Items AS SELECT 'mine' AS id").unwrap();
    let records = [Record::put("a", 1).text("plan", "pro"), Record::remove("mine", 2)];
    sandbox.apply(&records).exits(1).counts(0, 0, 2).logs(&["items", "`target`"]);
    assert_eq!(sandbox.query(TABLES), ["Items"]);
    assert_eq!(sandbox.query("SELECT concat(*COLUMNS(*)) FROM items"), ["mine"]);
}

#[test]
fn a_second_source_or_another_key_is_refused() {
    let sandbox = Sandbox::new();
    sandbox.apply(&[Record::put("a", 1)]).exits(0);
    for (record, fix) in [
        (Record::remove("a", 2).source("999999999999", "Items"), "--adopt"),
        (Record::remove("a", 2).table("ITEMS"), "--adopt"),
        (Record::put("b", 2).set("/dynamodb/Keys", json!({"id": {"N": "1"}})), "keyed by"),
    ] {
        sandbox.apply(&[record]).exits(1).counts(0, 0, 1).logs(&[fix]);
    }
    assert_eq!(sandbox.column("Items", "id"), json!(["a"]));
}

#[test]
fn a_time_is_read_in_any_unit() {
    let sandbox = Sandbox::new();
    let times = [json!(TIME), json!(TIME * 1000), json!(TIME * 1_000_000), json!("1.7E9")];
    let put = |(n, time): (u64, Value)| Record::put(&n.to_string(), n).at(time);
    sandbox.apply(&(1..).zip(times).map(put).collect::<Vec<_>>()).exits(0);
    assert_eq!(micros(&sandbox), ["1700000000000000"; 4]);
}

#[test]
fn a_record_with_no_time_is_applied_with_a_warning_and_ordered_by_its_sequence() {
    let sandbox = Sandbox::new();
    let untimed = |n| Record::put("a", n).without("/dynamodb/ApproximateCreationDateTime");
    sandbox.apply(&[untimed(5)]).exits(0).counts(1, 0, 0).logs(&["WARN", "lose to any backfill"]);
    sandbox.apply(&[Record::put("a", 6)]).exits(0).counts(1, 0, 0);
    sandbox.apply(&[untimed(9)]).exits(0).counts(1, 0, 0);
}

#[test]
fn a_time_over_a_day_ahead_is_refused() {
    let sandbox = Sandbox::new();
    let in_hours = |hours: i64| jiff::Timestamp::now().as_second() + hours * 3600;
    let records = [Record::put("near", 1).at(in_hours(23)), Record::put("far", 2).at(in_hours(25))];
    sandbox.apply(&records).exits(1).counts(1, 0, 1).logs(&["line 2", "future"]);
    assert_eq!(sandbox.column("Items", "id"), json!(["near"]));
}

fn micros(sandbox: &Sandbox) -> Vec<String> {
    sandbox.query("SELECT epoch_us(_skippr_changed_at)::TEXT FROM items ORDER BY id")
}

#[test]
fn writing_to_the_default_file_is_announced() {
    let sandbox = Sandbox::new().with("DYNAMERGE_DESTINATION", "");
    sandbox.apply(&[Record::put("a", 1)]).counts(1, 0, 0).logs(&["local file dynamerge.duckdb"]);
    assert_eq!(sandbox.run(&["show", "Items"]).exits(0).stderr, "");
}
