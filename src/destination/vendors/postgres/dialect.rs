//! PostgreSQL's SQL.

use std::ops::Range;

use super::statement::judge_and_write;
use super::{dependents, indexes};
use crate::destination::sql::definitions::{DependentsSql, ViewSpec};
use crate::destination::sql::protocol::merging::{
    Changes, Dialect, KeyParts, Steps, stage_as_json,
};
use crate::destination::sql::syntax::doubling;
use crate::destination::sql::vendor_error::STALE_MARKER;
use crate::destination::sql::{Definitions, Script, Syntax, field_name, list};
use crate::destination::{Limits, Setting, Stake};
use crate::target::tables::{Role, TableSpec};
use crate::target::{ColumnType, Field, Row, Rules, Target, names, slot};

/// PostgreSQL truncates a longer name without an error.
pub const NAME_BYTES: usize = 63;

/// At this isolation level, the statements after the row lock see what the previous writer has committed.
pub const BEGIN: &str = "BEGIN ISOLATION LEVEL READ COMMITTED";

/// This takes no lock that a reader or a writer waits for. It cannot run in a transaction.
pub const VACUUM: &str = "VACUUM (SKIP_LOCKED, TRUNCATE FALSE)";

/// The fewest rows that are worth a COPY, since its temporary table leaves dead rows in the catalogue.
const COPY_ROWS: usize = 200;

/// Supabase serves whatever these roles may read to anyone who has the project's public key.
const API_ROLES: &str = "('anon', 'authenticated')";

pub struct Postgres {
    pub database: String,
    pub schema: String,
    pub user: String,
}

/// Returns the name of the setting that the transport fills from a payload.
pub fn setting_name(position: usize) -> String {
    format!("dynamerge.rows_{position}")
}

/// Wraps PL/pgSQL in a DO block, with a dollar quote that the code does not contain.
pub fn block(code: &str) -> String {
    let mut quote = "$do$".to_owned();
    while code.contains(&quote) {
        quote.insert(1, '_');
    }
    format!("DO {quote} {code} {quote}")
}

impl Postgres {
    /// Returns PL/pgSQL that runs `create` unless the name is taken. The new object is given to the owner of the state
    /// table, since only an owner can alter it later.
    pub fn unless_made(&self, name: &str, target: &Target, create: &str) -> String {
        let (oid, state) = (self.oid(name), self.oid(&target.table(names::STATE)));
        format!(
            "IF {oid} IS NULL THEN {create};\nEXECUTE format('ALTER TABLE %s OWNER TO %s', {oid}, \
             COALESCE((SELECT CAST(CAST(relowner AS regrole) AS text) FROM pg_class WHERE oid = {state}), 'CURRENT_USER')); {} RETURN; END IF;",
            self.keep_from_api(name)
        )
    }

    /// Returns PL/pgSQL that revokes what default privileges have just granted to Supabase's API roles.
    fn keep_from_api(&self, name: &str) -> String {
        let roles =
            format!("FROM pg_roles WHERE rolname IN {API_ROLES} AND rolname <> current_user");
        format!(
            "IF EXISTS (SELECT {roles}) THEN EXECUTE format('REVOKE ALL ON %s FROM PUBLIC, %s', {}, \
             (SELECT string_agg(rolname, ', ') {roles})); END IF;",
            self.oid(name)
        )
    }

    /// Returns an expression for the table's oid, which is NULL if the table does not exist.
    pub fn oid(&self, name: &str) -> String {
        format!("to_regclass({})", self.literal(&self.table(name)))
    }
}

impl Syntax for Postgres {
    // A row is limited to 8,160 bytes, and a value that is too short to be stored out of line takes up to 27.
    fn rules(&self) -> Rules {
        Rules {
            max_name_bytes: NAME_BYTES,
            forbidden_names: &["tableoid", "xmin", "cmin", "xmax", "cmax", "ctid"],
            max_columns: 290,
            matches_on_digest: true,
            holds_nul: false,
            holds_any_number: true,
            ..Rules::PLAIN
        }
    }

