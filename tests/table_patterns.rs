//! Several tables and patterns in one command.

use serde_json::{Value, json};

use crate::support::dynamodb::{LOCAL, Table, item};
use crate::support::running::Running;
use crate::support::{Record, Run, Sandbox, wait_for};

/// Returns a sandbox whose configuration names the targets `shop_NAME`.
fn configured(table: &Table, pattern: &str, settings: &str) -> Sandbox {
    table.sandbox().with(
        "DYNAMERGE_CONFIG",
        &format!("[tables.'{pattern}']\ntarget = 'shop_{{*}}'\n{settings}"),
    )
}

/// Returns `field` of each JSON line that has it, keyed by the last part of the table's name.
fn by_table(run: &Run, field: &str) -> Value {
    let named = |line: &Value| {
        (
            line["table"].as_str().unwrap().rsplit('-').next().unwrap().to_owned(),
            line[field].clone(),
        )
    };
    run.json().iter().map(named).filter(|(_, value)| !value.is_null()).collect()
}

#[test]
fn every_command_takes_a_pattern() {
    let (pattern, tables) = Table::family(LOCAL, ["Carts", "OrderLines", "T1", "T2", "Users"]);
    let sandbox = configured(&tables[0], &pattern, "");
    let run = |words: &[&str]| sandbox.run(&[words, &[&pattern, "--json"]].concat());
    let all = |value: Value| json!({"Carts": value, "OrderLines": value, "T1": value, "T2": value, "Users": value});
    assert_eq!(by_table(run(&["init"]).exits(0), "items"), all(json!(1)));
    assert_eq!(by_table(run(&["backfill"]).exits(0), "changed"), all(json!(1)));
    assert_eq!(sandbox.query("SELECT note FROM shop_order_lines"), ["OrderLines"]);
    assert_eq!(by_table(run(&["follow", "--once"]).exits(0), "failed"), all(json!(0)));
    assert_eq!(by_table(run(&["verify", "--settle", "0"]).exits(0), "rows"), all(json!(1)));
    assert_eq!(by_table(run(&["migrate"]).exits(0), "migrated"), all(json!(false)));
    assert_eq!(
        by_table(run(&["prune", "--older-than", "9d", "--yes"]).exits(0), "pruned"),
        all(json!(true))
    );
    assert_eq!(by_table(run(&["schema"]).exits(0), "tables").as_object().unwrap().len(), 5);
    let findings = run(&["doctor"]).json();
    for table in &tables {
        let checks = findings.iter().filter(|finding| finding["table"] == table.name);
        assert_eq!(
            checks
                .filter(|finding| finding["check"] == "grants" || finding["check"] == "stream")
                .count(),
            2
        );
    }

    sandbox.write("all.toml", &sandbox.run(&["schema", &pattern]).exits(0).stdout);
    let run = sandbox.run(&["migrate", &pattern, "--config", "all.toml", "--json"]);
    assert_eq!(by_table(run.exits(0), "migrated"), all(json!(false)));
}

#[test]
fn one_tables_failure_stops_no_other() {
    let (_, [first, second]) = Table::family(LOCAL, ["First", "Second"]);
    let sandbox = first.sandbox();
    let run =
        sandbox.run(&["backfill", "Misspelt", &first.name, &second.name, &first.name, "--json"]);
    assert_eq!(by_table(run.exits(1), "changed"), json!({"First": 1, "Second": 1}));
    assert_eq!(run.json().len(), 3);
    assert!(by_table(&run, "error")["Misspelt"].as_str().unwrap().contains("ResourceNotFound"));

    second.put(item("b", "unseen"));
    let run = sandbox.run(&["verify", &first.name, &second.name, "Misspelt", "--settle", "0"]);
    let advice = format!("{0}: `dynamerge verify {0} --repair` repairs them", second.name);
    run.exits(1).prints(&[&format!("{}: missing ", second.name), &advice]).logs(&["Misspelt"]);
    let rows = run.stdout.lines().filter(|line| line.starts_with('│'));
    let results: Vec<_> = rows.map(|row| row.split('┆').nth(1).unwrap().trim()).collect();
    assert_eq!(results, ["result", "ok", "NOT OK", "FAILED"]);
}

