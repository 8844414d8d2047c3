//! Works out which renames a swap still needs, from the tables that exist.

use crate::base::error::Result;
use crate::destination::Destination;
use crate::target::{Policy, Target, names, tables};

/// The table's present name, and its next one.
type Move = (String, String);

struct Table {
    name: String,
    exists: bool,
}

/// One of a target's tables, such as its tombstones, under each of the three names that it can have.
pub struct Position {
    live: Table,
    staged: Table,
    backup: Table,
    is_wanted_before: bool,
    is_wanted_after: bool,
}

impl Position {
    pub async fn of_all(
        destination: &dyn Destination,
        next: &Target,
        before: &Policy,
        staging: &str,
    ) -> Result<Vec<Self>> {
        let has = |policy, prefix| tables::item_prefixes(policy).any(|own| own == prefix);
        let (after, backup) = (&next.state.policy, names::backup(staging));
        let names = |prefix| [&next.name, staging, &backup].map(|owner| format!("{prefix}{owner}"));
        let prefixes =
            || tables::prefixes().filter(|prefix| has(before, *prefix) || has(after, *prefix));
        let catalogue =
            destination.schema().catalogue_of(prefixes().flat_map(names).collect()).await?;
        let position = |prefix| {
            let [live, staged, backup] =
                names(prefix).map(|name| Table { exists: catalogue.has(&name), name });
            let (is_wanted_before, is_wanted_after) = (has(before, prefix), has(after, prefix));
            Self { live, staged, backup, is_wanted_before, is_wanted_after }
        };
        Ok(prefixes().map(position).collect())
    }

    /// Returns the renames that put the staged table in place, or `None` if that table is lost.
    pub fn swap_in(&self) -> Option<Vec<Move>> {
        if !self.is_wanted_after {
            return Some(self.live.move_to(&self.backup));
        }
        let is_done = self.live.exists && (self.backup.exists || !self.is_wanted_before);
        (self.staged.exists || is_done).then(|| self.replace_live(&self.staged, &self.backup))
    }

    pub fn swap_back(&self) -> Vec<Move> {
        if !self.is_wanted_before && !self.backup.exists && !self.staged.exists {
            return self.live.move_to(&self.staged);
        }
        self.replace_live(&self.backup, &self.staged)
    }

    /// Swaps in the staged table, or else restores a missing live table. This is for a swap that cannot be undone.
    pub fn swap_in_or_restore(&self) -> Vec<Move> {
        if self.staged.exists {
            self.replace_live(&self.staged, &self.backup)
        } else {
            self.restore()
        }
    }

    fn restore(&self) -> Vec<Move> {
        if self.live.exists { Vec::new() } else { self.backup.move_to(&self.live) }
    }

    /// If `with` exists, the live table is moved `aside` and `with` takes its name.
    fn replace_live(&self, with: &Table, aside: &Table) -> Vec<Move> {
        if with.exists {
            [self.live.move_to(aside), with.move_to(&self.live)].concat()
        } else {
            Vec::new()
        }
    }
}

impl Table {
    fn move_to(&self, other: &Self) -> Vec<Move> {
        Vec::from_iter(self.exists.then(|| (self.name.clone(), other.name.clone())))
    }
}

/// Gives a target back any table that is missing and has a backup.
pub async fn restore_missing(
    destination: &dyn Destination,
    target: &Target,
    staging: &str,
) -> Result<()> {
    if destination.replacing().is_some() {
        return Ok(());
    }
    let positions = Position::of_all(destination, target, &target.state.policy, staging).await?;
    let moves = positions.iter().flat_map(Position::restore).collect();
    destination.admin(None).rename_tables(moves).await
}
