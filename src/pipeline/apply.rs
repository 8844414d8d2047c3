//! Applies a batch of records, and says what became of each.

use std::collections::{HashMap, HashSet};
use std::ops::AddAssign;
use std::sync::Arc;

use super::bisection::Bisection;
use super::ordering::Placed;
use super::{Merged, Opened, Pipeline, SourceTable};
use crate::base::error::{Error, Kind, Result};
use crate::base::time::Micros;
use crate::change::{Action, Change, Source};
use crate::target::{Batch, HashKey, PlannedRow, Row, Target, names};

/// Every record read is changed, stale or failed. It is stale if a newer change of its key, in the
/// table or in the same batch, made it needless.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Counts {
    pub read: u64,
    pub changed: u64,
    pub stale: u64,
    pub failed: u64,
    /// Rows sent with anything in `_skippr_rescued`.
    pub rescued: u64,
    pub retries: u64,
    /// Changes left in the inbox. They count as changed until a merge knows better.
    pub appended: u64,
    pub appended_bytes: u64,
}

#[derive(Debug, Default)]
pub struct Outcome {
    /// Records that are not known to be committed, by position, in batch order.
    pub failures: Vec<(usize, Error)>,
    pub tables: Vec<TableOutcome>,
    /// Records that could not be read far enough to reach a table.
    pub unreadable: u64,
}

#[derive(Debug)]
pub struct TableOutcome {
    pub table: String,
    pub counts: Counts,
    /// The time of the oldest record that has one.
    pub oldest: Option<Micros>,
    /// `None` if the target could not be opened.
    pub is_backfill_due: Option<bool>,
}

pub(super) type Numbered<'a> = (usize, &'a Change);
type Refused = Vec<(usize, Error)>;

impl Pipeline {
    /// Good records are applied whatever becomes of those around them.
    pub async fn apply(&self, records: &[Result<Change>]) -> Outcome {
        let (sources, mut outcome) = by_source(records);
        self.open_together(&sources).await;
        for (source, changes) in sources {
            let (failed_before, retries_before) = (outcome.failures.len(), self.retries());
            let times = || changes.iter().map(|(_, change)| change.token.time());
            if changes
                .iter()
                .any(|(_, change)| change.token.time() == 0 && change.origin.stream.is_some())
            {
                tracing::warn!(
                    "records of {source} have no ApproximateCreationDateTime, so only their sequence numbers order them, and they lose to any backfill"
                );
            }
            let (read, oldest) = (changes.len() as u64, times().filter(|time| *time > 0).min());
            let mut counts = self.write_around_rejects(changes, &mut outcome.failures).await;
            counts.read = read;
            counts.failed = (outcome.failures.len() - failed_before) as u64;
            counts.stale = read.saturating_sub(counts.changed + counts.failed);
            counts.retries = self.retries() - retries_before;
            let opened = self.memory().opened.get(source).cloned();
            let is_backfill_due = opened.map(|opened| opened.target.state.status.is_backfill_due());
            outcome.tables.push(TableOutcome {
                table: source.name.clone(),
                counts,
                oldest,
                is_backfill_due,
            });
        }
        outcome.failures.sort_by_key(|(position, _)| *position);
        outcome
    }

