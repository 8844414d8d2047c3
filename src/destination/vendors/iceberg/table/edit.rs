//! One commit: the files that it writes, its snapshot, and the requirement that no other commit came in between.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;

use arrow_array::{Int64Array, StringArray};
use iceberg::TableUpdate;
use iceberg::spec::{
    DataContentType, DataFile, MAIN_BRANCH, ManifestContentType, ManifestFile, NestedField,
    Operation, PrimitiveType, Schema, SchemaRef, Snapshot, SnapshotReference, SnapshotRetention,
    Summary, Type,
};
use roaring::RoaringTreemap;

use super::contents::{PATH_ID, POSITION_ID, Positions};
use super::files::unwritable;
use super::manifests::{Entry, Listing};
use super::reader::{Column, Reader};
use super::{Contents, LOADED_AT, Place, Table, WRITE_MODE, Writer};
use crate::base::error::Result;
use crate::base::time::{self, Micros};
use crate::destination::vendors::iceberg::catalog::{Commit, Properties};
use crate::target::{Field, Row};

/// A manifest with fewer files is joined with the commit's own.
const FULL_MANIFEST: usize = 100;
/// Readers open every delete file, so small ones are joined once there are this many.
const MOST_SMALL_DELETES: usize = 4;
const SMALL_DELETES_BYTES: u64 = 1 << 20;

pub struct Edit<'a> {
    contents: &'a Contents,
    /// The time of the commit, for `_skippr_loaded_at`.
    pub time: Micros,
    pub properties: Properties,
    pub(super) schema: SchemaRef,
    pub(super) added: Vec<(DataFile, Option<i64>)>,
    /// Whether a later attempt needs the added files, so that a conflict must not delete them.
    pub(super) keeps_files: bool,
    /// The data files that go, by their places in `contents`.
    pub(super) removed: BTreeSet<usize>,
    deleted: BTreeMap<usize, RoaringTreemap>,
    rewritten: BTreeSet<usize>,
    pub(super) changes_rows: bool,
}

impl<'a> Edit<'a> {
    pub fn new(contents: &'a Contents) -> Self {
        Self {
            contents,
            time: contents.table.next_time(),
            properties: Properties::new(),
            schema: contents.table.metadata.current_schema().clone(),
            added: Vec::new(),
            keeps_files: false,
            removed: BTreeSet::new(),
            deleted: BTreeMap::new(),
            rewritten: BTreeSet::new(),
            changes_rows: false,
        }
    }

    pub fn is_empty(&self) -> bool {
        !self.changes_rows && self.rewritten.is_empty() && self.properties.is_empty()
    }

