//! Fuzzes the parsers with mutations of valid input. Set `PROPTEST_CASES=1000000` to try more cases.

use std::sync::Arc;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::bed::batch_of;
use crate::aws::{Object, Secret};
use crate::config::{Config, ProjectFile};
use crate::destination::{Access, Address};
use crate::item::{Item, KeyType, Number, explain};
use crate::pipeline::SourceTable;
use crate::source::forms::Found;
use crate::source::inbox::{Label, Queue, S3Inbox};
use crate::source::stored_batch::{StoredBatch, compress};
use crate::source::stream::event;
use crate::source::stream::event::Event;
use crate::source::{RecordReader, documents, ion};
use crate::target::{HashKey, Layout, Policy, Rules, State, Target, names};

const EVENT: &str = include_str!("../../events/07-every-type.json");

const CONFIG: &str = r#"[tables."Orders-*"]
target = "orders"
keys = ["id"]
exclude = ["a.b"]
hash = ["email"]
deletes = "soft"
where = { a = { not = ["x", 1.5] }, "b.c" = { at_least = 1, below = 9 }, d = { prefix = "p" }, e = { exists = true }, f = { contains = ["p", "q"] } }
hash_parts = { id = ["U#${name}", "U#${name}#O#${*}"] }
[tables."Orders-*".columns]
price = "decimal(10,2)"
at = { type = "timestamp", name = "created" }
[tables.App.views]
users = { prefix = { id = "U#" }, columns = ["email"] }
"#;

const URLS: [&str; 7] = [
    "duckdb:a.duckdb?schema=s",
    "md:db?schema=s",
    "clickhouse://u@host:8443/db",
    "snowflake://u@org-account/db/s?warehouse=w&endpoint=http://127.0.0.1:1",
    "bigquery://project/data?location=EU&maximum_bytes_billed=1",
    "synapse://u@host:1433/db?schema=s",
    "postgres://u@[::1]:5432/db?schema=s&sslmode=require",
];

