//! Finds personal data and credentials in the pieces of texts, as in `USER#ann@example.org`.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::Sample;
use super::personal::{Personal, is_email, is_secret, label_of_secret};
use crate::item::{Item, Value};
use crate::target::{SEPARATORS, Shapes, is_electrodb, names, template_for};

/// A shorter value may equal a piece of its own item by chance.
const SHORTEST_IN_ITEM: usize = 5;
/// And this one a piece of any other item.
const SHORTEST_IN_TABLE: usize = 8;

/// The forms in which an attribute holds private values.
#[derive(Default)]
pub struct Part<'a> {
    pub private: Shapes,
    /// The forms that hold a credential, in which only that is marked.
    pub secret: Option<Shapes>,
    /// The attribute's values that hold nothing private, which no template should fit.
    pub harmless: BTreeSet<&'a str>,
}

/// Returns the attributes that have a private value in one of their pieces, or that repeat a credential. A key is
/// listed also if it is personal as a whole.
pub fn in_parts<'a>(sample: &'a Sample, personal: &Personal) -> BTreeMap<&'a str, Part<'a>> {
    // An index's key may be personal in one kind of item, and repeat a harmless key in another.
    let is_personal = |name: &str| personal.identifying.contains(name) && !sample.is_any_key(name);
    // A value must be hashed in every item that has it. Otherwise it would leak there, and no longer join.
    let (mut secrets, mut identifying) = (HashMap::new(), HashMap::new());
    for (name, text) in sample.items.iter().flat_map(texts) {
        for piece in pieces(text).filter(|piece| piece.len() >= SHORTEST_IN_TABLE) {
            secrets.extend(label_of_secret(text, piece).map(|label| (piece, label)));
        }
        if is_personal(name) && text.len() >= SHORTEST_IN_TABLE {
            identifying.insert(text, name);
        }
    }
    let mut found = BTreeMap::<_, Part>::new();
    for item in &sample.items {
        for (attribute, text) in texts(item).filter(|(name, _)| !personal.secrets.contains(*name)) {
            let source_of = |piece: &str, is_listed: &dyn Fn(&str) -> bool| {
                let is_source = |(name, value): &(&str, &str)| {
                    *name != attribute
                        && is_listed(name)
                        && value.len() >= SHORTEST_IN_ITEM
                        && value.eq_ignore_ascii_case(piece)
                };
                texts(item).find(is_source).map(|(name, _)| name)
            };
            let secret = |piece: &str| {
                let is_whole_key = piece == text
                    && sample.is_key(attribute)
                    && is_secret(attribute, &[&Value::S(text.into())]);
                source_of(piece, &|name| personal.secrets.contains(name))
                    .or(label_of_secret(text, piece))
                    .or(secrets.get(piece).copied())
                    .or(is_whole_key.then_some(attribute))
                    .map(names::fold)
            };
            let variable = |piece: &str| {
                let source = source_of(piece, &is_personal)
                    .or(identifying.get(piece).copied().filter(|name| *name != attribute));
                let email = is_email(piece).then_some("email");
                email.or(source).map(names::fold).or_else(|| secret(piece))
            };
            let template = template_for(text, variable);
            let is_whole = match sample.is_key(attribute) {
                true => variable(text).is_some(),
                false => secrets.contains_key(text),
            };
            let part = found.entry(attribute).or_default();
            if template.is_none() && !is_whole {
                part.harmless.insert(text);
            } else {
                part.private.add(template);
                if pieces(text).any(|piece| secret(piece).is_some()) {
                    part.secret.get_or_insert_default().add(template_for(text, secret));
                }
            }
        }
    }
    found.retain(|_, part| !part.private.is_empty());
    found
}

fn texts(item: &Item) -> impl Iterator<Item = (&str, &str)> {
    item.iter().filter_map(|(name, value)| match value {
        Value::S(text) => Some((name, text.as_str())),
        _ => None,
    })
}

fn pieces(text: &str) -> impl Iterator<Item = &str> {
    let pairs = text.split('#').filter(|_| is_electrodb(text));
    let values = pairs.flat_map(|pair| pair.match_indices('_').map(|(at, _)| &pair[at + 1..]));
    text.split(SEPARATORS).chain(values).chain([text])
}
