//! Transient faults on a real PostgreSQL server.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::support::dynamodb::unique_name;
use crate::support::postgres::{SERVER, Session, url_of};
use crate::support::proxy::{Passage, proxied};
use crate::support::running::Running;
use crate::support::{Record, Sandbox, lines, service, wait_for};

fn loaded() -> (Sandbox, Session, String) {
    let (sandbox, session) = Sandbox::new().in_new_schema();
    sandbox.apply(&[Record::put("a", 1)]).counts(1, 0, 0);
    let schema = session.sql("SELECT current_schema").remove(0);
    (sandbox, session, schema)
}

fn start_applying(sandbox: &Sandbox, record: Record, flags: &[&str]) -> Running {
    sandbox.write("batch.jsonl", lines(&[record]));
    Running::start(sandbox, &[&["apply", "batch.jsonl"], flags].concat())
}

fn wait_until_blocking(session: &Session) {
    let waiters = "SELECT pid FROM pg_locks WHERE NOT granted AND pg_backend_pid() = ANY (pg_blocking_pids(pid))";
    wait_for("the writer to wait for a lock", || session.sql(waiters).pop());
}

#[test]
fn a_writer_that_meets_a_replica_connects_again() {
    let (sandbox, _, schema) = loaded();
    let standby = service("DYNAMERGE_TEST_POSTGRES_STANDBY_PORT").parse().unwrap();
    let has_failed_over = Arc::new(AtomicBool::new(false));
    let is_over = has_failed_over.clone();
    let port = move |primary| if is_over.load(Ordering::Relaxed) { primary } else { standby };
    let url = proxied(&format!("{}?schema={schema}", service(SERVER)), port, |_| Passage::Whole);
    let mut writer = start_applying(&sandbox, Record::put("b", 2), &["--to", &url]);
    writer.wait_for_log("read-only");
    has_failed_over.store(true, Ordering::Relaxed);
    writer.finish().exits(0);
    assert_eq!(sandbox.rows("Items").len(), 2);
}

#[test]
fn too_many_connections_are_waited_out() {
    let ((sandbox, session, schema), user) = (loaded(), unique_name());
    let password = service("DYNAMERGE_TEST_POSTGRES_SECRET");
    session.sql(&format!(
        "CREATE USER {user} PASSWORD '{password}' CONNECTION LIMIT 1 IN ROLE tester"
    ));
    let holder = Session::open(&url_of(&user));
    let mut writer = start_applying(
        &sandbox,
        Record::put("b", 2),
        &["--to", &format!("{}?schema={schema}", url_of(&user))],
    );
    writer.wait_for_log("too many connections");
    drop(holder);
    writer.finish().exits(0);
}

#[test]
fn the_loser_of_a_deadlock_tries_again() {
    let (sandbox, session, _) = loaded();
    session.sql("BEGIN; SET LOCAL deadlock_timeout = '1h'; SELECT FROM items FOR UPDATE");
    let writer = start_applying(&sandbox, Record::remove("a", 2), &["--vendor-errors", "errors"]);
    wait_until_blocking(&session);
    session.sql("SELECT FROM _skippr_state_items FOR UPDATE; COMMIT");
    writer.finish().exits(0);
    assert!(sandbox.rows("Items").is_empty());
    // The server checks for a deadlock once, after a second. If that was too early, the lock timeout ends the wait.
    let errors = std::fs::read_to_string(sandbox.path("errors")).unwrap();
    assert!(errors.contains("40P01") || errors.contains("55P03"), "{errors}");
}

#[test]
fn a_new_column_that_waits_for_one_reader_lets_the_others_by() {
    let (sandbox, session, schema) = loaded();
    session.sql("BEGIN; SELECT FROM items");
    let writer = start_applying(&sandbox, Record::put("b", 2).text("added", "x"), &[]);
    wait_until_blocking(&session);
    let read = format!("SET lock_timeout = '50s'; SELECT id FROM {schema}.items");
    assert_eq!(Session::open(&url_of("admin")).sql(&read), ["a"]);
    session.sql("COMMIT");
    writer.finish().exits(0);
}

#[test]
fn a_writer_that_is_frozen_while_it_sends_holds_no_lock() {
    for freeze_at in ["its rows", "_skippr_judged"] {
        let (sandbox, session, schema) = loaded();
        let has_frozen = Arc::new(AtomicBool::new(false));
        let frozen = has_frozen.clone();
        let decide = move |bytes: &[u8]| {
            let freezes = String::from_utf8_lossy(bytes).contains(freeze_at);
            frozen.fetch_or(freezes, Ordering::Relaxed);
            if freezes { Passage::Frozen } else { Passage::Whole }
        };
        let url = proxied(
            &format!("{}?schema={schema}&sslmode=disable", service(SERVER)),
            |port| port,
            decide,
        );
        let _writer = start_applying(&sandbox, Record::put("its rows", 2), &["--to", &url]);
        wait_for("the writer to freeze", || has_frozen.load(Ordering::Relaxed).then_some(()));
        session
            .sql("BEGIN; LOCK items, _skippr_state_items, _skippr_tombstones_items NOWAIT; COMMIT");
    }
}

#[test]
fn the_server_ends_a_statement_at_the_functions_deadline() {
    let (sandbox, session, _) = loaded();
    session.sql(
        "CREATE FUNCTION slow() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_sleep(1000); RETURN NEW; END';
        CREATE TRIGGER slow BEFORE INSERT ON items FOR EACH ROW EXECUTE FUNCTION slow()",
    );
    let (mut function, event) = (sandbox.function(), crate::support::event(&[Record::put("b", 2)]));
    let answer = function.invoke_within(std::time::Duration::from_secs(5), event);
    assert_ne!(answer, crate::support::Answer::committed());
    session.sql("SET lock_timeout = '100s'; SELECT FROM _skippr_state_items FOR UPDATE");
}
