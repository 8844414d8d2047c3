//! Sorts a sample's items into kinds, by the attribute that names each item's kind or else by the labels in its keys.

use std::collections::{BTreeMap, BTreeSet};

use super::glossary::{Glossary, is_whole_word};
use super::keys::{KeyPatterns, Piece, Reader, is_filler, likeness, text};
use super::kind_attribute::{kind_attribute, merely_described, sets_apart};
use super::roles::{self, Role};
use super::variables::Namer;
use super::{Sample, selecting, words};
use crate::item::{Item, KeyType};
use crate::target::{Test, View};

pub const NAMELESS: &str = "Nothing in these items says what they are, so rename this view.";

pub const MIXED: &str = "Some of these items have hardly an attribute in common, so they may be of several kinds that their keys do not show.";

pub struct Entity<'a> {
    /// The kind's name, singular and folded. It is empty if nothing in the items names the kind.
    pub name: String,
    /// What the partition key's label stands for, which tells kinds of one name apart.
    pub parent: String,
    /// Whether the name is a word that has a plural, and not an abbreviation or a stand-in.
    pub is_named: bool,
    pub items: Vec<&'a Item>,
    /// A view that selects this kind's rows, and lists no columns yet.
    pub view: View,
    /// The attributes that hold the parts of the keys, where the view has no variables for those.
    pub ids: Vec<String>,
    /// Whether the view shows all of the kind's sampled items, and no others.
    pub is_exact: bool,
    /// Sentences about the names that are guessed or not known.
    pub doubts: BTreeSet<String>,
}

/// What sets a kind apart: its name in an attribute or in a model's facet, or else the labels of each key.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub enum Mark<'a> {
    Named(&'a str),
    Labelled(Vec<Vec<&'a str>>, Role<'a>),
}

/// Groups the sample's items by kind. `is_plain` says whether an attribute will be stored as unchanged text, and
/// `is_stored` whether it will be stored at all.
pub fn find<'a>(
    sample: &'a Sample,
    is_plain: &dyn Fn(&str) -> bool,
    is_stored: &dyn Fn(&str) -> bool,
) -> Vec<Entity<'a>> {
    let (items, keys) =
        (&sample.items[..], sample.keys.iter().map(|(key, _)| key.as_str()).collect());
    let mut reader = Reader { items, keys, kind: kind_attribute(sample) };
    let text_keys = sample.keys.iter().filter(|(_, key_type)| *key_type == KeyType::S);
    let patterns: Vec<_> = text_keys.map(|(key, _)| reader.patterns(key)).collect();
    let labels = |item: usize| Vec::from_iter(patterns.iter().map(|key| key.labels(item)));
    reader.kind = reader.kind.filter(|kind| sets_apart(&reader, kind, &labels));

    let (mut groups, mut alike) =
        (BTreeMap::<_, Vec<usize>>::new(), BTreeMap::<_, Vec<usize>>::new());
    let described = reader.kind.map(|kind| merely_described(&reader, kind, &labels));
    for (position, item) in items.iter().enumerate() {
        let is_described = described.as_ref().is_some_and(|all| all.contains(&labels(position)));
        match reader.kind.filter(|_| !is_described).and_then(|kind| text(item, kind)) {
            Some(name) => groups.entry(Mark::Named(name)).or_default().push(position),
            None => alike.entry(labels(position)).or_default().push(position),
        }
    }
    for (labels, members) in alike {
        for (role, members) in roles::split(sample, (&reader, &patterns), members) {
            let facet = sample
                .facet_of(&members)
                .filter(|_| reader.kind.is_none() && role.test().is_none());
            groups.insert(facet.map_or(Mark::Labelled(labels.clone(), role), Mark::Named), members);
        }
    }
    let glossary = Glossary::of(sample, &patterns, &groups);
    let entity = |(mark, members): (&Mark, &Vec<usize>)| {
        let first_label = patterns.first().and_then(|key| key.labels(members[0]).first().copied());
        let mut entity = Entity {
            name: String::new(),
            parent: first_label.map(|label| glossary.noun(label)).unwrap_or_default(),
            is_named: true,
            items: members.iter().map(|item| &items[*item]).collect(),
            view: View::default(),
            ids: Vec::new(),
            is_exact: false,
            doubts: BTreeSet::new(),
        };
        match mark {
            Mark::Named(kind) => {
                // PynamoDB can store a class with its module, as in `app.models.Order`.
                entity.name = words::plain(kind.rsplit('.').next().unwrap_or(kind));
                entity.is_named = is_whole_word(&entity.name);
                entity.doubts.extend(glossary.doubt(kind).filter(|_| !entity.is_named));
                if let Some(attribute) = reader.kind {
                    entity.view.tests.insert(attribute.to_owned(), Test::equals(kind));
                    entity.ids = spelt_out_in_keys(sample, &entity.items);
                }
            }
            Mark::Labelled(_, role) => {
                entity.name_by_labels(sample, &patterns, (members, &groups), &glossary, *role);
                let sort_key = patterns.last().map(|key| key.attribute.to_owned());
                entity.view.tests.extend(sort_key.zip(role.test()));
            }
        }
        if matches!(mark, Mark::Labelled(..)) && is_mixed(sample, &entity.items) {
            entity.doubts.insert(MIXED.into());
        }
        if entity.ids.is_empty() {
            Namer::new(sample, &glossary, is_plain).take_keys_apart(
                &mut entity,
                &patterns,
                members,
            );
        }
        entity.is_exact = selecting::narrow(&mut entity, (sample, members), &patterns, is_stored);
        entity
    };
    groups.iter().map(entity).collect()
}

