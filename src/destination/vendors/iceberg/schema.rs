//! Finds targets and tables in the catalogue, and gives a target those that it lacks.

use std::collections::BTreeSet;

use async_trait::async_trait;
use futures_util::{StreamExt, TryStreamExt, stream};

use super::history::{Scope, version_fields};
use super::tables::{PART, ROLE, TARGET, VERSIONS, from_catalog, in_catalog, versions_of};
use super::{Lake, state};
use crate::base::error::{Kind, Result};
use crate::base::suggest::quote;
use crate::destination::sql::state_row::VERSION;
use crate::destination::{Catalogue, Neighbour, Repairs, Schema, foreign};
use crate::target::tables::{self, Role};
use crate::target::{Field, Target, names};

const TABLES_AT_ONCE: usize = 8;

#[async_trait(?Send)]
impl Schema for Lake {
    async fn targets(&self) -> Result<Vec<String>> {
        let holders = self.holders().await?.into_iter().map(|(name, _)| name);
        Ok(holders.filter(|name| !name.starts_with(names::RESERVED)).collect())
    }

    async fn neighbours(&self, table: &str) -> Result<Vec<Neighbour>> {
        let neighbour = |(name, target): (String, Result<Target>)| {
            let state = target.as_ref().ok().map(|target| &target.state);
            Neighbour {
                may_have_source: state.is_none_or(|state| state.has_had_source(table)),
                may_be_private: state.is_none_or(|state| state.policy.is_private()),
                has_hints: state.is_some(),
                name,
            }
        };
        Ok(self.holders().await?.into_iter().map(neighbour).collect())
    }

    async fn stagings(&self) -> Result<BTreeSet<String>> {
        Ok(self.names().await?.iter().filter_map(|table| tables::staging_of(table)).collect())
    }

    async fn load(&self, name: &str) -> Result<Option<Target>> {
        self.load_state(name).await
    }

    async fn load_all(&self) -> Result<Vec<Target>> {
        let holders = self
            .holders()
            .await?
            .into_iter()
            .filter(|(name, _)| !name.starts_with(names::RESERVED));
        Ok(holders
            .filter_map(|(_, target)| target.inspect_err(|error| tracing::warn!("{error}")).ok())
            .collect())
    }

    async fn catalogue_of(&self, tables: Vec<String>) -> Result<Catalogue> {
        let (listed, mut catalogue) = (self.names().await?, Catalogue::default());
        let load = async |name: &String| self.table(name).await.map(|table| (name.clone(), table));
        let present = stream::iter(tables.iter().filter(|name| listed.contains(*name)));
        for (name, table) in
            present.map(load).buffered(TABLES_AT_ONCE).try_collect::<Vec<_>>().await?
        {
            let Some(table) = table else { continue };
            catalogue
                .roles
                .extend(table.property(ROLE).map(|role| (name.clone(), role.to_owned())));
            table.column_names().for_each(|column| catalogue.add(&name, column));
        }
        for state in &tables {
            let Some(name) = state.strip_prefix(names::STATE) else { continue };
            let may_have_state =
                listed.contains(name) || listed.contains(&format!("{}{name}", names::TOMBSTONES));
            if has_role(&catalogue, name, TARGET)
                || (may_have_state && self.load_state(name).await?.is_some())
            {
                catalogue.add(state, VERSION);
            }
        }
        Ok(catalogue)
    }

    async fn fresh_catalogue(&self, target: &Target) -> Result<Catalogue> {
        self.catalogue(target).await
    }

    fn repairs(&self, target: &Target, catalogue: &Catalogue) -> Result<Repairs> {
        let mut repairs = Repairs { are_needed: false, is_damaged: false };
        for table in tables::specs(target) {
            let missing = catalogue.missing(&table.name, &table.fields);
            let role = if table.role == Role::Rows { TARGET } else { PART };
            let is_taken = catalogue.has(&table.name) && !has_role(catalogue, &table.name, role);
            if is_taken || catalogue.is_foreign(&table) {
                return Err(foreign(in_catalog(&table.name).unwrap_or_default()));
            }
            repairs.are_needed |= !missing.is_empty();
            repairs.is_damaged |= missing.iter().any(|field| target.was_built(field));
        }
        self.check_views(target, catalogue)?;
        for name in self.view_names(target) {
            let is_whole =
                version_fields(target).iter().all(|field| catalogue.has_column(&name, &field.name));
            repairs.are_needed |= !is_whole || target.state.status.views.are_due;
        }
        Ok(repairs)
    }

