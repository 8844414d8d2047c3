//! Copies a target's tombstones, rows and history, at their own tokens, into a staging target with the new layout.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use super::Plan;
use crate::base::error::{Error, Result};
use crate::base::threads::locked;
use crate::change::{OrderToken, Origin, Timing};
use crate::destination::{Catalogue, RowSet, Totals};
use crate::item::Key;
use crate::pipeline::{Bulk, Pipeline, SourceTable, Writer};
use crate::target::{
    Event, Layout, Reach, Redaction, Row, State, StoredChange, Target, is_set, row_bytes, slot,
};

const BATCH_ROWS: usize = 10_000;
const BATCH_BYTES: usize = 8 << 20;

pub struct Copied {
    /// The staging target's layout, which includes any columns that the copy added.
    pub layout: Layout,
    /// The token of the newest row that may be wrong, and that only a backfill can confirm.
    pub doubt: Option<OrderToken>,
}

/// Copies `from` into the staging target. A retry writes to the same staging target again.
pub async fn copy(
    pipeline: &Pipeline,
    from: &Target,
    catalogue: &Catalogue,
    plan: &Plan,
    staging: &str,
) -> Result<Copied> {
    let source = &plan.next.source;
    let state = State::new(source.clone(), plan.next.policy.clone(), plan.next.layout.clone());
    let writer = pipeline.writer.for_staging(&Target::new(staging, state, &from.rules)).await?;
    let before = pipeline.reads().fingerprint(from, catalogue).await?;
    let Totals { rows, kept, tombstones, .. } = before.totals;
    let has_history = from.state.policy.history && plan.next.policy.history;
    let records = if has_history { before.records } else { 0 };
    let bar = crate::base::progress::bar("migrate", rows + kept + tombstones + records);
    // A new history starts from the rows. A kept row has its tombstone's token, and must come
    // second to win the tie.
    let reach = if has_history { Reach::Table } else { Reach::Both };
    let parts = [(RowSet::Tombstones, reach), (RowSet::All, reach)];
    // An earlier release may have stored a put and a delete under one token. The row stays until a backfill decides.
    let tied: HashMap<_, _> = pipeline.reads().tied(from).await?.into_iter().collect();
    let tombstones = tombstones.saturating_sub(tied.len() as u64);
    let copier = Arc::new(Copier {
        from: from.clone(),
        next: plan.next.clone(),
        redaction: Redaction::new(&from.state.policy, &plan.next.policy, &plan.removed),
        doubt: Mutex::new(tied.values().max().copied()),
        tied,
    });
    let mut still_kept = 0;
    let history = has_history.then_some((RowSet::Records, Reach::History));
    for (selection, reach) in parts.into_iter().chain(history) {
        let has_images = matches!(selection, RowSet::All);
        let is_tombstone = matches!(selection, RowSet::Tombstones);
        let mut bulk = Bulk::new(&Writer { reach, ..writer.clone() }, &source.name);
        let (mut rows, mut bytes) = (Vec::new(), 0);
        let mut load = async |rows: Vec<Row>, bytes| {
            let copier = copier.clone();
            let one = move |row: &Row| copier.change(row, is_tombstone, has_images);
            bulk.load(bytes, move || rows.iter().map(&one).filter_map(Result::transpose).collect())
                .await
        };
        let mut take = async |page: Vec<Row>| {
            bar.inc(page.len() as u64);
            for row in page {
                let is_kept = has_images && is_set(&row[slot::DELETED]);
                still_kept +=
                    u64::from(is_kept && plan.next.policy.keeps(is_set(&row[slot::EXPIRED])));
                bytes += row_bytes(&row);
                rows.push(row);
                if rows.len() >= BATCH_ROWS || bytes >= BATCH_BYTES {
                    load(std::mem::take(&mut rows), std::mem::take(&mut bytes)).await?;
                }
            }
            pipeline.retry.record_progress();
            Ok(())
        };
        pipeline.reads().read_whole(from, catalogue, selection, &mut take).await?;
        load(rows, bytes).await?;
        bulk.merge().await?;
    }
    // ClickHouse has no lock to stop an insert that was already under way.
    if pipeline.reads().fingerprint(from, catalogue).await? != before {
        return Err(Error::stale("a late write reached the target while it was being copied"));
    }
    let wanted = SourceTable::keyed(source.clone(), plan.next.layout.key_schema());
    let copied = pipeline.retry.run(async || writer.opener.reopen(&wanted).await).await?;
    if copied.target.state.status.is_backfill_due() {
        return Err(Error::fatal("the copy lost a table while it was being made; run this again"));
    }
    let after = pipeline.reads().fingerprint(&copied.target, &copied.catalogue).await?;
    if has_history && after.records != records {
        return Err(Error::fatal(format!(
            "the copy of the history has {} records, where that of {} has {records}; run this again",
            after.records, from.name
        )));
    }
    let copy = after.totals;
    // A kept row whose tombstone was lost gets one again.
    if (copy.rows, copy.kept) != (rows, still_kept)
        || !(tombstones..=tombstones + kept).contains(&copy.tombstones)
    {
        return Err(Error::fatal(format!(
            "the copy has {} rows and {} tombstones, where {} has {} and {tombstones}; \
             if rows were changed by hand, repair them with `verify --repair` under the former configuration, and run this again",
            copy.rows + copy.kept,
            copy.tombstones,
            from.name,
            rows + still_kept,
        )));
    }
    let doubt = *locked(&copier.doubt);
    Ok(Copied { layout: copied.target.state.layout.clone(), doubt })
}

/// Turns stored rows back into changes.
struct Copier {
    from: Target,
    next: State,
    redaction: Redaction,
    tied: HashMap<Key, OrderToken>,
    doubt: Mutex<Option<OrderToken>>,
}

impl Copier {
    fn change(
        &self,
        row: &Row,
        is_tombstone: bool,
        has_image: bool,
    ) -> Result<Option<StoredChange<'static>>> {
        let Self { from, next, .. } = self;
        let damaged = || {
            Error::fatal(format!(
                "{} has a row without a key or an order token; delete that row, and run this again",
                from.name
            ))
        };
        let (key, token) = from.decoder().key_and_token(row).ok_or_else(damaged)?;
        if !from.decoder().is_legible(row) {
            return Err(Error::fatal(format!(
                "{} has a row whose _skippr_rescued or packed column is not what dynamerge wrote, so a copy would lose it; \
             correct or delete that row, and run this again",
                from.name
            )));
        }

        if is_tombstone && self.tied.contains_key(&key) {
            return Ok(None);
        }
        let (item, has_guessed) = self.redaction.apply(from.decoder().item_of(row));
        if has_guessed && has_image && !is_set(&row[slot::DELETED]) {
            let mut doubt = locked(&self.doubt);
            *doubt = doubt.max(Some(token));
        }
        let is_delete = is_tombstone || is_set(&row[slot::DELETED]);
        let event = if is_delete { Event::delete(is_set(&row[slot::EXPIRED])) } else { Event::Put };
        let image = (has_image || !is_delete).then_some(item);
        let timing = from
            .encoder()
            .timing_of(row)
            .or(token.read_time().map(Timing::ReadBy))
            .unwrap_or(Timing::Exact);
        let origin = Origin::unstreamed(&next.source, timing);
        Ok(Some(StoredChange::new(origin, key, token, event, image)))
    }
}
