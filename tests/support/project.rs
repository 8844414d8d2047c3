//! A copy of the project to deploy from, with the real SAM CLI, to MiniStack.

use std::fs;
use std::io::Write;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::process::Command;
use std::sync::{LazyLock, Mutex};

use serde_json::{Value, json};

use super::aws::{CREDENTIAL, REGION};
use super::dynamodb::{RUNTIME, Table, call, unique_name};
use super::{Function, Run, Sandbox, service};

pub const MINISTACK: &str = "DYNAMERGE_TEST_MINISTACK";

/// A fake `cargo-lambda`, since a release build for Lambda takes a quarter of an hour. It writes a `bootstrap` that
/// starts the function under test. The comment in that script satisfies the glibc check of `scripts/package`.
const CARGO_LAMBDA: &str = r#"#!/bin/sh
for folder; do :; done
mkdir -p "$folder/dynamerge-lambda"
printf '#!/bin/sh\n# GLIBC_2.34\nexec "%s"\n' "$FUNCTION" > "$folder/dynamerge-lambda/bootstrap"
chmod +x "$folder/dynamerge-lambda/bootstrap"
"#;

pub struct Project {
    pub sandbox: Sandbox,
    bucket: String,
}

impl Project {
    pub fn copy(sandbox: Sandbox) -> Self {
        let root = Path::new(env!("CARGO_MANIFEST_DIR"));
        let parts = ["Makefile", "template.yaml", "deploy", "scripts"].map(|part| root.join(part));
        assert!(
            Command::new("cp")
                .arg("-R")
                .args(parts)
                .arg(sandbox.path(""))
                .status()
                .unwrap()
                .success()
        );
        // The developer's own configuration may have been copied along.
        let _ = fs::remove_file(sandbox.path("deploy/dynamerge.toml"));
        let pinned = fs::read(root.join("scripts/requirements/lambda.txt")).unwrap();
        sandbox.write(".tools/lambda/installed.txt", pinned);
        sandbox.write(".tools/lambda/bin/cargo-lambda", CARGO_LAMBDA);
        let tool = |name| sandbox.path(".tools/lambda/bin").join(name);
        fs::set_permissions(tool("cargo-lambda"), fs::Permissions::from_mode(0o755)).unwrap();
        symlink(tool("cargo-lambda"), tool("python")).unwrap();
        Self::in_folder(sandbox)
    }

    /// Returns a project in the sandbox's folder, without copying any of the repository's files.
    pub fn in_folder(sandbox: Sandbox) -> Self {
        // Unless this time is recent, and a float, SAM looks for a newer version of itself.
        let checked = jiff::Timestamp::now().as_second() as f64 + 0.5;
        sandbox.write(
            ".sam/metadata.json",
            json!({"telemetryEnabled": false, "lastVersionCheck": checked}).to_string(),
        );
        let bucket = unique_name();
        request("PUT", &bucket, "");
        Self { sandbox, bucket }
    }

    pub fn run(&self, program: &str, arguments: &[&str]) -> Run {
        let mut command = self.sandbox.command(program);
        let rustup = std::env::home_dir().unwrap().join(".rustup");
        command.env("RUSTUP_HOME", rustup);
        command.envs(
            std::env::vars().filter(|(name, _)| name == "PATH" || name.starts_with("RUSTUP_")),
        );
        command.env("FUNCTION", Function::PROGRAM).env("LC_ALL", "C.UTF-8");
        command.env("SAM_CLI_TELEMETRY", "0").env("__SAM_CLI_APP_DIR", self.sandbox.path(".sam"));
        command.env("AWS_DEFAULT_REGION", REGION).env("SAM_CLI_POLL_DELAY", "0.2");
        command.args(arguments).output().unwrap().into()
    }

    pub fn sam(&self, arguments: &[&str]) -> Run {
        self.run(&service("DYNAMERGE_TEST_SAM"), arguments)
    }

    /// Deploys what `dynamerge stack` wrote. SAM then creates its own bucket, so deployments must take turns.
    pub fn deploy_written(&self, flags: &[&str]) -> Run {
        static TURN: Mutex<()> = Mutex::new(());
        let _turn = TURN.lock();
        self.sam(&[&["deploy", "-t", "dynamerge-stack/template.json"], flags].concat())
    }

    /// Runs `sam deploy`. `parameters` are the words after `--parameter-overrides`, as a shell would pass them.
    pub fn deploy(&self, stack: &str, flags: &[&str], parameters: &[&str]) -> Run {
        let common = [
            "deploy",
            "--stack-name",
            stack,
            "--s3-bucket",
            &self.bucket,
            "--capabilities",
            "CAPABILITY_IAM",
        ];
        let overrides = if parameters.is_empty() { &[][..] } else { &["--parameter-overrides"] };
        self.sam(&[&common[..], flags, overrides, parameters].concat())
    }
}

