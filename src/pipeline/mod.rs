//! From changes to an outcome per record. The only place that retries, and it names no vendor.

mod apply;
mod bisection;
mod buffer;
mod bulk;
mod checkpoint;
mod dry_run;
mod forgotten;
mod hold;
mod leftovers;
mod locate;
mod loss;
mod merge;
mod migration;
mod neighbours;
mod open;
mod ordering;
mod policy;
mod probe;
mod rename;
mod retry;
mod settings;
mod sync_schema;
mod upgrade;
mod warnings;

use std::collections::{HashMap, HashSet};
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

pub use apply::{Counts, Outcome};
pub use bulk::Bulk;
pub use checkpoint::Checkpoint;
pub use dry_run::DryRun;
pub use hold::{Hold, mark_lost};
pub use merge::Merged;
pub use migration::Ending;
pub use open::{Opened, SourceTable, check_global};
pub use settings::Settings;
pub use sync_schema::sync_schema;

use crate::change::Source;
use crate::destination::{Counting, Deadline, Warehouse};
use crate::target::{Observations, Reach};

/// Who runs the pipeline.
#[derive(Clone, Copy, PartialEq)]
pub enum Caller {
    /// Spends no request on counting, and asks AWS which key is the partition key.
    Function,
    Command,
}

/// A cheap handle on the settings, and on the targets opened so far.
#[derive(Clone)]
pub struct Pipeline {
    shared: Arc<Shared>,
    warehouse: Warehouse,
    deadline: Deadline,
    /// Uses the inbox whatever the configuration says.
    appends: bool,
    /// Its items come from the table, so they must not be hashed a second time.
    rewrites: bool,
    reach: Reach,

    /// How long work with no deadline is retried without progress.
    patience: Duration,
    /// Runs out of patience even before its deadline.
    is_hasty: bool,
}

struct Shared {
    settings: Arc<Settings>,
    caller: Caller,
    memory: Mutex<Memory>,
    retries: AtomicU64,
    progress: AtomicU64,
}

#[derive(Default)]
struct Memory {
    opened: HashMap<Source, Arc<Opened>>,
    /// The warnings that are given only once.
    said: HashSet<String>,
    /// By source table, so that each is said once.
    observations: HashMap<String, Observations>,
}

impl Pipeline {
    pub fn new(settings: Settings, caller: Caller) -> Self {
        Self::sharing(Arc::new(settings), caller)
    }

    /// A new pipeline on the same connections, so that one table's troubles cost another nothing.
    pub fn apart(&self) -> Self {
        Self::sharing(self.shared.settings.clone(), self.shared.caller)
    }

    /// Like `apart`, for work that has all the time that a command has.
    pub fn as_command(&self) -> Self {
        Self::sharing(self.shared.settings.clone(), Caller::Command).until(self.deadline)
    }

    fn sharing(settings: Arc<Settings>, caller: Caller) -> Self {
        let warehouse = settings.warehouse.clone();
        let shared = Arc::new(Shared {
            settings,
            caller,
            memory: Mutex::default(),
            retries: AtomicU64::new(0),
            progress: AtomicU64::new(0),
        });
        Self {
            shared,
            warehouse,
            deadline: Deadline::NONE,
            appends: false,
            rewrites: false,
            reach: Reach::Both,

            patience: retry::PATIENCE,
            is_hasty: false,
        }
    }

    /// The same pipeline, for work that has other things to do and will come back.
    pub fn hasty(&self) -> Self {
        Self { patience: retry::HASTE, is_hasty: true, ..self.clone() }
    }

    pub fn deadline(&self) -> Deadline {
        self.deadline
    }

    #[cfg(test)]
    pub fn with_patience(&self, patience: Duration) -> Self {
        Self { patience, ..self.clone() }
    }

    /// The same pipeline, retrying until `deadline` and stopping there.
    pub fn until(&self, deadline: Deadline) -> Self {
        Self { warehouse: self.warehouse.until(deadline), deadline, ..self.clone() }
    }

    /// The same pipeline, for items that were read back from the table.
    pub fn rewriting(&self) -> Self {
        Self { rewrites: true, ..self.clone() }
    }

    /// The same pipeline, for a copy, which takes the table and the history one after the other.
    pub fn reaching(&self, reach: Reach) -> Self {
        Self { reach, ..self.clone() }
    }

    pub fn warehouse(&self) -> &Warehouse {
        &self.warehouse
    }

    pub fn settings(&self) -> &Settings {
        &self.shared.settings
    }

    fn counting(&self) -> Counting {
        match self.shared.caller {
            Caller::Function => Counting::IfFree,
            Caller::Command => Counting::Exact,
        }
    }

    fn warn_once(&self, message: String) {
        if self.memory().said.insert(message.clone()) {
            tracing::warn!("{message}");
        }
    }

    fn memory(&self) -> MutexGuard<'_, Memory> {
        self.shared.memory.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
