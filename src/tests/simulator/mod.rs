//! A deterministic simulator. One seed decides a source table's history, who works on its target,
//! whose script runs next, and every fault. The pipeline, the SQL and the engine are the real ones;
//! time is virtual.

mod actors;
mod bucket;
mod connection;
mod dynamodb;
mod engine;
mod erase_and_prune;
mod invariants;
mod source;

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use dynamodb::DynamoDb;
use engine::Engine;
use erase_and_prune::Forgotten;
use fastrand::Rng;
use futures_util::future::join_all;
use source::{Carrier, Source};
use tokio::time::{Instant, sleep, timeout};

use super::bed::{Bed, on_engine};
use super::records::START;
use super::s3::{S3, account};
use crate::base::threads::locked;
use crate::base::time::{self, Micros, SECOND};
use crate::destination::Billing;

/// The time, after the faults stop, within which every lease must expire and the stream must be read to its end.
const TIME_TO_DRAIN: Duration = Duration::from_secs(900);
const TRACE_LINES: usize = 60;

#[derive(Clone)]
struct Simulation {
    bed: Bed,
    engine: Arc<Engine>,
    /// The `deletes` or `keep_expired` line of every configuration.
    keeping: &'static str,
    /// Whether the migration also renames a column, which would stop a stale writer even without a guard.
    renames: bool,
    history: When,
    /// When `where` leaves out the items of kind `test`.
    filter: When,
    /// When the key is hashed, and whether whole or by a template that only some keys fit.
    hashed_key: When,
    hashes_whole_key: bool,
    s3: S3,
    has_s3_inbox: bool,
    world: Arc<Mutex<World>>,
}

#[derive(Clone, Copy, PartialEq)]
enum When {
    Never,
    Always,
    /// A migration to the strict policy turns the setting on, and one to the lax policy turns it off.
    Strict,
}

impl When {
    fn applies(self, is_strict: bool) -> bool {
        self == Self::Always || (self == Self::Strict && is_strict)
    }
}

struct World {
    random: Rng,
    source: Source,
    /// One script in this many meets a fault. `None` once the faults have stopped.
    fault_odds: Option<u32>,
    /// When a table or column was last dropped manually.
    damaged_at: Option<Micros>,
    /// Whether the manual calls for a backfill, even if `status` shows none as due.
    owes_backfill: bool,
    /// Whether the rows kept for deleted items must match the model. Some events may legitimately lose one.
    keeps_exactly: bool,
    has_migrated: bool,
    has_forgotten_ties: bool,
    /// Whether every change was in some stream, and nothing was dropped manually.
    has_whole_past: bool,
    forgotten: Forgotten,
    trace: Vec<String>,
}

impl Simulation {
    fn new(mut bed: Bed, seed: u64) -> Self {
        let engine = Arc::new(Engine::new(&bed));
        bed.warehouse = bed.warehouse.through(|_| engine.clone());
        let mut random = Rng::with_seed(seed);
        let keeping = ["", "", "deletes = 'soft'", "keep_expired = true"][random.usize(..4)];
        let history = [When::Never, When::Always, When::Always, When::Strict][random.usize(..4)];
        let [filter, hashed_key] = [(); 2]
            .map(|()| [When::Never, When::Never, When::Always, When::Strict][random.usize(..4)]);
        let world = World {
            fault_odds: Some([8, 20, 60][random.usize(..3)]),
            random,
            source: Source::new(
                [
                    Carrier::Streams,
                    Carrier::Kinesis,
                    Carrier::Streams,
                    Carrier::Both,
                    Carrier::Streams,
                ][seed as usize % 5],
                !seed.is_multiple_of(3),
                filter,
            ),
            damaged_at: None,
            owes_backfill: false,
            keeps_exactly: true,
            has_migrated: false,
            has_forgotten_ties: false,
            has_whole_past: true,
            forgotten: Forgotten::default(),
            trace: Vec::new(),
        };
        Self {
            bed,
            engine,
            keeping,
            renames: seed % 2 == 1,
            history,
            filter,
            hashed_key,
            hashes_whole_key: seed % 4 < 2,
            s3: S3::default(),
            has_s3_inbox: seed % 7 < 3,
            world: Arc::new(Mutex::new(world)),
        }
    }

