//! The `[project]` section, and the three commands that deploy it.

use std::fs;

use serde_json::json;

use crate::support::project::function_zip;
use crate::support::scripted::Scripted;
use crate::support::{Run, Sandbox};

const ZIP: &str = "dynamerge-lambda-remote-x86_64.zip";
const SECRET: &str = "arn:aws:secretsmanager:us-east-1:000000000000:secret:dw-AbC123";

fn project(dynamodb: &Scripted, settings: &str) -> Sandbox {
    let sandbox = dynamodb.sandbox().with("DYNAMERGE_DESTINATION", "");
    sandbox.write("dynamerge.toml", format!("[project]\n{settings}"));
    sandbox.write(ZIP, function_zip());
    sandbox
}

fn stack(sandbox: &Sandbox, arguments: &[&str]) -> Run {
    sandbox.run(&[&["stack", "--function", ZIP, "--json"], arguments].concat())
}

fn remote(name: &str, database: &str) -> String {
    format!(
        "{name}\ndestination = 'clickhouse://me@127.0.0.1:1/{database}'\nsecret_arn = '{SECRET}'\ntables = ['Items']\n"
    )
}

#[test]
fn every_command_works_on_the_projects_tables() {
    let dynamodb = Scripted::start();
    dynamodb.world().put("a", "x");
    let sandbox = project(&dynamodb, "destination = 'duckdb:shop.duckdb'\ntables = ['Items']");
    for (command, printed) in [
        ("init", "[tables.Items]"),
        ("backfill", "read 1"),
        ("follow --once", "read 1"),
        ("verify", "no differences"),
        ("show", "1 row"),
        ("schema", "note"),
        ("status", "duckdb:shop.duckdb"),
        ("merge", "merged 0"),
        ("migrate --dry-run", ""),
        ("prune --older-than 30d --dry-run", "nothing was changed"),
        ("erase --key id=a --past --dry-run", "nothing was changed"),
        ("drop --yes", "items is dropped"),
    ] {
        sandbox.run(&Vec::from_iter(command.split(' '))).exits(0).prints(&[printed]);
    }
    sandbox.run(&["doctor"]).prints(&["the view type"]);
    assert!(!sandbox.path(Sandbox::DATABASE).exists());
    project(&dynamodb, "").run(&["verify"]).exits(2).logs(&["no table is given", "[project]"]);
    project(&dynamodb, "tables = ['A', 'B']").run(&["drop", "--yes"]).exits(2).logs(&["name one"]);
}

#[test]
fn a_flag_outranks_a_variable_and_a_variable_the_file() {
    let dynamodb = Scripted::start();
    let sandbox = project(&dynamodb, "destination = 'duckdb:file.duckdb'\nregion = 'eu-west-1'");
    let sandbox = sandbox.with("DYNAMERGE_DESTINATION", "duckdb:variable.duckdb");
    sandbox.run(&["status"]).logs(&[
        "variable.duckdb",
        "outranks `destination`",
        "outranks `region`",
    ]);
    sandbox.run(&["status", "--to", "duckdb:flag.duckdb"]).logs(&["flag.duckdb"]);
    dynamodb.world().stream = None;
    sandbox
        .with("AWS_REGION", "")
        .run(&["doctor", "Items"])
        .prints(&["aws --region eu-west-1 dynamodb"]);
}

#[test]
fn a_mistake_is_named_with_its_line_and_no_secret_is_repeated() {
    for (setting, message) in [
        ("secret = 'hunter2'", "line 2: `secret` must not stand in this file"),
        ("hash_key_arn = 'hunter2'", "line 2: this is not the ARN"),
        ("destination = 'postgres://me:hunter2@host/db'", "holds a password"),
        ("tables = 'Orders'", "line 2"),
        ("tables = ['Orders, Users']", "its own quotes"),
        ("merge_every = 15", "whole minutes"),
        ("merge_every = '90s'", "whole minutes"),
        ("audit_every = '1M'", "days, weeks or hours"),
        ("audit_every = '1 month'", "days, weeks or hours"),
        ("auto_backfill_gb = '100GB'", "whole number of gigabytes"),
        ("name = 'shop_prod'", "letters, digits and hyphens"),
        ("exclude = ['ssn']", "a setting of a table"),
        ("```", "Markdown"),
        ("name\u{a0}= 'shop'", "non-breaking space"),
        ("[tables.prod-*]", "a pattern in quotes"),
        ("[tables.Items]\ninbox = 'false'", "`inbox` takes true or false"),
        ("url = 'md:db'", "did you mean `destination`"),
        ("[tables.Items]\nregion = 'eu-west-1'", "belongs under a line [project]"),
    ] {
        let sandbox = Sandbox::new();
        sandbox.write("dynamerge.toml", format!("[project]\n{setting}"));
        assert!(!sandbox.run(&["status"]).exits(2).logs(&[message]).stderr.contains("hunter2"));
    }
}

