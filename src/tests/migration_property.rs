//! A migration changes no cell that its plan does not name, whatever the policy.

use fastrand::Rng;
use serde_json::{Value, json};

use super::bed::Bed;
use super::records::{b, gzipped, id, n, put, remove, s};

/// The pairs of a setting and a path from which random policies are drawn.
const RULES: [(&str, &str); 12] = [
    ("include", "address.city"),
    ("include", "lines.sku"),
    ("include", "text"),
    ("include", "blob"),
    ("hash", "address"),
    ("hash", "lines.sku"),
    ("hash", "text.pin"),
    ("hash", "**.email"),
    ("exclude", "address.zip"),
    ("exclude", "**.ssn"),
    ("exclude", "blob.ssn"),
    ("exclude", "lines.note"),
];

/// Settings that each make `migrate` copy the table, and that affect only the column `other`.
const CHANGES: [&str; 3] = [
    "columns.other = { type = 'text', name = 'another' }",
    "columns.other = 'json'",
    "columns.other = 'integer'",
];

fn policy(random: &mut Rng) -> String {
    let line = |setting: &str| {
        let chosen = RULES.iter().filter(|(own, _)| *own == setting && random.u8(..3) == 0);
        let mut paths: Vec<_> = chosen.map(|(_, path)| *path).collect();
        if setting == "include" && !paths.is_empty() {
            paths.push("other");
        }
        if paths.is_empty() { String::new() } else { format!("{setting} = {paths:?}\n") }
    };
    ["include", "hash", "exclude"].map(line).concat()
}

fn value(random: &mut Rng, depth: u8) -> Value {
    let names = ["city", "zip", "sku", "note", "pin", "email", "ssn"];
    match random.u8(..if depth == 0 { 6 } else { 12 }) {
        0 => s(["plain", "eyJ9", "AP8=", ""][random.usize(..4)]),
        1 => n(["1", "1E-20", "12345678901234567890123456789012345678"][random.usize(..3)]),
        2 => s(r#"{"pin": "1", "ssn": "2", "city": "x"}"#),
        3 => b(&gzipped(r#"{"ssn":"1"}"#)),
        4 => b(&[0, 255]),
        5 => json!({"SS": ["a", "b"]}),
        6 | 7 => json!({"L": [value(random, depth - 1), value(random, depth - 1)]}),
        _ => {
            json!({"M": names.map(|name| (name.to_owned(), value(random, depth - 1))).into_iter().collect::<Value>()})
        }
    }
}

/// Returns the rows and the history's versions, without the column that `CHANGES` affect.
async fn cells(bed: &Bed) -> (Vec<Value>, Value) {
    let mut rows = bed.rows().await;
    for row in rows.iter_mut().filter_map(Value::as_object_mut) {
        row.retain(|name, _| !name.ends_with("other"));
    }
    let target = bed.target().await;
    let kept = target.data_fields().iter().filter(|field| !field.name.ends_with("other"));
    let fields = kept.chain([target.rescued()]);
    let columns: Vec<_> =
        fields.map(|field| (field.name.clone(), field.kind.to_string())).collect();
    let mut columns: Vec<_> =
        columns.iter().map(|(name, kind)| (name.as_str(), kind.as_str())).collect();
    columns.sort_unstable();
    (rows, bed.view("history", &columns).await)
}

#[tokio::test]
async fn a_copy_leaves_every_other_cell_as_it_was() {
    for seed in super::seeds().unwrap_or(0..24) {
        let (bed, random) = (Bed::new("duckdb"), &mut Rng::with_seed(seed));
        // The values are drawn from a few, so one may look like a copy of another.
        let public = "public = ['address', 'lines', 'text', 'blob']";
        let section = format!("{}{public}\nhistory = true\ndeletes = 'soft'\n", policy(random));
        let mut record = |step: u32| {
            let item = ["address", "lines", "text", "blob"]
                .map(|name| (name.to_owned(), value(random, 2)));
            let (key, item) = (id(&(step % 5).to_string()), item.into_iter().collect());
            if step == 12 { remove(step, key).old(item) } else { put(step, key, item) }
        };
        let records: Vec<_> = (1..=12).map(&mut record).collect();
        bed.configured(&format!("{section}columns.other = 'text'")).commit(&records).await;
        let before = cells(&bed).await;
        let plan = bed.migrate(&format!("{section}{}", CHANGES[seed as usize % 3])).await;
        assert!(plan.rewrites());
        assert_eq!(cells(&bed).await, before, "seed {seed}: {section}");
    }
}
