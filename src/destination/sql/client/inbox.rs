//! The inbox as a table, to which changes are appended with no lock.

use async_trait::async_trait;

use super::{SqlInbox, changed_count};
use crate::base::error::{Kind, Result};
use crate::base::hash::random_id;
use crate::destination::log_rows::inbox as column;
use crate::destination::sql::list;
use crate::destination::{Appends, Counting, Inbox, Waiting, parts};
use crate::target::{Batch, Row, Target, is_set, names, slot};

/// Keeps the list of ids in a merge's SQL to some 100 KB.
const MOST_APPENDS_PER_MERGE: usize = 2000;

#[async_trait(?Send)]
impl Inbox for SqlInbox<'_> {
    fn is_oversized(&self, target: &Target, batch: &Batch, counting: Counting) -> bool {
        let (copies, limit) = (self.1.copies(target, counting), self.1.limits().write_bytes);
        let bytes = |row: &Row| {
            let tombstone =
                is_set(&row[slot::DELETED]).then(|| json_bytes(&row[..target.rescued().slot]));
            json_bytes(row) * copies + tombstone.unwrap_or(0)
        };
        limit < usize::MAX && batch.rows().iter().map(bytes).sum::<usize>() > limit
    }

    async fn append(&self, target: &Target, batch: &Batch, ids: &mut Vec<String>) -> Result<u64> {
        let sizes: Vec<_> = batch.rows().iter().map(|row| json_bytes(row) as u64).collect();
        let most_bytes = self.1.limits().append_bytes as u64;
        let parts = parts(batch.rows(), sizes.iter().copied(), most_bytes, usize::MAX);
        let parts: Vec<_> = parts.into_iter().map(|part| (random_id(), part)).collect();
        ids.extend(parts.iter().map(|(id, _)| id.clone()));
        if parts.len() > 1
            && let Some(script) = self.1.append_many(target, &parts)
        {
            match self.0.run(script).await {
                // Its quota may be used up, which does not limit the statements below.
                Err(error) if error.kind() == Kind::Fatal => {}
                outcome => return outcome.map(|_| sizes.iter().sum()),
            }
        }
        for (id, part) in parts {
            self.0.run_all(self.1.append(target, &id, part)).await?;
        }
        Ok(sizes.iter().sum())
    }

    async fn discard(&self, target: &Target, ids: &[&str]) -> Result<()> {
        let syntax = self.0.syntax();
        let (inbox, id) = (syntax.table(&target.table(names::INBOX)), syntax.quote(column::ID));
        let ids = list(ids, |id| syntax.literal(id));
        self.0.define(vec![format!("DELETE FROM {inbox} WHERE {id} IN ({ids})")]).await
    }
}

#[async_trait(?Send)]
impl Appends for SqlInbox<'_> {
    fn merge_parts<'a>(&self, waiting: &'a [Waiting], most_bytes: u64) -> Vec<&'a [Waiting]> {
        let limit = self.1.limits().merge_bytes.min(most_bytes);
        parts(waiting, waiting.iter().map(|append| append.bytes), limit, MOST_APPENDS_PER_MERGE)
    }

    async fn merge(
        &self,
        target: &Target,
        ids: &[&str],
        counting: Counting,
    ) -> Result<Option<u64>> {
        Ok(changed_count(&self.0.run(self.1.merge(target, ids, counting)).await?))
    }
}

/// Returns an upper bound on the length of the row as JSON.
fn json_bytes(row: &[Option<crate::item::Text>]) -> usize {
    let escaped =
        |byte: u8| if byte < 0x20 { 6 } else { 1 + usize::from(byte == b'"' || byte == b'\\') };
    let width = row.iter().rposition(Option::is_some).map_or(0, |last| last + 1);
    let quoted = |text: &str| 3 + text.bytes().map(escaped).sum::<usize>();
    3 + row[..width].iter().map(|cell| cell.as_deref().map_or(5, quoted)).sum::<usize>()
}
