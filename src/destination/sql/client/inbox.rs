//! The inbox: changes appended with no lock, to be merged many at once.

use super::{Inbox, changed_count};
use crate::base::error::Result;
use crate::base::hash::random_id;
use crate::base::time::{self, Micros};
use crate::destination::sql::Catalogue;
use crate::destination::sql::protocol::Counting;
use crate::destination::sql::protocol::inbox::{COLUMNS, column};
use crate::destination::sql::syntax::list;
use crate::target::{Batch, Row, Target, names, slot};

/// Keeps the list of ids in a merge's SQL to some 100 KB.
const MOST_APPENDS_PER_MERGE: usize = 2000;

#[derive(Clone, Debug)]
pub struct Waiting {
    pub id: String,
    bytes: u64,
    pub changes: u64,
    pub since: Micros,
}

impl Inbox<'_> {
    /// Whether the batch is too large to be written in one request.
    pub fn is_oversized(&self, target: &Target, batch: &Batch, counting: Counting) -> bool {
        let Some(inbox) =
            self.0.protocol.inbox().filter(|inbox| inbox.limits().write_bytes < usize::MAX)
        else {
            return false;
        };
        let delete_bytes = |row: &Row| {
            if crate::target::is_set(&row[slot::DELETED]) {
                json_bytes(&row[..target.rescued().slot])
            } else {
                0
            }
        };
        let bytes: usize = batch
            .rows()
            .iter()
            .map(|row| json_bytes(row) * inbox.copies(target, counting) + delete_bytes(row))
            .sum();
        bytes > inbox.limits().write_bytes
    }

    pub async fn create_inbox(&self, target: &Target) -> Result<()> {
        self.0.schema().create_log(target, names::INBOX, &COLUMNS).await
    }

    /// Returns the bytes appended. An append that is repeated gets a new id, and merges harmlessly.
    /// `ids` gets each id before it is used, since an append that fails may have been committed.
    pub async fn append(
        &self,
        target: &Target,
        batch: &Batch,
        ids: &mut Vec<String>,
    ) -> Result<u64> {
        let Some(inbox) = self.0.protocol.inbox().filter(|_| !batch.rows().is_empty()) else {
            return self.0.confirm(target).await.map(|()| 0);
        };
        let limit = inbox.limits().append_bytes;
        let sizes: Vec<usize> = batch.rows().iter().map(|row| json_bytes(row)).collect();
        for part in
            parts(batch.rows(), sizes.iter().map(|bytes| *bytes as u64), limit as u64, usize::MAX)
        {
            let id = random_id();
            ids.push(id.clone());
            self.append_as(target, &id, part).await?;
        }
        Ok(sizes.iter().sum::<usize>() as u64)
    }

    pub async fn append_as(&self, target: &Target, id: &str, rows: &[Row]) -> Result<()> {
        self.0
            .run_all(
                self.0
                    .protocol
                    .inbox()
                    .map(|inbox| inbox.append(target, id, rows))
                    .unwrap_or_default(),
            )
            .await
            .map(drop)
    }

    /// Removes appends that were never acknowledged.
    pub async fn discard(&self, target: &Target, ids: &[&str]) -> Result<()> {
        let syntax = self.0.syntax();
        let (inbox, id) = (syntax.table(&target.table(names::INBOX)), syntax.quote(column::ID));
        let ids = list(ids, |id| syntax.literal(id));
        self.0.define(vec![format!("DELETE FROM {inbox} WHERE {id} IN ({ids})")]).await
    }

    /// The appends that wait, oldest first.
    pub async fn waiting(&self, target: &Target, catalogue: &Catalogue) -> Result<Vec<Waiting>> {
        let (syntax, table) = (self.0.syntax(), target.table(names::INBOX));
        if !catalogue.has(&table) {
            return Ok(Vec::new());
        }
        let columns = list(&COLUMNS[..5], |(name, kind)| {
            syntax.to_text(&format!("i.{}", syntax.quote(name)), *kind)
        });
        let read = |row: &Row| {
            let [Some(id), _, Some(changes), Some(bytes), Some(since)] = &row[..] else {
                return None;
            };
            Some(Waiting {
                id: id.to_string(),
                bytes: bytes.parse().ok()?,
                changes: changes.parse().ok()?,
                since: time::from_iso(since)?.micros,
            })
        };
        let rows =
            self.0.query(format!("SELECT {columns} FROM {} AS i", syntax.table(&table))).await?;
        let damaged = || {
            crate::base::error::Error::fatal(format!(
                "{table} has a row that dynamerge did not write; delete that row"
            ))
        };
        let mut waiting = rows.iter().map(read).collect::<Option<Vec<_>>>().ok_or_else(damaged)?;
        waiting.sort_by_key(|append| append.since);
        Ok(waiting)
    }

    /// The appends in as few parts as can be merged at a time.
    pub fn merge_parts<'a>(&self, waiting: &'a [Waiting], most_bytes: u64) -> Vec<&'a [Waiting]> {
        let limit =
            self.0.inbox_limits().map_or(u64::MAX, |limits| limits.merge_bytes).min(most_bytes);
        parts(waiting, waiting.iter().map(|append| append.bytes), limit, MOST_APPENDS_PER_MERGE)
    }

    /// Says how many changes won, if that was counted.
    pub async fn merge(
        &self,
        target: &Target,
        appends: &[Waiting],
        counting: Counting,
    ) -> Result<Option<u64>> {
        let ids: Vec<_> = appends.iter().map(|append| append.id.as_str()).collect();
        self.merge_ids(target, &ids, counting).await
    }

    pub async fn merge_ids(
        &self,
        target: &Target,
        ids: &[&str],
        counting: Counting,
    ) -> Result<Option<u64>> {
        let script = self.0.protocol.inbox().map(|inbox| inbox.merge(target, ids, counting));
        Ok(changed_count(&self.0.run_all(script.into_iter().collect()).await?))
    }
}

/// Cuts `members` into runs within both limits. One that is too large by itself gets its own.
fn parts<T>(
    members: &[T],
    sizes: impl Iterator<Item = u64>,
    most_bytes: u64,
    most_members: usize,
) -> Vec<&[T]> {
    let (mut parts, mut start, mut bytes) = (Vec::new(), 0, 0);
    for (position, size) in sizes.enumerate() {
        if position > start && (bytes + size > most_bytes || position - start == most_members) {
            parts.push(&members[start..position]);
            (start, bytes) = (position, 0);
        }
        bytes += size;
    }
    parts.extend(Some(&members[start..]).filter(|rest| !rest.is_empty()));
    parts
}

/// At least the length of the row as JSON.
fn json_bytes(row: &[Option<crate::item::Text>]) -> usize {
    let escaped =
        |byte: u8| if byte < 0x20 { 6 } else { 1 + usize::from(byte == b'"' || byte == b'\\') };
    let width = row.iter().rposition(Option::is_some).map_or(0, |last| last + 1);
    3 + row[..width]
        .iter()
        .map(|cell| cell.as_ref().map_or(5, |text| 3 + text.bytes().map(escaped).sum::<usize>()))
        .sum::<usize>()
}
