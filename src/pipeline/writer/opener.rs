//! Prepares the target of a source for a batch of changes, and caches it for later batches.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex};

use super::{Numbered, Refused};
use crate::base::error::{Kind, Result};
use crate::base::suggest::quote;
use crate::base::threads::locked;
use crate::base::time::{self, Micros};
use crate::change::Source;
use crate::config::Section;
use crate::destination::Catalogue;
use crate::pipeline::{
    Locks, Registry, SourceTable, check_global, check_source, lock_lost, sync_schema,
    warn_backfill_due,
};
use crate::target::tables::Log;
use crate::target::ties::Ties;
use crate::target::{
    ColumnType, Concealer, Erasures, HashKey, Observations, State, Status, StoredChange, Streams,
    Target,
};

/// From this many sources on, reading the whole schema once costs less than asking about each target.
const MANY_SOURCES: usize = 5;

pub type Cache = Arc<Mutex<HashMap<Source, Arc<Opened>>>>;

#[derive(Clone)]
pub struct Opener {
    pub(in crate::pipeline) registry: Registry,
    pub(in crate::pipeline) cache: Cache,
    /// If this is set, every change goes to the staging target of that name.
    pub(in crate::pipeline) staging: Option<String>,
}

#[derive(Clone)]
pub struct Opened {
    pub target: Target,
    pub catalogue: Catalogue,
    pub hash_key: Option<HashKey>,
    pub erasures: Erasures,
}

/// Changes in their stored form, and those that the target cannot take.
pub struct Concealed<'a> {
    pub changes: Vec<(usize, StoredChange<'a>)>,
    pub refused: Refused,
    pub seen: Observations,
}

impl Opener {
    /// Returns the target with columns for `changes`, and with an inbox if `needs_inbox`. This costs no request while
    /// the target is cached and no new attribute arrives.
    pub(in crate::pipeline) async fn open<'a>(
        &self,
        table: &SourceTable,
        changes: &[Numbered<'a>],
        needs_inbox: bool,
    ) -> Result<(Arc<Opened>, Concealed<'a>)> {
        let lacks_inbox = |target: &Target, catalogue: &Catalogue| {
            needs_inbox && !catalogue.has(&Log::Inbox.table(target))
        };
        if let Some(opened) = self.cached(&table.source) {
            let concealed = self.conceal(opened.concealer(), changes);
            if is_ready(&opened.target, table, &concealed.all())
                && !lacks_inbox(&opened.target, &opened.catalogue)
            {
                return Ok((opened, concealed));
            }
        }
        let (stored, hash_key) = Box::pin(self.load(table)).await?;
        let concealed =
            self.conceal(Concealer { target: &stored, hash_key: hash_key.as_ref() }, changes);
        let (mut target, mut catalogue) = self.update(&stored, table, &concealed.all()).await?;
        if lacks_inbox(&target, &catalogue) {
            // The state records the inbox before anything is in it, so that its loss is noticed.
            let destination = &*self.registry.destination;
            destination.writes().create_log(&target, Log::Inbox).await?;
            (target, catalogue) =
                sync_schema(destination, &target, |_| Ok(target.state.clone())).await?;
        }
        let erasures = self.registry.erasures(&target, &catalogue).await?;
        let opened = Arc::new(Opened { target, catalogue, hash_key, erasures });
        locked(&self.cache).insert(table.source.clone(), opened.clone());
        Ok((opened, concealed))
    }

    /// Opens the target afresh, and creates it if need be.
    pub async fn reopen(&self, table: &SourceTable) -> Result<Arc<Opened>> {
        locked(&self.cache).remove(&table.source);
        Ok(self.open(table, &[], false).await?.0)
    }

