//! Trino, which Athena is built on, reads our tables with Java's Iceberg, runs the views and compacts the files.
//! `make check-trino` starts it and runs these tests.

use serde_json::{Value, json};

use super::readers::{hard_values, normal};
use crate::target::{ColumnType, Field, Row};
use crate::tests::bed::{Bed, on_engine};
use crate::tests::conformance;
use crate::tests::faults::{Fault, inject};
use crate::tests::records::{id, remove, set};

/// Returns the statement's rows, or Trino's error.
async fn run(sql: &str) -> Result<Vec<Vec<Value>>, String> {
    let url = std::env::var("DYNAMERGE_TEST_TRINO").expect("run `make check-trino`");
    let (client, mut rows) = (reqwest::Client::new(), Vec::new());
    let mut request = client.post(format!("{url}/v1/statement")).body(sql.to_owned());
    loop {
        let session = [
            ("User", "test"),
            ("Catalog", "memory"),
            ("Schema", "default"),
            ("Time-Zone", "UTC"),
            ("Client-Capabilities", "PARAMETRIC_DATETIME"),
        ];
        for (name, value) in session {
            request = request.header(format!("X-Trino-{name}"), value);
        }
        let mut reply: Value = request.send().await.unwrap().json().await.unwrap();
        if reply["error"].is_object() {
            return Err(format!("{sql}: {}", reply["error"]));
        }
        rows.extend(serde_json::from_value::<Vec<_>>(reply["data"].take()).unwrap_or_default());
        let Some(next) = reply["nextUri"].as_str() else { return Ok(rows) };
        request = client.get(next);
    }
}

/// Returns these columns of a table or a view, as text.
async fn cells(from: &str, fields: &[Field]) -> Vec<Row> {
    let text = |field: &Field| match (format!("\"{}\"", field.name), field.kind) {
        (name, ColumnType::Binary) => format!("LOWER(TO_HEX({name}))"),
        (name, ColumnType::Timestamp) => format!("CAST(CAST({name} AS TIMESTAMP(6)) AS VARCHAR)"),
        (name, _) => format!("CAST({name} AS VARCHAR)"),
    };
    let texts = Vec::from_iter(fields.iter().map(text)).join(", ");
    serde_json::from_value(json!(run(&format!("SELECT {texts} FROM {from}")).await.unwrap()))
        .unwrap()
}

fn table(bed: &Bed, name: &str) -> String {
    format!("lake.{}.{name}", bed.warehouse.schema().namespace().1)
}

/// Runs what `schema --sql` prints, and reads one of the views.
pub async fn view(bed: &Bed, name: &str, fields: &[Field]) -> Vec<Value> {
    let statements = bed.warehouse.schema().view_statements(&[&bed.target().await]).await.unwrap();
    for statement in statements {
        run(&statement.replace("\"s3tablescatalog/lake\"", "lake")).await.unwrap();
    }
    normal(cells(name, fields).await, fields)
}

macro_rules! on_trino {
    ($($file:ident::$case:ident),*) => {$(
        #[tokio::test]
        #[ignore = "needs Trino"]
        async fn $case() {
            Box::pin(conformance::$file::$case(&Bed::new("trino"))).await;
        }
    )*};
}

on_trino!(
    filters::tables_and_views_take_the_same_tests,
    views::templates_take_keys_apart,
    views::no_character_has_a_meaning_of_its_own,
    views::each_member_is_a_row,
    views::a_view_waits_for_its_attribute,
    views::a_number_in_a_member_gets_its_closest_reading
);

#[tokio::test]
#[ignore = "needs Trino"]
async fn java_reads_the_suites_values() {
    let lake = Bed::new("s3_tables");
    for (name, rows, fields) in Box::pin(hard_values(&lake)).await {
        assert_eq!(normal(cells(&table(&lake, &name), &fields).await, &fields), rows, "{name}");
    }
}

/// Returns a bed whose table has the keys 0 to 99, in five files.
async fn with_small_files() -> Bed {
    let bed = Bed::new("s3_tables");
    let records: Vec<_> = (0..100).map(|key| set(1, &key.to_string(), "old")).collect();
    for part in records.chunks(20) {
        bed.writer().commit(part).await;
    }
    bed
}

async fn compact(bed: &Bed) -> Result<(), String> {
    run(&format!("ALTER TABLE {} EXECUTE optimize", table(bed, &bed.table))).await.map(drop)
}

/// Asserts that Trino and our own reader both find just these keys.
async fn assert_keys(bed: &Bed, keys: impl Iterator<Item = u32>) {
    let expected: Vec<_> = keys.map(|key| json!({"id": key.to_string(), "v": "old"})).collect();
    let query = format!("SELECT id, v FROM {} ORDER BY CAST(id AS INT)", table(bed, &bed.table));
    let rows = run(&query).await.unwrap().into_iter();
    assert_eq!(Vec::from_iter(rows.map(|row| json!({"id": row[0], "v": row[1]}))), expected);
    bed.assert_rows(expected.into()).await;
}

#[tokio::test]
#[ignore = "needs Trino"]
async fn a_delete_that_a_compaction_overtakes_is_made_again() {
    let bed = with_small_files().await;
    let (rival, mut is_first) = (bed.clone(), true);
    let overtaken = inject(&bed.warehouse, move |script| {
        let is_commit = script.statements[0] == format!("UPDATE {}", rival.table);
        if is_commit && std::mem::take(&mut is_first) {
            on_engine(async || compact(&rival).await.unwrap());
        }
        Fault::None
    });
    assert_eq!(bed.writer_on(overtaken, None).commit(&[remove(2, id("0"))]).await.retries, 1);
    assert_eq!(super::figure(&bed.iceberg_table().await, "total-data-files"), 1);
    assert_keys(&bed, 1..100).await;
}

#[tokio::test]
#[ignore = "needs Trino"]
async fn a_compaction_that_deletes_overtake_brings_no_row_back() {
    let bed = with_small_files().await;
    let (writer, deleted) = (bed.writer(), std::cell::Cell::new(0));
    // No file may lose its last row, since a missing file would stop the compaction whatever the labels say.
    let is_deleted = |key: &u32| !key.is_multiple_of(20);
    let deletes = async {
        for key in (0..100).filter(is_deleted) {
            writer.commit(&[remove(2, id(&key.to_string()))]).await;
            deleted.set(key);
        }
    };
    let compactions = async {
        let mut refusals = Vec::new();
        while deleted.get() < 99 {
            refusals.extend(compact(&bed).await.err());
        }
        refusals
    };
    let ((), refusals) = tokio::join!(deletes, compactions);
    assert_keys(&bed, (0..100).step_by(20)).await;
    assert!(refusals.iter().any(|error| error.contains("for replaced data file")), "{refusals:?}");
    compact(&bed).await.unwrap();
    writer.commit(&[remove(3, id("0"))]).await;
    assert_keys(&bed, (20..100).step_by(20)).await;
}
