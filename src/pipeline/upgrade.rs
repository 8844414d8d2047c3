//! Brings a target of an earlier storage format to this one, before it is first written to.

use super::Pipeline;
use crate::base::error::Result;
use crate::target::{FORMAT, State, Step, Target, names};

impl Pipeline {
    /// Takes a target without a mark. Whoever opens it next remakes its views.
    pub async fn upgraded(&self, mut target: Target) -> Result<Target> {
        let before = target.state.format;
        if before == FORMAT {
            return Ok(target);
        }
        // Without transactions the format cannot change by compare-and-swap, so writers are stopped first.
        if self.warehouse.inbox_limits().is_none() {
            let mark = self.mark(&names::new_staging(&target.name), Step::Copying);
            let marked = target.state.revised(|state| state.status.migration = Some(mark));
            target = self.warehouse.revise(&target, marked).await?;
        }
        let target = self.warehouse.revise(&target, target.state.revised(State::upgrade)).await?;
        tracing::info!(
            "{} is upgraded from storage format {before} to {FORMAT}, which earlier releases refuse",
            target.name
        );
        Ok(target)
    }

    /// The target with no migration under way, and in this format.
    pub async fn writable(&self, target: Target) -> Result<Target> {
        self.upgraded(self.unmarked(target).await?).await
    }
}
