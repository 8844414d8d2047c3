//! The live files of a table's current snapshot, and the rows that are deleted from them.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::{Arc, Mutex};

use arrow_array::ArrayRef;
use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use arrow_schema::DataType;
use futures_util::{StreamExt, TryStreamExt, stream};
use iceberg::spec::{DataContentType, DataFileFormat, FormatVersion, ManifestFile};
use roaring::RoaringTreemap;

use super::files::{REQUESTS_AT_ONCE, unreadable};
use super::manifests::Entry;
use super::reader::Reader;
use super::{Pending, Table};
use crate::base::error::{Error, Result};
use crate::base::threads::locked;
use crate::destination::vendors::iceberg::catalog::newer_format;

/// The field ids that the format reserves for a position delete.
pub const PATH_ID: i32 = i32::MAX - 101;
pub const POSITION_ID: i32 = i32::MAX - 102;

/// Deleted positions, by the path of their data file.
pub type Positions = BTreeMap<String, RoaringTreemap>;

/// What was last read from manifests and from delete files, which never change.
#[derive(Default)]
pub struct Cache {
    entries: Memo<Vec<Entry>>,
    positions: Memo<Positions>,
    /// The paths that each manifest or list of manifests names.
    pub(super) paths: Memo<Vec<String>>,
}

pub(super) struct Memo<T>(Mutex<HashMap<String, Arc<T>>>);

pub struct Contents {
    pub table: Table,
    pub(super) manifests: Vec<(ManifestFile, Arc<Vec<Entry>>)>,
    /// The data files, each with its deleted positions.
    pub(super) data: Vec<(Entry, RoaringTreemap)>,
    pub(super) deletes: Vec<(Entry, Arc<Positions>)>,
    /// The data files that no snapshot lists yet, by their places in `data`.
    pub(super) pending: BTreeMap<usize, Pending>,
}

impl Table {
    /// Fails if the table has something that we cannot read or write.
    pub async fn contents(&self) -> Result<Contents> {
        self.check_format()?;
        let (cache, mut manifests) = (&self.lake.cache, Vec::new());
        if let Some(snapshot) = self.metadata.current_snapshot() {
            let read = async |manifest: ManifestFile| {
                let entries = cache
                    .entries
                    .get(&manifest.manifest_path, 64, self.entries_of(&manifest))
                    .await?;
                Ok::<_, Error>((manifest, entries))
            };
            let listed = stream::iter(self.manifests_of(snapshot).await?);
            manifests = listed.map(read).buffered(REQUESTS_AT_ONCE).try_collect().await?;
        }
        let (mut data, mut deletes) = (Vec::new(), Vec::new());
        for (manifest, entries) in &manifests {
            for entry in entries.iter() {
                self.check_file(manifest, entry)?;
                let is_data = entry.file.content_type() == DataContentType::Data;
                if is_data { &mut data } else { &mut deletes }.push(entry.clone());
            }
        }
        let read = async |entry: Entry| {
            let positions =
                cache.positions.get(entry.file.file_path(), 64, self.positions_in(&entry)).await?;
            Ok::<_, Error>((entry, positions))
        };
        let deletes: Vec<_> =
            stream::iter(deletes).map(read).buffered(REQUESTS_AT_ONCE).try_collect().await?;
        let with_deleted = |entry: Entry| {
            let later = deletes.iter().filter(|(delete, _)| delete.sequence >= entry.sequence);
            let own = later.filter_map(|(_, positions)| positions.get(entry.file.file_path()));
            let deleted = own.fold(RoaringTreemap::new(), |all, more| all | more);
            (entry, deleted)
        };
        let data = data.into_iter().map(with_deleted).collect();
        Ok(Contents { table: self.clone(), manifests, data, deletes, pending: BTreeMap::new() })
    }

    fn check_format(&self) -> Result<()> {
        if self.metadata.format_version() != FormatVersion::V2 {
            return Err(newer_format(&self.name, self.metadata.format_version() as u64));
        }
        match self.metadata.default_partition_spec().fields().first() {
            Some(field) => Err(self.refusal(
                &format!("a partition spec, with the field {}", field.name),
                "drop that field",
            )),
            None => Ok(()),
        }
    }

    fn check_file(&self, manifest: &ManifestFile, Entry { file, .. }: &Entry) -> Result<()> {
        let fault = match file.content_type() {
            _ if manifest.partition_spec_id != self.metadata.default_partition_spec_id() => {
                "files of another partition spec"
            }
            DataContentType::EqualityDeletes => "equality deletes",
            _ if file.file_format() != DataFileFormat::Parquet => "files that are not Parquet",
            _ => return Ok(()),
        };
        Err(self.refusal(fault, "have that engine rewrite the table's files without them"))
    }

    fn refusal(&self, what: &str, fix: &str) -> Error {
        Error::fatal(format!(
            "another engine has given {} {what}, which dynamerge cannot work with; {fix}",
            self.name
        ))
    }

    async fn positions_in(&self, entry: &Entry) -> Result<Positions> {
        let (reader, mut all) = (Reader::open(&self.files, &entry.file).await?, Positions::new());
        let mut take = async |_, arrays: Vec<ArrayRef>| {
            for pair in
                arrays[0].as_string::<i32>().iter().zip(arrays[1].as_primitive::<Int64Type>())
            {
                let (Some(path), Some(position @ 0..)) = pair else {
                    return Err(unreadable(entry.file.file_path())("a delete has no position"));
                };
                match all.get_mut(path) {
                    Some(positions) => positions,
                    None => all.entry(path.to_owned()).or_default(),
                }
                .insert(position.unsigned_abs());
            }
            Ok(())
        };
        for group in reader.groups() {
            reader
                .read(
                    &group,
                    &[(PATH_ID, DataType::Utf8), (POSITION_ID, DataType::Int64)],
                    None,
                    &mut take,
                )
                .await?;
        }
        Ok(all)
    }
}

impl Contents {
    /// Counts the rows, or only those of the files that were added after this sequence number.
    pub fn rows(&self, after: Option<i64>) -> u64 {
        let chosen = self.data.iter().filter(|(entry, _)| Some(entry.sequence) > after);
        chosen.map(|(entry, deleted)| entry.file.record_count().saturating_sub(deleted.len())).sum()
    }

    /// Returns the places of all data files.
    pub fn files(&self) -> std::ops::Range<usize> {
        0..self.data.len()
    }

    pub(super) fn paths(&self) -> HashSet<&str> {
        let entries = self.manifests.iter().flat_map(|(_, entries)| entries.iter());
        entries.map(|entry| entry.file.file_path()).collect()
    }

    pub fn bytes(&self) -> u64 {
        self.data.iter().map(|(entry, _)| entry.file.file_size_in_bytes()).sum()
    }
}

impl<T> Default for Memo<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T> Memo<T> {
    /// Returns what is known of the path, or else reads it. All is forgotten once `most` paths are known.
    pub async fn get(
        &self,
        path: &str,
        most: usize,
        read: impl Future<Output = Result<T>>,
    ) -> Result<Arc<T>> {
        if let Some(known) = locked(&self.0).get(path) {
            return Ok(known.clone());
        }
        let value = Arc::new(Box::pin(read).await?);
        let mut known = locked(&self.0);
        if known.len() >= most {
            known.clear();
        }
        known.insert(path.to_owned(), value.clone());
        Ok(value)
    }
}