    fn namespace(&self) -> (Option<&str>, &str) {
        (None, &self.schema)
    }

    // In a plain literal, a setting decides what a backslash means, so text with one gets an `E` literal.
    fn literal(&self, text: &str) -> String {
        doubling(if text.contains('\\') { "E'" } else { "'" }, &text.replace('\\', "\\\\"), '\'')
    }

    fn type_name(&self, kind: ColumnType) -> String {
        match kind {
            ColumnType::Text | ColumnType::Token => "text",
            ColumnType::NUMBER => "numeric",
            ColumnType::Decimal { precision, scale } => {
                return format!("numeric({precision},{scale})");
            }
            ColumnType::Integer => "bigint",
            ColumnType::Float => "double precision",
            ColumnType::Boolean => "boolean",
            ColumnType::Binary | ColumnType::Digest => "bytea",
            ColumnType::Json => "jsonb",
            ColumnType::Date => "date",
            ColumnType::Timestamp => "timestamptz",
        }
        .to_owned()
    }

    fn to_text(&self, value: &str, kind: ColumnType) -> String {
        match kind {
            ColumnType::Text | ColumnType::Token => value.to_owned(),
            ColumnType::Binary | ColumnType::Digest => format!("encode({value}, 'hex')"),
            ColumnType::Date => format!("to_char(CAST({value} AS timestamp), 'YYYY-MM-DD')"),
            ColumnType::Timestamp => {
                format!("to_char({value} AT TIME ZONE 'UTC', 'YYYY-MM-DD HH24:MI:SS.US')")
            }
            _ => format!("CAST({value} AS text)"),
        }
    }

    fn parse(&self, text: &str, kind: ColumnType) -> String {
        match kind {
            ColumnType::Text => text.to_owned(),
            ColumnType::Token => format!("{text} COLLATE \"C\""),
            ColumnType::Binary | ColumnType::Digest => format!("decode({text}, 'hex')"),
            ColumnType::Timestamp => format!("CAST({text} AS timestamp) AT TIME ZONE 'UTC'"),
            _ => format!("CAST({text} AS {})", self.type_name(kind)),
        }
    }

    // `now()` is the time before the wait for the row lock, so it is not in commit order.
    fn now(&self) -> &'static str {
        "(SELECT clock_timestamp())"
    }

    fn starts_with(&self, value: &str, prefix: &str) -> String {
        format!("starts_with({value}, {})", self.literal(prefix))
    }

    // INFORMATION_SCHEMA leaves out types and other users' tables, whose names are taken all the same. Names with a
    // capital are skipped, since "Orders" is not `orders` here and none of ours has one.
    fn columns_of_schema(&self) -> String {
        format!(
            "FROM (SELECT c.relname AS table_name, a.attname AS column_name FROM pg_catalog.pg_class AS c \
             JOIN pg_catalog.pg_attribute AS a ON a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped \
             WHERE c.relnamespace = to_regnamespace({0}) UNION ALL SELECT typname, typname FROM pg_catalog.pg_type \
             WHERE typnamespace = to_regnamespace({0}) AND typrelid = 0 AND typelem = 0) AS listed WHERE table_name !~ '[A-Z]'",
            self.literal(&self.quote(&self.schema))
        )
    }
}

impl Definitions for Postgres {
    fn grants(&self) -> String {
        let [database, schema, user] =
            [&self.database, &self.schema, &self.user].map(|name| self.quote(name));
        format!(
            "GRANT CONNECT, TEMPORARY ON DATABASE {database} TO {user};\n\
             CREATE SCHEMA IF NOT EXISTS {schema};\n\
             GRANT USAGE, CREATE ON SCHEMA {schema} TO {user};"
        )
    }

