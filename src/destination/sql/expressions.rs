//! What a view needs of a warehouse to take text and JSON apart. None of it may fail on any value.

use crate::target::ColumnType;

/// The aliases of a list's member and of its position, which no column has.
pub const MEMBER: &str = "_skippr_member";
pub const PLACE: &str = "_skippr_place";

/// What is wanted of a JSON value.
#[derive(Clone, Copy, PartialEq)]
pub enum Extract {
    /// The text of a string, and NULL for any other type.
    String,
    /// Likewise of a number, with every digit.
    Number,
    /// Likewise `true` or `false`.
    Boolean,
    /// The text of any scalar, or else JSON text.
    Anything,
    /// In the type of a `json` column.
    Json,
}

/// Texts are compared exactly, and every argument is an expression.
pub trait Expressions {
    /// From 1, or 0 if it is not there.
    fn position(&self, text: &str, part: &str) -> String {
        format!("STRPOS({text}, {part})")
    }

    /// In the unit of `position`.
    fn length(&self, text: &str) -> String {
        format!("LENGTH({text})")
    }

    fn substring(&self, text: &str, start: &str, length: Option<&str>) -> String {
        format!(
            "SUBSTR({text}, {start}{})",
            length.map(|length| format!(", {length}")).unwrap_or_default()
        )
    }

    fn same_text(&self, a: &str, b: &str) -> String {
        format!("{a} = {b}")
    }

    /// The value in the row before this one in `window`, or NULL.
    fn previous(&self, value: &str, window: &str) -> String {
        format!("LAG({value}) OVER ({window})")
    }

    fn next(&self, value: &str, window: &str) -> String {
        format!("LEAD({value}) OVER ({window})")
    }

    /// Of what is certain to convert, or is NULL.
    fn cast(&self, value: &str, kind: ColumnType) -> String;

    /// The closest value to a number's text, with a half rounded away from zero. NULL if it is too large.
    fn try_cast(&self, text: &str, kind: ColumnType) -> String {
        format!("TRY_{}", self.cast(text, kind))
    }

    /// What follows `FROM …` to give a row for each member of `json`, if that is an array; and then
    /// the member's position, from 0.
    fn members(&self, json: &str) -> (String, String);

    /// Of the member, or of its `field`, which is a plain name. JSON's null reads as NULL.
    fn member(&self, field: Option<&str>, reading: Extract) -> String;
}

/// For JSON parsers that round numbers: with RE2's replacement, each becomes a string that starts so.
#[cfg(any(feature = "duckdb", feature = "clickhouse"))]
pub mod tagged {
    pub const TAG: &str = "_skippr_number:";
    /// Puts each number, and nothing after each string, between two marks that no JSON text has.
    pub const NUMBERS: (&str, &str) =
        (r#"("(?:[^"\\]|\\.)*")|(-?[0-9][-+.0-9eE]*)"#, "\\1\u{1}\\2\u{2}");
    /// In this order, after that.
    pub const MARKS: [(&str, &str); 3] =
        [("\u{1}\u{2}", ""), ("\u{1}", "\"_skippr_number:"), ("\u{2}", "\"")];
    pub const UNDO: (&str, &str) = (r#""_skippr_number:([-+.0-9eE]+)""#, "\\1");
}
