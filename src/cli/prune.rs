//! `dynamerge prune`

use serde_json::json;

use super::arguments::Prune;
use super::interrupt::{interrupted, unless_interrupted_twice};
use super::many::PerTable;
use super::{Output, Verdict};
use crate::base::error::{Kind, Result};
use crate::base::time::{self, Micros, SECOND};
use crate::base::words::counted;
use crate::jobs::prune::{LEAST_AGE, Pruned, Pruner};
use crate::jobs::selection::TableList;
use crate::pipeline::Pipeline;

pub async fn run(pipeline: &Pipeline, options: &Prune, output: &Output) -> Result<Verdict> {
    let columns = &["target", "pruned", "tombstones", "versions", "horizon"];
    let each = PerTable { output, columns, consent: Some(options.consent) };
    each.of(pipeline, &options.tables, TableList::Targets, options, one).await
}

async fn one(
    pipeline: &Pipeline,
    table: &str,
    options: &Prune,
    output: &Output,
) -> Result<Verdict> {
    let before = (time::now() - options.older_than).max(0) / SECOND * SECOND;
    let pruner = Pruner { pipeline, table, before, with_history: options.history };
    let (target, mut pruned) = pruner.plan().await?;
    let horizon = time::to_iso(target.state.status.horizon.unwrap_or(0).max(before));
    let describe = |Pruned { tombstones, versions }| {
        let versions =
            options.history.then(|| format!(" and {}", counted(versions, "ended version")));
        format!("{}{}", counted(tombstones, "tombstone"), versions.unwrap_or_default())
    };
    if !output.is_json {
        let (what, before) = (describe(pruned), time::to_iso(before));
        output.text(&format!("- remove {what} from before {before} (destroys data)"))?;
        output.text(&format!("- changes from before {horizon} will no longer create rows"))?;
    }
    if target.state.policy.history && !options.history {
        tracing::info!("the history is not pruned; to remove its old versions too, add --history");
    }

    let is_done = !options.consent.dry_run;
    let mut text = "nothing was changed".to_owned();
    if is_done {
        options.consent.require().await?;
        let error = super::merge::from_s3(pipeline, &target.name).await?.error;
        if let Some(error) = error.filter(|error| error.kind() != Kind::Rejected) {
            return Err(error
                .and("nothing was pruned, since changes that wait in the inbox might then be too old to apply"));
        }
        pruned = unless_interrupted_twice(pruner.run(interrupted())).await?;
        if let Some(stay) = pipeline.capabilities().snapshots_stay {
            tracing::info!("the earlier snapshots of {} keep what was removed {stay}", target.name);
        }
        text = format!("removed {} of {}; its horizon is {horizon}", describe(pruned), target.name);
    }
    let Pruned { tombstones, versions } = pruned;
    let json = json!({"target": target.name, "pruned": is_done, "horizon": horizon, "tombstones": tombstones, "versions": versions});
    output.summary(json, text).map(|()| Verdict::Done)
}

pub fn parse_age(text: &str) -> Result<Micros, &'static str> {
    match time::parse_length(text) {
        None => Err("write a whole number of days, weeks or hours, such as 30d, 12w or 72h"),
        Some(age) if age < LEAST_AGE => Err(
            "it must be at least 2d, since a stream can still deliver a change a day later; write months as days, such as 180d",
        ),
        Some(age) => Ok(age),
    }
}
