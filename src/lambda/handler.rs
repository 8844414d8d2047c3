//! Handles one invocation.
//!
//! The mapping must have `ReportBatchItemFailures`. Without it Lambda takes a reported failure for
//! a success, and the record is lost.

use std::cell::Cell;
use std::collections::{BTreeSet, HashSet};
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
use crate::jobs::inbox::{self, Attempt};
use crate::jobs::maintain::{Maintainer, Plan, Sender, TableReport};
use crate::jobs::redrive::FailureBucket;
use crate::pipeline::{Counts, Merged, Outcome, Pipeline};
use crate::source::stream::event::{self, Event};

/// How long signals may delay a batch's answer, and how far past the deadline.
const SIGNAL_TIME: Duration = Duration::from_secs(2);
const SIGNAL_GRACE: Duration = Duration::from_millis(300);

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
    #[serde(flatten)]
    maintained: Option<Maintained>,
}

#[derive(Serialize)]
struct Maintained {
    #[serde(flatten)]
    redrive: Option<Redrive>,
    merged: u64,
    backfilled: u64,
    audited: u64,
    repaired: u64,
    loading: Vec<String>,
    failing: Vec<String>,
}

#[derive(Serialize)]
struct Redrive {
    redriven: u64,
    waiting: u64,
}

/// What the function keeps from one invocation to the next, besides its pipeline.
pub struct Function<'a> {
    pub bucket: Option<FailureBucket>,
    pub plan: Plan,
    pub signals: Sender,
    /// Whether this process has merged the inbox tables, which get no more appends once there is an inbox in S3.
    pub has_merged_tables: Cell<bool>,
    pub suggestions: &'a Suggestions,
}

pub async fn handle(pipeline: &Pipeline, function: &Function<'_>, json: &str) -> Result<Answer> {
    let (bucket, suggestions) = (function.bucket.as_ref(), function.suggestions);
    let mut response = Answer::default();
    let records = match event::read(json)? {
        Event::Records(records, has_window) => {
            response.state = has_window.then(Map::new);
            records
        }
        Event::Merge => return Box::pin(merge(pipeline, function)).await.map(|()| response),
        Event::Backfill(call) => {
            let job = Box::pin(in_aws::work(pipeline, suggestions, &call)).await?;
            return Ok(Answer { job: Some(job), ..response });
        }
        Event::Maintain(tables) => {
            let plan = function.plan.with_tables(tables.iter().map(String::as_str))?;
            let maintained = Box::pin(maintain(pipeline, &plan, bucket)).await;
            return Ok(Answer { maintained: Some(maintained), ..response });
        }
        Event::Redrive => {
            let redrive = Box::pin(redrive(pipeline, bucket)).await?;
            return Ok(Answer { redrive: Some(redrive), ..response });
        }
    };
    let outcome = inbox::take_batch(pipeline, json, &records).await;
    log(&outcome, json);
    let mut maintained = BTreeSet::new();
    if let Some(bucket) = bucket {
        // A batch that ran out of time has the most to tell, and Lambda's own deadline is a little later.
        let left = pipeline.retry.deadline.later_by(SIGNAL_GRACE).remaining();
        let deadline = Deadline::after(left.map_or(SIGNAL_TIME, |left| left.min(SIGNAL_TIME)));
        match deadline.limit(function.signals.send(&bucket.store, &outcome.tables)).await {
            Ok(tables) => maintained = tables,
            Err(error) => pipeline.warnings.once(format!("a note for the next scheduled run could not be saved in the failure bucket, so that run's work may be late: {error}")),
        }
    }
    metrics::emit_batch(&outcome, |table| {
        function.plan.tables.contains(table) || maintained.contains(table)
    });
    if let Some((position, error)) = outcome.failures.into_iter().next() {
        let mut failure = DynamoDbBatchItemFailure::default();
        let place = format!(
            "record {} has no identifier to report, so the whole batch fails",
            position + 1
        );
        failure.item_identifier =
            Some(event::identifier(json, position).ok_or_else(|| error.at(place))?);
        response.failures.batch_item_failures.push(failure);
    }
    Ok(response)
}

