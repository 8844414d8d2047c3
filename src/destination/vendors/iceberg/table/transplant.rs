//! Replaces a table's columns and rows in one commit, with files that were written into its folder beforehand.

use std::sync::Arc;

use iceberg::spec::{
    DataContentType, DataFile, FormatVersion, NestedField, Schema, SchemaRef, StructType, Type,
    deserialize_data_file_from_json, serialize_data_file_to_json,
};

use super::files::{unreadable, unwritable};
use super::{Contents, Edit, OWN_FILE, Table, Writer};
use crate::base::error::{Error, Kind, Result};

pub struct Transplant {
    schema: SchemaRef,
    pub files: Vec<DataFile>,
}

/// The table's last field id, the schema, and each file as JSON.
type Saved = (i32, Schema, Vec<String>);

impl Transplant {
    /// Returns one with these columns and no files yet. A column keeps its id if it keeps its name and its type.
    pub fn new(table: &Table, columns: Vec<(&str, Type)>) -> Result<Self> {
        let (present, mut last) =
            (table.metadata.current_schema().as_struct(), table.metadata.last_column_id());
        let column = |(name, kind): (&str, Type)| match present.field_by_name(name) {
            Some(same) if *same.field_type == kind => same.clone(),
            _ => {
                last += 1;
                Arc::new(NestedField::optional(last, name, kind))
            }
        };
        let schema = table.numbered(
            Schema::builder().with_fields(Vec::from_iter(columns.into_iter().map(column))),
        )?;
        Ok(Self { schema: Arc::new(schema), files: Vec::new() })
    }

    /// Writes the columns and the rows of `source` into the table's folder.
    pub async fn of(table: &Table, source: &Contents) -> Result<Self> {
        let theirs = source.table.metadata.current_schema().as_struct().fields();
        if let Some(nested) = theirs.iter().find(|field| !field.field_type.is_primitive()) {
            let (column, name) = (&nested.name, &source.table.name);
            return Err(Error::fatal(format!(
                "the column {column} of {name} is yours and is nested, so it cannot be moved; drop it first"
            )));
        }
        let columns = theirs.iter().map(|field| (field.name.as_str(), (*field.field_type).clone()));
        let mut transplant = Self::new(table, columns.collect())?;
        let mut writer = transplant.writer(table)?;
        let kinds = writer.columns().into_iter().map(|(_, kind)| kind);
        let columns: Vec<_> = theirs.iter().map(|field| field.id).zip(kinds).collect();
        for (entry, deleted) in &source.data {
            source.copy(entry, deleted, &columns, &mut writer).await?;
        }
        transplant.files = writer.finish().await?;
        Ok(transplant)
    }

    pub fn writer<'a>(&self, table: &'a Table) -> Result<Writer<'a>> {
        Writer::new(table, self.schema.clone(), DataContentType::Data)
    }

    /// Saves this beside the table's metadata, so that any process can commit it.
    pub async fn save(self, table: &Table, name: &str) -> Result<()> {
        let json = |file| {
            serialize_data_file_to_json(file, &StructType::new(Vec::new()), FormatVersion::V2)
        };
        let files =
            self.files.into_iter().map(json).collect::<Result<_, _>>().map_err(unwritable)?;
        let saved: Saved =
            (table.metadata.last_column_id(), Arc::unwrap_or_clone(self.schema), files);
        table
            .files
            .put(&path(table, name), serde_json::to_vec(&saved).map_err(unwritable)?.into())
            .await
    }

    /// Returns `None` if none was saved under this name, or if the table has since given its new ids to other columns.
    pub async fn load(table: &Table, name: &str) -> Result<Option<Self>> {
        let path = path(table, name);
        let bytes = match table.files.get(&path, None).await {
            Err(error) if error.kind() == Kind::StaleLayout => return Ok(None),
            bytes => bytes?,
        };
        let saved = serde_json::from_slice::<Saved>(&bytes).ok();
        let Some((_, schema, files)) =
            saved.filter(|(last, ..)| *last == table.metadata.last_column_id())
        else {
            return Ok(None);
        };
        let (spec, schema) =
            (table.metadata.default_partition_spec_id(), table.numbered(schema.into_builder())?);
        let file = |json: &String| {
            deserialize_data_file_from_json(json, spec, &StructType::new(Vec::new()), &schema)
        };
        let files = files.iter().map(file).collect::<Result<_, _>>().map_err(unreadable(&path))?;
        Ok(Some(Self { schema: Arc::new(schema), files }))
    }

    /// Deletes what `save` wrote, which has bounds of the files' values.
    pub async fn forget(table: &Table, name: &str) -> Result<()> {
        table.discard(&[path(table, name)]).await
    }

    pub fn into_edit(self, contents: &Contents) -> Edit<'_> {
        let mut edit = Edit::new(contents);
        edit.add_lasting(self.files);
        (edit.schema, edit.removed) = (self.schema, (0..contents.data.len()).collect());
        edit.changes_rows = true;
        edit
    }
}

fn path(table: &Table, name: &str) -> String {
    format!("{}/{OWN_FILE}{name}.json", table.folder("metadata"))
}
