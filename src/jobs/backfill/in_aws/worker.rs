//! The state machine's steps. Each may be killed, and repeated, at any point.

use serde::{Deserialize, Serialize};

use super::mailbox::{Mailbox, Topic};
use super::{Job, Located};
use crate::aws::exports;
use crate::base::deadline::Deadline;
use crate::base::error::{Error, Kind, Result};
use crate::base::logging::with_warnings;
use crate::base::suggest::Suggestions;
use crate::base::threads::blocking;
use crate::base::time::{self, DAY, Micros};
use crate::item::explain;
use crate::jobs::backfill::coverage::Coverage;
use crate::jobs::backfill::export_load::{self, ExportLoad, Loader};
use crate::jobs::backfill::stamp::late_enough_stamp;
use crate::jobs::reappeared;
use crate::pipeline::{Bulk, Caller, Checkpoint, Merged, Pipeline, SourceTable};
use crate::source::export::Export;
use crate::source::location::Location;

const CHECKPOINT: &str = "in-aws";
/// The bucket keeps an export and its receipts for seven days, and the rest of the load needs time too.
const RESUMABLE_FOR: Micros = 3 * DAY;

#[derive(Deserialize)]
struct Call {
    step: Stage,
    bucket: String,
    job: Job,
    #[serde(default)]
    file: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Stage {
    Prepare,
    Load,
    Finish,
}

/// The checkpoint of a load. A migration voids it, and with it the load's receipts.
#[derive(Serialize, Deserialize)]
struct Load {
    id: String,
    began_at: Micros,
    from_export: Option<String>,
    /// The export that was started for this load.
    export_arn: Option<String>,
    is_finished: bool,
    swept: Option<u64>,
}

pub async fn work(pipeline: &Pipeline, suggestions: &Suggestions, call: &str) -> Result<Job> {
    let Call { step, bucket, mut job, file } = serde_json::from_str(call).map_err(|error| {
        Error::fatal(format!(
            "this event is not a step of the stack's backfill: {}",
            explain(&error)
        ))
    })?;
    let mailbox = Mailbox(pipeline.settings.aws.bucket(&bucket));
    // Each call starts afresh, so that it posts its own warnings.
    let restarted = |caller| pipeline.restarted(caller).until(pipeline.retry.deadline);
    let (outcome, warnings) = with_warnings(async {
        match step {
            // With no deadline, a warehouse that cannot be reached is reported within a minute.
            Stage::Prepare => {
                Box::pin(prepare(&pipeline.restarted(Caller::Function), &mailbox, &mut job)).await
            }
            Stage::Load => {
                Box::pin(load(&restarted(Caller::Function), &mailbox, &mut job, &file)).await
            }
            Stage::Finish => {
                Box::pin(finish(&restarted(Caller::Command), &mailbox, &mut job)).await
            }
        }
    })
    .await;
    let failure = outcome.as_ref().err().map(|error| (Topic::Failure, error.to_string()));
    let warnings = warnings.into_iter().map(|text| (Topic::Warning, text));
    for (topic, text) in failure.into_iter().chain(warnings) {
        // A failed post is ignored, since the function's log has the message too.
        let _ = mailbox.post(&job.id, topic, suggestions.complete(&text)).await;
    }
    let gap = job.gap.map(|gap| suggestions.complete(&gap));
    outcome.map(|is_step_done| Job { is_step_done, gap, ..job })
}

/// Starts or finds the export. The target is opened first, so that nobody pays for an export that cannot be loaded.
async fn prepare(pipeline: &Pipeline, mailbox: &Mailbox, job: &mut Job) -> Result<bool> {
    let request = &job.request;
    let table = pipeline.describe(&request.table).await?;
    let source_table = SourceTable::of_table(&table);
    let (checkpoint, target, saved) =
        Checkpoint::open::<Load>(pipeline, &source_table, CHECKPOINT).await?;
    if !job.load.is_empty() && saved.as_ref().is_none_or(|load| load.id != job.load) {
        return Err(superseded(&target.name));
    }
    let is_resumable = |load: &Load| {
        (load.id == job.confirms || !(load.is_finished || request.options.restart))
            && load.from_export == request.from_export
            && time::now() - load.began_at < RESUMABLE_FOR
    };
    let mut load = saved
        .filter(|load| [&job.id, &job.load].contains(&&load.id) || is_resumable(load))
        .unwrap_or_else(|| Load {
            id: job.id.clone(),
            began_at: time::now(),
            from_export: request.from_export.clone(),
            export_arn: None,
            is_finished: false,
            swept: None,
        });
    if load.id != job.id {
        tracing::warn!(
            "going on with the export and the files of the run that began at {}; to start afresh, use --restart",
            time::to_iso(load.began_at)
        );
    }
    if load.from_export.is_none() && load.export_arn.is_none() {
        late_enough_stamp(pipeline, &table, &target).await?;
        let token = crate::base::hash::short(&load.id, 32);
        let start = async || exports::start(&table, &mailbox.0.name, &token).await;
        load.export_arn = Some(pipeline.retry.run(start).await?);
    }
    checkpoint.save(&load).await?;
    job.load = load.id;
    let location = match load.export_arn {
        Some(arn) => pipeline.retry.run(async || exports::folder(&table.aws, &arn).await).await?,
        None => load.from_export,
    };
    let Some(location) = location else { return Ok(false) };
    let is_elsewhere = !location.starts_with(&format!("s3://{}/", mailbox.0.name));
    let hint = "the workers may read only the stack's bucket and its OtherExportBucket, which must be in the stack's region";
    let export = export_load::open(&pipeline.settings.aws, &location).await;
    let export = export.map_err(|error| if is_elsewhere { error.and(hint) } else { error })?;
    if !export.is_of(&table) {
        return Err(Error::usage(
            "this export is of another table, or of an earlier one of this name; to load it all the same, leave out --in-aws",
        ));
    }
    let Location::S3 { bucket, key } = export.list_of_files() else {
        return Err(Error::usage("the workers read an export only from s3://…"));
    };
    let items = export.files.iter().map(|file| file.item_count).sum();
    let (files, summary) = (export.files.len() as u64, export.summary.to_string());
    let mut coverage = Coverage::open(pipeline, &source_table).await?;
    coverage.begin(export.span).await?;
    let bound = coverage.bound(&export);
    job.export = Located { location, items, files, summary, bound, bucket: bucket.name, key };
    Ok(true)
}

/// Loads the file from `job.line` on, for up to three quarters of the time left. The rest is kept for the last write.
async fn load(pipeline: &Pipeline, mailbox: &Mailbox, job: &mut Job, key: &str) -> Result<bool> {
    let left = pipeline.retry.deadline.remaining();
    let pause = left.map_or(Deadline::NONE, |left| Deadline::after(left * 3 / 4));
    let (aws, summary) = (pipeline.settings.aws.clone(), job.export.summary.clone());
    let export = blocking(move || Export::at(&aws, &summary)).await?.bounded(job.export.bound);
    let file = export.files.iter().find(|file| file.data_file_s3_key == key);
    let file =
        file.ok_or_else(|| Error::fatal("the export's manifest has changed; run this again"))?;
    if mailbox.has_receipt(&job.load, &export, file).await? {
        return Ok(true);
    }
    let source_table = source_table(pipeline, job).await?;
    own_load(pipeline, &source_table, job).await?;
    let loader = Loader::new(export.clone(), &source_table.source, &source_table.keys);
    let (mut bulk, first_line) =
        (Bulk::new(&pipeline.writer, &job.request.table).without_merging(), job.line);
    for lines in export.fetch(file).await?.lines(first_line) {
        let lines = lines?;
        if job.line > first_line && pause.has_passed() {
            let line = job.line;
            tracing::info!(file = key, line, "time is short, so the next call goes on from here");
            return bulk.flush().await.map(|()| false);
        }
        job.line += lines.count();
        loader.load(&mut bulk, lines).await?;
    }
    bulk.flush().await?;
    // No worker sees every item, so the largest file serves as the sample.
    let largest = export.files.iter().max_by_key(|file| file.item_count);
    if largest.is_some_and(|largest| std::ptr::eq(largest, file)) {
        pipeline.writer.opener.report_all_unmatched();
    }
    mailbox.give_receipt(&job.load, &export, file).await.map(|()| true)
}

/// Merges and sweeps, if every file has a receipt. The Map state's success is no proof, as it can tolerate failures.
async fn finish(pipeline: &Pipeline, mailbox: &Mailbox, job: &mut Job) -> Result<bool> {
    let (source_table, table) = (source_table(pipeline, job).await?, &job.request.table);
    let (checkpoint, load) = own_load(pipeline, &source_table, job).await?;
    let export = export_load::open(&pipeline.settings.aws, &job.export.location).await?;
    let export = export.bounded(job.export.bound);
    if let missing @ 1.. = mailbox.files_without_receipt(&job.load, &export).await? {
        return Err(Error::fatal(format!(
            "{missing} of the export's {} files were not loaded, so nothing is swept; run this again",
            export.files.len()
        )));
    }
    let mut merged = Merged::default();
    match pipeline.merger.merge_counting(&pipeline.target(table).await?.name, &mut merged).await {
        Err(error) if error.kind() == Kind::Transient && merged.merged > 0 => return Ok(false),
        outcome => outcome?,
    }
    let plan = ExportLoad::new(pipeline, table, export).await?;
    job.swept = plan.sweep(pipeline, &checkpoint, job.request.options).await?.max(load.swept);
    let mut coverage = Coverage::open(pipeline, &source_table).await?;
    coverage.finish(plan.span()).await?;
    let gap = coverage.gap_beside(&Vec::from_iter(plan.span())).await?;
    let gap = gap.or(reappeared::unlisted(pipeline, table).await?);
    job.gap = gap.map(|gap| gap.to_string());
    checkpoint.save(&Load { is_finished: true, swept: job.swept, ..load }).await?;
    crate::jobs::backfill::warn_if_still_due(pipeline, table).await.map(|()| true)
}

/// Reads the source table from the stored target, so that a target that was dropped meanwhile is not recreated.
async fn source_table(pipeline: &Pipeline, job: &Job) -> Result<SourceTable> {
    let state = pipeline.own_target(&job.request.table).await?.state;
    Ok(SourceTable::keyed(state.source, state.layout.key_schema()))
}

async fn own_load<'a>(
    pipeline: &'a Pipeline,
    source_table: &'a SourceTable,
    job: &Job,
) -> Result<(Checkpoint<'a>, Load)> {
    let (checkpoint, target, load) =
        Checkpoint::open::<Load>(pipeline, source_table, CHECKPOINT).await?;
    let load = load.filter(|load| load.id == job.load).ok_or_else(|| superseded(&target.name))?;
    Ok((checkpoint, load))
}

fn superseded(target: &str) -> Error {
    Error::fatal(format!(
        "{target} was migrated, or lost a table or column, or another backfill of it began; run this again"
    ))
}
