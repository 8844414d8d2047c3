//! What a follower stores about itself, so that `status` can tell a quiet table from a dead follower.

use std::convert::Infallible;

use serde::{Deserialize, Serialize};

use crate::aws::Table;
use crate::base::error::Result;
use crate::base::time::{self, HOUR, MINUTE, Micros, SECOND};
use crate::destination::Billing;
use crate::pipeline::{Checkpoint, Pipeline, SourceTable};
use crate::target::Target;

pub(super) const CHECKPOINT: &str = "follower";
/// A follower counts as dead once it has missed this many beats.
const MISSED_BEATS: i64 = 3;

/// All times are by DynamoDB's clock.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Heartbeat {
    pub at: Micros,
    /// The follower is dead if it has stored nothing newer by this time.
    pub alive_until: Micros,
    /// Every change from before this time is applied.
    pub caught_up_at: Micros,
    /// How long the follower lets changes wait between two rounds.
    pub rest: Micros,
    /// The follower is backfilling the table, or waits for its turn to.
    pub is_loading: bool,
    /// Why the follower has given up on the table, or why its audit keeps failing.
    pub error: Option<String>,
}

impl Heartbeat {
    /// Returns how often an idle follower stores a beat, and looks at its target.
    pub(super) fn interval(pipeline: &Pipeline) -> Micros {
        match pipeline.capabilities().billing {
            Billing::Flat => 15 * SECOND,
            Billing::ByUse | Billing::ByCommit => 10 * MINUTE,
            // A beat wakes the warehouse, and the follower's position has to be newer than the stream's day.
            Billing::ByTime | Billing::ByScan => 6 * HOUR,
        }
    }

    pub(super) fn alive(pipeline: &Pipeline, at: Micros, caught_up_at: Micros) -> Self {
        Self {
            at,
            alive_until: at + MISSED_BEATS * Self::interval(pipeline),
            caught_up_at,
            ..Self::default()
        }
    }

    /// Keeps storing beats beside a backfill. One that is lost only makes `status` doubt the follower.
    pub(super) async fn beat_while_loading(
        pipeline: &Pipeline,
        checkpoint: &Checkpoint<'_>,
        table: &Table,
    ) -> Infallible {
        loop {
            // A short backfill needs no beat of its own.
            tokio::time::sleep(time::to_duration(2 * SECOND)).await;
            let _ = checkpoint
                .save(&Self { is_loading: true, ..Self::alive(pipeline, table.clock(), 0) })
                .await;
            tokio::time::sleep(time::to_duration(Self::interval(pipeline))).await;
        }
    }

    pub fn is_alive(&self, now: Micros) -> bool {
        now < self.alive_until
    }

    /// Returns whether the follower beats so seldom that only the stream can show whether it keeps up.
    pub fn is_rare(&self) -> bool {
        self.alive_until - self.at > HOUR
    }

    pub async fn read(pipeline: &Pipeline, target: &Target) -> Result<Option<Self>> {
        Checkpoint::peek(pipeline, target, CHECKPOINT).await
    }

    /// Stores that the follower has stopped, and the error if it had to. A target that was never followed is left alone.
    pub async fn end(pipeline: &Pipeline, table: &str, error: Option<String>) -> Result<()> {
        let target = pipeline.registry.find_own(table).await?;
        let Some(last) = Self::read(pipeline, &target).await? else { return Ok(()) };
        let source_table = SourceTable::keyed(target.state.source.clone(), Vec::new());
        let checkpoint = Checkpoint::of(pipeline, &source_table, &target, CHECKPOINT);
        checkpoint.save(&Self { at: time::now().max(last.at), alive_until: 0, error, ..last }).await
    }
}
