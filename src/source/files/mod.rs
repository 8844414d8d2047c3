//! Reads the records, or the items, of files, folders and S3 prefixes into batches.

mod file;
mod lookalike;

use std::sync::Arc;

use tokio::sync::mpsc;
use tokio::task::JoinHandle;

use super::export::{Entry, SUMMARY};
use super::forms::{Found, Listed};
use super::location::Location;
use super::{RecordReader, parse};
use crate::aws::Aws;
use crate::base::error::{Error, Result};
use crate::change::{Action, Change, OrderToken};

const BATCH_RECORDS: usize = 10_000;
const BATCH_BYTES: usize = 32 << 20;

#[derive(Clone, Copy)]
enum Wanted<'a> {
    Records,
    /// The items of this table, or of any.
    ItemsOf(Option<&'a str>),
}

pub struct FileBatch<T = Change> {
    pub records: Vec<Result<T>>,
    /// The file and line of each record.
    pub places: Vec<(Arc<str>, usize)>,
    /// The errors for input that could not be read at all.
    pub problems: Vec<Error>,
    /// The attribute names in a page's `LastEvaluatedKey`. A page that was read from an index has the index's keys too.
    pub page_key: Vec<String>,
    bytes: usize,
}

pub struct FileItem {
    pub entry: Entry,
    /// Empty unless the file says which attributes are the key.
    pub key_names: Vec<String>,
    /// The table that the file names for the item.
    pub table: Option<String>,
    /// The facet under which a NoSQL Workbench model lists the item.
    pub facet: Option<String>,
}

pub struct Batches<T = Change> {
    receiver: mpsc::Receiver<FileBatch<T>>,
    reader: JoinHandle<()>,
}

/// Starts reading on another thread, which stays one batch ahead.
pub fn read(aws: &Aws, sources: &[String], table: Option<&str>) -> Result<Batches> {
    let (sources, mut reader) = (places(aws, sources)?, RecordReader::new(table));
    let convert = move |found: Found| {
        let Found::Record(json) = found else { return None };
        let record = reader.read(json);
        // A number takes more room once it is written out.
        Some((json.len().max(record.as_ref().map_or(0, Change::bytes)), record))
    };
    Ok(Batches::of(move |batches| Batcher::run(&sources, Wanted::Records, convert, batches)))
}

/// Like `read`, for the items of `table`, or of any table. Items that have no time of their own get `stamp`.
pub fn read_items(
    aws: &Aws,
    sources: &[String],
    table: Option<&str>,
    stamp: OrderToken,
) -> Result<Batches<FileItem>> {
    let (sources, table) = (places(aws, sources)?, table.map(String::from));
    let convert = move |found: Found| {
        let (Listed { json, key_names, table, facet }, entry) = match found {
            Found::Exported(json) => {
                (Listed { json, ..Listed::default() }, Entry::read(json, None))
            }
            Found::Item(listed) => (listed, parse(listed.json).map(|item| Entry::of(item, stamp))),
            _ => return None,
        };
        let bytes = match &entry {
            Ok(Entry { action: Action::Put(item), .. }) => item.bytes(),
            _ => 0,
        };
        let item = entry.map(|entry| FileItem {
            key_names: entry.key_names().unwrap_or_else(|| key_names.to_vec()),
            table: table.map(String::from),
            facet: facet.map(String::from),
            entry,
        });
        Some((json.len().max(bytes), item))
    };
    Ok(Batches::of(move |batches| {
        Batcher::run(&sources, Wanted::ItemsOf(table.as_deref()), convert, batches)
    }))
}

fn places(aws: &Aws, sources: &[String]) -> Result<Vec<Location>> {
    sources.iter().map(|source| Location::parse(aws, source)).collect()
}

impl<T> Default for FileBatch<T> {
    fn default() -> Self {
        Self { records: vec![], places: vec![], problems: vec![], page_key: vec![], bytes: 0 }
    }
}

impl<T> FileBatch<T> {
    pub fn bytes(&self) -> usize {
        self.bytes
    }
}