    /// Opens many sources with one read of the schema. A source that fails here is opened again when it is written.
    pub(super) async fn open_together(&self, sources: &[(&Source, Vec<Numbered<'_>>)]) {
        let new: Vec<_> =
            sources.iter().filter(|(source, _)| self.cached(source).is_none()).collect();
        if new.len() < MANY_SOURCES {
            return;
        }
        let Ok(destination) = self.registry.destination.listed().await else { return };
        let listed =
            Self { registry: Registry { destination, ..self.registry.clone() }, ..self.clone() };
        for (_, changes) in new {
            if let Some((_, first)) = changes.first() {
                let _ = Box::pin(listed.open(&SourceTable::of(*first), changes, false)).await;
            }
        }
    }

    /// Creates one of the target's logs, unless it exists.
    pub(in crate::pipeline) async fn ensure_log(&self, opened: &Opened, log: Log) -> Result<()> {
        if !opened.catalogue.has(&log.table(&opened.target)) {
            self.registry.destination.writes().create_log(&opened.target, log).await?;
            if let Some(cached) =
                locked(&self.cache).values_mut().find(|cached| std::ptr::eq(&***cached, opened))
            {
                Arc::make_mut(cached).catalogue.add(&log.table(&opened.target), "");
            }
        }
        Ok(())
    }

    /// Returns `outcome` unchanged. If it is a stale layout error, first evicts this source from the cache.
    pub(in crate::pipeline) fn evicting<T>(
        &self,
        source: &Source,
        outcome: Result<T>,
    ) -> Result<T> {
        if outcome.as_ref().is_err_and(|error| error.kind() == Kind::StaleLayout) {
            locked(&self.cache).remove(source);
        }
        outcome
    }

    pub(super) fn cached(&self, source: &Source) -> Option<Arc<Opened>> {
        locked(&self.cache).get(source).cloned()
    }

    pub(super) fn uses_inbox(&self, source: &Source) -> bool {
        let settings = &self.registry.settings;
        self.staging.is_none() && settings.has_inbox && settings.uses_inbox(&source.name)
    }

    /// Logs the paths, columns and views that matched nothing. The caller must have written every item of the table.
    pub fn report_unmatched(&self, target: &Target) {
        // The target has gained columns since the caller opened it.
        let opened =
            locked(&self.cache).values().find(|opened| opened.target.name == target.name).cloned();
        let target = opened.as_ref().map_or(target, |opened| &opened.target);
        self.registry.warnings.report_unmatched(target, true);
    }

    /// Logs like `report_unmatched` for every open target, for a caller that has written only some items.
    pub fn report_all_unmatched(&self) {
        for opened in locked(&self.cache).values() {
            self.registry.warnings.report_unmatched(&opened.target, false);
        }
    }

    /// Loads or creates the target, and checks that this writer may write to it. Also returns the policy's hash key.
    async fn load(&self, table: &SourceTable) -> Result<(Target, Option<HashKey>)> {
        let (registry, locks) = (&self.registry, Locks::of(&self.registry));
        if let Some(name) = &self.staging {
            // If the staging target is gone, its migration was undone. Nothing would ever drop a recreated one.
            let staging = registry.destination.schema().load(name).await?;
            return Ok((staging.ok_or_else(lock_lost)?, None));
        }
        let target = match registry.stored(&table.source).await? {
            Some(target) => target,
            None => registry.create_first(table).await?,
        };
        check_source(&target, &table.source)?;
        let target = locks.unlocked(target).await?;
        let hash_key = registry.check_policy(&target, &table.source).await?;
        check_global(&target.state.policy, table.is_global)?;
        Ok((locks.upgraded(target).await?, hash_key))
    }

    /// Turns raw changes into stored changes. A write does this nowhere else.
    pub(super) fn conceal<'a>(
        &self,
        concealer: Concealer,
        changes: &[Numbered<'a>],
    ) -> Concealed<'a> {
        let seen = self.registry.warnings.continued(&concealer.target.state.source.name);
        let mut concealed =
            Concealed { changes: Vec::with_capacity(changes.len()), refused: Vec::new(), seen };
        for (position, change) in changes.iter().copied() {
            let checked = concealer.target.check_key(change.key());
            match checked.and_then(|()| change.to_stored(concealer, &mut concealed.seen)) {
                Ok(change) => concealed.changes.push((position, change)),
                Err(error) => concealed.refused.push((position, error)),
            }
        }
        concealed
    }

    /// Stores what these changes add to the state, and makes the tables match.
    async fn update(
        &self,
        stored: &Target,
        table: &SourceTable,
        changes: &[&StoredChange<'_>],
    ) -> Result<(Target, Catalogue)> {
        let destination = &*self.registry.destination;
        let next = |catalogue: &Catalogue| self.next_state(stored, table, changes, catalogue);
        let (target, catalogue) = sync_schema(destination, stored, next).await?;
        if gap(&stored.state, table, changes).is_some() && !changes.is_empty() {
            let cause = "gets records from a new stream, so changes before that began may be lost";
            warn_backfill_due(&target, cause);
        }
        if let (Some(before), Some(now)) =
            (&stored.state.status.ties.window, &target.state.status.ties.window)
            && before.until != now.until
            && let Err(error) =
                destination.writes().forget_links_before(&target, now.expired()).await
            && error.kind() == Kind::Fatal
        {
            tracing::warn!("{} cannot be kept small: {error}", Log::Ties.table(&target));
        }
        Ok((target, catalogue))
    }

    /// Returns the state with this writer's additions: claimed columns, views, streams, and the source's location.
    pub(super) fn next_state(
        &self,
        target: &Target,
        source_table: &SourceTable,
        changes: &[&StoredChange],
        catalogue: &Catalogue,
    ) -> Result<State> {
        let (mut state, source) = (target.state.clone(), &source_table.source);
        let gap = gap(&state, source_table, changes);
        (state.status.streams, state.status.ties) = order_for(&state.status, source_table, changes);
        let first_stream = labels(source_table, changes).pop_first().map(String::from);
        state.status.stream = state.status.stream.or(first_stream);
        gap.into_iter().for_each(|began| state.status.require_backfill_after(began));
        state.claim(&unclaimed(target, changes), catalogue.columns(&target.name), &target.rules)?;
        state.source.account = state.source.account.or(source.account.clone());
        state.source.region = state.source.region.or(source.region.clone());
        self.add_views(&target.name, &mut state).map(|()| state)
    }

    fn add_views(&self, name: &str, state: &mut State) -> Result<()> {
        let is_current = |section: &&Section| {
            section.policy.differences(&state.policy, &state.layout).is_empty()
        };
        let section = self.registry.settings.section(&state.source.name)?.filter(is_current);
        let Some(section) = section.filter(|_| self.staging.is_none()) else { return Ok(()) };
        state.add_views(&section.views)?;
        if state.status.views.configured != section.views {
            let table = quote(&state.source.name);
            self.registry.warnings.once(format!(
            "{name} keeps views that this configuration lacks, or has in an earlier form; if this one is the newer, run `dynamerge migrate {table}`"
        ));
        }
        Ok(())
    }
}

impl Opened {
    pub fn concealer(&self) -> Concealer<'_> {
        Concealer { target: &self.target, hash_key: self.hash_key.as_ref() }
    }
}

impl<'a> Concealed<'a> {
    pub fn all(&self) -> Vec<&StoredChange<'a>> {
        self.changes.iter().map(|(_, change)| change).collect()
    }
}

