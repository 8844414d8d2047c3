//! Files that a load has written and that no snapshot lists yet. Each is noted in a property of the table. Setting a
//! property makes no snapshot, so loaders conflict neither with each other nor with a merge.

use std::ops::Range;
use std::sync::Arc;

use iceberg::TableUpdate;
use iceberg::spec::{DataContentType, DataFile};

use super::manifests::Entry;
use super::reader::Reader;
use super::{Contents, Table};
use crate::base::error::Result;
use crate::base::time::{self, DAY, Micros};
use crate::destination::vendors::iceberg::catalog::Commit;

/// The start of a pending file's property. The file's name follows it.
const PENDING: &str = "dynamerge.pending.";
/// The property with the greatest `_skippr_loaded_at` that has been committed.
pub(super) const LAST_LOADED: &str = "dynamerge.last-loaded";
/// S3 Tables removes a file that no snapshot has listed for three days.
const USABLE_FOR: Micros = 2 * DAY;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Pending {
    /// The `_skippr_loaded_at` of the file's rows.
    pub loaded_at: Micros,
    pub name: String,
    pub rows: u64,
    pub bytes: u64,
}

impl Pending {
    pub(super) fn property(&self) -> String {
        format!("{PENDING}{}", self.name)
    }

    fn value(&self) -> String {
        format!("[{},{},{}]", self.loaded_at, self.rows, self.bytes)
    }

    fn parse(property: &str, value: &str) -> Option<Self> {
        let name = property.strip_prefix(PENDING).filter(|name| !name.contains('/'))?.to_owned();
        let (loaded_at, rows, bytes) = serde_json::from_str(value).ok()?;
        Some(Self { loaded_at, name, rows, bytes })
    }
}

impl Table {
    /// Returns the pending files, oldest first.
    pub fn pending(&self) -> Vec<Pending> {
        let properties = self.metadata.properties().iter();
        let mut pending: Vec<_> =
            properties.filter_map(|(name, value)| Pending::parse(name, value)).collect();
        pending.sort();
        pending
    }

    /// Returns the `_skippr_loaded_at` for new rows. Readers use that column as a cursor, so it stands still while
    /// files are pending: their rows will be committed later, and must not be behind.
    pub fn load_time(&self) -> Micros {
        let oldest = self.pending().into_iter().find(|file| self.can_list(file));
        oldest.map_or_else(|| self.next_time(), |file| file.loaded_at)
    }

    /// Returns whether the file can be committed as it is. If not, its rows are written again.
    pub(super) fn can_list(&self, file: &Pending) -> bool {
        let last = self.property(LAST_LOADED).and_then(|text| text.parse().ok());
        Some(file.loaded_at) >= last && time::now() - file.loaded_at < USABLE_FOR
    }

    /// Notes the files as pending. Returns false, and notes nothing, if a snapshot has come since this table was loaded.
    pub async fn add_pending(&self, files: &[DataFile], loaded_at: Micros) -> Result<bool> {
        let note = |file: &DataFile| {
            let name = file.file_path().rsplit('/').next().unwrap_or_default().to_owned();
            let (rows, bytes) = (file.record_count(), file.file_size_in_bytes());
            let pending = Pending { loaded_at, name, rows, bytes };
            (pending.property(), pending.value())
        };
        let updates =
            vec![TableUpdate::SetProperties { updates: files.iter().map(note).collect() }];
        Ok(self.commit(Commit { requirements: self.same_contents(), updates }).await?.is_some())
    }

    /// Reads the file's counts and bounds from its footer. Fails with a stale layout if the file is missing.
    pub async fn describe(&self, file: &Pending) -> Result<DataFile> {
        let path = self.pending_path(file);
        let reader = Reader::at(&self.files, &path, file.bytes).await?;
        let schema = self.metadata.current_schema();
        self.described(schema, DataContentType::Data, reader.footer(), (path.clone(), file.bytes))
    }

    pub(super) fn pending_path(&self, file: &Pending) -> String {
        format!("{}/{}", self.folder("data"), file.name)
    }
}

impl Contents {
    /// Adds pending files after the listed ones, so that they can be scanned and an edit commits them. Returns their
    /// places.
    pub fn include(&mut self, files: &[(Pending, DataFile)]) -> Range<usize> {
        let (first, sequence) = (self.data.len(), self.table.metadata.next_sequence_number());
        for (pending, file) in files {
            let file = Arc::new(file.clone());
            let entry = Entry { file, snapshot_id: 0, sequence, file_sequence: sequence };
            self.pending.insert(self.data.len(), pending.clone());
            self.data.push((entry, Default::default()));
        }
        first..self.data.len()
    }
}
