//! Input files in the encodings and layouts that people save them in, and damaged ones.

use std::io::Write;

use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::{Compression, write::GzEncoder};
use serde_json::{Value, json};

use crate::support::{Record, Sandbox, event, lines};

const NOTE: &str = "größe 名前 🦆";

fn two_records() -> [Record; 2] {
    [Record::put("a", 1).text("note", NOTE), Record::put("b", 2).text("note", NOTE)]
}

fn gzip(plain: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(plain.as_ref()).unwrap();
    encoder.finish().unwrap()
}

fn utf16(text: &str, bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    format!("\u{feff}{text}").encode_utf16().flat_map(bytes).collect()
}

#[test]
fn however_a_file_was_saved_it_gives_the_same_rows() {
    let [a, b] = two_records().map(|record| event(&[record]));
    let pretty = format!("{:#}\n", event(&two_records()));
    let windows = pretty.replace('\n', "\r\n");
    let sandbox = Sandbox::new();
    for (name, content) in [
        ("bom.json", format!("\u{feff}{pretty}").into_bytes()),
        ("powershell.json", utf16(&windows, u16::to_le_bytes)),
        ("big-endian.json", utf16(&pretty, u16::to_be_bytes)),
        ("crlf.json", windows.clone().into()),
        ("blank-lines.jsonl", format!("\r\n\n{a}\r\n \t\r\n\r\n{b}\n\n").into()),
        ("joined.json", format!("{a}{b:#}").into()),
        ("joined-with-boms.json", format!("\u{feff}{a}\r\n\u{feff}{b}\r\n").into()),
        ("mixed.json", format!("{} {}", a["Records"], b["Records"][0]).into()),
        ("packed.json.gz", gzip(&pretty)),
        ("packed-without-suffix", gzip(&pretty)),
        ("packed-twice-over.gz", [gzip(a.to_string()), gzip(b.to_string())].concat()),
        ("packed-powershell.gz", gzip(utf16(&windows, u16::to_le_bytes))),
        ("unpacked-by-a-browser.json.gz", pretty.clone().into()),
    ] {
        // The file is given through its folder, where one that is not recognised would be skipped.
        sandbox.write(&format!("{name}.d/{name}"), &content);
        let run = sandbox.run(&["apply", &format!("{name}.d"), "--table", name, "--json"]);
        assert_eq!(run.stderr, "", "{name}");
        run.exits(0).counts(2, 0, 0);
        assert_eq!(sandbox.column(name, "note"), json!([NOTE, NOTE]), "{name}");
    }
    let piped = gzip(utf16(&windows, u16::to_le_bytes));
    sandbox.run_with_input(&["apply", "-", "--json"], piped).exits(0).counts(2, 0, 0);
}

#[test]
fn a_byte_order_mark_inside_a_value_is_kept() {
    let sandbox = Sandbox::new();
    sandbox.apply(&[Record::put("a", 1).text("note", "\u{feff}x\u{feff}")]).exits(0);
    assert_eq!(sandbox.column("Items", "note"), json!(["\u{feff}x\u{feff}"]));
}

