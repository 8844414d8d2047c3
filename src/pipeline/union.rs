//! Keeps a union's view equal to the targets that are in it.
//!
//! No lock covers several targets. So whoever replaces the view reads their states again afterwards, and repeats until
//! they have not changed. The last to replace it has then seen every change, or still has the union marked as due.

use crate::base::error::{Error, Kind, Result};
use crate::destination::Destination;
use crate::pipeline::Locks;
use crate::target::{Phase, Purpose, Target};

/// Each round costs a few requests. After this many, the caller's own retries take over.
const MOST_ROUNDS: usize = 5;

/// Remakes the unions that are due, and returns the target without those marks. A union that cannot be made stays due,
/// and holds up no write.
pub(super) async fn refresh(destination: &dyn Destination, target: Target) -> Result<Target> {
    let mut due = target.state.status.views.unions_due.clone();
    for name in &target.state.status.views.unions_due {
        match remake(destination, name).await {
            Ok(None) => drop(due.remove(name)),
            // That target remakes the union when its tables are in place.
            Ok(Some(_moving)) => {}
            Err(error) if matches!(error.kind(), Kind::Fatal | Kind::Rejected) => {
                tracing::warn!(
                    "the union {name} could not be brought up to date with {}: {error}",
                    target.name
                );
            }
            Err(error) => return Err(error),
        }
    }
    if due == target.state.status.views.unions_due {
        return Ok(target);
    }
    let next = target.state.revised(|state| state.status.views.unions_due = due);
    destination.writes().revise(&target, next).await
}

impl Locks {
    /// Remakes the unions of a target whose tables, or whose backup, are about to be dropped.
    pub async fn release_unions(&self, locked: &Target) -> Result<()> {
        let views = &locked.state.status.views;
        for name in views
            .unions_due
            .iter()
            .filter(|name| views.union.as_ref() != Some(name))
            .chain(&views.union)
        {
            match remake(&*self.destination, name).await {
                // This fails with an error that is retried, and ends the other's lock if its lease has expired.
                Ok(Some(moving)) => drop(Box::pin(self.unlocked(moving)).await?),
                Ok(None) => {}
                Err(error) if error.kind() == Kind::Fatal => tracing::warn!("{error}"),
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}

/// Replaces the view. If a member's tables are being renamed, it does nothing and returns that member.
async fn remake(destination: &dyn Destination, name: &str) -> Result<Option<Target>> {
    let (mut shown, mut outcome) = (None, Ok(()));
    for _ in 0..=MOST_ROUNDS {
        let mut members = destination.schema().load_all().await?;
        members.retain(|target| {
            let status = &target.state.status;
            let is_dropping =
                status.lock.as_ref().is_some_and(|lock| lock.purpose == Purpose::Drop);
            status.views.union.as_deref() == Some(name) && !is_dropping
        });
        if let Some(position) = members.iter().position(is_between_tables) {
            return Ok(Some(members.swap_remove(position)));
        }
        let summary = |Target { name, state, .. }: &Target| {
            let columns = (state.layout.clone(), state.status.built_columns);
            (name.clone(), state.source.name.clone(), state.policy.clone(), columns)
        };
        let wanted = Some(members.iter().map(summary).collect::<Vec<_>>());
        if wanted == shown {
            return outcome.map(|()| None);
        }
        // An error counts only if no member has changed meanwhile.
        (shown, outcome) = (wanted, destination.writes().replace_union(name, &members).await);
    }
    Err(Error::stale(format!("the targets of the union {name} keep changing")))
}

fn is_between_tables(target: &Target) -> bool {
    let status = &target.state.status;
    status.is_moving() && status.lock.as_ref().and_then(|lock| lock.phase()) != Some(Phase::Swapped)
}
