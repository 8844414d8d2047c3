//! Undoes the encodings that a change gets on its way through Kinesis.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::value::RawValue;

use crate::base::error::{Error, Result};
use crate::item::{Item, Text, Value, sorted_set};

/// Decodes the JSON in a record's `data`.
pub fn unwrap(data: &RawValue) -> Result<String> {
    let text = serde_json::from_str::<Text>(data.get()).ok();
    let bytes = text.and_then(|text| BASE64_STANDARD.decode(text).ok());
    bytes.and_then(|bytes| String::from_utf8(bytes).ok()).ok_or_else(|| {
        Error::rejected(
            "this Kinesis record's data is not JSON in base64, so DynamoDB did not write it; give the table a stream that nothing else writes to",
        )
    })
}

/// Removes the second layer of base64 that DynamoDB puts on binaries for Kinesis. Fails if a binary lacks it.
pub fn decode_binaries(mut item: Item) -> Result<Item> {
    let mut faulty = None;
    item.retain(|name, value| {
        if decode(value).is_none() {
            faulty = Some(name.to_owned());
        }
        true
    });
    faulty.map_or(Ok(item), |name| {
        Err(Error::rejected(format!(
            "attribute {name:?} holds a binary that is not in base64 twice, as DynamoDB writes it to Kinesis; use the record as it was sent"
        )))
    })
}

fn decode(value: &mut Value) -> Option<()> {
    let once = |bytes: &Vec<u8>| BASE64_STANDARD.decode(bytes).ok();
    match value {
        Value::B(bytes) => *bytes = once(bytes)?,
        Value::Bs(members) => {
            *members = sorted_set(members.iter().map(once).collect::<Option<_>>()?)
        }
        Value::L(members) => members.iter_mut().try_for_each(decode)?,
        Value::M(item) => *item = decode_binaries(std::mem::take(item)).ok()?,
        _ => {}
    }
    Some(())
}
