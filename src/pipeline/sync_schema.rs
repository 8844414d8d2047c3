//! Changes a target's state, then makes its tables match.
//!
//! The state goes first, by compare-and-swap, and whoever loads it next finishes the work. So a crash between the two
//! steps is repaired, and so is a dropped table or column.

use super::union;
use crate::base::error::{Error, Result};
use crate::base::suggest::quote;
use crate::base::time;
use crate::destination::{Catalogue, Destination, Repairs};
use crate::target::{Field, State, Target, names};

/// Stores the state that `update` returns, which may equal that of `stored`, and makes the tables match it.
pub async fn sync_schema(
    destination: &dyn Destination,
    stored: &Target,
    update: impl FnOnce(&Catalogue) -> Result<State>,
) -> Result<(Target, Catalogue)> {
    let (schema, writes) = (destination.schema(), destination.writes());
    let mut catalogue = schema.catalogue(stored).await?;
    let mut target = stored.with_state(update(&catalogue)?);
    if target.state.status.views.configured != stored.state.status.views.configured {
        catalogue = schema.catalogue(&target).await?;
    }
    // A view from before the history had these columns would not find the records that settling folds.
    let history = target.table(names::HISTORY);
    let is_missing =
        |field: &Field| catalogue.has(&history) && !catalogue.has_column(&history, &field.name);
    target.state.status.views.are_due |= target.settled_fields().iter().any(is_missing);
    // A user may have made such a view by hand, and that must not stop the writes.
    let is_taken =
        |name: &String| catalogue.has(name) && !target.state.status.views.owned.contains(name);
    let taken: Vec<_> = target.view_histories().map(|(name, _)| name).filter(is_taken).collect();
    target.state.status.views.taken.extend(taken.clone());
    let repairs = schema.repairs(&target, &catalogue);
    if !repairs.as_ref().is_ok_and(|repairs| !repairs.are_needed) {
        // What looks missing or foreign may be the work of a writer with a newer state.
        schema.confirm(stored).await?;
    }
    if repairs.is_err() {
        // This check gives a better error, which names the target that owns a conflicting view name.
        schema.check_view_names(&target).await?;
    }
    let Repairs { are_needed, is_damaged } = repairs?;
    if is_damaged && !schema.repairs(&target, &schema.fresh_catalogue(&target).await?)?.is_damaged {
        return Err(Error::stale("the warehouse's list of columns was out of date"));
    }
    let wanted = target.clone();

    let views = schema.view_names(&target);
    let mut next = target.state.clone();
    next.status.views.owned.retain(|view| !views.contains(view));
    next.status.views.owned.extend(views.clone());

    next.status.has_inbox = catalogue.has(&target.table(names::INBOX));
    if is_damaged {
        next.require_backfill(destination.reads().newest(stored, &catalogue, None).await?);
        next.status.built_columns = None;
        next.status.require_backfill_after(time::now());
    }
    if next != stored.state {
        target = writes.revise(stored, next.revised(|_| {})).await?;
    }
    for name in taken {
        tracing::warn!("{name} exists and dynamerge did not make it, so that view gets no history");
    }
    if is_damaged {
        let cause = "lost a table or column, which was dropped and comes back empty";
        warn_backfill_due(&target, cause);
    }

    let mut built = target.state.revised(|state| {
        let is_changed = are_needed
            || state.status.views.are_due
            || state.status.built_columns != Some(state.layout.columns.len());
        let union =
            state.status.views.union.clone().filter(|_| destination.capabilities().has_views);
        state
            .status
            .views
            .unions_due
            .extend(union.filter(|name| is_changed || !catalogue.has(name)));
        state.status.built_columns = Some(state.layout.columns.len());
        state.status.views.owned = views;
        state.status.views.are_due = false;
    });
    if are_needed || built.status != target.state.status {
        built.status.views.outdated = writes.repair(&wanted, &catalogue).await?;
        target = writes.revise(&target, built).await?;
    }
    if target.state.status.lock.is_none() {
        target = Box::pin(union::refresh(destination, target)).await?;
    }
    let catalogue = catalogue.completed(&target);
    Ok((target, catalogue))
}

pub fn warn_backfill_due(target: &Target, cause: &str) {
    let table = quote(&target.state.source.name);
    tracing::warn!(
        "{} {cause}; a backfill is due: a stack or `follow` runs it, and otherwise run `dynamerge backfill {table}`",
        target.name
    );
}
