//! The SQL expressions with which a view takes text and JSON apart. None of them may fail on any value.

use crate::target::ColumnType;

/// The aliases of a list's member and of its position. No column can have these names.
pub const MEMBER: &str = "_skippr_member";
pub const PLACE: &str = "_skippr_place";

/// How to read a JSON value.
#[derive(Clone, Copy, PartialEq)]
pub enum Extract {
    /// The text of a string, and NULL for any other type.
    String,
    /// The text of a number with every digit, and NULL for any other type.
    Number,
    /// The text `true` or `false` of a boolean, and NULL for any other type.
    Boolean,
    /// The text of any scalar, and the JSON text of any other value.
    Anything,
    /// The value in the type of a `json` column.
    Json,
}

/// Builds SQL expressions. Every text argument is itself an expression, and texts are compared exactly.
pub trait Expressions {
    /// Returns the position of `part` in `text`, counted from 1, or 0 if it is not there.
    fn position(&self, text: &str, part: &str) -> String {
        format!("STRPOS({text}, {part})")
    }

    /// Returns the length of `text`, in the same unit as `position`.
    fn length(&self, text: &str) -> String {
        format!("LENGTH({text})")
    }

    fn substring(&self, text: &str, start: &str, length: Option<&str>) -> String {
        let length = length.map(|length| format!(", {length}")).unwrap_or_default();
        format!("SUBSTR({text}, {start}{length})")
    }

    fn same_text(&self, a: &str, b: &str) -> String {
        format!("{a} = {b}")
    }

    /// Returns `text` such that `<` compares its characters by their numbers, whatever the database's collation.
    fn by_code_point(&self, text: &str) -> String {
        text.to_owned()
    }

    /// Returns `value` in the previous row of `window`, or NULL.
    fn previous(&self, value: &str, window: &str) -> String {
        format!("LAG({value}) OVER ({window})")
    }

    fn next(&self, value: &str, window: &str) -> String {
        format!("LEAD({value}) OVER ({window})")
    }

    fn plus_seconds(&self, instant: &str, seconds: i64) -> String {
        format!("({instant} + INTERVAL '{seconds} seconds')")
    }

    /// Casts a value that is NULL or certain to convert.
    fn cast(&self, value: &str, kind: ColumnType) -> String;

    /// Casts a number's text to the closest value, rounding a half away from zero. A number too large gives NULL.
    fn try_cast(&self, text: &str, kind: ColumnType) -> String {
        format!("TRY_{}", self.cast(text, kind))
    }

    /// Returns the join after `FROM …` that gives a row for each member of `json`, if that is an array, and an
    /// expression for the member's position, counted from 0.
    fn members(&self, json: &str) -> (String, String);

    /// Reads the member, or its `field`, which is a plain name and not an expression. JSON's null reads as NULL.
    fn member(&self, field: Option<&str>, reading: Extract) -> String;
}

/// RE2 replacements that turn each JSON number into a string that starts with `TAG`, for parsers that round numbers.
#[cfg(any(feature = "duckdb", feature = "clickhouse", feature = "iceberg"))]
pub mod tagged {
    pub const TAG: &str = "_skippr_number:";
    /// Puts two control characters, which JSON text never has, around each number, and an empty pair after each string.
    pub const NUMBERS: (&str, &str) =
        (r#"("(?:[^"\\]|\\.)*")|(-?[0-9][-+.0-9eE]*)"#, "\\1\u{1}\\2\u{2}");
    /// Plain replacements to apply in this order after `NUMBERS`. They drop the empty pairs and quote the numbers.
    pub const MARKS: [(&str, &str); 3] =
        [("\u{1}\u{2}", ""), ("\u{1}", "\"_skippr_number:"), ("\u{2}", "\"")];
    pub const UNDO: (&str, &str) = (r#""_skippr_number:([-+.0-9eE]+)""#, "\\1");
}
