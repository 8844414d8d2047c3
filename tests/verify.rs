//! `dynamerge verify`

use serde_json::json;

use crate::support::Record;
use crate::support::dynamodb::{LOCAL, MOTO, Table, item};
use crate::support::running::Running;
use crate::support::scripted::{HOUR, Scripted};

#[test]
fn damage_is_listed_without_values_and_repaired() {
    for emulator in [MOTO, LOCAL] {
        let table = Table::create(emulator);
        let (sandbox, name) = (table.sandbox(), &table.name);
        ["sound", "lost", "edited", "twin"]
            .into_iter()
            .for_each(|id| table.put(item(id, "private")));
        sandbox.run(&["backfill", name]).exits(0);
        let damage = format!(
            "UPDATE {name} SET id = 'stray' WHERE id = 'lost';
             UPDATE {name} SET note = 'tampered' WHERE id = 'edited';
             INSERT INTO {name} SELECT * FROM {name} WHERE id = 'twin'"
        );
        sandbox.database().execute_batch(&damage).unwrap();
        let found = sandbox.verify(name, &[]);
        found.exits(1).prints(&[
            r#"missing   {"id":"lost"}"#,
            r#"extra     {"id":"stray"}"#,
            r#"different {"id":"edited"} in note"#,
            r#"{"id":"twin"} (more than one row)"#,
            "4 items, 5 rows: 1 missing, 2 extra, 1 different",
        ]);
        let output = found.stdout + &found.stderr;
        assert!(!output.contains("private") && !output.contains("tampered"), "{output}");
        let repair = sandbox.verify(name, &["--repair", "--json"]);
        assert_eq!(repair.exits(0).json().last().unwrap()["repaired"], 4);
        sandbox.assert_verified(name);
    }
}

#[test]
fn changes_that_never_arrived_are_repaired_in_clickhouse() {
    let table = Table::create(LOCAL);
    let (sandbox, name) = (table.sandbox().with_clickhouse(), &table.name);
    ["a", "b"].into_iter().for_each(|id| table.put(item(id, "old")));
    sandbox.run(&["backfill", name]).exits(0);
    table.delete("a");
    ["b", "c"].into_iter().for_each(|id| table.put(item(id, "new")));
    sandbox
        .verify(name, &["--repair"])
        .exits(0)
        .prints(&["1 missing, 1 extra, 1 different; 3 repaired"]);
    assert_eq!(sandbox.column(name, "note"), json!(["new", "new"]));
}

#[test]
fn a_repair_that_cannot_win_yet_says_so() {
    let dynamodb = Scripted::start();
    let sandbox = dynamodb.sandbox();
    dynamodb.world().put("a", "right");
    sandbox.run(&["follow", "Items", "--once"]).exits(0);
    sandbox.database().execute_batch("UPDATE items SET note = 'wrong'").unwrap();
    sandbox.verify("Items", &["--repair"]).exits(1).prints(&["0 repaired", "run it again later"]);
    dynamodb.world().clock += HOUR;
    sandbox.verify("Items", &["--repair"]).exits(0).prints(&["1 repaired"]);
}

#[test]
fn a_policy_raises_no_false_alarm() {
    let table = Table::create(LOCAL);
    let policy =
        "exclude = ['card', 'address.street']\nhash = ['note']\ndeletes = 'soft'\nmax_columns = 3";
    for (id, age) in
        [("a", json!({"N": "1"})), ("b", json!({"S": "one"})), ("gone", json!({"NULL": true}))]
    {
        let address = json!({"M": {"street": {"S": "High"}, "town": {"S": "Ely"}}});
        table.put(json!({"id": {"S": id}, "note": {"S": id}, "card": {"S": "4"}, "address": address, "age": age, "x": {"N": "1"}, "y": {"N": "2"}}));
    }
    table.delete("gone");
    for sandbox in [table.sandbox(), table.sandbox().with_clickhouse()] {
        let sandbox = sandbox
            .configured(policy)
            .with("DYNAMERGE_HASH_KEY", "a key that is long enough for hashing");
        sandbox.run(&["follow", &table.name, "--once"]).exits(0);
        sandbox.verify(&table.name, &[]).exits(0).prints(&["2 items, 2 rows: no differences"]);
    }
}

#[test]
fn changes_in_the_inbox_raise_no_false_alarm() {
    let dynamodb = Scripted::start();
    let sandbox = dynamodb.sandbox().configured("inbox = true");
    dynamodb.world().put("a", "waiting");
    sandbox
        .function()
        .invoke(crate::support::event(&[Record::put("a", 1).text("note", "waiting")]));
    assert_eq!(sandbox.run(&["status", "--json"]).json()[0]["waiting"], 1);
    sandbox.assert_verified("Items");
}

#[test]
fn a_write_in_flight_can_reach_a_duckdb_file_while_verify_waits() {
    let dynamodb = Scripted::start();
    let sandbox = dynamodb.sandbox();
    sandbox.run(&["follow", "Items", "--once"]).exits(0);
    (0..5).for_each(|id| dynamodb.world().put(&id.to_string(), "in flight"));
    let mut verify = Running::start(&sandbox, &["verify", "Items", "--settle", "30"]);
    verify.wait_for_log("differ at 5 keys");
    sandbox.run(&["follow", "Items", "--once"]).exits(0);
    verify.finish().exits(0).prints(&["no differences"]);
}

#[test]
fn a_repair_flags_a_kept_row_and_leaves_its_hash_alone() {
    let dynamodb = Scripted::start();
    let sandbox = dynamodb.sandbox().configured("hash = ['note']\ndeletes = 'soft'");
    let sandbox = sandbox.with("DYNAMERGE_HASH_KEY", "a key that is long enough for hashing");
    ["gone", "twin"].into_iter().for_each(|id| dynamodb.world().put(id, "private"));
    sandbox.run(&["backfill", "Items"]).exits(0);
    let hashed = sandbox.query("SELECT note FROM items WHERE id = 'gone'");
    dynamodb.world().delete("gone");
    sandbox.verify("Items", &["--repair"]).exits(0).prints(&["1 extra", "1 repaired"]);
    assert_eq!(sandbox.query("SELECT note FROM items WHERE _skippr_deleted"), hashed);

    sandbox.database().execute_batch("INSERT INTO items FROM items WHERE id = 'twin'").unwrap();
    sandbox.verify("Items", &["--repair"]).exits(0).prints(&["more than one row"]);
    sandbox.assert_verified("Items");
}
