//! Removes every stored value of deleted items, or the past of live ones, and makes sure that no replay brings one back.

mod requests;
mod search;

use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap, HashSet};

pub use requests::requests;
pub use search::Wanted;
use search::{Matches, search};

use crate::base::error::{Error, Result};
use crate::base::time::{self, DAY};
use crate::change::OrderToken;
use crate::destination::{Catalogue, RowSet};
use crate::item::{Key, Value};
use crate::pipeline::{Guard, Pipeline};
use crate::target::{Concealer, Erasure, Policy, Purpose, Row, Target, is_set, slot};

pub struct Eraser<'a> {
    pipeline: &'a Pipeline,
    table: &'a str,
    choice: Choice,
    /// Whether a live item loses its ended versions. Otherwise it stops the erasure.
    past: bool,
    /// The last target and policy for which the choice was turned into stored keys, and those keys. A search reads the
    /// whole target, so it is not repeated while the writers wait.
    resolved: RefCell<Option<(String, Policy, Matches)>>,
}

#[derive(Clone)]
pub enum Choice {
    /// Keys as DynamoDB has them, without duplicates. Each is a whole key, or a partition key alone.
    Keys(Vec<Key>),
    Where(Vec<Wanted>),
}

/// What a target holds for the chosen items. All keys are as they are stored.
#[derive(Debug, Default)]
pub struct Found {
    /// Each item, and the token up to which its changes are erased.
    pub items: Vec<(Key, OrderToken)>,
    /// Requested items that are still live. While there are any, nothing is erased.
    pub live: Vec<Key>,
    /// Each live item whose past is erased, and the token of its first change that stays.
    pub pasts: Vec<(Key, OrderToken)>,
    /// Those of them whose row still has the values that were searched for.
    pub holding: Vec<Key>,
    /// Their old rows and records.
    ended: Vec<(Key, OrderToken)>,
    /// Requests of which no table has a trace.
    pub unknown: Vec<Key>,
    /// How many items only a recent snapshot has shown to be deleted. The stream may still bring changes of them.
    pub swept: u64,
    pub kept_rows: u64,
    pub versions: u64,
}

impl Found {
    pub fn is_empty(&self) -> bool {
        self.items.is_empty() && self.pasts.is_empty()
    }
}

/// Every token that the target's tables have of each key.
type Traces = HashMap<Key, BTreeSet<OrderToken>>;

impl<'a> Eraser<'a> {
    pub fn new(pipeline: &'a Pipeline, table: &'a str, choice: Choice, past: bool) -> Self {
        Self { pipeline, table, choice, past, resolved: RefCell::default() }
    }

    /// Finds what would be erased. Changes that wait in the inbox are not seen.
    pub async fn plan(&self) -> Result<Found> {
        let plan = async || {
            let target = self.pipeline.registry.find_own(self.table).await?;
            self.find(&target, &self.pipeline.schema().catalogue(&target).await?).await
        };
        self.pipeline.retry.run(plan).await
    }

