//! Loads many changes on every core, and seldom takes the target's lock.
//!
//! Where a large write is cheap, the parts' rows are gathered into one. Elsewhere each part is
//! appended to the inbox, which is merged at the end.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tokio::sync::OnceCell;

use super::buffer::{Buffer, Encoded, Part};
use super::{Counts, Pipeline};
use crate::base::error::Result;
use crate::base::threads::ThreadPool;
use crate::change::{Change, OrderToken};
use crate::destination::Counting;

/// After an error, rows may be lost, so it must not be used again.
pub struct Bulk {
    shared: Arc<Shared>,
    pool: ThreadPool<Counts>,
    table: String,
    has_begun: bool,
    merges: bool,
    pub counts: Counts,
}

struct Shared {
    pipeline: Pipeline,
    buffer: Mutex<Buffer>,
    /// Lanes write in turns, since two at once would only undo each other.
    turn: tokio::sync::Mutex<()>,
    /// The target's greatest token before the first write.
    newest: OnceCell<Option<OrderToken>>,
}

impl Bulk {
    pub fn new(pipeline: &Pipeline, table: &str) -> Self {
        let appends = pipeline.warehouse.buffer_bytes().is_none();
        let pipeline = Pipeline { appends, ..pipeline.clone() };
        let shared = Shared {
            pipeline,
            buffer: Mutex::default(),
            turn: Default::default(),
            newest: OnceCell::new(),
        };
        Self {
            shared: Arc::new(shared),
            pool: ThreadPool::new(),
            table: table.to_owned(),
            has_begun: false,
            merges: true,
            counts: Counts::default(),
        }
    }

    /// For one of many loaders, of which only the last should merge.
    pub fn without_merging(self) -> Self {
        Self { merges: false, ..self }
    }

    /// Takes on the changes that `make` gives, from about `bytes` that it holds. It is called on
    /// another thread, and again if their write fails. Nothing is durable before `flush`.
    pub async fn load(
        &mut self,
        bytes: usize,
        make: impl Fn() -> Result<Vec<Change>> + Send + Sync + 'static,
    ) -> Result<()> {
        let (shared, part) = (self.shared.clone(), Part { make: Arc::new(make), bytes });
        self.counts +=
            self.pool.start(async move || shared.load(part).await).await?.unwrap_or_default();
        // The first items alone decide the columns' order and types, so that every run gives the same.
        if !std::mem::replace(&mut self.has_begun, true) {
            self.join().await?;
        }
        let limits = self.shared.pipeline.warehouse.inbox_limits().filter(|_| self.merges);
        let is_due = limits.is_some_and(|limits| self.counts.appended_bytes >= limits.merge_bytes);
        if is_due { self.merge().await } else { Ok(()) }
    }

    /// `Ok` means that all changes so far are durable, though they may still wait in the inbox.
    pub async fn flush(&mut self) -> Result<()> {
        self.join().await?;
        self.counts += self.shared.write(|buffer| !buffer.is_empty()).await?;
        self.counts.stale = self.counts.read.saturating_sub(self.counts.changed);
        Ok(())
    }

    /// Flushes, and empties the inbox.
    pub async fn merge(&mut self) -> Result<()> {
        self.flush().await?;
        self.counts.settle(self.shared.pipeline.merge_table(&self.table).await?);
        Ok(())
    }

    async fn join(&mut self) -> Result<()> {
        while let Some(counts) = self.pool.next().await? {
            self.counts += counts;
        }
        Ok(())
    }
}

impl Shared {
    async fn load(&self, part: Part) -> Result<Counts> {
        let Some(limit) = self.pipeline.warehouse.buffer_bytes() else {
            return self.apply(&[part]).await;
        };
        let (read, encoded) = match &(part.make)()?[..] {
            [] => return Ok(Counts::default()),
            changes => (changes.len() as u64, self.pipeline.encode(changes, limit).await),
        };
        self.buffer().add(part, encoded);
        Ok(Counts { read, ..self.write(|buffer| buffer.is_full(limit)).await? })
    }

    /// Writes what is gathered for as long as that is due. Its `read` was counted before.
    async fn write(&self, is_due: impl Fn(&Buffer) -> bool) -> Result<Counts> {
        let mut total = Counts::default();
        while is_due(&self.buffer()) {
            let _turn = self.turn.lock().await;
            // The lane before may have taken it.
            let taken =
                Some(self.buffer()).filter(|buffer| is_due(buffer)).map(|mut buffer| buffer.take());
            let Some((parts, encoded)) = taken.map(Buffer::into_batch) else { break };
            total += match self.write_at_once(encoded).await {
                Some(counts) => counts,
                None => Counts { read: 0, ..self.apply(&parts).await? },
            };
        }
        Ok(total)
    }

    /// `None` unless it is known to be committed.
    async fn write_at_once(&self, encoded: Option<Encoded>) -> Option<Counts> {
        let Encoded { opened, batch, oldest, .. } = encoded?;
        let (target, warehouse) = (&opened.target, &self.pipeline.warehouse);
        let (counts, mut counting) = (Counts::if_all_win(target, &batch), self.pipeline.counting());
        // Without a transaction, counting takes requests of its own. No need, where all must win.
        if counting == Counting::Exact && warehouse.inbox_limits().is_none() {
            let ask = async || warehouse.reads().newest(target, &opened.catalogue, None).await;
            if self.newest.get_or_try_init(ask).await.ok()?.unwrap_or(OrderToken::first_at(0))
                < oldest
            {
                counting = Counting::IfFree;
            }
        }
        let changed = warehouse.write(target, batch, counting).await.ok()?;
        Some(Counts { changed: changed.unwrap_or(counts.changed), ..counts })
    }

    /// The ordinary write, which retries, rebuilds stale rows, and names what is at fault.
    async fn apply(&self, parts: &[Part]) -> Result<Counts> {
        let mut records = Vec::new();
        for part in parts {
            records.extend((part.make)()?.into_iter().map(Ok));
        }
        self.pipeline.apply(&records).await.into_result()
    }

    fn buffer(&self) -> MutexGuard<'_, Buffer> {
        self.buffer.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
