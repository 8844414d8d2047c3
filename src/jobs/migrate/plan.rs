//! Works out what it takes to bring a target in line with a policy. No I/O.

use std::collections::{BTreeMap, BTreeSet};

use crate::aws::Table;
use crate::base::error::{Error, Result};
use crate::change::Source;
use crate::destination::Dependent;
use crate::item::path;
use crate::target::{
    Column, ColumnType, Declared, Encoding, Layout, Policy, Rename, State, Target, View, names,
};

pub struct Plan {
    /// The state to store. It still has the target's present state version.
    pub next: State,
    pub steps: Vec<Step>,
    /// Paths whose stored values cannot be turned into what the new policy wants.
    pub removed: BTreeSet<String>,
    pub rename: Option<Rename>,
    /// The source is replaced, even if by a table of the same name.
    pub adopts: bool,
    /// The user's indexes, grants and views that the steps drop.
    lost: BTreeSet<String>,
}

#[derive(Default)]
pub struct Step {
    pub text: String,
    /// Stored rows have to be written again.
    pub rewrites: bool,
    pub destroys: bool,
    /// After this step, values that were private are stored.
    pub exposes: bool,
    pub needs_backfill: bool,
    /// The user has to take this step first.
    pub is_in_the_way: bool,
    pub subject: Option<Subject>,
    /// How many stored values the step affects, once they are counted.
    pub values: Option<u64>,
}

#[derive(Clone)]
pub enum Subject {
    /// The values at this path are removed.
    Path(String),
    /// Attributes lose what `include` does not name.
    NotIncluded,
    /// Some values of this attribute may not fit its new type.
    Column(String),
}

impl Step {
    fn about(self, subject: Subject) -> Self {
        Self { subject: Some(subject), ..self }
    }

    /// Returns the harm that the step needs the user's consent for, if any.
    pub fn harm(&self) -> Option<&'static str> {
        self.destroys
            .then_some("destroys data")
            .or(self.exposes.then_some("exposes private values"))
    }

    /// Returns the step's text, with the count of affected values.
    pub fn describe(&self) -> String {
        let text = &self.text;
        let values =
            |count| if count == 1 { "1 value".to_owned() } else { format!("{count} values") };
        match (&self.subject, self.values) {
            (Some(Subject::Path(_)), Some(0)) => {
                format!("{text}: 0 values, as it MATCHES NOTHING that is stored")
            }
            (Some(Subject::Path(_) | Subject::NotIncluded), Some(count)) => {
                format!("{text}: {}", values(count))
            }
            (Some(Subject::Column(_)), Some(0)) => format!("{text}: every value fits"),
            (Some(Subject::Column(_)), Some(count)) => {
                format!("{text}: {} will not fit, and will be in _skippr_rescued", values(count))
            }
            _ => text.clone(),
        }
    }

    pub fn matches_nothing(&self) -> Option<&str> {
        match &self.subject {
            Some(Subject::Path(path)) if self.values == Some(0) => Some(path),
            _ => None,
        }
    }
}

fn step(text: impl Into<String>) -> Step {
    Step { text: text.into(), ..Step::default() }
}

fn refill(text: String) -> Step {
    Step { needs_backfill: true, ..step(text) }
}

fn expose(text: String) -> Step {
    Step { exposes: true, ..refill(text) }
}

fn rewrite(text: impl Into<String>, needs_backfill: bool) -> Step {
    Step { rewrites: true, needs_backfill, ..step(text) }
}

fn destroy(text: impl Into<String>, needs_backfill: bool) -> Step {
    Step { destroys: true, ..rewrite(text, needs_backfill) }
}

