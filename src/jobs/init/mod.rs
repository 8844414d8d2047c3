//! Proposes a configuration from a sample of a table. It shows no item's value
//! other than the fixed parts of keys and the names of entity types.

mod credentials;
mod entities;
mod files;
mod glossary;
mod interpretations;
mod keys;
mod kind_attribute;
mod one_table;
mod parts;
mod periods;
mod personal;
mod privacy;
mod project;
mod records;
mod roles;
mod selecting;
mod text;
mod variables;
mod views;
mod words;

pub use files::Files;
pub use project::NewProject;
pub use text::propose;

use std::collections::HashMap;

use crate::aws::{Aws, Table};
use crate::base::error::Result;
use crate::base::retry::Retry;
use crate::item::{Item, Key, KeyType};
use crate::source::table::TableReader;
use crate::target::Test;

pub struct Sample {
    pub table: String,
    /// Partition key first.
    pub keys: Vec<(String, KeyType)>,
    pub ttl: Option<String>,
    /// In an order that depends only on their keys.
    pub items: Vec<Item>,
    /// The tests that leave out OneTable's own items, if the table has any. `items` has only those that pass.
    filter: Vec<(String, Test)>,
    /// The facet of each item, if a NoSQL Workbench model lists it under one.
    facets: HashMap<Key, String>,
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
        let filter = one_table::filter(keys.first().map_or("", |(name, _)| name), &items);
        items.retain(|item| filter.iter().all(|(name, test)| test.passes(item.get(name))));
        Self { table, keys, ttl, items, filter, facets: HashMap::new() }
    }

    /// Returns the facet that lists exactly the items at these positions.
    fn facet_of(&self, members: &[usize]) -> Option<&str> {
        let facet = |item: &usize| {
            let names = self.keys.iter().map(|(name, _)| name.as_str());
            self.facets.get(&Key::of(&self.items[*item], names).ok()?)
        };
        let first = facet(members.first()?)?;
        let listed = self.facets.values().filter(|other| *other == first).count();
        (listed == members.len() && members.iter().all(|item| facet(item) == Some(first)))
            .then_some(first)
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
