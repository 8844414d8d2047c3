//! Puts a shadow's tables in the place of a target's, and back, or moves a target's to another
//! name. Each can be repeated from any point.

use super::Swaps;
use crate::base::error::Result;
use crate::destination::sql::tables;
use crate::target::{Policy, Target, names};

/// The target under whose name the former tables and state are kept during a swap.
pub fn backup_name(staging: &str) -> String {
    format!("{staging}_old")
}

/// Where one table of the target, of the shadow and of the former target would be.
struct Places {
    names: [String; 3],
    exist: [bool; 3],
    /// Whether the target has such a table before the swap, and after it.
    wanted: [bool; 2],
}

impl Swaps<'_> {
    /// False, with nothing done, if a table of the shadow is neither there nor in its new place.
    pub async fn swap_in(&self, next: &Target, before: &Policy, staging: &str) -> Result<bool> {
        let renames = |Places { names: [table, new, former], exist, wanted }| match (exist, wanted)
        {
            ([true, ..], [_, false]) => Some(vec![(table, former)]),
            (_, [_, false]) | ([true, false, true], _) | ([true, false, _], [false, _]) => {
                Some(Vec::new())
            }
            ([true, true, _], _) => Some(vec![(table.clone(), former), (new, table)]),
            ([false, true, _], _) => Some(vec![(new, table)]),
            _ => None,
        };
        let places = self.places(next, before, staging).await?;
        match places.into_iter().map(renames).collect::<Option<Vec<_>>>() {
            Some(renames) => self.rename(renames.concat()).await.map(|()| true),
            None => Ok(false),
        }
    }

    /// For a swap that cannot be undone: each place gets the shadow's table, or else the former one.
    pub async fn swap_in_what_is_left(&self, next: &Target, staging: &str) -> Result<()> {
        let renames = |Places { names: [table, new, former], exist, .. }| match exist {
            [true, true, _] => vec![(table.clone(), former), (new, table)],
            [false, true, _] => vec![(new, table)],
            [false, false, true] => vec![(former, table)],
            _ => Vec::new(),
        };
        let places = self.places(next, &next.state.policy, staging).await?;
        self.rename(places.into_iter().flat_map(renames).collect()).await
    }

    pub async fn swap_back(&self, next: &Target, before: &Policy, staging: &str) -> Result<()> {
        let renames = |Places { names: [table, new, former], exist, wanted }| match (exist, wanted)
        {
            ([true, _, true], _) => vec![(table.clone(), new), (former, table)],
            ([false, _, true], _) => vec![(former, table)],
            ([true, false, false], [false, _]) => vec![(table, new)],
            _ => Vec::new(),
        };
        let places = self.places(next, before, staging).await?;
        self.rename(places.into_iter().flat_map(renames).collect()).await
    }

    /// For a run that has lost its mark, and may have set a table aside after that.
    pub async fn put_back_missing(&self, target: &Target, staging: &str) -> Result<()> {
        let rename = |Places { names: [table, _, former], exist, .. }| {
            matches!(exist, [false, _, true]).then_some((former, table))
        };
        let places = self.places(target, &target.state.policy, staging).await?;
        self.rename(places.into_iter().filter_map(rename).collect()).await
    }

    /// Gives every table of the target but its state to the target `to`.
    pub async fn move_tables(&self, from: &str, to: &str) -> Result<()> {
        let catalogue = self.0.schema().catalogue_of(tables::all(from)).await?;
        let is_due =
            |(table, _): &(String, _)| catalogue.has(table) && !table.starts_with(names::STATE);
        self.rename(tables::all(from).zip(tables::all(to)).filter(is_due).collect()).await
    }

    async fn places(&self, next: &Target, before: &Policy, staging: &str) -> Result<Vec<Places>> {
        let (owners, policies) =
            ([&next.name, staging, &backup_name(staging)], [before, &next.state.policy]);
        let wanted =
            |prefix| policies.map(|policy| tables::shaped(policy).any(|has| has == prefix));
        let names = |prefix| owners.map(|owner| format!("{prefix}{owner}"));
        let prefixes = || tables::prefixes().filter(|prefix| wanted(*prefix).contains(&true));
        let catalogue = self.0.schema().catalogue_of(prefixes().flat_map(names)).await?;
        let places = |prefix| Places {
            names: names(prefix),
            exist: names(prefix).map(|name| catalogue.has(&name)),
            wanted: wanted(prefix),
        };
        Ok(prefixes().map(places).collect())
    }

    async fn rename(&self, renames: Vec<(String, String)>) -> Result<()> {
        self.0
            .define(
                renames.iter().map(|(from, to)| self.0.syntax().rename_table(from, to)).collect(),
            )
            .await
    }
}
