//! Reads items' records and versions from the history's table, by the rules in `target/history/`.

mod removal;
mod settling;
pub mod spelling;

use spelling::Spelling;

use super::syntax::{Syntax, all, list};
use crate::base::time::Micros;
use crate::destination::Catalogue;
use crate::target::history::NO_STREAM;
use crate::target::history::rules::{VALID_TO, VersionRules};
use crate::target::history::settled::{FOLDED, NUMBER, RESULTS, SETTLED};
use crate::target::{Field, Target, names};

/// Builds the SQL over a target's history. A relation's rows are aliased as `t`.
#[derive(Clone)]
pub struct History<'a> {
    syntax: &'a dyn Syntax,
    target: &'a Target,
    rules: VersionRules<'a>,
    spelling: Spelling<'a>,
    table: String,
    /// The rows to work on, if not all of the table's.
    chosen: Option<String>,
    /// The columns of a record, and those that settling fills. Only what the table has is listed.
    fields: Vec<&'a Field>,
    settled: &'a [Field],
}

impl<'a> History<'a> {
    /// Returns `None` if the target has no history. Its table must have every column.
    pub fn of(syntax: &'a dyn Syntax, target: &'a Target) -> Option<Self> {
        Some(Self {
            syntax,
            target,
            rules: VersionRules::of(target)?,
            spelling: Spelling::new(syntax, target),
            table: syntax.table(&target.table(names::HISTORY)),
            chosen: None,
            fields: target.history_fields(),
            settled: target.settled_fields(),
        })
    }

    /// Like `of`, for a reader. The table may lack a new column, or be of an earlier storage format.
    pub fn as_listed(
        syntax: &'a dyn Syntax,
        target: &'a Target,
        catalogue: &Catalogue,
    ) -> Option<Self> {
        let (mut history, table) = (Self::of(syntax, target)?, target.table(names::HISTORY));
        history.fields.retain(|field| catalogue.has_column(&table, &field.name));
        if !history.settled.iter().all(|field| catalogue.has_column(&table, &field.name)) {
            history.settled = &[];
        }
        Some(history)
    }

    /// Like `versions`, for a view.
    pub fn versions_in_view(self) -> String {
        let table = self.syntax.table_in_view(&self.target.table(names::HISTORY));
        let own = self.syntax.by_key(&table, self.target, self.rules.all(false));
        own.unwrap_or_else(|| Self { table, ..self }.versions())
    }

    /// Restricts the history to the keys that `choice` selects. `choice` is the clause after `FROM … AS t`.
    pub fn choosing(self, choice: &str) -> Self {
        Self { chosen: Some(format!("(SELECT t.* FROM {} AS t {choice})", self.table)), ..self }
    }

    /// Returns every stored copy of a record, also of those that are folded into a version's row.
    pub fn unfolded(&self) -> String {
        let rows = self.chosen.as_ref().unwrap_or(&self.table);
        if self.settled.is_empty() {
            return rows.clone();
        }
        let (syntax, copy) = (self.syntax, format!("c.{}", self.syntax.quote("_skippr_copy")));
        let folded_fields = self.rules.folded_fields();
        let of_record = |field: &Field| {
            let own = self.named(&field.name);
            match folded_fields.iter().position(|folded| *folded == field) {
                Some(place) => {
                    let [first, last] = FOLDED.map(|names| self.named(names[place]));
                    format!("CASE {copy} WHEN 1 THEN {first} WHEN 2 THEN {last} ELSE {own} END")
                }
                None if field == self.rules.own.stream => {
                    format!("CASE WHEN {copy} = 0 THEN {own} ELSE {NO_STREAM} END")
                }
                None => own,
            }
        };
        let of_row =
            |field: &Field| format!("CASE WHEN {copy} = 0 THEN {} END", self.named(&field.name));
        let columns = self.fields.iter().map(|field| (*field, of_record(field)));
        let columns = columns.chain(self.settled.iter().map(|field| (field, of_row(field))));
        let [first, last] = FOLDED.map(|[token, ..]| self.named(token));
        format!(
            "(SELECT {} FROM {rows} AS t CROSS JOIN (SELECT 0 AS {} UNION ALL SELECT 1 UNION ALL SELECT 2) AS c \
             WHERE {copy} = 0 OR ({copy} = 1 AND {first} IS NOT NULL) OR ({copy} = 2 AND {last} IS NOT NULL))",
            list(columns, |(field, value)| format!("{value} AS {}", syntax.quote(&field.name))),
            syntax.quote("_skippr_copy"),
        )
    }

