//! Compares every item with its row, by value, and repairs what differs.
//!
//! One pass over each side finds suspects. They are then read again until they agree, or until the
//! stream has had time to deliver, so that a write in flight raises no alarm.

mod compare;
mod listing;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use compare::item_digest;
pub use compare::{Difference, Fault};

use crate::aws::Table;
use crate::base::error::Result;
use crate::change::{Action, Change, OrderToken, Origin, Sequence, Timing};
use crate::destination::KEYS_AT_ONCE;
use crate::item::Key;
use crate::jobs::spill::{self, List};
use crate::pipeline::{Opened, Pipeline, SourceTable};
use crate::source::export::Export;
use crate::source::table::TableReader;
use crate::target::{Erasures, Event, StoredChange, history};

/// Replaces the digest of an item that was seen to change.
const IN_FLIGHT: &str = "*";

pub struct Verifier<'a> {
    pub pipeline: &'a Pipeline,
    pub table: &'a Table,
    pub reader: TableReader<'a>,
    /// How long a change may take to reach the warehouse.
    pub settle: Duration,
    pub repairs: bool,
    /// An export to read instead of scanning. Suspects are still read from the table.
    pub export: Option<Arc<Export>>,
}

#[derive(Debug, Default)]
pub struct Summary {
    pub items: u64,
    pub rows: u64,
    /// Rows whose key was destroyed by hand, which no write can reach.
    pub keyless: u64,
    /// Items that kept changing, and so could not be compared.
    pub in_flight: u64,
}

