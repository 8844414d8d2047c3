//! ClickHouse's own HTTP server, with the users and profiles of `testbed/clickhouse/accounts.py`.

use serde_json::json;

use crate::support::dynamodb::unique_name;
use crate::support::scripted::Scripted;
use crate::support::{Answer, Record, Sandbox, assert_mentions, event, service};

fn as_user(sandbox: Sandbox, user: &str) -> Sandbox {
    let url = service("DYNAMERGE_TEST_CLICKHOUSE").replace("tester@", &format!("{user}@"));
    sandbox.with_clickhouse().with("DYNAMERGE_DESTINATION", &url)
}

/// Loads a table with more rows than the limiting profiles let a query return, and returns its name.
fn loaded() -> String {
    let table = unique_name();
    let records: Vec<_> =
        (0..500).map(|id| Record::put(&id.to_string(), 1).table(&table).text("v", "x")).collect();
    Sandbox::new().with_clickhouse().apply(&records).counts(500, 0, 0);
    table
}

#[test]
fn doctor_finds_each_missing_grant_and_its_fix_has_it() {
    let dynamodb = Scripted::start();
    let grants = |user: &str| {
        let findings = as_user(dynamodb.sandbox(), user).run(&["doctor", "Items", "--json"]).json();
        let is_about_access =
            |finding: &_| ["connection", "grants"].iter().any(|check| finding == check);
        findings.into_iter().rfind(|finding| is_about_access(&finding["check"])).unwrap()
    };
    assert_eq!(grants("tester")["status"], "ok");
    let privileges = ["SELECT", "INSERT", "ALTER COLUMN", "CREATE TABLE", "DROP TABLE"];
    for grant in privileges.into_iter().chain(["MergeTree", "ReplacingMergeTree"]) {
        let finding = grants(&format!("without_{}", grant.to_lowercase().replace(' ', "_")));
        assert_eq!(finding["status"], "problem", "{grant}");
        assert_mentions(finding["message"].as_str().unwrap(), &["lacks a grant"]);
        assert_mentions(finding["fix"].as_str().unwrap(), &[&format!(" {grant}")]);
    }
}

#[test]
fn a_profile_that_cuts_results_fails_a_migration_and_loses_no_row() {
    let table = loaded();
    for (user, cause) in [
        ("breaking", "max_result_rows"),
        ("bound_to_break", "forbids setting result_overflow_mode"),
    ] {
        let sandbox =
            as_user(Sandbox::new(), user).configured("columns.v = { type = 'text', name = 'w' }");
        sandbox.run(&["migrate", &table]).exits(1).logs(&[cause]);
        sandbox.run(&["show", &table, "--json"]).exits(1).logs(&[cause]);
    }
    let sandbox = Sandbox::new().with_clickhouse();
    sandbox.apply(&[Record::put("new", 2).table(&table).text("v", "x")]).counts(1, 0, 0);
    assert_eq!(sandbox.column(&table, "v"), json!(vec!["x"; 501]));
}

#[test]
fn a_profile_whose_limits_do_no_harm_is_lived_with() {
    for user in ["limited", "hurried", "fixed", "nullable"] {
        let (table, sandbox) = (loaded(), as_user(Sandbox::new(), user));
        let records = [Record::put("new", 2).table(&table), Record::remove("0", 3).table(&table)];
        assert_eq!(sandbox.function().invoke(event(&records)), Answer::committed(), "{user}");
        let sandbox = sandbox.configured("columns.v = { type = 'text', name = 'w' }");
        assert!(!sandbox.run(&["migrate", &table]).exits(0).stderr.contains("WARN"));
        assert_eq!(sandbox.rows(&table).len(), 500);
    }
}

#[test]
fn a_read_only_profile_is_named_as_the_cause() {
    as_user(Sandbox::new(), "reader")
        .run(&["status"])
        .exits(1)
        .logs(&["profile forbids", "readonly = 0, or 2"]);
}

#[test]
fn columns_whose_names_would_overflow_a_url_are_inserted() {
    let (table, sandbox) = (unique_name(), Sandbox::new().with_clickhouse());
    let name = |number| format!("{}{number}", "é".repeat(90));
    let wide = (0..240)
        .fold(Record::put("a", 1).table(&table), |record, number| record.text(&name(number), "x"));
    sandbox.apply(&[wide]).counts(1, 0, 0);
    let row = sandbox.rows(&table).remove(0);
    assert!(row[name(239)] == "x" && row["_skippr_loaded_at"].as_str() > Some("2020"));
}

#[test]
fn a_profile_that_forbids_writing_is_not_taken_for_a_missing_grant() {
    let dynamodb = Scripted::start();
    for user in ["browser", "no_ddl"] {
        let report = as_user(dynamodb.sandbox(), user).run(&["doctor", "Items"]).stdout;
        assert!(report.contains("forbids writing") && !report.contains("GRANT"), "{report}");
    }
}

#[test]
fn a_migration_that_may_drop_nothing_lets_writers_go_on() {
    let (table, sandbox) = (loaded(), as_user(Sandbox::new(), "without_drop_table"));
    let config = "[tables.'*']\nexclude = ['v']";
    let run = sandbox.run(&["migrate", &table, "--yes", "--config", config]);
    run.exits(1).logs(&["lacks a grant", "by hand", "writers go on as before"]);
    assert!(!run.stderr.contains("without the private paths"), "{}", run.stderr);
    sandbox.apply(&[Record::put("new", 2).table(&table)]).counts(1, 0, 0);
}
