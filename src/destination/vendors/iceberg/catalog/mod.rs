//! A catalogue knows each table's current metadata, and replaces it atomically.

mod folder;
mod login;
mod rest;

use std::collections::HashMap;

use async_trait::async_trait;
pub use folder::Folder;
use iceberg::spec::{Schema, TableMetadata};
use iceberg::{TableRequirement, TableUpdate};
pub use rest::{Rest, Service};
use serde::Deserialize;
use serde_json::Value;

use crate::aws::Aws;
use crate::base::error::{Error, Result};

pub type Properties = HashMap<String, String>;

/// The tables of one namespace, by the names that the catalogue has for them.
#[async_trait]
pub trait Catalog: Send + Sync {
    async fn list(&self) -> Result<Vec<String>>;

    async fn load(&self, name: &str) -> Result<Option<Loaded>>;

    /// Creates an unpartitioned table of format 2, unless the name is taken.
    async fn create(&self, name: &str, schema: Schema, properties: Properties) -> Result<()>;

    /// Returns `None` if the commit is certain to have changed nothing, since a requirement failed or the table is gone.
    /// After an error, the commit may have landed.
    async fn commit(&self, name: &str, commit: Commit) -> Result<Option<Loaded>>;

    /// Returns whether the table's files are gone too, or will go.
    async fn drop_table(&self, name: &str) -> Result<bool>;
}

#[derive(Clone, serde::Serialize)]
pub struct Commit {
    pub requirements: Vec<TableRequirement>,
    pub updates: Vec<TableUpdate>,
}

#[derive(Clone)]
pub struct Loaded {
    pub metadata: TableMetadata,
    /// The snapshots that a branch or a tag names.
    pub named: Vec<i64>,
    /// The account in which the table's files are reached.
    pub aws: Aws,
}

impl Loaded {
    pub fn parse(name: &str, json: &Value, aws: Aws) -> Result<Self> {
        if let Some(format) = json["format-version"].as_u64().filter(|format| *format > 3) {
            return Err(newer_format(name, format));
        }
        let metadata = TableMetadata::deserialize(json).map_err(|error| {
            Error::fatal(format!("the metadata of {name} is not Iceberg's"))
                .with_vendor_text(error.to_string())
        })?;
        let references = json["refs"].as_object().into_iter().flat_map(|named| named.values());
        let named = references.filter_map(|reference| reference["snapshot-id"].as_i64()).collect();
        Ok(Self { metadata, named, aws })
    }
}

pub fn newer_format(name: &str, format: u64) -> Error {
    Error::fatal(format!(
        "{name} has Iceberg's format version {format}, and dynamerge writes only version 2; \
         drop the table in that engine, and run a backfill"
    ))
}