/// Generates `valid` with a few spans replaced by syntax characters, arbitrary characters or long numbers.
fn mutations_of(valid: &'static str) -> impl Strategy<Value = String> {
    let replacement =
        prop_oneof![r#"[\[\]{}"\\:,=?&%@/#.eE+\-0-9 \n]{0,4}"#, "(?s).{0,3}", "[0-9]{10,45}"];
    let edit = (any::<prop::sample::Index>(), 0..6_usize, replacement);
    prop::collection::vec(edit, 1..4).prop_map(move |edits| {
        let mut letters: Vec<char> = valid.chars().collect();
        for (index, length, text) in edits {
            let start = index.index(letters.len() + 1);
            letters.splice(start..(start + length).min(letters.len()), text.chars());
        }
        letters.into_iter().collect()
    })
}

const ION: &str =
    r#"$ion_1_0 {Item:{id:"a",'b c':[1.5d3,null,{d:{{AP8=}}}],e:$dynamodb_NS::[2.]}}"#;

const FORMS: [&str; 6] = [
    r#"{"Records":[{"messageId":"1","body":"{\"Type\":\"Notification\",\"Message\":\"{\\\"eventName\\\":1}\"}"}]}"#,
    r#"{"source":"x","detail":{"EventName":{"Value":"INSERT"},"Keys":{"id":{"s":"a","L":[],"B":null}},"newImage":{"b":{"B":{"type":"Buffer","data":[0,255]}}},"SequenceNumber":"1"}}"#,
    r#"{"tableName":"T","eventName":"REMOVE","dynamodb":{"ApproximateCreationDateTime":1750000000000001,"Keys":{"id":{"B":"QWY0PQ=="}}}}{"Records":[{"kinesis":{"data":"e30="}}]}"#,
    r#"{"Items":[{"id":{"S":"a"}}],"LastEvaluatedKey":{"id":{"S":"a"}}} {"Responses":{"T":[{"id":{"N":"1"}}]}}"#,
    r#"{"T":[{"PutRequest":{"Item":{"id":{"S":"a"}}}},{"DeleteRequest":{}}]} {"id":{"s":"a"},"Items":{"nS":["1"]}}"#,
    r#"{"DataModel":[{"TableName":"T","KeyAttributes":{"PartitionKey":{"AttributeName":"id"}},"TableData":[{"id":{"S":"a"}}]}]}"#,
];

/// Returns a configuration with a fixed seed, so that every run tries the same cases unless `PROPTEST_RNG_SEED` is set.
pub fn seeded() -> ProptestConfig {
    let config = ProptestConfig { failure_persistence: None, ..ProptestConfig::default() };
    match config.rng_seed {
        RngSeed::Random => ProptestConfig { rng_seed: RngSeed::Fixed(1), ..config },
        _ => config,
    }
}

proptest! {
    #![proptest_config(seeded())]
    #[test]
    fn any_form_is_read_or_refused_without_its_values(text in prop::sample::select(&FORMS[..]).prop_flat_map(mutations_of)) {
        let (text, mut errors) = (text.replace(r#""a""#, r#""hunter2""#), Vec::new());
        let outcome = documents::read(text.as_bytes(), &mut |found, _| {
            errors.extend(match found {
                Found::Record(json) => RecordReader::new(Some("T")).read(json).err().map(|error| error.to_string()),
                Found::Item(listed) => serde_json::from_str::<Item>(listed.json).err().map(|error| explain(&error)),
                Found::Fault(error) => Some(error.to_string()),
                _ => None,
            });
            true
        });
        errors.extend(outcome.err().map(|error| error.to_string()));
        // Errors do quote attribute names, and a mutation can turn a value into a name.
        prop_assert!(errors.iter().all(|error| !error.replace("attribute \"hunter2", "").contains("hunter2")), "{errors:?}");
    }

    #[test]
    fn ion_is_refused_or_becomes_json(line in mutations_of(ION)) {
        if let Ok(json) = ion::to_json(&line) {
            prop_assert!(serde_json::from_str::<serde_json::Value>(&json).is_ok(), "{json}");
        }
    }

    #[test]
    fn an_event_is_refused_or_survives_a_round_trip(json in mutations_of(EVENT)) {
        let Ok(Event::Records(records, _)) = event::read(&json) else { return Ok(()) };
        event::identifier(&json, 0);
        for change in records.iter().flatten() {
            let (wanted, policy) = (SourceTable::of(change), Policy::default());
            let layout = Layout::new(&wanted.keys, &policy, &Rules::PLAIN).unwrap();
            let target = Target::new("t", State::new(wanted.source, policy, layout), &Rules::PLAIN);
            let batch = batch_of(&target, &[change]);
            let (key, item) = (target.decoder().key_of(&batch.rows()[0]), target.decoder().item_of(&batch.rows()[0]));
            prop_assert_eq!(key.as_ref(), Some(&change.key));
            prop_assert_eq!(target.decoder().content(&target.encoder().encode_content(&change.key, Some(&item), &mut Default::default())), target.decoder().content(&batch.rows()[0]));
        }
    }

    #[test]
    fn a_stored_batch_keeps_the_records_that_are_chosen(json in mutations_of(EVENT), is_compressed: bool) {
        let object = if is_compressed { compress(&json).unwrap() } else { json.into_bytes() };
        let records = StoredBatch::read(&object).records;
        for (position, change) in records.iter().enumerate().filter_map(|(position, record)| Some((position, record.as_ref().ok()?))) {
            let again = StoredBatch::read(StoredBatch::select(&object, &[position]).unwrap().as_bytes()).records;
            prop_assert_eq!(Vec::from_iter(again.iter().flatten()), [change]);
        }
    }

    #[test]
    fn a_label_is_refused_or_names_the_same_object(name in mutations_of("01700000000000000-12-3456-owner-function-id.json.zst")) {
        let (inbox, label_of) = (S3Inbox::parse(&Default::default(), "s3://b/p").unwrap(), |key| Label::of(&Object { key, bytes: 0, written_at: 0 }));
        let Some(label) = label_of(name) else { return Ok(()) };
        prop_assert_eq!(label_of(inbox.key("T", Queue::Waiting, &label)), Some(label));
    }

    #[test]
    fn a_number_keeps_its_value(text in prop_oneof![r"[+-]?[0-9]{0,40}(\.[0-9]{0,40})?([eE][+-]?[0-9]{1,3})?".boxed(), mutations_of("-12.50E+7").boxed()]) {
        let Some(number) = Number::parse(&text) else { return Ok(()) };
        prop_assert_eq!(number.as_str().parse::<f64>().unwrap(), text.parse::<f64>().unwrap());
        for spelling in [number.as_str(), &number.to_short_text()] {
            prop_assert_eq!(Number::parse(spelling), Some(number.clone()));
        }
        prop_assert!(number.rounded(38, 9).is_none_or(|near| near.fraction_digits() <= 9 && near.integer_digits() <= 29));
    }

    /// A number with an exponent skips the parser's fast path, so this compares the two paths.
    #[test]
    fn a_zero_exponent_changes_nothing(text in "[-+]{0,2}[0-2]{0,40}[.]{0,2}[0-2]{0,3}") {
        prop_assert_eq!(Number::parse(&text), Number::parse(&format!("{text}E0")));
    }

    #[test]
    fn a_wrong_url_is_a_usage_error(url in prop::sample::select(&URLS[..]).prop_flat_map(mutations_of)) {
        let secret = Arc::new(Secret::given("DYNAMERGE_SECRET", None));
        let outcome = Address::parse(&url).and_then(|destination| destination.connect(secret, Access::Read));
        prop_assert!(outcome.err().is_none_or(|error| error.is_usage()));
    }

    #[test]
    fn a_wrong_configuration_names_its_line(text in mutations_of(CONFIG)) {
        match parse_config(&text) {
            Err(error) => prop_assert!(error.is_usage() && error.to_string().starts_with("line ")),
            Ok(config) => {
                let layout = config.section("Orders-1").and_then(|section| Layout::new(&[("id".into(), KeyType::S)], &section.policy, &Rules::PLAIN));
                prop_assert!(layout.err().is_none_or(|error| error.is_usage()));
            }
        }
    }

    #[test]
    fn hashing_parts_never_makes_two_keys_one(a in "[UO#x]{0,7}", b in "[UO#x]{0,7}") {
        let config = parse_config("[tables.A]\nhash_parts.k = ['U#${a}', 'U#${a}#O${*}', '${*}#x${b}', 'O${a}#']").unwrap();
        let (parts, key) = (&config.section("A").unwrap().policy.hash_parts["k"], HashKey::new("k"));
        let stored = |text: &String| parts.apply(text, &key, |_| {}).unwrap_or(text.clone());
        prop_assert_eq!(stored(&a) == stored(&b), a == b);
    }

    #[test]
    fn any_name_gets_a_legal_column(attribute in "(?s).{0,40}") {
        let name = names::column(&attribute, 30, &Rules::PLAIN, |name| name == names::fold(&attribute) && attribute.len() % 2 == 0);
        prop_assert!(name.len() <= 30 && name.chars().all(|letter| letter == '_' || letter.is_alphanumeric()), "{name}");
        prop_assert_eq!(names::fold(&name), name);
    }
}

#[test]
fn configuration_errors_say_where_and_what() {
    for (text, expected) in [
        ("[tables.A]\n\nexlude = []", "line 3: unknown key `exlude`"),
        ("[tables.A]\nexlude = []", "did you mean `exclude`?"),
        ("[table.A]", "did you mean `tables`?"),
        ("[tables.A]\ndeletes = 'sof'", "did you mean `soft`?"),
        ("[tables.A.columns]\nat = 'timestamps'", "line 2: unknown type `timestamps`"),
        ("[tables.A.columns]\nat = { type = 'date', nam = 'x' }", "did you mean `name`?"),
        (
            "[tables.A]\nkeys = ['id']\nexclude = ['id']",
            "line 3: key attribute \"id\" cannot be excluded",
        ),
        (
            "[tables.A]\n\nwhere = { a = { like = 'x' } }",
            "line 3: `like` is not a test: a test is a value",
        ),
        ("[tables.A.where]\na = 1\nb.c = 2", "line 3: `c` is not a test"),
        (
            "[tables.A]\nwhere = { a = { contains = ['x', ''] } }",
            "line 2: `contains` takes a string",
        ),
        ("[tables.A]\nwhere = { a = { not = 1, prefix = 'x' } }", "line 2: a path takes one test"),
        ("[tables.A]\nwhere = { a = [] }", "line 2: no value can match an empty list"),
        ("[tables.A]\nwhere = { a = { at_least = 2026-01-01 } }", "line 2: DynamoDB has no dates"),
        (
            "[tables.A]\nwhere = { a = { at_least = 2, below = 1 } }",
            "line 2: nothing is in this range",
        ),
        ("[tables.A]\nwhere = { 'a.*' = 1 }", "line 2: a path of `where` names one value"),
        ("[tables.A]\nwhere = \"a = 1\"", "line 2: `where` takes a table of tests"),
        (
            "[tables.A.views.v]\nwhere = { a = { exists = 'yes' } }",
            "line 2: `exists` takes true or false",
        ),
        (
            "[tables.A.hash_parts]\nk = ['U#${a}', 'U#${*}']",
            "line 2: the templates \"U#${*}\" and \"U#${a}\" fit the same",
        ),
        ("[tables.A.hash_parts]\nk = 'U#{email}'", "line 2: this hashes nothing"),
        ("[tables.A.hash_parts]\nk = '${a}0${b}'", "line 2: \"0\" could occur in the hash"),
        ("[tables.A]\nhash = ['k']\nhash_parts.k = 'U#${a}'", "line 3: \"k\" is in both"),
        (
            "[tables.A]\nhash_parts.k = 'U#${a}'\nviews.v.where.k = { not = 'U#ann' }",
            "line 3: the view tests a part",
        ),
        ("[tables.A]\nhistory = 'all'", "line 2: `history` takes true or false"),
        ("[tables.A]\nhash = ['a']\nexclude = ['a']", "in both `exclude` and `hash`"),
        ("[tables.A]\nexclude = ['cards[12].number']", "line 2: paths have no indexes"),
        ("[tables.A]\nexclude = ['cards[-1]']", "no indexes"),
        ("[tables.A]\nexclude = ['cards[i].number']", "no indexes"),
        ("[tables.A]\nhash = ['$.email']", "no `$`"),
        ("[tables.A]\ntarget = 'My Table'", "line 2: `target` is not a table name"),
    ] {
        let message = parse_config(text).unwrap_err().to_string();
        assert!(message.contains(expected), "{message}");
    }
}

#[test]
fn the_most_specific_section_wins() {
    let text =
        "[tables.'*']\n[tables.'Orders-*']\ntarget = 'a'\n[tables.Orders-Prod]\ntarget = 'b'";
    let config = parse_config(text).unwrap();
    let targets = ["Users", "Orders-Dev", "Orders-Prod"]
        .map(|table| config.section(table).unwrap().target.as_deref());
    assert_eq!(targets, [None, Some("a"), Some("b")]);
    assert!(parse_config("[tables.Orders]").unwrap().section("Users").unwrap_err().is_usage());
}

fn parse_config(text: &str) -> crate::base::error::Result<Config> {
    let no_section = || crate::base::error::Error::usage("line 1: the file has no section");
    ProjectFile::parse(text)?.config.ok_or_else(no_section)
}
