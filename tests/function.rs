//! The function, through Lambda's Runtime API.

use std::fs;
use std::time::Duration;

use serde_json::{Value, json};

use crate::support::{
    Answer, EVENTS, Function, Record, Run, Sandbox, TIME, assert_mentions, event, json_lines,
    wait_for,
};

#[test]
fn a_clean_batch_is_committed_before_it_is_acknowledged() {
    let sandbox = Sandbox::new();
    let mut function = sandbox.function();
    let first = [Record::put("a", 1).text("plan", "free"), Record::put("b", 2)];
    assert_eq!(function.invoke(event(&first)), Answer::committed());
    let upgrade = Record::put("a", 3).text("plan", "pro").set("/eventName", "MODIFY");
    assert_eq!(function.invoke(event(&[upgrade, Record::remove("b", 4)])), Answer::committed());
    assert_eq!(function.invoke(event(&first)), Answer::committed());
    // This kills the function with no chance to clean up, as Lambda does.
    drop(function);
    assert_eq!(sandbox.column("Items", "plan"), json!(["pro"]));
}

#[test]
fn the_first_bad_record_is_named_exactly_and_its_neighbours_are_applied() {
    let sequence = "0009007199254740993000000000000000000001";
    let records = [
        Record::put("a", 1),
        Record::bad("b", 2).set("/dynamodb/SequenceNumber", sequence),
        Record::put("c", 3),
        Record::bad("d", 4),
        Record::put("e", 5),
    ];
    // EventBridge Pipes sends a bare array, and identifies its records by `eventID`.
    for (payload, name) in [(event(&records), sequence), (json!(records), "event-2")] {
        let sandbox = Sandbox::new();
        assert_eq!(sandbox.function().invoke(payload), Answer::failed_at(name));
        assert_eq!(sandbox.column("Items", "id"), json!(["a", "c", "e"]));
    }
}

#[test]
fn a_bad_record_that_cannot_be_named_fails_the_invocation() {
    let sandbox = Sandbox::new();
    let mut function = sandbox.function();
    let nameless = Record::put("b", 2).without("/dynamodb/SequenceNumber");
    // Naming the later failure would acknowledge the earlier one.
    let answer = function.invoke(event(&[Record::put("a", 1), nameless, Record::bad("c", 3)]));
    assert_mentions(&answer.error(), &["record 2", "SequenceNumber"]);
    let answer = function.invoke(json!([Record::bad("b", 2).without("/eventID")]));
    assert_mentions(&answer.error(), &["record 1", "has no identifier"]);
}

#[test]
fn a_file_locked_until_the_deadline_fails_the_batch_and_the_retry_succeeds() {
    let sandbox = Sandbox::new();
    let lock = sandbox.database();
    let mut function = sandbox.function();
    let batch = event(&[Record::put("a", 1), Record::put("b", 2)]);
    assert_eq!(function.invoke_within(Duration::from_secs(2), &batch), Answer::failed_at("1"));
    assert_eq!(function.metrics()[0]["FailedRecords"], 2);
    drop(lock);
    assert_eq!(function.invoke(&batch), Answer::committed());
    drop(function);
    assert_eq!(sandbox.column("Items", "id"), json!(["a", "b"]));
}

#[test]
fn a_lock_that_ends_before_the_deadline_is_waited_out() {
    let sandbox = Sandbox::new();
    let lock = sandbox.database();
    let mut function = sandbox.function();
    let logs = function.log_file();
    std::thread::scope(|scope| {
        let answer = scope.spawn(|| function.invoke(event(&[Record::put("a", 1)])));
        wait_for("a retry", || fs::read_to_string(&logs).unwrap().find("locked"));
        drop(lock);
        assert_eq!(answer.join().unwrap(), Answer::committed());
    });
    assert!(function.metrics()[0]["Retries"].as_u64().unwrap() > 0);
}

#[test]
fn a_deadline_in_the_past_acknowledges_nothing() {
    let sandbox = Sandbox::new();
    let past = || u128::from(TIME) * 1000;
    let answer = sandbox.function().invoke_until(past, event(&[Record::put("a", 1)]));
    assert_eq!(answer, Answer::failed_at("1"));
}

#[test]
fn the_deadline_of_cargo_lambda_watch_is_read_as_a_duration() {
    let sandbox = Sandbox::new();
    let answer = sandbox.function().invoke_until(|| 600_000, event(&[Record::put("a", 1)]));
    assert_eq!(answer, Answer::committed());
}

