//! A catalogue that is a local folder. Each table has `metadata/vN.metadata.json`, and a hint that says which N is last.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use async_trait::async_trait;
use iceberg::spec::{
    FormatVersion, PartitionSpec, Schema, SortOrder, TableMetadata, TableMetadataBuilder,
};

use super::{Catalog, Commit, Loaded, Properties};
use crate::aws::Aws;
use crate::base::error::{Error, Result};
use crate::base::hash::random_id;
use crate::destination::vendors::iceberg::table::files::{on_disk, unwritable, write_durably};

const HINT: &str = "version-hint.text";

pub struct Folder(pub PathBuf);

#[async_trait]
impl Catalog for Folder {
    async fn list(&self) -> Result<Vec<String>> {
        let entries = match fs::read_dir(&self.0) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries.map_err(on_disk(&self.0))?,
        };
        let names = entries.filter_map(|entry| entry.ok()?.file_name().into_string().ok());
        let is_table = |name: &String| Self::is_table(&self.0.join(name));
        let mut names: Vec<_> =
            names.filter(|name| !name.starts_with('.')).filter(is_table).collect();
        names.sort();
        Ok(names)
    }

    async fn load(&self, name: &str) -> Result<Option<Loaded>> {
        Ok(self.latest(name)?.map(|(_, loaded)| loaded))
    }

    // The table is made beside its place, so that a kill leaves no half of one.
    async fn create(&self, name: &str, schema: Schema, properties: Properties) -> Result<()> {
        let (_lock, place, draft) = (self.lock()?, self.0.join(name), self.0.join(".new"));
        if Self::is_table(&place) {
            return Ok(());
        }
        remove_empty_folders(&place);
        if place.exists() {
            return Err(crate::destination::foreign(&place.display().to_string()));
        }
        let (spec, order) = (PartitionSpec::unpartition_spec(), SortOrder::unsorted_order());
        let location = place.display().to_string();
        let built =
            TableMetadataBuilder::new(schema, spec, order, location, FormatVersion::V2, properties)
                .and_then(TableMetadataBuilder::build);
        let _ = fs::remove_dir_all(&draft);
        for folder in ["data", "metadata"].map(|folder| draft.join(folder)) {
            fs::create_dir_all(&folder).map_err(on_disk(&folder))?;
        }
        publish(&draft.join("metadata"), 1, &built.map_err(unwritable)?.metadata)?;
        fs::rename(&draft, &place).map_err(on_disk(&place))
    }

    async fn commit(&self, name: &str, commit: Commit) -> Result<Option<Loaded>> {
        let _lock = self.lock()?;
        let Some((version, current)) = self.latest(name)? else { return Ok(None) };
        if commit.requirements.iter().any(|needed| needed.check(Some(&current.metadata)).is_err()) {
            return Ok(None);
        }
        let folder = self.metadata(name);
        let builder =
            current.metadata.into_builder(Some(file(&folder, version).display().to_string()));
        let mut updates = commit.updates.into_iter();
        let built = updates.try_fold(builder, |builder, update| update.apply(builder));
        let built = built.and_then(TableMetadataBuilder::build).map_err(unwritable)?;
        if !publish(&folder, version + 1, &built.metadata)? {
            return Ok(None);
        }
        for old in built.expired_metadata_logs.iter().map(|log| Path::new(&log.metadata_file)) {
            if old.starts_with(&folder) {
                let _ = fs::remove_file(old);
            }
        }
        Ok(Some(Loaded { metadata: built.metadata, ..current }))
    }

    async fn drop_table(&self, name: &str) -> Result<bool> {
        let (_lock, place) = (self.lock()?, self.0.join(name));
        let bin = self.0.join(".dropped");
        let empty = || if bin.exists() { fs::remove_dir_all(&bin) } else { Ok(()) };
        let aside = || if place.exists() { fs::rename(&place, &bin) } else { Ok(()) };
        empty().and_then(|()| aside()).and_then(|()| empty()).map_err(on_disk(&place))?;
        Ok(true)
    }
}

impl Folder {
    pub fn is_table(folder: &Path) -> bool {
        folder.join("metadata").join(HINT).is_file()
    }

    fn metadata(&self, name: &str) -> PathBuf {
        self.0.join(name).join("metadata")
    }

    /// Keeps other processes from committing until the file is dropped.
    fn lock(&self) -> Result<File> {
        match fs::create_dir(&self.0) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                return Err(Error::usage(format!(
                    "the folder above {} does not exist; create it, or choose another path",
                    self.0.display()
                )));
            }
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
            made => made.map_err(on_disk(&self.0))?,
        }
        let lock = File::create(self.0.join(".lock")).map_err(on_disk(&self.0))?;
        lock.lock().map(|()| lock).map_err(on_disk(&self.0))
    }

    /// The hint is written after its version, so it may be behind.
    fn latest(&self, name: &str) -> Result<Option<(u64, Loaded)>> {
        let folder = self.metadata(name);
        let hint = match fs::read_to_string(folder.join(HINT)) {
            Err(error)
                if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) =>
            {
                return Ok(None);
            }
            hint => hint.map_err(on_disk(&folder))?,
        };
        let mut version: u64 = hint.trim().parse().map_err(|_| {
            Error::fatal(format!(
                "{} holds no number; write the greatest N of vN.metadata.json there",
                folder.join(HINT).display()
            ))
        })?;
        while version < u64::MAX - 1 && file(&folder, version + 1).exists() {
            version += 1;
        }
        let text = fs::read(file(&folder, version)).map_err(on_disk(&file(&folder, version)))?;
        let loaded = Loaded::parse(
            name,
            &serde_json::from_slice(&text).unwrap_or_default(),
            Aws::default(),
        )?;
        let location = Path::new(loaded.metadata.location().trim_start_matches("file:"));
        if location.canonicalize().ok() != self.0.join(name).canonicalize().ok() {
            return Err(Error::fatal(format!(
                "{name} was made in {}, and Iceberg names its files by their whole paths; \
                 move the folder back, or delete this copy and run a backfill",
                location.display()
            )));
        }
        Ok(Some((version, loaded)))
    }
}

fn file(folder: &Path, version: u64) -> PathBuf {
    folder.join(format!("v{version}.metadata.json"))
}

fn remove_empty_folders(place: &Path) {
    for folder in [&place.join("data"), &place.join("metadata"), place] {
        let _ = fs::remove_dir(folder);
    }
}

/// Returns false if the version exists. Another engine does not take our lock, but cannot replace a link either.
fn publish(folder: &Path, version: u64, metadata: &TableMetadata) -> Result<bool> {
    let draft = folder.join(format!(".{}", random_id()));
    write_durably(&draft, &serde_json::to_vec(metadata).map_err(unwritable)?)?;
    let linked = fs::hard_link(&draft, file(folder, version));
    let _ = fs::remove_file(&draft);
    match linked {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => return Ok(false),
        linked => linked.map_err(on_disk(folder))?,
    }
    write_durably(&draft, version.to_string().as_bytes())?;
    fs::rename(&draft, folder.join(HINT)).map_err(on_disk(folder))?;
    File::open(folder).and_then(|folder| folder.sync_all()).map_err(on_disk(folder))?;
    Ok(true)
}