#[test]
fn a_pattern_that_matches_nothing_stops_the_command_before_it_starts() {
    let (pattern, [table]) = Table::family(LOCAL, ["Orders"]);
    let sandbox = table.sandbox();
    for (wrong, hint) in [
        (pattern.to_uppercase(), "in another case"),
        (pattern.replace('*', ".*"), "only `*`"),
        ("zz?".to_owned(), "--region"),
    ] {
        sandbox.run(&["backfill", &table.name, &wrong]).exits(2).logs(&["matches no table", hint]);
    }
    sandbox.run(&["schema", &pattern]).exits(2).logs(&["has a target"]);
    sandbox.run(&["backfill", &pattern, "--from-export", "."]).exits(2).logs(&["one table"]);
    assert_eq!(sandbox.run(&["status", "--json"]).exits(0).stdout, "");
}

#[test]
fn a_migration_of_many_needs_consent_for_each_that_destroys() {
    let (pattern, [plain, private]) = Table::family(LOCAL, ["Plain", "Private"]);
    let sandbox = plain.sandbox();
    sandbox.run(&["backfill", &pattern]).exits(0);
    let config =
        format!("[tables.{}]\nexclude = ['note']\n[tables.'*']\nhistory = true", private.name);
    let run = sandbox.run(&["migrate", &pattern, "--config", &config, "--json"]);
    assert_eq!(by_table(run.exits(1).logs(&["--yes"]), "migrated"), json!({"Plain": true}));
    assert_eq!(sandbox.column(&private.name, "note"), json!(["Private"]));
}

#[test]
fn a_projects_table_that_is_not_loaded_yet_does_not_fail_the_migration_of_the_others() {
    let project =
        |settings| format!("[project]\ntables = ['Items', 'Later']\n[tables.'*']\n{settings}");
    let sandbox = Sandbox::new().with("DYNAMERGE_CONFIG", &project(""));
    sandbox.apply(&[Record::put("a", 1)]).exits(0);
    let sandbox = sandbox.with("DYNAMERGE_CONFIG", &project("history = true"));
    sandbox.run(&["migrate"]).exits(0).logs(&["not been loaded yet"]);
    assert_eq!(sandbox.query("SELECT id FROM items_history"), ["a"]);
    sandbox.run(&["migrate", "Later"]).exits(1).logs(&["has no target"]);
    sandbox.run(&["migrate", "Items", "Latre"]).exits(1).logs(&["has no target"]);
}

#[test]
fn one_follow_takes_up_later_tables_and_streams() {
    let (pattern, [first, silent]) = Table::family(LOCAL, ["First", "Silent"]);
    silent.set_stream(None);
    let sandbox = configured(&first, &pattern, "");
    let mut follow = Running::start(&sandbox, &["follow", &pattern, "--json"]);
    follow.wait_for_log("shop_first is up to date");
    follow.wait_for_log("has no stream");
    let later = Table::matching(LOCAL, &pattern, "Later");
    silent.set_stream(Some("NEW_IMAGE"));
    follow.wait_for_log("shop_later is up to date");
    follow.wait_for_log("shop_silent is up to date");
    for table in [&first, &silent, &later] {
        table.put(item("b", "streamed"));
    }
    for table in [&first, &silent, &later] {
        wait_for("the row", || {
            (sandbox.column(&table.name, "id") == json!(["a", "b"])).then_some(())
        });
    }
    let run = follow.interrupt();
    assert_eq!(by_table(run.exits(0), "failed"), json!({"First": 0, "Later": 0, "Silent": 0}));
}

#[test]
fn a_follower_that_has_failed_makes_the_exit_status_1() {
    let (_, [table]) = Table::family(LOCAL, ["Orders"]);
    let sandbox = table.sandbox();
    let mut follow = Running::start(&sandbox, &["follow", "Misspelt", &table.name]);
    follow.wait_for_log("is up to date");
    follow.interrupt().exits(1).prints(&["FAILED", "ok"]).logs(&["it is not followed"]);
    sandbox.run(&["follow", "Misspelt", "Mistyped"]).exits(1);
}

