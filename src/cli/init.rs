//! `dynamerge init`

use std::collections::HashSet;
use std::path::Path;

use serde_json::json;

use super::arguments::Init;
use super::output::printable;
use super::project::Chosen;
use super::{Output, Verdict, many};
use crate::aws::Aws;
use crate::base::error::{Error, Result};
use crate::base::suggest::quote;
use crate::base::words::counted;
use crate::config::USUAL_FILE;
use crate::jobs::init::{Files, NewProject, Sample, propose};

pub async fn run(
    aws: Aws,
    mut options: Init,
    to: Option<&str>,
    config: Option<&str>,
    output: &Output,
) -> Result<Verdict> {
    if options.write {
        return write(&aws, &options, to, config, output).await;
    }
    if to.is_some() {
        tracing::warn!("--to has no effect on init without --write, which only prints");
    }
    let chosen = match Chosen::read(config) {
        // The file may be the very one that the output is redirected to, and so be empty.
        Err(_) if !options.tables.names.is_empty() => Chosen::default(),
        chosen => chosen?,
    };
    if options.from_files.is_empty() {
        chosen.fill(&mut options.tables.names)?;
    }
    let (samples, is_whole) = read(&chosen.with_region(aws)?, &options, output).await?;
    for (position, (sample, section)) in samples.iter().zip(propose(&samples)).enumerate() {
        let text = section.text;
        let gap = if position > 0 { "\n" } else { "" };
        let json = json!({"table": sample.table, "items": sample.items.len(), "config": text});
        output.result(json, format!("{gap}{}", text.trim_end()))?;
    }
    Ok(Verdict::done_if(is_whole))
}

async fn write(
    aws: &Aws,
    options: &Init,
    to: Option<&str>,
    config: Option<&str>,
    output: &Output,
) -> Result<Verdict> {
    let path = Chosen::named(config)?.unwrap_or(USUAL_FILE.to_owned());
    let url = Chosen::default().url(to)?;
    let project = NewProject::new(aws, &path, options.name.clone(), url)?;
    let (named, files) = (&options.tables.names, &options.from_files);
    if named.is_empty() && files.is_empty() {
        return Err(Error::usage(
            "no table is given; name the tables of the new project, or a pattern such as 'prod-*'",
        ));
    }
    let (samples, is_whole) = read(aws, options, output).await?;
    if !is_whole {
        return Err(Error::fatal("nothing was written, since not everything could be read"));
    }
    let tables: Vec<_> = samples.iter().map(|sample| sample.table.clone()).collect();
    let lacks_key = project.write(if named.is_empty() { &tables } else { named }, &samples).await?;
    let key = if lacks_key {
        " It hashes a credential in a key, so set DYNAMERGE_HASH_KEY to a secret that you keep, such as the output of `openssl rand -hex 32`."
    } else {
        ""
    };
    let next = match (&tables[..], files.is_empty()) {
        (_, true) if project.can_be_deployed => "stack".to_owned(),
        ([table, ..], false) => {
            let files = Vec::from_iter(files.iter().map(|file| quote(file))).join(" ");
            format!("backfill {} --from-files {files}", quote(table))
        }
        _ => "follow".to_owned(),
    };
    let text = format!(
        "wrote {} for {}. Read it before the first load, especially what it says about personal data.{key} Next:\n  {}",
        printable(&path),
        counted(tables.len() as u64, "table"),
        output.suggestions.command(&next)
    );
    output.result(json!({"file": path, "tables": tables}), text).map(|()| Verdict::Done)
}

/// Returns a sample of each table, and whether every table could be read.
async fn read(aws: &Aws, options: &Init, output: &Output) -> Result<(Vec<Sample>, bool)> {
    if !options.from_files.is_empty() {
        return read_files(aws, options).await;
    }
    let is_file = |name: &&String| name.contains(".json") && Path::new(name).is_file();
    if let Some(file) = options.tables.names.iter().find(is_file) {
        return Err(Error::usage(format!(
            "{file:?} is a file, and not a table's name; put --from-files before it"
        )));
    }
    let read = async |table: &str| Sample::read(aws, table, options.sample as usize).await;
    let (selection, mut seen) = (options.tables.selection(), HashSet::new());
    let tables = selection.in_dynamodb(aws).await?;
    let mut samples = match selection.only_table() {
        Some(table) => vec![read(table).await?],
        None => many::gather(&tables, output, read).await?,
    };
    let is_whole = samples.len() == tables.len();
    // A table may have been named twice, by its name and by its ARN.
    samples.retain(|sample| seen.insert(sample.table.clone()));
    Ok((samples, is_whole))
}

async fn read_files(aws: &Aws, options: &Init) -> Result<(Vec<Sample>, bool)> {
    let selection = options.tables.selection();
    let table = selection.only_table();
    if table.is_none() && !options.tables.names.is_empty() {
        return Err(Error::usage(
            "--from-files takes one table or none, and no pattern; if you meant two keys, put a comma between them, as in --keys PK,SK",
        ));
    }
    if options.keys.len() > 2 {
        return Err(Error::usage("--keys takes a partition key and at most one sort key"));
    }
    if let ([_, .., last], None) = (&options.from_files[..], table)
        && !last.contains(['.', '/'])
        && !Path::new(last).exists()
    {
        return Err(Error::usage(format!(
            "there is no file {last:?}; if that is the table's name, put it before --from-files"
        )));
    }
    let keys = &Vec::from_iter(options.keys.iter().map(|key| key.trim().to_owned()));
    let (paths, count) = (&options.from_files, options.sample as usize);
    Files { paths, table, keys, count }.read(aws).await
}
