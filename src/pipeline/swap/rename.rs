//! Renames a target. Both names are locked during the rename. Once both locks are stored, whoever finds the lease
//! expired finishes the work.

use crate::base::error::{Error, Result};
use crate::base::hash::random_id;
use crate::pipeline::{Ending, Guard, Locks, sync_schema};
use crate::target::{Purpose, Rename, Target, names, tables};

impl Locks {
    /// Renames a target. An interrupted rename can be repeated from any point.
    pub async fn rename(&self, rename: &Rename) -> Result<()> {
        let schema = self.destination.schema();
        let Some(mut old) = schema.load(&rename.from).await? else {
            return finish_rename(self, rename).await.map(drop);
        };
        let mut state = old.state.clone();
        if state.status.rename() != Some(rename) {
            old = self.writable(old).await?;
            schema.check_all_vacant(&old.renamed(&rename.to)).await?;
            state = old.state.clone();
            state.status.lock = Some(self.lease(&random_id(), Purpose::Rename(rename.clone())));
        }
        if schema.load(&rename.to).await?.is_none() {
            let (locked, _) = sync_schema(&*self.destination, &old, |_| Ok(state)).await?;
            self.destination.writes().create(&locked.renamed(&rename.to)).await?;
        }
        match finish_rename(self, rename).await? {
            Ending::Finished => Ok(()),
            Ending::Undone => {
                Err(Error::stale(format!("the rename of {} was undone", rename.from)))
            }
        }
    }
}

pub async fn finish_rename(locks: &Locks, rename: &Rename) -> Result<Ending> {
    let (destination, Rename { from, to }) = (&locks.destination, rename);
    let (schema, unfenced) = (destination.schema(), destination.admin(None));
    let is_locked = |target: &Target| target.state.status.rename() == Some(rename);
    // The old name is read first, so that undoing fails if another process has gone ahead in between.
    let old = schema.load(from).await?.filter(is_locked);
    let new = match (old, schema.load(to).await?.filter(is_locked)) {
        (None, None) if schema.load(from).await?.is_none() => return Ok(Ending::Finished),
        (None, None) => return Ok(Ending::Undone),
        (Some(old), None) => {
            return locks.unlock(&old, old.state.clone()).await.map(|()| Ending::Undone);
        }
        (Some(old), Some(new)) => {
            let old = locks.renew(&old).await?;
            let (admin, state) = (destination.admin(Some(&old)), old.table(names::STATE));
            unfenced.copy_access(&state, &new.table(names::STATE)).await?;
            admin.drop_views(&old).await?;
            let catalogue = schema.catalogue_of(tables::all(from).collect()).await?;
            let is_due = |(table, _): &(String, _)| catalogue.has(table) && *table != state;
            let moves = tables::all(from).zip(tables::all(to)).filter(is_due).collect();
            // Where tables are renamed by copying them, that can outlast a lease.
            let id = old.state.status.lock.as_ref().map_or("", |lock| &lock.id);
            let (of_old, of_new) = (Guard::new(locks, from, id), Guard::new(locks, to, id));
            of_old.renewing(of_new.renewing(admin.rename_tables(moves))).await?;
            admin.drop_tables(&[state]).await?;
            of_new.locked().await?.unwrap_or(new)
        }
        (None, Some(new)) => {
            let (_, tables) = schema.owned_objects(&new).await?;
            if tables.len() == 1 && schema.load(from).await?.is_some() {
                // A run that had stalled made this state after the rename was undone.
                return unfenced.drop_tables(&tables).await.map(|()| Ending::Undone);
            }
            new
        }
    };
    locks.unlock(&new, new.state.clone()).await.map(|()| Ending::Finished)
}
