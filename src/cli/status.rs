//! `dynamerge status`

use std::cmp::Reverse;
use std::collections::BTreeMap;

use futures_util::{StreamExt, TryFutureExt, stream};
use serde_json::{Value, json};

use super::arguments::Status;
use super::output::{cell, printable};
use super::{Output, Verdict};
use crate::base::error::{Error, Result, abridged};
use crate::base::scope;
use crate::base::time::{self, SECOND, to_iso};
use crate::change::Source;
use crate::jobs::audit::audited_at;
use crate::jobs::health::{Examiner, Health, Seen};
use crate::jobs::inbox::Backlog;
use crate::jobs::selection::Selection;
use crate::pipeline::{Pipeline, known_copies};
use crate::target::Target;

/// The totals that are shown below a table's health, if it has a value for them.
const DETAILS: [(&str, &str); 13] = [
    ("target", "target"),
    ("rows", "rows"),
    ("versions", "versions"),
    ("tombstones", "tombstones"),
    ("newest_change", "newest change"),
    ("last_loaded_at", "last loaded"),
    ("audited_at", "audited"),
    ("horizon", "horizon"),
    ("rescued", "rescued"),
    ("rescued_by_attribute", "rescued by attribute"),
    ("waiting", "waiting"),
    ("private_copies", "private copies"),
    ("note", "note"),
];
const WIDTH: usize = 80;
const AT_ONCE: usize = 4;
/// How many rescued attributes are named for people. `--json` has all.
const LISTED_ATTRIBUTES: usize = 3;

/// A table, and the name of its target if it has one. The table of a target that cannot be read is not known.
type Subject = (Option<String>, Option<String>);

pub async fn run(pipeline: &Pipeline, options: Status, output: &Output) -> Result<Verdict> {
    let url = &pipeline.settings.url;
    let subjects = subjects(pipeline, options.names).await?;
    let listed = match subjects.len() {
        0 | 1 => pipeline.clone(),
        _ => pipeline.retry.run(async || pipeline.listed().await).await?,
    };
    if subjects.is_empty() {
        tracing::info!("this destination has no targets yet: {url}");
    } else if !output.is_json {
        output.text(&wrapped("", &format!("destination {url}")))?;
    }
    let (mut is_complete, mut is_healthy) = (true, !subjects.is_empty());
    let examine = async |subject @ (_, target): &Subject| {
        let afresh = pipeline.retry.run(async || status(pipeline, subject, output).await);
        let found = status(&listed, subject, output).or_else(|_| afresh).await;
        found.map_err(|error| target.iter().fold(error, Error::at))
    };
    let mut statuses = stream::iter(&subjects).map(&examine).buffered(AT_ONCE);
    for (table, _) in &subjects {
        let Some(status) = statuses.next().await else { break };
        match status {
            Ok(Some((health, json))) => {
                is_healthy &= health.is_in_order();
                output.result(json.clone(), describe(&json))?;
            }
            Ok(None) => {}
            Err(error) => {
                let log = async { tracing::error!("{error}") };
                match table {
                    Some(table) => scope::about(table, log).await,
                    None => log.await,
                }
                is_complete = false;
            }
        }
    }
    Ok(Verdict::done_if(is_complete && (is_healthy || !options.check)))
}

async fn subjects(pipeline: &Pipeline, mut names: Vec<String>) -> Result<Vec<Subject>> {
    if names.is_empty() {
        names = pipeline.settings.project.table_names();
    }
    if names.is_empty() {
        let targets = pipeline.retry.run(async || pipeline.schema().targets().await).await?;
        return Ok(targets.into_iter().map(|name| (None, Some(name))).collect());
    }
    let tables = Selection(&names).in_dynamodb_or_targets(pipeline).await?;
    Ok(tables.into_iter().map(|table| (Some(table), None)).collect())
}

fn describe(status: &Value) -> String {
    let lag = status["lag_seconds"]
        .as_i64()
        .map(|seconds| format!(", lag {}", time::to_length(seconds * SECOND)));
    let heading = format!(
        "{}: {}{}",
        cell(&status["table"]),
        cell(&status["health"]),
        lag.unwrap_or_default()
    );
    let mut lines =
        vec![String::new(), wrapped("", &heading), wrapped("  ", &cell(&status["reason"]))];
    for (field, label) in DETAILS {
        let value = match text(&status[field]) {
            value if value.is_empty() && field == "audited_at" && !status["target"].is_null() => {
                "not yet".to_owned()
            }
            value if value.is_empty() || (value == "0" && field != "rows") => continue,
            value => value,
        };
        lines.push(wrapped(&format!("  {label:21}"), &value));
    }
    lines.join("\n")
}

/// Returns the text after `start`, in lines that fit a terminal and are indented alike.
fn wrapped(start: &str, text: &str) -> String {
    let indent = " ".repeat(start.len());
    let options = textwrap::Options::new(WIDTH).initial_indent(start).subsequent_indent(&indent);
    textwrap::fill(&printable(text), options.word_splitter(textwrap::WordSplitter::NoHyphenation))
}

