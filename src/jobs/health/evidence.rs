//! Gathers what DynamoDB, Lambda, the function's notes and the destination say about one table.

use std::time::Duration;

use super::unapplied::Search;
use super::{Evidence, Reader};
use crate::aws::{Function, Mapping, Table};
use crate::base::deadline::Deadline;
use crate::base::error::{Error, Result};
use crate::base::time::{self, HOUR, MINUTE, Micros, SECOND};
use crate::destination::Address;
use crate::jobs::backfill::scan_saved_at;
use crate::jobs::follow::Heartbeat;
use crate::jobs::inbox::Backlog;
use crate::jobs::maintain::{Ledger, Signal, Signals};
use crate::pipeline::Pipeline;
use crate::target::Target;

/// Someone who can reach only the warehouse must not wait long for the rest.
const AWS_TIME_LIMIT: Duration = Duration::from_secs(10);
/// A target with a change this recent is being written to, so the stream need not be read.
const FRESH: Micros = 30 * SECOND;
/// A scan saves its progress every few seconds, but a function's may pause until the next scheduled run.
const SCAN_PAUSE: Micros = 10 * MINUTE;
/// A signal is sent every minute for as long as its cause lasts.
const SIGNAL_LIFE: Micros = 3 * MINUTE;

/// What has been read of a target.
pub struct Seen<'a> {
    pub target: &'a Target,
    pub newest: Option<Micros>,
    pub waiting: Backlog,
    /// Whether the target has no row and no tombstone.
    pub is_blank: bool,
}

pub struct Examiner<'a> {
    pub pipeline: &'a Pipeline,
    pub table: &'a str,
    pub seen: Option<Seen<'a>>,
}

