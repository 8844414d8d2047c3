//! Makes the target of a source ready to be written to, creating it if need be.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::apply::Numbered;
use super::sync_schema::{sync_schema, warn_backfill_due};
use super::{Caller, Pipeline};
use crate::aws;
use crate::base::error::{Error, Kind, Result};
use crate::base::suggest;
use crate::base::time::{self, Micros};
use crate::change::{Change, Source};
use crate::config::Section;
use crate::destination::Catalogue;
use crate::item::{Item, KeyType};
use crate::target::ties::Ties;
use crate::target::{
    ColumnType, Erasures, HashKey, Layout, Policy, State, Status, Streams, Target, names,
};

/// From here on, reading the whole schema once costs less than asking about each target.
const MANY_SOURCES: usize = 5;

/// A source, with the keys that a new target for it would get.
#[derive(Clone)]
pub struct SourceTable {
    pub source: Source,
    pub keys: Vec<(String, KeyType)>,
    /// The label of the stream that is being read.
    pub stream: Option<String>,
    /// The partition key is known to come first. A record does not say which that is.
    pub has_key_order: bool,
    /// `None` unless DynamoDB has described the table.
    pub is_global: Option<bool>,
}

pub struct Opened {
    pub target: Target,
    pub catalogue: Catalogue,
    pub hash_key: Option<HashKey>,
    pub erasures: Erasures,
}

impl SourceTable {
    pub fn of(change: &Change) -> Self {
        let keys =
            change.key.schema().map(|(name, key_type)| (name.to_owned(), key_type)).collect();
        let stream =
            change.origin.stream.as_deref().filter(|label| !label.is_empty()).map(String::from);
        Self { stream, ..Self::keyed(change.origin.source.clone(), keys) }
    }

    pub fn keyed(source: Source, keys: Vec<(String, KeyType)>) -> Self {
        // Keys that were merely sorted by name come in that order.
        let has_key_order = keys.len() < 2 || !keys.is_sorted_by_key(|(name, _)| name);
        Self { source, keys, stream: None, has_key_order, is_global: None }
    }

    pub fn of_table(table: &aws::Table) -> Self {
        let stream = table.stream.as_ref().map(|stream| stream.label().to_owned());
        Self {
            source: table.source.clone(),
            keys: table.keys.clone(),
            stream,
            has_key_order: true,
            is_global: Some(table.has_replicas),
        }
    }
}

impl Pipeline {
    /// The target, ready to be written to and with columns for `changes`. Once it has been
    /// opened, and while no new attribute arrives, this costs no request.
    pub async fn open(
        &self,
        source_table: &SourceTable,
        changes: &[&Change],
    ) -> Result<Arc<Opened>> {
        let remembered = self.memory().opened.get(&source_table.source).cloned();
        let is_ready = |Opened { target, .. }: &Opened| {
            let status = &target.state.status;
            unclaimed(target, changes).is_empty()
                && gap(&target.state, source_table, changes).is_none()
                && order_for(status, source_table, changes)
                    == (status.streams.clone(), status.ties.clone())
        };
        if let Some(opened) = remembered.filter(|opened| is_ready(opened)) {
            return Ok(opened);
        }

        let target = match self.stored(&source_table.source).await? {
            Some(target) => target,
            None => Box::pin(self.create_first(source_table)).await?,
        };
        self.check_source(&target, &source_table.source)?;
        let target = self.unmarked(target).await?;
        let hash_key = self.check_policy(&target, &source_table.source).await?;
        check_global(&target.state.policy, source_table.is_global)?;
        let target = self.upgraded(target).await?;

        let has_gap = gap(&target.state, source_table, changes).is_some();
        let window = target.state.status.ties.window.clone();
        let update =
            |catalogue: &Catalogue| self.updated(&target, source_table, changes, catalogue);
        let (target, catalogue) = sync_schema(&self.warehouse, &target, update).await?;
        if has_gap && !changes.is_empty() {
            warn_backfill_due(
                &target,
                "gets records from a new stream, so changes before that began may be lost",
            );
        }
        if let Some(moved) = target
            .state
            .status
            .ties
            .window
            .as_ref()
            .filter(|now| window.is_some_and(|before| before.until != now.until))
            && let Err(error) = self.warehouse.links().forget_before(&target, moved.expired()).await
            && error.kind() == Kind::Fatal
        {
            tracing::warn!("{} cannot be kept small: {error}", target.table(names::TIES));
        }
        let erasures = self.erasures(&target, &catalogue).await?;
        let opened = Arc::new(Opened { target, catalogue, hash_key, erasures });
        self.memory().opened.insert(source_table.source.clone(), opened.clone());
        Ok(opened)
    }

