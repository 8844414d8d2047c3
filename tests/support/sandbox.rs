//! Runs the executables in a folder of their own, with none of the developer's settings.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs;
use std::path::PathBuf;
use std::process::{Command, Output};

use serde_json::{Value, json};
use tempfile::TempDir;

use super::{Function, Record, assert_mentions, aws, json_lines, lines};

/// A temporary folder and an environment. By default, both executables write to `Sandbox::DATABASE` in the folder.
pub struct Sandbox {
    folder: TempDir,
    variables: BTreeMap<String, String>,
}

impl Sandbox {
    pub const DATABASE: &str = "dynamerge.duckdb";
    pub const CLI: &str = env!("CARGO_BIN_EXE_dynamerge");

    pub fn new() -> Self {
        Self { folder: TempDir::new().unwrap(), variables: BTreeMap::new() }
            .with("DYNAMERGE_DESTINATION", &format!("duckdb:{}", Self::DATABASE))
            .with("AWS_EC2_METADATA_DISABLED", "true")
            .with("AWS_ENDPOINT_URL", aws::refusing_endpoint())
            // Parsing the machine's own authorities would be most of a short command's time.
            .with(
                "SSL_CERT_FILE",
                concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/unused-authority.pem"),
            )
            .with("AWS_REGION", aws::REGION)
            .with("AWS_ACCESS_KEY_ID", aws::CREDENTIAL)
            .with("AWS_SECRET_ACCESS_KEY", aws::CREDENTIAL)
    }

    /// Sets an environment variable for every program run here. dynamerge treats an empty one as unset.
    pub fn with(mut self, name: &str, value: &str) -> Self {
        self.variables.insert(name.to_owned(), value.to_owned());
        self
    }

    /// Sets a default configuration. In a shared schema, a new target needs one if another test's has private paths.
    pub fn among_others(mut self) -> Self {
        self.variables
            .entry("DYNAMERGE_CONFIG".to_owned())
            .or_insert_with(|| "[tables.'*']".to_owned());
        self
    }

    /// Sends calls to AWS to the emulator. Without this they are all refused.
    pub fn with_aws(self) -> Self {
        self.with("AWS_ENDPOINT_URL", &aws::emulator())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    /// Returns a command for any program, with the sandbox's folder and variables.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.folder.path()).env_clear().env("HOME", self.folder.path());
        command.envs(&self.variables);
        command
    }

    /// Runs `dynamerge` to its end.
    pub fn run(&self, arguments: &[&str]) -> Run {
        self.run_with_input(arguments, "")
    }

    pub fn run_with_input(&self, arguments: &[&str], input: impl Into<Vec<u8>>) -> Run {
        let mut command = assert_cmd::Command::from_std(self.command(Self::CLI));
        command.args(arguments).write_stdin(input).output().unwrap().into()
    }

    /// Pipes the records to `dynamerge apply - --json`.
    pub fn apply(&self, records: &[Record]) -> Run {
        self.run_with_input(&["apply", "-", "--json"], lines(records))
    }

    /// Starts `dynamerge-lambda`.
    pub fn function(&self) -> Function {
        Function::start(self.command(Function::PROGRAM))
    }

    /// Returns the rows that `dynamerge show TABLE --json` prints.
    #[track_caller]
    pub fn rows(&self, table: &str) -> Vec<Value> {
        self.run(&["show", table, "--json"]).exits(0).json()
    }

    /// Returns one column of a table's current rows, as an array in the order of their keys.
    #[track_caller]
    pub fn column(&self, table: &str, name: &str) -> Value {
        self.rows(table).iter().map(|row| row[name].clone()).collect()
    }

    /// Opens the DuckDB file, which stays locked while the connection lives.
    pub fn database(&self) -> duckdb::Connection {
        duckdb::Connection::open(self.path(Self::DATABASE)).unwrap()
    }

    /// Runs `sql` directly on the DuckDB file, and returns its first column as text.
    pub fn query(&self, sql: &str) -> Vec<String> {
        let database = self.database();
        let mut statement = database.prepare(sql).unwrap();
        statement.query_map([], |row| row.get(0)).unwrap().map(Result::unwrap).collect()
    }
}

/// A finished process. Its checks can be chained.
#[derive(Debug)]
pub struct Run {
    /// The exit status, or `None` if a signal ended the process.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Run {
    #[track_caller]
    pub fn exits(&self, code: i32) -> &Self {
        assert_eq!(self.code, Some(code), "stdout:\n{}\nstderr:\n{}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub fn prints(&self, parts: &[&str]) -> &Self {
        assert_mentions(&self.stdout, parts);
        self
    }

    #[track_caller]
    pub fn logs(&self, parts: &[&str]) -> &Self {
        assert_mentions(&self.stderr, parts);
        self
    }

    /// Checks the output of `apply --json`, where every record read is one of these three.
    #[track_caller]
    pub fn counts(&self, changed: u64, stale: u64, failed: u64) -> &Self {
        let read = changed + stale + failed;
        let counts = json!({"read": read, "changed": changed, "stale": stale, "failed": failed});
        assert_eq!(self.json(), [counts], "stderr:\n{}", self.stderr);
        self
    }

    pub fn json(&self) -> Vec<Value> {
        json_lines(&self.stdout)
    }
}

impl From<Output> for Run {
    fn from(output: Output) -> Self {
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self {
            code: output.status.code(),
            stdout: text(output.stdout),
            stderr: text(output.stderr),
        }
    }
}
