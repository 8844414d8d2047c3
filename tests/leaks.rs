//! No item value reaches a log or an error, whatever is wrong with its record.

use serde_json::{Value, json};

use crate::support::{Answer, Record, Sandbox, event, lines};

const TEXT: &str = "hunter2";
const DIGITS: u64 = 4_111_111_111_111_111;

#[track_caller]
fn assert_no_values(output: &str) {
    assert!(!output.contains(TEXT) && !output.contains(&DIGITS.to_string()), "{output}");
}

fn private(sequence: u64) -> Record {
    Record::put(TEXT, sequence).text("password", TEXT)
}

fn bad_records() -> Vec<Record> {
    let values = [
        json!({"N": TEXT}),
        json!({"N": DIGITS}),
        json!({"N": format!("{DIGITS}{DIGITS}{DIGITS}")}),
        json!({"N": format!("{DIGITS}E+400")}),
        json!({"B": format!("{TEXT}!")}),
        json!({"S": DIGITS}),
        json!({"S": [TEXT]}),
        json!({"S": TEXT, "N": "1"}),
        json!({"BOOL": TEXT}),
        json!({"BOOL": format!("x, expected {TEXT}")}),
        json!({"NULL": TEXT}),
        json!({"SS": TEXT}),
        json!({"NS": [TEXT]}),
        json!({"BS": [DIGITS]}),
        json!({"L": TEXT}),
        json!({"L": [TEXT]}),
        json!({"M": TEXT}),
        json!({"M": {TEXT: {"N": TEXT}}}),
        json!({TEXT: TEXT}),
        json!(TEXT),
        json!(DIGITS),
    ];
    let fields: [(&str, Value); 11] = [
        ("/eventName", TEXT.into()),
        ("/eventName", DIGITS.into()),
        ("/eventSourceARN", TEXT.into()),
        ("/userIdentity", TEXT.into()),
        ("/dynamodb", TEXT.into()),
        ("/dynamodb/NewImage", TEXT.into()),
        ("/dynamodb/NewImage", Value::Null),
        ("/dynamodb/ApproximateCreationDateTime", TEXT.into()),
        ("/dynamodb/Keys", TEXT.into()),
        ("/dynamodb/Keys", json!({"id": {"SS": [TEXT]}})),
        ("/dynamodb/Keys", json!({"card": {"N": DIGITS.to_string()}})),
    ];
    let mut records = vec![Record(TEXT.into()), Record(DIGITS.into()), Record(json!([TEXT]))];
    for value in values {
        records.push(private(2).with("field", value.clone()));
        records.push(Record::remove(TEXT, 2).with("field", value));
    }
    records.extend(fields.map(|(pointer, value)| private(2).set(pointer, value)));
    records
}

#[test]
fn the_command_line_never_quotes_a_bad_record() {
    let sandbox = Sandbox::new();
    sandbox.apply(&[private(1)]).exits(0);
    // The batches are small enough for every failure to be listed.
    for records in bad_records().chunks(10) {
        let run = sandbox.run_with_input(&["apply", "-", "--json"], event(records).to_string());
        run.exits(1).counts(0, 0, records.len() as u64);
        assert_eq!(run.stderr.lines().count(), records.len(), "{}", run.stderr);
        assert_no_values(&run.stderr);
    }
}

#[test]
fn the_command_line_never_quotes_a_broken_file() {
    let sandbox = Sandbox::new();
    for content in [
        TEXT.to_owned(),
        DIGITS.to_string(),
        json!(TEXT).to_string(),
        json!({"Records": TEXT}).to_string(),
        json!({"payload": TEXT}).to_string(),
        json!({"payload": {"Records": TEXT}}).to_string(),
        json!({"payload": json!(TEXT).to_string()}).to_string(),
        format!("{{\"dynamodb\": {{\"S\": \"{TEXT}\\x\"}}}}"),
        format!("{{\"dynamodb\": {{\"S\": \"{TEXT}"),
    ] {
        let run = sandbox.run_with_input(&["apply", "-"], content);
        assert_no_values(&run.exits(1).logs(&["line 1"]).stderr);
    }
}

#[test]
fn the_function_never_quotes_a_bad_record_or_event() {
    let sandbox = Sandbox::new();
    let mut function = sandbox.function();
    assert_eq!(function.invoke(event(&[private(1)])), Answer::committed());
    let events = bad_records().into_iter().map(|record| event(&[record]));
    for event in events.chain([json!(TEXT), json!({"Records": TEXT}), json!({"merge": TEXT})]) {
        let answer = function.invoke(&event);
        assert_ne!(answer, Answer::committed(), "{event}");
        assert_no_values(&format!("{answer:?}"));
    }
    assert_no_values(&function.output());
}

#[test]
fn a_value_that_duckdb_quotes_in_its_refusal_stays_out_of_the_logs() {
    let sandbox = Sandbox::new();
    sandbox.apply(&[Record::put("a", 1).text("password", "1")]).exits(0);
    sandbox.database().execute_batch("ALTER TABLE items ALTER password TYPE INTEGER").unwrap();
    let records = [Record::put("b", 2), private(3), Record::put("c", 4)];

    let run = sandbox.run_with_input(&["apply", "-", "--json"], lines(&records));
    assert_no_values(&run.exits(1).counts(2, 0, 1).logs(&["line 2", "refused a value"]).stderr);

    let mut function = sandbox.function();
    assert_eq!(function.invoke(event(&records)), Answer::failed_at("3"));
    assert_no_values(&function.output());
}
