//! A backfill from files of bare items. They may be any part of the table, so it never sweeps.

use std::collections::BTreeMap;
use std::hash::BuildHasher;

use foldhash::HashMap;
use foldhash::quality::FixedState;

use super::Report;
use super::export_load::described_keys;
use crate::base::error::{Error, Result};
use crate::base::threads::blocking;
use crate::base::time::{self, DAY, Micros, SECOND};
use crate::base::words::counted;
use crate::change::{Action, Change, OrderToken, Origin, Source, Timing};
use crate::item::{Key, KeyType};
use crate::jobs::spill::List;
use crate::pipeline::{Bulk, Occasion, Pipeline, SourceTable};
use crate::source::files::{self, FileBatch, FileItem};
use crate::target::Target;

const LISTED_FAILURES: u64 = 20;

pub async fn from_files(
    pipeline: &Pipeline,
    name: &str,
    paths: &[String],
    as_of: Option<Micros>,
) -> Result<Report> {
    // Stream records have whole seconds, and a record from the same second as `as_of` must win.
    let stamp = OrderToken::first_at(as_of.map_or(0, |time| time - time % SECOND));
    let source = Source::named(name);
    let mut batches = files::read_items(&pipeline.settings.aws, paths, Some(name), stamp)?;
    // Saving the files took time, so they may hold a change from after `as_of`.
    let read_by = as_of.map_or(Micros::MAX, |time| time + DAY).min(time::now());
    let [timed, stamped] =
        [Timing::Exact, Timing::ReadBy(read_by)].map(|timing| Origin::unstreamed(&source, timing));
    let (mut bulk, mut seen) = (Bulk::new(&pipeline.writer, name), List::default());
    let (mut opened, mut names, mut failed, mut has_problems) = (None, Vec::new(), 0, false);
    while let Some(batch) = batches.next().await? {
        batch.problems.iter().for_each(|problem| tracing::error!("{problem}"));
        has_problems |= !batch.problems.is_empty();
        if opened.is_none() && batch.records.iter().any(Result::is_ok) {
            let target = open(pipeline, &source, &batch).await?;
            names = target.state.layout.key_schema().into_iter().map(|key| key.0).collect();
            opened = Some(target);
        }
        let (bytes, mut changes) = (batch.bytes(), Vec::new());
        for (item, (file, line)) in batch.records.into_iter().zip(batch.places) {
            let change = item.and_then(|FileItem { entry, key_names, .. }| {
                let key = entry.key(if key_names.is_empty() { &names } else { &key_names })?;
                opened.iter().try_for_each(|target| target.check_key(&key))?;
                let origin = if entry.token == stamp { &stamped } else { &timed };
                Ok(Change::new(origin.clone(), key, entry.token, entry.action))
            });
            match change {
                Ok(change) => changes.push(change),
                Err(error) if failed < LISTED_FAILURES => {
                    tracing::error!("{file}: line {line}: {error}");
                    failed += 1;
                }
                Err(_) => failed += 1,
            }
        }
        let actions = changes.iter().map(|change| ((&change.key, change.token), &change.action));
        check_agreeing(actions, &names)?;
        for Change { key, token, action, .. } in &changes {
            let digest = FixedState::default().hash_one(action);
            seen.push(&(key.to_json() + &token.to_text()), &digest.to_string())?;
        }
        bulk.load(bytes, move || Ok(changes.clone())).await?;
    }
    if let Some(target) = &opened {
        bulk.merge().await?;
        pipeline.tuner().tune_table(name, Occasion::Rewrite).await;
        // A few more items say nothing about the settings that the table's other rows need.
        match pipeline.retry.run(async || count_rows(pipeline, target).await).await? {
            rows if rows > bulk.counts.read => pipeline.writer.opener.report_all_unmatched(),
            _ => pipeline.writer.opener.report_unmatched(target),
        }
        if blocking(move || seen.disagrees()).await? {
            return Err(disagreement(&names).and("the target now has one item of each such pair"));
        }
    }
    let mut counts = bulk.counts;
    (counts.read, counts.failed) = (counts.read + failed, failed);
    if counts.stale > 0 {
        tracing::warn!(
            "{} changed nothing, since the table already has data that is at least as new; \
             if these files are newer, give their time with --as-of",
            counted(counts.stale, "item")
        );
    }
    let gap = (has_problems || failed > 0)
        .then(|| Error::fatal("not everything was loaded; running it again is safe"));
    Ok(Report { counts, gap, ..Report::default() })
}

