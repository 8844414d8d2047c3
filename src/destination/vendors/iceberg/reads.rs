//! Reads rows. Each read sees one snapshot of its table.

use std::cmp::Ordering;

use async_trait::async_trait;
use foldhash::{HashMap, HashSet};

use super::Lake;
use super::groups::in_groups;
use super::history;
use super::merge::{digest, heads};
use super::table::{Contents, Found, Keys, Scan};
use crate::base::error::Result;
use crate::change::OrderToken;
use crate::destination::{Catalogue, Reads, RowSet, Sink};
use crate::item::{Key, Number};
use crate::target::{ColumnType, Field, Row, Target, is_set, names, slot, tables, token_of};

const PAGE_ROWS: usize = 1000;

#[async_trait(?Send)]
impl Reads for Lake {
    async fn read(
        &self,
        target: &Target,
        catalogue: &Catalogue,
        selection: RowSet,
        take: &mut dyn Sink,
    ) -> Result<()> {
        self.ask(self.select(target, catalogue, selection, true, take)).await
    }

    async fn read_keys(
        &self,
        target: &Target,
        catalogue: &Catalogue,
        selection: RowSet,
        take: &mut dyn Sink,
    ) -> Result<()> {
        self.ask(self.select(target, catalogue, selection, false, take)).await
    }

    /// No service can cut a file's rows short, so they need no count beforehand.
    async fn read_whole(
        &self,
        target: &Target,
        catalogue: &Catalogue,
        selection: RowSet,
        take: &mut dyn Sink,
    ) -> Result<u64> {
        let mut read = 0;
        let mut count = async |page: Vec<Row>| {
            read += page.len() as u64;
            take.take(page).await
        };
        self.read(target, catalogue, selection, &mut count).await.map(|()| read)
    }

    async fn tokens(
        &self,
        target: &Target,
        prefix: &str,
        keys: &[&Key],
        earliest: OrderToken,
    ) -> Result<Vec<(Key, OrderToken)>> {
        let rows: Vec<_> = keys.iter().map(|key| target.encoder().encode_key(key)).collect();
        let (keys, mut found) = (Keys::new(target.identity(), &rows), Vec::new());
        let each = |row: Found| {
            found.extend(
                target.decoder().key_and_token(&row.row).filter(|(_, token)| *token >= earliest),
            )
        };
        self.contents(target, prefix)
            .await?
            .visit(&Scan { keys: Some(&keys), ..heads(target) }, each)
            .await?;
        Ok(found)
    }

    async fn tied(&self, target: &Target) -> Result<Vec<(Key, OrderToken)>> {
        let (mut buried, mut tied) = (HashMap::default(), Vec::new());
        let note = |Found { row, .. }| buried.extend([(digest(target, &row), token_of(&row))]);
        self.contents(target, names::TOMBSTONES).await?.visit(&heads(target), note).await?;
        let compare = |Found { row, .. }| {
            if !is_set(&row[slot::DELETED])
                && buried.get(&digest(target, &row)) == Some(&token_of(&row))
            {
                tied.extend(target.decoder().key_and_token(&row));
            }
        };
        self.contents(target, "").await?.visit(&heads(target), compare).await.map(|()| tied)
    }

    /// A deleted row is a trace too, since its values stay in its file.
    async fn traces(
        &self,
        target: &Target,
        catalogue: &Catalogue,
        keys: &[Row],
        partition: Option<&Field>,
        take: &mut dyn FnMut(Key, OrderToken),
    ) -> Result<()> {
        let keys = Keys::new(
            partition.map_or_else(|| Vec::from_iter(target.identity()), |field| vec![field]),
            keys,
        );
        for prefix in tables::item_prefixes(&target.state.policy) {
            let scan = Scan { keys: Some(&keys), with_deleted: prefix.is_empty(), ..heads(target) };
            let each = |found: Found| {
                target
                    .decoder()
                    .key_and_token(&found.row)
                    .into_iter()
                    .for_each(|(key, token)| take(key, token))
            };
            self.listed_contents(target, catalogue, prefix).await?.visit(&scan, each).await?;
        }
        Ok(())
    }
}

impl Lake {
    /// Like `contents`, but a table that `catalogue` lacks is not waited for.
    pub(super) async fn listed_contents(
        &self,
        target: &Target,
        catalogue: &Catalogue,
        prefix: &str,
    ) -> Result<Contents> {
        catalogue.require(&target.table(prefix))?;
        self.contents(target, prefix).await
    }

