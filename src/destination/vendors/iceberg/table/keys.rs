//! A set of keys to look for, by their bytes in Parquet.

use std::borrow::Cow;

use arrow_array::BinaryArray;
use foldhash::HashSet;

use crate::target::{ColumnType, Field, Row};

pub struct Keys {
    /// These are text or binary, as every field is that identifies a row.
    pub(super) fields: Vec<Field>,
    whole: HashSet<Vec<u8>>,
    /// The values of the first field, sorted.
    firsts: Vec<Vec<u8>>,
}

impl Keys {
    pub fn new<'a>(
        fields: impl IntoIterator<Item = &'a Field>,
        rows: impl IntoIterator<Item = &'a Row>,
    ) -> Self {
        let fields: Vec<_> = fields.into_iter().cloned().collect();
        let (mut whole, mut firsts) = (HashSet::default(), Vec::new());
        for row in rows {
            let parts: Vec<_> = fields.iter().map(|field| bytes(field, row)).collect();
            let mut key = Vec::new();
            parts.iter().for_each(|part| push(&mut key, part));
            whole.insert(key);
            firsts.extend(parts.into_iter().next().map(Cow::into_owned));
        }
        firsts.sort_unstable();
        Self { fields, whole, firsts }
    }

    /// Returns whether the first field of some key lies within these bounds.
    pub(super) fn may_be_within(&self, bounds: Option<(&[u8], &[u8])>) -> bool {
        let Some((least, greatest)) = bounds else { return !self.firsts.is_empty() };
        let next = self.firsts.get(self.firsts.partition_point(|first| first.as_slice() < least));
        next.is_some_and(|first| first.as_slice() <= greatest)
    }

    /// Returns the places of the keys among the rows of these columns.
    pub(super) fn among(&self, columns: &[&BinaryArray], rows: usize) -> Vec<usize> {
        let mut key = Vec::new();
        let is_wanted = |row: &usize| self.whole.contains(key_at(columns, *row, &mut key));
        (0..rows).filter(is_wanted).collect()
    }
}

/// Returns the bytes that identify this row of the key's columns. They are put together in `buffer`.
pub(super) fn key_at<'a>(
    columns: &[&BinaryArray],
    row: usize,
    buffer: &'a mut Vec<u8>,
) -> &'a [u8] {
    buffer.clear();
    columns.iter().for_each(|column| push(buffer, column.value(row)));
    buffer
}

fn bytes<'a>(field: &Field, row: &'a Row) -> Cow<'a, [u8]> {
    match row[field.slot].as_deref().unwrap_or_default() {
        digits if field.kind == ColumnType::Binary => {
            hex::decode(digits).unwrap_or_default().into()
        }
        text => text.as_bytes().into(),
    }
}

fn push(key: &mut Vec<u8>, part: &[u8]) {
    key.extend((part.len() as u32).to_le_bytes());
    key.extend(part);
}
