//! Decides each setting of a command: a flag outranks a variable, and a variable outranks the project file.

use std::path::Path;

use crate::aws::Aws;
use crate::base::environment::variable;
use crate::base::error::{Error, Result};
use crate::config::{self, Project, ProjectFile, USUAL_FILE};
use crate::pipeline::{Caller, Settings};

/// The project file that a command reads, which is empty if there is none.
#[derive(Default)]
pub struct Chosen {
    /// The file's path, or its text.
    pub source: Option<String>,
    pub file: ProjectFile,
}

impl Chosen {
    /// Returns the configuration that the flag or the variable names.
    pub fn named(flag: Option<&str>) -> Result<Option<String>> {
        Ok(flag.map(String::from).or(variable("DYNAMERGE_CONFIG")?))
    }

    pub fn read(flag: Option<&str>) -> Result<Self> {
        let named = Self::named(flag)?;
        let source = named.clone().or_else(config::usual_file);
        let mut file = match &named {
            None => Settings::read_project(source.as_deref()),
            Some(_) => Settings::read_file(source.as_deref(), Caller::Command),
        }?;
        let path = source.as_deref().filter(|source| !config::is_inline(source));
        if let Some((url, folder)) =
            file.project.destination.as_mut().zip(path.and_then(|path| Path::new(path).parent()))
        {
            // The project's database is the same from whichever folder the file is named.
            let local = url
                .trim()
                .split_once(':')
                .filter(|(scheme, _)| ["duckdb", "iceberg"].contains(scheme));
            if let Some((scheme, path)) = local.filter(|_| folder != Path::new("")) {
                *url = format!("{scheme}:{}", folder.join(path).display());
            }
        }
        if named.is_none() && source.is_some() {
            tracing::info!("using the configuration in ./{USUAL_FILE}");
        }
        Ok(Self { source, file })
    }

    pub fn project(&self) -> &Project {
        &self.file.project
    }

    /// Returns the destination's URL, if any is set.
    pub fn url(&self, flag: Option<&str>) -> Result<Option<String>> {
        let (in_file, in_variable) =
            (&self.project().destination, variable("DYNAMERGE_DESTINATION")?);
        // A variable that is left over in a shell could send staging's tables to production.
        if flag.is_none() && in_file.is_some() && in_variable.is_some() && in_variable != *in_file {
            tracing::warn!("DYNAMERGE_DESTINATION is set, and outranks `destination` in [project]");
        }
        Ok(flag.map(String::from).or(in_variable).or(in_file.clone()))
    }

    /// Returns `aws` with the project's region, unless the flag or a variable sets one.
    pub fn with_region(&self, aws: Aws) -> Result<Aws> {
        let Some(in_file) = self.project().region.clone().filter(|_| aws.region.is_none()) else {
            return Ok(aws);
        };
        for name in ["AWS_REGION", "AWS_DEFAULT_REGION"] {
            let Some(region) = variable(name)? else { continue };
            if region != in_file.0 {
                tracing::warn!("{name} is {region:?}, and outranks `region` in [project]");
            }
            return Ok(aws);
        }
        Ok(Aws { region: Some(in_file.0), ..aws })
    }

    /// Gives a command that was given no tables those of the project.
    pub fn fill(&self, names: &mut Vec<String>) -> Result<()> {
        if names.is_empty() {
            *names = self.project().table_names();
        }
        if names.is_empty() {
            return Err(Error::usage(format!(
                "no table is given; name one, or list the tables in {USUAL_FILE}, with tables = [\"Orders\"] under [project]"
            )));
        }
        Ok(())
    }
}