    /// Fails if a key that is `unknown` would be known without the spaces around its values.
    pub async fn check_spaces(&self, target: &Target, unknown: &[Key]) -> Result<()> {
        let Choice::Keys(requested) = &self.choice else { return Ok(()) };
        let stored = self.stored_keys(target, requested).await?;
        let unknown: HashSet<_> = unknown.iter().collect();
        let unknown = requested.iter().zip(&stored).filter(|(_, stored)| unknown.contains(stored));
        let requested: HashSet<_> = requested.iter().collect();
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
        let keys: HashSet<_> = unknown
            .map(|(key, _)| key)
            .filter(|key| key.attributes().has_padded_text())
            .filter_map(trimmed)
            .collect();
        let choice = Choice::Keys(Vec::from_iter(keys.iter().cloned()));
        if keys.is_empty()
            || Eraser::new(self.pipeline, self.table, choice, false).plan().await?.items.is_empty()
        {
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
                    let eraser =
                        Eraser::new(self.pipeline, self.table, self.choice.clone(), self.past);
                    let found = eraser.find(&other, &catalogue).await?;
                    let has_values = !found.live.is_empty() || found.kept_rows + found.versions > 0;
                    names.extend(has_values.then_some(other.name));
                }
            }
            Ok(names)
        };
        self.pipeline.retry.run(look).await
    }

    /// Erases the chosen items, unless a live one stops that.
    pub async fn run(&self, stop: impl Future<Output = ()>) -> Result<Found> {
        let work = async |guard: &Guard| {
            let found =
                guard.retry(async |target, catalogue| self.find(target, catalogue).await).await?;
            if !found.live.is_empty() || found.is_empty() {
                return Ok(found);
            }
            guard.retry(async |target, _| self.pipeline.locks.drop_orphans(target).await).await?;
            let now = time::now();
            let whole = found.items.iter().map(|(key, token)| Erasure::new(key, *token, now));
            let pasts = found.pasts.iter().map(|(key, token)| Erasure::of_past(key, *token, now));
            guard.record_erasures(&whole.chain(pasts).collect::<Vec<_>>()).await?;
            let at_once =
                self.keys_at_once(found.items.iter().chain(&found.ended).map(|(key, _)| key));
            for items in found.items.chunks(at_once) {
                guard
                    .retry(async |target, _| guard.admin(target).erase(target, items).await)
                    .await?;
            }
            for ended in found.ended.chunks(at_once) {
                guard
                    .retry(async |target, _| {
                        guard.admin(target).erase_versions(target, ended).await
                    })
                    .await?;
            }
            // This fails if the lock was lost, since a migration could then have copied the values.
            guard.retry(async |_, _| Ok(())).await.map(|()| found)
        };
        Guard::hold(self.pipeline, self.table, Purpose::Erase, work, stop).await
    }

    fn keys_at_once<'k>(&self, keys: impl Iterator<Item = &'k Key>) -> usize {
        self.pipeline.capabilities().keys_at_once(keys)
    }

    async fn stored_keys(&self, target: &Target, keys: &[Key]) -> Result<Vec<Key>> {
        let needs_key = target.hashes_keys();
        let hash_key =
            if needs_key { self.pipeline.registry.hash_key_of(target).await? } else { None };
        let concealer = Concealer { target, hash_key: hash_key.as_ref() };
        let stored = |key: &Key| {
            if needs_key { Ok(concealer.key(key)?.into_owned()) } else { Ok(key.clone()) }
        };
        keys.iter().map(stored).collect()
    }

    async fn resolve(&self, target: &Target, catalogue: &Catalogue) -> Result<Matches> {
        let (name, policy) = (&target.name, &target.state.policy);
        if let Some((.., matches)) =
            self.resolved.borrow().as_ref().filter(|known| (&known.0, &known.1) == (name, policy))
        {
            return Ok(matches.clone());
        }
        let matches = match &self.choice {
            Choice::Keys(keys) => {
                Matches { keys: self.stored_keys(target, keys).await?, holding: Vec::new() }
            }
            Choice::Where(wanted) => {
                let hash_key = self.pipeline.registry.hash_key_of(target).await?;
                search(self.pipeline, target, catalogue, hash_key.as_ref(), wanted).await?
            }
        };
        self.resolved.replace(Some((name.clone(), policy.clone(), matches.clone())));
        Ok(matches)
    }

    async fn find(&self, target: &Target, catalogue: &Catalogue) -> Result<Found> {
        let (reads, streams) = (self.pipeline.reads(), &target.state.status.streams);
        let Matches { keys, holding } = self.resolve(target, catalogue).await?;
        let (traces, unknown) = self.trace(target, catalogue, keys).await?;
        let mut found = Found { unknown, ..Found::default() };
        let mut keys: Vec<_> = traces.keys().collect();
        keys.sort_by_cached_key(|key| key.to_json());
        // The first change that each live item still needs is that of its row or of its open version.
        let mut live = HashMap::<Key, OrderToken>::new();
        for keys in keys.chunks(self.keys_at_once(keys.iter().copied())) {
            let keys: Vec<Row> = keys.iter().map(|key| target.encoder().encode_key(key)).collect();
            let mut note = async |selection: RowSet| {
                let mut count = 0;
                let mut take = async |page: Vec<Row>| {
                    let (kept, others): (Vec<_>, Vec<_>) =
                        page.iter().partition(|row| is_set(&row[slot::DELETED]));
                    (count, found.kept_rows) =
                        (count + page.len() as u64, found.kept_rows + kept.len() as u64);
                    for (key, token) in
                        others.into_iter().filter_map(|row| target.decoder().key_and_token(row))
                    {
                        let first = live.entry(key).or_insert(token);
                        *first = if streams.is_after(*first, token) { token } else { *first };
                    }
                    Ok(())
                };
                reads.read_keys(target, catalogue, selection, &mut take).await.map(|()| count)
            };
            note(RowSet::Keys(keys.clone())).await?;
            if let Some(versions) =
                reads.count_versions(target, catalogue, Some(keys.clone())).await?
            {
                // On ClickHouse, a write that was cut short leaves a version whose row is yet to come.
                let open = note(RowSet::OpenVersions(Some(keys))).await?;
                found.versions += versions.saturating_sub(if self.past { open } else { 0 });
            }
            self.pipeline.retry.record_progress();
        }
        for key in keys {
            let tokens = traces[key].iter().copied();
            if let Some(first) = live.get(key).filter(|_| self.past) {
                let ended = tokens.filter(|token| streams.is_after(*first, *token));
                found.ended.extend(ended.map(|token| (key.clone(), token)));
                found.pasts.push((key.clone(), *first));
            } else if let Some(newest) = tokens.reduce(|a, b| streams.later(a, b)) {
                found.live.extend(live.contains_key(key).then(|| key.clone()));
                found.swept +=
                    u64::from(newest.read_time().is_some_and(|time| time::now() - time < DAY));
                // Erase up to the floor at least: a swept item's last changes may lie below it, where no put makes a row.
                found.items.push((key.clone(), newest.max(target.state.floor.unwrap_or(newest))));
            }
        }
        found.holding =
            holding.into_iter().filter(|key| self.past && live.contains_key(key)).collect();
        Ok(found)
    }

    /// Returns the traces of the items that the requests match, and the requests that match none.
    async fn trace(
        &self,
        target: &Target,
        catalogue: &Catalogue,
        asked: Vec<Key>,
    ) -> Result<(Traces, Vec<Key>)> {
        let (mut traces, mut matched) = (Traces::new(), HashSet::new());
        let names = |key: &Key| key.schema().map(|(name, _)| name.to_owned()).collect::<Vec<_>>();
        let mut requests = asked.clone();
        requests.sort_by_cached_key(names);
        for alike in requests.chunk_by(|a, b| names(a) == names(b)) {
            for requests in alike.chunks(self.keys_at_once(alike.iter())) {
                let (given, wanted) =
                    (names(&requests[0]), requests.iter().collect::<HashSet<_>>());
                let partition = given.first().filter(|_| given.len() < target.key_columns().len());
                let rows: Vec<_> =
                    requests.iter().map(|key| target.encoder().encode_key(key)).collect();
                let mut take = |key: Key, token| {
                    let request = Key::of(key.attributes(), given.iter().map(String::as_str));
                    if let Some(request) = request.ok().filter(|request| wanted.contains(request)) {
                        matched.insert(request);
                        traces.entry(key).or_default().insert(token);
                    }
                };
                let partition = partition.and_then(|attribute| target.key_text(attribute));
                let reads = self.pipeline.reads();
                reads.traces(target, catalogue, &rows, partition, &mut take).await?;
                self.pipeline.retry.record_progress();
            }
        }
        Ok((traces, asked.into_iter().filter(|key| !matched.contains(key)).collect()))
    }
}
