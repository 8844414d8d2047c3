//! The pipeline's ways to change a target.

use std::collections::BTreeMap;

use async_trait::async_trait;

use super::Lake;
use super::history::Scope;
use super::table::Effort;
use super::tables::{ROLE, in_catalog};
use crate::base::deadline::Deadline;
use crate::base::error::Result;
use crate::base::time::Micros;
use crate::change::OrderToken;
use crate::destination::{Catalogue, Counting, Schema, Upkeep, Writes};
use crate::target::{Batch, State, Target, is_set, names, slot, tables};

#[async_trait(?Send)]
impl Writes for Lake {
    async fn create(&self, target: &Target) -> Result<()> {
        self.ask(self.create_state(target)).await.map(drop)
    }

    async fn revise(&self, target: &Target, next: State) -> Result<Target> {
        self.ask(self.revise_state(target, next)).await
    }

    async fn repair(
        &self,
        target: &Target,
        catalogue: &Catalogue,
    ) -> Result<BTreeMap<String, String>> {
        self.ask(self.repair_tables(target, catalogue)).await.map(|()| BTreeMap::new())
    }

    async fn replace_union(&self, _name: &str, _members: &[Target]) -> Result<()> {
        Ok(())
    }

    async fn write(&self, target: &Target, batch: Batch, _: Counting) -> Result<Option<u64>> {
        self.ask(self.merge_rows(target, batch.into_rows())).await.map(Some)
    }

    async fn sweep(
        &self,
        target: &Target,
        next: &State,
        floor: OrderToken,
        read_by: Micros,
    ) -> Result<()> {
        self.ask(self.sweep_below(target, next, floor, read_by)).await
    }

    /// There are no statements, so this gives comments that say what would be committed.
    fn explain(
        &self,
        _stored: Option<&Target>,
        next: &Target,
        catalogue: &Catalogue,
        batch: Batch,
    ) -> Result<Vec<String>> {
        self.repairs(next, catalogue)?;
        let mut lines = Vec::new();
        for table in tables::specs(next) {
            let missing = catalogue.missing(&table.name, &table.fields).into_iter();
            let columns =
                Vec::from_iter(missing.map(|field| format!("{} {}", field.name, field.kind)))
                    .join(", ");
            let (name, verb) = (
                in_catalog(&table.name).unwrap_or(&table.name),
                if catalogue.has(&table.name) { "add to" } else { "create" },
            );
            lines.extend((!columns.is_empty()).then(|| format!("-- {verb} {name}: {columns}")));
        }
        let changes = || batch.rows().iter().filter(|row| next.is_change(row));
        let deletes = changes().filter(|row| is_set(&row[slot::DELETED])).count();
        lines.push(format!(
            "-- merge into {}: puts {}, deletes {deletes}",
            next.name,
            changes().count() - deletes
        ));
        Ok(lines)
    }
}

#[async_trait(?Send)]
impl Upkeep for Lake {
    /// Iceberg has no indexes. Its tables are quick while their files are few.
    async fn index(&self, target: &Target) -> Result<bool> {
        let mut is_done = true;
        for name in tables::all(&target.name)
            .chain(self.view_names(target))
            .filter(|_| !target.name.starts_with(names::RESERVED))
        {
            if let Some(table) =
                self.table(&name).await?.filter(|table| table.property(ROLE).is_some())
            {
                is_done &= self.ask(table.tidy(Effort::Whole)).await?;
            }
        }
        Ok(is_done)
    }

    async fn settle(&self, target: &Target, until: Deadline) -> Result<bool> {
        // Working every key out again is one step, too long for a writer.
        if !self.view_names(target).is_empty() && until.remaining().is_none() {
            self.ask(self.refresh_versions(&target.name, Scope::Due)).await?;
        }
        Ok(true)
    }
}