/// Does what is due. A table's failure does not fail the invocation: it is logged, and counted in a metric.
async fn maintain(pipeline: &Pipeline, plan: &Plan, bucket: Option<&FailureBucket>) -> Maintained {
    if plan.tables.is_empty() {
        pipeline
            .warnings
            .once("no table is backfilled or audited; name them in DYNAMERGE_TABLES".to_owned());
    }
    if bucket.is_none() {
        pipeline.warnings.once(
            "DYNAMERGE_FAILURE_BUCKET is not set, so nothing is remembered, and every run wakes the warehouse to see what is due".to_owned(),
        );
    }
    let report = Maintainer { pipeline, plan, bucket }.run().await;
    metrics::emit_maintenance(&report);
    let sum = |count: fn(&TableReport) -> u64| report.tables.values().map(count).sum();
    let names = |is: fn(&TableReport) -> bool| {
        report.tables.iter().filter(|(_, table)| is(table)).map(|(name, _)| name.clone()).collect()
    };
    Maintained {
        redrive: report
            .redriven
            .as_ref()
            .map(|redriven| Redrive { redriven: redriven.deleted, waiting: redriven.waiting }),
        merged: sum(|table| table.merged),
        backfilled: sum(|table| table.backfilled),
        audited: sum(|table| table.audited),
        repaired: sum(|table| table.repairs),
        loading: names(|table| table.is_loading),
        failing: names(|table| table.is_failing || table.needs_backfill),
    }
}

/// Merges every inbox. One target's failure does not stop the others, but it does fail the invocation.
async fn merge(pipeline: &Pipeline, function: &Function<'_>) -> Result<()> {
    let (settings, retry) = (&pipeline.settings, &pipeline.retry);
    let (mut outcome, mut oldest) = (Ok(()), None);
    if let Some(inbox) = &settings.inbox {
        let tables = retry.run(async || retry.deadline.limit(inbox.tables()).await).await?;
        let tables = tables.into_iter().map(|table| (table, Attempt::USUAL)).collect();
        for drained in inbox::merge(pipeline, inbox, tables).await {
            drained.log();
            metrics::emit_merge(&drained);
            oldest = oldest.into_iter().chain(drained.oldest).min();
            outcome =
                outcome.and(drained.error.map_or(Ok(()), |error| Err(error.at(drained.table))));
        }
    }
    let has_leftovers = settings.may_use_inbox_table() && !function.has_merged_tables.get();
    let mut names = match settings.inbox.is_none() || has_leftovers {
        true => retry.run(async || pipeline.schema().targets().await).await?,
        false => Vec::new(),
    };
    // The targets are shuffled, so that a slow one does not starve the same others in every run.
    fastrand::shuffle(&mut names);
    for (name, merged) in pipeline.merger.merge_each(names).await {
        match merged {
            Ok(Merged { merged: 0, .. }) if settings.inbox.is_some() => {}
            Ok(Merged { merged, changed, oldest: since }) => {
                tracing::info!(target_table = name, merged, changed, "inbox merged");
                oldest = oldest.into_iter().chain(since).min();
            }
            Err(error) => outcome = outcome.and(Err(error.at(name))),
        }
    }
    function.has_merged_tables.set(function.has_merged_tables.get() || outcome.is_ok());
    metrics::emit_inbox_age(oldest);
    outcome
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
        let Counts { read, changed, stale, failed, deferred, .. } = table.counts;
        let deferred = Some(deferred).filter(|deferred| *deferred > 0);
        tracing::info!(table = table.table, read, changed, stale, failed, deferred, "batch done");
    }
    let mut causes = HashSet::new();
    let distinct = outcome.failures.iter().filter(|(_, error)| causes.insert(error.to_string()));
    for (position, error) in distinct.take(10) {
        let record = event::identifier(json, *position);
        tracing::error!(position = position + 1, record, "{error}");
    }
}
