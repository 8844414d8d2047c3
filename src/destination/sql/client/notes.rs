//! Small named texts kept beside a target: shard positions, and how far a backfill has come.

use super::Notes;
use crate::base::error::Result;
use crate::destination::sql::Catalogue;
use crate::destination::sql::tables::{NAME, NOTE};
use crate::target::{ColumnType, Target, names};

impl Notes<'_> {
    pub async fn create_notes(&self, target: &Target) -> Result<()> {
        self.0
            .schema()
            .create_log(
                target,
                names::PROGRESS,
                &[(NAME, ColumnType::Text), (NOTE, ColumnType::Text)],
            )
            .await
    }

    pub async fn note(
        &self,
        target: &Target,
        catalogue: &Catalogue,
        name: &str,
    ) -> Result<Option<String>> {
        let (syntax, table) = (self.0.syntax(), target.table(names::PROGRESS));
        if !catalogue.has(&table) {
            return Ok(None);
        }
        let (note, named) =
            (syntax.quote(NOTE), format!("t.{} = {}", syntax.quote(NAME), syntax.literal(name)));
        let rows = self
            .0
            .query(format!("SELECT t.{note} FROM {} AS t WHERE {named}", syntax.latest(&table)))
            .await?;
        Ok(rows.into_iter().flatten().flatten().next().map(String::from))
    }

    pub async fn save_note(&self, target: &Target, name: &str, note: &str) -> Result<()> {
        self.0.run(self.0.protocol.save_note(target, name, note)).await.map(drop)
    }
}