    /// Iceberg has no views here. The table of the history's versions stands in the place of that view.
    fn view_names(&self, target: &Target) -> Vec<String> {
        let has_versions = target.state.policy.history && !target.name.starts_with(names::RESERVED);
        Vec::from_iter(has_versions.then(|| versions_of(&target.name)))
    }

    fn check_views(&self, target: &Target, catalogue: &Catalogue) -> Result<()> {
        let is_taken = |name: &String| catalogue.has(name) && !has_role(catalogue, name, VERSIONS);
        self.view_names(target)
            .into_iter()
            .find(is_taken)
            .map_or(Ok(()), |name| Err(foreign(&name)))
    }

    async fn check_view_names(&self, target: &Target) -> Result<()> {
        self.check_views(target, &self.catalogue_of(self.view_names(target)).await?)
    }

    async fn view_statements(&self, targets: &[&Target]) -> Result<Vec<String>> {
        Ok(self.athena_views(targets, &self.load_all().await?))
    }

    async fn check_union_name(&self, _name: &str) -> Result<()> {
        Ok(())
    }

    fn namespace(&self) -> (Option<&str>, &str) {
        (None, &self.namespace)
    }

    fn stored_name(&self, name: &str) -> String {
        in_catalog(name).unwrap_or(name).to_owned()
    }
}

impl Lake {
    /// Creates the tables and the columns that the target lacks, and fills a new table of versions.
    pub(super) async fn repair_tables(&self, target: &Target, catalogue: &Catalogue) -> Result<()> {
        let lacks = |name: &str, fields: &[&Field]| !catalogue.missing(name, fields).is_empty();
        for spec in tables::specs(target).filter(|spec| lacks(&spec.name, &spec.fields)) {
            let table = match spec.role {
                Role::Rows => self.own(&spec.name, TARGET).await?,
                _ if spec.name == target.table(names::TOMBSTONES) => {
                    self.ensure(&spec.name, PART, &spec.fields, state::copy_of(target)).await?
                }
                _ => self.ensure(&spec.name, PART, &spec.fields, Default::default()).await?,
            };
            table.add_columns(&spec.fields).await?;
        }
        for name in self.view_names(target) {
            let fields = version_fields(target);
            let fields = Vec::from_iter(&fields);
            if lacks(&name, &fields) {
                self.ensure(&name, VERSIONS, &fields, Default::default())
                    .await?
                    .add_columns(&fields)
                    .await?;
            }
            if !target.state.status.is_moving() {
                let has_time = self.deadline.remaining().is_none();
                self.refresh_versions(&target.name, if has_time { Scope::Due } else { Scope::New })
                    .await?;
            }
        }
        let views = &target.state.status.views;
        if views.are_due && (!views.configured.is_empty() || views.union.is_some()) {
            let table = quote(&target.state.source.name);
            tracing::warn!(
                "dynamerge makes no views in Iceberg; to get those of {} as SQL for Athena, run `dynamerge schema {table} --sql`",
                target.name
            );
        }
        Ok(())
    }

    async fn names(&self) -> Result<BTreeSet<String>> {
        Ok(self.ask(self.catalog.list()).await?.iter().map(|name| from_catalog(name)).collect())
    }

    /// Returns each target, and each state that `drop` has left, or the reason why it cannot be read.
    async fn holders(&self) -> Result<Vec<(String, Result<Target>)>> {
        let listed = self.names().await?;
        let candidates =
            listed.iter().map(|name| name.strip_prefix(names::TOMBSTONES).unwrap_or(name));
        let may_hold = |name: &&str| {
            in_catalog(name).is_some()
                && (!name.starts_with(names::RESERVED) || name.starts_with(names::DROPPED))
        };
        let candidates: BTreeSet<_> = candidates.filter(may_hold).collect();
        let load = async |name: &str| match self.load_state(name).await {
            Err(error) if error.kind() != Kind::Fatal => Err(error),
            // A table that we may not read is somebody else's, unless it has tombstones.
            Err(_)
                if !listed.contains(&format!("{}{name}", names::TOMBSTONES))
                    && !name.starts_with(names::DROPPED) =>
            {
                Ok(None)
            }
            loaded => Ok(loaded.transpose().map(|target| (name.to_owned(), target))),
        };
        let loaded: Vec<_> =
            stream::iter(candidates).map(load).buffered(TABLES_AT_ONCE).try_collect().await?;
        Ok(loaded.into_iter().flatten().collect())
    }
}

fn has_role(catalogue: &Catalogue, table: &str, role: &str) -> bool {
    catalogue.roles.get(table).is_some_and(|own| own == role)
}
