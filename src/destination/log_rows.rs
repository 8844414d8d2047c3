//! The columns and rows of a target's logs, which are the same in every destination.

use std::ops::Range;

use crate::base::error::{Error, Result};
use crate::base::hash::random_id;
use crate::base::time::{self, SECOND};
use crate::change::{OrderToken, Sequence};
use crate::item::{Key, Text};
use crate::target::tables::Log;
use crate::target::ties::{Carrier, Link, Logged};
use crate::target::{ColumnType, Erasure, Field, Row, Target, slot};

/// A link's id: the change's time followed by random digits, so that the log is sorted by time.
pub const ID: &str = "id";
pub const KEY_DIGEST: &str = "key_digest";
pub const LOGGED_AT: &str = "logged_at";
pub const TOKEN: &str = "order_token";
/// The columns of a checkpoint.
pub const NAME: &str = "name";
pub const NOTE: &str = "note";

/// The inbox's columns. It has one row per append, with all the changes as one JSON text. So even a dirty read sees an
/// append whole or not at all, and the table need not follow the target's columns.
pub mod inbox {
    pub const ID: &str = "batch_id";
    /// The `Status::shape` that the rows were built for.
    pub const SHAPE: &str = "shape";
    pub const CHANGES: &str = "changes";
    pub const BYTES: &str = "bytes";
    pub const APPENDED_AT: &str = "appended_at";
    pub const ROWS: &str = "payload";
}

pub const INBOX: [(&str, ColumnType); 6] = [
    (inbox::ID, ColumnType::Token),
    (inbox::SHAPE, ColumnType::Token),
    (inbox::CHANGES, ColumnType::Integer),
    (inbox::BYTES, ColumnType::Integer),
    (inbox::APPENDED_AT, ColumnType::Timestamp),
    (inbox::ROWS, ColumnType::Text),
];

const TIES: [(&str, ColumnType); 4] = [
    (ID, ColumnType::Token),
    (KEY_DIGEST, ColumnType::Text),
    ("link", ColumnType::Text),
    (LOGGED_AT, ColumnType::Timestamp),
];

const ERASURES: [(&str, ColumnType); 4] = [
    (ID, ColumnType::Text),
    (TOKEN, ColumnType::Token),
    ("erased_at", ColumnType::Timestamp),
    (KEY_DIGEST, ColumnType::Text),
];

/// The JSON in the column `link`: the link's position in its append, `is_row`, and the fields of the link.
type StoredLink = (usize, bool, Carrier, OrderToken, Option<i64>, i64);

/// Returns a log's fields, key first. Their slots start at `FIRST_KEY`, since staging gives the lower ones a meaning.
pub fn fields(log: Log) -> Vec<Field> {
    let columns: &[_] = match log {
        Log::Inbox => &INBOX,
        Log::Ties => &TIES,
        Log::Erasures => &ERASURES,
        Log::Checkpoints => &[(NAME, ColumnType::Text), (NOTE, ColumnType::Text)],
    };
    let slotted = columns.iter().zip(slot::FIRST_KEY..);
    slotted.map(|((name, kind), slot)| Field::new(slot, name, *kind)).collect()
}

pub fn slotted<const N: usize>(cells: [Option<Text>; N]) -> Row {
    std::iter::repeat_n(None, slot::FIRST_KEY).chain(cells).collect()
}

/// Returns the links' rows, without the time of their logging.
pub fn of_links(entries: &[Logged]) -> Vec<Row> {
    let row = |(position, Logged { key_digest, link, is_row }): (usize, &Logged)| {
        let random = Sequence::parse(&uuid::Uuid::new_v4().as_u128().to_string());
        let id = random.and_then(|random| OrderToken::new(link.token.time(), random));
        let stored: StoredLink =
            (position, *is_row, link.carrier, link.token, link.before, link.after);
        let stored = serde_json::to_string(&stored).ok().map(Into::into);
        slotted([id.map(OrderToken::to_text), Some(key_digest.into()), stored])
    };
    entries.iter().enumerate().map(row).collect()
}

/// Returns the ids of the links that lie within these links' seconds.
pub fn span_of(entries: &[Logged]) -> Range<OrderToken> {
    let times = || entries.iter().map(|entry| entry.link.token.time() / SECOND * SECOND);
    let [from, until] = [times().min(), times().max().map(|last| last + SECOND)]
        .map(|time| OrderToken::first_at(time.unwrap_or_default()));
    from..until
}

/// Reads links, in the order of their logging, from rows that have every cell but the id.
pub fn links_in(rows: &[Row], table: &str) -> Result<Vec<Logged>> {
    let read = |row: &Row| {
        let [Some(key_digest), Some(link), Some(logged_at)] = &row[..] else { return None };
        let (position, is_row, carrier, token, before, after): StoredLink =
            serde_json::from_str(link).ok()?;
        let link = Link { carrier, token, before, after };
        let logged = Logged { key_digest: key_digest.to_string(), link, is_row };
        Some(((time::from_iso(logged_at)?.micros, position), logged))
    };
    let mut found: Vec<_> =
        rows.iter().map(read).collect::<Option<_>>().ok_or_else(|| foreign_row(table))?;
    found.sort_by_key(|(order, _)| *order);
    Ok(found.into_iter().map(|(_, logged)| logged).collect())
}

pub fn of_erasures(erasures: &[Erasure]) -> Vec<Row> {
    let row = |Erasure { token, erased_at, key_digest }: &Erasure| {
        slotted([
            Some(random_id().into()),
            Some(token.to_text()),
            time::to_sql(*erased_at),
            Some(key_digest.into()),
        ])
    };
    erasures.iter().map(row).collect()
}

/// Reads an erasure from every cell but the id.
pub fn erasure_in(cells: &[Option<Text>], table: &str) -> Result<Erasure> {
    let read = || {
        let [Some(token), Some(erased_at), Some(key_digest)] = cells else { return None };
        let (token, erased_at) = (OrderToken::parse(token)?, time::from_iso(erased_at)?.micros);
        Some(Erasure { token, erased_at, key_digest: key_digest.to_string() })
    };
    read().ok_or_else(|| foreign_row(table))
}

/// Returns the rows of the audit's keys.
pub fn of_keys(target: &Target, keys: &[Key], token: OrderToken) -> Vec<Row> {
    let row = |key| {
        let mut row = target.encoder().encode_key(key);
        row.truncate(target.rescued().slot);
        row[slot::TOKEN] = Some(token.to_text());
        row
    };
    keys.iter().map(row).collect()
}

pub fn foreign_row(table: &str) -> Error {
    Error::fatal(format!("{table} has a row that dynamerge did not write; delete that row"))
}
