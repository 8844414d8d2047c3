//! Keys, values and names that other tools are known to get wrong.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Map, Value, json};

use crate::base::hash;
use crate::destination::RowSet;
use crate::tests::bed::Bed;
use crate::tests::records::{bare, id, n, put, remove, s, set};

fn tiny(zeros: usize) -> String {
    format!("0.{}1", "0".repeat(zeros))
}

fn rescued(attributes: Value) -> String {
    attributes.to_string()
}

/// Returns `row` as it is stored. If `originals` contain a NUL that the warehouse cannot hold, they are rescued.
fn stored(bed: &Bed, mut row: Value, originals: Value) -> Value {
    if bed.warehouse.capabilities().rules.holds_nul || !originals.to_string().contains("\\u0000") {
        return row;
    }
    for cell in row.as_object_mut().unwrap().values_mut() {
        *cell =
            cell.as_str().unwrap().replace('\0', "\u{fffd}").replace("\\u0000", "\u{fffd}").into();
    }
    row["_skippr_rescued"] = rescued(json!({"_skippr_escaped": s(&originals.to_string())})).into();
    row
}

pub async fn nul_outlasts_a_migration(bed: &Bed) {
    let item =
        json!({"n\0": s("1"), "v": {"L": [s("\0")]}, "_skippr_escaped": s("theirs"), "w": s("x")});
    for section in ["packed = true", "max_columns = 2"] {
        let records = [put(1, id("a\0"), item.clone()), remove(3, id("b\0"))];
        bed.configured(section).commit(&records).await;
        let writer = bed.configured(&format!("{section}\nexclude = ['other']"));
        super::migrate(&writer).await.unwrap();
        assert_eq!(writer.commit(&[bare(2, "b\0")]).await.changed, 0);
        let (target, rows) = bed.stored_rows(RowSet::All).await;
        let mut read = (*target.decoder().item_of(&rows[0])).clone();
        read.remove("id");
        assert_eq!(read.to_dynamodb_json(), item.to_string());
        assert_eq!(target.decoder().key_of(&rows[0]).unwrap().to_json(), id("a\0").to_string());
        bed.clean_up().await;
    }
}

pub async fn number_keys_are_exact(bed: &Bed) {
    let (wide, wider) = (format!("{}8", "9".repeat(37)), "9".repeat(38));
    let keys = ["9007199254740992", "9007199254740993", &wide, &wider, "1E-130", "1E-129", "100"];
    let item = |step, key: &str| put(step, json!({"id": n(key)}), json!({"step": n(step)}));
    let inserts: Vec<_> = (1..).zip(keys).map(|(step, key)| item(step, key)).collect();
    let changes = [
        item(8, "1E+2"),
        remove(9, json!({"id": n(&wide)})),
        remove(10, json!({"id": n("0.1E-128")})),
    ];
    let mut expected = json!([
        {"id": "9007199254740992", "step": "1"},
        {"id": "9007199254740993", "step": "2"},
        {"step": "4", "_skippr_rescued": rescued(json!({"id": n(&wider)}))},
        {"id": "0", "step": "5", "_skippr_rescued": rescued(json!({"id": n(tiny(129))}))},
        {"id": "100", "step": "8"},
    ]);
    if bed.warehouse.capabilities().rules.holds_any_number {
        expected[2] = json!({"id": wider, "step": "4"});
        expected[3] = json!({"id": tiny(129), "step": "5"});
    }
    bed.check(&[&inserts, &changes, &inserts], expected).await;
}

