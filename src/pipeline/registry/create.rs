//! Creates a target, after checking it against the other targets in the schema.

use super::typos::check_spelling;
use crate::aws::Table;
use crate::base::error::{Error, Kind, Result};
use crate::base::suggest::quote;
use crate::destination::KEYS_AT_ONCE;
use crate::pipeline::writer::Numbered;
use crate::pipeline::{
    Caller, Registry, SourceTable, check_copies, check_global, warn_not_known_global,
};
use crate::target::tables::Log;
use crate::target::{Copies, Erasure, Layout, Observations, Rehashing, State, Target, names};

impl Registry {
    /// Creates a source's target. `changes` are the first that it is to get, and may be none.
    pub(in crate::pipeline) async fn create_first(
        &self,
        table: &SourceTable,
        changes: &[Numbered<'_>],
    ) -> Result<Target> {
        let mut draft = self.draft(table).await?;
        let predecessors = self.check_neighbours(&draft).await?;
        self.check_filter(&draft, table)?;
        draft.state.status.is_unsampled = !self.check_sample(&draft, table, changes)?;
        let outdated = self.inherit_erasures(&mut draft, &predecessors).await?;
        let target = self.create(draft).await?;
        for erasures in outdated.chunks(KEYS_AT_ONCE) {
            self.destination.admin(None).forget_erasures(&target, erasures).await?;
        }
        Ok(target)
    }

    /// Fails if no sampled item passes `where`, unless the table is larger and nothing else suggests a mistake.
    fn check_filter(&self, draft: &Target, table: &SourceTable) -> Result<()> {
        let (policy, mut seen) = (&draft.state.policy, Observations::default());
        if table.sample.iter().any(|(key, item)| policy.admits_observing(key, item, &mut seen))
            || table.sample.is_empty()
        {
            return Ok(());
        }
        let (name, count) = (&table.source.name, table.sample.len());
        let message = self.settings.none_passes(name, &format!("the {count} sampled items"));
        let message = format!("table {name:?}: {message}");
        match seen.warnings.first() {
            Some(warning) => Err(Error::usage(format!("{message}; {warning}; {}", warning.fix()))),
            None if count < SourceTable::SAMPLE_ITEMS => Err(Error::usage(message)),
            None => {
                self.warnings.once(message);
                Ok(())
            }
        }
    }

    /// Fails if a new target would show its private values, as copies or through a typo. Returns false if there was no item to tell by.
    pub(in crate::pipeline) fn check_sample(
        &self,
        target: &Target,
        table: &SourceTable,
        changes: &[Numbered<'_>],
    ) -> Result<bool> {
        if !target.state.policy.is_private() {
            return Ok(true);
        }
        let mut state = target.state.clone();
        let section = self.settings.section(&state.source.name)?;
        state
            .policy
            .public
            .extend(section.iter().flat_map(|section| section.policy.public.clone()));
        let (target, mut copies) = (target.with_state(state), Copies::default());
        let puts =
            changes.iter().filter_map(|(_, change)| Some((change.key(), change.raw_item()?)));
        let items = table.sample.iter().map(|(key, item)| (key, item)).chain(puts);
        let items: Vec<_> = items.take(2 * SourceTable::SAMPLE_ITEMS).collect();
        let is_whole = (1..SourceTable::SAMPLE_ITEMS).contains(&table.sample.len());
        check_spelling(&target, &Vec::from_iter(items.iter().map(|(_, item)| *item)), is_whole)?;
        items.iter().for_each(|(key, item)| copies.sample(&target, key, item));
        copies.add_across(&target, &items);
        check_copies(&target, &copies, |_| true).map(|()| !items.is_empty())
    }

    /// Returns the target that a source would get, without storing it.
    pub(in crate::pipeline) async fn draft(&self, source_table: &SourceTable) -> Result<Target> {
        let (table, rules) = (&source_table.source.name, self.destination.capabilities().rules);
        let policy = self.settings.configured_policy(table).await?.unwrap_or_default();
        let needs_order =
            rules.sorts_by_key && policy.keys.is_empty() && !source_table.has_key_order;
        let (mut keys, mut is_global) = (source_table.keys.clone(), source_table.is_global);
        if self.caller == Caller::Command {
            if let (true, [(first, _), ..]) = (needs_order, &keys[..]) {
                self.warnings.once(format!(
            "table {table:?}: {first:?} is taken to be the partition key, and the new target is sorted by it; if it is not, declare `keys` and run `migrate`"
        ));
            }
        } else if needs_order || (policy.keeps_only_expired() && is_global.is_none()) {
            match Table::describe(&self.settings.aws, table).await {
                Ok(described) => {
                    keys.sort_by_key(|(name, _)| described.key_names().position(|key| key == name));
                    is_global = Some(described.has_replicas);
                }
                Err(error) if needs_order => {
                    return Err(error.and("a new target is sorted by its partition key, which `keys` in the configuration can name too"));
                }
                Err(error) if error.kind() == Kind::Transient => return Err(error),
                Err(error) => warn_not_known_global(&error),
            }
        }
        check_global(&policy, is_global)?;
        let layout = Layout::new(&keys, &policy, &rules)?;
        let mut state = State::new(source_table.source.clone(), policy, layout);
        self.settings.section(table)?.map_or(Ok(()), |section| state.set_views(&section.views))?;
        Ok(Target::new(&self.settings.target_name(table)?, state, &rules))
    }

    pub(in crate::pipeline) async fn create(&self, draft: Target) -> Result<Target> {
        self.destination.checks().check_settings().await?;
        self.destination.schema().check_vacant(&draft).await?;
        self.destination.writes().create(&draft).await?;
        self.destination.schema().load(&draft.name).await?.ok_or_else(|| {
            let state = draft.table(names::STATE);
            Error::stale(format!("{state} has no row that can be read; drop it if it is empty"))
        })
    }

    /// Fails if the new target could expose private values. Otherwise returns the table's other targets.
    pub(in crate::pipeline) async fn check_neighbours(
        &self,
        draft: &Target,
    ) -> Result<Vec<Target>> {
        let source = &draft.state.source;
        self.settings.check_hash_key(&draft.state.policy).await?;
        if self.settings.config.is_none() {
            self.check_none_is_private(&source.name).await?;
        }
        let mut others = self.targets_and_dropped_of(&source.name).await?;
        others.retain(|other| other.name != draft.name && other.state.source.matches(source));
        for other in &others {
            if other.is_dropped() {
                check_successor(draft, other)?
            } else {
                check_second_target(draft, other)?
            }
        }
        Ok(others)
    }

    /// Fails if any target in the schema has private paths, since this writer must then have lost its configuration.
    async fn check_none_is_private(&self, table: &str) -> Result<()> {
        let neighbours = self.destination.schema().neighbours(table).await?;
        for neighbour in neighbours.iter().filter(|neighbour| neighbour.may_be_private) {
            let target = self.neighbour(&neighbour.name).await;
            let target = target.map_err(|error| {
                error.and("it may have private paths, so a new target needs a configuration")
            })?;
            let Some(other) = target.filter(|other| other.state.policy.is_private()) else {
                continue;
            };
            let theirs = &other.state.source.name;
            let or_forget = format!(", or run `dynamerge drop {} --forget`", quote(theirs));
            let (has, forget) = match other.is_dropped() {
                true => ("had private paths before it was dropped", or_forget.as_str()),
                false => ("has private paths", ""),
            };
            return Err(Error::usage(format!(
                "no configuration was given, and the target of table {theirs:?} in this schema {has}, so no target is made for table {table:?}; \
                 name the configuration with --config or DYNAMERGE_CONFIG (an empty [tables.{table:?}] stores everything){forget}"
            )));
        }
        Ok(())
    }

    /// Copies the erasures of the table's other targets, so that erased keys stay erased in the new one. Returns the
    /// erasures that its table already has, from a dropped target whose keys were stored otherwise.
    pub(in crate::pipeline) async fn inherit_erasures(
        &self,
        draft: &mut Target,
        others: &[Target],
    ) -> Result<Vec<Erasure>> {
        let (logs, mut outdated) = (self.destination.writes(), Vec::new());
        for other in others.iter().filter(|other| other.state.status.has_erased) {
            let other = other.as_it_was();
            draft.state.status.has_erased = true;
            logs.create_log(draft, Log::Erasures).await?;
            let catalogue = self.destination.schema().catalogue(&other).await?;
            let erasures = self.erasures(&other, &catalogue).await?.list();
            let State { policy, layout, .. } = &other.state;
            if Rehashing::new(policy, &draft.state.policy, layout, None).changes_keys() {
                draft.state.status.raise_horizon_over(&erasures);
                outdated.extend(erasures.into_iter().filter(|_| other.name == draft.name));
                continue;
            }
            // A snapshot with an earlier stamp would count as the erased past of a live item, and leave it no row.
            let pasts = erasures.iter().filter(|erasure| erasure.is_of_past());
            pasts.for_each(|erasure| draft.state.status.require_backfill_above(erasure.token));
            for erasures in erasures.chunks(KEYS_AT_ONCE).filter(|_| other.name != draft.name) {
                logs.add_erasures(draft, erasures).await?;
            }
        }
        Ok(outdated)
    }
}

/// Fails if a second target for one table would show what the first conceals. Otherwise a configuration that has lost
/// its `target` line would quietly undo `exclude` and `hash`. Also fails if the second target takes a name that the
/// first was renamed from, since the first would then go stale.
fn check_second_target(draft: &Target, other: &Target) -> Result<()> {
    let source = &draft.state.source;
    if other.state.status.former_names.contains(&draft.name) {
        return Err(Error::usage(format!(
            "target {} of table {source} was renamed; set target = {:?}",
            draft.name, other.name
        )));
    }
    if !draft.state.policy.conceals_as_much_as(&other.state.policy) {
        return Err(Error::usage(format!(
            "target {0} holds table {source} and conceals values that a new target {1} would show; \
             set target = {0:?}, or write to another schema",
            other.name, draft.name
        )));
    }
    // The message names this configuration because, without it, `drop` would drop the first target.
    let table = quote(&source.name);
    tracing::warn!(
        "{0} becomes a second target of table {source}, beside {1}; to move {1} instead, \
run `dynamerge drop {table} --forget`, which with this configuration drops {0}, and `dynamerge migrate {table} --rename`",
        draft.name,
        other.name
    );
    Ok(())
}

/// Fails if a configuration from before a `migrate` would expose values that the dropped target kept private.
fn check_successor(draft: &Target, dropped: &Target) -> Result<()> {
    let (policy, before) = (&draft.state.policy, &dropped.state);
    if policy.conceals_as_much_as(&before.policy) {
        return Ok(());
    }
    let source = &draft.state.source;
    let fault = format!(
        "the dropped target of table {source} had private paths that this configuration lacks"
    );
    if before.status.former.has_policy(policy, &before.layout) {
        return Err(Error::usage(format!(
            "{fault}, since it is from before a `migrate`; deploy the newer one, or to store those values run `dynamerge drop {} --forget`",
            quote(&source.name)
        )));
    }
    tracing::warn!("{fault}, so the new target stores their values");
    Ok(())
}
