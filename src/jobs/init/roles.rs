//! Tells apart two kinds of item whose keys have the same labels, in the layouts that AWS recommends.

use std::collections::{BTreeMap, BTreeSet};

use super::Sample;
use super::keys::{KeyPatterns, Reader, likeness, text};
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
    /// A level of a hierarchy, whose sort key has this many pieces, as `NY#ALBANY` has two.
    Level(usize),
}

/// Splits items that have the same labels by their roles.
pub fn split<'a>(
    sample: &'a Sample,
    (reader, keys): (&Reader, &[KeyPatterns]),
    members: Vec<usize>,
) -> BTreeMap<Role<'a>, Vec<usize>> {
    let [partition, sort] = keys else { return [(Role::Plain, members)].into() };
    let items = || members.iter().map(|item| &sample.items[*item]);
    let is_node = |item: &Item| item.get(partition.attribute) == item.get(sort.attribute);
    let version = |item: &'a Item| text(item, sort.attribute).and_then(version_of);
    let is_zero = |version: &&str| version.trim_end_matches(['_', '#', '-'])[1..] == *"0";
    let newest = items().filter_map(version).find(is_zero);
    let newest = newest.filter(|_| items().all(|item| version(item).is_some()));
    // A few items whose keys happen to be equal, as when a user follows their own account, are no nodes.
    let partitions = BTreeSet::from_iter(items().map(|item| text(item, partition.attribute)));
    let has_nodes = items().filter(|item| is_node(item)).count() * 2 > partitions.len();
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
    if let Some(plain) = roles.remove(&Role::Plain) {
        roles.extend(levels(reader, sort, plain));
    }
    roles
}

/// Splits items by the lengths of their sort keys, if their attributes differ with those.
fn levels<'a>(
    reader: &Reader,
    sort: &KeyPatterns,
    members: Vec<usize>,
) -> Vec<(Role<'a>, Vec<usize>)> {
    let mut levels = BTreeMap::<_, Vec<usize>>::new();
    members.iter().for_each(|item| levels.entry(sort.length(*item)).or_default().push(*item));
    let looks = Vec::from_iter(levels.values().map(|items| reader.attributes(items)));
    if looks.len() < 2 || looks.windows(2).any(|pair| likeness(&pair[0], &pair[1]) >= 5) {
        return vec![(Role::Plain, members)];
    }
    // A label names the top level, as in `ORDER#1` above `ORDER#1#2`.
    let has_label = !sort.labels(members[0]).is_empty();
    let role = |(place, (length, items))| {
        (if place == 0 && has_label { Role::Plain } else { Role::Level(length) }, items)
    };
    levels.into_iter().enumerate().map(role).collect()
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
            Self::Plain | Self::Link | Self::Level(_) => None,
            Self::Newest(start) if start.ends_with('0') => Some(Test::equals(start)),
            Self::Newest(start) => Some(Test::Prefix(start.to_owned())),
            Self::Version(start) => Self::Newest(start).test().map(Box::new).map(Test::Not),
        }
    }

    /// Returns the word that follows the kind's name, and what that assumes.
    pub fn naming(self) -> Option<(&'static str, &'static str)> {
        match self {
            Self::Plain | Self::Newest(_) | Self::Level(_) => None,
            Self::Link => {
                Some(("link", "These items link two ids, and do not say how, so rename this view."))
            }
            Self::Version(_) => {
                Some(("version", "This assumes that version 0 is a copy of the newest version."))
            }
        }
    }
}