/// Also covers a table whose items have no attribute but their keys.
pub async fn text_keys_are_exact(bed: &Bed) {
    let (longest, other) = ("é".repeat(1024), format!("{}e", "é".repeat(1023)));
    // These keys are as long as DynamoDB allows, and too random to be compressed to fit an index entry.
    let noise =
        |bytes| std::iter::repeat_with(fastrand::alphanumeric).take(bytes).collect::<String>();
    let (widest, widest_sort) = (noise(2048), noise(1024));
    let pairs = [
        ("a1", "2"),
        ("a", "12"),
        ("a", "x"),
        ("A", "x"),
        ("a ", "x"),
        ("a\0", "x"),
        ("a\u{fffd}", "x"),
        (&widest, &widest_sort),
        (&longest, "x"),
        (&other, "x"),
    ];
    let key = |(pk, sk)| json!({"pk": s(pk), "sk": s(sk)});
    let inserts = pairs.map(|pair| put(1, key(pair), json!({})));
    let row = |(pk, sk)| stored(bed, json!({"pk": pk, "sk": sk}), json!({"pk": s(pk)}));
    let expected: Value = pairs.into_iter().filter(|pair| pair.0 != "A").map(row).collect();
    bed.check(&[&inserts[..3], &inserts[3..], &[remove(2, key(("A", "x")))]], expected).await;
}

pub async fn binary_keys_are_exact(bed: &Bed) {
    let key = |bytes: &[u8]| json!({"id": {"B": BASE64_STANDARD.encode(bytes)}});
    let inserts = [&[0][..], &[0, 0], &[0xff, 0xfe], b"\\x41", b"A"]
        .map(|bytes| put(1, key(bytes), json!({})));
    let expected = json!([{"id": "0000"}, {"id": "fffe"}, {"id": "5c783431"}, {"id": "41"}]);
    bed.check(&[&inserts, &[remove(2, key(&[0]))], &inserts], expected).await;
}

pub async fn numbers_keep_their_digits(bed: &Bed) {
    let fits = "-12345678901234567890123456789.123456789";
    let (huge, fine) = (format!("1{}", "0".repeat(50)), "0.12345678951234567890123456789012345678");
    let item = json!({"fits": n(fits), "huge": n(&huge), "fine": n(fine), "tiny": n("1E-130"), "price": n("19.990")});
    let originals = rescued(json!({"fine": n(fine), "huge": n(&huge), "tiny": n(tiny(129))}));
    let row = match bed.warehouse.capabilities().rules.holds_any_number {
        true => {
            json!({"id": "k", "fits": fits, "fine": fine, "huge": huge, "tiny": tiny(129), "price": "19.99"})
        }
        false => {
            json!({"id": "k", "fits": fits, "fine": "0.12345679", "tiny": "0", "price": "19.99", "_skippr_rescued": originals})
        }
    };
    bed.check(&[&[put(1, id("k"), item)]], json!([row])).await;

    // These numbers lie on either side of the widths at which a warehouse may use a faster conversion.
    for text in [
        "999999999.999999999",
        "1000000000.000000001",
        "-9223372036854775808",
        "9223372036854775808",
        "0",
    ] {
        bed.clean_up().await;
        bed.check(&[&[put(1, id("k"), json!({"v": n(text)}))]], json!([{"id": "k", "v": text}]))
            .await;
    }

    // Inside a document, the digits are in the JSON or, where the warehouse would round, rescued.
    bed.writer().commit(&[put(2, id("k"), json!({"doc": {"L": [n(fine), n(&huge)]}}))]).await;
    let row = bed.rows().await.remove(0);
    let is_rescued = row["_skippr_rescued"] == rescued(json!({"doc": {"L": [n(fine), n(&huge)]}}));
    assert!(is_rescued || row["doc"] == format!("[{fine},{huge}]"), "{row}");
}

pub async fn a_value_of_another_type_is_rescued(bed: &Bed) {
    let item =
        json!({"flag": {"BOOL": false}, "name": s("x"), "price": n(1), "late": {"NULL": true}});
    let first = put(1, id("first"), item);
    let drifted = json!({"flag": s("maybe"), "name": n(7), "price": s("free")});
    let second = [
        put(2, id("second"), drifted.clone()),
        put(3, id("third"), json!({"late": {"BOOL": true}})),
    ];
    let expected = json!([
        {"id": "first", "flag": "false", "name": "x", "price": "1"},
        {"id": "second", "name": "7", "_skippr_rescued": rescued(drifted)},
        {"id": "third", "late": "true"},
    ]);
    bed.check(&[&[first], &second], expected).await;
    assert_eq!(bed.totals().await.rescued, 1);
}

