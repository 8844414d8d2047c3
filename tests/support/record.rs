//! Builds stream records as Lambda delivers them.

use serde::Serialize;
use serde_json::{Value, json};

/// The time of a record that is given no other: 2023-11-14T22:13:20Z.
pub const TIME: u64 = 1_700_000_000;

/// A record of table `Items`, whose key is the string `id`.
#[derive(Clone, Serialize)]
pub struct Record(pub Value);

impl Record {
    pub fn put(id: &str, sequence: u64) -> Self {
        Self::new("INSERT", "NewImage", id, sequence)
    }

    pub fn remove(id: &str, sequence: u64) -> Self {
        Self::new("REMOVE", "OldImage", id, sequence)
    }

    /// Returns a record that can be identified but not applied: its `price` is not a number.
    pub fn bad(id: &str, sequence: u64) -> Self {
        Self::put(id, sequence).with("price", json!({"N": "five"}))
    }

    fn new(name: &str, image: &str, id: &str, sequence: u64) -> Self {
        let record = json!({
            "eventID": format!("event-{sequence}"),
            "eventName": name,
            "eventSource": "aws:dynamodb",
            "awsRegion": "us-east-1",
            "dynamodb": {
                "ApproximateCreationDateTime": TIME,
                "Keys": {"id": {"S": id}},
                image: {"id": {"S": id}},
                "SequenceNumber": sequence.to_string(),
                "StreamViewType": "NEW_AND_OLD_IMAGES",
            },
        });
        Self(record).table("Items")
    }

    pub fn table(self, name: &str) -> Self {
        self.source("123456789012", name)
    }

    pub fn source(self, account: &str, table: &str) -> Self {
        let table = format!("arn:aws:dynamodb:us-east-1:{account}:table/{table}");
        self.set("/eventSourceARN", format!("{table}/stream/2023-01-01T00:00:00.000"))
    }

    pub fn at(self, time: impl Into<Value>) -> Self {
        self.set("/dynamodb/ApproximateCreationDateTime", time)
    }

    /// Adds an attribute, in DynamoDB JSON, to the record's image.
    pub fn with(mut self, attribute: &str, value: Value) -> Self {
        let image = if self.0["eventName"] == "REMOVE" { "OldImage" } else { "NewImage" };
        self.0["dynamodb"][image][attribute] = value;
        self
    }

    pub fn text(self, attribute: &str, text: &str) -> Self {
        self.with(attribute, json!({"S": text}))
    }

    /// Sets the field at a JSON pointer.
    pub fn set(mut self, pointer: &str, value: impl Into<Value>) -> Self {
        let (parent, name) = pointer.rsplit_once('/').unwrap();
        self.0.pointer_mut(parent).unwrap()[name] = value.into();
        self
    }

    /// Removes the field at a JSON pointer.
    pub fn without(mut self, pointer: &str) -> Self {
        let (parent, name) = pointer.rsplit_once('/').unwrap();
        self.0.pointer_mut(parent).unwrap().as_object_mut().unwrap().remove(name).unwrap();
        self
    }
}

/// Returns the records as a Lambda event, `{"Records":[…]}`.
pub fn event(records: &[Record]) -> Value {
    json!({"Records": records})
}

/// Returns the records as JSON lines.
pub fn lines(records: &[Record]) -> String {
    records.iter().map(|record| format!("{}\n", record.0)).collect()
}
