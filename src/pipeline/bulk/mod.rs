//! Loads many changes on every core, and seldom takes the target's lock.
//!
//! Where a large write is cheap, the parts' rows are gathered into one. Elsewhere they are appended to the inbox, which
//! is merged at the end. Iceberg does both: each gathered write is a file, and the files are committed at the end.

mod buffer;

use std::sync::{Arc, Mutex};

use buffer::{Buffer, Encoded, Part};
use tokio::sync::{OnceCell, Semaphore};

use super::Counts;
use super::writer::by_source;
use crate::base::error::{Error, Kind, Result};
use crate::base::threads::{ThreadPool, locked};
use crate::change::{Change, OrderToken, Source};
use crate::destination::Counting;
use crate::pipeline::{Route, Writer};
use crate::target::Storable;

/// A parallel load into one target. Do not use it again after an error, since buffered rows may have been lost.
pub struct Bulk<C = Change> {
    shared: Arc<Shared<C>>,
    pool: ThreadPool<Counts>,
    has_begun: bool,
    merges: bool,
    pub counts: Counts,
}

struct Shared<C> {
    writer: Writer,
    table: String,
    buffer_bytes: Option<usize>,
    appends: bool,
    buffer: Mutex<Buffer<C>>,
    /// Threads write in turns, since more writes at once would only conflict or wait.
    turns: Semaphore,
    /// The target's greatest token before the first write.
    newest: OnceCell<Option<OrderToken>>,
}

impl<C: Storable + 'static> Bulk<C> {
    pub fn new(writer: &Writer, table: &str) -> Self {
        let capabilities = writer.destination().capabilities();
        let shared = Shared {
            writer: Writer { route: Route::Bulk, ..writer.clone() },
            table: table.to_owned(),
            buffer_bytes: capabilities.buffer_bytes,
            appends: capabilities.appends_bulk_loads(),
            buffer: Mutex::new(Buffer::new()),
            turns: Semaphore::new(capabilities.loads_at_once),
            newest: OnceCell::new(),
        };
        Self {
            shared: Arc::new(shared),
            pool: ThreadPool::new(),
            has_begun: false,
            merges: true,
            counts: Counts::default(),
        }
    }

    /// Turns off the periodic merges, for a load that many loaders share and only the last should merge.
    pub fn without_merging(self) -> Self {
        Self { merges: false, ..self }
    }

    /// Queues the changes that `make` returns. `bytes` is the rough size of the input that `make` holds. `make` runs on
    /// another thread, and runs again if the write fails. Nothing is durable before `flush`.
    pub async fn load(
        &mut self,
        bytes: usize,
        make: impl Fn() -> Result<Vec<C>> + Send + Sync + 'static,
    ) -> Result<()> {
        let (shared, part) = (self.shared.clone(), Part { make: Arc::new(make), bytes });
        self.counts +=
            self.pool.start(async move || shared.load(part).await).await?.unwrap_or_default();
        // The first part is loaded alone, so that it decides the columns' order and types the same way in every run.
        if !std::mem::replace(&mut self.has_begun, true) {
            self.join().await?;
            self.merge_leftovers().await?;
        }
        let limits = self.shared.writer.destination().capabilities().inbox.filter(|_| self.merges);
        let is_due = limits.is_some_and(|limits| self.counts.appended_bytes >= limits.merge_bytes);
        if is_due { self.merge().await } else { Ok(()) }
    }

    /// Makes all changes so far durable, though they may still wait in the inbox.
    pub async fn flush(&mut self) -> Result<()> {
        self.join().await?;
        self.counts += self.shared.write(|buffer| !buffer.is_empty()).await?;
        self.counts.stale =
            self.counts.read.saturating_sub(self.counts.changed + self.counts.filtered);
        Ok(())
    }

    /// Flushes, and empties the inbox.
    pub async fn merge(&mut self) -> Result<()> {
        self.flush().await?;
        let Shared { writer: Writer { opener, merger, .. }, table, .. } = &*self.shared;
        let registry = &opener.registry;
        let name = match &opener.staging {
            Some(name) => name.clone(),
            None => registry.retry.run(async || registry.find(table).await).await?.name,
        };
        self.counts.settle(merger.merge(&name).await?);
        Ok(())
    }

    /// Commits the files of a load that stopped early, so that the rows which they lose are not counted as this one's.
    async fn merge_leftovers(&self) -> Result<()> {
        let Shared { writer: writer @ Writer { opener, merger, .. }, table, .. } = &*self.shared;
        let is_due = self.merges && self.counts.appended == 0 && opener.staging.is_none();
        if is_due && writer.destination().loading().is_some() {
            let stored = async || opener.registry.stored(&Source::named(table)).await;
            if let Some(target) = opener.registry.retry.run(stored).await? {
                merger.merge(&target.name).await?;
            }
        }
        Ok(())
    }

    async fn join(&mut self) -> Result<()> {
        while let Some(counts) = self.pool.next().await? {
            self.counts += counts;
        }
        Ok(())
    }
}

