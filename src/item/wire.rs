//! Reads DynamoDB JSON, such as `{"price":{"N":"1.5"}}`.

use std::cell::Cell;
use std::fmt::{self, Display};

use serde::Deserialize;
use serde::de::{self, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};

use super::spelling::{Binary, Readings, Tag};
use super::{Item, Number, Text, Value, sorted_set};

/// DynamoDB allows 32 levels. serde_json stops at 128 brackets, and each level takes two.
const MAX_DEPTH: usize = 56;

/// DynamoDB's limit for an item. DynamoDB counts at least one byte for a value, and two for a number. The length of
/// text is not counted here: unlike `1E+125`, text does not grow when it is parsed.
const MAX_ITEM_BYTES: usize = 400 << 10;

/// The prefix of our own error messages, which distinguishes them from serde's. Those of serde quote the input.
const OURS: &str = "\u{1}";

/// Makes a deserializer error that `explain` may print. `text` must not contain an item's values.
pub fn complaint<E: de::Error>(text: impl Display) -> E {
    E::custom(format_args!("{OURS}{text}"))
}

/// Describes a JSON error without quoting any of the input.
pub fn explain(error: &serde_json::Error) -> String {
    let text = error.to_string();
    let place = format!(" at line {} column {}", error.line(), error.column());
    let text = text.strip_suffix(&place).unwrap_or(&text);
    if let Some(ours) = text.strip_prefix(OURS) {
        return ours.to_owned();
    }
    match text.rsplit_once(", expected ") {
        _ if !error.is_data() || text.starts_with("duplicate field") => text.to_owned(),
        Some((_, expected)) => format!("a value has the wrong JSON type: expected {expected}"),
        None => "a value has the wrong JSON type".to_owned(),
    }
}

impl<'de> Deserialize<'de> for Item {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Attributes(ValuePath { depth: 0, bytes_left: &Cell::new(MAX_ITEM_BYTES) })
            .deserialize(deserializer)
    }
}

#[derive(Clone, Copy)]
struct ValuePath<'a> {
    depth: usize,
    bytes_left: &'a Cell<usize>,
}

impl ValuePath<'_> {
    fn spend<E: de::Error>(self, bytes: usize) -> Result<(), E> {
        let left = self.bytes_left.get().checked_sub(bytes);
        left.map(|left| self.bytes_left.set(left)).ok_or_else(|| {
            complaint("has more values than fit DynamoDB's limit of 400 KB for an item")
        })
    }

    fn set<M, T: Ord, E: de::Error>(
        self,
        members: Option<Vec<M>>,
        bytes_each: usize,
        read: fn(M) -> Result<T, E>,
    ) -> Result<Option<Vec<T>>, E> {
        let Some(members) = members else { return Ok(None) };
        self.spend(members.len() * bytes_each)?;
        members.into_iter().map(read).collect::<Result<_, _>>().map(sorted_set).map(Some)
    }
}

struct Attributes<'a>(ValuePath<'a>);

struct Typed<'a>(ValuePath<'a>);

struct List<'a>(ValuePath<'a>);

macro_rules! seed {
    ($visitor:ty, $value:ty, $method:ident) => {
        impl<'de> DeserializeSeed<'de> for $visitor {
            type Value = $value;

            fn deserialize<D: Deserializer<'de>>(self, input: D) -> Result<$value, D::Error> {
                input.$method(self)
            }
        }
    };
}

