//! Reads a Parquet file by field ids, and fetches only the parts that are needed.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::{ArrayRef, new_null_array};
use arrow_schema::DataType;
use bytes::Bytes;
use futures_util::future::try_join_all;
use iceberg::spec::DataFile;
use parquet::DecodeResult;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions, RowSelection};
use parquet::arrow::push_decoder::ParquetPushDecoderBuilder;
use parquet::file::metadata::{
    PageIndexPolicy, ParquetMetaData, ParquetMetaDataPushDecoder, RowGroupMetaData,
};

use super::files::{Files, unreadable};
use crate::base::error::{Error, Result};

/// A request costs about as much time as this many bytes, so a smaller gap or file is read along.
const NEAR: u64 = 256 << 10;
const PAGE_ROWS: i64 = 8192;
const PAGE_BYTES: i64 = 8 << 20;

/// A column's field id, and the type to read it as.
pub type Column = (i32, DataType);

pub struct Reader<'a> {
    files: &'a Files,
    path: &'a str,
    metadata: ArrowReaderMetadata,
    /// The end of the file, and where that starts.
    tail: (u64, Bytes),
}

/// One row group of a file.
pub struct Group {
    index: usize,
    /// The positions of its rows in the file.
    pub rows: Range<u64>,
}

impl<'a> Reader<'a> {
    pub async fn open(files: &'a Files, file: &'a DataFile) -> Result<Self> {
        Self::at(files, file.file_path(), file.file_size_in_bytes()).await
    }

    pub async fn at(files: &'a Files, path: &'a str, size: u64) -> Result<Self> {
        let start = size.saturating_sub(NEAR);
        let (tail, damaged) = (files.get(path, Some(start..size)).await?, unreadable(path));
        let decoder = ParquetMetaDataPushDecoder::try_new(size).map_err(&damaged)?;
        let mut decoder = decoder.with_page_index_policy(PageIndexPolicy::Skip);
        decoder.push_range(start..size, tail.clone()).map_err(&damaged)?;
        let metadata = loop {
            match decoder.try_decode().map_err(&damaged)? {
                DecodeResult::Data(metadata) => break metadata,
                DecodeResult::Finished => return Err(unreadable(path)("it has no footer")),
                DecodeResult::NeedsData(ranges) => {
                    for range in ranges {
                        let bytes = files.get(path, Some(range.clone())).await?;
                        decoder.push_range(range, bytes).map_err(&damaged)?;
                    }
                }
            }
        };
        let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
        let metadata =
            ArrowReaderMetadata::try_new(Arc::new(metadata), options).map_err(&damaged)?;
        let fields = metadata.parquet_schema().root_schema().get_fields();
        if !fields.iter().all(|field| field.get_basic_info().has_id()) {
            return Err(Error::fatal(format!(
                "{path} has no field ids, so it was added to the table by hand; remove it from there"
            )));
        }
        Ok(Self { files, path, metadata, tail: (start, tail) })
    }

    pub fn footer(&self) -> &ParquetMetaData {
        self.metadata.metadata()
    }

    pub fn groups(&self) -> Vec<Group> {
        let mut end = 0;
        let group = |(index, group): (usize, &RowGroupMetaData)| {
            let start = end;
            end += group.num_rows().unsigned_abs();
            Group { index, rows: start..end }
        };
        self.metadata.metadata().row_groups().iter().enumerate().map(group).collect()
    }

    /// Returns bounds of a text or binary column in this group, if the file has them.
    pub fn bounds(&self, group: &Group, id: i32) -> Option<(&[u8], &[u8])> {
        let (schema, root) = (self.metadata.parquet_schema(), self.root(id)?);
        let leaf =
            (0..schema.num_columns()).find(|leaf| schema.get_column_root_idx(*leaf) == root)?;
        let statistics =
            self.metadata.metadata().row_group(group.index).columns().get(leaf)?.statistics()?;
        statistics
            .min_bytes_opt()
            .zip(statistics.max_bytes_opt())
            .filter(|_| !statistics.is_min_max_deprecated())
    }

    /// Passes the group's rows to `take` a page at a time: all of them, or those at these ascending positions. A column
    /// that the file lacks reads as NULL.
    pub async fn read(
        &self,
        group: &Group,
        columns: &[Column],
        positions: Option<&[u64]>,
        mut take: impl AsyncFnMut(usize, Vec<ArrayRef>) -> Result<()>,
    ) -> Result<()> {
        let damaged = unreadable(self.path);
        let roots: Vec<_> = columns.iter().map(|(id, _)| self.root(*id)).collect();
        let mut present: Vec<_> = roots.iter().flatten().copied().collect();
        present.sort_unstable();
        present.dedup();
        let stored = self.metadata.metadata().row_group(group.index);
        let row_bytes =
            stored.total_byte_size() / stored.num_rows().max(1) + 24 * columns.len() as i64;
        let mut decoder = ParquetPushDecoderBuilder::new_with_metadata(self.metadata.clone())
            .with_projection(ProjectionMask::roots(self.metadata.parquet_schema(), present.clone()))
            .with_row_groups(vec![group.index])
            .with_batch_size((PAGE_BYTES / row_bytes.max(1)).clamp(1, PAGE_ROWS) as usize);
        if let Some(positions) = positions {
            let offset = |position: u64| (position - group.rows.start) as usize;
            let runs = positions
                .chunk_by(|a, b| a + 1 == *b)
                .map(|run| offset(run[0])..offset(run[0]) + run.len());
            decoder = decoder.with_row_selection(RowSelection::from_consecutive_ranges(
                runs,
                offset(group.rows.end),
            ));
        }
        let mut decoder = decoder.build().map_err(&damaged)?;
        loop {
            match decoder.try_decode().map_err(&damaged)? {
                DecodeResult::Finished => return Ok(()),
                DecodeResult::NeedsData(ranges) => {
                    let ranges = joined(ranges);
                    let parts =
                        try_join_all(ranges.iter().map(|range| self.fetch(range.clone()))).await?;
                    decoder.push_ranges(ranges, parts).map_err(&damaged)?;
                }
                DecodeResult::Data(batch) => {
                    let array = |((_, kind), root): (&Column, &Option<usize>)| match root
                        .and_then(|root| present.binary_search(&root).ok())
                    {
                        Some(place) => arrow_cast::cast(batch.column(place), kind),
                        None => Ok(new_null_array(kind, batch.num_rows())),
                    };
                    let arrays: Result<_, _> = columns.iter().zip(&roots).map(array).collect();
                    take(batch.num_rows(), arrays.map_err(unreadable(self.path))?).await?;
                }
            }
        }
    }

    fn root(&self, id: i32) -> Option<usize> {
        let fields = self.metadata.parquet_schema().root_schema().get_fields();
        fields.iter().position(|field| field.get_basic_info().id() == id)
    }

    async fn fetch(&self, range: Range<u64>) -> Result<Bytes> {
        let (start, tail) = &self.tail;
        match range.start.checked_sub(*start).filter(|_| range.end <= start + tail.len() as u64) {
            Some(from) => Ok(tail.slice(from as usize..(range.end - start) as usize)),
            None => self.files.get(self.path, Some(range)).await,
        }
    }
}

fn joined(mut ranges: Vec<Range<u64>>) -> Vec<Range<u64>> {
    ranges.sort_by_key(|range| range.start);
    ranges.dedup_by(|next, whole| {
        let is_near = next.start <= whole.end.saturating_add(NEAR);
        if is_near {
            whole.end = whole.end.max(next.end);
        }
        is_near
    });
    ranges
}
