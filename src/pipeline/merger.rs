//! Merges what waits in a target's inbox.

use super::bisection::Bisection;
use super::{Caller, Locks, sync_schema};
use crate::base::deadline::Deadline;
use crate::base::error::{Kind, Result};
use crate::base::retry::Retry;
use crate::base::time::Micros;
use crate::destination::{Appends, Catalogue, Counting};
use crate::target::{Target, names};

/// Limits one merge in Lambda. A merge that outlasts the function is rolled back, and would be no smaller next time.
const FUNCTION_MERGE_BYTES: u64 = 256 << 20;

#[derive(Clone, Copy, Debug, Default)]
pub struct Merged {
    /// Changes taken out of the inbox.
    pub merged: u64,
    /// The merged changes that won against what was stored.
    pub changed: u64,
    /// When the oldest waiting change was appended.
    pub oldest: Option<Micros>,
}

#[derive(Clone)]
pub struct Merger {
    pub(super) locks: Locks,
    pub(super) caller: Caller,
}

impl Merger {
    /// Merges the target's inbox. This needs no configuration, since the rows were built under the stored policy.
    pub async fn merge(&self, name: &str) -> Result<Merged> {
        let mut merged = Merged::default();
        self.merge_counting(name, &mut merged).await.map(|()| merged)
    }

    /// Merges like `merge`, and counts each committed part in `merged`, even if a later part fails.
    pub async fn merge_counting(&self, name: &str, merged: &mut Merged) -> Result<()> {
        self.locks.retry.run(async || self.try_merge(name, merged).await).await
    }

    async fn try_merge(&self, name: &str, merged: &mut Merged) -> Result<()> {
        let Some(stored) = self.locks.destination.schema().load(name).await? else { return Ok(()) };
        let stored = self.locks.writable(stored).await?;
        let (target, catalogue) =
            sync_schema(&*self.locks.destination, &stored, |_| Ok(stored.state.clone())).await?;
        self.merge_once(&target, &catalogue, merged).await
    }

    /// Merges the appends that are waiting, but not those that arrive meanwhile. An empty inbox costs no MERGE.
    pub async fn merge_once(
        &self,
        target: &Target,
        catalogue: &Catalogue,
        total: &mut Merged,
    ) -> Result<()> {
        let destination = &self.locks.destination;
        let inbox: Box<dyn Appends> = match (destination.inbox(), destination.loading()) {
            (Some(inbox), _) => inbox,
            (None, Some(loading)) => loading,
            (None, None) => return Ok(()),
        };
        let waiting = destination.reads().waiting(target, catalogue).await?;
        total.oldest = total.oldest.or(waiting.first().map(|append| append.since));
        let most_bytes =
            if self.caller == Caller::Function { FUNCTION_MERGE_BYTES } else { u64::MAX };
        let mut parts = Bisection::new(inbox.merge_parts(&waiting, most_bytes).into_iter());
        let mut outcome = Ok(());
        while let Some(part) = parts.next() {
            let ids: Vec<_> = part.iter().map(|append| append.id.as_str()).collect();
            match inbox.merge(target, &ids, self.counting()).await {
                Ok(changed) => {
                    let merged = part.iter().map(|append| append.changes).sum();
                    total.changed += changed.unwrap_or(merged);
                    total.merged += merged;
                    parts.accepted();
                }
                Err(error) if error.kind() != Kind::Rejected => return Err(error),
                // A rejected append stays in the inbox, and must not block the others.
                Err(error) => {
                    let halves = (part.len() > 1).then(|| part.split_at(part.len() / 2));
                    if let (false, Some(append)) = (parts.rejected(halves), part.first()) {
                        let (id, inbox) = (append.id.escape_debug(), target.table(names::INBOX));
                        outcome =
                            outcome.and(Err(error.at(format!("batch {id} stays in {inbox}"))));
                    }
                }
            }
        }
        outcome
    }

    /// Merges each target's inbox. A target that needs a retry, such as one that is being migrated, is retried after
    /// all the others.
    pub async fn merge_each(&self, names: Vec<String>) -> Vec<(String, Result<Merged>)> {
        let (mut outcomes, mut later) = (Vec::new(), Vec::new());
        for name in names {
            let mut merged = Merged::default();
            match self.try_merge(&name, &mut merged).await {
                Err(error) if !matches!(error.kind(), Kind::Rejected | Kind::Fatal) => {
                    later.push((name, merged))
                }
                outcome => outcomes.push((name, outcome.map(|()| merged))),
            }
        }
        for (done, (name, mut merged)) in later.iter().cloned().enumerate() {
            let left = self.locks.retry.deadline.remaining();
            let share = left.map(|left| left / (later.len() - done) as u32);
            let deadline = share.map_or(Deadline::NONE, Deadline::after);
            let retry = Retry { deadline, ..self.locks.retry.clone() };
            let locks = Locks { destination: self.locks.destination.until(retry.deadline), retry };
            let outcome = Self { locks, ..*self }.merge_counting(&name, &mut merged).await;
            outcomes.push((name, outcome.map(|()| merged)));
        }
        outcomes
    }

    pub(super) fn counting(&self) -> Counting {
        match self.caller {
            Caller::Function => Counting::IfFree,
            Caller::Command => Counting::Exact,
        }
    }
}
