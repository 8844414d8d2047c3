//! Where targets are stored. The traits here are the contract, and have no SQL. `sql/` implements them once for all
//! warehouses, and `vendors/` has what differs between warehouses, and Iceberg.
//!
//! In every trait `Ok` means committed, an `Err` may follow a commit, and any call is safe to repeat. Nothing here
//! retries: an error has a kind, and the caller acts on it.

mod admin;
mod catalogue;
mod log_rows;
mod reads;
mod schema;
pub mod sql;
pub mod vendors;
mod writes;

use std::any::Any;
use std::fs::File;
use std::io::Write;
use std::sync::Arc;

pub use admin::{Admin, AwsAccess, Checks, Dependent, Setting, Stake};
use async_trait::async_trait;
pub use catalogue::{Catalogue, foreign};
pub use reads::{
    Fingerprint, KEYS_AT_ONCE, Reads, RowSet, Sink, Statistics, Totals, Waiting, collect_into,
};
pub use schema::{Neighbour, Repairs, Schema, damaged_state, stale_layout};
pub use vendors::{Access, Address};
use writes::parts;
pub use writes::{Appends, Counting, Inbox, Limits, Loading, Logs, Replacing, Upkeep, Writes};

use crate::aws::Secret;
use crate::base::deadline::Deadline;
use crate::base::error::{Error, Result};
use crate::item::Key;
use crate::target::{Rules, Target};

#[async_trait(?Send)]
pub trait Destination: Any + Send + Sync {
    fn capabilities(&self) -> Capabilities;
    fn schema(&self) -> Box<dyn Schema + '_>;
    fn reads(&self) -> Box<dyn Reads + '_>;
    fn checks(&self) -> Box<dyn Checks + '_>;
    fn writes(&self) -> Box<dyn Writes + '_>;
    fn inbox(&self) -> Option<Box<dyn Inbox + '_>>;

    fn loading(&self) -> Option<Box<dyn Loading + '_>> {
        None
    }

    /// Returns `None` if a migration's copy is put in place by renaming tables.
    fn replacing(&self) -> Option<Box<dyn Replacing + '_>> {
        None
    }

    /// Returns the admin interface. With `locked`, every change first checks that this target's lock is still stored.
    fn admin(&self, locked: Option<&Target>) -> Box<dyn Admin>;

    /// Returns the same destination, giving up on every call at `deadline`.
    fn until(&self, deadline: Deadline) -> Arc<dyn Destination>;

    /// Returns the same destination, appending the vendor's text of each error to this file.
    fn writing_errors_to(&self, file: File) -> Arc<dyn Destination>;

    /// Returns the same destination with its catalogue read once, for work on many targets.
    async fn listed(&self) -> Result<Arc<dyn Destination>>;

    /// Fails if the destination needs a secret and none is set.
    async fn check_secret(&self) -> Result<()>;

    /// Closes the connections, which also unlocks a local file.
    async fn disconnect(&self);
}

/// What a destination can do. The pipeline checks these fields, and never which vendor it has.
pub struct Capabilities {
    pub rules: Rules,
    /// Without transactions a write cannot compare sequence numbers, so its caller must, and counting the changes that
    /// won takes extra requests.
    pub has_transactions: bool,
    pub inbox: Option<Limits>,
    /// How much memory a bulk load may fill for one write. `None` if each part is written by itself.
    pub buffer_bytes: Option<usize>,
    /// How many of those writes may be under way at once.
    pub loads_at_once: usize,
    /// Whether users' indexes, grants and views are carried over to a migration's new table.
    pub keeps_dependents: bool,
    /// Whether the configured views and unions are made.
    pub has_views: bool,
    /// For how long earlier snapshots keep the values that are removed, if dynamerge knows. It completes "they stay".
    pub snapshots_stay: Option<String>,
    /// Whether the destination is on this machine. While this process is connected to a file, it keeps others out.
    pub is_local_file: bool,
    pub billing: Billing,
}

impl Capabilities {
    /// Returns whether a bulk load goes through the inbox, since a large write is not cheap or does not fit a request.
    pub fn appends_bulk_loads(&self) -> bool {
        self.buffer_bytes.is_none()
            || self.inbox.is_some_and(|limits| limits.write_bytes < usize::MAX)
    }

    /// Returns how many of these keys one statement takes. That is all that fit, since each statement may scan the table.
    pub fn keys_at_once<'a>(&self, keys: impl Iterator<Item = &'a Key>) -> usize {
        /// A key travels with its token, and with a cell for each of the row's own fields.
        const BYTES_BESIDE_KEY: usize = 150;
        /// Without transactions a delete's text is stored, in a place that may take no more than this.
        const STORED_BYTES: usize = 1 << 20;
        let most = |limits: Limits| limits.write_bytes.min(Limits::REMOTE.write_bytes);
        let bytes = self.inbox.map_or(STORED_BYTES, most);
        let longest = keys.map(|key| key.to_json().len()).max().unwrap_or(0);
        (bytes / (2 * longest + BYTES_BESIDE_KEY)).max(1)
    }
}

/// What a request adds to the bill, which decides how often the destination is asked when nothing has to be written.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Billing {
    /// Nothing, since the server runs anyway.
    Flat,
    /// The time for which the request runs.
    ByUse,
    /// The time for which the request keeps the warehouse awake, which is at least a minute.
    ByTime,
    /// The size of the tables that the request reads.
    ByScan,
    /// The files that a commit leaves, which readers have to open until they are joined.
    ByCommit,
}

impl Billing {
    /// Returns whether a small write costs about as much as a large one, so that changes had better wait for each other.
    pub fn is_per_write(self) -> bool {
        matches!(self, Self::ByTime | Self::ByScan | Self::ByCommit)
    }
}

/// Appends an error and its vendor's text to the file of `Destination::writing_errors_to`.
async fn write_error(mut file: &File, error: &Error, text: &str, secret: &Secret) {
    // A failure to write the file must not hide the original error.
    let _ = writeln!(file, "{error}\n{}\n", secret.redact(text).await);
}
