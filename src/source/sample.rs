//! Samples a table so that no kind of item is missed.
//!
//! A Scan starts at the head of a partition, where the items are all of the kind that sorts first. So a small table is
//! read whole. In a large one, the sample skips from one prefix of the sort key to the next, and reads each long
//! partition from its end too.

use std::collections::HashMap;

use super::table::{Page, Position, TableReader};
use crate::base::error::Result;
use crate::item::{Item, Key, KeyType, Number, Value};

/// A table is read whole if it has at most this many times the items that are asked for, and this many bytes.
pub const WHOLE_TIMES: usize = 20;
pub const WHOLE_BYTES: usize = 16 << 20;
/// The read capacity must allow for that within this many seconds.
const WHOLE_SECONDS: f64 = 60.0;
const UNIT_BYTES: f64 = 4096.0;

const ITEMS_PER_SEGMENT: usize = 50;
const MOST_SEGMENTS: usize = 256;
/// How many items of one prefix are read before the rest are skipped.
const RUN: usize = 10;
/// A partition with more prefixes than this has ids in their place.
const MOST_SKIPS: usize = 40;
const MOST_BYTES: usize = 256 << 20;

#[derive(Default)]
struct Sample {
    items: HashMap<Key, Item>,
    bytes: usize,
    /// Set once a Query has failed, so that the warning is given once.
    reads_no_ends: bool,
}

