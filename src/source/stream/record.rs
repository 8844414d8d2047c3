//! Converts one record of a table's stream, or of its Kinesis destination, to a change.

use std::collections::HashSet;
use std::sync::Arc;

use serde_json::value::RawValue;

use super::kinesis;
use super::wire::WireRecord;
use crate::base::error::{Error, Result};
use crate::base::time::{self, DAY, Micros};
use crate::change::{
    Action, Before, Change, Kinesis, OrderToken, Origin, Sequence, Source, TIME_DIGITS, Timing,
};
use crate::item::{Item, Key, Number, Text, epoch};
use crate::source::parse;

pub struct RecordReader {
    /// Overrides the table that each record names.
    table: Option<String>,
    /// The table names that `table` has overridden so far.
    renamed: HashSet<String>,
    /// A cache of the last ARN, as written, and its origin. Most batches have only one ARN.
    last: Option<(String, Arc<Origin>)>,
    /// Likewise for the last time, which many records share.
    last_time: Option<(Text, Micros)>,
}

impl RecordReader {
    pub fn new(table: Option<&str>) -> Self {
        Self {
            table: table.map(str::to_owned),
            renamed: HashSet::new(),
            last: None,
            last_time: None,
        }
    }

    pub fn read(&mut self, json: &str) -> Result<Change> {
        self.convert(parse(json)?)
    }

    pub fn convert(&mut self, record: WireRecord) -> Result<Change> {
        let Some(data) = record.data.filter(|_| !record.has_change && record.keys.is_none()) else {
            return self.change(record, None);
        };
        let in_data = |error: Error| error.at("in the Kinesis record's data");
        let json = kinesis::unwrap(data)?;
        self.change(parse(&json).map_err(in_data)?, text(record.arn).as_deref()).map_err(in_data)
    }

    /// `carrier` is the ARN of the Kinesis stream that the record came through.
    fn change(&mut self, record: WireRecord, carrier: Option<&str>) -> Result<Change> {
        if !record.has_change && record.keys.is_none() {
            return Err(Error::rejected(
                "this is not a DynamoDB Streams record: it has no `dynamodb` field",
            ));
        }
        let time = record.time.map(|json| self.time(json)).transpose()?;
        let sequence = record.sequence.map(unquoted).filter(|digits| !digits.is_empty());
        let is_from_kinesis =
            sequence.is_none() && (record.table_name.is_some() || record.is_for_kinesis);
        let token = match sequence {
            Some(sequence) => stream_token(time, sequence)?,
            None if is_from_kinesis => kinesis_token(time)?,
            None => return Err(Error::rejected("the record has no SequenceNumber")),
        };
        // Some libraries write an absent image as an empty one. A real image is never empty, since it has the key.
        let image = |item: Option<Item>| match item.filter(|item| !item.is_empty()) {
            Some(item) if is_from_kinesis => kinesis::decode_binaries(item).map(Some),
            item => Ok(item),
        };
        let keys = image(record.keys)?.ok_or_else(|| Error::rejected("the record has no Keys"))?;
        let key = Key::new(keys)?;
        let missing = || no_new_image(record.view_type.as_deref());
        let action = match record.event_name.as_deref() {
            Some("INSERT" | "MODIFY") => Action::Put(image(record.new_image)?.ok_or_else(missing)?),
            Some("REMOVE") => {
                let old = record.old_image.map(|json| parse(json.get())).transpose();
                let old = old.map_err(|error| error.at("OldImage"))?;
                Action::Delete { old: image(old)?, expired: record.identity.is_ttl() }
            }
            _ => return Err(Error::rejected("eventName must be INSERT, MODIFY or REMOVE")),
        };
        // An old image only helps to order changes, so an unreadable one does not fail a put.
        let before = match (record.event_name.as_deref(), record.old_image) {
            (Some("INSERT"), _) => Before::Absent,
            (Some("MODIFY"), Some(json)) if is_from_kinesis => {
                let old = image(serde_json::from_str(json.get()).ok());
                old.ok().flatten().map_or(Before::Unknown, Before::Item)
            }
            (Some("MODIFY"), Some(json)) => Before::Json(json.get().into()),
            _ => Before::Unknown,
        };
        let origin = if is_from_kinesis {
            // DynamoDB sends only to a stream in the table's own account and region.
            let account =
                carrier.and_then(|arn| arn.split(':').nth(4)).filter(|account| !account.is_empty());
            let named = record.table_name.filter(|name| !name.is_empty()).map(|name| Source {
                name: name.into(),
                account: account.map(String::from),
                region: text(record.region),
            });
            let tables = self.table.as_ref().zip(named.as_ref());
            if tables.is_some_and(|(table, named)| *table != named.name) {
                return Err(Error::rejected(
                    "this record from Kinesis is of another table than --table, which chooses no records and would mix tables; \
                     leave it out, and give the table its `target` in the configuration",
                ));
            }
            let time = time.unwrap_or_default();
            let digits = record.time.map_or("", unquoted).bytes().take_while(u8::is_ascii_digit);
            let is_coarse = time % 1000 == 0 && digits.count() < TIME_DIGITS;
            let (source, kinesis) =
                (self.source(named, "tableName")?, Some(Kinesis { time, is_coarse }));
            Arc::new(Origin { source, stream: None, timing: Timing::Exact, kinesis })
        } else {
            self.origin(record.arn.map_or("", RawValue::get))?
        };
        Ok(Change { origin, key, token, action, before })
    }

