//! The errors and warnings for encodings, nested columns, `include` and views that cannot work as they are written.

use serde_json::json;

use crate::support::dynamodb::{LOCAL, Table, item};
use crate::support::values::{b, gzipped, typed};
use crate::support::{Record, Sandbox};

#[test]
fn a_setting_that_can_never_work_is_refused_with_its_cause() {
    for (section, cause) in [
        ("exclude = ['**ssn']", "`**` stands alone"),
        ("include = ['tmp_.*.']", "not a regular expression"),
        ("hash = ['lines[*].card']", "no indexes"),
        ("exclude = ['**.id']", "cannot be excluded"),
        ("columns.a = { type = 'json', encoding = 'gz' }", "did you mean `gzip`"),
        ("columns.a = { type = 'json', encoding = ['gzip', 'base64'] }", "from the outside in"),
        ("columns.a = { type = 'integer', encoding = 'gzip' }", "unless `text` follows"),
        ("columns.a = { type = 'integer', encoding = 'number' }", "must be boolean"),
        ("columns.a = { type = 'text', encoding = 'text' }", "does nothing"),
        ("hash = ['a*']\ncolumns.ab = 'integer'", "must be text"),
        ("columns.a = { from = 'lines[0].sku', type = 'text' }", "`each`"),
        (
            "exclude = ['b.c']\ncolumns.a = { from = 'b.c', type = 'text' }",
            "both `columns` and `exclude`",
        ),
        ("hash = ['a']\ncolumns.a = { from = 'b.c', type = 'text' }", "write \"b.c\""),
        ("views.v = { match = { id = '${a}${b}' } }", "side by side"),
        ("views.v = { match = { id = 'A#${a' } }", "has no `}`"),
        ("views.v = { match = { id = 'A#${}' } }", "not a variable's name"),
        ("views.v = { match = { id = 'A#${id}' } }", "second column id"),
        ("views.v = { were = { a = 1 } }", "did you mean `where`"),
        ("views.v = { fields = { a = 'text' } }", "name the list with `each`"),
        ("hash = ['a']\nviews.v = { where = { a = 'x' } }", "could match nothing"),
        ("packed = true\nviews.v = { where = { a = 'x' } }", "declare it"),
        ("columns.a = 'integer'\nviews.v = { where = { a = 'x' } }", "of type integer"),
        ("columns.a = 'text'\nviews.v = { each = 'a' }", "of type text"),
    ] {
        let sandbox = Sandbox::new().configured(section);
        let run = sandbox.apply(&[Record::put("k", 1)]);
        assert_ne!(run.logs(&[cause]).code, Some(0), "{section}");
        assert_eq!(
            sandbox.run(&["status", "--json", "--config", "[tables.Items]"]).exits(0).stdout,
            "",
            "{section}"
        );
    }
}

#[test]
fn a_setting_that_these_items_leave_without_effect_is_said() {
    let item = typed(
        json!({"type": "order", "doc": "{}", "lines": [{"sku": "PRIVATE"}], "address": {"PRIVATE": {"SSN": 1}}, "at": 1767258060, "owner": "PRIVATE"}),
    );
    let add = |record: Record, (name, value): (&String, &serde_json::Value)| {
        record.with(name, value.clone())
    };
    let records: Vec<_> = (0..100)
        .map(|key| item.as_object().unwrap().iter().fold(Record::put(&key.to_string(), 1), add))
        .collect();
    for (section, warning) in [
        ("include = ['Type']", "spell it \"type\""),
        ("include = ['typo']", "the included path \"typo\" matched nothing"),
        ("include = ['type']\ncolumns.doc = 'text'", "`include` leaves out \"doc\""),
        ("exclude = ['address.*.ssn']", "\"address.*.SSN\" is not stored"),
        ("exclude = ['i*']", "key attribute \"id\" is stored as it is"),
        ("columns.a = { from = 'doc.a', type = 'text' }", "declare it as json"),
        ("columns.a = { from = 'lines.sku', type = 'text' }", "a view with `each`"),
        (
            "columns.a = { from = 'address.town', type = 'text' }",
            "the `from` path \"address.town\" matched nothing",
        ),
        ("columns.doc = { type = 'json', encoding = 'gzip' }", "does not decode"),
        ("views.v = { where = { kind = 'order' } }", "no column holds \"kind\""),
        ("views.v = { where = { Type = 'order' } }", "the attribute is called \"type\""),
        ("views.v = { where = { type = 'Order' } }", "the view v matched nothing"),
        ("views.v = { match = { id = 'USER#{id}' } }", "${name}, matched nothing"),
        ("views.v = { each = 'doc' }", "of type text"),
        ("views.v = { each = 'lines', fields = { Sku = 'text' } }", "a member calls it \"sku\""),
        (
            "views.v = { each = 'lines', fields = { sku = 'integer' } }",
            "check its type in `fields`",
        ),
        (
            "views.v = { each = 'lines', fields = { code = 'text' } }",
            "the field \"code\" of the view v matched nothing",
        ),
        ("columns.at = { type = 'timestamp', encoding = 'milliseconds' }", "as in 1970"),
        ("exclude = ['lines.0.other']", "a number is not an index"),
        ("exclude = ['**.ssn']", "instead of \"**.ssn\""),
    ] {
        let run = Sandbox::new().configured(section).apply(&records);
        assert!(!run.exits(0).logs(&[warning]).stderr.contains("PRIVATE"), "{}", run.stderr);
    }
}

