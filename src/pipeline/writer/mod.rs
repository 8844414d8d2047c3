//! Applies a batch of records: opens the target, conceals, orders, encodes and writes.

mod additions;
mod dry_run;
mod filtered;
mod forgotten;
mod gathering;
mod opener;
mod ordering;
mod outcome;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

pub use dry_run::DryRun;
pub use gathering::Gathering;
use opener::Concealed;
pub use opener::{Cache, Opened, Opener};
use ordering::Placed;
pub use outcome::{Counts, Outcome, TableOutcome};

use super::bisection::Bisection;
use crate::base::error::{Error, Kind, Result};
use crate::base::time::Micros;
use crate::change::{OrderToken, Source};
use crate::destination::{Counting, Destination};
use crate::pipeline::{Merger, Occasion, Registry, SourceTable, Tuner};
use crate::target::tables::Log;
use crate::target::{Batch, Observations, PlannedRow, Reach, State, Storable, Target};

/// A change, with its position in the batch.
pub(super) type Numbered<'a> = (usize, &'a dyn Storable);
pub(super) type Refused = Vec<(usize, Error)>;

#[derive(Clone)]
pub struct Writer {
    pub opener: Opener,
    pub merger: Merger,
    /// Where changes are written. A migration copies the table and the history one after the other.
    pub reach: Reach,
    pub route: Route,
}

/// Whether a write goes to the target or to its inbox table.
#[derive(Clone)]
pub enum Route {
    AsConfigured,
    Direct,
    /// The writes are a bulk load, which ends with a merge.
    Bulk,
    /// Every write is appended, and is noted there.
    Gathered(Gathering),
}

/// The changes that an opened target is to get, in their stored form.
pub(super) struct Admitted<'a> {
    pub opened: Arc<Opened>,
    pub changes: Vec<Placed<'a>>,
    pub refused: Refused,
    /// How many changes `where` has left out.
    pub filtered: u64,
    seen: Observations,
}

impl Writer {
    /// Returns a writer for a migration's staging target, and creates that target if it does not exist.
    pub async fn for_staging(&self, staging: &Target) -> Result<Self> {
        let registry = self.opener.registry.clone();
        if self.destination().schema().load(&staging.name).await?.is_none() {
            registry.create(staging.clone()).await?;
        }
        let opener =
            Opener { registry, cache: Cache::default(), staging: Some(staging.name.clone()) };
        Ok(Self { opener, ..self.clone() })
    }

    /// Applies the records. A bad record does not stop the good ones around it.
    pub async fn apply(&self, records: &[Result<impl Storable>]) -> Outcome {
        self.apply_tables(records, |_| true).await
    }

    /// Applies the records of the tables that `is_wanted`. The outcome has the unreadable records too.
    pub async fn apply_tables(
        &self,
        records: &[Result<impl Storable>],
        is_wanted: impl Fn(&Source) -> bool,
    ) -> Outcome {
        let (mut sources, outcome) = by_source(records);
        sources.retain(|(source, _)| is_wanted(source));
        let written: Vec<_> = sources.iter().map(|(source, _)| *source).collect();
        let outcome = Box::pin(self.apply_via((sources, outcome), false)).await;
        // One target is enough, so that a batch of many tables is not held up by each.
        let mut opened = written.into_iter().filter_map(|source| self.opener.cached(source));
        if outcome.failures.is_empty()
            && self.opener.staging.is_none()
            && let Some(opened) = opened.find(|opened| opened.takes_turn_to_tune())
        {
            Tuner::new(&self.opener.registry).tune(&opened.target, Occasion::Write).await;
        }
        outcome
    }

