//! The commands and the deployed function, with Iceberg as the destination.

use serde_json::{Value, json};

use crate::support::dynamodb::{MOTO, Table, item, unique_name};
use crate::support::project::{Deployed, MINISTACK, Project, function_zip, request};
use crate::support::{Record, Sandbox, wait_for};

const ZIP: &str = "dynamerge-lambda-iceberg-x86_64.zip";

#[test]
fn every_command_works_on_a_folder() {
    let table = Table::create(MOTO);
    let settings = "history = true\nviews.all = {}";
    let sandbox =
        table.sandbox().with("DYNAMERGE_DESTINATION", "iceberg:lake").configured(settings);
    let run = |sandbox: &Sandbox, command: &str, flags: &[&str]| {
        sandbox.run(&[&[command, &table.name], flags].concat())
    };
    table.put_all([item("a", "first"), item("b", "first")]);
    run(&sandbox, "follow", &["--once"]).exits(0).logs(&["--sql"]);
    table.put(item("a", "second"));
    table.delete("b");
    run(&sandbox, "follow", &["--once"]).exits(0).prints(&["read 2, changed 2"]);
    assert_eq!(sandbox.column(&table.name, "note"), json!(["second"]));
    sandbox.assert_verified(&table.name);
    assert_eq!(run(&sandbox, "status", &["--json"]).json()[0]["tombstones"], 1);
    let inside = format!("iceberg:lake/{}", table.name.to_lowercase());
    run(&sandbox, "backfill", &["--to", &inside]).exits(2).logs(&["points into one table"]);
    run(&sandbox, "doctor", &[]).prints(&["a scratch target was created", "accepts this table"]);
    run(&sandbox, "schema", &["--dbt"]).exits(0).logs(&["has no schema"]);
    run(&sandbox, "schema", &["--sql"])
        .exits(0)
        .prints(&["CREATE OR REPLACE VIEW", "_all_history"]);
    run(&sandbox, "erase", &["--key", "id=b", "--yes"])
        .exits(0)
        .prints(&["1 version"])
        .logs(&["earlier snapshots"]);
    let sandbox = sandbox.configured(&format!("{settings}\nexclude = ['note']"));
    run(&sandbox, "migrate", &["--yes"]).exits(0).logs(&["Earlier snapshots"]);
    assert_eq!(sandbox.column(&table.name, "note"), json!([null]));
    for (command, flags) in
        [("merge", &[][..]), ("prune", &["--older-than", "2d", "--yes"]), ("drop", &["--yes"])]
    {
        run(&sandbox, command, flags).exits(0);
    }
    assert!(!sandbox.path("lake").join(table.name.to_lowercase()).exists());
    run(&sandbox, "stack", &[]).exits(2).logs(&["iceberg: folder"]);
}

#[test]
fn status_says_that_waiting_rows_are_an_unfinished_backfills() {
    let sandbox = Sandbox::new().with("DYNAMERGE_DESTINATION", "iceberg:lake");
    sandbox.apply(&[Record::put("a", 1)]).exits(0);
    let folder = sandbox.path("lake/items/metadata");
    let version = std::fs::read_to_string(folder.join("version-hint.text")).unwrap();
    let file = folder.join(format!("v{}.metadata.json", version.trim()));
    let mut metadata: Value = serde_json::from_slice(&std::fs::read(&file).unwrap()).unwrap();
    metadata["properties"]["dynamerge.pending.a.parquet"] = "[1700000000000000,7,100]".into();
    std::fs::write(file, metadata.to_string()).unwrap();
    let status = &sandbox.run(&["status", "--json"]).json()[0];
    assert_eq!(json!([status["waiting"], status["note"]]), json!([7, "backfill unfinished"]));
}

#[test]
fn a_project_files_folder_is_taken_from_beside_the_file() {
    let table = Table::create(MOTO);
    let sandbox = table.sandbox().with("DYNAMERGE_DESTINATION", "");
    sandbox.write("project/p.toml", "[project]\ndestination = 'iceberg:lake'");
    sandbox.run(&["backfill", &table.name, "--config", "project/p.toml"]).exits(0);
    assert!(sandbox.path("project/lake").is_dir() && !sandbox.path("lake").exists());
}

fn stack(table: &Table, url: &str, flags: &[&str]) -> Sandbox {
    let sandbox = table.sandbox().with("DYNAMERGE_DESTINATION", url);
    sandbox.write(ZIP, function_zip());
    let written = sandbox.run(&[&["stack", &table.name, "--function", ZIP], flags].concat());
    assert!(!written.exits(0).stderr.contains("SECRET"), "{}", written.stderr);
    sandbox.lint_stack();
    sandbox
}

#[test]
fn a_stack_merges_every_five_minutes() {
    let sandbox = stack(&Table::create(MINISTACK), "iceberg+s3tables://lake/shop", &[]);
    let template: Value = serde_json::from_slice(
        &std::fs::read(sandbox.path("dynamerge-stack/template.json")).unwrap(),
    )
    .unwrap();
    let variables = &template["Resources"]["Function"]["Properties"]["Environment"]["Variables"];
    assert_eq!(variables["DYNAMERGE_MERGE_EVERY_MINUTES"], "5");
}

#[test]
fn a_stacks_workers_load_glue_and_its_function_merges_the_inbox() {
    let (table, name) = (Table::create(MINISTACK), unique_name().to_lowercase());
    request("PUT", &name, "");
    table.set_stream(None);
    table.put_all((0..300).map(|number| item(&number.to_string(), "exported")));
    table.set_stream(Some("NEW_AND_OLD_IMAGES"));
    let project = Project::in_folder(stack(
        &table,
        &format!("iceberg+glue://{name}?location=s3://{name}/lake"),
        &["--name", &name, "--with-backfill"],
    ));
    project
        .deploy_written(&["--parameter-overrides", "AlarmEmail=none", "BatchWindowSeconds=0"])
        .exits(0);
    let loaded = project.sandbox.run(&["backfill", &table.name, "--in-aws", &name]);
    loaded.exits(0).prints(&["read 300 from 3 files"]);
    table.delete("1");
    table.put(item("0", "second"));
    let function = Deployed::reading(&table);
    wait_for("the merged row", || {
        let answer = function.invoke(&json!({"merge": true}));
        assert!(answer["errorMessage"].is_null(), "{answer}");
        let shown = project.sandbox.run(&["show", &table.name, "--json"]).json();
        (shown[0]["note"] == "second").then_some(())
    });
    project.sandbox.assert_verified(&table.name);
}
