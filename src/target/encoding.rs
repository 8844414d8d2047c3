//! How a declared column's values are encoded in DynamoDB, and the conversion to the column's type and back.

use std::convert::identity;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};

use super::ColumnType;
use super::compression::Compression;
use crate::base::time;
use crate::item::epoch::{Unit, to_epoch};
use crate::item::{Number, Value, from_plain_json};

/// The layers of an encoding, outermost first. The default has none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "serde_json::Value", into = "serde_json::Value")]
pub struct Encoding {
    pub base64: bool,
    pub compression: Option<Compression>,
    pub text: bool,
    /// A boolean as 0 or 1.
    pub number: bool,
    pub unit: Option<Unit>,
}

const NONE: Encoding =
    Encoding { base64: false, compression: None, text: false, number: false, unit: None };

/// Each name, its depth, and the layer that it stands for.
const LAYERS: [(&str, u8, Encoding); 11] = [
    ("base64", 0, Encoding { base64: true, ..NONE }),
    ("gzip", 1, Encoding { compression: Some(Compression::Gzip), ..NONE }),
    ("zlib", 1, Encoding { compression: Some(Compression::Zlib), ..NONE }),
    ("zstd", 1, Encoding { compression: Some(Compression::Zstd), ..NONE }),
    ("text", 2, Encoding { text: true, ..NONE }),
    ("number", 3, Encoding { number: true, ..NONE }),
    ("days", 3, Encoding { unit: Some(Unit::Days), ..NONE }),
    ("seconds", 3, Encoding { unit: Some(Unit::Seconds), ..NONE }),
    ("milliseconds", 3, Encoding { unit: Some(Unit::Milliseconds), ..NONE }),
    ("microseconds", 3, Encoding { unit: Some(Unit::Microseconds), ..NONE }),
    ("nanoseconds", 3, Encoding { unit: Some(Unit::Nanoseconds), ..NONE }),
];

impl Encoding {
    pub fn is_none(&self) -> bool {
        *self == NONE
    }

    /// Whether there is a layer to decode. A time unit alone does not count.
    pub fn is_layered(self) -> bool {
        self.has_bytes() || self.text || self.number
    }

    fn has_bytes(self) -> bool {
        self.base64 || self.compression.is_some()
    }

    /// Whether the values of a column of this type and encoding are binaries in DynamoDB.
    pub fn takes_binary(self, kind: ColumnType) -> bool {
        !self.base64 && (self.compression.is_some() || kind == ColumnType::Binary)
    }

    /// Whether the value is of the DynamoDB type that decoding starts from.
    pub fn starts_from(self, value: &Value) -> bool {
        match value {
            Value::S(_) => self.base64 || (self.text && self.compression.is_none()),
            Value::B(_) => self.has_bytes(),
            Value::N(_) => self.number && !self.text && !self.has_bytes(),
            _ => false,
        }
    }

