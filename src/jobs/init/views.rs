//! A view for each kind of item, and for each of its lists.

use std::collections::BTreeMap;

use super::entities::{Entity, MIXED, NAMELESS};
use super::personal::Personal;
use super::{Sample, interpretations, records, words};
use crate::item::{Item, Value};
use crate::target::{Test, View, names};

/// A view name of this length fits every warehouse, even after the longest target name.
const LONGEST_NAME: usize = 18;
/// More views than this would bury the rest of the file.
const MOST_KINDS: usize = 100;

pub struct Proposal {
    pub name: String,
    pub view: View,
    pub note: String,
    /// Sentences for the user, about the names that are guessed or not known.
    pub doubts: Vec<String>,
}

pub struct Proposer<'a> {
    pub sample: &'a Sample,
    pub personal: &'a Personal,
    /// Returns an item with its declared documents decoded.
    pub decode: &'a dyn Fn(&Item) -> Item,
    /// The most bytes that a view's name may have.
    pub room: usize,
}

impl Proposer<'_> {
    /// Returns the views, and a sentence for each kind of item that gets none.
    pub fn propose(&self, entities: &[Entity]) -> (Vec<Proposal>, Vec<String>) {
        let (mut proposals, mut omissions) = (Vec::new(), Vec::new());
        if let Some(more) = entities.get(MOST_KINDS..).filter(|more| !more.is_empty()) {
            omissions.push(format!(
                "Only {MOST_KINDS} of the {} kinds of item get a view.",
                MOST_KINDS + more.len()
            ));
        }
        for entity in entities.iter().take(MOST_KINDS) {
            let is_ambiguous =
                entities.iter().filter(|other| other.name == entity.name).count() > 1;
            let (parent, mut doubts) = (&entity.parent, entity.doubts.clone());
            let name = match entity.name.as_str() {
                "" if entities.len() > 1 => {
                    doubts.insert(NAMELESS.into());
                    "other".to_owned()
                }
                name if is_ambiguous && parent != name && !parent.is_empty() => {
                    format!("{parent}_{name}")
                }
                name => name.to_owned(),
            };
            let (plural, count) = (
                if entity.is_named { words::plural(&name) } else { name.clone() },
                entity.items.len(),
            );
            if !entity.is_exact {
                omissions.push(format!(
                    "The kind {name:?} ({count} of the sampled items) gets no view, because neither its keys nor its attributes tell it from every other kind."
                ));
                continue;
            }
            let doubts = Vec::from_iter(doubts);
            if entities.len() > 1 {
                let view = View { columns: Some(self.columns(entity)), ..entity.view.clone() };
                let note = format!("{count} of the sampled items");
                self.add(&mut proposals, Proposal { name: plural, view, note, doubts });
            } else if !entity.view.variables().is_empty() {
                let name = if name.is_empty() { "parts".to_owned() } else { plural };
                let note = "every item, with its key taken apart".to_owned();
                self.add(
                    &mut proposals,
                    Proposal { name, view: entity.view.clone(), note, doubts },
                );
            } else if entity.doubts.contains(MIXED) {
                omissions.push(MIXED.into());
            }
            let items: Vec<_> = entity.items.iter().map(|item| (self.decode)(item)).collect();
            for (attribute, values) in records::attributes(&items) {
                let Some(view) = self.of_list(attribute, &values, &entity.view) else { continue };
                let list = names::fold(attribute);
                let is_clear = entities.len() == 1 || list.starts_with(&name);
                let list = if is_clear { list } else { format!("{name}_{list}") };
                let is_taken = entities.iter().any(|other| words::plural(&other.name) == list);
                let list = if is_taken { format!("{list}_list") } else { list };
                let view = View {
                    columns: Some(entity.ids.clone()).filter(|ids| !ids.is_empty()),
                    ..view
                };
                let note = format!("one row for each member of {attribute:?}");
                self.add(&mut proposals, Proposal { name: list, view, note, doubts: Vec::new() });
            }
        }
        (proposals, omissions)
    }

    fn columns(&self, entity: &Entity) -> Vec<String> {
        let variables = entity.view.variables();
        let is_constant = |name: &str| matches!(entity.view.tests.get(name), Some(Test::OneOf(_)));
        let is_shown = |name: &&str| {
            !self.sample.is_any_key(name)
                && !is_constant(name)
                && *name != "__edb_v__"
                && !variables.contains(&names::fold(name))
                && !self.personal.secrets.contains(*name)
        };
        let attributes = records::attributes(entity.items.iter().copied());
        attributes.into_keys().filter(is_shown).map(String::from).collect()
    }

    fn of_list(&self, attribute: &str, values: &[&Value], rows: &View) -> Option<View> {
        let is_list = |value: &&Value| matches!(value, Value::L(_) | Value::Ss(_) | Value::Ns(_));
        if !values.iter().all(is_list)
            || values.iter().all(|value| value.members().is_empty())
            || self.personal.has(attribute)
        {
            return None;
        }
        let mut fields = BTreeMap::new();
        for (field, values) in records::fields(&records::maps(values)) {
            let path = format!("{attribute}.{field}");
            if !self.personal.secrets.contains(&path) {
                fields.insert(field.to_owned(), interpretations::field_type(field, &values));
            }
        }
        let has_value = rows.variables().iter().any(|name| name == "value");
        let each = Some(attribute.to_owned());
        (!has_value || !fields.is_empty()).then(|| View { each, fields, ..rows.clone() })
    }

    fn add(&self, proposals: &mut Vec<Proposal>, mut proposal: Proposal) {
        let wanted = proposal.name.trim_matches('_');
        let stem = wanted[..wanted.floor_char_boundary(self.room.max(LONGEST_NAME) - 3)]
            .trim_end_matches('_');
        let stem = if names::is_plain(stem, usize::MAX) { stem } else { "view" };
        let is_free =
            |name: &String| name != "current" && proposals.iter().all(|other| other.name != *name);
        let mut names =
            [stem.to_owned()].into_iter().chain((2..).map(|number| format!("{stem}_{number}")));
        let name = names.find(is_free).unwrap_or_default();
        if name != stem || stem == "view" {
            proposal
                .doubts
                .push("The sample suggests no name of its own for this view, so rename it.".into());
        }
        proposals.push(Proposal { name, ..proposal });
    }
}