seed!(Attributes<'_>, Item, deserialize_map);
seed!(Typed<'_>, Value, deserialize_map);
seed!(List<'_>, Vec<Value>, deserialize_seq);

impl<'de> Visitor<'de> for Attributes<'_> {
    type Value = Item;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("an object of attributes")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Item, A::Error> {
        let mut attributes = Vec::with_capacity(if self.0.depth == 0 { 12 } else { 4 });
        while let Some(name) = map.next_key::<Text>()? {
            // The error names only the top-level attribute, since the keys of a nested map are often data.
            let value = map.next_value_seed(Typed(self.0)).map_err(|error| {
                match error.to_string().strip_prefix(OURS) {
                    Some(cause) if self.0.depth == 0 => {
                        complaint(format!("attribute {name:?} {cause}"))
                    }
                    _ => error,
                }
            })?;
            attributes.push((name, value));
        }
        Item::new(attributes).ok_or_else(|| complaint("has one attribute name twice"))
    }
}

impl<'de> Visitor<'de> for Typed<'_> {
    type Value = Value;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(
            r#"DynamoDB JSON, such as {"S":"text"}; items flattened to plain JSON have lost their types, so use the original records, a Scan or an export"#,
        )
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Value, A::Error> {
        if self.0.depth > MAX_DEPTH {
            return Err(complaint(format!("is nested more than {MAX_DEPTH} levels deep")));
        }
        let inner = ValuePath { depth: self.0.depth + 1, ..self.0 };
        let (mut readings, mut next) = (Readings::default(), map.next_key()?);
        let mut is_first = true;
        let value = loop {
            let Some(tag) = next else { break readings.into_value().map_err(complaint)? };
            let value = match tag {
                Tag::S => map.next_value::<Option<_>>()?.map(Value::S),
                Tag::N => {
                    let text = map.next_value::<Option<Text>>()?;
                    text.filter(|text| !text.is_empty()).map(number).transpose()?.map(Value::N)
                }
                Tag::B => map.next_value::<Option<Binary>>()?.map(|binary| Value::B(binary.0)),
                Tag::Bool => map.next_value::<Option<_>>()?.map(Value::Bool),
                Tag::Null => {
                    readings.add_null(map.next_value()?);
                    None
                }
                Tag::M => map.next_value_seed(OrNull(Attributes(inner)))?.map(Value::M),
                Tag::L => map.next_value_seed(OrNull(List(inner)))?.map(Value::L),
                Tag::Ss => inner.set(map.next_value()?, 1, Ok)?.map(Value::Ss),
                Tag::Ns => inner.set(map.next_value()?, 2, number)?.map(Value::Ns),
                Tag::Bs => {
                    inner.set(map.next_value()?, 1, |binary: Binary| Ok(binary.0))?.map(Value::Bs)
                }
                Tag::IsSet(which) => {
                    readings.add_flag(which, map.next_value()?);
                    None
                }
                Tag::Unknown => return Err(complaint(Readings::NO_TYPE)),
            };
            next = map.next_key()?;
            match value {
                // DynamoDB itself writes one tag, which needs no weighing.
                Some(value) if is_first && next.is_none() => break value,
                value => readings.add(value),
            }
            is_first = false;
        };
        inner.spend(1 + usize::from(matches!(value, Value::N(_)))).map(|()| value)
    }
}

struct OrNull<S>(S);

impl<'de, S: DeserializeSeed<'de>> DeserializeSeed<'de> for OrNull<S> {
    type Value = Option<S::Value>;

    fn deserialize<D: Deserializer<'de>>(self, input: D) -> Result<Self::Value, D::Error> {
        input.deserialize_option(self)
    }
}

impl<'de, S: DeserializeSeed<'de>> Visitor<'de> for OrNull<S> {
    type Value = Option<S::Value>;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a value or null")
    }

    fn visit_none<E>(self) -> Result<Self::Value, E> {
        Ok(None)
    }

    fn visit_some<D: Deserializer<'de>>(self, input: D) -> Result<Self::Value, D::Error> {
        self.0.deserialize(input).map(Some)
    }
}

impl<'de> Visitor<'de> for List<'_> {
    type Value = Vec<Value>;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("an array")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Vec<Value>, A::Error> {
        std::iter::from_fn(|| list.next_element_seed(Typed(self.0)).transpose()).collect()
    }
}

fn number<E: de::Error>(text: Text) -> Result<Number, E> {
    Number::parse(&text).ok_or_else(|| {
        complaint("holds an N that is not a number of up to 38 digits between 1E-130 and 1E+126")
    })
}
