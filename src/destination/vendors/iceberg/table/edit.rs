//! One commit: the files that it writes, and the requirement that no other commit came in between.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;

use arrow_array::{Int64Array, StringArray};
use iceberg::spec::{
    DataContentType, DataFile, ManifestContentType, NestedField, Operation, PrimitiveType, Schema,
    SchemaRef, Type,
};
use roaring::RoaringTreemap;

use super::contents::{PATH_ID, POSITION_ID, Positions};
use super::files::unwritable;
use super::manifests::Entry;
use super::reader::{Column, Reader};
use super::{Contents, Pending, Place, Table, Writer};
use crate::base::error::Result;
use crate::base::time::Micros;
use crate::destination::vendors::iceberg::catalog::{Commit, Properties};
use crate::target::{Field, Row};

/// Readers open every delete file, so small ones are joined once there are this many.
const MOST_SMALL_DELETES: usize = 4;
const SMALL_DELETES_BYTES: u64 = 1 << 20;

pub struct Edit<'a> {
    pub(super) contents: &'a Contents,
    pub(super) time: Micros,
    /// The `_skippr_loaded_at` of the rows that this commit adds.
    pub loaded_at: Micros,
    pub properties: Properties,
    /// The pending files that are no longer pending after this commit.
    pub(super) forgotten: Vec<Pending>,
    pub(super) schema: SchemaRef,
    pub(super) added: Vec<(DataFile, Option<i64>)>,
    /// The paths of the added files that a later attempt needs, so that a conflict must not delete them.
    lasting: HashSet<String>,
    /// The data files that go, by their places in `contents`.
    pub(super) removed: BTreeSet<usize>,
    deleted: BTreeMap<usize, RoaringTreemap>,
    rewritten: BTreeSet<usize>,
    pub(super) changes_rows: bool,
    /// Whether `loaded_at` has been given to rows, which may be another table's.
    pub(super) has_appended: bool,
}

impl<'a> Edit<'a> {
    pub fn new(contents: &'a Contents) -> Self {
        Self {
            contents,
            time: contents.table.next_time(),
            loaded_at: contents.table.load_time(),
            properties: Properties::new(),
            forgotten: contents.pending.values().cloned().collect(),
            schema: contents.table.metadata.current_schema().clone(),
            added: Vec::new(),
            lasting: HashSet::new(),
            removed: BTreeSet::new(),
            deleted: BTreeMap::new(),
            rewritten: BTreeSet::new(),
            changes_rows: !contents.pending.is_empty(),
            has_appended: !contents.pending.is_empty(),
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

    /// Adds files that stay if the commit is refused.
    pub fn add_lasting(&mut self, files: Vec<DataFile>) {
        self.lasting.extend(files.iter().map(|file| file.file_path().to_owned()));
        self.add(files);
    }

    pub fn forget(&mut self, file: &Pending) {
        self.forgotten.push(file.clone());
    }

    pub async fn append(&mut self, fields: &[&Field], rows: &[Row]) -> Result<()> {
        self.has_appended = true;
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

    pub fn has_deleted(&self, Place { file, position }: Place) -> bool {
        self.deleted.get(&file).is_some_and(|deleted| deleted.contains(position))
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
    pub async fn commit(self) -> Result<Table> {
        let table = &self.contents.table;
        self.try_commit().await?.ok_or_else(|| table.conflict())
    }

    /// Commits like `commit`, but returns `None` if another writer's commit came first.
    pub async fn try_commit(mut self) -> Result<Option<Table>> {
        let (contents, table) = (self.contents, &self.contents.table);
        let has_deletes = !self.deleted.is_empty() || !self.removed.is_empty();
        Box::pin(self.copy_rewritten()).await?;
        let unlisted = self.add_pending();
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
            .map(|(file, _)| file.file_path().to_owned())
            .filter(|path| !self.lasting.contains(path))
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
                // A file that stays behind is removed with the other stray ones.
                let _ = table.discard(&unlisted).await;
                return Ok(Some(committed));
            }
            match Box::pin(self.renewed_since(&base)).await? {
                Some(renewed) => base = renewed,
                None => {
                    // After an error the commit may have landed, so only a refusal lets its files be deleted.
                    let _ = table.discard(&written).await;
                    return Ok(None);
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

    /// Adds the pending files that were not written again, and returns the paths of the others.
    fn add_pending(&mut self) -> Vec<String> {
        let (contents, mut unlisted) = (self.contents, Vec::new());
        for (place, pending) in &contents.pending {
            let file = &*contents.data[*place].0.file;
            if self.removed.contains(place) {
                unlisted.push(file.file_path().to_owned());
            } else {
                self.loaded_at = self.loaded_at.max(pending.loaded_at);
                self.add_lasting(vec![file.clone()]);
            }
        }
        unlisted
    }

    async fn copy_rewritten(&mut self) -> Result<()> {
        let (contents, mut writer) = (self.contents, self.writer()?);
        let columns = writer.columns();
        // A file that loses its last row goes, so that no delete has to be written for it.
        let is_emptied = |(file, rows): &(&usize, &RoaringTreemap)| {
            let (entry, deleted) = &contents.data[**file];
            deleted.len() + rows.len() >= entry.file.record_count()
        };
        self.rewritten.extend(self.deleted.iter().filter(is_emptied).map(|(file, _)| *file));
        let outdated = contents.pending.iter().filter(|(_, file)| !contents.table.can_list(file));
        self.rewritten.extend(outdated.map(|(place, _)| *place));
        let rewritten = std::mem::take(&mut self.rewritten);
        let entries = || rewritten.iter().map(|file| &contents.data[*file]);
        let sequence = entries().map(|(entry, _)| entry.sequence).max();
        self.removed.extend(&rewritten);
        if !self.changes_rows && entries().all(|(_, deleted)| deleted.is_empty()) {
            let files = Vec::from_iter(entries().map(|(entry, _)| &*entry.file));
            if let Some(joined) = Box::pin(contents.table.splice(&self.schema, &files)).await? {
                self.added.push((joined, sequence));
                return Ok(());
            }
        }
        for file in rewritten {
            let (entry, deleted) = &contents.data[file];
            let deleted = deleted | self.deleted.remove(&file).unwrap_or_default();
            writer.loaded_at = contents.pending.contains_key(&file).then_some(self.loaded_at);
            contents.copy(entry, &deleted, &columns, &mut writer).await?;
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