pub async fn awkward_text_stays_data(bed: &Bed) {
    let texts = [
        "",
        " ",
        "\\N",
        "a\0b",
        "null",
        "'); DROP TABLE t; --",
        "\"`\\",
        "\\' OR 1=1 /*",
        "$$ ? @P1 $1 {x:String}",
        "line\r\n\tend\\\n",
        "😀\u{2028}",
        "2024-01-01T00:00:00Z",
        "dynamerge_stale_layout",
    ];
    let item = |text: &str| json!({"v": s(text), "doc": {"M": {text: s(text)}}});
    let records = texts.map(|text| put(1, id(&format!("k{text}")), item(text)));
    let expected = texts.map(|text| {
        let (key, doc) = (format!("k{text}"), json!({text: text}).to_string());
        let originals = json!({"doc": item(text)["doc"], "id": s(&key), "v": s(text)});
        stored(bed, json!({"id": key, "v": text, "doc": doc}), originals)
    });
    bed.check(&[&records], expected.into_iter().collect()).await;
}

pub async fn awkward_names_get_their_own_columns(bed: &Bed) {
    let longest = "n".repeat(65_000);
    let names = [
        "ID",
        "userId",
        "a!b",
        "a%b",
        "aws:rep:updatetime",
        "order",
        "select",
        "t",
        "s",
        "f0",
        "2fa",
        "größe",
        "_skippr_order_token",
        "rowid",
        "_part",
        "_TABLE_x",
        "current_date",
        "\"'`];\\ -- ?",
        "a.b\0",
        &longest,
    ];
    let item: Map<_, _> =
        (0..).zip(names).map(|(position, name)| (name.to_owned(), n(position))).collect();
    // The second batch adds its columns with ALTER TABLE, and the third writer reads the claims back from the state.
    bed.writer().commit(&[bare(1, "k")]).await;
    bed.writer().commit(&[put(2, id("k"), item.clone().into())]).await;
    bed.writer().commit(&[put(3, id("k"), item.into())]).await;

    let (layout, row) = (bed.target().await.state.layout, bed.rows().await.remove(0));
    assert_eq!(row.as_object().unwrap().len(), names.len() + 1);
    for (position, name) in names.iter().enumerate() {
        assert_eq!(row[&layout.column(name).unwrap().name], position.to_string());
    }
    let hashed = |stem: &str, name| format!("{stem}_{}", hash::short(name, 8));
    let expected = [
        hashed("id", "ID"),
        "user_id".into(),
        "a_b".into(),
        hashed("a_b", "a%b"),
        "aws_rep_updatetime".into(),
        "order".into(),
    ];
    let columns = names.iter().map(|name| &layout.column(name).unwrap().name);
    assert!(columns.take(expected.len()).eq(&expected));
}

/// `order` is an SQL keyword. On a shared warehouse the name gets a suffix, so only a local one tests it bare.
pub async fn a_table_named_order(bed: &Bed) {
    let suffix = if bed.is_in_process { "" } else { &bed.table };
    for name in [format!("order{suffix}"), format!("x\"'`];--{suffix}")] {
        let bed = bed.for_table(&name);
        bed.check(&[&[bare(1, "k")]], json!([{"id": "k"}])).await;
        bed.drop_target(&bed.target().await).await;
    }
}

