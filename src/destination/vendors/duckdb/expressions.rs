//! How DuckDB takes text and JSON apart in a view.

use super::dialect::DuckDb;
use crate::destination::sql::Syntax;
use crate::destination::sql::expressions::{Expressions, Extract, MEMBER, PLACE, tagged};
use crate::target::ColumnType;

impl Expressions for DuckDb {
    fn cast(&self, value: &str, kind: ColumnType) -> String {
        format!("CAST({value} AS {})", self.type_name(kind))
    }

    fn members(&self, json: &str) -> (String, String) {
        let marked = self.replace_all(&format!("CAST({json} AS VARCHAR)"), tagged::NUMBERS);
        let exact = tagged::MARKS.iter().fold(marked, |text, (mark, replacement)| {
            format!("replace({text}, {}, {})", self.literal(mark), self.literal(replacement))
        });
        let join = format!(
            "CROSS JOIN unnest(json_extract({exact}, '$[*]')) WITH ORDINALITY AS m ({MEMBER}, {PLACE})"
        );
        (join, format!("{PLACE} - 1"))
    }

    fn member(&self, field: Option<&str>, reading: Extract) -> String {
        // A JSON pointer has no wildcards, but would take a name of digits for an index.
        let json = field.map_or(MEMBER.to_owned(), |name| {
            let pointer = self.literal(&format!("/{}", name.replace('~', "~0").replace('/', "~1")));
            format!("CASE WHEN json_type({MEMBER}) = 'OBJECT' THEN json_extract({MEMBER}, {pointer}) END")
        });
        let (kind, text) =
            (format!("json_type({json})"), format!("json_extract_string({json}, '$')"));
        let is_number = self.starts_with(&text, tagged::TAG);
        let untagged = self.replace_all(&format!("CAST({json} AS VARCHAR)"), tagged::UNDO);
        let string = format!("WHEN {kind} = 'VARCHAR' AND NOT {is_number} THEN {text}");
        match reading {
            Extract::String => format!("CASE {string} END"),
            Extract::Number => format!("CASE WHEN {is_number} THEN {untagged} END"),
            Extract::Boolean => format!("CASE WHEN {kind} = 'BOOLEAN' THEN {text} END"),
            Extract::Anything => format!("CASE {string} ELSE NULLIF({untagged}, 'null') END"),
            Extract::Json => format!("CAST(NULLIF({untagged}, 'null') AS JSON)"),
        }
    }
}

impl DuckDb {
    fn replace_all(&self, text: &str, (pattern, replacement): (&str, &str)) -> String {
        let (pattern, replacement) = (self.literal(pattern), self.literal(replacement));
        format!("regexp_replace({text}, {pattern}, {replacement}, 'g')")
    }
}
