//! One Iceberg table at one moment: its files, how to read them, and how to commit a change. This folder knows nothing
//! of targets.
//!
//! ```text
//! let contents = table.contents().await?;
//! contents.scan(&scan, |found| …).await?;
//! let mut edit = Edit::new(&contents);
//! edit.delete(places); edit.append(fields, rows).await?; edit.commit().await?;
//! ```

mod cells;
mod contents;
mod edit;
mod expiry;
pub mod files;
mod keys;
mod manifests;
mod pending;
mod reader;
mod scan;
mod snapshot;
mod splice;
mod tidying;
mod transplant;
mod writer;

use std::sync::Arc;

pub use contents::{Cache, Contents};
pub use edit::Edit;
pub use expiry::KEPT_FOR;
use files::{Files, unwritable};
use iceberg::arrow::type_to_arrow_type;
use iceberg::spec::{DataContentType, MAIN_BRANCH, NestedField, Schema, TableMetadata, Type};
use iceberg::{TableRequirement, TableUpdate};
pub use keys::Keys;
pub use pending::Pending;
use reader::Column;
pub use scan::{Found, Place, Scan};
pub use tidying::Effort;
pub use transplant::Transplant;
pub use writer::Writer;

use super::Lake;
use super::catalog::{Commit, Loaded, Properties};
use crate::base::error::{Error, Result};
use crate::base::hash::random_id;
use crate::base::time::{self, Micros};
use crate::target::Field;

/// The names of all files that we write start with this, so that no other engine's is ever taken for a stray one.
const OWN_FILE: &str = "dynamerge-";
/// The entry of a snapshot's summary that has its time in microseconds.
const LOADED_AT: &str = "dynamerge.loaded-at";

/// Iceberg's own property for how rows are deleted, and its value for readers that know no position deletes.
const WRITE_MODE: &str = "write.delete.mode";
pub const COPY_ON_WRITE: &str = "copy-on-write";

#[derive(Clone)]
pub struct Table {
    lake: Lake,
    /// The catalogue's name for the table.
    pub name: String,
    pub metadata: Arc<TableMetadata>,
    named: Vec<i64>,
    files: Files,
}

impl Table {
    pub fn new(lake: &Lake, name: String, Loaded { metadata, named, aws }: Loaded) -> Self {
        let files = Files { aws, may_be_local: lake.is_folder(), deadline: lake.deadline };
        Self { lake: lake.clone(), name, metadata: Arc::new(metadata), named, files }
    }

    pub fn property(&self, name: &str) -> Option<&str> {
        self.metadata.properties().get(name).map(String::as_str)
    }

    fn copies_on_write(&self) -> bool {
        self.lake.write_mode.as_deref().or(self.property(WRITE_MODE)) == Some(COPY_ON_WRITE)
    }

    pub fn column_names(&self) -> impl Iterator<Item = &str> {
        self.metadata.current_schema().as_struct().fields().iter().map(|field| field.name.as_str())
    }

    pub fn has_column(&self, name: &str) -> bool {
        self.metadata.current_schema().as_struct().field_by_name(name).is_some()
    }

    /// Fails if the table has one of these fields with another type.
    pub fn check_types(&self, fields: &[&Field]) -> Result<()> {
        let present: Vec<_> =
            fields.iter().copied().filter(|field| self.has_column(&field.name)).collect();
        self.columns_in(self.metadata.current_schema(), &present).map(drop)
    }

    /// Returns a time that is later than that of every earlier commit, whatever the clocks say.
    fn next_time(&self) -> Micros {
        let last = self.metadata.current_snapshot().map_or(0, |snapshot| expiry::time_of(snapshot));
        time::now().max(last.saturating_add(1))
    }

    /// Sets properties without a snapshot, so no writer conflicts with this. Only a table made again in between does.
    pub async fn set_properties(&self, updates: Properties) -> Result<()> {
        let requirements = vec![TableRequirement::UuidMatch { uuid: self.metadata.uuid() }];
        let commit = Commit { requirements, updates: vec![TableUpdate::SetProperties { updates }] };
        self.commit(commit).await?.map(drop).ok_or_else(|| self.conflict())
    }

    /// Adds the fields that the table lacks, each with a new id.
    pub async fn add_columns(&self, fields: &[&Field]) -> Result<()> {
        let missing = fields.iter().filter(|field| !self.has_column(&field.name));
        let added: Vec<_> = missing
            .zip(self.metadata.last_column_id() + 1..)
            .map(|(field, id)| column(id, field))
            .collect();
        if added.is_empty() {
            return Ok(());
        }
        let schema =
            self.metadata.current_schema().as_ref().clone().into_builder().with_fields(added);
        let commit = Commit {
            requirements: self.same_schema(),
            updates: self.switch_to(self.numbered(schema)?),
        };
        self.commit(commit).await?.map(drop).ok_or_else(|| self.conflict())
    }

