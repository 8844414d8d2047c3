//! BigQuery's SQL.

use std::collections::BTreeSet;

use serde_json::json;

use crate::base::time;
use crate::destination::log_rows::inbox as column;
use crate::destination::sql::protocol::inbox::Append;
use crate::destination::sql::protocol::merging::Dialect;
use crate::destination::sql::syntax::backslashed;
use crate::destination::sql::{Definitions, Payload, Script, Syntax, field_name, list};
use crate::item::Number;
use crate::target::tables::{Role, TableSpec};
use crate::target::{ColumnType, Field, Row, Rules, names};

/// More keys than this lie in nearly every block, and more bytes would take the room that a request has for rows.
const MOST_KEYS: usize = 5000;
const MOST_KEY_BYTES: usize = 250_000;

#[derive(Clone)]
pub struct BigQuery {
    pub project: String,
    pub dataset: String,
}

pub fn parameter_name(position: usize) -> String {
    format!("rows{position}")
}

/// Returns whether BigQuery's JSON keeps the number exactly. It has 64-bit integers, and doubles, which keep 15 digits.
fn json_keeps(number: &Number) -> bool {
    number.as_str().parse::<i64>().is_ok() || number.significant_digits() <= 15
}

impl BigQuery {
    fn dataset(&self) -> String {
        format!("{}.{}", self.quote(&self.project), self.quote(&self.dataset))
    }
}

impl Syntax for BigQuery {
    fn rules(&self) -> Rules {
        Rules {
            max_name_bytes: 300,
            // In MERGE's `UPDATE SET`, a column `t` would be taken for the table's alias.
            forbidden_names: &["t"],
            forbidden_prefixes: &[
                "_table_",
                "_file_",
                "_partition",
                "_row_timestamp",
                "__root__",
                "_colidentifier",
                "_change_",
                "_field_",
            ],
            json_keeps,
            sorts_by_key: true,
            ..Rules::PLAIN
        }
    }

    fn quote(&self, name: &str) -> String {
        backslashed(name, '`')
    }

    fn namespace(&self) -> (Option<&str>, &str) {
        (Some(&self.project), &self.dataset)
    }

    fn literal(&self, text: &str) -> String {
        backslashed(text, '\'').replace('\n', "\\n").replace('\r', "\\r")
    }

    fn type_name(&self, kind: ColumnType) -> String {
        match kind {
            ColumnType::Decimal { precision, scale } if kind != ColumnType::NUMBER => {
                format!("{}({precision}, {scale})", self.cast_type(kind))
            }
            _ => self.cast_type(kind),
        }
    }

    fn to_text(&self, value: &str, kind: ColumnType) -> String {
        match kind {
            ColumnType::Text | ColumnType::Token | ColumnType::Digest => value.to_owned(),
            ColumnType::Binary => format!("TO_HEX({value})"),
            ColumnType::Json => format!("IF({value} IS NULL, NULL, TO_JSON_STRING({value}))"),
            ColumnType::Timestamp => format!("CAST(DATETIME({value}, 'UTC') AS STRING)"),
            _ => format!("CAST({value} AS STRING)"),
        }
    }

    fn parse(&self, text: &str, kind: ColumnType) -> String {
        match kind {
            ColumnType::Text | ColumnType::Token | ColumnType::Digest => text.to_owned(),
            ColumnType::Binary => format!("FROM_HEX({text})"),
            // Any number that this rounds has already been rescued.
            ColumnType::Json => format!("PARSE_JSON({text}, wide_number_mode => 'round')"),
            // A CAST would read the text in the project's `default_time_zone`.
            ColumnType::Timestamp => format!("TIMESTAMP({text}, 'UTC')"),
            _ => format!("CAST({text} AS {})", self.cast_type(kind)),
        }
    }

    // This is the transaction's start. Of two that overlap only one commits, so the times are in commit order.
    fn now(&self) -> &'static str {
        "CURRENT_TIMESTAMP()"
    }

    fn starts_with(&self, value: &str, prefix: &str) -> String {
        format!("STARTS_WITH({value}, {})", self.literal(prefix))
    }

    fn columns_of_schema(&self) -> String {
        format!("FROM {}.INFORMATION_SCHEMA.COLUMNS WHERE TRUE", self.dataset())
    }
}

impl Definitions for BigQuery {
    fn grants(&self) -> String {
        let (project, dataset, account) =
            (self.quote(&self.project), self.dataset(), "\"serviceAccount:<email>\"");
        format!(
            "CREATE SCHEMA IF NOT EXISTS {dataset};\n\
             GRANT `roles/bigquery.dataEditor` ON SCHEMA {dataset} TO {account};\n\
             GRANT `roles/bigquery.jobUser` ON PROJECT {project} TO {account};"
        )
    }

    // The dataset's default collation could otherwise make `a` and `A` one key.
    fn column_definition(&self, field: &Field) -> String {
        let kind = self.type_name(field.kind);
        let collation = if kind == "STRING" { " COLLATE ''" } else { "" };
        format!("{} {kind}{collation}", self.quote(&field.name))
    }

