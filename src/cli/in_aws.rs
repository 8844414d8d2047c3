//! `dynamerge backfill --in-aws`

use indicatif::HumanBytes;
use serde_json::json;

use super::arguments::Backfill;
use super::backfill::describe_sweep;
use super::many::PerTable;
use super::{Output, Verdict};
use crate::aws::{Aws, Table};
use crate::base::error::{Error, Result};
use crate::base::retry::Retry;
use crate::base::words::counted;
use crate::jobs::backfill::in_aws::{Cost, EarlierRun, Job, Located, Request, Watcher};

pub async fn run(aws: &Aws, stack: &str, arguments: &Backfill, output: &Output) -> Result<Verdict> {
    arguments.tables.check_one_for("--from-export", !arguments.from_export.is_empty())?;
    if arguments.from_export.len() > 1 {
        return Err(Error::usage(
            "--in-aws takes one export at a time; run it for each, oldest first",
        ));
    }
    if arguments.from_export.iter().any(|location| !location.starts_with("s3://")) {
        return Err(Error::usage(
            "the workers read an export only from s3://…; upload it, or leave out --in-aws",
        ));
    }
    let work = async |table: &str, output: &Output| one(aws, stack, table, arguments, output).await;
    let selection = arguments.tables.selection();
    if let Some(table) = selection.only_table() {
        return work(table, output).await;
    }
    let tables = selection.in_dynamodb(aws).await?;
    let each = PerTable { output, columns: &["read", "files", "swept"], consent: None };
    each.run(&tables, work).await
}

async fn one(
    aws: &Aws,
    stack: &str,
    table: &str,
    arguments: &Backfill,
    output: &Output,
) -> Result<Verdict> {
    let retry = &Retry::default();
    let table = retry.run(async || Table::describe(aws, table).await).await?;
    let request = Request {
        table: table.source.name.clone(),
        from_export: arguments.from_export.first().cloned(),
        options: arguments.options(),
    };
    let watcher = Watcher::new(retry, stack, &table, request).await?;
    let id = match watcher.left().await? {
        EarlierRun::Running(id) => id,
        left => {
            if arguments.from_export.is_empty() {
                print_cost(&table, output)?;
            }
            watcher.start(left).await?
        }
    };
    let Job { export, swept, gap, .. } = watcher.wait(&id).await?;
    let Located { items, files, location, .. } = export;
    let json =
        json!({"read": items, "files": files, "swept": swept.unwrap_or(0), "export": location});
    let (files, sweep) = (counted(files, "file"), describe_sweep(swept));
    output.summary(json, format!("read {items} from {files}{sweep}\nthe export is {location}"))?;
    gap.map_or(Ok(Verdict::Done), |gap| Err(Error::fatal(gap)))
}

fn print_cost(table: &Table, output: &Output) -> Result<()> {
    let Cost { export, scan } = Cost::of(table.bytes);
    output.result(
        json!({"table_bytes": table.bytes, "export_dollars": export, "scan_dollars": scan}),
        format!(
            "DynamoDB counted {} up to six hours ago. At us-east-1's list prices, exporting that costs ${export:.2}, \
             and a Scan on demand would cost ${scan:.2}. If this resumes an earlier run, no new export is made",
            HumanBytes(table.bytes)
        ),
    )
}
