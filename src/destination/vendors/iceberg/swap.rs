//! Puts a migration's copy in place without a rename. Its rows are written into the live tables' folders while the
//! lock is still being renewed. Then each table takes its new columns and files in one quick commit.

use async_trait::async_trait;

use super::Lake;
use super::history::{marks, version_fields, write_versions};
use super::state::{self, check_version};
use super::table::{Table, Transplant, typed};
use super::tables::{PART, TARGET, VERSIONS, versions_of};
use crate::base::error::{Error, Result};
use crate::destination::{Replacing, Schema};
use crate::target::{Field, State, Target, names, tables};

/// The property that names the staging target whose rows the table last took.
const SWAPPED: &str = "dynamerge.swapped";

/// One of the tables that a migration replaces.
struct Part {
    name: String,
    role: &'static str,
    fields: Vec<Field>,
    /// The staging target's table that it is made from.
    source: String,
}

#[async_trait(?Send)]
impl Replacing for Lake {
    async fn prepare(&self, next: &Target, staging: &str) -> Result<()> {
        for part in self.parts(next, staging) {
            let table = self.table_of(&part).await?;
            self.ask(self.transplant(&table, &part, next))
                .await?
                .ok_or_else(copy_lost)?
                .save(&table, staging)
                .await?;
        }
        Ok(())
    }

    async fn commit(&self, locked: &Target, next: State, staging: &str) -> Result<Target> {
        let table = self.own(&locked.name, TARGET).await?;
        check_version(&table, locked)?;
        let contents = table.contents().await?;
        let mut edit =
            Transplant::load(&table, staging).await?.ok_or_else(copy_lost)?.into_edit(&contents);
        edit.properties = state::properties(&next);
        self.ask(edit.commit()).await?;
        Ok(locked.with_state(next))
    }

    async fn finish(&self, locked: &Target, staging: &str) -> Result<()> {
        let fenced = self.fenced_by(Some(locked));
        for part in self.parts(locked, staging) {
            let table = self.table_of(&part).await?;
            if part.role != TARGET && table.property(SWAPPED) != Some(staging) {
                self.ask(fenced.replace(&table, &part, locked, staging)).await?;
            }
            Transplant::forget(&table, staging).await?;
        }
        if !locked.state.policy.history {
            fenced.drop_own(&versions_of(&locked.name), VERSIONS).await?;
            fenced.drop_own(&locked.table(names::HISTORY), PART).await?;
        }
        Ok(())
    }
}

impl Lake {
    fn parts(&self, next: &Target, staging: &str) -> Vec<Part> {
        let of_items = tables::specs(next).zip(tables::item_prefixes(&next.state.policy)).map(
            |(spec, prefix)| Part {
                name: spec.name,
                role: if prefix.is_empty() { TARGET } else { PART },
                fields: spec.fields.into_iter().cloned().collect(),
                source: format!("{prefix}{staging}"),
            },
        );
        let source = format!("{}{staging}", names::HISTORY);
        let versions = self.view_names(next).into_iter().map(|name| Part {
            name,
            role: VERSIONS,
            fields: version_fields(next),
            source: source.clone(),
        });
        of_items.chain(versions).collect()
    }

    async fn table_of(&self, part: &Part) -> Result<Table> {
        match part.role {
            TARGET => self.own(&part.name, TARGET).await,
            role => {
                self.ensure(&part.name, role, &Vec::from_iter(&part.fields), Default::default())
                    .await
            }
        }
    }

    /// Writes the part's new files. Returns `None` if the staging target has lost its table.
    async fn transplant(
        &self,
        table: &Table,
        part: &Part,
        next: &Target,
    ) -> Result<Option<Transplant>> {
        let Some(source) = self.table(&part.source).await? else { return Ok(None) };
        let source = source.contents().await?;
        if part.role != VERSIONS {
            return Transplant::of(table, &source).await.map(Some);
        }
        let mut transplant = Transplant::new(table, typed(&Vec::from_iter(&part.fields)))?;
        let mut writer = transplant.writer(table)?;
        write_versions(&source, next, None, &mut writer, |_| false).await?;
        transplant.files = writer.finish().await?;
        Ok(Some(transplant))
    }

    async fn replace(
        &self,
        table: &Table,
        part: &Part,
        next: &Target,
        staging: &str,
    ) -> Result<()> {
        let transplant = match Transplant::load(table, staging).await? {
            None => self.transplant(table, part, next).await?,
            prepared => prepared,
        };
        // The old rows may hold what is private now. A missing table makes a backfill due.
        let Some(transplant) = transplant else {
            return self.drop_own(&part.name, part.role).await;
        };
        let contents = table.contents().await?;
        let mut edit = transplant.into_edit(&contents);
        if part.role == VERSIONS
            && let Some(log) = self.table(&next.table(names::HISTORY)).await?
        {
            edit.properties = marks(&log, next);
        }
        edit.properties.insert(SWAPPED.into(), staging.into());
        self.check_fence().await?;
        Box::pin(edit.commit()).await.map(drop)
    }
}

fn copy_lost() -> Error {
    Error::fatal(
        "the copy lost a table, or the target got a column, before the copy was swapped in; run this again",
    )
}
