//! The scheduled work that keeps a deployment right with no person: redrive and merge, then backfill, then audit.
//!
//! Each part is safe to repeat, to cut off, and to run twice at once. A run in which nothing is due reads only S3.

mod ledger;
mod merges;
mod plan;
mod signals;
mod table;

use std::collections::BTreeMap;
use std::time::Duration;

use ledger::Undrained;
pub use ledger::{Entry, Ledger};
pub use plan::{Plan, TABLES_FILE};
use signals::NEARLY_EXPIRED;
pub use signals::{Sender, Signal, Signals};
pub use table::TableReport;

use super::redrive::{FailureBucket, Redriven};
use crate::base::deadline::Deadline;
use crate::base::error::Result;
use crate::base::retry::Retry;
use crate::base::scope;
use crate::base::time::{self, Micros};
use crate::pipeline::Pipeline;

/// A run ends before the schedule starts the next, whatever the function's timeout.
const LONGEST_RUN: Duration = Duration::from_secs(280);
/// A table that keeps failing is soon left for the next run, since others are waiting.
const PATIENCE: Duration = Duration::from_secs(10);

pub struct Maintainer<'a> {
    pub pipeline: &'a Pipeline,
    pub plan: &'a Plan,
    /// Without a bucket nothing is remembered, so every run asks the warehouse what is due.
    pub bucket: Option<&'a FailureBucket>,
}

#[derive(Default)]
pub struct Report {
    /// `None` if there is no redrive, or if it failed.
    pub redriven: Option<Redriven>,
    /// How long the oldest change in an inbox has waited.
    pub inbox_age: Micros,
    pub is_inbox_unreadable: bool,
    pub tables: BTreeMap<String, TableReport>,
}

impl Maintainer<'_> {
    pub async fn run(&self) -> Report {
        let (began, left) = (time::now(), self.pipeline.retry.deadline.remaining());
        let whole = Deadline::after(left.map_or(LONGEST_RUN, |left| left.min(LONGEST_RUN)));
        let (work, last_start) = (whole.share(0.95), whole.share(0.6));
        let notes = self.read_notes(whole.share(0.1)).await;
        let is_remembered = notes.is_some();
        let (mut ledger, signals) = notes.unwrap_or_default();
        self.update(&mut ledger, &signals, began);

        let mut report = Report {
            redriven: self.redrive(work.share(0.3), &mut ledger).await,
            ..Report::default()
        };
        self.merge_tables(&self.until(work.share(0.5)), &mut ledger, &signals, &mut report).await;
        Box::pin(self.merge_objects(&self.until(work.share(0.8)), &mut ledger, &mut report)).await;
        // The table that has waited longest goes first, so a long backfill gets only the time that the others leave.
        let mut entries: Vec<_> = ledger.tables.iter_mut().collect();
        fastrand::shuffle(&mut entries);
        entries.sort_by_key(|(_, entry)| entry.looked_at);
        let mut is_first = true;
        for (name, entry) in entries {
            let of_table = report.tables.entry(name.clone()).or_default();
            if entry.look_at <= began && (std::mem::take(&mut is_first) || !last_start.has_passed())
            {
                let troubles =
                    [Signal::Failing, Signal::Lagging].map(|signal| signals.sent_at(signal, name));
                let troubled_at = troubles.into_iter().flatten().max().unwrap_or(0);
                let pipeline = &self.until(work);
                let is_behind = ledger.undrained.get(name).is_some_and(|left| left.is_behind);
                let keeper = table::Keeper {
                    pipeline,
                    plan: self.plan,
                    name,
                    troubled_at,
                    is_behind,
                    last_start,
                };
                scope::about(name, Box::pin(keeper.run(entry, of_table))).await;
            }
            of_table.complete(entry);
        }
        if let Some(bucket) = self.bucket.filter(|_| is_remembered)
            && let Err(error) = whole.limit(ledger.write(&bucket.store)).await
        {
            tracing::error!(
                "{error}; this run's notes were not saved, so the next run has to ask the warehouse what is due"
            );
        }
        report
    }

    async fn read_notes(&self, deadline: Deadline) -> Option<(Ledger, Signals)> {
        let store = &self.bucket?.store;
        let read = async { Ok((Ledger::read(store).await?, Signals::read(store).await?)) };
        let notes: Result<_> = deadline.limit(read).await;
        notes
            .inspect_err(|error| {
                tracing::error!(
                    "the failure bucket {}: {error}; without its notes, this run asks the warehouse what is due", store.name
                )
            })
            .ok()
    }

    /// Brings the ledger in line with the deployment, and with what has happened since the last run.
    fn update(&self, ledger: &mut Ledger, signals: &Signals, now: Micros) {
        let settings = &self.pipeline.settings;
        let deployment = crate::base::hash::sha256_hex(format!(
            "{:?}",
            (&settings.url, &settings.project, &settings.config)
        ));
        let is_redeployed =
            std::mem::replace(&mut ledger.deployment, deployment.clone()) != deployment;
        let ran_at = ledger.ran_at.replace(now);
        // A function that did not run for a day read no stream either.
        let was_down = ran_at.is_some_and(|ran_at| now - ran_at > NEARLY_EXPIRED);
        if is_redeployed {
            (ledger.merged_at, ledger.drained_at) = (None, None);
            ledger.undrained.clear();
        }
        ledger.tables.retain(|name, _| self.plan.tables.contains(name));
        for name in &self.plan.tables {
            let entry = ledger.tables.entry(name.clone()).or_default();
            let overtaken_at =
                signals.until(Signal::NearlyExpired, name).filter(|until| Some(*until) > ran_at);
            let lost_until =
                overtaken_at.max(was_down.then_some(now)).map(|time| time - NEARLY_EXPIRED);
            entry.lost_until = entry.lost_until.max(lost_until);
            let is_signalled = lost_until.is_some()
                || signals.until(Signal::BackfillDue, name) > Some(entry.looked_at);
            if is_redeployed {
                entry.look_at = 0;
            } else if is_signalled {
                entry.hasten();
            }
        }
    }

    async fn redrive(&self, deadline: Deadline, ledger: &mut Ledger) -> Option<Redriven> {
        let Some(bucket) = self.bucket.filter(|_| self.plan.redrives) else {
            return Some(Redriven::default());
        };
        let redriven = bucket.redrive(&self.pipeline.until(deadline)).await;
        let mut redriven =
            redriven.inspect_err(|error| tracing::error!("the redrive failed: {error}")).ok()?;
        for (name, entry) in &mut ledger.tables {
            entry.is_stuck = redriven.stuck.contains(name);
            if redriven.due.contains(name) {
                entry.hasten();
            }
        }
        // A gap waits for a backfill, which needs no person if it is of one of these tables.
        let are_ours = redriven.due.iter().all(|name| self.plan.tables.contains(name));
        redriven.waiting -= if are_ours { redriven.gaps } else { 0 };
        ledger.merged_at = ledger.merged_at.filter(|_| redriven.appended == 0);
        Some(redriven)
    }

    fn until(&self, deadline: Deadline) -> Pipeline {
        self.pipeline.with_retry(Retry {
            deadline,
            patience: Some(PATIENCE),
            ..self.pipeline.retry.clone()
        })
    }
}
