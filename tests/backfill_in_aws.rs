//! `dynamerge backfill --in-aws`, on MiniStack's Step Functions with the real workers.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde_json::{Value, json};

use crate::support::dynamodb::{Table, call, item, unique_name};
use crate::support::export::Export;
use crate::support::postgres::{SERVER, Session, url_of};
use crate::support::project::{MINISTACK, Project, function_zip_after, request};
use crate::support::proxy::{Passage, proxied};
use crate::support::running::Running;
use crate::support::{Record, Run, Sandbox, lines, service, wait_for};

const ZIP: &str = "dynamerge-lambda-remote-x86_64.zip";

/// Blocks any traffic with the warehouse that contains `text`, for as long as `text` is set.
#[derive(Default)]
struct Gate {
    text: Option<&'static str>,
    arrivals: usize,
}

struct Stack {
    name: String,
    table: Table,
    project: Project,
    session: Session,
    gate: Arc<Mutex<Gate>>,
}

impl Stack {
    /// Deploys a stack. The table's items are in no stream, and the target has a row `stray` that the table lacks.
    fn deploy(items: Vec<Value>, parameters: &[&str]) -> Self {
        let (name, table, gate) =
            (unique_name(), Table::create(MINISTACK), Arc::<Mutex<Gate>>::default());
        table.set_stream(None);
        table.put_all(items);
        table.set_stream(Some("NEW_AND_OLD_IMAGES"));
        let seen = gate.clone();
        let decide = move |bytes: &[u8]| {
            let is_held = || {
                seen.lock()
                    .unwrap()
                    .text
                    .is_some_and(|text| String::from_utf8_lossy(bytes).contains(text))
            };
            if is_held() {
                seen.lock().unwrap().arrivals += 1;
                wait_for("the gate to open", || (!is_held()).then_some(()));
            }
            Passage::Whole
        };
        let url = proxied(
            &format!("{}?schema={name}&sslmode=disable", service(SERVER)),
            |port| port,
            decide,
        );
        let secret =
            json!({"Name": name, "SecretString": service("DYNAMERGE_TEST_POSTGRES_SECRET")});
        let secret =
            call(&service(MINISTACK), "secretsmanager", "secretsmanager.CreateSecret", &secret);
        let sandbox = Sandbox::new()
            .with("AWS_ENDPOINT_URL", &service(MINISTACK))
            .with("DYNAMERGE_DESTINATION", &url)
            .with("DYNAMERGE_SECRET_ARN", secret["ARN"].as_str().unwrap())
            .configured("target = 'items'\nexclude = ['ssn']");
        let [pids, log] = ["pids", "log"].map(|name| sandbox.path(name).display().to_string());
        let watch = format!(
            "[ -n \"$DYNAMERGE_FAILURE_BUCKET\" ] || {{ echo $$ >> '{pids}'; exec 2>> '{log}'; }}"
        );
        sandbox.write(ZIP, function_zip_after(&watch));
        sandbox
            .run(&["stack", &table.name, "--with-backfill", "--function", ZIP, "--name", &name])
            .exits(0);
        let stray = lines(&[Record::put("stray", 1)]);
        sandbox
            .run_with_input(
                &["apply", "-", "--table", &table.name],
                stray.replace("eventSourceARN", "none"),
            )
            .exits(0);
        let project = Project::in_folder(sandbox);
        // `upload` puts exports into a bucket with the stack's name.
        let bucket = format!("OtherExportBucket={name}");
        let usual = ["--parameter-overrides", "AlarmEmail=none", "BatchWindowSeconds=0", &bucket];
        project.deploy_written(&[&usual[..], parameters].concat()).exits(0);
        let session = Session::open(&url_of("admin"));
        session.sql(&format!("SET search_path = {name}"));
        Self { name, table, project, session, gate }
    }

    fn start(&self, flags: &[&str]) -> Running {
        Running::start(
            &self.project.sandbox,
            &[&["backfill", &self.table.name, "--in-aws", &self.name], flags].concat(),
        )
    }

