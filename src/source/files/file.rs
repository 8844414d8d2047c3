//! Reads one file, and detects its form from its content.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader, Read};
use std::sync::Arc;

use super::{Batcher, Wanted, lookalike};
use crate::base::error::{Error, Result};
use crate::source::documents::{self, MAX_RECORD_BYTES, Sink};
use crate::source::forms::{Context, Found, Listed, Sorter};
use crate::source::ion;
use crate::source::location::{Location, decode, peek, unreadable};

/// What reading a file found, apart from the records or items themselves.
#[derive(Default)]
struct Rest {
    has_wanted: bool,
    /// The error for the first JSON of no known form, and whether that JSON looks like data.
    unrecognised: Option<(Error, bool)>,
    /// The first line with the wrong kind of data: items for `apply`, or records for `backfill`.
    misplaced: Option<usize>,
    other_tables: BTreeSet<String>,
}

impl<T, C: FnMut(Found) -> Option<(usize, Result<T>)>> Batcher<'_, T, C> {
    /// Reads one file. A file that was found in a folder, and not named, is skipped with a warning if it holds no data.
    pub(super) fn read_file(&mut self, file: &Location, was_named: bool) -> Result<()> {
        let (name, wanted): (Arc<str>, _) = (file.to_string().into(), self.wanted);
        let may_be_stray = !was_named && !has_json_suffix(&name);
        let (head, input) = peek(decode(file.open()?), lookalike::MOST_STRAY_BYTES + 1);
        let start = String::from_utf8_lossy(&head[..head.len().min(16 << 10)]);
        let skip = |data: Option<Error>| match data.or_else(|| lookalike::of_stray(&name, &head)) {
            Some(error) => Err(error),
            None => {
                tracing::warn!("skipped {name}: it holds no {}", noun(wanted));
                Ok(())
            }
        };
        let is_for_items = matches!(wanted, Wanted::ItemsOf(_));
        let is_ion = is_for_items && start.trim_start().starts_with(ion::MARKER);
        if may_be_stray && !is_ion && !start.trim_start().starts_with(['{', '[']) {
            // A file whose start cannot be read may hold data, so the read error is reported.
            std::io::copy(&mut input.take(head.len() as u64 + 1), &mut std::io::sink())
                .map_err(unreadable)?;
            // When records are wanted, a CSV file is more likely someone's notes than the table's data.
            let is_data =
                is_for_items || !lookalike::is_csv(&start) || lookalike::holds_data(&start);
            let known =
                lookalike::of_start(&start).filter(|_| is_data).or(lookalike::by_name(&name));
            let unknown = || {
                lookalike::holds_data(&start).then(|| lookalike::of_unrecognised(&start, wanted))
            };
            return skip(known.or_else(unknown));
        }
        let mut rest = Rest::default();
        let mut sink = |found: Found, line| self.take(found, &name, line, &mut rest);
        let outcome =
            if is_ion { read_ion(input, &mut sink) } else { documents::read(input, &mut sink) };
        let Rest { has_wanted, unrecognised, misplaced, other_tables } = rest;
        match outcome {
            Err(error) if !has_wanted && misplaced.is_none() => {
                let known =
                    lookalike::of_start(&start).filter(|_| !is_ion).or(lookalike::by_name(&name));
                if known.is_none() && may_be_stray && !is_ion && !looks_like_records(&start) {
                    return skip(None);
                }
                return Err(known.unwrap_or(error));
            }
            outcome => outcome?,
        }
        if let Some(line) = misplaced {
            let error = if is_for_items {
                lookalike::records_for_apply()
            } else {
                lookalike::items_for_backfill()
            };
            return Err(error.at(format_args!("line {line}")));
        }
        let others =
            Vec::from_iter(other_tables.iter().map(|table| format!("{table:?}"))).join(", ");
        match (unrecognised, wanted) {
            (Some((error, is_data)), _) if is_data || was_named || has_wanted => return Err(error),
            (Some(_), _) => return skip(None),
            (None, Wanted::ItemsOf(Some(table))) if !other_tables.is_empty() && !has_wanted => {
                return Err(Error::rejected(format!(
                    "it has items of {others}, and none of {table:?}; name the table as the file does, and choose its `target` in the configuration"
                )));
            }
            _ if !other_tables.is_empty() => {
                tracing::warn!("{name}: the items of {others} were passed over")
            }
            _ if !has_wanted => tracing::warn!("{name} is empty: it holds no {}", noun(wanted)),
            _ => {}
        }
        Ok(())
    }

    fn take(&mut self, found: Found, name: &Arc<str>, line: usize, rest: &mut Rest) -> bool {
        let record = match (found, self.wanted) {
            (Found::Unrecognised(json), wanted) => {
                // Any JSON may be flattened items, except the manifest that Data Pipeline writes beside its data.
                let may_be_items = matches!(wanted, Wanted::ItemsOf(_))
                    && !name.rsplit('/').take(1).any(|name| name.starts_with("manifest"));
                let is_data = may_be_items || lookalike::holds_data(json);
                if rest.unrecognised.as_ref().is_none_or(|(_, was_data)| is_data && !was_data) {
                    let error = lookalike::of_unrecognised(json, wanted);
                    rest.unrecognised = Some((error.at(format_args!("line {line}")), is_data));
                }
                return true;
            }
            (Found::Item(Listed { table: Some(other), .. }), Wanted::ItemsOf(Some(table)))
                if other != table =>
            {
                rest.other_tables.insert(other.to_owned());
                return true;
            }
            (Found::PageEnd { key_names, has_more }, Wanted::ItemsOf(_)) => {
                self.has_last_page |= !has_more;
                self.unfinished = Some(name.clone()).filter(|_| !self.has_last_page);
                if !key_names.is_empty() {
                    self.batch.page_key = key_names;
                }
                return true;
            }
            (Found::Gap(gap), Wanted::Records) => {
                self.batch.problems.push(gap.error.at(name));
                rest.has_wanted = true;
                return true;
            }
            (Found::Fault(error), _) => Some((0, Err(error))),
            (found, _) => (self.convert)(found),
        };
        rest.has_wanted |= record.is_some();
        rest.misplaced = rest.misplaced.or(record.is_none().then_some(line));
        record.is_none_or(|record| self.add(record, name, line))
    }
}

