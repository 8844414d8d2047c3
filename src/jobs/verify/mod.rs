//! Compares every item with its row, by value, and repairs what differs.
//!
//! One pass over each side finds suspects. They are then read again until they agree, or until the
//! stream has had time to deliver, so that a write in flight raises no alarm.

mod compare;
mod listing;
mod suspect;

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use compare::item_digest;
pub use compare::{Difference, Fault};
pub(super) use listing::Lister;
pub(super) use suspect::{Listing, Suspect};

use crate::aws::Table;
use crate::base::error::Result;
use crate::base::words::counted;
use crate::change::{Action, Change, OrderToken, Origin, Sequence, Timing};
use crate::item::Key;
use crate::jobs::inbox;
use crate::jobs::spill::{self, List};
use crate::pipeline::{Opened, Pipeline, SourceTable};
use crate::source::export::Export;
use crate::source::table::TableReader;
use crate::target::{Erasures, Event, StoredChange, Target, history};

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
    /// The items that pass `where`, and those that fail it.
    pub items: u64,
    pub filtered: u64,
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
        self.export.iter().try_for_each(|export| self.check_export(export))?;
        // The rows come first, so that the item of any listed row existed before the items were listed.
        let mut summary = Summary::default();
        let (rows, opened) =
            self.pipeline.retry.run(async || self.list_rows(&mut summary).await).await?;
        let (target, listing) = (&opened.target, self.listing().await?);
        let items = self.list_items(&opened, &mut summary).await?;
        let suspects =
            self.wait_out(target, spill::mismatches(items, rows).await?, listing).await?;

        for part in Suspect::parts(suspects)? {
            // The stamp is taken before the items are read, as in a backfill.
            let stamp = if self.repairs { Some(self.stamp().await?) } else { None };
            let differences = self.differences(target, &part?, listing).await?.into_iter();
            let (settled, moving): (Vec<_>, Vec<_>) =
                differences.partition(|found| found.is_steady && !found.is_too_new);
            summary.in_flight += moving.len() as u64;
            let mut remaining = None;
            if let Some(stamp) = stamp.filter(|_| !settled.is_empty()) {
                self.repair(&settled, stamp, listing).await?;
                let again: Vec<_> = settled.iter().map(|found| found.suspect("")).collect();
                let left = self.differences(target, &again, listing).await?.into_iter();
                remaining = Some(left.map(|found| found.key).collect::<HashSet<Key>>());
            }
            settled.iter().try_for_each(|found| {
                report(found, remaining.as_ref().is_some_and(|keys| !keys.contains(&found.key)))
            })?;
        }
        Ok(summary)
    }

    /// Loads the target and merges its inbox, so that changes that wait there do not count as differences.
    pub(super) async fn look(&self) -> Result<Opened> {
        let (pipeline, source) = (self.pipeline, &self.table.source);
        let target = pipeline.locks.unlocked(pipeline.registry.find(&source.name).await?).await?;
        let target = match inbox::take_in_if_possible(pipeline, &target).await? {
            // The changes may have brought new columns.
            true => pipeline.locks.unlocked(pipeline.registry.find(&source.name).await?).await?,
            false => target,
        };
        let hash_key = pipeline.registry.check_policy(&target, source).await?;
        let catalogue = pipeline.schema().catalogue(&target).await?;
        pipeline.merger.merge_once(&target, &catalogue, &mut Default::default()).await?;
        Ok(Opened::new(target, catalogue, hash_key, Erasures::default()))
    }

    /// Rechecks the suspects for up to `settle`. Returns those that still differ, with a digest or `IN_FLIGHT`.
    async fn wait_out(
        &self,
        target: &Target,
        mut suspects: List,
        listing: Listing,
    ) -> Result<List> {
        let (mut waited, mut pause, mut is_first) = (Duration::ZERO, Duration::from_secs(1), true);
        while suspects.len > 0 && (is_first || waited < self.settle) {
            for part in Suspect::parts(std::mem::take(&mut suspects))? {
                for found in self.differences(target, &part?, listing).await? {
                    let digest = item_digest(found.item.as_ref());
                    let Suspect { key, clear, digest } = found
                        .suspect(if is_first || found.is_steady { &digest } else { IN_FLIGHT });
                    suspects.push(&key.to_json(), &Suspect::noted(&digest, clear.as_ref()))?;
                }
            }
            if suspects.len > 0 {
                if std::mem::take(&mut is_first) && self.settle > pause {
                    tracing::info!(
                        "the two sides differ at {}; giving writes in flight {} to arrive",
                        counted(suspects.len, "key"),
                        counted(self.settle.as_secs(), "second")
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

    pub(super) async fn stamp(&self) -> Result<OrderToken> {
        self.pipeline.describe(&self.table.source.name).await?.stamp()
    }

    /// Describes a listing of the items that begins now, or that of the export.
    pub(super) async fn listing(&self) -> Result<Listing> {
        let exported = self.export.as_ref().and_then(|export| export.stamp.zip(export.taken_at()));
        let (stamp, began_at) = match exported {
            Some(exported) => exported,
            None => {
                self.stamp().await.map(|stamp| (stamp, stamp.read_time().unwrap_or_default()))?
            }
        };
        // A backfill that ended within the same second has the same stamp, which a delete must beat.
        Ok(Listing { began_at, stamp: OrderToken::first_at(stamp.time() + 1) })
    }

    /// Repairs the differences through the ordinary guarded write.
    pub(super) async fn repair(
        &self,
        differences: &[Difference],
        stamp: OrderToken,
        listing: Listing,
    ) -> Result<()> {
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
        for found @ Difference { key, clear, item, stored, .. } in differences {
            // An item that could not be read again may have come back since it was listed.
            let stamp = if clear.is_some() { stamp } else { listing.stamp };
            // A repair cannot replace a newer row, and the history would date the item from before it was written.
            if !found.is_history_wrong && found.token > Some(stamp) {
                continue;
            }
            if item.is_none() || found.fault == Fault::Duplicated {
                let token = if item.is_some() { just_before } else { stamp };
                let (key, stored) = (key.clone(), stored.clone());
                let delete = StoredChange::new(origin(found), key, token, Event::Delete, stored);
                deletes.push(Ok(delete));
            }
            if let Some((key, item)) = clear.clone().zip(item.clone()) {
                puts.push(Ok(Change::new(origin(found), key, stamp, Action::Put(item))));
            }
        }
        self.pipeline.writer.apply(&deletes).await.into_result()?;
        self.pipeline.merge_table(&self.table.source.name).await?;
        self.pipeline.writer.apply(&puts).await.into_result()?;
        self.pipeline.merge_table(&self.table.source.name).await.map(drop)
    }
}

impl Difference {
    fn suspect(&self, digest: &str) -> Suspect {
        Suspect { key: self.key.clone(), clear: self.clear.clone(), digest: digest.to_owned() }
    }
}
