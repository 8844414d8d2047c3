//! The function's redrive of the failure bucket, which the event `{"redrive":true}` starts.

use serde_json::{Value, json};

use crate::redrive_by_apply::{assert_history_applied, failure, history, without_payload};
use crate::support::dynamodb::{LOCAL, Table, item};
use crate::support::{Answer, Bucket, Function, Record, Sandbox, assert_mentions, event, service};

const REDRIVE: &str = r#"{"redrive":true}"#;

fn with_bucket() -> (Sandbox, Bucket) {
    let bucket = Bucket::create();
    (Sandbox::new().with_aws().with("DYNAMERGE_FAILURE_BUCKET", &bucket.name), bucket)
}

/// Invokes a redrive, asserts its counts, and returns its line of metrics.
#[track_caller]
fn redrive(function: &mut Function, redriven: u64, waiting: u64) -> Value {
    let answer = json!({"batchItemFailures": [], "redriven": redriven, "waiting": waiting});
    assert_eq!(function.invoke(REDRIVE), Answer::Response(answer), "{}", function.output());
    let metrics = function.metrics().pop().unwrap();
    assert_eq!([&metrics["RedrivenBatches"], &metrics["WaitingBatches"]], [redriven, waiting]);
    metrics
}

#[test]
fn what_is_committed_is_deleted() {
    let (sandbox, bucket) = with_bucket();
    let mut function = sandbox.function();
    redrive(&mut function, 0, 0);
    assert!(!sandbox.path(Sandbox::DATABASE).exists(), "an empty bucket woke the warehouse");
    history().into_iter().for_each(|(name, object)| bucket.put(&name, object));
    redrive(&mut function, 30, 0);
    assert_eq!(bucket.keys(), [""; 0]);
    assert_history_applied(&sandbox);
}

#[test]
fn while_the_warehouse_is_down_everything_waits() {
    let (sandbox, bucket) = with_bucket();
    history().into_iter().for_each(|(name, object)| bucket.put(&name, object));
    let (mut function, lock) = (sandbox.function(), sandbox.database());
    redrive(&mut function, 0, 30);
    assert_eq!(bucket.keys().len(), 30);
    drop(lock);
    redrive(&mut function, 30, 0);
    assert_history_applied(&sandbox);
}

#[test]
fn only_a_bad_record_stays_and_it_holds_up_nothing() {
    let (sandbox, bucket) = with_bucket();
    let batch = [Record::put("a", 1), Record::bad("hunter2", 2), Record::put("c", 3)];
    bucket.put("aws/lambda/m/s/1", failure(event(&batch)));
    bucket.put("aws/lambda/m/s/2", failure(event(&[Record::put("d", 4)])));
    let mut function = sandbox.function();
    redrive(&mut function, 1, 1);
    redrive(&mut function, 0, 1);
    assert_mentions(&function.output(), &["aws/lambda/m/s/1"]);
    assert!(!function.output().contains("hunter2"));
    assert_eq!(sandbox.column("Items", "id"), json!(["a", "c", "d"]));
    sandbox.run(&["apply", &bucket.url(""), "--json"]).exits(1).counts(0, 0, 1);
}

#[test]
fn a_table_that_is_refused_holds_up_no_other() {
    let (sandbox, bucket) = with_bucket();
    let sandbox = sandbox.with("DYNAMERGE_CONFIG", "[tables.Items] # the other has no section\n");
    for n in 1..4 {
        bucket.put(
            &format!("aws/lambda/1/s/{n}"),
            failure(event(&[Record::put("a", n).table("Other")])),
        );
        bucket
            .put(&format!("aws/lambda/2/s/{n}"), failure(event(&[Record::put(&n.to_string(), n)])));
    }
    redrive(&mut sandbox.function(), 3, 3);
    assert!(bucket.keys().iter().all(|key| key.starts_with("aws/lambda/1/")));
    assert_eq!(sandbox.column("Items", "id"), json!(["1", "2", "3"]));
}