    /// Returns the reason why this encoding cannot be used with the type, if there is one.
    pub fn objection(self, kind: ColumnType) -> Option<&'static str> {
        let is_whole_value = matches!(kind, ColumnType::Text | ColumnType::Binary);
        if self.unit.is_some() && !kind.is_time() {
            Some("counts time, so its type must be timestamp or date")
        } else if self.number && kind != ColumnType::Boolean {
            Some("is `number`, so its type must be boolean")
        } else if self.text && is_whole_value {
            Some(
                "has `text`, which does nothing for this type; take it out, or write `base64` for a binary in a string",
            )
        } else if self.has_bytes() && !self.text && !is_whole_value && kind != ColumnType::Json {
            Some("gives bytes, so its type must be json, text or binary, unless `text` follows")
        } else {
            None
        }
    }

    /// Returns the decoded value, and whether decoding lost no information.
    pub fn decode(self, value: &Value, kind: ColumnType) -> Option<(Value, bool)> {
        let bytes = match value {
            _ if !self.starts_from(value) => return None,
            Value::N(number) => {
                return truth(number.as_str()).map(|flag| (Value::Bool(flag), true));
            }
            Value::S(text) if !self.base64 => return self.read(text, kind),
            Value::S(text) => &BASE64_STANDARD.decode(text).ok()?,
            // PynamoDB stores the bytes of the base64.
            Value::B(bytes) if self.base64 => &BASE64_STANDARD.decode(bytes).ok()?,
            Value::B(bytes) => bytes,
            _ => return None,
        };
        let bytes =
            self.compression.map_or_else(|| Some(bytes.clone()), |method| method.expand(bytes))?;
        match kind {
            ColumnType::Binary => Some((Value::B(bytes), true)),
            _ => self.read(str::from_utf8(&bytes).ok()?, kind),
        }
    }

    fn read(self, text: &str, kind: ColumnType) -> Option<(Value, bool)> {
        match kind {
            ColumnType::Text => Some((Value::S(text.into()), true)),
            ColumnType::Json => {
                let document = from_plain_json(text, &identity)?;
                let is_whole = document != Value::Null;
                Some((document, is_whole))
            }
            ColumnType::Boolean if self.number => truth(text).map(|flag| (Value::Bool(flag), true)),
            ColumnType::Boolean => {
                let lower = text.to_ascii_lowercase();
                let position =
                    ["false", "true", "f", "t"].iter().position(|word| *word == lower)?;
                Some((Value::Bool(position % 2 == 1), lower == text))
            }
            _ => {
                let number = Number::parse(text)?;
                // "19.90" is how a decimal of that scale is printed, so it is exact. "007" loses its zeros as 7.
                let is_at_scale = matches!(kind, ColumnType::Decimal { scale, .. }
                    if text.split_once('.').is_some_and(|(_, fraction)| fraction.len() == usize::from(scale)));
                let plain = if is_at_scale {
                    text.trim_end_matches('0').trim_end_matches('.')
                } else {
                    text
                };
                let is_whole = number.as_str() == plain;
                Some((Value::N(number), is_whole))
            }
        }
    }

    /// Reverses `decode`. An instant must be given as ISO text.
    pub fn encode(self, value: Value, kind: ColumnType) -> Option<Value> {
        let value = match value {
            _ if !self.is_layered() => return Some(value),
            Value::Bool(flag) if self.number => {
                Value::N(Number::parse(if flag { "1" } else { "0" })?)
            }
            Value::S(text) if kind.is_time() => {
                let unit = self.unit.unwrap_or(Unit::Microseconds);
                Value::N(to_epoch(time::from_iso(&text)?.micros, unit)?)
            }
            value => value,
        };
        let text = match &value {
            _ if !self.text && !self.has_bytes() => return Some(value),
            _ if kind == ColumnType::Json => value.to_plain_json().into(),
            Value::B(bytes) => return self.wrap(bytes),
            _ => value.to_text(),
        };
        if self.has_bytes() { self.wrap(text.as_bytes()) } else { Some(Value::S(text)) }
    }

    fn wrap(self, bytes: &[u8]) -> Option<Value> {
        let bytes = match self.compression {
            Some(method) => method.compress(bytes)?,
            None => bytes.to_vec(),
        };
        let as_text = |bytes| Value::S(BASE64_STANDARD.encode(bytes).into());
        Some(if self.base64 { as_text(bytes) } else { Value::B(bytes) })
    }

    fn with(self, layer: Self) -> Self {
        Self {
            base64: self.base64 || layer.base64,
            compression: layer.compression.or(self.compression),
            text: self.text || layer.text,
            number: self.number || layer.number,
            unit: layer.unit.or(self.unit),
        }
    }

    pub fn names(self) -> Vec<&'static str> {
        let present = LAYERS.iter().filter(|(.., layer)| self.with(*layer) == self);
        present.map(|(name, ..)| *name).collect()
    }
}

fn truth(number: &str) -> Option<bool> {
    matches!(number, "0" | "1").then_some(number == "1")
}

impl TryFrom<serde_json::Value> for Encoding {
    type Error = String;

    fn try_from(written: serde_json::Value) -> Result<Self, String> {
        let (mut encoding, mut last_depth) = (NONE, None);
        for name in written.as_array().map_or(std::slice::from_ref(&written), Vec::as_slice) {
            let name = name.as_str().ok_or("an `encoding` is a name, or a list of names")?;
            let Some((_, depth, layer)) = LAYERS.iter().find(|(known, ..)| *known == name) else {
                let known = LAYERS.map(|(name, ..)| format!("`{name}`")).join(", ");
                return Err(format!("unknown encoding `{name}`, expected one of {known}"));
            };
            if last_depth.replace(depth) >= Some(depth) {
                return Err("an `encoding` goes from the outside in: base64, one compression, text, then `number` or a unit".into());
            }
            encoding = encoding.with(*layer);
        }
        Ok(encoding)
    }
}

impl From<Encoding> for serde_json::Value {
    fn from(encoding: Encoding) -> Self {
        match encoding.names()[..] {
            [name] => name.into(),
            ref names => names.into(),
        }
    }
}
