//! Reads all shards of a stream up to the present, parents before their children.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::try_join_all;
use serde::{Deserialize, Serialize};

use crate::aws::{Shard, Stream};
use crate::base::error::Result;
use crate::base::time::Micros;
use crate::change::{Change, Origin, Source};
use crate::pipeline::Pipeline;
use crate::source::stream::shard::{ShardPage, ShardReader};

/// Each page is at most 1 MB.
const SHARDS_AT_ONCE: usize = 8;
const BATCH_RECORDS: usize = 10_000;
const BATCH_BYTES: usize = 32 << 20;

/// A stream allows ten DescribeStream calls a second, for all its readers together. Reaching the end of a shard lists
/// the shards at once, so this interval only serves to find children that were listed late.
const RELIST_AFTER: Duration = Duration::from_secs(20);

/// An empty page does not mean that a shard has no more records. These are the numbers of empty pages in a row that end
/// a read: when there may be a backlog, when the shard was just read, and when it is closed and so must end.
const EMPTY_PAGES_BEHIND: u32 = 100;
const EMPTY_PAGES_CAUGHT_UP: u32 = 1;
const EMPTY_PAGES_CLOSED: u32 = 1000;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ShardPosition {
    Start,
    /// After this sequence number.
    After(String),
    End,
}

pub struct Shards<'a> {
    pipeline: &'a Pipeline,
    stream: &'a Stream,
    origin: Arc<Origin>,
    positions: BTreeMap<String, ShardPosition>,
    readers: HashMap<String, ShardReader>,
    listed: Option<(Vec<Shard>, Instant)>,
}

impl<'a> Shards<'a> {
    pub fn new(
        pipeline: &'a Pipeline,
        source: &Source,
        stream: &'a Stream,
        positions: BTreeMap<String, ShardPosition>,
    ) -> Self {
        let origin = Origin::streamed(source.clone(), stream.label());
        Self { pipeline, stream, origin, positions, readers: HashMap::new(), listed: None }
    }

    /// Reads up to the records of `now`, and returns false if a position was trimmed. `commit` gets changes from many
    /// shards at once, the shards' positions after those changes, and whether this is the last call.
    pub async fn catch_up(
        &mut self,
        now: Micros,
        is_behind: bool,
        mut commit: impl AsyncFnMut(Vec<Change>, &BTreeMap<String, ShardPosition>, bool) -> Result<()>,
    ) -> Result<bool> {
        let listed = match &self.listed {
            Some((listed, at)) if at.elapsed() < RELIST_AFTER => Some(listed.clone()),
            _ => self.list().await?,
        };
        let Some(mut listed) = listed else { return Ok(false) };
        let (mut changes, mut bytes) = (Vec::new(), 0);
        let (mut left, mut empty_pages) = (HashSet::new(), HashMap::new());
        loop {
            let is_due = |shard: &&Shard| !left.contains(&shard.id) && self.is_ready(shard);
            let ready: Vec<_> =
                listed.iter().filter(is_due).take(SHARDS_AT_ONCE).cloned().collect();
            if ready.is_empty() {
                return commit(changes, &self.positions, true).await.map(|()| true);
            }
            let mut has_split = false;
            for (shard, page) in ready.iter().zip(self.read(&ready).await?) {
                let ShardPage::Records { changes: page, is_last } = page else { return Ok(false) };
                let empty: &mut u32 = empty_pages.entry(shard.id.clone()).or_default();
                *empty = if page.is_empty() { *empty + 1 } else { 0 };
                let most_empty_pages = match (shard.is_open, is_behind) {
                    (false, _) => EMPTY_PAGES_CLOSED,
                    (true, true) => EMPTY_PAGES_BEHIND,
                    (true, false) => EMPTY_PAGES_CAUGHT_UP,
                };
                if *empty >= most_empty_pages
                    || page.last().is_some_and(|change| change.token.time() > now)
                {
                    left.insert(shard.id.clone());
                }
                has_split |= is_last && shard.is_open;
                bytes += page.iter().map(Change::bytes).sum::<usize>();
                changes.extend(page);
            }
            if has_split {
                let Some(relisted) = self.list().await? else { return Ok(false) };
                listed = relisted;
            }
            if changes.len() >= BATCH_RECORDS || bytes >= BATCH_BYTES {
                commit(std::mem::take(&mut changes), &self.positions, false).await?;
                bytes = 0;
            }
        }
    }

    /// Lists the shards. Returns `None` if a shard has expired before it was read to its end.
    async fn list(&mut self) -> Result<Option<Vec<Shard>>> {
        let list = async || self.pipeline.settings.aws.shards(&self.stream.arn).await;
        let listed = self.pipeline.retry.run(list).await?;
        let ids: HashSet<_> = listed.iter().map(|shard| &shard.id).collect();
        let is_begun = |position: &ShardPosition| matches!(position, ShardPosition::After(_));
        let is_whole =
            self.positions.iter().all(|(id, position)| ids.contains(id) || !is_begun(position));
        self.positions.retain(|id, _| ids.contains(id));
        for shard in &listed {
            self.positions.entry(shard.id.clone()).or_insert(ShardPosition::Start);
        }
        self.listed = Some((listed.clone(), Instant::now()));
        Ok(is_whole.then_some(listed))
    }

    fn is_ready(&self, shard: &Shard) -> bool {
        let is_unfinished = |id: &String| {
            self.positions.get(id).is_some_and(|position| *position != ShardPosition::End)
        };
        is_unfinished(&shard.id) && !shard.parent.as_ref().is_some_and(is_unfinished)
    }

    /// Reads one page of each shard.
    async fn read(&mut self, shards: &[Shard]) -> Result<Vec<ShardPage>> {
        let (aws, arn, mut readers) = (&self.pipeline.settings.aws, &self.stream.arn, Vec::new());
        for Shard { id, .. } in shards {
            let position = match self.positions.get(id) {
                Some(ShardPosition::After(sequence)) => Some(sequence.clone()),
                _ => None,
            };
            readers.push(match self.readers.remove(id) {
                Some(reader) => reader,
                None => ShardReader::new(aws, arn, id, self.origin.clone(), position).await,
            });
        }
        let pages = try_join_all(readers.iter_mut().zip(shards).map(|(reader, shard)| {
            self.pipeline.retry.run(async || reader.next(shard.is_open).await)
        }))
        .await?;
        for (reader, page) in readers.into_iter().zip(&pages) {
            if matches!(page, ShardPage::Records { is_last: true, .. }) {
                self.positions.insert(reader.id, ShardPosition::End);
            } else {
                let position =
                    reader.position.clone().map_or(ShardPosition::Start, ShardPosition::After);
                self.positions.insert(reader.id.clone(), position);
                self.readers.insert(reader.id.clone(), reader);
            }
        }
        Ok(pages)
    }
}
