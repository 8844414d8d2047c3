//! What a batch of changes adds to its target's state: columns, views, streams, and the copies that it shows.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::opener::{Concealed, Opener};
use crate::base::error::{Kind, Result};
use crate::base::suggest::quote;
use crate::base::time::{self, Micros};
use crate::config::Section;
use crate::destination::Catalogue;
use crate::pipeline::{Caller, Registry, SourceTable, sync_schema, warn_backfill_due};
use crate::target::tables::Log;
use crate::target::ties::Ties;
use crate::target::{Column, ColumnType, State, Status, StoredChange, Streams, Target};

impl Opener {
    /// Returns whether the changes add nothing to the target's state.
    pub(super) fn is_ready(
        &self,
        target: &Target,
        table: &SourceTable,
        concealed: &Concealed,
    ) -> bool {
        let (status, changes) = (&target.state.status, &concealed.all());
        unclaimed(target, changes).is_empty()
            && gap(&target.state, table, changes).is_none()
            && order_for(status, table, changes) == (status.streams.clone(), status.ties.clone())
            && self.copies(target, concealed) == status.copies
            && !(status.is_unsampled && has_items(changes))
    }

    /// Stores what these changes add to the state, and makes the tables match.
    pub(super) async fn update(
        &self,
        stored: &Target,
        table: &SourceTable,
        concealed: &Concealed<'_>,
    ) -> Result<(Target, Catalogue)> {
        let (destination, changes) = (&*self.registry.destination, &concealed.all());
        if let Some(union) = self.section(&stored.state)?.and_then(|section| section.union.as_ref())
            && stored.state.may_join(union)
        {
            Box::pin(self.registry.gather_union(union, stored)).await?;
        }
        let next = |catalogue: &Catalogue| self.next_state(stored, table, concealed, catalogue);
        let (target, catalogue) = sync_schema(destination, stored, next).await?;
        if self.staging.is_none() {
            log_new_columns(stored, &target);
        }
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
            tracing::warn!(
                "the old rows of {} could not be deleted: {error}",
                Log::Ties.table(&target)
            );
        }
        Ok((target, catalogue))
    }

    /// Returns the state with this writer's additions: claimed columns, views, streams, and the source's location.
    pub(super) fn next_state(
        &self,
        target: &Target,
        source_table: &SourceTable,
        concealed: &Concealed,
        catalogue: &Catalogue,
    ) -> Result<State> {
        let changes = &concealed.all();
        let (mut state, source) = (target.state.clone(), &source_table.source);
        let gap = gap(&state, source_table, changes);
        (state.status.streams, state.status.ties) = order_for(&state.status, source_table, changes);
        let first_stream = labels(source_table, changes).pop_first().map(String::from);
        state.status.stream = state.status.stream.or(first_stream);
        gap.into_iter().for_each(|began| state.status.require_backfill_after(began));
        state.claim(&unclaimed(target, changes), catalogue.columns(&target.name), &target.rules)?;
        state.status.copies = self.copies(target, concealed);
        state.status.is_unsampled &= !has_items(changes);
        let Registry { settings, caller, .. } = &self.registry;
        let inbox = settings.inbox.as_ref().filter(|_| *caller == Caller::Function);
        state.status.inboxes.extend(inbox.map(ToString::to_string));
        state.source.account = state.source.account.or(source.account.clone());
        state.source.region = state.source.region.or(source.region.clone());
        self.add_views(&target.name, &mut state).map(|()| state)
    }

    fn copies(&self, target: &Target, concealed: &Concealed) -> BTreeMap<String, String> {
        let (settings, table) = (&self.registry.settings, &target.state.source.name);
        let found = concealed.seen.copies.attributes();
        target.state.status.copies_with(found.filter(|(name, _)| !settings.is_public(table, name)))
    }

    /// Returns the table's section, unless it is from before a migration.
    fn section(&self, state: &State) -> Result<Option<&Section>> {
        let is_current = |section: &&Section| {
            self.staging.is_none()
                && section.policy.differences(&state.policy, &state.layout).is_empty()
        };
        Ok(self.registry.settings.section(&state.source.name)?.filter(is_current))
    }

    fn add_views(&self, name: &str, state: &mut State) -> Result<()> {
        let Some(section) = self.section(state)? else { return Ok(()) };
        state.add_views(&section.views)?;
        if let Some(union) = section.union.as_deref().filter(|union| state.may_join(union)) {
            state.set_union(Some(union));
        }
        let views = &state.status.views;
        if (&views.configured, &views.union) != (&section.views, &section.union) {
            let table = quote(&state.source.name);
            self.registry.warnings.once(format!(
            "{name} keeps views that this configuration lacks, or has in an earlier form; if this one is the newer, run `dynamerge migrate {table}`"
        ));
        }
        Ok(())
    }
}

/// Only the writer whose change of the state won gets here, so each column is logged once. A first load is not news.
fn log_new_columns(before: &Target, after: &Target) {
    let had = &before.state.layout.columns;
    if had.is_empty() && before.state.floor.is_none() {
        return;
    }
    let is_new = |column: &&Column| !had.iter().any(|old| old.attribute == column.attribute);
    let names: Vec<_> = after
        .state
        .layout
        .columns
        .iter()
        .filter(is_new)
        .map(|column| column.name.as_str())
        .collect();
    match names[..] {
        [] => {}
        [name] => tracing::info!("{} has the new column {name}", after.name),
        _ => tracing::info!("{} has the new columns {}", after.name, names.join(", ")),
    }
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

fn has_items(changes: &[&StoredChange]) -> bool {
    changes.iter().any(|change| change.after().is_some())
}
