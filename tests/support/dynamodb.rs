//! Tables in an emulator of DynamoDB.

use std::sync::LazyLock;

use serde_json::{Value, json};
use tokio::runtime::Runtime;

use super::aws::{CREDENTIAL, REGION};
use super::{Run, Sandbox, service};

pub const MOTO: &str = "DYNAMERGE_TEST_AWS";
pub const LOCAL: &str = "DYNAMERGE_TEST_DYNAMODB_LOCAL";

pub static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());

/// Calls an emulator, which takes the service from the signature's scope and checks nothing else.
#[track_caller]
pub fn call(url: &str, service: &str, target: &str, body: &Value) -> Value {
    static CLIENT: LazyLock<reqwest::Client> =
        LazyLock::new(|| reqwest::Client::builder().no_proxy().build().unwrap());
    let scope = format!("{CREDENTIAL}/20240101/{REGION}/{service}/aws4_request");
    let signature = format!("AWS4-HMAC-SHA256 Credential={scope}, SignedHeaders=host, Signature=0");
    let request =
        CLIENT.post(url).header("authorization", signature).header("x-amz-target", target);
    let request =
        request.header("content-type", "application/x-amz-json-1.0").body(body.to_string());
    let (status, text) = RUNTIME.block_on(async {
        let reply = request.send().await.expect("the emulator answers; run `make services`");
        (reply.status(), reply.text().await.unwrap())
    });
    assert!(status.is_success(), "{target}: {text}");
    serde_json::from_str(&text).unwrap()
}

/// Returns a name that no other test has.
pub fn unique_name() -> String {
    format!("t{:016x}", fastrand::u64(..))
}

/// Returns an item with the key `id` and the attribute `note`.
pub fn item(id: &str, note: &str) -> Value {
    json!({"id": {"S": id}, "note": {"S": note}})
}

pub struct Table {
    pub name: String,
    endpoint: String,
}

impl Table {
    /// Creates a table whose key is the string `id`, with a stream of both images.
    pub fn create(emulator: &str) -> Self {
        Self::with_keys(emulator, &[("id", "S")])
    }

    pub fn with_keys(emulator: &str, keys: &[(&str, &str)]) -> Self {
        Self::named(emulator, unique_name(), keys)
    }

    pub fn named(emulator: &str, name: String, keys: &[(&str, &str)]) -> Self {
        let table = Self { name, endpoint: service(emulator) };
        let role = |((name, _), role): (&(&str, &str), &str)| json!({"AttributeName": name, "KeyType": role});
        let define =
            |(name, kind): &(&str, &str)| json!({"AttributeName": name, "AttributeType": kind});
        let definition = json!({
            "KeySchema": keys.iter().zip(["HASH", "RANGE"]).map(role).collect::<Value>(),
            "AttributeDefinitions": keys.iter().map(define).collect::<Value>(),
            "BillingMode": "PAY_PER_REQUEST",
            "StreamSpecification": {"StreamEnabled": true, "StreamViewType": "NEW_AND_OLD_IMAGES"},
        });
        table.call("CreateTable", definition);
        table
    }

    /// Creates tables named `PREFIX-NAME`, each with one item whose `note` is NAME. Also returns their pattern.
    pub fn family<const N: usize>(emulator: &str, names: [&str; N]) -> (String, [Self; N]) {
        let prefix = unique_name();
        let pattern = format!("{prefix}-*");
        let tables = names.map(|name| Self::matching(emulator, &pattern, name));
        (pattern, tables)
    }

    pub fn matching(emulator: &str, pattern: &str, name: &str) -> Self {
        let table = Self::named(emulator, pattern.replace('*', name), &[("id", "S")]);
        table.put(item("a", name));
        table
    }

    /// Turns the stream on with this view type, or off for `None`.
    pub fn set_stream(&self, view_type: Option<&str>) {
        let stream = match view_type {
            Some(view_type) => json!({"StreamEnabled": true, "StreamViewType": view_type}),
            None => json!({"StreamEnabled": false}),
        };
        self.call("UpdateTable", json!({"StreamSpecification": stream}));
    }

    /// Sends the table's changes to a Kinesis stream, which is created if it is missing. Returns the stream's ARN.
    pub fn send_to_kinesis(&self, stream: &str, precision: &str) -> String {
        let kinesis = |operation, body| {
            call(&self.endpoint, "kinesis", &format!("Kinesis_20131202.{operation}"), &body)
        };
        if !kinesis("ListStreams", json!({})).to_string().contains(stream) {
            kinesis("CreateStream", json!({"StreamName": stream, "ShardCount": 1}));
        }
        let arn = kinesis("DescribeStream", json!({"StreamName": stream}))["StreamDescription"]["StreamARN"].take();
        let settings = json!({"ApproximateCreationDateTimePrecision": precision});
        self.call(
            "EnableKinesisStreamingDestination",
            json!({"StreamArn": arn, "EnableKinesisStreamingConfiguration": settings}),
        );
        arn.as_str().unwrap().to_owned()
    }

    pub fn call(&self, operation: &str, mut body: Value) -> Value {
        body["TableName"] = self.name.clone().into();
        call(&self.endpoint, "dynamodb", &format!("DynamoDB_20120810.{operation}"), &body)
    }

    pub fn put(&self, item: Value) {
        self.call("PutItem", json!({"Item": item}));
    }

    pub fn put_all(&self, items: impl IntoIterator<Item = Value>) {
        let puts: Vec<_> =
            items.into_iter().map(|item| json!({"PutRequest": {"Item": item}})).collect();
        for puts in puts.chunks(25) {
            let body = json!({"RequestItems": {&self.name: puts}});
            call(&self.endpoint, "dynamodb", "DynamoDB_20120810.BatchWriteItem", &body);
        }
    }

    pub fn expire_by(&self, attribute: &str) {
        self.call(
            "UpdateTimeToLive",
            json!({"TimeToLiveSpecification": {"AttributeName": attribute, "Enabled": true}}),
        );
    }

    pub fn delete(&self, id: &str) {
        self.call("DeleteItem", json!({"Key": {"id": {"S": id}}}));
    }

    pub fn sandbox(&self) -> Sandbox {
        Sandbox::new().with("AWS_ENDPOINT_URL", &self.endpoint)
    }
}

impl Sandbox {
    pub fn with_clickhouse(self) -> Self {
        self.among_others()
            .with("DYNAMERGE_DESTINATION", &service("DYNAMERGE_TEST_CLICKHOUSE"))
            .with("DYNAMERGE_SECRET", &service("DYNAMERGE_TEST_CLICKHOUSE_SECRET"))
    }

    /// Gives every table these settings.
    pub fn configured(self, settings: &str) -> Self {
        self.write("dynamerge.toml", format!("[tables.\"*\"]\n{settings}"));
        self.with("DYNAMERGE_CONFIG", "dynamerge.toml")
    }

    pub fn verify(&self, table: &str, flags: &[&str]) -> Run {
        self.run(&[&["verify", table, "--settle", "1"], flags].concat())
    }

    #[track_caller]
    pub fn assert_verified(&self, table: &str) {
        let run = self.verify(table, &[]);
        run.exits(0).prints(&["no differences"]);
        assert!(!run.stdout.contains("not judged"), "{}", run.stdout);
    }
}
