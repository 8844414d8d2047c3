//! Removes and hashes values before they become rows. What only comes near a private path,
//! or may hide one, is removed too.

use std::borrow::Cow;
use std::collections::BTreeSet;

use aws_lc_rs::hmac;

use super::names::{are_alike, nearly_fits};
use super::wrapped::{self, Wrapped};
use super::{Observations, Policy, StoredItem, Warning};
use crate::item::path::{self, has_wildcard, splits};
use crate::item::{Item, Text, Value, from_plain_json, sorted_set};

/// What lies inside more wrapped documents than this is not searched, and so not stored.
const MOST_WRAPPINGS: usize = 1;

#[derive(Clone)]
pub struct HashKey(hmac::Key);

impl HashKey {
    pub fn new(secret: &str) -> Self {
        Self(hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes()))
    }

    pub const SHORTEST: usize = 16;

    /// Only what is plainly weak can be told.
    pub fn is_strong(secret: &str) -> bool {
        secret.trim().chars().count() >= Self::SHORTEST
            && secret.chars().collect::<BTreeSet<_>>().len() >= 5
    }

    pub fn fingerprint(&self) -> String {
        self.hash(&Value::S("dynamerge hash key fingerprint".into())).chars().take(16).collect()
    }

    fn hash(&self, value: &Value) -> String {
        match value {
            Value::B(bytes) => hex::encode(hmac::sign(&self.0, bytes)),
            _ => hex::encode(hmac::sign(&self.0, value.to_text().as_bytes())),
        }
    }
}

/// A private path, and what is left of it at some depth of an item.
#[derive(Clone, Copy, PartialEq)]
struct Cursor<'a> {
    path: &'a str,
    rest: &'a str,
    hashes: bool,
    /// Every name so far was spelt as the path spells it.
    is_exact: bool,
    /// A wildcard led here, so nobody has said that this value has an inside.
    is_roaming: bool,
}

/// One pass over an item, for all paths at once.
struct Walk<'a> {
    policy: &'a Policy,
    key: Option<&'a HashKey>,
    observations: &'a mut Observations,
    /// The names that lead to where it is, and each as a remark may show it: a map's keys are
    /// often data, so what a wildcard matched is not shown.
    trail: Vec<(Text, Text)>,
    hits: usize,
    /// From this depth on, the item was read back from plain JSON, where a binary looks like text.
    plain_from: usize,
    has_guessed: bool,
    /// How many wrapped documents it is inside.
    depth: usize,
}

pub struct Removed {
    pub values: usize,
    /// One of them may have been a binary, which cannot be searched, or text, which could have stayed.
    pub has_guessed: bool,
}

