//! What a job can do to a target for as long as it holds the lock.

use std::time::Duration;

use crate::base::error::{Error, Result};
use crate::base::hash::random_id;
use crate::destination::{Admin, Catalogue, KEYS_AT_ONCE};
use crate::pipeline::{Ending, Locks, Merged, Merger, Occasion, Pipeline, lock_lost, sync_schema};
use crate::target::tables::Log;
use crate::target::{Erasure, Lock, Purpose, Status, Target};

/// An erasure has a fixed size, and this many fit in a request to any warehouse.
const ERASURES_AT_ONCE: usize = 10_000;

/// A handle to one lock. The lock can be lost at any time, so each use checks the stored state.
pub struct Guard<'a> {
    locks: &'a Locks,
    name: String,
    pub id: String,
}

impl<'a> Guard<'a> {
    /// Creates a guard that stores nothing until `acquire` is called.
    pub fn new(locks: &'a Locks, target: &str, id: &str) -> Self {
        Self { locks, name: target.to_owned(), id: id.to_owned() }
    }

    /// Runs `work` with the table's target locked and its inbox merged. The lock is released whatever the outcome, also
    /// when `stop` completes and interrupts the work.
    pub async fn hold<T>(
        pipeline: &'a Pipeline,
        table: &str,
        purpose: Purpose,
        work: impl AsyncFnOnce(&Guard) -> Result<T>,
        stop: impl Future<Output = ()>,
    ) -> Result<T> {
        let Pipeline { retry, registry, locks, merger, .. } = pipeline;
        let name = pipeline.own_target(table).await?.name;
        let guard = Guard::new(locks, &name, &random_id());
        let acquire = async || {
            let target = match guard.locked().await? {
                Some(locked) => locked,
                None => locks.writable(registry.find_own(table).await?).await?,
            };
            guard.acquire(&target, purpose.clone()).await
        };
        let merge_and_work = async {
            guard.merge_inbox(merger).await?;
            work(&guard).await
        };
        let outcome = tokio::select! {
            biased;
            outcome = Box::pin(async { retry.run(acquire).await?; guard.renewing(merge_and_work).await }) => outcome,
            () = stop => Err(Error::fatal("interrupted; run this again")),
        };
        let released =
            guard.release().await.map_err(|error| error.and("writers wait for a few minutes"));
        let value = outcome?;
        // The merge removes appends of the old shape, which may hold values that `work` has removed.
        released.and(merger.merge(&name).await)?;
        pipeline.tuner().tune_table(table, Occasion::Rewrite).await;
        Ok(value)
    }

    /// Takes the lock, even from another holder, and makes the tables match the state.
    pub async fn acquire(&self, target: &Target, purpose: Purpose) -> Result<()> {
        let mut state = target.state.clone();
        state.status.replace_lock(Some(self.locks.lease(&self.id, purpose)));
        sync_schema(&*self.locks.destination, target, |_| Ok(state)).await.map(drop)
    }

    /// Takes the lock like `acquire`, but repairs no table, since the target is about to be dropped.
    pub async fn acquire_to_drop(&self, target: &Target) -> Result<Target> {
        self.locks.store(target, self.locks.lease(&self.id, Purpose::Drop)).await
    }

    /// Returns the target, if it has this lock.
    pub async fn locked(&self) -> Result<Option<Target>> {
        let target = self.locks.destination.schema().load(&self.name).await?;
        let is_ours = |lock: &Lock| lock.id == self.id;
        Ok(target.filter(|target| target.state.status.lock.as_ref().is_some_and(is_ours)))
    }

    /// Runs `work` and renews the lease meanwhile. Fails as soon as a renewal finds the lock lost.
    pub async fn renewing<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let renew = async {
            loop {
                let pause = Duration::from_micros(self.locks.lease_length().unsigned_abs() / 6);
                tokio::time::sleep(pause).await;
                // The next renewal makes up for one that fails.
                match self.locked().await {
                    Ok(Some(locked)) => drop(self.locks.renew(&locked).await),
                    Ok(None) => return Err(lock_lost()),
                    Err(_) => {}
                }
            }
        };
        tokio::select! {
            biased;
            outcome = Box::pin(work) => outcome,
            lost = renew => lost,
        }
    }

    /// Runs `work` with retries, reloading the target for each attempt. Fails if the lock is lost.
    pub async fn retry<T>(
        &self,
        mut work: impl AsyncFnMut(&Target, &Catalogue) -> Result<T>,
    ) -> Result<T> {
        let attempt = async || {
            let target = self.locked().await?.ok_or_else(lock_lost)?;
            work(&target, &self.locks.destination.schema().catalogue(&target).await?).await
        };
        self.locks.retry.run(attempt).await
    }

    /// Empties the inbox, and returns the target, which no writer can change from now on.
    pub async fn merge_inbox(&self, merger: &Merger) -> Result<(Target, Catalogue)> {
        let merge = async |target: &Target, catalogue: &Catalogue| {
            merger.merge_once(target, catalogue, &mut Merged::default()).await?;
            Ok((target.clone(), catalogue.clone()))
        };
        self.retry(merge).await
    }

    pub fn admin(&self, locked: &Target) -> Box<dyn Admin> {
        self.locks.destination.admin(Some(locked))
    }

    /// Stores a status change under a new shape, so that no row built under the old rules is written or merged.
    pub async fn change_rules(&self, change: impl Fn(&mut Status)) -> Result<()> {
        let revise = async |target: &Target, _: &Catalogue| {
            let mut next = target.state.revised(|state| change(&mut state.status));
            next.status.shape = random_id();
            self.locks.destination.writes().revise(target, next).await.map(drop)
        };
        self.retry(revise).await
    }

    /// Stores the erasures. Writers leave their values out from then on.
    pub async fn record_erasures(&self, erasures: &[Erasure]) -> Result<()> {
        self.add_erasures(erasures).await?;
        self.change_rules(|status| status.has_erased = true).await
    }

    /// Stores the erasures, which writers read only once the rules have changed.
    pub async fn add_erasures(&self, erasures: &[Erasure]) -> Result<()> {
        let logs = self.locks.destination.writes();
        if !erasures.is_empty() {
            self.retry(async |target, _| logs.create_log(target, Log::Erasures).await).await?;
        }
        for erasures in erasures.chunks(ERASURES_AT_ONCE) {
            self.retry(async |target, _| logs.add_erasures(target, erasures).await).await?;
        }
        Ok(())
    }

    pub async fn forget_erasures(&self, erasures: &[Erasure]) -> Result<()> {
        for erasures in erasures.chunks(KEYS_AT_ONCE) {
            self.retry(async |target, _| {
                self.admin(target).forget_erasures(target, erasures).await
            })
            .await?;
        }
        Ok(())
    }

    /// Releases the lock, with retries. Returns `None` if the lock was already lost.
    pub async fn release(&self) -> Result<Option<Ending>> {
        let release = async || match self.locked().await? {
            Some(locked) => self.locks.release(&locked).await.map(Some),
            None => Ok(None),
        };
        self.locks.retry.run(release).await
    }
}
