//! A migration's mark, which stops the writers, and the ways that it ends.
//!
//! `migrate` holds the mark under a lease. Whoever finds the lease run out ends the migration: by
//! undoing it, or by finishing it if the former tables may be gone.

use std::time::Duration;

use super::Pipeline;
use super::leftovers::left_behind;
use super::sync_schema::{sync_schema, warn_backfill_due};
use crate::base::error::{Error, Kind, Result};
use crate::base::hash::random_id;
use crate::base::time::{self, Micros, SECOND};
use crate::destination::backup_name;
use crate::target::{Migration, State, Step, Target};

/// Outlasts a few statements that wait in a warehouse's queue, but not Lambda's ten retries.
const LEASE: Micros = 180 * SECOND;
/// Nothing waits in a queue there, and this is less than a command's patience.
const LEASE_ON_FILE: Micros = 40 * SECOND;

#[derive(Clone, Copy, PartialEq)]
pub enum Ending {
    Finished,
    Undone,
}

impl Pipeline {
    fn lease_length(&self) -> Micros {
        let longest = if self.warehouse.is_local_file() { LEASE_ON_FILE } else { LEASE };
        // A function that runs out of time must not keep its own next invocation waiting.
        self.deadline
            .remaining()
            .map_or(longest, |left| longest.min(left.as_micros() as Micros + SECOND))
    }

    /// A mark, with a new lease.
    pub fn mark(&self, staging: &str, step: Step) -> Migration {
        Migration {
            staging: staging.to_owned(),
            step,
            leased_until: Some(time::now() + self.lease_length()),
            holder: random_id(),
        }
    }

    pub fn renewal_interval(&self) -> Duration {
        Duration::from_micros(self.lease_length().unsigned_abs() / 6)
    }

    pub async fn renew(&self, marked: &Target) -> Result<Target> {
        let renew = |state: &mut State| {
            let Some(mark) = &mut state.status.migration else { return };
            let fresh = self.mark(&mark.staging, mark.step);
            // Earlier formats had no holder.
            let holder = Some(mark.holder.clone()).filter(|holder| !holder.is_empty());
            *mark = Migration { holder: holder.unwrap_or(fresh.holder.clone()), ..fresh };
        };
        self.warehouse.revise(marked, marked.state.revised(renew)).await
    }

    /// From here on, no statement of the step before can run.
    async fn enter(&self, marked: &Target, step: Step) -> Result<Target> {
        let mark =
            marked.state.status.migration.as_ref().map(|mark| self.mark(&mark.staging, step));
        self.warehouse
            .revise(marked, marked.state.revised(|state| state.status.migration = mark))
            .await
    }

    /// The target once no migration is under way. While one is, this fails so as to be retried.
    pub async fn unmarked(&self, target: Target) -> Result<Target> {
        let Some(migration) = &target.state.status.migration else {
            return self.drop_leftovers(target).await;
        };
        match migration.leased_until.map(|until| until - time::now()) {
            Some(..=0) => {
                let what = match Box::pin(self.take_over(&target)).await? {
                    Ending::Finished => "finished",
                    Ending::Undone => "undone",
                };
                tracing::warn!(
                    "a migration of {} was left halfway, and is now {what}",
                    target.name
                );
                return Err(Error::stale(format!("a migration of {} has just ended", target.name)));
            }
            Some(left) if left <= 2 * LEASE => {}
            // An earlier release made this mark, or a machine whose clock is wrong.
            _ => drop(self.renew(&target).await?),
        }
        Err(being_migrated(&target))
    }

    /// Ends a migration whose lease has run out. It retries, or it would have to wait for its own lease.
    async fn take_over(&self, target: &Target) -> Result<Ending> {
        let staging = |target: &Target| {
            target.state.status.migration.as_ref().map(|mark| mark.staging.clone())
        };
        let mut renewed = Some(self.renew(target).await?);
        let end = async || {
            let marked = match renewed.take() {
                None => self
                    .warehouse
                    .load(&target.name)
                    .await?
                    .filter(|now| staging(now) == staging(target)),
                first => first,
            };
            match marked {
                Some(marked) => self.abandon(&marked).await.map(Some),
                None => Ok(None),
            }
        };
        self.attempt(end)
            .await?
            .ok_or_else(|| Error::stale(format!("a migration of {} has just ended", target.name)))
    }