    fn run(&self, flags: &[&str]) -> Run {
        self.start(flags).finish()
    }

    fn hold(&self, text: &'static str) {
        *self.gate.lock().unwrap() = Gate { text: Some(text), arrivals: 0 };
    }

    fn wait_at_gate(&self) {
        wait_for("a worker at the gate", || (self.gate.lock().unwrap().arrivals > 0).then_some(()));
    }

    fn open_gate(&self) {
        self.gate.lock().unwrap().text = None;
    }

    fn count(&self, condition: &str) -> String {
        self.session.sql(&format!("SELECT count(*) FROM items WHERE {condition}")).concat()
    }

    fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.project.sandbox.path(name)).unwrap()
    }

    fn exports(&self) -> usize {
        let arn = self.table.call("DescribeTable", json!({}))["Table"]["TableArn"].clone();
        self.table.call("ListExports", json!({"TableArn": arn}))["ExportSummaries"]
            .as_array()
            .unwrap()
            .len()
    }

    fn states(&self, operation: &str, mut body: Value) -> Value {
        body["stateMachineArn"] =
            format!("arn:aws:states:us-east-1:000000000000:stateMachine:{}-backfill", self.name)
                .into();
        call(&service(MINISTACK), "states", &format!("AWSStepFunctions.{operation}"), &body)
    }

    fn succeeded(&self) -> usize {
        self.states("ListExecutions", json!({"statusFilter": "SUCCEEDED"}))["executions"]
            .as_array()
            .unwrap()
            .len()
    }

    /// Uploads the export to a bucket, as an export of this table, and returns its URL.
    fn upload(&self, export: Export) -> String {
        let arn = self.table.call("DescribeTable", json!({}))["Table"]["TableArn"].clone();
        request("PUT", &self.name, "");
        for (key, bytes) in export.with("tableArn", arn).files() {
            request("PUT", &format!("{}/{key}", self.name), bytes);
        }
        format!("s3://{}/dump", self.name)
    }
}

fn numbered(count: usize) -> impl Iterator<Item = Value> {
    (0..count).map(|number| item(&number.to_string(), "exported"))
}

#[test]
fn a_run_outlasts_its_command_a_killed_worker_and_writes_beside_it() {
    let private = json!({"id": {"S": "private"}, "SSN": {"S": "hunter2"}});
    let stack = Stack::deploy(numbered(300).chain([private]).collect(), &[]);
    stack.hold("exported");
    let first = stack.start(&[]);
    stack.wait_at_gate();
    let left = first.terminate();
    left.prints(&["exporting that costs $0.00", "a Scan on demand"]);

    stack.table.put(item("1", "newer"));
    stack.table.delete("2");
    stack.table.put(item("new", "newer"));
    wait_for("the stream's rows", || {
        stack.session.try_sql("SELECT 1 FROM items WHERE note = 'newer' OFFSET 1").ok()?.pop()
    });
    let kill = format!("kill -9 {}", stack.read("pids").replace('\n', " "));
    std::process::Command::new("sh").args(["-c", &kill]).status().unwrap();
    let killed = stack.read("pids").lines().count();

    stack.run(&["--no-sweep"]).exits(2).logs(&["under way", "stop-execution"]);
    let mut rejoined = stack.start(&[]);
    rejoined.wait_for_log("rejoining");
    stack.open_gate();
    rejoined.finish().exits(0).logs(&["\"SSN\""]).prints(&["read 301 from 3 files, swept 1"]);
    assert!(stack.read("pids").lines().count() > killed);
    assert_eq!((stack.count("note = 'newer'"), stack.count("true")), ("2".into(), "301".into()));
    assert!(!stack.read("log").contains("hunter2"));
    stack.project.sandbox.assert_verified(&stack.table.name);

    let leave = || {
        let before = stack.succeeded();
        stack.hold("exported");
        let running = stack.start(&[]);
        stack.wait_at_gate();
        drop(running);
        stack.open_gate();
        wait_for("the machine", || (stack.succeeded() > before).then_some(()));
    };
    // Running the command again after the execution has ended starts no second export.
    leave();
    assert_eq!(stack.run(&["--json"]).exits(0).logs(&["still has it"]).json()[1]["read"], 301);
    assert_eq!(stack.exports(), 2);
    // If the target was dropped meanwhile, a new export is needed.
    leave();
    stack.project.sandbox.run(&["drop", &stack.table.name, "--yes"]).exits(0);
    stack.run(&[]).exits(0);
    assert_eq!((stack.exports(), stack.count("true")), (4, "301".into()));
}

