//! DynamoDB items: values, exact numbers and keys. No I/O.

pub mod epoch;
mod json;
mod key;
mod number;
pub mod path;
mod spelling;
mod wire;

use std::cmp::Ordering;

use compact_str::CompactString;
pub use json::{from_plain_json, push_json_string};
pub use key::{Key, KeyType};
pub use number::Number;
pub use spelling::{AnyCase, Tag};
pub use wire::{complaint, explain};

/// A string that stores short text inline, so most names and values need no allocation.
pub type Text = CompactString;

/// Sets are sorted and free of repeats, so equal values compare equal.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Value {
    Null,
    Bool(bool),
    S(Text),
    N(Number),
    B(Vec<u8>),
    M(Item),
    L(Vec<Value>),
    Ss(Vec<Text>),
    Ns(Vec<Number>),
    Bs(Vec<Vec<u8>>),
}

impl Value {
    /// Returns the members of a list or a set, and nothing for any other value.
    pub fn members(&self) -> Vec<Self> {
        match self {
            Self::L(members) => members.clone(),
            Self::Ss(texts) => texts.iter().cloned().map(Self::S).collect(),
            Self::Ns(numbers) => numbers.iter().cloned().map(Self::N).collect(),
            Self::Bs(binaries) => binaries.iter().cloned().map(Self::B).collect(),
            _ => Vec::new(),
        }
    }
}

/// Attributes with distinct names, sorted by name.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Item(Vec<(Text, Value)>);

impl Item {
    /// Returns `None` if a name repeats.
    pub fn new(mut attributes: Vec<(Text, Value)>) -> Option<Self> {
        attributes.sort_unstable_by(|a, b| compare_names(&a.0, &b.0));
        attributes.is_sorted_by(|a, b| a.0 != b.0).then_some(Self(attributes))
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&str, &Value)> {
        self.0.iter().map(|(name, value)| (name.as_str(), value))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn get(&self, name: &str) -> Option<&Value> {
        self.0.get(self.position(name).ok()?).map(|(_, value)| value)
    }

    pub fn get_mut(&mut self, name: &str) -> Option<&mut Value> {
        let position = self.position(name).ok()?;
        self.0.get_mut(position).map(|(_, value)| value)
    }

    pub fn insert(&mut self, name: &str, value: Value) {
        match self.position(name) {
            Ok(position) => self.0[position].1 = value,
            Err(position) => self.0.insert(position, (name.into(), value)),
        }
    }

    pub fn remove(&mut self, name: &str) -> Option<Value> {
        Some(self.0.remove(self.position(name).ok()?).1)
    }

    pub fn retain(&mut self, mut stays: impl FnMut(&str, &mut Value) -> bool) {
        self.0.retain_mut(|(name, value)| stays(name, value));
    }

    /// Estimates the item's size in memory, for sizing batches.
    pub fn bytes(&self) -> usize {
        fn bytes(value: &Value) -> usize {
            let member = |length: usize| size_of::<Text>() + length;
            let content = match value {
                Value::Null | Value::Bool(_) => 0,
                Value::N(number) => number.as_str().len(),
                Value::S(text) => text.len(),
                Value::B(blob) => blob.len(),
                Value::M(item) => item.bytes(),
                Value::L(members) => members.iter().map(bytes).sum(),
                Value::Ss(texts) => texts.iter().map(Text::len).map(member).sum(),
                Value::Ns(set) => set.iter().map(|number| member(number.as_str().len())).sum(),
                Value::Bs(blobs) => blobs.iter().map(Vec::len).map(member).sum(),
            };
            size_of::<Value>() + content
        }
        self.iter().map(|(name, value)| name.len() + bytes(value)).sum()
    }

    fn position(&self, name: &str) -> Result<usize, usize> {
        self.0.binary_search_by(|(other, _)| compare_names(other, name))
    }

    /// Returns the name of an attribute that differs from one of these only in case.
    pub fn name_in_other_case(&self, names: &[String]) -> Option<&str> {
        let is_near =
            |own: &&str| names.iter().any(|name| name != own && name.eq_ignore_ascii_case(own));
        self.iter().map(|(name, _)| name).find(is_near)
    }

    /// Returns whether some attribute is text that starts or ends with white space.
    pub fn has_padded_text(&self) -> bool {
        self.iter().any(|(_, value)| matches!(value, Value::S(text) if text.trim() != text))
    }
}

/// Compares as `str` does. Names are short and differ early, so calling `memcmp` would cost more.
fn compare_names(a: &str, b: &str) -> Ordering {
    a.bytes().cmp(b.bytes())
}

pub fn sorted_set<T: Ord>(mut members: Vec<T>) -> Vec<T> {
    members.sort_unstable();
    members.dedup();
    members
}
