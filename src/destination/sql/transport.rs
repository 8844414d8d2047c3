//! How scripts reach a warehouse.

use std::time::Duration;

use async_trait::async_trait;
use tokio::{sync::mpsc, time::Instant};

use super::Script;
use crate::base::error::{Error, Result};
use crate::target::Row;

#[async_trait]
pub trait Transport: Send + Sync {
    /// Runs the whole script, and sends its result to `pages`. `Ok` means committed.
    ///
    /// After an `Err`, no transaction is left open for a later script to find. At the deadline it
    /// cancels what is running. Errors have one of the five kinds, and the vendor's own words go
    /// only into `Error::with_vendor_text`.
    async fn run(&self, script: Script, deadline: Deadline, pages: Pages) -> Result<()>;

    /// Forgets connections and tokens.
    async fn disconnect(&self) {}

    fn is_local_file(&self) -> bool {
        false
    }

    /// What `DYNAMERGE_SECRET` has to hold, if this transport cannot do without it.
    fn secret_purpose(&self) -> Option<&'static str> {
        None
    }
}

/// Where a result goes, a page at a time, so that no table has to fit in memory.
pub struct Pages(pub mpsc::Sender<Vec<Row>>);

impl Pages {
    pub async fn send(&self, page: Vec<Row>) -> Result<()> {
        self.0.send(page).await.map_err(|_| reader_left())
    }

    #[cfg(feature = "duckdb")]
    pub fn blocking_send(&self, page: Vec<Row>) -> Result<()> {
        self.0.blocking_send(page).map_err(|_| reader_left())
    }
}

fn reader_left() -> Error {
    Error::fatal("the reader stopped before the end of the result")
}

#[derive(Clone, Copy, Debug)]
pub struct Deadline(Option<Instant>);

impl Deadline {
    pub const NONE: Self = Self(None);

    pub fn after(duration: Duration) -> Self {
        Self(Instant::now().checked_add(duration))
    }

    pub fn later_by(self, duration: Duration) -> Self {
        Self(self.0.and_then(|instant| instant.checked_add(duration)))
    }

    pub fn remaining(self) -> Option<Duration> {
        self.0.map(|instant| instant.saturating_duration_since(Instant::now()))
    }

    /// Abandons `work` at the deadline, and does not start it afterwards.
    pub async fn limit<T>(self, work: impl Future<Output = Result<T>>) -> Result<T> {
        match self.0 {
            None => work.await,
            Some(instant) if instant <= Instant::now() => Err(Self::passed()),
            Some(instant) => {
                tokio::time::timeout_at(instant, work).await.unwrap_or_else(|_| Err(Self::passed()))
            }
        }
    }

    pub fn has_passed(self) -> bool {
        self.remaining().is_some_and(|left| left.is_zero())
    }

    pub fn passed() -> Error {
        Error::transient(
            "time ran out before the warehouse answered; if this recurs, lower the batch size or raise the timeout",
        )
    }
}
