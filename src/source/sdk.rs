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
                Item::new(
                    attributes
                        .into_iter()
                        .map(|(name, sdk)| Some((name.into(), value(sdk)?)))
                        .collect::<Option<_>>()?,
                )
            }
            fn value(sdk: Sdk) -> Option<Value> {
                Some(match sdk {
                    Sdk::Null(_) => Value::Null,
                    Sdk::Bool(flag) => Value::Bool(flag),
                    Sdk::S(text) => Value::S(text.into()),
                    Sdk::N(text) => Value::N(Number::parse(&text)?),
                    Sdk::B(blob) => Value::B(blob.into_inner()),
                    Sdk::M(attributes) => Value::M(item(attributes)?),
                    Sdk::L(members) => {
                        Value::L(members.into_iter().map(value).collect::<Option<_>>()?)
                    }
                    Sdk::Ss(texts) => {
                        Value::Ss(sorted_set(texts.into_iter().map(Into::into).collect()))
                    }
                    Sdk::Ns(texts) => Value::Ns(sorted_set(
                        texts.iter().map(|text| Number::parse(text)).collect::<Option<_>>()?,
                    )),
                    Sdk::Bs(blobs) => Value::Bs(sorted_set(
                        blobs.into_iter().map(|blob| blob.into_inner()).collect(),
                    )),
                    _ => return None,
                })
            }
            item(attributes).ok_or_else(|| {
                Error::fatal(
                    "DynamoDB sent a value that this release cannot read; upgrade dynamerge",
                )
            })
        }
    };
}

item_reader!(table_item, AttributeValue);
item_reader!(stream_item, aws_sdk_dynamodbstreams::types::AttributeValue);

pub fn sdk_key(key: &Key) -> HashMap<String, AttributeValue> {
    let convert = |value: &Value| match value {
        // Written out in full, 1E+125 would have more digits than DynamoDB takes.
        Value::N(number) => AttributeValue::N(number.to_short_text()),
        Value::B(bytes) => AttributeValue::B(bytes.clone().into()),
        other => AttributeValue::S(other.to_text().into()),
    };
    key.attributes().iter().map(|(name, value)| (name.to_owned(), convert(value))).collect()
}
