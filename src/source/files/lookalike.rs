//! Recognises data in unsupported forms, which is an error, and distinguishes it from stray files, which are skipped.

use super::Wanted;
use crate::base::error::Error;
use crate::source::ion;

/// Files with these suffixes hold data in an unsupported form.
const DATA_SUFFIXES: [&str; 10] =
    [".zip", ".tar", ".tgz", ".zst", ".bz2", ".xz", ".snappy", ".lz4", ".parquet", ".avro"];
/// A larger file is assumed to hold data, without being searched.
pub const MOST_STRAY_BYTES: u64 = 1 << 20;
const INSTEAD: &str = "use the output of `aws dynamodb scan`, an export, or `dynamerge backfill TABLE` on the table itself";

/// Returns an error that names the file's form, if its start is of a known form other than JSON.
pub fn of_start(start: &str) -> Option<Error> {
    let first_line = start.trim_start().lines().next().unwrap_or_default();
    let message = if start.starts_with("PK\u{3}\u{4}") {
        "this is a zip archive; unzip it, and name the folder".to_owned()
    } else if first_line.contains("\u{3}{\"") {
        format!(
            "this is Data Pipeline's oldest form, with control characters for colons and commas; {INSTEAD}"
        )
    } else if first_line.starts_with(ion::MARKER) {
        return Some(items_for_backfill());
    } else if start.lines().any(|line| ["Items:", "Item:", "Records:"].contains(&line.trim_end())) {
        "this is YAML; ask the AWS CLI for `--output json`".to_owned()
    } else if first_line.len() > 80 && first_line.starts_with("eyJ") {
        "this is JSON in base64; decode it".to_owned()
    } else if is_csv(start) {
        format!(
            "this is CSV, as the DynamoDB console saves it, which has lost the values' types; {INSTEAD}"
        )
    } else if holds_data(start) && start.lines().any(has_prefix) {
        "these are log lines, whose JSON has a prefix and may be cut or out of order; take out the whole JSON documents, \
         or use the stream's own records"
            .to_owned()
    } else {
        return None;
    };
    Some(Error::rejected(message))
}

/// Whether the line has text that is not JSON before its first brace.
fn has_prefix(line: &str) -> bool {
    let before = line.split_once('{').map_or("", |(before, _)| before);
    before.trim_start_matches([' ', '\t', '[', ']', '}', ',']).starts_with(|first| first != '"')
}

/// Whether the first line looks like a CSV header.
pub fn is_csv(start: &str) -> bool {
    let header = start.lines().next().unwrap_or_default().trim_end();
    let is_name = |name: &str| {
        let is_quoted = name.len() > 2 && name.starts_with('"') && name.ends_with('"');
        is_quoted
            || (!name.is_empty()
                && name.chars().all(|letter| letter.is_alphanumeric() || "_-.#".contains(letter)))
    };
    header.contains([',', ';', '\t']) && header.split([',', ';', '\t']).all(is_name)
}

/// Whether a text has records or items somewhere in it, however they are wrapped.
pub fn holds_data(text: &str) -> bool {
    let bare = text
        .replace([' ', '\t', '\r', '\n', '\\'], "")
        .replace("\"\"", "\"")
        .replace('\'', "\"")
        .to_lowercase();
    let markers = [
        r#""sequencenumber":"#,
        r#"{"s":""#,
        r#"{"n":""#,
        r#"{"b":""#,
        "writetimestampmicros",
        ion::MARKER,
    ];
    markers.iter().any(|marker| bare.contains(marker))
}

/// Returns the error for JSON of no known form.
pub fn of_unrecognised(json: &str, wanted: Wanted) -> Error {
    Error::rejected(match wanted {
        _ if holds_data(json) => {
            "this holds records or items, but in no form that is read; take them out of their wrapper, or move the file away".to_owned()
        }
        Wanted::Records => format!(
            r#"this is not a stream record or an event ({{"Records":[…]}}); if these are items flattened to plain JSON, which has lost their types, {INSTEAD}"#
        ),
        Wanted::ItemsOf(_) => format!(
            r#"this is plain JSON, in which items have lost their types, such as {{"S":"text"}}; {INSTEAD}"#
        ),
    })
}

/// Whether the name ends in one of `suffixes`, in any letter case and before any `.gz`.
pub fn has_suffix(name: &str, suffixes: &[&str]) -> bool {
    let name = name.to_lowercase();
    suffixes.iter().any(|suffix| name.trim_end_matches(".gz").ends_with(suffix))
}

pub fn by_name(name: &str) -> Option<Error> {
    has_suffix(name, &DATA_SUFFIXES).then(|| {
        Error::rejected("this kind of file cannot be read; unpack it to JSON, or move it away")
    })
}

pub fn export() -> Error {
    Error::rejected(
        "this is a DynamoDB export; load it with `dynamerge backfill TABLE --from-export FOLDER`",
    )
}

pub fn items_for_backfill() -> Error {
    Error::rejected(
        "these are items, not stream records; load them with `dynamerge backfill TABLE --from-files PATH`, \
         or an export that has its manifests with `dynamerge backfill TABLE --from-export FOLDER`",
    )
}

pub fn records_for_apply() -> Error {
    Error::rejected("these are stream records, not items; apply them with `dynamerge apply PATH`")
}

/// Returns why a file that yielded nothing cannot be skipped, or `None` if it is all plain text without data.
pub fn of_stray(name: &str, head: &[u8]) -> Option<Error> {
    let is_base64 = |letter: char| letter.is_ascii_alphanumeric() || "+/".contains(letter);
    let is_encoded =
        |run: &str| run.len() >= 60 && !run.bytes().all(|byte| byte.is_ascii_hexdigit());
    let cause = match str::from_utf8(head) {
        _ if name.ends_with("/Thumbs.db") => return None,
        _ if head.starts_with(&[0x1f, 0x8b]) => "it was gzipped twice",
        _ if head.len() as u64 > MOST_STRAY_BYTES => "it is large, and in no form that is read",
        Ok(text) if holds_data(text) => "it has records or items, in no form that is read",
        Ok(text) if text.split(|letter| !is_base64(letter)).any(is_encoded) => {
            "it has encoded text"
        }
        Ok(text) if !text.contains('\0') => return None,
        _ => "it is not UTF-8 text",
    };
    Some(Error::rejected(format!(
        "this file was not loaded, and may hold data: {cause}; unpack it to JSON, or move it away"
    )))
}
