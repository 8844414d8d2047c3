//! Turns changes into rows.

use foldhash::HashSet;

use super::cell::{closest, flag, json_keeps, row_bytes};
use super::{
    Event, Observations, Row, StoredChange, StoredItem, Target, Winner, collapse, nul, slot,
};
use crate::base::{hash, time};
use crate::change::OrderToken;
use crate::item::{Item, Key, Value};

/// Limits a batch to about 32 MB of rows in memory, since even empty cells take space.
const MOST_CELLS: usize = 1_400_000;
/// A separate limit for decoded values, since the size of the input does not bound what they expand to.
const MOST_DECODED_BYTES: usize = 8 << 20;

/// Rows for one target: at most one per key for its table, and any number for its history.
#[derive(Clone, Debug, Default)]
pub struct Batch(Vec<Row>);

/// Where a change is written.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reach {
    Table,
    History,
    /// The table, and the history if there is one.
    Both,
}

/// A change, the token that it is written with, and where.
pub type PlannedRow<'a> = (Winner<'a>, Reach);

impl Batch {
    /// Collapses `changes` into one batch, and discards warnings. Use this only for a few changes.
    pub fn new(target: &Target, changes: &[StoredChange]) -> Self {
        let changes: Vec<_> = changes.iter().map(|change| (change, Reach::Both)).collect();
        Self::of(target, &target.encoder().entries(&changes), &mut Observations::unsampled())
    }

    /// Encodes the entries in order, and stops early if the batch reaches its memory limit.
    pub fn of(target: &Target, entries: &[PlannedRow], observations: &mut Observations) -> Self {
        let entries = &entries[..entries.len().min(MOST_CELLS.div_ceil(target.fields().len()))];
        let expanding: Vec<_> =
            target.fields().iter().filter(|field| field.encoding.is_layered()).collect();
        let (mut rows, mut bytes) = (Vec::with_capacity(entries.len()), 0);
        for entry in entries {
            let row = target.encoder().encode(*entry, observations);
            let decoded = expanding.iter().flat_map(|field| &row[field.slot]);
            bytes += decoded.map(|cell| cell.len()).sum::<usize>();
            rows.push(row);
            if bytes >= MOST_DECODED_BYTES {
                break;
            }
        }
        Self(rows)
    }

    /// Appends `other`. The caller must ensure that the batches share no key among their rows for the table.
    pub fn extend(&mut self, other: Self) {
        self.0.extend(other.0);
    }

    /// Keeps the first `rows` rows and returns the rest, which must be written after them.
    pub fn split_off(&mut self, rows: usize) -> Self {
        Self(self.0.split_off(rows.min(self.0.len())))
    }

    /// Estimates the batch's size in memory.
    pub fn bytes(&self) -> usize {
        self.0.iter().map(|row| row_bytes(row)).sum()
    }

    pub fn rows(&self) -> &[Row] {
        &self.0
    }

    pub fn into_rows(self) -> Vec<Row> {
        self.0
    }
}

/// Turns stored changes into a target's rows.
#[derive(Clone, Copy)]
pub struct Encoder<'t>(pub &'t Target);

impl std::ops::Deref for Encoder<'_> {
    type Target = Target;

    fn deref(&self) -> &Target {
        self.0
    }
}