    fn time(&mut self, json: &RawValue) -> Result<Micros> {
        if let Some((_, time)) = self.last_time.as_ref().filter(|(last, _)| last == json.get()) {
            return Ok(*time);
        }
        read_time(json).inspect(|time| self.last_time = Some((json.get().into(), *time)))
    }

    fn origin(&mut self, json: &str) -> Result<Arc<Origin>> {
        if let Some((_, origin)) = self.last.as_ref().filter(|(last, _)| last == json) {
            return Ok(origin.clone());
        }
        let arn: String = serde_json::from_str(json).unwrap_or_default();
        let (named, label) = Source::from_arn(&arn).unzip();
        if let Some((table, named)) = self.table.as_ref().zip(named.as_ref())
            && self.renamed.insert(named.name.clone())
            && self.renamed.len() == 2
        {
            tracing::warn!(
                "the records name several tables, and --table takes them all for those of {table:?}"
            );
        }
        let origin =
            Origin::streamed(self.source(named, "eventSourceARN")?, label.unwrap_or_default());
        self.last = Some((json.to_owned(), origin.clone()));
        Ok(origin)
    }

    fn source(&self, named: Option<Source>, field: &str) -> Result<Source> {
        self.table.as_deref().map(Source::named).or(named).ok_or_else(|| {
            Error::rejected(format!(
                "the record has no {field} that names a DynamoDB table; on the command line, pass --table NAME"
            ))
        })
    }
}

fn text(json: Option<&RawValue>) -> Option<String> {
    serde_json::from_str(json?.get()).ok().filter(|text: &String| !text.is_empty())
}

/// Returns the text of a value that may be written as a string or as a number.
fn unquoted(json: &RawValue) -> &str {
    json.get().trim_matches('"')
}

fn kinesis_token(time: Option<Micros>) -> Result<OrderToken> {
    let time = time.ok_or_else(|| {
        Error::rejected("this record from Kinesis has no ApproximateCreationDateTime, which is all that orders it")
    })?;
    stream_token(Some(time), "0").map(|_| OrderToken::unsequenced(time))
}

pub fn stream_token(time: Option<Micros>, sequence: &str) -> Result<OrderToken> {
    let sequence = Sequence::parse(sequence)
        .ok_or_else(|| Error::rejected("SequenceNumber must be 1 to 40 digits"))?;
    if time.is_some_and(|time| time > time::now() + DAY) {
        return Err(Error::rejected(
            "ApproximateCreationDateTime is more than a day in the future, and would block real changes; correct it, or this machine's clock",
        ));
    }
    OrderToken::new(time.unwrap_or(0), sequence)
        .ok_or_else(|| Error::rejected("ApproximateCreationDateTime is before 1970"))
}

pub fn no_new_image(view_type: Option<&str>) -> Error {
    let known = view_type.filter(|view_type| ["KEYS_ONLY", "OLD_IMAGE"].contains(view_type));
    let cause =
        known.map(|view_type| format!(", as the stream is {view_type}")).unwrap_or_default();
    Error::rejected(format!(
        "the record has no NewImage{cause}; set the table's StreamViewType to NEW_AND_OLD_IMAGES"
    ))
}

fn read_time(json: &RawValue) -> Result<Micros> {
    let text = unquoted(json);
    let reading = Number::parse(text)
        .map_or_else(|| time::from_iso(text), |number| epoch::from_epoch(&number, None));
    let unreadable = || {
        Error::rejected(
            "ApproximateCreationDateTime must be epoch seconds, milliseconds, microseconds or ISO 8601 text",
        )
    };
    reading.map(|reading| reading.micros).ok_or_else(unreadable)
}
