//! `dynamerge erase`

use serde_json::json;

use super::arguments::Erase;
use super::interrupt::{interrupted, unless_interrupted_twice};
use super::output::counted;
use super::{Output, Verdict};
use crate::base::error::{Error, Result};
use crate::base::threads::blocking;
use crate::item::{Item, Value};
use crate::jobs::erase::{Eraser, Found, requests};
use crate::pipeline::Pipeline;
use crate::source::keys;

const OUT_OF_REACH: [&str; 3] = [
    "the failure bucket, the stream and exports",
    "the warehouse's time travel, backups and unused space",
    "copies that were made from the table",
];

pub async fn run(pipeline: &Pipeline, options: Erase, output: &Output) -> Result<Verdict> {
    let (table, is_dry) = (options.table.as_str(), options.consent.dry_run);
    let named = match options.keys_from.clone() {
        Some(file) => {
            let aws = pipeline.settings.aws.clone();
            blocking(move || keys::read(&aws, &file)).await?
        }
        None => vec![("--key".to_owned(), attributes(&options.key)?)],
    };
    let target = pipeline.own_target(table).await?;
    let eraser = Eraser { pipeline, table, requests: requests(pipeline, &target, named).await? };
    if !is_dry {
        pipeline.merger.merge(&target.name).await?;
    } else if target.state.status.has_inbox {
        tracing::info!("a dry run does not see the changes that wait in the inbox");
    }
    let (mut found, mut is_erased) = (eraser.plan().await?, false);
    eraser.check_spaces(&found.unknown).await?;
    let others = eraser.others_holding(&target).await?;
    let describe = |Found { items, kept_rows, versions, .. }: &Found| {
        let (rows, versions) = (counted(*kept_rows, "kept row"), counted(*versions, "version"));
        format!("{}, with {rows} and {versions}", counted(items.len() as u64, "deleted item"))
    };
    if found.live.is_empty() && !found.items.is_empty() {
        if !output.is_json {
            output.text(&format!("- erase {} (destroys data)", describe(&found)))?;
        }

        if !is_dry {
            options.consent.require().await?;
            found = unless_interrupted_twice(eraser.run(interrupted())).await?;
            is_erased = found.live.is_empty();
        }
    }
    list_exceptions(&found, output)?;
    for other in &others {
        tracing::error!(
            "{other} is a target of this table too, and holds values of these keys; run this with target = {other:?} as well"
        );
    }
    let text = match is_erased {
        true => format!(
            "erased {}, from {}; the keys stay until `prune`\nthis cannot reach: {}",
            describe(&found),
            target.name,
            OUT_OF_REACH.join("; ")
        ),
        false => "nothing was changed".to_owned(),
    };
    let Found { items, live, unknown, kept_rows, versions, .. } = &found;
    let json = json!({
        "target": target.name, "erased": is_erased, "items": items.len(), "kept_rows": kept_rows, "versions": versions,
        "live": live.len(), "unknown": unknown.len(), "out_of_reach": OUT_OF_REACH,
    });
    output.result(json, text)?;
    Ok(Verdict::done_if(live.is_empty() && !items.is_empty() && others.is_empty()))
}

fn list_exceptions(found: &Found, output: &Output) -> Result<()> {
    output.keys("live", &found.live)?;
    output.keys("unknown", &found.unknown)?;
    if !found.unknown.is_empty() {
        tracing::warn!(
            "the target has no trace of {}, so nothing is erased or guarded there; check the spelling, case and spaces",
            counted(found.unknown.len() as u64, "key")
        );
    }
    if found.swept > 0 && found.live.is_empty() {
        tracing::warn!(
            "a backfill found {} gone, and the stream has not said so yet; it may still bring their last values, so run this again once it has caught up",
            counted(found.swept, "item")
        );
    }
    if !found.live.is_empty() {
        tracing::error!(
            "nothing is erased while an item is live, as {} of these are; delete each in DynamoDB, let the stream deliver that, and run this again",
            found.live.len()
        );
    }
    Ok(())
}

fn attributes(pairs: &[String]) -> Result<Item> {
    let attribute = |pair: &String| {
        let (name, value) = pair
            .split_once('=')
            .ok_or_else(|| Error::usage("--key takes NAME=VALUE, with no space around the sign"))?;
        Ok((name.into(), Value::S(value.into())))
    };
    Item::new(pairs.iter().map(attribute).collect::<Result<_>>()?).ok_or_else(|| {
        Error::usage("--key names one item or partition, so each attribute once; for several, use --keys-from FILE")
    })
}
