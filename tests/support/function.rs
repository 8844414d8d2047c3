//! A fake of Lambda's Runtime API, on loopback, which drives the real function.

use std::fmt::Display;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde_json::{Value, json};
use tempfile::TempDir;

use super::{Run, json_lines, wait_for};

/// A running function, which is killed when this is dropped.
pub struct Function {
    process: Child,
    listener: TcpListener,
    output: TempDir,
    invocations: u32,
}

#[derive(Debug, PartialEq)]
pub enum Answer {
    Response(Value),
    /// The invocation failed as a whole, with this message.
    Error(String),
}

impl Answer {
    pub fn committed() -> Self {
        Self::Response(json!({"batchItemFailures": []}))
    }

    pub fn failed_at(identifier: &str) -> Self {
        Self::Response(json!({"batchItemFailures": [{"itemIdentifier": identifier}]}))
    }

    #[track_caller]
    pub fn error(self) -> String {
        match self {
            Self::Error(message) => message,
            Self::Response(response) => panic!("the invocation succeeded with {response}"),
        }
    }
}

impl Function {
    pub const PROGRAM: &str = env!("CARGO_BIN_EXE_dynamerge-lambda");
    pub const NAME: &str = "function-under-test";

    /// Starts the function with `command`, which must run `PROGRAM`. Most tests use `Sandbox::function` instead.
    pub fn start(mut command: Command) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let output = TempDir::new().unwrap();
        let file = |name| File::create(output.path().join(name)).unwrap();
        command
            .env("AWS_LAMBDA_RUNTIME_API", listener.local_addr().unwrap().to_string())
            .env("AWS_LAMBDA_FUNCTION_NAME", Self::NAME)
            .env("AWS_LAMBDA_FUNCTION_MEMORY_SIZE", "512")
            .env("AWS_LAMBDA_FUNCTION_VERSION", "$LATEST")
            .stdin(Stdio::null())
            .stdout(file("stdout"))
            .stderr(file("stderr"));
        Self { process: command.spawn().unwrap(), listener, output, invocations: 0 }
    }

    pub fn invoke(&mut self, event: impl Display) -> Answer {
        self.invoke_within(Duration::from_secs(100), event)
    }

    pub fn invoke_within(&mut self, timeout: Duration, event: impl Display) -> Answer {
        let deadline = || (SystemTime::now() + timeout).duration_since(UNIX_EPOCH).unwrap();
        self.invoke_until(|| deadline().as_millis(), event)
    }

    /// Sends one event. `deadline_ms` is called for the deadline header once the function is ready for the event.
    /// Request ids count up from `request-1`.
    pub fn invoke_until(&mut self, deadline_ms: impl Fn() -> u128, event: impl Display) -> Answer {
        self.invocations += 1;
        let id = format!("request-{}", self.invocations);
        let next = self.request();
        assert_eq!(next.path, "/2018-06-01/runtime/invocation/next");
        let headers = format!(
            "Lambda-Runtime-Aws-Request-Id: {id}\r\nLambda-Runtime-Deadline-Ms: {}\r\n",
            deadline_ms()
        );
        next.reply("200 OK", &headers, &event.to_string());

        let answer = self.request();
        let body: Value = serde_json::from_slice(&answer.body).unwrap();
        answer.reply("202 Accepted", "", "");
        match answer.path.strip_prefix(&format!("/2018-06-01/runtime/invocation/{id}/")) {
            Some("response") => Answer::Response(body),
            Some("error") => Answer::Error(body["errorMessage"].as_str().unwrap().to_owned()),
            _ => panic!("the function called {}", answer.path),
        }
    }

    /// Returns every line of stderr so far.
    pub fn logs(&self) -> Vec<Value> {
        json_lines(&self.read("stderr"))
    }

    /// Returns the file that stderr goes to, so that a test can watch it during an invocation.
    pub fn log_file(&self) -> PathBuf {
        self.output.path().join("stderr")
    }

    /// Returns every line of stdout so far.
    pub fn metrics(&self) -> Vec<Value> {
        json_lines(&self.read("stdout"))
    }

    /// Returns stderr and stdout so far, which is all that CloudWatch would have received.
    pub fn output(&self) -> String {
        self.read("stderr") + &self.read("stdout")
    }

    /// Waits for a function that must end without asking for an event.
    pub fn failed_start(mut self) -> Run {
        let status = wait_for("the function to end", || {
            assert!(self.listener.accept().is_err(), "the function started");
            self.process.try_wait().unwrap()
        });
        Run { code: status.code(), stdout: self.read("stdout"), stderr: self.read("stderr") }
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.output.path().join(name)).unwrap()
    }

    fn request(&mut self) -> Request {
        let (stream, _) = wait_for("the function's next request", || {
            if let Some(status) = self.process.try_wait().unwrap() {
                panic!("the function ended ({status}):\n{}", self.output());
            }
            self.listener.accept().ok()
        });
        Request::read(stream)
    }
}

impl Drop for Function {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

/// One HTTP request, on a connection of its own.
struct Request {
    stream: TcpStream,
    path: String,
    body: Vec<u8>,
}

impl Request {
    fn read(stream: TcpStream) -> Self {
        stream.set_nonblocking(false).unwrap();
        let mut reader = BufReader::new(&stream);
        let lines = reader.by_ref().lines().map(Result::unwrap);
        let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
        let length =
            |line: &String| line.to_lowercase().strip_prefix("content-length: ")?.parse().ok();
        let mut body = vec![0; head.iter().find_map(length).unwrap_or(0)];
        reader.read_exact(&mut body).unwrap();
        Self { path: head[0].split(' ').nth(1).unwrap().to_owned(), body, stream }
    }

    fn reply(&self, status: &str, headers: &str, body: &str) {
        let framing = format!("Connection: close\r\nContent-Length: {}\r\n", body.len());
        let reply = format!("HTTP/1.1 {status}\r\n{headers}{framing}\r\n{body}");
        (&self.stream).write_all(reply.as_bytes()).unwrap();
    }
}