impl Policy {
    /// The item as the warehouse may see it. Without a key, values to hash are left out.
    pub fn conceal<'a>(
        &self,
        item: &'a Item,
        key: Option<&HashKey>,
        observations: &mut Observations,
    ) -> StoredItem<'a> {
        let item = self.with_base64_as_text(item);
        if !self.is_private() {
            return StoredItem(item);
        }
        let mut item = item.into_owned();
        self.keep_included(&mut item, observations);
        self.conceal_private(&mut item, key, observations);
        StoredItem(Cow::Owned(item))
    }

    fn conceal_private(
        &self,
        item: &mut Item,
        key: Option<&HashKey>,
        observations: &mut Observations,
    ) {
        let excluded = self.exclude.iter().map(|path| Cursor::new(path, false));
        let cursors: Vec<_> =
            excluded.chain(self.hash.iter().map(|path| Cursor::new(path, true))).collect();
        let mut walk = Walk::new(self, key, observations);
        self.conceal_renamed(item, &cursors, &mut walk);
        walk.item(item, &cursors);
    }

    /// A path that starts with a column's chosen name may have been meant for its attribute.
    fn conceal_renamed(&self, item: &mut Item, cursors: &[Cursor], walk: &mut Walk) {
        for cursor in cursors {
            let (name, rest) = cursor.path.split_once('.').unzip();
            let name = name.unwrap_or(cursor.path);
            let renamed = self.columns.iter().find(|(attribute, declared)| {
                declared.name.as_deref() == Some(name) && !are_alike(name, attribute)
            });
            let Some((attribute, _)) = renamed.filter(|_| item.get(name).is_none()) else {
                continue;
            };
            if self.private_paths().any(|path| path == attribute) {
                continue;
            }
            let meant = rest.map_or(attribute.clone(), |rest| format!("{attribute}.{rest}"));
            walk.item(item, &[Cursor { rest: &meant, is_exact: false, ..*cursor }]);
        }
    }

    fn leaves_out(&self, attribute: &str) -> bool {
        let starts = |path: &String| splits(path).any(|(piece, _)| path::fits(piece, attribute));
        self.exclude.iter().any(|path| path::names(path, attribute))
            || self.include.as_ref().is_some_and(|paths| !paths.iter().any(starts))
    }

    /// Not included, excluded, or so near a private path that it is left out.
    pub fn never_stores(&self, attribute: &str) -> bool {
        let mut alone = Item::default();
        alone.insert(attribute, Value::Bool(true));
        // Any key will do, since the hash is not looked at.
        self.conceal_private(&mut alone, Some(&HashKey::new("")), &mut Observations::unsampled());
        alone.is_empty() || self.leaves_out(attribute)
    }

    /// Removes from an item that was read back whatever `exclude = [path]` would have kept out.
    pub fn remove_stored(&self, item: &mut Item, path: &str, was_packed: bool) -> Removed {
        let (observations, cursors) = (&mut Observations::unsampled(), [Cursor::new(path, false)]);
        let mut walk = Walk {
            plain_from: if was_packed { 1 } else { 2 },
            ..Walk::new(self, None, observations)
        };
        self.conceal_renamed(item, &cursors, &mut walk);
        walk.item(item, &cursors);
        Removed { values: walk.hits, has_guessed: walk.has_guessed }
    }

    /// Has `edit` work on what the value holds, if it is declared to be encoded, and encodes that
    /// again if it was changed. `edit` says whether the value stays, and is not called if it
    /// cannot be decoded, which gives `Some(None)`.
    pub(super) fn edit_decoded(
        &self,
        place: &str,
        value: &mut Value,
        edit: impl FnOnce(&mut Value) -> bool,
    ) -> Option<Option<bool>> {
        let (kind, encoding) =
            self.document_at(place).filter(|(_, encoding)| encoding.starts_from(value))?;
        let Some((before, _)) = encoding.decode(value, kind) else { return Some(None) };
        let mut after = before.clone();
        let stays = edit(&mut after);
        if stays && after != before {
            return Some(
                encoding.encode(after, kind).map(|encoded| *value = encoded).map(|()| true),
            );
        }
        Some(Some(stays))
    }
}

impl<'a> Cursor<'a> {
    fn new(path: &'a str, hashes: bool) -> Self {
        Self { path, rest: path, hashes, is_exact: true, is_roaming: false }
    }
}

impl<'a> Walk<'a> {
    fn new(
        policy: &'a Policy,
        key: Option<&'a HashKey>,
        observations: &'a mut Observations,
    ) -> Self {
        Self {
            policy,
            key,
            observations,
            trail: Vec::new(),
            hits: 0,
            plain_from: usize::MAX,
            has_guessed: false,
            depth: 0,
        }
    }

    /// For what was parsed from text, and so never held a binary.
    fn in_document(&mut self, document: &mut Value, cursors: &[Cursor]) -> bool {
        let plain_from = std::mem::replace(&mut self.plain_from, usize::MAX);
        let stays = self.inside(document, cursors);
        self.plain_from = plain_from;
        stays
    }