    fn create_table(&self, table: &TableSpec) -> String {
        // The log of links is read by time. The other logs are small or are read whole, so they are not clustered.
        let is_sorted = table.role != Role::Log || table.name.starts_with(names::TIES);
        let mut clustered = table.identity.clone();
        clustered.retain(|field| field.kind != ColumnType::Binary && is_sorted);
        let clustering = if clustered.is_empty() {
            String::new()
        } else {
            format!(" CLUSTER BY {}", list(clustered, |field| self.quote(&field.name)))
        };
        let columns = self.column_definitions(&table.fields);
        format!("CREATE TABLE IF NOT EXISTS {} ({columns}){clustering}", self.table(&table.name))
    }
}

impl Dialect for BigQuery {
    fn cast_type(&self, kind: ColumnType) -> String {
        match kind {
            ColumnType::Text | ColumnType::Token | ColumnType::Digest => "STRING",
            ColumnType::Decimal { precision, scale } if scale <= 9 && precision <= scale + 29 => {
                "NUMERIC"
            }
            ColumnType::Decimal { .. } => "BIGNUMERIC",
            ColumnType::Integer => "INT64",
            ColumnType::Float => "FLOAT64",
            ColumnType::Boolean => "BOOL",
            ColumnType::Binary => "BYTES",
            ColumnType::Json => "JSON",
            ColumnType::Date => "DATE",
            ColumnType::Timestamp => "TIMESTAMP",
        }
        .to_owned()
    }

    fn parameter(&self, position: usize) -> String {
        format!("@{}", parameter_name(position))
    }

    fn unnest(&self, json: &str, from: Option<&str>, width: usize) -> String {
        let fields = list(0..width, |slot| {
            format!("JSON_VALUE(cells, '$[{slot}]') AS {}", field_name(slot))
        });
        let from = from.map(|from| format!("{from} CROSS JOIN ")).unwrap_or_default();
        format!("SELECT {fields} FROM {from}UNNEST(JSON_QUERY_ARRAY({json})) AS cells")
    }

    fn abort_unless_any(&self, rows: &str) -> String {
        format!("SELECT IF(COUNT(*) > 0, 0, ERROR({})) FROM {rows}", self.hidden_marker())
    }

    // A script returns its last statement's rows, so the count waits in a variable for the commit.
    fn make_atomic(&self, script: &mut Script) {
        script.surround(&["BEGIN TRANSACTION"], &["COMMIT TRANSACTION"]);
        if let Some(count) = script.result.and_then(|place| script.statements.get_mut(place)) {
            *count = format!("SET _skippr_result = ({count})");
            script.surround(&["DECLARE _skippr_result STRING"], &[]);
            script.push_query("SELECT _skippr_result".to_owned());
        }
    }

    // The count reads the target and its tombstones once more, which is billed.
    fn counts_for_free(&self) -> bool {
        false
    }

    // A table takes 1,500 load jobs a day, so each should be large.
    fn buffer_bytes(&self) -> Option<usize> {
        Some(96 << 20)
    }

    fn load(&self, table: &str, appends: &mut dyn Iterator<Item = Append>) -> Option<Payload> {
        let (now, mut lines) = (time::to_iso(time::now()), Vec::new());
        for Append { id, shape, changes, json } in appends {
            let row = json!({
                column::ID: id, column::SHAPE: shape, column::CHANGES: changes, column::BYTES: json.len(),
                column::APPENDED_AT: now, column::ROWS: json,
            });
            serde_json::to_writer(&mut lines, &row).ok()?;
            lines.push(b'\n');
        }
        Some(Payload::Load { table: table.to_owned(), lines: lines.into() })
    }

    // A join reads every block of a clustered table. Only a constant lets BigQuery pass over blocks, and not bill them.
    fn among(&self, field: &Field, rows: &[Row], script: &mut Script) -> Option<String> {
        let keys: BTreeSet<_> = rows.iter().filter_map(|row| row[field.slot].as_deref()).collect();
        let bytes: usize = keys.iter().map(|key| key.len()).sum();
        let is_useful =
            field.kind == ColumnType::Text && keys.len() <= MOST_KEYS && bytes <= MOST_KEY_BYTES;
        is_useful.then(|| {
            let position =
                script.attach(Payload::Texts(keys.into_iter().map(String::from).collect()));
            format!("IN UNNEST({})", self.parameter(position))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::target::normalise;

    #[test]
    fn a_double_printed_with_extra_digits_reads_as_it_was_written() {
        let rules = BigQuery { project: "p".into(), dataset: "d".into() }.rules();
        let printed = r#"{"at":[67.17411800000001,1.3085912824000001],"id":9007199254740993}"#;
        assert_eq!(
            normalise(printed.into(), ColumnType::Json, &rules),
            r#"{"at":[67.174118,1.3085912824],"id":9007199254740993}"#
        );
    }
}
