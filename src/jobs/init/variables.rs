//! Writes the templates that take one kind's keys apart, and names their variables.

use std::collections::BTreeSet;

use super::entities::Entity;
use super::glossary::Glossary;
use super::keys::{KeyPatterns, Piece, are_states, is_filler, text};
use super::periods::Period;
use super::{Sample, words};
use crate::target::{Template, names};

pub struct Namer<'a> {
    sample: &'a Sample,
    glossary: &'a Glossary,
    is_plain: &'a dyn Fn(&str) -> bool,
    /// The variables named so far, each with its label and its value in every item.
    named: Vec<(String, &'a str, Vec<&'a str>)>,
}

/// Where a variable stands in its key.
struct Place<'a> {
    /// Its name if nothing better is known, such as "SK part 3".
    position: &'a str,
    period: Option<Period>,
    /// Whether another variable follows it, with no label between them.
    has_more: bool,
}

impl<'a> Namer<'a> {
    pub fn new(
        sample: &'a Sample,
        glossary: &'a Glossary,
        is_plain: &'a dyn Fn(&str) -> bool,
    ) -> Self {
        Self { sample, glossary, is_plain, named: Vec::new() }
    }

    pub fn take_keys_apart(
        mut self,
        entity: &mut Entity,
        keys: &'a [KeyPatterns],
        members: &[usize],
    ) {
        for key in keys {
            let template = self.template(entity, key, members);
            entity
                .view
                .templates
                .extend(template.map(|template| (key.attribute.to_owned(), template)));
        }
    }

    fn template(
        &mut self,
        entity: &mut Entity,
        key: &'a KeyPatterns,
        members: &[usize],
    ) -> Option<Template> {
        let (pieces, mut label, mut texts) = (key.shared(members), "", Vec::new());
        // A label has one id, which may come after a time or a state.
        let (mut has_id, mut period) = (false, None);
        if matches!(pieces[..], [] | [Piece::Variable]) {
            return None;
        }
        for (place, piece) in pieces.iter().enumerate() {
            texts.push(match piece {
                Piece::Fixed(text) => {
                    (label, has_id, period) = (text, false, None);
                    (*text).to_owned()
                }
                Piece::Variable => {
                    let part = |item: &usize| {
                        let whole = text(&self.sample.items[*item], key.attribute)?;
                        whole.splitn(pieces.len(), key.separator).nth(place)
                    };
                    let values: Vec<_> = members.iter().map(part).collect::<Option<_>>()?;
                    let position = format!("{} part {}", key.attribute, place + 1);
                    let has_more = pieces.get(place + 1) == Some(&Piece::Variable);
                    let is_state = has_more && are_states(&values);
                    period = Period::of(&values, period, place + 1 < pieces.len());
                    let label = if period.is_none() && (is_state || has_id) { "" } else { label };
                    has_id |= period.is_none() && !is_state;
                    let place = Place { position: &position, period, has_more };
                    format!("${{{}}}", self.name(entity, label, place, values))
                }
            });
        }
        Template::try_from(texts.join(&key.separator.to_string())).ok()
    }

    fn name(
        &mut self,
        entity: &mut Entity,
        label: &'a str,
        Place { position, period, has_more }: Place,
        values: Vec<&'a str>,
    ) -> String {
        // Equal values can be chance, unless the values are long or vary from item to item.
        let is_telling =
            values.iter().any(|value| Some(value) != values.first() || value.len() > 3);
        let is_same = |(_, other, known): &&(String, &str, Vec<&str>)| {
            *known == values && (*other == label || (is_telling && is_filler(label)))
        };
        if let Some((name, ..)) = self.named.iter().find(is_same) {
            return name.clone();
        }
        let attributes: BTreeSet<_> =
            entity.items.iter().flat_map(|item| item.iter().map(|(name, _)| name)).collect();
        let is_copy = |name: &&str| {
            let texts = entity.items.iter().map(|item| text(item, name));
            !self.sample.is_any_key(name)
                && (self.is_plain)(name)
                && texts.eq(values.iter().copied().map(Some))
        };
        let is_free = |name: &String| {
            let is_its_column = |other: &str| names::fold(other) == names::fold(name);
            !self.named.iter().any(|(other, ..)| is_its_column(other))
                && attributes.iter().filter(|other| is_its_column(other)).all(is_copy)
                && Template::try_from(format!("${{{name}}}")).is_ok()
        };
        let usual = self.usual_names(entity, label, position, period);
        let is_usual = |name: &&str| {
            usual.contains(&words::camel(name)) || words::is(name, &names::fold(label))
        };
        let (own, others): (Vec<_>, Vec<_>) =
            attributes.iter().copied().filter(is_copy).partition(is_usual);
        let may_differ = has_more || period.is_some() || !self.glossary.is_joined_on(label);
        let copies = own.into_iter().chain(others.into_iter().filter(|_| is_telling && may_differ));
        let name = copies.map(words::camel).find(is_free).unwrap_or_else(|| {
            let numbered = (2..).map(|number| format!("part{number}"));
            usual.iter().cloned().chain(numbered).find(is_free).unwrap_or_default()
        });
        if !attributes.iter().any(|attribute| words::camel(attribute) == name) {
            entity.doubts.extend(match name == words::camel(position) || !usual.contains(&name) {
                true => Some(format!("The sample does not show what {name} is, so rename it.")),
                false if has_more && period.is_none() => Some(format!(
                    "More follows {name} in the key, so check that it is a whole id before you join on it."
                )),
                false => self.glossary.doubt(label),
            });
        }
        self.named.push((name.clone(), label, values));
        name
    }

    /// Returns the names for a variable that equals no attribute, best first.
    fn usual_names(
        &self,
        entity: &Entity,
        label: &str,
        position: &str,
        period: Option<Period>,
    ) -> Vec<String> {
        let noun = self.glossary.noun(label);
        let mut names = match period {
            Some(period) => vec![format!("{noun} {}", period.word())],
            None if label.is_empty() => Vec::new(),
            None => {
                vec![self.glossary.attribute(label).map_or(format!("{noun} id"), String::from)]
            }
        };
        let first = names.first().cloned();
        // In `USER#1#follower` and `USER#2`, the second user is the follower.
        let is_second = self.named.iter().any(|(_, other, _)| *other == label)
            && !label.is_empty()
            && period.is_none()
            && entity.parent == noun;
        match first {
            Some(first) if is_second => {
                let role = (entity.is_named && words::is_role(&entity.name))
                    .then(|| format!("{} id", entity.name));
                names.extend(role.into_iter().chain([format!("other {first}")]));
            }
            Some(first) if !self.named.iter().any(|(name, ..)| *name == words::camel(&first)) => {
                names.push(format!("{first} in key"));
            }
            _ => {}
        }
        names.iter().map(String::as_str).chain([position]).map(words::camel).collect()
    }
}