/// Returns whether two common sets of attributes have next to nothing in common.
fn is_mixed(sample: &Sample, items: &[&Item]) -> bool {
    let mut counts = BTreeMap::<BTreeSet<_>, usize>::new();
    for item in items {
        let names = item.iter().map(|(name, _)| name).filter(|name| !sample.is_any_key(name));
        *counts.entry(names.collect()).or_default() += 1;
    }
    counts.retain(|names, count| !names.is_empty() && *count * 20 >= items.len());
    counts.keys().any(|a| counts.keys().any(|b| likeness(a, b) < 2))
}

/// Returns the attributes that the keys spell out as `name_value`, as ElectroDB's do. Such a key has the values in lower
/// case, so the attributes are the only usable ids.
fn spelt_out_in_keys(sample: &Sample, items: &[&Item]) -> Vec<String> {
    let is_in_keys = |name: &str, item: &Item| {
        let Some(value) = item.get(name) else { return false };
        let part = format!("#{name}_{}", value.to_text()).to_lowercase();
        let keys = sample.keys.iter().filter_map(|(key, _)| text(item, key));
        keys.map(str::to_lowercase).any(|key| key.contains(&part))
    };
    let names = items.iter().take(1).flat_map(|item| item.iter().map(|(name, _)| name));
    names.filter(|name| items.iter().all(|item| is_in_keys(name, item))).map(String::from).collect()
}

impl Entity<'_> {
    /// Takes the name from the last label that no other kind has, or else from the last one.
    fn name_by_labels(
        &mut self,
        sample: &Sample,
        patterns: &[KeyPatterns],
        (members, groups): (&[usize], &BTreeMap<Mark, Vec<usize>>),
        glossary: &Glossary,
        role: Role,
    ) {
        let labels_of = |item: usize| patterns.iter().flat_map(move |key| key.labels(item));
        let labels: Vec<_> = labels_of(members[0]).collect();
        let is_own = |label: &&&str| {
            let has_it = |items: &&Vec<usize>| labels_of(items[0]).any(|other| other == **label);
            groups.values().filter(has_it).count() == 1
        };
        // The first label names the partition, which may hold items of any kind.
        let telling = || labels.iter().skip(1).rev().filter(|label| !is_filler(label));
        let chosen = telling().find(is_own).or(telling().next()).or(labels.first());
        if let Role::Level(level) = role {
            let noun = chosen.map(|label| glossary.noun(label) + "_").unwrap_or_default();
            (self.name, self.is_named) = (format!("{noun}level_{level}"), false);
            self.doubts.insert(NAMELESS.into());
            return;
        }
        let Some(label) = chosen else { return };
        self.name = glossary.noun(label);
        self.doubts.extend(glossary.doubt(label));
        self.is_named = glossary.is_known(label);
        if let Some((word, doubt)) = role.naming() {
            (self.name, self.is_named) = (format!("{}_{word}", self.name), true);
            self.doubts.insert(doubt.into());
        }
        if telling().next().is_some() || role != Role::Plain {
            return;
        }
        let has_siblings =
            |(key, _): &(String, KeyType)| match patterns.iter().find(|own| own.attribute == key) {
                Some(sort) => {
                    let is_copy = |item: &&Item| item.get(key) == item.get(&sample.keys[0].0);
                    sort.shared(members).first() == Some(&Piece::Variable)
                        && sort.labels(members[0]).is_empty()
                        && !self.items.iter().all(is_copy)
                }
                None => true,
            };
        if !is_filler(label) && groups.len() > 1 && sample.keys.get(1).is_some_and(has_siblings) {
            (self.name, self.is_named) = (format!("{}_items", self.name), false);
            self.doubts.insert(NAMELESS.into());
        } else if let Some(filler) = labels.get(1).filter(|_| !self.is_named) {
            self.name = format!("{}_{}", self.name, words::plain(filler));
        }
    }
}
