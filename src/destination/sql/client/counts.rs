//! Counts and maximums over a target's tables, the same on every warehouse.

use std::collections::BTreeMap;

use async_trait::async_trait;

use super::SqlReads;
use super::reads::as_texts;
use crate::base::error::{Error, Result};
use crate::base::time::{self, Micros};
use crate::change::OrderToken;
use crate::destination::log_rows::{INBOX, foreign_row};
use crate::destination::sql::history::History;
use crate::destination::sql::{Script, list};
use crate::destination::{Catalogue, Fingerprint, Statistics, Totals, Waiting};
use crate::target::{ColumnType, Row, Target, cell_to_value, names, normalise, slot, tables};

#[async_trait(?Send)]
impl Statistics for SqlReads<'_> {
    async fn totals(&self, target: &Target, catalogue: &Catalogue) -> Result<Totals> {
        let syntax = self.0.syntax();
        catalogue.require(&target.name)?;
        catalogue.require(&target.table(names::TOMBSTONES))?;
        let is_rescued = format!("{} IS NOT NULL", syntax.column("t", target.rescued()));
        let conditions = ["1 = 1", &syntax.is_live("t", target), &is_rescued];
        let [stored, rows, rescued] = self.count(&syntax.rows(target), conditions).await?;
        let [tombstones] = self.count(&syntax.tombstones(target), ["1 = 1"]).await?;
        Ok(Totals { rows, kept: stored.saturating_sub(rows), tombstones, rescued })
    }

    async fn fingerprint(&self, target: &Target, catalogue: &Catalogue) -> Result<Fingerprint> {
        let mut last_loads = BTreeMap::new();
        for prefix in tables::item_prefixes(&target.state.policy) {
            catalogue.require(&target.table(prefix))?;
            last_loads.insert(prefix, self.last_load(target, prefix).await?);
        }
        let [records] = match History::as_listed(self.0.syntax(), target, catalogue) {
            Some(history) => self.count(&history.records(), ["1 = 1"]).await?,
            None => [0],
        };
        Ok(Fingerprint { last_loads, records, totals: self.totals(target, catalogue).await? })
    }

    async fn count_versions(
        &self,
        target: &Target,
        catalogue: &Catalogue,
        keys: Option<Vec<Row>>,
    ) -> Result<Option<u64>> {
        let mut script = Script::default();
        let Some(history) = self.history(target, catalogue, keys, &mut script) else {
            return Ok(None);
        };
        catalogue.require(&target.table(names::HISTORY))?;
        self.count_in(script, &history.versions(), ["1 = 1"]).await.map(|[count]| Some(count))
    }

    async fn count_before(
        &self,
        target: &Target,
        catalogue: &Catalogue,
        time: Micros,
        with_versions: bool,
    ) -> Result<(u64, u64)> {
        let syntax = self.0.syntax();
        tables::item_prefixes(&target.state.policy)
            .try_for_each(|prefix| catalogue.require(&target.table(prefix)))?;
        let token = syntax.column("t", target.field(slot::TOKEN));
        let is_old = format!("{token} < {}", syntax.token(OrderToken::first_at(time)));
        let [tombstones] = self.count(&syntax.tombstones(target), [&is_old]).await?;
        let [versions] =
            match History::as_listed(syntax, target, catalogue).filter(|_| with_versions) {
                Some(history) => {
                    self.count(&history.versions(), [&history.has_ended_before(time)]).await?
                }
                None => [0],
            };
        Ok((tombstones, versions))
    }

    async fn count_below(&self, target: &Target, floor: OrderToken) -> Result<(u64, u64)> {
        let syntax = self.0.syntax();
        let conditions = [syntax.is_live_below("t", target, floor), syntax.is_live("t", target)];
        self.count(&syntax.rows(target), [&conditions[0], &conditions[1]]).await.map(Into::into)
    }

    async fn count_rescued(&self, target: &Target) -> Result<BTreeMap<String, u64>> {
        let (syntax, field) = (self.0.syntax(), target.rescued());
        let (column, text) = (syntax.column("t", field), as_texts(syntax, [field]));
        let rows = syntax.rows(target);
        let select = format!("SELECT {text} FROM {rows} AS t WHERE {column} IS NOT NULL");
        let mut counts = BTreeMap::new();
        let count = async |page: Vec<Row>| {
            for rescued in page.iter().filter_map(|row| target.decoder().read_rescued(row)) {
                for (name, _) in rescued.iter() {
                    *counts.entry(name.to_owned()).or_default() += 1;
                }
            }
            Ok(())
        };
        self.by_slot(target, &[field], Script::query(select), count).await?;
        Ok(counts)
    }

    async fn newest(
        &self,
        target: &Target,
        catalogue: &Catalogue,
        below: Option<OrderToken>,
    ) -> Result<Option<OrderToken>> {
        let syntax = self.0.syntax();
        let token = syntax.column("t", target.field(slot::TOKEN));
        let condition = below.map(|below| format!(" WHERE {token} < {}", syntax.token(below)));
        let condition = condition.unwrap_or_default();
        let greatest = syntax.to_text(&format!("MAX({token})"), ColumnType::Token);
        let mut newest = None;
        let prefixes = tables::item_prefixes(&target.state.policy);
        for prefix in prefixes.filter(|prefix| catalogue.has(&target.table(prefix))) {
            let stored = self.stored(target, catalogue, prefix);
            let select = format!("SELECT {greatest} FROM {stored} AS t{condition}");
            let texts = self.0.texts(select).await?;
            newest = newest.max(texts.iter().find_map(|text| OrderToken::parse(text)));
        }
        // ClickHouse's maximum of no rows is zero.
        Ok(newest.filter(|token| token.time() > 0))
    }

    async fn last_loaded_at(&self, target: &Target) -> Result<Option<Micros>> {
        let mut last = None;
        for prefix in ["", names::TOMBSTONES] {
            for text in self.last_load(target, prefix).await?.into_iter().flatten().flatten() {
                let cell = Some(normalise(text, ColumnType::Timestamp, &target.rules));
                let reading =
                    time::from_iso(&cell_to_value(&cell, ColumnType::Timestamp).to_text());
                last = last.max(reading.map(|reading| reading.micros));
            }
        }
        // ClickHouse's maximum of no rows is zero.
        Ok(last.filter(|time| *time > 0))
    }

    async fn waiting(&self, target: &Target, catalogue: &Catalogue) -> Result<Vec<Waiting>> {
        let (syntax, table) = (self.0.syntax(), target.table(names::INBOX));
        if !catalogue.has(&table) {
            return Ok(Vec::new());
        }
        let columns = list(&INBOX[..5], |(name, kind)| {
            syntax.to_text(&format!("i.{}", syntax.quote(name)), *kind)
        });
        let read = |row: &Row| {
            let [Some(id), _, Some(changes), Some(bytes), Some(since)] = &row[..] else {
                return None;
            };
            let (bytes, changes) = (bytes.parse().ok()?, changes.parse().ok()?);
            let since = time::from_iso(since)?.micros;
            Some(Waiting { id: id.to_string(), bytes, changes, since })
        };
        let rows =
            self.0.query(format!("SELECT {columns} FROM {} AS i", syntax.table(&table))).await?;
        let damaged = || foreign_row(&table);
        let mut waiting = rows.iter().map(read).collect::<Option<Vec<_>>>().ok_or_else(damaged)?;
        waiting.sort_by_key(|append| append.since);
        Ok(waiting)
    }
}

