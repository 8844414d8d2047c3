//! The guarded statements, which write tombstones first and then rows. In all of them `s` is a change, `t` the row that
//! it may replace, and `g` its key's tombstone.

use super::Dialect;
use crate::base::time::Micros;
use crate::change::OrderToken;
use crate::destination::sql::{Script, all, field_name, list, staged_field};
use crate::target::{ColumnType, Field, Target, names, slot};

/// The changes to apply, as SELECTs of typed fields with at most one row per key.
pub struct Changes {
    pub all: String,
    /// A SELECT that includes the deletes, with at least the fields up to their keys. `None` if there are no deletes.
    pub deletes: Option<String>,
    /// If `Dialect::in_order` was used: `all` as it was before, and the least stored token that was compared.
    #[cfg_attr(not(any(feature = "duckdb", feature = "postgres")), allow(dead_code))]
    pub unordered: Option<(String, OrderToken)>,
    /// The shared token, if there are several changes and all have the same one, as a snapshot's do.
    pub stamp: Option<OrderToken>,
}

/// A batch's changes, for `Dialect::shortcut`. None of them is below the floor.
#[cfg_attr(not(feature = "duckdb"), allow(dead_code))]
pub struct Contenders<'a> {
    /// A SELECT of typed fields, with at most one row per key.
    pub all: &'a str,
    /// The same with only the fields up to the keys, which takes less time to plan.
    pub keys: &'a str,
    /// A row or tombstone from before this time loses to every change.
    pub since: Micros,
}

/// Wraps a SELECT of staged text in one that casts each field to its type.
pub fn typed(dialect: &dyn Dialect, staged: &str, fields: &[Field]) -> String {
    let columns = list(fields.iter().filter(|field| field.slot != slot::LOADED_AT), |field| {
        let name = field_name(field.slot);
        format!("{} AS {name}", dialect.parse(&format!("r.{name}"), field.kind))
    });
    format!("SELECT {columns} FROM ({staged}) AS r")
}

pub fn apply_in_steps(steps: &Steps, changes: &Changes, counts: bool, script: &mut Script) {
    let (Steps { dialect, target, .. }, changed) = (steps, &changes.all);
    if counts {
        let count = dialect.to_text(&dialect.count("*"), ColumnType::Integer);
        let row =
            format!("LEFT JOIN {} AS t ON {}", dialect.table(&target.name), steps.same_key("t"));
        let from = format!("({changed}) AS s\n{row} {}", steps.join_tombstone());
        let wins = all(["t", "g"], |alias| beats_or_lacks(&steps.token(alias)));
        script.push_query(format!("SELECT {count} FROM {from} WHERE {wins}"));
    }
    if let Some(deletes) = &changes.deletes {
        script.statements.extend(steps.write_tombstones(&steps.deletes_in(deletes)));
    }
    let (join, is_newer) = (steps.join_tombstone(), steps.beats_tombstone(&steps.token("g")));
    let newer = format!("SELECT s.* FROM ({changed}) AS s {join} WHERE {is_newer}");
    let statements = steps.replace(&target.name, &target.row_fields(), &newer, Some(slot::KEPT));
    script.statements.extend(statements);
}

/// Returns the condition that the change beats this stored token.
pub fn beats(theirs: &str) -> String {
    format!("{} > {theirs}", staged_field(slot::TOKEN))
}

pub fn beats_or_lacks(theirs: &str) -> String {
    format!("({theirs} IS NULL OR {})", beats(theirs))
}

pub struct Steps<'a> {
    pub dialect: &'a dyn Dialect,
    pub target: &'a Target,
    /// The fields that the changes have, in the order of their slots. Any other field is NULL.
    pub staged: &'a [Field],
    /// What `Dialect::among` gave for the first key.
    pub among: Option<String>,
}

impl<'a> Steps<'a> {
    pub fn new(dialect: &'a dyn Dialect, target: &'a Target) -> Self {
        Self { dialect, target, staged: target.fields(), among: None }
    }

    /// Adds a statement that appends the history's rows, and returns a SELECT of the rows for the target table.
    pub fn append_versions(&self, rows: String, script: &mut Script) -> String {
        let Some(own) = self.target.history() else { return rows };
        let table = self.dialect.table(&self.target.table(names::HISTORY));
        let (columns, values) = self.columns_and_values(&self.target.history_fields());
        script.push(format!(
            "INSERT INTO {table} ({columns}) SELECT {values} FROM ({rows}) AS s WHERE s.{} IS NOT NULL",
            field_name(own.digest.slot)
        ));
        self.for_table(rows)
    }

