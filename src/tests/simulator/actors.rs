//! The simulated actors: the application, the Lambda functions, and the operators who run commands meanwhile.

use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::sleep;

use super::connection::Process;
use super::{Carrier, Simulation, When};
use crate::aws::Table;
use crate::base::deadline::Deadline;
use crate::base::error::{Error, Result};
use crate::base::time;
use crate::change::SNAPSHOT_MARGIN;
use crate::destination::sql::Script;
use crate::jobs::backfill;
use crate::jobs::backfill::Options;
use crate::jobs::inbox;
use crate::jobs::migrate::Migrator;
use crate::jobs::verify::Verifier;
use crate::pipeline::Pipeline;
use crate::source::table::TableReader;
use crate::target::{Target, names};
use crate::tests::bed::{Writer, on_engine};
use crate::tests::iceberg::scripted;

/// `migrate` switches between these two policies. To `STRICT` it removes a value, and to `LAX` it needs a backfill.
const LAX: &str = "exclude = ['ssn']";
const STRICT: &str = "exclude = ['ssn', 'pay.card']";
const FILTER: &str = "where = { kind = { not = 'test' } }";
const WHOLE_KEY: &str = "hash = ['id']";
const KEY_PARTS: &str = "hash_parts.id = ['a${rest}', 'c${rest}']";
const RENAME: &str = "columns.v = { type = 'text', name = 'w' }";

const JOBS: [&str; 13] = [
    "backfill", "verify", "merge", "migrate", "migrate", "redrive", "redrive", "erase", "erase",
    "prune", "drop", "maintain", "maintain",
];
/// An audit takes a step every few seconds.
const AUDIT: &str = "audit_every = '1m'";

impl Simulation {
    pub(super) async fn application(&self) {
        for _ in 0..10 {
            // Most pauses are short, to make bursts. Some are long enough for a floor to matter.
            let pause = [1, 1, 3, 20, 60, 400][self.world().random.usize(..6)];
            sleep(self.up_to(pause)).await;
            if self.one_in(6) {
                self.world().source.split();
            }
            self.change_an_item();
            if self.one_in(30) && self.world().source.carrier == Carrier::Streams {
                self.world().source.stop_stream();
                self.change_an_item();
                sleep(Duration::from_secs(2) + self.up_to(60)).await;
                self.trace("table", "that change was in no stream, and a new one begins");
                let mut world = self.world();
                world.source.start_new_stream();
                (world.owes_backfill, world.keeps_exactly, world.has_whole_past) =
                    (true, false, false);
            }
        }
    }

    fn change_an_item(&self) {
        let is_tied = self.world().source.can_tie() && self.one_in(3);
        for is_second in [false, true].into_iter().take(1 + usize::from(is_tied)) {
            let event = {
                let world = &mut *self.world();
                world.source.change(&mut world.random, is_second)
            };
            self.trace("table", event);
        }
    }

    pub(super) async fn function(&self, name: &'static str) {
        let mut warm = None;
        while self.world().fault_odds.is_some() || !self.world().source.is_read() {
            sleep(self.up_to(10)).await;
            let polled = {
                let world = &mut *self.world();
                world.source.poll(&mut world.random)
            };
            let Some((shard, batch)) = polled else { continue };
            let process = warm.take().filter(|_| !self.one_in(8)).unwrap_or_else(|| {
                self.start(
                    name,
                    &format!(
                        "inbox = {}\n{}",
                        self.one_in(3) != self.has_s3_inbox,
                        self.section(self.is_strict())
                    ),
                    true,
                )
            });
            let pipeline = process.writer.pipeline.until(Deadline::after(Duration::from_secs(25)));
            let invocation = Writer { pipeline, table: self.bed.table.clone() };
            let outcome = process.run(invocation.take(&batch)).await;
            let failure = outcome.as_ref().map(|outcome| outcome.failures.first());
            let committed =
                failure.map_or(0, |failure| failure.map_or(batch.len(), |(position, _)| *position));
            self.trace(
                name,
                format!("{committed} of {} records of shard {shard} are acknowledged", batch.len()),
            );
            // A function whose configuration is refused is replaced, as if it had been redeployed.
            let survives =
                failure.is_some_and(|failure| !failure.is_some_and(|(_, error)| error.is_usage()));
            warm = survives.then_some(process);
            let mut world = self.world();
            let is_too_old = failure.flatten().is_some_and(|(_, error)| is_below_horizon(error));
            let may_give_up = world.fault_odds.is_some() || is_too_old;
            world.source.checkpoint(shard, committed, batch.len(), may_give_up);
        }
    }

