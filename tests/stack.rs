//! `dynamerge stack`, and its stack on MiniStack, deployed by the real SAM CLI.

use std::collections::BTreeSet;
use std::io::Read;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::{Value, json};

use crate::support::dynamodb::{Table, call, item, unique_name};
use crate::support::postgres::SERVER;
use crate::support::project::{Deployed, MINISTACK, Project, function_zip};
use crate::support::proxy::{Passage, proxied};
use crate::support::scripted::Scripted;
use crate::support::{Run, Sandbox, service, wait_for};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
const ZIP: &str = "dynamerge-lambda-remote-x86_64.zip";
const TEMPLATE: &str = "dynamerge-stack/template.json";
const SECRET: &str = "arn:aws:secretsmanager:us-east-1:000000000000:secret:dw-AbC123";
const TERRAFORM_KINDS: [(&str, &str); 13] = [
    ("CloudWatch::Alarm", "cloudwatch_metric_alarm"),
    ("CloudWatch::Dashboard", "cloudwatch_dashboard"),
    ("Events::Rule", "cloudwatch_event_rule cloudwatch_event_target"),
    ("IAM::ManagedPolicy", "iam_policy iam_role_policy_attachment"),
    ("IAM::Role", "iam_role iam_role_policy"),
    ("Lambda::EventSourceMapping", "lambda_event_source_mapping"),
    ("Lambda::Function", "lambda_function"),
    ("Lambda::Permission", "lambda_permission"),
    ("Logs::LogGroup", "cloudwatch_log_group"),
    (
        "S3::Bucket",
        "s3_bucket s3_bucket_lifecycle_configuration s3_bucket_ownership_controls \
        s3_bucket_public_access_block s3_bucket_server_side_encryption_configuration",
    ),
    ("S3::BucketPolicy", "s3_bucket_policy"),
    ("SNS::Subscription", "sns_topic_subscription"),
    ("SNS::Topic", "sns_topic"),
];

/// Returns a sandbox for `stack`. Its destination is a dummy, since `stack` never connects to the warehouse.
fn sandbox() -> Sandbox {
    let sandbox = Sandbox::new().with("AWS_ENDPOINT_URL", &service(MINISTACK));
    sandbox.write(ZIP, function_zip());
    sandbox
        .with("DYNAMERGE_DESTINATION", "clickhouse://me@127.0.0.1:1/db")
        .with("DYNAMERGE_SECRET_ARN", SECRET)
}

fn stack(sandbox: &Sandbox, arguments: &[&str]) -> Run {
    sandbox.run(&[&["stack", "--function", ZIP], arguments].concat())
}

fn read(sandbox: &Sandbox, name: &str) -> String {
    std::fs::read_to_string(sandbox.path(name)).unwrap()
}

fn packaged(sandbox: &Sandbox, name: &str) -> Option<String> {
    let file = std::fs::File::open(sandbox.path("dynamerge-stack/function.zip")).unwrap();
    let (mut zip, mut text) = (zip::ZipArchive::new(file).unwrap(), String::new());
    zip.by_name(name).ok()?.read_to_string(&mut text).unwrap();
    Some(text)
}

