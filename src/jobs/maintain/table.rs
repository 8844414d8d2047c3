//! Looks after one table: backfills it if that is due, and otherwise takes a step of its audit.

use super::{Entry, Plan};
use crate::aws::{Machine, Table};
use crate::base::deadline::Deadline;
use crate::base::error::{Kind, Result};
use crate::base::hash;
use crate::base::suggest::quote;
use crate::base::time::{self, HOUR, Micros};
use crate::jobs::audit::Auditor;
use crate::jobs::backfill::in_aws::{Job, Request};
use crate::jobs::backfill::{self, Options};
use crate::jobs::reappeared;
use crate::pipeline::{Pipeline, SourceTable};
use crate::target::Target;

pub(super) struct Keeper<'a> {
    pub pipeline: &'a Pipeline,
    pub plan: &'a Plan,
    pub name: &'a str,
    pub troubled_at: Micros,
    /// Whether the inbox has a backlog of the table, which the audit would have to merge first.
    pub is_behind: bool,
    /// After this no job is begun, since it would have too little time.
    pub last_start: Deadline,
}

#[derive(Default)]
pub struct TableReport {
    /// Changes that were taken out of the inbox.
    pub merged: u64,
    /// Those from the inbox in S3 that changed a row. The others were counted when they were appended.
    pub changed: u64,
    /// The items that the last part of a backfill loaded.
    pub backfilled: u64,
    pub audited: u64,
    pub repairs: u64,
    pub is_loading: bool,
    /// A backfill is due, and only a person can run it.
    pub needs_backfill: bool,
    pub is_failing: bool,
}

impl TableReport {
    /// Adds what holds of the table whether or not this run has looked at it.
    pub(super) fn complete(&mut self, entry: &Entry) {
        self.is_loading = entry.loading_since.is_some() || entry.looked_at == 0;
        self.is_failing |= entry.failure.is_some();
        self.needs_backfill = entry.need_of_person(time::now()).is_some();
    }
}