#[test]
fn a_worker_that_nears_its_deadline_is_called_again_from_its_line() {
    let stack = Stack::deploy(Vec::new(), &["BackfillTimeoutSeconds=40"]);
    let late = |number: usize| json!({"id": {"S": number.to_string()}, "latecomer": {"N": number.to_string()}});
    let location = stack.upload(Export::of_items(12_000, (0..12_000).map(late)));
    stack.hold("latecomer");
    let running = stack.start(&["--from-export", &location, "--allow-deletes"]);
    stack.wait_at_gate();
    // The worker allows itself 37 seconds, and stops loading after three quarters of them.
    std::thread::sleep(Duration::from_secs(28));
    stack.open_gate();
    running.finish().exits(0).prints(&["read 12000 from 1 file, swept 1"]);
    assert!(stack.read("log").contains(r#""line":10240"#), "{}", stack.read("log"));
    assert_eq!(stack.count("latecomer = CAST(id AS numeric)"), "12000");
}

#[test]
fn a_damaged_file_stops_the_sweep_and_the_next_run_loads_only_that() {
    let stack = Stack::deploy(Vec::new(), &[]);
    let export = || Export::of_items(10, numbered(30));
    let foreign = stack.upload(export().with("tableId", "an earlier table"));
    stack.run(&["--from-export", &foreign]).exits(1).logs(&["of another table"]);
    let other = ["backfill", &Table::create(MINISTACK).name, "--in-aws", &stack.name];
    stack.project.sandbox.run(&other).exits(2).logs(&["does not load table"]);
    let mut damaged = export();
    damaged.data.values_mut().last().unwrap()[20] ^= 1;
    // DynamoDB cannot describe this export, so its sweep needs `--allow-deletes`.
    let flags = ["--from-export", &stack.upload(damaged), "--allow-deletes"];
    stack.run(&flags).exits(1).logs(&["2.json.gz", "MD5", "FAILED"]);
    assert_eq!(
        (stack.count("id = 'stray'"), stack.count("note = 'exported'")),
        ("1".into(), "20".into())
    );

    // Even if the Map state skipped a failed file, the last step would refuse to sweep.
    let strict = stack.states("DescribeStateMachine", json!({}))["definition"].take();
    let mut lax: Value = serde_json::from_str(strict.as_str().unwrap()).unwrap();
    lax["States"]["Files"]["ToleratedFailureCount"] = 1.into();
    stack.states("UpdateStateMachine", json!({"definition": lax.to_string()}));
    stack.run(&flags).exits(1).logs(&["1 of the export's 3 files were not loaded"]);
    assert_eq!(stack.count("id = 'stray'"), "1");

    stack.session.sql("DELETE FROM items WHERE id = '0'");
    stack.upload(export());
    stack.run(&flags).exits(0).logs(&["going on with"]).prints(&["swept 1"]);
    assert_eq!(stack.count("note = 'exported'"), "29");
    stack.run(&flags).exits(0);
    assert_eq!(stack.count("note = 'exported'"), "30");
}

#[test]
fn what_could_not_work_is_refused_before_anything_is_paid() {
    let table = Table::create(MINISTACK);
    let run = |flags: &[&str]| {
        table.sandbox().run(&[&["backfill", &table.name, "--in-aws", "nowhere"], flags].concat())
    };
    run(&[]).exits(2).logs(&["no stack nowhere", "--with-backfill"]);
    run(&["--from-export", "dump"]).exits(2).logs(&["only from s3://"]);
    run(&["--to", "md:other"]).exits(2).logs(&["no effect"]);
}