impl SqlReads<'_> {
    pub(super) async fn deletes_since(
        &self,
        target: &Target,
        fingerprint: &Fingerprint,
    ) -> Result<u64> {
        let syntax = self.0.syntax();
        // The times are compared as the warehouse prints them, since that text sorts chronologically.
        let loaded_at = as_texts(syntax, [target.field(slot::LOADED_AT)]);
        let rows = fingerprint.last_loads.get(names::TOMBSTONES);
        let last = rows.and_then(|rows| rows.iter().flatten().flatten().next());
        let is_later = format!("{loaded_at} > {}", syntax.literal(last.map_or("", |text| text)));
        self.count(&syntax.tombstones(target), [&is_later]).await.map(|[deletes]| deletes)
    }

    /// Counts the rows of `relation`, aliased as `t`, that meet each condition.
    async fn count<const N: usize>(
        &self,
        relation: &str,
        conditions: [&str; N],
    ) -> Result<[u64; N]> {
        self.count_in(Script::default(), relation, conditions).await
    }

    /// Like `count`, with a `script` that has the payloads that the relation refers to.
    async fn count_in<const N: usize>(
        &self,
        mut script: Script,
        relation: &str,
        conditions: [&str; N],
    ) -> Result<[u64; N]> {
        let syntax = self.0.syntax();
        let counts = list(conditions, |condition| {
            let count = syntax.count(&format!("CASE WHEN {condition} THEN 1 END"));
            syntax.to_text(&count, ColumnType::Integer)
        });
        script.push_query(format!("SELECT {counts} FROM {relation} AS t"));
        let rows = self.0.run(script).await?;
        let counts = rows.iter().flatten().map(|cell| cell.as_ref()?.parse().ok());
        let counts = counts.collect::<Option<Vec<u64>>>().and_then(|counts| counts.try_into().ok());
        counts.ok_or_else(|| Error::transient("the warehouse returned no count"))
    }

    /// Returns the table's greatest `_skippr_loaded_at`, as the warehouse prints it.
    async fn last_load(&self, target: &Target, prefix: &str) -> Result<Vec<Row>> {
        let (syntax, field) = (self.0.syntax(), target.field(slot::LOADED_AT));
        let latest = syntax.to_text(&format!("MAX({})", syntax.column("t", field)), field.kind);
        let table = syntax.table(&target.table(prefix));
        self.0.query(format!("SELECT {latest} FROM {table} AS t")).await
    }
}