pub async fn documents_and_sets(bed: &Bed) {
    let deep = (0..32).fold(n(1), |inner, _| json!({"M": {"k": inner}}));
    let item = |texts: [&str; 2], numbers: [&str; 3]| {
        json!({
            "map": {"M": {}}, "list": {"L": []}, "texts": {"SS": texts}, "numbers": {"NS": numbers}, "blobs": {"BS": ["/w==", "AA=="]},
            "empty": {"B": ""}, "mixed": {"L": [{"NULL": true}, {"BOOL": true}, {"B": "AQI="}, n("1.50")]}, "deep": deep,
        })
    };
    let records = [
        put(1, id("a"), item(["b", "a"], ["10", "9", "-1"])),
        put(2, id("b"), item(["a", "b"], ["-1", "1E1", "9"])),
    ];
    let row = |key| {
        json!({
            "id": key, "map": "{}", "list": "[]", "texts": r#"["a","b"]"#, "numbers": "[-1,9,10]", "blobs": r#"["AA==","/w=="]"#,
            "empty": "", "mixed": r#"[null,true,"AQI=",1.5]"#, "deep": format!("{}1{}", r#"{"k":"#.repeat(32), "}".repeat(32)),
        })
    };
    bed.check(&[&records], json!([row("a"), row("b")])).await;
}

/// Control characters and rescued binaries are the values that grow most when they are encoded.
pub async fn a_largest_item_lands(bed: &Bed) {
    let (text, bytes) = ("\u{1}".repeat(400_000), vec![0xab_u8; 400_000]);
    let blob = json!({"B": BASE64_STANDARD.encode(&bytes)});
    let records = [
        set(1, "text", &text),
        put(2, id("blob"), json!({"b": blob})),
        put(3, id("drift"), json!({"v": blob})),
    ];
    bed.writer().commit(&records).await;
    let expected = json!([
        {"id": "blob", "b": hex::encode(&bytes)},
        {"id": "drift", "v": blob["B"], "_skippr_rescued": rescued(json!({"v": blob}))},
        {"id": "text", "v": text},
    ]);
    // Not `assert_eq`, which would print megabytes.
    assert!(bed.rows().await == crate::tests::bed::sorted(expected.as_array().unwrap().clone()));
}

pub async fn a_largest_batch_lands(bed: &Bed) {
    let text = |step: u32| format!("{step:04}").repeat(750);
    let records: Vec<_> = (0..2000).map(|step| set(step, &step.to_string(), &text(step))).collect();
    assert_eq!(bed.writer().commit(&records).await.changed, 2000);
    let rows = bed.rows().await;
    assert_eq!(rows.len(), 2000);
    assert!(rows.iter().all(|row| row["v"] == text(row["id"].as_str().unwrap().parse().unwrap())));
}

pub async fn thousands_of_attributes_are_kept(bed: &Bed) {
    let attributes = |range: std::ops::Range<u32>| {
        range.map(|number| (format!("a{number:04}"), n(number))).collect::<Map<_, _>>()
    };
    let mut row: Map<_, _> =
        (0..249).map(|number| (format!("a{number:04}"), number.to_string().into())).collect();
    row.insert("id".into(), "k".into());
    row.insert("_skippr_rescued".into(), rescued(attributes(249..3000).into()).into());
    bed.check(&[&[put(1, id("k"), attributes(0..3000).into())]], json!([row])).await;
}

pub async fn rescued_values_and_the_last_load_are_reported(bed: &Bed) {
    let writer = bed.configured("columns = { qty = 'integer', at = 'timestamp' }");
    writer.commit(&[remove(1, id("gone"))]).await;
    let (reads, target) = (bed.warehouse.reads(), bed.target().await);
    let loaded_at = reads.last_loaded_at(&target).await.unwrap().unwrap();
    assert!((crate::base::time::now() - loaded_at).abs() < 3_000_000_000, "{loaded_at}");
    let odd = [
        put(2, id("a"), json!({"qty": s("\0"), "at": s("noon")})),
        put(3, id("b"), json!({"qty": s("few")})),
    ];
    writer.commit(&odd).await;
    assert_eq!(json!(reads.count_rescued(&target).await.unwrap()), json!({"at": 1, "qty": 2}));
    assert!(reads.last_loaded_at(&target).await.unwrap() > Some(loaded_at));
}
