//! The inbox's table, and what a protocol does with it.

use crate::destination::sql::Script;
use crate::destination::sql::script::rows_to_json;
use crate::destination::{Counting, Limits};
use crate::target::{Row, Target};

/// One row of the inbox.
pub struct Append<'a> {
    pub id: &'a str,
    pub shape: &'a str,
    pub changes: usize,
    pub json: String,
}

impl<'a> Append<'a> {
    pub fn new(target: &'a Target, id: &'a str, rows: &[Row]) -> Self {
        let changes = rows.iter().filter(|row| target.is_change(row)).count();
        Self { id, shape: &target.state.status.shape, changes, json: rows_to_json(rows) }
    }
}

/// The part of a protocol that only warehouses with transactions have.
pub trait InboxSql {
    fn limits(&self) -> Limits;

    /// Returns how many times a write repeats its rows in the request.
    fn copies(&self, target: &Target, counting: Counting) -> usize;

    /// Returns scripts that append the rows and then check the state version. The order matters: `migrate` changes the
    /// state and then empties the inbox, so it cannot miss an append that was acknowledged.
    fn append(&self, target: &Target, id: &str, rows: &[Row]) -> Vec<Script>;

    /// Returns one script that does what `append` does for all the parts, if the warehouse has a cheaper way for many
    /// rows. The warehouse may refuse that way.
    fn append_many(&self, target: &Target, parts: &[(String, &[Row])]) -> Option<Script>;

    /// Returns a script that atomically applies the newest change per key among these appends, and removes them.
    fn merge(&self, target: &Target, ids: &[&str], counting: Counting) -> Script;
}
