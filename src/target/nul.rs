//! Support for warehouses whose text cannot hold NUL. Columns get U+FFFD instead, and the original value is rescued as
//! JSON inside a JSON string, where NUL is only an escape sequence.

use crate::item::{Item, Text, Value};

/// The attribute of `_skippr_rescued` that holds, as DynamoDB JSON text, all the attributes that contain NUL.
const ESCAPED: &str = "_skippr_escaped";

pub fn is_in(value: &Value) -> bool {
    match value {
        Value::S(text) => text.contains('\0'),
        Value::Ss(texts) => texts.iter().any(|text| text.contains('\0')),
        Value::L(members) => members.iter().any(is_in),
        Value::M(item) => item.iter().any(|(name, value)| name.contains('\0') || is_in(value)),
        _ => false,
    }
}

pub fn replaced(value: &Value) -> Value {
    let replace = |text: &str| Text::from(text.replace('\0', "\u{fffd}"));
    match value {
        Value::S(text) => Value::S(replace(text)),
        Value::Ss(texts) => Value::Ss(texts.iter().map(|text| replace(text)).collect()),
        Value::L(members) => Value::L(members.iter().map(replaced).collect()),
        Value::M(item) => {
            let mut copy = Item::default();
            item.iter().for_each(|(name, value)| copy.insert(&replace(name), replaced(value)));
            Value::M(copy)
        }
        other => other.clone(),
    }
}

pub fn escape(rescued: &mut Item) {
    let mut escaped = Item::default();
    rescued.retain(|name, value| {
        let stays = name != ESCAPED && !name.contains('\0') && !is_in(value);
        if !stays {
            escaped.insert(name, value.clone());
        }
        stays
    });
    if !escaped.is_empty() {
        rescued.insert(ESCAPED, Value::S(escaped.to_dynamodb_json().into()));
    }
}

/// Reverses `escape`. Returns `None` if an edit by hand has made the escaped text unreadable.
pub fn unescape(mut rescued: Item) -> Option<Item> {
    if let Some(json) = rescued.remove(ESCAPED) {
        let escaped: Item = serde_json::from_str(&json.to_text()).ok()?;
        escaped.iter().for_each(|(name, value)| rescued.insert(name, value.clone()));
    }
    Some(rescued)
}
