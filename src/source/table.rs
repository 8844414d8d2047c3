//! Consistent reads of a table: a parallel Scan, and items by key, within a read-capacity limit.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::Duration;

use aws_sdk_dynamodb::Client;
use aws_sdk_dynamodb::types::{AttributeValue, KeysAndAttributes, ReturnConsumedCapacity};
use futures_util::future::try_join_all;
use futures_util::stream::{self, TryStreamExt};
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;
use tokio::time::Instant;

use super::sdk::{sdk_key, sdk_key_value, table_item};
use crate::aws::Table;
use crate::base::error::{Error, Result};
use crate::base::retry::Retry;
use crate::base::threads::{self, locked};
use crate::item::{Item, Key, Value};

const SEGMENTS_AT_ONCE: usize = 8;
/// DynamoDB saves up five minutes of unused capacity, so a small table need not wait at all.
const BURST: Duration = Duration::from_secs(30);

/// An item or a key, as the SDK has it.
type Attributes = HashMap<String, AttributeValue>;

/// How far one segment of a Scan has come.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Position {
    Start,
    /// After this key, in DynamoDB JSON.
    After(String),
    Done,
}

pub struct Page {
    pub segment: usize,
    pub items: Vec<(Key, Item)>,
    pub position: Position,
    pub bytes: usize,
}

pub struct TableReader<'a> {
    client: Client,
    pub(super) table: &'a Table,
    retry: &'a Retry,
    units_per_second: Option<f64>,
    /// When the capacity used so far will have been paid off.
    paid_until: Mutex<Instant>,
}

impl<'a> TableReader<'a> {
    /// Without a `limit`, the reader uses a quarter of the table's read capacity. Zero means no limit.
    pub async fn new(retry: &'a Retry, table: &'a Table, limit: Option<u64>) -> Self {
        let quarter = Some((table.read_capacity as f64 / 4.0).max(1.0));
        let units_per_second = limit.map_or(quarter, |units| (units > 0).then_some(units as f64));
        let client = table.aws.dynamodb().await;
        Self { client, table, retry, units_per_second, paid_until: Mutex::new(Instant::now()) }
    }

    /// Returns a starting position for each segment: one segment per 2 GB, from 4 to 64 in all.
    pub fn segments(&self) -> Vec<Position> {
        vec![Position::Start; (self.table.bytes >> 31).clamp(4, 64) as usize]
    }

    /// Passes each page to `take` while the next few are read. A segment's pages come in order.
    pub async fn scan(
        &self,
        positions: Vec<Position>,
        mut take: impl AsyncFnMut(Page) -> Result<()>,
    ) -> Result<()> {
        let (sender, mut pages) = mpsc::channel(SEGMENTS_AT_ONCE);
        let total = positions.len();
        let reading = async move {
            let sender = &sender;
            let read_segment = |(segment, mut position): (usize, Position)| async move {
                while position != Position::Done {
                    let read = async || self.page(segment, total, &position, None).await;
                    let page = self.retry.run(read).await?;
                    position = page.position.clone();
                    sender.send(page).await.map_err(|_| Error::fatal("the scan was stopped"))?;
                }
                Ok(())
            };
            stream::iter(positions.into_iter().enumerate().map(Ok))
                .try_for_each_concurrent(SEGMENTS_AT_ONCE, read_segment)
                .await
        };
        let taking = async {
            while let Some(page) = pages.recv().await {
                take(page).await?;
            }
            Ok::<_, Error>(())
        };
        tokio::try_join!(reading, taking).map(drop)
    }

    /// Reads the next page of several unfinished segments, and moves their positions on. Unlike `scan`, this reads
    /// nothing ahead, so a caller that stops early has paid only for what it got.
    pub async fn advance(&self, positions: &mut [Position]) -> Result<Vec<Page>> {
        let total = positions.len();
        let unfinished =
            positions.iter().enumerate().filter(|(_, position)| **position != Position::Done);
        let read = |(segment, position)| {
            self.retry.run(async move || self.page(segment, total, position, None).await)
        };
        let pages = try_join_all(unfinished.take(SEGMENTS_AT_ONCE).map(read)).await?;
        pages.iter().for_each(|page| positions[page.segment] = page.position.clone());
        Ok(pages)
    }

    /// Reads up to `limit` items of a segment, which is given with the number of segments.
    pub(super) async fn page_of(
        &self,
        (segment, total): (usize, usize),
        position: &Position,
        limit: usize,
    ) -> Result<Page> {
        let limit = i32::try_from(limit).ok();
        self.retry.run(async || self.page(segment, total, position, limit).await).await
    }

    /// Reads the last items of a partition.
    pub(super) async fn last_of(
        &self,
        partition: &Value,
        count: usize,
    ) -> Result<Vec<(Key, Item)>> {
        let query = async || {
            self.wait_for_capacity().await;
            let request = self.client.query().table_name(&self.table.source.name);
            let request = request
                .key_condition_expression("#key = :key")
                .expression_attribute_names(
                    "#key",
                    self.table.key_names().next().unwrap_or_default(),
                )
                .expression_attribute_values(":key", sdk_key_value(partition))
                .scan_index_forward(false)
                .limit(count as i32)
                .return_consumed_capacity(ReturnConsumedCapacity::Total);
            let reply = request.send().await.map_err(self.table.aws.failed("dynamodb:Query"))?;
            self.spend(
                reply.consumed_capacity().and_then(|used| used.capacity_units).unwrap_or(1.0),
            );
            keyed(self.table, reply.items.unwrap_or_default())
        };
        self.retry.run(query).await
    }

