//! Drops the copies that migrations have left. They hold values that may be private by now.

use super::Pipeline;
use crate::base::error::{Kind, Result};
use crate::destination::backup_name;
use crate::target::{Target, names};

impl Pipeline {
    /// Drops the shadows that the state names as left over, and then forgets them.
    pub(super) async fn drop_leftovers(&self, target: Target) -> Result<Target> {
        if target.state.status.leftovers.is_empty() {
            return Ok(target);
        }
        for staging in &target.state.status.leftovers {
            self.warehouse.swaps().put_back_missing(&target, staging).await?;
            match self.drop_staging(staging).await {
                // Trying again would not help, and the writers must not wait for it.
                Err(error) if error.kind() == Kind::Fatal => {
                    tracing::warn!("{error}; {}", left_behind(staging))
                }
                dropped => dropped?,
            }
        }
        self.warehouse
            .revise(&target, target.state.revised(|state| state.status.leftovers.clear()))
            .await
    }

    /// Drops the shadows of this target that no mark names: those that an earlier release left, or
    /// that a stalled process made too late.
    pub async fn drop_orphans(&self, target: &Target) -> Result<()> {
        let owners = target.state.status.former_names.iter().chain([&target.name]);
        let starts: Vec<_> = owners.map(|name| names::stagings_of(name)).collect();
        // A mark is stored before its shadow is made. So the marks are read after the listing.
        for staging in self.warehouse.schema().stagings().await? {
            let rivals = match names::has_owner(&staging) {
                true if starts.iter().any(|start| staging.starts_with(start)) => {
                    vec![target.name.clone()]
                }
                false if self.may_be_of(target, &staging).await? => {
                    self.warehouse.schema().targets().await?
                }
                _ => continue,
            };
            let mut is_in_use = false;
            for name in rivals {
                is_in_use |= match self.warehouse.load(&name).await {
                    Err(error) if error.kind() == Kind::Fatal => false,
                    loaded => loaded?
                        .and_then(|rival| rival.state.status.migration)
                        .is_some_and(|mark| mark.staging == staging),
                };
            }
            if !is_in_use {
                self.drop_staging(&staging)
                    .await
                    .map_err(|error| error.and(&left_behind(&staging)))?;
                tracing::info!("dropped {staging}, a copy that an earlier migration had left");
            }
        }
        Ok(())
    }

    /// An earlier release's shadow has its owner only in its state, if that is still there.
    async fn may_be_of(&self, target: &Target, staging: &str) -> Result<bool> {
        for name in [staging.to_owned(), backup_name(staging)] {
            match self.warehouse.load(&name).await {
                Ok(Some(copy)) => return Ok(target.state.has_held(&copy.state.source.name)),
                Err(error) if error.kind() != Kind::Fatal => return Err(error),
                _ => {}
            }
        }
        Ok(true)
    }

    pub async fn drop_staging(&self, staging: &str) -> Result<()> {
        self.warehouse.schema().drop_own_tables(staging).await?;
        self.warehouse.schema().drop_own_tables(&backup_name(staging)).await
    }
}

pub(super) fn left_behind(staging: &str) -> String {
    format!(
        "drop the tables with {staging} in their names by hand, as they may hold private values"
    )
}