#[test]
fn a_star_in_target_is_what_the_sections_star_matched() {
    for (section, target, table, outcome) in [
        ("prod-*", "shop_{*}", "prod-OrderLines", Ok("shop_order_lines")),
        ("v?.*-prod", "{*}_v", "v1.Users-prod-prod", Ok("users_prod_v")),
        ("*", "{*}", "Users", Ok("users")),
        ("Users*", "{*}", "Users", Err("which is not a table name")),
        ("*-*", "shop_{*}", "a-b", Err("line 2: `{*}` stands for")),
        ("Users", "shop_{*}", "Users", Err("needs exactly one")),
        ("*", "shop_*", "Users", Err("write `{*}`")),
        ("*", "Shop_{*}", "Users", Err("lower-case")),
    ] {
        let sandbox = Sandbox::new()
            .with("DYNAMERGE_CONFIG", &format!("[tables.'{section}']\ntarget = '{target}'"));
        let run = sandbox.apply(&[Record::put("a", 1).table(table)]);
        match outcome {
            Ok(name) => assert_eq!(sandbox.run(&["status", "--json"]).json()[0]["target"], name),
            Err(message) => drop(run.exits(2).logs(&[message])),
        }
    }
}

#[test]
fn status_says_when_it_last_loaded_and_what_is_rescued() {
    let sandbox = Sandbox::new().configured("columns = { qty = 'integer', at = 'timestamp' }");
    let status = || sandbox.run(&["status", "--json"]).exits(0).json().remove(0);
    let odd = |id, sequence| Record::put(id, sequence).text("qty", "many");
    sandbox.apply(&[odd("a", 1), odd("b", 2).text("at", "noon"), Record::put("c", 3)]).exits(0);
    let first = status();
    assert_eq!(first["rescued_by_attribute"], json!({"at": 1, "qty": 2}));
    sandbox.run(&["status"]).exits(0).prints(&["last loaded", "qty 2, at 1"]);
    sandbox.apply(&[Record::remove("a", 4), Record::remove("b", 5)]).exits(0);
    let time = |status: &Value| {
        status["last_loaded_at"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap()
    };
    assert!(time(&status()) > time(&first), "a delete is a load too");
    assert_eq!(status()["rescued_by_attribute"], json!({}));
}

#[test]
fn dbt_reads_the_sources_and_their_freshness() {
    let sandbox = Sandbox::new().configured("history = true");
    sandbox.apply(&[Record::put("a", 1).table("Order"), Record::put("b", 1)]).exits(0);
    sandbox.write("models/sources.yml", &sandbox.run(&["schema", "*", "--dbt"]).exits(0).stdout);
    let ids = ["order", "items_history", "_skippr_tombstones_items"]
        .map(|name| format!("select id from {{{{ source('dynamo', '{name}') }}}}"));
    sandbox.write("models/ids.sql", ids.join(" union all "));
    sandbox.write("dbt_project.yml", include_str!("dbt/dbt_project.yml"));
    sandbox.write("profiles.yml", include_str!("dbt/profiles.yml"));
    let dbt = |arguments: &[&str]| {
        let mut dbt = sandbox.command(concat!(env!("CARGO_MANIFEST_DIR"), "/.tools/dbt/bin/dbt"));
        Run::from(
            dbt.args(arguments).env("DBT_SEND_ANONYMOUS_USAGE_STATS", "false").output().unwrap(),
        )
    };
    dbt(&["run"]).exits(0);
    assert_eq!(sandbox.query("SELECT id FROM ids ORDER BY id"), ["a", "b"]);
    sandbox.database().execute_batch("UPDATE items SET _skippr_loaded_at = '2020-01-01'").unwrap();
    dbt(&["source", "freshness"])
        .exits(0)
        .prints(&["PASS freshness of dynamo.order", "WARN freshness of dynamo.items"]);
}

#[test]
fn of_two_tables_that_would_share_a_new_target_neither_gets_it() {
    let (pattern, [carts, _]) = Table::family(LOCAL, ["Carts", "Users"]);
    let sandbox = carts.sandbox().configured("target = 'shop'");
    sandbox.run(&["backfill", &pattern]).exits(1).logs(&["would both have the target", "{*}"]);
    sandbox.run(&["status"]).logs(&["no targets"]);
    sandbox.run(&["show", &pattern]).exits(2).logs(&["no pattern"]);
}