    /// Returns a writer, whose files `add` takes.
    pub fn writer(&self) -> Result<Writer<'a>> {
        Writer::new(&self.contents.table, self.schema.clone(), DataContentType::Data)
    }

    pub fn add(&mut self, files: Vec<DataFile>) {
        self.changes_rows |= !files.is_empty();
        self.added.extend(files.into_iter().map(|file| (file, None)));
    }

    pub async fn append(&mut self, fields: &[&Field], rows: &[Row]) -> Result<()> {
        let mut writer = self.writer()?;
        writer.write_rows(fields, rows).await?;
        writer.finish().await.map(|files| self.add(files))
    }

    pub fn delete(&mut self, Place { file, position }: Place) {
        if !self.contents.data[file].1.contains(position) {
            self.changes_rows = true;
            self.deleted.entry(file).or_default().insert(position);
        }
        if self.contents.table.copies_on_write() {
            self.rewritten.insert(file);
        }
    }

    /// Deletes the row, which may be deleted already, and writes its file again without it.
    pub fn purge(&mut self, place: Place) {
        self.delete(place);
        self.rewrite(place.file);
    }

    /// Has the file's live rows written again, together with those of the other such files.
    pub(super) fn rewrite(&mut self, file: usize) {
        self.rewritten.insert(file);
    }

    /// Commits, even if nothing has changed. Returns the table as it is then.
    pub async fn commit(mut self) -> Result<Table> {
        let (contents, table) = (self.contents, &self.contents.table);
        let has_deletes = !self.deleted.is_empty() || !self.removed.is_empty();
        Box::pin(self.copy_rewritten()).await?;
        let (delete_files, joined) = Box::pin(self.write_deletes()).await?;
        // Another engine's compaction looks for new deletes only in snapshots with the right label.
        let operation = match (self.changes_rows, has_deletes) {
            (true, true) => Operation::Overwrite,
            (false, _) if !self.removed.is_empty() || !joined.is_empty() => Operation::Replace,
            _ => Operation::Append,
        };
        let gone = self.removed.iter().map(|file| contents.data[*file].0.file.file_path());
        let gone: HashSet<_> = gone.chain(joined).collect();
        let mut written: Vec<_> = self
            .added
            .iter()
            .filter(|_| !self.keeps_files)
            .map(|(file, _)| file.file_path().to_owned())
            .collect();
        written.extend(delete_files.iter().map(|file| file.file_path().to_owned()));
        let summary = self.summary(operation, &delete_files, &gone);

        let id = (uuid::Uuid::new_v4().as_u64_pair().1 >> 1).max(1) as i64;
        let delete_files = delete_files.into_iter().map(|file| (file, None)).collect();
        let mut manifests = Vec::new();
        for (content, added) in [
            (ManifestContentType::Data, std::mem::take(&mut self.added)),
            (ManifestContentType::Deletes, delete_files),
        ] {
            let (kept, listing) = self.listing(content, added, &gone);
            if !listing.added.is_empty()
                || !listing.existing.is_empty()
                || !listing.removed.is_empty()
            {
                let manifest =
                    Box::pin(table.write_manifest((id, self.schema.clone()), content, listing))
                        .await?;
                written.push(manifest.manifest_path.clone());
                manifests.push(manifest);
            }
            manifests.extend(kept);
        }
        let mut base = table.clone();
        loop {
            let list = Box::pin(base.write_list(id, manifests.clone())).await?;
            written.push(list.clone());
            let commit = Commit {
                requirements: base.same_contents(),
                updates: self.updates(&base, id, list, summary.clone()),
            };
            if let Some(committed) = base.commit(commit).await? {
                return Ok(committed);
            }
            match Box::pin(self.renewed_since(&base)).await? {
                Some(renewed) => base = renewed,
                None => {
                    // After an error the commit may have landed, so only a refusal lets its files be deleted.
                    let _ = table.discard(&written).await;
                    return Err(table.conflict());
                }
            }
        }
    }

    /// Returns the table as it is now, if this edit holds the lock and the commits since `base` have changed no file.
    /// Each renewal of the lease is such a commit, so a rewrite that outlasts one could otherwise never land.
    async fn renewed_since(&self, base: &Table) -> Result<Option<Table>> {
        if base.lake.locked.is_none() || !self.properties.is_empty() {
            return Ok(None);
        }
        let loaded = base.lake.ask(base.lake.catalog.load(&base.name)).await?;
        let Some(now) = loaded.map(|loaded| Table::new(&base.lake, base.name.clone(), loaded))
        else {
            return Ok(None);
        };
        let is_renewed = now.same_schema() == base.same_schema()
            && now.metadata.current_snapshot_id() != base.metadata.current_snapshot_id()
            && now.contents().await?.paths() == self.contents.paths();
        base.lake.check_fence().await.map(|()| is_renewed.then_some(now))
    }

    async fn copy_rewritten(&mut self) -> Result<()> {
        let (contents, mut writer, mut sequence) = (self.contents, self.writer()?, None);
        let columns = writer.columns();
        for file in std::mem::take(&mut self.rewritten) {
            let (entry, deleted) = &contents.data[file];
            let deleted = deleted | self.deleted.remove(&file).unwrap_or_default();
            contents.copy(entry, &deleted, &columns, &mut writer).await?;
            sequence = sequence.max(Some(entry.sequence));
            self.removed.insert(file);
        }
        self.added.extend(writer.finish().await?.into_iter().map(|file| (file, sequence)));
        Ok(())
    }

    /// Returns the new delete files, and the paths of those that they replace. No delete may outlast its data file,
    /// since some readers count rows by subtracting the deletes.
    async fn write_deletes(&self) -> Result<(Vec<DataFile>, Vec<&'a str>)> {
        let Contents { table, data, deletes, .. } = self.contents;
        let staying = data.iter().enumerate().filter(|(file, _)| !self.removed.contains(file));
        let staying: BTreeMap<_, _> =
            staying.map(|(_, (entry, deleted))| (entry.file.file_path(), deleted)).collect();
        let is_small = |entry: &Entry| entry.file.file_size_in_bytes() < SMALL_DELETES_BYTES;
        let joins = !self.deleted.is_empty()
            && deletes.iter().filter(|(entry, _)| is_small(entry)).count() >= MOST_SMALL_DELETES;
        let path = |file: usize| data[file].0.file.file_path().to_owned();
        let mut positions: Positions =
            self.deleted.iter().map(|(file, rows)| (path(*file), rows.clone())).collect();
        let mut joined = Vec::new();
        for (entry, own) in deletes {
            let dangles = !self.removed.is_empty()
                && own.keys().any(|path| !staying.contains_key(path.as_str()));
            if dangles || (joins && is_small(entry)) {
                joined.push(entry.file.file_path());
                for (path, rows) in own.iter() {
                    if let Some(deleted) = staying.get(path.as_str()) {
                        *positions.entry(path.clone()).or_default() |= rows & *deleted;
                    }
                }
            }
        }
        let column =
            |id, name, kind| Arc::new(NestedField::required(id, name, Type::Primitive(kind)));
        let columns = [
            column(PATH_ID, "file_path", PrimitiveType::String),
            column(POSITION_ID, "pos", PrimitiveType::Long),
        ];
        let schema = Schema::builder().with_fields(columns).build().map_err(unwritable)?;
        let mut writer = Writer::new(table, Arc::new(schema), DataContentType::PositionDeletes)?;
        for (path, rows) in &positions {
            for rows in Vec::from_iter(rows.iter().map(|position| position as i64)).chunks(8192) {
                let paths = StringArray::from_iter_values(std::iter::repeat_n(path, rows.len()));
                writer
                    .write(vec![Arc::new(paths), Arc::new(Int64Array::from(rows.to_vec()))])
                    .await?;
            }
        }
        Ok((writer.finish().await?, joined))
    }

    /// Returns the manifests of this content that stay as they are, and what a new one has to list. One that lists a
    /// removed file never stays, since another engine's may have bounds of that file's values.
    fn listing(
        &self,
        content: ManifestContentType,
        added: Vec<(DataFile, Option<i64>)>,
        gone: &HashSet<&str>,
    ) -> (Vec<ManifestFile>, Listing) {
        let own =
            || self.contents.manifests.iter().filter(|(manifest, _)| manifest.content == content);
        let is_gone = |entry: &Entry| gone.contains(entry.file.file_path());
        let is_untouched =
            added.is_empty() && !own().flat_map(|(_, entries)| entries.iter()).any(is_gone);
        let (mut kept, mut listing) = (Vec::new(), Listing { added, ..Listing::default() });
        for (manifest, entries) in own() {
            if (is_untouched || entries.len() >= FULL_MANIFEST)
                && !manifest.has_deleted_files()
                && !entries.iter().any(is_gone)
            {
                kept.push(manifest.clone());
                continue;
            }
            for entry in entries.iter() {
                if is_gone(entry) { &mut listing.removed } else { &mut listing.existing }
                    .push(entry.clone());
            }
        }
        (kept, listing)
    }

    fn summary(
        &self,
        operation: Operation,
        delete_files: &[DataFile],
        gone: &HashSet<&str>,
    ) -> Summary {
        let before = self
            .contents
            .manifests
            .iter()
            .flat_map(|(_, entries)| entries.iter().map(|entry| &*entry.file));
        let (removed, kept): (Vec<_>, Vec<_>) =
            before.partition(|file| gone.contains(file.file_path()));
        let added: Vec<_> = self.added.iter().map(|(file, _)| file).chain(delete_files).collect();
        let mut figures = Properties::from([
            (LOADED_AT.into(), self.time.to_string()),
            ("total-equality-deletes".into(), "0".into()),
        ]);
        for (files, of_data, of_deletes) in [
            (&added, "added", "added"),
            (&removed, "deleted", "removed"),
            (&[&kept[..], &added].concat(), "total", "total"),
        ] {
            let (data, deletes): (Vec<&DataFile>, Vec<_>) =
                files.iter().partition(|file| file.content_type() == DataContentType::Data);
            let rows =
                |files: &[&DataFile]| files.iter().map(|file| file.record_count()).sum::<u64>();
            let named = [
                (format!("{of_data}-data-files"), data.len() as u64),
                (format!("{of_data}-records"), rows(&data)),
                (format!("{of_deletes}-delete-files"), deletes.len() as u64),
                (format!("{of_deletes}-position-deletes"), rows(&deletes)),
                (
                    format!("{of_deletes}-files-size"),
                    files.iter().map(|file| file.file_size_in_bytes()).sum(),
                ),
            ];
            let shown = named.into_iter().filter(|(_, figure)| *figure > 0 || of_data == "total");
            figures.extend(shown.map(|(name, figure)| (name, figure.to_string())));
        }
        Summary { operation, additional_properties: figures }
    }

    fn updates(&self, table: &Table, id: i64, list: String, summary: Summary) -> Vec<TableUpdate> {
        let (metadata, schema_id, mut updates) =
            (&table.metadata, self.schema.schema_id(), Vec::new());
        if schema_id != metadata.current_schema_id() {
            updates = table.switch_to(self.schema.as_ref().clone());
        }
        // The table remembers the mode, so that one command without the option does not lock its readers out.
        let mut properties = self.properties.clone();
        properties.extend(table.lake.write_mode.clone().map(|mode| (WRITE_MODE.to_owned(), mode)));
        let snapshot = Snapshot::builder()
            .with_snapshot_id(id)
            .with_parent_snapshot_id(metadata.current_snapshot_id())
            .with_sequence_number(metadata.next_sequence_number())
            .with_timestamp_ms(
                (time::now() / 1000).max(metadata.last_updated_ms().saturating_add(1)),
            )
            .with_manifest_list(list)
            .with_summary(summary)
            .with_schema_id(schema_id)
            .build();
        let reference = SnapshotReference::new(id, SnapshotRetention::branch(None, None, None));
        updates.extend([
            TableUpdate::AddSnapshot { snapshot },
            TableUpdate::SetSnapshotRef { ref_name: MAIN_BRANCH.into(), reference },
        ]);
        updates.extend(
            (!properties.is_empty()).then_some(TableUpdate::SetProperties { updates: properties }),
        );
        updates
    }
}

impl Contents {
    /// Writes these columns of the file's rows, except the deleted ones.
    pub(super) async fn copy(
        &self,
        entry: &Entry,
        deleted: &RoaringTreemap,
        columns: &[Column],
        writer: &mut Writer<'_>,
    ) -> Result<()> {
        if deleted.len() >= entry.file.record_count() {
            return Ok(());
        }
        let reader = Reader::open(&self.table.files, &entry.file).await?;
        for group in reader.groups() {
            let live: Vec<_> =
                group.rows.clone().filter(|position| !deleted.contains(*position)).collect();
            if !live.is_empty() {
                Box::pin(reader.read(&group, columns, Some(&live), async |_, arrays| {
                    writer.write(arrays).await
                }))
                .await?;
            }
        }
        Ok(())
    }
}
