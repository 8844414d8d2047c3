//! Builds stream records as Lambda sends them.

use serde_json::{Value, json};

pub use super::values::{b, gzipped, n, s, typed};

pub const START: i64 = 1_700_000_000;

#[derive(Clone, Debug)]
pub struct Record {
    json: Value,
    stream: &'static str,
}

pub fn id(text: &str) -> Value {
    json!({"id": s(text)})
}

/// Returns a MODIFY record. `step` is both its sequence number and its time in seconds after `START`.
pub fn put(step: u32, keys: Value, attributes: Value) -> Record {
    record("MODIFY", step, keys).with_image("NewImage", attributes)
}

/// Returns a put of an item that has only its `id`.
pub fn bare(step: u32, key: &str) -> Record {
    put(step, id(key), json!({}))
}

pub fn v(text: &str) -> Value {
    json!({"v": s(text)})
}

/// Returns a put of an item that has only its `id` and the text `v`.
pub fn set(step: u32, key: &str, value: &str) -> Record {
    put(step, id(key), v(value))
}

pub fn remove(step: u32, keys: Value) -> Record {
    record("REMOVE", step, keys)
}

fn record(name: &str, step: u32, keys: Value) -> Record {
    let change = json!({"Keys": keys, "SequenceNumber": step.to_string(), "ApproximateCreationDateTime": START + i64::from(step)});
    Record {
        json: json!({"eventName": name, "dynamodb": change}),
        stream: "2023-01-01T00:00:00.000",
    }
}

impl Record {
    pub fn at(self, time: impl Into<Value>) -> Self {
        self.with("ApproximateCreationDateTime", time.into())
    }

    pub fn sequence(self, digits: &str) -> Self {
        self.with("SequenceNumber", digits.into())
    }

    pub fn on_stream(self, stream: &'static str) -> Self {
        Self { stream, ..self }
    }

    pub fn old(self, attributes: Value) -> Self {
        self.with_image("OldImage", attributes)
    }

    pub fn inserting(mut self) -> Self {
        self.json["eventName"] = "INSERT".into();
        self
    }

    pub fn by_ttl(mut self) -> Self {
        self.json["userIdentity"] =
            json!({"type": "Service", "principalId": "dynamodb.amazonaws.com"});
        self
    }

    /// Returns the change as DynamoDB sends it to Kinesis. `time` is in epoch milliseconds or microseconds.
    pub fn through_kinesis(self, time: i64) -> Self {
        let mut record = self.at(time);
        record.json["dynamodb"].as_object_mut().unwrap().remove("SequenceNumber");
        record
    }

    pub fn to_json(&self, table: &str) -> String {
        let mut json = self.json.clone();
        if json["dynamodb"]["SequenceNumber"].is_null() {
            (json["tableName"], json["awsRegion"]) = (table.into(), "us-east-1".into());
            let arn = "arn:aws:kinesis:us-east-1:123456789012:stream/changes";
            return json!({"eventSourceARN": arn, "kinesis": {"data": b(json.to_string().as_bytes())["B"]}})
                .to_string();
        }
        json["eventSourceARN"] =
            format!("arn:aws:dynamodb:us-east-1:123456789012:table/{table}/stream/{}", self.stream)
                .into();
        json.to_string()
    }

    fn with_image(self, name: &str, mut attributes: Value) -> Self {
        let keys = self.json["dynamodb"]["Keys"].as_object().unwrap().clone();
        attributes.as_object_mut().unwrap().extend(keys);
        self.with(name, attributes)
    }

    fn with(mut self, name: &str, value: Value) -> Self {
        self.json["dynamodb"][name] = value;
        self
    }
}
