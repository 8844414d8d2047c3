//! Drops the staging targets and backups that migrations have left, since they may hold values that became private.

use super::table_moves::restore_missing;
use crate::base::error::{Kind, Result};
use crate::destination::Destination;
use crate::pipeline::Locks;
use crate::target::{Target, names, tables};

/// Drops the staging targets that the state names as left over, and then forgets them.
pub async fn drop_leftovers(destination: &dyn Destination, target: Target) -> Result<Target> {
    if target.state.status.leftovers.is_empty() {
        return Ok(target);
    }
    for staging in &target.state.status.leftovers {
        restore_missing(destination, &target, staging).await?;
        match drop_staging(destination, staging).await {
            // Retrying would not help, and the writers must not be blocked by this.
            Err(error) if error.kind() == Kind::Fatal => {
                tracing::warn!("{error}; {}", left_behind(staging))
            }
            dropped => dropped?,
        }
    }
    let next = target.state.revised(|state| state.status.leftovers.clear());
    destination.writes().revise(&target, next).await
}

impl Locks {
    /// Drops this target's staging targets that no lock names: those that an earlier release left, or that a stalled
    /// process created after it had lost its lock.
    pub async fn drop_orphans(&self, target: &Target) -> Result<()> {
        let owners = target.state.status.former_names.iter().chain([&target.name]);
        let starts: Vec<_> = owners.map(|name| names::stagings_of(name)).collect();
        // A lock is stored before its staging target is created, so the locks must be read after the listing.
        for staging in self.destination.schema().stagings().await? {
            let candidates = match names::has_owner(&staging) {
                true if starts.iter().any(|start| staging.starts_with(start)) => {
                    vec![target.name.clone()]
                }
                false if self.may_be_of(target, &staging).await? => {
                    self.destination.schema().targets().await?
                }
                _ => continue,
            };
            let mut is_in_use = false;
            for name in candidates {
                is_in_use |= match self.destination.schema().load(&name).await {
                    Err(error) if error.kind() == Kind::Fatal => false,
                    loaded => loaded?
                        .and_then(|candidate| candidate.state.status.lock)
                        .is_some_and(|lock| lock.id == staging),
                };
            }
            if !is_in_use {
                drop_staging(&*self.destination, &staging)
                    .await
                    .map_err(|error| error.and(&left_behind(&staging)))?;
                tracing::info!("dropped {staging}, a copy that an earlier migration had left");
            }
        }
        Ok(())
    }

    /// Returns whether an earlier release's staging target may be `target`'s. Only its state, if any is left, can tell.
    async fn may_be_of(&self, target: &Target, staging: &str) -> Result<bool> {
        for name in [staging.to_owned(), names::backup(staging)] {
            match self.destination.schema().load(&name).await {
                Ok(Some(copy)) => return Ok(target.state.has_had_source(&copy.state.source.name)),
                Err(error) if error.kind() != Kind::Fatal => return Err(error),
                _ => {}
            }
        }
        Ok(true)
    }
}

pub async fn drop_staging(destination: &dyn Destination, staging: &str) -> Result<()> {
    drop_with_state(destination, None, staging).await?;
    drop_with_state(destination, None, &names::backup(staging)).await
}

/// Drops only the tables that exist, so that an interrupted run gets further the next time. The state table goes first,
/// so that no writer recreates the others.
pub async fn drop_with_state(
    destination: &dyn Destination,
    locked: Option<&Target>,
    name: &str,
) -> Result<()> {
    let catalogue = destination.schema().catalogue_of(tables::all(name).collect()).await?;
    let mut tables: Vec<_> = tables::all(name).filter(|table| catalogue.has(table)).collect();
    tables.reverse();
    destination.admin(locked).drop_tables(&tables).await
}

pub(super) fn left_behind(staging: &str) -> String {
    format!(
        "drop the tables with {staging} in their names by hand, as they may hold private values"
    )
}
