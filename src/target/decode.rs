//! Reads a stored row back: its key, its item, and how it differs from another row.

use std::borrow::Cow;

use base64::prelude::{BASE64_STANDARD, Engine};

use super::cell::Cell;
use super::{ColumnType, Field, Row, StoredItem, Target, cell_to_value, nul, slot};
use crate::change::OrderToken;
use crate::item::{Item, Key, KeyType, Number, Value};

/// Returns `None` if the row was edited by hand and has no valid token.
pub fn token_of(row: &Row) -> Option<OrderToken> {
    OrderToken::parse(row[slot::TOKEN].as_ref()?)
}

/// Reads keys and items back from a target's rows.
#[derive(Clone, Copy)]
pub struct Decoder<'t>(pub &'t Target);

impl std::ops::Deref for Decoder<'_> {
    type Target = Target;

    fn deref(&self) -> &Target {
        self.0
    }
}

impl<'t> Decoder<'t> {
    /// Returns `None` if the row was edited by hand and has no valid key.
    pub fn key_of(&self, row: &Row) -> Option<Key> {
        if let Some(json) = self.escaped_key().and_then(|field| row[field.slot].as_ref()) {
            return Key::from_json(json);
        }
        let mut attributes = Item::default();
        for key in &self.state.layout.keys {
            let field = self.key_text(&key.column.attribute)?;
            let value = match (key.key_type, cell_to_value(&row[field.slot], field.kind)) {
                (KeyType::N, Value::S(text)) => Value::N(Number::parse(&text)?),
                (KeyType::B, Value::S(text)) => Value::B(BASE64_STANDARD.decode(text).ok()?),
                (_, value) => value,
            };
            attributes.insert(&key.column.attribute, value);
        }
        Key::new(attributes).ok()
    }

    /// Returns `None` if the row was edited by hand and lacks a valid key or token.
    pub fn key_and_token(&self, row: &Row) -> Option<(Key, OrderToken)> {
        self.key_of(row).zip(token_of(row))
    }

    /// Rebuilds an item that encodes to this row again. Sets come back as lists, instants as ISO text, and compressed
    /// values as bytes that may differ but have the same content.
    pub fn item_of(&self, row: &Row) -> StoredItem<'static> {
        let mut item =
            self.packed().and_then(|field| document(&row[field.slot])).unwrap_or_default();
        for column in &self.state.layout.columns {
            if self.packed().is_none()
                && let Some(field) = self.field_of(&column.attribute)
                && row[field.slot].is_some()
            {
                let decoded = cell_to_value(&row[field.slot], field.kind);
                let value = field.encoding.encode(decoded, field.kind);
                item.insert(&column.attribute, value.unwrap_or(Value::Null));
            }
        }
        self.restore(&mut item, &self.rescued_of(row));
        StoredItem(Cow::Owned(item))
    }

    /// Whether `item_of` can read everything in the row. This is false only after an edit by hand.
    pub fn is_legible(&self, row: &Row) -> bool {
        let packed = self.packed().map(|field| &row[field.slot]).filter(|cell| cell.is_some());
        self.read_rescued(row).is_some() && packed.is_none_or(|cell| document(cell).is_some())
    }

    /// Returns the cells that make up the item's content. If the warehouse's JSON rounds numbers, a rescued attribute
    /// is left out of the JSON cells, and only its rescued value counts.
    pub fn content(&self, row: &Row) -> Vec<(&'t Field, Cell)> {
        let rounds = Number::parse("0.12345678901234567890123456789012345678")
            .is_some_and(|number| !(self.rules.json_keeps)(&number));
        let rescued = if rounds { self.rescued_of(row) } else { Item::default() };
        let copies = self.nested().filter(|(_, column)| rescued.get(&column.from).is_some());
        let own = rescued.iter().filter_map(|(attribute, _)| self.field_of(attribute));
        let masked: Vec<_> = own.chain(copies.map(|(field, _)| field)).collect();
        let cell = |field: &Field| match &row[field.slot] {
            _ if field.kind == ColumnType::Json && masked.contains(&field) => None,
            cell if !rescued.is_empty() && self.packed() == Some(field) => {
                document(cell).map(|mut item| {
                    rescued.iter().for_each(|(attribute, _)| drop(item.remove(attribute)));
                    item.to_plain_json().into()
                })
            }
            cell => cell.clone(),
        };
        let fields =
            self.0.key_columns().iter().chain(self.0.data_fields()).chain([self.0.rescued()]);
        fields.map(|field| (field, cell(field))).collect()
    }

    fn rescued_of(&self, row: &Row) -> Item {
        self.read_rescued(row).unwrap_or_default()
    }

    /// Parses the row's rescued values. Returns `None` if an edit by hand has made them unreadable.
    pub fn read_rescued(&self, row: &Row) -> Option<Item> {
        let Some(json) = &row[self.rescued().slot] else { return Some(Item::default()) };
        let rescued = serde_json::from_str(json).ok()?;
        if self.rules.holds_nul { Some(rescued) } else { nul::unescape(rescued) }
    }
}

fn document(cell: &Cell) -> Option<Item> {
    match cell_to_value(cell, ColumnType::Json) {
        Value::M(item) => Some(item),
        _ => None,
    }
}
