//! Refuses a first load under a private path that seems misspelt, since a warning would come after the leak.

use crate::base::error::{Error, Result};
use crate::config::write::quoted;
use crate::item::{Item, Value, path};
use crate::target::{Target, names};

pub fn check_spelling(target: &Target, sample: &[&Item]) -> Result<()> {
    let policy = &target.state.policy;
    let exact = policy.private_paths().filter(|path| !path::has_wildcard(path));
    for typed in exact.chain(policy.hash_parts.keys()) {
        let is_shown = |meant: &String| {
            policy.withholds(meant).is_none()
                && !policy.hashes(meant)
                && !policy.hash_parts.contains_key(meant)
                && !policy.is_public(meant)
        };
        if let Some(meant) = meant_by(typed, sample).into_iter().find(is_shown) {
            return Err(Error::usage(format!(
                "table {:?}: no sampled item has the private {typed:?}, but some have {meant:?}, which would be stored; \
                 correct the spelling, or, if readers may see {meant:?}, add public = [{}]",
                target.state.source.name,
                quoted(&meant)
            )));
        }
    }
    Ok(())
}

/// Returns the items' paths that are one typo away, unless an item has the path itself.
fn meant_by(typed: &str, items: &[&Item]) -> Vec<String> {
    let attributes = || items.iter().flat_map(|item| item.iter());
    if attributes().any(|(name, _)| names::are_alike(typed, name)) {
        return Vec::new();
    }
    let (first, rest) = typed.split_at(typed.find('.').unwrap_or(typed.len()));
    let values = attributes().filter(|(name, _)| names::are_alike(first, name));
    let values = Vec::from_iter(values.map(|(_, value)| value));
    if values.is_empty() {
        let near = attributes().filter(|(name, _)| names::is_typo(first, name));
        let mut near = Vec::from_iter(near.map(|(name, _)| format!("{name}{rest}")));
        near.dedup();
        return near;
    }
    let maps = Vec::from_iter(values.into_iter().flat_map(maps_in));
    let inner = meant_by(rest.trim_start_matches('.'), &maps);
    inner.iter().map(|inner| format!("{first}.{inner}")).collect()
}

fn maps_in(value: &Value) -> Vec<&Item> {
    match value {
        Value::M(map) => vec![map],
        Value::L(members) => members.iter().flat_map(maps_in).collect(),
        _ => Vec::new(),
    }
}