#[test]
fn the_projects_secret_is_not_sent_to_another_server() {
    let dynamodb = Scripted::start();
    let sandbox = project(&dynamodb, &remote("", "shop"));
    let secret_of = |url: &str, out: &str| {
        stack(&sandbox, &["--to", url, "--out", out]).exits(0);
        fs::read_to_string(sandbox.path(&format!("{out}/template.json"))).unwrap().contains(SECRET)
    };
    assert!(secret_of("clickhouse://me@127.0.0.1:1/other", "a"));
    assert!(!secret_of("clickhouse://me@127.0.0.1:2/shop", "b"));
}

#[test]
fn init_writes_a_project_that_stack_takes_and_never_overwrites_one() {
    let dynamodb = Scripted::start();
    dynamodb.world().put("a", "x");
    let sandbox = dynamodb.sandbox().with("DYNAMERGE_SECRET_ARN", SECRET);
    let init =
        ["init", "Item*", "--write", "--name", "shop", "--to", "clickhouse://me@127.0.0.1:1/shop"];
    sandbox.run(&init).exits(0).prints(&["wrote dynamerge.toml", "dynamerge stack\n"]);
    let written = fs::read_to_string(sandbox.path("dynamerge.toml")).unwrap();
    sandbox.run(&init).exits(2).logs(&["never overwrites"]);
    assert_eq!(fs::read_to_string(sandbox.path("dynamerge.toml")).unwrap(), written);

    let colleague = project(&dynamodb, "").with("AWS_REGION", "");
    colleague.write("dynamerge.toml", written);
    let result = stack(&colleague, &[]).exits(0).json().remove(0);
    assert_eq!((&result["name"], &result["tables"]), (&json!("shop"), &json!(["Items"])));
}

#[test]
fn staging_does_not_get_productions_name() {
    let dynamodb = Scripted::start();
    let name = |database| {
        stack(&project(&dynamodb, &remote("", database)), &[]).exits(0).json()[0]["name"].take()
    };
    assert!(name("prod") == name("prod") && name("prod") != name("staging"));

    let sandbox = project(&dynamodb, &remote("name = 'shop'", "prod"));
    stack(&sandbox, &[]).exits(0);
    let staging = |name: &str, flags: &[&str]| {
        sandbox.write("staging.toml", format!("[project]\n{}", remote(name, "staging")));
        stack(&sandbox, &[&["--config", "staging.toml"], flags].concat())
    };
    staging("name = 'shop'", &["--out", "staging", "--yes"])
        .exits(2)
        .logs(&["dynamerge.toml also has name"]);
    staging("", &["--out", "staging", "--name", "shop", "--yes"]).exits(2).logs(&["also has name"]);
    staging("", &["--yes"]).exits(2).logs(&["also has name"]);
    sandbox
        .write("envs/staging.toml", format!("[project]\n{}", remote("name = 'shop'", "staging")));
    stack(&sandbox, &["--config", "envs/staging.toml", "--out", "envs/out"])
        .exits(2)
        .logs(&["also has name"]);
    let elsewhere = ["--to", "clickhouse://me@127.0.0.1:1/other", "--out", "other", "--yes"];
    stack(&sandbox, &elsewhere).exits(2).logs(&["its own --name"]);
    staging("name = 'shop-staging'", &["--yes"]).exits(2).logs(&["its own --out"]);
    staging("name = 'shop-staging'", &["--out", "staging"]).exits(0);
}

#[test]
fn a_hash_key_with_nothing_to_hash_by_is_refused() {
    let dynamodb = Scripted::start();
    let sandbox = project(&dynamodb, &remote(&format!("hash_key_arn = '{SECRET}'"), "shop"));
    stack(&sandbox, &[]).exits(2).logs(&["no configuration says what to hash"]);
    assert!(!sandbox.path("dynamerge-stack").exists());
}

mod with_aws {
    use std::sync::Arc;
    use std::sync::atomic::{AtomicBool, Ordering};
    use std::time::Duration;

    use super::*;
    use crate::support::dynamodb::{Table, call, item, unique_name};
    use crate::support::postgres::{SERVER, Session, url_of};
    use crate::support::project::{Deployed, MINISTACK, Project};
    use crate::support::proxy::{Passage, proxied};
    use crate::support::{service, wait_for};

