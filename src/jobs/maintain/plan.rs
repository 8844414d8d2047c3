//! What a deployment asks of its scheduled invocation.

use std::collections::BTreeSet;
use std::io::ErrorKind;

use crate::base::environment::variable;
use crate::base::error::{Error, Result};
use crate::base::time::{MINUTE, Micros};
use crate::config::MergeEvery;
use crate::source::inbox::is_table_name;

/// The file in the function's zip in which `stack` lists the tables, one on each line.
pub const TABLES_FILE: &str = "dynamerge.tables";

#[derive(Clone, Default)]
pub struct Plan {
    /// The tables that are backfilled and audited.
    pub tables: BTreeSet<String>,
    pub merge_every: Micros,
    pub redrives: bool,
    /// The ARN of the state machine that loads a large table from an export.
    pub machine: Option<String>,
}

impl Plan {
    pub fn from_environment(merge_every: MergeEvery) -> Result<Self> {
        let packaged = || match std::fs::read_to_string(TABLES_FILE) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(String::new()),
            text => {
                text.map_err(|error| Error::usage(format!("{TABLES_FILE} cannot be read: {error}")))
            }
        };
        let names = variable("DYNAMERGE_TABLES")?.map_or_else(packaged, Ok)?;
        let minutes = variable("DYNAMERGE_MERGE_EVERY_MINUTES")?.map(|text| {
            let wrong = |_| {
                Error::usage(
                    "DYNAMERGE_MERGE_EVERY_MINUTES must be a whole number of minutes, such as 15",
                )
            };
            text.trim().parse::<u32>().map_err(wrong)
        });
        let minutes = minutes.transpose()?.unwrap_or(merge_every.0);
        let redrives = variable("DYNAMERGE_REDRIVE")?
            .map_or(Ok(true), |text| text.trim().to_lowercase().parse());
        let plan = Self {
            tables: BTreeSet::new(),
            merge_every: Micros::from(minutes) * MINUTE,
            redrives: redrives
                .map_err(|_| Error::usage("DYNAMERGE_REDRIVE must be true or false"))?,
            machine: variable("DYNAMERGE_BACKFILL_MACHINE")?,
        };
        plan.with_tables(names.split([',', '\n'])).map_err(|error| error.at("DYNAMERGE_TABLES"))
    }

    /// Returns the plan with these tables in the place of its own, if there are any.
    pub fn with_tables<'a>(&self, names: impl Iterator<Item = &'a str>) -> Result<Self> {
        let mut tables = BTreeSet::new();
        for name in names.map(str::trim).filter(|name| !name.is_empty()) {
            if !is_table_name(name) {
                return Err(Error::usage(format!(
                    "{name:?} is not a table's name; write each name in full, with commas between them, and no pattern, quotes or ARN"
                )));
            }
            tables.insert(name.to_owned());
        }
        Ok(if tables.is_empty() { self.clone() } else { Self { tables, ..self.clone() } })
    }
}
