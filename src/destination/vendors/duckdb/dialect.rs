//! DuckDB's SQL.

use std::ops::Range;

use super::statements::{if_all_win, in_order, winners_first};
use crate::change::OrderToken;
use crate::destination::Limits;
use crate::destination::sql::protocol::merging::{
    Changes, Contenders, Dialect, KeyParts, Steps, apply_in_steps,
};
use crate::destination::sql::syntax::doubling;
use crate::destination::sql::vendor_error::STALE_MARKER;
use crate::destination::sql::{Definitions, Script, Syntax, field_name, list};
use crate::target::{ColumnType, Field, Row, Rules};

pub struct DuckDb {
    pub schema: String,
    /// The database, if it is one of MotherDuck's.
    pub hosted: Option<String>,
}

pub fn quote(name: &str) -> String {
    doubling("\"", name, '"')
}

pub fn literal(text: &str) -> String {
    doubling("'", text, '\'')
}

impl Syntax for DuckDb {
    fn rules(&self) -> Rules {
        // Measurements show that full rows still load at 1.5 columns per megabyte.
        let megabytes = super::database::function_megabytes().filter(|_| self.hosted.is_none());
        let columns_in_memory = megabytes.map_or(usize::MAX, |size| size.max(512) as usize * 3 / 2);
        Rules { columns_in_memory, ..Rules::PLAIN }
    }

    fn namespace(&self) -> (Option<&str>, &str) {
        (self.hosted.as_deref(), &self.schema)
    }

    fn literal(&self, text: &str) -> String {
        literal(text)
    }

    fn type_name(&self, kind: ColumnType) -> String {
        match kind {
            ColumnType::Text | ColumnType::Token | ColumnType::Digest => "VARCHAR",
            ColumnType::Decimal { precision, scale } => {
                return format!("DECIMAL({precision},{scale})");
            }
            ColumnType::Integer => "BIGINT",
            ColumnType::Float => "DOUBLE",
            ColumnType::Boolean => "BOOLEAN",
            ColumnType::Binary => "BLOB",
            ColumnType::Json => "JSON",
            ColumnType::Date => "DATE",
            ColumnType::Timestamp => "TIMESTAMP",
        }
        .to_owned()
    }

    fn to_text(&self, value: &str, kind: ColumnType) -> String {
        match kind {
            ColumnType::Token => value.to_owned(),
            ColumnType::Binary => format!("hex({value})"),
            _ => format!("CAST({value} AS VARCHAR)"),
        }
    }

    fn parse(&self, text: &str, kind: ColumnType) -> String {
        match kind {
            ColumnType::Text | ColumnType::Token | ColumnType::Digest => text.to_owned(),
            ColumnType::Binary => format!("unhex({text})"),
            // Reading text as a wide decimal is fifty times as slow as reading a narrow one. The
            // cell is rounded already, so whichever cast succeeds is exact.
            ColumnType::Decimal { precision: 19.., scale: scale @ ..=18 } => {
                let wide = self.type_name(kind);
                let via = |narrow: &str| format!("CAST(TRY_CAST({text} AS {narrow}) AS {wide})");
                let (fraction, whole) = (via(&format!("DECIMAL(18,{scale})")), via("BIGINT"));
                format!(
                    "COALESCE(CASE WHEN contains({text}, '.') THEN {fraction} ELSE {whole} END, CAST({text} AS {wide}))"
                )
            }
            _ => format!("CAST({text} AS {})", self.type_name(kind)),
        }
    }

    // This is UTC whatever the session's zone. Transactions on one target cannot overlap and both commit, so their
    // start times are in commit order.
    fn now(&self) -> &'static str {
        "make_timestamp(epoch_us(now()))"
    }

    fn starts_with(&self, value: &str, prefix: &str) -> String {
        format!("starts_with({value}, {})", literal(prefix))
    }

    fn columns_of_schema(&self) -> String {
        format!(
            "FROM information_schema.columns WHERE table_catalog = current_database() AND lower(table_schema) = lower({})",
            literal(&self.schema)
        )
    }

    // For EXISTS, DuckDB would first read all of `t`, even if `others` is empty.
    fn where_any(&self, others: &str, matches: &str) -> String {
        format!("SEMI JOIN {others} AS u ON {matches} WHERE TRUE")
    }

    // If `others` is empty, the columns that are matched on are not read.
    fn where_none(&self, others: &str, matches: &str) -> Vec<String> {
        let exists = format!("EXISTS (SELECT 1 FROM {others})");
        vec![
            format!("WHERE NOT {exists}"),
            format!("ANTI JOIN {others} AS u ON {matches} WHERE {exists}"),
        ]
    }

    // DuckDB keeps the case of names, but treats `Orders` and `orders` as one table.
    fn listed_table(&self) -> &'static str {
        "lower(table_name)"
    }

    // The name is unqualified, since the file may be opened under any name, and a view looks in its own schema first.
    fn table_in_view(&self, name: &str) -> String {
        quote(name)
    }
}

