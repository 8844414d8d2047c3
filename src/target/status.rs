//! What has been done to a target's tables, and what they still need.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::ties::Ties;
use super::{Former, Streams, View};
use crate::base::hash::random_id;
use crate::base::time::Micros;
use crate::change::OrderToken;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(from = "Stored", into = "Stored")]
pub struct Status {
    /// Names the meaning of a row's positions. Claims keep it; `migrate` changes it.
    pub shape: String,
    /// Changes whenever stored data is lost or rewritten, which voids a backfill under way.
    pub generation: String,
    /// How many attribute columns are known to have been made; `None` before the tables are.
    /// This tells a column that was dropped from one that is only claimed so far.
    pub built_columns: Option<usize>,
    /// Whether the inbox has been made, so that its loss is noticed.
    pub has_inbox: bool,
    pub backfill_due: Option<BackfillDue>,
    /// Names that the source had before an adoption. Their records must not start a second target.
    pub former_sources: BTreeSet<String>,
    /// The label of the stream that first fed the target, or that its last backfill ran beside.
    pub stream: Option<String>,
    pub views: Views,
    pub migration: Option<Migration>,
    /// Only beside a migration's mark, in the states of both names.
    pub rename: Option<Rename>,
    /// The target's earlier names. A configuration that still has one must not start a second target.
    pub former_names: BTreeSet<String>,
    /// Tombstones from before this time may be gone, so no change from before it can make a row.
    pub horizon: Option<Micros>,
    pub has_erased: bool,
    /// When another table became the source, until a backfill finds no erased item in that table.
    pub adopted_at: Option<Micros>,
    /// When the snapshot that set the floor was taken.
    pub snapshot_at: Option<Micros>,
    pub streams: Streams,
    pub ties: Ties,
    pub former: Former,
    /// The shadows of migrations that were undone, until their tables are dropped.
    pub leftovers: BTreeSet<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rename {
    pub from: String,
    pub to: String,
}

/// What a snapshot has to be later than, to bring back what the rows lack.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct BackfillDue {
    /// The newest token when data was lost.
    pub refill_above: Option<OrderToken>,
    /// When a table or column was found dropped, or a new stream began.
    pub damaged_at: Option<Micros>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Views {
    pub configured: BTreeMap<String, View>,
    /// Those that are ours to replace or drop.
    pub owned: Vec<String>,
    /// Whether they have yet to be made as they are configured.
    pub are_due: bool,
}

/// An unfinished `migrate`, or another job that needs the writers to wait.
#[derive(Clone, Debug, PartialEq)]
pub struct Migration {
    pub staging: String,
    pub step: Step,
    /// Until when its process is taken to be at work. Earlier releases set no lease.
    pub leased_until: Option<Micros>,
    /// Random, and new with each step. A statement that alters a table first checks that it is stored.
    pub holder: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Step {
    Copying,
    /// The former tables and state are kept, so it can still go either way.
    Renaming,
    Undoing,
    /// The former tables may be gone.
    Swapped,
}

impl Status {
    pub(super) fn new() -> Self {
        Stored { shape: random_id(), generation: random_id(), ..Stored::default() }.into()
    }

    pub fn is_backfill_due(&self) -> bool {
        self.backfill_due.is_some()
    }

    /// Makes a backfill due, which an export from before `time` does not settle.
    pub fn require_backfill_after(&mut self, time: Micros) {
        let due = self.backfill_due.get_or_insert_default();
        due.damaged_at = due.damaged_at.max(Some(time));
    }

    /// Makes a backfill due for one row, whose token a snapshot has to beat.
    pub fn require_backfill_above(&mut self, token: OrderToken) {
        let due = self.backfill_due.get_or_insert_default();
        due.refill_above = due.refill_above.max(Some(token));
    }

    /// The migration, if it has begun to rename tables.
    pub fn swap(&self) -> Option<&Migration> {
        self.migration.as_ref().filter(|migration| migration.step != Step::Copying)
    }

