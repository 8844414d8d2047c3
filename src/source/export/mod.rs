//! Reads a DynamoDB export from S3 or a folder, checking it against its manifests. Opening one blocks.

mod entry;
mod lines;

use std::collections::HashSet;
use std::io::{self, Read, Seek, Write};
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
pub use entry::Entry;
use entry::is_past;
use futures_util::{Stream, StreamExt, stream};
pub use lines::{Fetched, Lines};
use md5::{Digest, Md5};
use serde::Deserialize;
use serde_json::Value;

use super::location::{Location, unreadable};
use crate::aws::{Aws, Table};
use crate::base::error::{Error, Result};
use crate::base::threads::blocking;
use crate::base::time::{self, Micros};
use crate::base::words::counted;
use crate::change::{OrderToken, Source};
use crate::item::{Key, explain};

pub const SUMMARY: &str = "manifest-summary.json";
const FILES: &str = "manifest-files.json";
const STARTED: &str = "_started";
const FILES_AT_ONCE: usize = 3;

#[derive(Clone)]
pub struct Export {
    pub arn: String,
    pub source: Option<Source>,
    pub table_id: Option<String>,
    /// The stamp of a full export's items. An incremental export has none.
    pub stamp: Option<OrderToken>,
    /// The period for which the export has every change. A full export's starts at 0.
    pub span: Option<(Micros, Micros)>,
    pub is_filtered: bool,
    /// Whether DynamoDB has confirmed `is_filtered`, which a manifest may not show.
    pub is_described: bool,
    /// The greatest token that an incremental export's changes get.
    ceiling: Option<OrderToken>,
    pub files: Vec<DataFile>,
    pub summary: Location,
    is_ion: bool,
}

#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DataFile {
    pub item_count: u64,
    pub md5_checksum: String,
    pub data_file_s3_key: String,
}

impl DataFile {
    fn name(&self) -> &str {
        self.data_file_s3_key.rsplit('/').next().unwrap_or_default()
    }
}

impl Export {
    /// Opens every export below `location`. Fails if that also holds files of an unfinished export.
    pub fn open_all(aws: &Aws, location: &str) -> Result<Vec<Self>> {
        let files = Location::parse(aws, location)?.files()?;
        let summaries: Vec<_> = files.iter().filter(|file| file.name() == SUMMARY).collect();
        if summaries.is_empty() {
            return Err(Error::usage(format!(
                "{location} holds no {SUMMARY}; name the folder of a finished export, or load items that have no manifest with --from-files, and stream records with `dynamerge apply`"
            )));
        }
        let exports =
            summaries.iter().map(|summary| Self::read(summary).map_err(|error| error.at(summary)));
        let exports = exports.collect::<Result<Vec<_>>>()?;
        let listed: HashSet<_> =
            exports.iter().flat_map(|export| &export.files).map(DataFile::name).collect();
        let finished: HashSet<_> =
            summaries.iter().map(|summary| summary.beside(0, SUMMARY).to_string()).collect();
        let is_of_another = |file: &&Location| match file.name().as_str() {
            FILES | STARTED => !finished.contains(&file.beside(0, SUMMARY).to_string()),
            name => {
                (name.ends_with(".json.gz") || name.ends_with(".ion.gz")) && !listed.contains(name)
            }
        };
        match files.iter().find(is_of_another) {
            Some(other) => Err(Error::usage(format!(
                "{other} is not part of a finished export in {location}; wait for that export or copy \
                 its manifests too, or name each export's own folder in turn"
            ))),
            None => Ok(exports),
        }
    }

    fn read(place: &Location) -> Result<Self> {
        let invalid = |error| Error::fatal(format!("a manifest is damaged: {}", explain(&error)));
        let summary: Value = serde_json::from_slice(&manifest(place, SUMMARY)?).map_err(invalid)?;
        let text = |field: &str| summary[field].as_str().unwrap_or_default();
        let is_ion = text("outputFormat").eq_ignore_ascii_case("ION");
        if is_ion && cfg!(not(feature = "cli")) {
            return Err(Error::usage(
                "the workers do not read Ion; leave out --in-aws, or export the table again as DYNAMODB_JSON",
            ));
        }
        if mentions(&summary, "projection") {
            return Err(projected());
        }
        let at = |field| time::from_iso(text(field)).map(|time| time.micros);
        let is_full =
            text("exportType") != "INCREMENTAL_EXPORT" && summary["exportFromTime"].is_null();
        let stamp = at("exportTime").and_then(OrderToken::snapshot).filter(is_past);
        let untimed = || Error::fatal("its exportTime is missing, or in the future");
        let stamp = if is_full { Some(stamp.ok_or_else(untimed)?) } else { None };
        let files = serde_json::Deserializer::from_slice(&manifest(place, FILES)?)
            .into_iter()
            .collect::<Result<Vec<DataFile>, _>>()
            .map_err(invalid)?;
        let listed = files.iter().fold(0_u64, |sum, file| sum.saturating_add(file.item_count));
        if summary["itemCount"].as_u64() != Some(listed) {
            return Err(Error::fatal(format!(
                "its itemCount is {}, but {FILES} lists {}; copy the whole export again",
                summary["itemCount"],
                counted(listed, "item")
            )));
        }
        let span = match stamp {
            Some(_) => Some(0).zip(at("exportTime")),
            None => at("exportFromTime").zip(at("exportToTime")),
        };
        Ok(Self {
            span,
            is_ion,
            is_described: false,
            ceiling: None,
            arn: text("exportArn").to_owned(),
            source: Source::from_arn(text("tableArn")).map(|(source, _)| source),
            table_id: summary["tableId"].as_str().map(String::from),
            stamp,
            is_filtered: mentions(&summary, "filter") || mentions(&summary, "keycondition"),
            files,
            summary: place.clone(),
        })
    }