    /// Runs a random choice of jobs at random times. Each may fail or be killed, and must leave nothing harmful.
    pub(super) async fn operators(&self) {
        let jobs = JOBS
            .into_iter()
            .filter(|job| self.one_in(if ["drop", "prune"].contains(job) { 6 } else { 3 }))
            .chain(["drain"; 2].into_iter().filter(|_| self.has_s3_inbox));
        let run = async |job: &'static str| {
            sleep(self.up_to(700)).await;
            let section = self.section(self.is_strict() != (job == "migrate"));
            let process = self.start(job, &section, ["maintain", "drain"].contains(&job));
            self.trace(job, "starts");
            // The source keeps changing during the job, since a job with no concurrent writer tests little.
            let traffic = async {
                for _ in 0..4 {
                    sleep(self.up_to(25)).await;
                    self.change_an_item();
                }
            };
            let (outcome, ()) = tokio::join!(process.run(self.job(job, &process)), traffic);
            self.trace(
                job,
                format!("ends: {:?}", outcome.map(|outcome| outcome.map_err(|error| error.kind()))),
            );
        };
        join_all(jobs.map(run)).await;
    }

    async fn job(&self, job: &str, process: &Process) -> Result<()> {
        let (pipeline, name) = (&process.writer.pipeline, &self.bed.table);
        self.world().has_forgotten_ties |= ["migrate", "erase", "prune"].contains(&job);
        match job {
            "backfill" => self.backfill(pipeline).await,
            "merge" => {
                for _ in 0..8 {
                    sleep(self.up_to(4)).await;
                    pipeline.merger.merge(name).await?;
                    self.take_in(pipeline).await?;
                    pipeline.tuner().tune_target(name).await;
                }
                Ok(())
            }
            "drain" => {
                for _ in 0..6 {
                    sleep(self.up_to(90)).await;
                    let pipeline = pipeline.until(Deadline::after(self.up_to(40)));
                    let drained = Writer { pipeline, table: name.clone() }.drain().await;
                    self.trace(job, format!("{} records are merged", drained.merged));
                }
                Ok(())
            }
            "verify" => {
                // A repair's delete outranks the real REMOVE, so the kept rows may differ from the model's.
                self.world().keeps_exactly = false;
                self.repair(pipeline).await
            }
            "maintain" => {
                self.world().keeps_exactly = false;
                for _ in 0..4 {
                    self.expect_snapshot();
                    let timeout = [20, 120, 300][self.world().random.usize(..3)];
                    Box::pin(self.maintain(pipeline, timeout)).await;
                    sleep(self.up_to(40)).await;
                }
                Ok(())
            }
            "erase" if self.one_in(3) => Box::pin(self.erase_past(pipeline)).await,
            "erase" => Box::pin(self.erase(pipeline)).await,
            "prune" => Box::pin(self.prune(pipeline)).await,
            "migrate" => {
                {
                    let mut world = self.world();
                    world.has_migrated = true;
                    if self.filter == When::Strict || self.hashed_key == When::Strict {
                        (world.keeps_exactly, world.has_whole_past) = (false, false);
                    }
                    // An erasure whose key is lost becomes a horizon.
                    if self.hashed_key == When::Strict {
                        world.forgotten.horizon.get_or_insert(0);
                    }
                }
                let migrator = Migrator { pipeline, table: name, adopted: None };
                let (_, plan) = Box::pin(migrator.plan()).await?;
                Box::pin(migrator.run(&plan, std::future::pending())).await
            }
            "redrive" => {
                let mut batches = self.world().source.sent.clone();
                self.world().random.shuffle(&mut batches);
                // Lambda may store a batch in the failure bucket even though part of it was committed.
                batches.iter().take(4).for_each(|batch| self.store(batch));
                self.redrive(pipeline).await.map(drop)
            }
            _ => self.drop_by_hand(),
        }
    }

    /// Merges the inbox in S3, as `merge` and `erase` do.
    pub(super) async fn take_in(&self, pipeline: &Pipeline) -> Result<()> {
        if !self.has_s3_inbox {
            return Ok(());
        }
        let target = pipeline.target(&self.bed.table).await?;
        inbox::take_in_if_possible(pipeline, &target).await.map(drop)
    }

    async fn repair(&self, pipeline: &Pipeline) -> Result<()> {
        let table = &Table::describe(&self.bed.aws, &self.bed.table).await?;
        let (reader, settle) =
            (TableReader::new(&pipeline.retry, table, None).await, Duration::from_secs(3));
        let verifier = Verifier { pipeline, table, reader, settle, repairs: true, export: None };
        Box::pin(verifier.run(|_, _| Ok(()))).await.map(drop)
    }

    async fn backfill(&self, pipeline: &Pipeline) -> Result<()> {
        let table = Table::describe(&self.bed.aws, &self.bed.table).await?;
        self.expect_snapshot();
        let options = Options { allow_deletes: true, ..Options::default() };
        Box::pin(backfill::from_scan(pipeline, &table, options)).await.map(drop)
    }

    /// A snapshot is stamped five minutes early, so it cannot repair damage that is more recent.
    fn expect_snapshot(&self) {
        let mut world = self.world();
        world.owes_backfill |=
            world.damaged_at.is_some_and(|at| time::now() < at + SNAPSHOT_MARGIN);
    }

    fn drop_by_hand(&self) -> Result<()> {
        let (table, choice) = (&self.bed.table, self.world().random.usize(..6));
        let dropped = ["", names::TOMBSTONES, names::INBOX, names::HISTORY]
            .get(choice)
            .map(|prefix| format!("{prefix}{table}"));
        // In Iceberg these two tables hold the state, and no destination outlasts the loss of that.
        if let (Some(lake), Some(other)) =
            (self.bed.warehouse.lake(), [names::TOMBSTONES, ""].get(choice))
        {
            let other = on_engine(async || lake.bare.table(&format!("{other}{table}")).await)?;
            if other.is_none_or(|other| other.property("dynamerge.version").is_none()) {
                return Ok(());
            }
        }
        let script = match (self.bed.warehouse.lake(), dropped) {
            (Some(_), Some(table)) => scripted::script("DROP TABLE", &table, Default::default()),
            (Some(_), None) => scripted::script("DROP COLUMN pay", table, Default::default()),
            (None, dropped) => {
                let syntax = self.bed.warehouse.syntax();
                let cascade = if syntax.dependents().is_some() { "CASCADE" } else { "" };
                Script::command(match dropped {
                    Some(table) => format!("DROP TABLE {} {cascade}", syntax.table(&table)),
                    None => {
                        format!("ALTER TABLE {} DROP COLUMN pay {cascade}", syntax.table(table))
                    }
                })
            }
        };
        {
            let mut world = self.world();
            (world.damaged_at, world.keeps_exactly) = (Some(time::now()), false);
            world.has_whole_past = false;
        }
        self.execute("drop", script).map(drop)
    }

    /// Does what the manual tells an operator to do once the faults have stopped. Every step must succeed.
    pub(super) async fn recover(&self) {
        sleep(Duration::from_secs(400)).await;
        // This merge finishes or undoes any abandoned migration, which decides the configuration to use below.
        self.start("operator", "", false)
            .writer
            .pipeline
            .merger
            .merge(&self.bed.table)
            .await
            .unwrap();
        let writer = self.start("operator", &self.section(self.is_strict()), false).writer;

        let is_due = || self.stored().is_none_or(|target| target.state.status.is_backfill_due());
        // A redrive may come before the backfill or after it.
        for is_first in [true, false] {
            if !is_first || self.one_in(2) {
                let waiting = self.redrive(&writer.pipeline).await.unwrap();
                assert!(
                    waiting == 0 || self.world().forgotten.horizon.is_some(),
                    "{waiting} batches stay in the bucket"
                );
            }
            if self.has_s3_inbox {
                let function = self.start("function", &self.section(self.is_strict()), true);
                let error = function.writer.drain().await.error;
                let left = self.s3.keys(if error.is_some() { "/waiting/" } else { "/inbox/" });
                assert!(
                    left.is_empty() && error.as_ref().is_none_or(is_below_horizon),
                    "{left:?} {error:?}"
                );
            }
            writer.pipeline.merger.merge(&self.bed.table).await.unwrap();
            if std::mem::take(&mut self.world().owes_backfill) || is_due() {
                self.trace("operator", "backfills");
                let options = Options { allow_deletes: true, restart: true, ..Options::default() };
                let table = Table::describe(&self.bed.aws, &self.bed.table).await.unwrap();
                Box::pin(backfill::from_scan(&writer.pipeline, &table, options)).await.unwrap();
            }
        }
        assert!(!is_due(), "a backfill is still due");
        if self.world().forgotten.horizon.is_some() {
            self.check_no_ghosts();
            self.trace("operator", "repairs");
            sleep(Duration::from_secs(2)).await;
            self.repair(&writer.pipeline).await.unwrap();
        }
    }

    fn section(&self, is_strict: bool) -> String {
        let rename = if is_strict && self.renames { RENAME } else { "" };
        let filter = if self.filter.applies(is_strict) { FILTER } else { "" };
        let hashed = if self.hashes_whole_key { WHOLE_KEY } else { KEY_PARTS };
        let hashed = if self.hashed_key.applies(is_strict) { hashed } else { "" };
        let (excluded, history) =
            (if is_strict { STRICT } else { LAX }, self.history.applies(is_strict));
        format!(
            "{}\n{excluded}\n{rename}\n{filter}\n{hashed}\nhistory = {history}\n{AUDIT}",
            self.keeping
        )
    }

    pub(super) fn stored(&self) -> Option<Target> {
        let (warehouse, table) = (&self.bed.warehouse, &self.bed.table);
        on_engine(async || warehouse.schema().load(table).await.unwrap())
    }

    pub(super) fn is_strict(&self) -> bool {
        let has_migrated = self.world().has_migrated;
        has_migrated && self.stored().is_some_and(|target| target.state.policy.exclude.len() > 1)
    }
}

fn is_below_horizon(error: &Error) -> bool {
    error.to_string().contains("the horizon")
}