/// Reads an export in Ion, which has one value on each line.
fn read_ion(input: impl Read, sink: &mut Sink) -> Result<()> {
    let (mut input, mut goes_on) = (BufReader::new(input), true);
    // A bad line is reported only after the next line shows that its value does not continue there.
    let mut bad: Option<(usize, String, Error)> = None;
    for line in 1.. {
        let at_line = |error: Error| error.at(format_args!("line {line}"));
        let (mut text, mut limited) =
            (String::new(), input.by_ref().take(MAX_RECORD_BYTES as u64 + 1));
        let length = limited.read_line(&mut text).map_err(unreadable).map_err(at_line);
        if matches!(length, Ok(1..)) && ["", ion::MARKER].contains(&text.trim()) {
            continue;
        }
        match bad.take() {
            Some((first, begun, _)) if !text.is_empty() && ion::is_continued(&begun, &text) => {
                return Err(Error::rejected(format!(
                    "line {first}: this Ion spreads a value over several lines; write each on one line, as an export does; nothing after this was read"
                )));
            }
            Some((first, _, error)) => goes_on = sink(Found::Fault(error), first),
            None => {}
        }
        match length? {
            length if length == 0 || !goes_on => break,
            length if length > MAX_RECORD_BYTES => {
                let message =
                    format!("it is larger than the limit of {} MB", MAX_RECORD_BYTES >> 20);
                return Err(at_line(Error::rejected(message)));
            }
            _ => match ion::to_json(&text) {
                Ok(json) => {
                    Sorter::new(&mut |found| goes_on = sink(found, line)).value(&json, Context::Top)
                }
                Err(error) => bad = Some((line, text, error)),
            },
        }
    }
    Ok(())
}

fn noun(wanted: Wanted) -> &'static str {
    if matches!(wanted, Wanted::Records) { "records" } else { "items" }
}

/// Whether this is a JSON file that starts with records or items.
pub(super) fn holds_data(file: &Location) -> bool {
    let start = |stored| String::from_utf8_lossy(&peek(decode(stored), 16 << 10).0).into_owned();
    has_json_suffix(&file.name())
        && file.open().is_ok_and(|stored| lookalike::holds_data(&start(stored)))
}

fn has_json_suffix(name: &str) -> bool {
    lookalike::has_suffix(name, &[".json", ".jsonl", ".ndjson"])
}

/// Recognises a file that is damaged before its first record ends. Lambda's failure objects have no suffix to go by.
fn looks_like_records(start: &str) -> bool {
    let fields = [
        "Records",
        "dynamodb",
        "eventID",
        "eventName",
        "requestContext",
        "DDBStreamBatchInfo",
        "payload",
    ];
    lookalike::holds_data(start)
        || fields.iter().any(|field| start.contains(&format!("\"{field}\"")))
}
