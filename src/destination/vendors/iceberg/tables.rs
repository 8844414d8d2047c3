//! Finds our tables in the catalogue. S3 Tables takes no name that starts with `_`, so our own lose that letter.

use super::Lake;
use super::catalog::Properties;
use super::table::{Contents, Table, schema_of};
use crate::base::error::{Error, Result};
use crate::destination::{Schema, foreign, stale_layout};
use crate::target::{Field, Target, names, tables};

/// The property that marks a table as ours, and says what it is for.
pub const ROLE: &str = "dynamerge.role";
pub const TARGET: &str = "target";
pub const VERSIONS: &str = "versions";
/// The role of the tombstones, the history's records and the logs.
pub const PART: &str = "part";

/// The start of our own tables' names in the catalogue.
const OWN: &str = "skippr_";

pub fn is_legal(name: &str) -> bool {
    let is_plain =
        |letter: char| letter.is_ascii_lowercase() || letter.is_ascii_digit() || letter == '_';
    name.chars().all(is_plain) && !name.is_empty() && !name.starts_with('_')
}

/// Returns the catalogue's name for a table, or `None` if it can have none.
pub fn in_catalog(name: &str) -> Option<&str> {
    let stored = if name.starts_with(names::RESERVED) {
        &name[1..]
    } else {
        Some(name).filter(|name| !name.starts_with(OWN))?
    };
    is_legal(stored).then_some(stored)
}

pub fn from_catalog(stored: &str) -> String {
    format!("{}{stored}", if stored.starts_with(OWN) { "_" } else { "" })
}

/// Returns the name of the table that readers query for the target's versions.
pub fn versions_of(target: &str) -> String {
    format!("{target}_history")
}

impl Lake {
    pub async fn table(&self, name: &str) -> Result<Option<Table>> {
        let Some(name) = in_catalog(name) else { return Ok(None) };
        let loaded = self.ask(self.catalog.load(name)).await?;
        Ok(loaded.map(|loaded| Table::new(self, name.to_owned(), loaded)))
    }

    /// Loads a table that should exist, and that we have made for this role.
    pub(super) async fn own(&self, name: &str, role: &str) -> Result<Table> {
        let missing = || Error::stale(format!("{} is missing", in_catalog(name).unwrap_or(name)));
        with_role(self.table(name).await?.ok_or_else(missing)?, role)
    }

    /// Loads a table of this role, and creates it first if need be.
    pub(super) async fn ensure(
        &self,
        name: &str,
        role: &str,
        fields: &[&Field],
        mut properties: Properties,
    ) -> Result<Table> {
        if let Some(table) = self.table(name).await? {
            return with_role(table, role);
        }
        let stored = in_catalog(name).ok_or_else(|| {
            Error::usage(format!(
                "{name} cannot be the name of an Iceberg table; choose a `target` of a to z, digits and `_`, which starts with neither `_` nor {OWN}"
            ))
        })?;
        properties.insert(ROLE.into(), role.into());
        self.ask(self.catalog.create(stored, schema_of(fields)?, properties)).await?;
        self.own(name, role).await
    }

    /// Returns the contents of the target's table with this prefix.
    pub(super) async fn contents(&self, target: &Target, prefix: &str) -> Result<Contents> {
        let name = target.table(prefix);
        let table = self.own(&name, if prefix.is_empty() { TARGET } else { PART }).await?;
        let spec = tables::specs(target).find(|spec| spec.name == name);
        if let Some(Err(error)) = spec.map(|spec| table.check_types(&spec.fields)) {
            // A migration may be the cause.
            self.confirm(target).await?;
            return Err(if target.state.status.is_moving() { stale_layout() } else { error });
        }
        self.ask(table.contents()).await
    }
}

fn with_role(table: Table, role: &str) -> Result<Table> {
    if table.property(ROLE) == Some(role) { Ok(table) } else { Err(foreign(&table.name)) }
}
