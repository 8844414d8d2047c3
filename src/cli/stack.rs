//! `dynamerge stack`

use std::path::Path;

use serde_json::json;

use super::arguments::{Consent, Stack as Options};
use super::output::printable;
use super::{Output, Verdict, many};
use crate::base::environment::variable;
use crate::base::error::{Error, Result};
use crate::base::suggest::quote;
use crate::base::words::counted;
use crate::destination::Address;
use crate::jobs::estimate::{Estimate, dollars};
use crate::jobs::selection::TableList;
use crate::jobs::stack::{
    Folder, Function, Member, Stack, check_destination, check_siblings, default_name,
    deployed_losses,
};
use crate::pipeline::Pipeline;

/// The state machine is named after the stack, and its name has 80 characters.
const LONGEST_NAME_WITH_BACKFILL: usize = 71;
const MOST_DOLLARS_UNASKED: f64 = 1000.0;

/// A stack that lacked a table would stop loading it, so nothing is written unless all are fit.
pub async fn run(
    pipeline: &Pipeline,
    options: &Options,
    config: Option<&str>,
    output: &Output,
) -> Result<Verdict> {
    let (settings, folder) = (&pipeline.settings, Folder(&options.out));
    let destination = Address::parse(&settings.url)?;
    if variable("DYNAMERGE_MERGE_EVERY_MINUTES")?.is_some() {
        tracing::warn!(
            "DYNAMERGE_MERGE_EVERY_MINUTES has no effect on `stack`; write `merge_every` under [project]"
        );
    }
    let wanted =
        options.name.as_deref().or(settings.project.name.as_ref().map(|name| name.0.as_str()));
    let name = folder.stack_name(wanted, default_name(&destination))?;
    check_destination(&name, &settings.project, &destination)?;
    if let Some(path) = config {
        check_siblings(&name, Path::new(path), &settings.project)?;
    }
    if options.with_backfill && name.len() > LONGEST_NAME_WITH_BACKFILL {
        return Err(Error::usage(format!(
            "with --with-backfill, a stack's name has up to {LONGEST_NAME_WITH_BACKFILL} characters; shorten it"
        )));
    }
    let function =
        Function::new(pipeline, config, options.function.as_deref(), options.with_backfill).await?;
    let tables = options.tables.selection().tables(pipeline, TableList::DynamoDb).await?;
    for table in tables.iter().filter(|table| pipeline.settings.target_name(table).is_ok()) {
        pipeline.settings.check_target_is_own(table, &tables)?;
    }
    let describe = async |table: &str| Member::describe(pipeline, table, options.source).await;
    let members = many::gather(&tables, output, describe).await?;
    let unfit: Vec<_> = members.iter().filter(|member| !member.fixes.is_empty()).collect();
    for Member { table, fixes, .. } in &unfit {
        let commands = fixes.join("\n");
        output.result(json!({"table": table.name, "fix": commands}), &commands)?;
    }
    if !unfit.is_empty() {
        return Err(Error::fatal(format!(
            "a stream that carries new images is missing from {}; run the commands above and then this one again, or choose another --source; nothing was written",
            counted(unfit.len() as u64, "table")
        )));
    }
    if members.len() < tables.len() {
        return Err(Error::fatal("nothing was written"));
    }
    let zip = function.zip().display().to_string();
    let tables: Vec<_> = members.iter().map(|member| member.table.name.clone()).collect();
    let workloads = members.iter().map(|member| member.workload).collect();
    let estimate = Estimate { billing: settings.billing, tables: workloads };
    let stack = Stack::new(function, members)?;
    let template = folder.template().display().to_string();
    let against = |what: &str, loss: &String| {
        format!("a deploy will make the stack {name}, {what}, {}", printable(loss))
    };
    let written = format!("as it is in {template}");
    let mut losses: Vec<_> =
        folder.losses(&stack)?.iter().map(|loss| against(&written, loss)).collect();
    // A variable that is left over in a shell could give production the secret of staging.
    let project = &settings.project;
    for (set, used, in_file) in [
        ("DYNAMERGE_SECRET_ARN", &settings.secret_arn, &project.secret_arn),
        ("DYNAMERGE_HASH_KEY_ARN", &settings.hash_key.arn, &project.hash_key_arn),
    ] {
        if used.as_ref().zip(in_file.as_ref()).is_some_and(|(used, in_file)| *used != in_file.0) {
            losses.push(format!(
                "the stack {name} will get the secret in {set}, and not the one in [project]"
            ));
        }
    }
    match deployed_losses(&settings.aws, &name, &destination, &tables).await {
        Ok(found) => losses.extend(found.iter().map(|loss| against("as it is deployed", loss))),
        Err(error) => {
            tracing::info!(
                "dynamerge could not check whether a stack named {name} is deployed already: {error}"
            )
        }
    }
    losses.iter().for_each(|loss| tracing::warn!("{loss}"));
    if !losses.is_empty() && !options.yes {
        return Err(Error::usage(
            "nothing was written; if you mean to make these changes to the stack, pass --yes; if you want a second stack, give it its own `name` and --out",
        ));
    }
    let month = estimate.as_configured();
    if !output.is_json {
        output
            .text(&estimate.lines().iter().map(|line| wrapped(line) + "\n").collect::<String>())?;
    }
    if month.total() > MOST_DOLLARS_UNASKED {
        let harm = format!("may cost {} a month", dollars(month.total()));
        Consent { dry_run: false, yes: options.yes }.require_for(&harm).await?;
    }
    folder.write(&stack, &name, settings.aws.profile.as_deref())?;

    let guided = if folder.was_deployed() { "" } else { "--guided " };
    let deploy = format!("sam deploy {guided}-t {}", quote(&template));
    let named = options.tables.names.iter().map(|name| format!(" {}", quote(name)));
    let named: String =
        named.filter(|_| options.tables.names != settings.project.table_names()).collect();
    let text = format!(
        "wrote {template}, the stack {name}, for {}, with the function from {zip}. Next:\n  {deploy}\n\
         The stack then loads and checks the tables by itself. To see its progress:\n  {}",
        counted(tables.len() as u64, "table"),
        output.suggestions.command(&format!("status{named}"))
    );
    output.result(
        json!({"template": template, "name": name, "tables": tables, "function": zip,
            "dollars_a_month": {"aws": month.aws.ceil(), "warehouse": month.warehouse.map(f64::ceil)}}),
        text,
    )?;
    Ok(Verdict::Done)
}

fn wrapped(line: &str) -> String {
    textwrap::fill(line, textwrap::Options::new(80).subsequent_indent("  "))
}
