//! What a stack's roles allow: on MiniStack, which enforces IAM for a function's own calls, and by an offline
//! evaluator, for the mappings, the state machine, exports and KMS.

use std::process::Command;

use serde_json::{Value, json};

use crate::support::dynamodb::{Table, call, unique_name};
use crate::support::postgres::SERVER;
use crate::support::project::{Deployed, MINISTACK, Project, function_zip};
use crate::support::{Run, Sandbox, assert_mentions, service, wait_for};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
const ZIP: &str = "dynamerge-lambda-remote-x86_64.zip";
const TEMPLATE: &str = "dynamerge-stack/template.json";

fn arn(service: &str, resource: &str) -> String {
    format!("arn:aws:{service}:us-east-1:000000000000:{resource}")
}

/// Runs `stack`, and returns its template.
fn written(sandbox: &Sandbox, arguments: &[&str]) -> String {
    sandbox.write(ZIP, function_zip());
    sandbox
        .run(&[&["stack", "--function", ZIP, "--name", &unique_name()], arguments].concat())
        .exits(0);
    std::fs::read_to_string(sandbox.path(TEMPLATE)).unwrap()
}

#[test]
fn a_function_whose_role_lacks_an_action_fails_until_it_is_granted() {
    let (name, (_, [table])) = (unique_name(), Table::family(MINISTACK, ["Carts"]));
    let secret = json!({"Name": name, "SecretString": service("DYNAMERGE_TEST_POSTGRES_SECRET")});
    let secret =
        call(&service(MINISTACK), "secretsmanager", "secretsmanager.CreateSecret", &secret);
    let sandbox = table
        .sandbox()
        .with("DYNAMERGE_DESTINATION", &format!("{}?schema={name}", service(SERVER)))
        .with("DYNAMERGE_SECRET_ARN", secret["ARN"].as_str().unwrap())
        // With such a section, the first merge asks the warehouse, and so needs the secret.
        .with("DYNAMERGE_CONFIG", "[tables.'*']\n[tables.Other]\ninbox = true\n");
    let whole = written(&sandbox, &[&table.name]);
    let project = Project::in_folder(sandbox);
    let deploy = |template: &str| {
        project.sandbox.write(TEMPLATE, template);
        project
            .deploy_written(&["--parameter-overrides", "AlarmEmail=none", "BatchWindowSeconds=0"])
            .exits(0);
    };

    deploy(&whole.replace("secretsmanager:GetSecretValue", "secretsmanager:DescribeSecret"));
    let function = Deployed::reading(&table);
    let refused = function.invoke(&json!({"merge": true})).to_string();
    assert_mentions(&refused, &["secretsmanager:GetSecretValue", "AccessDenied"]);
    assert_eq!(project.sandbox.run(&["show", &table.name, "--json"]).stdout, "");

    deploy(&whole);
    wait_for("the redriven row", || {
        function.invoke(&json!({"redrive": true}));
        project.sandbox.run(&["show", &table.name]).stdout.contains("Carts").then_some(())
    });
}

/// Resolves CloudFormation's functions, as for a stack named `shop` whose conditions all hold.
fn resolved(value: &Value) -> Value {
    let named = |name: &str| match name {
        "AWS::Partition" => "aws".to_owned(),
        "AWS::Region" => "us-east-1".to_owned(),
        "AWS::AccountId" => "000000000000".to_owned(),
        "AWS::StackName" => "shop".to_owned(),
        "OtherExportBucket" => "other".to_owned(),
        "FailureBucket.Arn" => "arn:aws:s3:::failures".to_owned(),
        "ExportBucket.Arn" => "arn:aws:s3:::exports".to_owned(),
        "Logs.Arn" => arn("logs", "log-group:shop:*"),
        "Worker.Arn" => arn("lambda", "function:worker"),
        _ => panic!("a policy refers to {name}"),
    };
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    match value {
        Value::Array(members) => members.iter().map(resolved).collect(),
        Value::Object(members) => match members.iter().next().map(|(name, it)| (name.as_str(), it))
        {
            Some(("Ref", name)) => named(&text(name)).into(),
            Some(("Fn::GetAtt", path)) => {
                named(&format!("{}.{}", text(&path[0]), text(&path[1]))).into()
            }
            Some(("Fn::If", branches)) => resolved(&branches[1]),
            Some(("Fn::Sub", pattern)) => {
                let fill = |part: &str| {
                    part.split_once('}').map_or(part.to_owned(), |(name, rest)| named(name) + rest)
                };
                text(pattern).split("${").map(fill).collect::<String>().into()
            }
            _ => members.iter().map(|(name, member)| (name.clone(), resolved(member))).collect(),
        },
        _ => value.clone(),
    }
}

