//! What differs between the warehouses that have transactions.

use std::ops::Range;

use super::{Changes, Contenders, Steps, apply_in_steps};
use crate::change::OrderToken;
use crate::destination::Limits;
use crate::destination::sql::protocol::inbox::Append;
use crate::destination::sql::script::rows_to_json;
use crate::destination::sql::vendor_error::STALE_MARKER;
use crate::destination::sql::{Definitions, Payload, Script};
use crate::target::{ColumnType, Field, Row};

/// How a warehouse splits a table's keys evenly, so that long work does not keep the target locked.
pub struct KeyParts {
    /// About how many rows a transaction can settle in a few seconds.
    pub rows: u64,
    /// Returns the condition that the listed columns of a key lie in a part of `ALL`.
    pub condition: fn(&str, &Range<u32>) -> String,
}

impl KeyParts {
    pub const ALL: Range<u32> = 0..1 << 16;
}

pub trait Dialect: Definitions {
    /// Returns an expression for the text of the script's JSON payload at `position`.
    fn parameter(&self, position: usize) -> String;

    /// Returns a SELECT of the first `width` fields, as text, of each row in the JSON array `json`. With `from`, `json`
    /// is a column of that relation.
    fn unnest(&self, json: &str, from: Option<&str>, width: usize) -> String;

    /// Returns a statement that fails with `STALE_MARKER` in its message unless `FROM {rows}` finds a row.
    fn abort_unless_any(&self, rows: &str) -> String;

    /// Wraps the script in one transaction.
    fn make_atomic(&self, script: &mut Script);

    /// Attaches the rows to the script, and returns a SELECT that has these fields as text.
    fn stage(&self, script: &mut Script, rows: Vec<Row>, fields: &[Field]) -> String {
        stage_as_json(self, script, &rows, fields)
    }

    /// Returns a statement that creates a table together with its rows, unless the table exists.
    fn create_table_as(&self, name: &str, select: &str) -> String {
        format!("CREATE TABLE IF NOT EXISTS {} AS {select}", self.table(name))
    }

    /// Returns the type's name as CAST takes it.
    fn cast_type(&self, kind: ColumnType) -> String {
        self.type_name(kind)
    }

    /// Returns an expression that joins `STALE_MARKER` from two halves, since some errors quote the failed statement.
    fn hidden_marker(&self) -> String {
        let (start, end) = STALE_MARKER.split_at(STALE_MARKER.len() / 2);
        format!("CONCAT('{start}', '{end}')")
    }

    fn limits(&self) -> Limits {
        Limits::REMOTE
    }

    /// See `Protocol::buffer_bytes`. A hosted warehouse's request is too small for a large write.
    fn buffer_bytes(&self) -> Option<usize> {
        None
    }

    /// See `Capabilities::loads_at_once`.
    fn loads_at_once(&self) -> usize {
        1
    }

    /// Returns a payload that puts these rows in an inbox without a statement, if the warehouse has such a way.
    fn load(&self, _table: &str, _appends: &mut dyn Iterator<Item = Append>) -> Option<Payload> {
        None
    }

    /// See `Protocol::among`.
    fn among(&self, _field: &Field, _rows: &[Row], _script: &mut Script) -> Option<String> {
        None
    }

    /// Returns a SELECT of the same rows that is cheap to run several times.
    fn keep_for_reuse(&self, select: String, _script: &mut Script) -> String {
        select
    }

    /// Returns a substring of a token. `start` counts from 1.
    fn digits(&self, token: &str, start: usize, length: usize) -> String {
        format!("SUBSTR({token}, {start}, {length})")
    }

    /// Like `Steps::in_order`, but the result must stay the same while `apply` changes the tables.
    fn in_order(
        &self,
        steps: &Steps,
        changes: &str,
        fields: &[Field],
        earliest: OrderToken,
        _script: &mut Script,
    ) -> String {
        steps.in_order(changes, fields, earliest)
    }

    /// Returns whether fenced DDL runs in a transaction that locks the state row. That is for a warehouse which allows
    /// it, and on which the check and the DDL would otherwise be separate requests.
    fn defines_in_transactions(&self) -> bool {
        false
    }

    /// Adds the guarded statements for these changes. A dialect may use other statements with the same guards.
    fn apply(&self, steps: &Steps, changes: &Changes, counts: bool, script: &mut Script) {
        apply_in_steps(steps, changes, counts, script);
    }

    /// Returns statements that are quicker than `in_order` and `apply`, and have the same effect if every change wins
    /// with its own token. Otherwise they must fail, and the transport then runs the others.
    fn shortcut(&self, _steps: &Steps, _changes: &Contenders) -> Option<Vec<String>> {
        None
    }

    /// Returns whether MERGE is certain to run. If not, rows are replaced by `delete_matching` and an INSERT.
    fn has_merge(&self) -> bool {
        true
    }

    /// Returns a statement that deletes each row `t` that matches one row `s` of `source`.
    fn delete_matching(&self, table: &str, source: &str, matches: &str) -> String {
        format!(
            "MERGE INTO {table} AS t USING ({source}) AS s ON {matches} WHEN MATCHED THEN DELETE"
        )
    }

    fn key_parts(&self) -> Option<KeyParts> {
        None
    }

    /// Returns a statement that tells the planner what the table holds now, if the warehouse needs one.
    fn analyze(&self, _table: &str) -> Option<String> {
        None
    }

    /// Returns a statement that lets new rows use the space of deleted ones, if the warehouse needs one.
    fn vacuum(&self, _table: &str) -> Option<String> {
        None
    }

    /// Returns whether payloads become part of the SQL text, once for each mention.
    fn inlines_rows(&self) -> bool {
        false
    }

    /// Returns whether a failed script's transaction may stay open for a while, with the state row locked.
    fn may_keep_lock_after_failure(&self) -> bool {
        false
    }

    /// Returns whether a batch leaves out the columns that are NULL in all of its rows.
    fn skips_empty_columns(&self) -> bool {
        false
    }

    /// Returns whether a script can count the changes that won with no extra request or cost.
    fn counts_for_free(&self) -> bool {
        true
    }
}

pub fn stage_as_json(
    dialect: &(impl Dialect + ?Sized),
    script: &mut Script,
    rows: &[Row],
    fields: &[Field],
) -> String {
    let width = fields.last().map_or(0, |field| field.slot + 1);
    let position = script.attach(Payload::Json(rows_to_json(rows)));
    dialect.unnest(&dialect.parameter(position), None, width)
}