#[test]
fn three_tables_gain_a_fourth_and_outlast_an_outage() {
    let is_down = Arc::new(AtomicBool::new(false));
    let seen = is_down.clone();
    let decide =
        move |_: &[u8]| if seen.load(Ordering::SeqCst) { Passage::Cut } else { Passage::Whole };
    let url = proxied(
        &format!("{}?schema={}&sslmode=disable", service(SERVER), unique_name()),
        |port| port,
        decide,
    );
    let secret =
        json!({"Name": unique_name(), "SecretString": service("DYNAMERGE_TEST_POSTGRES_SECRET")});
    let secret =
        call(&service(MINISTACK), "secretsmanager", "secretsmanager.CreateSecret", &secret);
    let sandbox = sandbox()
        .with("DYNAMERGE_DESTINATION", &url)
        .with("DYNAMERGE_SECRET_ARN", secret["ARN"].as_str().unwrap());
    let project = Project::in_folder(sandbox.configured("# personal data\nexclude = ['ssn']"));
    let sandbox = &project.sandbox;
    let wait_for_ids = |table: &Table, ids: Value| {
        wait_for("the function's rows", || {
            let shown = sandbox.run(&["show", &table.name, "--json"]);
            assert!(!shown.stdout.contains("hunter2"));
            (shown.json().iter().map(|row| row["id"].clone()).collect::<Value>() == ids)
                .then_some(())
        })
    };

    let (pattern, [carts, orders, users]) =
        Table::family(MINISTACK, ["Carts", "Orders.v2", "Users_1"]);
    users.put(json!({"id": {"S": "b"}, "ssn": {"S": "hunter2"}}));
    stack(sandbox, &[&pattern, "--name", &unique_name()])
        .exits(0)
        .prints(&["3 tables", "sam deploy --guided"]);
    let answers = ["AlarmEmail=data@example.org", "BatchWindowSeconds=0", "TimeoutSeconds=10"];
    project
        .deploy_written(&[&["--save-params", "--parameter-overrides"], &answers[..]].concat())
        .exits(0);
    wait_for_ids(&users, json!(["a", "b"]));

    let fourth = Table::matching(MINISTACK, &pattern, "Accounts");
    stack(sandbox, &[&pattern]).exits(0).prints(&["4 tables", "sam deploy -t"]);
    project.deploy_written(&[]).exits(0);
    [&carts, &orders, &fourth].into_iter().for_each(|table| wait_for_ids(table, json!(["a"])));

    let function = Deployed::reading(&users);
    assert_eq!(function.scheduled_events(), [json!({"maintain": true})]);
    let waiting = || function.invoke(&json!({"redrive": true}))["waiting"].take();
    is_down.store(true, Ordering::SeqCst);
    fourth.put(item("b", "during the outage"));
    users.delete("a");
    wait_for("two batches in the bucket", || (waiting() == 2).then_some(()));
    is_down.store(false, Ordering::SeqCst);
    sandbox.verify(&pattern, &[]).exits(1);
    wait_for("an empty bucket", || (waiting() == 0).then_some(()));
    let verified = sandbox.verify(&pattern, &["--json"]);
    assert_eq!(verified.exits(0).json().iter().filter(|line| line["in_flight"] == 0).count(), 4);
    sandbox.run(&["doctor", &pattern]).exits(0);
    // The maintenance merges the inboxes, so an inbox needs no other schedule.
    let with_inbox =
        ["doctor", &users.name, "--config", "[tables.'*']\nexclude = ['ssn']\ninbox = true"];
    sandbox.run(&with_inbox).exits(0);
}

#[test]
fn the_template_passes_the_linter_and_has_the_terraform_modules_resources() {
    let (sandbox, (pattern, tables)) = (sandbox(), Table::family(MINISTACK, ["Carts", "Users"]));
    let stream = unique_name();
    tables.iter().for_each(|table| drop(table.send_to_kinesis(&stream, "MICROSECOND")));
    stack(&sandbox, &[&pattern, "--source", "both"]).exits(0);
    sandbox.lint_stack();

    // The Terraform module's settings are generated, but its resources are not, so they could drift from the template.
    let module = std::fs::read_dir(format!("{ROOT}/deploy/terraform")).unwrap();
    let module: String =
        module.map(|file| std::fs::read_to_string(file.unwrap().path()).unwrap()).collect();
    let blocks =
        module.lines().filter_map(|line| line.strip_prefix("resource \"aws_")?.split('"').next());
    let template: Value = serde_json::from_str(&read(&sandbox, TEMPLATE)).unwrap();
    let kinds = template["Resources"].as_object().unwrap().values().flat_map(|resource| {
        let kind = resource["Type"].as_str().unwrap();
        let known = TERRAFORM_KINDS.iter().find(|(name, _)| kind.ends_with(name));
        known.unwrap_or_else(|| panic!("the Terraform module has no {kind}")).1.split(' ')
    });
    assert_eq!(BTreeSet::from_iter(kinds), BTreeSet::from_iter(blocks));
}

