//! Reads a history so that all the records of one key come together. What does not fit in memory waits in local files.

use std::fs::File;
use std::io::{BufReader, BufWriter, Seek, Write};

use super::merge::digest;
use super::table::{Contents, Found, Scan};
use crate::base::error::{Error, Result};
use crate::target::{Target, row_bytes};

const GROUP_BYTES: u64 = 48 << 20;
/// A guess at how much more memory rows take than their Parquet.
const GROWTH: u64 = 16;
const MOST_FILES: u64 = 500;

/// Passes the scan's rows to `take` in groups, each with every row of its keys.
pub async fn in_groups(
    contents: &Contents,
    target: &Target,
    scan: &Scan<'_>,
    mut take: impl AsyncFnMut(Vec<Found>) -> Result<()>,
) -> Result<()> {
    let (mut held, mut bytes, mut files) = (Vec::<Found>::new(), 0, Vec::<BufWriter<File>>::new());
    let sort_out = async |page: Vec<Found>| {
        bytes += page.iter().map(|found| row_bytes(&found.row) as u64).sum::<u64>();
        held.extend(page);
        if bytes < GROUP_BYTES {
            return Ok(());
        }
        if files.is_empty() {
            let count =
                (contents.bytes().saturating_mul(GROWTH) / GROUP_BYTES).clamp(8, MOST_FILES);
            files = (0..count)
                .map(|_| tempfile::tempfile().map(BufWriter::new))
                .collect::<Result<_, _>>()
                .map_err(no_room)?;
        }
        held.drain(..).try_for_each(|found| {
            let file = digest(target, &found.row) % files.len() as u64;
            serde_json::to_writer(&mut files[file as usize], &found).map_err(no_room)
        })
    };
    Box::pin(contents.scan(scan, sort_out)).await?;
    for mut file in files {
        file.flush().and_then(|()| file.rewind()).map_err(no_room)?;
        let rows =
            serde_json::Deserializer::from_reader(BufReader::new(file.get_ref())).into_iter();
        take(rows.collect::<Result<_, _>>().map_err(no_room)?).await?;
    }
    if held.is_empty() { Ok(()) } else { take(held).await }
}

fn no_room(error: impl std::fmt::Display) -> Error {
    let folder = std::env::temp_dir();
    Error::fatal(format!(
        "a history does not fit in {} ({error}); free some space there, or set TMPDIR",
        folder.display()
    ))
}
