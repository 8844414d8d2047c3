//! Proposes a configuration from a sample of a table. It shows no item's value
//! other than the fixed parts of keys and the names of entity types.

mod credentials;
mod entities;
mod files;
mod glossary;
mod interpretations;
mod keys;
mod personal;
mod project;
mod records;
mod selecting;
mod text;
mod variables;
mod views;
mod words;

pub use files::Files;
pub use project::NewProject;
pub use text::propose;

use crate::aws::{Aws, Table};
use crate::base::error::Result;
use crate::base::retry::Retry;
use crate::item::{Item, KeyType};
use crate::source::table::TableReader;

/// The start of the partition key of an item with which OneTable keeps a value unique.
const MARKER: &str = "_unique#";

pub struct Sample {
    pub table: String,
    /// Partition key first.
    pub keys: Vec<(String, KeyType)>,
    pub ttl: Option<String>,
    /// In an order that depends only on their keys.
    pub items: Vec<Item>,
    /// Whether the table has OneTable's items that only keep a value unique. `items` leaves those out.
    has_markers: bool,
}

impl Sample {
    pub async fn read(aws: &Aws, name: &str, count: usize) -> Result<Self> {
        let retry = Retry::default();
        let table = retry.run(async || Table::describe(aws, name).await).await?;
        let ttl = retry.run(async || aws.ttl_attribute(name).await).await.unwrap_or_else(|error| {
            tracing::warn!(
                "table {name:?}: its TTL attribute is told by name alone, since {error}"
            );
            None
        });
        let items = TableReader::new(&retry, &table, None).await.sample(count).await?;
        if items.is_empty() {
            tracing::warn!("table {name:?} is empty, so only its keys are known");
        }
        let items = items.into_iter().map(|(_, item)| item).collect();
        Ok(Self::new(table.source.name.clone(), table.keys.clone(), ttl, items))
    }

    fn new(
        table: String,
        keys: Vec<(String, KeyType)>,
        ttl: Option<String>,
        mut items: Vec<Item>,
    ) -> Self {
        let (partition, before) = (keys.first().map_or("", |(name, _)| name), items.len());
        items.retain(|item| keys::text(item, partition).is_none_or(|key| !key.starts_with(MARKER)));
        Self { has_markers: items.len() < before, table, keys, ttl, items }
    }

    /// Returns whether the attribute is a key of the table, or by its name that of an index.
    fn is_any_key(&self, attribute: &str) -> bool {
        let name = crate::target::names::fold(attribute);
        let digit = name
            .strip_prefix("gs")
            .is_some_and(|rest| rest.starts_with(|next: char| next.is_ascii_digit()));
        self.is_key(attribute) || name.starts_with("gsi") || name.starts_with("lsi") || digit
    }

    fn is_key(&self, attribute: &str) -> bool {
        self.keys.iter().any(|(key, _)| key == attribute)
    }
}