/// A case is whether it is allowed, the actions with spaces between them, their resource and their context.
type Case<'a> = (bool, &'a str, &'a str, Value);

#[track_caller]
fn check(sandbox: &Sandbox, template: &Value, role: &str, cases: &[Case]) {
    let resources = template["Resources"].as_object().unwrap();
    let attached =
        resources.values().map(|it| &it["Properties"]).filter(|it| it["Roles"][0]["Ref"] == role);
    let policies = attached.chain([&resources[role]["Properties"]["Policies"][0]]);
    let statements =
        policies.flat_map(|policy| policy["PolicyDocument"]["Statement"].as_array().unwrap());
    let policy =
        json!({"Version": "2012-10-17", "Statement": statements.map(resolved).collect::<Value>()});
    let (mut requests, mut wanted) = (Vec::new(), Vec::new());
    for (is_allowed, actions, resource, context) in cases {
        for action in actions.split_whitespace() {
            requests.push(json!({"action": action, "resource": resource, "context": context}));
            wanted.push(if *is_allowed { "Allowed" } else { "ImplicitlyDenied" });
        }
    }
    sandbox.write("asked.json", json!({"policy": policy, "requests": requests}).to_string());
    let mut node = Command::new("node");
    node.env("NODE_PATH", format!("{ROOT}/.tools/policies/node_modules"));
    node.arg(format!("{ROOT}/testbed/policies/evaluate.js")).arg(sandbox.path("asked.json"));
    let run = Run::from(node.output().unwrap());
    let verdicts = Vec::from_iter(run.exits(0).stdout.lines());
    assert_eq!(verdicts.len(), wanted.len());
    let wrong =
        requests.iter().zip(verdicts).zip(wanted).filter(|((_, found), wanted)| found != wanted);
    assert_eq!(
        Vec::from_iter(wrong.map(|((request, found), _)| format!("{request}: {found}"))),
        [""; 0]
    );
}

#[test]
fn the_roles_allow_what_aws_asks_of_them_and_nothing_beside_it() {
    let (secret, hash_key) =
        (arn("secretsmanager", "secret:dw-AbC123"), arn("secretsmanager", "secret:key-AbC123"));
    let table = Table::create(MINISTACK);
    let kinesis = table.send_to_kinesis(&unique_name(), "MICROSECOND");
    let sandbox = table
        .sandbox()
        .configured("hash = ['email']")
        .with("DYNAMERGE_DESTINATION", "clickhouse://me@127.0.0.1:1/db")
        .with("DYNAMERGE_SECRET_ARN", &secret)
        .with("DYNAMERGE_HASH_KEY_ARN", &hash_key);
    let template = written(&sandbox, &[&table.name, "--source", "both", "--with-backfill"]);
    let template: Value = serde_json::from_str(&template).unwrap();

    let own = arn("dynamodb", &format!("table/{}", table.name));
    let (machine, key) = (arn("states", "stateMachine:shop-backfill"), arn("kms", "key/1234abcd"));
    let (other_secret, worker) =
        (arn("secretsmanager", "secret:other-AbC123"), arn("lambda", "function:worker"));
    let reading = "dynamodb:Scan dynamodb:Query dynamodb:BatchGetItem dynamodb:DescribeTable dynamodb:ExportTableToPointInTime";
    let polling = "dynamodb:DescribeStream dynamodb:GetRecords dynamodb:GetShardIterator";
    let polling_kinesis = "kinesis:DescribeStream kinesis:DescribeStreamSummary kinesis:GetRecords \
        kinesis:GetShardIterator kinesis:ListShards";
    let (none, ours) = (|| json!({}), || json!({"s3:ResourceAccount": "000000000000"}));
    let of_secret = |secret: &str| json!({"kms:ViaService": "secretsmanager.us-east-1.amazonaws.com", "kms:EncryptionContext:SecretARN": secret});
    let cases: &[Case] = &[
        (true, reading, &own, none()),
        (false, reading, &format!("{own}2"), none()),
        (false, "dynamodb:PutItem dynamodb:DeleteItem dynamodb:UpdateTable", &own, none()),
        (false, "dynamodb:Scan", &format!("{own}/index/byEmail"), none()),
        (true, polling, &format!("{own}/stream/2026-01-01T00:00:00.000"), none()),
        (false, polling, &format!("{own}2/stream/2026-01-01T00:00:00.000"), none()),
        (true, "dynamodb:ListStreams", "*", none()),
        (true, "dynamodb:DescribeExport", &format!("{own}/export/01-ab"), none()),
        (true, polling_kinesis, &kinesis, none()),
        (false, polling_kinesis, &format!("{kinesis}2"), none()),
        (true, "secretsmanager:GetSecretValue", &secret, none()),
        (true, "secretsmanager:GetSecretValue", &hash_key, none()),
        (false, "secretsmanager:GetSecretValue", &other_secret, none()),
        (true, "kms:Decrypt", &key, of_secret(&secret)),
        (true, "kms:Decrypt", &key, of_secret(&hash_key)),
        (false, "kms:Decrypt", &key, of_secret(&other_secret)),
        (true, "kms:Decrypt", &key, json!({"kms:ViaService": "kinesis.us-east-1.amazonaws.com"})),
        (false, "kms:Decrypt", &key, none()),
        (true, "s3:ListBucket", "arn:aws:s3:::failures", ours()),
        (
            true,
            "s3:GetObject s3:PutObject s3:DeleteObject",
            "arn:aws:s3:::failures/_dynamerge/a",
            ours(),
        ),
        (
            false,
            "s3:PutObject",
            "arn:aws:s3:::failures/a",
            json!({"s3:ResourceAccount": "111111111111"}),
        ),
        (
            true,
            "s3:GetObject s3:PutObject s3:PutObjectAcl s3:AbortMultipartUpload",
            "arn:aws:s3:::exports/a",
            none(),
        ),
        (true, "s3:GetObject", "arn:aws:s3:::other/a", none()),
        (false, "s3:PutObject s3:DeleteObject", "arn:aws:s3:::other/a", ours()),
        (
            true,
            "logs:CreateLogStream logs:PutLogEvents",
            &arn("logs", "log-group:shop:log-stream:a"),
            none(),
        ),
        (true, "states:StartExecution", &machine, none()),
        (false, "states:StartExecution", &format!("{machine}2"), none()),
        (false, "states:UpdateStateMachine", &machine, none()),
        (false, "lambda:InvokeFunction", &worker, none()),
    ];
    check(&sandbox, &template, "Role", cases);

    let steering = "states:DescribeExecution states:StopExecution";
    let cases: &[Case] = &[
        (true, "lambda:InvokeFunction", &worker, none()),
        (true, "s3:GetObject", "arn:aws:s3:::exports/a", none()),
        (true, "states:StartExecution", &machine, none()),
        (true, steering, &arn("states", "execution:shop-backfill:run"), none()),
        (true, steering, &arn("states", "execution:shop-backfill/files:child"), none()),
        (false, steering, &arn("states", "execution:shop-backfill2:run"), none()),
        (false, "dynamodb:Scan", &own, none()),
        (false, "secretsmanager:GetSecretValue", &secret, none()),
    ];
    check(&sandbox, &template, "BackfillRole", cases);
}

