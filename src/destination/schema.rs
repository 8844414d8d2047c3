//! What exists in a destination: its targets, their states, and their tables.

use std::collections::BTreeSet;

use async_trait::async_trait;

use super::{Catalogue, foreign};
use crate::base::error::{Error, Kind, Result};
use crate::target::{Target, names, slot, tables};

/// What the hint columns of a state table say about a target, or about the state that `drop` left behind.
pub struct Neighbour {
    pub name: String,
    /// Whether the target may have items of the source table that was asked about.
    pub may_have_source: bool,
    pub may_be_private: bool,
    pub has_hints: bool,
}

#[derive(Clone, Copy)]
pub struct Repairs {
    pub are_needed: bool,
    /// Whether a table or column that held data was dropped.
    pub is_damaged: bool,
}

/// Read-only access to the schema. The provided methods suit every destination.
#[async_trait(?Send)]
pub trait Schema {
    /// Returns the names of all targets in the schema.
    async fn targets(&self) -> Result<Vec<String>>;

    /// Lists the targets with their hints about the source `table`, in one request however many there are.
    async fn neighbours(&self, table: &str) -> Result<Vec<Neighbour>>;

    /// Returns the names of the staging targets that have at least one table, counting backups.
    async fn stagings(&self) -> Result<BTreeSet<String>>;

    /// Returns `None` if the target has no state.
    async fn load(&self, name: &str) -> Result<Option<Target>>;

    /// Returns every target whose state can be read, in the order of their names.
    async fn load_all(&self) -> Result<Vec<Target>>;

    /// Lists those of these tables and views that exist, with their columns.
    async fn catalogue_of(&self, tables: Vec<String>) -> Result<Catalogue>;

    /// Like `catalogue`, but bypasses caches and lagging replicas, for a caller that doubts the last answer.
    async fn fresh_catalogue(&self, target: &Target) -> Result<Catalogue>;

    /// Compares what the target should have with what exists. Fails if a name that it needs is taken.
    fn repairs(&self, target: &Target, catalogue: &Catalogue) -> Result<Repairs>;

    /// Returns the names of the views that the target should have.
    fn view_names(&self, target: &Target) -> Vec<String>;

    /// Returns the database, where there is one above the schema, and the schema.
    fn namespace(&self) -> (Option<&str>, &str);

    /// Fails if a view cannot be made as it is configured. The tables may still have another layout.
    fn check_views(&self, target: &Target, catalogue: &Catalogue) -> Result<()>;

    /// Returns the name as the warehouse stores it, which is how other tools must spell it between quotes.
    fn stored_name(&self, name: &str) -> String;

    /// Returns the statements that make these targets' views and unions, where users have to run those themselves.
    async fn view_statements(&self, _targets: &[&Target]) -> Result<Vec<String>> {
        Err(Error::usage(
            "--sql is for Iceberg; in this warehouse dynamerge makes the views itself",
        ))
    }

    async fn catalogue(&self, target: &Target) -> Result<Catalogue> {
        let status = &target.state.status.views;
        let views = self.view_names(target).into_iter().chain(status.owned.clone());
        self.catalogue_of(
            tables::all(&target.name).chain(views).chain(status.union.clone()).collect(),
        )
        .await
    }

    /// Fails if a union cannot have this name.
    async fn check_union_name(&self, name: &str) -> Result<()> {
        self.catalogue_of(vec![name.to_owned()]).await?.check_union(name)
    }

    /// Fails with a stale layout unless `target` is still what is stored.
    async fn confirm(&self, target: &Target) -> Result<()> {
        match self.load(&target.name).await? {
            Some(stored) if stored.state.version == target.state.version => Ok(()),
            _ => Err(stale_layout()),
        }
    }

    /// Returns the existing views and tables of `target`, with the state table last. A table that has the target's name
    /// but was not created by dynamerge is left out.
    async fn owned_objects(&self, target: &Target) -> Result<(Vec<String>, Vec<String>)> {
        let catalogue = self.catalogue(target).await?;
        let views = target.state.status.views.owned.iter().filter(|view| catalogue.has(view));
        let is_ours = |table: &String| match *table == target.name {
            true => catalogue.has_column(table, &target.field(slot::TOKEN).name),
            false => catalogue.has(table),
        };
        Ok((views.cloned().collect(), tables::all(&target.name).filter(is_ours).collect()))
    }

    /// Fails if a name that a new target needs is in use.
    async fn check_vacant(&self, target: &Target) -> Result<()> {
        let catalogue = self.catalogue(target).await?;
        let mut needed = [target.name.clone()].into_iter().chain(self.view_names(target));
        let Some(taken) = needed.find(|name| catalogue.has(name)) else { return Ok(()) };
        match self.load(&target.name).await? {
            Some(_) => Err(stale_layout()),
            None if catalogue.has(&target.table(names::STATE)) => Err(damaged_state(&target.name)),
            None => Err(self.taken(&taken, target).await?),
        }
    }

    /// Fails if any name that `target` would have is in use.
    async fn check_all_vacant(&self, target: &Target) -> Result<()> {
        let catalogue = self.catalogue(target).await?;
        let mut needed = tables::all(&target.name).chain(self.view_names(target));
        match needed.find(|name| catalogue.has(name)) {
            Some(name) => Err(self.taken(&name, target).await?),
            None => Ok(()),
        }
    }

    /// Fails if a view that `target` should have would replace something that is not ours.
    async fn check_view_names(&self, target: &Target) -> Result<()> {
        let catalogue = self.catalogue(target).await?;
        let is_taken =
            |view: &String| catalogue.has(view) && !target.state.status.views.owned.contains(view);
        match self.view_names(target).into_iter().find(is_taken) {
            Some(view) => Err(self.taken(&view, target).await?),
            None => self.check_views(target, &catalogue),
        }
    }

    /// Returns the error for a name that is in use, naming the other target if one has it.
    async fn taken(&self, name: &str, wanting: &Target) -> Result<Error> {
        let ends = name.match_indices('_').map(|(end, _)| end).chain([name.len()]);
        for end in ends.rev().filter(|end| *end > 0) {
            let owner = match self.load(&name[..end]).await {
                Err(error) if error.kind() == Kind::Fatal => None,
                loaded => loaded?,
            };
            let has_name = |owner: &Target| {
                owner.name == name || owner.state.status.views.owned.iter().any(|view| view == name)
            };
            if let Some(owner) = owner.filter(has_name) {
                let role = if owner.name == name {
                    "the target".to_owned()
                } else {
                    format!("a view of {}, the target", owner.name)
                };
                return Ok(Error::fatal(format!(
                    "{name} is {role} of table {0}, and table {1:?} needs that name too; give {1:?} another `target` in the configuration",
                    owner.state.source, wanting.state.source.name
                )));
            }
        }
        Ok(foreign(name))
    }
}

pub fn stale_layout() -> Error {
    Error::stale("another writer changed the target's layout first")
}

pub fn damaged_state(target: &str) -> Error {
    Error::fatal(format!(
        "{}{target} does not hold the one row that dynamerge wrote; restore it, or drop it and {target} and run a backfill",
        names::STATE
    ))
}
