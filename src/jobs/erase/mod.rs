//! Removes every stored value of deleted items, and makes sure that no replay brings one back.

mod requests;

use std::collections::{HashMap, HashSet};

pub use requests::requests;

use crate::base::error::{Error, Result};
use crate::base::time::{self, DAY};
use crate::change::OrderToken;
use crate::destination::{Catalogue, KEYS_AT_ONCE, RowSet};
use crate::item::{Key, Value};
use crate::pipeline::{Guard, Pipeline};
use crate::target::{Purpose, Row, Target, is_set, slot};

pub struct Eraser<'a> {
    pub pipeline: &'a Pipeline,
    pub table: &'a str,
    /// The keys to erase, without duplicates. Each is a whole key, or a partition key alone.
    pub requests: Vec<Key>,
}

/// What a target holds for the requested keys.
#[derive(Debug, Default)]
pub struct Found {
    /// Each item, and the token up to which its changes are erased.
    pub items: Vec<(Key, OrderToken)>,
    /// Requested items that are still live. While there are any, nothing is erased.
    pub live: Vec<Key>,
    /// Requests of which no table has a trace.
    pub unknown: Vec<Key>,
    /// How many items only a recent snapshot has shown to be deleted. The stream may still bring changes of them.
    pub swept: u64,
    pub kept_rows: u64,
    pub versions: u64,
}