    fn settings(&self) -> &'static [Setting] {
        &[
            Setting {
                statements: &[
                    "SELECT CAST(CAST(current_setting('server_version_num') AS integer) >= 150000 AS text)",
                ],
                expected: "true",
                risk: "this server is older than PostgreSQL 15, and has no MERGE",
                fix: "upgrade it",
                stake: Stake::Required,
            },
            Setting {
                statements: &["SELECT current_setting('server_encoding')"],
                expected: "UTF8",
                risk: "this database's encoding is not UTF8, so it cannot hold all of DynamoDB's text",
                fix: "CREATE DATABASE name ENCODING 'UTF8' TEMPLATE template0;  -- and write to that",
                stake: Stake::Required,
            },
        ]
    }

    // A grant on a table with row security is assumed to be intended. Our views do not bypass a table's rules.
    fn select_revokes(&self, names: &[String]) -> Option<String> {
        Some(format!(
            "SELECT format('REVOKE ALL ON %s.%I FROM PUBLIC, %s;', CAST(c.relnamespace AS regnamespace), c.relname, \
             string_agg(r.rolname, ', ' ORDER BY r.rolname)) FROM pg_class AS c, pg_roles AS r \
             WHERE c.oid IN ({}) AND r.rolname IN {API_ROLES} AND NOT c.relrowsecurity \
             AND NOT COALESCE('security_invoker=true' = ANY (c.reloptions), FALSE) \
             AND has_schema_privilege(r.oid, c.relnamespace, 'USAGE') AND has_any_column_privilege(r.oid, c.oid, 'SELECT') \
             GROUP BY c.relnamespace, c.relname ORDER BY c.relname",
            list(names, |name| self.oid(name))
        ))
    }

    fn column_definition(&self, field: &Field) -> String {
        let collation = if field.kind == ColumnType::Token { " COLLATE \"C\"" } else { "" };
        format!("{} {}{collation}", self.quote(&field.name), self.type_name(field.kind))
    }

    fn create_table(&self, table: &TableSpec) -> String {
        let (name, columns) = (self.table(&table.name), self.column_definitions(&table.fields));
        let key = list(&table.identity, |field| self.quote(&field.name));
        let mut create = format!("CREATE TABLE {name} ({columns}, PRIMARY KEY ({key}))");
        if table.role == Role::History {
            create = format!(
                "CREATE TABLE {name} ({columns}); ALTER TABLE {name} REPLICA IDENTITY FULL"
            );
        }
        if table.role == Role::Rows {
            // A new version that fits in its row's page needs no new entry in any index.
            create += " WITH (fillfactor = 90)";
        }
        let is_log_text =
            |field: &&&Field| table.role == Role::Log && field.kind == ColumnType::Text;
        if let Some(last) = table.fields.last().filter(is_log_text) {
            // Compressing an append would take longer than all the rest of it.
            let column = self.quote(&last.name);
            create += &format!("; ALTER TABLE {name} ALTER {column} SET STORAGE EXTERNAL");
        }
        block(&format!("BEGIN {} END", self.unless_made(&table.name, table.target, &create)))
    }

    fn replace_view(&self, view: &ViewSpec) -> String {
        dependents::replace_view(self, view)
    }

    fn drop_table(&self, name: &str) -> String {
        dependents::drop_table(self, name)
    }

    // Extensions that mask columns keep their rules in security labels, which are no dependents.
    fn select_protections(&self, name: &str) -> Option<String> {
        let is_own = format!("classoid = 'pg_class'::regclass AND objoid = {}", self.oid(name));
        Some(format!("SELECT DISTINCT 'security label' FROM pg_seclabel WHERE {is_own}"))
    }

    fn select_index_work(&self, target: &Target) -> Option<String> {
        Some(indexes::select_work(self, target))
    }

    fn dependents(&self) -> Option<&dyn DependentsSql> {
        Some(self)
    }
}

