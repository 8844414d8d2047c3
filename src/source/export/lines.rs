//! Splits a data file into chunks of lines, which any thread can then parse.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};

use crate::base::error::{Error, Result};
use crate::base::words::counted;
use crate::source::documents::MAX_RECORD_BYTES;
use crate::source::location::{Location, decode, unreadable};

const MOST_LINES: usize = 10_240;
/// This is low because numbers such as 1E+125 take up to ten times as much memory once they are parsed.
const MOST_BYTES: usize = 6 << 20;

/// A local copy of a data file, whose checksum has been verified.
pub struct Fetched {
    pub(super) copy: File,
    pub(super) place: Location,
    /// The number of items, according to the manifest.
    pub(super) count: u64,
}

pub struct Lines {
    text: Vec<u8>,
    ends: Vec<usize>,
    place: Location,
    /// How many of the file's lines come before these. Blank ones do not count.
    before: u64,
}

impl Fetched {
    /// Returns the lines after the first `skipped`, in chunks. Ends with an error if the manifest's count is wrong.
    pub fn lines(self, skipped: u64) -> impl Iterator<Item = Result<Lines>> {
        let Self { copy, place, count } = self;
        let mut reader = BufReader::with_capacity(1 << 16, decode(copy));
        let mut seen = 0;
        std::iter::from_fn(move || {
            let before = seen.max(skipped);
            let mut lines =
                Lines { text: Vec::new(), ends: Vec::new(), place: place.clone(), before };
            let lines = lines.fill(&mut reader, &mut seen).and_then(|()| match lines.count() {
                0 if seen != count => Err(Error::fatal(format!(
                    "it holds {}, but the manifest counts {count}; copy the export again",
                    counted(seen, "item")
                ))),
                0 => Ok(None),
                _ => Ok(Some(lines)),
            });
            lines.map_err(|error| error.at(&place)).transpose()
        })
    }
}

impl Lines {
    fn fill(&mut self, reader: &mut impl BufRead, seen: &mut u64) -> Result<()> {
        while self.ends.len() < MOST_LINES && self.text.len() < MOST_BYTES {
            let (start, mut limited) = (self.text.len(), reader.take(MAX_RECORD_BYTES as u64 + 1));
            match limited.read_until(b'\n', &mut self.text).map_err(unreadable)? {
                0 => break,
                length if length > MAX_RECORD_BYTES => {
                    return Err(Error::rejected(format!(
                        "line {} is larger than the limit of {} MB, which no DynamoDB item is; copy the export again",
                        *seen + 1,
                        MAX_RECORD_BYTES >> 20
                    )));
                }
                _ => {}
            }
            let is_item = !self.text[start..].trim_ascii().is_empty();
            *seen += u64::from(is_item);
            if is_item && *seen > self.before {
                self.ends.push(self.text.len());
            } else {
                self.text.truncate(start);
            }
        }
        self.text.shrink_to_fit();
        Ok(())
    }

    pub fn count(&self) -> u64 {
        self.ends.len() as u64
    }

    pub fn bytes(&self) -> usize {
        self.text.len()
    }

    pub(super) fn read<T>(&self, parse: impl Fn(&str) -> Result<T>) -> Result<Vec<T>> {
        let (mut values, mut start) = (Vec::with_capacity(self.ends.len()), 0);
        for (end, number) in self.ends.iter().zip(self.before + 1..) {
            let line = str::from_utf8(&self.text[std::mem::replace(&mut start, *end)..*end]);
            let value = line.map_err(|_| Error::rejected("it is not UTF-8")).and_then(&parse);
            let at_line = |error: Error| error.at(format_args!("{}: line {number}", self.place));
            values.push(value.map_err(at_line)?);
        }
        Ok(values)
    }
}