    /// With `always_defers`, the changes go to the inbox whatever the configuration says.
    pub(super) async fn apply_via(
        &self,
        (sources, mut outcome): Grouped<'_>,
        always_defers: bool,
    ) -> Outcome {
        let retry = &self.opener.registry.retry;
        self.opener.open_together(&sources).await;
        for (source, changes) in sources {
            let (failed_before, retries_before) = (outcome.failures.len(), retry.count());
            let is_untimed = |(_, change): &Numbered| {
                change.token().time() == 0 && change.origin().stream.is_some()
            };
            if changes.iter().any(is_untimed) {
                tracing::warn!(
                    "records of {source} have no ApproximateCreationDateTime, so only their sequence numbers order them, and they lose to any backfill"
                );
            }
            let times = changes.iter().map(|(_, change)| change.token().time());
            let (read, oldest) = (changes.len() as u64, times.filter(|time| *time > 0).min());
            let defers = match self.route {
                Route::AsConfigured | Route::Bulk => {
                    always_defers || self.opener.uses_inbox(source)
                }
                Route::Direct => false,
                Route::Gathered(_) => true,
            };
            let write = async |part: &[Numbered]| {
                let attempt = async || self.opener.evicting(source, self.write(part, defers).await);
                retry.run(attempt).await
            };
            let mut counts = write_around_rejects(changes, &mut outcome.failures, write).await;
            counts.read = read;
            counts.failed = (outcome.failures.len() - failed_before) as u64;
            counts.stale = read.saturating_sub(counts.changed + counts.failed + counts.filtered);
            counts.retries = retry.count() - retries_before;
            let opened = self.opener.cached(source);
            let is_backfill_due = opened.map(|opened| opened.target.state.status.is_backfill_due());
            let table = source.name.clone();
            outcome.tables.push(TableOutcome { table, counts, oldest, is_backfill_due });
        }
        outcome.failures.sort_by_key(|(position, _)| *position);
        outcome
    }

    /// Stores `next`, and removes the live rows below its floor. `read_by` is when the snapshot had been read.
    pub async fn sweep(
        &self,
        target: &Target,
        next: &State,
        floor: OrderToken,
        read_by: Micros,
    ) -> Result<()> {
        self.destination().writes().sweep(target, next, floor, read_by).await
    }

    async fn write(&self, changes: &[Numbered<'_>], defers: bool) -> Result<(Counts, Refused)> {
        let admitted = self.admit(changes, defers).await?;
        let (opened, mut total) =
            (&admitted.opened, Counts { filtered: admitted.filtered, ..Counts::default() });
        let rows = self.plan_rows(opened, &admitted.changes).await?;
        if rows.is_empty() {
            // Nothing is written, but the state is still checked: a stale one may have left out changes wrongly.
            self.destination().schema().confirm(&opened.target).await?;
        }
        for batch in self.encode(&admitted, &rows) {
            total += self.deliver(opened, batch, defers, self.merger.counting()).await?;
        }
        Ok((total, admitted.refused))
    }

    /// Opens the target of `changes`, which must not be empty, and separates the admitted changes from the refused.
    pub(super) async fn admit<'a>(
        &self,
        changes: &[Numbered<'a>],
        defers: bool,
    ) -> Result<Admitted<'a>> {
        let (_, first) = changes.first().ok_or_else(|| Error::fatal("a write has no changes"))?;
        let table = SourceTable::of(*first);
        let (opened, concealed) = self.opener.open(&table, changes, defers).await?;
        let Concealed { mut changes, mut refused, seen } = concealed;
        let filtered =
            Box::pin(filtered::leave_out(self.destination(), &opened, &mut changes)).await?;
        let changes =
            forgotten::leave_out(self.destination(), &opened, changes, &mut refused).await?;
        let changes = Box::pin(self.untie(&opened, changes)).await?;
        Ok(Admitted { opened, changes, refused, filtered, seen })
    }

    /// Encodes the rows in batches that fit in memory, and logs the warnings that arise.
    pub(super) fn encode(
        &self,
        admitted: &Admitted,
        mut rows: &[PlannedRow],
    ) -> impl Iterator<Item = Batch> {
        let Registry { warnings, settings, .. } = &self.opener.registry;
        let (target, mut seen) = (&admitted.opened.target, Some(admitted.seen.clone()));
        std::iter::from_fn(move || {
            let table = &target.state.source.name;
            if rows.is_empty() {
                // Items that make no row still say something about `where`.
                warnings.report(settings, table, seen.take().filter(|seen| seen.tested > 0)?);
                return None;
            }
            let mut seen = seen.take().unwrap_or_else(|| warnings.continued(table));
            let batch = Batch::of(target, rows, &mut seen);
            rows = &rows[batch.rows().len()..];
            warnings.report(settings, table, seen);
            Some(batch)
        })
    }

