//! ClickHouse's SQL.

use super::arrays;
use crate::base::time::DAY;
use crate::change::OrderToken;
use crate::destination::sql::syntax::backslashed;
use crate::destination::sql::{Definitions, Syntax, list};
use crate::destination::{Setting, Stake};
use crate::target::history::terms::Step;
use crate::target::tables::{Role, TableSpec};
use crate::target::{ColumnType, Field, Rules, Target, names, slot};

/// Every mutation of ours has this text, so that only those are killed after a failure.
pub const OWN_MUTATION: &str = "made by dynamerge";
/// The column that flags a row as a delete marker. Markers keep a replay from bringing a deleted row back.
pub const MARKER: &str = "_skippr_is_deleted";

pub struct ClickHouse {
    pub database: String,
    pub user: String,
}

impl ClickHouse {
    /// Sorting keys and our own columns cannot be NULL.
    pub fn is_nullable(field: &Field, identity: &[&Field]) -> bool {
        field.slot >= slot::FIRST_KEY && !identity.contains(&field)
    }

    pub fn column_type(&self, field: &Field, identity: &[&Field]) -> String {
        let name = self.type_name(field.kind);
        if Self::is_nullable(field, identity) { format!("Nullable({name})") } else { name }
    }

    fn definition(&self, field: &Field, identity: &[&Field]) -> String {
        let default = if field.slot == slot::LOADED_AT { " DEFAULT now64(6)" } else { "" };
        format!("{} {}{default}", self.quote(&field.name), self.column_type(field, identity))
    }

    pub fn names<'a>(&self, fields: impl IntoIterator<Item = &'a Field>) -> String {
        list(fields, |field| self.quote(&field.name))
    }

    /// Returns `table FINAL WHERE …` for each key's newest version, unless that is a delete marker. Ignores the floor.
    pub fn newest_versions(&self, target: &Target) -> String {
        format!("{} FINAL WHERE {MARKER} = 0", self.table(&target.name))
    }
}

impl Syntax for ClickHouse {
    fn rules(&self) -> Rules {
        Rules {
            // A table's name becomes a folder's name, in which each non-ASCII byte takes three characters.
            max_name_bytes: 200,
            forbidden_names: &[
                "_row_exists",
                "_block_number",
                "_block_offset",
                "_part",
                "_sample_factor",
                "_disk_name",
                "_distance",
                "_table",
                "_database",
                "_shard_num",
            ],
            forbidden_prefixes: &["_part_", "_partition_"],
            max_columns: 1000,
            // The years 1900 to 2299.
            times: -25_567 * DAY..120_530 * DAY,
            sorts_by_key: true,
            settles_history: false,
            ..Rules::PLAIN
        }
    }

    fn quote(&self, name: &str) -> String {
        backslashed(name, '`')
    }

    fn namespace(&self) -> (Option<&str>, &str) {
        (None, &self.database)
    }

    fn literal(&self, text: &str) -> String {
        backslashed(text, '\'')
    }

    // The native JSON type would change paths, nulls and big numbers.
    fn type_name(&self, kind: ColumnType) -> String {
        match kind {
            ColumnType::Text | ColumnType::Binary | ColumnType::Json | ColumnType::Digest => {
                "String"
            }
            ColumnType::Decimal { precision, scale } => {
                return format!("Decimal({precision}, {scale})");
            }
            ColumnType::Integer => "Int64",
            ColumnType::Float => "Float64",
            ColumnType::Boolean => "Bool",
            ColumnType::Date => "Date32",
            ColumnType::Timestamp => "DateTime64(6, 'UTC')",
            ColumnType::Token => "UInt256",
        }
        .to_owned()
    }

    fn to_text(&self, value: &str, kind: ColumnType) -> String {
        match kind {
            ColumnType::Binary => format!("hex({value})"),
            ColumnType::Token => format!("leftPad(toString({value}), 56, '0')"),
            _ => format!("toString({value})"),
        }
    }

    fn parse(&self, text: &str, kind: ColumnType) -> String {
        match kind {
            ColumnType::Text | ColumnType::Json | ColumnType::Digest => text.to_owned(),
            ColumnType::Binary => format!("unhex({text})"),
            ColumnType::Token => format!("toUInt256OrZero({text})"),
            _ => format!("CAST({text} AS {})", self.type_name(kind)),
        }
    }

