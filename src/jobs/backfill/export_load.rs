//! The steps of loading an export that a local backfill and one in AWS share.

use std::sync::Arc;

use foldhash::HashSet;

use super::Options;
use super::coverage::Span;
use super::sweep::{Snapshot, sweep};
use crate::aws::{self, Aws};
use crate::base::error::{Error, Result};
use crate::base::threads::blocking;
use crate::change::{Change, OrderToken, Origin, Source, Timing};
use crate::item::{Key, KeyType};
use crate::pipeline::{Bulk, Checkpoint, Pipeline, SourceTable};
use crate::source::export::{Entry, Export, Lines, projected};

/// The limits of the sample on which the declared keys and a new target's private paths are tried.
const SAMPLE_ITEMS: usize = 10_000;
const SAMPLE_BYTES: usize = 32 << 20;

pub struct ExportLoad {
    pub loader: Loader,
    pub source_table: SourceTable,
    /// The export is of this very table and unfiltered, so an item that it lacks was deleted.
    is_whole: bool,
}

/// Turns an export's lines into changes.
#[derive(Clone)]
pub struct Loader {
    pub export: Arc<Export>,
    origin: Arc<Origin>,
    key_names: Vec<String>,
}

/// Opens the export at `location`, and fails unless there is exactly one.
pub async fn open(aws: &Aws, location: &str) -> Result<Arc<Export>> {
    let exports = open_all(aws, &[location.to_owned()]).await?;
    let [export] = &exports[..] else {
        let found = exports.len();
        return Err(Error::usage(format!(
            "{location} holds {found} exports, and this takes one; name its own folder"
        )));
    };
    Ok(export.clone())
}

/// Opens the exports at these locations, sorted by their end times.
pub async fn open_all(aws: &Aws, locations: &[String]) -> Result<Vec<Arc<Export>>> {
    let mut exports = Vec::new();
    for location in locations {
        let (own, location) = (aws.clone(), location.clone());
        for export in blocking(move || Export::open_all(&own, &location)).await? {
            exports.push(with_filters(aws, export).await?);
        }
    }
    if exports.iter().any(|export| !export.is_described) {
        tracing::warn!(
            "dynamodb:DescribeExport failed, so a filter or a projection of this export would go unseen; allow that action in the table's account to have it checked"
        );
    }
    exports
        .sort_by_key(|export| (export.span.map(|(from, until)| (until, from)), export.arn.clone()));
    exports.dedup_by(|a, b| a.summary == b.summary);
    let table = |export: &Arc<Export>| (export.source.clone(), export.table_id.clone());
    if let Some(pair) = exports.windows(2).find(|pair| table(&pair[0]) != table(&pair[1])) {
        return Err(Error::usage(format!(
            "{} and {} are exports of different tables; name the folders of one table's exports",
            pair[0].summary, pair[1].summary
        )));
    }
    Ok(exports)
}

/// Asks DynamoDB whether the export is filtered or projected, which its manifest may not say.
async fn with_filters(aws: &Aws, mut export: Export) -> Result<Arc<Export>> {
    if let Some((is_filtered, is_projected)) = aws::exports::filters(aws, &export.arn).await {
        if is_projected {
            return Err(projected());
        }
        export.is_filtered |= is_filtered;
        export.is_described = true;
    }
    Ok(Arc::new(export))
}

impl ExportLoad {
    pub async fn new(pipeline: &Pipeline, name: &str, export: Arc<Export>) -> Result<Self> {
        let load = async || pipeline.registry.stored(&Source::named(name)).await;
        let stored = pipeline.retry.run(load).await?;
        let is_own = |source: &Source| {
            source.name == name
                && stored.as_ref().is_none_or(|target| target.state.source.matches(source))
        };
        let mut own_source = export.source.clone().filter(is_own);
        if own_source.is_some()
            && stored.is_some()
            && is_of_earlier_table(&pipeline.settings.aws, &export, name).await
        {
            own_source = None;
            tracing::warn!(
                "this export is of an earlier table named {name:?}; its items are loaded over those of today's, and nothing is swept"
            );
        } else if own_source.is_none() {
            let theirs =
                export.source.as_ref().map_or("an unnamed one".to_owned(), Source::to_string);
            tracing::warn!(
                "this export is of another table, {theirs}; its items are loaded over those of {name:?}, and nothing is swept"
            );
        }
        let keys = match &stored {
            Some(target) => target.state.layout.key_schema(),
            None => key_schema(pipeline, name, &export).await?,
        };
        let mut sample = Vec::new();
        if pipeline.registry.needs_sample(&Source::named(name)).await? {
            let names: Vec<_> = keys.iter().map(|(name, _)| name.clone()).collect();
            let entries = first_entries(&export, &names).await?;
            sample.extend(entries.iter().filter_map(|(_, entry)| entry.keyed_item(&names)));
        }
        let source_table = SourceTable {
            has_key_order: export.stamp.is_some(),
            sample: sample.into(),
            ..SourceTable::keyed(own_source.clone().unwrap_or_else(|| Source::named(name)), keys)
        };
        let is_whole = own_source.is_some() && !export.is_filtered;
        let loader = Loader::new(export, &source_table.source, &source_table.keys);
        Ok(Self { loader, source_table, is_whole })
    }

