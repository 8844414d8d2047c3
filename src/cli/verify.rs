//! `dynamerge verify`

use std::time::Duration;

use serde_json::json;

use super::arguments::Verify;
use super::many::PerTable;
use super::output::{LISTED_KEYS, printable};
use super::{Output, Verdict};
use crate::aws::{Kinesis, Table};
use crate::base::error::Result;
use crate::base::time;
use crate::base::words::counted;
use crate::jobs::follow::Heartbeat;
use crate::jobs::selection::TableList;
use crate::jobs::verify::{Difference, Fault, Summary, Verifier};
use crate::jobs::{backfill, reappeared};
use crate::pipeline::Pipeline;
use crate::source::table::TableReader;

pub async fn run(pipeline: &Pipeline, options: &Verify, output: &Output) -> Result<Verdict> {
    options.tables.check_one_for("--from-export", options.from_export.is_some())?;
    let columns = &["items", "rows", "missing", "extra", "different", "repaired"];
    let each = PerTable { output, columns, consent: None };
    each.of(pipeline, &options.tables, TableList::DynamoDb, options, one).await
}

async fn one(
    pipeline: &Pipeline,
    table: &str,
    options: &Verify,
    output: &Output,
) -> Result<Verdict> {
    let table = &pipeline.describe(table).await?;
    let reader = TableReader::new(&pipeline.retry, table, options.read_capacity).await;
    // Without a stream no change can be in flight, so there is nothing to wait for.
    let has_stream = table.stream.is_some() || !matches!(Kinesis::of(table).await, Ok(None));
    let settle = Duration::from_secs(if has_stream { options.settle } else { 0 });
    let settle = settle + until_next_round(pipeline, table).await?;
    let (mut missing, mut extra, mut different, mut repaired) = (0, 0, 0, 0);
    let report = |found: &Difference, is_repaired: bool| {
        let (kind, count) = match found.fault {
            Fault::Missing => ("missing", &mut missing),
            Fault::Extra | Fault::Duplicated => ("extra", &mut extra),
            Fault::Different(_) => ("different", &mut different),
            Fault::History => ("history", &mut different),
        };
        *count += 1;
        repaired += u64::from(is_repaired);
        let is_listed = output.is_json || missing + extra + different <= LISTED_KEYS;
        if is_listed { print(found, kind, is_repaired, output) } else { Ok(()) }
    };
    let export = match &options.from_export {
        Some(location) => Some(backfill::open_export(&pipeline.settings.aws, location).await?),
        None => None,
    };
    let exported_at = export.as_ref().and_then(|export| Some(time::to_iso(export.span?.1)));
    let verifier = Verifier { pipeline, table, reader, settle, repairs: options.repair, export };
    let Summary { items, filtered, rows, keyless, in_flight } = verifier.run(report).await?;

    let extra = extra + keyless;
    let found = missing + extra + different;
    let mut text = format!("{}, {}: ", counted(items, "item"), counted(rows, "row"));
    text += &if found == 0 {
        "no differences".to_owned()
    } else {
        format!("{missing} missing, {extra} extra, {different} different")
    };
    let how_to_repair =
        output.suggestions.complete("\n`dynamerge verify TABLE --repair` repairs them");
    let too_recent =
        "\na repair cannot replace a row changed in the last five minutes; run it again later";
    for (applies, sentence) in [
        (options.repair && found > 0, format!("; {repaired} repaired")),
        (filtered > 0, format!("\n`where` leaves out {}", counted(filtered, "other item"))),
        (
            in_flight > 0,
            format!("\n{} kept changing and could not be judged", counted(in_flight, "item")),
        ),
        (found > LISTED_KEYS, "\n--json lists every key".to_owned()),
        (
            keyless > 0,
            format!(
                "\nthe key is missing from {}, which you must delete by hand",
                counted(keyless, "row")
            ),
        ),
        (!options.repair && found > 0, how_to_repair),
        (options.repair && found > repaired + keyless, too_recent.to_owned()),
    ] {
        text += if applies { &sentence } else { "" };
    }
    let mut json = json!({"items": items, "rows": rows, "missing": missing, "extra": extra, "different": different, "repaired": repaired, "in_flight": in_flight});
    if filtered > 0 {
        json["filtered"] = filtered.into();
    }
    if let Some(time) = exported_at {
        text += &format!(
            "\nthe items are those of {time}; a later change that never reached its row is not seen"
        );
        json["exported_at"] = time.into();
    }
    let back = reappeared::keys(pipeline, &table.source.name).await?;
    output.keys("erased", &back)?;
    output.summary(json, text)?;
    reappeared::error(&back, &table.source.name)
        .map_or(Ok(Verdict::done_if(found == repaired)), Err)
}

fn print(found: &Difference, kind: &str, is_repaired: bool, output: &Output) -> Result<()> {
    let key = found.key.attributes().to_plain_json();
    let columns = if let Fault::Different(columns) = &found.fault { &columns[..] } else { &[] };
    if output.is_json {
        // The JSON is built by hand, so that a number in the key keeps all its digits.
        return output.json(&format!(
            r#"{{"kind":"{kind}","key":{key},"columns":{},"repaired":{is_repaired}}}"#,
            json!(columns)
        ));
    }
    let detail = match &found.fault {
        Fault::Different(_) => format!(" in {}", columns.join(", ")),
        Fault::Duplicated => " (more than one row)".to_owned(),
        Fault::History => " (the history's current version differs from the row)".to_owned(),
        _ => String::new(),
    };
    let repaired = if is_repaired { " (repaired)" } else { "" };
    output.text(&printable(&format!("{kind:9} {key}{detail}{repaired}")))
}

/// Returns how long a follower that rests between its rounds may still leave a change of this moment in the stream.
async fn until_next_round(pipeline: &Pipeline, table: &Table) -> Result<Duration> {
    if !pipeline.settings.billing.is_per_write() {
        return Ok(Duration::ZERO);
    }
    let beat = Heartbeat::read(pipeline, &pipeline.target(&table.source.name).await?).await?;
    let rest = beat.filter(|beat| beat.is_alive(table.now)).map_or(0, |beat| beat.rest);
    Ok(time::to_duration(rest))
}
