//! Reads rows from a table's files. To find keys it reads their columns first, and the rest only where they match.

use arrow_array::ArrayRef;
use arrow_array::cast::AsArray;
use arrow_schema::DataType;
use iceberg::spec::{DataFile, Datum, PrimitiveLiteral};
use serde::{Deserialize, Serialize};

use super::cells::to_cells;
use super::files::unreadable;
use super::reader::{Column, Group, Reader};
use super::{Contents, Keys};
use crate::base::error::Result;
use crate::target::{Field, Row};

#[derive(Clone, Default)]
pub struct Scan<'a> {
    /// A field that the table lacks reads as NULL.
    pub fields: Vec<&'a Field>,
    /// The least number of cells in each row.
    pub width: usize,
    pub keys: Option<&'a Keys>,
    /// Whether to read deleted rows too, whose values are still in the files.
    pub with_deleted: bool,
    /// If set, only the rows that were added after this sequence number are sure to be read.
    pub after: Option<i64>,
}

/// Where a row is, among the files of one `Contents`.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Place {
    pub(super) file: usize,
    pub(super) position: u64,
}

#[derive(Serialize, Deserialize)]
pub struct Found {
    pub place: Place,
    pub is_deleted: bool,
    /// The cells, by slot.
    pub row: Row,
}

impl Contents {
    pub async fn scan(
        &self,
        scan: &Scan<'_>,
        mut take: impl AsyncFnMut(Vec<Found>) -> Result<()>,
    ) -> Result<()> {
        let (table, schema) = (&self.table, self.table.metadata.current_schema());
        let width = scan.fields.iter().map(|field| field.slot + 1).fold(scan.width, usize::max);
        let fields: Vec<_> =
            scan.fields.iter().copied().filter(|field| table.has_column(&field.name)).collect();
        let columns = table.columns_in(schema, &fields)?;
        let keyed = table
            .columns_in(schema, &Vec::from_iter(scan.keys.iter().flat_map(|keys| &keys.fields)))?;
        let keyed: Vec<_> = keyed.into_iter().map(|(id, _)| (id, DataType::Binary)).collect();
        let sought = scan.keys.zip(keyed.first().map(|(id, _)| *id));
        for (file, (entry, deleted)) in self.data.iter().enumerate() {
            if Some(entry.sequence) <= scan.after
                || sought.is_some_and(|(keys, id)| !keys.may_be_within(bounds(&entry.file, id)))
            {
                continue;
            }
            let reader = Reader::open(&table.files, &entry.file).await?;
            for group in reader.groups() {
                let mut positions = match sought {
                    Some((keys, id)) if !keys.may_be_within(reader.bounds(&group, id)) => continue,
                    Some((keys, _)) => find(&reader, &group, &keyed, keys).await?,
                    None => group.rows.clone().collect(),
                };
                positions.retain(|position| scan.with_deleted || !deleted.contains(*position));
                if positions.is_empty() {
                    continue;
                }
                let mut places =
                    positions.iter().map(|position| Place { file, position: *position });
                let mut convert = async |rows: usize, arrays: Vec<ArrayRef>| {
                    let empty = |place: Place| Found {
                        place,
                        is_deleted: deleted.contains(place.position),
                        row: vec![None; width],
                    };
                    let mut page: Vec<_> = places.by_ref().take(rows).map(empty).collect();
                    for (field, array) in fields.iter().zip(arrays) {
                        let cells = to_cells(field.kind, &array)
                            .ok_or_else(|| unreadable(entry.file.file_path())(&field.name))?;
                        page.iter_mut()
                            .zip(cells)
                            .for_each(|(found, cell)| found.row[field.slot] = cell);
                    }
                    take(page).await
                };
                Box::pin(reader.read(&group, &columns, Some(&positions), &mut convert)).await?;
            }
        }
        Ok(())
    }

    /// Calls `each` for every row of the scan.
    pub async fn visit(&self, scan: &Scan<'_>, mut each: impl FnMut(Found)) -> Result<()> {
        let take = async |page: Vec<Found>| {
            page.into_iter().for_each(&mut each);
            Ok(())
        };
        Box::pin(self.scan(scan, take)).await
    }
}

async fn find(
    reader: &Reader<'_>,
    group: &Group,
    columns: &[Column],
    keys: &Keys,
) -> Result<Vec<u64>> {
    let (mut positions, mut first) = (Vec::new(), group.rows.start);
    let take = async |rows: usize, arrays: Vec<ArrayRef>| {
        let columns: Vec<_> = arrays.iter().map(|array| array.as_binary()).collect();
        positions.extend(keys.among(&columns, rows).into_iter().map(|row| first + row as u64));
        first += rows as u64;
        Ok(())
    };
    Box::pin(reader.read(group, columns, None, take)).await.map(|()| positions)
}

fn bounds(file: &DataFile, id: i32) -> Option<(&[u8], &[u8])> {
    fn bytes(bound: Option<&Datum>) -> Option<&[u8]> {
        match bound?.literal() {
            PrimitiveLiteral::String(text) => Some(text.as_bytes()),
            PrimitiveLiteral::Binary(bytes) => Some(bytes),
            _ => None,
        }
    }
    bytes(file.lower_bounds().get(&id)).zip(bytes(file.upper_bounds().get(&id)))
}
