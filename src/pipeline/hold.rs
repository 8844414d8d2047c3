//! Stops a target's writers for a while, with a migration's mark that names no tables.

use super::sync_schema::sync_schema;
use super::{Merged, Pipeline};
use crate::base::error::{Error, Result};
use crate::base::hash::random_id;
use crate::destination::{Catalogue, Warehouse};
use crate::target::{State, Step, Target, names};

pub struct Hold<'a> {
    pipeline: &'a Pipeline,
    table: &'a str,
    /// Tells this mark from any other.
    staging: String,
}

impl Pipeline {
    /// Runs `work` with the writers stopped and the inbox merged. They go on whatever its outcome,
    /// and once `stop` is ready.
    pub async fn while_held<T>(
        &self,
        table: &str,
        work: impl AsyncFnOnce(&Hold) -> Result<T>,
        stop: impl Future<Output = ()>,
    ) -> Result<T> {
        let hold =
            Hold { pipeline: self, table, staging: names::new_staging(&self.target_name(table)?) };
        let held = async {
            self.attempt(async || hold.begin().await).await?;
            tokio::select! {
                biased;
                outcome = Box::pin(async { hold.merge().await?; work(&hold).await }) => outcome,
                error = self.keep_lease(async || hold.marked().await) => Err(error),
            }
        };
        let outcome = tokio::select! {
            biased;
            outcome = Box::pin(held) => outcome,
            () = stop => Err(Error::fatal("interrupted; run this again")),
        };
        let release = async || match hold.marked().await? {
            Some(marked) => self.abandon(&marked).await.map(drop),
            None => Ok(()),
        };
        let released = self
            .attempt(release)
            .await
            .map_err(|error| error.and("writers wait for a few minutes"));
        let value = outcome?;
        // The merge removes appends of the old shape, which may hold what is now gone.
        released.and(self.merge_table(table).await).map(|_| value)
    }

    /// Ends only if the mark is lost. A renewal that fails is made up for by the next.
    pub async fn keep_lease(&self, marked: impl AsyncFn() -> Result<Option<Target>>) -> Error {
        loop {
            tokio::time::sleep(self.renewal_interval()).await;
            match marked().await {
                Ok(Some(marked)) => drop(self.renew(&marked).await),
                Ok(None) => return mark_lost(),
                Err(_) => {}
            }
        }
    }

    /// The table's target, if it bears the mark that names `shadow`.
    pub async fn marked(&self, table: &str, staging: &str) -> Result<Option<Target>> {
        let target = self.find(table).await?;
        let mark = target.state.status.migration.as_ref();
        Ok(mark.is_some_and(|mark| mark.staging == staging).then_some(target))
    }
}

impl Hold<'_> {
    /// Retries `work`, each time on the target as it then is. Fails if the writers have gone on.
    pub async fn attempt<T>(
        &self,
        mut work: impl AsyncFnMut(&Target, &Catalogue) -> Result<T>,
    ) -> Result<T> {
        let step = async || {
            let target = self.marked().await?.ok_or_else(mark_lost)?;
            work(&target, &self.pipeline.warehouse.schema().catalogue(&target).await?).await
        };
        self.pipeline.attempt(step).await
    }

    /// The warehouse, for deletes that must not run once the writers have gone on.
    pub fn warehouse(&self, marked: &Target) -> Warehouse {
        self.pipeline.warehouse.holding(marked)
    }

    /// Stores a change of the rules, so that nothing built under the former ones is written or merged.
    pub async fn revise(&self, change: impl Fn(&mut State)) -> Result<()> {
        let revise = async |target: &Target, _: &Catalogue| {
            let mut next = target.state.revised(&change);
            next.status.shape = random_id();
            self.pipeline.warehouse.revise(target, next).await.map(drop)
        };
        self.attempt(revise).await
    }

    async fn begin(&self) -> Result<()> {
        let pipeline = self.pipeline;
        let target = match self.marked().await? {
            Some(marked) => marked,
            None => pipeline.writable(pipeline.find_own(self.table).await?).await?,
        };
        let mut state = target.state.clone();
        state.status.migration = Some(pipeline.mark(&self.staging, Step::Copying));
        sync_schema(&pipeline.warehouse, &target, |_| Ok(state)).await.map(drop)
    }

    async fn merge(&self) -> Result<()> {
        self.attempt(async |target, catalogue| {
            self.pipeline.merge_once(target, catalogue, &mut Merged::default()).await
        })
        .await
    }

    async fn marked(&self) -> Result<Option<Target>> {
        self.pipeline.marked(self.table, &self.staging).await
    }
}

pub fn mark_lost() -> Error {
    Error::fatal(
        "a `migrate` took over, or this command stalled and the writers went on; run it again",
    )
}
