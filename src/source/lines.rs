//! Finds the line of a document on which a record or an item starts.

use super::forms::Found;

pub struct Lines<'a> {
    first: usize,
    parts: Vec<Part<'a>>,
}

/// A member of the document, with the offset and line of the last look-up in it.
struct Part<'a> {
    text: &'a [u8],
    offset: usize,
    line: usize,
}

impl<'a> Lines<'a> {
    /// Takes the document's first line, and the text and the first line of each of its members.
    pub fn new(first: usize, members: impl IntoIterator<Item = (&'a str, usize)>) -> Self {
        let part = |(text, line): (&'a str, usize)| Part { text: text.as_bytes(), offset: 0, line };
        let mut parts: Vec<_> = members.into_iter().map(part).collect();
        parts.sort_by_key(|part| part.text.as_ptr());
        Self { first, parts }
    }

    /// Returns the line on which `found` starts, or the document's first line if `found` is not a slice of a member.
    pub fn of(&mut self, found: &Found) -> usize {
        found.json().and_then(|json| self.at(json.as_ptr())).unwrap_or(self.first)
    }

    fn at(&mut self, start: *const u8) -> Option<usize> {
        let after = self.parts.partition_point(|part| part.text.as_ptr() <= start);
        let part = self.parts.get_mut(after.checked_sub(1)?);
        let part = part.filter(|part| part.text.as_ptr_range().contains(&start))?;
        let offset = start.addr() - part.text.as_ptr().addr();
        let between = line_breaks(part.text.get(offset.min(part.offset)..offset.max(part.offset))?);
        part.line = if offset < part.offset {
            part.line.saturating_sub(between)
        } else {
            part.line + between
        };
        part.offset = offset;
        Some(part.line)
    }
}

pub fn line_breaks(text: &[u8]) -> usize {
    text.iter().filter(|byte| **byte == b'\n').count()
}