impl Sandbox {
    /// Checks the template that `dynamerge stack` has written here.
    pub fn lint_stack(&self) {
        let root = env!("CARGO_MANIFEST_DIR");
        let mut check = self.command(format!("{root}/.tools/template/bin/python"));
        check.args([&format!("{root}/scripts/check_template.py"), "dynamerge-stack/template.json"]);
        Run::from(check.output().unwrap()).exits(0);
    }
}

/// The function of a deployed stack.
pub struct Deployed {
    arn: String,
}

impl Deployed {
    /// Returns the function that reads the table's DynamoDB stream.
    pub fn reading(table: &Table) -> Self {
        let stream = &table.call("DescribeTable", json!({}))["Table"]["LatestStreamArn"];
        let listed = request("GET", "2015-03-31/event-source-mappings?MaxItems=1000", "");
        let listed: Value = serde_json::from_str(&listed).unwrap();
        let mut mappings = listed["EventSourceMappings"].as_array().unwrap().iter();
        let mapping = mappings.find(|mapping| mapping["EventSourceArn"] == *stream).unwrap();
        Self { arn: mapping["FunctionArn"].as_str().unwrap().to_owned() }
    }

    /// Runs the function under its role, and returns its answer, which has `errorMessage` if it failed.
    pub fn invoke(&self, event: &Value) -> Value {
        serde_json::from_str(&request("POST", &self.path("invocations"), event.to_string()))
            .unwrap()
    }

    pub fn variables(&self) -> Value {
        let mut found: Value =
            serde_json::from_str(&request("GET", &self.path("configuration"), "")).unwrap();
        found["Environment"]["Variables"].take()
    }

    /// Returns the event of each schedule, for a test to send without waiting for it.
    pub fn scheduled_events(&self) -> Vec<Value> {
        let events = |operation, body| {
            call(&service(MINISTACK), "events", &format!("AWSEvents.{operation}"), &body)
        };
        let rules = events("ListRuleNamesByTarget", json!({"TargetArn": self.arn}));
        let event = |rule| {
            let targets = events("ListTargetsByRule", json!({"Rule": rule}));
            serde_json::from_str(targets["Targets"][0]["Input"].as_str().unwrap()).unwrap()
        };
        rules["RuleNames"].as_array().unwrap().iter().map(event).collect()
    }

    fn path(&self, part: &str) -> String {
        format!("2015-03-31/functions/{}/{part}", self.arn.rsplit(':').next().unwrap())
    }
}

/// Calls MiniStack's Lambda or S3 as the account's root, whose signature it does not check.
#[track_caller]
pub fn request(method: &str, path: &str, body: impl AsRef<[u8]>) -> String {
    static CLIENT: LazyLock<reqwest::Client> = LazyLock::new(|| {
        reqwest::Client::builder().no_proxy().pool_max_idle_per_host(0).build().unwrap()
    });
    let request = CLIENT.request(method.parse().unwrap(), format!("{}/{path}", service(MINISTACK)));
    let api = if path.starts_with("2015-03-31/") { "lambda" } else { "s3" };
    let scope = format!("{CREDENTIAL}/20240101/{REGION}/{api}/aws4_request");
    let signature = format!("AWS4-HMAC-SHA256 Credential={scope}, SignedHeaders=host, Signature=0");
    let request = request.header("authorization", signature);
    let (status, text) = RUNTIME.block_on(async {
        let reply = request.body(body.as_ref().to_vec()).send().await.unwrap();
        (reply.status(), reply.text().await.unwrap())
    });
    assert!(status.is_success(), "{path}: {text}");
    text
}

/// Returns a function's zip whose `bootstrap` starts the function under test.
pub fn function_zip() -> Vec<u8> {
    function_zip_after("")
}

/// Returns a zip like `function_zip`'s, whose `bootstrap` first runs `line` in the shell.
pub fn function_zip_after(line: &str) -> Vec<u8> {
    let mut zip = zip::ZipWriter::new(std::io::Cursor::new(Vec::new()));
    let options = zip::write::SimpleFileOptions::default().unix_permissions(0o755);
    zip.start_file("bootstrap", options).unwrap();
    write!(zip, "#!/bin/sh\n{line}\nexec '{}'\n", Function::PROGRAM).unwrap();
    zip.start_file("dynamerge.toml", options).unwrap();
    write!(zip, "a developer's own").unwrap();
    zip.finish().unwrap().into_inner()
}