    /// Lets the writers go on as before the migration, unless it is too late for that.
    pub async fn abandon(&self, marked: &Target) -> Result<Ending> {
        if let Some(rename) = &marked.state.status.rename {
            return self.finish_rename(rename).await;
        }
        match &marked.state.status.migration {
            Some(Migration { staging, step: Step::Copying, .. }) => {
                self.give_up(marked, marked.state.clone(), staging).await
            }
            Some(Migration { staging, .. }) => match self.former(marked, staging).await? {
                Some(former) => self.undo(marked, staging, former).await,
                None => self.finish(marked, staging).await,
            },
            None => Ok(Ending::Undone),
        }
    }

    /// Carries a swap to its end. It is undone if that had begun, or if the shadow is missing.
    pub async fn finish(&self, marked: &Target, staging: &str) -> Result<Ending> {
        let (warehouse, mut marked) = (&self.warehouse, marked.clone());
        let held = warehouse.holding(&marked);
        held.swaps().release_views(&marked).await?;
        if step(&marked) != Step::Swapped {
            let is_undoing = step(&marked) == Step::Undoing;
            let former = self.former(&marked, staging).await?;
            let before = &former.as_ref().unwrap_or(&marked.state).policy;
            if is_undoing || !held.swaps().swap_in(&marked, before, staging).await? {
                if let Some(former) = former {
                    return self.undo(&marked, staging, former).await;
                }
                marked = self.swap_unchecked(&marked, staging).await?;
            }
            marked = self.enter(&marked, Step::Swapped).await?;
        }
        // Before the mark goes, so that what is now excluded cannot be left behind.
        let drop_former = async {
            warehouse.holding(&marked).swaps().rebind_views(&marked).await?;
            self.drop_staging(staging).await
        };
        let dropped = match drop_former.await {
            Err(error) if error.kind() != Kind::Fatal => return Err(error),
            // Trying again would not help, and the writers must not wait for it.
            dropped => dropped.map_err(|error| error.and(&left_behind(staging))),
        };
        self.unmark(&marked, marked.state.clone()).await?;
        dropped.map(|()| Ending::Finished)
    }

    /// An earlier release kept no former state, and left no sign of which tables it had swapped.
    async fn swap_unchecked(&self, marked: &Target, staging: &str) -> Result<Target> {
        let warehouse = &self.warehouse;
        warehouse.holding(marked).swaps().swap_in_what_is_left(marked, staging).await?;
        let newest = warehouse
            .reads()
            .newest(marked, &warehouse.schema().catalogue(marked).await?, None)
            .await?;
        warn_backfill_due(
            marked,
            "may still have its rows from before the migration, whose copy is missing",
        );
        warehouse.revise(marked, marked.state.revised(|state| state.require_backfill(newest))).await
    }

    async fn undo(&self, marked: &Target, staging: &str, former: State) -> Result<Ending> {
        let marked = self.enter(marked, Step::Undoing).await?;
        let held = self.warehouse.holding(&marked);
        // On ClickHouse a rename may have passed its check already. It must find no copy to move.
        match held.schema().drop_own_tables(staging).await {
            Err(error) if error.kind() == Kind::Fatal => {}
            dropped => dropped?,
        }
        held.swaps().swap_back(&marked, &former.policy, staging).await?;
        self.give_up(&marked, former, staging).await
    }

    /// The state goes on naming the shadow until its tables are dropped.
    async fn give_up(&self, marked: &Target, mut state: State, staging: &str) -> Result<Ending> {
        state.status.leftovers.insert(staging.to_owned());
        self.unmark(marked, state).await.map(|()| Ending::Undone)
    }

    /// The state from before the swap, while there is a way back to it.
    async fn former(&self, marked: &Target, staging: &str) -> Result<Option<State>> {
        if step(marked) == Step::Swapped {
            return Ok(None);
        }
        Ok(self.warehouse.load(&backup_name(staging)).await?.map(|former| former.state))
    }

    pub(super) async fn unmark(&self, marked: &Target, mut state: State) -> Result<()> {
        (state.status.migration, state.status.rename) = (None, None);
        // An undone swap leaves each view as it was, or missing.
        state.status.views.are_due |= step(marked) == Step::Swapped;
        let target = self.warehouse.revise(marked, state.revised(|_| {})).await?;
        let target = self.drop_leftovers(target).await?;
        sync_schema(&self.warehouse, &target, |_| Ok(target.state.clone())).await.map(drop)
    }
}

fn step(marked: &Target) -> Step {
    marked.state.status.migration.as_ref().map_or(Step::Copying, |migration| migration.step)
}

pub fn being_migrated(target: &Target) -> Error {
    Error::transient(format!(
        "target {} is being migrated, erased from or pruned; if that was interrupted, writers go on within {} minutes, \
         or at once after `dynamerge migrate {}`",
        target.name,
        LEASE / SECOND / 60,
        crate::base::suggest::quote(&target.state.source.name)
    ))
}
