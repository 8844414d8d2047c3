//! `dynamerge stack`

use serde_json::json;

use super::arguments::Stack as Options;
use super::output::{counted, printable};
use super::{Output, Verdict, many};
use crate::base::error::{Error, Result};
use crate::base::suggest::quote;
use crate::jobs::selection::TableList;
use crate::jobs::stack::{Folder, Function, Member, Stack};
use crate::pipeline::Pipeline;

/// The state machine is named after the stack, and its name has 80 characters.
const LONGEST_NAME_WITH_BACKFILL: usize = 71;

/// A stack that lacked a table would stop loading it, so nothing is written unless all are fit.
pub async fn run(
    pipeline: &Pipeline,
    options: &Options,
    url: &str,
    config: Option<&str>,
    output: &Output,
) -> Result<Verdict> {
    if options.with_backfill
        && options.name.as_ref().is_some_and(|name| name.len() > LONGEST_NAME_WITH_BACKFILL)
    {
        return Err(Error::usage(format!(
            "with --with-backfill, a stack's name has up to {LONGEST_NAME_WITH_BACKFILL} characters; shorten it"
        )));
    }
    let zip = options.function.as_deref();
    let function = Function::new(pipeline, url, config, zip, options.with_backfill).await?;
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
            "a stream with the images that rows are made of is missing from {}; run the commands above, then this again, or choose another --source; nothing was written",
            counted(unfit.len() as u64, "table")
        )));
    }
    if members.len() < tables.len() {
        return Err(Error::fatal("nothing was written"));
    }
    let zip = function.zip().display().to_string();
    let (stack, folder) = (Stack::new(function, members)?, Folder(&options.out));
    let losses = folder.losses(&stack)?;
    let template = folder.template().display().to_string();
    for loss in &losses {
        tracing::warn!("against {template}, a deploy will {}", printable(loss));
    }
    if !losses.is_empty() && !options.yes {
        return Err(Error::usage(
            "nothing was written; name every table and setting of the stack, or pass --yes if this is meant",
        ));
    }
    folder.write(&stack, options.name.as_deref(), pipeline.settings.aws.profile.as_deref())?;

    let guided = if folder.was_deployed() { "" } else { "--guided " };
    let deploy = format!("sam deploy {guided}-t {}", quote(&template));
    let named = options.tables.names.iter().map(|name| quote(name)).collect::<Vec<_>>().join(" ");
    let [backfill, verify] =
        ["backfill", "verify"].map(|verb| output.suggestions.command(&format!("{verb} {named}")));
    let text = format!(
        "wrote {template} for {}, with the function from {zip}. Next:\n  {deploy}\n  {backfill}\n  {verify}",
        counted(tables.len() as u64, "table")
    );
    output.result(json!({"template": template, "tables": tables, "function": zip}), text)?;
    Ok(Verdict::Done)
}

pub fn parse_name(name: &str) -> Result<String, &'static str> {
    let is_name = name.starts_with(|first: char| first.is_ascii_alphabetic())
        && name.len() <= 128
        && name.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '-');
    is_name
        .then(|| name.to_owned())
        .ok_or("a stack's name has up to 128 letters, digits and hyphens, and starts with a letter")
}