    /// Leaves out the rows that are for the history alone.
    pub fn for_table(&self, rows: String) -> String {
        let Some(own) = self.target.history() else { return rows };
        format!("SELECT s.* FROM ({rows}) AS s WHERE s.{} IS NULL", field_name(own.is_only.slot))
    }

    pub fn deletes_in(&self, changes: &str) -> String {
        format!("SELECT s.* FROM ({changes}) AS s WHERE {}", self.is_set(slot::DELETED))
    }

    /// Returns statements that merge `deletes` into the tombstones. The greater token wins.
    pub fn write_tombstones(&self, deletes: &str) -> Vec<String> {
        let table = self.target.table(names::TOMBSTONES);
        self.replace(&table, &self.target.tombstone_fields(), deletes, None)
    }

    /// Returns statements in which each change replaces an older row of its key, or is inserted if there is no row. A
    /// change whose flag in the slot `kept` is false only removes the older row.
    fn replace(
        &self,
        table: &str,
        fields: &[&Field],
        changes: &str,
        kept: Option<usize>,
    ) -> Vec<String> {
        let dialect = self.dialect;
        let table = dialect.table(table);
        let (same_key, newer) = (self.same_key("t"), beats(&self.token("t")));
        let (columns, values) = self.columns_and_values(fields);
        let is_kept = kept.map(|slot| format!(" AND {}", self.is_set(slot))).unwrap_or_default();
        if !dialect.has_merge() {
            let is_vacant = format!("NOT EXISTS (SELECT 1 FROM {table} AS t WHERE {same_key})");
            let rows = format!("SELECT {values} FROM ({changes}) AS s WHERE {is_vacant}{is_kept}");
            let delete =
                dialect.delete_matching(&table, changes, &format!("{same_key} AND {newer}"));
            return vec![delete, format!("INSERT INTO {table} ({columns}) {rows}")];
        }
        let delete = kept.map(|slot| {
            format!("\nWHEN MATCHED AND {newer} AND NOT ({}) THEN DELETE", self.is_set(slot))
        });
        let assignments = self.assignments(fields);
        vec![format!(
            "MERGE INTO {table} AS t\nUSING ({changes}) AS s\nON {same_key}{}\n\
             WHEN MATCHED AND {newer} THEN UPDATE SET {assignments}\n\
             WHEN NOT MATCHED{is_kept} THEN INSERT ({columns}) VALUES ({values})",
            delete.unwrap_or_default()
        )]
    }

    fn join_tombstone(&self) -> String {
        format!("LEFT JOIN {} AS g ON {}", self.dialect.tombstones(self.target), self.same_key("g"))
    }

    /// Returns the condition that the tombstone with this token, if any, is older than the change or is its own.
    pub fn beats_tombstone(&self, theirs: &str) -> String {
        let (token, is_delete) = (staged_field(slot::TOKEN), self.is_set(slot::DELETED));
        format!("({} OR ({token} = {theirs} AND {is_delete}))", beats_or_lacks(theirs))
    }

    /// Returns what follows SET to give a row the change's values.
    pub fn assignments(&self, fields: &[&Field]) -> String {
        let updated =
            fields.iter().filter(|field| self.target.identity().all(|key| key.slot != field.slot));
        list(updated, |field| {
            format!("{} = {}", self.dialect.quote(&field.name), self.value(field))
        })
    }

    /// Lists the fields of `s` that identify its key.
    pub fn key(&self) -> String {
        list(self.target.identity(), |field| staged_field(field.slot))
    }

    pub fn same_key(&self, alias: &str) -> String {
        let column = |field| self.dialect.column(alias, field);
        let same = all(self.target.identity(), |field| {
            format!("{} = s.{}", column(field), field_name(field.slot))
        });
        match self.target.identity().next().zip(self.among.as_ref()) {
            Some((key, among)) => format!("{same} AND {} {among}", column(key)),
            None => same,
        }
    }

    pub fn token(&self, alias: &str) -> String {
        self.dialect.column(alias, self.target.field(slot::TOKEN))
    }

    pub fn is_set(&self, slot: usize) -> String {
        format!("s.{} = {}", field_name(slot), self.dialect.boolean(true))
    }

    pub fn columns_and_values(&self, fields: &[&Field]) -> (String, String) {
        let columns = list(fields, |field| self.dialect.quote(&field.name));
        (columns, list(fields, |field| self.value(field)))
    }

    fn value(&self, field: &Field) -> String {
        match field.slot {
            slot::LOADED_AT => self.dialect.now().to_owned(),
            slot if self.staged.binary_search_by_key(&slot, |field| field.slot).is_err() => {
                "NULL".to_owned()
            }
            slot => staged_field(slot),
        }
    }
}