#[test]
fn a_keys_only_stream_is_refused_with_the_fix() {
    let sandbox = Sandbox::new();
    let mut function = sandbox.function();
    let record = Record::put("a", 1)
        .without("/dynamodb/NewImage")
        .set("/dynamodb/StreamViewType", "KEYS_ONLY");
    assert_eq!(function.invoke(event(&[record])), Answer::failed_at("1"));
    assert_mentions(&function.output(), &["KEYS_ONLY", "NEW_AND_OLD_IMAGES"]);
}

#[test]
fn other_events_fail_the_invocation_and_the_function_lives_on() {
    let sandbox = Sandbox::new();
    let mut function = sandbox.function();
    for (other, cause) in [
        (json!({"httpMethod": "GET"}), "not a DynamoDB Streams event"),
        (json!({"merge": false}), "not a DynamoDB Streams event"),
        (json!("hello"), "not a DynamoDB Streams event"),
        (json!(null), "not a DynamoDB Streams event"),
        (json!({"Records": [{"eventSource": "aws:sqs", "body": "x"}]}), "not a DynamoDB Streams"),
    ] {
        assert_mentions(&function.invoke(other).error(), &[cause]);
    }
    assert_eq!(function.invoke(event(&[])), Answer::committed());
    assert_eq!(function.invoke(event(&[Record::put("a", 1)])), Answer::committed());
}

#[test]
fn one_batch_may_hold_several_tables_and_one_may_fail_alone() {
    let sandbox = Sandbox::new();
    sandbox.database().execute_batch("CREATE TABLE taken (x INTEGER)").unwrap();
    let records = [
        Record::put("a", 1).table("Users"),
        Record::put("b", 2).table("Orders"),
        Record::put("c", 3).table("Taken"),
        Record::bad("d", 4).table("Users"),
        Record::put("e", 5).table("Users"),
    ];
    assert_eq!(sandbox.function().invoke(event(&records)), Answer::failed_at("3"));
    assert_eq!(sandbox.column("Users", "id"), json!(["a", "e"]));
    assert_eq!(sandbox.column("Orders", "id"), json!(["b"]));
}

#[test]
fn logs_are_json_and_name_the_request_the_table_and_the_record() {
    let sandbox = Sandbox::new();
    let mut function = sandbox.function();
    function.invoke(event(&[Record::put("a", 1), Record::bad("b", 2)]));
    let logs = function.logs();
    let done = logs.iter().find(|line| line["message"] == "batch done").unwrap();
    assert_eq!(json!([done["level"], done["table"], done["changed"]]), json!(["INFO", "Items", 1]));
    let failure = logs.iter().find(|line| line["level"] == "ERROR").unwrap();
    assert_eq!(failure["record"], "2");
    assert_mentions(failure["message"].as_str().unwrap(), &["price"]);
    for line in [done, failure] {
        assert_eq!(line["span"]["request_id"], "request-1");
    }
}

#[test]
fn metrics_are_embedded_for_each_table() {
    let sandbox = Sandbox::new();
    let mut function = sandbox.function();
    function.invoke(event(&[
        Record::put("a", 1),
        Record::put("a", 2).with("price", json!({"N": "1"})),
        Record::put("b", 3).text("price", "free"),
        Record::put("c", 4).table("Other"),
        Record::bad("d", 5),
    ]));
    let lines = function.metrics();
    let of = |table: Value| lines.iter().find(|line| line["Table"] == table).unwrap();
    let items = of(json!("Items"));
    let names = ["Records", "RowsChanged", "StaleChanges", "RescuedValues", "Retries"];
    assert_eq!(json!(names.map(|name| &items[name])), json!([3, 2, 1, 1, 0]));
    let lag = items["LagSeconds"].as_u64().unwrap();
    assert!((items["_aws"]["Timestamp"].as_u64().unwrap() / 1000).abs_diff(TIME + lag) < 60);
    assert_eq!(of(json!("Other"))["Records"], 1);
    assert_eq!(lines.iter().map(|line| line["FailedRecords"].as_u64().unwrap()).sum::<u64>(), 1);

    // CloudWatch silently drops a line that lacks anything its directive names.
    let members = |array: &Value| array.as_array().unwrap().clone();
    for line in &lines {
        let directive = &line["_aws"]["CloudWatchMetrics"][0];
        assert_eq!(directive["Namespace"], "dynamerge");
        assert_eq!(line["FunctionName"], Function::NAME);
        for dimension in members(&directive["Dimensions"]).iter().flat_map(members) {
            assert!(line[dimension.as_str().unwrap()].is_string(), "{dimension} in {line}");
        }
        for metric in members(&directive["Metrics"]) {
            assert!(line[metric["Name"].as_str().unwrap()].is_number(), "{metric} in {line}");
        }
    }
}

