//! One test of a `where`, and how it is written. Tables and views take the same tests.

use std::cmp::Ordering;

use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};

use crate::item::{Number, Value, path};

const SHAPES: &str = "a test is a value, a list of values, { prefix = \"…\" }, { contains = \"…\" }, { exists = true }, { at_least = …, below = … } or { not = TEST }";
const WORDS: [&str; 6] = ["prefix", "contains", "exists", "at_least", "below", "not"];

/// Each value is a string, a number or a boolean.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Json", into = "Json")]
pub enum Test {
    OneOf(Vec<Value>),
    Prefix(String),
    /// The text has at least one of these in it.
    Contains(Vec<String>),
    Exists(bool),
    Range {
        at_least: Option<Value>,
        below: Option<Value>,
    },
    Not(Box<Test>),
}

impl Test {
    pub fn equals(text: &str) -> Self {
        Self::OneOf(vec![Value::S(text.into())])
    }

    /// Returns whether the value passes. NULL counts as missing, since a column cannot tell the two apart.
    pub fn passes(&self, value: Option<&Value>) -> bool {
        match (self, value.filter(|value| **value != Value::Null)) {
            (Self::Not(test), value) => !test.passes(value),
            (Self::Exists(is_wanted), value) => value.is_some() == *is_wanted,
            (Self::OneOf(values), Some(value)) => values.contains(value),
            (Self::Prefix(prefix), Some(Value::S(text))) => text.starts_with(prefix),
            (Self::Contains(parts), Some(Value::S(text))) => {
                parts.iter().any(|part| text.contains(part.as_str()))
            }
            (Self::Range { at_least, below }, Some(value)) => {
                let is = |bound: &Option<Value>, wanted: fn(Ordering) -> bool| {
                    bound.as_ref().is_none_or(|bound| compare(value, bound).is_some_and(wanted))
                };
                is(at_least, Ordering::is_ge) && is(below, Ordering::is_lt)
            }
            _ => false,
        }
    }

    /// Returns whether the test has something of this value's type to compare it with.
    pub fn suits(&self, value: &Value) -> bool {
        match self {
            _ if *value == Value::Null => true,
            Self::Not(test) => test.suits(value),
            Self::Exists(_) => true,
            Self::Prefix(_) | Self::Contains(_) => matches!(value, Value::S(_)),
            _ => self.values().iter().any(|own| compare(own, value).is_some()),
        }
    }

    /// Returns whether the test would name this text if it ignored case, or took `*` for any text.
    pub fn nearly_names(&self, value: &Value) -> bool {
        let Value::S(text) = value else { return false };
        let is_near = |own: &Value| match (own, self.innermost()) {
            (Value::S(own), Self::OneOf(_)) => {
                path::fits(&own.to_lowercase(), &text.to_lowercase())
            }
            (Value::S(own), Self::Prefix(_)) => {
                text.to_lowercase().starts_with(own.to_lowercase().as_str())
            }
            (Value::S(own), Self::Contains(_)) => {
                text.to_lowercase().contains(own.to_lowercase().as_str())
            }
            _ => false,
        };
        !self.innermost().passes(Some(value)) && self.values().iter().any(is_near)
    }

    /// Returns whether every value that passes this test is sure to pass `other`.
    pub fn implies(&self, other: &Self) -> bool {
        let within =
            |ours: &Option<Value>, theirs: &Option<Value>, wanted: fn(Ordering) -> bool| {
                let is_tighter = |theirs| compare(ours.as_ref()?, theirs).map(wanted);
                theirs.as_ref().is_none_or(|theirs| is_tighter(theirs) == Some(true))
            };
        match (self, other) {
            (Self::OneOf(values), _) => values.iter().all(|value| other.passes(Some(value))),
            (Self::Not(ours), Self::Not(theirs)) => theirs.implies(ours),
            (Self::Prefix(ours), Self::Prefix(theirs)) => ours.starts_with(theirs),
            (Self::Prefix(_) | Self::Contains(_), Self::Contains(_)) => {
                self.values().iter().all(|part| other.passes(Some(part)))
            }
            (Self::Range { at_least, below }, Self::Range { at_least: from, below: until }) => {
                within(at_least, from, Ordering::is_ge) && within(below, until, Ordering::is_le)
            }
            _ => self == other,
        }
    }

    /// Returns the test without the `not`s around it.
    pub fn innermost(&self) -> &Self {
        if let Self::Not(test) = self { test.innermost() } else { self }
    }

    /// Returns every value that the test names, a prefix included.
    pub fn values(&self) -> Vec<Value> {
        match self {
            Self::OneOf(values) => values.clone(),
            Self::Prefix(prefix) => vec![Value::S(prefix.into())],
            Self::Contains(parts) => parts.iter().map(|part| Value::S(part.into())).collect(),
            Self::Exists(_) => Vec::new(),
            Self::Range { at_least, below } => at_least.iter().chain(below).cloned().collect(),
            Self::Not(test) => test.values(),
        }
    }

    /// Returns the test with each value converted, or `None` if one of them cannot be.
    pub fn converted(&self, convert: &impl Fn(&Value) -> Option<Value>) -> Option<Self> {
        let bound = |bound: &Option<Value>| match bound {
            Some(bound) => convert(bound).map(Some),
            None => Some(None),
        };
        Some(match self {
            Self::OneOf(values) => Self::OneOf(values.iter().map(convert).collect::<Option<_>>()?),
            Self::Range { at_least, below } => {
                Self::Range { at_least: bound(at_least)?, below: bound(below)? }
            }
            Self::Not(test) => Self::Not(Box::new(test.converted(convert)?)),
            Self::Prefix(_) | Self::Contains(_) | Self::Exists(_) => self.clone(),
        })
    }
}

