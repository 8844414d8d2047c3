//! What a target looks like: names, types, policy, and how an item becomes a row. No I/O.

mod cell;
mod collapse;
mod columns;
mod compression;
mod copies;
mod decode;
mod encode;
mod encoding;
mod erasures;
mod fields;
pub mod filter;
mod former;
mod hash_key;
mod hashing;
pub mod history;
mod inclusion;
mod lock;
pub mod names;
mod nested;
mod nul;
mod observations;
mod parts;
mod policy;
mod privacy;
mod redaction;
mod rehashing;
mod state;
mod status;
mod stored;
mod streams;
pub mod tables;
mod template;
mod test;
pub mod ties;
mod types;
pub mod union;
mod view;
mod warning;
mod wrapped;

pub use cell::{Row, cell_to_value, closest, flag, is_set, normalise, row_bytes};
pub use collapse::{Winner, collapse};
pub use columns::{Column, Layout, attribute_id};
pub use compression::Compression;
pub use copies::{Copies, OfPath, SEPARATORS, Shapes, is_electrodb, template_for};
pub use decode::{Decoder, token_of};
pub use encode::Encoder;
pub use encode::{Batch, PlannedRow, Reach};
pub use encoding::Encoding;
pub use erasures::{Erasure, Erasures};
pub use fields::{Field, Target, slot};
pub use filter::Filter;
pub use hash_key::{HashKey, is_hash};
pub use hashing::Hashing;
pub use lock::{Lock, Phase, Purpose, Rename, StoredLock};
pub use observations::Observations;
pub use parts::{CLEAR, Fit, Parts};
pub use policy::{Declared, Deletes, Nested, Policy};
pub use redaction::Redaction;
pub use rehashing::{Rehashed, Rehashing};
pub use state::{FORMAT, State};
pub use status::Status;
pub use stored::{Concealer, Event, Filtered, Storable, StoredChange, StoredItem};
pub use streams::Streams;
pub use template::Template;
pub use test::Test;
pub use types::ColumnType;
pub use view::{Condition, View};
pub use warning::Warning;

use crate::base::time::{DAY, Micros};
use crate::item::Number;

/// What a warehouse can name and hold.
#[derive(Clone, Debug)]
pub struct Rules {
    pub max_name_bytes: usize,
    /// Lower-case column names that the warehouse refuses or treats specially.
    pub forbidden_names: &'static [&'static str],
    pub forbidden_prefixes: &'static [&'static str],
    /// The most attribute columns that a table can have.
    pub max_columns: usize,
    /// The most columns that fit in this process's memory, if the warehouse runs in-process.
    pub columns_in_memory: usize,
    /// Whether the warehouse's JSON type keeps this number exactly.
    pub json_keeps: fn(&Number) -> bool,
    pub times: std::ops::Range<Micros>,
    /// Whether the warehouse's text and JSON types can hold the character U+0000.
    pub holds_nul: bool,
    /// Whether the column of `ColumnType::NUMBER` has no limit on its digits.
    pub holds_any_number: bool,
    /// Rows are matched on a digest of the key, since the warehouse's `=` or its indexes cannot handle every key.
    pub matches_on_digest: bool,
    /// Tables are sorted or clustered by key, so it matters which is the partition key.
    pub sorts_by_key: bool,
    /// Whether a history's versions are stored with their ends, which takes transactions, and reads that see one moment.
    pub settles_history: bool,
}

impl Rules {
    /// A warehouse with no peculiarities.
    pub const PLAIN: Self = Self {
        max_name_bytes: 255,
        forbidden_names: &[],
        forbidden_prefixes: &[],
        max_columns: 2000,
        columns_in_memory: usize::MAX,
        json_keeps: |_| true,
        // The years 1 to 9999.
        times: -719_162 * DAY..2_932_897 * DAY,
        holds_nul: true,
        holds_any_number: false,
        matches_on_digest: false,
        sorts_by_key: false,
        settles_history: true,
    };
}