#[test]
fn an_idle_function_lets_go_of_the_file_and_takes_it_again() {
    let sandbox = Sandbox::new();
    let mut function = sandbox.function();
    assert_eq!(function.invoke(event(&[Record::put("a", 1)])), Answer::committed());
    sandbox.apply(&[Record::put("b", 2).text("added", "elsewhere")]).exits(0);
    // The warm function's cached layout lacks the new column, and the function must still set it to NULL.
    assert_eq!(function.invoke(event(&[Record::put("b", 3)])), Answer::committed());
    assert_eq!(sandbox.column("Items", "added"), json!([null, null]));
}

#[test]
fn a_wrong_setting_fails_at_start_up_and_is_named() {
    let arn = "arn:aws:secretsmanager:us-east-1:123456789012:secret:key";
    let cases: [(&[(&str, &str)], &str); 11] = [
        (&[("DYNAMERGE_DESTINATION", "")], "not set"),
        (&[("DYNAMERGE_DESTINATION", "hunter2")], "must be one of"),
        (&[("DYNAMERGE_DESTINATION", "duckdb:")], "path"),
        (&[("DYNAMERGE_DESTINATION", "duckdb:x?password=hunter2")], "unknown option"),
        (&[("DYNAMERGE_CONFIG", "missing.toml")], "missing.toml"),
        (&[("DYNAMERGE_CONFIG", "[tables.Items]\nexlude = []")], "line 2"),
        (&[("DYNAMERGE_SECRET_ARN", "hunter2")], "not the ARN"),
        (&[("DYNAMERGE_SECRET_ARN", arn), ("DYNAMERGE_SECRET", "hunter2")], "both"),
        (&[("DYNAMERGE_HASH_KEY_ARN", "hunter2")], "not the ARN"),
        (&[("DYNAMERGE_HASH_KEY_ARN", arn), ("DYNAMERGE_HASH_KEY", "hunter2")], "both"),
        (&[("DYNAMERGE_HASH_KEY", ""), ("DYNAMERGE_CONFIG", "tables.T.hash = ['a']")], "hash"),
    ];
    for (variables, cause) in cases {
        let set = |sandbox: Sandbox, (name, value): &(&str, &str)| sandbox.with(name, value);
        let sandbox = variables.iter().fold(Sandbox::new(), set);
        let run = sandbox.function().failed_start();
        run.exits(2).logs(&[variables[0].0, cause]);
        assert_eq!(json_lines(&run.stderr).last().unwrap()["level"], "ERROR");
        assert!(!run.stderr.contains("hunter2"), "{}", run.stderr);
    }
}

#[test]
fn outside_lambda_the_function_says_what_to_use() {
    let output = Sandbox::new().command(Function::PROGRAM).output().unwrap();
    Run::from(output).exits(2).logs(&["AWS_LAMBDA_RUNTIME_API", "dynamerge apply"]);
}

/// An independent parser guards against samples that only dynamerge would accept.
#[test]
fn the_samples_are_events_that_aws_lambda_events_reads_and_the_function_takes() {
    let sandbox = Sandbox::new();
    let mut function = sandbox.function();
    let mut paths: Vec<_> =
        fs::read_dir(EVENTS).unwrap().map(|file| file.unwrap().path()).collect();
    paths.sort();
    assert!(paths.len() >= 8);
    for path in paths {
        let json = fs::read_to_string(&path).unwrap();
        let typed: aws_lambda_events::dynamodb::Event = serde_json::from_str(&json)
            .unwrap_or_else(|error| panic!("{}: {error}", path.display()));
        for record in &typed.records {
            assert!(record.change.approximate_creation_date_time.timestamp() > 0);
        }
        let expected = if path.ends_with("08-one-bad-record.json") {
            Answer::failed_at(typed.records[1].change.sequence_number.as_deref().unwrap())
        } else {
            Answer::committed()
        };
        assert_eq!(function.invoke(json), expected, "{}", path.display());
    }
    drop(function);
    assert_eq!(sandbox.column("Accounts", "plan"), json!(["pro"]));
}

#[test]
fn with_a_tumbling_window_the_answer_has_a_state() {
    let sandbox = Sandbox::new();
    let mut function = sandbox.function();
    let window = json!({"start": "2026-01-01T00:00:00Z", "end": "2026-01-01T00:01:00Z"});
    let batch = json!({"Records": [Record::bad("a", 1)], "window": window, "state": {}});
    let failed = json!({"batchItemFailures": [{"itemIdentifier": "1"}], "state": {}});
    assert_eq!(function.invoke(batch), Answer::Response(failed));
    let last = json!({"window": window, "isFinalInvokeForWindow": true});
    assert_eq!(
        function.invoke(last),
        Answer::Response(json!({"batchItemFailures": [], "state": {}}))
    );
}