#[test]
fn stray_files_in_a_folder_are_skipped_aloud_and_hidden_ones_silently() {
    let sandbox = Sandbox::new();
    sandbox.write("in/2023/11/batch.JSON", lines(&two_records()));
    sandbox.write("in/.DS_Store", b"\0\0\0\x01Bud1");
    sandbox.write("in/.git/old.json", lines(&[Record::put("hidden", 3)]));
    let strays: [(&str, &[u8]); 6] = [
        ("README.md", b"# Records\n"),
        ("Thumbs.db", b"\xd0\xcf\x11\xe0\xa1\xb1"),
        ("desktop.ini", b"[.ShellClassInfo]\r\n"),
        ("_SUCCESS", b""),
        ("package.json", br#"{"name": "x"}"#),
        ("names.json", br#"["a", {"b": 1}]"#),
    ];
    strays.iter().for_each(|(name, content)| sandbox.write(&format!("in/{name}"), content));
    let run = sandbox.run(&["apply", "in", "--json"]);
    run.exits(0).counts(2, 0, 0).logs(&strays.map(|(name, _)| name));
    assert_eq!(run.stderr.lines().count(), strays.len(), "{}", run.stderr);
    for named in ["in/package.json", "in/README.md", "in/names.json"] {
        sandbox.run(&["apply", named]).exits(1).logs(&[&format!("{named}: line 1")]);
    }
}

#[test]
fn a_dangling_link_is_reported_and_does_not_hide_the_rest_of_its_folder() {
    let sandbox = Sandbox::new();
    sandbox.write("in/z.json", lines(&two_records()));
    std::os::unix::fs::symlink("gone", sandbox.path("in/latest.json")).unwrap();
    std::os::unix::fs::symlink("an editor's lock", sandbox.path("in/.#z.json")).unwrap();
    let run = sandbox.run(&["apply", "in", "--json"]);
    run.exits(1).counts(2, 0, 0).logs(&["in/latest.json"]);
    assert_eq!(run.stderr.lines().count(), 1, "{}", run.stderr);
}

#[test]
fn a_damaged_file_is_reported_with_its_name_and_line_and_the_rest_is_applied() {
    let whole = lines(&two_records());
    let cut = &whole.as_bytes()[..whole.len() - 20];
    let second_line = |damage: &[u8]| [lines(&two_records()[..1]).as_bytes(), damage].concat();
    let packed = gzip(&whole);
    for (content, place, cause) in [
        (cut.to_vec(), "line 2", "cut short"),
        (gzip(cut), "line 2", "cut short"),
        (packed[..packed.len() - 4].to_vec(), "line 3", "cut short"),
        (second_line(b"{\"eventName\": oops}\n"), "line 2", "expected value"),
        (second_line(b"\r\n\r\n<html>"), "line 4", "not valid JSON"),
        (second_line(b"{\"dynamodb\": \"caf\xe9\"}"), "line 2", "UTF-8"),
        (second_line(b"{\"Records\": [\n{}\n{}]}"), "line 4", "expected `,`"),
    ] {
        let sandbox = Sandbox::new();
        sandbox.write("in/1.json", content);
        sandbox.write("in/2.json", lines(&[Record::put("z", 9)]));
        sandbox.run(&["apply", "in"]).exits(1).logs(&[&format!("in/1.json: {place}: "), cause]);
        assert_eq!(sandbox.query("SELECT min(id) || max(id) FROM items"), ["az"]);
    }
}

#[test]
fn a_bad_record_is_reported_with_the_line_that_it_starts_on() {
    let sandbox = Sandbox::new();
    let (good, bad) = (format!("{:#}", Record::put("a", 1).0), Record::bad("b", 2).0);
    sandbox.write("in.json", format!("{{\"Records\": [\n{good},\n{bad:#}\n]}}"));
    let line = good.lines().count() + 2;
    sandbox.run(&["apply", "in.json"]).exits(1).logs(&[&format!("in.json: line {line}: ")]);
}

#[test]
fn an_empty_input_says_so() {
    let sandbox = Sandbox::new();
    std::fs::create_dir(sandbox.path("folder")).unwrap();
    sandbox.run(&["apply", "folder"]).exits(0).logs(&["folder is empty"]);
    sandbox.run(&["apply", "-"]).exits(0).logs(&["standard input is empty"]);
    for content in ["", " \r\n", "\u{feff}", "[]", r#"{"Records": []}"#] {
        sandbox.write("in.json", content);
        let run = sandbox.run(&["apply", "in.json", "--json"]);
        run.exits(0).counts(0, 0, 0).logs(&["in.json is empty"]);
    }
}

#[test]
fn a_record_beyond_the_size_limit_is_refused_before_its_end() {
    let sandbox = Sandbox::new();
    // A string that runs on for 10 GB.
    let megabyte = gzip("x".repeat(1 << 20));
    sandbox.write("big.gz", [gzip("{\"dynamodb\": \""), megabyte.repeat(10_000)].concat());
    sandbox.run(&["apply", "big.gz"]).exits(1).logs(&["big.gz: line 1", "limit of 16 MB"]);
}

#[test]
fn nesting_is_limited_well_above_what_dynamodb_allows() {
    let nested =
        |depth| (0..depth).fold(json!({"S": "x"}), |inner: Value, _| json!({"L": [inner]}));
    let record = |depth| Record::put("a", depth).with("deep", nested(depth));
    let sandbox = Sandbox::new();
    sandbox.apply(&[record(56), record(57)]).exits(1).counts(1, 0, 1).logs(&["56 levels"]);
    for opening in ["[", "{\"Records\":[", "{\"payload\":", "{\"dynamodb\":"] {
        sandbox.run_with_input(&["apply", "-"], opening.repeat(100_000)).exits(1).logs(&["line 1"]);
    }
}

#[test]
fn a_configuration_saved_on_windows_is_obeyed() {
    let sandbox = Sandbox::new().with("DYNAMERGE_CONFIG", "windows.toml");
    let config = "\u{feff}[tables.Items]\r\ntarget = \"things\"\r\nexclude = [\"note\"]\r\n";
    sandbox.write("windows.toml", config);
    sandbox.apply(&two_records()).exits(0);
    assert_eq!(sandbox.query("SELECT id FROM things ORDER BY 1"), ["a", "b"]);
    assert!(!sandbox.run(&["show", "Items", "--json"]).exits(0).stdout.contains(NOTE));

    sandbox.write("windows.toml", format!("{config}\r\npaked = true\r\n"));
    sandbox.apply(&two_records()).exits(2).logs(&["windows.toml: line 5", "packed"]);
}

#[test]
fn a_skipped_file_that_looks_like_data_fails_the_command() {
    let remove = Record::remove("a", 2).0;
    for (name, content) in [
        ("in/bridge.json", json!({"kind": "change", "content": remove}).to_string()),
        ("in/topic", json!({"text": remove.to_string()}).to_string()),
        ("in/function.log", format!("2026-01-01 INFO {remove}")),
        ("in/pasted.txt", format!("```json\n{remove}\n```")),
        ("in/more.zip", "PK".to_owned()),
        ("in/.hidden.json", remove.to_string()),
        ("in/far-down.txt", format!("{}{remove}", "notes\n".repeat(10_000))),
        ("in/encoded", format!("# notes\n{}", BASE64_STANDARD.encode(gzip(remove.to_string())))),
    ]
    .map(|(name, text)| (name, text.into_bytes()))
    .into_iter()
    .chain([
        ("in/twice.gz", gzip(gzip(remove.to_string()))),
        ("in/unknown.bin", vec![0x28, 0xb5, 0x2f, 0xfd, 0]),
    ]) {
        let sandbox = Sandbox::new();
        sandbox.write("in/first.json", Record::put("a", 1).0.to_string());
        sandbox.write(name, content);
        sandbox.run(&["apply", "in", "--json"]).exits(1).counts(1, 0, 0).logs(&[name]);
    }
}
