//! A simulated process's connection to the warehouse. It decides when each script runs, and which fault it meets.

use std::sync::Arc;

use async_trait::async_trait;
use tokio::sync::Notify;
use tokio::time::sleep;

use super::Simulation;
use crate::base::deadline::Deadline;
use crate::base::error::{Error, Result};
use crate::destination::sql::{Pages, Script, Transport};
use crate::target::{Row, names};
use crate::tests::bed::Writer;

#[derive(Clone, Copy, Debug)]
enum Fault {
    Refused,
    ReplyLost,
    /// The caller gets a timeout, but the script still runs later.
    Late,
    /// The process pauses, perhaps for longer than its lease.
    Stalled,
    Killed,
}

const FAULTS: [Fault; 7] = [
    Fault::Refused,
    Fault::Refused,
    Fault::ReplyLost,
    Fault::ReplyLost,
    Fault::Late,
    Fault::Stalled,
    Fault::Killed,
];

pub struct Process {
    pub writer: Writer,
    killed: Arc<Notify>,
}

impl Process {
    /// Runs `work`, and returns `None` if the process is killed first.
    pub async fn run<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            () = self.killed.notified() => None,
            outcome = Box::pin(work) => Some(outcome),
        }
    }
}

struct Connection {
    simulation: Simulation,
    actor: &'static str,
    killed: Arc<Notify>,
}

impl Simulation {
    pub(super) fn start(&self, actor: &'static str, section: &str, is_function: bool) -> Process {
        let killed = Arc::new(Notify::new());
        let connection = Connection { simulation: self.clone(), actor, killed: killed.clone() };
        let warehouse = self.bed.warehouse.through(|_| Arc::new(connection));
        let writer = match is_function {
            true => self.bed.function_on(warehouse, Some(section)),
            false => self.bed.writer_on(warehouse, Some(section)),
        };
        Process { writer, killed }
    }

    pub(super) fn execute(&self, actor: &str, script: Script) -> Result<Vec<Row>> {
        assert!(!script.carries("SECRET"), "an excluded value is sent to the warehouse");
        let (label, is_listing) = (
            self.label(&script),
            script.carries("SELECT DISTINCT TABLE_NAME") || script.carries("'has_hints'"),
        );
        let is_read = script.statements.iter().all(|sql| sql.starts_with("SELECT"));
        let mut outcome = self.engine.execute(script);
        self.trace(
            actor,
            format!(
                "{label}{}",
                outcome
                    .as_ref()
                    .map_or_else(|error| format!(" => {:?}", error.kind()), |_| String::new())
            ),
        );
        if let (true, Ok(rows)) = (is_listing, &mut outcome) {
            // Other tests' targets must not change what happens here.
            let own = [self.bed.table.clone(), names::stagings_of(&self.bed.table)];
            rows.retain(|row| {
                row.iter().flatten().any(|name| own.iter().any(|own| name.contains(own)))
            });
        }
        if outcome.is_ok() && !is_read {
            self.check_step();
        }
        outcome
    }

    /// Returns a summary of the script for the trace, with its random names replaced.
    fn label(&self, script: &Script) -> String {
        let is_telling = |sql: &&String| !sql.starts_with("COMMIT") && !sql.contains("error(");
        let sql = script.statements.iter().rfind(is_telling).map_or("", String::as_str);
        let words: Vec<_> =
            sql.split(|letter: char| !letter.is_alphanumeric() && letter != '_').collect();
        let tables =
            words.iter().filter(|word| word.contains("dmtest_") || word.contains("_skippr_next_"));
        let table = tables.map(|table| match table.split_once("_skippr_next_") {
            Some((prefix, rest)) => {
                format!("{prefix}STAGING{}", rest.get(16..).unwrap_or_default())
            }
            None => table.replace(&self.bed.table, "T"),
        });
        let table: Vec<_> = table.take(if sql.contains("RENAME") { 2 } else { 1 }).collect();
        let keywords = [
            "RENAME",
            "copying",
            "swapping",
            "undoing",
            "swapped",
            "COLUMN_NAME",
            "_skippr_guard",
            "newness",
        ];
        let keywords: Vec<_> = keywords
            .into_iter()
            .filter(|keyword| script.statements.iter().any(|sql| sql.contains(keyword)))
            .collect();
        format!("{} {} {}", words[0], table.join(" "), keywords.join(" "))
    }
}

#[async_trait]
impl Transport for Connection {
    async fn run(&self, script: Script, _: Deadline, pages: Pages) -> Result<()> {
        let outcome = self.carry(script, pages).await;
        // A retry draws its pause from this generator next. It is reseeded, since the AWS SDK also draws from it.
        fastrand::seed(self.simulation.world().random.u64(..));
        outcome
    }
}

impl Connection {
    async fn carry(&self, script: Script, pages: Pages) -> Result<()> {
        let (simulation, actor) = (&self.simulation, self.actor);
        let odds = simulation.world().fault_odds;
        let fault = odds
            .filter(|odds| simulation.one_in(*odds))
            .and_then(|_| simulation.world().random.choice(FAULTS));
        sleep(simulation.up_to(1)).await;
        fault.iter().for_each(|fault| {
            simulation.trace(actor, format!("{fault:?}: {}", simulation.label(&script)))
        });
        match fault {
            Some(Fault::Refused) => return Err(Error::transient("simulated: refused")),
            Some(Fault::Late) => {
                let (simulation, delay) = (simulation.clone(), simulation.up_to(60));
                tokio::spawn(async move {
                    sleep(delay).await;
                    let _ = simulation.execute("late", script);
                });
                return Err(Deadline::passed());
            }
            Some(Fault::Stalled) => sleep(simulation.up_to(300)).await,
            Some(Fault::Killed) => {
                self.killed.notify_one();
                return std::future::pending().await;
            }
            Some(Fault::ReplyLost) | None => {}
        }
        let outcome = simulation.execute(actor, script);
        sleep(simulation.up_to(1)).await;
        match fault {
            Some(Fault::ReplyLost) => Err(Error::transient("simulated: reply lost")),
            _ => pages.send(outcome?).await,
        }
    }
}
