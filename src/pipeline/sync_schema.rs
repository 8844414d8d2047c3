//! Changes a target's state, then makes its tables match.
//!
//! The state goes first, by compare-and-swap, and whoever loads it next finishes the work. So a
//! crash between the two heals, and so does a dropped table or column.

use std::time::Duration;

use crate::base::error::{Error, Result};
use crate::base::{suggest, time};
use crate::destination::{Catalogue, Warehouse};
use crate::target::{State, Target, names};

/// `update` gives the state that is wanted, which may be the one that `stored` has.
pub async fn sync_schema(
    warehouse: &Warehouse,
    stored: &Target,
    update: impl FnOnce(&Catalogue) -> Result<State>,
) -> Result<(Target, Catalogue)> {
    let mut catalogue = warehouse.schema().catalogue(stored).await?;
    let mut target = stored.with_state(update(&catalogue)?);
    if target.state.status.views.configured != stored.state.status.views.configured {
        catalogue = warehouse.schema().catalogue(&target).await?;
    }
    let repairs = warehouse.schema().repairs(&target, &catalogue);
    if !repairs.as_ref().is_ok_and(|repairs| repairs.is_empty()) {
        // What looks missing or foreign may be the work of a writer with a newer state.
        warehouse.confirm(stored).await?;
    }
    if repairs.is_err() {
        // It can say whose a name is.
        warehouse.schema().check_view_names(&target).await?;
    }
    let repairs = repairs?;
    if repairs.is_damaged() {
        confirm_damage(&warehouse.unlisted(), &target).await?;
    }

    let views = warehouse.schema().view_names(&target);
    let mut next = target.state.clone();
    next.status.views.owned.retain(|view| !views.contains(view));
    next.status.views.owned.extend(views.clone());
    let is_damaged = repairs.is_damaged();
    next.status.has_inbox = catalogue.has(&target.table(names::INBOX));
    if is_damaged {
        next.require_backfill(warehouse.reads().newest(stored, &catalogue, None).await?);
        next.status.built_columns = None;
        next.status.require_backfill_after(time::now());
    }
    if next != stored.state {
        target = warehouse.revise(stored, next.revised(|_| {})).await?;
    }
    if is_damaged {
        warn_backfill_due(
            &target,
            "lost a table or column, which was dropped and comes back empty",
        );
    }

    let built = target.state.revised(|state| {
        state.status.built_columns = Some(state.layout.columns.len());
        state.status.views.owned = views;
        state.status.views.are_due = false;
    });
    if !repairs.is_empty() || built.status != target.state.status {
        warehouse.schema().repair(repairs).await?;
        target = warehouse.revise(&target, built).await?;
    }
    let catalogue = catalogue.completed(&target);
    Ok((target, catalogue))
}

pub fn warn_backfill_due(target: &Target, cause: &str) {
    let backfill =
        suggest::command(&format!("backfill {}", suggest::quote(&target.state.source.name)));
    tracing::warn!("{} {cause}; a backfill is due: run `{backfill}`", target.name);
}

/// A replica's catalogue, or the copy that a MotherDuck client keeps, can lag behind the state.
async fn confirm_damage(warehouse: &Warehouse, target: &Target) -> Result<()> {
    warehouse.disconnect().await;
    tokio::time::sleep(Duration::from_secs(1)).await;
    if warehouse
        .schema()
        .repairs(target, &warehouse.schema().catalogue(target).await?)?
        .is_damaged()
    {
        return Ok(());
    }
    Err(Error::stale("the warehouse's list of columns was out of date"))
}
