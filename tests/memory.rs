//! Wide tables, and records that expand when parsed, in a function with the template's default memory.

use serde_json::json;

use crate::support::{Answer, Record, Sandbox, event};

/// Returns items of a single-table design, each with five of the table's `attributes` attributes.
fn sparse(numbers: std::ops::Range<u64>, attributes: u64) -> Vec<Record> {
    let item = |number: u64| {
        (0..5).fold(Record::put(&number.to_string(), number + 1), |record, step| {
            let name = (number * 7 + step * 53) % attributes;
            let value = if name.is_multiple_of(2) {
                json!({"N": number.to_string()})
            } else {
                json!({"S": format!("v{number}")})
            };
            record.with(&format!("a{name}"), value)
        })
    };
    numbers.map(item).collect()
}

#[test]
fn a_table_at_the_default_width_keeps_loading() {
    let sandbox = Sandbox::new();
    let mut function = sandbox.function();
    for batch in 0..16 {
        let records = sparse(batch * 1000..(batch + 1) * 1000, 249);
        assert_eq!(function.invoke(event(&records)), Answer::committed(), "{}", function.output());
    }
    assert_eq!(sandbox.run(&["status", "--json"]).json()[0]["rows"], 16_000);
}

#[test]
fn a_file_with_duckdbs_own_block_size_loads_too() {
    let sandbox = Sandbox::new().with("AWS_LAMBDA_FUNCTION_MEMORY_SIZE", "512");
    drop(sandbox.database());
    for file in 0..3 {
        sandbox.apply(&sparse(file * 5000..(file + 1) * 5000, 249)).counts(5000, 0, 0);
    }
}

#[test]
fn columns_load_up_to_what_the_memory_holds_and_are_refused_beyond() {
    let sandbox = Sandbox::new().configured("max_columns = 2000");
    let full = |sequence, width| {
        (1..width).fold(Record::put("a", sequence), |record, name| {
            record.with(&format!("a{name}"), json!({"N": "1.5"}))
        })
    };
    let mut function = sandbox.function();
    assert_eq!(function.invoke(event(&[full(1, 768)])), Answer::committed());
    assert_eq!(function.invoke(event(&[full(2, 769)])), Answer::failed_at("2"));
    assert!(function.output().contains("memory holds 768"));
    assert_eq!(function.invoke(event(&[full(3, 2)])), Answer::committed());
}

#[test]
fn declared_columns_are_within_the_warehouses_limit() {
    let columns: String = (0..2000).map(|number| format!("columns.a{number} = 'text'\n")).collect();
    Sandbox::new()
        .configured(&columns)
        .apply(&[Record::put("a", 1)])
        .exits(2)
        .logs(&["2001 columns", "takes 2000"]);
}

#[test]
fn an_item_with_more_values_than_dynamodb_allows_is_refused() {
    let list = json!({"L": vec![json!({"N": "1E+125"}); 300_000]});
    let set = json!({"NS": vec!["1E+125"; 300_000]});
    let records = [
        Record::put("a", 1).with("v", list),
        Record::put("b", 2).with("v", set),
        Record::put("c", 3),
    ];
    Sandbox::new().apply(&records).counts(1, 0, 2).logs(&["attribute \"v\"", "400 KB"]);
}
