//! The command-line tool: one file per command.

mod apply;
mod arguments;
mod backfill;
mod consent;
mod dbt;
mod doctor;
mod drop;
mod erase;
mod follow;
mod hash;
mod in_aws;
mod init;
mod interrupt;
mod many;
mod merge;
mod migrate;
mod output;
mod project;
mod prune;
mod schema;
mod show;
mod stack;
mod status;
mod verify;

use std::fs::File;
use std::os::unix::fs::OpenOptionsExt;
use std::process::ExitCode;

use arguments::{Arguments, Backfill, Command};
use clap::error::ContextKind;
use clap::{CommandFactory, Parser};
use output::Output;
use project::Chosen;
use serde_json::{Value, json};

use crate::aws::Aws;
use crate::base::error::{Error, Result};
use crate::base::suggest::{self, Suggestions};
use crate::destination::Access;
use crate::pipeline::{Caller, Counts, Pipeline, Settings};

const LOCAL_FILE: &str = "dynamerge.duckdb";

/// Whether a command that ran to its end found everything in order.
#[derive(Clone, Copy, PartialEq)]
enum Verdict {
    Done,
    Problems,
}

impl Verdict {
    fn done_if(is_in_order: bool) -> Self {
        if is_in_order { Self::Done } else { Self::Problems }
    }
}

/// Runs `dynamerge`.
pub fn main() -> ExitCode {
    let arguments = Arguments::try_parse().unwrap_or_else(|mut error| {
        // clap suggests passing an unknown flag as a value, after `--`, which nobody who typed one means.
        if error.get(ContextKind::InvalidArg).is_some_and(|flag| flag.to_string().starts_with("--"))
        {
            error.remove(ContextKind::Suggested);
        }
        error.exit()
    });
    let output = Output::new(arguments.json, Suggestions::default());
    crate::base::logging::as_text(&output.suggestions);
    let runtime = tokio::runtime::Builder::new_multi_thread().enable_all().build();
    let outcome = runtime
        .map_err(|error| Error::fatal(format!("the async runtime cannot start: {error}")))
        .and_then(|runtime| {
            let outcome = runtime.block_on(run(arguments, &output));
            // A thread may still be waiting on standard input.
            runtime.shutdown_background();
            outcome
        });
    match outcome {
        Ok(Verdict::Done) => ExitCode::SUCCESS,
        Ok(Verdict::Problems) => ExitCode::FAILURE,
        Err(error) => {
            if !output.reader_left() {
                tracing::error!("{error}");
            }
            ExitCode::from(if error.is_usage() { 2 } else { 1 })
        }
    }
}

async fn run(arguments: Arguments, output: &Output) -> Result<Verdict> {
    let Arguments { mut command, to, config, region, profile, vendor_errors, .. } = arguments;
    let (to, config) = (to.as_deref(), config.as_deref());
    let aws = Aws { region, profile, ..Aws::default() };
    if let Command::Completions { shell } = command {
        let mut script = Vec::new();
        clap_complete::generate(shell, &mut Arguments::command(), "dynamerge", &mut script);
        return output.text(&String::from_utf8_lossy(&script)).map(|()| Verdict::Done);
    }
    // Settings from variables and from the file need no flags, since they apply to the suggested command too.
    let flags = suggest::flag("--to", to, "URL")
        + &suggest::flag("--config", config, "FILE")
        + &aws.flags();
    if let Command::Init(options) = command {
        // The file that `init` writes has the destination and the region.
        let profile = suggest::flag("--profile", aws.profile.as_deref(), "NAME");
        let in_file = options.write.then(|| suggest::flag("--config", config, "FILE") + &profile);
        output.suggestions.set(in_file.unwrap_or(flags), None);
        return init::run(aws, options, to, config, output).await;
    }
    let chosen = Chosen::read(config)?;
    let aws = &chosen.with_region(aws)?;
    command.table_names().into_iter().try_for_each(|names| chosen.fill(names))?;
    output.suggestions.set(flags, command.table());
    let without_warehouse = |reason: &str| {
        if to.is_some() {
            tracing::warn!("--to has no effect on {reason}");
        }
    };
    match &command {
        Command::Hash { values } => {
            without_warehouse("hash, which needs only the hash key");
            return hash::run(aws, chosen.project(), values, output).await;
        }
        Command::Backfill(options @ Backfill { in_aws: Some(stack), .. }) => {
            without_warehouse(
                "--in-aws, whose workers have the stack's destination and configuration",
            );
            return Box::pin(in_aws::run(aws, stack, options, output)).await;
        }
        _ => {}
    }
    let url = chosen.url(to)?.unwrap_or_else(|| {
        // Otherwise, in a shell without the variable, a redrive meant for the warehouse would seem to have worked.
        if command.access() == Access::Write {
            tracing::info!("using the local file {LOCAL_FILE}, since neither --to nor DYNAMERGE_DESTINATION is set");
        }
        format!("duckdb:{LOCAL_FILE}")
    });
    let (mut destination, settings) =
        Settings::load(aws, &url, chosen.file.clone(), command.access(), Caller::Command)?;
    if let Some(path) = vendor_errors {
        let file = File::options().append(true).create(true).mode(0o600).open(&path);
        let file =
            file.map_err(|error| Error::usage(format!("--vendor-errors {path:?}: {error}")))?;
        destination = destination.writing_errors_to(file);
    }
    let pipeline = Pipeline::new(destination, settings, Caller::Command);
    let outcome = match command {
        Command::Apply(options) => apply::run(&pipeline, options, output).await,
        Command::Show(options) => show::run(&pipeline, options, output).await,
        Command::Status(options) => Box::pin(status::run(&pipeline, options, output)).await,
        Command::Backfill(options) => backfill::run(&pipeline, &options, output).await,
        Command::Follow(options) => follow::run(&pipeline, &options, output).await,
        Command::Verify(options) => verify::run(&pipeline, &options, output).await,
        Command::Stack(options) => {
            stack::run(&pipeline, &options, chosen.source.as_deref(), output).await
        }
        Command::Schema(options) => schema::run(&pipeline, &options, output).await,
        Command::Migrate(options) => Box::pin(migrate::run(&pipeline, &options, output)).await,
        Command::Erase(options) => Box::pin(erase::run(&pipeline, &options, output)).await,
        Command::Prune(options) => Box::pin(prune::run(&pipeline, &options, output)).await,
        Command::Drop { table, forget, consent } => {
            Box::pin(drop::run(&pipeline, &table, forget, consent, output)).await
        }
        Command::Merge { table } => merge::run(&pipeline, table.as_deref(), output).await,
        Command::Doctor(tables) => doctor::run(&pipeline, &tables, output).await,
        Command::Init(_) | Command::Hash { .. } | Command::Completions { .. } => Ok(Verdict::Done),
    };
    pipeline.disconnect().await;
    outcome
}

fn describe_counts(counts: Counts) -> (Value, String) {
    let Counts { read, changed, stale, failed, filtered, .. } = counts;
    let mut json = json!({"read": read, "changed": changed, "stale": stale, "failed": failed});
    let mut text = format!("read {read}, changed {changed}, stale {stale}, failed {failed}");
    if filtered > 0 {
        json["filtered"] = filtered.into();
        text += &format!(", filtered {filtered}");
    }
    (json, text)
}