#[test]
fn a_suggestion_does_not_lead_to_another_reading() {
    for (column, meant) in [
        ("type = 'timestamp', encoding = 'ms'", Some("milliseconds")),
        ("type = 'json', encoding = 'GZIP'", Some("gzip")),
        ("type = 'json', encoding = 'json'", Some("text")),
        ("type = 'string'", Some("text")),
        ("type = 'timestamp', encoding = 'iso8601'", None),
    ] {
        let run =
            Sandbox::new().configured(&format!("columns.a = {{ {column} }}")).run(&["status"]);
        let suggested =
            run.exits(2).stderr.split_once("did you mean `").map(|(_, rest)| rest.trim());
        assert_eq!(suggested.map(|rest| rest.trim_end_matches("`?")), meant);
    }
}

#[test]
fn a_migration_to_what_schema_prints_changes_nothing() {
    let sandbox = Sandbox::new().configured("exclude = ['**.ssn']");
    sandbox
        .apply(&[Record::put("a", 1).text("p.ssn", "PRIVATE").text("note", "x")])
        .counts(1, 0, 0);
    assert!(!sandbox.run(&["show", "Items"]).stdout.contains("PRIVATE"));
    sandbox.write("printed.toml", sandbox.run(&["schema", "Items"]).stdout);
    sandbox
        .run(&["migrate", "Items", "--config", "printed.toml"])
        .exits(0)
        .prints(&["already matches"]);
    sandbox.apply(&[Record::put("a", 2)]).counts(1, 0, 0);
}

#[test]
fn a_backfill_names_the_columns_that_no_item_fills() {
    let table = Table::create(LOCAL);
    table.put(item("a", "x"));
    let sandbox = table.sandbox().configured(
        "columns = { note = 'text', totl = 'integer' }\nviews.v.columns = ['note', 'statsu']",
    );
    let run = sandbox.run(&["backfill", &table.name]);
    run.exits(0)
        .logs(&[r#"column for "totl" matched nothing"#, r#"column for "statsu" matched nothing"#]);
    assert!(!run.stderr.contains("note"), "{}", run.stderr);
}

#[test]
fn values_that_expand_are_written_in_parts_or_rescued() {
    let sandbox = Sandbox::new().configured("columns.body = { type = 'text', encoding = 'gzip' }");
    let record = |key: u32, bytes: usize| {
        Record::put(&key.to_string(), 1).with("body", b(&gzipped(&"a".repeat(bytes))))
    };
    let records: Vec<_> =
        (0..9).map(|key| record(key, (2 << 20) + usize::from(key == 0))).collect();
    sandbox.apply(&records).exits(0).counts(9, 0, 0).logs(&["limit of 2 MB"]);
    let facts = "SELECT concat_ws(' ', count(body), count(_skippr_rescued), count(DISTINCT _skippr_loaded_at)) FROM items";
    assert_eq!(sandbox.query(facts), ["8 1 2"]);
}
