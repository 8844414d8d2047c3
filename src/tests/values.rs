//! Values in DynamoDB's JSON. The tests of the executables use this file too.

use serde_json::{Value, json};

pub fn n(number: impl ToString) -> Value {
    json!({"N": number.to_string()})
}

pub fn s(text: &str) -> Value {
    json!({"S": text})
}

pub fn b(bytes: &[u8]) -> Value {
    json!({"B": base64::Engine::encode(&base64::prelude::BASE64_STANDARD, bytes)})
}

pub fn gzipped(text: &str) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::best());
    std::io::Write::write_all(&mut encoder, text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

/// Converts the attributes of a plain JSON object to DynamoDB's JSON.
pub fn typed(plain: Value) -> Value {
    fn value(plain: Value) -> Value {
        match plain {
            Value::Null => json!({"NULL": true}),
            Value::Bool(flag) => json!({"BOOL": flag}),
            Value::Number(number) => n(number),
            Value::String(text) => s(&text),
            Value::Array(members) => {
                json!({"L": members.into_iter().map(value).collect::<Value>()})
            }
            Value::Object(_) => json!({"M": typed(plain)}),
        }
    }
    let attributes = plain.as_object().unwrap().iter();
    attributes.map(|(name, plain)| (name.clone(), value(plain.clone()))).collect()
}
