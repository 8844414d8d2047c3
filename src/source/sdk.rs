//! Converts between items and the SDK's values.

use std::collections::HashMap;

use aws_sdk_dynamodb::types::AttributeValue;

use crate::base::error::{Error, Result};
use crate::item::{Item, Key, Number, Value, sorted_set};

/// Defines the conversion for one SDK crate. The two crates have identical but separate `AttributeValue` types.
macro_rules! item_reader {
    ($name:ident, $value:ty) => {
        pub fn $name(attributes: HashMap<String, $value>) -> Result<Item> {
            type Sdk = $value;
            fn item(attributes: HashMap<String, Sdk>) -> Option<Item> {
                let read = |(name, sdk): (String, Sdk)| Some((name.into(), value(sdk)?));
                Item::new(attributes.into_iter().map(read).collect::<Option<_>>()?)
            }
            fn value(sdk: Sdk) -> Option<Value> {
                Some(match sdk {
                    Sdk::Null(_) => Value::Null,
                    Sdk::Bool(flag) => Value::Bool(flag),
                    Sdk::S(text) => Value::S(text.into()),
                    Sdk::N(text) => Value::N(Number::parse(&text)?),
                    Sdk::B(blob) => Value::B(blob.into_inner()),
                    Sdk::M(attributes) => Value::M(item(attributes)?),
                    Sdk::L(list) => Value::L(list.into_iter().map(value).collect::<Option<_>>()?),
                    Sdk::Ss(texts) => Value::Ss(set(texts, |text| Some(text.into()))?),
                    Sdk::Ns(texts) => Value::Ns(set(texts, |text| Number::parse(&text))?),
                    Sdk::Bs(blobs) => Value::Bs(set(blobs, |blob| Some(blob.into_inner()))?),
                    _ => return None,
                })
            }
            let message = "DynamoDB sent a value that this release cannot read; upgrade dynamerge";
            item(attributes).ok_or_else(|| Error::fatal(message))
        }
    };
}

item_reader!(table_item, AttributeValue);
#[cfg(feature = "cli")]
item_reader!(stream_item, aws_sdk_dynamodbstreams::types::AttributeValue);

fn set<M, T: Ord>(members: Vec<M>, read: fn(M) -> Option<T>) -> Option<Vec<T>> {
    members.into_iter().map(read).collect::<Option<_>>().map(sorted_set)
}

pub fn sdk_key(key: &Key) -> HashMap<String, AttributeValue> {
    key.attributes().iter().map(|(name, value)| (name.to_owned(), sdk_key_value(value))).collect()
}

pub fn sdk_key_value(value: &Value) -> AttributeValue {
    match value {
        // Written out in full, 1E+125 would have more digits than DynamoDB takes.
        Value::N(number) => AttributeValue::N(number.to_short_text()),
        Value::B(bytes) => AttributeValue::B(bytes.clone().into()),
        other => AttributeValue::S(other.to_text().into()),
    }
}
