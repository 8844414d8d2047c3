//! Reads and writes the Avro files that list a snapshot's files.

use std::sync::Arc;

use iceberg::io::FileIO;
use iceberg::spec::{
    DataFile, DataFileBuilder, FormatVersion, Manifest, ManifestContentType, ManifestFile,
    ManifestList, ManifestListWriter, ManifestWriterBuilder, SchemaRef, Snapshot,
};

use super::Table;
use super::files::{unreadable, unwritable};
use crate::base::error::Result;

/// A live file, with the numbers that a later manifest must repeat.
#[derive(Clone)]
pub struct Entry {
    pub file: Arc<DataFile>,
    pub snapshot_id: i64,
    /// The sequence number of its rows, which a compaction keeps.
    pub sequence: i64,
    pub file_sequence: i64,
}

/// What a new manifest lists. An added file has the sequence number of its rows, unless that is the commit's.
#[derive(Default)]
pub struct Listing {
    pub added: Vec<(DataFile, Option<i64>)>,
    pub existing: Vec<Entry>,
    pub removed: Vec<Entry>,
}

impl Table {
    pub(super) async fn manifests_of(&self, snapshot: &Snapshot) -> Result<Vec<ManifestFile>> {
        let path = snapshot.manifest_list();
        let list =
            ManifestList::parse_with_version(&self.files.get(path, None).await?, FormatVersion::V2);
        Ok(list.map_err(unreadable(path))?.consume_entries().into_iter().collect())
    }

    /// An added entry inherits what it lacks from its manifest.
    pub(super) async fn entries_of(&self, manifest: &ManifestFile) -> Result<Vec<Entry>> {
        let parsed = self.manifest(&manifest.manifest_path).await?;
        let live = parsed.entries().iter().filter(|entry| entry.is_alive()).map(|entry| Entry {
            file: Arc::new(entry.data_file.clone()),
            snapshot_id: entry.snapshot_id.unwrap_or(manifest.added_snapshot_id),
            sequence: entry.sequence_number.unwrap_or(manifest.sequence_number),
            file_sequence: entry.file_sequence_number.unwrap_or(manifest.sequence_number),
        });
        Ok(live.collect())
    }

    /// Returns the paths of the manifest's live files.
    pub(super) async fn paths_in(&self, manifest: &str) -> Result<Vec<String>> {
        let parsed = self.manifest(manifest).await?;
        Ok(parsed
            .entries()
            .iter()
            .filter(|entry| entry.is_alive())
            .map(|entry| entry.file_path().to_owned())
            .collect())
    }

    async fn manifest(&self, path: &str) -> Result<Manifest> {
        Manifest::parse_avro(&self.files.get(path, None).await?).map_err(unreadable(path))
    }

    pub(super) async fn write_manifest(
        &self,
        (snapshot_id, schema): (i64, SchemaRef),
        content: ManifestContentType,
        Listing { added, existing, removed }: Listing,
    ) -> Result<ManifestFile> {
        let (memory, path) = (FileIO::new_with_memory(), self.new_path("metadata", "avro"));
        let spec = self.metadata.default_partition_spec().as_ref().clone();
        let write = async {
            let builder = ManifestWriterBuilder::new(
                memory.new_output(&path)?,
                Some(snapshot_id),
                schema,
                spec,
            );
            let mut writer = match content {
                ManifestContentType::Data => builder.build_v2_data(),
                ManifestContentType::Deletes => builder.build_v2_deletes(),
            };
            for (file, sequence) in added {
                writer.add_file(file, sequence.unwrap_or(-1))?;
            }
            for Entry { file, snapshot_id, sequence, file_sequence } in existing {
                writer.add_existing_file(
                    Arc::unwrap_or_clone(file),
                    snapshot_id,
                    sequence,
                    Some(file_sequence),
                )?;
            }
            // The crate's name for this says "delete file", but it marks any file as removed.
            for Entry { file, sequence, file_sequence, .. } in removed {
                writer.add_delete_file(
                    without_bounds(&file, self.metadata.default_partition_spec_id())?,
                    sequence,
                    Some(file_sequence),
                )?;
            }
            Ok::<_, iceberg::Error>((
                writer.write_manifest_file().await?,
                memory.new_input(&path)?.read().await?,
            ))
        };
        let (manifest, bytes) = write.await.map_err(unwritable)?;
        self.files.put(&path, bytes).await.map(|()| manifest)
    }

    /// Returns the path of the new snapshot's list of manifests.
    pub(super) async fn write_list(
        &self,
        snapshot_id: i64,
        manifests: Vec<ManifestFile>,
    ) -> Result<String> {
        let (memory, path) = (FileIO::new_with_memory(), self.new_path("metadata", "avro"));
        let (parent, sequence) =
            (self.metadata.current_snapshot_id(), self.metadata.next_sequence_number());
        let write = async {
            let mut writer = ManifestListWriter::v2(
                memory.new_output(&path)?.writer().await?,
                snapshot_id,
                parent,
                sequence,
            );
            writer.add_manifests(manifests.into_iter())?;
            writer.close().await?;
            memory.new_input(&path)?.read().await
        };
        self.files.put(&path, write.await.map_err(unwritable)?).await.map(|()| path)
    }
}

/// The entry of a removed file is part of the current snapshot, and the file's bounds may be erased values.
fn without_bounds(file: &DataFile, spec_id: i32) -> iceberg::Result<DataFile> {
    let mut bare = DataFileBuilder::default();
    bare.content(file.content_type())
        .file_path(file.file_path().to_owned())
        .file_format(file.file_format());
    bare.record_count(file.record_count())
        .file_size_in_bytes(file.file_size_in_bytes())
        .partition_spec_id(spec_id);
    bare.build()
        .map_err(|error| iceberg::Error::new(iceberg::ErrorKind::DataInvalid, error.to_string()))
}
