//! How one warehouse spells names, values and queries. The defaults are standard SQL.

use super::expressions::Expressions;
use crate::base::time::{self, Micros};
use crate::change::OrderToken;
use crate::target::history::terms::Step;
use crate::target::{ColumnType, Field, Rules, Target, names, slot};

pub trait Syntax: Expressions + Send + Sync {
    fn rules(&self) -> Rules;

    /// Quotes an identifier. Every name must reach SQL through this method.
    fn quote(&self, name: &str) -> String {
        doubling("\"", name, '"')
    }

    /// Returns the qualified name of a table or view.
    fn table(&self, name: &str) -> String {
        let (database, schema) = self.namespace();
        let parts = database.into_iter().chain([schema, name]);
        parts.map(|part| self.quote(part)).collect::<Vec<_>>().join(".")
    }

    /// Returns the database, if `table` names one above the schema, and the schema.
    fn namespace(&self) -> (Option<&str>, &str);

    /// Quotes text. All text outside a payload must reach SQL through this method. Item values always go in payloads.
    fn literal(&self, text: &str) -> String;

    fn type_name(&self, kind: ColumnType) -> String;

    /// Returns an expression for the text of a value, in a form that `target::normalise` reads.
    fn to_text(&self, value: &str, kind: ColumnType) -> String;

    /// Returns an expression that converts a cell's text to its type.
    fn parse(&self, text: &str, kind: ColumnType) -> String;

    /// Returns an expression for the warehouse's current time, in UTC.
    fn now(&self) -> &'static str;

    fn starts_with(&self, value: &str, prefix: &str) -> String;

    /// Returns `FROM … WHERE …` for this schema's rows of INFORMATION_SCHEMA.COLUMNS.
    fn columns_of_schema(&self) -> String;

    /// Returns a name as the catalogue lists it.
    fn stored_name(&self, name: &str) -> String {
        name.to_owned()
    }

    /// Returns the expression for the catalogue's table name that is compared with stored names.
    fn listed_table(&self) -> &'static str {
        "TABLE_NAME"
    }

    fn boolean(&self, value: bool) -> &'static str {
        if value { "TRUE" } else { "FALSE" }
    }

    fn count(&self, value: &str) -> String {
        format!("COUNT({value})")
    }

    /// Returns a SELECT of the first `limit` rows. `select` is what follows the word SELECT.
    fn select_first(&self, limit: u64, select: &str) -> String {
        format!("SELECT {select} LIMIT {limit}")
    }

    /// Returns whether ORDER BY takes a column of this type.
    fn can_sort(&self, kind: ColumnType) -> bool {
        kind != ColumnType::Json
    }

    /// Returns the clause after `FROM … AS t` that selects the rows which match a row `u` of `others`. It ends in a WHERE.
    fn where_any(&self, others: &str, matches: &str) -> String {
        format!("WHERE EXISTS (SELECT 1 FROM {others} AS u WHERE {matches})")
    }

    /// Returns such clauses, which together select once each row that matches none.
    fn where_none(&self, others: &str, matches: &str) -> Vec<String> {
        vec![format!("WHERE NOT EXISTS (SELECT 1 FROM {others} AS u WHERE {matches})")]
    }

    /// Returns a relation with the history's records after these steps, if a condition on the key would not pass this
    /// warehouse's window functions. Such a warehouse does not settle its histories.
    fn by_key(&self, _table: &str, _target: &Target, _steps: Vec<Step>) -> Option<String> {
        None
    }

    fn delete_where(&self, table: &str, condition: &str) -> String {
        format!("DELETE FROM {} WHERE {condition}", self.table(table))
    }

    /// Returns a relation with the target's one current row per key, including the kept rows of deleted items.
    fn rows(&self, target: &Target) -> String {
        self.table(&target.name)
    }

    fn rows_in_view(&self, target: &Target) -> String {
        if self.holds_old_versions() { self.rows(target) } else { self.table_in_view(&target.name) }
    }

    fn table_in_view(&self, name: &str) -> String {
        self.table(name)
    }

    /// Returns a relation with the newest tombstone of each key.
    fn tombstones(&self, target: &Target) -> String {
        self.table(&target.table(names::TOMBSTONES))
    }

    /// Returns a relation with the last row written for each key of a `Role::Log` table.
    fn latest(&self, table: &str) -> String {
        self.table(table)
    }

    /// Returns whether the target table also has old versions, so that readers need a view.
    fn holds_old_versions(&self) -> bool {
        false
    }

    /// Returns the field's column, qualified by `alias` unless that is empty.
    fn column(&self, alias: &str, field: &Field) -> String {
        format!("{alias}{}{}", if alias.is_empty() { "" } else { "." }, self.quote(&field.name))
    }

    fn token(&self, token: OrderToken) -> String {
        self.literal(&token.to_text())
    }

    fn instant(&self, time: Micros) -> String {
        self.parse(&self.literal(&time::to_sql(time).unwrap_or_default()), ColumnType::Timestamp)
    }

    fn is_live_below(&self, alias: &str, target: &Target, floor: OrderToken) -> String {
        let token = self.column(alias, target.field(slot::TOKEN));
        format!("{token} < {} AND {}", self.token(floor), self.is_live(alias, target))
    }

    /// Returns the condition that a row of the target is not the kept row of a deleted item.
    fn is_live(&self, alias: &str, target: &Target) -> String {
        if target.state.policy.keeps_rows() {
            format!("{} = {}", self.column(alias, target.field(slot::DELETED)), self.boolean(false))
        } else {
            "1 = 1".to_owned()
        }
    }
}

pub fn list<T>(members: impl IntoIterator<Item = T>, write: impl FnMut(T) -> String) -> String {
    members.into_iter().map(write).collect::<Vec<_>>().join(", ")
}

pub fn all<T>(members: impl IntoIterator<Item = T>, write: impl FnMut(T) -> String) -> String {
    members.into_iter().map(write).collect::<Vec<_>>().join(" AND ")
}

/// Quotes text by doubling any closing quote in it, as standard SQL does.
pub fn doubling(open: &str, text: &str, close: char) -> String {
    format!("{open}{}{close}", text.replace(close, &format!("{close}{close}")))
}

/// Quotes with backslash escapes.
pub fn backslashed(text: &str, mark: char) -> String {
    format!("{mark}{}{mark}", text.replace('\\', "\\\\").replace(mark, &format!("\\{mark}")))
}