impl Keeper<'_> {
    pub async fn run(&self, entry: &mut Entry, report: &mut TableReport) {
        entry.looked_at = time::now();
        match self.look_after(entry, report).await {
            Ok(wait) => {
                (entry.failures, entry.failure) = (0, None);
                entry.look_at = wait.map_or(Micros::MAX, |wait| time::now() + wait);
            }
            Err(error) => {
                entry.fail(&error, time::now());
                match entry.failure {
                    Some(_) => tracing::error!("{error}"),
                    None => tracing::warn!("{error} (the next run tries again)"),
                }
            }
        }
    }

    /// Returns how long it is until something is due again, or `None` if only a signal can make it so.
    async fn look_after(
        &self,
        entry: &mut Entry,
        report: &mut TableReport,
    ) -> Result<Option<Micros>> {
        let (pipeline, mut has_worked) = (self.pipeline, false);
        // A backfill is followed by its audit, and an audit that finds damage by a backfill.
        for _ in 0..3 {
            if has_worked && self.last_start.has_passed() {
                break;
            }
            let table = pipeline.retry.deadline.limit(pipeline.describe(self.name)).await?;
            let target = self.open(&table, entry).await?;
            has_worked = true;
            if target.as_ref().is_none_or(|target| {
                target.state.floor.is_none() || target.state.status.is_backfill_due()
            }) {
                entry.loading_since.get_or_insert(time::now());
                if !self.backfill(&table, target.as_ref(), entry, report).await? {
                    return Ok(Some(if entry.obstacle.is_some() { HOUR } else { 0 }));
                }
                continue;
            }
            (entry.loading_since, entry.execution, entry.obstacle) = (None, None, None);
            if self.is_behind {
                break;
            }
            let auditor = Auditor {
                pipeline,
                table: &table,
                troubled_at: self.troubled_at,
                verifies_first_load: true,
                read_capacity: None,
            };
            let audited = auditor.run().await?;
            report.audited += audited.items;
            report.repairs += audited.repairs;
            if !audited.is_backfill_due {
                return Ok(audited.wait);
            }
            entry.loading_since = Some(time::now());
        }
        Ok(Some(0))
    }

    /// Returns the target, if it exists, once any loss of a table, a column or changes has been noted in it.
    async fn open(&self, table: &Table, entry: &mut Entry) -> Result<Option<Target>> {
        let (pipeline, registry) = (self.pipeline, &self.pipeline.registry);
        if pipeline.retry.run(async || registry.stored(&table.source).await).await?.is_none() {
            return Ok(None);
        }
        if let Some(time) = entry.lost_until
            && registry.is_covered_or_require_backfill(&table.source, time).await?
        {
            entry.lost_until = None;
        }
        Ok(Some(pipeline.reopen(&SourceTable::of_table(table)).await?.target.clone()))
    }

    /// Returns whether the backfill has ended.
    async fn backfill(
        &self,
        table: &Table,
        target: Option<&Target>,
        entry: &mut Entry,
        report: &mut TableReport,
    ) -> Result<bool> {
        let (pipeline, deadline) = (self.pipeline, self.pipeline.retry.deadline);
        // If the stream has not changed since the last backfill, neither has the table, and items that it lacks were
        // really deleted. A table that was made again under the same name may be empty by mistake.
        let allow_deletes = table
            .stream
            .as_ref()
            .zip(target)
            .is_some_and(|(stream, target)| target.state.was_loaded_under(stream.label()));
        let options = Options { allow_deletes, ..Options::default() };
        if table.bytes >> 30 >= pipeline.settings.auto_backfill_gb(self.name) {
            entry.obstacle = deadline.limit(self.export(table, options, entry)).await?;
            entry.obstacle.iter().for_each(|obstacle| tracing::error!("{obstacle}"));
            return Ok(false);
        }
        entry.obstacle = None;
        tracing::info!("backfilling table {}", table.source);
        match deadline.limit(Box::pin(backfill::from_scan(pipeline, table, options))).await {
            Ok(done) => {
                tracing::info!(read = done.counts.read, swept = done.swept, "backfill done");
                report.backfilled += done.counts.read;
                entry.loading_since = None;
                reappeared::unlisted(pipeline, self.name).await?.map_or(Ok(true), Err)
            }
            Err(error) if error.kind() == Kind::Transient && deadline.has_passed() => {
                tracing::info!("time is up; the next run goes on with the backfill");
                Ok(false)
            }
            Err(error) => Err(error),
        }
    }

    /// Has the export workers load the table. Returns why a person is needed, if that cannot be done.
    async fn export(
        &self,
        table: &Table,
        options: Options,
        entry: &mut Entry,
    ) -> Result<Option<String>> {
        let (settings, quoted) = (&self.pipeline.settings, quote(self.name));
        let Some(arn) = self.plan.machine.clone() else {
            return Ok(Some(format!(
                "a backfill is due, and the table has {} GB or more (`auto_backfill_gb`); run `dynamerge backfill {quoted}`, raise that limit, or deploy a stack written with --with-backfill",
                settings.auto_backfill_gb(self.name)
            )));
        };
        let (pipeline, machine) = (self.pipeline, Machine::new(&settings.aws, arn).await);
        // Starting an execution again with the same input says whether it is still running.
        let is_running = async |(name, input): &(String, String)| {
            pipeline.retry.run(async || machine.start(name, input).await).await
        };
        if let Some(execution) = &entry.execution
            && is_running(execution).await?
        {
            return Ok(None);
        }
        let opened = pipeline.reopen(&backfill::sampled(pipeline, table, options).await?).await?;
        let state = &opened.target.state;
        let damaged_at = state.status.backfill_due.and_then(|due| due.damaged_at);
        if damaged_at >= Some(table.stamp()?.time()) {
            tracing::info!(
                "the export waits for a later run, since a backfill cannot correct changes of the last five minutes"
            );
            return Ok(None);
        }
        // An export is billed, so each need for one has a name of its own, which can be started only once.
        let need = format!("{} {:?} {}", state.status.generation, state.floor, self.name);
        let name = Job::name(self.name, &hash::short(&need, 32));
        let request = Request { table: self.name.to_owned(), from_export: None, options };
        let execution = (name.clone(), Job::input(&name, request, String::new()));
        if entry.execution.as_ref().is_none_or(|(ended, _)| *ended != name)
            && is_running(&execution).await?
        {
            tracing::info!("the export workers load the table, in the execution {name}");
            entry.execution = Some(execution);
            return Ok(None);
        }
        Ok(Some(format!(
            "the export workers have ended, and a backfill is still due; run `dynamerge backfill {quoted} --in-aws STACK`, which says why"
        )))
    }
}
