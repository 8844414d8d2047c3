//! Acts on the kind of an error.

use std::sync::atomic::Ordering;
use std::time::Duration;

use super::Pipeline;
use crate::base::error::{Kind, Result};
use crate::base::retry::Retry;
use crate::destination::Deadline;

pub const PATIENCE: Duration = Duration::from_secs(60);
pub const HASTE: Duration = Duration::from_secs(3);
/// Work that always gets some way and then fails must end too.
const MOST_RENEWALS: u32 = 10;

/// A pause may be this long at first, and twice as long after each failure.
const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

/// Lost races are common and pass quickly, so only later failures are worth a log line.
const QUIET_FAILURES: u32 = 6;

impl Pipeline {
    /// Runs `work` until it succeeds, fails for good, or time runs out.
    pub async fn attempt<T>(&self, mut work: impl AsyncFnMut() -> Result<T>) -> Result<T> {
        let (mut failures, mut has_reread_secret) = (0, false);
        let limit = if self.is_hasty { Deadline::NONE } else { self.deadline };
        let (mut give_up, mut renewals) = (limit, 0);
        loop {
            let progress = self.shared.progress.load(Ordering::Relaxed);
            // Boxed, since nested attempts would otherwise make futures too deep to compile.
            let error = match Box::pin(work()).await {
                Ok(value) => return Ok(value),
                Err(error) => error,
            };
            if self.shared.progress.load(Ordering::Relaxed) > progress && renewals < MOST_RENEWALS {
                (give_up, failures, has_reread_secret) = (limit, 0, false);
                renewals += 1;
            }
            match error.kind() {
                Kind::Transient => {}
                Kind::StaleLayout => self.memory().opened.clear(),
                Kind::Authentication => {
                    self.warehouse.forget_credentials().await;
                    if std::mem::replace(&mut has_reread_secret, true) {
                        return Err(error);
                    }
                }
                Kind::Rejected | Kind::Fatal => return Err(error),
            }
            if give_up.remaining().is_none() {
                give_up = Deadline::after(self.patience);
            }
            let longest = FIRST_PAUSE.saturating_mul(1 << failures.min(16)).min(LONGEST_PAUSE);
            let pause = longest.mul_f64(0.25 + 0.75 * fastrand::f64());
            if [give_up, self.deadline]
                .iter()
                .filter_map(|end| end.remaining())
                .any(|left| left <= pause)
            {
                return Err(error);
            }
            failures += 1;
            if failures == QUIET_FAILURES {
                tracing::warn!("{error} (retrying)");
            }
            self.shared.retries.fetch_add(1, Ordering::Relaxed);
            tokio::time::sleep(pause).await;
        }
    }

    /// Long work calls this as it goes, so that a late failure gets as much patience as the first.
    pub fn note_progress(&self) {
        self.shared.progress.fetch_add(1, Ordering::Relaxed);
    }

    /// How many times any work has been retried so far.
    pub(super) fn retries(&self) -> u64 {
        self.shared.retries.load(Ordering::Relaxed)
    }
}

impl Retry for Pipeline {
    async fn retry<T>(&self, work: impl AsyncFnMut() -> Result<T>) -> Result<T> {
        self.attempt(work).await
    }
}