impl Examiner<'_> {
    /// Fails only if the destination does. What AWS does not tell is left unknown.
    pub async fn evidence(&self) -> Result<Evidence> {
        let (pipeline, settings) = (self.pipeline, &self.pipeline.settings);
        let described = settings.aws.describe_within(self.table, AWS_TIME_LIMIT.as_secs()).await;
        let now = described.as_ref().map_or_else(|_| time::now(), Table::clock);
        let mut evidence =
            Evidence { now, incomplete: Some("it has no target yet"), ..Evidence::default() };
        if let Some(Seen { target, waiting, .. }) = &self.seen {
            let status = &target.state.status;
            evidence.has_target = true;
            evidence.incomplete = match (target.state.floor, status.is_backfill_due()) {
                (_, true) => Some("a backfill is due"),
                (None, _) => Some("it has never been backfilled"),
                _ => None,
            };
            if evidence.incomplete.is_some() {
                evidence.is_scanning =
                    scan_saved_at(pipeline, target).await?.is_some_and(|at| now - at < SCAN_PAUSE);
            }
            evidence.follower = Heartbeat::read(pipeline, target).await?;
            let merge_every = settings.merge_every().length();
            evidence.inbox_lag = waiting.span.map(|(since, _)| (now - since, merge_every));
            evidence.rejected = waiting.rejected;
        }
        match described {
            Ok(table) => {
                // Only `where` or a delete can take a loaded item's row, and a delete leaves a tombstone.
                evidence.is_emptied = self.seen.as_ref().is_some_and(|seen| {
                    let state = &seen.target.state;
                    seen.is_blank
                        && seen.waiting.changes == 0
                        && table.items > 0
                        && state.policy.filter.is_empty()
                });
                let asked = Deadline::after(2 * AWS_TIME_LIMIT)
                    .limit(self.ask_aws(&table, &mut evidence))
                    .await;
                evidence.unasked = asked.err().map(|error| error.to_string());
            }
            Err(error) if is_not_found(&error) => {
                evidence.source_problem =
                    Some("DynamoDB has no such table in this account and region".to_owned());
            }
            Err(error) => evidence.unasked = Some(error.to_string()),
        }
        Ok(evidence)
    }

    async fn ask_aws(&self, table: &Table, evidence: &mut Evidence) -> Result<()> {
        if let Some(seen) =
            self.seen.as_ref().filter(|seen| !seen.target.state.source.matches(&table.source))
        {
            evidence.source_problem = Some(format!(
                "its target holds table {}, and not the one of this account and region; check --region and --profile",
                seen.target.state.source
            ));
            return Ok(());
        }
        if evidence
            .follower
            .as_ref()
            .is_some_and(|beat| beat.is_alive(evidence.now) && !beat.is_rare())
        {
            return Ok(());
        }
        let arns = table.stream_arns().await;
        if arns.is_empty() {
            evidence.source_problem = Some(
                "the table has no stream; `dynamerge doctor TABLE` shows how to enable one"
                    .to_owned(),
            );
            return Ok(());
        }
        let mut mappings = Vec::new();
        let mut listed = Ok(());
        for arn in &arns {
            listed = listed.and(table.aws.mappings(arn).await.map(|found| mappings.extend(found)));
        }
        mappings.retain(|(_, function)| self.may_write_here(function));
        mappings.sort_by_key(|(mapping, _)| halted(mapping).is_some());
        let reader = match mappings.first() {
            Some((mapping, function)) => Some(self.reader(mapping, function, evidence.now).await),
            None => None,
        };
        let minutes = mappings.first().and_then(|(_, function)| function.merge_every_minutes());
        if let Some(((_, usual), minutes)) = evidence.inbox_lag.as_mut().zip(minutes) {
            *usual = Micros::from(minutes) * MINUTE;
        }
        let is_troubled =
            reader.as_ref().is_some_and(|reader| reader.has_failed_batches || reader.is_lagging);
        evidence.function = reader;
        evidence.stream_lag = self.stream_lag(table, is_troubled).await;
        listed
    }

    /// One server may have several addresses, so a function with another host counts if the target exists. Should it
    /// write elsewhere, the target falls behind the stream.
    fn may_write_here(&self, function: &Function) -> bool {
        let (theirs, ours) = (
            function.destination().map(Address::parse),
            Address::parse(&self.pipeline.settings.url),
        );
        match (theirs, ours) {
            (Some(Ok(theirs)), Ok(ours)) => {
                theirs.is_same_place(&ours)
                    || (self.seen.is_some() && theirs.may_be_same_place(&ours))
            }
            (Some(_), _) => false,
            (None, _) => self.seen.is_some(),
        }
    }

    async fn stream_lag(&self, table: &Table, is_troubled: bool) -> Option<Micros> {
        let Seen { target, newest, waiting, .. } = self.seen.as_ref()?;
        if let Some(age) =
            newest.map(|newest| table.now - newest).filter(|age| *age < FRESH && !is_troubled)
        {
            return Some(age);
        }
        // A backfill has read every change from before it began.
        let applied_until =
            (*newest).max(target.state.snapshot_time()).max(waiting.span.map(|(_, last)| last));
        let search = Search {
            table,
            stream: table.stream.as_ref()?,
            policy: &target.state.policy,
            applied_until: applied_until.unwrap_or(0),
        };
        search.lag().await.inspect_err(|error| self.warn("the stream", error)).ok()?
    }

    async fn reader(&self, mapping: &Mapping, function: &Function, now: Micros) -> Reader {
        let problem =
            mapping.last_processing_result().filter(|result| result.starts_with("PROBLEM"));
        let failure = problem
            .map(|problem| format!("Lambda reports {problem:?}; the function's log says why"));
        let mut reader = Reader { halted: halted(mapping), failure, ..Reader::default() };
        let Some(bucket) = function.variable("DYNAMERGE_FAILURE_BUCKET") else { return reader };
        let bucket = self.pipeline.settings.aws.bucket(bucket);
        let notes =
            async { Ok((Ledger::read(&bucket).await?, Signals::read(&bucket).await?)) }.await;
        let Ok((ledger, signals)) =
            notes.inspect_err(|error| self.warn("the function's notes", error))
        else {
            return reader;
        };
        let is_current =
            |signal| signals.sent_at(signal, self.table).is_some_and(|at| now - at < SIGNAL_LIFE);
        let entry = ledger.tables.get(self.table);
        let is_new =
            mapping.last_modified.is_none_or(|at| now - at.secs().saturating_mul(SECOND) < HOUR);
        // A stack that is deployed with a new table learns of it at its next run.
        reader.backfills = Some(ledger.ran_at.map_or(is_new, |_| entry.is_some() || is_new));
        reader.is_lagging = is_current(Signal::Lagging);
        reader.has_failed_batches = is_current(Signal::Failing);
        let silence = ledger.ran_at.map(|ran_at| now - ran_at).filter(|silence| *silence > HOUR);
        let silence = silence.map(|silence| format!("the function's schedule has not run for {}; check its rule, and the function's concurrency", time::to_length(silence)));
        // The function learns only at its next try that a person has run the backfill.
        let is_loaded = self.seen.as_ref().is_some_and(|seen| {
            seen.target.state.floor.is_some() && !seen.target.state.status.is_backfill_due()
        });
        let current = entry.filter(|entry| !is_loaded || entry.loading_since.is_none());
        let upkeep = silence
            .or(current.and_then(|entry| entry.need_of_person(now).or(entry.failure.clone())));
        let stuck = entry.filter(|entry| entry.is_stuck).map(|_| {
            format!(
                "changes wait in the failure bucket {}; the function's log says why",
                bucket.name
            )
        });
        let unmerged = ledger
            .undrained
            .get(self.table)
            .filter(|_| self.seen.as_ref().is_none_or(|seen| seen.waiting.changes > 0));
        let unmerged = unmerged.and_then(|undrained| undrained.failure.clone());
        reader.failure = upkeep.or(unmerged).or(stuck).or(reader.failure);
        reader
    }

    fn warn(&self, what: &str, error: &Error) {
        self.pipeline.warnings.once(format!(
            "the health shown may be incomplete, since it is judged without {what}: {error}"
        ));
    }
}

fn halted(mapping: &Mapping) -> Option<String> {
    mapping
        .state()
        .filter(|state| ["Disabled", "Disabling", "Deleting"].contains(state))
        .map(str::to_lowercase)
}

fn is_not_found(error: &Error) -> bool {
    error.to_string().contains("ResourceNotFoundException")
}
