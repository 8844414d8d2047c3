//! Forgets what is older than a horizon: tombstones, erased keys and, if asked, ended versions.

use crate::base::error::{Error, Result};
use crate::base::time::{DAY, Micros};
use crate::destination::Catalogue;
use crate::pipeline::{Hold, Pipeline};
use crate::target::Target;

/// A stream keeps a day, and a change that is still in it must not fall below the horizon.
pub const LEAST_AGE: Micros = 2 * DAY;

pub struct Pruner<'a> {
    pub pipeline: &'a Pipeline,
    pub table: &'a str,
    pub before: Micros,
    pub with_history: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Pruned {
    pub tombstones: u64,
    pub versions: u64,
}

impl Pruner<'_> {
    pub async fn plan(&self) -> Result<(Target, Pruned)> {
        let plan = async || {
            let target = self.pipeline.find_own(self.table).await?;
            if self.with_history && !target.state.policy.history {
                return Err(Error::usage(format!(
                    "{} has no history; leave out --history",
                    target.name
                )));
            }
            let catalogue = self.pipeline.warehouse().schema().catalogue(&target).await?;
            self.count(&target, &catalogue).await.map(|pruned| (target, pruned))
        };
        self.pipeline.attempt(plan).await
    }

    pub async fn run(&self, stop: impl Future<Output = ()>) -> Result<Pruned> {
        let work = async |hold: &Hold| {
            let pruned =
                hold.attempt(async |target, catalogue| self.count(target, catalogue).await).await?;
            // First, since it takes over from the tombstones.
            hold.revise(|state| state.status.horizon = state.status.horizon.max(Some(self.before)))
                .await?;
            hold.attempt(async |target, catalogue| {
                hold.warehouse(target)
                    .removals()
                    .prune(target, catalogue, self.before, self.with_history)
                    .await
            })
            .await
            .map(|()| pruned)
        };
        self.pipeline.while_held(self.table, work, stop).await
    }

    async fn count(&self, target: &Target, catalogue: &Catalogue) -> Result<Pruned> {
        let reads = self.pipeline.warehouse().reads();
        let (tombstones, versions) =
            reads.count_before(target, catalogue, self.before, self.with_history).await?;
        Ok(Pruned { tombstones, versions })
    }
}
