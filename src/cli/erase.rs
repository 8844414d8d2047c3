//! `dynamerge erase`

use std::cell::Cell;

use serde_json::json;

use super::arguments::Erase;
use super::interrupt::{interrupted, unless_interrupted_twice};
use super::many::PerTable;
use super::{Output, Verdict};
use crate::base::error::{Error, Kind, Result};
use crate::base::threads::blocking;
use crate::base::words::counted;
use crate::item::{Item, Value};
use crate::jobs::erase::{Choice, Eraser, Found, Wanted, requests};
use crate::jobs::selection::TableList;
use crate::pipeline::Pipeline;
use crate::source::keys;

const OUT_OF_REACH: [&str; 3] = [
    "the failure bucket, the stream and exports",
    "the warehouse's time travel, backups and unused space",
    "copies that were made from the table",
];

/// The command's flags, with the keys or the values that they name.
struct Request<'a> {
    options: &'a Erase,
    /// Each key's place in the input, and its attributes.
    named: Vec<(String, Item)>,
    wanted: Vec<Wanted>,
    /// Whether some table has a trace of the items.
    is_found: Cell<bool>,
}

pub async fn run(pipeline: &Pipeline, options: &Erase, output: &Output) -> Result<Verdict> {
    let named = match options.keys_from.clone() {
        Some(file) => {
            let aws = pipeline.settings.aws.clone();
            blocking(move || keys::read(&aws, &file)).await?
        }
        None if options.key.is_empty() => Vec::new(),
        None => vec![("--key".to_owned(), attributes(&options.key)?)],
    };
    let wanted = options.wanted.iter().map(|pair| wanted(pair)).collect::<Result<_>>()?;
    let request = &Request { options, named, wanted, is_found: Cell::new(false) };
    let columns = &["erased", "items", "pasts", "kept_rows", "versions", "live", "holding"];
    let each = PerTable { output, columns, consent: Some(options.consent) };
    let verdict = each.of(pipeline, &options.tables, TableList::Targets, request, one).await?;
    if !request.is_found.get() && !request.wanted.is_empty() && verdict == Verdict::Done {
        tracing::error!(
            "{}",
            match request.wanted.len() {
                1 =>
                    "no row or version has that value; it is taken exactly, so check its case and its spaces",
                _ =>
                    "no row or version has all of those values together; to find any one of them, run this once for each",
            }
        );
    }
    Ok(Verdict::done_if(verdict == Verdict::Done && request.is_found.get()))
}