#[test]
fn the_workers_pass_the_linter_and_share_the_functions_role() {
    let (sandbox, (pattern, _)) = (sandbox(), Table::family(MINISTACK, ["Carts"]));
    let resources =
        || serde_json::from_str::<Value>(&read(&sandbox, TEMPLATE)).unwrap()["Resources"].take();
    stack(&sandbox, &[&pattern]).exits(0);
    let without = resources().to_string();
    assert!(["states:", "Export", "BACKFILL_MACHINE"].iter().all(|part| !without.contains(part)));
    stack(&sandbox, &[&pattern, "--with-backfill"]).exits(0);
    let with = resources();
    assert_eq!(with["Worker"]["Properties"]["Role"], with["Function"]["Properties"]["Role"]);
    assert!(with["Function"].to_string().contains("DYNAMERGE_BACKFILL_MACHINE"));
    sandbox.lint_stack();
    stack(&sandbox, &[&pattern]).exits(2).logs(&["--with-backfill"]);
}

#[test]
fn the_role_reads_only_these_tables() {
    let (sandbox, (_, [carts, users])) = (sandbox(), Table::family(MINISTACK, ["Carts", "Users"]));
    stack(&sandbox, &[&carts.name]).exits(0);
    let text = read(&sandbox, TEMPLATE);
    assert!(!text.contains(&users.name));
    let resources = &serde_json::from_str::<Value>(&text).unwrap()["Resources"];
    let granted = &resources["Access1"]["Properties"]["PolicyDocument"]["Statement"];
    let granted: Value =
        granted.as_array().unwrap().iter().map(|it| it["Resource"].clone()).collect();
    let arn = format!("arn:aws:dynamodb:us-east-1:000000000000:table/{}", carts.name);
    assert_eq!(granted, json!([[arn], [format!("{arn}/stream/*")]]));
    assert_eq!(resources["Role"].to_string().matches("dynamodb:").count(), 1);
    assert!(resources["Role"].to_string().contains("dynamodb:ListStreams"));
}

#[test]
fn a_missing_stream_gets_its_command_and_nothing_is_written() {
    let (pattern, [fine, none, new_only]) = Table::family(MINISTACK, ["Fine", "None", "NewOnly"]);
    none.set_stream(None);
    new_only.set_stream(None);
    new_only.set_stream(Some("NEW_IMAGE"));
    let enable = |table: &Table| {
        format!(
            "aws dynamodb update-table --table-name {} --stream-specification StreamEnabled=true,StreamViewType=NEW_AND_OLD_IMAGES\n",
            table.name
        )
    };
    let sandbox = sandbox();
    assert_eq!(stack(&sandbox, &[&pattern]).exits(1).stdout, enable(&none));
    stack(&sandbox, &[&fine.name, "Misspelt"]).exits(1).logs(&["Misspelt", "nothing was written"]);
    let sandbox = sandbox.configured("deletes = 'soft'");
    stack(&sandbox, &[&pattern]).exits(1).prints(&[
        &enable(&none),
        "StreamEnabled=false",
        &enable(&new_only),
    ]);
    assert!(!sandbox.path("dynamerge-stack").exists());
}

#[test]
fn writing_over_a_stack_loses_nothing_unasked() {
    let (sandbox, (pattern, [carts, users])) =
        (sandbox(), Table::family(MINISTACK, ["Carts", "Users"]));
    let config = "[tables.'*']\nexclude = ['ssn']";
    stack(&sandbox, &[&pattern, "--config", config]).exits(0);
    let first = read(&sandbox, TEMPLATE);
    stack(&sandbox, &[&carts.name, "--config", config])
        .exits(2)
        .logs(&["stop loading table", &users.name]);
    stack(&sandbox, &[&pattern]).exits(2).logs(&["without its configuration"]);
    stack(&sandbox, &[&pattern, "--config", config, "--to", "bigquery://p/d"])
        .exits(2)
        .logs(&["stop writing to"]);
    stack(&sandbox, &[&pattern, "--config", config, "--name", "other"])
        .exits(2)
        .logs(&["its own --out"]);
    stack(&sandbox, &[&users.name, &carts.name, "--config", config]).exits(0);
    assert_eq!(
        (read(&sandbox, TEMPLATE), packaged(&sandbox, "dynamerge.toml")),
        (first, Some(config.to_owned()))
    );
    stack(&sandbox, &[&carts.name, "--yes"]).exits(0);
    assert!(!read(&sandbox, TEMPLATE).contains(&users.name));
    assert_eq!(packaged(&sandbox, "dynamerge.toml"), None);
}

