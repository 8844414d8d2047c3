//! How one warehouse spells names, values, tables and views. The defaults are standard SQL.

use super::expressions::Expressions;
use crate::base::time::{self, Micros};
use crate::change::OrderToken;
use crate::destination::Setting;
use crate::target::tables::TableSpec;
use crate::target::{ColumnType, Field, Rules, Target, names, slot};

pub struct ViewSpec<'a> {
    pub name: &'a str,
    #[cfg_attr(not(feature = "postgres"), allow(dead_code))]
    pub target: &'a Target,
    #[cfg_attr(not(feature = "postgres"), allow(dead_code))]
    pub columns: &'a [&'a str],
    pub select: &'a str,
    #[cfg_attr(not(feature = "full"), allow(dead_code))]
    pub exists: bool,
}

/// SQL for a warehouse that binds views, indexes and grants to a table itself, and not to its name.
pub trait DependentsSql {
    /// Returns a SELECT with a row for each dependent of a table or view. Its columns, each nullable, are a description
    /// for users, the name if it is a view in this schema, any text if it blocks a DROP, a statement that recreates it
    /// on `successor`, and a JSON array of the columns that it needs.
    fn select(&self, name: &str, successor: &str) -> String;

    /// Returns a SELECT of the statements that give `successor` the owner and the grants of a table.
    fn select_access(&self, name: &str, successor: &str) -> String;
}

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

    /// Returns the statements that grant this user the privileges it needs, for `doctor` to print.
    fn grants(&self) -> String;

    fn settings(&self) -> &'static [Setting] {
        &[]
    }

    /// Returns a SELECT of a REVOKE statement for each of these tables and views that the public can read. Returns
    /// `None` for a warehouse that no service opens to the public by default.
    fn select_revokes(&self, _names: &[String]) -> Option<String> {
        None
    }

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

    fn column_definition(&self, field: &Field) -> String {
        format!("{} {}", self.quote(&field.name), self.type_name(field.kind))
    }

    fn column_definitions(&self, fields: &[&Field]) -> String {
        list(fields, |field| self.column_definition(field))
    }

    fn create_table(&self, table: &TableSpec) -> String {
        let columns = self.column_definitions(&table.fields);
        format!("CREATE TABLE IF NOT EXISTS {} ({columns})", self.table(&table.name))
    }

    fn add_columns(&self, table: &str, fields: &[&Field]) -> Vec<String> {
        let additions = list(fields, |field| {
            format!("ADD COLUMN IF NOT EXISTS {}", self.column_definition(field))
        });
        vec![format!("ALTER TABLE {} {additions}", self.table(table))]
    }

    fn replace_view(&self, view: &ViewSpec) -> String {
        format!("CREATE OR REPLACE VIEW {} AS {}", self.table(view.name), view.select)
    }

    fn dependents(&self) -> Option<&dyn DependentsSql> {
        None
    }

    fn drop_view(&self, name: &str) -> String {
        format!("DROP VIEW IF EXISTS {}", self.table(name))
    }

    fn drop_table(&self, name: &str) -> String {
        format!("DROP TABLE IF EXISTS {}", self.table(name))
    }

    fn rename_table(&self, from: &str, to: &str) -> String {
        format!("ALTER TABLE {} RENAME TO {}", self.table(from), self.quote(to))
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
