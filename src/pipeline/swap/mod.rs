//! Puts a migration's staging target in the place of the real one. These are all of its phases:
//!
//! ```text
//! Copying --commit--> Swapping --finish--> Swapped --> unlocked, with the new tables
//!    |                   |
//!    |                   +--undo--> Undoing --+
//!    +----------------abandon-----------------+--> unlocked, as before
//! ```
//!
//! Where tables cannot be renamed, the commit replaces the rows too, and nothing after it is undone.
//!
//! The phase is stored in the lock, and each step can be repeated. So any process can end a swap.

mod leftovers;
mod rename;
mod table_moves;

pub(super) use leftovers::drop_leftovers;
use leftovers::{drop_staging, drop_with_state, left_behind};
pub(super) use rename::finish_rename;
use table_moves::{Position, restore_missing};

use crate::base::error::{Kind, Result};
use crate::destination::{Dependent, Destination};
use crate::pipeline::{Ending, Locks, sync_schema, warn_backfill_due};
use crate::target::{Layout, Lock, Phase, Purpose, State, Target, names};

pub struct Swap<'a> {
    locks: &'a Locks,
    destination: &'a dyn Destination,
    staging: &'a str,
}

impl<'a> Swap<'a> {
    pub fn new(locks: &'a Locks, staging: &'a str) -> Self {
        Self { locks, destination: &*locks.destination, staging }
    }

    /// Ends whatever lock the target has, since a new migration is about to start. A swap that has begun is finished.
    /// Returns whether a swap was finished, which stores a new state.
    pub async fn take_over(locks: &Locks, target: &Target) -> Result<bool> {
        let Some(lock) = target.state.status.swap() else {
            return locks.release(target).await.map(|_| false);
        };
        let ending = Swap::new(locks, &lock.id).finish(&locks.renew(target).await?).await?;
        if ending == Ending::Undone {
            let name = &target.name;
            tracing::warn!("an earlier migration of {name} could not be finished, and is undone");
        }
        Ok(ending == Ending::Finished)
    }

    /// Stores the new state of a migration that needs no lock.
    pub async fn store_unlocked(&self, target: &Target, mut next: State) -> Result<()> {
        next.status.replace_lock(None);
        sync_schema(self.destination, target, |_| Ok(next)).await.map(drop)
    }

    /// Gives the staging target the user's indexes and grants, and does whatever else is slow about a swap.
    pub async fn carry_over(
        &self,
        before: &Target,
        next: &Target,
        dependents: Vec<Dependent>,
    ) -> Result<()> {
        if let Some(replacing) = self.destination.replacing() {
            return replacing.prepare(next, self.staging).await;
        }
        let admin = self.destination.admin(None);
        if next.state.policy.history && !before.state.policy.history {
            admin.copy_access(&before.name, &format!("{}{}", names::HISTORY, self.staging)).await?;
        }
        admin.carry_over(dependents).await
    }

    /// Stores the new state. If the staging target's `layout` is given, the swap begins. Otherwise the lock ends.
    pub async fn commit(
        &self,
        locked: &Target,
        mut next: State,
        layout: Option<&Layout>,
    ) -> Result<Target> {
        let writes = self.destination.writes();
        next.status.lock = None;
        let Some(layout) = layout else { return writes.revise(locked, next).await };
        (next.layout, next.status.built_columns) = (layout.clone(), Some(layout.columns.len()));
        next.status.lock = Some(self.locks.lease(self.staging, Purpose::Migrate(Phase::Swapping)));
        if let Some(replacing) = self.destination.replacing() {
            return replacing.commit(locked, next, self.staging).await;
        }
        let backup = Target::new(&names::backup(self.staging), locked.state.clone(), &locked.rules);
        writes.create(&backup).await?;
        writes.revise(locked, next).await
    }

