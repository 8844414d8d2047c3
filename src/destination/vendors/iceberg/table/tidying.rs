//! Keeps a table quick to read: joins small files, and rewrites those with many deleted rows.

use super::writer::FILE_BYTES;
use super::{Contents, Edit, Table};
use crate::base::error::Result;

/// Files are joined with others of about their size, so that a row is written again only once for each of these.
const SIZES: [u64; 4] = [128 << 10, 1 << 20, 8 << 20, 48 << 20];
/// How many files of one size there may be.
const MOST_ALIKE: usize = 6;
/// A file is rewritten once one of this many rows is deleted. Rewriting the smallest is not worth a commit.
const DELETED_SHARE: u64 = 10;
/// A cautious guess at how much Parquet is rewritten in a second.
const BYTES_A_SECOND: u64 = 2 << 20;

#[derive(Clone, Copy, PartialEq)]
pub enum Effort {
    /// One step, for a writer whose next batch may be waiting.
    Brief,
    Whole,
}

impl Table {
    /// Does what is due. Returns false if something is left for lack of time. A service that does this itself is left to.
    pub async fn tidy(&self, effort: Effort) -> Result<bool> {
        let (mut table, mut is_done) = (self.clone(), true);
        if self.lake.tidies_itself() {
            return Ok(true);
        }
        loop {
            let contents = table.contents().await?;
            let in_time = self
                .lake
                .deadline
                .remaining()
                .map_or(u64::MAX, |left| left.as_secs() * BYTES_A_SECOND);
            let steps = contents.steps();
            let Some(files) = steps.iter().find(|files| contents.size_of(files) <= in_time) else {
                is_done = steps.is_empty();
                break;
            };
            let mut edit = Edit::new(&contents);
            files.iter().for_each(|file| edit.rewrite(*file));
            table = Box::pin(edit.commit()).await?;
            if effort == Effort::Brief {
                break;
            }
        }
        Box::pin(table.expire(effort)).await.map(|()| is_done)
    }
}

impl Contents {
    /// Returns the sets of files that are due to be rewritten together, those of the smallest files first.
    fn steps(&self) -> Vec<Vec<usize>> {
        let (mut by_size, mut worn) = (vec![Vec::new(); SIZES.len() + 1], Vec::new());
        for (file, (entry, deleted)) in self.data.iter().enumerate() {
            let (bytes, rows) = (entry.file.file_size_in_bytes(), entry.file.record_count());
            by_size[SIZES.partition_point(|size| *size <= bytes)].push(file);
            let has_deletes = !deleted.is_empty() && self.table.copies_on_write();
            if has_deletes || (bytes >= SIZES[0] && deleted.len() * DELETED_SHARE >= rows) {
                worn.push(vec![file]);
            }
        }
        by_size.pop();
        by_size.retain(|files| files.len() > MOST_ALIKE);
        for files in &mut by_size {
            while files.len() > 2 && self.size_of(files) > FILE_BYTES as u64 {
                files.pop();
            }
        }
        by_size.into_iter().chain(worn).collect()
    }

    fn size_of(&self, files: &[usize]) -> u64 {
        files.iter().map(|file| self.data[*file].0.file.file_size_in_bytes()).sum()
    }
}
