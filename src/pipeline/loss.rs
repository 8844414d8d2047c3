//! Changes that will never arrive.

use super::Pipeline;
use super::sync_schema::warn_backfill_due;
use crate::base::error::Result;
use crate::base::time::Micros;
use crate::change::Source;

impl Pipeline {
    /// Says whether a snapshot has made up for the changes of `source` up to `time`. If none has, a
    /// backfill is due.
    pub async fn make_up_for(&self, source: &Source, time: Micros) -> Result<bool> {
        let note = async || {
            let Some(target) = self.stored(source).await? else { return Ok(false) };
            self.check_source(&target, source)?;
            if target.state.floor.is_some_and(|floor| floor.time() > time) {
                return Ok(true);
            }
            if target.state.status.backfill_due.is_none_or(|due| due.damaged_at < Some(time)) {
                let target = self.writable(target).await?;
                let next = target.state.revised(|state| state.status.require_backfill_after(time));
                let target = self.warehouse.revise(&target, next).await?;
                warn_backfill_due(&target, "lacks changes that cannot be redriven");
            }
            Ok(false)
        };
        self.attempt(note).await
    }
}
