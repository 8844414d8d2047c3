//! Handles one invocation.
//!
//! The mapping must have `ReportBatchItemFailures`. Without it Lambda takes a reported failure for
//! a success, and the record is lost.

use std::collections::HashSet;
use std::time::Duration;

use aws_lambda_events::streams::{DynamoDbBatchItemFailure, DynamoDbEventResponse};
use serde::Serialize;
use serde_json::{Map, Value};

use super::metrics;
use crate::base::deadline::Deadline;
use crate::base::error::{Error, Result};
use crate::base::suggest::Suggestions;
use crate::base::time;
use crate::jobs::backfill::in_aws::{self, Job};
use crate::jobs::redrive::FailureBucket;
use crate::pipeline::{Counts, Merged, Outcome, Pipeline};
use crate::source::stream::event::{self, Event};

#[derive(Default, Serialize)]
pub struct Answer {
    #[serde(flatten)]
    failures: DynamoDbEventResponse,
    /// With a tumbling window, Lambda treats a response without this field as a failure.
    #[serde(skip_serializing_if = "Option::is_none")]
    state: Option<Map<String, Value>>,
    #[serde(flatten)]
    redrive: Option<Redrive>,
    #[serde(flatten)]
    job: Option<Job>,
}

#[derive(Serialize)]
struct Redrive {
    redriven: u64,
    waiting: u64,
}

pub async fn handle(
    pipeline: &Pipeline,
    bucket: Option<&FailureBucket>,
    suggestions: &Suggestions,
    json: &str,
) -> Result<Answer> {
    let mut response = Answer::default();
    let records = match event::read(json)? {
        Event::Records(records, has_window) => {
            response.state = has_window.then(Map::new);
            records
        }
        Event::Merge => return merge(pipeline).await.map(|()| response),
        Event::Backfill(call) => {
            let job = Box::pin(in_aws::work(pipeline, suggestions, &call)).await?;
            return Ok(Answer { job: Some(job), ..response });
        }
        Event::Redrive => {
            let redrive = Box::pin(redrive(pipeline, bucket)).await?;
            return Ok(Answer { redrive: Some(redrive), ..response });
        }
    };
    let outcome = pipeline.writer.apply(&records).await;
    log(&outcome, json);
    metrics::emit_batch(&outcome);
    if let Some((position, error)) = outcome.failures.into_iter().next() {
        let mut failure = DynamoDbBatchItemFailure::default();
        let place = format!("record {} cannot be named, so the whole batch fails", position + 1);
        failure.item_identifier =
            Some(event::identifier(json, position).ok_or_else(|| error.at(place))?);
        response.failures.batch_item_failures.push(failure);
    }
    Ok(response)
}

/// Merges every inbox. One target's failure does not stop the others, but it does fail the invocation.
async fn merge(pipeline: &Pipeline) -> Result<()> {
    let mut names = pipeline.retry.run(async || pipeline.schema().targets().await).await?;
    // The targets are shuffled, so that a slow one does not starve the same others in every run.
    fastrand::shuffle(&mut names);
    let (mut outcome, mut oldest) = (Ok(()), None);
    for (name, merged) in pipeline.merger.merge_each(names).await {
        match merged {
            Ok(Merged { merged, changed, oldest: since }) => {
                tracing::info!(target_table = name, merged, changed, "inbox merged");
                oldest = oldest.into_iter().chain(since).min();
            }
            Err(error) => outcome = outcome.and(Err(error.at(name))),
        }
    }
    // After a failure no metric is emitted, and the alarm treats a missing metric as a breach.
    outcome.map(|()| metrics::emit_inbox_age(oldest))
}

/// Redrives the failure bucket. Batches that still wait do not fail the invocation. If the redrive itself fails, no
/// metric is emitted, and the alarm treats that as a breach.
async fn redrive(pipeline: &Pipeline, bucket: Option<&FailureBucket>) -> Result<Redrive> {
    let bucket = bucket.ok_or_else(|| {
        Error::usage("DYNAMERGE_FAILURE_BUCKET is not set; set it to the name of the mappings' on-failure bucket")
    })?;
    let redriven = bucket.redrive(pipeline).await?;
    tracing::info!(redriven = redriven.deleted, waiting = redriven.waiting, "redrive done");
    metrics::emit_redrive(&redriven);
    Ok(Redrive { redriven: redriven.deleted, waiting: redriven.waiting })
}

/// Returns when to stop, so that there is time to cancel and to answer before Lambda's own deadline.
pub fn deadline(lambda_deadline_ms: u64) -> Deadline {
    // `cargo lambda watch` sends a duration where Lambda sends an epoch time.
    const EARLIEST_EPOCH_MS: u64 = 1_000_000_000_000;
    let now_ms = (time::now() / 1000).unsigned_abs();
    let start = if lambda_deadline_ms < EARLIEST_EPOCH_MS { 0 } else { now_ms };
    let left = Duration::from_millis(lambda_deadline_ms.saturating_sub(start));
    let margin = (left / 5).clamp(Duration::from_millis(400), Duration::from_secs(3));
    Deadline::after(left.saturating_sub(margin))
}

fn log(outcome: &Outcome, json: &str) {
    for table in &outcome.tables {
        let Counts { read, changed, stale, failed, .. } = table.counts;
        tracing::info!(table = table.table, read, changed, stale, failed, "batch done");
    }
    let mut causes = HashSet::new();
    let distinct = outcome.failures.iter().filter(|(_, error)| causes.insert(error.to_string()));
    for (position, error) in distinct.take(10) {
        let record = event::identifier(json, *position);
        tracing::error!(position = position + 1, record, "{error}");
    }
}