    fn now(&self) -> &'static str {
        "now64(6)"
    }

    fn starts_with(&self, value: &str, prefix: &str) -> String {
        format!("startsWith({value}, {})", self.literal(prefix))
    }

    fn columns_of_schema(&self) -> String {
        let columns = "SELECT `table` AS TABLE_NAME, name AS COLUMN_NAME FROM system.columns";
        format!("FROM ({columns} WHERE database = {}) WHERE 1 = 1", self.literal(&self.database))
    }

    fn by_key(&self, table: &str, target: &Target, steps: Vec<Step>) -> Option<String> {
        Some(arrays::by_key(self, table, target, steps))
    }

    // A plain DELETE would only mask the rows, and leave their values in the files. A `mutations_sync` of 2 would
    // wait for ClickHouse Cloud's inactive replicas too.
    fn delete_where(&self, table: &str, condition: &str) -> String {
        format!(
            "ALTER TABLE {} DELETE WHERE ({condition}) AND '{OWN_MUTATION}' != '' SETTINGS mutations_sync = 3, allow_nondeterministic_mutations = 1",
            self.table(table)
        )
    }

    // The floor is read from the state, so that storing it hides the swept rows at once.
    fn rows(&self, target: &Target) -> String {
        let state = self.table(&target.table(names::STATE));
        let floor = format!("(SELECT toUInt256OrZero(any(`floor`)) FROM {state})");
        let token = self.column("", target.field(slot::TOKEN));
        let (newest, is_live) = (self.newest_versions(target), self.is_live("", target));
        format!("(SELECT * FROM {newest} AND ({token} >= {floor} OR NOT ({is_live})))")
    }

    fn tombstones(&self, target: &Target) -> String {
        let table = self.table(&target.table(names::TOMBSTONES));
        let token = self.column("", target.field(slot::TOKEN));
        let key = self.names(target.identity());
        format!("(SELECT * FROM {table} ORDER BY {token} DESC LIMIT 1 BY {key})")
    }

    fn latest(&self, table: &str) -> String {
        format!("(SELECT * FROM {} FINAL)", self.table(table))
    }

    fn token(&self, token: OrderToken) -> String {
        format!("toUInt256('{}')", token.to_text())
    }

    fn holds_old_versions(&self) -> bool {
        true
    }
}

impl Definitions for ClickHouse {
    fn grants(&self) -> String {
        let (database, user) = (self.quote(&self.database), self.quote(&self.user));
        format!(
            "CREATE DATABASE IF NOT EXISTS {database};\n\
             GRANT SELECT, INSERT, ALTER COLUMN, CREATE TABLE, DROP TABLE ON {database}.* TO {user};\n\
             GRANT ALTER DELETE ON {database}.* TO {user};  -- only for erase and prune\n\
             GRANT SELECT ON system.mutations TO {user};  -- likewise\n\
             GRANT TABLE ENGINE ON MergeTree TO {user};  -- these two only with table_engines_require_grant\n\
             GRANT TABLE ENGINE ON ReplacingMergeTree TO {user};"
        )
    }

    // ClickHouse Cloud replicates the rows of every table by itself.
    fn settings(&self) -> &'static [Setting] {
        &[Setting {
            statements: &[
                "SELECT toString(count()) FROM system.databases WHERE name = currentDatabase() AND engine = 'Replicated' \
                    AND (SELECT count() FROM system.settings WHERE name = 'cloud_mode' AND value = '1') = 0",
            ],
            expected: "0",
            risk: "a Replicated database is not supported: it copies the tables to every replica, but not their rows, or (as on Aiven) not before a write is acknowledged",
            fix: "CREATE DATABASE name ENGINE = Atomic;  -- on one server, which the URL must name; or use ClickHouse Cloud",
            stake: Stake::Required,
        }]
    }

    fn column_definition(&self, field: &Field) -> String {
        self.definition(field, &[])
    }

    fn create_table(&self, table: &TableSpec) -> String {
        let mut columns = list(&table.fields, |field| self.definition(field, &table.identity));
        let token = self
            .names(table.fields.iter().copied().filter(|field| field.kind == ColumnType::Token));
        let engine = match table.role {
            Role::Rows => {
                columns += &format!(", {MARKER} UInt8");
                format!("ReplacingMergeTree({token}, {MARKER})")
            }
            Role::Tombstones | Role::History => "MergeTree".to_owned(),
            Role::Log => "ReplacingMergeTree".to_owned(),
        };
        let order = self.names(table.identity.iter().copied());
        let name = self.table(&table.name);
        format!(
            "CREATE TABLE IF NOT EXISTS {name} ({columns}) ENGINE = {engine} ORDER BY ({order})"
        )
    }

    fn rename_table(&self, from: &str, to: &str) -> String {
        format!("RENAME TABLE {} TO {}", self.table(from), self.table(to))
    }
}