#[test]
fn what_cannot_be_read_whole_is_never_deleted() {
    let (sandbox, bucket) = with_bucket();
    let whole = event(&[Record::put("a", 1), Record::put("b", 2)]).to_string();
    let objects = [
        "",
        "notes",
        r#"{"a":1}"#,
        &whole[..whole.len() - 40],
        &format!("{whole}{{}}"),
        &failure(whole[..50].into()),
    ];
    objects.iter().enumerate().for_each(|(n, object)| bucket.put(&n.to_string(), *object));
    redrive(&mut sandbox.function(), 0, 6);
    assert_eq!(bucket.keys().len(), 6);
}

#[test]
fn a_gap_makes_a_backfill_due_and_waits_for_it() {
    let ((sandbox, bucket), table) = (with_bucket(), Table::create(LOCAL));
    let sandbox = sandbox.with("AWS_ENDPOINT_URL_DYNAMODB", &service(LOCAL));
    table.put(item("a", "lost"));
    let stream = table.call("DescribeTable", json!({}))["Table"]["LatestStreamArn"].clone();
    let gap = |minutes_ago: i64| {
        let mut object = without_payload();
        let time = jiff::Timestamp::now() - jiff::SignedDuration::from_mins(minutes_ago);
        object["DDBStreamBatchInfo"]["streamArn"] = stream.clone();
        object["DDBStreamBatchInfo"]["approximateArrivalOfLastRecord"] = time.to_string().into();
        object.to_string()
    };
    let note = || sandbox.run(&["status", "--json"]).exits(0).json()[0]["note"].clone();
    sandbox.run(&["backfill", &table.name, "--no-sweep"]).exits(0);
    bucket.put("old", gap(60));
    let mut function = sandbox.function();
    assert_eq!(redrive(&mut function, 0, 1)["BackfillDue"], 1);
    assert_eq!(note(), "backfill due");
    sandbox.run(&["backfill", &table.name]).exits(0);
    assert_eq!(redrive(&mut function, 1, 0)["BackfillDue"], 0);
    assert_eq!(note(), Value::Null);
    // A snapshot from before the lost records does not cover them.
    bucket.put("new", gap(0));
    assert_eq!(redrive(&mut function, 0, 1)["BackfillDue"], 1);
    assert_eq!(note(), "backfill due");
}

#[test]
fn a_missing_or_wrong_bucket_is_named() {
    assert_mentions(
        &Sandbox::new().function().invoke(REDRIVE).error(),
        &["DYNAMERGE_FAILURE_BUCKET is not set"],
    );
    let named = |name| Sandbox::new().with_aws().with("DYNAMERGE_FAILURE_BUCKET", name);
    named("s3://failures").function().failed_start().exits(2).logs(&["a bucket's name"]);
    named("b")
        .with("DYNAMERGE_FAILURE_RETENTION_DAYS", "30d")
        .function()
        .failed_start()
        .exits(2)
        .logs(&["whole number of days"]);
    let sandbox = named("never-created");
    let mut function = sandbox.function();
    assert_mentions(&function.invoke(REDRIVE).error(), &["s3:ListBucket"]);
    assert_eq!(function.metrics(), [Value::Null; 0], "a metric would quiet the alarm");
}

#[test]
fn on_a_shared_kinesis_stream_a_failing_table_holds_up_no_other() {
    let (sandbox, bucket) = with_bucket();
    sandbox.database().execute_batch("CREATE TABLE refused (theirs TEXT)").unwrap();
    let through_kinesis = |table: &str, id: u8| {
        let change = json!({"tableName": table, "eventName": "INSERT", "dynamodb": {
            "ApproximateCreationDateTime": 1_700_000_000_000_001_u64, "Keys": {"id": {"S": id.to_string()}}, "NewImage": {"id": {"S": id.to_string()}},
        }});
        json!({"kinesis": {"data": crate::support::values::b(change.to_string().as_bytes())["B"]}})
    };
    for id in 0..6 {
        let records =
            json!({"Records": [through_kinesis("Refused", id), through_kinesis("Items", id)]});
        bucket.put(&format!("aws/lambda/shared/shard/{id}"), failure(records));
    }
    redrive(&mut sandbox.function(), 0, 6);
    assert_eq!(sandbox.rows("Items").len(), 6);
}
