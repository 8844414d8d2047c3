//! What the tests share: records to send, a folder to run in, and Lambda's Runtime API.

mod aws;
pub mod dynamodb;
pub mod export;
mod function;
pub mod postgres;
pub mod project;
pub mod proxy;
mod record;
pub mod running;
mod sandbox;
pub mod scripted;

#[path = "../../src/tests/values.rs"]
pub mod values;

pub use aws::{Bucket, refusing_endpoint};
pub use function::{Answer, Function};
pub use record::{Record, TIME, event, lines};
pub use sandbox::{Run, Sandbox};

use std::time::{Duration, Instant};

/// The project's sample events.
pub const EVENTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/events");

/// Returns the value that `make services` exported in `variable`.
pub fn service(variable: &str) -> String {
    std::env::var(variable).unwrap_or_else(|_| {
        panic!("{variable} is not set; run `make services` and load .tools/services.env, or for `make check` add the test to tests/need-services.txt")
    })
}

/// Calls `ask` until it returns a value. The time limit only keeps a broken build from hanging the tests.
#[track_caller]
pub fn wait_for<T>(what: &str, mut ask: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(answer) = ask() {
            return answer;
        }
        assert!(start.elapsed() < Duration::from_secs(120), "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// Fails unless `text` holds every one of `parts`.
#[track_caller]
pub fn assert_mentions(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is missing from:\n{text}");
    }
}

/// Parses every line, so that a line which is not JSON fails the test.
pub fn json_lines(text: &str) -> Vec<serde_json::Value> {
    let parse = |line| serde_json::from_str(line).unwrap_or_else(|_| panic!("not JSON: {line}"));
    text.lines().map(parse).collect()
}
