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

/// Runs work on several threads. Dropping the pool cancels unfinished work at its next await.
pub struct ThreadPool<T> {
    running: JoinSet<Result<T>>,
    alive: watch::Sender<()>,
}

impl<T: Send + 'static> ThreadPool<T> {
    pub fn new() -> Self {
        Self { running: JoinSet::new(), alive: watch::Sender::new(()) }
    }

    /// Starts `work` on a thread of its own. If the pool is full, first waits for a thread to finish, and returns that
    /// thread's result. On a single-threaded runtime, runs `work` in place and returns its result.
    pub async fn start<F: Future<Output = Result<T>>>(
        &mut self,
        work: impl FnOnce() -> F + Send + 'static,
    ) -> Result<Option<T>> {
        let runtime = Handle::current();
        if runtime.runtime_flavor() == RuntimeFlavor::CurrentThread {
            return Box::pin(work()).await.map(Some);
        }
        // The pool has one thread more than the cores, since a thread may be waiting for the warehouse.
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

    /// Returns the result of the next thread to finish, or `None` once all have finished.
    pub async fn next(&mut self) -> Result<Option<T>> {
        let ended = self.running.join_next().await;
        ended.map(|ended| ended.unwrap_or_else(|_| Err(stopped()))).transpose()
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