fn text(value: &Value) -> String {
    if let Value::Array(names) = value {
        return names.iter().map(cell).collect::<Vec<_>>().join(", ");
    }
    let Value::Object(counts) = value else { return cell(value) };
    let mut counts: Vec<_> = counts.iter().collect();
    counts.sort_by_key(|(_, count)| Reverse(count.as_u64()));
    let most = counts.iter().take(LISTED_ATTRIBUTES);
    let listed = most.map(|(name, count)| format!("{} {count}", abridged(name, 40)));
    let more = counts.len().saturating_sub(LISTED_ATTRIBUTES);
    listed.chain((more > 0).then(|| format!("{more} more"))).collect::<Vec<_>>().join(", ")
}

/// Returns `None` for a target that has been dropped since it was listed.
async fn status(
    pipeline: &Pipeline,
    subject: &Subject,
    output: &Output,
) -> Result<Option<(Health, Value)>> {
    let target = match subject {
        (Some(table), _) => {
            let source = Source::named(table);
            pipeline
                .registry
                .stored(&source)
                .await?
                .filter(|target| target.state.source.matches(&source))
        }
        (None, name) => pipeline.schema().load(name.as_deref().unwrap_or_default()).await?,
    };
    let Some(table) =
        subject.0.as_ref().or(target.as_ref().map(|target| &target.state.source.name))
    else {
        return Ok(None);
    };
    let (mut json, seen) = match &target {
        Some(target) => totals(pipeline, target).await.map(|(json, seen)| (json, Some(seen)))?,
        None => (json!({"target": null, "table": table, "audited_at": null}), None),
    };
    let verdict = Box::pin(Examiner { pipeline, table, seen }.evidence()).await?.verdict();
    json["destination"] = pipeline.settings.url.as_str().into();
    json["health"] = verdict.health.word().into();
    json["lag_seconds"] = verdict.lag.map(|lag| lag / SECOND).into();
    json["reason"] =
        scope::about(table, async { output.suggestions.complete(&verdict.reason) }).await.into();
    Ok(Some((verdict.health, json)))
}

async fn totals<'a>(pipeline: &Pipeline, target: &'a Target) -> Result<(Value, Seen<'a>)> {
    let (name, catalogue) = (&target.name, pipeline.schema().catalogue(target).await?);
    let totals = pipeline.reads().totals(target, &catalogue).await?;
    let newest = pipeline.reads().newest(target, &catalogue, None).await?;
    let waiting = Backlog::of(pipeline, target, &catalogue).await?;
    let status = &target.state.status;
    let unfinished =
        status.lock.as_ref().map(|lock| format!("{} unfinished", lock.purpose.words().0));
    let is_loading = !pipeline.reads().uncommitted(target).await?.is_empty();
    let unfinished = unfinished.or(is_loading.then(|| "backfill unfinished".to_owned()));
    let note = unfinished.or(status.is_backfill_due().then(|| "backfill due".to_owned()));
    let note =
        note.or(status.views.outdated.keys().next().map(|name| format!("view {name} out of date")));
    let note = note.or(status.views.unions_due.first().map(|name| format!("union {name} due")));
    let versions = pipeline.reads().count_versions(target, &catalogue, None).await?;
    let rescued = match totals.rescued {
        0 => BTreeMap::new(),
        _ => pipeline.reads().count_rescued(target).await?,
    };
    let mut json = json!({
        "target": name,
        "table": target.state.source.name,
        "rows": totals.rows,
        "kept": totals.kept,
        "tombstones": totals.tombstones,
        "newest_change": newest.map(|token| to_iso(token.time())),
        "last_loaded_at": pipeline.reads().last_loaded_at(target).await?.map(to_iso),
        "rescued": totals.rescued,
        "rescued_by_attribute": rescued,
        "waiting": waiting.changes,
        "waiting_since": waiting.span.map(|(since, _)| to_iso(since)),
        "note": note,
        "audited_at": audited_at(pipeline, target).await?.map(|time| to_iso(time / SECOND * SECOND)),
    });
    if let Some(versions) = versions {
        json["versions"] = versions.into();
    }
    if let Some(horizon) = status.horizon {
        json["horizon"] = to_iso(horizon).into();
    }
    let (attributes, copies): (Vec<_>, Vec<_>) =
        known_copies(&pipeline.settings, target).into_iter().unzip();
    for copy in copies {
        pipeline.warnings.once(format!("{name}: {copy}; {}", copy.fix()));
        json["private_copies"] = json!(attributes);
    }
    Ok((
        json,
        Seen {
            target,
            newest: newest.map(|token| token.time()),
            waiting,
            is_blank: totals.rows + totals.kept + totals.tombstones == 0,
        },
    ))
}
