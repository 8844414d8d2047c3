//! Counts and maximums over a target's tables.

use std::collections::BTreeMap;

use async_trait::async_trait;

use super::Lake;
use super::groups::in_groups;
use super::history;
use super::table::{Found, Keys, Pending, Scan};
use crate::base::error::Result;
use crate::base::time::{self, Micros};
use crate::change::OrderToken;
use crate::destination::{Catalogue, Fingerprint, Statistics, Totals, Waiting};
use crate::item::Text;
use crate::target::{Row, Target, is_set, names, slot, tables, token_of};

#[async_trait(?Send)]
impl Statistics for Lake {
    async fn totals(&self, target: &Target, catalogue: &Catalogue) -> Result<Totals> {
        catalogue.require(&target.name)?;
        let tombstones =
            self.listed_contents(target, catalogue, names::TOMBSTONES).await?.rows(None);
        let (mut totals, rescued) =
            (Totals { tombstones, ..Totals::default() }, target.rescued().slot);
        let count = |row: Row| {
            *if is_set(&row[slot::DELETED]) { &mut totals.kept } else { &mut totals.rows } += 1;
            totals.rescued += u64::from(row[rescued].is_some());
        };
        self.each(target, "", &[slot::DELETED, rescued], count).await.map(|()| totals)
    }

    async fn fingerprint(&self, target: &Target, catalogue: &Catalogue) -> Result<Fingerprint> {
        let (mut last_loads, mut records) = (BTreeMap::new(), 0);
        for prefix in tables::item_prefixes(&target.state.policy) {
            catalogue.require(&target.table(prefix))?;
            last_loads.insert(prefix, vec![vec![self.last_load(target, prefix).await?]]);
        }
        if target.state.policy.history {
            let count = async |group| {
                records += history::distinct(target, group).len() as u64;
                Ok(())
            };
            let log = self.contents(target, names::HISTORY).await?;
            in_groups(&log, target, &history::records(target, None, false), count).await?;
        }
        Ok(Fingerprint { last_loads, records, totals: self.totals(target, catalogue).await? })
    }

    async fn count_versions(
        &self,
        target: &Target,
        catalogue: &Catalogue,
        keys: Option<Vec<Row>>,
    ) -> Result<Option<u64>> {
        if !target.state.policy.history {
            return Ok(None);
        }
        let keys = keys.map(|keys| Keys::new(target.identity(), &keys));
        self.versions_where(target, catalogue, keys.as_ref(), |_| true).await.map(Some)
    }

    async fn count_before(
        &self,
        target: &Target,
        catalogue: &Catalogue,
        time: Micros,
        with_versions: bool,
    ) -> Result<(u64, u64)> {
        tables::item_prefixes(&target.state.policy)
            .try_for_each(|prefix| catalogue.require(&target.table(prefix)))?;
        let (horizon, mut tombstones) = (OrderToken::first_at(time), 0);
        let count = |row: Row| tombstones += u64::from(token_of(&row) < Some(horizon));
        self.each(target, names::TOMBSTONES, &[slot::TOKEN], count).await?;
        if !with_versions || !target.state.policy.history {
            return Ok((tombstones, 0));
        }
        let time = time::to_sql(time).unwrap_or_default();
        let has_ended = |version: &Row| {
            history::valid_to(target, version).is_some_and(|end| end < time.as_str())
        };
        Ok((tombstones, self.versions_where(target, catalogue, None, has_ended).await?))
    }

    async fn count_below(&self, target: &Target, floor: OrderToken) -> Result<(u64, u64)> {
        let (table, token) = (self.contents(target, "").await?, target.field(slot::TOKEN));
        let (mut below, mut live, bound) = (0, table.rows(None), floor.to_text());
        let scan = Scan {
            fields: vec![token, target.field(slot::DELETED)],
            // Rows that are kept after their deletion may be in any file.
            below: (!target.state.policy.keeps_rows()).then_some((token, &bound)),
            ..Scan::default()
        };
        let count = |Found { row, .. }| match is_set(&row[slot::DELETED]) {
            true => live = live.saturating_sub(1),
            false => below += u64::from(token_of(&row) < Some(floor)),
        };
        self.ask(table.visit(&scan, count)).await.map(|()| (below, live))
    }

    async fn count_rescued(&self, target: &Target) -> Result<BTreeMap<String, u64>> {
        let mut counts = BTreeMap::new();
        let count = |row: Row| {
            for (name, _) in target.decoder().read_rescued(&row).unwrap_or_default().iter() {
                *counts.entry(name.to_owned()).or_default() += 1;
            }
        };
        self.each(target, "", &[target.rescued().slot], count).await.map(|()| counts)
    }

    async fn newest(
        &self,
        target: &Target,
        catalogue: &Catalogue,
        below: Option<OrderToken>,
    ) -> Result<Option<OrderToken>> {
        let mut newest = None;
        for prefix in tables::item_prefixes(&target.state.policy)
            .filter(|prefix| catalogue.has(&target.table(prefix)))
        {
            let note = |row: Row| {
                newest = newest
                    .max(token_of(&row).filter(|token| below.is_none_or(|below| *token < below)))
            };
            self.each(target, prefix, &[slot::TOKEN], note).await?;
        }
        Ok(newest.filter(|token| token.time() > 0))
    }

    async fn last_loaded_at(&self, target: &Target) -> Result<Option<Micros>> {
        let last =
            self.last_load(target, "").await?.max(self.last_load(target, names::TOMBSTONES).await?);
        Ok(last.and_then(|text| Some(time::from_iso(&text)?.micros)))
    }

    async fn waiting(&self, target: &Target, _: &Catalogue) -> Result<Vec<Waiting>> {
        self.uncommitted(target).await
    }

    async fn uncommitted(&self, target: &Target) -> Result<Vec<Waiting>> {
        let pending = self.table(&target.name).await?.into_iter().flat_map(|table| table.pending());
        let waiting = |Pending { name, rows, bytes, loaded_at }| Waiting {
            id: name,
            bytes,
            changes: rows,
            since: loaded_at,
        };
        Ok(pending.map(waiting).collect())
    }
}

impl Lake {
    /// Calls `each` with these slots of every row of the table with this prefix.
    async fn each(
        &self,
        target: &Target,
        prefix: &str,
        slots: &[usize],
        mut each: impl FnMut(Row),
    ) -> Result<()> {
        let scan = Scan {
            fields: slots.iter().map(|slot| target.field(*slot)).collect(),
            ..Scan::default()
        };
        self.ask(self.contents(target, prefix).await?.visit(&scan, |found: Found| each(found.row)))
            .await
    }

    async fn last_load(&self, target: &Target, prefix: &str) -> Result<Option<Text>> {
        let mut last = None;
        let note = |mut row: Row| last = last.take().max(row[slot::LOADED_AT].take());
        self.each(target, prefix, &[slot::LOADED_AT], note).await.map(|()| last)
    }

    async fn versions_where(
        &self,
        target: &Target,
        catalogue: &Catalogue,
        keys: Option<&Keys>,
        counts: impl Fn(&Row) -> bool,
    ) -> Result<u64> {
        let (log, mut count) = (self.listed_contents(target, catalogue, names::HISTORY).await?, 0);
        let take = async |group| {
            count +=
                history::versions(target, group).iter().filter(|version| counts(version)).count()
                    as u64;
            Ok(())
        };
        in_groups(&log, target, &history::records(target, keys, false), take).await.map(|()| count)
    }
}