impl Verifier<'_> {
    /// Verifies the table, and calls `report` with each difference and whether it was repaired.
    pub async fn run(
        &self,
        mut report: impl FnMut(&Difference, bool) -> Result<()>,
    ) -> Result<Summary> {
        if self.repairs {
            self.pipeline.reopen(&SourceTable::of_table(self.table)).await?;
        }
        let mut summary = Summary::default();
        let items = self.list_items().await?;
        let rows = self.pipeline.retry.run(async || self.list_rows(&mut summary).await).await?;
        summary.items = items.len;
        let suspects = self.wait_out(spill::mismatches(items, rows).await?).await?;

        let mut parts = Parts(suspects.read()?);
        while let Some((keys, digests)) = parts.next()? {
            // The stamp is taken before the items are read, as in a backfill.
            let stamp = if self.repairs { Some(self.stamp().await?) } else { None };
            let (settled, moving): (Vec<_>, Vec<_>) =
                self.differences(&keys).await?.into_iter().partition(|found| {
                    digests.get(&found.key) == Some(&item_digest(found.item.as_ref()))
                });
            summary.in_flight += moving.len() as u64;
            let remaining = match stamp.filter(|_| !settled.is_empty()) {
                Some(stamp) => Some(self.repair(&settled, stamp).await?),
                None => None,
            };
            settled.iter().try_for_each(|found| {
                report(found, remaining.as_ref().is_some_and(|keys| !keys.contains(&found.key)))
            })?;
        }
        Ok(summary)
    }

    /// Loads the target and merges its inbox, so that changes that wait there do not count as differences.
    async fn look(&self) -> Result<Opened> {
        let (pipeline, source) = (self.pipeline, &self.table.source);
        let target = pipeline.locks.unlocked(pipeline.registry.find(&source.name).await?).await?;
        let hash_key = pipeline.registry.check_policy(&target, source).await?;
        let catalogue = pipeline.schema().catalogue(&target).await?;
        pipeline.merger.merge_once(&target, &catalogue, &mut Default::default()).await?;
        Ok(Opened { target, catalogue, hash_key, erasures: Erasures::default() })
    }

    /// Rechecks the suspects for up to `settle`. Returns those that still differ, with a digest or `IN_FLIGHT`.
    async fn wait_out(&self, mut suspects: List) -> Result<List> {
        let (mut waited, mut pause, mut is_first) = (Duration::ZERO, Duration::from_secs(1), true);
        while suspects.len > 0 && (is_first || waited < self.settle) {
            let mut parts = Parts(std::mem::take(&mut suspects).read()?);
            while let Some((keys, digests)) = parts.next()? {
                for found in self.differences(&keys).await? {
                    let digest = item_digest(found.item.as_ref());
                    let is_steady = is_first || digests.get(&found.key) == Some(&digest);
                    suspects
                        .push(&found.key.to_json(), if is_steady { &digest } else { IN_FLIGHT })?;
                }
            }
            if suspects.len > 0 {
                if std::mem::take(&mut is_first) && self.settle > pause {
                    tracing::info!(
                        "{} keys differ; giving writes in flight {} seconds to arrive",
                        suspects.len,
                        self.settle.as_secs()
                    );
                }
                // At least a second, so that a repair is stamped later than a backfill just before it.
                pause = pause.min(self.settle.saturating_sub(waited)).max(Duration::from_secs(1));
                tokio::time::sleep(pause).await;
                (waited, pause) = (waited + pause, pause * 2);
            }
        }
        Ok(suspects)
    }

    async fn stamp(&self) -> Result<OrderToken> {
        self.pipeline.describe(&self.table.source.name).await?.stamp()
    }

    /// Repairs the differences through the ordinary guarded write, and returns the keys that still differ.
    async fn repair(&self, differences: &[Difference], stamp: OrderToken) -> Result<HashSet<Key>> {
        let read_by = self.stamp().await?.read_time().unwrap_or_default();
        let origin = |found: &Difference| {
            let timing = match found.is_history_wrong {
                true => Timing::Stored { stream: history::REPAIR, seen_at: read_by },
                false => Timing::ReadBy(read_by),
            };
            Origin::unstreamed(&self.table.source, timing)
        };
        // An update would keep both of two duplicate rows, so they are deleted first.
        let just_before = OrderToken::new(stamp.time() - 1, Sequence::ZERO).unwrap_or(stamp);
        let (mut deletes, mut puts) = (Vec::new(), Vec::new());
        // A repair cannot replace a newer row, and the history would date the item from before it was written.
        let may_win = |found: &&Difference| found.is_history_wrong || found.token <= Some(stamp);
        for found @ Difference { key, item, stored, .. } in differences.iter().filter(may_win) {
            if item.is_none() || found.fault == Fault::Duplicated {
                let token = if item.is_some() { just_before } else { stamp };
                let (key, stored) = (key.clone(), stored.clone());
                let delete = StoredChange::new(origin(found), key, token, Event::Delete, stored);
                deletes.push(Ok(delete));
            }
            if let Some(item) = item.clone() {
                puts.push(Ok(Change::new(origin(found), key.clone(), stamp, Action::Put(item))));
            }
        }
        self.pipeline.writer.apply(&deletes).await.into_result()?;
        self.pipeline.merge_table(&self.table.source.name).await?;
        self.pipeline.writer.apply(&puts).await.into_result()?;
        self.pipeline.merge_table(&self.table.source.name).await?;
        let keys: Vec<_> = differences.iter().map(|found| found.key.clone()).collect();
        Ok(self.differences(&keys).await?.into_iter().map(|found| found.key).collect())
    }
}

/// A list of suspects, read a part at a time.
struct Parts<I>(I);

type Digests = HashMap<Key, String>;

impl<I: Iterator<Item = Result<(String, String)>>> Parts<I> {
    fn next(&mut self) -> Result<Option<(Vec<Key>, Digests)>> {
        let entries = self.0.by_ref().take(KEYS_AT_ONCE).collect::<Result<Vec<_>>>()?;
        let parse = |(key, digest): (String, _)| Some((Key::from_json(&key)?, digest));
        let entries: Vec<_> = entries.into_iter().filter_map(parse).collect();
        let keys: Vec<_> = entries.iter().map(|(key, _)| key.clone()).collect();
        Ok((!keys.is_empty()).then(|| (keys, entries.into_iter().collect())))
    }
}
