//! Refuses a policy under which private values would still be stored, as copies in other attributes.

use std::collections::{BTreeMap, BTreeSet};

use crate::base::error::{Error, Result};
use crate::config::write::{self, array, key};
use crate::pipeline::Settings;
use crate::target::{Copies, OfPath, Shapes, Target, Warning};

/// Fails if most of the sampled items that have one of the `judged` paths show its value elsewhere too.
pub fn check_copies(
    target: &Target,
    copies: &Copies,
    is_judged: impl Fn(&str) -> bool,
) -> Result<()> {
    let usual: Vec<_> =
        copies.paths().filter(|(path, found)| is_judged(path) && found.is_usual()).collect();
    if usual.is_empty() {
        return Ok(());
    }
    let found: Vec<_> = usual.iter().map(|(path, found)| found.describe(path)).collect();
    let fix = lines_to_add(target, usual.iter().map(|(_, found)| *found));
    Err(Error::usage(format!("table {:?}: {}; {fix}", target.state.source.name, found.join("; "))))
}

/// Returns the settings that would hide these copies, as the end of a message.
pub fn lines_to_add<'a>(target: &Target, found: impl Iterator<Item = &'a OfPath>) -> String {
    let mut attributes = BTreeMap::<_, Shapes>::new();
    for (attribute, shapes) in found.flat_map(|found| &found.attributes) {
        attributes.entry(attribute).or_default().absorb(shapes);
    }
    let (mut parts, mut whole) = (BTreeMap::<&str, Vec<String>>::new(), Vec::new());
    for (attribute, shapes) in &attributes {
        match shapes.templates() {
            Some(templates) => drop(parts.insert(attribute, templates)),
            None => whole.push(*attribute),
        }
    }
    // A section has one `hash_parts`, so the line must keep the templates that are there.
    let present = &target.state.policy.hash_parts;
    let is_replacement = !parts.is_empty() && !present.is_empty();
    for (attribute, own) in present.iter().filter(|_| is_replacement) {
        let templates = parts.entry(attribute).or_default();
        let own = own.templates().iter().cloned().map(String::from);
        *templates = BTreeSet::from_iter(own.chain(templates.drain(..))).into_iter().collect();
    }
    let parts = Vec::from_iter(parts.iter().map(|(name, all)| (key(name), write::templates(all))));
    let place = if is_replacement { " in place of the `hash_parts` that it has" } else { "" };
    let may_exclude = !whole.iter().any(|attribute| target.state.layout.is_key(attribute));
    let or_exclude = if may_exclude { " (or `exclude`)" } else { "" };
    let lines = [
        (!parts.is_empty()).then(|| format!("hash_parts = {}{place}", write::table(parts))),
        (!whole.is_empty()).then(|| {
            format!(
                "{} to `hash`{or_exclude}",
                Vec::from_iter(whole.iter().map(|name| write::quoted(name))).join(", ")
            )
        }),
    ];
    format!(
        "in the table's section, add {}; or, if readers may see those values, add public = {}",
        lines.into_iter().flatten().collect::<Vec<_>>().join(", and "),
        array(attributes.keys())
    )
}

/// Returns each attribute in which a writer has seen a copy, with a warning, unless it is public by now.
pub fn known_copies(settings: &Settings, target: &Target) -> Vec<(String, Warning)> {
    let (state, mut copies) = (&target.state, target.state.status.copies.clone());
    copies.retain(|name, _| {
        !state.policy.is_public(name) && !settings.is_public(&state.source.name, name)
    });
    copies
        .into_iter()
        .map(|(attribute, path)| (attribute.clone(), Warning::Copied { path, attribute }))
        .collect()
}
