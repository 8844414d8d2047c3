//! Applies `include`, by removing whatever no path matches. Names must match exactly, so a typo stores less, not more.

use std::convert::identity;

use super::names::nearly_fits;
use super::privacy::Edited;
use super::{Observations, Policy, Warning};
use crate::item::path::{self, PastMembers, has_wildcard, past_members, splits};
use crate::item::{Item, Value, from_plain_json};

/// An included path, and the part of it that is still to be matched.
type Cursor<'a> = (&'a str, &'a str);

impl Policy {
    pub fn keep_included(&self, item: &mut Item, observations: &mut Observations) {
        Inclusion { policy: self, is_stored: false }.keep(item, observations);
    }

    /// Like `keep_included`, for a stored item. A hashed value is kept whole, since the paths cannot look inside it.
    pub fn keep_included_of_stored(&self, item: &mut Item) {
        Inclusion { policy: self, is_stored: true }.keep(item, &mut Observations::unsampled());
    }
}

struct Inclusion<'a> {
    policy: &'a Policy,
    is_stored: bool,
}

impl Inclusion<'_> {
    fn keep(&self, item: &mut Item, observations: &mut Observations) {
        if let Some(paths) = &self.policy.include {
            let cursors: Vec<_> = paths.iter().map(|path| (path.as_str(), path.as_str())).collect();
            self.keep_attributes(item, &cursors, "", observations);
        }
    }

    /// Whether the value is a stored hash. `parent` is the value's own path, followed by a dot.
    fn is_hash(&self, value: &Value, parent: &str) -> bool {
        let places = [parent.strip_suffix('.').unwrap_or(parent), &format!("{parent}*")];
        let is_hashed = |path: &String| places.iter().any(|place| path::covers(path, place));
        self.is_stored
            && matches!(value, Value::S(text) if text.len() == 64)
            && self.policy.hash.iter().any(is_hashed)
    }

    /// `parent` is empty, or ends in a dot.
    fn keep_attributes(
        &self,
        item: &mut Item,
        cursors: &[Cursor],
        parent: &str,
        observations: &mut Observations,
    ) {
        item.retain(|name, value| {
            let (mut is_whole, mut inside, mut near) = (false, Vec::new(), None);
            for (path, rest) in cursors {
                for (piece, rest) in splits(rest) {
                    match rest {
                        _ if !path::fits(piece, name) => {
                            let is_near = observations.is_sampling()
                                && !has_wildcard(piece)
                                && nearly_fits(piece, name);
                            near = near.or(is_near.then_some(path));
                        }
                        Some(rest) if inside.contains(&(*path, rest)) => {}
                        Some(rest) => inside.push((*path, rest)),
                        None => {
                            observations.found(path);
                            is_whole = true;
                        }
                    }
                }
            }
            if is_whole || inside.is_empty() {
                if let Some(path) = near.filter(|_| !is_whole) {
                    observations
                        .add(Warning::NotIncluded { path: (*path).into(), name: name.into() });
                }
                return is_whole;
            }
            let place = format!("{parent}{name}");
            let mut keep = |value: &mut Value| {
                self.keep_inside(value, &inside, &format!("{place}."), observations)
            };
            if self.is_hash(value, &format!("{place}.")) {
                return true;
            }
            match self.policy.edit_decoded(&place, value, &mut keep) {
                Edited::Stays => true,
                Edited::Goes => false,
                Edited::Failed => {
                    let path = inside[0].0.into();
                    observations.add(Warning::Undecodable { path, parent: place.clone() });
                    false
                }
                Edited::NotEncoded => keep(value),
            }
        });
    }

    /// Filters the contents of `value`, and returns whether anything is left. List members keep their positions.
    fn keep_inside(
        &self,
        value: &mut Value,
        cursors: &[Cursor],
        parent: &str,
        observations: &mut Observations,
    ) -> bool {
        let ends_at_members = |(_, rest): &&Cursor| past_members(rest) == PastMembers::Ends;
        match value {
            Value::M(item) => {
                self.keep_attributes(item, cursors, parent, observations);
                !item.is_empty()
            }
            Value::L(_) | Value::Ss(_) | Value::Ns(_) | Value::Bs(_)
                if let Some((path, _)) = cursors.iter().find(ends_at_members) =>
            {
                observations.found(path);
                true
            }
            Value::L(members) => {
                let mut inside = cursors.to_vec();
                for &(path, rest) in cursors {
                    if let PastMembers::Continues(rest) = past_members(rest)
                        && !cursors.contains(&(path, rest))
                    {
                        inside.push((path, rest));
                    }
                }
                for member in members.iter_mut() {
                    if !self.keep_inside(member, &inside, parent, observations) {
                        *member = Value::Null;
                    }
                }
                members.iter().any(|member| *member != Value::Null)
            }
            Value::S(text) if text.trim_start().starts_with(['{', '[']) => {
                let Some(mut document) = from_plain_json(text, &identity) else {
                    return unreadable(cursors, parent, observations);
                };
                let stays = self.keep_inside(&mut document, cursors, parent, observations);
                *text = document.to_plain_json().into();
                stays
            }
            Value::B(_) => unreadable(cursors, parent, observations),
            _ => self.is_hash(value, parent),
        }
    }
}

/// Returns false, to drop an unreadable value. Only paths without wildcards warn, since a wildcard can reach any value.
fn unreadable(cursors: &[Cursor], parent: &str, observations: &mut Observations) -> bool {
    for (path, _) in cursors.iter().filter(|(path, _)| !has_wildcard(path)) {
        let parent = parent.trim_end_matches('.').into();
        observations.add(Warning::Undecodable { path: (*path).into(), parent });
    }
    false
}
