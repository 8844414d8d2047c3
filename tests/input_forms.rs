//! The same records and items, in every file form and wrapper that is supported.

use serde_json::{Value, json};

use crate::support::dynamodb::item;
use crate::support::values::b;
use crate::support::{Record, Run, Sandbox, event, lines};

fn items() -> [Value; 2] {
    [
        json!({"id": {"S": "a"}, "total": {"N": "19.99"}, "paid": {"BOOL": false}, "tags": {"SS": ["x", "y"]}, "seal": {"B": "AP8="}}),
        // This item's attributes have the same names as the fields of wrappers.
        json!({"id": {"S": "b"}, "Items": {"L": [{"N": "1"}]}, "Item": {"M": {"s": {"S": ""}}}, "eventName": {"NULL": true}}),
    ]
}

fn records() -> [Record; 2] {
    let [a, b] = items();
    [
        Record::put("a", 1).set("/dynamodb/NewImage", a),
        Record::put("b", 2).set("/dynamodb/NewImage", b),
    ]
}

fn values(sandbox: &Sandbox) -> Vec<Value> {
    let mut rows = sandbox.rows("Items");
    rows.iter_mut().for_each(|row| {
        row.as_object_mut().unwrap().retain(|name, _| !name.starts_with("_skippr"))
    });
    rows
}

/// Asserts that every form gives the same rows. Each is read from a folder, under a name with no extension.
#[track_caller]
fn assert_all_alike(command: &[&str], forms: Vec<String>) {
    let reference = Sandbox::new();
    reference.apply(&records()).exits(0);
    for form in forms {
        let sandbox = Sandbox::new().configured("keys = ['id']");
        sandbox.write("in/part", &form);
        let run = sandbox.run(&[command, &["in"]].concat());
        assert!(run.code == Some(0) && run.stderr.is_empty(), "{form}\n{}", run.stderr);
        assert_eq!(values(&sandbox), values(&reference), "{form}");
    }
}

fn each(values: [Value; 2], wrap: impl Fn(Value) -> Value) -> String {
    values.map(|value| format!("{}\n", wrap(value))).concat()
}

fn eventbridge(detail: Value) -> Value {
    json!({"version": "0", "source": "Pipe orders", "detail-type": "Event from aws:dynamodb", "detail": detail})
}

fn sns(message: Value) -> Value {
    json!({"Type": "Notification", "Message": message.to_string()})
}

fn sqs(body: Value) -> Value {
    json!({"Records": [{"messageId": "1", "eventSource": "aws:sqs", "body": body.to_string()}]})
}

/// Returns a typed value as .NET logs it, with every type tag present.
fn padded(value: &Value) -> Value {
    let mut all = json!({"B": null, "BOOL": false, "BS": [], "L": [], "M": {}, "N": null, "NS": [], "NULL": false, "S": null, "SS": []});
    let (tag, own) = value.as_object().unwrap().iter().next().unwrap();
    all[tag] = own.clone();
    ["BOOL", "L", "M"]
        .into_iter()
        .for_each(|flagged| all[format!("Is{flagged}Set")] = (tag == flagged).into());
    all
}

