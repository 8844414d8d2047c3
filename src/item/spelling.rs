//! The ways in which libraries serialise a typed value: with tags in any letter case, with unused tags that are null,
//! false or empty, and with binaries as JavaScript prints them.

use std::fmt;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;
use serde::de::value::MapAccessDeserializer;
use serde::de::{self, Deserializer, MapAccess, Visitor};

use super::{Text, Value, complaint};

#[derive(Clone, Copy, PartialEq)]
pub enum Tag {
    S,
    N,
    B,
    Bool,
    Null,
    M,
    L,
    Ss,
    Ns,
    Bs,
    /// A .NET flag, such as `IsBOOLSet`, that says whether a false or empty value is real.
    IsSet(Doubtful),
    Unknown,
}

/// The values that may be real or may only fill an unused tag: `false`, `{}`, `[]`, and an empty string or binary.
#[derive(Clone, Copy, PartialEq)]
pub enum Doubtful {
    False,
    Map,
    List,
    Text,
    Binary,
}

const TAGS: [(&str, Tag); 14] = [
    ("S", Tag::S),
    ("N", Tag::N),
    ("M", Tag::M),
    ("L", Tag::L),
    ("BOOL", Tag::Bool),
    ("NULL", Tag::Null),
    ("B", Tag::B),
    ("SS", Tag::Ss),
    ("NS", Tag::Ns),
    ("BS", Tag::Bs),
    ("NULLValue", Tag::Null),
    ("IsBOOLSet", Tag::IsSet(Doubtful::False)),
    ("IsMSet", Tag::IsSet(Doubtful::Map)),
    ("IsLSet", Tag::IsSet(Doubtful::List)),
];

impl Tag {
    pub fn named(name: &str) -> Self {
        AnyCase(&TAGS).find(name).unwrap_or(Self::Unknown)
    }
}

impl<'de> Deserialize<'de> for Tag {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_str(AnyCase(&TAGS)).map(|tag| tag.unwrap_or(Self::Unknown))
    }
}

/// Looks a name up, whatever its letter case.
pub struct AnyCase<T: 'static>(pub &'static [(&'static str, T)]);

impl<T: Copy> AnyCase<T> {
    fn find(self, name: &str) -> Option<T> {
        self.0.iter().find(|(known, _)| known.eq_ignore_ascii_case(name)).map(|(_, value)| *value)
    }
}

impl<T: Copy> Visitor<'_> for AnyCase<T> {
    type Value = Option<T>;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a name")
    }

    fn visit_str<E>(self, name: &str) -> Result<Option<T>, E> {
        Ok(self.find(name))
    }
}

/// Collects the tags of one value, to decide which of them is the real one.
#[derive(Default)]
pub struct Readings {
    sure: Option<Value>,
    has_two: bool,
    /// Indexed by `Doubtful`: whether that value was seen, and its `IsSet` flag, if any.
    doubtful: [(bool, Option<bool>); 5],
    /// A value that DynamoDB never stores, such as an empty set. It is accepted only if there is no other tag.
    impossible: Option<Value>,
    tags: usize,
}

impl Readings {
    pub const NO_TYPE: &str = "has no DynamoDB type (S, N, B, BOOL, NULL, M, L, SS, NS or BS)";

    pub fn add(&mut self, value: Option<Value>) {
        self.tags += 1;
        let doubtful = match &value {
            None => return,
            Some(Value::Bool(false)) => Doubtful::False,
            Some(Value::M(item)) if item.is_empty() => Doubtful::Map,
            Some(Value::L(members)) if members.is_empty() => Doubtful::List,
            Some(Value::S(text)) if text.is_empty() => Doubtful::Text,
            Some(Value::B(bytes)) if bytes.is_empty() => Doubtful::Binary,
            Some(Value::Ss(members)) if members.is_empty() => return self.impossible = value,
            Some(Value::Ns(members)) if members.is_empty() => return self.impossible = value,
            Some(Value::Bs(members)) if members.is_empty() => return self.impossible = value,
            Some(_) => return self.add_sure(value),
        };
        self.doubtful[doubtful as usize].0 = true;
    }

    pub fn add_null(&mut self, is_null: Option<bool>) {
        match is_null {
            Some(true) => self.add_sure(Some(Value::Null)),
            Some(false) => self.impossible = Some(Value::Null),
            None => {}
        }
    }

    pub fn add_flag(&mut self, which: Doubtful, is_set: Option<bool>) {
        self.doubtful[which as usize].1 = is_set;
    }

    fn add_sure(&mut self, value: Option<Value>) {
        self.has_two |= std::mem::replace(&mut self.sure, value).is_some();
    }

    pub fn into_value(self) -> Result<Value, &'static str> {
        if let Some(sure) = self.sure {
            return if self.has_two { Err("has more than one type") } else { Ok(sure) };
        }
        let values = [
            Value::Bool(false),
            Value::M(Default::default()),
            Value::L(Vec::new()),
            Value::S(Text::default()),
            Value::B(Vec::new()),
        ];
        let has_flagged = self.doubtful.contains(&(true, Some(true)));
        let is_meant =
            |(is_seen, flag): (bool, Option<bool>)| is_seen && flag.unwrap_or(!has_flagged);
        let mut meant = values.into_iter().zip(self.doubtful).filter(|(_, seen)| is_meant(*seen));
        match (meant.next(), meant.next()) {
            (Some((value, _)), None) => Ok(value),
            (Some(_), Some(_)) => Err(
                "has several types that are all false or empty, so its real value cannot be told from the unused ones; use the record as DynamoDB sent it",
            ),
            (None, _) => self.impossible.filter(|_| self.tags == 1).ok_or(Self::NO_TYPE),
        }
    }
}

/// Base64, or `{"type":"Buffer","data":[0,255]}`.
pub struct Binary(pub Vec<u8>);

impl<'de> Deserialize<'de> for Binary {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_any(Self(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Binary {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("base64 text")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Self, E> {
        let bytes = BASE64_STANDARD.decode(text);
        bytes.map(Self).map_err(|_| complaint("holds a B that is not base64"))
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Self, A::Error> {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct Buffer {
            #[serde(rename = "type")]
            kind: Text,
            data: Vec<u8>,
        }
        let buffer = Buffer::deserialize(MapAccessDeserializer::new(map)).ok();
        let buffer =
            buffer.filter(|buffer| buffer.kind == "Buffer").map(|buffer| Self(buffer.data));
        buffer.ok_or_else(|| complaint("holds a B that is neither base64 nor a Buffer of bytes"))
    }
}
