//! `dynamerge erase`, `prune`, `drop` and `migrate --rename`

use serde_json::json;

use crate::support::dynamodb::{LOCAL, Table};
use crate::support::{Record, Sandbox, lines};

const VERSIONS: &str = "SELECT id FROM items_history ORDER BY id";

/// Returns a sandbox whose target has a history, one live item and three deleted ones.
fn loaded() -> Sandbox {
    let sandbox = Sandbox::new().configured("history = true");
    let life = |id| [Record::put(id, 1).text("note", "SECRET"), Record::remove(id, 2)];
    sandbox.apply(&[life("a"), life("b, c"), life("é")].concat()).exits(0);
    sandbox.apply(&[Record::put("live", 1)]).exits(0);
    sandbox
}

#[test]
fn erase_needs_consent_and_refuses_a_live_item() {
    let sandbox = loaded();
    let erase = |flags: &[&str]| sandbox.run(&[&["erase", "Items"], flags].concat());
    erase(&["--key", "id=a", "--dry-run"]).exits(0).prints(&[
        "1 deleted item",
        "1 version",
        "nothing was changed",
    ]);
    erase(&["--key", "id=a"]).exits(2).logs(&["--yes"]);
    erase(&["--key", "id=live", "--yes"])
        .exits(1)
        .prints(&[r#"live     {"id":"live"}"#])
        .logs(&["delete it in DynamoDB"]);
    erase(&["--key", "id=A", "--yes"])
        .exits(1)
        .prints(&[r#"unknown  {"id":"A"}"#])
        .logs(&["no trace of 1 key"]);
    erase(&["--key", "ID=a", "--yes"])
        .exits(2)
        .logs(&[r#""ID" is not a key attribute"#, r#""id""#]);
    erase(&["--key", "id=a", "id=b", "--yes"]).exits(2).logs(&["--keys-from"]);
    erase(&["--key", "a", "--yes"]).exits(2).logs(&["NAME=VALUE"]);
    assert_eq!(sandbox.query(VERSIONS).len(), 4);

    erase(&["--key", "id=a", "--yes"]).exits(0).prints(&["failure bucket", "time travel"]);
    assert_eq!(sandbox.query(VERSIONS), ["b, c", "live", "é"]);
    assert_eq!(erase(&["--key", "id=a", "--yes", "--json"]).exits(0).json()[0]["versions"], 0);
}

#[test]
fn a_file_of_keys_is_read_as_people_save_it() {
    let sandbox = loaded();
    let csv = "id\r\na\r\n\"b, c\"\r\n\r\né\r\na\r\n";
    let utf16: Vec<u8> =
        format!("\u{feff}{csv}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for file in [
        format!("\u{feff}{csv}").into_bytes(),
        utf16,
        r#"[{"id": "a"}, {"id": "b, c"}, {"id": "é"}]"#.into(),
        "{\"id\":{\"S\":\"a\"}}\n{\"id\":\"b, c\"}\n{\"id\":\"\\u00e9\"}".into(),
    ] {
        let run = sandbox
            .run_with_input(&["erase", "Items", "--keys-from", "-", "--dry-run", "--json"], file);
        assert_eq!((&run.exits(0).json()[0]["items"], run.json().len()), (&json!(3), 1));
    }
    for (file, cause) in [
        (&b"id\n"[..], "holds no keys"),
        (b"ann@example.com\nb\n", "not a key attribute"),
        (b"id\nann@example.com,x\n", "key 1 does not have one value"),
        (b"id\n\"ann@example.com\nb\n", "close each quote"),
        (b"sep=,\nid\na\n", "remove that line"),
        (b"id\n\xc3\xa9\na \n", "remove the spaces"),
        (b"id;name\na;b\n", "semicolons"),
        (b"id\n\xe9\n", "not UTF-8"),
        (b"{\"id\": \"ann@example.com\"", "not JSON"),
        (b"{\"id\": 5}", "must be a string"),
        (b"[\"ann@example.com\"]", "not an object"),
    ] {
        let run = sandbox.run_with_input(&["erase", "Items", "--keys-from", "-", "--yes"], file);
        assert!(!run.exits(2).logs(&[cause]).stderr.contains("ann@"), "{}", run.stderr);
    }
    sandbox.write("keys.csv", format!("{csv}live"));
    sandbox.run(&["erase", "Items", "--keys-from", "keys.csv", "--yes"]).exits(1);
    assert_eq!(sandbox.query(VERSIONS).len(), 4);
    sandbox.write("keys.csv", csv);
    sandbox.run(&["erase", "Items", "--keys-from", "keys.csv", "--yes"]).exits(0);
    assert_eq!(sandbox.query(VERSIONS), ["live"]);
}

#[test]
fn a_sort_key_alone_is_refused() {
    let sandbox = Sandbox::new().configured("keys = ['user', 'id']");
    sandbox
        .apply(&[Record::remove("a", 1)
            .set("/dynamodb/Keys", json!({"user": {"N": "7"}, "id": {"S": "a"}}))])
        .exits(0);
    sandbox.run(&["erase", "Items", "--key", "id=a", "--yes"]).exits(2).logs(&["is the sort key"]);
    sandbox
        .run(&["erase", "Items", "--key", "user=x", "--yes"])
        .exits(2)
        .logs(&["must be a number"]);
    sandbox
        .run(&["erase", "Items", "--key", "user=7.0", "--yes"])
        .exits(0)
        .prints(&["erased 1 deleted item"]);
}

#[test]
fn a_guess_at_the_partition_key_erases_nothing() {
    let sandbox = Sandbox::new();
    let keys = json!({"user": {"S": "7"}, "day": {"S": "a"}});
    sandbox.apply(&[Record::remove("a", 1).set("/dynamodb/Keys", keys)]).exits(0);
    sandbox
        .run(&["erase", "Items", "--key", "day=a", "--yes"])
        .exits(2)
        .logs(&["not known to be the partition key"]);
}

#[test]
fn a_second_target_is_neither_overlooked_nor_taken_for_the_first() {
    let sandbox = loaded();
    sandbox.write("second.toml", "[tables.Items]\nhistory = true\ntarget = 'second'");
    let life = lines(&[Record::put("a", 1), Record::remove("a", 2)]);
    let run = sandbox.run_with_input(&["apply", "-", "--config", "second.toml"], life);
    run.exits(0).logs(&["`dynamerge drop Items --forget --config second.toml`"]);
    sandbox
        .run(&["erase", "Items", "--key", "id=a", "--yes"])
        .exits(1)
        .logs(&[r#"target = "second""#]);
    sandbox.run(&["erase", "Items", "--key", "id=a", "--yes", "--config", "second.toml"]).exits(0);
    sandbox.run(&["drop", "Items", "--dry-run"]).exits(0).logs(&["which keys were erased"]);
}

#[test]
fn an_erasure_ahead_of_the_stream_says_so() {
    let table = Table::create(LOCAL);
    let sandbox = table.sandbox().configured("history = true");
    sandbox
        .run_with_input(&["apply", "-", "--table", &table.name], lines(&[Record::put("a", 1)]))
        .exits(0);
    sandbox.run(&["backfill", &table.name]).exits(0).prints(&["swept 1"]);
    sandbox
        .run(&["erase", &table.name, "--key", "id=a", "--yes"])
        .exits(0)
        .logs(&["once it has caught up"]);
}

#[test]
fn prune_stores_a_horizon() {
    let sandbox = loaded();
    let prune =
        |flags: &[&str]| sandbox.run(&[&["prune", "Items", "--older-than"], flags].concat());
    prune(&["47h", "--yes"]).exits(2).logs(&["at least 2d"]);
    for age in ["30", "1mo", "1y", "1.5d"] {
        prune(&[age, "--yes"]).exits(2).logs(&["such as 30d"]);
    }
    prune(&["30 days", "--dry-run"]).exits(0).prints(&["3 tombstones", "nothing was changed"]);
    prune(&["30d"]).exits(2).logs(&["--yes"]);
    prune(&["30d", "--yes"]).exits(0).logs(&["--history"]);
    assert_eq!(sandbox.query(VERSIONS).len(), 4);
    prune(&["2d", "--history", "--yes"]).exits(0).prints(&["3 ended versions"]);
    sandbox
        .apply(&[Record::put("a", 1), Record::put("live", 1)])
        .counts(0, 1, 1)
        .logs(&["verify Items --repair"]);
    assert_eq!(sandbox.query(VERSIONS), ["live"]);
    assert!(sandbox.run(&["status", "--json"]).json()[0]["horizon"].is_string());
}

#[test]
fn drop_removes_the_target_and_nothing_else() {
    let sandbox = loaded();
    sandbox.run(&["erase", "Items", "--key", "id=a", "--yes"]).exits(0);
    sandbox.database().execute_batch("CREATE TABLE items_mine (a INT)").unwrap();
    let tables = || sandbox.query("SELECT table_name FROM information_schema.tables");
    sandbox
        .run(&["drop", "Items", "--forget", "--dry-run"])
        .exits(0)
        .prints(&["view items_history", "table _skippr_erased_items"]);
    sandbox.run(&["drop", "Items"]).exits(2).logs(&["--yes"]);
    sandbox.run(&["drop", "items", "--yes"]).exits(1).logs(&[r#"holds table "Items""#]);
    assert_eq!(tables().len(), 7);
    sandbox.run(&["drop", "Items", "--forget", "--yes"]).exits(0);
    assert_eq!(tables(), ["items_mine"]);
}

#[test]
fn a_rename_is_planned_and_takes_no_name_that_is_in_use() {
    let sandbox = loaded().configured("history = true\ntarget = 'moved'");
    sandbox.run(&["migrate", "Items"]).exits(1).logs(&["--rename"]);
    sandbox
        .run(&["migrate", "Items", "--rename", "--dry-run"])
        .exits(0)
        .prints(&["rename items to moved"]);
    sandbox.database().execute_batch("CREATE TABLE moved_history (a INT)").unwrap();
    sandbox.run(&["migrate", "Items", "--rename"]).exits(1).logs(&["moved_history exists"]);
    sandbox.database().execute_batch("DROP TABLE moved_history").unwrap();
    sandbox.run(&["migrate", "Items", "--rename"]).exits(0).prints(&["moved is migrated"]);
    sandbox.run(&["migrate", "Items", "--rename"]).exits(0).prints(&["already matches"]);
    assert_eq!(sandbox.query("SELECT id FROM moved_history").len(), 4);
    let stale = sandbox.configured("history = true");
    stale.apply(&[Record::put("b", 5)]).logs(&["was renamed", r#"target = "moved""#]);
}

#[test]
fn a_long_file_with_a_space_after_each_comma_is_refused() {
    let sandbox = Sandbox::new();
    let keyed = |record: Record| record.set("/dynamodb/Keys/sk", json!({"S": "x"}));
    sandbox.apply(&[keyed(Record::remove("0", 1))]).exits(0);
    sandbox.write(
        "keys.csv",
        (0..20_000).fold("id,sk\n".to_owned(), |text, id| text + &format!("{id}, x\n")),
    );
    sandbox
        .run(&["erase", "Items", "--keys-from", "keys.csv", "--yes"])
        .exits(2)
        .logs(&["remove the spaces"]);
}
