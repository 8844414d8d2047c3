//! What an edit tells the catalogue: its manifests, its summary and its updates.

use std::collections::HashSet;

use iceberg::TableUpdate;
use iceberg::spec::{
    DataContentType, DataFile, MAIN_BRANCH, ManifestContentType, ManifestFile, Operation, Snapshot,
    SnapshotReference, SnapshotRetention, Summary,
};

use super::manifests::{Entry, Listing};
use super::pending::LAST_LOADED;
use super::{Edit, LOADED_AT, Pending, Table, WRITE_MODE};
use crate::base::time;
use crate::destination::vendors::iceberg::catalog::Properties;

/// A manifest with fewer files is joined with the commit's own.
const FULL_MANIFEST: usize = 100;

impl Edit<'_> {
    /// Returns the manifests of this content that stay as they are, and what a new one has to list. One that lists a
    /// removed file never stays, since another engine's may have bounds of that file's values.
    pub(super) fn listing(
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

    pub(super) fn summary(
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

    pub(super) fn updates(
        &self,
        table: &Table,
        id: i64,
        list: String,
        summary: Summary,
    ) -> Vec<TableUpdate> {
        let (metadata, schema_id, mut updates) =
            (&table.metadata, self.schema.schema_id(), Vec::new());
        if schema_id != metadata.current_schema_id() {
            updates = table.switch_to(self.schema.as_ref().clone());
        }
        // The table remembers the mode, so that one command without the option does not lock its readers out.
        let mut properties = self.properties.clone();
        properties.extend(table.lake.write_mode.clone().map(|mode| (WRITE_MODE.to_owned(), mode)));
        if self.has_appended {
            properties.insert(LAST_LOADED.into(), self.loaded_at.to_string());
        }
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
        let removals: Vec<_> = self.forgotten.iter().map(Pending::property).collect();
        updates
            .extend((!removals.is_empty()).then_some(TableUpdate::RemoveProperties { removals }));
        updates
    }
}
