//! Works out what it takes to bring a target in line with a policy. No I/O.

use std::collections::{BTreeMap, BTreeSet};

use super::layout::layout;
use super::sieve::Sieve;
use super::step::{Step, Subject, destroy, expose, refill, rewrite, step};
use crate::aws::Table;
use crate::base::error::{Error, Result};
use crate::change::Source;
use crate::destination::Dependent;
use crate::item::path;
use crate::target::{
    Column, ColumnType, HashKey, Hashing, Policy, Rename, State, Target, View, names,
};

pub struct Plan {
    /// The state to store. It still has the target's present state version.
    pub next: State,
    pub steps: Vec<Step>,
    /// Paths whose stored values cannot be turned into what the new policy wants.
    pub removed: BTreeSet<String>,
    pub sieve: Sieve,
    pub rename: Option<Rename>,
    /// The source is replaced, even if by a table of the same name.
    pub adopts: bool,
    /// The user's indexes, grants and views that the steps drop.
    lost: BTreeSet<String>,
}

impl Plan {
    /// `stored_columns` are all the columns that the target table has, in upper case.
    pub fn new(
        target: &Target,
        policy: Policy,
        hash_key: Option<HashKey>,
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
        let hashed = old.policy.hash.union(&policy.hash).filter(|path| !old.layout.is_key(path));
        let removed = hashed.filter(is_rehashed).cloned().collect();
        let sieve = Sieve::new(old, &policy, hash_key);
        let next = State { layout: layout(target, &policy)?, policy, source, ..old.clone() };
        let (steps, lost) = Default::default();
        let mut plan = Self { next, steps, removed, sieve, rename: None, adopts: false, lost };
        plan.add_filter_steps();
        plan.add_privacy_steps(old);
        plan.add_hashing_steps(&old.policy);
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
        self.steps.insert(
            0,
            step(format!("rename {from} to {to}, with all that dynamerge keeps beside it")),
        );
        self.rename = Some(rename);
    }

    pub fn set_views(&mut self, views: &BTreeMap<String, View>) -> Result<()> {
        if self.next.status.views.configured != *views {
            self.steps.push(step("make the views as they are configured"));
        }
        self.next.set_views(views)
    }

    pub fn remake_outdated_views(&mut self) {
        let views = &self.next.status.views;
        self.steps
            .extend(views.outdated.keys().map(|name| step(format!("remake the view {name}"))));
    }

    /// Puts what the migration would take away from the target's readers in its way.
    pub fn add_protections(&mut self, protections: Vec<String>) {
        for what in protections {
            let text = format!(
                "{what} cannot be kept; take away the readers' access, remove it, migrate, and then restore both"
            );
            self.steps.push(Step { is_in_the_way: true, ..step(text) });
        }
    }

    pub fn set_union(&mut self, union: Option<&str>) {
        let views = &self.next.status.views;
        if views.union.as_deref() != union {
            let left = views.union.iter().map(|name| step(format!("leave the union {name}")));
            self.steps.extend(left.chain(union.map(|name| step(format!("join the union {name}")))));
        } else {
            self.steps.extend(
                views.unions_due.iter().map(|name| step(format!("remake the union {name}"))),
            );
        }
        self.next.set_union(union);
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

    fn add_filter_steps(&mut self) {
        let Sieve { tests, untestable, widens, .. } = &self.sieve;
        if !tests.is_empty() {
            let text = "remove the rows and the versions that fail `where`";
            self.steps.push(destroy(text, false).about(Subject::Filter));
        }
        for path in untestable {
            let text = format!(
                "let a backfill remove the rows that fail `where` on {path:?}, since the stored rows do not show which those are; their past versions stay"
            );
            self.steps.push(Step { destroys: true, ..refill(text) });
        }
        if *widens {
            self.steps.push(expose("load the items that `where` has left out so far".to_owned()));
        }
    }

    fn add_hashing_steps(&mut self, old: &Policy) {
        let (new, rehashing) = (&self.next.policy, &self.sieve.rehashing);
        for (attribute, is_key) in rehashing.changed() {
            let shows_more = match old.hashing(attribute, is_key) {
                Hashing::Whole => new.hashing(attribute, is_key) != Hashing::Whole,
                _ => !new.hides_parts(attribute, old),
            };
            let step = match (rehashing.may_lose(attribute, is_key), is_key) {
                (true, true) => destroy(
                    format!(
                        "remove the rows whose key {attribute:?} has a hash that is no longer valid, with their past versions; a backfill brings back the live ones"
                    ),
                    true,
                ),
                (true, false) => destroy(
                    format!(
                        "remove each value of {attribute:?} whose hash is no longer valid; a backfill then refills it"
                    ),
                    true,
                ),
                (false, _) => destroy(
                    format!("hash {attribute:?} wherever it is stored"),
                    rehashing.may_miss(attribute),
                ),
            };
            self.steps.push(
                Step { exposes: shows_more, ..step }.about(Subject::Hashed(attribute.into())),
            );
        }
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
        for hashed in new.hash.difference(&self.removed).filter(|path| !old.layout.is_key(path)) {
            if changed
                .iter()
                .any(|inner| path::has_wildcard(hashed) || path::goes_into(inner, hashed))
            {
                let text =
                    format!("hash {hashed:?} again, in case something inside it is now left out");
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
            let form = if new.hash.contains(path) || new.hash_parts.contains_key(path) {
                "hashed"
            } else {
                "unhashed"
            };
            let text = match self.sieve.rehashing.hashes_in_place(path) {
                true => format!(
                    "hash {path:?} in every row; a backfill then checks the hashes against DynamoDB"
                ),
                false => format!(
                    "remove {path:?} from every row; a backfill then loads it again, {form}"
                ),
            };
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
            let text = format!(
                "drop column {name}; its values stay in the attribute that they were copied from"
            );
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
            // The step that hashes a key says all that happens to its column.
            if self.sieve.rehashing.changed().any(|changed| changed == (attribute, true)) {
                continue;
            } else if after.kind != before.kind {
                let text =
                    format!("retype column {} from {} to {}", after.name, before.kind, after.kind);
                self.steps.push(rewrite(text, is_lossy(before)).about(subject));
            } else if new.policy.encoding(attribute) != old.policy.encoding(attribute) {
                let text = format!("read column {} by its new `encoding`", after.name);
                let caveat = "; stored values stay as they are until the backfill";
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
        if old.policy.history
            && new.policy.history
            && old.policy.every_write != new.policy.every_write
        {
            self.steps.push(step(match new.policy.every_write {
                true => "show a version for every write",
                false => "show no version for a write that changed nothing",
            }));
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
