//! Changing a target's state and its rows. Only the pipeline gets these traits.

use std::collections::BTreeMap;

use async_trait::async_trait;

use super::{Catalogue, Waiting};
use crate::base::deadline::Deadline;
use crate::base::error::Result;
use crate::base::time::Micros;
use crate::change::OrderToken;
use crate::item::Key;
use crate::target::tables::Log;
use crate::target::ties::Logged;
use crate::target::{Batch, Erasure, Erasures, State, Target};

/// Whether a write must count the changes that won, which takes an extra request on some warehouses.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Counting {
    Exact,
    IfFree,
}

/// Batches may repeat, overlap, race or arrive late. Whatever their order, each key ends at its latest change, and a
/// deleted key stays deleted. A call whose `target` differs from the stored state fails with a stale layout before it
/// can write a wrong row.
#[async_trait(?Send)]
pub trait Writes: Logs + Upkeep {
    /// Creates the state table with its row, unless it exists. Another writer may win, so load the state afterwards.
    async fn create(&self, target: &Target) -> Result<()>;

    /// Replaces the state, unless another writer has done so since `target` was loaded.
    async fn revise(&self, target: &Target, next: State) -> Result<Target>;

    /// Creates the tables, columns and views that `catalogue` lacks. Returns the views that are left out of date, since
    /// they cannot be replaced, each with the reason.
    async fn repair(
        &self,
        target: &Target,
        catalogue: &Catalogue,
    ) -> Result<BTreeMap<String, String>>;

    /// Makes the union show the live rows of those `members` that have a table. Drops it if none has.
    async fn replace_union(&self, name: &str, members: &[Target]) -> Result<()>;

    /// Applies the batch, and returns how many of its changes won, if they were counted.
    async fn write(&self, target: &Target, batch: Batch, counting: Counting)
    -> Result<Option<u64>>;

    /// Stores `next`, whose floor is `floor`, and removes the live rows below it. `read_by` is the time by which the
    /// snapshot had been read.
    async fn sweep(
        &self,
        target: &Target,
        next: &State,
        floor: OrderToken,
        read_by: Micros,
    ) -> Result<()>;

    /// Returns the statements that would take the target from `stored` to `next` and apply the batch.
    fn explain(
        &self,
        stored: Option<&Target>,
        next: &Target,
        catalogue: &Catalogue,
        batch: Batch,
    ) -> Result<Vec<String>>;
}

/// Work that makes reads quick, and changes nothing that they return. Each call returns `false` if it has left out
/// work that cannot be done before the destination's deadline.
#[async_trait(?Send)]
pub trait Upkeep {
    /// Gives the target's tables the indexes that they lack.
    async fn index(&self, target: &Target) -> Result<bool>;

    /// Stores the versions of the history's unsettled keys with their ends. It begins no step after `until`.
    async fn settle(&self, target: &Target, until: Deadline) -> Result<bool>;
}

/// Checkpoints, links, erasures and the audit's keys. A writer adds its links before reading any, so of two that race, one sees both.
#[async_trait(?Send)]
pub trait Logs {
    async fn create_log(&self, target: &Target, log: Log) -> Result<()>;

    /// Returns the text that was last saved under this name.
    async fn checkpoint(
        &self,
        target: &Target,
        catalogue: &Catalogue,
        name: &str,
    ) -> Result<Option<String>>;

    async fn save_checkpoint(&self, target: &Target, name: &str, text: &str) -> Result<()>;

    async fn add_links(&self, target: &Target, entries: &[Logged]) -> Result<()>;

    /// Returns, in logging order, the links that share a key with one of `entries` and lie within their seconds' range.
    async fn links_beside(&self, target: &Target, entries: &[Logged]) -> Result<Vec<Logged>>;

    async fn forget_links_before(&self, target: &Target, time: Micros) -> Result<()>;

    /// Reads all erasures. Fails with a stale layout if their table is missing.
    async fn erasures(&self, target: &Target) -> Result<Erasures>;

    async fn add_erasures(&self, target: &Target, erasures: &[Erasure]) -> Result<()>;

