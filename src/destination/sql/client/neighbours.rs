//! What else of ours is in the schema, found without reading every state.

use std::collections::BTreeSet;

use super::Schema;
use crate::base::error::{Error, Kind, Result};
use crate::destination::sql::catalogue::foreign;
use crate::destination::sql::syntax::list;
use crate::destination::sql::{state_row, tables};
use crate::target::names;

/// A target, or what `drop` has left of one, as far as its hints tell.
pub struct Neighbour {
    pub name: String,
    /// Of the table that was asked about.
    pub may_hold: bool,
    pub may_be_private: bool,
    pub has_hints: bool,
}

impl Schema<'_> {
    /// It takes one request, however many there are.
    pub async fn neighbours(&self, table: &str) -> Result<Vec<Neighbour>> {
        let (syntax, holds) = (self.0.syntax(), state_row::holds(table));
        let wanted =
            [state_row::FORMAT_COLUMN, state_row::HAS_HINTS, state_row::MAY_BE_PRIVATE, &holds];
        let catalogue = match &self.0.listing {
            Some(listing) => listing.clone(),
            None => {
                let is_state = syntax.starts_with("TABLE_NAME", &syntax.stored_name(names::STATE));
                let wanted = list(wanted, |column| syntax.literal(&syntax.stored_name(column)));
                self.read_catalogue(&format!(" AND {is_state} AND COLUMN_NAME IN ({wanted})"))
                    .await?
                    .into()
            }
        };
        let neighbour = |name: &String| {
            let state = format!("{}{name}", names::STATE);
            let [is_state, has_hints, is_private, holds] =
                wanted.map(|column| catalogue.has_column(&state, column));
            let is_target = !name.starts_with(names::RESERVED) || name.starts_with(names::DROPPED);
            (is_target && (is_state || has_hints)).then(|| Neighbour {
                name: name.clone(),
                may_hold: holds || !has_hints,
                may_be_private: is_private || !has_hints,
                has_hints,
            })
        };
        Ok(catalogue.targets().filter_map(neighbour).collect())
    }

    /// The shadows of which any table exists.
    pub async fn stagings(&self) -> Result<BTreeSet<String>> {
        let syntax = self.0.syntax();
        let has_staging = syntax
            .expressions()
            .position("TABLE_NAME", &syntax.literal(&syntax.stored_name(names::STAGING)));
        let select = format!(
            "SELECT DISTINCT TABLE_NAME {} AND {has_staging} > 0",
            syntax.columns_of_schema()
        );
        let staging = |table: &str| {
            let table = table.to_lowercase();
            let (prefix, id) = table.trim_end_matches("_old").split_once(names::STAGING)?;
            let is_ours = tables::prefixes().any(|ours| ours == prefix)
                && id.len() >= 12
                && id.bytes().all(|byte| byte.is_ascii_hexdigit());
            is_ours.then(|| format!("{}{id}", names::STAGING))
        };
        Ok(self
            .0
            .query(select)
            .await?
            .iter()
            .flatten()
            .flatten()
            .filter_map(|table| staging(table))
            .collect())
    }

    /// The error for a name that is in use. It says so if another target has it.
    pub(super) async fn taken(&self, name: &str, wanting: &crate::target::Target) -> Result<Error> {
        for end in name
            .match_indices('_')
            .map(|(end, _)| end)
            .chain([name.len()])
            .rev()
            .filter(|end| *end > 0)
        {
            let owner = match self.0.load(&name[..end]).await {
                Err(error) if error.kind() == Kind::Fatal => None,
                loaded => loaded?,
            };
            let has_name = |owner: &crate::target::Target| {
                owner.name == name || owner.state.status.views.owned.iter().any(|view| view == name)
            };
            if let Some(owner) = owner.filter(has_name) {
                let role = if owner.name == name {
                    "the target".to_owned()
                } else {
                    format!("a view of {}, the target", owner.name)
                };
                return Ok(Error::fatal(format!(
                    "{name} is {role} of table {0}, and table {1:?} needs that name too; give {1:?} another `target` in the configuration",
                    owner.state.source, wanting.state.source.name
                )));
            }
        }
        Ok(foreign(name))
    }
}
