//! Writes a new project file: `[project]`, and the section that is proposed for each table.

use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::sync::Arc;

use super::{Sample, propose};
use crate::aws::{Aws, Secret};
use crate::base::error::{Error, Result};
use crate::config::is_inline;
use crate::config::write::{array, quoted};
use crate::destination::{Access, Address};
use crate::jobs::stack::default_name;

pub struct NewProject<'a> {
    aws: &'a Aws,
    path: &'a str,
    name: Option<String>,
    url: Option<String>,
    secret_arn: Option<String>,
    hash_key_arn: Option<String>,
    /// Whether the destination is one that a function can keep.
    pub can_be_deployed: bool,
}

impl<'a> NewProject<'a> {
    /// Checks all that can be checked before any table is read.
    pub fn new(
        aws: &'a Aws,
        path: &'a str,
        name: Option<String>,
        url: Option<String>,
    ) -> Result<Self> {
        if is_inline(path) {
            return Err(Error::usage(
                "--write needs a file's name, and the configuration is TOML text; pass --config FILE",
            ));
        }
        if Path::new(path).symlink_metadata().is_ok() {
            return Err(Error::usage(format!(
                "{path} exists, and `init` never overwrites a file; leave out --write to print the sections, or name a new file with --config"
            )));
        }
        let address = url.as_deref().map(Address::parse).transpose()?;
        address.iter().try_for_each(Address::check_has_no_password)?;
        let no_secret = || Arc::new(Secret::given("DYNAMERGE_SECRET", None));
        let destination =
            address.as_ref().map(|address| address.connect(no_secret(), Access::Read));
        let can_be_deployed =
            destination.transpose()?.is_some_and(|found| !found.capabilities().is_local_file);
        let arn = |name| Secret::from_environment(aws, name, None).map(|secret| secret.arn);
        let (secret_arn, hash_key_arn) = (arn("DYNAMERGE_SECRET")?, arn("DYNAMERGE_HASH_KEY")?);
        let name = name.or(address.as_ref().map(default_name));
        Ok(Self { aws, path, name, url, secret_arn, hash_key_arn, can_be_deployed })
    }

    /// Returns whether the file hashes anything and names no key for that.
    pub async fn write(&self, tables: &[String], samples: &[Sample]) -> Result<bool> {
        let sections = propose(samples);
        let lacks_key = self.hash_key_arn.is_none() && sections.iter().any(|one| one.hashes);
        let sections = sections.into_iter().map(|section| section.text);
        let text = [self.section(tables).await].into_iter().chain(sections);
        let text: Vec<_> = text.map(|section| section.trim_end().to_owned()).collect();
        let written = File::create_new(self.path)
            .and_then(|mut file| writeln!(file, "{}", text.join("\n\n")));
        written
            .map_err(|error| Error::usage(format!("{} cannot be written: {error}", self.path)))?;
        Ok(lacks_key)
    }

    /// A setting that is not known is left as a comment, with an example.
    async fn section(&self, tables: &[String]) -> String {
        let region = self.aws.config().await.region().map(ToString::to_string);
        let arn = "arn:aws:secretsmanager:…";
        let settings = [
            (
                "name",
                &self.name,
                "shop-prod",
                "the name of the CloudFormation stack, if you deploy one",
            ),
            (
                "destination",
                &self.url,
                "postgres://USER@HOST/DATABASE?schema=SCHEMA",
                "the warehouse",
            ),
            ("secret_arn", &self.secret_arn, arn, "the warehouse's password, token or key"),
            ("hash_key_arn", &self.hash_key_arn, arn, "the key for `hash`"),
            ("region", &region, "eu-west-1", "where the tables are"),
        ];
        let lines = settings.map(|(name, value, example, meaning)| {
            let (mark, value) = value.as_deref().map_or(("# ", example), |value| ("", value));
            format!("{mark}{name} = {}  # {meaning}\n", quoted(value))
        });
        let tables = array(tables);
        format!(
            "[project]\n{}tables = {tables}  # what a command works on when it is given no table",
            lines.concat()
        )
    }
}