impl<T: Send + 'static> Batches<T> {
    fn of(read: impl FnOnce(mpsc::Sender<FileBatch<T>>) + Send + 'static) -> Self {
        let (batches, receiver) = mpsc::channel(1);
        Self { receiver, reader: tokio::task::spawn_blocking(move || read(batches)) }
    }

    /// Returns the next batch. `Ok(None)` comes once, and only if all the input was read.
    pub async fn next(&mut self) -> Result<Option<FileBatch<T>>> {
        if let Some(batch) = self.receiver.recv().await {
            return Ok(Some(batch));
        }
        let stopped = |_| Error::fatal("the reading of the input stopped before its end");
        (&mut self.reader).await.map(|()| None).map_err(stopped)
    }
}

/// Collects values into batches. `convert` returns a size and a value for the wanted kind, and `None` for the other.
struct Batcher<'a, T, C> {
    wanted: Wanted<'a>,
    convert: C,
    batch: FileBatch<T>,
    batches: mpsc::Sender<FileBatch<T>>,
    /// The file of the latest page of items, for as long as every page has said that more follow.
    unfinished: Option<Arc<str>>,
    has_last_page: bool,
}

impl<'a, T, C: FnMut(Found) -> Option<(usize, Result<T>)>> Batcher<'a, T, C> {
    fn run(
        sources: &[Location],
        wanted: Wanted<'a>,
        convert: C,
        batches: mpsc::Sender<FileBatch<T>>,
    ) {
        let batch = FileBatch::default();
        let mut batcher =
            Self { wanted, convert, batch, batches, unfinished: None, has_last_page: false };
        sources.iter().for_each(|source| batcher.read_source(source));
        if let Some(file) = &batcher.unfinished {
            tracing::warn!(
                "every page of items, including the last one in {file}, says that more follow; check that you have them all"
            );
        }
        batcher.flush();
    }

    fn read_source(&mut self, source: &Location) {
        let files = match source.files() {
            Ok(files) => files,
            Err(error) => return self.batch.problems.push(error.at(source)),
        };
        if files.is_empty() {
            tracing::warn!("{source} is empty: it holds no files");
        }
        if let Some(hidden) = source.hidden_files().iter().find(|file| file::holds_data(file)) {
            self.batch.problems.push(Error::rejected("hidden files are not read, and this one holds records or items; name it, or move it away").at(hidden));
        }
        // An export gets a single error, since it may have thousands of files.
        let summaries: Vec<_> = files.iter().filter(|file| file.name() == SUMMARY).collect();
        let folders: Vec<_> = summaries.iter().map(|file| file.beside(0, "").to_string()).collect();
        let is_exported = |file: &Location| {
            let name = file.to_string();
            let is_beside = |folder: &String| name.starts_with(folder);
            !folders.is_empty()
                && (name.contains("AWSDynamoDB/data/") || folders.iter().any(is_beside))
        };
        if !folders.is_empty() {
            self.batch.problems.push(lookalike::export().at(source));
        }
        for file in files.iter().filter(|file| !is_exported(file)) {
            if self.batches.is_closed() {
                return;
            }
            if let Err(error) = self.read_file(file, file == source) {
                self.batch.problems.push(error.at(file));
            }
        }
    }

    fn add(&mut self, (bytes, record): (usize, Result<T>), file: &Arc<str>, line: usize) -> bool {
        self.batch.bytes += bytes;
        self.batch.records.push(record);
        self.batch.places.push((file.clone(), line));
        (self.batch.records.len() < BATCH_RECORDS && self.batch.bytes < BATCH_BYTES) || self.flush()
    }

    /// Sends the batch. Returns false if the receiver is gone.
    fn flush(&mut self) -> bool {
        self.batches.blocking_send(std::mem::take(&mut self.batch)).is_ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_reader_that_dies_is_not_taken_for_the_end() {
        let mut batches = Batches::<Change>::of(|batches| {
            batches.blocking_send(FileBatch::default()).unwrap();
            panic!("injected");
        });
        assert!(matches!(batches.next().await, Ok(Some(_))));
        assert!(batches.next().await.is_err());
    }
}