impl Plan {
    /// `stored_columns` are all the columns that the target table has, in upper case.
    pub fn new(
        target: &Target,
        policy: Policy,
        source: Source,
        stored_columns: &[String],
    ) -> Result<Self> {
        let old = &target.state;
        let has_new_key = old.policy.hash_key_fingerprint != policy.hash_key_fingerprint;
        let is_rehashed = |path: &&String| {
            // A hash is taken of what is left once the excluded paths are gone.
            let mut changed = old.policy.exclude.symmetric_difference(&policy.exclude);
            has_new_key
                || changed.any(|inner| inner.starts_with(&format!("{path}.")))
                || old.policy.hash.contains(*path) != policy.hash.contains(*path)
        };
        let removed = old.policy.hash.union(&policy.hash).filter(is_rehashed).cloned().collect();
        let next = State { layout: layout(target, &policy)?, policy, source, ..old.clone() };
        let (steps, lost) = Default::default();
        let mut plan = Self { next, steps, removed, rename: None, adopts: false, lost };
        plan.add_privacy_steps(old);
        plan.add_decoding_steps(&old.policy);
        plan.add_column_steps(target);
        plan.add_nested_steps(target);
        plan.add_table_steps(target);
        let has = |target: &Target, column: &str| {
            target.fields().iter().any(|field| names::comparable(&field.name) == column)
        };
        let next = target.with_state(plan.next.clone());
        let is_foreign = |column: &&String| !column.starts_with("_SKIPPR") && !has(target, column);
        for column in stored_columns.iter().filter(is_foreign) {
            let name = column.to_lowercase();
            if has(&next, column) {
                return Err(Error::usage(format!(
                    "{} has a column {name} that dynamerge did not add, and would overwrite; \
                     rename or drop it, or give the declared column another `name`",
                    target.name
                )));
            }
            if plan.rewrites() {
                let text = format!("drop column {name}, which dynamerge did not add");
                plan.steps.push(destroy(text, false));
            }
        }
        if plan.steps.is_empty() && plan.next != *old {
            plan.steps.push(step("store the new policy"));
        }
        Ok(plan)
    }

    /// Adopts a table that has a new stream, since a table restored under its old name looks like the same source.
    pub fn adopt_in_any_case(&mut self, table: &Table) {
        let label = table.stream.as_ref().map(|stream| stream.label());
        let has_new_stream = label != self.next.status.stream.as_deref();
        self.adopts |= has_new_stream;
        if !self.needs_backfill() && has_new_stream {
            self.steps.push(refill(format!("adopt table {} with its new stream", table.source)));
        }
    }

    pub fn begin_with(&mut self, rename: Rename) {
        let Rename { from, to } = &rename;
        self.steps.insert(0, step(format!("rename {from} to {to}, with its own tables and views")));
        self.rename = Some(rename);
    }

    pub fn set_views(&mut self, views: &BTreeMap<String, View>) -> Result<()> {
        if self.next.status.views.configured != *views {
            self.steps.push(step("make the views as they are configured"));
        }
        self.next.set_views(views)
    }

    pub fn add_dependents(&mut self, dependents: &[Dependent]) {
        for dependent in dependents {
            match dependent {
                Dependent::Kept(_) => {}
                Dependent::Lost(what) => {
                    self.lost.insert(what.clone());
                    let text =
                        format!("drop {what}, which cannot be kept; make it again afterwards");
                    self.steps.push(Step { destroys: true, ..step(text) });
                }
                Dependent::Blocking(what) => {
                    let text = format!(
                        "{what} cannot be kept; drop it first, and make it again afterwards"
                    );
                    self.steps.push(Step { is_in_the_way: true, ..step(text) });
                }
            }
        }
    }

    pub fn foresees(&self, dependents: &[Dependent]) -> bool {
        dependents.iter().all(|dependent| match dependent {
            Dependent::Kept(_) => true,
            Dependent::Lost(what) => self.lost.contains(what),
            Dependent::Blocking(_) => false,
        })
    }

    pub fn check_way_is_clear(&self) -> Result<()> {
        match self.steps.iter().find(|step| step.is_in_the_way) {
            Some(step) => Err(Error::fatal(step.text.clone())),
            None => Ok(()),
        }
    }

    pub fn rewrites(&self) -> bool {
        self.steps.iter().any(|step| step.rewrites)
    }

    pub fn destroys(&self) -> bool {
        self.steps.iter().any(|step| step.destroys)
    }

    pub fn exposes(&self) -> bool {
        self.steps.iter().any(|step| step.exposes)
    }

    pub fn needs_backfill(&self) -> bool {
        self.steps.iter().any(|step| step.needs_backfill)
    }