impl Dialect for Postgres {
    fn parameter(&self, position: usize) -> String {
        format!("current_setting('{}')", setting_name(position))
    }

    fn unnest(&self, json: &str, from: Option<&str>, width: usize) -> String {
        let fields = list(0..width, |slot| format!("cells ->> {slot} AS {}", field_name(slot)));
        let from = from.map(|from| format!("{from}, ")).unwrap_or_default();
        format!("SELECT {fields} FROM {from}jsonb_array_elements(CAST({json} AS jsonb)) AS cells")
    }

    fn stage(&self, script: &mut Script, rows: Vec<Row>, fields: &[Field]) -> String {
        // Only a batch has the `KEPT` field. Keys for a read stay JSON, since a standby cannot create a table.
        if rows.len() < COPY_ROWS || fields.iter().all(|field| field.slot != slot::KEPT) {
            return stage_as_json(self, script, &rows, fields);
        }
        format!("SELECT * FROM pg_temp.{}", script.attach_table(rows, fields))
    }

    fn abort_unless_any(&self, rows: &str) -> String {
        block(&format!(
            "BEGIN IF NOT EXISTS (SELECT FROM {rows}) THEN RAISE '{STALE_MARKER}'; END IF; END"
        ))
    }

    fn apply(&self, steps: &Steps, changes: &Changes, _counts: bool, script: &mut Script) {
        script.push_query(judge_and_write(steps, changes));
    }

    fn defines_in_transactions(&self) -> bool {
        true
    }

    fn make_atomic(&self, script: &mut Script) {
        script.surround(&[BEGIN], &["COMMIT"]);
    }

    // CREATE SCHEMA IF NOT EXISTS needs its grant even where the schema exists. A table with no key
    // needs a replica identity, or it cannot be updated while it is in a publication.
    fn create_table_as(&self, name: &str, select: &str) -> String {
        let (schema, table) = (self.quote(&self.schema), self.table(name));
        block(&format!(
            "BEGIN IF to_regnamespace({}) IS NULL THEN CREATE SCHEMA {schema}; END IF;\n\
             IF {} IS NULL THEN CREATE TABLE {table} AS {select}; ALTER TABLE {table} REPLICA IDENTITY FULL; {} END IF; END",
            self.literal(&schema),
            self.oid(name),
            self.keep_from_api(name),
        ))
    }

    // A merge keeps the state row locked, and takes about a second for each 10 MB.
    fn limits(&self) -> Limits {
        Limits { write_bytes: usize::MAX, merge_bytes: 32 << 20, ..Limits::REMOTE }
    }

    // A write of this size keeps the state row locked for under a second.
    fn buffer_bytes(&self) -> Option<usize> {
        Some(48 << 20)
    }

    // One write sends its rows while the other has the lock.
    fn loads_at_once(&self) -> usize {
        2
    }

    // The key is a digest, so its first two bytes are evenly spread. No digest has 33 bytes.
    fn key_parts(&self) -> Option<KeyParts> {
        let condition = |key: &str, part: &Range<u32>| {
            let (first, last) = (part.start, format!("{:04x}{}", part.end - 1, "ff".repeat(31)));
            format!("{key} BETWEEN decode('{first:04x}', 'hex') AND decode('{last}', 'hex')")
        };
        Some(KeyParts { rows: 50_000, condition })
    }

    fn analyze(&self, table: &str) -> Option<String> {
        Some(format!("ANALYZE {}", self.table(table)))
    }

    fn vacuum(&self, table: &str) -> Option<String> {
        Some(format!("{VACUUM} {}", self.table(table)))
    }

    fn keep_for_reuse(&self, select: String, script: &mut Script) -> String {
        if script.payloads.iter().any(|payload| payload.json().is_none()) {
            return select;
        }
        script.push(format!("CREATE TEMP TABLE _skippr_changes ON COMMIT DROP AS {select}"));
        "SELECT * FROM pg_temp._skippr_changes".to_owned()
    }
}