    fn world(&self) -> MutexGuard<'_, World> {
        locked(&self.world)
    }

    fn one_in(&self, odds: u32) -> bool {
        self.world().random.u32(..odds) == 0
    }

    /// Returns a random duration of less than `seconds`.
    fn up_to(&self, seconds: u64) -> Duration {
        Duration::from_millis(self.world().random.u64(..seconds * 1000))
    }

    fn trace(&self, actor: &str, event: impl AsRef<str>) {
        let seconds = (time::now() - START * SECOND) as f64 / SECOND as f64;
        self.world().trace.push(format!("{seconds:9.3} {actor}: {}", event.as_ref()));
    }

    async fn run(&self) {
        let functions = join_all(["f1", "f2", "f3"].map(|name| self.function(name)));
        let faulty_phase = async {
            tokio::join!(self.application(), self.operators());
            self.trace("world", "the faults stop");
            self.world().source.release();
            self.world().fault_odds = None;
            sleep(TIME_TO_DRAIN).await;
        };
        let stream = async {
            tokio::select! {
                biased;
                _ = Box::pin(functions) => {}
                () = Box::pin(faulty_phase) => panic!("the stream is not read, though the faults have stopped"),
            }
        };
        timeout(Duration::from_secs(86_400), stream).await.expect("a job never ends");
        Box::pin(self.recover()).await;
        self.check_table();
        self.check_history();
        self.check_settling().await;
        self.check_erased();
    }
}

/// Returns the trace, which the same seed repeats exactly, or the report of a failure.
fn simulate(bed: &Bed, seed: u64) -> Result<Vec<String>, String> {
    let bed = bed.for_table(&format!("dmtest_{}", &crate::base::hash::random_id()[..12]));
    let mut simulation = Simulation::new(bed, seed);
    simulation.bed.aws = account(DynamoDb(simulation.clone()));
    if simulation.has_s3_inbox {
        // Small pages and writes make a merge of a few objects take several of each.
        simulation.s3.contents().page_length = Some(4);
        let billing = if seed.is_multiple_of(7) { Billing::Flat } else { Billing::ByTime };
        simulation.bed = simulation.bed.with_s3_inbox(simulation.bed.aws.clone(), billing, 1500);
    }
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
    let run = async {
        fastrand::seed(seed);
        time::VIRTUAL.set(Some((START * SECOND, Instant::now())));

        Box::pin(simulation.run()).await;
    };
    let outcome = catch_unwind(AssertUnwindSafe(|| runtime.unwrap().block_on(run)));
    time::VIRTUAL.set(None);

    let trace = std::mem::take(&mut simulation.world().trace);
    if outcome.is_err() {
        let lines = std::env::var("DYNAMERGE_TEST_TRACE")
            .map_or(TRACE_LINES, |lines| lines.parse().unwrap());
        let end = trace[trace.len().saturating_sub(lines)..].join("\n");
        let warehouse = simulation.bed.name;
        return Err(format!(
            "{end}\nseed {seed} failed. Repeat it: make simulate WAREHOUSE={warehouse} SEEDS={seed}..{}",
            seed + 1
        ));
    }
    if !simulation.bed.is_in_process {
        on_engine(async || simulation.bed.clean_up().await);
    }
    Ok(trace)
}

/// Tries every seed, also after one has failed. The seeds run on every core.
fn simulate_all(warehouse: &'static str, usual: Range<u64>) {
    let threads = std::thread::available_parallelism().map_or(1, usize::from);
    let seeds = super::seeds().unwrap_or(usual);
    let (next, failed) = (AtomicU64::new(seeds.start), Mutex::new(Vec::new()));
    let work = || {
        let take =
            || Some(next.fetch_add(1, Ordering::Relaxed)).filter(|seed| seeds.contains(seed));
        for seed in std::iter::from_fn(take) {
            if seed % 100 == 99 {
                println!("{warehouse}: seed {seed}");
            }
            // On DuckDB each seed gets a new database, since the tables of earlier seeds would slow the catalogue.
            if let Err(report) = simulate(&Bed::new(warehouse), seed) {
                println!("{report}");
                failed.lock().unwrap().push(seed);
            }
        }
    };
    std::thread::scope(|scope| (0..threads).for_each(|_| drop(scope.spawn(work))));
    assert_eq!(failed.into_inner().unwrap(), [0; 0], "these seeds failed");
}

#[test]
fn duckdb() {
    simulate_all("duckdb", 0..60);
}

#[test]
fn clickhouse() {
    simulate_all("clickhouse", 100..120);
}

#[test]
fn postgres() {
    simulate_all("postgres", 130..180);
}

#[test]
fn iceberg() {
    simulate_all("iceberg", 200..206);
}

/// In this seed, `verify --repair` meets a history that a broken write has left ahead of its row.
#[test]
fn a_repair_beside_a_partial_write_keeps_the_historys_times() {
    simulate(&Bed::new("iceberg"), 1032).unwrap();
}

fn assert_seeds_repeat(warehouse: &'static str, seeds: Range<u64>) {
    for seed in seeds {
        let [first, second] = [(); 2].map(|()| simulate(&Bed::new(warehouse), seed).unwrap());
        assert_eq!(first, second);
    }
}

#[test]
fn a_seed_repeats_exactly() {
    assert_seeds_repeat("duckdb", 0..3);
    assert_seeds_repeat("postgres", 8..10);
}

#[test]
fn a_seed_repeats_exactly_on_clickhouse() {
    assert_seeds_repeat("clickhouse", 6..8);
}
