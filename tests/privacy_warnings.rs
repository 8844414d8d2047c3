//! The warnings and errors for a private path that matches nothing, or less than it was meant to.

use serde_json::json;

use crate::support::scripted::Scripted;
use crate::support::{Record, Sandbox, assert_mentions};

#[test]
fn a_near_miss_is_named_once_with_the_spelling_that_would_match() {
    let sandbox = Sandbox::new().configured("exclude = ['ssn', 'address.zip', 'blob.pin']");
    let record = |id| {
        let address = json!({"M": {"Zip": {"S": "hunter2"}}});
        Record::put(id, 1)
            .text("SSN", "hunter2")
            .with("address", address)
            .with("blob", json!({"B": "AP8="}))
    };
    let run = sandbox.apply(&["a", "b"].map(record));
    run.exits(0).logs(&[
        r#"write "SSN" instead of "ssn""#,
        r#"write "address.Zip""#,
        r#"a value of "blob""#,
    ]);
    assert!(run.stderr.lines().count() == 3 && !run.stderr.contains("hunter2"), "{}", run.stderr);
}

#[test]
fn other_names_and_plain_text_raise_no_alarm() {
    let sandbox = Sandbox::new().configured("exclude = ['ssn', 'profile.ssn']");
    let record = Record::put("a", 1)
        .text("ssn", "hunter2")
        .text("ssnVerified", "yes")
        .text("profile", "[new] tall");
    assert_eq!(sandbox.apply(&[record]).exits(0).stderr, "");
    assert_eq!(sandbox.column("Items", "profile"), json!(["[new] tall"]));
}

#[test]
fn a_near_miss_of_a_key_or_of_a_section_is_refused() {
    let record = [Record::put("a", 1).text("ssn", "hunter2")];
    Sandbox::new()
        .configured("exclude = ['ID']")
        .apply(&record)
        .exits(2)
        .logs(&["key attribute \"id\""]);
    let with = |config: &str| {
        Sandbox::new()
            .with("DYNAMERGE_CONFIG", &format!("{config}\nexclude = ['ssn']\n[tables.'*']"))
    };
    for near in ["items", "'item*'", "'arn:aws:dynamodb:us-east-1:123456789012:table/Items'"] {
        with(&format!("[tables.{near}]"))
            .apply(&record)
            .exits(2)
            .logs(&["rename it to [tables.\"Items\"]"]);
    }
    with("[tables.Item]").apply(&record).exits(0).logs(&["[tables.\"Item\"] does not match"]);
    for other in
        ["[tables.Items]\nexclude = []\n[tables.items]", "[tables.Users]", "[tables.Items2]"]
    {
        assert_eq!(with(other).apply(&record).exits(0).stderr, "");
    }
}

#[test]
fn a_private_value_that_is_copied_into_a_key_of_a_loaded_target_is_pointed_out() {
    let sandbox = Sandbox::new().configured("exclude = ['email']");
    sandbox.apply(&[Record::put("first", 1).text("email", "bob@example.org")]).exits(0);
    let run =
        sandbox.apply(&[Record::put("USER#ann@example.org", 2).text("email", "Ann@example.org")]);
    run.exits(0).logs(&[r#"attribute "id" holds the text of the private "email""#]);
    assert!(!run.stderr.contains("example.org"));
}

#[test]
fn doctor_and_a_backfill_name_the_paths_that_match_nothing() {
    let dynamodb = Scripted::start();
    dynamodb.world().put("USER#ann@example.org", "ann@example.org");
    let sandbox = dynamodb.sandbox().configured("exclude = ['note', 'snn']");
    let report = sandbox.run(&["doctor", "Items"]).stdout;
    assert_mentions(
        &report,
        &[r#""snn" matches nothing in a sample of 1"#, r#"such values are in "id""#],
    );
    assert!(
        !report.contains("example.org") && !report.contains(r#""note" matches nothing"#),
        "{report}"
    );
    let sandbox = dynamodb.sandbox().configured("exclude = ['note', 'snn']\npublic = ['id']");
    sandbox.run(&["backfill", "Items"]).exits(0).logs(&[r#""snn" matched nothing"#]);
}

#[test]
fn apply_names_a_path_that_many_items_did_not_match() {
    let records: Vec<_> =
        (0..100).map(|id| Record::put(&id.to_string(), 1).text("email", "x")).collect();
    Sandbox::new()
        .configured("exclude = ['address']")
        .apply(&records)
        .exits(0)
        .logs(&[r#""address" matched nothing"#]);
}

#[test]
fn a_section_that_silently_outranks_private_paths_is_pointed_out() {
    let with = |rest: &str| {
        let config = format!("[tables.'*']\nexclude = ['ssn']\n[tables.Items]\n{rest}");
        Sandbox::new().with("DYNAMERGE_CONFIG", &config).apply(&[Record::put("a", 1)])
    };
    with("columns.n = 'integer'").exits(0).logs(&["without the private paths of [tables.\"*\"]"]);
    assert_eq!(with("exclude = []").stderr, "");
}