/// Returns whether the changes add nothing to the target's state.
fn is_ready(target: &Target, table: &SourceTable, changes: &[&StoredChange]) -> bool {
    let status = &target.state.status;
    unclaimed(target, changes).is_empty()
        && gap(&target.state, table, changes).is_none()
        && order_for(status, table, changes) == (status.streams.clone(), status.ties.clone())
}

/// Returns the streams and ties that the state must record before these changes can be ordered.
fn order_for(
    status: &Status,
    source_table: &SourceTable,
    changes: &[&StoredChange],
) -> (Streams, Ties) {
    let (mut streams, mut ties) = (status.streams.clone(), status.ties.clone());
    labels(source_table, changes).into_iter().for_each(|label| streams.add(label));
    let has_fraction = |change: &&StoredChange| {
        change.origin.stream.is_none()
            && (change.origin.kinesis.is_some() || change.token.read_time().is_none())
    };
    streams.has_fractions = streams.has_fractions || changes.iter().any(has_fraction);
    ties.cover(changes, &status.shape, time::now());
    (streams, ties)
}

/// Returns the labels of the table's stream and of the changes' streams. Labels sort by age.
fn labels<'a>(source_table: &'a SourceTable, changes: &[&'a StoredChange]) -> BTreeSet<&'a str> {
    let runs = changes.chunk_by(|a, b| Arc::ptr_eq(&a.origin, &b.origin));
    let labels = runs.filter_map(|run| run.first()?.origin.stream.as_deref());
    labels.chain(source_table.stream.as_deref()).filter(|label| !label.is_empty()).collect()
}

/// Returns when the newest stream began, if earlier changes may be lost and the state does not record that yet.
fn gap(state: &State, source_table: &SourceTable, changes: &[&StoredChange]) -> Option<Micros> {
    let labels = labels(source_table, changes);
    state.gap_between(labels.first()?, labels.last()?)
}

fn unclaimed<'a>(target: &Target, changes: &[&'a StoredChange]) -> Vec<(&'a str, ColumnType)> {
    target.unclaimed(changes.iter().filter_map(|change| change.image.as_ref()))
}
