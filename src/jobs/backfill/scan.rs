//! A backfill from a Scan.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::stamp::late_enough_stamp;
use super::sweep::{Snapshot, sweep};
use super::{Options, Report};
use crate::aws::Table;
use crate::base::error::{Error, Result};
use crate::base::time::{Micros, STREAM_RETENTION};
use crate::base::words::counted;
use crate::change::{Action, Change, OrderToken, Origin, Timing};
use crate::pipeline::{Bulk, Caller, Checkpoint, Pipeline, SourceTable};
use crate::source::table::{Page, Position, TableReader};
use crate::target::{HashKey, Target};

const CHECKPOINT: &str = "backfill";
/// The limits of the part that one thread loads at a time.
const PART_ITEMS: usize = 10_000;
const PART_BYTES: usize = 8 << 20;
/// A slow scan writes at least this often, however few items it has read.
const WRITE_EVERY: Duration = Duration::from_secs(5);

#[derive(Clone, Serialize, Deserialize)]
struct Progress {
    table_id: Option<String>,
    stream: Option<String>,
    /// Taken before the first read, so it is early enough for every item.
    stamp: OrderToken,
    saved_at: Micros,
    items: u64,
    segments: Vec<Position>,
}

impl Progress {
    /// Returns the progress with each key converted under `secret`, which is given if the target's keys are private.
    fn with_keys(
        &self,
        secret: Option<&HashKey>,
        convert: fn(&HashKey, &str) -> Option<String>,
    ) -> Option<Self> {
        let position = |position: &Position| match (position, secret) {
            (Position::After(key), Some(secret)) => convert(secret, key).map(Position::After),
            _ => Some(position.clone()),
        };
        Some(Self {
            segments: self.segments.iter().map(position).collect::<Option<_>>()?,
            ..self.clone()
        })
    }
}

/// Returns when an unfinished scan last saved its progress.
pub async fn scan_saved_at(pipeline: &Pipeline, target: &Target) -> Result<Option<Micros>> {
    Ok(Checkpoint::peek::<Progress>(pipeline, target, CHECKPOINT)
        .await?
        .map(|progress| progress.saved_at))
}

/// Returns the table, with a sample of its items if those have to be tried before its target is made.
pub async fn sampled(pipeline: &Pipeline, table: &Table, options: Options) -> Result<SourceTable> {
    let mut source_table = SourceTable::of_table(table);
    if pipeline.registry.needs_sample(&table.source).await? {
        let reader = TableReader::new(&pipeline.retry, table, options.read_capacity).await;
        source_table.sample = reader.sample(SourceTable::SAMPLE_ITEMS).await?.into();
    }
    Ok(source_table)
}

pub async fn from_scan(pipeline: &Pipeline, table: &Table, options: Options) -> Result<Report> {
    let source_table = sampled(pipeline, table, options).await?;
    let (checkpoint, target, saved) =
        Checkpoint::open::<Progress>(pipeline, &source_table, CHECKPOINT).await?;
    if pipeline.caller() == Caller::Function {
        // The loaded table may be too large to index in a function's time.
        pipeline.tuner().index(&target).await;
    }
    let reader = TableReader::new(&pipeline.retry, table, options.read_capacity).await;
    let stream = table.stream.as_ref().map(|stream| stream.arn.clone());
    // A scan can resume only if the stream still holds every change since the checkpoint.
    let is_usable = |saved: &Progress| {
        saved.table_id == table.id
            && saved.stream == stream
            && table.now - saved.saved_at < STREAM_RETENTION
    };
    let secret = pipeline.registry.hash_key_of(&target).await?.filter(|_| target.hashes_keys());
    let sealed = |progress: &Progress| {
        let failed = || Error::fatal("the position of the scan cannot be encrypted");
        progress.with_keys(secret.as_ref(), HashKey::seal).ok_or_else(failed)
    };
    let saved = saved.filter(|saved| is_usable(saved) && !options.restart);
    let saved = saved.and_then(|saved| saved.with_keys(secret.as_ref(), HashKey::unseal));
    let has_resumed = saved.is_some();
    let mut progress = match saved {
        Some(saved) => {
            tracing::info!(
                "resuming the backfill of {} after {}",
                target.name,
                counted(saved.items, "item")
            );
            saved
        }
        None => {
            let stamp = late_enough_stamp(pipeline, table, &target).await?;
            let (table_id, segments) = (table.id.clone(), reader.segments());
            Progress { table_id, stream, stamp, saved_at: table.now, items: 0, segments }
        }
    };
    checkpoint.save(&sealed(&progress)?).await?;

    let stamp = progress.stamp;
    let bar = crate::base::progress::bar("backfill", table.items).with_position(progress.items);
    let mut bulk = Bulk::new(&pipeline.writer, &table.source.name);
    let (mut changes, mut bytes, mut last_write) = (Vec::new(), 0, Instant::now());
    let segments = progress.segments.clone();
    let take = async |page: Page| {
        (progress.segments[page.segment], bytes) = (page.position, bytes + page.bytes);
        progress.items += page.items.len() as u64;
        bar.set_position(progress.items);
        let origin = Origin::unstreamed(&table.source, Timing::ReadBy(table.clock()));
        for (key, item) in page.items {
            changes.push(Change::new(origin.clone(), key, stamp, Action::Put(item)));
        }
        let is_last = progress.segments.iter().all(|position| *position == Position::Done);
        let is_full = changes.len() >= PART_ITEMS || bytes >= PART_BYTES;
        if is_last || is_full || last_write.elapsed() >= WRITE_EVERY {
            let part = std::mem::take(&mut changes);
            bulk.load(bytes, move || Ok(part.clone())).await?;
            progress.saved_at = table.clock();
            checkpoint.save_throttled(bulk.flush(), &sealed(&progress)?).await?;
            (bytes, last_write) = (0, Instant::now());
        }
        Ok(())
    };
    // If resumed work fails, the saved progress may be the cause.
    let hint = "to start again from the beginning, run `backfill` with --restart";
    let scanned = reader.scan(segments, take).await;
    scanned.map_err(|error| if has_resumed { error.and(hint) } else { error })?;
    bulk.flush().await?;
    checkpoint.save(&sealed(&progress)?).await?;
    bulk.merge().await?;
    drop(bar);
    if !has_resumed {
        pipeline.writer.opener.report_unmatched(&target);
    }
    let snapshot = Snapshot::Scan { stamp, read_by: table.clock() };
    let swept = sweep(pipeline, &source_table, &checkpoint, snapshot, options).await?;
    checkpoint.save(&()).await?;
    Ok(Report { counts: bulk.counts, swept, stamp: Some(stamp), gap: None })
}
