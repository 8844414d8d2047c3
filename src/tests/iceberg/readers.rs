//! Readers that we did not write find in our tables what the conformance suite has put there.

use std::process::Command;

use serde_json::{Map, Value, json};

use crate::destination::vendors::iceberg::history::version_fields;
use crate::destination::vendors::iceberg::tables::versions_of;
use crate::target::{ColumnType, Field, Row, Rules, normalise};
use crate::tests::bed::{Bed, sorted};
use crate::tests::conformance::{declared_types, history, migrating, random_deliveries, values};
use crate::tests::records::{id, n, put, remove, s, set, v};

/// Runs `testbed/readers.py`, whose comment describes the job and the answer.
fn ask(bed: &Bed, job: &Value) -> Map<String, Value> {
    let root = env!("CARGO_MANIFEST_DIR");
    std::fs::write(bed.path("job.json"), job.to_string()).unwrap();
    let mut python = Command::new(format!("{root}/.tools/readers/bin/python"));
    python
        .current_dir(root)
        .args(["-m", "testbed.readers"])
        .args([bed.path("lake"), bed.path("job.json")]);
    let output = python.output().expect("run `scripts/tool readers`");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice(&output.stdout).unwrap()
}

pub fn normal(rows: Vec<Row>, fields: &[Field]) -> Vec<Value> {
    let cell = |(cell, field): (Option<_>, &Field)| {
        cell.map(|text| normalise(text, field.kind, &Rules::PLAIN).to_string())
    };
    sorted(rows.into_iter().map(|row| row.into_iter().zip(fields).map(cell).collect()).collect())
}

/// Runs the cases with the hardest values, and returns the name, the rows and the columns of each of their tables.
pub async fn hard_values(lake: &Bed) -> Vec<(String, Vec<Value>, Vec<Field>)> {
    let mut expected = Vec::new();
    macro_rules! run {
        ($($case:path),*) => {$({
            let bed = lake.for_table(&format!("t{}", expected.len()));
            // Each case is boxed in a call of its own, since all of them together would overflow the stack.
            let start = || Box::pin($case(&bed));
            start().await;
            let target = bed.target().await;
            let versions = target.state.policy.history.then(|| (versions_of(&target.name), version_fields(&target)));
            let rows = (target.name.clone(), target.row_fields().into_iter().cloned().collect());
            for (name, fields) in [rows].into_iter().chain(versions) {
                let rows = lake.warehouse.lake().unwrap().cells(&name, &fields, false).await.unwrap();
                expected.push((name, normal(rows, &fields), fields));
            }
        })*};
    }
    // Each case has compared our own reading with its model.
    run!(
        values::number_keys_are_exact,
        values::text_keys_are_exact,
        values::binary_keys_are_exact,
        values::numbers_keep_their_digits,
        values::a_value_of_another_type_is_rescued,
        values::awkward_text_stays_data,
        values::awkward_names_get_their_own_columns,
        values::documents_and_sets,
        values::a_largest_item_lands,
        declared_types::times_are_read_or_rescued,
        declared_types::no_value_is_lost_in_any_type,
        history::a_sweep_ends_a_version,
        migrating::columns_are_renamed_and_retyped,
        random_deliveries::many_deliveries
    );
    expected
}

#[tokio::test]
async fn pyiceberg_duckdb_and_clickhouse_read_the_suites_values() {
    let lake = Bed::new("iceberg");
    let expected = hard_values(&lake).await;
    let column = |field: &Field| json!([field.name, field.kind == ColumnType::Binary]);
    let tables = expected
        .iter()
        .map(|(name, _, fields)| (name.clone(), fields.iter().map(column).collect::<Value>()));
    let answers = ask(&lake, &json!({"tables": Map::from_iter(tables)}));
    assert_eq!(Vec::from_iter(answers.keys()), ["clickhouse", "duckdb", "pyiceberg"]);
    for (reader, tables) in answers {
        for (name, rows, fields) in &expected {
            assert_eq!(
                normal(serde_json::from_value(tables[name].clone()).unwrap(), fields),
                *rows,
                "{reader}: {name}"
            );
        }
    }
}

#[tokio::test]
async fn athenas_views_are_parsed_and_give_their_rows_on_duckdb() {
    let bed = Bed::new("iceberg").for_table("shop");
    let views = "history = true\ndeletes = 'soft'\nunion = 'everything'\n\
        views.orders = { match = { id = \"O'#${order}\" }, where = { v = { not = 'paid' } }, columns = ['v'] }\n\
        views.lines = { each = 'lines', fields = { count = 'integer' } }";
    let lines = json!({"lines": {"L": [{"M": {"count": n(2)}}]}, "v": s("new")});
    let records = [
        put(1, id("O'#1"), lines),
        set(1, "O'#2", "new"),
        set(2, "O'#2", "paid"),
        remove(2, id("O'#3")).old(v("new")),
    ];
    bed.configured(views).commit(&records).await;
    let statements = bed.warehouse.schema().view_statements(&[&bed.target().await]).await.unwrap();
    let queries = [
        "id FROM shop_current",
        "\"order\" FROM shop_orders",
        "\"order\" FROM shop_orders_history",
        "_skippr_table FROM everything",
    ];
    let answers = ask(
        &bed,
        &json!({"views": statements, "queries": queries.map(|query| format!("SELECT {query} ORDER BY 1"))}),
    );
    assert_eq!(answers["parsed"], 6);
    assert_eq!(answers["rows"], json!([["O'#1", "O'#2"], ["1"], ["1", "2"], ["shop", "shop"]]));
}
