//! The defaults are safe for a user who has read none of the manual's warnings.

use serde_json::json;

use crate::support::dynamodb::{LOCAL, Table, item, unique_name};
use crate::support::scripted::Scripted;
use crate::support::{Answer, Record, Sandbox, assert_mentions, event};

const PRIVATE: &str = "[tables.Items]\nexclude = ['ssn']";

fn person(id: &str, sequence: u64) -> Record {
    Record::put(id, sequence).text("ssn", "SECRET")
}

#[track_caller]
fn assert_private(sandbox: &Sandbox) {
    assert!(!json!(sandbox.rows("Items")).to_string().contains("SECRET"));
}

#[test]
fn the_configuration_in_the_current_folder_is_read() {
    let sandbox = Sandbox::new();
    sandbox.write("dynamerge.toml", PRIVATE);
    sandbox.apply(&[person("a", 1)]).exits(0);
    assert_private(&sandbox);
}

#[test]
fn without_a_configuration_no_target_is_made_beside_or_after_a_private_one() {
    let sandbox = Sandbox::new();
    let apply = |flags: &[&str], record: Record| {
        sandbox.run_with_input(&[&["apply", "-"], flags].concat(), record.0.to_string())
    };
    apply(&["--config", PRIVATE], person("a", 1)).exits(0);
    apply(&[], person("b", 2)).exits(0);
    assert_private(&sandbox);
    apply(&[], person("a", 1).table("Other"))
        .exits(2)
        .logs(&["no configuration was given", r#""Items""#]);

    sandbox.run(&["drop", "Items", "--yes"]).exits(0).logs(&["--forget"]);
    let mut function = sandbox.function();
    assert_eq!(function.invoke(event(&[person("c", 3)])), Answer::failed_at("3"));
    assert_mentions(&function.output(), &["before it was dropped"]);
    drop(function);
    sandbox.run(&["status"]).logs(&["no targets"]);

    sandbox.run(&["drop", "Items", "--forget", "--yes"]).exits(0);
    assert_eq!(sandbox.query("SELECT table_name FROM duckdb_tables()"), [""; 0]);
    apply(&[], person("c", 3)).exits(0);
}

#[test]
fn an_erased_key_stays_erased_after_a_drop() {
    let sandbox = Sandbox::new().configured("history = true");
    let life = [person("a", 1), Record::remove("a", 2)];
    sandbox.apply(&life).exits(0);
    sandbox.run(&["erase", "Items", "--key", "id=a", "--yes"]).exits(0);
    sandbox.run(&["drop", "Items", "--yes"]).exits(0);
    sandbox.apply(&[life[0].clone(), Record::put("b", 3)]).exits(0);
    assert_eq!(sandbox.query("SELECT id FROM items_history"), ["b"]);
}

#[test]
fn an_older_file_neither_exposes_a_value_nor_drops_a_view() {
    let dynamodb = Scripted::start();
    dynamodb.world().put("a", "SECRET");
    let sandbox = dynamodb.sandbox();
    sandbox.write("old.toml", "[tables.Items]");
    sandbox.write(
        "new.toml",
        "[tables.Items]\nexclude = ['note']\nviews.all = { prefix = { id = 'a' } }",
    );
    sandbox.run(&["backfill", "Items", "--config", "old.toml"]).exits(0);
    sandbox.run(&["migrate", "Items", "--config", "new.toml", "--yes"]).exits(0);

    dynamodb.world().clock = 10;
    let run = sandbox.run(&["backfill", "Items", "--config", "old.toml"]);
    assert_eq!(run.exits(0).stderr.matches("was migrated since this configuration").count(), 1);
    assert_private(&sandbox);
    assert_eq!(sandbox.query("SELECT id FROM items_all"), ["a"]);
    sandbox.run(&["migrate", "Items", "--config", "old.toml"]).exits(2).logs(&["--yes"]);
    sandbox.run(&["schema", "Items"]).prints(&[r#"exclude = ["note"]"#]);

    sandbox.run(&["drop", "Items", "--yes"]).exits(0);
    sandbox
        .run(&["backfill", "Items", "--config", "old.toml"])
        .exits(2)
        .logs(&["before a `migrate`", "--forget"]);
    sandbox
        .run(&["backfill", "Items", "--config", "tables.Items.history = true"])
        .exits(0)
        .logs(&["stores their values"]);
}

#[test]
fn a_weak_hash_key_makes_no_target() {
    for weak in ["x", "hunter2", "aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa"] {
        let sandbox = Sandbox::new().configured("hash = ['ssn']").with("DYNAMERGE_HASH_KEY", weak);
        let run = sandbox.apply(&[person("a", 1)]);
        assert!(!run.exits(2).logs(&["too weak", "openssl rand"]).stderr.contains("hunter2"));
        sandbox.run(&["status"]).logs(&["no targets"]);
    }
}

#[test]
fn supabases_roles_can_read_nothing_that_is_made() {
    let dynamodb = Scripted::start();
    let (sandbox, session) =
        dynamodb.sandbox().configured("history = true\ninbox = true").in_new_schema();
    let schema = &session.sql("SHOW search_path")[0];
    for role in ["anon", "authenticated"] {
        // An earlier run may have created the role.
        let _ = session.try_sql(&format!("CREATE ROLE {role}"));
    }
    session.sql(&format!(
        "CREATE SCHEMA {schema} AUTHORIZATION tester; GRANT USAGE ON SCHEMA {schema} TO PUBLIC;
         ALTER DEFAULT PRIVILEGES FOR ROLE tester IN SCHEMA {schema} GRANT ALL ON TABLES TO anon, authenticated"
    ));
    let readable = || {
        session.sql(&format!(
            "SELECT relname FROM pg_class WHERE relnamespace = '{schema}'::regnamespace AND relkind IN ('r', 'v')
             AND (has_table_privilege('anon', oid, 'SELECT') OR has_table_privilege('authenticated', oid, 'SELECT'))"
        ))
    };
    sandbox.apply(&[person("a", 1)]).exits(0);
    assert_eq!(readable(), [""; 0]);
    let sandbox = sandbox.configured("history = true\nexclude = ['ssn']");
    sandbox.run(&["migrate", "Items", "--yes"]).exits(0);
    assert_eq!(readable(), [""; 0]);

    let finding = || {
        sandbox
            .run(&["doctor", "Items", "--json"])
            .json()
            .into_iter()
            .find(|finding| finding["check"] == "privacy")
    };
    assert_eq!(finding(), None);
    session.sql("GRANT SELECT ON items TO anon; GRANT SELECT ON _skippr_history_items TO PUBLIC");
    session.sql(finding().unwrap()["fix"].as_str().unwrap());
    assert_eq!((readable(), finding()), (Vec::new(), None));
}

#[test]
fn erased_items_that_an_adopted_table_brings_back_are_listed() {
    let dynamodb = Scripted::start();
    let sandbox = dynamodb.sandbox();
    let life = [Record::put("erased", 1), Record::remove("erased", 2), Record::put("kept", 3)];
    sandbox.apply(&life.map(|record| record.source("999999999999", "Items"))).exits(0);
    sandbox.run(&["erase", "Items", "--key", "id=erased", "--yes"]).exits(0);
    dynamodb
        .world()
        .items
        .extend(["erased", "kept"].map(|id| (id.to_owned(), item(id, "restored"))));
    sandbox.run(&["migrate", "Items", "--adopt", "--yes"]).exits(0);

    for run in [sandbox.run(&["backfill", "Items"]), sandbox.verify("Items", &[])] {
        run.exits(1)
            .prints(&[r#"erased   {"id":"erased"}"#])
            .logs(&["brought back 1", "dynamerge erase"]);
        assert!(!run.stdout.contains("kept"));
    }
    dynamodb.world().items.remove("erased");
    dynamodb.world().clock = 10;
    sandbox.run(&["backfill", "Items"]).exits(0);
}

#[test]
fn keep_expired_is_refused_on_a_global_table_before_anything_is_loaded() {
    let dynamodb = Scripted::start();
    dynamodb.world().described = vec![("Replicas", json!([{"RegionName": "eu-west-1"}]))];
    let sandbox = dynamodb.sandbox().configured("keep_expired = true");
    sandbox.run(&["backfill", "Items"]).exits(2).logs(&["global table", r#"deletes = "soft""#]);
    assert_eq!(sandbox.function().invoke(event(&[Record::put("a", 1)])), Answer::failed_at("1"));
    sandbox.run(&["status"]).logs(&["no targets"]);
}

#[test]
fn the_function_guesses_no_partition_key() {
    let table = Table::named(LOCAL, unique_name(), &[("id", "S"), ("at", "S")]);
    let record = Record::put("a", 1).table(&table.name).set("/dynamodb/Keys/at", json!({"S": "1"}));
    let mut function = Sandbox::new().with_clickhouse().function();
    assert_eq!(function.invoke(event(std::slice::from_ref(&record))), Answer::failed_at("1"));
    assert_mentions(&function.output(), &["DescribeTable", "`keys`"]);
    let sandbox = table.sandbox().with_clickhouse();
    assert_eq!(sandbox.function().invoke(event(&[record])), Answer::committed());
    sandbox.run(&["schema", &table.name]).prints(&[r#"keys = ["id", "at"]"#]);
}

#[test]
fn a_name_that_another_table_has_is_refused_with_that_tables_name() {
    for tables in [["Orders", "OrdersHistory"], ["OrdersHistory", "Orders"]] {
        let sandbox = Sandbox::new().configured("history = true");
        sandbox.apply(&[Record::put("a", 1).table(tables[0])]).exits(0);
        let run = sandbox.apply(&[Record::put("a", 1).table(tables[1])]);
        run.exits(1).logs(&[&format!("of table {:?}", tables[0]), "another `target`"]);
        assert!(!run.stderr.contains("drop"), "{}", run.stderr);
    }
}

#[test]
fn a_replay_without_its_stream_adds_no_version() {
    let sandbox = Sandbox::new().configured("history = true");
    let records =
        [1, 2].map(|sequence| Record::put("a", sequence).text("v", &sequence.to_string()));
    let bare =
        crate::support::lines(&records.clone().map(|record| record.without("/eventSourceARN")));
    for _ in 0..2 {
        sandbox.run_with_input(&["apply", "-", "--table", "Items"], bare.clone()).exits(0);
        sandbox.apply(&records).exits(0);
        assert_eq!(
            sandbox.query("SELECT v FROM items_history ORDER BY _skippr_version"),
            ["1", "2"]
        );
    }
}
