//! A lock makes a target's writers wait. It is part of the state, and has a purpose and a lease.

use serde::{Deserialize, Serialize};

use crate::base::time::Micros;

#[derive(Clone, Debug, PartialEq)]
pub struct Lock {
    /// The lock's unique id. For a migration, this is the name of the staging target.
    pub id: String,
    pub purpose: Purpose,
    /// After this time anyone may end the lock. Formats 1 and 2 may have no lease.
    pub leased_until: Option<Micros>,
    /// A statement that alters a table first checks that this random text is stored. Each phase has its own.
    pub fence: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Purpose {
    Migrate(Phase),
    /// The states under the old name and the new name both have this lock.
    Rename(Rename),
    Erase,
    Prune,
    Drop,
    Upgrade,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Phase {
    /// Rows are being copied to the staging target, and the target is as it was.
    Copying,
    /// Tables are being renamed. The backup exists, so the migration can still be undone.
    #[serde(rename = "renaming")]
    Swapping,
    Undoing,
    /// The new tables are in place, and the backup may be gone.
    Swapped,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rename {
    pub from: String,
    pub to: String,
}

/// A lock's fields in the state's JSON. In every format the id is stored as `migration`, whatever the purpose is.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct StoredLock {
    pub migration: Option<StoredId>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    lease: Option<StoredLease>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    rename: Option<Rename>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum StoredId {
    Copying(String),
    Swapping(String),
}

#[derive(Clone, Serialize, Deserialize)]
struct StoredLease {
    until: Micros,
    swap: Option<Phase>,
    #[serde(default)]
    holder: String,
    #[serde(default)]
    purpose: Option<Purpose>,
}

impl Lock {
    /// Returns the phase, if the lock is a migration's.
    pub fn phase(&self) -> Option<Phase> {
        if let Purpose::Migrate(phase) = self.purpose { Some(phase) } else { None }
    }

    pub(super) fn rename(&self) -> Option<&Rename> {
        if let Purpose::Rename(rename) = &self.purpose { Some(rename) } else { None }
    }

    pub fn is_swapping(&self) -> bool {
        self.phase().is_some_and(|phase| phase != Phase::Copying)
    }
}

impl Purpose {
    /// Returns the noun for the work, and the word that completes "the target is being …".
    pub fn words(&self) -> (&'static str, &'static str) {
        match self {
            Self::Migrate(_) => ("migration", "migrated"),
            Self::Rename(_) => ("rename", "renamed"),
            Self::Erase => ("erasure", "erased from"),
            Self::Prune => ("pruning", "pruned"),
            Self::Drop => ("drop", "dropped"),
            Self::Upgrade => ("upgrade", "upgraded"),
        }
    }
}

impl StoredLock {
    pub fn of(lock: Option<&Lock>) -> Self {
        let Some(lock) = lock else { return Self::default() };
        let (id, swap) = (lock.id.clone(), lock.phase().filter(|_| lock.is_swapping()));
        let (holder, purpose) = (lock.fence.clone(), Some(lock.purpose.clone()));
        let id = if swap.is_some() { StoredId::Swapping(id) } else { StoredId::Copying(id) };
        Self {
            migration: Some(id),
            lease: lock.leased_until.map(|until| StoredLease { until, swap, holder, purpose }),
            rename: lock.rename().cloned(),
        }
    }

    pub(super) fn read(self) -> Option<Lock> {
        let lease = self.lease.as_ref();
        let (id, phase) = match self.migration? {
            StoredId::Copying(id) => (id, Phase::Copying),
            StoredId::Swapping(id) => {
                (id, lease.and_then(|lease| lease.swap).unwrap_or(Phase::Swapping))
            }
        };
        let purpose =
            lease.and_then(|lease| lease.purpose.clone()).or(self.rename.map(Purpose::Rename));
        Some(Lock {
            id,
            purpose: purpose.unwrap_or(Purpose::Migrate(phase)),
            leased_until: lease.map(|lease| lease.until),
            fence: lease.map(|lease| lease.holder.clone()).unwrap_or_default(),
        })
    }
}
