//! Collects warnings about the configuration while items become rows. Warnings contain names, never values.

use std::collections::BTreeSet;

use super::cell::{Cell, cell_to_value, closest};
use super::copies::{Copies, PrivateTexts, for_each_text};
use super::hashing::Hashing;
use super::names::{are_alike, nearly_fits};
use super::{ColumnType, Field, Policy, Row, StoredItem, Target, View, Warning};
use crate::base::time::DAY;
use crate::item::{Item, Key, Number, Value, epoch};

/// The costly checks run only on this many of the first items.
const SAMPLE_ITEMS: u64 = 1000;
const MOST_WARNINGS: usize = 100;

#[derive(Clone, Debug, Default)]
pub struct Observations {
    pub warnings: BTreeSet<Warning>,
    /// The private paths that have matched a value, exactly or nearly.
    matched: BTreeSet<String>,
    /// The included paths and `from` paths that have matched a value.
    found: BTreeSet<String>,
    /// The views that some row belongs to.
    filled: BTreeSet<String>,
    /// The (view, field) pairs for which some list member had the field.
    fields: BTreeSet<(String, String)>,
    /// By slot, whether some item has the column's attribute.
    columns: Vec<bool>,
    /// How many items have been concealed, and how many have become rows.
    concealed: u64,
    pub items: u64,
    /// How many items `where` has tested, and how many of them passed.
    pub tested: u64,
    passed: u64,
    /// How many items `where` had tested before these observations began.
    tested_before: u64,
    /// The private texts of the current item.
    texts: PrivateTexts,
    pub copies: Copies,
}

impl Observations {
    /// Returns observations that skip the costly checks, for a caller that will not read the result.
    pub fn unsampled() -> Self {
        let all = SAMPLE_ITEMS;
        Self { concealed: all, items: all, tested_before: all, ..Self::default() }
    }

    /// Returns empty observations that continue this sample's item counts.
    pub fn continued(&self) -> Self {
        let Self { concealed, items, tested: tested_before, .. } = *self;
        Self { concealed, items, tested_before, ..Self::default() }
    }

    pub fn add(&mut self, warning: Warning) {
        if self.warnings.len() < MOST_WARNINGS {
            self.warnings.insert(warning);
        }
    }

    /// Merges `other` into these observations, and returns the warnings that are new.
    pub fn absorb(&mut self, other: Self) -> Vec<Warning> {
        self.concealed = self.concealed.max(other.concealed);
        self.items = self.items.max(other.items);
        (self.tested, self.passed) = (self.tested + other.tested, self.passed + other.passed);
        self.copies.absorb(other.copies);
        self.matched.extend(other.matched);
        self.found.extend(other.found);
        self.filled.extend(other.filled);
        self.fields.extend(other.fields);
        let slots = 0..other.columns.len();
        slots.filter(|slot| other.columns[*slot]).for_each(|slot| self.met(slot));
        let room = MOST_WARNINGS.saturating_sub(self.warnings.len());
        let news: Vec<_> = other.warnings.difference(&self.warnings).take(room).cloned().collect();
        self.warnings.extend(news.clone());
        news
    }

    /// Describes each setting that has matched nothing so far, as the subject of a sentence. Declared columns are
    /// listed only if the sample `is_representative`, since many are for rare attributes.
    pub fn unmatched(&self, target: &Target, is_representative: bool) -> Vec<String> {
        let state = &target.state;
        let (policy, is_unfound) = (&state.policy, |path: &&String| !self.found.contains(*path));
        let is_key =
            |path: &&String| state.layout.keys.iter().any(|key| key.column.attribute == **path);
        let private = policy.private_paths().filter(|path| !self.matched.contains(*path));
        let included =
            policy.include.iter().flatten().filter(is_unfound).filter(|path| !is_key(path));
        let nested = policy.nested.values().map(|column| &column.from).filter(is_unfound);
        let parts = policy.hash_parts.keys().filter(|attribute| !self.matched.contains(*attribute));
        let tested = policy.filter.keys().filter(is_unfound);
        let tested = tested.filter(|path| !policy.columns.contains_key(*path));
        let is_explained = |name: &String| {
            self.warnings
                .iter()
                .any(|warning| matches!(warning, Warning::EmptyView { view, .. } if view == name))
        };
        let views = state.status.views.configured.iter().filter(|(name, view)| {
            !view.is_by_prefix() && !self.filled.contains(*name) && !is_explained(name)
        });
        let is_unmet = |attribute: &&String| {
            let is_met = |field: &Field| self.columns.get(field.slot) == Some(&true);
            is_representative
                && policy.withholds(attribute).is_none()
                && !policy.hashes(attribute)
                && !target
                    .shown_as(attribute)
                    .is_some_and(|field| is_met(field) || policy.nested.contains_key(&field.name))
        };
        let mut columns: BTreeSet<_> = policy.columns.keys().collect();
        let mut fields = Vec::new();
        for (name, view) in &state.status.views.configured {
            columns.extend(view.columns.iter().flatten().filter(|_| !policy.packed));
            let is_unfound =
                |field: &&String| !self.fields.contains(&(name.clone(), (*field).clone()));
            let unfound =
                view.fields.keys().filter(is_unfound).filter(|_| self.filled.contains(name));
            fields.extend(unfound.map(|field| format!("the field {field:?} of the view {name}")));
        }
        let unmet = columns.into_iter().filter(is_unmet);
        (private.map(|path| format!("the private path {path:?}{}", syntax_hint(path))))
            .chain(parts.map(|attribute| format!("`hash_parts` for {attribute:?}")))
            .chain(tested.map(|path| format!("the path {path:?} of `where`")))
            .chain(included.map(|path| format!("the included path {path:?}{}", syntax_hint(path))))
            .chain(unmet.map(|name| format!("the column for {name:?}")))
            .chain(fields)
            .chain(nested.map(|path| format!("the `from` path {path:?}")))
            .chain(views.map(|(name, view)| format!("the view {name}{}", variable_hint(view))))
            .collect()
    }

