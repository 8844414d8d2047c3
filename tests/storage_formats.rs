//! Targets that earlier releases stored still open, and lose nothing.

use serde_json::json;

use crate::support::dynamodb::RUNTIME;
use crate::support::{Record, Sandbox, service};

#[test]
fn format_1_is_read_merged_and_written() {
    let sandbox = Sandbox::new().with("DYNAMERGE_HASH_KEY", "pepper");
    sandbox.database().execute_batch(include_str!("fixtures/format_1.sql")).unwrap();
    assert_eq!(sandbox.column("Accounts", "plan"), json!(["pro"]));

    sandbox.run(&["merge"]).exits(0).prints(&["merged 1, changed 1"]);
    let replay = concat!(env!("CARGO_MANIFEST_DIR"), "/events/01-account-created.json");
    sandbox.run(&["apply", replay, "--json"]).exits(0).prints(&[r#""stale":2"#]);
    assert_eq!(sandbox.column("Accounts", "plan"), json!(["pro", "waiting"]));
    assert_eq!(sandbox.column("Accounts", "seats"), json!([5, 2]));
    sandbox.run(&["schema", "Accounts"]).prints(&[r#"exclude = ["ssn"]"#, r#"deletes = "soft""#]);
    // The write raised the format, so an earlier release will refuse the target and name this number.
    assert_eq!(sandbox.query("SELECT concat(storage_format) FROM _skippr_state_accounts"), ["3"]);
}

#[test]
fn format_1_gains_a_history_and_loses_nothing() {
    let sandbox = Sandbox::new().with("DYNAMERGE_HASH_KEY", "pepper");
    sandbox.database().execute_batch(include_str!("fixtures/format_1.sql")).unwrap();
    sandbox.run(&["merge"]).exits(0);
    let rows = |table| {
        let columns = "* EXCLUDE (_skippr_loaded_at)";
        sandbox.query(&format!(
            "SELECT CAST(t AS VARCHAR) FROM (SELECT {columns} FROM {table}) AS t ORDER BY 1"
        ))
    };
    let before = (rows("accounts"), rows("_skippr_tombstones_accounts"));
    let config =
        sandbox.run(&["schema", "Accounts"]).stdout.replace("packed =", "history = true\npacked =");
    sandbox.write("history.toml", config);
    sandbox.run(&["migrate", "Accounts", "--config", "history.toml"]).exits(0);
    assert_eq!((rows("accounts"), rows("_skippr_tombstones_accounts")), before);
    assert_eq!(sandbox.query("SELECT plan FROM accounts_history ORDER BY 1"), ["pro", "waiting"]);
}

#[test]
fn format_2_is_read_and_written() {
    let sandbox = Sandbox::new();
    sandbox.database().execute_batch(include_str!("fixtures/format_2.sql")).unwrap();
    sandbox
        .apply(&[Record::put("a", 1), Record::put("b", 6).with("born", json!({"N": "1000"}))])
        .counts(1, 1, 0);
    assert_eq!(
        sandbox.column("Items", "born"),
        json!(["1971-08-02T16:53:20Z", "1970-01-01T00:00:01Z"])
    );
    sandbox.run(&["schema", "Items"]).prints(&[r#"encoding = "milliseconds""#]);
}

#[test]
fn a_later_format_is_refused() {
    let sandbox = Sandbox::new();
    let later = "UPDATE _skippr_state_accounts SET storage_format = 4";
    sandbox
        .database()
        .execute_batch(&format!("{}{later}", include_str!("fixtures/format_1.sql")))
        .unwrap();
    sandbox.run(&["show", "Accounts"]).exits(1).logs(&["storage format 4", "upgrade"]);
}

/// Reads a full fixture of format 2, upgrades it with a write, and asserts that nothing is lost. `sql` runs a query
/// and returns one column of text.
fn check_format_2(sandbox: Sandbox, sql: impl Fn(&Sandbox, &str) -> Vec<String>) {
    let sandbox = sandbox.with("DYNAMERGE_HASH_KEY", "pepper").with("DYNAMERGE_CONFIG", "");
    let sql = |query: &str| sql(&sandbox, query);
    let format = || sql("SELECT concat(storage_format, '') FROM _skippr_state_format2");
    let versions = || sql("SELECT concat(id, ' ', plan) FROM format2_history ORDER BY 1");
    let hashes = sandbox.column("Format2", "email");
    assert_eq!(
        (&sandbox.column("Format2", "plan")[0], format()),
        (&json!("pro"), vec!["2".to_owned()])
    );

    let record = |id: &str, step: u64, plan: &str| {
        let record =
            Record::put(&format!("USER#{id}"), 0).table("Format2").at(1_797_000_000 + step);
        record
            .set("/dynamodb/SequenceNumber", format!("1{step:020}"))
            .text("plan", plan)
            .text("ssn", "SECRET")
    };
    let replays = [
        record("erased", 7, "forgotten").at(1_797_000_004),
        record("older than the horizon", 1, "old").at(1_700_000_000),
    ];
    sandbox.apply(&replays).exits(1).counts(0, 1, 1).logs(&["the horizon"]);
    sandbox.run(&["merge", "Format2"]).exits(0);
    assert_eq!(format(), ["3"]);
    assert_eq!(
        versions(),
        ["USER#kept gone", "USER#live free", "USER#live pro", "USER#waiting waiting"]
    );
    assert_eq!(sandbox.column("Format2", "email")[0], hashes[0]);
    assert_eq!(sql("SELECT plan FROM format2_users ORDER BY 1"), ["pro", "waiting"]);
    assert_eq!(
        sql("SELECT plan FROM format2 WHERE _skippr_deleted ORDER BY 1"),
        ["ancient", "gone"]
    );
    assert_eq!(sql("SELECT DISTINCT concat(price, '') FROM format2_lines"), ["17.99"]);

    // This record's sequence number outranks the stored row's, though its time does not.
    sandbox.apply(&[record("live", 10, "team").at(1_797_000_000)]).exits(0);
    assert_eq!(sandbox.column("Format2", "plan"), json!(["team", "waiting"]));
    assert!(!json!(sandbox.rows("Format2")).to_string().contains("SECRET"));
    sandbox.run(&["drop", "Format2", "--forget", "--yes"]).exits(0);
}

#[test]
fn all_of_format_2_is_upgraded_on_duckdb() {
    let sandbox = Sandbox::new();
    sandbox.database().execute_batch(include_str!("fixtures/format_2_duckdb.sql")).unwrap();
    check_format_2(sandbox, Sandbox::query);
}

#[test]
fn all_of_format_2_is_upgraded_on_postgres() {
    let (sandbox, session) = Sandbox::new().in_new_schema();
    let schema = &session.sql("SHOW search_path")[0];
    session.sql(&format!("CREATE SCHEMA {schema} AUTHORIZATION tester; SET ROLE tester"));
    session.sql(include_str!("fixtures/format_2_postgres.sql"));
    check_format_2(sandbox, |_, query| session.sql(query));
}

#[test]
fn all_of_format_2_is_upgraded_on_clickhouse() {
    let url = url::Url::parse(&service("DYNAMERGE_TEST_CLICKHOUSE")).unwrap();
    let sql = |query: &str| {
        let client = reqwest::Client::builder().no_proxy().build().unwrap();
        let request = client.post(format!(
            "http://127.0.0.1:{}/?database=dynamerge&default_format=TSVRaw",
            url.port().unwrap()
        ));
        let request = request
            .basic_auth("tester", Some(service("DYNAMERGE_TEST_CLICKHOUSE_SECRET")))
            .body(query.to_owned());
        let text = RUNTIME
            .block_on(async { request.send().await?.error_for_status()?.text().await })
            .unwrap();
        text.lines().map(String::from).collect::<Vec<_>>()
    };
    // An earlier run may have failed and left its tables.
    for table in sql("SHOW TABLES LIKE '%format2%'") {
        sql(&format!("DROP TABLE {table}"));
    }
    for statement in include_str!("fixtures/format_2_clickhouse.sql").lines().skip(1) {
        sql(statement);
    }
    check_format_2(Sandbox::new().with_clickhouse(), |_, query| sql(query));
}