    /// The migration as every release stores it.
    pub fn mark(&self) -> Option<Mark> {
        let Migration { staging, step, .. } = self.migration.clone()?;
        Some(if step == Step::Copying { Mark::Copying(staging) } else { Mark::Swapping(staging) })
    }
}

/// The state's column `upkeep`.
#[derive(Default, Serialize, Deserialize)]
struct Stored {
    shape: String,
    generation: String,
    built_columns: Option<usize>,
    has_inbox: bool,
    backfill_due: bool,
    refill_above: Option<OrderToken>,
    damaged_at: Option<Micros>,
    #[serde(default)]
    former_sources: BTreeSet<String>,
    stream: Option<String>,
    views: BTreeMap<String, View>,
    owned_views: Vec<String>,
    views_due: bool,
    migration: Option<Mark>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    lease: Option<Lease>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    rename: Option<Rename>,
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    former_names: BTreeSet<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    horizon: Option<Micros>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    has_erased: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    adopted_at: Option<Micros>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    snapshot_at: Option<Micros>,
    #[serde(default)]
    streams: Streams,
    #[serde(default)]
    ties: Ties,
    #[serde(default)]
    former: Former,
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    leftovers: BTreeSet<String>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Mark {
    Copying(String),
    Swapping(String),
}

#[derive(Serialize, Deserialize)]
struct Lease {
    until: Micros,
    swap: Option<Step>,
    #[serde(default)]
    holder: String,
}

impl From<Stored> for Status {
    fn from(stored: Stored) -> Self {
        let Stored {
            shape, generation, built_columns, has_inbox, refill_above, damaged_at, ..
        } = stored;
        let migration = stored.migration.map(|mark| {
            let lease = stored.lease.as_ref();
            let swap = lease.and_then(|lease| lease.swap);
            let (staging, step) = match mark {
                Mark::Copying(staging) => (staging, Step::Copying),
                Mark::Swapping(staging) => (staging, swap.unwrap_or(Step::Renaming)),
            };
            let holder = lease.map(|lease| lease.holder.clone()).unwrap_or_default();
            Migration { staging, step, leased_until: lease.map(|lease| lease.until), holder }
        });
        Self {
            shape,
            generation,
            built_columns,
            has_inbox,
            backfill_due: stored.backfill_due.then_some(BackfillDue { refill_above, damaged_at }),
            former_sources: stored.former_sources,
            stream: stored.stream,
            views: Views {
                configured: stored.views,
                owned: stored.owned_views,
                are_due: stored.views_due,
            },
            migration,
            rename: stored.rename,
            former_names: stored.former_names,
            horizon: stored.horizon,
            has_erased: stored.has_erased,
            adopted_at: stored.adopted_at,
            snapshot_at: stored.snapshot_at,
            streams: stored.streams,
            ties: stored.ties,
            former: stored.former,
            leftovers: stored.leftovers,
        }
    }
}

impl From<Status> for Stored {
    fn from(status: Status) -> Self {
        let (due, swap) =
            (status.backfill_due.unwrap_or_default(), status.swap().map(|swap| swap.step));
        let lease = status.migration.as_ref().and_then(|mark| {
            Some(Lease { until: mark.leased_until?, swap, holder: mark.holder.clone() })
        });
        Self {
            migration: status.mark(),
            lease,
            backfill_due: status.is_backfill_due(),
            refill_above: due.refill_above,
            damaged_at: due.damaged_at,
            shape: status.shape,
            generation: status.generation,
            built_columns: status.built_columns,
            has_inbox: status.has_inbox,
            former_sources: status.former_sources,
            stream: status.stream,
            views: status.views.configured,
            owned_views: status.views.owned,
            views_due: status.views.are_due,
            rename: status.rename,
            former_names: status.former_names,
            horizon: status.horizon,
            has_erased: status.has_erased,
            adopted_at: status.adopted_at,
            snapshot_at: status.snapshot_at,
            streams: status.streams,
            ties: status.ties,
            former: status.former,
            leftovers: status.leftovers,
        }
    }
}
