//! `dynamerge apply` on the objects that Lambda writes to its on-failure bucket.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use serde_json::{Value, json};

use crate::support::{Bucket, Record, Sandbox, event};

const OBJECTS: u64 = 30;

pub fn without_payload() -> Value {
    json!({
        "requestContext": {"requestId": "r", "condition": "RetryAttemptsExhausted"},
        "responseContext": {"statusCode": 200, "functionError": "Unhandled"},
        "version": "1.0",
        "DDBStreamBatchInfo": {
            "shardId": "shardId-007",
            "startSequenceNumber": "8100",
            "endSequenceNumber": "8900",
            "streamArn": Record::put("a", 1).0["eventSourceARN"],
        },
    })
}

const GAP: &[&str] = &["8100 to 8900", "shardId-007", "table/Items", "backfill"];

pub fn failure(payload: Value) -> String {
    let mut object = without_payload();
    object["payload"] = payload;
    object.to_string()
}

/// Returns failure objects in which each batch rewrites `last`, adds an item and removes the one added before.
/// Like Lambda's, their names have no suffix. The names do not sort in the order of the batches.
pub fn history() -> Vec<(String, String)> {
    let object = |n: u64| {
        let event = event(&[
            Record::put("last", 10 * n).text("batch", &n.to_string()),
            Record::put(&format!("item-{n}"), 10 * n + 1).text("batch", &n.to_string()),
            Record::remove(&format!("item-{}", n - 1), 10 * n + 2),
        ]);
        let payload = if n.is_multiple_of(2) { event } else { event.to_string().into() };
        let name = format!("aws/lambda/shardId-007/{}/T10.00.{:02}-id", n % 3, n * 7 % OBJECTS);
        (name, failure(payload))
    };
    (1..=OBJECTS).map(object).collect()
}

pub fn assert_history_applied(sandbox: &Sandbox) {
    assert_eq!(sandbox.column("Items", "id"), json!(["item-30", "last"]));
    assert_eq!(sandbox.column("Items", "batch"), json!(["30", "30"]));
}

#[test]
fn a_folder_of_failure_objects_is_redriven_in_any_order_and_again() {
    let sandbox = Sandbox::new();
    history().iter().for_each(|(name, object)| sandbox.write(name, object));
    for day in [2, 0, 1] {
        sandbox.run(&["apply", &format!("aws/lambda/shardId-007/{day}")]).exits(0);
    }
    assert_history_applied(&sandbox);
    sandbox.run(&["apply", "aws", "--json"]).exits(0).counts(0, 3 * OBJECTS, 0);
}

#[test]
fn an_object_without_records_exits_1_and_names_the_gap() {
    let sandbox = Sandbox::new();
    sandbox.write("failed/whole", failure(event(&[Record::put("a", 1)])));
    let empty = [json!(null), json!(""), json!({}), event(&[])].map(failure);
    for object in empty.into_iter().chain([without_payload().to_string()]) {
        sandbox.write("failed/empty", object);
        sandbox.run(&["apply", "failed"]).exits(1).logs(&["failed/empty"]).logs(GAP);
    }
    assert_eq!(sandbox.column("Items", "id"), json!(["a"]));
}

#[test]
fn a_payload_that_is_cut_short_is_reported() {
    let sandbox = Sandbox::new();
    sandbox.write("failed/cut", failure(event(&[Record::put("a", 1)]).to_string()[..50].into()));
    sandbox.run(&["apply", "failed"]).exits(1).logs(&["failed/cut", "payload"]);
}

#[test]
fn an_s3_prefix_is_redriven_and_nothing_outside_it() {
    let (sandbox, bucket) = (Sandbox::new().with_aws(), Bucket::create());
    history().into_iter().for_each(|(name, object)| bucket.put(&name, object));
    bucket.put("aws/lambda/", "");
    bucket.put("elsewhere", failure(event(&[Record::put("outside", 1)])));
    sandbox.run(&["apply", &bucket.url("aws/lambda/"), "--json"]).exits(0).prints(&["\"read\":90"]);
    assert_history_applied(&sandbox);
    sandbox.run(&["apply", &bucket.url(""), "--json"]).exits(0).counts(1, 3 * OBJECTS, 0);
}

#[test]
fn the_key_of_one_s3_object_is_not_taken_for_a_prefix() {
    let (sandbox, bucket) = (Sandbox::new().with_aws(), Bucket::create());
    bucket.put("a batch+1", failure(event(&[Record::put("a", 1)])));
    bucket.put("a batch+10", failure(event(&[Record::put("b", 2)])));
    sandbox.run(&["apply", &bucket.url("a batch+1"), "--json"]).exits(0).counts(1, 0, 0);
}

#[test]
fn a_gap_in_s3_is_named_and_the_other_objects_are_applied() {
    let (sandbox, bucket) = (Sandbox::new().with_aws(), Bucket::create());
    bucket.put("1", without_payload().to_string());
    bucket.put("2", failure(event(&[Record::put("a", 1)])));
    let run = sandbox.run(&["apply", &bucket.url(""), "--json"]);
    run.exits(1).counts(1, 0, 0).logs(&[&bucket.url("1")]).logs(GAP);
}

#[test]
fn an_empty_prefix_says_so_and_a_missing_bucket_is_an_error() {
    let (sandbox, bucket) = (Sandbox::new().with_aws(), Bucket::create());
    sandbox.run(&["apply", &bucket.url("nothing/")]).exits(0).logs(&["holds no files"]);
    sandbox
        .run(&["apply", "s3://never-created/"])
        .exits(1)
        .logs(&["never-created", "NoSuchBucket"]);
}

#[test]
fn a_refusal_by_s3_names_the_action() {
    Sandbox::new().run(&["apply", "s3://private/"]).exits(1).logs(&["s3:ListBucket"]);
}

/// Starts a fake S3 with one object, and returns its URL. It closes the connection after 1,000 bytes of each body.
fn breaking_bucket(object: String) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let lines = BufReader::new(&stream).lines().map(Result::unwrap);
            let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            let start = head.iter().find_map(|line| {
                line.strip_prefix("range: bytes=")?.strip_suffix('-')?.parse().ok()
            });
            assert!(start.is_none() || head.contains(&"if-match: \"v1\"".to_owned()));
            let (length, listing) = (
                object.len(),
                "<ListBucketResult><Contents><Key>k</Key></Contents></ListBucketResult>",
            );
            let (status, body) = match start {
                _ if head[0].contains("list-type") => ("200 OK".to_owned(), listing),
                None => ("200 OK".to_owned(), &object[..]),
                Some(start) => (
                    format!("206 Partial\r\nContent-Range: bytes {start}-{}/{length}", length - 1),
                    &object[start..],
                ),
            };
            let (whole, sent) = (body.len(), &body[..body.len().min(1000)]);
            write!(stream, "HTTP/1.1 {status}\r\nETag: \"v1\"\r\nConnection: close\r\nContent-Length: {whole}\r\n\r\n{sent}").unwrap();
        }
    });
    address
}

#[test]
fn a_download_that_breaks_is_resumed() {
    let records: Vec<_> =
        (1..=30).map(|sequence| Record::put(&sequence.to_string(), sequence)).collect();
    let sandbox =
        Sandbox::new().with("AWS_ENDPOINT_URL", &breaking_bucket(crate::support::lines(&records)));
    sandbox.run(&["apply", "s3://bucket/k", "--json"]).exits(0).counts(30, 0, 0);
}