    pub(super) fn is_sampling(&self) -> bool {
        self.concealed < SAMPLE_ITEMS
    }

    pub(super) fn is_sampling_tests(&self) -> bool {
        self.tested_before + self.tested < SAMPLE_ITEMS
    }

    pub(super) fn count_test(&mut self, has_passed: bool) {
        (self.tested, self.passed) = (self.tested + 1, self.passed + u64::from(has_passed));
    }

    /// Returns whether `where` has tested items, and none has passed.
    pub fn has_none_passed(&self) -> bool {
        self.tested > 0 && self.passed == 0
    }

    pub(super) fn met(&mut self, slot: usize) {
        self.columns.resize(self.columns.len().max(slot + 1), false);
        self.columns[slot] = true;
    }

    pub(super) fn found(&mut self, path: &str) {
        if !self.found.contains(path) {
            self.found.insert(path.to_owned());
        }
    }

    pub(super) fn review_views(&mut self, target: &Target, row: &Row) {
        for (name, view) in &target.state.status.views.configured {
            let has_field = |field: &String| self.fields.contains(&(name.clone(), field.clone()));
            let is_sampled = self.items <= SAMPLE_ITEMS && !view.fields.is_empty();
            let is_settled =
                || self.filled.contains(name) && !is_sampled && view.fields.keys().all(has_field);
            if view.is_by_prefix() || is_settled() {
                continue;
            }
            if view.admits(target, row) {
                self.filled.insert(name.clone());
                self.review_fields(target, name, view, row);
            } else if self.items <= SAMPLE_ITEMS {
                for obstacle in view.obstacles(target) {
                    self.add(Warning::EmptyView { view: name.clone(), cause: obstacle.cause });
                }
            }
        }
    }

    fn review_fields(&mut self, target: &Target, name: &str, view: &View, row: &Row) {
        let Some(list) = view.each.as_ref().and_then(|each| target.shown_as(each)) else { return };
        for member in cell_to_value(&row[list.slot], list.kind).members() {
            let Value::M(member) = member else { continue };
            for (field, kind) in &view.fields {
                let exact = member.get(field).map(|value| (field.as_str(), value));
                let alike = || member.iter().find(|(other, _)| are_alike(field, other));
                let Some((spelt, value)) = exact.or_else(alike) else { continue };
                self.fields.insert((name.to_owned(), field.clone()));
                let (cell, is_exact) = closest(value, &Field::new(0, field, *kind), &target.rules);
                let is_read = is_exact
                    || (matches!(kind, ColumnType::Json | ColumnType::Float) && cell.is_some());
                if !is_read || spelt != field {
                    let spelt = (spelt != field).then(|| spelt.to_owned());
                    self.add(Warning::NullField { view: name.into(), field: field.clone(), spelt });
                }
            }
        }
    }

    /// Warns if the declared unit seems too small, which gives a valid but wrong time in 1970.
    pub(super) fn review_unit(&mut self, attribute: &str, value: &Value, field: &Field) {
        if field.encoding.unit.is_none() || self.items > SAMPLE_ITEMS {
            return;
        }
        let decoded = field.encoding.decode(value, field.kind).map(|(decoded, _)| decoded);
        if let Value::N(number) = decoded.as_ref().unwrap_or(value)
            && epoch::from_epoch(number, field.encoding.unit)
                .is_some_and(|at| (0..365 * DAY).contains(&at.micros))
            && size_tells_unit(number)
        {
            self.add(Warning::OtherUnit { attribute: attribute.into() });
        }
    }

    pub(super) fn matched(&mut self, path: &str, value: &Value) {
        self.matched_text(path, "");
        if self.is_sampling() {
            for_each_text(value, false, &mut |text| self.texts.add(path, text));
        }
    }

