//! The fields that a history stores for a change, in addition to its row. `rules` makes versions of them.

#[cfg(feature = "iceberg")]
pub mod records;
pub mod rules;
pub mod settled;
pub mod terms;

use super::{ColumnType, Encoder, Field, Row, StoredChange, Target};
use crate::base::hash;
use crate::base::time::{self, Micros, SECOND};
use crate::change::{SNAPSHOT_MARGIN, Timing};
use crate::item::Text;

pub(super) const FIELDS: [(&str, ColumnType); 4] = [
    ("_skippr_stream", ColumnType::Integer),
    ("_skippr_seen_at", ColumnType::Timestamp),
    ("_skippr_digest", ColumnType::Integer),
    ("_skippr_history_only", ColumnType::Boolean),
];

/// The `stream` of a snapshot's record, which makes a version only if its content is new.
pub const NO_STREAM: i64 = 0;
/// The `stream` of a repair's record, which always makes a version.
pub const REPAIR: i64 = 1;
/// The `digest` of a delete.
pub const ABSENT: i64 = 0;

/// DynamoDB reports its time in whole seconds, and its servers' clocks differ a little.
const CLOCK_MARGIN: Micros = 2 * SECOND;
/// For this long after its stamp, a snapshot has certainly read nothing.
pub const SURELY_UNREAD: Micros = SNAPSHOT_MARGIN - CLOCK_MARGIN;

#[derive(Clone, Copy)]
pub struct Fields<'a> {
    /// A hash of the stream's label, needed because sequence numbers compare only within a stream.
    pub stream: &'a Field,
    /// A snapshot's record may reflect any change from before this time.
    pub seen_at: &'a Field,
    /// A hash of the content. NULL in a row that is not for the history.
    pub digest: &'a Field,
    /// Set if the row is for the history only, and NULL if it is for the target table. Never stored.
    pub is_only: &'a Field,
}

/// Returns the `seen_at` of an item that a snapshot had read by this time.
pub fn seen_at(read_by: Micros) -> Micros {
    read_by + CLOCK_MARGIN
}

impl Target {
    /// Whether the row is for the target table, and not for the history alone.
    pub fn is_change(&self, row: &Row) -> bool {
        self.history().is_none_or(|own| row[own.is_only.slot].is_none())
    }

    pub fn is_version(&self, row: &Row) -> bool {
        self.history().is_some_and(|own| row[own.digest.slot].is_some())
    }
}

impl Encoder<'_> {
    /// Fills in the history's fields, so that the history stores the row.
    pub(super) fn encode_version(&self, change: &StoredChange, row: &mut Row) {
        let Some(own) = self.history() else { return };
        let time = change.token.time();
        let (stream, seen_at) = match (change.origin.timing, &change.origin.stream) {
            (Timing::Stored { stream, seen_at }, _) => (stream, seen_at),
            (_, Some(label)) => {
                // A record without an ARN is assigned to the stream that was active at its time.
                let ran = self.state.status.streams.label_at(time).filter(|_| label.is_empty());
                (hash::number(ran.unwrap_or(label).as_bytes()), time)
            }
            (Timing::ReadBy(read_by), None) => (NO_STREAM, seen_at(read_by)),
            // One microsecond is added so that the stream's record of the same change takes precedence.
            (Timing::Exact, None) => (NO_STREAM, time + 1),
        };
        let digest = if change.is_delete() { ABSENT } else { self.digest(row) };
        row[own.stream.slot] = Some(compact_str::format_compact!("{stream}"));
        row[own.seen_at.slot] = time::to_sql(seen_at);
        row[own.digest.slot] = Some(compact_str::format_compact!("{digest}"));
    }

    /// Returns the timing of a row that was read from the history.
    pub fn timing_of(&self, row: &Row) -> Option<Timing> {
        let own = self.history()?;
        let stream = row[own.stream.slot].as_ref()?.parse().ok()?;
        let seen_at = time::from_iso(row[own.seen_at.slot].as_ref()?)?.micros;
        Some(Timing::Stored { stream, seen_at })
    }

    /// Hashes the row's content. NULLs are left out, so that adding a column does not change the digest.
    pub fn digest(&self, row: &Row) -> i64 {
        let mut bytes = Vec::with_capacity(1024);
        let mut add = |field: &Field, cell: &Option<Text>| {
            if let Some(text) = cell {
                bytes.extend((field.slot as u32).to_le_bytes());
                bytes.extend((text.len() as u32).to_le_bytes());
                bytes.extend(text.as_bytes());
            }
        };
        if row[self.rescued().slot].is_some() {
            self.decoder().content(row).iter().for_each(|(field, cell)| add(field, cell));
        } else {
            let fields = self.key_columns().iter().chain(self.data_fields());
            fields.for_each(|field| add(field, &row[field.slot]));
        }
        hash::number(bytes)
    }
}
