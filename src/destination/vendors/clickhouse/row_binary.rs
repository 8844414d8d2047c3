//! ClickHouse's RowBinaryWithNamesAndTypes. The server checks the header against the table.

use ruint::aliases::U256;

use super::syntax::ClickHouse;
use crate::base::time::{self, DAY};
use crate::item::Number;
use crate::target::{ColumnType, Field, Row, Target, slot};

pub struct RowBinary<'a> {
    pub columns: Vec<String>,
    pub bytes: Vec<u8>,
    /// Each field, and whether its column is Nullable.
    fields: Vec<(&'a Field, bool)>,
}

impl<'a> RowBinary<'a> {
    /// Writes the header. `extras` are UInt8 columns that follow the fields.
    pub fn new(
        syntax: &ClickHouse,
        target: &Target,
        mut fields: Vec<&'a Field>,
        extras: &[&str],
    ) -> Self {
        fields.retain(|field| field.slot != slot::LOADED_AT);
        let identity: Vec<_> = target.identity().collect();
        let names = fields.iter().map(|field| field.name.as_str()).chain(extras.iter().copied());
        let columns: Vec<String> = names.map(String::from).collect();
        let types = fields.iter().map(|field| syntax.column_type(field, &identity));
        let types = types.chain(extras.iter().map(|_| "UInt8".to_owned()));
        let mut bytes = Vec::new();
        push_length(&mut bytes, columns.len());
        for text in columns.iter().cloned().chain(types) {
            push_string(&mut bytes, text.as_bytes());
        }
        let fields = fields.iter().map(|field| (*field, ClickHouse::is_nullable(field, &identity)));
        Self { columns, bytes, fields: fields.collect() }
    }

    pub fn push(&mut self, row: &Row, extras: &[u8]) {
        for (field, is_nullable) in &self.fields {
            let cell = row[field.slot].as_deref();
            if *is_nullable {
                self.bytes.push(u8::from(cell.is_none()));
            }
            if cell.is_some() || !is_nullable {
                push_value(&mut self.bytes, cell.unwrap_or_default(), field.kind);
            }
        }
        self.bytes.extend(extras);
    }
}

/// Appends a cell. Each cell was encoded for this very type, so the fallback defaults are never used.
fn push_value(bytes: &mut Vec<u8>, text: &str, kind: ColumnType) {
    let micros = || time::from_iso(text).map_or(0, |instant| instant.micros);
    match kind {
        ColumnType::Text | ColumnType::Json | ColumnType::Digest => {
            push_string(bytes, text.as_bytes())
        }
        ColumnType::Binary => push_string(bytes, &hex::decode(text).unwrap_or_default()),
        ColumnType::Boolean => bytes.push(u8::from(text == "true")),
        ColumnType::Integer => bytes.extend(text.parse::<i64>().unwrap_or_default().to_le_bytes()),
        ColumnType::Float => bytes.extend(text.parse::<f64>().unwrap_or_default().to_le_bytes()),
        ColumnType::Timestamp => bytes.extend(micros().to_le_bytes()),
        ColumnType::Date => bytes.extend(&micros().div_euclid(DAY).to_le_bytes()[..4]),
        ColumnType::Token => {
            bytes.extend(U256::from_str_radix(text, 10).unwrap_or_default().to_le_bytes::<32>())
        }
        ColumnType::Decimal { precision, scale } => {
            let units = Number::parse(text)
                .and_then(|number| number.scaled(scale.into()))
                .unwrap_or_default();
            let width = match precision {
                ..=9 => 4,
                10..=18 => 8,
                _ => 16,
            };
            bytes.extend(&units.to_le_bytes()[..width]);
        }
    }
}

fn push_string(bytes: &mut Vec<u8>, text: &[u8]) {
    push_length(bytes, text.len());
    bytes.extend(text);
}

/// Appends a length as LEB128.
fn push_length(bytes: &mut Vec<u8>, mut length: usize) {
    while length >= 0x80 {
        bytes.push(length as u8 | 0x80);
        length >>= 7;
    }
    bytes.push(length as u8);
}