    /// Returns the records without duplicates.
    pub fn records(&self) -> String {
        self.spelling.steps(self.unfolded(), [self.rules.records(!self.settled.is_empty())])
    }

    /// Returns the versions, each with its record's fields, `VALID_FROM`, `VALID_TO` and `VERSION`. Only the keys that
    /// are unsettled, or were chosen, are worked out.
    pub fn versions(&self) -> String {
        let numbered =
            |history: &Self| self.spelling.steps(history.worked_out(), [self.rules.numbers()]);
        if self.settled.is_empty() || self.chosen.is_some() {
            return numbered(self);
        }
        let fields = list(&self.fields, |field| self.named(&field.name));
        let stored = list(RESULTS, |(stored, name)| {
            format!("{} AS {}", self.named(stored), self.syntax.quote(name))
        });
        let (keys, same_key) = (self.unsettled_keys("1 = 1"), self.same_key());
        let settled = self.syntax.where_none(&keys, &same_key).into_iter().map(|choice| {
            let (table, number) = (&self.table, self.named(NUMBER));
            format!("SELECT {fields}, {stored} FROM {table} AS t {choice} AND {number} IS NOT NULL")
        });
        let unsettled = format!(
            "SELECT {fields}, {} FROM {} AS t",
            list(RESULTS, |(_, name)| self.named(name)),
            numbered(&self.clone().choosing(&self.syntax.where_any(&keys, &same_key))),
        );
        format!("({})", Vec::from_iter(settled.chain([unsettled])).join(" UNION ALL "))
    }

    pub fn open_versions(&self) -> String {
        format!("(SELECT t.* FROM {} AS t WHERE {})", self.versions(), self.is_open())
    }

    pub fn has_ended_before(&self, time: Micros) -> String {
        format!("{} < {}", self.named(VALID_TO), self.syntax.instant(time))
    }

    fn is_open(&self) -> String {
        format!("{} IS NULL", self.named(VALID_TO))
    }

    /// Returns the versions without their numbers, from the records alone.
    fn worked_out(&self) -> String {
        let rules = self.rules;
        let steps = [rules.without_early_copies(), rules.changes(), rules.versions()];
        self.spelling.steps(self.records(), steps)
    }

    /// Returns a relation with the key of each unsettled row `u` that meets `condition`.
    fn unsettled_keys(&self, condition: &str) -> String {
        let key = list(self.target.identity(), |field| self.syntax.column("u", field));
        let (table, is_unsettled) = (&self.table, self.is_unsettled("u."));
        format!("(SELECT {key} FROM {table} AS u WHERE {is_unsettled} AND {condition})")
    }

    /// Returns a statement that adds a row for each of `from`, with these columns and values.
    fn append(&self, cells: Vec<(&str, String)>, from: &str) -> String {
        format!(
            "INSERT INTO {} ({}) SELECT {} FROM {from} AS t",
            self.table,
            list(&cells, |(name, _)| self.syntax.quote(name)),
            list(&cells, |(_, value)| value.clone()),
        )
    }

    fn same_key(&self) -> String {
        all(self.target.identity(), |field| {
            format!("{} = {}", self.syntax.column("u", field), self.syntax.column("t", field))
        })
    }

    /// An index cannot answer `<>`.
    fn is_unsettled(&self, qualifier: &str) -> String {
        let (column, mark) =
            (format!("{qualifier}{}", self.syntax.quote(SETTLED)), self.rules.mark());
        format!("({column} IS NULL OR {column} < {mark} OR {column} > {mark})")
    }

    fn named(&self, column: &str) -> String {
        format!("t.{}", self.syntax.quote(column))
    }
}
