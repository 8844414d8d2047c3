//! Writes Parquet files into a table's folder, and describes them for a manifest.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_array::{Array, ArrayRef, RecordBatch, TimestampMicrosecondArray, new_null_array};
use iceberg::arrow::schema_to_arrow_schema;
use iceberg::spec::{
    DataContentType, DataFile, DataFileBuilder, DataFileFormat, Datum, PrimitiveType, Schema,
    SchemaRef,
};
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::basic::{Compression, ZstdLevel};
use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData};
use parquet::file::properties::{EnabledStatistics, WriterProperties};

use super::Table;
use super::cells::to_array;
use super::files::unwritable;
use super::reader::Column;
use crate::base::error::Result;
use crate::base::time::Micros;
use crate::target::{Field, Row, names, row_bytes};

/// A file is in memory until it is complete.
pub const FILE_BYTES: usize = 96 << 20;
/// The size of a row group before its compression. A key is fetched by decoding part of one.
const GROUP_BYTES: usize = 48 << 20;
/// Rows are turned into columns a page at a time, and a page of this size stays in the processor's cache.
const PAGE_BYTES: usize = 1 << 20;
/// Manifests would grow large with the bounds of more columns than this, besides our own.
const BOUNDED_COLUMNS: usize = 100;

pub struct Writer<'a> {
    table: &'a Table,
    schema: SchemaRef,
    arrow: arrow_schema::SchemaRef,
    content: DataContentType,
    open: Option<ArrowWriter<Vec<u8>>>,
    group_bytes: usize,
    written: Vec<DataFile>,
    /// If set, this replaces the `_skippr_loaded_at` of the rows that are written.
    pub(super) loaded_at: Option<Micros>,
}

impl<'a> Writer<'a> {
    pub fn new(table: &'a Table, schema: SchemaRef, content: DataContentType) -> Result<Self> {
        let arrow = Arc::new(schema_to_arrow_schema(&schema).map_err(unwritable)?);
        Ok(Self {
            table,
            schema,
            arrow,
            content,
            open: None,
            group_bytes: 0,
            written: Vec::new(),
            loaded_at: None,
        })
    }

    /// Returns the columns that `write` takes.
    pub fn columns(&self) -> Vec<Column> {
        let ids = self.schema.as_struct().fields().iter().map(|field| field.id);
        ids.zip(self.arrow.fields().iter().map(|field| field.data_type().clone())).collect()
    }

    /// Writes these fields of the rows. The table's other columns are NULL.
    pub async fn write_rows(&mut self, fields: &[&Field], mut rows: &[Row]) -> Result<()> {
        self.table.columns_in(&self.schema, fields)?;
        let by_name: HashMap<_, _> =
            fields.iter().map(|field| (field.name.as_str(), *field)).collect();
        while !rows.is_empty() {
            let mut bytes = 0;
            let fits = |row: &&Row| {
                let has_room = bytes < PAGE_BYTES;
                bytes += row_bytes(row);
                has_room
            };
            let (page, rest) = rows.split_at(rows.iter().take_while(fits).count());
            let array =
                |column: &Arc<arrow_schema::Field>| match by_name.get(column.name().as_str()) {
                    Some(field) => {
                        to_array(field.kind, page.iter().map(|row| row[field.slot].as_deref()))
                    }
                    None => new_null_array(column.data_type(), page.len()),
                };
            self.write(self.arrow.fields().iter().map(array).collect()).await?;
            rows = rest;
        }
        Ok(())
    }

    pub async fn write(&mut self, mut arrays: Vec<ArrayRef>) -> Result<()> {
        if let Some((time, place)) = self.loaded_at.zip(self.arrow.index_of(names::LOADED_AT).ok())
        {
            let times = TimestampMicrosecondArray::from_value(time, arrays[place].len());
            arrays[place] = Arc::new(times.with_timezone(iceberg::arrow::UTC_TIME_ZONE));
        }
        self.group_bytes +=
            arrays.iter().map(|array| array.get_buffer_memory_size()).sum::<usize>();
        let batch = RecordBatch::try_new(self.arrow.clone(), arrays).map_err(unwritable)?;
        let open = match &mut self.open {
            Some(open) => open,
            closed => closed.insert(begin(self.arrow.clone(), self.content)?),
        };
        open.write(&batch).map_err(unwritable)?;
        if self.group_bytes >= GROUP_BYTES {
            self.group_bytes = 0;
            open.flush().map_err(unwritable)?;
        }
        if open.bytes_written() >= FILE_BYTES { self.close().await } else { Ok(()) }
    }

    pub async fn finish(mut self) -> Result<Vec<DataFile>> {
        self.close().await.map(|()| self.written)
    }

    async fn close(&mut self) -> Result<()> {
        let Some(mut open) = self.open.take() else { return Ok(()) };
        let metadata = open.finish().map_err(unwritable)?;
        let bytes = std::mem::take(open.inner_mut());
        self.written.push(self.table.put_file(&self.schema, self.content, &metadata, bytes).await?);
        Ok(())
    }
}

