//! Hashed keys from the command line: no file and no output has a clear key, and every job still works.

use serde_json::json;

use crate::support::running::Running;
use crate::support::scripted::{HOUR, Scripted};
use crate::support::{Record, Run, Sandbox, wait_for};

const PARTS: &str = "hash_parts.id = 'USER#${email}'\nhistory = true";

fn hashing(sandbox: Sandbox, settings: &str) -> Sandbox {
    sandbox.configured(settings).with("DYNAMERGE_HASH_KEY", "a key for this test only")
}

/// Asserts that no cell of any table, and no output of these runs, has an address.
#[track_caller]
fn assert_private(sandbox: &Sandbox, runs: &[Run]) {
    let mut text: String = runs.iter().map(|run| format!("{}{}", run.stdout, run.stderr)).collect();
    for table in sandbox.query("SELECT table_name FROM information_schema.tables") {
        text += &sandbox.query(&format!("SELECT CAST(t AS VARCHAR) FROM {table} AS t")).concat();
    }
    assert!(!text.contains("@x.org") && !text.contains(&hex::encode("@x.org")));
}

#[test]
fn a_killed_backfill_resumes_from_a_checkpoint_without_the_key() {
    let dynamodb = Scripted::start();
    let sandbox = hashing(dynamodb.sandbox(), PARTS);
    (0..10_003).for_each(|id| dynamodb.world().put(&format!("USER#{id:05}@x.org"), "x"));
    dynamodb.world().stall_after = Some("USER#09999@x.org".into());
    let killed = Running::start(&sandbox, &["backfill", "Items"]);
    wait_for("the scan", || dynamodb.world().calls("Scan").pop());
    wait_for("the first page to be saved", || {
        let database = duckdb::Connection::open(sandbox.path(Sandbox::DATABASE)).ok()?;
        database
            .query_row("SELECT 1 FROM _skippr_progress_items WHERE note LIKE '%after%'", [], |_| {
                Ok(())
            })
            .ok()
    });
    drop(killed);
    assert_private(&sandbox, &[]);
    dynamodb.world().stall_after = None;
    sandbox.run(&["backfill", "Items"]).exits(0).logs(&["resuming"]).prints(&["read 3,"]);
}

