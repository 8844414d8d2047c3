//! Reads files of keys: CSV with a header, or JSON objects. Error messages never quote a value.

use std::io::Read;

use serde_json::value::RawValue;

use super::location::{Location, decode, unreadable};
use crate::aws::Aws;
use crate::base::error::{Error, Result};
use crate::item::{Item, Value, from_plain_json};

const MOST_BYTES: u64 = 16 << 20;
const MOST_KEYS: usize = 100_000;

/// Returns each key's position in the file, for messages, and its attributes.
pub fn read(aws: &Aws, location: &str) -> Result<Vec<(String, Item)>> {
    let place = Location::parse(aws, location)?;
    let read = || {
        let mut text = String::new();
        let outcome = decode(place.open()?).take(MOST_BYTES + 1).read_to_string(&mut text);
        match outcome {
            Err(error) if error.kind() == std::io::ErrorKind::InvalidData => {
                Err(Error::usage("it is not UTF-8 text; save it as CSV UTF-8, or as JSON"))
            }
            Err(error) => Err(unreadable(error)),
            Ok(bytes) if bytes as u64 > MOST_BYTES => {
                Err(Error::usage(format!("it is over {} MB; split it", MOST_BYTES >> 20)))
            }
            Ok(_) if text.trim_start().starts_with(['{', '[']) => from_json(&text),
            Ok(_) => from_csv(&text),
        }
    };
    let refuse = |cause: &dyn std::fmt::Display| Error::usage(format!("{place}: {cause}"));
    let keys = read().map_err(|error| refuse(&error))?;
    match keys.len() {
        0 => Err(refuse(
            &"it holds no keys; a CSV file has the key attributes' names on its first line, and a key on each of the others",
        )),
        1..=MOST_KEYS => {
            Ok(keys.into_iter().map(|(at, key)| (format!("{place}, {at}"), key)).collect())
        }
        _ => Err(refuse(&format!("it holds over {MOST_KEYS} keys; split it"))),
    }
}

/// Parses objects that follow one another or are in an array, as plain JSON or DynamoDB JSON.
fn from_json(text: &str) -> Result<Vec<(String, Item)>> {
    let broken =
        |error: serde_json::Error| Error::usage(format!("line {} is not JSON", error.line()));
    let mut objects = Vec::new();
    for document in serde_json::Deserializer::from_str(text).into_iter::<&RawValue>() {
        let document = document.map_err(broken)?;
        objects.extend(serde_json::from_str(document.get()).unwrap_or_else(|_| vec![document]));
    }
    let key = |(position, json): (usize, &RawValue)| {
        let at = format!("key {}", position + 1);
        let plain = || match from_plain_json(json.get(), &std::convert::identity)? {
            Value::M(item) => Some(item),
            _ => None,
        };
        match serde_json::from_str(json.get()).ok().or_else(plain) {
            Some(item) => Ok((at, item)),
            None => Err(Error::usage(format!(r#"{at} is not an object such as {{"id": "…"}}"#))),
        }
    };
    objects.into_iter().enumerate().map(key).collect()
}

/// Parses CSV. Values are not trimmed, since a key may begin or end with a space.
fn from_csv(text: &str) -> Result<Vec<(String, Item)>> {
    let header = text.lines().find(|line| !line.is_empty()).unwrap_or_default();
    if header.starts_with("sep=") {
        return Err(Error::usage("its first line is a spreadsheet's `sep=`; remove that line"));
    }
    if !header.contains(',') && header.contains([';', '\t']) {
        return Err(Error::usage(
            "its columns are separated by semicolons or tabs; save it with commas",
        ));
    }
    let mut builder = csv::ReaderBuilder::new();
    let mut reader = builder.trim(csv::Trim::Headers).flexible(true).from_reader(text.as_bytes());
    let broken = |_| Error::usage("it is not CSV");
    let names = reader.headers().map_err(broken)?.clone();
    let mut keys = Vec::new();
    for (position, record) in reader.records().enumerate() {
        let (record, at) = (record.map_err(broken)?, format!("key {}", position + 1));
        // Spreadsheets save empty rows as rows of blank values.
        if record.iter().all(|value| value.trim().is_empty()) {
            continue;
        }
        if record.len() != names.len() || record.iter().any(|value| value.contains(['\n', '\r'])) {
            return Err(Error::usage(format!(
                "{at} does not have one value for each of the header's {} names, on one line; add any that is missing, put a value that has a comma in double quotes, and close each quote",
                names.len()
            )));
        }
        // Spreadsheets save empty columns with a blank name and blank values.
        let cells = names.iter().zip(&record).filter(|cell| *cell != ("", ""));
        let attributes = cells.map(|(name, value)| (name.into(), Value::S(value.into())));
        let key = Item::new(attributes.collect());
        keys.push((at, key.ok_or_else(|| Error::usage("its header has a name twice"))?));
    }
    Ok(keys)
}
