//! `include`, and wildcards.

use serde_json::json;

use crate::tests::bed::{Bed, hashed};
use crate::tests::faults::{recorded, times_sent};
use crate::tests::records::{b, gzipped, id, put, s, typed};

pub async fn wildcards_reach_every_depth(bed: &Bed) {
    let contacts = json!({"home": {"phone": "SECRET", "kind": "fixed"}});
    let mut item = typed(json!({
        "ssn": "SECRET", "tmp_a": "SECRET", "TMP_B": "SECRET", "tmpl": "kept", "workEmail": "a@x",
        "deep": [{"x": {"SSN": "SECRET", "ssn": "SECRET", "y": 1}}], "text": r#"{"a":{"ssn":"SECRET"}}"#,
        "contacts": contacts, "people": [{"phone": "SECRET"}],
    }));
    (item["picture"], item["archive"]) = (b(&[0x89, 0x50]), b(&gzipped("SECRET")));
    bed.configured("exclude = ['**.ssn', 'tmp_*', 'contacts.*.phone', 'people.*.phone']\nhash = ['*Email', 'i*']")
        .commit(&[put(1, id("k"), item)])
        .await;
    bed.assert_rows(json!([{
        "id": "k", "tmpl": "kept", "work_email": hashed("a@x"), "deep": r#"[{"x":{"y":1}}]"#, "text": r#"{"a":{}}"#,
        "contacts": r#"{"home":{"kind":"fixed"}}"#, "people": "[{}]", "picture": "8950",
    }]))
    .await;
}

pub async fn only_what_is_included_is_stored(bed: &Bed) {
    let item = typed(json!({
        "status": "open", "Status": "SECRET", "other": "SECRET", "mail": "a@x", "metric_a": 1,
        "address": {"city": "Delft", "street": "SECRET"}, "pay": {"kind": "visa", "card": "SECRET"},
        "lines": [{"note": "SECRET"}, {"sku": "X1", "note": "SECRET"}], "owner": "SECRET",
    }));
    let section = "include = ['status', 'mail', 'metric_*', 'address.city', 'pay', 'lines.sku', 'owner.id']\nexclude = ['pay.card']\nhash = ['mail']";
    bed.configured(section).commit(&[put(1, id("k"), item.clone())]).await;
    bed.writer().commit(&[put(2, id("k"), item.clone())]).await;
    bed.assert_rows(json!([{
        "id": "k", "status": "open", "mail": hashed("a@x"), "metric_a": "1", "address": r#"{"city":"Delft"}"#,
        "pay": r#"{"kind":"visa"}"#, "lines": r#"[null,{"sku":"X1"}]"#,
    }]))
    .await;
    assert_eq!(bed.target().await.state.layout.columns.len(), 6);
    bed.clean_up().await;
    bed.configured("include = []\npacked = true").commit(&[put(1, id("k"), item)]).await;
    bed.assert_rows(json!([{"id": "k", "data": r#"{"id":"k"}"#}])).await;
}

pub async fn no_declared_column_exposes_a_private_path(bed: &Bed) {
    let columns = "[tables.'*'.columns]
        doc = { type = 'json', encoding = 'text' }
        body = { type = 'json', encoding = ['base64', 'gzip'] }
        inner = { from = 'mail.body', type = 'json', encoding = 'gzip' }
        person = { from = 'mail.from', type = 'integer' }
        number = { from = 'doc.pin', type = 'text' }
        pin = { from = 'mail.pin', type = 'text' }";
    let private =
        r#"{"ssn":"SECRET","pin":"PIN7","fine":0.12345678901234567890123456789012345678}"#;
    let wrapped = |text: &str| json!({"S": b(&gzipped(text))["B"]});
    let mail = json!({"M": {"body": b(&gzipped(private)), "from": {"M": {"ssn": s("SECRET")}}, "pin": s("PIN7")}});
    let whole = json!({"doc": s(private), "body": wrapped(private), "mail": mail});
    let broken = json!({"doc": s("{SECRET"), "body": wrapped("SECRET}"), "mail": {"M": {"body": b(b"SECRET")}}});
    let twice = json!({"doc": s(r#"{"a":{"ssn":"SECRET"},"a":1}"#), "body": s("SECRET")});
    let records =
        [put(1, id("whole"), whole), put(1, id("broken"), broken), put(1, id("twice"), twice)];
    for packed in [false, true] {
        let (warehouse, scripts) = recorded(&bed.warehouse);
        let section =
            format!("packed = {packed}\nexclude = ['**.ssn']\nhash = ['**.pin']\n{columns}");
        bed.writer_on(warehouse, Some(&section)).commit(&records).await;
        let originals = [&wrapped(private)["S"], &wrapped("SECRET}")["S"], &b(b"SECRET")["B"]];
        let originals = originals.map(|text| text.as_str().unwrap());
        for secret in originals.into_iter().chain(["SECRET", "\"PIN7"]) {
            assert_eq!(times_sent(&scripts, secret), 0, "{secret}");
        }
        let row = bed.rows().await.into_iter().find(|row| row["id"] == "whole").unwrap();
        for column in ["doc", "body", "inner", "number", "pin"] {
            assert!(row[column].as_str().unwrap().contains(&hashed("PIN7")), "{row}");
        }
        bed.assert_rows_are_of(&records).await;
        bed.clean_up().await;
    }
}

pub async fn a_migration_narrows_and_widens(bed: &Bed) {
    let mut item = typed(json!({"a": "1", "tmp_b": "2", "c": {"ssn": "SECRET", "d": "4"}}));
    item["body"] = b(&gzipped(r#"{"e":5,"ssn":"SECRET"}"#));
    let records = [put(1, id("k"), item)];
    let body = "columns.body = { type = 'json', encoding = 'gzip' }";
    bed.configured(body).commit(&records).await;
    for (section, destroys, needs_backfill) in [
        ("exclude = ['**.ssn', 'tmp_*']", true, false),
        ("exclude = ['**.ssn', 'tmp_*']\ninclude = ['c.d', 'body']", true, false),
        ("exclude = ['**.ssn', 'tmp_*']\ninclude = ['c', 'body']", false, true),
    ] {
        let plan = bed.migrate(&format!("{section}\n{body}")).await;
        let effects = (plan.destroys(), plan.needs_backfill());
        assert_eq!(effects, (destroys, needs_backfill), "{section}");
        bed.assert_rows_are_of(&records).await;
    }
    bed.assert_rows(json!([{"id": "k", "c": r#"{"d":"4"}"#, "body": r#"{"e":5}"#}])).await;
    assert_eq!(bed.target().await.state.layout.columns.len(), 2);
}