#[test]
fn verify_finds_and_repairs_rows_whose_keys_it_cannot_turn_back() {
    let dynamodb = Scripted::start();
    let sandbox = hashing(dynamodb.sandbox(), PARTS);
    let user = |name: &str| format!("USER#{name}@x.org");
    ["sound", "gone", "edited"]
        .into_iter()
        .for_each(|name| dynamodb.world().put(&user(name), "old"));
    let mut runs = vec![sandbox.run(&["backfill", "Items"])];
    dynamodb.world().delete(&user("gone"));
    ["edited", "new"].into_iter().for_each(|name| dynamodb.world().put(&user(name), "new"));
    dynamodb.world().clock += HOUR;
    let gone = sandbox.run(&["hash", "gone@x.org"]).stdout;
    runs.push(sandbox.verify("Items", &["--repair"]));
    let extra = format!(r#"extra     {{"id":"USER#{}"}} (repaired)"#, gone.trim());
    runs[1].exits(0).prints(&[&extra, "1 missing, 1 extra, 1 different; 3 repaired"]);
    sandbox.assert_verified("Items");

    // This row is newer than any listing, and DynamoDB cannot be asked for its item.
    let soon = dynamodb.world().now().as_second() + 60;
    runs.push(sandbox.apply(&[Record::put(&user("late"), 1).at(soon)]));
    sandbox
        .verify("Items", &["--repair"])
        .exits(0)
        .prints(&["no differences", "could not be judged"]);
    assert_eq!(sandbox.rows("Items").len(), 4);
    assert_private(&sandbox, &runs);
}

#[test]
fn a_person_is_erased_from_several_tables_by_one_value() {
    let sandbox = hashing(Sandbox::new(), &format!("{PARTS}\nhash = ['email']"));
    let of_ann = |record: Record| record.text("email", "ann@x.org").text("name", "Ann Lee");
    let records = [
        of_ann(Record::put("USER#ann@x.org", 1).table("Users")),
        Record::remove("USER#ann@x.org", 2).table("Users"),
        of_ann(Record::put("order", 1).table("Orders")),
        Record::put("order", 2).table("Orders").text("name", "-"),
        Record::put("plan", 1).table("Plans"),
    ];
    sandbox.apply(&records).exits(0);
    let erase = |flags: &[&str]| sandbox.run(&[&["erase", "*", "--yes"], flags].concat());
    let mut runs = vec![
        erase(&["--where", "email=Ann@x.org"]),
        erase(&["--where", "email=ann@x.org", "--dry-run"]),
    ];
    runs[0].exits(1).logs(&["no row or version has that value"]);
    runs[1].exits(1).logs(&["add --past"]);
    runs.push(erase(&["--where", "email=ann@x.org", "--past"]));
    runs[2].exits(0).prints(&[
        "Orders: - erase the past of 1 live item, which is 1 version",
        "Users: - erase 1 deleted item",
    ]);
    runs.push(sandbox.apply(&records));
    let names = "SELECT name FROM _skippr_history_users WHERE name IS NOT NULL UNION SELECT name FROM _skippr_history_orders";
    assert_eq!(sandbox.query(names), ["-"]);

    let by_key = ["erase", "Users", "--key", "id=USER#ann@x.org", "--dry-run"];
    runs.push(sandbox.run(&by_key));
    runs[4].exits(0).prints(&["1 deleted item"]);
    assert_private(&sandbox, &runs);
    let other_key = sandbox.with("DYNAMERGE_HASH_KEY", "another key than the first");
    other_key.run(&by_key).exits(2).logs(&["the hash key differs"]);
}

#[test]
fn a_target_that_starts_again_with_hashed_keys_keeps_the_erased_out_and_no_digest() {
    let sandbox = Sandbox::new().configured("history = true");
    let life = [
        Record::put("USER#ann@x.org", 1).table("Users"),
        Record::remove("USER#ann@x.org", 2).table("Users"),
    ];
    sandbox.apply(&life).exits(0);
    sandbox.run(&["erase", "Users", "--key", "id=USER#ann@x.org", "--yes"]).exits(0);
    sandbox.run(&["drop", "Users", "--yes"]).exits(0);
    let sandbox = hashing(sandbox, PARTS);
    sandbox.apply(&life[..1]).exits(1).logs(&["the horizon"]);
    assert!(sandbox.query("SELECT key_digest FROM _skippr_erased_users").is_empty());
}

#[test]
fn status_names_a_copy_until_it_is_public() {
    let sandbox = hashing(Sandbox::new(), "hash = ['email']");
    sandbox.apply(&[Record::put("order", 1)]).exits(0);
    sandbox.apply(&[Record::put("USER#ann@x.org", 2).text("email", "ann@x.org")]).counts(1, 0, 0);
    let status = sandbox.run(&["status", "--json"]);
    assert_eq!(status.logs(&["`hash_parts`"]).json()[0]["private_copies"], json!(["id"]));
    let sandbox = hashing(sandbox, "hash = ['email']\npublic = ['id']");
    assert_eq!(sandbox.run(&["status", "--json"]).json()[0].get("private_copies"), None);
    let run = sandbox.apply(&[Record::put("USER#bob@x.org", 3).text("email", "bob@x.org")]);
    assert_eq!(run.counts(1, 0, 0).stderr, "");
}

#[test]
fn a_target_that_was_made_empty_is_tried_on_its_first_items() {
    let dynamodb = Scripted::start();
    let sandbox = hashing(dynamodb.sandbox(), "hash = ['email']");
    sandbox.run(&["backfill", "Items"]).exits(0);
    let now = dynamodb.world().now().as_second();
    let first =
        sandbox.apply(&[Record::put("USER#ann@x.org", 1).at(now).text("email", "ann@x.org")]);
    first.logs(&["hash_parts = ", "dynamerge migrate Items"]);
    assert_private(&sandbox, &[first]);
}

mod with_dynamodb {
    use super::*;
    use crate::support::dynamodb::{LOCAL, Table};

    #[test]
    fn the_lines_that_init_and_a_refusal_give_keep_people_out() {
        let table = Table::with_keys(LOCAL, &[("PK", "S"), ("SK", "S")]);
        table.put_all(["ann", "bob", "eve"].map(|name| {
            let (email, key) = (format!("{name}@x.org"), |text: String| json!({"S": text}));
            let index = key(format!("TENANT#ACME#EMAIL#{email}"));
            json!({"PK": {"S": "TENANT#acme"}, "SK": key(format!("USER#{email}")), "GSI1PK": index, "email": key(email)})
        }));
        let line =
            r#"hash_parts = { GSI1PK = "TENANT#${*}#EMAIL#${email}", SK = "USER#${email}" }"#;
        let (sandbox, name) = (hashing(table.sandbox(), "hash = ['email']"), table.name.as_str());
        let mut runs = ["init", "doctor", "backfill", "follow"]
            .map(|command| sandbox.run(&[command, name]))
            .into_iter()
            .collect::<Vec<_>>();
        runs[0].exits(0).prints(&[line, r#"# hash = ["email"]"#]);
        runs[1].exits(1).prints(&[line]);
        for run in &runs[2..] {
            run.exits(2).logs(&[line, "3 of the 3 sampled items"]);
        }

        let sandbox = hashing(sandbox, &format!("hash = ['email']\n{line}"));
        runs.push(sandbox.run(&["follow", name, "--once"]));
        runs[4].exits(0);
        sandbox.assert_verified(name);
        assert_private(&sandbox, &runs);
    }
}
