//! Ends a complete snapshot: stores the floor, and removes the rows below it.

use super::Options;
use crate::base::error::{Error, Result};
use crate::base::time::Micros;
use crate::base::words::counted;
use crate::change::OrderToken;
use crate::pipeline::{Checkpoint, Occasion, Pipeline, SourceTable};

/// A sweep of more rows than this, and of more than a tenth of the table, needs consent.
const HARMLESS_ROWS: u64 = 100;

/// A complete snapshot, and its stamp.
#[derive(Clone, Copy)]
pub enum Snapshot {
    /// A scan starts after the target was opened, and so after any known damage.
    Scan { stamp: OrderToken, read_by: Micros },
    Export {
        stamp: OrderToken,
        taken_at: Micros,
        /// DynamoDB could not be asked about filters, so an item that the export lacks may still exist.
        may_be_filtered: bool,
    },
}

/// Removes the live rows below the stamp, and returns how many there were. Every item that exists has been written at
/// the stamp or later, so those rows belong to items whose REMOVE was never seen.
pub async fn sweep(
    pipeline: &Pipeline,
    source_table: &SourceTable,
    checkpoint: &Checkpoint<'_>,
    snapshot: Snapshot,
    options: Options,
) -> Result<Option<u64>> {
    let (stamp, began_at, read_by) = match snapshot {
        Snapshot::Scan { stamp, read_by } => (stamp, stamp.read_time(), read_by),
        Snapshot::Export { stamp, taken_at, .. } => (stamp, Some(taken_at), taken_at),
    };
    let mut swept = None;
    let sweep = async || {
        let target = &pipeline.writer.opener.reopen(source_table).await?.target;
        checkpoint.check(target)?;
        if target.state.floor > Some(stamp) || target.state.snapshot_time() > began_at {
            tracing::warn!(
                "{} has had a later snapshot than this one, so this backfill changed nothing",
                target.name
            );
            return Ok(());
        }
        let (below, live) = pipeline.reads().count_below(target, stamp).await?;
        let may_be_filtered = matches!(snapshot, Snapshot::Export { may_be_filtered: true, .. });
        let harmless = if may_be_filtered { 0 } else { HARMLESS_ROWS.max(live / 10) };
        if below > harmless && !options.allow_deletes {
            let doubt = if may_be_filtered { ", and the export may be filtered" } else { "" };
            return Err(Error::fatal(format!(
                "the items are loaded, but {below} of the {} in {} had no item among them{doubt}; \
                 if they are really gone from DynamoDB, run this again with --allow-deletes",
                counted(live, "row"),
                target.name
            )));
        }
        swept = swept.max(Some(below));
        let next = target.state.revised(|state| {
            (state.floor, state.status.snapshot_at) = (Some(stamp), began_at);
            // The history's view contains the floor, so it has to be remade.
            state.status.views.are_due |= state.policy.history;
            state.status.stream = source_table.stream.clone().or(state.status.stream.take());
            state.status.backfill_due.take_if(|due| {
                let follows_damage = matches!(snapshot, Snapshot::Scan { .. })
                    || due.damaged_at < Some(stamp.time());
                follows_damage && due.refill_above < Some(stamp)
            });
        });
        pipeline.writer.sweep(target, &next, stamp, read_by).await?;
        if next.policy.history {
            pipeline.writer.opener.reopen(source_table).await?;
        }
        Ok(())
    };
    if !options.no_sweep {
        pipeline.retry.run(sweep).await?;
    }
    pipeline.tuner().tune_table(&source_table.source.name, Occasion::Rewrite).await;
    Ok(swept)
}