    /// Writes the batch to the target, or to its inbox if it is deferred or too large for one request.
    pub(super) async fn deliver(
        &self,
        opened: &Arc<Opened>,
        batch: Batch,
        defers: bool,
        counting: Counting,
    ) -> Result<Counts> {
        let (target, counts) = (&opened.target, Counts::if_all_win(&opened.target, &batch));
        let won =
            |changed: Option<u64>| Counts { changed: changed.unwrap_or(counts.changed), ..counts };
        if let (Route::Bulk, Some(loading)) = (&self.route, self.destination().loading())
            && loading.takes(target, &batch)
        {
            loading.add(target, batch).await?;
            return Ok(Counts { appended: counts.changed, ..counts });
        }
        let inbox = self.destination().inbox();
        let Some(inbox) =
            inbox.filter(|inbox| defers || inbox.is_oversized(target, &batch, counting))
        else {
            return self.destination().writes().write(target, batch, counting).await.map(won);
        };
        self.opener.ensure_log(opened, Log::Inbox).await?;
        let mut ids = Vec::new();
        let appended = inbox.append(target, &batch, &mut ids).await;
        let ids: Vec<_> = ids.iter().map(String::as_str).collect();
        let merged = match appended {
            Ok(appended_bytes) if defers => {
                if let Route::Gathered(gathering) = &self.route {
                    gathering.note(opened, &ids);
                }
                return Ok(Counts { appended: counts.changed, appended_bytes, ..counts });
            }
            // An oversized batch merges only its own appends, since the others may be many, or be rejected.
            Ok(_) => inbox.merge(target, &ids, counting).await,
            // A stale append is discarded below, since it may hold what is now erased or excluded.
            Err(error) if defers && error.kind() != Kind::StaleLayout => return Err(error),
            Err(error) => Err(error),
        };
        if merged.is_err() {
            // The batch will be sent again, so an append that cannot be discarded does no harm to a later merge.
            let _ = inbox.discard(target, &ids).await;
        }
        merged.map(won)
    }

    pub(super) fn destination(&self) -> &dyn Destination {
        &*self.opener.registry.destination
    }
}

/// Writes the changes, and bisects any part that the warehouse rejects until the key at fault is isolated.
async fn write_around_rejects(
    changes: Vec<Numbered<'_>>,
    failures: &mut Refused,
    write: impl AsyncFn(&[Numbered]) -> Result<(Counts, Refused)>,
) -> Counts {
    let mut counts = Counts::default();
    let mut parts = Bisection::new([changes].into_iter());
    let fail = |part: Vec<Numbered>, error: &Error, failures: &mut Vec<_>| {
        failures.extend(part.iter().map(|(position, _)| (*position, error.clone())));
    };
    while let Some(part) = parts.next() {
        match write(&part).await {
            Ok((written, refused)) => {
                counts += written;
                failures.extend(refused);
                parts.accepted();
            }
            Err(error) if error.kind() == Kind::Rejected => {
                let halves = halve(&part);
                let error = match halves {
                    Some(_) => {
                        error.and("so many records were refused that this one was not tried alone")
                    }
                    None => error,
                };
                if !parts.rejected(halves) {
                    fail(part, &error, failures);
                }
            }
            Err(error) => {
                fail([part, parts.into_rest().concat()].concat(), &error, failures);
                break;
            }
        }
    }
    counts
}

/// The changes grouped by source, and an outcome that so far holds only the unreadable records.
pub(super) type Grouped<'a> = (Vec<(&'a Source, Vec<Numbered<'a>>)>, Outcome);

pub(super) fn by_source(records: &[Result<impl Storable>]) -> Grouped<'_> {
    let mut outcome = Outcome::default();
    let (mut groups, mut positions) = (Vec::<(&Source, Vec<Numbered>)>::new(), HashMap::new());
    for (position, record) in records.iter().enumerate() {
        match (record, groups.last_mut()) {
            (Err(error), _) => outcome.failures.push((position, error.clone())),
            (Ok(change), Some((source, changes))) if **source == change.origin().source => {
                changes.push((position, change))
            }
            (Ok(change), _) => {
                let group = *positions.entry(&change.origin().source).or_insert_with(|| {
                    groups.push((&change.origin().source, Vec::new()));
                    groups.len() - 1
                });
                groups[group].1.push((position, change));
            }
        }
    }
    outcome.unreadable = outcome.failures.len() as u64;
    (groups, outcome)
}

/// Splits the changes in two by key, since those of one key must collapse together. Returns `None` for a single key.
fn halve<'a>(changes: &[Numbered<'a>]) -> Option<(Vec<Numbered<'a>>, Vec<Numbered<'a>>)> {
    let mut seen = HashSet::new();
    let keys: Vec<_> =
        changes.iter().map(|(_, change)| change.key()).filter(|key| seen.insert(*key)).collect();
    let first_half: HashSet<_> = keys[..keys.len() / 2].iter().collect();
    (!first_half.is_empty())
        .then(|| changes.iter().partition(|(_, change)| first_half.contains(&change.key())))
}
