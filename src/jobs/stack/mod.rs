//! Makes what deploys many tables as one stack: a template, the function's zip, and SAM's settings.

mod folder;
mod name;
mod package;

use std::path::Path;

pub use folder::Folder;
pub use name::{check_destination, check_siblings, default_name, deployed_losses};
use package::Package;

use crate::aws::{Aws, Kinesis};
use crate::base::environment::variable;
use crate::base::error::{Error, Result};
use crate::config::{self, USUAL_FILE};
use crate::deploy::stack::{self, Settings};
use crate::destination::Address;
use crate::jobs::estimate::Workload;
use crate::jobs::maintain::TABLES_FILE;
use crate::pipeline::{Pipeline, check_global};

/// The settings that the function gets, which are the command's own.
pub struct Function {
    settings: Settings,
    package: Package,
}

/// Where changes are read from.
#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum)]
pub enum Feed {
    /// Each table's DynamoDB stream
    #[default]
    Streams,
    /// The Kinesis stream that each table sends to
    Kinesis,
    /// Both, while moving from one to the other
    Both,
}

/// A table that can be deployed, unless there are `fixes` to run first.
pub struct Member {
    pub table: stack::Table,
    pub fixes: Vec<String>,
    pub workload: Workload,
    region: Option<String>,
}

pub struct Stack {
    function: Function,
    template: serde_json::Value,
    region: String,
}

impl Function {
    pub async fn new(
        pipeline: &Pipeline,
        config: Option<&str>,
        zip: Option<&Path>,
        has_backfill: bool,
    ) -> Result<Self> {
        if pipeline.capabilities().is_local_file {
            return Err(Error::usage(
                "Lambda would lose a duckdb: file or an iceberg: folder; name the warehouse with `destination` in [project], --to or DYNAMERGE_DESTINATION, or keep a local copy with `follow`",
            ));
        }
        let own = &pipeline.settings;
        let secret_arn = complete_arn(&own.aws, "DYNAMERGE_SECRET", own.secret_arn.as_deref())?;
        let hash_key_arn =
            complete_arn(&own.aws, "DYNAMERGE_HASH_KEY", own.hash_key.arn.as_deref())?;
        if !hash_key_arn.is_empty() && own.config.is_none() {
            return Err(Error::usage(
                "a hash key is set, but no configuration says what to hash, so the function would store every value as it is; \
                 run this beside your dynamerge.toml or pass --config, with a [tables.NAME] section, or else remove the hash key",
            ));
        }
        pipeline.check_secrets().await.map_err(|error| error.and("a stack takes only the ARN"))?;
        if secret_arn.is_empty() && pipeline.checks().aws_access().is_empty() {
            tracing::warn!(
                "DYNAMERGE_SECRET_ARN is not set, nor `secret_arn` in [project], so the function gets no password, token or key"
            );
        }
        let destination = Address::parse(&own.url)?;
        let (url, paths) = destination.packaged();
        let mut files = Vec::new();
        for (name, path) in paths {
            files.push((name, std::fs::read(&path).map_err(failed_at(&path))?));
        }
        if let Some(config) = config {
            files.push((USUAL_FILE.to_owned(), config::text_of(config)?.into_bytes()));
        }
        let vendor = destination.vendor();
        let package = Package::new(zip, vendor, files)?;
        let settings = Settings {
            destination: url,
            vendor,
            architecture: package.architecture,
            secret_arn,
            hash_key_arn,
            has_config: config.is_some(),
            has_backfill,
            merge_every_minutes: own.fixed_merge_every().map(|every| every.0),
            access: pipeline.checks().aws_access(),
        };
        Ok(Self { settings, package })
    }

    pub fn zip(&self) -> &Path {
        &self.package.source
    }
}

/// Returns the ARN of the secret with this variable's name, or empty text.
fn complete_arn(aws: &Aws, name: &str, arn: Option<&str>) -> Result<String> {
    if variable(name)?.is_some() {
        return Err(Error::usage(format!(
            "a template must not hold {name}; store it, set {name}_ARN to what this prints, and unset {name}: \
             {} secretsmanager create-secret --name {} --secret-string \"${name}\" --query ARN --output text",
            aws.cli(),
            name.to_lowercase().replace('_', "-")
        )));
    }
    let Some(arn) = arn else { return Ok(String::new()) };
    let is_suffix =
        |text: &str| text.len() == 6 && text.chars().all(|letter| letter.is_ascii_alphanumeric());
    if arn.contains(['*', '?']) || !arn.rsplit_once('-').is_some_and(|(_, end)| is_suffix(end)) {
        return Err(Error::usage(format!(
            "{name}_ARN must be the secret's complete ARN, with its six-character suffix, and so must the one in [project]"
        )));
    }
    Ok(arn.to_owned())
}

impl Member {
    /// This does not call the warehouse, which only the function may be able to reach.
    pub async fn describe(pipeline: &Pipeline, name: &str, feed: Feed) -> Result<Self> {
        let table = pipeline.describe(name).await?;
        let name = &table.source.name;
        pipeline.settings.target_name(name)?;
        for warning in pipeline.settings.config_warnings(name) {
            tracing::warn!("{warning}");
        }
        let mut keeps_rows = false;
        if let Some(section) = pipeline.settings.section(name)? {
            check_global(&section.policy, Some(table.has_replicas))?;
            keeps_rows = section.policy.keeps_rows();
        }
        let (mut fixes, mut kinesis) = (Vec::new(), None);
        let stream = table.stream.as_ref().filter(|_| feed != Feed::Kinesis);
        let stream = stream.filter(|stream| stream.has_images(keeps_rows));
        if feed != Feed::Kinesis && stream.is_none() {
            fixes.push(table.stream_commands());
        }
        if feed != Feed::Streams {
            kinesis = pipeline.retry.run(async || Kinesis::of(&table).await).await?;
            match &kinesis {
                None => fixes.push(Kinesis::enabling_command(&table)),
                Some(kinesis) if !kinesis.has_microseconds => tracing::warn!(
                    "table {name:?} sends Kinesis its times in milliseconds, so each batch takes two more requests to order changes that share one; to save those, run `{}`",
                    kinesis.precision_command(&table)
                ),
                Some(_) => {}
            }
        }
        let workload = Workload::of(&pipeline.settings, &table).await;
        let deployed = stack::Table {
            name: name.clone(),
            stream: stream.map(|stream| stream.arn.clone()),
            kinesis_stream: kinesis,
            arn: table.arn,
            encryption_key: table.encryption_key,
        };
        Ok(Self { table: deployed, fixes, workload, region: table.source.region })
    }
}

impl Stack {
    pub fn new(mut function: Function, mut members: Vec<Member>) -> Result<Self> {
        members.sort_by(|a, b| a.table.name.cmp(&b.table.name));
        let region = members.iter().find_map(|member| member.region.clone()).unwrap_or_default();
        let tables = Vec::from_iter(members.into_iter().map(|member| member.table));
        // A variable could not hold the names of many tables.
        let names: String = tables.iter().map(|table| format!("{}\n", table.name)).collect();
        function.package.add(TABLES_FILE, names.into_bytes())?;
        let template = stack::template(&function.settings, &region, &tables)?;
        Ok(Self { template, function, region })
    }
}

fn failed_at<E: std::fmt::Display>(path: &Path) -> impl Fn(E) -> Error {
    move |error| Error::usage(format!("{}: {error}", path.display()))
}
