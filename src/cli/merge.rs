//! `dynamerge merge`

use serde_json::json;

use super::{Output, Verdict};
use crate::base::error::{Kind, Result};
use crate::base::suggest::quote;
use crate::base::words::counted;
use crate::jobs::inbox::{self, Drained};
use crate::pipeline::{Merged, Pipeline};
use crate::target::Target;

pub async fn run(pipeline: &Pipeline, table: Option<&str>, output: &Output) -> Result<Verdict> {
    let names = match table {
        Some(table) => vec![pipeline.target(table).await?.name],
        None => pipeline.retry.run(async || pipeline.schema().targets().await).await?,
    };
    let mut is_complete = true;
    if names.is_empty() {
        tracing::info!(
            "this destination has no targets, so there is nothing to merge; if you expected some, check its URL"
        );
    }
    for (name, merged) in pipeline.merger.merge_each(names).await {
        let mut errors = Vec::from_iter(merged.as_ref().err().cloned());
        let Merged { mut merged, mut changed, .. } = merged.unwrap_or_default();
        // What is wrong with the target would stop its other inbox too.
        if errors.iter().all(|error| error.kind() == Kind::Rejected) {
            let drained = from_s3(pipeline, &name).await?;
            (merged, changed) = (merged + drained.merged, changed + drained.changed);
            errors.extend(drained.error);
        }
        if errors.is_empty() || merged > 0 {
            let json = json!({"target": name, "merged": merged, "changed": changed});
            output.result(json, format!("{name}: merged {merged}, changed {changed}"))?;
        }
        errors.iter().for_each(|error| tracing::error!("{name}: {error}"));
        is_complete &= errors.is_empty();
        if errors.is_empty() {
            pipeline.tuner().tune_target(&name).await;
        }
    }
    Ok(Verdict::done_if(is_complete))
}

/// Merges the target's inbox in S3, and warns of the objects that are left for their own function.
pub async fn from_s3(pipeline: &Pipeline, name: &str) -> Result<Drained> {
    let target = pipeline.retry.run(async || pipeline.schema().load(name).await).await?;
    let Some(target) = target else { return Ok(Drained::default()) };
    let drained = Box::pin(inbox::take_in(pipeline, &target, true)).await;
    if drained.foreign > 0 {
        tracing::warn!(
            "{name}: the inbox keeps {} that this command has applied, because the Lambda function writes to another destination or target and still needs them",
            counted(drained.foreign, "object")
        );
    }
    Ok(drained)
}

/// Warns that a plan is made without the rows of an unfinished backfill. Returns whether there are such rows.
pub async fn warn_of_pending(pipeline: &Pipeline, target: &Target) -> Result<bool> {
    let pending = async || pipeline.reads().uncommitted(target).await;
    let rows: u64 = pipeline.retry.run(pending).await?.iter().map(|file| file.changes).sum();
    if rows > 0 {
        tracing::warn!(
            "an unfinished backfill has left {}, which this plan does not see, and which a real run adds to the table first; \
             for an exact plan, run `dynamerge merge {}` and then this command again",
            counted(rows, "row"),
            quote(&target.state.source.name)
        );
    }
    Ok(rows > 0)
}