#[test]
fn every_wrapper_and_spelling_of_a_record_gives_the_same_rows() {
    let plain = || records().map(|record| record.0);
    let condensed = |mut record: Value| {
        record["dynamodb"]["eventName"] = record["eventName"].take();
        record["dynamodb"].take()
    };
    let dotnet = |record: Value| {
        let pad = |name: &str| {
            record["dynamodb"][name]
                .as_object()
                .unwrap()
                .iter()
                .map(|(name, value)| (name.clone(), padded(value)))
                .collect::<Value>()
        };
        let change = json!({"Keys": pad("Keys"), "NewImage": pad("NewImage"), "OldImage": {}, "SequenceNumber": "1", "ApproximateCreationDateTime": "2024-01-01T00:00:00Z"});
        json!({"EventName": {"Value": "INSERT"}, "UserIdentity": null, "Dynamodb": change})
    };
    let java = ["Keys", "NewImage", "SequenceNumber", "Approximate", "Records"]
        .into_iter()
        .fold(event(&records()).to_string(), |text, name| text.replace(name, &name.to_lowercase()));
    assert_all_alike(
        &["apply", "--table", "Items"],
        vec![
            each(plain(), eventbridge),
            each(plain(), sns),
            each(plain(), sqs),
            each(plain(), |record| sqs(sns(eventbridge(record)))),
            sqs(event(&records())).to_string(),
            each(
                plain(),
                |record| json!({"Records": [{"EventSource": "aws:sns", "Sns": sns(record)}]}),
            ),
            each(
                plain(),
                |record| json!({"Messages": [{"MessageId": "1", "Body": record.to_string()}]}),
            ),
            each(
                plain(),
                |record| json!({"Records": [{"kinesis": {"data": b(record.to_string().as_bytes())["B"]}}]}),
            ),
            json!({"Records": [{"Sns": {"Message": event(&records()).to_string()}}]}).to_string(),
            json!({"requestContext": {}, "requestPayload": event(&records())}).to_string(),
            each(
                plain(),
                |record| json!({"attemptsMade": 4, "rawData": b(record.to_string().as_bytes())["B"]}),
            ),
            each(plain(), condensed),
            lines(&records()).replace(r#""AP8=""#, r#"{"type":"Buffer","data":[0,255]}"#),
            each(plain(), dotnet),
            java.replace(r#"{"S":"#, r#"{"n":null,"m":null,"nULL":null,"s":"#),
        ],
    );
}

#[test]
fn every_form_of_items_gives_the_same_rows() {
    let [a, b] = items();
    let requests = json!({"Items": items().map(|item| json!({"PutRequest": {"Item": item}}))});
    let keys = json!({"PartitionKey": {"AttributeName": "id", "AttributeType": "S"}});
    let pipeline =
        [("S", "s"), ("N", "n"), ("BOOL", "bOOL"), ("SS", "sS"), ("NULL", "nULLValue"), ("L", "l")]
            .into_iter()
            .fold(each(items(), |item| item), |text, (tag, theirs)| {
                text.replace(&format!("{tag:?}:"), &format!("{theirs:?}:"))
            });
    let ion = "$ion_1_0 {Item:{id:\"a\",total:1999d-2,paid:false,tags:$dynamodb_SS::[\"y\",\"x\"],seal:{{AP8=}}}}\r\n\n\
               $ion_1_0 {Item:{id:\"b\",Items:[1.],Item:{s:\"\"},eventName:null}}\n";
    assert_all_alike(
        &["backfill", "Items", "--from-files"],
        vec![
            each(items(), |item| json!({"Item": item})),
            ion.to_owned(),
            format!("{:#}", json!({"Items": items(), "Count": 2})),
            format!("{}{}", json!({"Items": [a], "LastEvaluatedKey": {"id": a["id"]}}), json!({"Items": [b]})),
            json!({"Responses": {"Items": items()}, "UnprocessedKeys": {}}).to_string(),
            json!({"RequestItems": requests}).to_string(),
            // Here the table's name, `Items`, is also the name of the list in a scan's output.
            requests.to_string(),
            json!({"DataModel": [{"TableName": "Items", "KeyAttributes": keys, "TableData": [a], "TableFacets": [{"TableData": [b]}]}]}).to_string(),
            pipeline,
            json!(items()).to_string(),
        ],
    );
}

fn load(sandbox: &Sandbox, content: impl ToString, flags: &[&str]) -> Run {
    sandbox.write("in.json", content.to_string());
    sandbox.run(&[&["backfill", "Items", "--from-files", "in.json"], flags].concat())
}

fn scan(notes: &[(&str, &str)]) -> Value {
    json!({"Items": notes.iter().map(|(id, note)| json!({"id": {"S": id}, "note": {"S": note}})).collect::<Value>()})
}

#[test]
fn files_never_sweep_and_lose_to_timed_changes_unless_they_are_later() {
    let sandbox = Sandbox::new();
    sandbox
        .apply(&[
            Record::put("a", 1).text("note", "streamed"),
            Record::remove("b", 2),
            Record::put("stray", 3),
        ])
        .exits(0);
    let file = scan(&[("a", "file"), ("b", "file"), ("c", "file")]);
    load(&sandbox, &file, &[])
        .exits(0)
        .prints(&["changed 1, stale 2", "no sweep"])
        .logs(&["--as-of"]);
    // The stream's records have this same second, and may be later within it, so they still win.
    load(&sandbox, &file, &["--as-of", "2023-11-14T22:13:20.9Z"]).exits(0);
    assert_eq!(sandbox.column("Items", "note"), json!(["streamed", "file", null]));
    load(&sandbox, &file, &["--as-of", "2023-11-14T23:13:21+01:00"]).exits(0);
    assert_eq!(sandbox.column("Items", "note"), json!(["file", "file", "file", null]));
    for (time, cause) in [("2023-11-14 22:13", "a zone"), ("2999-01-01T00:00:00Z", "future")] {
        load(&sandbox, &file, &["--as-of", time]).exits(2).logs(&[cause]);
    }
}

#[test]
fn keys_come_from_the_file_or_are_asked_for_and_a_guess_is_said() {
    let sandbox = Sandbox::new();
    load(&sandbox, scan(&[("a", "x")]), &[]).exits(2).logs(&["declare `keys`"]);
    let mut page = scan(&[("a", "x")]);
    page["LastEvaluatedKey"] = json!({"id": {"S": "a"}});
    load(&sandbox, page, &[]).exits(0).logs(&["taken to be [\"id\"]", "more follow"]);
    let keys = json!({"PartitionKey": {"AttributeName": "note"}});
    let model = json!({"DataModel": [{"TableName": "Items", "KeyAttributes": keys, "TableData": scan(&[("b", "y")])["Items"]}]});
    load(&sandbox, &model, &[]).exits(1).logs(&["is keyed by"]);
    load(&Sandbox::new(), &model, &[]).exits(0);
    let halved = Sandbox::new().configured("keys = ['note']");
    load(&halved, scan(&[("a", "same"), ("b", "same")]), &[]).exits(2).logs(&["whole key"]);
    halved.run(&["status"]).logs(&["no targets"]);
}

#[test]
fn a_bad_item_fails_alone_and_other_tables_are_passed_over_aloud() {
    let sandbox = Sandbox::new().configured("keys = ['id']");
    let mixed = json!({"Items": [{"id": {"S": "a"}}, {"other": {"S": "b"}}, {"id": {"N": "1"}}, {"id": "hunter2"}]});
    let run = load(&sandbox, mixed, &[]);
    run.exits(1).prints(&["read 4, changed 1, stale 0, failed 3"]).logs(&[
        "lacks its key",
        "is keyed by",
        "flattened",
    ]);
    assert!(!run.stderr.contains("hunter2"));
    let item = json!([{"id": {"S": "c"}}]);
    load(&sandbox, json!({"Responses": {"Carts": item}}), &[])
        .exits(1)
        .logs(&["\"Carts\"", "none of \"Items\""]);
    load(&sandbox, json!({"Responses": {"Carts": items(), "Items": item}}), &[])
        .exits(0)
        .logs(&["passed over"]);
    load(&sandbox, json!({"Items": [{"DeleteRequest": {"Key": item[0]}}]}), &[])
        .exits(1)
        .logs(&["DeleteRequest"]);
    let misspelt = json!([{"PutReqest": {}}, {"PutRequest": {"Item": {"id": {"S": "d"}}}}]);
    load(&sandbox, json!({"RequestItems": {"Items": misspelt}}), &[])
        .exits(1)
        .prints(&["changed 1, stale 0, failed 1"]);
    assert_eq!(sandbox.column("Items", "id"), json!(["a", "c", "d"]));
}

#[test]
fn what_cannot_be_read_is_named_with_what_to_use() {
    let record = Record::put("a", 1).0;
    let sandbox = Sandbox::new().configured("keys = ['id']");
    let run = |command: &[&str], content: &str| {
        sandbox.write("in/file", content);
        sandbox.run(&[command, &["in/file"]].concat())
    };
    let commands: [&[&str]; 2] = [&["apply"], &["backfill", "Items", "--from-files"]];
    for (content, words) in [
        ("\"id\",\"total\"\r\n\"a\",\"19.99\"\r\n".to_owned(), ["CSV", "aws dynamodb scan"]),
        (r#"{"id": "a", "total": 19.99}"#.to_owned(), ["plain JSON", "aws dynamodb scan"]),
        (r#"[{"id": "a", "total": 19.99}]"#.to_owned(), ["plain JSON", "aws dynamodb scan"]),
        (format!("2026-01-01T00:00:00Z\tabc\tINFO\t{record}"), ["log lines", "take out"]),
        (format!("[INFO] {record}"), ["log lines", "take out"]),
        (format!("```json\n{record:#}\n```"), ["line 1", "not valid JSON"]),
        ("Count: 1\nItems:\n- id:\n    S: a\n".to_owned(), ["YAML", "--output json"]),
        ("PK\u{3}\u{4}\u{14}\0".to_owned(), ["zip archive", "unzip"]),
        (
            "id\u{3}{\"s\":\"a\"}\u{2}total\u{3}{\"n\":\"1\"}\n".to_owned(),
            ["Data Pipeline", "an export"],
        ),
    ] {
        for command in commands {
            run(command, &content).exits(1).logs(&words);
        }
    }
    for content in [
        scan(&[("a", "x")]).to_string(),
        json!({"Item": items()[0]}).to_string(),
        "$ion_1_0 {Item:{id:\"a\"}}".to_owned(),
    ] {
        run(commands[0], &content).exits(1).logs(&["backfill TABLE --from-files"]);
    }
    run(commands[1], &sqs(record).to_string()).exits(1).logs(&["dynamerge apply"]);
    sandbox.run(&["backfill", "Items", "--from-export", "in"]).exits(2).logs(&["--from-files"]);
    sandbox.run(&["status"]).logs(&["no targets"]);
}

#[test]
fn a_value_that_cannot_be_told_from_an_unused_tag_is_refused() {
    let sandbox = Sandbox::new();
    let unsure = Record::put("a", 1).with("v", json!({"S": null, "BOOL": false, "L": [], "M": {}}));
    let twice = Record::put("b", 2).with("v", json!({"s": "x", "BOOL": true}));
    let no_image = Record::put("c", 3).set("/dynamodb/NewImage", json!({}));
    let run = sandbox.apply(&[unsure, twice, no_image]);
    run.exits(1).counts(0, 0, 3).logs(&["cannot be told", "more than one type", "no NewImage"]);
}

#[test]
fn wrappers_have_a_limit_and_a_wrapped_non_record_fails_alone() {
    let sandbox = Sandbox::new();
    let wrapped =
        |depth| (0..depth).fold(Record::put("a", 1).0, |inner, _| eventbridge(inner)).to_string();
    let apply = |text: String| sandbox.run_with_input(&["apply", "-", "--json"], text);
    apply(wrapped(9) + &wrapped(8)).exits(1).counts(1, 0, 1).logs(&["more than 8 wrappers"]);
    apply(sqs(json!("hello")).to_string() + &wrapped(1)).exits(1).counts(0, 1, 1);
}

#[test]
fn files_that_disagree_far_apart_fail() {
    let sandbox = Sandbox::new().configured("keys = ['id']");
    let lines = |ids: std::ops::Range<u32>, note| {
        ids.map(|id| format!("{}\n", item(&id.to_string(), note))).collect::<String>()
    };
    sandbox.write("in/1.json", lines(0..10_001, "monday"));
    for (note, code) in [("monday", 0), ("tuesday", 2)] {
        sandbox.write("in/2.json", lines(0..1, note));
        sandbox.run(&["backfill", "Items", "--from-files", "in"]).exits(code);
    }
}

#[test]
fn a_file_gives_way_to_the_streams_record_of_the_same_change() {
    let sandbox = Sandbox::new().configured("keys = ['id']\nhistory = true");
    load(&sandbox, scan(&[("a", "x")]), &["--as-of", "2023-11-14T22:13:00Z"]).exits(0);
    sandbox.apply(&[Record::put("a", 1).text("note", "x")]).exits(0);
    assert_eq!(
        sandbox.query("SELECT strftime(_skippr_valid_from, '%M:%S') FROM items_history"),
        ["13:20"]
    );
}

#[test]
fn a_bad_line_of_ion_fails_alone_and_several_lines_are_refused_once() {
    let sandbox = Sandbox::new().configured("keys = ['id']");
    let lines = [
        r#"{Item:{id:"\U00110000"}}"#,
        "{Item:{id:$20000000000000000000}}",
        r#"{Item:{id:"cut"#,
        r#"{Item:{id:"\U0001F986"}}"#,
    ];
    load(&sandbox, format!("$ion_1_0 {}", lines.join("\n")), &[])
        .exits(1)
        .logs(&["line 1: ", "line 2: ", "line 3: "]);
    assert_eq!(sandbox.column("Items", "id"), json!(["🦆"]));
    let run = load(&sandbox, "$ion_1_0\n{\n  Item: {\n    id: \"a\"\n  }\n}\n".repeat(3), &[]);
    assert_eq!(
        run.exits(1)
            .logs(&["line 2: this Ion spreads a value over several lines"])
            .stderr
            .matches("line 2")
            .count(),
        1
    );
    assert_eq!(run.stderr.lines().count(), 2, "{}", run.stderr);
}

#[test]
fn a_bad_item_is_reported_at_its_own_line() {
    let items = json!([item("a", "x"), {"id": {"S": "b"}, "price": {"N": "five"}}]);
    let requests: Value = items
        .as_array()
        .unwrap()
        .iter()
        .map(|item| json!({"PutRequest": {"Item": item}}))
        .collect();
    for document in [
        json!({"DataModel": [{"TableName": "Items", "TableData": items, "TableFacets": [{"TableData": [item("c", "x")]}]}]}),
        json!({"Responses": {"Items": items}}),
        json!({"RequestItems": {"Items": requests}}),
    ] {
        let text = format!("{document:#}");
        // The item opens two lines above the value of its key.
        let line = text.lines().position(|line| line.contains(r#""S": "b""#)).unwrap() - 1;
        load(&Sandbox::new().configured("keys = ['id']"), text, &[])
            .exits(1)
            .logs(&[&format!("line {line}: ")]);
    }
}

#[test]
fn a_first_item_with_another_type_of_key_fails_alone() {
    let sandbox = Sandbox::new().configured("keys = ['id']");
    load(&sandbox, json!([{"id": {"N": "1"}}, item("a", "x"), item("b", "x")]), &[]).exits(1);
    assert_eq!(sandbox.column("Items", "id"), json!(["a", "b"]));
}
