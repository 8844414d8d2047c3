//! Keeps a target quick to query: gives it its indexes, and settles its history.
//!
//! Reads are right without this, so a failure is only a warning.

use std::sync::Arc;
use std::time::Duration;

use super::Registry;
use crate::base::deadline::Deadline;
use crate::base::error::{Kind, Result};
use crate::base::retry::Retry;
use crate::base::suggest::quote;
use crate::base::time::{MINUTE, Micros};
use crate::destination::{Billing, Destination};
use crate::target::{FORMAT, Target};

/// How often a writer tunes its target, and after how long it begins no further step.
pub(super) const BETWEEN_WRITES: Micros = 5 * MINUTE;
const WRITERS_TIME: Duration = Duration::from_secs(5);
/// The share of its remaining time that a function spends on this.
const SHARE_OF_TIME: f64 = 0.4;
const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, PartialEq)]
pub enum Occasion {
    /// A writer has committed a batch.
    Write,
    /// `apply`, `merge` or a step of the audit has ended.
    Routine,
    /// A backfill, `migrate`, `erase` or `prune` has ended.
    Rewrite,
}

pub struct Tuner<'a> {
    registry: &'a Registry,
    /// These two end well before the caller's own deadline, since its work may go on afterwards.
    retry: Retry,
    destination: Arc<dyn Destination>,
}

impl<'a> Tuner<'a> {
    pub(super) fn new(registry: &'a Registry) -> Self {
        let deadline = registry.retry.deadline.share(SHARE_OF_TIME);
        let retry = Retry { deadline, patience: Some(PATIENCE), ..Retry::default() };
        Self { registry, retry, destination: registry.destination.until(deadline) }
    }

    pub async fn tune_table(&self, table: &str, occasion: Occasion) {
        if self.pays(occasion) {
            let tune = async || self.attempt(&self.registry.find(table).await?, occasion).await;
            self.report(table, Box::pin(self.retry.run(tune)).await);
        }
    }

    /// Tunes the target with this name as a routine, whatever the configuration.
    pub async fn tune_target(&self, name: &str) {
        if self.pays(Occasion::Routine) {
            match self.destination.schema().load(name).await {
                Ok(Some(target)) => self.tune(&target, Occasion::Routine).await,
                loaded => self.report(name, loaded.map(|_| true)),
            }
        }
    }

    /// Makes one attempt.
    pub async fn tune(&self, target: &Target, occasion: Occasion) {
        if self.pays(occasion) {
            self.report(&target.state.source.name, Box::pin(self.attempt(target, occasion)).await);
        }
    }

    /// Builds just the indexes, which is quick while the tables are still small, and harmless while no writer has them.
    pub async fn index(&self, target: &Target) {
        let indexed = self.destination.writes().index(target).await;
        self.report(&target.state.source.name, indexed);
    }

    /// Where the bill is by the scan, a settled history costs a reader no less.
    fn pays(&self, occasion: Occasion) -> bool {
        match (self.destination.capabilities().billing, occasion) {
            (Billing::ByScan, _) => occasion == Occasion::Rewrite,
            (Billing::ByTime | Billing::ByCommit, _) => occasion != Occasion::Write,
            (Billing::Flat | Billing::ByUse, _) => true,
        }
    }

    async fn attempt(&self, target: &Target, occasion: Occasion) -> Result<bool> {
        let (state, writes) = (&target.state, self.destination.writes());
        let views = &state.status.views;
        let is_built = state.status.built_columns == Some(state.layout.columns.len());
        if state.status.lock.is_some() || state.format != FORMAT || !is_built || views.are_due {
            return Ok(true);
        }
        if !writes.index(target).await? {
            return Ok(false);
        }
        // A view of an earlier release would not find the records that settling folds.
        if views.outdated.keys().any(|view| view.ends_with("_history")) {
            return Ok(true);
        }
        let until = if occasion == Occasion::Write {
            Deadline::after(WRITERS_TIME)
        } else {
            Deadline::NONE
        };
        writes.settle(target, until).await
    }

    fn report(&self, table: &str, outcome: Result<bool>) {
        let cause = match outcome {
            Ok(true) => return,
            Err(error) if error.kind() == Kind::StaleLayout => return,
            Ok(false) => "it is too large for the function's time".to_owned(),
            Err(error) => error.to_string(),
        };
        self.registry.warnings.once(format!(
            "queries of {table:?} stay slow, as it could not be indexed or its history settled: {cause}; run `dynamerge merge {}`",
            quote(table)
        ));
    }
}