    /// Opens the export with this summary file, without checking what else is in its folder.
    pub fn at(aws: &Aws, summary: &str) -> Result<Self> {
        Self::read(&Location::parse(aws, summary)?).map_err(|error| error.at(summary))
    }

    /// Whether this is an export of `table`. A recreated table has the same ARN, so the table ids are compared too.
    pub fn is_of(&self, table: &Table) -> bool {
        let ids = self.table_id.as_ref().zip(table.id.as_ref());
        self.source.as_ref().is_some_and(|source| source.matches(&table.source))
            && ids.is_none_or(|(theirs, ours)| theirs == ours)
    }

    /// Returns a copy that uses `bound` as a full export's stamp, or as an incremental export's greatest token.
    pub fn bounded(&self, bound: Option<OrderToken>) -> Arc<Self> {
        let stamp = self.stamp.map(|stamp| bound.unwrap_or(stamp));
        Arc::new(Self { stamp, ceiling: bound, ..self.clone() })
    }

    /// Returns when a full export was taken.
    pub fn taken_at(&self) -> Option<Micros> {
        self.stamp.and(self.span).map(|(_, time)| time)
    }

    pub fn list_of_files(&self) -> Location {
        self.summary.beside(0, FILES)
    }

    /// Starts to copy the file to this machine. Its checksum is verified before any line is read.
    pub fn fetch(
        self: &Arc<Self>,
        file: &DataFile,
    ) -> impl Future<Output = Result<Fetched>> + use<> {
        let (export, file) = (self.clone(), file.clone());
        blocking(move || export.copy(&file))
    }

    fn copy(&self, file: &DataFile) -> Result<Fetched> {
        let path = format!("data/{}", file.name());
        // Incremental exports share one data folder, which is next to their own folders.
        let (own, shared) = (self.summary.beside(0, &path), self.summary.beside(1, &path));
        let is_shared = file.data_file_s3_key.ends_with(&format!("AWSDynamoDB/{path}"));
        let (first, second) = if is_shared { (shared, own) } else { (own, shared) };
        let stored = first.open().or_else(|error| second.open().map_err(|_| error));
        let copy = stored.and_then(|stored| checked_copy(stored, &file.md5_checksum));
        let copy = copy.map_err(|error| error.at(&first))?;
        Ok(Fetched { copy, place: first, count: file.item_count })
    }

    /// Yields the files in order from index `first`, and prefetches the next few.
    pub fn fetch_from(
        self: &Arc<Self>,
        first: usize,
    ) -> impl Stream<Item = Result<Fetched>> + Unpin {
        let files = stream::iter(self.files.iter().skip(first));
        files.map(|file| self.fetch(file)).buffered(FILES_AT_ONCE)
    }

    /// Parses the lines into entries with their keys. Only a full export needs `key_names`.
    pub fn entries(&self, lines: &Lines, key_names: &[String]) -> Result<Vec<(Key, Entry)>> {
        let read = |json: &str| {
            let mut entry = Entry::read(json, self.stamp)?;
            entry.token = self.ceiling.map_or(entry.token, |ceiling| entry.token.min(ceiling));
            Ok((entry.key(key_names)?, entry))
        };
        #[cfg(feature = "cli")]
        if self.is_ion {
            return lines.read(|line| read(&super::ion::to_json(line)?));
        }
        lines.read(read)
    }
}

pub fn projected() -> Error {
    Error::usage(
        "this export has a projection, so its items lack attributes; export the table again without one",
    )
}

/// Whether any field whose name contains `word` is set, at any depth.
fn mentions(value: &Value, word: &str) -> bool {
    let mut fields = value.as_object().into_iter().flatten();
    fields.any(|(name, value)| {
        (name.to_lowercase().contains(word) && !value.is_null()) || mentions(value, word)
    })
}

/// Reads a manifest, and verifies it against its checksum file if there is one.
fn manifest(summary: &Location, name: &str) -> Result<Vec<u8>> {
    let read = |name: &str| {
        let mut bytes = Vec::new();
        let mut limited = summary.beside(0, name).open()?.take(1 << 28);
        limited.read_to_end(&mut bytes).map_err(unreadable).map(|_| bytes)
    };
    let bytes = read(name).map_err(|error| error.at(name))?;
    let expected =
        ["md5", "checksum"].iter().find_map(|suffix| read(&name.replace("json", suffix)).ok());
    if let Some(expected) = expected {
        let expected = String::from_utf8_lossy(&expected);
        compare(&Md5::digest(&bytes), &expected).map_err(|error| error.at(name))?;
    }
    Ok(bytes)
}

fn checked_copy(mut stored: impl Read, expected: &str) -> Result<std::fs::File> {
    let mut hasher = Md5::new();
    let mut copy = || -> io::Result<_> {
        let (mut copy, mut buffer) = (tempfile::tempfile()?, vec![0; 1 << 16]);
        while let length @ 1.. = stored.read(&mut buffer)? {
            hasher.update(&buffer[..length]);
            copy.write_all(&buffer[..length])?;
        }
        copy.rewind().map(|()| copy)
    };
    let copy = copy().map_err(unreadable)?;
    compare(&hasher.finalize(), expected).map(|()| copy)
}

fn compare(digest: &[u8], expected: &str) -> Result<()> {
    if [BASE64_STANDARD.encode(digest), hex::encode(digest)].contains(&expected.trim().to_owned()) {
        return Ok(());
    }
    Err(Error::fatal("its MD5 checksum is not the one in the manifest; copy the export again"))
}