    pub(super) fn units_per_second(&self) -> Option<f64> {
        self.units_per_second
    }

    async fn page(
        &self,
        segment: usize,
        total: usize,
        position: &Position,
        limit: Option<i32>,
    ) -> Result<Page> {
        let damaged = || Error::fatal("the saved position of the scan is damaged");
        let start = match position {
            Position::After(json) => Some(sdk_key(&Key::from_json(json).ok_or_else(damaged)?)),
            _ => None,
        };
        // A full page costs 256 units, which a small limit would take minutes to pay off.
        let small_limit = self.units_per_second.filter(|units| *units < 256.0);
        let most_items = small_limit.map(|units| (units as i32 * 4).max(100));
        self.wait_for_capacity().await;
        let request = self.client.scan().table_name(&self.table.source.name).consistent_read(true);
        let request = request
            .set_limit(most_items.into_iter().chain(limit).min())
            .segment(segment as i32)
            .total_segments(total as i32)
            .set_exclusive_start_key(start)
            .return_consumed_capacity(ReturnConsumedCapacity::Total);
        let table = self.table.clone();
        // Each page gets its own task, so that the segments' replies are parsed on every core.
        let read = tokio::spawn(async move {
            let reply = request.send().await.map_err(table.aws.failed("dynamodb:Scan"))?;
            let units = reply.consumed_capacity().and_then(|capacity| capacity.capacity_units);
            let position = match reply.last_evaluated_key.filter(|key| !key.is_empty()) {
                Some(key) => Position::After(table_item(key)?.to_dynamodb_json()),
                None => Position::Done,
            };
            let items = keyed(&table, reply.items.unwrap_or_default())?;
            let bytes = items.iter().map(|(_, item)| item.bytes()).sum();
            Ok((Page { segment, position, bytes, items }, units))
        });
        let (page, units) = read.await.unwrap_or_else(|_| Err(threads::stopped()))?;
        self.spend(units.unwrap_or(1.0));
        Ok(page)
    }

    /// Returns the items that exist among `keys`.
    pub async fn get(&self, keys: &[Key]) -> Result<HashMap<Key, Item>> {
        let mut found = HashMap::new();
        for keys in keys.chunks(100) {
            let mut pending: Vec<_> = keys.iter().map(sdk_key).collect();
            while !pending.is_empty() {
                let (items, left) = self.retry.run(async || self.get_some(&pending).await).await?;
                found.extend(keyed(self.table, items)?);
                pending = left;
            }
        }
        Ok(found)
    }

    /// Sends one request. Returns the items that it found, and the keys that DynamoDB left unprocessed.
    async fn get_some(&self, keys: &[Attributes]) -> Result<(Vec<Attributes>, Vec<Attributes>)> {
        let name = &self.table.source.name;
        self.wait_for_capacity().await;
        let wanted =
            KeysAndAttributes::builder().set_keys(Some(keys.to_vec())).consistent_read(true);
        let wanted = wanted.build().map_err(|error| Error::fatal(error.to_string()))?;
        let request = self.client.batch_get_item().request_items(name, wanted);
        let reply = request.return_consumed_capacity(ReturnConsumedCapacity::Total).send().await;
        let reply = reply.map_err(self.table.aws.failed("dynamodb:BatchGetItem"))?;
        self.spend(reply.consumed_capacity().iter().filter_map(|used| used.capacity_units).sum());
        let left = reply.unprocessed_keys.and_then(|mut tables| tables.remove(name));
        let left = left.map(|left| left.keys).unwrap_or_default();
        if left.len() == keys.len() {
            return Err(Error::transient("dynamodb:BatchGetItem: DynamoDB is throttling requests"));
        }
        let items = reply.responses.and_then(|mut tables| tables.remove(name));
        Ok((items.unwrap_or_default(), left))
    }

    /// Returns how long the next read has to wait for capacity.
    pub fn wait(&self) -> Duration {
        locked(&self.paid_until).saturating_duration_since(Instant::now() + BURST)
    }

    async fn wait_for_capacity(&self) {
        tokio::time::sleep(self.wait()).await;
    }

    fn spend(&self, units: f64) {
        let Some(rate) = self.units_per_second else { return };
        let cost = Duration::try_from_secs_f64((units / rate).min(3600.0)).unwrap_or_default();
        let mut paid_until = locked(&self.paid_until);
        *paid_until = (*paid_until).max(Instant::now()) + cost;
    }
}

fn keyed(table: &Table, items: Vec<Attributes>) -> Result<Vec<(Key, Item)>> {
    let with_key = |item| Ok((Key::of(&item, table.key_names())?, item));
    items.into_iter().map(|item| table_item(item).and_then(with_key)).collect()
}