#[test]
fn an_iceberg_stack_reaches_its_own_tables_only() {
    let (table, none) = (Table::create(MINISTACK), || json!({}));
    let check_both = |url: &str, cases: &[Case]| {
        let sandbox = table.sandbox().with("DYNAMERGE_DESTINATION", url);
        let zip = "dynamerge-lambda-iceberg-x86_64.zip";
        sandbox.write(zip, function_zip());
        sandbox.run(&["stack", &table.name, "--with-backfill", "--function", zip]).exits(0);
        let template = std::fs::read(sandbox.path(TEMPLATE)).unwrap();
        check(&sandbox, &serde_json::from_slice(&template).unwrap(), "Role", cases);
    };
    let listing =
        "s3tables:GetTableBucket s3tables:ListTables s3tables:CreateNamespace s3tables:CreateTable";
    let writing =
        "s3tables:GetTableData s3tables:PutTableData s3tables:UpdateTableMetadataLocation";
    let [lake, other] = ["bucket/lake", "bucket/lake2"].map(|bucket| arn("s3tables", bucket));
    check_both(
        "iceberg+s3tables://lake/shop",
        &[
            (true, listing, &lake, none()),
            (false, listing, &other, none()),
            (false, "s3tables:DeleteTableBucket s3tables:DeleteNamespace", &lake, none()),
            (true, writing, &format!("{lake}/table/0a1b"), none()),
            (false, writing, &format!("{other}/table/0a1b"), none()),
        ],
    );
    let (tables, files) =
        ("glue:GetTable glue:UpdateTable", "s3:GetObject s3:PutObject s3:DeleteObject");
    check_both(
        "iceberg+glue://shop?location=s3://files/lake",
        &[
            (true, tables, &arn("glue", "table/shop/orders"), none()),
            (false, tables, &arn("glue", "table/shop2/orders"), none()),
            (false, "glue:DeleteDatabase", &arn("glue", "database/shop"), none()),
            (true, files, "arn:aws:s3:::files/lake/orders/data/a.parquet", none()),
            (false, files, "arn:aws:s3:::files/lake2/orders/data/a.parquet", none()),
        ],
    );
}
