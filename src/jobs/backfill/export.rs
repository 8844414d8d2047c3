//! A backfill from DynamoDB exports, on this machine.

use std::time::Duration;

use futures_util::TryStreamExt;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::coverage::Coverage;
use super::export_load::{self, ExportLoad};
use super::{Options, Report};
use crate::base::error::{Error, Result};
use crate::base::hash;
use crate::base::words::counted;
use crate::change::OrderToken;
use crate::pipeline::{Bulk, Checkpoint, Counts, Pipeline};

/// Saves are rare, since each makes the threads wait and writes the buffer, however little it holds.
const SAVE_EVERY: Duration = Duration::from_secs(20);

#[derive(Serialize, Deserialize)]
struct Progress {
    /// Identifies the export, together with all exports before it in the run.
    export: String,
    files_done: usize,
    /// The bound that the finished files were loaded with.
    #[serde(default)]
    bound: Option<OrderToken>,
}

/// Loads the exports at these locations, oldest first.
pub async fn from_exports(
    pipeline: &Pipeline,
    name: &str,
    locations: &[String],
    options: Options,
) -> Result<Report> {
    let exports = export_load::open_all(&pipeline.settings.aws, locations).await?;
    let mut identities = Vec::<String>::new();
    for export in &exports {
        let time = export.stamp.map(|stamp| stamp.time());
        let own = format!("{} {} {time:?}", export.arn, locations.join(" "));
        let chained = identities.last().map(|before| hash::sha256_hex(before.clone() + &own));
        identities.push(chained.unwrap_or(own));
    }
    let (mut report, mut spans) = (Report::default(), Vec::new());
    for (position, export) in exports.iter().enumerate() {
        let plan = ExportLoad::new(pipeline, name, export.clone()).await?;
        let mut coverage = Coverage::open(pipeline, &plan.source_table).await?;
        let bound = coverage.bound(export);
        let plan = plan.bounded(bound);
        let (checkpoint, target, saved) =
            Checkpoint::open::<Progress>(pipeline, &plan.source_table, "export").await?;
        let is_usable = |saved: &Progress| {
            let ahead = identities[position..].iter().position(|other| *other == saved.export);
            ahead.is_some_and(|ahead| ahead > 0 || saved.bound == bound)
        };
        let fresh = Progress { export: identities[position].clone(), files_done: 0, bound };
        let progress = saved.filter(|saved| is_usable(saved) && !options.restart).unwrap_or(fresh);
        spans.extend(plan.span());
        if progress.export != identities[position] {
            tracing::info!("{} was loaded by the run that this one resumes", export.summary);
            coverage.finish(plan.span()).await?;
            continue;
        }
        let has_resumed = progress.files_done > 0;
        if has_resumed {
            let files = progress.files_done;
            tracing::info!(
                "resuming the backfill of {} after {}",
                target.name,
                counted(files as u64, "file")
            );
        } else if exports.len() > 1 {
            tracing::info!("loading {}", export.summary);
        }
        coverage.begin(export.span).await?;
        report.counts += load(pipeline, &plan, &checkpoint, progress).await?;
        if !has_resumed && export.stamp.is_some() {
            pipeline.writer.opener.report_unmatched(&target);
        }
        coverage.finish(plan.span()).await?;
        let is_last = position + 1 == exports.len();
        let stopped = |error: Error| {
            if is_last { error } else { error.and("the later exports are not loaded yet") }
        };
        let swept = plan.sweep(pipeline, &checkpoint, options).await.map_err(stopped)?;
        report.swept = report.swept.into_iter().chain(swept).reduce(|a, b| a + b);
        if is_last {
            checkpoint.save(&()).await?;
            report.gap =
                Coverage::open(pipeline, &plan.source_table).await?.gap_beside(&spans).await?;
        }
    }
    Ok(report)
}

async fn load(
    pipeline: &Pipeline,
    plan: &ExportLoad,
    checkpoint: &Checkpoint<'_>,
    mut progress: Progress,
) -> Result<Counts> {
    let export = &plan.loader.export;
    let items = export.files.iter().skip(progress.files_done).map(|file| file.item_count).sum();
    let bar = crate::base::progress::bar("backfill", items);
    let mut bulk = Bulk::new(&pipeline.writer, &plan.source_table.source.name);
    let (mut files, mut last_save) = (export.fetch_from(progress.files_done), Instant::now());
    while let Some(file) = files.try_next().await? {
        for lines in file.lines(0) {
            let lines = lines?;
            bar.inc(lines.count());
            plan.loader.load(&mut bulk, lines).await?;
        }
        progress.files_done += 1;
        if last_save.elapsed() >= SAVE_EVERY || progress.files_done == export.files.len() {
            bulk.flush().await?;
            checkpoint.save(&progress).await?;
            last_save = Instant::now();
        }
    }
    bulk.merge().await.map(|()| bulk.counts)
}
