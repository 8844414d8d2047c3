//! Starts a job on the stack's state machine, or rejoins one, and waits for it to end.

use std::collections::HashSet;
use std::time::Duration;

use serde_json::Value;

use super::mailbox::{Mailbox, Topic};
use super::{Job, Request};
use crate::aws::{Execution, Machine, Table};
use crate::base::error::{Error, Result};
use crate::base::retry::Retry;
use crate::base::{hash, progress, time};
use crate::jobs::estimate::prices;

const LONGEST_PAUSE: Duration = Duration::from_secs(10);
const WAITING: &str = "waiting for the export";

pub struct Watcher<'a> {
    retry: &'a Retry,
    machine: Machine,
    mailbox: Mailbox,
    request: Request,
}

/// The job of an earlier command that exited without reporting the result.
pub enum EarlierRun {
    Nothing,
    /// The job with this id is still running.
    Running(String),
    /// The load with this id succeeded. A user who comes back late must not pay for a second export.
    Succeeded(String),
}

/// Costs in dollars, at the list prices of us-east-1.
pub struct Cost {
    pub export: f64,
    pub scan: f64,
}

impl Cost {
    pub fn of(bytes: u64) -> Self {
        let bytes = bytes as f64;
        Self {
            export: bytes / f64::from(1 << 30) * prices::DYNAMODB_EXPORT_GB,
            scan: bytes / 4096.0 * prices::DYNAMODB_READ_UNIT,
        }
    }
}

impl<'a> Watcher<'a> {
    pub async fn new(
        retry: &'a Retry,
        stack: &str,
        table: &Table,
        request: Request,
    ) -> Result<Self> {
        let machine = Machine::beside(table, &format!("{stack}-backfill")).await;
        let definition = retry.run(async || machine.definition().await).await?;
        let definition: Value =
            serde_json::from_str(&definition.unwrap_or_default()).unwrap_or_default();
        let parameters = &definition["States"]["Prepare"]["Parameters"]["backfill"];
        let bucket = parameters["bucket"].as_str();
        let bucket = bucket.ok_or_else(|| {
            Error::usage(format!(
                "the table's account and region have no stack {stack} that can backfill; check its name, \
                 or write it with `dynamerge stack --with-backfill` and deploy it"
            ))
        })?;
        let tables = parameters["tables"].as_array();
        if !tables.is_some_and(|tables| tables.contains(&request.table.as_str().into())) {
            return Err(Error::usage(format!(
                "the stack {stack} does not load table {:?}; run `dynamerge stack` with all of its tables and this one, and deploy it",
                request.table
            )));
        }
        Ok(Self { retry, machine, mailbox: Mailbox(table.aws.bucket(bucket)), request })
    }

    pub async fn left(&self) -> Result<EarlierRun> {
        let id =
            self.retry.run(async || self.mailbox.unreported(&self.request.table).await).await?;
        let Some(id) = id else { return Ok(EarlierRun::Nothing) };
        let Some(execution) = self.execution(&id).await? else { return Ok(EarlierRun::Nothing) };
        let mut theirs = job_in(&execution.input).request;
        let restarts = self.request.options.restart && !theirs.options.restart;
        theirs.options.restart = self.request.options.restart;
        match (execution.ended_at, execution.output) {
            (None, _) if restarts || theirs != self.request => Err(Error::usage(format!(
                "a backfill of this table is under way, with other flags; give the same to rejoin it, \
                 or stop it with `{} stepfunctions stop-execution --execution-arn {}`",
                self.mailbox.0.aws.cli(),
                execution.arn
            ))),
            (None, _) => {
                tracing::info!("rejoining {}", execution.arn);
                Ok(EarlierRun::Running(id))
            }
            (Some(at), Some(output)) if !restarts && theirs == self.request => {
                tracing::info!(
                    "the backfill that you left running succeeded at {}; checking that the target still has it",
                    time::to_iso(at)
                );
                Ok(EarlierRun::Succeeded(job_in(&output).load))
            }
            _ => Ok(EarlierRun::Nothing),
        }
    }

    pub async fn start(&self, left: EarlierRun) -> Result<String> {
        let table = &self.request.table;
        let id = Job::name(table, &hash::random_id());
        let confirms = if let EarlierRun::Succeeded(load) = left { load } else { String::new() };
        let input = Job::input(&id, self.request.clone(), confirms);
        let start = async || {
            self.mailbox.set_unreported(table, Some(&id)).await?;
            self.machine.start(&id, &input).await
        };
        self.retry.run(start).await?;
        tracing::info!("started {id}; it goes on if you leave, and the same command rejoins it");
        Ok(id)
    }

    pub async fn wait(&self, id: &str) -> Result<Job> {
        let (retry, mailbox) = (self.retry, &self.mailbox);
        let mut bar = progress::bar(WAITING, 0);
        let (mut seen, mut pause) = (HashSet::new(), LONGEST_PAUSE / 50);
        let execution = loop {
            let execution = self.execution(id).await?;
            let warnings = async || mailbox.read(id, Topic::Warning, &mut seen).await;
            for warning in retry.run(warnings).await? {
                tracing::warn!("{warning}");
            }
            match execution {
                Some(execution) if execution.ended_at.is_some() => break execution,
                // Errors are ignored here, since the progress bar is not worth failing for.
                Some(execution) => {
                    let progress = self.machine.map_progress(&execution).await;
                    if let Ok(Some((done, files @ 1..))) = progress {
                        if bar.length() != Some(files) {
                            bar = progress::bar("loading files", files);
                        }
                        bar.set_position(done);
                    }
                }
                // Step Functions may not list a new execution at once.
                None => {}
            }
            bar.tick();
            tokio::time::sleep(pause).await;
            pause = (pause * 5 / 4).min(LONGEST_PAUSE);
        };
        drop(bar);
        let failures = match execution.output {
            Some(_) => Vec::new(),
            None => retry.run(async || mailbox.read(id, Topic::Failure, &mut seen).await).await?,
        };
        retry.run(async || mailbox.set_unreported(&self.request.table, None).await).await?;
        failures.iter().for_each(|failure| tracing::error!("{failure}"));
        execution.output.as_deref().map(job_in).ok_or_else(|| {
            Error::fatal(format!(
                "{} ended as {}; the next run keeps any export that it made and any files that it loaded, unless it has --restart",
                execution.arn, execution.status
            ))
        })
    }

    async fn execution(&self, id: &str) -> Result<Option<Execution>> {
        self.retry.run(async || self.machine.execution(id).await).await
    }
}

/// Parses the job out of an execution's input or output.
fn job_in(json: &str) -> Job {
    let mut state: Value = serde_json::from_str(json).unwrap_or_default();
    state.get_mut("job").and_then(|job| serde_json::from_value(job.take()).ok()).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_terabyte_costs_what_the_price_list_says() {
        let Cost { export, scan } = Cost::of(1 << 40);
        assert_eq!((export.round(), scan.round()), (102.0, 34.0));
    }
}
