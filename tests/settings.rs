//! Which configuration is read, and the messages for one that is too large or has no effect.

use serde_json::json;

use crate::support::{Record, Sandbox};

#[test]
fn a_named_configuration_outranks_the_one_in_the_folder() {
    let sandbox = Sandbox::new()
        .configured("exclude = ['note']")
        .with("DYNAMERGE_CONFIG", "[tables.Items]\nexclude = []");
    sandbox.apply(&[Record::put("a", 1).text("note", "stored")]).exits(0);
    assert_eq!(sandbox.query("SELECT note FROM items"), ["stored"]);
}

#[test]
fn a_large_file_is_refused_and_a_long_value_is_not_echoed() {
    let with = |bytes| {
        Sandbox::new().configured(&format!("exclude = '{}'", "x".repeat(bytes))).run(&["status"])
    };
    with(5 << 20).exits(2).logs(&["limit of 1 MB"]);
    assert!(with(500_000).exits(2).logs(&["line 2", "expected a list"]).stderr.len() < 1000);
}

#[test]
fn a_column_that_would_stay_null_or_be_guessed_is_pointed_out() {
    let sandbox = Sandbox::new().configured(
        "[tables.'*'.columns]\n'address.city' = 'text'\ncreated_at = 'date'\nborn = 'date'",
    );
    let address = json!({"M": {"city": {"S": "Oslo"}}});
    let record = Record::put("a", 1)
        .with("address", address)
        .text("createdAt", "2024-01-01")
        .with("born", json!({"N": "20000"}));
    let said = [
        r#""address.city" stays NULL"#,
        r#"is called "createdAt""#,
        r#"give "born" an `encoding`"#,
    ];
    sandbox.apply(&[record]).exits(0).logs(&said);
}

#[test]
fn a_setting_without_effect_is_pointed_out() {
    let table = crate::support::dynamodb::unique_name();
    let sandbox = Sandbox::new().with_clickhouse().configured("inbox = true\nmax_columns = 1500");
    sandbox
        .apply(&[Record::put("a", 1).table(&table)])
        .exits(0)
        .logs(&["`inbox` has no effect", "no effect above 1000"]);
    let encoded = Sandbox::new().configured("columns.a = { type = 'integer', encoding = 'days' }");
    encoded.run(&["status"]).exits(2).logs(&["line 2", "timestamp or date"]);
}

#[test]
fn a_misfit_and_a_views_misspelt_column_are_pointed_out() {
    let sandbox = Sandbox::new()
        .configured("columns.qty = 'integer'\nviews.x = { prefix = {}, columns = ['Email'] }");
    let record = Record::put("a", 1).text("qty", "3").text("email", "x");
    sandbox
        .apply(&[record])
        .exits(0)
        .logs(&[r#""qty" is not of its declared type"#, r#"lacks its column "Email""#]);
}