    pub(super) fn matched_text(&mut self, path: &str, text: &str) {
        if !self.matched.contains(path) {
            self.matched.insert(path.to_owned());
        }
        if self.is_sampling() {
            self.texts.add(path, text);
        }
    }

    /// Warns of private values that still appear in the stored key or in another attribute.
    pub(super) fn review_concealed(
        &mut self,
        policy: &Policy,
        raw: &Item,
        key: &Key,
        shown: &StoredItem,
    ) {
        let key = key.attributes();
        let texts = std::mem::take(&mut self.texts);
        // Keys are always stored, so a warning that a key attribute was left out would be false.
        self.warnings.retain(
            |warning| !matches!(warning, Warning::NearMiss { spelt, .. } if key.get(spelt).is_some()),
        );
        self.concealed += 1;
        if self.concealed > SAMPLE_ITEMS {
            return;
        }
        for (name, _) in key.iter().filter(|(name, _)| policy.hashing(name, true) == Hashing::Clear)
        {
            let seems_to_cover = |path: &&String| nearly_fits(path.trim_start_matches("**."), name);
            for path in policy.private_paths().filter(seems_to_cover) {
                self.add(Warning::PrivateKey { path: path.clone(), key: name.into() });
            }
        }
        let mut copies = Copies::default();
        let others = shown.iter().filter(|(name, _)| key.get(name).is_none());
        copies.review(policy, &texts, raw, key.iter().chain(others));
        for (attribute, path) in copies.attributes() {
            self.add(Warning::Copied { path: path.clone(), attribute: attribute.clone() });
        }
        self.copies.absorb(copies);
    }

    /// Looks for attributes that the configuration has misspelt.
    pub(super) fn review(&mut self, target: &Target, shown: &StoredItem) {
        self.items += 1;
        if self.items > SAMPLE_ITEMS {
            return;
        }
        let policy = &target.state.policy;
        let views = target.state.status.views.configured.values();
        let listed = views.flat_map(|view| view.listed().chain(view.needs()));
        for listed in listed.filter(|listed| target.shown_as(listed).is_none()) {
            let is_misspelt = |name: &str| name != listed && are_alike(listed, name);
            for (name, _) in shown.iter().filter(|(name, _)| is_misspelt(name)) {
                self.add(Warning::MisspeltInView { listed: listed.into(), attribute: name.into() });
            }
        }
        let undeclared: Vec<_> =
            shown.iter().filter(|(name, _)| !policy.columns.contains_key(*name)).collect();
        for declared in policy.columns.keys().filter(|declared| shown.get(declared).is_none()) {
            if has_nested(shown, declared) {
                self.add(Warning::NestedColumn { declared: declared.clone() });
            }
            for (attribute, _) in undeclared.iter().filter(|(name, _)| are_alike(declared, name)) {
                let (declared, attribute) = (declared.clone(), (*attribute).into());
                self.add(Warning::MisspeltColumn { declared, attribute });
            }
        }
    }

    /// Warns about a value that its declared column does not hold exactly.
    pub(super) fn review_rescued(
        &mut self,
        attribute: &str,
        value: &Value,
        field: &Field,
        cell: &Cell,
    ) {
        let is_guessed = field.kind.is_time() && field.encoding.unit.is_none();
        let attribute = attribute.into();
        self.add(match value {
            Value::N(number) if is_guessed && !size_tells_unit(number) => {
                Warning::GuessedUnit { attribute }
            }
            _ if cell.is_some() => return,
            _ if field.encoding.compression.is_some() => Warning::Unexpanded { attribute },
            _ => Warning::Misfit { attribute },
        });
    }
}

fn size_tells_unit(number: &Number) -> bool {
    epoch::from_epoch(number, None).is_some_and(|at| epoch::is_unmistakable(at.micros))
}

fn has_nested(item: &Item, path: &str) -> bool {
    fn is_inside(value: &Value, path: &str) -> bool {
        match value {
            Value::M(item) => item.get(path).is_some() || has_nested(item, path),
            Value::L(members) => members.iter().any(|member| is_inside(member, path)),
            _ => false,
        }
    }
    path.match_indices('.').any(|(dot, _)| {
        item.get(&path[..dot]).is_some_and(|inner| is_inside(inner, &path[dot + 1..]))
    })
}

/// Returns a hint for a path that seems to use another notation, such as an index. Otherwise returns "".
fn syntax_hint(path: &str) -> &'static str {
    let has_index = path.split('.').any(|name| name.parse::<u32>().is_ok());
    match has_index || path.contains(['?', '/', ',', '{']) {
        true => ", in which a number is not an index and only `.` and `*` have a meaning,",
        false => "",
    }
}

fn variable_hint(view: &View) -> &'static str {
    let mut fixed = view.templates.values().filter(|template| template.parts.is_empty());
    match fixed.any(|template| template.start.contains(['{', '$', '<'])) {
        true => ", in which a variable must be written as ${name},",
        false => "",
    }
}
