//! Works out the SQL that applying records would run, and writes nothing.

use std::collections::HashMap;

use super::apply::{Numbered, TableOutcome, by_source, screen};
use super::{Counts, Opened, Outcome, Pipeline, SourceTable};
use crate::base::error::{Error, Result};
use crate::change::{Change, Source};
use crate::destination::Catalogue;
use crate::target::{Batch, Reach, Target};

pub struct DryRun<'a> {
    pipeline: &'a Pipeline,
    /// Each target as the statements so far would leave it.
    imagined: HashMap<Source, (Target, Catalogue)>,
}

impl<'a> DryRun<'a> {
    pub fn new(pipeline: &'a Pipeline) -> Self {
        Self { pipeline, imagined: HashMap::new() }
    }

    /// The outcome counts only what was read and what would fail.
    pub async fn explain(&mut self, records: &[Result<Change>]) -> (Vec<String>, Outcome) {
        let (sources, mut outcome) = by_source(records);
        let mut statements = Vec::new();
        for (source, changes) in sources {
            let refused = self.explain_source(source, &changes, &mut statements).await;
            let refused = refused.unwrap_or_else(|error| {
                changes.iter().map(|(position, _)| (*position, error.clone())).collect()
            });
            let counts = Counts {
                read: changes.len() as u64,
                failed: refused.len() as u64,
                ..Counts::default()
            };
            outcome.tables.push(TableOutcome {
                table: source.name.clone(),
                counts,
                oldest: None,
                is_backfill_due: None,
            });
            outcome.failures.extend(refused);
        }
        (statements, outcome)
    }

    async fn explain_source(
        &mut self,
        source: &Source,
        numbered: &[Numbered<'_>],
        statements: &mut Vec<String>,
    ) -> Result<Vec<(usize, Error)>> {
        let (pipeline, warehouse) = (self.pipeline, self.pipeline.warehouse());
        let changes: Vec<&Change> = numbered.iter().map(|(_, change)| *change).collect();
        let Some(first) = changes.first() else { return Ok(Vec::new()) };
        let (stored, catalogue) = match self.imagined.remove(source) {
            Some((target, catalogue)) => (Some(target), catalogue),
            None => self.look(&SourceTable::of(first)).await?,
        };
        let draft = pipeline.draft(&SourceTable::of(first)).await?;
        let current = stored.as_ref().unwrap_or(&draft);
        let hash_key = pipeline.check_policy(current, source).await?;
        let mut next = current.with_state(pipeline.updated(
            current,
            &SourceTable::of(first),
            &changes,
            &catalogue,
        )?);
        let (admitted, mut refused) = screen(&next, numbered);
        let erasures = pipeline.erasures(current, &catalogue).await?;
        let opened = Opened { target: current.clone(), catalogue, hash_key, erasures };
        let admitted = pipeline.without_forgotten(&opened, admitted, &mut refused).await?;
        let admitted: Vec<_> = admitted.iter().map(|change| (&**change, Reach::Both)).collect();
        let Opened { catalogue, hash_key, .. } = opened;
        let mut observations = pipeline.next_observations(&source.name);
        let batch =
            Batch::of(&next, &next.entries(&admitted), hash_key.as_ref(), &mut observations);
        pipeline.report(&source.name, observations);
        statements.extend(warehouse.explain(
            stored.as_ref(),
            &next,
            warehouse.schema().repairs(&next, &catalogue)?,
            batch,
        ));
        next.state.status.views.are_due = false;
        let catalogue = catalogue.completed(&next);
        self.imagined.insert(source.clone(), (next, catalogue));
        Ok(refused)
    }

    /// People try `--dry-run` before they have credentials, so it works without the warehouse.
    async fn look(&self, source_table: &SourceTable) -> Result<(Option<Target>, Catalogue)> {
        let (pipeline, warehouse) = (self.pipeline, self.pipeline.warehouse());
        if let Err(error) = warehouse.schema().targets().await {
            tracing::warn!(
                "the warehouse cannot be read ({error}), so this is the SQL for a new target"
            );
            return Ok(Default::default());
        }
        let look = async || match pipeline.stored(&source_table.source).await? {
            Some(target) => warehouse
                .schema()
                .catalogue(&target)
                .await
                .map(|catalogue| (Some(target), catalogue)),
            None => {
                let draft = pipeline.draft(source_table).await?;
                pipeline.check_neighbours(&draft).await?;
                warehouse.schema().check_vacant(&draft).await.map(|()| Default::default())
            }
        };
        pipeline.attempt(look).await
    }
}
