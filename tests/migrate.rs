//! `dynamerge migrate`, from the command line.

use serde_json::json;

use crate::support::{Record, Sandbox};

fn loaded() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.apply(&[Record::put("a", 1).text("ssn", "123").text("v", "x")]).exits(0);
    sandbox.write("new.toml", "[tables.Items]\nexclude = ['ssn', 'snn']");
    sandbox
}

#[test]
fn an_index_fails_the_migration_and_stops_no_writer() {
    let sandbox = loaded();
    sandbox.database().execute_batch("CREATE INDEX mine ON items (v)").unwrap();
    let migrate = || sandbox.run(&["migrate", "Items", "--config", "new.toml", "--yes"]);
    migrate().exits(1).logs(&["an index", "writers go on"]);
    sandbox.apply(&[Record::put("b", 2).text("ssn", "456")]).counts(1, 0, 0);
    assert_eq!(sandbox.column("Items", "ssn"), json!(["123", "456"]));
    assert_eq!(
        sandbox.query("SELECT table_name FROM duckdb_tables() WHERE table_name LIKE '%next%'"),
        [""; 0]
    );

    sandbox.database().execute_batch("DROP INDEX mine").unwrap();
    migrate()
        .exits(0)
        .prints(&["excluded: 2 values", "MATCHES NOTHING"])
        .logs(&["\"snn\" matches nothing"]);
    assert_eq!(sandbox.column("Items", "ssn"), json!([null, null]));
}

#[test]
fn a_suggested_command_can_be_pasted() {
    let sandbox = loaded().with("DYNAMERGE_DESTINATION", "");
    std::fs::rename(sandbox.path(Sandbox::DATABASE), sandbox.path("my data.duckdb")).unwrap();
    let flags = ["--to", "duckdb:my data.duckdb?schema=main", "--config", "new.toml"];
    let refused = sandbox
        .run_with_input(&[&["apply", "-"], &flags[..]].concat(), Record::put("b", 2).0.to_string());
    let suggested =
        refused.exits(2).stderr.split('`').nth(1).unwrap().replacen("dynamerge", Sandbox::CLI, 1);
    assert!(
        sandbox
            .command("/bin/sh")
            .args(["-c", &format!("{suggested} --yes")])
            .output()
            .unwrap()
            .status
            .success()
    );
    sandbox.run(&["schema", "Items", flags[0], flags[1]]).prints(&[r#"exclude = ["snn", "ssn"]"#]);
}

#[test]
fn the_plan_points_out_a_declared_column_that_would_stay_null() {
    let sandbox = loaded().configured("columns.V = 'text'");
    sandbox.run(&["migrate", "Items", "--dry-run"]).exits(0).logs(&[r#"is called "v""#]);
}
