//! Values whose path nearly matches a private path, or that hide one in encoded text, never reach the warehouse.

use std::io::Write;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::tests::bed::{Bed, hashed};
use crate::tests::faults::{recorded, times_sent};
use crate::tests::records::{b, gzipped, id, put, s};

async fn check(bed: &Bed, section: &str, items: &[Value], expected: Value) {
    let (warehouse, scripts) = recorded(&bed.warehouse);
    let record = |(key, item): (usize, &Value)| put(1, id(&key.to_string()), item.clone());
    let records: Vec<_> = items.iter().enumerate().map(record).collect();
    bed.writer_on(warehouse, Some(section)).commit(&records).await;
    assert_eq!(times_sent(&scripts, "SECRET"), 0);
    bed.assert_rows(expected).await;
}

pub async fn near_misses_fail_closed(bed: &Bed) {
    let section = "exclude = ['ssn', 'address.zip', 'tax_id']\nhash = ['email_address', 'phone', 'Phone']\n\
                   columns.vatNumber = { type = 'text', name = 'tax_id' }";
    let item = json!({
        "SSN": s("SECRET"), "emailAddress": s("SECRET"), "vatNumber": s("SECRET"), "Phone": s("SECRET"),
        "Address": {"M": {"Zip": s("SECRET"), "zipped": s("no")}}, "ssnVerified": s("yes"), "_ssn": s("other"),
    });
    let row = json!({"id": "0", "address": r#"{"zipped":"no"}"#, "ssn_verified": "yes", "_ssn": "other", "phone": hashed("SECRET")});
    check(bed, section, &[item], json!([row])).await;
    assert!(bed.target().await.state.layout.column("SSN").is_none());
}

pub async fn documents_in_text_are_searched(bed: &Bed) {
    let cases = [
        (
            s(r#" {"ssn": "SECRET", "pin": "SECRET", "age": 40}"#),
            Some(format!(r#"{{"age":40,"pin":"{}"}}"#, hashed("SECRET"))),
        ),
        (s(r#"[{"SSN": "SECRET"}]"#), Some("[{}]".to_owned())),
        (s(r#""{\"ssn\":\"SECRET\"}""#), Some(r#""{}""#.to_owned())),
        (s(r#"{"ssn": "SECRET", "cut"#), None),
        (s("{'ssn': 'SECRET'}"), None),
        (s("H4sIAAAAAAAASECRET=="), None),
        (json!({"B": "SECRETAA"}), None),
    ];
    let untouched = ["plain text about an ssn", "[draft] hello", r#"{ "age": 40.0 }"#];
    let cases: Vec<_> =
        cases.into_iter().chain(untouched.map(|text| (s(text), Some(text.to_owned())))).collect();
    let items: Vec<_> = cases.iter().map(|(value, _)| json!({"profile": value})).collect();
    let row = |(key, (_, stored)): (usize, &(Value, Option<String>))| match stored {
        Some(text) => json!({"id": key.to_string(), "profile": text}),
        None => json!({"id": key.to_string()}),
    };
    let section = "exclude = ['profile.ssn']\nhash = ['profile.pin']";
    check(bed, section, &items, cases.iter().enumerate().map(row).collect()).await;
}

pub async fn base64_is_decoded_and_not_guessed(bed: &Bed) {
    let text = |bytes: &[u8]| BASE64_STANDARD.encode(bytes);
    let document = "{\n  \"ssn\": \"SECRET\"\n}";
    let hidden = [
        s(&text(document.as_bytes())),
        s(&text(b" \t[{\"ssn\":\"SECRET\"}]")),
        s(&text(&gzipped(document))),
        s(&format!("data:application/json;base64,{}", text(document.as_bytes()))),
        s(&format!("e30.{}.c2lnbg", text(document.as_bytes()))),
        // PynamoDB stores a binary as the bytes of its base64 text.
        b(text(document.as_bytes()).as_bytes()),
        b(text(&gzipped(document)).as_bytes()),
    ];
    let ids = ["eyJ9-order-17", "eyJzzzzz", "H4sI-17", "v1.2.3"];
    let values = hidden.iter().cloned().chain(ids.map(s));
    let items: Vec<_> = values.map(|value| json!({"payload": value})).collect();
    let row = |key: usize| match key.checked_sub(hidden.len()) {
        Some(number) => json!({"id": key.to_string(), "payload": ids[number]}),
        None => json!({"id": key.to_string()}),
    };
    for path in ["payload.ssn", "**.ssn"] {
        check(bed, &format!("exclude = ['{path}']"), &items, (0..items.len()).map(row).collect())
            .await;
        bed.clean_up().await;
    }

    let mut packed = flate2::write::ZlibEncoder::new(Vec::new(), Default::default());
    packed.write_all(br#"{"ssn":"SECRET","age":40}"#).unwrap();
    let item = json!({"payload": b(text(&packed.finish().unwrap()).as_bytes())});
    let section = "exclude = ['payload.ssn']\ncolumns.payload = { type = 'json', encoding = ['base64', 'zlib'] }";
    check(bed, section, &[item], json!([{"id": "0", "payload": r#"{"age":40}"#}])).await;
}
