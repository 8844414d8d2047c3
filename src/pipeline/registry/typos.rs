//! Refuses a first load under a private path that seems misspelt, since a warning would come after the leak.

use std::collections::BTreeSet;

use crate::base::error::{Error, Result};
use crate::config::write::quoted;
use crate::item::{Item, Value};
use crate::target::{Fit, Policy, Target, Template, names};

const LEVELS: usize = 6;
/// A table with more paths than this has data for names.
const MOST_PATHS: usize = 10_000;

/// `is_whole` means that the sample is all of the table, so a path that it lacks is not merely rare.
pub fn check_spelling(target: &Target, sample: &[&Item], is_whole: bool) -> Result<()> {
    let (policy, mut paths) = (&target.state.policy, BTreeSet::new());
    sample.iter().for_each(|item| add_paths(&mut paths, "", item, LEVELS));
    let shown = Vec::from_iter(paths.iter().filter(|path| is_shown(policy, path)));
    let mistake = |typed: &String| {
        let is_unknown = || {
            // A path that differs only in case is left out anyway.
            let is_alike = |path: &String| {
                typed.contains('.') == path.contains('.') && names::are_alike(typed, path)
            };
            !paths.iter().any(is_alike)
                && sample.iter().all(|item| policy.values_at((*item).clone(), typed).is_empty())
        };
        let (found, attribute) = meant_by(typed, &shown, is_whole).filter(|_| is_unknown())?;
        Some((
            format!("no sampled item has the private {typed:?}, but some have {found}"),
            attribute,
        ))
    };
    let mut private = policy.private_paths().chain(policy.hash_parts.keys());
    let Some((mistake, attribute)) =
        private.find_map(mistake).or_else(|| misspelt_template(policy, sample))
    else {
        return Ok(());
    };
    Err(Error::usage(format!(
        "table {:?}: {mistake}; correct it, or, if readers may see those values, add public = [{}]",
        target.state.source.name,
        quoted(attribute)
    )))
}

fn add_paths(paths: &mut BTreeSet<String>, parent: &str, item: &Item, levels: usize) {
    for (name, value) in item.iter() {
        if levels == 0 || paths.len() >= MOST_PATHS {
            return;
        }
        let path = format!("{parent}{name}");
        let members =
            if let Value::L(all) = value { &all[..] } else { std::slice::from_ref(value) };
        for member in members {
            if let Value::M(map) = member {
                add_paths(paths, &format!("{path}."), map, levels - 1);
            }
        }
        paths.insert(path);
    }
}

fn first(path: &str) -> &str {
    path.split('.').next().unwrap_or(path)
}

fn last(path: &str) -> &str {
    path.rsplit('.').next().unwrap_or(path)
}

fn is_shown(policy: &Policy, path: &str) -> bool {
    policy.withholds(path).is_none()
        && !policy.hashes(path)
        && !policy.hash_parts.contains_key(path)
        && !policy.is_public(path)
        && !policy.is_public(first(path))
}

/// Describes the path that `typed` was probably meant for. Also returns how `public` would name it.
fn meant_by<'a>(typed: &str, paths: &[&'a String], is_whole: bool) -> Option<(String, &'a str)> {
    // People write a path as other tools do: with slashes, indexes or DynamoDB JSON's tags, or as a column's name.
    let is_name =
        |piece: &&str| !["M", "L", "S", "N"].contains(piece) && piece.parse::<u32>().is_err();
    let dotted = Vec::from_iter(typed.split(['.', '/']).filter(is_name)).join(".");
    let is_meant = |path: &&String| {
        names::is_typo(typed, path)
            || **path == dotted
            || names::fold(path) == typed
            || typed.split(',').any(|one| one.trim() == *path)
    };
    if let Some(path) = paths.iter().copied().find(is_meant) {
        return Some((format!("{path:?}, which would be stored"), path));
    }
    // The names in between may be data, so the message leaves them out.
    let name = last(typed);
    let path = paths.iter().find(|path| last(path) == name && (is_whole || name == typed))?;
    let found = format!(
        "{name:?} in another place, where it would be stored (\"**.{name}\" covers every place)"
    );
    Some((found, first(path)))
}

/// Describes a template that fits no sampled value, and whose label is nearly that of a value which stays in clear.
fn misspelt_template<'a>(policy: &'a Policy, sample: &[&Item]) -> Option<(String, &'a str)> {
    policy.hash_parts.iter().find_map(|(attribute, parts)| {
        let texts = sample.iter().filter_map(|item| match item.get(attribute)? {
            Value::S(text) => Some(text.as_str()),
            _ => None,
        });
        let clear = texts.clone().filter(|text| matches!(parts.fit(text), Fit::None));
        let labels = BTreeSet::from_iter(clear.filter_map(|text| text.split_inclusive('#').next()));
        let mut unused =
            parts.templates().iter().filter(|one| !texts.clone().any(|text| one.read(text).is_some()));
        let (typed, label) = unused.find_map(|Template { start, .. }| {
            let is_near = |label: &&&str| {
                *label != start && (label.eq_ignore_ascii_case(start) || names::is_typo(start, label))
            };
            Some((start, labels.iter().find(is_near)?))
        })?;
        let mistake = format!(
            "no sampled {attribute:?} starts with the {typed:?} of `hash_parts`, but some start with {label:?}, and would be stored in clear"
        );
        (!policy.is_public(attribute)).then_some((mistake, attribute.as_str()))
    })
}
