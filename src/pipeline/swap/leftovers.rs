//! Drops the copies that migrations have left. They hold values that may be private by now.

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
            // Trying again would not help, and the writers must not wait for it.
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
    /// Drops the shadows of this target that no mark names: those that an earlier release left, or
    /// that a stalled process made too late.
    pub async fn drop_orphans(&self, target: &Target) -> Result<()> {
        let owners = target.state.status.former_names.iter().chain([&target.name]);
        let starts: Vec<_> = owners.map(|name| names::stagings_of(name)).collect();
        // A mark is stored before its shadow is made. So the marks are read after the listing.
        for staging in self.destination.schema().stagings().await? {
            let rivals = match names::has_owner(&staging) {
                true if starts.iter().any(|start| staging.starts_with(start)) => {
                    vec![target.name.clone()]
                }
                false if self.may_be_of(target, &staging).await? => {
                    self.destination.schema().targets().await?
                }
                _ => continue,
            };
            let mut is_in_use = false;
            for name in rivals {
                is_in_use |= match self.destination.schema().load(&name).await {
                    Err(error) if error.kind() == Kind::Fatal => false,
                    loaded => loaded?
                        .and_then(|rival| rival.state.status.lock)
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

    /// An earlier release's shadow has its owner only in its state, if that is still there.
    async fn may_be_of(&self, target: &Target, staging: &str) -> Result<bool> {
        for name in [staging.to_owned(), names::backup(staging)] {
            match self.destination.schema().load(&name).await {
                Ok(Some(copy)) => return Ok(target.state.has_held(&copy.state.source.name)),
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

/// Drops only the tables that exist, so that work which is cut short gets further the next time. The
/// state goes first, so that no writer mends the rest.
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