impl<C: Storable> Shared<C> {
    async fn load(&self, part: Part<C>) -> Result<Counts> {
        let Some(limit) = self.buffer_bytes else { return self.apply(&[part]).await };
        let changes = (part.make)()?;
        if changes.is_empty() {
            return Ok(Counts::default());
        }
        let encoded =
            self.encode(&changes, limit).await.or_else(|error| self.leave_to_apply(error))?;
        let read = changes.len() as u64;
        drop(changes);
        locked(&self.buffer).add(part, encoded);
        Ok(Counts { read, ..self.write(|buffer| buffer.is_full(limit)).await? })
    }

    /// Returns `None` if a change is refused or the rows exceed `most_bytes`. `apply` handles both cases.
    async fn encode(&self, changes: &[C], most_bytes: usize) -> Result<Option<Encoded>> {
        let numbered: Vec<_> = changes.iter().map(|change| change as _).enumerate().collect();
        let admitted = self.writer.admit(&numbered, self.appends).await?;
        let rows = self.writer.plan_rows(&admitted.opened, &admitted.changes).await?;
        let batches = self.writer.encode(&admitted, &rows);
        let encoded = Encoded::new(admitted.opened.clone(), &rows, batches, most_bytes);
        let encoded = encoded.map(|encoded| encoded.with_filtered(admitted.filtered));
        Ok(encoded.filter(|_| admitted.refused.is_empty()))
    }

    /// Writes buffered rows until `is_due` is false. The result's `read` is 0, since `load` has counted the items.
    async fn write(&self, is_due: impl Fn(&Buffer<C>) -> bool) -> Result<Counts> {
        let mut total = Counts::default();
        while is_due(&locked(&self.buffer)) {
            let _turn = self.turns.acquire().await;
            // The thread that had the turn before may have taken the rows.
            let taken = Some(locked(&self.buffer))
                .filter(|buffer| is_due(buffer))
                .map(|mut buffer| buffer.take());
            let Some((parts, encoded)) = taken.map(Buffer::into_batch) else { break };
            let written = match encoded {
                Some(encoded) => self.deliver(encoded).await.map(Some),
                None => Ok(None),
            };
            total += match written.or_else(|error| self.leave_to_apply(error))? {
                Some(counts) => counts,
                None => Counts { read: 0, ..self.apply(&parts).await? },
            };
        }
        Ok(total)
    }

    async fn deliver(
        &self,
        Encoded { opened, batch, oldest, filtered, .. }: Encoded,
    ) -> Result<Counts> {
        let Some(oldest) = oldest else {
            // Nothing is written, but the state is still checked: a stale one may have left out changes wrongly.
            self.writer.destination().schema().confirm(&opened.target).await?;
            return Ok(Counts { filtered, ..Counts::default() });
        };
        let (destination, mut counting) =
            (self.writer.destination(), self.writer.merger.counting());
        // Without transactions, exact counts cost extra requests. Skip those if every change is sure to win.
        if counting == Counting::Exact && !destination.capabilities().has_transactions {
            let ask =
                async || destination.reads().newest(&opened.target, &opened.catalogue, None).await;
            if self.newest.get_or_try_init(ask).await?.unwrap_or(OrderToken::first_at(0)) < oldest {
                counting = Counting::IfFree;
            }
        }
        let counts = self.writer.deliver(&opened, batch, self.appends, counting).await?;
        Ok(Counts { filtered, ..counts })
    }

    /// Passes on a fatal error. For any other error it returns `None`, so that `apply` makes the next attempt.
    fn leave_to_apply<T>(&self, error: Error) -> Result<Option<T>> {
        match error.kind() {
            Kind::Fatal => return Err(error),
            // Threads that meet new attributes race for the columns, which is routine.
            Kind::StaleLayout => {}
            _ => self.writer.opener.registry.warnings.once(format!("{error} (retrying)")),
        }
        Ok(None)
    }

    /// Makes the parts' changes again, and writes them with retries and bisection.
    async fn apply(&self, parts: &[Part<C>]) -> Result<Counts> {
        let mut records = Vec::new();
        for part in parts {
            records.extend((part.make)()?.into_iter().map(Ok));
        }
        self.writer.apply_via(by_source(&records), self.appends).await.into_result()
    }
}