    fn add_privacy_steps(&mut self, old: &State) {
        let new = &self.next.policy;
        let (narrowed, widened) =
            (old.policy.includes_beyond(new), new.includes_beyond(&old.policy));
        if !narrowed.is_empty() {
            let text = "remove from every row what `include` does not name";
            self.steps.push(destroy(text, false).about(Subject::NotIncluded));
        }
        for path in &widened {
            let what = path.map_or("every attribute".to_owned(), |path| format!("{path:?}"));
            self.steps.push(expose(format!("include {what}")));
        }
        // Only the items can tell whether a changed path matches anything inside a hashed value.
        let changed = old.policy.exclude.symmetric_difference(&new.exclude);
        let changed: Vec<_> = changed
            .chain(narrowed.into_iter().flatten())
            .chain(new.include.iter().flatten().filter(|_| old.policy.include.is_none()))
            .collect();
        for hashed in new.hash.difference(&self.removed) {
            if changed
                .iter()
                .any(|inner| path::has_wildcard(hashed) || path::goes_into(inner, hashed))
            {
                let text =
                    format!("hash {hashed:?} anew, in case something inside it is now left out");
                self.steps.push(refill(text));
            }
        }
        for path in new.exclude.difference(&old.policy.exclude) {
            let text = format!("remove {path:?} from every row, as it is now excluded");
            self.steps.push(destroy(text, false).about(Subject::Path(path.clone())));
        }
        for path in old.policy.exclude.difference(&new.exclude) {
            self.steps.push(expose(format!("stop excluding {path:?}")));
        }
        for path in self.removed.difference(&new.exclude) {
            let form = if new.hash.contains(path) { "hashed" } else { "unhashed" };
            let text = format!("remove {path:?} from every row, for a backfill to refill {form}");
            self.steps.push(destroy(text, true).about(Subject::Path(path.clone())));
        }
    }

    /// Adds steps for changed encodings. They need a backfill, since values that could not be searched were not stored.
    fn add_decoding_steps(&mut self, old: &Policy) {
        let new = &self.next.policy;
        let places: BTreeSet<_> =
            old.declarations().chain(new.declarations()).map(|(place, ..)| place).collect();
        for place in places.into_iter().filter(|place| old.goes_into(place) && new.goes_into(place))
        {
            let search = format!("search {place:?} for paths, by its new `encoding`");
            let remove =
                format!("remove the values of {place:?} that can no longer be searched for paths");
            match (old.document_at(place), new.document_at(place)) {
                (before, after) if before == after => {}
                (None, _) => self.steps.push(rewrite(search, true)),
                _ => self.steps.push(destroy(remove, true)),
            }
        }
    }

    fn add_nested_steps(&mut self, target: &Target) {
        let (old, new) = (&target.state.policy, &self.next.policy);
        for name in old.nested.keys().filter(|name| !new.nested.contains_key(*name)) {
            let text = format!("drop column {name}, whose values stay where it took them from");
            self.steps.push(rewrite(text, false));
        }
        for (name, column) in
            new.nested.iter().filter(|(name, column)| old.nested.get(*name) != Some(column))
        {
            // Plain JSON does not say what was a binary.
            let is_stored = match target.state.layout.column(&column.from) {
                Some(own) => own.kind == ColumnType::Json || !is_lossy(own, old),
                None => {
                    !(column.encoding.takes_binary(column.kind) || column.encoding.base64)
                        || old.declarations().any(|(place, kind, encoding)| {
                            place == column.from && (encoding.takes_binary(kind) || encoding.base64)
                        })
                }
            };
            let text = format!("fill column {name} ({}) from {:?}", column.kind, column.from);
            self.steps.push(rewrite(text, !is_stored));
        }
    }

    fn add_column_steps(&mut self, target: &Target) {
        let (old, new) = (&target.state, &self.next);
        let is_lossy = |column: &Column| is_lossy(column, &old.policy);
        for before in old.layout.all_columns() {
            let (name, attribute) = (&before.name, &before.attribute);
            let Some(after) = new.layout.column(attribute) else {
                let is_gone = new.policy.never_stores(attribute)
                    || self.removed.iter().any(|path| path::names(path, attribute));
                let home = if new.policy.packed { "the packed column" } else { "_skippr_rescued" };
                let text = if is_gone {
                    format!("drop column {name}")
                } else {
                    format!("move column {name} into {home}")
                };
                self.steps.push(rewrite(text, !is_gone && is_lossy(before)));
                continue;
            };
            if after.name != *name {
                self.steps.push(rewrite(format!("rename column {name} to {}", after.name), false));
            }
            let subject = Subject::Column(attribute.clone());
            if after.kind != before.kind {
                let text =
                    format!("retype column {} from {} to {}", after.name, before.kind, after.kind);
                self.steps.push(rewrite(text, is_lossy(before)).about(subject));
            } else if new.policy.encoding(attribute) != old.policy.encoding(attribute) {
                let text = format!("read column {} by its new `encoding`", after.name);
                let caveat = "; stored values keep their reading until the backfill";
                self.steps.push(match is_lossy(before) {
                    true => rewrite(text + caveat, true),
                    false => rewrite(text, false).about(subject),
                });
            }
        }
        // With overflow, attributes that have no column may still have values, packed or rescued.
        let has_overflow = old.policy.packed
            || old.layout.all_columns().count() + old.policy.nested.len()
                >= old.policy.max_columns.min(target.rules.max_columns);
        let is_new = |column: &&Column| old.layout.column(&column.attribute).is_none();
        for column in new.layout.columns.iter().filter(is_new) {
            self.steps.push(Step {
                rewrites: has_overflow,
                // Plain JSON does not say what was a binary or a set.
                needs_backfill: old.policy.packed,
                ..step(format!("add column {} ({})", column.name, column.kind))
            });
        }
        if new.policy.max_columns != old.policy.max_columns {
            let text = format!("set max_columns to {}", new.policy.max_columns);
            self.steps.push(Step { rewrites: has_overflow && !new.policy.packed, ..step(text) });
        }
    }

