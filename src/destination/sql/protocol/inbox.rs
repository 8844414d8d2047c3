//! The inbox's table, and what a protocol does with it.

use crate::destination::sql::Script;
use crate::destination::{Counting, Limits};
use crate::target::{ColumnType, Row, Target};

/// One row per append, with all its changes as one JSON text. So an append is seen whole or not at
/// all even by a dirty read, and the table need not follow the target's columns.
pub mod column {
    pub const ID: &str = "batch_id";
    /// The `Status::shape` that the rows were built for.
    pub const SHAPE: &str = "shape";
    pub const CHANGES: &str = "changes";
    pub const BYTES: &str = "bytes";
    pub const APPENDED_AT: &str = "appended_at";
    pub const ROWS: &str = "payload";
}

pub const COLUMNS: [(&str, ColumnType); 6] = [
    (column::ID, ColumnType::Token),
    (column::SHAPE, ColumnType::Token),
    (column::CHANGES, ColumnType::Integer),
    (column::BYTES, ColumnType::Integer),
    (column::APPENDED_AT, ColumnType::Timestamp),
    (column::ROWS, ColumnType::Text),
];

/// The part of a protocol that only warehouses with transactions have.
pub trait InboxSql {
    fn limits(&self) -> Limits;

    /// How many times a write repeats its rows in the request.
    fn copies(&self, target: &Target, counting: Counting) -> usize;

    /// Appends, then fails if the layout is stale. In that order, so that `migrate`, which changes
    /// the state and then empties the inbox, cannot miss an append that was acknowledged.
    fn append(&self, target: &Target, id: &str, rows: &[Row]) -> Vec<Script>;

    /// Applies the newest change per key among these appends, and removes them, atomically.
    fn merge(&self, target: &Target, ids: &[&str], counting: Counting) -> Script;
}