#[test]
fn what_could_not_work_is_refused_beforehand() {
    let (pattern, _) = Table::family(MINISTACK, ["Carts", "carts"]);
    let carts = pattern.replace('*', "Carts");
    stack(&sandbox(), &[&pattern]).exits(2).logs(&["would both have the target"]);
    stack(&sandbox(), &[&carts, "--to", "duckdb:x.duckdb"]).exits(2).logs(&["Lambda would lose"]);
    stack(&sandbox(), &[&carts, "--to", "md:analytics"])
        .exits(2)
        .logs(&["dynamerge-lambda-duckdb-"]);
    stack(&sandbox().configured("hash = ['email']"), &[&carts])
        .exits(2)
        .logs(&["DYNAMERGE_HASH_KEY_ARN"]);
    let partial = sandbox().with("DYNAMERGE_SECRET_ARN", SECRET.trim_end_matches("-AbC123"));
    stack(&partial, &[&carts]).exits(2).logs(&["complete ARN"]);
    let plain = sandbox().with("DYNAMERGE_SECRET_ARN", "").with("DYNAMERGE_SECRET", "hunter2");
    assert!(!stack(&plain, &[&carts]).exits(2).logs(&["create-secret"]).stderr.contains("hunter2"));
    let broken = sandbox();
    broken.write(ZIP, "not a zip");
    stack(&broken, &[&carts]).exits(2).logs(&[ZIP]);
}

#[test]
fn an_inbox_gets_its_schedule_and_a_certificate_is_packaged() {
    let (sandbox, (pattern, _)) =
        (sandbox().configured("inbox = true"), Table::family(MINISTACK, ["Carts"]));
    let authority = service("DYNAMERGE_TEST_POSTGRES_CA");
    let url = format!("postgres://me@127.0.0.1:1/db?sslrootcert={authority}&schema=a%26b");
    stack(&sandbox, &[&pattern, "--to", &url]).exits(0);
    let template: Value = serde_json::from_str(&read(&sandbox, TEMPLATE)).unwrap();
    let variables = &template["Resources"]["Function"]["Properties"]["Environment"]["Variables"];
    assert_eq!(
        variables["DYNAMERGE_DESTINATION"],
        "postgres://me@127.0.0.1:1/db?schema=a%26b&sslrootcert=sslrootcert.pem"
    );
    assert_eq!(packaged(&sandbox, "sslrootcert.pem"), std::fs::read_to_string(authority).ok());
    assert_eq!(template["Parameters"]["MergeEveryMinutes"]["Default"], 15);
}

#[test]
fn a_large_bill_is_shown_and_needs_consent() {
    let dynamodb = Scripted::start();
    dynamodb.world().described.push(("TableSizeBytes", json!(10_u64 << 30)));
    let sandbox = sandbox()
        .with("AWS_ENDPOINT_URL", &dynamodb.url())
        .with("DYNAMERGE_DESTINATION", "bigquery://project/data");
    let direct = ["Items", "--config", "[tables.Items]\ninbox = false"];
    stack(&sandbox, &direct).exits(2).prints(&["$15,884"]).logs(&["may cost $15,", "--yes"]);
    assert!(!sandbox.path(TEMPLATE).exists());

    let choices = ["$179", "with direct writes", "every 15m", "every 60m", "arithmetic"];
    stack(&sandbox, &["Items"]).exits(0).prints(&choices);
    assert!(read(&sandbox, TEMPLATE).contains("s3://${FailureBucket}/_dynamerge/inbox"));
    stack(&sandbox, &[&direct[..], &["--yes"]].concat()).exits(0);
}