    /// Replaces the table of the audit's keys with an empty one, for the keys as `target` stores them.
    async fn clear_audited(&self, target: &Target) -> Result<()>;

    /// Adds stored keys to that table, each with `token`.
    async fn add_audited(&self, target: &Target, keys: &[Key], token: OrderToken) -> Result<()>;
}

/// Puts a migration's copy in place where tables cannot be renamed. Once it is committed, a swap is never undone.
#[async_trait(?Send)]
pub trait Replacing {
    /// Does the slow part, which readers do not see, while the caller renews its lock.
    async fn prepare(&self, next: &Target, staging: &str) -> Result<()>;

    /// Stores the state and gives the target's own table its new columns and rows, atomically.
    async fn commit(&self, locked: &Target, next: State, staging: &str) -> Result<Target>;

    /// Replaces the target's other tables.
    async fn finish(&self, locked: &Target, staging: &str) -> Result<()>;
}

/// Changes that are stored and not applied yet. `Statistics::waiting` lists them.
#[async_trait(?Send)]
pub trait Appends {
    /// Splits the appends into as few parts as possible, each small enough for one merge.
    fn merge_parts<'a>(&self, waiting: &'a [Waiting], most_bytes: u64) -> Vec<&'a [Waiting]>;

    /// Applies these appends and removes them, atomically. Returns how many changes won, if that was counted.
    async fn merge(&self, target: &Target, ids: &[&str], counting: Counting)
    -> Result<Option<u64>>;
}

/// Where there is no inbox table, this lets a bulk load store its rows side by side, and commit them together.
#[async_trait(?Send)]
pub trait Loading: Appends {
    /// Returns whether `add` takes this batch. Any other batch is written as usual.
    fn takes(&self, target: &Target, batch: &Batch) -> bool;

    /// Stores the batch as an append, which readers do not see before it is merged.
    async fn add(&self, target: &Target, batch: Batch) -> Result<()>;
}

/// Changes wait in an inbox to be merged many at once. An append takes no lock.
#[async_trait(?Send)]
pub trait Inbox: Appends {
    /// Returns whether the batch is too large to be written in one request.
    fn is_oversized(&self, target: &Target, batch: &Batch, counting: Counting) -> bool;

    /// Appends the batch, and returns its size in bytes. A repeated append gets a new id, and merges harmlessly. Each
    /// id is pushed to `ids` before it is used, since an append that fails may have been committed.
    async fn append(&self, target: &Target, batch: &Batch, ids: &mut Vec<String>) -> Result<u64>;

    /// Removes appends that were never acknowledged.
    async fn discard(&self, target: &Target, ids: &[&str]) -> Result<()>;
}

/// The size limits of writes, in bytes of rows as JSON.
#[derive(Clone, Copy)]
pub struct Limits {
    /// The most that one request can write directly.
    pub write_bytes: usize,
    pub append_bytes: usize,
    /// The most that one merge takes on, and so how much a backfill appends between merges.
    pub merge_bytes: u64,
}

impl Limits {
    /// The limits for a hosted warehouse. Escaped once more, 4 MB still fits BigQuery's request limit of 10 MB.
    pub const REMOTE: Self =
        Self { write_bytes: 4_000_000, append_bytes: 4_000_000, merge_bytes: 4 << 30 };
}

/// Splits `members` into consecutive parts within both limits. An oversized member gets a part of its own.
pub(super) fn parts<T>(
    members: &[T],
    sizes: impl Iterator<Item = u64>,
    most_bytes: u64,
    most_members: usize,
) -> Vec<&[T]> {
    let (mut parts, mut start, mut bytes) = (Vec::new(), 0, 0);
    for (position, size) in sizes.enumerate() {
        if position > start && (bytes + size > most_bytes || position - start == most_members) {
            parts.push(&members[start..position]);
            (start, bytes) = (position, 0);
        }
        bytes += size;
    }
    parts.extend(Some(&members[start..]).filter(|rest| !rest.is_empty()));
    parts
}
