//! Joins files by copying their row groups, which is many times as fast as decoding and encoding their rows.

use iceberg::spec::{DataContentType, DataFile, Schema};
use parquet::column::writer::ColumnCloseResult;
use parquet::file::metadata::ParquetMetaDataReader;

use super::files::{unreadable, unwritable};
use super::writer::begin;
use super::{OWN_FILE, Table};
use crate::base::error::Result;

/// The row groups of a smaller file are too small to be worth keeping.
const LEAST_BYTES: u64 = 2 << 20;

impl Table {
    /// Writes one file with all the rows of these. Returns `None` unless each is large, and is one of ours with just
    /// these columns.
    pub(super) async fn splice(
        &self,
        schema: &Schema,
        files: &[&DataFile],
    ) -> Result<Option<DataFile>> {
        let is_fit = |file: &&DataFile| {
            file.file_size_in_bytes() >= LEAST_BYTES
                && file.file_path().contains(&format!("/{OWN_FILE}"))
        };
        if files.len() < 2 || !files.iter().all(is_fit) {
            return Ok(None);
        }
        let arrow = iceberg::arrow::schema_to_arrow_schema(schema).map_err(unwritable)?;
        let empty = begin(arrow.into(), DataContentType::Data)?;
        let (mut writer, _) = empty.into_serialized_writer().map_err(unwritable)?;
        for path in files.iter().map(|file| file.file_path()) {
            let bytes = self.files.get(path, None).await?;
            let footer =
                ParquetMetaDataReader::new().parse_and_finish(&bytes).map_err(unreadable(path))?;
            if footer.file_metadata().schema_descr().columns() != writer.schema_descr().columns() {
                return Ok(None);
            }
            for group in footer.row_groups() {
                let mut copy = writer.next_row_group().map_err(unwritable)?;
                for chunk in group.columns() {
                    let whole = ColumnCloseResult {
                        bytes_written: chunk.compressed_size().unsigned_abs(),
                        rows_written: group.num_rows().unsigned_abs(),
                        metadata: chunk.clone(),
                        bloom_filter: None,
                        column_index: None,
                        offset_index: None,
                    };
                    copy.append_column(&bytes, whole).map_err(unreadable(path))?;
                }
                copy.close().map_err(unwritable)?;
            }
        }
        let footer = writer.finish().map_err(unwritable)?;
        let bytes = std::mem::take(writer.inner_mut());
        self.put_file(schema, DataContentType::Data, &footer, bytes).await.map(Some)
    }
}
