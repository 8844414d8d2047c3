//! Removes what is older than a horizon: tombstones, erased keys and, if asked, the history's ended versions.

use crate::base::error::{Error, Result};
use crate::base::time::{DAY, Micros};
use crate::destination::Catalogue;
use crate::pipeline::{Guard, Pipeline};
use crate::target::{Purpose, Target};

/// A stream keeps records for a day, and a change that is still in it must not fall below the horizon.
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
            let target = self.pipeline.registry.find_own(self.table).await?;
            if self.with_history && !target.state.policy.history {
                let message = format!("{} has no history; leave out --history", target.name);
                return Err(Error::usage(message));
            }
            let catalogue = self.pipeline.schema().catalogue(&target).await?;
            self.count(&target, &catalogue).await.map(|pruned| (target, pruned))
        };
        self.pipeline.retry.run(plan).await
    }

    pub async fn run(&self, stop: impl Future<Output = ()>) -> Result<Pruned> {
        let (before, with_history) = (self.before, self.with_history);
        let work = async |guard: &Guard| {
            let pruned =
                guard.retry(async |target, catalogue| self.count(target, catalogue).await).await?;
            // The horizon is stored first, since it takes over the tombstones' job.
            guard.change_rules(|status| status.horizon = status.horizon.max(Some(before))).await?;
            let prune = async |target: &Target, catalogue: &Catalogue| {
                guard.admin(target).prune(target, catalogue, before, with_history).await
            };
            guard.retry(prune).await.map(|()| pruned)
        };
        Guard::hold(self.pipeline, self.table, Purpose::Prune, work, stop).await
    }

    async fn count(&self, target: &Target, catalogue: &Catalogue) -> Result<Pruned> {
        let reads = self.pipeline.reads();
        let (tombstones, versions) =
            reads.count_before(target, catalogue, self.before, self.with_history).await?;
        Ok(Pruned { tombstones, versions })
    }
}