    /// Returns a writer of data files that have the table's present columns.
    pub fn writer(&self) -> Result<Writer<'_>> {
        Writer::new(self, self.metadata.current_schema().clone(), DataContentType::Data)
    }

    /// Drops the table with its files.
    pub async fn remove(&self) -> Result<()> {
        if self.lake.ask(self.lake.catalog.drop_table(&self.name)).await? {
            return Ok(());
        }
        let mut paths = Vec::new();
        for folder in ["data", "metadata"] {
            paths.extend(
                self.files.list(&self.folder(folder), "").await?.into_iter().map(|(path, _)| path),
            );
        }
        self.files.delete(&paths).await
    }

    /// Returns `None` if the commit was refused. See `Catalog::commit`.
    async fn commit(&self, commit: Commit) -> Result<Option<Self>> {
        let loaded = self.lake.ask(self.lake.catalog.commit(&self.name, commit)).await?;
        let aws = self.files.aws.clone();
        Ok(loaded.map(|loaded| Self::new(&self.lake, self.name.clone(), Loaded { aws, ..loaded })))
    }

    pub fn conflict(&self) -> Error {
        Error::transient(format!("another writer committed to {} first", self.name))
    }

    fn same_schema(&self) -> Vec<TableRequirement> {
        vec![
            TableRequirement::UuidMatch { uuid: self.metadata.uuid() },
            TableRequirement::CurrentSchemaIdMatch {
                current_schema_id: self.metadata.current_schema_id(),
            },
            TableRequirement::LastAssignedFieldIdMatch {
                last_assigned_field_id: self.metadata.last_column_id(),
            },
        ]
    }

    /// Returns the requirements that nothing but properties has changed since the table was loaded.
    fn same_contents(&self) -> Vec<TableRequirement> {
        let mut requirements = self.same_schema();
        requirements.extend([
            TableRequirement::RefSnapshotIdMatch {
                r#ref: MAIN_BRANCH.into(),
                snapshot_id: self.metadata.current_snapshot_id(),
            },
            TableRequirement::DefaultSpecIdMatch {
                default_spec_id: self.metadata.default_partition_spec_id(),
            },
        ]);
        requirements
    }

    /// Gives the schema the id that a catalogue will give it.
    fn numbered(&self, schema: iceberg::spec::SchemaBuilder) -> Result<Schema> {
        let known = || self.metadata.schemas_iter();
        let next = known().map(|known| known.schema_id()).max().unwrap_or(0) + 1;
        let schema = schema.with_schema_id(next).build().map_err(unwritable)?;
        let same = known().find(|known| known.as_struct() == schema.as_struct());
        Ok(same.map_or(schema.clone(), |same| same.as_ref().clone()))
    }

    fn switch_to(&self, schema: Schema) -> Vec<TableUpdate> {
        match self.metadata.schema_by_id(schema.schema_id()) {
            Some(_) => vec![TableUpdate::SetCurrentSchema { schema_id: schema.schema_id() }],
            None => vec![
                TableUpdate::AddSchema { schema },
                TableUpdate::SetCurrentSchema { schema_id: -1 },
            ],
        }
    }

    /// Finds the fields in the schema. Fails if one is missing, or has another type.
    fn columns_in(&self, schema: &Schema, fields: &[&Field]) -> Result<Vec<Column>> {
        let find = |field: &&Field| {
            let (name, wanted) = (&field.name, cells::iceberg_type(field.kind));
            let missing = || Error::stale(format!("{} lacks its column {name}", self.name));
            let column = schema.as_struct().field_by_name(name).ok_or_else(missing)?;
            if *column.field_type != wanted {
                return Err(Error::fatal(format!(
                    "the column {name} of {} has another type than dynamerge gave it, which is {wanted}; drop that column, and run a backfill",
                    self.name
                )));
            }
            Ok((column.id, type_to_arrow_type(&wanted).map_err(unwritable)?))
        };
        fields.iter().map(find).collect()
    }

    fn folder(&self, name: &str) -> String {
        format!("{}/{name}", self.metadata.location().trim_end_matches('/'))
    }

    fn new_path(&self, folder: &str, extension: &str) -> String {
        format!("{}/{OWN_FILE}{}.{extension}", self.folder(folder), random_id())
    }
}

fn column(id: i32, field: &Field) -> Arc<NestedField> {
    NestedField::optional(id, &field.name, cells::iceberg_type(field.kind)).into()
}

/// Returns the names and the types of these fields.
pub fn typed<'a>(fields: &[&'a Field]) -> Vec<(&'a str, Type)> {
    fields.iter().map(|field| (field.name.as_str(), cells::iceberg_type(field.kind))).collect()
}

pub fn schema_of(fields: &[&Field]) -> Result<Schema> {
    let columns = fields.iter().zip(1..).map(|(field, id)| column(id, field));
    Schema::builder().with_fields(columns).build().map_err(unwritable)
}