    async fn select(
        &self,
        target: &Target,
        catalogue: &Catalogue,
        selection: RowSet,
        with_values: bool,
        take: &mut dyn Sink,
    ) -> Result<()> {
        let (width, is_live) = (target.fields().len(), |row: &Row| !is_set(&row[slot::DELETED]));
        let keys_of = |rows: &[Row]| Keys::new(target.identity(), rows);
        let rows = Scan {
            width,
            fields: if with_values { target.row_fields() } else { heads(target).fields },
            ..Scan::default()
        };
        let mut pass = async |page: Vec<Found>| {
            take.take(page.into_iter().map(|found| found.row).collect()).await
        };
        let table = async || self.listed_contents(target, catalogue, "").await;
        match selection {
            RowSet::All => table().await?.scan(&rows, pass).await,
            RowSet::Keys(keys) => {
                table().await?.scan(&Scan { keys: Some(&keys_of(&keys)), ..rows }, pass).await
            }
            RowSet::Tombstones => {
                let scan = Scan { fields: target.tombstone_fields(), ..rows };
                self.listed_contents(target, catalogue, names::TOMBSTONES)
                    .await?
                    .scan(&scan, pass)
                    .await
            }
            RowSet::Audited(step) => {
                let mut keys = Vec::new();
                self.audited(target, |row| {
                    keys.extend((token_of(&row) == Some(step)).then_some(row))
                })
                .await?;
                table().await?.scan(&Scan { keys: Some(&keys_of(&keys)), ..rows }, pass).await
            }
            RowSet::Unaudited { below, limit } => {
                let (mut met, mut unmet, table) = (HashSet::default(), Vec::new(), table().await?);
                self.audited(target, |row| met.extend([digest(target, &row)])).await?;
                let note = |Found { row, .. }| {
                    let is_unmet = is_live(&row)
                        && token_of(&row) < Some(below)
                        && !met.contains(&digest(target, &row));
                    unmet.extend((is_unmet && (unmet.len() as u64) < limit).then_some(row));
                };
                table.visit(&heads(target), note).await?;
                table.scan(&Scan { keys: Some(&keys_of(&unmet)), ..rows }, pass).await
            }
            RowSet::Live { limit } => {
                let (table, mut first) = (table().await?, Vec::new());
                let limit = limit.map_or(usize::MAX, |limit| limit as usize);
                let cut = |rows: &mut Vec<Row>| {
                    rows.sort_by(|a, b| by_key(target, a, b));
                    rows.truncate(limit);
                };
                let note = |Found { row, .. }| {
                    first.extend(is_live(&row).then_some(row));
                    if first.len() >= limit.saturating_mul(2).max(PAGE_ROWS) {
                        cut(&mut first);
                    }
                };
                table.visit(&heads(target), note).await?;
                cut(&mut first);
                // Only the keys are sorted at once, since the items may not fit in memory.
                for keys in first.chunks(100 * PAGE_ROWS) {
                    let mut page = Vec::new();
                    table
                        .visit(&Scan { keys: Some(&keys_of(keys)), ..rows.clone() }, |found| {
                            page.push(found)
                        })
                        .await?;
                    page.sort_by(|a, b| by_key(target, &a.row, &b.row));
                    pass(page).await?;
                }
                Ok(())
            }
            RowSet::Records => {
                let log = self.listed_contents(target, catalogue, names::HISTORY).await?;
                let scan = Scan { width, ..history::records(target, None, with_values) };
                in_groups(&log, target, &scan, async |group| {
                    take.take(history::distinct(target, group)).await
                })
                .await
            }
            RowSet::OpenVersions(keys) => {
                let (log, keys) = (
                    self.listed_contents(target, catalogue, names::HISTORY).await?,
                    keys.as_deref().map(keys_of),
                );
                let open = async |group| {
                    let mut open = history::versions(target, group);
                    open.retain(|version| history::valid_to(target, version).is_none());
                    open.iter_mut().for_each(|version| version.truncate(width));
                    take.take(open).await
                };
                in_groups(&log, target, &history::records(target, keys.as_ref(), with_values), open)
                    .await
            }
        }
    }

    async fn audited(&self, target: &Target, mut each: impl FnMut(Row)) -> Result<()> {
        self.contents(target, names::AUDITED)
            .await?
            .visit(&heads(target), |found| each(found.row))
            .await
    }
}

fn by_key(target: &Target, a: &Row, b: &Row) -> Ordering {
    let compare = |field: &Field| {
        let number = |row: &Row| Number::parse(row[field.slot].as_ref()?);
        match field.kind {
            ColumnType::Integer | ColumnType::Decimal { .. } | ColumnType::Float => {
                number(a).cmp(&number(b))
            }
            _ => a[field.slot].cmp(&b[field.slot]),
        }
    };
    target.key_fields().iter().map(compare).find(|order| order.is_ne()).unwrap_or(Ordering::Equal)
}
