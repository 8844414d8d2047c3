//! Writes values as plain JSON and as DynamoDB JSON, and reads plain JSON, keeping every digit.

use std::fmt;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserializer;
use serde::de::{MapAccess, Visitor};
use serde_json::value::RawValue;

use super::{Item, Number, Text, Value};

impl Value {
    /// Sets become arrays and binaries base64.
    pub fn to_plain_json(&self) -> String {
        let mut json = String::with_capacity(128);
        push_plain(&mut json, self);
        json
    }

    /// Returns a scalar's own text, with a binary as base64, and any other value as plain JSON.
    pub fn to_text(&self) -> Text {
        match self {
            Self::S(text) => text.clone(),
            Self::N(number) => number.as_str().into(),
            Self::B(bytes) => BASE64_STANDARD.encode(bytes).into(),
            _ => self.to_plain_json().into(),
        }
    }

    /// Whether `test` holds for this value or for any number inside it.
    pub fn any_number(&self, test: &impl Fn(&Number) -> bool) -> bool {
        match self {
            Self::N(number) => test(number),
            Self::Ns(numbers) => numbers.iter().any(test),
            Self::M(item) => item.iter().any(|(_, value)| value.any_number(test)),
            Self::L(values) => values.iter().any(|value| value.any_number(test)),
            _ => false,
        }
    }
}

impl Item {
    pub fn to_plain_json(&self) -> String {
        let mut json = String::new();
        push_object(&mut json, self, push_plain);
        json
    }

    pub fn to_dynamodb_json(&self) -> String {
        let mut json = String::new();
        push_object(&mut json, self, push_typed);
        json
    }
}

/// Parses plain JSON, in which sets and binaries come back as lists and strings. Each number passes through `adjust`.
/// Returns `None` if a name repeats, since one of its values would be lost.
pub fn from_plain_json(json: &str, adjust: &dyn Fn(Number) -> Number) -> Option<Value> {
    read_plain(serde_json::from_str(json).ok()?, adjust, 128)
}

fn read_plain(
    json: &RawValue,
    adjust: &dyn Fn(Number) -> Number,
    levels_left: usize,
) -> Option<Value> {
    let (text, levels_left) = (json.get(), levels_left.checked_sub(1)?);
    Some(match text.bytes().next()? {
        b'{' => {
            let members = serde_json::Deserializer::from_str(text).deserialize_map(Members).ok()?;
            let read = |(name, json)| Some((name, read_plain(json, adjust, levels_left)?));
            Value::M(Item::new(members.into_iter().map(read).collect::<Option<_>>()?)?)
        }
        b'[' => {
            let members: Vec<&RawValue> = serde_json::from_str(text).ok()?;
            let read = |json| read_plain(json, adjust, levels_left);
            Value::L(members.into_iter().map(read).collect::<Option<_>>()?)
        }
        b'"' => Value::S(serde_json::from_str(text).ok()?),
        b't' | b'f' => Value::Bool(text == "true"),
        b'n' => Value::Null,
        _ => Value::N(adjust(Number::parse(text)?)),
    })
}

struct Members;

impl<'de> Visitor<'de> for Members {
    type Value = Vec<(Text, &'de RawValue)>;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        std::iter::from_fn(|| map.next_entry().transpose()).collect()
    }
}

pub fn push_json_string(json: &mut String, text: &str) {
    // Without an early exit, the compiler can vectorise this loop.
    let is_special = |byte: u8| (byte < 0x20) | (byte == b'"') | (byte == b'\\');
    if text.bytes().fold(false, |found, byte| found | is_special(byte)) {
        json.push_str(&serde_json::Value::from(text).to_string());
    } else {
        json.push('"');
        json.push_str(text);
        json.push('"');
    }
}

fn push_plain(json: &mut String, value: &Value) {
    let push_binary =
        |json: &mut String, bytes: &Vec<u8>| push_json_string(json, &BASE64_STANDARD.encode(bytes));
    match value {
        Value::Null => json.push_str("null"),
        Value::Bool(flag) => json.push_str(if *flag { "true" } else { "false" }),
        Value::S(text) => push_json_string(json, text),
        Value::N(number) => json.push_str(number.as_str()),
        Value::B(bytes) => push_binary(json, bytes),
        Value::M(item) => push_object(json, item, push_plain),
        Value::L(values) => push_array(json, values, push_plain),
        Value::Ss(texts) => push_array(json, texts, |json, text| push_json_string(json, text)),
        Value::Ns(numbers) => {
            push_array(json, numbers, |json, number| json.push_str(number.as_str()))
        }
        Value::Bs(binaries) => push_array(json, binaries, push_binary),
    }
}

fn push_typed(json: &mut String, value: &Value) {
    let tag = match value {
        Value::Null => "NULL",
        Value::Bool(_) => "BOOL",
        Value::S(_) => "S",
        Value::N(_) => "N",
        Value::B(_) => "B",
        Value::M(_) => "M",
        Value::L(_) => "L",
        Value::Ss(_) => "SS",
        Value::Ns(_) => "NS",
        Value::Bs(_) => "BS",
    };
    json.extend(["{\"", tag, "\":"]);
    let push_number = |json: &mut String, number: &Number| push_json_string(json, number.as_str());
    match value {
        Value::Null => json.push_str("true"),
        Value::N(number) => push_number(json, number),
        Value::Ns(numbers) => push_array(json, numbers, push_number),
        Value::M(item) => push_object(json, item, push_typed),
        Value::L(values) => push_array(json, values, push_typed),
        _ => push_plain(json, value),
    }
    json.push('}');
}

fn push_object(json: &mut String, item: &Item, push: fn(&mut String, &Value)) {
    json.push('{');
    for (position, (name, value)) in item.iter().enumerate() {
        json.push_str(if position > 0 { "," } else { "" });
        push_json_string(json, name);
        json.push(':');
        push(json, value);
    }
    json.push('}');
}

fn push_array<T>(json: &mut String, members: &[T], push: impl Fn(&mut String, &T)) {
    json.push('[');
    for (position, member) in members.iter().enumerate() {
        json.push_str(if position > 0 { "," } else { "" });
        push(json, member);
    }
    json.push(']');
}