/// Compares numbers by size, and texts by their UTF-8 bytes. Values of different types have no order.
fn compare(a: &Value, b: &Value) -> Option<Ordering> {
    match (a, b) {
        (Value::S(a), Value::S(b)) => Some(a.cmp(b)),
        (Value::N(a), Value::N(b)) => Some(a.cmp(b)),
        (Value::Bool(a), Value::Bool(b)) => Some(a.cmp(b)),
        _ => None,
    }
}

impl TryFrom<Json> for Test {
    type Error = String;

    fn try_from(json: Json) -> Result<Self, String> {
        let table = match json {
            Json::Array(values) if values.is_empty() => {
                return Err(
                    "no value can match an empty list; give a value, or remove the test".into()
                );
            }
            Json::Array(values) => {
                return values.iter().map(scalar).collect::<Result<_, _>>().map(Self::OneOf);
            }
            Json::Object(table) if !is_date(&json_keys(&table)) => table,
            value => return Ok(Self::OneOf(vec![scalar(&value)?])),
        };
        let words = json_keys(&table);
        if let Some(word) = words.iter().find(|word| !WORDS.contains(word)) {
            return Err(format!(
                "`{word}` is not a test: {SHAPES}; put a path that has a dot in quotes"
            ));
        }
        let bound = |word: &str| table.get(word).map(scalar).transpose();
        match (&words[..], table.values().next()) {
            (["not"], Some(test)) => Ok(Self::Not(Box::new(test.clone().try_into()?))),
            (["prefix"], Some(Json::String(prefix))) => Ok(Self::Prefix(prefix.clone())),
            (["prefix"], _) => Err("`prefix` takes one string".into()),
            (["contains"], Some(parts)) => texts(parts).map(Self::Contains).ok_or_else(|| {
                "`contains` takes a string or a list of strings, none of them empty".into()
            }),
            (["exists"], Some(Json::Bool(is_wanted))) => Ok(Self::Exists(*is_wanted)),
            (["exists"], _) => Err("`exists` takes true or false, without quotes".into()),
            (["at_least"] | ["below"] | ["at_least", "below"], _) => {
                range(bound("at_least")?, bound("below")?)
            }
            _ => Err(format!("a path takes one test: {SHAPES}")),
        }
    }
}

fn json_keys(table: &serde_json::Map<String, Json>) -> Vec<&str> {
    let mut keys: Vec<_> = table.keys().map(String::as_str).collect();
    keys.sort_unstable();
    keys
}

/// The TOML parser passes on a date without quotes as a table with one key of its own.
fn is_date(keys: &[&str]) -> bool {
    matches!(keys, [key] if key.starts_with("$__toml"))
}

fn scalar(json: &Json) -> Result<Value, String> {
    let out_of_range = || "a test's number must be one that DynamoDB can hold".to_owned();
    match json {
        Json::String(text) => Ok(Value::S(text.into())),
        Json::Bool(flag) => Ok(Value::Bool(*flag)),
        Json::Number(number) => {
            Number::parse(&number.to_string()).map(Value::N).ok_or_else(out_of_range)
        }
        Json::Null => Err(out_of_range()),
        Json::Object(table) if is_date(&json_keys(table)) => {
            Err("DynamoDB has no dates; write the value as it holds it, such as text in quotes"
                .into())
        }
        _ => Err("a list, `at_least` and `below` take plain values, and no other tests".into()),
    }
}

fn texts(json: &Json) -> Option<Vec<String>> {
    let members = json.as_array().map_or(std::slice::from_ref(json), Vec::as_slice);
    let text = |member: &Json| member.as_str().filter(|text| !text.is_empty()).map(String::from);
    members.iter().map(text).collect::<Option<Vec<_>>>().filter(|texts| !texts.is_empty())
}

fn range(at_least: Option<Value>, below: Option<Value>) -> Result<Test, String> {
    let is_flag = at_least.iter().chain(&below).any(|bound| matches!(bound, Value::Bool(_)));
    match at_least.as_ref().zip(below.as_ref()).map(|(from, until)| compare(from, until)) {
        Some(None) => Err("`at_least` and `below` must both be numbers, or both strings".into()),
        _ if is_flag => Err("`at_least` and `below` take a number or a string".into()),
        Some(Some(order)) if order.is_ge() => {
            Err("nothing is in this range; make `at_least` less than `below`".into())
        }
        _ => Ok(Test::Range { at_least, below }),
    }
}

impl From<Test> for Json {
    fn from(test: Test) -> Self {
        let json = |value: &Value| serde_json::from_str::<Json>(&value.to_plain_json());
        let json = |value: &Value| json(value).unwrap_or_default();
        match test {
            Test::OneOf(values) => match &values[..] {
                [value] => json(value),
                values => values.iter().map(json).collect(),
            },
            Test::Prefix(prefix) => json!({"prefix": prefix}),
            Test::Contains(parts) => match &parts[..] {
                [part] => json!({"contains": part}),
                parts => json!({"contains": parts}),
            },
            Test::Exists(is_wanted) => json!({"exists": is_wanted}),
            Test::Not(test) => json!({"not": test}),
            Test::Range { at_least, below } => {
                let bounds = [("at_least", at_least), ("below", below)].into_iter();
                bounds.filter_map(|(word, bound)| Some((word, json(&bound?)))).collect()
            }
        }
    }
}
