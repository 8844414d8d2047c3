//! Connecting to a warehouse from the setups that users really have, and the messages when that fails.

use std::io::{BufRead, BufReader};
use std::net::TcpListener;
use std::sync::mpsc;
use std::time::Duration;

use serde_json::json;

use crate::support::running::Running;
use crate::support::{Record, Sandbox, lines, service, wait_for};

/// The download goes to a local proxy, which never answers.
#[test]
fn motherduck_gets_as_far_as_its_download_with_no_home() {
    let proxy = TcpListener::bind("127.0.0.1:0").unwrap();
    let sandbox = Sandbox::new().with("HTTP_PROXY", &proxy.local_addr().unwrap().to_string());
    let (sender, requests) = mpsc::channel();
    std::thread::spawn(move || {
        let (stream, _) = proxy.accept().unwrap();
        sender.send(BufReader::new(stream).lines().next().unwrap().unwrap())
    });
    let mut command = sandbox.command(Sandbox::CLI);
    command.env_remove("HOME").env("TMPDIR", sandbox.path("")).env("DYNAMERGE_SECRET", "token");
    let mut process = command.args(["status", "--to", "md:db"]).spawn().unwrap();
    let request =
        wait_for("the download", || match requests.recv_timeout(Duration::from_millis(50)) {
            Ok(request) => Some(request),
            Err(_) => process.try_wait().unwrap().map(|status| format!("it ended: {status}")),
        });
    process.kill().unwrap();
    process.wait().unwrap();
    assert!(request.contains("motherduck.duckdb_extension"), "{request}");
}

#[test]
fn an_empty_file_becomes_a_database() {
    let sandbox = Sandbox::new();
    sandbox.write(Sandbox::DATABASE, "");
    sandbox.run(&["status"]).exits(0).logs(&["no targets"]);
    let start = |id| {
        sandbox.write(id, lines(&[Record::put(id, 1)]));
        Running::start(&sandbox, &["apply", id])
    };
    for writer in ["a", "b", "c"].map(start) {
        writer.finish().exits(0);
    }
    assert_eq!(sandbox.column("Items", "id"), json!(["a", "b", "c"]));
}

#[test]
fn two_slashes_start_a_relative_path() {
    let sandbox = Sandbox::new().with("DYNAMERGE_DESTINATION", "duckdb://relative.duckdb");
    sandbox.apply(&[Record::put("a", 1)]).exits(0);
    assert!(sandbox.path("relative.duckdb").is_file());
    let absolute = format!("duckdb://{}", sandbox.path("relative.duckdb").display());
    sandbox.run(&["show", "Items", "--to", &absolute]).exits(0).prints(&["1 row"]);
}

#[test]
fn a_mistyped_url_does_not_become_the_name_of_a_file() {
    for url in ["duckdb:a.duckdb&schema=raw", "duckdb:\"a.duckdb\"", "duckdb:///:memory:"] {
        Sandbox::new().run(&["status", "--to", url]).exits(2).logs(&["write duckdb:PATH"]);
    }
}

#[test]
fn a_reserved_schema_is_refused() {
    for schema in ["temp", "System", "memory", "information_schema"] {
        let sandbox =
            Sandbox::new().with("DYNAMERGE_DESTINATION", &format!("duckdb:x?schema={schema}"));
        sandbox.apply(&[Record::put("a", 1)]).exits(2).logs(&["reserves the name", schema]);
    }
}

#[test]
fn a_port_with_or_without_tls_is_named_as_the_cause() {
    let (plain, secure) =
        (service("DYNAMERGE_TEST_CLICKHOUSE"), service("DYNAMERGE_TEST_CLICKHOUSE_TLS"));
    let sandbox = Sandbox::new().with_clickhouse();
    sandbox
        .run(&["status", "--to", &plain.replace("+http", "")])
        .exits(2)
        .logs(&["does not speak TLS"]);
    let url = secure.replace("clickhouse:", "clickhouse+http:");
    sandbox.run(&["status", "--to", &url]).exits(2).logs(&["this port speaks TLS"]);
}

#[test]
fn a_missing_region_is_named_as_the_cause() {
    let sandbox = Sandbox::new().with("AWS_REGION", "");
    sandbox.run(&["backfill", "Items"]).exits(2).logs(&["no AWS region"]);
}

#[test]
fn the_vendors_own_words_go_only_to_the_file_that_is_asked_for() {
    let sandbox = Sandbox::new();
    sandbox.apply(&[Record::put("a", 1).text("v", "1")]).exits(0);
    sandbox.database().execute_batch("ALTER TABLE items ALTER v TYPE INTEGER").unwrap();
    let records = lines(&[Record::put("b", 2).text("v", "hunter2")]);
    let run = sandbox.run_with_input(&["apply", "-", "--vendor-errors", "said.txt"], records);
    assert!(!run.exits(1).stderr.contains("hunter2"));
    assert!(std::fs::read_to_string(sandbox.path("said.txt")).unwrap().contains("hunter2"));
}
