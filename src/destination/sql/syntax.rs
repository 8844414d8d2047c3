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

/// For a warehouse that binds views, indexes and grants to a table, and not to its name.
pub trait DependentsSql {
    /// A SELECT with a row for each thing that is attached to a table or view: how to name it to a
    /// user, its name if it is a view in this schema, any text if it stops a DROP, a statement that
    /// gives it to `heir`, and a JSON array of the columns that it needs. Any of these may be NULL.
    fn select(&self, name: &str, successor: &str) -> String;

    /// A SELECT of the statements that give `heir` the owner and the grants of a table.
    fn select_access(&self, name: &str, successor: &str) -> String;
}

pub trait Syntax: Send + Sync {
    fn rules(&self) -> Rules;

    fn expressions(&self) -> &dyn Expressions;

    /// The one way for a name to reach SQL.
    fn quote(&self, name: &str) -> String;

    /// A table or view, qualified.
    fn table(&self, name: &str) -> String;

    /// The database, where `table` names one above the schema, and the schema.
    fn namespace(&self) -> (Option<&str>, &str);

    /// The one way for text that is not in a payload to reach SQL. Item values are always in one.
    fn literal(&self, text: &str) -> String;

    fn type_name(&self, kind: ColumnType) -> String;

    /// An expression for the text of a value, in a form that `target::normalise` reads.
    fn to_text(&self, value: &str, kind: ColumnType) -> String;

    /// An expression for the value of a cell's text.
    fn parse(&self, text: &str, kind: ColumnType) -> String;

    /// The warehouse's clock, in UTC.
    fn now(&self) -> &'static str;

    fn starts_with(&self, value: &str, prefix: &str) -> String;

    /// `FROM … WHERE …` for this schema's rows of INFORMATION_SCHEMA.COLUMNS.
    fn columns_of_schema(&self) -> String;

    /// The statements that give this user what it needs, for `doctor` to print.
    fn grants(&self) -> String;

    fn settings(&self) -> &'static [Setting] {
        &[]
    }

    /// A SELECT of a statement for each of these tables and views that the public can read, which
    /// ends that. `None` where no service shows tables to the public by default.
    fn select_revokes(&self, _names: &[String]) -> Option<String> {
        None
    }

    /// A name as the catalogue lists it.
    fn stored_name(&self, name: &str) -> String {
        name.to_owned()
    }

    /// The catalogue's table name, as it is compared with stored names.
    fn listed_table(&self) -> &'static str {
        "TABLE_NAME"
    }

    fn boolean(&self, value: bool) -> &'static str {
        if value { "TRUE" } else { "FALSE" }
    }

    fn count(&self, value: &str) -> String {
        format!("COUNT({value})")
    }

    /// `select` is what follows the word SELECT.
    fn select_first(&self, limit: u64, select: &str) -> String {
        format!("SELECT {select} LIMIT {limit}")
    }

    /// Whether ORDER BY takes a column of this type.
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
        format!(
            "CREATE TABLE IF NOT EXISTS {} ({})",
            self.table(&table.name),
            self.column_definitions(&table.fields)
        )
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

    /// A relation with the target's one current row per key, kept deletes included.
    fn rows(&self, target: &Target) -> String {
        self.table(&target.name)
    }

    fn rows_in_view(&self, target: &Target) -> String {
        if self.holds_old_versions() { self.rows(target) } else { self.table_in_view(&target.name) }
    }

    fn table_in_view(&self, name: &str) -> String {
        self.table(name)
    }

    /// A relation with the newest tombstone of each key.
    fn tombstones(&self, target: &Target) -> String {
        self.table(&target.table(names::TOMBSTONES))
    }

    /// A relation with the last row written for each key of a `Role::Log` table.
    fn latest(&self, table: &str) -> String {
        self.table(table)
    }

    /// Whether the target table also holds old versions, so that readers need a view.
    fn holds_old_versions(&self) -> bool {
        false
    }

    /// Unqualified if `alias` is empty.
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
        format!(
            "{} < {} AND {}",
            self.column(alias, target.field(slot::TOKEN)),
            self.token(floor),
            self.is_live(alias, target)
        )
    }

    /// The condition that a row of the target is not a kept delete.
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

/// Quotes by doubling the closing mark, as standard SQL does.
pub fn doubling(open: &str, text: &str, close: char) -> String {
    format!("{open}{}{close}", text.replace(close, &format!("{close}{close}")))
}

/// Quotes with backslash escapes.
pub fn backslashed(text: &str, mark: char) -> String {
    format!("{mark}{}{mark}", text.replace('\\', "\\\\").replace(mark, &format!("\\{mark}")))
}