impl Eraser<'_> {
    /// Finds what would be erased. Changes that wait in the inbox are not seen.
    pub async fn plan(&self) -> Result<Found> {
        let plan = async || {
            let target = self.pipeline.registry.find_own(self.table).await?;
            self.find(&target, &self.pipeline.schema().catalogue(&target).await?).await
        };
        self.pipeline.retry.run(plan).await
    }

    /// Fails if a key that is `unknown` would be known without the spaces around its values.
    pub async fn check_spaces(&self, unknown: &[Key]) -> Result<()> {
        let requested: HashSet<_> = self.requests.iter().collect();
        let trimmed = |key: &Key| {
            let mut attributes = key.attributes().clone();
            attributes.retain(|_, value| {
                if let Value::S(text) = value {
                    *text = text.trim().into();
                }
                true
            });
            Key::new(attributes).ok().filter(|trimmed| !requested.contains(trimmed))
        };
        let is_padded = |key: &&Key| {
            let mut attributes = key.attributes().iter();
            attributes.any(|(_, value)| matches!(value, Value::S(text) if text.trim() != text))
        };
        let requests: HashSet<_> = unknown.iter().filter(is_padded).filter_map(trimmed).collect();
        let eraser = Eraser { requests: Vec::from_iter(requests), ..*self };
        if eraser.requests.is_empty() || eraser.plan().await?.items.is_empty() {
            return Ok(());
        }
        Err(Error::usage(
            "a key has spaces around a value, and the target knows it only without them; values are taken exactly, so remove the spaces; nothing was changed",
        ))
    }

    /// Returns the table's targets, other than `erased`, that hold values for the requested keys.
    pub async fn others_holding(&self, erased: &Target) -> Result<Vec<String>> {
        let look = async || {
            let mut names = Vec::new();
            for other in self.pipeline.registry.targets_of(self.table).await? {
                if other.name != erased.name && other.state.source.matches(&erased.state.source) {
                    let catalogue = self.pipeline.schema().catalogue(&other).await?;
                    let found = self.find(&other, &catalogue).await?;
                    let has_values = !found.live.is_empty() || found.kept_rows + found.versions > 0;
                    names.extend(has_values.then_some(other.name));
                }
            }
            Ok(names)
        };
        self.pipeline.retry.run(look).await
    }

    /// Erases the requested items, unless one of them is live.
    pub async fn run(&self, stop: impl Future<Output = ()>) -> Result<Found> {
        let work = async |guard: &Guard| {
            let found =
                guard.retry(async |target, catalogue| self.find(target, catalogue).await).await?;
            if !found.live.is_empty() || found.items.is_empty() {
                return Ok(found);
            }
            guard.retry(async |target, _| self.pipeline.locks.drop_orphans(target).await).await?;
            guard.record_erasures(&found.items).await?;
            for items in found.items.chunks(KEYS_AT_ONCE) {
                guard
                    .retry(async |target, _| guard.admin(target).erase(target, items).await)
                    .await?;
            }
            // This fails if the lock was lost, since a migration could then have copied the values.
            guard.retry(async |_, _| Ok(())).await.map(|()| found)
        };
        Guard::hold(self.pipeline, self.table, Purpose::Erase, work, stop).await
    }

    async fn find(&self, target: &Target, catalogue: &Catalogue) -> Result<Found> {
        let reads = self.pipeline.reads();
        let mut found = self.trace(target, catalogue).await?;
        let mut live = HashSet::new();
        for items in found.items.chunks(KEYS_AT_ONCE) {
            let keys: Vec<Row> =
                items.iter().map(|(key, _)| target.encoder().encode_key(key)).collect();
            let mut rows = reads.rows(target, catalogue, RowSet::Keys(keys.clone())).await?;
            if let Some(versions) =
                reads.count_versions(target, catalogue, Some(keys.clone())).await?
            {
                found.versions += versions;
                // On ClickHouse, a write that was cut short leaves a version whose row is yet to come.
                rows.extend(reads.rows(target, catalogue, RowSet::OpenVersions(Some(keys))).await?);
            }
            let (kept, others): (Vec<_>, Vec<_>) =
                rows.iter().partition(|row| is_set(&row[slot::DELETED]));
            found.kept_rows += kept.len() as u64;
            live.extend(others.into_iter().filter_map(|row| target.decoder().key_of(row)));
            self.pipeline.retry.record_progress();
        }
        let keys = found.items.iter().map(|(key, _)| key);
        found.live = keys.filter(|key| live.contains(*key)).cloned().collect();
        Ok(found)
    }

    /// Finds the items that the requests match, and the requests that match none.
    async fn trace(&self, target: &Target, catalogue: &Catalogue) -> Result<Found> {
        let (mut newest, mut matched) = (HashMap::<Key, OrderToken>::new(), HashSet::new());
        let names = |key: &Key| key.schema().map(|(name, _)| name.to_owned()).collect::<Vec<_>>();
        let mut requests = self.requests.clone();
        requests.sort_by_cached_key(names);
        for alike in requests.chunk_by(|a, b| names(a) == names(b)) {
            for requests in alike.chunks(KEYS_AT_ONCE) {
                let (given, wanted) =
                    (names(&requests[0]), requests.iter().collect::<HashSet<_>>());
                let partition = given.first().filter(|_| given.len() < target.key_columns().len());
                let rows: Vec<_> =
                    requests.iter().map(|key| target.encoder().encode_key(key)).collect();
                let mut take = |key: Key, token| {
                    let request = Key::of(key.attributes(), given.iter().map(String::as_str));
                    if let Some(request) = request.ok().filter(|request| wanted.contains(request)) {
                        matched.insert(request);
                        let known = newest.entry(key).or_insert(token);
                        *known = target.state.status.streams.later(token, *known);
                    }
                };
                let partition = partition.and_then(|attribute| target.key_text(attribute));
                let reads = self.pipeline.reads();
                reads.traces(target, catalogue, &rows, partition, &mut take).await?;
                self.pipeline.retry.record_progress();
            }
        }
        let is_swept =
            |token: &&OrderToken| token.read_time().is_some_and(|time| time::now() - time < DAY);
        let swept = newest.values().filter(is_swept).count() as u64;
        // Erase up to the floor at least: a swept item's last changes may lie below it, where no put makes a row.
        let lifted =
            |(key, token): (Key, OrderToken)| (key, token.max(target.state.floor.unwrap_or(token)));
        let mut items: Vec<_> = newest.into_iter().map(lifted).collect();
        items.sort_by_cached_key(|(key, _)| key.to_json());
        let unknown = self.requests.iter().filter(|key| !matched.contains(*key)).cloned().collect();
        Ok(Found { items, unknown, swept, ..Found::default() })
    }
}
