//! A target as a writer sees it: its state, and the position of everything in a row.

use foldhash::{HashMap, HashSet, HashSetExt};

use super::{
    ColumnType, Decoder, Encoder, Encoding, Hashing, Nested, Rules, State, StoredItem,
    attribute_id, history, names,
};
use crate::base::error::{Error, Result};
use crate::item::{Key, KeyType};

/// Positions in a row. Key fields follow these, then `_skippr_rescued`, the history's own
/// fields, the packed column, the nested columns and the attributes.
/// Inboxes store rows by position, so this order is part of the storage format.
pub mod slot {
    pub const TOKEN: usize = 0;
    pub const CHANGED_AT: usize = 1;
    /// Set by the warehouse, so NULL in rows on their way in.
    pub const LOADED_AT: usize = 2;
    /// The change is a REMOVE.
    pub const DELETED: usize = 3;
    pub const EXPIRED: usize = 4;
    /// The change leaves a row behind. Never stored.
    pub const KEPT: usize = 5;
    pub const FIRST_KEY: usize = 6;
}

#[derive(Clone, Debug, PartialEq)]
pub struct Field {
    pub slot: usize,
    pub name: String,
    pub kind: ColumnType,
    pub encoding: Encoding,
}

impl Field {
    pub fn new(slot: usize, name: &str, kind: ColumnType) -> Self {
        Self { slot, name: name.to_owned(), kind, encoding: Encoding::default() }
    }

    /// Whether one of `fields` has this field's name and type.
    pub fn is_among(&self, fields: &[&Self]) -> bool {
        fields.iter().any(|other| other.name == self.name && other.kind == self.kind)
    }
}

#[derive(Clone, Debug)]
pub struct Target {
    pub name: String,
    pub state: State,
    pub rules: Rules,
    fields: Vec<Field>,
    /// The slots that rows are matched on.
    identity: Vec<usize>,
    rescued: usize,
    first_data: usize,
    slots_by_attribute: HashMap<String, usize>,
    settled_fields: Vec<Field>,
}

impl Target {
    pub fn new(name: &str, state: State, rules: &Rules) -> Self {
        let mut fields = Vec::new();
        let mut add = |name: &str, kind| {
            fields.push(Field::new(fields.len(), name, kind));
            fields.len() - 1
        };
        add("_skippr_order_token", ColumnType::Token);
        add("_skippr_changed_at", ColumnType::Timestamp);
        add(names::LOADED_AT, ColumnType::Timestamp);
        add("_skippr_deleted", ColumnType::Boolean);
        add("_skippr_expired", ColumnType::Boolean);
        add("_skippr_kept", ColumnType::Boolean);
        let layout = &state.layout;
        let mut identity: Vec<_> =
            layout.keys.iter().map(|key| add(&key.column.name, key.column.kind)).collect();
        let mut slots: Vec<usize> = identity.clone();
        for (key, slot) in layout.keys.iter().zip(&mut identity) {
            *slot = key.companion().map_or(*slot, |companion| add(&companion, ColumnType::Text));
        }
        if rules.matches_on_digest {
            identity = vec![add("_skippr_row_key", ColumnType::Digest)];
        }
        if !rules.holds_nul {
            add("_skippr_escaped_key", ColumnType::Text);
        }
        let rescued = add("_skippr_rescued", ColumnType::Json);
        let mut first_data = rescued + 1;
        for (name, kind) in history::FIELDS.into_iter().filter(|_| state.policy.history) {
            first_data = add(name, kind) + 1;
        }
        if let Some(packed) = &layout.packed {
            add(packed, ColumnType::Json);
        }
        let nested = state.policy.nested.iter();
        let nested: Vec<_> =
            nested.map(|(name, column)| (add(name, column.kind), column)).collect();
        slots.extend(layout.columns.iter().map(|column| add(&column.name, column.kind)));
        for (column, slot) in layout.all_columns().zip(&slots) {
            fields[*slot].encoding = state.policy.encoding(&column.attribute);
        }
        nested.into_iter().for_each(|(slot, column)| fields[slot].encoding = column.encoding);
        let slots_by_attribute =
            layout.all_columns().map(|column| column.attribute.clone()).zip(slots).collect();
        let settles = state.policy.history && rules.settles_history;
        let settled_fields = if settles { history::settled::fields() } else { Vec::new() };
        let (name, rules) = (name.to_owned(), rules.clone());
        Self {
            name,
            state,
            rules,
            fields,
            identity,
            rescued,
            first_data,
            slots_by_attribute,
            settled_fields,
        }
    }