async fn one(
    pipeline: &Pipeline,
    table: &str,
    request: &Request<'_>,
    output: &Output,
) -> Result<Verdict> {
    let (options, is_dry) = (request.options, request.options.consent.dry_run);
    let target = pipeline.own_target(table).await?;
    let choice = match &request.wanted[..] {
        [] => Choice::Keys(requests(pipeline, &target, request.named.clone()).await?),
        wanted => Choice::Where(wanted.to_vec()),
    };
    let eraser = Eraser::new(pipeline, table, choice, options.past);
    let mut rejected = None;
    if !is_dry {
        pipeline.merger.merge(&target.name).await?;
        let drained = super::merge::from_s3(pipeline, &target.name).await?;
        if let Some(error) = drained.unasked {
            tracing::warn!(
                "if a function leaves this table's changes in S3, run this again with its DYNAMERGE_INBOX; Lambda could not be asked: {error}"
            );
        }
        match drained.error {
            Some(error) if error.kind() != Kind::Rejected => {
                return Err(error.and("the inbox may hold these items, so nothing was erased"));
            }
            error => rejected = error,
        }
    } else if !super::merge::warn_of_pending(pipeline, &target).await?
        && (target.state.status.has_inbox || !target.state.status.inboxes.is_empty())
    {
        tracing::info!(
            "a dry run does not see the changes that wait in the inbox; run `dynamerge merge` first"
        );
    }
    let (mut found, mut is_erased) = (eraser.plan().await?, false);
    let padded = request.named.iter().find(|(_, key)| key.has_padded_text());
    eraser.check_spaces(&target, &found.unknown).await.map_err(|error| match padded {
        Some((place, _)) if error.is_usage() => {
            error.and(&format!("the first such spaces are in {place}"))
        }
        _ => error,
    })?;
    let others = eraser.others_holding(&target).await?;
    if found.live.is_empty() && !found.is_empty() {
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
    if let Some(error) = &rejected {
        tracing::error!("records stay in the inbox, and may hold values of these items: {error}");
    }
    if let Some(stay) = pipeline.capabilities().snapshots_stay.filter(|_| is_erased) {
        tracing::warn!("the earlier snapshots of {} keep the erased values {stay}", target.name);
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
    let Found { items, pasts, live, unknown, kept_rows, versions, .. } = &found;
    let json = json!({
        "target": target.name, "erased": is_erased, "items": items.len(), "pasts": pasts.len(), "kept_rows": kept_rows,
        "versions": versions, "live": live.len(), "holding": found.holding.len(), "unknown": unknown.len(), "out_of_reach": OUT_OF_REACH,
    });
    output.summary(json, text)?;
    request.is_found.set(request.is_found.get() || !found.is_empty());
    Ok(Verdict::done_if(live.is_empty() && others.is_empty() && rejected.is_none()))
}

fn describe(Found { items, pasts, kept_rows, versions, .. }: &Found) -> String {
    let (rows, versions) = (counted(*kept_rows, "kept row"), counted(*versions, "version"));
    let deleted = counted(items.len() as u64, "deleted item");
    let past = format!("the past of {}", counted(pasts.len() as u64, "live item"));
    match (items.is_empty(), pasts.is_empty()) {
        (_, true) => format!("{deleted}, with {rows} and {versions}"),
        (true, _) => format!("{past}, which is {versions}"),
        _ => format!("{deleted} and {past}, with {rows} and {versions}"),
    }
}

fn list_exceptions(found: &Found, output: &Output) -> Result<()> {
    output.keys("live", &found.live)?;
    output.keys("unknown", &found.unknown)?;
    output.keys("holding", &found.holding)?;
    if !found.holding.is_empty() {
        tracing::warn!(
            "the value is still in {}, which --past keeps; change each item in DynamoDB, let the stream deliver that, and run this again",
            counted(found.holding.len() as u64, "live row")
        );
    }
    if !found.unknown.is_empty() {
        tracing::warn!(
            "the target has no trace of {}, so nothing is erased or guarded there; check the spelling, case and spaces, and give a hashed key in clear",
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
            "nothing is erased while an item is live, and this request has {}; take each out of the request, or delete it in DynamoDB and let the stream deliver that; or add --past, which keeps their rows",
            counted(found.live.len() as u64, "live item")
        );
    }
    Ok(())
}

fn attributes(pairs: &[String]) -> Result<Item> {
    let attribute = |pair: &String| {
        let (name, value) = pair
            .split_once('=')
            .ok_or_else(|| Error::usage("--key takes NAME=VALUE, with no space around the sign; for a file of keys, use --keys-from"))?;
        Ok((name.into(), Value::S(value.into())))
    };
    Item::new(pairs.iter().map(attribute).collect::<Result<_>>()?).ok_or_else(|| {
        Error::usage("--key names one item or partition, so each attribute once; for several, use --keys-from FILE")
    })
}

fn wanted(pair: &str) -> Result<Wanted> {
    let is_whole = |(path, value): &(&str, &str)| {
        !path.is_empty() && path.trim() == *path && !value.is_empty()
    };
    let (path, value) = pair.split_once('=').filter(is_whole).ok_or_else(|| {
        Error::usage(
            "--where takes PATH=VALUE, with no space around the sign; name the tables before it",
        )
    })?;
    Ok(Wanted { path: path.into(), value: value.into() })
}