    /// Opens many sources on one reading of the schema. What fails here is left to its own turn.
    pub(super) async fn open_together(&self, sources: &[(&Source, Vec<Numbered<'_>>)]) {
        let is_new = |(source, _): &&(&Source, _)| !self.memory().opened.contains_key(*source);
        let new: Vec<_> = sources.iter().filter(is_new).collect();
        if new.len() < MANY_SOURCES {
            return;
        }
        let Ok(warehouse) = self.warehouse.schema().listed().await else { return };
        let listed = Self { warehouse, ..self.clone() };
        for (_, numbered) in new {
            let changes: Vec<_> = numbered.iter().map(|(_, change)| *change).collect();
            if let Some(first) = changes.first() {
                let _ = Box::pin(listed.open(&SourceTable::of(first), &changes)).await;
            }
        }
    }

    /// Like `open`, but trusts nothing that is remembered.
    pub async fn reopen(&self, source_table: &SourceTable) -> Result<Arc<Opened>> {
        self.memory().opened.remove(&source_table.source);
        self.open(source_table, &[]).await
    }

    /// Fails as stale, having run `create`, if the target lacks its table with this prefix.
    pub(super) async fn require_table(
        opened: &Opened,
        prefix: &str,
        create: impl Future<Output = Result<()>>,
    ) -> Result<()> {
        let table = opened.target.table(prefix);
        if opened.catalogue.has(&table) {
            return Ok(());
        }
        create.await.and(Err(Error::stale(format!("{table} was created, but is not listed yet"))))
    }

    /// The target that a source would get.
    pub(super) async fn draft(&self, source_table: &SourceTable) -> Result<Target> {
        let (table, rules) = (&source_table.source.name, self.warehouse.rules());
        let policy = self.configured_policy(table).await?.unwrap_or_default();
        let needs_order =
            rules.sorts_by_key && policy.keys.is_empty() && !source_table.has_key_order;
        let (mut keys, mut is_global) = (source_table.keys.clone(), source_table.is_global);
        if self.shared.caller == Caller::Command {
            if let (true, [(first, _), ..]) = (needs_order, &keys[..]) {
                self.warn_once(format!(
            "table {table:?}: {first:?} is taken to be the partition key, and the new target is sorted by it; if it is not, declare `keys` and run `migrate`"
        ));
            }
        } else if needs_order || (policy.keeps_only_expired() && is_global.is_none()) {
            match aws::Table::describe(table).await {
        Ok(described) => {
            keys.sort_by_key(|(name, _)| described.key_names().position(|key| key == name));
            is_global = Some(described.has_replicas);
        }
        Err(error) if needs_order => return Err(error.and("a new target is sorted by its partition key, which `keys` in the configuration can name too")),
        Err(error) if error.kind() == Kind::Transient => return Err(error),
        Err(error) => tracing::warn!("{error}; it is taken to be no global table, which `keep_expired` needs"),
    }
        }
        check_global(&policy, is_global)?;
        let layout = Layout::new(&keys, &policy, &rules)?;
        let mut state = State::new(source_table.source.clone(), policy, layout);
        self.section(table)?.map_or(Ok(()), |section| state.set_views(&section.views))?;
        Ok(Target::new(&self.target_name(table)?, state, &rules))
    }

    async fn create_first(&self, source_table: &SourceTable) -> Result<Target> {
        let mut draft = self.draft(source_table).await?;
        if draft.name.starts_with(names::STAGING) {
            // Its migration was undone, and nothing would ever drop a new one.
            return Err(super::mark_lost());
        }
        let predecessors = self.check_neighbours(&draft).await?;
        self.inherit_erasures(&mut draft, &predecessors).await?;
        self.create(draft).await
    }

    pub async fn create(&self, draft: Target) -> Result<Target> {
        self.warehouse.checks().check_settings().await?;
        self.warehouse.schema().check_vacant(&draft).await?;
        self.warehouse.create(&draft).await?;
        self.warehouse.load(&draft.name).await?.ok_or_else(|| {
            Error::stale(format!(
                "{} has no row that can be read; drop it if it is empty",
                draft.table(names::STATE)
            ))
        })
    }

    /// The state with what this writer has to add: claims, views, and where the source lives.
    pub(super) fn updated(
        &self,
        target: &Target,
        source_table: &SourceTable,
        changes: &[&Change],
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
        let Some(section) = self.section(&state.source.name)?.filter(is_current) else {
            return Ok(());
        };
        state.add_views(&section.views)?;
        if state.status.views.configured != section.views {
            let migrate =
                suggest::command(&format!("migrate {}", suggest::quote(&state.source.name)));
            self.warn_once(format!(
            "{name} keeps views that this configuration lacks, or has in an earlier form; if this one is the newer, run `{migrate}`"
        ));
        }
        Ok(())
    }
}

/// Only the region that made a TTL delete marks it as one. The others would delete the row.
pub fn check_global(policy: &Policy, is_global: Option<bool>) -> Result<()> {
    if policy.keeps_only_expired() && is_global == Some(true) {
        return Err(Error::usage(
            "this is a global table, whose stream does not mark every TTL delete, so `keep_expired` would lose rows; write deletes = \"soft\" in its place",
        ));
    }
    Ok(())
}

/// What the state has to know before these changes can be put in order.
fn order_for(status: &Status, source_table: &SourceTable, changes: &[&Change]) -> (Streams, Ties) {
    let (mut streams, mut ties) = (status.streams.clone(), status.ties.clone());
    labels(source_table, changes).into_iter().for_each(|label| streams.add(label));
    let has_fraction = |change: &&Change| {
        change.origin.stream.is_none()
            && (change.origin.kinesis.is_some() || change.token.read_time().is_none())
    };
    streams.has_fractions = streams.has_fractions || changes.iter().any(has_fraction);
    ties.cover(changes, &status.shape, time::now());
    (streams, ties)
}

/// The labels of the streams in play, which sort by age.
fn labels<'a>(source_table: &'a SourceTable, changes: &[&'a Change]) -> BTreeSet<&'a str> {
    let runs = changes.chunk_by(|a, b| Arc::ptr_eq(&a.origin, &b.origin));
    let labels = runs.filter_map(|run| run.first()?.origin.stream.as_deref());
    labels.chain(source_table.stream.as_deref()).filter(|label| !label.is_empty()).collect()
}

/// When the newest stream began, if changes before that may be lost and that is not noted yet.
fn gap(state: &State, source_table: &SourceTable, changes: &[&Change]) -> Option<Micros> {
    let labels = labels(source_table, changes);
    state.gap_between(labels.first()?, labels.last()?)
}

pub fn unclaimed<'a>(target: &Target, changes: &[&'a Change]) -> Vec<(&'a str, ColumnType)> {
    let image = |change: &&'a Change| -> Option<&'a Item> {
        target.state.policy.image(&change.action).filter(|_| target.check_key(&change.key).is_ok())
    };
    target.unclaimed(changes.iter().filter_map(image))
}
