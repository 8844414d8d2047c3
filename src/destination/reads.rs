//! Reading a target's rows. Each cell comes back as it would be encoded.

use std::collections::BTreeMap;

use async_trait::async_trait;

use super::Catalogue;
use crate::base::error::Result;
use crate::base::time::Micros;
use crate::change::OrderToken;
use crate::item::Key;
use crate::target::{Field, Row, Target};

/// How many keys to read at once. Each read is a query, which BigQuery bills, but each item may be 400 KB.
pub const KEYS_AT_ONCE: usize = 1000;

pub enum RowSet {
    /// Live rows, in key order.
    Live { limit: Option<u64> },
    /// Live rows and the kept rows of deleted items, in any order.
    All,
    /// Live and kept rows of these keys, as `Target::encode_key` gives them.
    Keys(Vec<Row>),
    /// The newest tombstone of each key, in any order.
    Tombstones,
    /// Each record of the history once, deletes included, in any order.
    Records,
    /// The history's current versions: all, or those of these keys.
    OpenVersions(Option<Vec<Row>>),
    /// Live and kept rows of the keys that the audit added with this token.
    Audited(OrderToken),
    /// Up to `limit` live rows below this token whose keys the audit has not added.
    Unaudited { below: OrderToken, limit: u64 },
}

/// Receives rows a page at a time, so that no table has to fit in memory.
#[async_trait(?Send)]
pub trait Sink {
    async fn take(&mut self, page: Vec<Row>) -> Result<()>;
}

#[async_trait(?Send)]
impl<F: AsyncFnMut(Vec<Row>) -> Result<()>> Sink for F {
    async fn take(&mut self, page: Vec<Row>) -> Result<()> {
        self(page).await
    }
}

/// A read sees every write that was acknowledged before it began, but not what waits in the inbox.
#[async_trait(?Send)]
pub trait Reads: Statistics {
    /// Passes the rows to `take` a page at a time. Each row is indexed by slot, with its cells as they are encoded.
    async fn read(
        &self,
        target: &Target,
        catalogue: &Catalogue,
        selection: RowSet,
        take: &mut dyn Sink,
    ) -> Result<()>;

    /// Like `read`, but leaves out the items' values, which may be large.
    async fn read_keys(
        &self,
        target: &Target,
        catalogue: &Catalogue,
        selection: RowSet,
        take: &mut dyn Sink,
    ) -> Result<()>;

    /// Like `read`, but counts the rows first, and fails if fewer arrive than the deletes in between explain. Returns
    /// how many arrived. Selections by key, open versions and the audit's are not counted, so they are not checked.
    async fn read_whole(
        &self,
        target: &Target,
        catalogue: &Catalogue,
        selection: RowSet,
        take: &mut dyn Sink,
    ) -> Result<u64>;

    /// Returns every token from `earliest` on that these keys have in the table with this prefix.
    async fn tokens(
        &self,
        target: &Target,
        prefix: &str,
        keys: &[&Key],
        earliest: OrderToken,
    ) -> Result<Vec<(Key, OrderToken)>>;

    /// Returns the keys whose live row has the same token as their tombstone, so that either may be the later.
    async fn tied(&self, target: &Target) -> Result<Vec<(Key, OrderToken)>>;

    /// Passes to `take` the key and token of every row, tombstone and old version of these keys. With `partition`, the
    /// keys have only that attribute, and a loose collation may match other keys too.
    async fn traces(
        &self,
        target: &Target,
        catalogue: &Catalogue,
        keys: &[Row],
        partition: Option<&Field>,
        take: &mut dyn FnMut(Key, OrderToken),
    ) -> Result<()>;

    /// Returns all the rows of a selection that is known to be small.
    async fn rows(
        &self,
        target: &Target,
        catalogue: &Catalogue,
        selection: RowSet,
    ) -> Result<Vec<Row>> {
        let mut rows = Vec::new();
        self.read(target, catalogue, selection, &mut collect_into(&mut rows)).await?;
        Ok(rows)
    }
}

pub fn collect_into(rows: &mut Vec<Row>) -> impl AsyncFnMut(Vec<Row>) -> Result<()> {
    async |page| {
        rows.extend(page);
        Ok(())
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Totals {
    pub rows: u64,
    /// Rows of deleted items, which `rows` leaves out.
    pub kept: u64,
    pub tombstones: u64,
    /// Rows with anything in `_skippr_rescued`.
    pub rescued: u64,
}

/// A summary of a target's tables. Two fingerprints are equal only if nothing was written in between.
#[derive(PartialEq)]
pub struct Fingerprint {
    pub totals: Totals,
    /// The number of records in the history, or 0 if there is no history.
    pub records: u64,
    /// The greatest `_skippr_loaded_at` of each table, by the table's prefix.
    pub last_loads: BTreeMap<&'static str, Vec<Row>>,
}

/// An append that waits in the inbox.
#[derive(Clone, Debug)]
pub struct Waiting {
    pub id: String,
    pub bytes: u64,
    pub changes: u64,
    pub since: Micros,
}

#[async_trait(?Send)]
pub trait Statistics {
    async fn totals(&self, target: &Target, catalogue: &Catalogue) -> Result<Totals>;

    async fn fingerprint(&self, target: &Target, catalogue: &Catalogue) -> Result<Fingerprint>;

    /// Counts the history's versions, in all or of these keys. Returns `None` if there is no history.
    async fn count_versions(
        &self,
        target: &Target,
        catalogue: &Catalogue,
        keys: Option<Vec<Row>>,
    ) -> Result<Option<u64>>;

    /// Counts the tombstones from before `time`, and with `with_versions` the versions that had ended by then.
    async fn count_before(
        &self,
        target: &Target,
        catalogue: &Catalogue,
        time: Micros,
        with_versions: bool,
    ) -> Result<(u64, u64)>;

    /// Counts the live rows below `floor`, and all live rows.
    async fn count_below(&self, target: &Target, floor: OrderToken) -> Result<(u64, u64)>;

    /// Counts the rows in which each attribute is rescued. The JSON is parsed in this process, not in SQL.
    async fn count_rescued(&self, target: &Target) -> Result<BTreeMap<String, u64>>;

    /// Returns the greatest token in the rows, tombstones and history. With `below`, only smaller tokens count.
    async fn newest(
        &self,
        target: &Target,
        catalogue: &Catalogue,
        below: Option<OrderToken>,
    ) -> Result<Option<OrderToken>>;

    /// Returns when a row or a tombstone was last written, by the warehouse's clock.
    async fn last_loaded_at(&self, target: &Target) -> Result<Option<Micros>>;

    /// Lists the appends in the inbox, oldest first.
    async fn waiting(&self, target: &Target, catalogue: &Catalogue) -> Result<Vec<Waiting>>;

    /// Lists those of them that are a backfill's files, which wait for its commit.
    async fn uncommitted(&self, _: &Target) -> Result<Vec<Waiting>> {
        Ok(Vec::new())
    }
}