    fn item(&mut self, item: &mut Item, cursors: &[Cursor]) {
        item.retain(|name, value| {
            let (mut ends, mut inside, mut shown) = (Vec::new(), Vec::new(), "*");
            for cursor in cursors {
                for (piece, rest) in
                    splits(cursor.rest).filter(|(piece, _)| nearly_fits(piece, name))
                {
                    let (is_exact, is_roaming) =
                        (cursor.is_exact && path::fits(piece, name), has_wildcard(piece));
                    let next =
                        Cursor { is_exact, is_roaming, rest: rest.unwrap_or_default(), ..*cursor };
                    let found = if rest.is_some() { &mut inside } else { &mut ends };
                    if !found.contains(&next) {
                        found.push(next);
                    }
                    if !is_roaming || self.trail.is_empty() {
                        shown = name;
                    }
                }
            }
            if ends.is_empty() && inside.is_empty() {
                return true;
            }
            self.trail.push((name.into(), shown.into()));
            let stays = self.attribute(value, &ends, inside);
            self.trail.pop();
            stays
        });
    }

    fn shown_trail(&self) -> String {
        self.trail.iter().map(|(_, shown)| shown.as_str()).collect::<Vec<_>>().join(".")
    }

    /// Like `inside`, for a value that may be declared to be encoded.
    fn through_encoding(&mut self, value: &mut Value, cursors: &[Cursor]) -> bool {
        let policy = self.policy;
        let may_be_encoded = matches!(value, Value::S(_) | Value::B(_)) && !cursors.is_empty();
        if !may_be_encoded || policy.declarations().all(|(.., encoding)| !encoding.is_layered()) {
            return self.inside(value, cursors);
        }
        let place = self.trail.iter().map(|(name, _)| name.as_str()).collect::<Vec<_>>().join(".");
        match policy.edit_decoded(&place, value, |decoded| self.in_document(decoded, cursors)) {
            Some(Some(stays)) => stays,
            Some(None) => self.withhold(cursors),
            None => self.inside(value, cursors),
        }
    }

    /// Says whether the attribute stays. An exact path outranks one that only comes near.
    fn attribute(&mut self, value: &mut Value, ends: &[Cursor], mut inside: Vec<Cursor>) -> bool {
        let Some(end) = ends.iter().min_by_key(|end| (!end.is_exact, end.hashes)) else {
            return self.through_encoding(value, &inside);
        };
        self.hits += 1;
        self.observations.matched(end.path, value);
        if !end.is_exact {
            self.observations
                .add(Warning::NearMiss { path: end.path.into(), spelt: self.shown_trail() });
        }
        // A hash is taken of what is left once the excluded paths are gone.
        inside.retain(|cursor| !cursor.hashes);
        if !end.is_exact || !end.hashes || !self.through_encoding(value, &inside) {
            return false;
        }
        match self.key {
            _ if *value == Value::Null => {}
            Some(key) => *value = Value::S(key.hash(value).into()),
            None => return false,
        }
        true
    }

    /// A path goes through every member of a list or set, and into text that holds JSON.
    fn inside(&mut self, value: &mut Value, cursors: &[Cursor]) -> bool {
        let is_roaming = || cursors.iter().all(|cursor| cursor.is_roaming);
        match value {
            _ if cursors.is_empty() => {}
            Value::M(item) => self.item(item, cursors),
            Value::L(members) => {
                // The members of a list are in plain JSON, even where the list is an attribute of its own.
                let plain_from = self.plain_from;
                self.plain_from = if plain_from == usize::MAX { plain_from } else { 0 };
                self.members(members, cursors);
                self.plain_from = plain_from;
            }
            Value::Ss(_) | Value::Ns(_) | Value::Bs(_)
                if cursors.iter().any(|cursor| path::past_members(cursor.rest) == Some(None)) =>
            {
                let mut members = value.members();
                self.members(&mut members, cursors);
                *value = Value::L(members);
            }
            Value::S(text) => return self.text(text, cursors),
            Value::Ss(texts) => {
                texts.retain_mut(|text| self.text(text, cursors));
                *texts = sorted_set(std::mem::take(texts));
            }
            Value::B(bytes) if bytes.is_empty() => {}
            Value::B(bytes)
                if is_roaming() && !self.may_hide(wrapped::in_bytes(bytes), cursors) => {}
            Value::Bs(set)
                if is_roaming()
                    && !set
                        .iter()
                        .any(|bytes| self.may_hide(wrapped::in_bytes(bytes), cursors)) => {}
            Value::B(_) | Value::Bs(_) => return self.withhold(cursors),
            Value::Null | Value::Bool(_) | Value::N(_) | Value::Ns(_) => {}
        }
        true
    }