impl Encoder<'_> {
    /// Plans the rows to write. The history gets every change at its own token, so batching does not affect it.
    pub fn entries<'a>(&self, changes: &[(&'a StoredChange<'a>, Reach)]) -> Vec<PlannedRow<'a>> {
        let all_but =
            |reach| changes.iter().filter(move |(_, own)| *own != reach).map(|(change, _)| *change);
        let winners = self.winners(all_but(Reach::History));
        let mut versions = all_but(Reach::Table).filter(|_| self.state.policy.history).peekable();
        if versions.peek().is_none() {
            return winners.into_iter().map(|winner| (winner, Reach::Table)).collect();
        }
        let table_only: HashSet<_> = changes
            .iter()
            .filter(|(_, reach)| *reach == Reach::Table)
            .map(|(change, _)| std::ptr::from_ref(*change))
            .collect();
        let is_own = |winner: &Winner| {
            winner.token == winner.change.token
                && !table_only.contains(&std::ptr::from_ref(winner.change))
        };
        let written: HashSet<_> = winners
            .iter()
            .filter(|winner| is_own(winner))
            .map(|winner| (winner.change.key(), winner.token))
            .collect();
        let others = versions.filter(|change| !written.contains(&(change.key(), change.token)));
        let others = others.map(|change| (Winner { change, token: change.token }, Reach::History));
        let reach = |winner: &Winner| if is_own(winner) { Reach::Both } else { Reach::Table };
        // History rows come first, so that a split batch never writes a table row before its earlier versions.
        others.chain(winners.iter().map(|winner| (*winner, reach(winner)))).collect()
    }

    /// Picks one change per key. A put below the floor is left out, unless it has a sequence number of a known stream,
    /// since it may then follow a stored change that is above the floor.
    fn winners<'a>(&self, changes: impl Iterator<Item = &'a StoredChange<'a>>) -> Vec<Winner<'a>> {
        let streams = &self.state.status.streams;
        let may_apply = |change: &&StoredChange| {
            change.origin.stream.is_some() || self.is_above_floor(change, change.token)
        };
        let mut winners = collapse(changes.filter(may_apply));
        winners.retain_mut(|Winner { change, token }| {
            *token = streams.within_own(change, *token);
            self.is_above_floor(change, *token) || streams.of(*token).is_some()
        });
        winners
    }

    /// Whether the floor lets the change apply. Below the floor, only deletes apply.
    pub fn is_above_floor(&self, change: &StoredChange, token: OrderToken) -> bool {
        change.is_delete() || Some(token) >= self.state.floor
    }

    fn encode(
        &self,
        (Winner { change, token }, reach): PlannedRow,
        observations: &mut Observations,
    ) -> Row {
        let image = change.image.as_ref();
        let mut row = self.encode_content(change.key(), image, observations);
        row[slot::TOKEN] = Some(token.to_text());
        row[slot::CHANGED_AT] = time::to_sql(token.time());
        row[slot::DELETED] = flag(change.is_delete());
        row[slot::EXPIRED] = flag(change.event == Event::Expiry);
        row[slot::KEPT] = flag(image.is_some());
        if reach != Reach::Table {
            self.encode_version(change, &mut row);
        }
        if let Some(own) = self.history().filter(|_| reach == Reach::History) {
            row[own.is_only.slot] = flag(true);
        }
        row
    }

    /// Returns a row with the key and the item's values, but without the change's token, time and flags.
    pub fn encode_content(
        &self,
        key: &Key,
        item: Option<&StoredItem>,
        observations: &mut Observations,
    ) -> Row {
        let mut row = self.encode_key(key);
        if let Some(item) = item {
            observations.review(self, item);
            self.encode_item(key, item, &mut row, observations);
            observations.review_views(self, &row);
        }
        row
    }

    /// Returns a row with only its key fields set.
    pub fn encode_key(&self, key: &Key) -> Row {
        let mut row = vec![None; self.fields().len()];
        let mut matched_on = self.key_columns().len() + slot::FIRST_KEY;
        for (column, field) in self.state.layout.keys.iter().zip(self.key_columns()) {
            let value = key.attributes().get(&column.column.attribute).unwrap_or(&Value::Null);
            row[field.slot] = closest(value, field, &self.rules).0;
            if column.has_companion() {
                row[matched_on] = closest(value, self.field(matched_on), &self.rules).0;
                matched_on += 1;
            }
        }
        if self.rules.matches_on_digest {
            row[matched_on] = Some(hash::sha256_hex(key.to_json()).into());
        }
        if let Some(field) = self.escaped_key()
            && key.attributes().iter().any(|(_, value)| nul::is_in(value))
        {
            row[field.slot] = Some(key.to_json().into());
        }
        row
    }

    fn encode_item(&self, key: &Key, item: &Item, row: &mut Row, observations: &mut Observations) {
        let key = key.attributes();
        let attributes =
            || key.iter().chain(item.iter().filter(|(name, _)| key.get(name).is_none()));
        let mut rescued = Item::default();
        let can_pack = |attribute: &str| self.rules.holds_nul || !attribute.contains('\0');
        for (attribute, value) in attributes() {
            let is_exact = match self.field_of(attribute) {
                Some(field) => {
                    let (cell, is_exact) = closest(value, field, &self.rules);
                    observations.met(field.slot);
                    observations.review_unit(attribute, value, field);
                    if !is_exact && self.state.policy.columns.contains_key(attribute) {
                        observations.review_rescued(attribute, value, field, &cell);
                    }
                    row[field.slot] = cell;
                    is_exact
                }
                None => self.packed().is_some() || *value == Value::Null,
            };
            let is_packed = || can_pack(attribute) && json_keeps(value, &self.rules);
            if !is_exact || (self.packed().is_some() && !is_packed()) {
                rescued.insert(attribute, value.clone());
            }
        }
        self.encode_nested(key, item, row, &mut rescued, observations);
        if let Some(packed) = self.packed() {
            let packable = attributes().filter(|(name, _)| can_pack(name));
            let whole =
                Item::new(packable.map(|(name, value)| (name.into(), value.clone())).collect());
            row[packed.slot] = closest(&Value::M(whole.unwrap_or_default()), packed, &self.rules).0;
        }
        if !self.rules.holds_nul {
            nul::escape(&mut rescued);
        }
        if !rescued.is_empty() {
            row[self.rescued().slot] = Some(rescued.to_dynamodb_json().into());
        }
    }
}
