//! What has been done to a target's tables, and what they still need.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::former::Former;
use super::ties::Ties;
use super::{Lock, Purpose, Rename, StoredLock, Streams, View};
use crate::base::hash::random_id;
use crate::base::time::Micros;
use crate::change::OrderToken;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(from = "StoredStatus", into = "StoredStatus")]
pub struct Status {
    /// A random id for the meaning of a row's positions. Claiming a column keeps it, and `migrate` changes it.
    pub shape: String,
    /// Changes whenever stored data is lost or rewritten, which voids a backfill under way.
    pub generation: String,
    /// How many attribute columns are known to have been made, or `None` until the tables exist. This distinguishes a
    /// column that was dropped from one that is claimed but not made yet.
    pub built_columns: Option<usize>,
    /// Whether the inbox has been made, so that its loss is noticed.
    pub has_inbox: bool,
    pub backfill_due: Option<BackfillDue>,
    /// Names that the source had before an adoption. Their records must not start a second target.
    pub former_sources: BTreeSet<String>,
    /// The label of the stream that first fed the target, or that was current during its last backfill.
    pub stream: Option<String>,
    pub views: Views,
    pub lock: Option<Lock>,
    /// The target's earlier names. A configuration that still has one must not start a second target.
    pub former_names: BTreeSet<String>,
    /// Tombstones from before this time may be gone, so no change from before it can make a row.
    pub horizon: Option<Micros>,
    pub has_erased: bool,
    /// The time of the last adoption. It is cleared once a backfill finds no erased item in the new source.
    pub adopted_at: Option<Micros>,
    /// When the snapshot that set the floor was taken.
    pub snapshot_at: Option<Micros>,
    pub streams: Streams,
    pub ties: Ties,
    pub former: Former,
    /// The staging targets of migrations that were undone, until their tables are dropped.
    pub leftovers: BTreeSet<String>,
}

/// The token and time that a snapshot must be later than, to restore the missing data.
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
    /// The names of the views that dynamerge may replace or drop.
    pub owned: Vec<String>,
    /// Whether the views still have to be made as configured.
    pub are_due: bool,
}

impl Status {
    pub(super) fn new() -> Self {
        StoredStatus { shape: random_id(), generation: random_id(), ..StoredStatus::default() }
            .into()
    }

    pub fn is_backfill_due(&self) -> bool {
        self.backfill_due.is_some()
    }

    /// Makes a backfill due. An export from before `time` does not satisfy it.
    pub fn require_backfill_after(&mut self, time: Micros) {
        let due = self.backfill_due.get_or_insert_default();
        due.damaged_at = due.damaged_at.max(Some(time));
    }

    /// Makes a backfill due for one row, whose token a snapshot has to beat.
    pub fn require_backfill_above(&mut self, token: OrderToken) {
        let due = self.backfill_due.get_or_insert_default();
        due.refill_above = due.refill_above.max(Some(token));
    }

    /// Returns the lock of a migration that has begun to swap tables.
    pub fn swap(&self) -> Option<&Lock> {
        self.lock.as_ref().filter(|lock| lock.is_swapping())
    }

    pub fn rename(&self) -> Option<&Rename> {
        if let Purpose::Rename(rename) = &self.lock.as_ref()?.purpose { Some(rename) } else { None }
    }

    /// Whether a swap or a rename is under way, in which case the lock cannot simply be taken over.
    pub fn is_moving(&self) -> bool {
        self.swap().is_some() || self.rename().is_some()
    }

    /// Replaces the lock. If a migration loses its lock, its staging target is recorded in `leftovers`.
    pub fn replace_lock(&mut self, lock: Option<Lock>) {
        let earlier = std::mem::replace(&mut self.lock, lock).filter(|lock| lock.phase().is_some());
        let is_left = |id: &String| self.lock.as_ref().is_none_or(|lock| lock.id != *id);
        self.leftovers.extend(earlier.map(|lock| lock.id).filter(is_left));
    }
}

/// The JSON in the state's `upkeep` column.
#[derive(Default, Serialize, Deserialize)]
struct StoredStatus {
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
    #[serde(flatten)]
    lock: StoredLock,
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

impl From<StoredStatus> for Status {
    fn from(stored: StoredStatus) -> Self {
        let StoredStatus {
            shape,
            generation,
            built_columns,
            has_inbox,
            refill_above,
            damaged_at,
            ..
        } = stored;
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
            lock: stored.lock.read(),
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

impl From<Status> for StoredStatus {
    fn from(status: Status) -> Self {
        let due = status.backfill_due.unwrap_or_default();
        Self {
            lock: StoredLock::of(status.lock.as_ref()),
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
