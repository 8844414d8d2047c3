//! Spreads work that both computes and waits over the machine's cores.

use std::sync::{Mutex, MutexGuard, PoisonError};

use tokio::runtime::{Handle, RuntimeFlavor};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tracing::Instrument;

use super::error::{Error, Result};

pub fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

/// Dropping it stops the work that is left, wherever that next waits.
pub struct ThreadPool<T> {
    running: JoinSet<Result<T>>,
    alive: watch::Sender<()>,
}

impl<T: Send + 'static> ThreadPool<T> {
    pub fn new() -> Self {
        Self { running: JoinSet::new(), alive: watch::Sender::new(()) }
    }

    /// Starts `work` on a thread of its own. If all lanes were busy, it first waits for one, and
    /// returns what that gave. A runtime with a single thread does the work here and now.
    pub async fn start<F: Future<Output = Result<T>>>(
        &mut self,
        work: impl FnOnce() -> F + Send + 'static,
    ) -> Result<Option<T>> {
        let runtime = Handle::current();
        if runtime.runtime_flavor() == RuntimeFlavor::CurrentThread {
            return Box::pin(work()).await.map(Some);
        }
        // One more than the cores, since a lane may be waiting for the warehouse.
        let ended = if self.running.len() > cores() { self.next().await? } else { None };
        let (mut alive, span) = (self.alive.subscribe(), tracing::Span::current());
        self.running.spawn_blocking(move || {
            runtime.block_on(async {
                tokio::select! {
                    biased;
                    _ = alive.changed() => Err(stopped()),
                    outcome = Box::pin(work()).instrument(span) => outcome,
                }
            })
        });
        Ok(ended)
    }

    /// What the next lane to end gave. `None` once all have ended.
    pub async fn next(&mut self) -> Result<Option<T>> {
        self.running
            .join_next()
            .await
            .map(|ended| ended.unwrap_or_else(|_| Err(stopped())))
            .transpose()
    }
}

/// Starts work that blocks, on a thread of its own.
pub fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> impl Future<Output = Result<T>> {
    let task = tokio::task::spawn_blocking(work);
    async { task.await.unwrap_or_else(|_| Err(stopped())) }
}

pub fn stopped() -> Error {
    Error::fatal("a thread stopped before its work was done; run this again")
}

/// Locks a mutex whose data stays valid even if a holder has panicked.
pub fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