    #[test]
    fn a_deployed_project_looks_after_itself() {
        let (is_down, schema) = (Arc::new(AtomicBool::new(false)), unique_name());
        let seen = is_down.clone();
        let decide =
            move |_: &[u8]| if seen.load(Ordering::SeqCst) { Passage::Cut } else { Passage::Whole };
        let url = proxied(
            &format!("{}?schema={schema}&sslmode=disable", service(SERVER)),
            |port| port,
            decide,
        );
        let secret = json!({"Name": unique_name(), "SecretString": service("DYNAMERGE_TEST_POSTGRES_SECRET")});
        let secret =
            call(&service(MINISTACK), "secretsmanager", "secretsmanager.CreateSecret", &secret);
        let (pattern, tables) = Table::family(MINISTACK, ["Carts", "Orders", "Users"]);
        for table in &tables {
            table.set_stream(None);
            table.put(item("old", "from before the stream"));
            table.set_stream(Some("NEW_AND_OLD_IMAGES"));
        }

        let sandbox = Sandbox::new()
            .with("AWS_ENDPOINT_URL", &service(MINISTACK))
            .with("DYNAMERGE_DESTINATION", "");
        let sandbox = sandbox.with("DYNAMERGE_SECRET_ARN", secret["ARN"].as_str().unwrap());
        sandbox.run(&["init", &pattern, "--write", "--to", &url]).exits(0);
        let project = Project::in_folder(sandbox.with("DYNAMERGE_SECRET_ARN", ""));
        let sandbox = &project.sandbox;
        let written = fs::read_to_string(sandbox.path("dynamerge.toml")).unwrap();
        sandbox.write(
            "dynamerge.toml",
            written.replace("[project]", "[project]\naudit_every = '10s'"),
        );
        sandbox.write(ZIP, function_zip());
        let name = stack(sandbox, &[]).exits(0).json()[0]["name"].take();
        let answers = [
            "--parameter-overrides",
            "AlarmEmail=none",
            "BatchWindowSeconds=0",
            "TimeoutSeconds=30",
        ];
        project.deploy_written(&answers).exits(0);
        let [carts, orders, users] = &tables;
        let function = Deployed::reading(users);
        let scheduled = function.scheduled_events().remove(0);
        let maintain_until = |what: &str, is_done: &dyn Fn() -> bool| {
            let has_ended = (0..60).any(|_| {
                function.invoke(&scheduled);
                std::thread::sleep(Duration::from_secs(2));
                is_done()
            });
            assert!(has_ended, "{what}: {:?}", sandbox.run(&["status"]));
        };
        let statuses = || sandbox.run(&["status", "--json"]).json();
        maintain_until("the first audit", &|| {
            statuses().iter().filter(|status| status["audited_at"].is_string()).count() == 3
        });

        let target = |table: &Table| {
            let status =
                statuses().into_iter().find(|status| status["table"] == table.name).unwrap();
            format!("{schema}.{}", status["target"].as_str().unwrap())
        };
        let admin = Session::open(&url_of("admin"));
        admin.sql(&format!(
            "TRUNCATE {}; UPDATE {} SET note = 'altered'",
            target(carts),
            target(orders)
        ));
        is_down.store(true, Ordering::SeqCst);
        users.put(item("b", "during the outage"));
        wait_for("a batch in the bucket", || {
            (function.invoke(&scheduled)["waiting"] == 1).then_some(())
        });
        is_down.store(false, Ordering::SeqCst);
        sandbox.run(&["verify", "--settle", "1"]).exits(1);
        sandbox.run(&["status", "--check"]).exits(1).prints(&["failing"]);
        maintain_until("the repairs", &|| {
            sandbox.run(&["verify", "--settle", "0"]).code == Some(0)
        });
        sandbox.run(&["status", "--check"]).exits(0);

        // From another checkout, nothing but the deployed stack itself shows that the name is taken.
        let other = [
            "--to",
            "clickhouse://me@127.0.0.1:1/staging",
            "--out",
            "other",
            "--name",
            name.as_str().unwrap(),
        ];
        stack(sandbox, &other).exits(2).logs(&["its own --name"]);
        let other = [&other[..], &["--config", "[tables.'*']", &pattern]].concat();
        stack(sandbox, &other).exits(2).logs(&["as it is deployed", "stop writing to"]);
    }
}

#[test]
fn a_leftover_variable_gives_a_stack_no_other_secret_unasked() {
    let dynamodb = Scripted::start();
    let sandbox = project(&dynamodb, &remote("", "prod"));
    let sandbox =
        sandbox.with("DYNAMERGE_SECRET_ARN", &SECRET.replace("secret:", "secret:staging-"));
    stack(&sandbox, &[]).exits(2).logs(&["the secret in DYNAMERGE_SECRET_ARN", "--yes"]);
}

#[test]
fn a_relative_database_is_beside_its_project_file() {
    let sandbox = Sandbox::new()
        .with("DYNAMERGE_DESTINATION", "")
        .with("DYNAMERGE_CONFIG", "shop/dynamerge.toml");
    sandbox.write("shop/dynamerge.toml", "[project]\ndestination = 'duckdb:copy.duckdb'\n");
    sandbox.apply(&[crate::support::Record::put("a", 1)]).counts(1, 0, 0);
    assert!(sandbox.path("shop/copy.duckdb").exists() && !sandbox.path("copy.duckdb").exists());
}
