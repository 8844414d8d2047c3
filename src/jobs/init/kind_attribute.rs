//! Finds the attribute that names each item's kind, and tells it from one that only describes the item.

use std::collections::{BTreeMap, BTreeSet};

use super::glossary::abbreviates;
use super::keys::{Reader, is_filler, likeness, text};
use super::{Sample, words};
use crate::item::Item;

/// The names that libraries and people give to the attribute with an item's kind.
const KIND_ATTRIBUTES: &str = "typename entity_type entity entity_name et en t edb_e item_type record_type \
    object_type doc_type document_type model model_type discriminator class cls";
/// An attribute with more values than this names no kind.
const MOST_NAMED_KINDS: usize = 200;

pub fn kind_attribute(sample: &Sample) -> Option<&str> {
    let names: BTreeSet<_> =
        sample.items.iter().flat_map(Item::iter).map(|(name, _)| name).collect();
    let names_kinds = |name: &str, tenths: usize| {
        let values: Vec<_> = sample.items.iter().filter_map(|item| text(item, name)).collect();
        let kinds: BTreeSet<_> = values.iter().collect();
        let is_name = |kind: &str| {
            let word = kind.trim_start_matches(['_', '$']);
            word.len() <= 40
                && word.starts_with(|first: char| first.is_ascii_alphabetic())
                && word.chars().filter(char::is_ascii_digit).count() <= 2
                && word
                    .chars()
                    .all(|letter| letter.is_ascii_alphanumeric() || "_-.: ".contains(letter))
        };
        values.len() * 10 >= sample.items.len() * tenths
            && (2..=MOST_NAMED_KINDS).contains(&kinds.len())
            && kinds.iter().all(|kind| is_name(kind))
    };
    // The likeliest names come first, each with the tenths of the items that must have it.
    let find = |fits: fn(&str) -> bool, tenths| {
        let mut names = names.iter().copied();
        names.find(|name| fits(name) && !sample.is_key(name) && names_kinds(name, tenths))
    };
    find(is_kinds_name, 9)
        .or_else(|| find(|name| words::is(name, "type kind"), 9))
        .or_else(|| find(is_kinds_name, 5))
        .or_else(|| find(|name| words::ends_with(name, "type kind"), 9))
}

/// Returns whether the name can hardly mean anything else. A plain `type` or `model` may be a mere property.
fn is_kinds_name(name: &str) -> bool {
    let is_reserved = name.starts_with(['_', '$']);
    let is_ordinary = words::is(name, "t en et model class");
    (words::is(name, KIND_ATTRIBUTES) && (is_reserved || !is_ordinary))
        || (is_reserved && words::is(name, "type kind"))
}

/// Returns whether the attribute's values go with different keys or different attributes.
pub fn sets_apart<'a>(
    reader: &Reader,
    attribute: &str,
    labels: &dyn Fn(usize) -> Vec<Vec<&'a str>>,
) -> bool {
    let mut groups = BTreeMap::<_, Vec<usize>>::new();
    for (position, item) in reader.items.iter().enumerate() {
        text(item, attribute)
            .into_iter()
            .for_each(|kind| groups.entry(kind).or_default().push(position));
    }
    let look = |items: &Vec<usize>| {
        (items.iter().map(|item| labels(*item)).collect::<BTreeSet<_>>(), reader.attributes(items))
    };
    let looks: Vec<_> = groups.values().map(look).collect();
    // An attribute such as `paymentType` must not join what the keys tell apart.
    let follows_keys =
        words::is(attribute, "type kind") || looks.iter().all(|look| look.0.len() == 1);
    let differ = looks.iter().any(|a| looks.iter().any(|b| a.0 != b.0 || likeness(&a.1, &b.1) < 5));
    // Dynamoid stores a subclass's name in `type`, and subclasses may have the same attributes.
    let is_class = |kind: &&str| {
        kind.starts_with(char::is_uppercase)
            && kind.contains(char::is_lowercase)
            && !kind.contains(' ')
    };
    let has_classes = attribute == "type" && groups.keys().all(is_class);
    is_kinds_name(attribute) || has_classes || (follows_keys && differ)
}

/// Returns the labels of the kinds in which the attribute is only a property, as `type = "visa"` is under `CARD#`.
pub fn merely_described<'a>(
    reader: &Reader,
    attribute: &str,
    labels: &dyn Fn(usize) -> Vec<Vec<&'a str>>,
) -> BTreeSet<Vec<Vec<&'a str>>> {
    if is_kinds_name(attribute) {
        return BTreeSet::new();
    }
    let mut groups = BTreeMap::<_, BTreeMap<_, Vec<usize>>>::new();
    for (position, item) in reader.items.iter().enumerate() {
        let values = groups.entry(labels(position)).or_default();
        values.entry(text(item, attribute).unwrap_or_default()).or_default().push(position);
    }
    let is_own = |label: &&&str| {
        let has_it = |labels: &&Vec<Vec<&str>>| labels.concat().contains(label);
        !is_filler(label) && groups.keys().filter(has_it).count() == 1
    };
    let is_described = |(labels, values): &(&Vec<Vec<&str>>, &BTreeMap<&str, Vec<usize>>)| {
        let own =
            Vec::from_iter(labels.iter().flatten().filter(is_own).map(|own| words::plain(own)));
        let names_kind =
            |value: &&str| own.iter().any(|label| abbreviates(label, &words::plain(value)));
        let looks = Vec::from_iter(values.values().map(|items| reader.attributes(items)));
        own.iter().any(|label| label.len() > 2)
            && !values.keys().any(names_kind)
            && looks.iter().all(|a| looks.iter().all(|b| likeness(a, b) >= 5))
    };
    groups.iter().filter(is_described).map(|(labels, _)| labels.clone()).collect()
}