impl Table {
    pub(super) async fn put_file(
        &self,
        schema: &Schema,
        content: DataContentType,
        footer: &ParquetMetaData,
        bytes: Vec<u8>,
    ) -> Result<DataFile> {
        let (path, size) = (self.new_path("data", "parquet"), bytes.len() as u64);
        self.files.put(&path, bytes.into()).await?;
        self.described(schema, content, footer, (path, size))
    }

    /// Returns what a manifest says of the file that has this footer, path and size.
    pub(super) fn described(
        &self,
        schema: &Schema,
        content: DataContentType,
        footer: &ParquetMetaData,
        (path, bytes): (String, u64),
    ) -> Result<DataFile> {
        let mut file = statistics(schema, footer);
        file.content(content).file_path(path).file_size_in_bytes(bytes);
        file.partition_spec_id(self.metadata.default_partition_spec_id());
        file.build().map_err(unwritable)
    }
}

pub(super) fn begin(
    schema: arrow_schema::SchemaRef,
    content: DataContentType,
) -> Result<ArrowWriter<Vec<u8>>> {
    // Readers match deletes with data files by the bounds of their paths, so those are kept whole.
    let longest_bound = (content == DataContentType::Data).then_some(64);
    let properties = WriterProperties::builder()
        .set_compression(Compression::ZSTD(ZstdLevel::default()))
        .set_statistics_enabled(EnabledStatistics::Chunk)
        .set_statistics_truncate_length(longest_bound)
        .set_dictionary_page_size_limit(128 << 10);
    let options = ArrowWriterOptions::new()
        .with_properties(properties.build())
        .with_skip_arrow_metadata(true);
    ArrowWriter::try_new_with_options(Vec::new(), schema, options).map_err(unwritable)
}

/// Returns the file's counts and bounds. A bound that Parquet has shortened is still a bound.
fn statistics(schema: &Schema, metadata: &ParquetMetaData) -> DataFileBuilder {
    let (mut sizes, mut values, mut nulls, mut lower, mut upper) =
        (HashMap::new(), HashMap::new(), HashMap::new(), HashMap::new(), HashMap::new());
    let groups = metadata.row_groups();
    for (leaf, column) in metadata.file_metadata().schema_descr().columns().iter().enumerate() {
        let own = column.self_type().get_basic_info();
        let id = (own.has_id() && column.path().parts().len() == 1).then(|| own.id());
        let Some(field) = id.and_then(|id| schema.as_struct().field_by_id(id)) else { continue };
        let Some(kind) = field.field_type.as_primitive_type() else { continue };
        if leaf >= BOUNDED_COLUMNS && !field.name.starts_with(names::RESERVED) {
            continue;
        }
        let chunks = || groups.iter().map(|group| group.column(leaf));
        let null_count = |chunk: &ColumnChunkMetaData| chunk.statistics()?.null_count_opt();
        sizes.insert(field.id, chunks().map(|chunk| chunk.compressed_size().unsigned_abs()).sum());
        values.insert(field.id, chunks().map(|chunk| chunk.num_values().unsigned_abs()).sum());
        nulls.extend(chunks().map(null_count).sum::<Option<u64>>().map(|count| (field.id, count)));
        let filled =
            chunks().filter(|chunk| null_count(chunk) != Some(chunk.num_values().unsigned_abs()));
        let bounds: Option<Vec<_>> = filled.map(|chunk| bounds(chunk, kind)).collect();
        let widest = bounds
            .into_iter()
            .flatten()
            .reduce(|(a, b), (c, d)| (if c < a { c } else { a }, if d > b { d } else { b }));
        if let Some((least, greatest)) = widest {
            lower.insert(field.id, least);
            upper.insert(field.id, greatest);
        }
    }
    let starts = groups
        .iter()
        .filter_map(|group| group.columns().first())
        .map(|chunk| chunk.byte_range().0 as i64);
    let mut file = DataFileBuilder::default();
    file.file_format(DataFileFormat::Parquet)
        .record_count(metadata.file_metadata().num_rows().unsigned_abs());
    file.column_sizes(sizes).value_counts(values).null_value_counts(nulls);
    file.lower_bounds(lower).upper_bounds(upper).split_offsets(Some(starts.collect()));
    file
}

fn bounds(chunk: &ColumnChunkMetaData, kind: &PrimitiveType) -> Option<(Datum, Datum)> {
    let statistics = chunk.statistics()?;
    let datum = |bytes: &[u8]| {
        let mut bytes = bytes.to_vec();
        // Parquet keeps a short decimal as a little-endian integer, and Iceberg wants every decimal big-endian.
        if matches!(kind, PrimitiveType::Decimal { .. })
            && chunk.column_type() != parquet::basic::Type::FIXED_LEN_BYTE_ARRAY
        {
            bytes.reverse();
        }
        Datum::try_from_bytes(&bytes, kind.clone()).ok()
    };
    datum(statistics.min_bytes_opt()?).zip(datum(statistics.max_bytes_opt()?))
}
