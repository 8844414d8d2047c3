//! `dynamerge migrate`

use serde_json::json;

use super::arguments::Migrate;
use super::interrupt::{interrupted, unless_interrupted_twice};
use super::many::PerTable;
use super::output::printable;
use super::{Output, Verdict};
use crate::base::error::{Error, Result};
use crate::destination::Capabilities;
use crate::destination::Catalogue;
use crate::jobs::inbox::{self, Backlog};
use crate::jobs::migrate::Migrator;
use crate::jobs::selection::TableList;
use crate::pipeline::Pipeline;
use crate::target::Target;

pub async fn run(pipeline: &Pipeline, options: &Migrate, output: &Output) -> Result<Verdict> {
    let among = if options.adopt { TableList::DynamoDb } else { TableList::Targets };
    let columns = &["target", "migrated", "backfill_due"];
    let each = PerTable { output, columns, consent: Some(options.consent) };
    each.of(pipeline, &options.tables, among, options, one).await
}

/// A table that was just added to the project gets its settings with its first load.
async fn is_unloaded(pipeline: &Pipeline, table: &str) -> Result<bool> {
    let is_listed = pipeline.settings.project.table_names().iter().any(|name| name == table);
    let targets = async || pipeline.registry.targets_of(table).await;
    Ok(is_listed && pipeline.retry.run(targets).await?.is_empty())
}

async fn one(
    pipeline: &Pipeline,
    table: &str,
    options: &Migrate,
    output: &Output,
) -> Result<Verdict> {
    let is_one_of_many = options.tables.selection().only_table().is_none();
    if is_one_of_many && !options.adopt && is_unloaded(pipeline, table).await? {
        tracing::warn!("this table has not been loaded yet, so there is nothing to migrate");
        return Ok(Verdict::Done);
    }
    let adopted = if options.adopt { Some(pipeline.describe(table).await?) } else { None };
    let migrator = Migrator { pipeline, table, adopted };
    let (mut target, plan) =
        if options.rename { migrator.plan_with_rename().await? } else { migrator.plan().await? };
    let (name, is_unfinished) = (&target.name, target.state.status.lock.is_some());
    for step in &plan.steps {
        let harm = step.harm().map(|harm| format!(" ({harm})")).unwrap_or_default();
        let json = json!({"step": step.text, "destroys": step.destroys, "exposes": step.exposes, "values": step.values});
        output.result(json, format!("- {}{harm}", printable(&step.describe())))?;
        if let Some(path) = step.matches_nothing() {
            tracing::warn!(
                "the private path {path:?} matches nothing in {name}; check its spelling"
            );
        }
    }
    if !plan.steps.is_empty() {
        super::merge::warn_of_pending(pipeline, &target).await?;
    }
    if plan.rewrites() {
        let Capabilities { keeps_dependents, snapshots_stay, .. } = pipeline.capabilities();
        let rest = match (snapshots_stay, keeps_dependents) {
            (Some(stay), _) => format!("Earlier snapshots of {name} keep the old rows {stay}"),
            (None, true) => {
                "The table's grants are kept, and so are the indexes that the plan does not name"
                    .to_owned()
            }
            (None, false) => {
                "You must then grant the table and its views to their readers again".to_owned()
            }
        };
        tracing::info!(
            "this copies every row of {name}, and writers wait until it is done. {rest}"
        );
    }
    if let Some(rename) = &plan.rename {
        let rest = match pipeline.capabilities().has_views {
            true => "grants on its views must be given again",
            false => "each of its tables is copied to the new name",
        };
        tracing::info!(
            "after the rename, writers are refused until their configuration has target = {:?}, and {rest}",
            rename.to
        );
    }
    if target.state.status.former.has_policy(&plan.next.policy, &target.state.layout)
        && plan.next.policy != target.state.policy
    {
        tracing::warn!(
            "{name} has had this configuration before, so this undoes a later migration"
        );
    }
    let has_work = is_unfinished || !plan.steps.is_empty();
    if has_work && !options.consent.dry_run {
        plan.check_way_is_clear().map_err(|error| error.and("nothing was changed"))?;
        if plan.next.source.name != target.state.source.name {
            check_nothing_waits(pipeline, &target).await?;
        }
        if let Some(harm) = plan.steps.iter().filter_map(|step| step.harm()).min() {
            options.consent.require_for(harm).await?;
        }
        unless_interrupted_twice(migrator.run(&plan, interrupted())).await?;
        target = pipeline.target(table).await?;
        // The function has left its batches there while the target was locked.
        if let Err(error) = inbox::take_in_if_possible(pipeline, &target).await {
            tracing::warn!("what waits in the inbox is left for the function: {error}");
        }
    } else if !options.consent.dry_run {
        pipeline.retry.run(async || pipeline.locks.drop_orphans(&target).await).await?;
    }
    let outdated =
        target.state.status.views.outdated.keys().next().filter(|_| !options.consent.dry_run);
    let verdict = Verdict::done_if(outdated.is_none());
    let is_due = plan.needs_backfill() || target.state.status.is_backfill_due();
    let mut text = match (has_work, options.consent.dry_run) {
        (false, _) if pipeline.settings.config.is_none() => {
            format!("{} keeps its stored policy, since no configuration was given", target.name)
        }
        (false, _) => format!("{} already matches the configuration", target.name),
        (true, true) if is_unfinished => {
            "an earlier migration is unfinished; nothing was changed".to_owned()
        }
        (true, true) => "nothing was changed".to_owned(),
        (true, false) => format!("{} is migrated", target.name),
    };
    text.extend(outdated.map(|name| format!(", but its view {name} is out of date")));
    if is_due {
        text += &format!(
            "\na backfill {} due: {}",
            if options.consent.dry_run && has_work { "would be" } else { "is" },
            output.suggestions.command("backfill TABLE")
        );
    }
    output.summary(json!({"target": target.name, "migrated": has_work && !options.consent.dry_run, "backfill_due": is_due}), text)?;
    Ok(verdict)
}

/// Fails if changes of the target's source wait, since they would be refused once it has another.
async fn check_nothing_waits(pipeline: &Pipeline, target: &Target) -> Result<()> {
    if Backlog::of(pipeline, target, &Catalogue::default()).await?.changes == 0 {
        return Ok(());
    }
    Err(Error::fatal(format!(
        "changes of table {} wait in the inbox; let the function merge them first; nothing was changed",
        target.state.source
    )))
}
