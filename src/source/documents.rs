//! Finds the records and items in a stream of JSON documents, with only one in memory at a time. Arrays that may be
//! long are streamed here, and `forms` classifies every other object.

use std::cell::Cell;
use std::fmt;
use std::io::{self, BufReader, Read};

use serde::de::{DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

use super::forms::{Context, Found, Members, Sorter};
use crate::base::error::{Error, Result};
use crate::item::{complaint, explain};
use crate::source::lines::{Lines, line_breaks};

/// Two 400 KB images with every byte escaped are under 5 MB, and a failed batch is about 6 MB.
pub const MAX_RECORD_BYTES: usize = 16 << 20;

/// More than the number of attributes that fit in an item.
const MOST_MEMBERS: usize = 200_000;

/// Receives each value found and the line that it starts on. Returns false to stop reading.
pub type Sink<'a> = dyn FnMut(Found, usize) -> bool + 'a;

/// Passes everything in `input` to `sink`. Whatever precedes a syntax error is still passed on.
pub fn read(input: impl Read, sink: &mut Sink) -> Result<()> {
    let position = Position { line: Cell::new(1), ..Position::default() };
    let metered =
        Metered { input: BufReader::with_capacity(1 << 16, input).bytes(), position: &position };
    let mut deserializer = serde_json::Deserializer::from_reader(metered);
    loop {
        position.is_between_documents.set(true);
        match deserializer.end() {
            Err(error) if error.is_syntax() => position.is_between_documents.set(false),
            end => return end.map_err(|error| broken(&error, &position)),
        }
        let document = Document { position: &position, sink, context: Context::Top };
        deserializer.deserialize_any(document).map_err(|error| broken(&error, &position))?;
    }
}

fn broken(error: &serde_json::Error, position: &Position) -> Error {
    let line = if error.line() > 0 { error.line() } else { position.line.get() };
    let cause = match error.io_error_kind() {
        _ if error.is_eof() => "the JSON is cut short".to_owned(),
        Some(io::ErrorKind::UnexpectedEof) => "the file is cut short".to_owned(),
        None if explain(error) == "invalid unicode code point" => {
            "the text is not UTF-8; save the file as UTF-8".to_owned()
        }
        _ if error.is_syntax() => format!("this is not valid JSON ({})", explain(error)),
        _ => explain(error),
    };
    Error::rejected(format!("line {line}: {cause}; nothing after this was read"))
}

#[derive(Default)]
struct Position {
    line: Cell<usize>,
    /// Bytes read since the last record ended.
    unclaimed_bytes: Cell<usize>,
    is_between_documents: Cell<bool>,
}

impl Position {
    /// Returns the first line of a value that has just been read.
    fn first_line_of(&self, value: &RawValue) -> usize {
        self.line.get().saturating_sub(line_breaks(value.get().as_bytes()))
    }
}

/// A reader that counts lines and bytes. serde_json reads one byte at a time, so the position is exact.
struct Metered<'a, R> {
    input: io::Bytes<BufReader<R>>,
    position: &'a Position,
}

impl<R: Read> Read for Metered<'_, R> {
    #[inline]
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Some(first) = buffer.first_mut() else { return Ok(0) };
        let Some(byte) = self.input.next().transpose()? else { return Ok(0) };
        *first = byte;
        // Files joined with `cat` keep their byte order marks.
        if byte == 0xef && self.position.is_between_documents.get() {
            let rest = self.input.by_ref().take(2).collect::<io::Result<Vec<_>>>()?;
            *first = if rest == [0xbb, 0xbf] { b' ' } else { byte };
        }
        self.position.line.update(|line| line + usize::from(byte == b'\n'));
        self.position.unclaimed_bytes.update(|bytes| bytes + 1);
        if self.position.unclaimed_bytes.get() > MAX_RECORD_BYTES {
            return Err(too_large());
        }
        Ok(1)
    }
}

#[cold]
fn too_large() -> io::Error {
    io::Error::other(format!("a record is larger than the limit of {} MB", MAX_RECORD_BYTES >> 20))
}

struct Document<'a, 'b> {
    position: &'a Position,
    sink: &'a mut Sink<'b>,
    context: Context,
}

impl Document<'_, '_> {
    fn sort<E: serde::de::Error>(
        &mut self,
        mut lines: Lines,
        sort: impl FnOnce(&mut Sorter),
    ) -> Result<(), E> {
        self.position.unclaimed_bytes.set(0);
        let mut goes_on = true;
        sort(&mut Sorter::new(&mut |found| {
            let line = lines.of(&found);
            goes_on = goes_on && (self.sink)(found, line);
        }));
        if goes_on { Ok(()) } else { Err(complaint("the reading was stopped")) }
    }
}

impl<'de> DeserializeSeed<'de> for Document<'_, '_> {
    type Value = Option<Members>;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Self::Value, D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Document<'_, '_> {
    /// The object that was found where a list was expected, since an item may have an attribute named like a list.
    type Value = Option<Members>;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("an event, a record, an item, or an array of them")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut list: A) -> Result<Self::Value, A::Error> {
        while let Some(member) = list.next_element::<Box<RawValue>>()? {
            let (line, context) = (self.position.first_line_of(&member), self.context);
            self.sort(Lines::new(line, []), |sorter| sorter.value(member.get(), context))?;
        }
        self.position.unclaimed_bytes.set(0);
        Ok(None)
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self::Value, A::Error> {
        let (line, is_top) = (self.position.line.get(), self.context == Context::Top);
        let (mut members, mut listed, mut starts) = (Members(Vec::new()), None, Vec::new());
        while let Some(name) = map.next_key::<String>()? {
            let value: Box<RawValue> = match Context::of_list(&name).filter(|_| is_top) {
                None => map.next_value()?,
                Some(context) => match map.next_value_seed(Document {
                    position: self.position,
                    sink: self.sink,
                    context,
                })? {
                    Some(object) => RawValue::from_string(object.to_json()).unwrap_or_default(),
                    None => {
                        listed = Some(context);
                        continue;
                    }
                },
            };
            if members.0.len() == MOST_MEMBERS {
                return Err(complaint(
                    "this object has too many fields to be an event, a record or an item",
                ));
            }
            starts.push(self.position.first_line_of(&value));
            members.0.push((name, value));
        }
        if !is_top {
            return Ok(Some(members));
        }
        let lines = Lines::new(line, members.0.iter().map(|(_, value)| value.get()).zip(starts));
        match listed {
            Some(context) => self.sort(lines, |sorter| sorter.after_list(&members, context)),
            None => {
                self.sort(lines, |sorter| sorter.object(&members, &members.to_json(), Context::Top))
            }
        }
        .map(|()| None)
    }
}