    /// Halves what the warehouse rejects, until the key at fault stands alone.
    async fn write_around_rejects(
        &self,
        changes: Vec<Numbered<'_>>,
        failures: &mut Vec<(usize, Error)>,
    ) -> Counts {
        let mut counts = Counts::default();
        let mut parts = Bisection::new([changes].into_iter());
        let fail = |part: Vec<Numbered>, error: &Error, failures: &mut Vec<_>| {
            failures.extend(part.iter().map(|(position, _)| (*position, error.clone())));
        };
        while let Some(part) = parts.next() {
            match self.attempt(async || self.write(&part).await).await {
                Ok((written, refused)) => {
                    counts += written;
                    failures.extend(refused);
                    parts.accepted();
                }
                Err(error) if error.kind() == Kind::Rejected => {
                    let halves = halve(&part);
                    let error = match halves {
                        Some(_) => error
                            .and("so many records were refused that this one was not tried alone"),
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

    async fn write(&self, numbered: &[Numbered<'_>]) -> Result<(Counts, Refused)> {
        let Some((opened, admitted, refused)) = self.admit(numbered).await? else {
            return Ok(Default::default());
        };
        let entries = self.entries(&opened, &admitted).await?;
        if entries.is_empty() {
            // Even leaving a change out is a decision, which a stale layout must not make.
            self.warehouse.confirm(&opened.target).await?;
        }
        let (mut total, mut rest) = (Counts::default(), &entries[..]);
        while !rest.is_empty() {
            total += self.deliver(&opened, self.next_batch(&opened, &mut rest)).await?;
        }
        Ok((total, refused))
    }

    /// Opens the target for these changes, and sorts out those that it can take. `None` for no changes.
    pub(super) async fn admit<'a>(
        &self,
        numbered: &[Numbered<'a>],
    ) -> Result<Option<(Arc<Opened>, Vec<Placed<'a>>, Refused)>> {
        let changes: Vec<&Change> = numbered.iter().map(|(_, change)| *change).collect();
        let Some(first) = changes.first() else { return Ok(None) };
        let opened = self.open(&SourceTable::of(first), &changes).await?;
        let (admitted, mut refused) = screen(&opened.target, numbered);
        let admitted = self.without_forgotten(&opened, admitted, &mut refused).await?;
        let admitted = Box::pin(self.untie(&opened, admitted)).await?;
        Ok(Some((opened, admitted, refused)))
    }

    /// Encodes the first of `entries`, and takes them off.
    pub(super) fn next_batch(&self, opened: &Opened, entries: &mut &[PlannedRow]) -> Batch {
        let (target, table) = (&opened.target, &opened.target.state.source.name);
        let hash_key = if self.rewrites { Some(&HashKey::SPENT) } else { opened.hash_key.as_ref() };
        let mut observations = self.next_observations(table);
        let batch = Batch::of(target, entries, hash_key, &mut observations);
        *entries = &entries[batch.rows().len()..];
        self.report(table, observations);
        batch
    }

    /// Chooses between the target and its inbox.
    async fn deliver(&self, opened: &Opened, batch: Batch) -> Result<Counts> {
        let counts = Counts::if_all_win(&opened.target, &batch);
        let (warehouse, target, sent) = (&self.warehouse, &opened.target, counts.changed);
        let is_deferred = warehouse.inbox_limits().is_some()
            && (self.appends || self.uses_inbox(&target.state.source.name));
        if !is_deferred && !warehouse.inbox().is_oversized(target, &batch, self.counting()) {
            let changed = warehouse.write(target, batch, self.counting()).await?;
            return Ok(Counts { changed: changed.unwrap_or(sent), ..counts });
        }
        Self::require_table(opened, names::INBOX, warehouse.inbox().create_inbox(target)).await?;
        let mut ids = Vec::new();
        let appended = warehouse.inbox().append(target, &batch, &mut ids).await;
        let ids: Vec<_> = ids.iter().map(String::as_str).collect();
        let merged = match appended {
            Ok(appended_bytes) if is_deferred => {
                return Ok(Counts { appended: sent, appended_bytes, ..counts });
            }
            // Only its own appends: the others' may be many, or be refused.
            Ok(_) => warehouse.inbox().merge_ids(target, &ids, self.counting()).await,
            // A stale one is discarded below, since it may hold what is now erased or excluded.
            Err(error) if is_deferred && error.kind() != Kind::StaleLayout => return Err(error),
            Err(error) => Err(error),
        };
        if merged.is_err() {
            // The batch will be sent again. What stays all the same is harmless to a later merge.
            let _ = warehouse.inbox().discard(target, &ids).await;
        }
        Ok(Counts { changed: merged?.unwrap_or(sent), ..counts })
    }
}

/// Groups the changes, and starts the outcome with the records that could not be read.
pub(super) fn by_source(
    records: &[Result<Change>],
) -> (Vec<(&Source, Vec<Numbered<'_>>)>, Outcome) {
    let mut outcome = Outcome::default();
    let (mut groups, mut positions) = (Vec::<(&Source, Vec<_>)>::new(), HashMap::new());
    for (position, record) in records.iter().enumerate() {
        match (record, groups.last_mut()) {
            (Err(error), _) => outcome.failures.push((position, error.clone())),
            (Ok(change), Some((source, changes))) if **source == change.origin.source => {
                changes.push((position, change))
            }
            (Ok(change), _) => {
                let group = *positions.entry(&change.origin.source).or_insert_with(|| {
                    groups.push((&change.origin.source, Vec::new()));
                    groups.len() - 1
                });
                groups[group].1.push((position, change));
            }
        }
    }
    outcome.unreadable = outcome.failures.len() as u64;
    (groups, outcome)
}

/// Separates the changes that `target` can take from those that it cannot.
pub(super) fn screen<'a>(
    target: &Target,
    changes: &[Numbered<'a>],
) -> (Vec<Numbered<'a>>, Vec<(usize, Error)>) {
    let (mut admitted, mut refused) = (Vec::with_capacity(changes.len()), Vec::new());
    for (position, change) in changes {
        match target.check_key(&change.key).and_then(|()| check_old_image(target, change)) {
            Ok(()) => admitted.push((*position, *change)),
            Err(error) => refused.push((*position, error)),
        }
    }
    (admitted, refused)
}

fn check_old_image(target: &Target, change: &Change) -> Result<()> {
    // `migrate` copies tombstones, which never had an image.
    let is_copy = target.name.starts_with(names::STAGING);
    match change.action {
        Action::Delete { old: None, expired } if target.state.policy.keeps(expired) && !is_copy => {
            Err(Error::rejected(format!(
                "target {} keeps deleted items, but this REMOVE has no OldImage; set StreamViewType to NEW_AND_OLD_IMAGES",
                target.name
            )))
        }
        _ => Ok(()),
    }
}

/// Splits by key, since the changes of one key must collapse together. `None` for a single key.
fn halve<'a>(changes: &[Numbered<'a>]) -> Option<(Vec<Numbered<'a>>, Vec<Numbered<'a>>)> {
    let mut seen = HashSet::new();
    let keys: Vec<_> =
        changes.iter().map(|(_, change)| &change.key).filter(|key| seen.insert(*key)).collect();
    let first_half: HashSet<_> = keys[..keys.len() / 2].iter().collect();
    (!first_half.is_empty())
        .then(|| changes.iter().partition(|(_, change)| first_half.contains(&&change.key)))
}

impl Outcome {
    pub fn total(&self) -> Counts {
        let mut total =
            Counts { read: self.unreadable, failed: self.unreadable, ..Counts::default() };
        self.tables.iter().for_each(|table| total += table.counts);
        total
    }

    /// For callers that go no further unless everything is committed.
    pub fn into_result(self) -> Result<Counts> {
        let total = self.total();
        self.failures.into_iter().next().map_or(Ok(total), |(_, error)| Err(error))
    }
}

impl Counts {
    pub(super) fn if_all_win(target: &Target, batch: &Batch) -> Self {
        let is_rescued = |row: &&Row| row[target.rescued().slot].is_some();
        let changes = || batch.rows().iter().filter(|row| target.is_change(row));
        Self {
            changed: changes().count() as u64,
            rescued: changes().filter(is_rescued).count() as u64,
            ..Self::default()
        }
    }

    /// Corrects the counts for appended changes that a merge found to be stale.
    pub fn settle(&mut self, merged: Merged) {
        let lost =
            merged.merged.saturating_sub(merged.changed).min(self.appended).min(self.changed);
        (self.changed, self.stale, self.appended_bytes) =
            (self.changed - lost, self.stale + lost, 0);
    }
}

impl AddAssign for Counts {
    fn add_assign(&mut self, other: Self) {
        self.read += other.read;
        self.changed += other.changed;
        self.stale += other.stale;
        self.failed += other.failed;
        self.rescued += other.rescued;
        self.retries += other.retries;
        self.appended += other.appended;
        self.appended_bytes += other.appended_bytes;
    }
}
