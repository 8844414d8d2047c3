//! A target's state, as properties of its table. The tombstones have a copy, so that the private paths and the floor
//! outlast a table that is dropped by hand.

use super::catalog::Properties;
use super::table::{Edit, Table};
use super::tables::{PART, ROLE, TARGET};
use super::{Lake, RULES};
use crate::base::error::Result;
use crate::base::time;
use crate::destination::sql::state_row::{self, FORMAT_COLUMN, VERSION};
use crate::destination::{Schema, stale_layout};
use crate::target::{State, Target, names};

pub fn properties(state: &State) -> Properties {
    let texts = state_row::texts(state).chain([(FORMAT_COLUMN, state.format.to_string())]);
    texts.map(|(name, text)| (property(name), text)).collect()
}

fn property(name: &str) -> String {
    format!("dynamerge.{name}")
}

/// Returns the state in the table's properties, if it has one.
pub fn state_in(table: &Table, target: &str) -> Result<Option<State>> {
    if version_in(table).is_none() {
        return Ok(None);
    }
    let names = [FORMAT_COLUMN].into_iter().chain(state_row::COLUMNS);
    state_row::read(
        target,
        &[names.map(|name| table.property(&property(name)).map(Into::into)).collect()],
    )
}

fn version_in(table: &Table) -> Option<&str> {
    table.property(&property(VERSION)).filter(|version| !version.is_empty())
}

/// Fails with a stale layout unless the table has this target's state.
pub fn check_version(table: &Table, target: &Target) -> Result<()> {
    if version_in(table) == Some(&target.state.version) { Ok(()) } else { Err(stale_layout()) }
}

/// Returns the properties that bring the tombstones' copy up to date, which may be none.
pub fn copy_for(tombstones: &Table, target: &Target) -> Properties {
    if check_version(tombstones, target).is_err() { copy_of(target) } else { Properties::new() }
}

pub fn copy_of(target: &Target) -> Properties {
    if has_copy(target) { properties(&target.state) } else { Properties::new() }
}

/// A staging target and a locked one get no copy.
fn has_copy(target: &Target) -> bool {
    !target.name.starts_with(names::RESERVED) && target.state.status.lock.is_none()
}

impl Lake {
    pub(super) async fn load_state(&self, name: &str) -> Result<Option<Target>> {
        let holder = match self.table(name).await? {
            Some(table) => Some(table).filter(|table| table.property(ROLE) == Some(TARGET)),
            None => self.table(&format!("{}{name}", names::TOMBSTONES)).await?,
        };
        let state = holder.map(|table| state_in(&table, name)).transpose()?.flatten();
        Ok(state.map(|state| Target::new(name, state, &RULES)))
    }

    pub(super) async fn create_state(&self, target: &Target) -> Result<Table> {
        self.ensure(&target.name, TARGET, &target.row_fields(), properties(&target.state)).await
    }

    /// An empty snapshot goes with the new state, so that every commit that was built on the old one fails.
    pub(super) async fn revise_state(&self, target: &Target, mut next: State) -> Result<Target> {
        match self.table(&target.name).await? {
            Some(table) => {
                check_version(&table, target)?;
                let contents = table.contents().await?;
                let mut edit = Edit::new(&contents);
                edit.properties = properties(&next);
                Box::pin(edit.commit()).await?;
            }
            None => {
                self.confirm(target).await?;
                // Whoever makes the table again must record the loss, since nobody can see it afterwards.
                next.require_backfill(None);
                next.status.require_backfill_after(time::now());
                let again = target.with_state(next.clone());
                check_version(&self.create_state(&again).await?, &again)?;
            }
        }
        let next = target.with_state(next);
        self.copy_state(&next).await.map(|()| next)
    }

    pub(super) async fn copy_state(&self, target: &Target) -> Result<()> {
        if !has_copy(target) {
            return Ok(());
        }
        let tombstones = self.table(&target.table(names::TOMBSTONES)).await?;
        match tombstones.filter(|table| table.property(ROLE) == Some(PART)) {
            // A copy that another writer overwrites with an older one is put right by the next write.
            Some(tombstones) if self.confirm(target).await.is_ok() => {
                tombstones.set_properties(copy_for(&tombstones, target)).await
            }
            _ => Ok(()),
        }
    }

    /// Drops the target's table, and with it the state.
    pub(super) async fn drop_state(&self, name: &str) -> Result<()> {
        let tombstones = self.table(&format!("{}{name}", names::TOMBSTONES)).await?;
        if let Some(tombstones) = tombstones.filter(|table| version_in(table).is_some()) {
            self.check_fence().await?;
            tombstones.set_properties([(property(VERSION), String::new())].into()).await?;
        }
        self.drop_own(name, TARGET).await
    }

    /// Drops the table, if it exists and has this role.
    pub(super) async fn drop_own(&self, name: &str, role: &str) -> Result<()> {
        let Some(table) =
            self.table(name).await?.filter(|table| table.property(ROLE) == Some(role))
        else {
            return Ok(());
        };
        self.check_fence().await?;
        table.remove().await
    }

    /// Fails with a stale layout if this has a lock, and that is no longer stored.
    pub(super) async fn check_fence(&self) -> Result<()> {
        let Some(locked) = &self.locked else { return Ok(()) };
        let fence =
            |target: &Target| target.state.status.lock.as_ref().map(|lock| lock.fence.clone());
        match self.load_state(&locked.name).await? {
            Some(stored) if fence(&stored) == fence(locked) => Ok(()),
            _ => Err(stale_layout()),
        }
    }
}
