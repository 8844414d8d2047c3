//! Reads rows from a table's files. To find keys it reads their columns first, and the rest only where they match.

use std::ops::Range;

use arrow_array::ArrayRef;
use arrow_array::cast::AsArray;
use arrow_schema::DataType;
use futures_util::{StreamExt, TryStreamExt, stream};
use iceberg::spec::{DataFile, Datum, PrimitiveLiteral};
use serde::{Deserialize, Serialize};

use super::cells::to_cells;
use super::files::{REQUESTS_AT_ONCE, unreadable};
use super::keys::key_at;
use super::reader::{Column, Group, Reader};
use super::{Contents, Keys};
use crate::base::error::{Error, Result};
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
    /// If set, only the rows whose text in this field is below this one are sure to be read.
    pub below: Option<(&'a Field, &'a str)>,
}

/// Where a row is, among the files of one `Contents`.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Place {
    pub file: usize,
    pub position: u64,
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
        let is_above = |file: &DataFile, (field, text): (&Field, &str)| {
            let least = schema.field_id_by_name(&field.name).and_then(|id| bounds(file, id));
            least.is_some_and(|(least, _)| least >= text.as_bytes())
        };
        for (file, (entry, deleted)) in self.data.iter().enumerate() {
            if Some(entry.sequence) <= scan.after
                || scan.below.is_some_and(|bound| is_above(&entry.file, bound))
                || sought.is_some_and(|(keys, id)| !keys.may_be_within(bounds(&entry.file, id)))
            {
                continue;
            }
            let reader = Reader::open(&table.files, &entry.file).await?;
            let choose = async |group: Group| {
                let positions = match sought {
                    Some((keys, id)) if !keys.may_be_within(reader.bounds(&group, id)) => {
                        Vec::new()
                    }
                    Some((keys, _)) => find(&reader, &group, &keyed, keys).await?,
                    None => group.rows.clone().collect(),
                };
                Ok::<_, Error>((group, positions))
            };
            // The keys of several groups are fetched at once, since S3 takes longer to answer than they take to search.
            let chosen = stream::iter(reader.groups()).map(choose).buffered(REQUESTS_AT_ONCE);
            for (group, mut positions) in Box::pin(chosen.try_collect::<Vec<_>>()).await? {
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

    /// Calls `each` for every live row of these files, in order, with the bytes of its key and of one more field. This
    /// is several times as fast as a scan, since it makes no cells.
    pub async fn each_key(
        &self,
        files: Range<usize>,
        key: &[&Field],
        other: &Field,
        mut each: impl FnMut(Place, &[u8], &[u8]),
    ) -> Result<()> {
        let (schema, fields) = (self.table.metadata.current_schema(), [&[other], key].concat());
        let columns = self.table.columns_in(schema, &fields)?.into_iter();
        let columns: Vec<_> = columns.map(|(id, _)| (id, DataType::Binary)).collect();
        for file in files {
            let (entry, deleted) = &self.data[file];
            let reader = Reader::open(&self.table.files, &entry.file).await?;
            let (mut position, mut buffer) = (0, Vec::new());
            let mut take = async |rows: usize, arrays: Vec<ArrayRef>| {
                let arrays: Vec<_> = arrays.iter().map(|array| array.as_binary()).collect();
                for row in 0..rows {
                    if !deleted.contains(position) {
                        let key = key_at(&arrays[1..], row, &mut buffer);
                        each(Place { file, position }, key, arrays[0].value(row));
                    }
                    position += 1;
                }
                Ok(())
            };
            for group in reader.groups() {
                Box::pin(reader.read(&group, &columns, None, &mut take)).await?;
            }
        }
        Ok(())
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
