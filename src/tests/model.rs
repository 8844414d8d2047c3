//! Random sequences of changes, and the table that each must produce. The model shares no code with the product.

use std::collections::BTreeMap;

use fastrand::Rng;
use serde_json::{Value, json};

use super::bed::sorted;
use super::records::{Record, START, n, put, remove, s};

/// Which deleted items keep their rows.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kept {
    None,
    Expired,
    All,
}

pub struct History {
    pub records: Vec<Record>,
    pub table: Vec<Value>,
}

/// Returns `length` random records and their table. `hidden` is an attribute that the configuration excludes.
pub fn history(random: &mut Rng, length: u32, kept: Kept, hidden: Option<&str>) -> History {
    let (mut records, mut time) = (Vec::new(), START);
    let (mut items, mut rows) = (BTreeMap::new(), BTreeMap::new());
    for step in 1..=length {
        time += i64::from(random.u8(..4) == 0);
        let key = (["a", "A", "a "][random.usize(..3)], random.u8(..3));
        let keys = json!({"pk": s(key.0), "sk": n(key.1)});
        let record = match items.remove(&key).filter(|_| random.u8(..3) == 0) {
            Some(old) => {
                let (record, expired) = (remove(step, keys).old(old), random.bool());
                let is_kept = kept == Kept::All || (kept == Kept::Expired && expired);
                let row: Option<Value> = rows.remove(&key);
                if let Some(mut row) = row.filter(|_| is_kept) {
                    row["_skippr_deleted"] = "true".into();
                    if expired {
                        row["_skippr_expired"] = "true".into();
                    }
                    rows.insert(key, row);
                }
                if expired { record.by_ttl() } else { record }
            }
            None => {
                let (mut item, mut row) =
                    (json!({}), json!({"pk": key.0, "sk": key.1.to_string()}));
                for name in ["n0", "n1", "s0", "s1"].into_iter().filter(|_| random.bool()) {
                    item[name] = if name.starts_with('n') { n(step) } else { s(&step.to_string()) };
                    if hidden != Some(name) {
                        row[name] = step.to_string().into();
                    }
                }
                items.insert(key, item.clone());
                rows.insert(key, row);
                put(step, keys, item)
            }
        };
        // Sequence numbers gain a digit along the way.
        records
            .push(record.at(time).sequence(&(10_u128.pow(21) - 20 + u128::from(step)).to_string()));
    }
    History { records, table: sorted(rows.into_values().collect()) }
}

/// Returns the records with some repeated, shuffled and cut into batches.
pub fn deliveries(random: &mut Rng, records: &[Record]) -> Vec<Vec<Record>> {
    let mut pending = records.to_vec();
    pending.extend(records.iter().filter(|_| random.u8(..3) == 0).cloned());
    random.shuffle(&mut pending);
    let mut batches = Vec::new();
    while !pending.is_empty() {
        batches.push(pending.split_off(pending.len().saturating_sub(random.usize(1..12))));
    }
    batches
}