impl TableReader<'_> {
    /// Returns about `count` items from all over the table, or all of a small table, sorted by their keys' text.
    pub async fn sample(&self, count: usize) -> Result<Vec<(Key, Item)>> {
        let mut sample = Sample::default();
        if !self.read_whole(count, &mut sample).await? {
            let total = count.div_ceil(ITEMS_PER_SEGMENT).clamp(1, MOST_SEGMENTS);
            let mut wanted = count;
            for segment in 0..total {
                let share = wanted.div_ceil(total - segment).max(1);
                wanted = wanted.saturating_sub(
                    self.read_segment((segment, total), share, &mut sample).await?.min(share),
                );
            }
        }
        if sample.bytes > MOST_BYTES {
            let (items, limit) = (sample.items.len(), MOST_BYTES >> 20);
            tracing::warn!("the sample ends at {items} items, which fill its limit of {limit} MB");
        }
        let mut items = Vec::from_iter(sample.items);
        items.sort_by_cached_key(|(key, _)| key.to_json());
        Ok(items)
    }

    /// Returns whether the whole table was read. DynamoDB's figures are hours old, so the table may turn out larger.
    async fn read_whole(&self, count: usize, sample: &mut Sample) -> Result<bool> {
        let affordable =
            self.units_per_second().map_or(f64::MAX, |units| units * WHOLE_SECONDS * UNIT_BYTES);
        let (most_items, most_bytes) = (WHOLE_TIMES * count, WHOLE_BYTES.min(affordable as usize));
        if self.table.items > most_items as u64 || self.table.bytes > most_bytes as u64 {
            return Ok(false);
        }
        let mut position = Position::Start;
        while position != Position::Done
            && sample.items.len() <= most_items
            && sample.bytes <= most_bytes
        {
            let page = self.page_of((0, 1), &position, most_items + 1 - sample.items.len()).await?;
            position = page.position.clone();
            sample.add(page.items);
        }
        Ok(position == Position::Done)
    }

    /// Reads at least `share` items, and goes on to the end of a partition's prefixes. Returns how many it read.
    async fn read_segment(
        &self,
        segment: (usize, usize),
        share: usize,
        sample: &mut Sample,
    ) -> Result<usize> {
        let has_sort_key = self.table.keys.len() > 1;
        let (mut position, mut read) = (Position::Start, 0);
        // The partition in which the last page ended, and how many pages have ended there.
        let mut long: Option<(Value, usize)> = None;
        while position != Position::Done && sample.bytes <= MOST_BYTES {
            let limit = if has_sort_key { RUN } else { (share - read).min(1000) };
            let Page { items, position: next, .. } =
                self.page_of(segment, &position, limit).await?;
            let keys = Vec::from_iter(items.iter().map(|(key, _)| self.parts(key)));
            (position, read) = (next, read + items.len());
            sample.add(items);
            let (Some((first, _)), Some((partition, last))) = (keys.first(), keys.last()) else {
                continue;
            };
            let has_left =
                first != partition || long.as_ref().is_some_and(|(long, _)| long != partition);
            if read >= share && (has_left || !has_sort_key) {
                break;
            }
            if first != partition || position == Position::Done || !has_sort_key {
                long = None;
                continue;
            }
            let pages =
                long.take().filter(|(long, _)| long == partition).map_or(1, |(_, pages)| pages + 1);
            if pages == 1 {
                self.read_end(partition, sample).await;
            }
            long = Some((partition.clone(), pages));
            let prefix = |sort: &Value| {
                if let Value::S(text) = sort { prefix_of(text).to_owned() } else { String::new() }
            };
            if pages >= MOST_SKIPS {
                position = self.after(partition, "");
            } else if keys.iter().all(|(_, sort)| prefix(sort) == prefix(last)) {
                position = self.after(partition, &prefix(last));
            }
        }
        Ok(read)
    }

    /// The end of a partition has its newest items, and those of the kind that sorts last.
    async fn read_end(&self, partition: &Value, sample: &mut Sample) {
        if !sample.reads_no_ends {
            match self.last_of(partition, RUN).await {
                Ok(items) => sample.add(items),
                Err(error) => {
                    sample.reads_no_ends = true;
                    tracing::warn!("the sample lacks the last items of each partition: {error}");
                }
            }
        }
    }

    /// Returns the partition key's value and the sort key's.
    fn parts(&self, key: &Key) -> (Value, Value) {
        let part = |place: usize| key.attributes().get(&self.table.keys.get(place)?.0).cloned();
        (part(0).unwrap_or(Value::Null), part(1).unwrap_or(Value::Null))
    }

    /// Returns the position after the partition's sort keys with this prefix. A Scan may start at a key that no item has.
    fn after(&self, partition: &Value, prefix: &str) -> Position {
        let greatest = |key_type| match key_type {
            // Keys that start with a digit are ids or times, and all of one kind.
            KeyType::S if prefix.starts_with(|first: char| first.is_ascii_digit()) => {
                Value::S(format!("9{}", char::MAX).into())
            }
            KeyType::S => Value::S(format!("{prefix}{}", char::MAX.to_string().repeat(8)).into()),
            KeyType::N => {
                Number::parse(&format!("9.{}E125", "9".repeat(37))).map_or(Value::Null, Value::N)
            }
            KeyType::B => Value::B(vec![u8::MAX; 1024]),
        };
        let mut key = Item::default();
        for (place, (name, key_type)) in self.table.keys.iter().enumerate() {
            key.insert(name, if place == 0 { partition.clone() } else { greatest(*key_type) });
        }
        Position::After(key.to_dynamodb_json())
    }
}

impl Sample {
    fn add(&mut self, items: Vec<(Key, Item)>) {
        self.bytes += items.iter().map(|(_, item)| item.bytes()).sum::<usize>();
        self.items.extend(items);
    }
}

/// Returns the start of a key that may name its kind: `ORDER#` of `ORDER#17`, `$order_` of `$order_1#…`, and `0` of a key
/// that starts with any digit.
pub fn prefix_of(key: &str) -> &str {
    if key.starts_with(|first: char| first.is_ascii_digit()) {
        return "0";
    }
    let word = key.find(char::is_alphanumeric).unwrap_or(0);
    let is_end = |(_, letter): &(usize, char)| letter.is_ascii_digit() || "#|:/".contains(*letter);
    let end = match key[word..].char_indices().find(is_end) {
        Some((place, letter)) => word + place + usize::from(!letter.is_ascii_digit()),
        None => key.len(),
    };
    &key[..key.floor_char_boundary(end.min(64))]
}
