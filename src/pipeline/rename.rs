//! Gives a target another name. Both names bear the mark meanwhile, and once both do, whoever
//! finds the lease run out finishes the work.

use super::sync_schema::sync_schema;
use super::{Ending, Pipeline};
use crate::base::error::{Error, Result};
use crate::target::{Rename, State, Step, Target, names};

impl Target {
    /// As it will be under that name, before its views are made.
    pub fn renamed(&self, to: &str) -> Self {
        let change = |state: &mut State| {
            let status = &mut state.status;
            status.former_names.insert(self.name.clone());
            status.former_names.remove(to);
            (status.views.owned, status.views.are_due) = (Vec::new(), true);
        };
        Self::new(to, self.state.revised(change), &self.rules)
    }
}

impl Pipeline {
    /// It can be repeated from any point.
    pub async fn rename(&self, rename: &Rename) -> Result<()> {
        let warehouse = &self.warehouse;
        let Some(mut old) = warehouse.load(&rename.from).await? else {
            return self.finish_rename(rename).await.map(drop);
        };
        if old.state.status.rename.as_ref() != Some(rename) {
            old = self.writable(old).await?;
            warehouse.schema().check_all_vacant(&old.renamed(&rename.to)).await?;
        }
        let mut state = old.state.clone();
        if state.status.rename.replace(rename.clone()).is_none() {
            state.status.migration = Some(self.mark(&names::new_staging(&old.name), Step::Copying));
        }
        if warehouse.load(&rename.to).await?.is_none() {
            let (marked, _) = sync_schema(warehouse, &old, |_| Ok(state)).await?;
            warehouse.create(&marked.renamed(&rename.to)).await?;
        }
        match self.finish_rename(rename).await? {
            Ending::Finished => Ok(()),
            Ending::Undone => {
                Err(Error::stale(format!("the rename of {} was undone", rename.from)))
            }
        }
    }

    pub async fn finish_rename(&self, rename: &Rename) -> Result<Ending> {
        let (warehouse, Rename { from, to }) = (&self.warehouse, rename);
        let marked = async |name| {
            let is_marked = |target: &Target| target.state.status.rename.as_ref() == Some(rename);
            Ok::<_, Error>(warehouse.load(name).await?.filter(is_marked))
        };
        // In this order, so that undoing fails if another has gone ahead in between.
        let (old, new) = (marked(from).await?, marked(to).await?);
        let new = match (old, new) {
            (None, None) => {
                let is_done = warehouse.load(from).await?.is_none();
                return Ok(if is_done { Ending::Finished } else { Ending::Undone });
            }
            (Some(old), None) => {
                return self.unmark(&old, old.state.clone()).await.map(|()| Ending::Undone);
            }
            (Some(old), Some(new)) => {
                let old = self.renew(&old).await?;
                let states = [&old, &new].map(|target| target.table(names::STATE));
                warehouse.swaps().copy_access(&states[0], &states[1]).await?;
                let held = warehouse.holding(&old);
                held.schema().drop_views(&old).await?;
                held.swaps().move_tables(from, to).await?;
                held.schema().drop_tables(&states[..1]).await?;
                new
            }
            (None, Some(new)) => {
                let (_, tables) = warehouse.schema().belongings(&new).await?;
                if tables.len() == 1 && warehouse.load(from).await?.is_some() {
                    // Only a state, which a run that had stalled made after the rename was undone.
                    return warehouse.schema().drop_tables(&tables).await.map(|()| Ending::Undone);
                }
                new
            }
        };
        self.unmark(&new, new.state.clone()).await.map(|()| Ending::Finished)
    }
}
