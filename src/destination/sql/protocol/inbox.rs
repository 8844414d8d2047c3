//! The inbox's table, and what a protocol does with it.

use super::Counting;
use crate::destination::sql::Script;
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

/// Sizes are of rows as JSON.
#[derive(Clone, Copy)]
pub struct Limits {
    /// The most that one request can write directly.
    pub write_bytes: usize,
    pub append_bytes: usize,
    /// The most that one merge takes on, and so how much a backfill appends between merges.
    pub merge_bytes: u64,
    pub bills_table_per_merge: bool,
}

impl Limits {
    /// Escaped once more, 4 MB still fits BigQuery's request of 10 MB.
    pub const REMOTE: Self = Self {
        write_bytes: 4_000_000,
        append_bytes: 4_000_000,
        merge_bytes: 4 << 30,
        bills_table_per_merge: false,
    };
}

/// The part of a protocol that only warehouses with transactions have.
pub trait Inbox {
    fn limits(&self) -> Limits;

    /// How many times a write repeats its rows in the request.
    fn copies(&self, target: &Target, counting: Counting) -> usize;

    /// Appends, then fails if the layout is stale. In that order, so that `migrate`, which changes
    /// the state and then empties the inbox, cannot miss an append that was acknowledged.
    fn append(&self, target: &Target, id: &str, rows: &[Row]) -> Vec<Script>;

    /// Applies the newest change per key among these appends, and removes them, atomically.
    fn merge(&self, target: &Target, ids: &[&str], counting: Counting) -> Script;
}
