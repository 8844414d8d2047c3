//! The tables and columns that a destination says exist.

use std::collections::{BTreeMap, BTreeSet};

use crate::base::error::{Error, Result};
use crate::target::tables::{TableSpec, specs};
use crate::target::union::SOURCE_COLUMN;
use crate::target::{Field, Target, names, slot};

/// The tables and views that concern one target, with their columns.
#[derive(Clone, Debug, Default)]
pub struct Catalogue {
    columns: BTreeMap<String, Vec<String>>,
    /// The targets whose state tables are listed.
    targets: BTreeSet<String>,
    /// What each of our tables is for, where the destination stores that with the table.
    #[cfg(feature = "iceberg")]
    pub(super) roles: BTreeMap<String, String>,
}

impl Catalogue {
    /// Adds the tables and columns that exist once `target` is fully created.
    pub fn completed(mut self, target: &Target) -> Self {
        for table in specs(target) {
            table.fields.iter().for_each(|field| self.add(&table.name, &field.name));
        }
        self
    }

    pub fn has(&self, table: &str) -> bool {
        self.columns.contains_key(&names::comparable(table))
    }

    /// Fails if the table does not exist.
    pub fn require(&self, table: &str) -> Result<()> {
        if self.has(table) {
            return Ok(());
        }
        Err(Error::fatal(format!("{table} was dropped; `dynamerge backfill TABLE` makes it again")))
    }

    /// Returns whether all of the target's tables of items or keys exist.
    pub fn has_tables_of(&self, target: &Target) -> bool {
        specs(target).all(|table| self.has(&table.name))
    }

    pub fn columns(&self, table: &str) -> &[String] {
        self.columns.get(&names::comparable(table)).map_or(&[], Vec::as_slice)
    }

    pub fn has_column(&self, table: &str, column: &str) -> bool {
        self.columns(table).contains(&names::comparable(column))
    }

    /// Returns the fields for which the table has no column.
    pub fn missing<'a>(&self, table: &str, fields: &[&'a Field]) -> Vec<&'a Field> {
        fields.iter().copied().filter(|field| !self.has_column(table, &field.name)).collect()
    }

    /// Returns whether the table exists without its token or its key, as none of ours does.
    pub fn is_foreign(&self, table: &TableSpec) -> bool {
        let mut vital = table.identity.iter().copied().chain([table.target.field(slot::TOKEN)]);
        self.has(&table.name) && vital.any(|field| !self.has_column(&table.name, &field.name))
    }

    /// Fails if something other than a union has this name.
    pub fn check_union(&self, name: &str) -> Result<()> {
        if !self.has(name) || self.has_column(name, SOURCE_COLUMN) {
            return Ok(());
        }
        Err(Error::usage(format!(
            "{name} exists and is not a union, so it is left alone; give `union` another name"
        )))
    }

    /// Returns a catalogue of only these tables.
    pub fn only(&self, tables: impl IntoIterator<Item = String>) -> Self {
        let mut only = Self::default();
        for table in tables.into_iter().map(|table| names::comparable(&table)) {
            only.columns.extend(self.columns.get(&table).map(|columns| (table, columns.clone())));
        }
        only
    }

    pub fn targets(&self) -> impl Iterator<Item = &String> {
        self.targets.iter()
    }

    pub fn add(&mut self, table: &str, column: &str) {
        if !self.has(table) {
            self.targets.extend(table.to_lowercase().strip_prefix(names::STATE).map(String::from));
        }
        if !self.has_column(table, column) {
            let columns = self.columns.entry(names::comparable(table)).or_default();
            columns.push(names::comparable(column));
        }
    }
}

pub fn foreign(table: &str) -> Error {
    Error::fatal(format!(
        "{table} exists and dynamerge did not make it, so it is left alone; rename or drop it, \
         write to another schema, or choose another name (`target`) in the configuration"
    ))
}