    pub fn encoder(&self) -> Encoder<'_> {
        Encoder(self)
    }

    pub fn decoder(&self) -> Decoder<'_> {
        Decoder(self)
    }

    pub fn with_state(&self, state: State) -> Self {
        Self::new(&self.name, state, &self.rules)
    }

    /// Returns the name of one of the target's own tables, given a prefix such as `names::TOMBSTONES`.
    pub fn table(&self, prefix: &str) -> String {
        format!("{prefix}{}", self.name)
    }

    pub fn fields(&self) -> &[Field] {
        &self.fields
    }

    pub fn field(&self, slot: usize) -> &Field {
        &self.fields[slot]
    }

    pub fn identity(&self) -> impl Iterator<Item = &Field> {
        self.identity.iter().map(|slot| self.field(*slot))
    }

    pub fn rescued(&self) -> &Field {
        self.field(self.rescued)
    }

    /// Returns the field that stores a key with NUL as DynamoDB JSON, if the warehouse's text cannot hold NUL.
    pub fn escaped_key(&self) -> Option<&Field> {
        (!self.rules.holds_nul).then(|| self.field(self.rescued - 1))
    }

    pub fn packed(&self) -> Option<&Field> {
        self.state.layout.packed.as_ref().map(|_| self.field(self.first_data))
    }

    pub fn nested(&self) -> impl Iterator<Item = (&Field, &Nested)> {
        let fields = self.data_fields().iter().skip(usize::from(self.packed().is_some()));
        fields.zip(self.state.policy.nested.values())
    }

    pub fn field_of(&self, attribute: &str) -> Option<&Field> {
        self.slots_by_attribute.get(attribute_id(attribute).as_ref()).map(|slot| self.field(*slot))
    }

    /// Returns the columns of the key attributes.
    pub fn key_columns(&self) -> &[Field] {
        &self.fields[slot::FIRST_KEY..][..self.state.layout.keys.len()]
    }

    /// Returns the key columns, followed by the extra fields that identify a row, such as companions.
    pub fn key_fields(&self) -> &[Field] {
        &self.fields[slot::FIRST_KEY..self.rescued]
    }

    /// Returns the field that holds a key attribute exactly: its companion if it has one, or else its own column.
    pub fn key_text(&self, attribute: &str) -> Option<&Field> {
        let key = self.state.layout.keys.iter().find(|key| key.column.attribute == attribute)?;
        let name = key.companion().unwrap_or_else(|| key.column.name.clone());
        self.key_fields().iter().find(|field| field.name == name)
    }

    /// Returns the packed column, the nested columns and the attribute columns.
    pub fn data_fields(&self) -> &[Field] {
        &self.fields[self.first_data..]
    }

    /// Returns the history's own fields, or `None` if the target has no history.
    pub fn history(&self) -> Option<history::Fields<'_>> {
        let [stream, seen_at, digest, is_only] = &self.fields[self.rescued + 1..self.first_data]
        else {
            return None;
        };
        Some(history::Fields { stream, seen_at, digest, is_only })
    }

    /// Returns the columns of the target table: the user's, then ours.
    pub fn row_fields(&self) -> Vec<&Field> {
        let keeps_rows = self.state.policy.keeps_rows();
        let flags = self.fields[slot::DELETED..=slot::EXPIRED].iter().filter(|_| keeps_rows);
        let ours = self.fields[..=slot::LOADED_AT].iter().chain([self.rescued()]).chain(flags);
        let matched_on = &self.key_fields()[self.key_columns().len()..];
        self.key_columns().iter().chain(self.data_fields()).chain(ours).chain(matched_on).collect()
    }

    pub fn tombstone_fields(&self) -> Vec<&Field> {
        let ours = self.fields[..=slot::LOADED_AT].iter().chain([self.field(slot::EXPIRED)]);
        self.key_fields().iter().chain(ours).collect()
    }

    /// Returns the columns that settling fills in the history's table. There are none if it is never settled.
    pub fn settled_fields(&self) -> &[Field] {
        &self.settled_fields
    }

    /// Returns the columns of a record in the history's table.
    pub fn history_fields(&self) -> Vec<&Field> {
        let ours = self.fields[..=slot::EXPIRED].iter().chain([self.rescued()]);
        let own = self.history().into_iter().flat_map(|own| [own.stream, own.seen_at, own.digest]);
        self.key_fields().iter().chain(ours).chain(own).chain(self.data_fields()).collect()
    }

    /// Returns the attributes of `items` that would get a new column, each typed by its first non-null value.
    pub fn unclaimed<'a>(
        &self,
        items: impl Iterator<Item = &'a StoredItem<'a>>,
    ) -> Vec<(&'a str, ColumnType)> {
        let room = self.state.layout.room(&self.state.policy, &self.rules);
        let mut seen = HashSet::new();
        items
            .flat_map(|item| item.iter())
            .filter(|(attribute, _)| self.field_of(attribute).is_none())
            .filter_map(|(attribute, value)| Some((attribute, ColumnType::of(value)?)))
            .filter(|(attribute, _)| seen.insert(*attribute))
            .take(room)
            .collect()
    }

    /// Whether the field's column is known to have been made, so that its absence is a loss.
    pub fn was_built(&self, field: &Field) -> bool {
        let first_column = self.fields.len() - self.state.layout.columns.len();
        self.state.status.built_columns.is_some_and(|built| field.slot < first_column + built)
    }

    /// Whether a stored key may differ from DynamoDB's.
    pub fn hashes_keys(&self) -> bool {
        let State { layout, policy, .. } = &self.state;
        layout.keys.iter().any(|key| policy.hashing(&key.column.attribute, true) != Hashing::Clear)
    }

    /// Fails unless a key, as DynamoDB has it, has the target's attributes and types.
    pub fn check_key(&self, key: &Key) -> Result<()> {
        let keys = &self.state.layout.keys;
        let is_ours = |(name, key_type)| {
            keys.iter().any(|key| key.column.attribute == name && key.source_type() == key_type)
        };
        if key.schema().count() == keys.len() && key.schema().all(is_ours) {
            return Ok(());
        }
        let ours = keys.iter().map(|key| (key.column.attribute.as_str(), key.source_type()));
        Err(Error::rejected(format!(
            "the record's key is {}, but target {} is keyed by {}; give this table another `target`, \
             or start again with `dynamerge drop {}`",
            describe(key.schema()),
            self.name,
            describe(ours),
            crate::base::suggest::quote(&self.state.source.name),
        )))
    }
}

fn describe<'a>(schema: impl Iterator<Item = (&'a str, KeyType)>) -> String {
    let keys: Vec<_> = schema.map(|(name, key_type)| format!("{name:?} ({key_type:?})")).collect();
    keys.join(" and ")
}