    /// A `*` may stand for the members, though a path needs none to go through them.
    fn members(&mut self, members: &mut [Value], cursors: &[Cursor]) {
        let (mut ends, mut inside) = (Vec::new(), cursors.to_vec());
        for cursor in cursors {
            match path::past_members(cursor.rest)
                .map(|rest| rest.map(|rest| Cursor { rest, is_roaming: true, ..*cursor }))
            {
                Some(Some(next)) if !inside.contains(&next) => inside.push(next),
                Some(None) => ends.push(*cursor),
                _ => {}
            }
        }
        for member in members {
            let stays = if ends.is_empty() {
                self.inside(member, &inside)
            } else {
                self.attribute(member, &ends, inside.clone())
            };
            if !stays {
                *member = Value::Null;
            }
        }
    }

    /// JSON in which nothing is private stays as it was written.
    fn text(&mut self, text: &mut Text, cursors: &[Cursor]) -> bool {
        let json = text.trim_start_matches('\u{feff}').trim();
        let is_named = cursors.iter().any(|cursor| !cursor.is_roaming);
        for inside in wrapped::in_text(json) {
            let is_document = match &inside {
                Wrapped::Document(text) => {
                    is_named && from_plain_json(text, &std::convert::identity).is_some()
                }
                other => is_named && *other != Wrapped::Nothing,
            };
            if is_document || self.may_hide(inside, cursors) {
                return self.withhold(cursors);
            }
        }
        if is_named && self.trail.len() >= self.plain_from && !text.is_empty() {
            let is_hash = !self.policy.hash.is_empty()
                && json.len() == 64
                && json.bytes().all(|byte| byte.is_ascii_hexdigit());
            if wrapped::is_plain_binary(text) && !is_hash {
                self.has_guessed = true;
                return self.withhold(cursors);
            }
        }
        if !json.starts_with(['{', '[', '"']) {
            return true;
        }
        let Some(mut document) = from_plain_json(json, &std::convert::identity) else {
            // Broken JSON, or another notation. "[draft] Dear Ann" is neither.
            let is_named = |cursor: &Cursor| {
                let name = cursor.rest.rsplit('.').next().unwrap_or_default();
                let mut words = json.split(|letter: char| "\"'\\{}[],:=".contains(letter));
                words.any(|word| nearly_fits(name, word.trim()))
            };
            return !cursors.iter().any(is_named) || self.withhold(cursors);
        };
        let hits_before = self.hits;
        let stays = self.in_document(&mut document, cursors);
        if self.hits > hits_before {
            *text = document.to_plain_json().into();
        }
        stays
    }

    /// Whether a path finds anything in what is wrapped, or cannot look.
    fn may_hide(&self, wrapped: Wrapped, cursors: &[Cursor]) -> bool {
        let mut text = match wrapped {
            Wrapped::Nothing => return false,
            Wrapped::Opaque => return true,
            Wrapped::Document(text) => text,
        };
        // A document may hold further wrapped ones, each up to the limit in size.
        if self.depth >= MOST_WRAPPINGS {
            return true;
        }
        let observations = &mut Observations::unsampled();
        let mut trial =
            Walk { depth: self.depth + 1, ..Walk::new(self.policy, None, observations) };
        trial.trail = self.trail.clone();
        !trial.text(&mut text, cursors) || trial.hits > 0
    }

    fn withhold(&mut self, cursors: &[Cursor]) -> bool {
        self.hits += 1;
        for cursor in cursors {
            self.observations.matched(cursor.path, &Value::Null);
            let (path, parent) = (cursor.path.into(), self.shown_trail());
            self.observations.add(Warning::Unreadable { path, parent });
        }
        false
    }
}