    fn add_table_steps(&mut self, target: &Target) {
        let (old, new) = (&target.state, &self.next);
        if new.source != old.source {
            self.adopts = true;
            let text = format!("adopt table {} in the place of {}", new.source, old.source);
            self.steps.push(refill(text));
        }
        if new.layout.key_schema() != old.layout.key_schema() {
            self.steps.push(rewrite(format!("order the keys as {:?}", new.policy.keys), false));
        }
        if new.layout.packed != old.layout.packed {
            self.steps.push(match new.policy.packed {
                true => rewrite("pack each item into one column", true),
                false => rewrite("unpack the items into columns", true),
            });
        }
        if old.policy.history != new.policy.history {
            self.steps.push(match new.policy.history {
                true => rewrite("keep a history, starting from the rows that are there", false),
                false => destroy("delete the history", false),
            });
        }
        for (expired, what) in [(false, "deleted"), (true, "expired")] {
            self.steps.push(match (old.policy.keeps(expired), new.policy.keeps(expired)) {
                (true, false) => destroy(format!("delete the kept rows of {what} items"), false),
                (false, true) => {
                    rewrite(format!("keep the rows of items {what} from now on"), false)
                }
                _ => continue,
            });
        }
    }
}

/// Returns whether the column's cells may not say exactly what the item held.
fn is_lossy(column: &Column, policy: &Policy) -> bool {
    column.kind == ColumnType::Json
        || column.kind.is_time()
        || !policy.encoding(&column.attribute).is_none()
}

/// Returns the new layout. Every column keeps its name, type and position, unless the policy says otherwise.
fn layout(target: &Target, policy: &Policy) -> Result<Layout> {
    let old = &target.state;
    let declared_names = policy.columns.values().filter_map(|declared| declared.name.as_ref());
    let chosen: BTreeSet<_> = declared_names.chain(policy.nested.keys()).collect();
    let newly_declared =
        policy.columns.keys().filter(|attribute| old.layout.column(attribute).is_none()).count();
    let is_key =
        |attribute: &String| old.layout.keys.iter().any(|key| key.column.attribute == *attribute);
    let is_fixed = |attribute: &String| is_key(attribute) || policy.columns.contains_key(attribute);
    let fixed = old.layout.all_columns().filter(|column| is_fixed(&column.attribute)).count();
    let limit =
        if policy.max_columns < old.policy.max_columns { policy.max_columns } else { usize::MAX };
    let mut room = if policy.packed { 0 } else { limit.saturating_sub(fixed + newly_declared) };
    let mut pinned = policy.clone();
    for column in old.layout.all_columns() {
        let (attribute, name) =
            (&column.attribute, Some(column.name.clone()).filter(|name| !chosen.contains(name)));
        if let Some(declared) = pinned.columns.get_mut(attribute) {
            let was_renamed =
                old.policy.columns.get(attribute).is_some_and(|before| before.name.is_some());
            declared.name = declared.name.take().or(name.filter(|_| !was_renamed));
            continue;
        }
        // An attribute that is no longer hashed gets the type of its first value again.
        let is_gone = policy.never_stores(attribute)
            || (old.policy.hashes(attribute) && !policy.hashes(attribute));
        if is_key(attribute) || (!is_gone && room > 0) {
            room -= usize::from(!is_key(attribute));
            let is_hashed = policy.hashes(attribute) && !is_key(attribute);
            let kind = if is_hashed { ColumnType::Text } else { column.kind };
            let declared = Declared { kind, name, encoding: Encoding::default() };
            pinned.columns.insert(attribute.clone(), declared);
        }
    }
    let mut layout = Layout::new(&old.layout.key_schema(), &pinned, &target.rules)?;
    let old_place = |column: &Column| {
        old.layout.columns.iter().position(|before| before.attribute == column.attribute)
    };
    layout.columns.sort_by_key(|column| old_place(column).unwrap_or(usize::MAX));
    Ok(layout)
}