    /// See `Export::bounded`.
    pub fn bounded(&self, bound: Option<OrderToken>) -> Self {
        let loader = Loader { export: self.loader.export.bounded(bound), ..self.loader.clone() };
        Self { loader, source_table: self.source_table.clone(), is_whole: self.is_whole }
    }

    /// Sweeps, if this export may, and returns the number of rows swept. Every file must be loaded and merged first.
    pub async fn sweep(
        &self,
        pipeline: &Pipeline,
        checkpoint: &Checkpoint<'_>,
        options: Options,
    ) -> Result<Option<u64>> {
        let export = &self.loader.export;
        if export.stamp.is_some() && export.is_filtered {
            tracing::warn!("this export is filtered, so rows that it lacks are not swept");
        }
        let Some(stamp) = export.stamp.filter(|_| self.is_whole) else { return Ok(None) };
        let taken_at = export.taken_at().unwrap_or_default();
        let snapshot = Snapshot::Export { stamp, taken_at, may_be_filtered: !export.is_described };
        sweep(pipeline, &self.source_table, checkpoint, snapshot, options).await
    }

    /// Returns the time span for which the export holds every change of the table.
    pub fn span(&self) -> Option<Span> {
        self.loader.export.span.filter(|_| self.is_whole)
    }
}

impl Loader {
    pub fn new(export: Arc<Export>, source: &Source, keys: &[(String, KeyType)]) -> Self {
        let timing = export.taken_at().map_or(Timing::Exact, Timing::ReadBy);
        let key_names = keys.iter().map(|(name, _)| name.clone()).collect();
        Self { export, origin: Origin::unstreamed(source, timing), key_names }
    }

    pub async fn load(&self, bulk: &mut Bulk, lines: Lines) -> Result<()> {
        let loader = self.clone();
        bulk.load(lines.bytes(), move || loader.changes(&lines)).await
    }

    fn changes(&self, lines: &Lines) -> Result<Vec<Change>> {
        let change = |(key, Entry { token, action, .. })| {
            Change::new(self.origin.clone(), key, token, action)
        };
        let changes: Vec<_> =
            self.export.entries(lines, &self.key_names)?.into_iter().map(change).collect();
        check_distinct(&self.export, changes.iter().map(|change| &change.key), &self.key_names)?;
        Ok(changes)
    }
}

/// A table that was deleted and made again has the same ARN, and another id.
async fn is_of_earlier_table(aws: &Aws, export: &Export, name: &str) -> bool {
    let Some(theirs) = &export.table_id else { return false };
    match aws.describe_within(name, 10).await {
        Ok(table) => table.id.is_some_and(|ours| ours != *theirs),
        Err(_) => {
            tracing::warn!(
                "dynamodb:DescribeTable gave no answer, so this export is taken to be of today's table {name:?}, and not of an earlier one of that name"
            );
            false
        }
    }
}

/// Fails if items of a full export share a key. With the sort key forgotten, they would overwrite each other.
fn check_distinct<'a>(
    export: &Export,
    keys: impl ExactSizeIterator<Item = &'a Key>,
    names: &[String],
) -> Result<()> {
    if export.stamp.is_none() || keys.len() == keys.collect::<HashSet<_>>().len() {
        return Ok(());
    }
    Err(Error::usage(format!(
        "several items of this export have the same {names:?}, so that is not the table's whole key; \
         give `keys` the sort key too, and drop any target that was made without it"
    )))
}

/// Returns the table's keys. A full export does not name them, so the configuration or DynamoDB must.
async fn key_schema(
    pipeline: &Pipeline,
    name: &str,
    export: &Arc<Export>,
) -> Result<Vec<(String, KeyType)>> {
    let declared = pipeline.settings.declared_keys(name)?;
    if !declared.is_empty() || export.stamp.is_none() {
        let entries = first_entries(export, &declared).await?;
        let keys: Vec<_> = entries.into_iter().map(|(key, _)| key).collect();
        check_distinct(export, keys.iter(), &declared)?;
        if let Some(key) = keys.first() {
            return Ok(key.schema().map(|(name, key_type)| (name.to_owned(), key_type)).collect());
        }
    }
    described_keys(&pipeline.settings.aws, name).await
}

/// Returns the first entries of the first files.
async fn first_entries(export: &Arc<Export>, key_names: &[String]) -> Result<Vec<(Key, Entry)>> {
    let (mut files, mut entries, mut bytes) = (export.files.iter(), Vec::new(), 0);
    while entries.len() < SAMPLE_ITEMS
        && bytes < SAMPLE_BYTES
        && let Some(file) = files.next()
    {
        if let Some(lines) = export.fetch(file).await?.lines(0).next().transpose()? {
            bytes += lines.bytes();
            entries.extend(export.entries(&lines, key_names)?);
        }
    }
    Ok(entries)
}

pub async fn described_keys(aws: &Aws, name: &str) -> Result<Vec<(String, KeyType)>> {
    let table = aws.describe_within(name, 30).await;
    table.map(|table| table.keys).map_err(|error| {
        Error::usage(format!(
            "the table's keys are not known ({error}); declare `keys` in the configuration, as in keys = [\"PK\", \"SK\"] under [tables.{name:?}], or let `dynamerge init` write one"
        ))
    })
}
