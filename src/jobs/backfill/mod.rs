//! Backfills: loads a scan or an export beside the running stream, then sweeps what it did not find.

mod coverage;
#[cfg(feature = "cli")]
mod export;
mod export_load;
#[cfg(feature = "cli")]
mod files;
pub mod in_aws;
mod scan;
mod stamp;
mod sweep;

pub use scan::{from_scan, sampled, scan_saved_at};
use serde::{Deserialize, Serialize};
#[cfg(test)]
pub use sweep::{Snapshot, sweep};
#[cfg(feature = "cli")]
pub use {export::from_exports, export_load::open as open_export, files::from_files};

use crate::base::error::{Error, Result};
use crate::change::OrderToken;
use crate::pipeline::{Counts, Pipeline};

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Options {
    pub read_capacity: Option<u64>,
    pub allow_deletes: bool,
    pub no_sweep: bool,
    pub restart: bool,
}

#[derive(Debug, Default)]
pub struct Report {
    pub counts: Counts,
    /// `None` if the snapshot may not sweep.
    pub swept: Option<u64>,
    pub stamp: Option<OrderToken>,
    /// Set if the load is incomplete: no export covers some span of time, or some file could not be read.
    pub gap: Option<Error>,
}

pub async fn warn_if_still_due(pipeline: &Pipeline, table: &str) -> Result<()> {
    let target = pipeline.target(table).await?;
    if target.state.status.is_backfill_due() {
        tracing::warn!(
            "a backfill is still due; it must read the whole table, without --no-sweep, at least five minutes after the event that made it due"
        );
    }
    Ok(())
}