impl Definitions for DuckDb {
    fn grants(&self) -> String {
        match &self.hosted {
            Some(database) => format!(
                "CREATE DATABASE IF NOT EXISTS {};  -- as the owner of a read/write token",
                quote(database)
            ),
            None => {
                "chmod u+w FILE FOLDER  # the database, and the folder that holds it".to_owned()
            }
        }
    }

    fn add_columns(&self, table: &str, fields: &[&Field]) -> Vec<String> {
        let add = format!("ALTER TABLE {} ADD COLUMN IF NOT EXISTS", self.table(table));
        fields.iter().map(|field| format!("{add} {}", self.column_definition(field))).collect()
    }
}

impl Dialect for DuckDb {
    fn parameter(&self, _position: usize) -> String {
        "$1".to_owned()
    }

    fn unnest(&self, json: &str, from: Option<&str>, width: usize) -> String {
        let fields = list(0..width, |slot| format!("cells[{}] AS {}", slot + 1, field_name(slot)));
        let from = from.map(|from| format!(" FROM {from}")).unwrap_or_default();
        format!(
            r#"SELECT {fields} FROM (SELECT unnest(from_json({json}, '[["VARCHAR"]]')) AS cells{from})"#
        )
    }

    fn abort_unless_any(&self, rows: &str) -> String {
        format!("SELECT CASE WHEN COUNT(*) = 0 THEN error('{STALE_MARKER}') END FROM {rows}")
    }

    fn make_atomic(&self, script: &mut Script) {
        script.surround(&["BEGIN TRANSACTION"], &["COMMIT"]);
    }

    fn stage(&self, script: &mut Script, rows: Vec<Row>, fields: &[Field]) -> String {
        format!("SELECT * FROM temp.main.{}", script.attach_table(rows, fields))
    }

    // Each staged column costs memory and planning time, however empty it is.
    fn skips_empty_columns(&self) -> bool {
        true
    }

    // A file's merge happens in this process's memory.
    fn limits(&self) -> Limits {
        let merge_bytes = if self.hosted.is_some() { 1 << 30 } else { 32 << 20 };
        Limits { write_bytes: usize::MAX, append_bytes: 1 << 20, merge_bytes }
    }

    // MotherDuck takes loads from many machines, whose transactions would abort each other, so it uses the inbox.
    fn buffer_bytes(&self) -> Option<usize> {
        self.hosted.is_none().then_some(192 << 20)
    }

    fn keep_for_reuse(&self, select: String, script: &mut Script) -> String {
        // Staged rows are cheap to read again, and an inbox's JSON is not.
        if self.hosted.is_some() || !script.payloads.is_empty() {
            return select;
        }
        script.push(format!("CREATE OR REPLACE TEMP TABLE _skippr_newest AS {select}"));
        "SELECT * FROM temp.main._skippr_newest".to_owned()
    }

    fn in_order(
        &self,
        steps: &Steps,
        changes: &str,
        fields: &[Field],
        earliest: OrderToken,
        script: &mut Script,
    ) -> String {
        in_order(steps, changes, fields, earliest, script)
    }

    fn apply(&self, steps: &Steps, changes: &Changes, counts: bool, script: &mut Script) {
        match self.hosted {
            Some(_) => apply_in_steps(steps, changes, counts, script),
            None => winners_first(steps, changes, script),
        }
    }

    fn shortcut(&self, steps: &Steps, changes: &Contenders) -> Option<Vec<String>> {
        self.hosted.is_none().then(|| if_all_win(steps, changes))
    }

    fn delete_matching(&self, table: &str, source: &str, matches: &str) -> String {
        format!("DELETE FROM {table} AS t USING ({source}) AS s WHERE {matches}")
    }

    fn key_parts(&self) -> Option<KeyParts> {
        let condition = |key: &str, part: &Range<u32>| {
            format!(
                "hash({key}) % {} BETWEEN {} AND {}",
                KeyParts::ALL.end,
                part.start,
                part.end - 1
            )
        };
        Some(KeyParts { rows: 500_000, condition })
    }

    fn has_merge(&self) -> bool {
        self.hosted.is_none()
    }
}
