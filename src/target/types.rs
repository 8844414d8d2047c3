//! The types a column can have.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::item::{KeyType, Value};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub enum ColumnType {
    Text,
    Integer,
    Decimal {
        precision: u8,
        scale: u8,
    },
    Float,
    Boolean,
    Binary,
    Json,
    Date,
    Timestamp,
    /// An order token. Never declared.
    Token,
    /// 64 hex digits. Never declared.
    Digest,
}

impl ColumnType {
    /// The default for numbers. An integer would not hold a later 19.99, and at scale 18 a product would overflow.
    pub const NUMBER: Self = Self::Decimal { precision: 38, scale: 9 };

    pub const NAMED: [(&str, Self); 8] = [
        ("text", Self::Text),
        ("integer", Self::Integer),
        ("float", Self::Float),
        ("boolean", Self::Boolean),
        ("binary", Self::Binary),
        ("json", Self::Json),
        ("date", Self::Date),
        ("timestamp", Self::Timestamp),
    ];

    /// Returns the type of a column whose first value is `value`.
    pub fn of(value: &Value) -> Option<Self> {
        match value {
            Value::Null => None,
            Value::S(_) => Some(Self::Text),
            Value::N(_) => Some(Self::NUMBER),
            Value::B(_) => Some(Self::Binary),
            Value::Bool(_) => Some(Self::Boolean),
            Value::M(_) | Value::L(_) | Value::Ss(_) | Value::Ns(_) | Value::Bs(_) => {
                Some(Self::Json)
            }
        }
    }

    pub fn is_time(self) -> bool {
        matches!(self, Self::Date | Self::Timestamp)
    }

    pub fn of_key(key_type: KeyType) -> Self {
        match key_type {
            KeyType::S => Self::Text,
            KeyType::N => Self::NUMBER,
            KeyType::B => Self::Binary,
        }
    }
}

impl FromStr for ColumnType {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let name = text.to_lowercase().replace(' ', "");
        if let Some((_, kind)) = Self::NAMED.iter().find(|(known, _)| *known == name) {
            return Ok(*kind);
        }
        let Some(arguments) = name.strip_prefix("decimal") else {
            let names = Self::NAMED.map(|(name, _)| format!("`{name}`")).join(", ");
            return Err(format!("unknown type `{text}`, expected one of {names}, `decimal(p,s)`"));
        };
        let decimal = || {
            let (precision, scale) =
                arguments.strip_prefix('(')?.strip_suffix(')')?.split_once(',')?;
            let (precision, scale): (u8, u8) = (precision.parse().ok()?, scale.parse().ok()?);
            let is_legal = (1..=38).contains(&precision) && scale <= precision.min(37);
            is_legal.then_some(Self::Decimal { precision, scale })
        };
        let advice = "write decimal(p,s), with p from 1 to 38 and s at most p and 37";
        decimal().ok_or_else(|| advice.to_owned())
    }
}

impl fmt::Display for ColumnType {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Decimal { precision, scale } => write!(formatter, "decimal({precision},{scale})"),
            _ => formatter.write_str(
                Self::NAMED.iter().find(|(_, kind)| kind == self).map_or("text", |named| named.0),
            ),
        }
    }
}

impl From<ColumnType> for String {
    fn from(kind: ColumnType) -> Self {
        kind.to_string()
    }
}

impl TryFrom<String> for ColumnType {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}