async fn count_rows(pipeline: &Pipeline, target: &Target) -> Result<u64> {
    let catalogue = pipeline.schema().catalogue(target).await?;
    Ok(pipeline.reads().totals(target, &catalogue).await?.rows)
}

/// Opens the target, and creates it if need be, once the batch shows that the keys are plausible.
async fn open(pipeline: &Pipeline, source: &Source, batch: &FileBatch<FileItem>) -> Result<Target> {
    let stored = pipeline.retry.run(async || pipeline.registry.stored(source).await).await?;
    let keys = match stored {
        Some(target) => target.state.layout.key_schema(),
        None => key_schema(pipeline, &source.name, batch).await?,
    };
    let names: Vec<_> = keys.iter().map(|(name, _)| name.clone()).collect();
    let sample = batch
        .records
        .iter()
        .flatten()
        .filter_map(|item| item.entry.keyed_item(&names))
        .take(SourceTable::SAMPLE_ITEMS)
        .collect();
    let source_table =
        SourceTable { has_key_order: true, sample, ..SourceTable::keyed(source.clone(), keys) };
    Ok(pipeline.reopen(&source_table).await?.target.clone())
}

async fn key_schema(
    pipeline: &Pipeline,
    name: &str,
    batch: &FileBatch<FileItem>,
) -> Result<Vec<(String, KeyType)>> {
    let items = || batch.records.iter().flatten();
    let declared = pipeline.settings.declared_keys(name)?;
    let mut known =
        items().map(|item| &item.key_names).chain([&declared]).filter(|names| !names.is_empty());
    let names = match known.next() {
        Some(names) => names,
        None => match described_keys(&pipeline.settings.aws, name).await {
            Err(_) if (1..=2).contains(&batch.page_key.len()) => {
                tracing::warn!(
                    "the table's keys are taken to be {:?}, from a page's LastEvaluatedKey; if these pages are of an index, \
                     drop the target and declare `keys`",
                    batch.page_key
                );
                &batch.page_key
            }
            described => return described,
        },
    };
    let keyed: Vec<_> = items().map(|item| Ok((item.entry.key(names)?, &item.entry))).collect();
    let actions = keyed.iter().flatten().map(|(key, entry)| ((key, entry.token), &entry.action));
    check_agreeing(actions, names)?;
    // The key's types are those that most items have, so that a bad first item fails alone.
    let mut counts = BTreeMap::<Vec<_>, (usize, &Key)>::new();
    for (key, _) in keyed.iter().flatten() {
        let types = key.schema().map(|(_, key_type)| key_type as u8).collect();
        counts.entry(types).or_insert((0, key)).0 += 1;
    }
    let Some((_, key)) = counts.into_values().rev().max_by_key(|(count, _)| *count) else {
        let error = keyed.into_iter().find_map(Result::err);
        let error =
            error.map_or("no item could be read".to_owned(), |error: Error| error.to_string());
        let near = items().find_map(|item| match &item.entry.action {
            Action::Put(item) => item.name_in_other_case(names),
            _ => None,
        });
        let hint = near.map(|near| format!(": did you mean {near:?}?")).unwrap_or_default();
        return Err(Error::usage(format!("{error}; check the spelling of `keys`{hint}")));
    };
    let mut schema: Vec<_> =
        key.schema().map(|(name, key_type)| (name.to_owned(), key_type)).collect();
    schema.sort_by_key(|(name, _)| names.iter().position(|other| other == name));
    Ok(schema)
}

/// Fails if two different items have the same key and time, as neither is known to be newer. Exact repeats are fine.
fn check_agreeing<K: Eq + std::hash::Hash, V: PartialEq + Copy>(
    items: impl Iterator<Item = (K, V)>,
    names: &[String],
) -> Result<()> {
    let mut seen = HashMap::default();
    if items.into_iter().all(|(key, item)| *seen.entry(key).or_insert(item) == item) {
        return Ok(());
    }
    Err(disagreement(names))
}

fn disagreement(names: &[String]) -> Error {
    Error::usage(format!(
        "different items have the same {names:?}; if that is not the table's whole key, give `keys` the sort key too, \
         and drop any target that was made without it; if the files are from different times, load each with its own --as-of"
    ))
}
