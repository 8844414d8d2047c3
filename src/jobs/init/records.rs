//! Gathers values by name.

use std::collections::BTreeMap;

use crate::item::{Item, Value};

/// Each name's values, without NULLs.
pub type Values<'a> = BTreeMap<&'a str, Vec<&'a Value>>;

/// A map with more keys than this is a dictionary.
const MOST_FIELDS: usize = 40;

pub fn attributes<'a>(items: impl IntoIterator<Item = &'a Item>) -> Values<'a> {
    let mut values = Values::new();
    for (name, value) in items.into_iter().flat_map(Item::iter) {
        values.entry(name).or_default().extend(Some(value).filter(|value| **value != Value::Null));
    }
    values
}

/// Returns the non-empty maps among these values, including those inside lists.
pub fn maps<'a>(values: &[&'a Value]) -> Vec<&'a Item> {
    let inside = |value: &&'a Value| match value {
        Value::M(item) => vec![item],
        Value::L(members) => maps(&members.iter().collect::<Vec<_>>()),
        _ => Vec::new(),
    };
    values.iter().flat_map(inside).filter(|item| !item.is_empty()).collect()
}

/// Returns the fields of maps that are used as records. A dictionary has no fields, since its keys are data.
pub fn fields<'a>(maps: &[&'a Item]) -> Values<'a> {
    let mut values = attributes(maps.iter().copied());
    let count = |name: &str| maps.iter().filter(|map| map.get(name).is_some()).count();
    let is_record =
        values.len() <= MOST_FIELDS && values.keys().any(|name| count(name) * 10 >= maps.len() * 9);
    values.retain(|name, _| is_record && is_name(name) && count(name) >= 2);
    values
}

/// Returns whether a map's key looks like a programmer's name for a field, and not like data.
pub fn is_name(name: &str) -> bool {
    name.starts_with(|first: char| first.is_alphabetic() || first == '_')
        && name.chars().all(|letter| letter.is_alphanumeric() || "_- ".contains(letter))
        && name.chars().filter(char::is_ascii_digit).count() <= 2
        && name.len() <= 40
}
