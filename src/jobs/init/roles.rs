//! Tells apart two kinds of item whose keys have the same labels, in the layouts that AWS recommends.

use std::collections::BTreeMap;

use super::Sample;
use super::keys::{KeyPatterns, text};
use crate::item::Item;
use crate::target::Test;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role<'a> {
    Plain,
    /// An edge of an adjacency list, as `USER#1` with `USER#2`. Its node has the same text in both keys.
    Link,
    /// The copy of the newest version, whose sort key is this `v0`, or starts with this `v0_` or the like.
    Newest(&'a str),
    /// A numbered version beside such a copy.
    Version(&'a str),
}

/// Splits items that have the same labels by their roles.
pub fn split<'a>(
    sample: &'a Sample,
    keys: &[KeyPatterns],
    members: Vec<usize>,
) -> BTreeMap<Role<'a>, Vec<usize>> {
    let [partition, sort] = keys else { return [(Role::Plain, members)].into() };
    let items = || members.iter().map(|item| &sample.items[*item]);
    let is_node = |item: &Item| item.get(partition.attribute) == item.get(sort.attribute);
    let version = |item: &'a Item| text(item, sort.attribute).and_then(version_of);
    let is_zero = |version: &&str| version.trim_end_matches(['_', '#', '-'])[1..] == *"0";
    let newest = items().filter_map(version).find(is_zero);
    let newest = newest.filter(|_| items().all(|item| version(item).is_some()));
    let has_nodes = items().any(is_node);
    let mut roles = BTreeMap::<_, Vec<usize>>::new();
    for (position, item) in members.iter().zip(items()) {
        let role = match newest {
            Some(newest) if version(item) == Some(newest) => Role::Newest(newest),
            Some(newest) => Role::Version(newest),
            None if has_nodes && !is_node(item) => Role::Link,
            None => Role::Plain,
        };
        roles.entry(role).or_default().push(*position);
    }
    roles
}

/// Returns the `v3` or `v3_` with which a sort key starts.
fn version_of(key: &str) -> Option<&str> {
    let number = key.strip_prefix(['v', 'V'])?;
    let rest = number.trim_start_matches(|digit: char| digit.is_ascii_digit());
    let after = if rest.is_empty() { rest } else { rest.strip_prefix(['_', '#', '-'])? };
    (rest.len() < number.len()).then(|| &key[..key.len() - after.len()])
}

impl Role<'_> {
    /// Returns the test of the sort key that this role's items pass.
    pub fn test(self) -> Option<Test> {
        match self {
            Self::Plain | Self::Link => None,
            Self::Newest(start) if start.ends_with('0') => Some(Test::equals(start)),
            Self::Newest(start) => Some(Test::Prefix(start.to_owned())),
            Self::Version(start) => Self::Newest(start).test().map(Box::new).map(Test::Not),
        }
    }

    /// Returns the word that follows the kind's name, and what that assumes.
    pub fn naming(self) -> Option<(&'static str, &'static str)> {
        match self {
            Self::Plain | Self::Newest(_) => None,
            Self::Link => {
                Some(("link", "These items link two ids, and do not say how, so rename this view."))
            }
            Self::Version(_) => {
                Some(("version", "This assumes that version 0 is a copy of the newest version."))
            }
        }
    }
}