    /// Finishes a swap, or undoes it if an undo has already begun or a staging table is missing.
    pub async fn finish(&self, locked: &Target) -> Result<Ending> {
        let (admin, mut locked) = (self.destination.admin(Some(locked)), locked.clone());
        admin.release_views(&locked).await?;
        let is_due = phase(&locked) != Phase::Swapped;
        if let Some(replacing) = self.destination.replacing().filter(|_| is_due) {
            replacing.finish(&locked, self.staging).await?;
            locked = self.enter(&locked, Phase::Swapped).await?;
        } else if is_due {
            let backup = self.backup(&locked).await?;
            let mut moves = None;
            if phase(&locked) != Phase::Undoing {
                let positions =
                    self.positions(&locked, backup.as_ref().unwrap_or(&locked.state)).await?;
                moves = positions.iter().map(Position::swap_in).collect::<Option<Vec<_>>>();
            }
            match (moves, backup) {
                (Some(moves), _) => admin.rename_tables(moves.concat()).await?,
                (None, Some(backup)) => return self.undo(&locked, backup).await,
                (None, None) => locked = self.swap_what_is_left(&locked).await?,
            }
            locked = self.enter(&locked, Phase::Swapped).await?;
        }
        // The backup is dropped before the lock ends, so that newly excluded values cannot be left behind.
        let drop_backup = async {
            self.destination.admin(Some(&locked)).rebind_views(&locked).await?;
            if self.destination.capabilities().keeps_dependents {
                self.locks.release_unions(&locked).await?;
            }
            drop_staging(self.destination, self.staging).await
        };
        let dropped = match drop_backup.await {
            Err(error) if error.kind() != Kind::Fatal => return Err(error),
            // Retrying would not help, and the writers must not be blocked by this.
            dropped => dropped.map_err(|error| error.and(&left_behind(self.staging))),
        };
        let mut state = locked.state.clone();
        state.status.views.are_due = true;
        self.locks.unlock(&locked, state).await?;
        dropped.map(|()| Ending::Finished)
    }

    /// Lets the writers go on as before the migration, unless it is too late for that.
    pub(super) async fn abandon(&self, locked: &Target) -> Result<Ending> {
        if phase(locked) == Phase::Copying {
            return self.give_up(locked, locked.state.clone()).await;
        }
        match self.backup(locked).await? {
            Some(backup) => self.undo(locked, backup).await,
            None => self.finish(locked).await,
        }
    }

    /// Cleans up after a run that lost its lock, and may have renamed a live table to its backup's name since.
    pub async fn discard(&self, target: &Target) -> Result<()> {
        restore_missing(self.destination, target, self.staging).await?;
        // The error that ended the run matters more.
        let _ = drop_staging(self.destination, self.staging).await;
        Ok(())
    }

    async fn undo(&self, locked: &Target, backup: State) -> Result<Ending> {
        let locked = self.enter(locked, Phase::Undoing).await?;
        // On ClickHouse, a rename may already have passed its fence check. Drop the copy, so it has nothing to move.
        match drop_with_state(self.destination, Some(&locked), self.staging).await {
            Err(error) if error.kind() == Kind::Fatal => {}
            dropped => dropped?,
        }
        let moves =
            self.positions(&locked, &backup).await?.iter().flat_map(Position::swap_back).collect();
        self.destination.admin(Some(&locked)).rename_tables(moves).await?;
        self.give_up(&locked, backup).await
    }

    /// Unlocks the target with `state`, which lists the staging target as left over until its tables are dropped.
    async fn give_up(&self, locked: &Target, mut state: State) -> Result<Ending> {
        state.status.leftovers.insert(self.staging.to_owned());
        self.locks.unlock(locked, state).await.map(|()| Ending::Undone)
    }

    /// Swaps in the staged tables that remain. Format 1 kept no backup of the state, and no record of its renames.
    async fn swap_what_is_left(&self, locked: &Target) -> Result<Target> {
        let destination = self.destination;
        let positions = self.positions(locked, &locked.state).await?;
        let moves = positions.iter().flat_map(Position::swap_in_or_restore).collect();
        destination.admin(Some(locked)).rename_tables(moves).await?;
        let catalogue = destination.schema().catalogue(locked).await?;
        let newest = destination.reads().newest(locked, &catalogue, None).await?;
        let cause = "may still have its rows from before the migration, whose copy is missing";
        warn_backfill_due(locked, cause);
        let next = locked.state.revised(|state| state.require_backfill(newest));
        destination.writes().revise(locked, next).await
    }

    /// Stores the next phase with a new fence, so that no statement of the previous phase can still run.
    async fn enter(&self, locked: &Target, phase: Phase) -> Result<Target> {
        self.locks.store(locked, self.locks.lease(self.staging, Purpose::Migrate(phase))).await
    }

    /// Returns the state from before the swap, if the swap can still be undone.
    async fn backup(&self, locked: &Target) -> Result<Option<State>> {
        if phase(locked) == Phase::Swapped {
            return Ok(None);
        }
        let backup = self.destination.schema().load(&names::backup(self.staging)).await?;
        Ok(backup.map(|backup| backup.state))
    }

    async fn positions(&self, locked: &Target, before: &State) -> Result<Vec<Position>> {
        Position::of_all(self.destination, locked, &before.policy, self.staging).await
    }
}

fn phase(locked: &Target) -> Phase {
    locked.state.status.lock.as_ref().and_then(Lock::phase).unwrap_or(Phase::Copying)
}
