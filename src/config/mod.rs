//! The optional TOML configuration, and which of its sections a table gets.

mod check_view;
mod describe;
mod load;
mod parse;
mod project;
mod wording;
pub mod write;

use std::collections::BTreeMap;

pub use describe::describe;
pub use load::{USUAL_FILE, is_inline, text_of, usual_file};
pub use project::{AuditEvery, MergeEvery, Project, Region, SecretArn, StackName};
use wildmatch::WildMatch;

use crate::base::error::{Error, Result};
use crate::target::names::{self, is_typo};
use crate::target::{Policy, View};

/// The placeholder in `target` for the text that the section's `*` matched.
const STAR: &str = "{*}";
/// The value of `history` that asks for a version of every write, whether it changed anything or not.
const EVERY_WRITE: &str = "every_write";

/// The whole file. One with only `[project]` has no sections, so writers follow each target's stored policy.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ProjectFile {
    pub project: Project,
    pub config: Option<Config>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Config(BTreeMap<String, Section>);

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Section {
    pub target: Option<String>,
    /// Without the hash key's fingerprint, which is added when the key is read.
    pub policy: Policy,
    /// `None` leaves it to the destination.
    pub inbox: Option<bool>,
    pub union: Option<String>,
    /// These two outrank the project's.
    pub audit_every: Option<AuditEvery>,
    pub auto_backfill_gb: Option<u64>,
    /// The line of the file that has the table's `where`.
    pub filter_line: Option<usize>,
    /// Whether the section sets `include`, `exclude`, `hash` or `hash_parts`, even to an empty list.
    pub speaks_of_privacy: bool,
    pub views: BTreeMap<String, View>,
}

impl ProjectFile {
    pub fn parse(text: &str) -> Result<Self> {
        parse::file(text.trim_start_matches('\u{feff}'))
    }
}

impl Config {
    /// Returns the table's section. Fails if another section nearly matches the table's name and conceals more.
    pub fn section(&self, table: &str) -> Result<&Section> {
        let (pattern, section) = self.best_match(table)?;
        let conceals_more = |(near, other): &(&String, &Section)| {
            is_respelt(near, table) && !section.policy.conceals_as_much_as(&other.policy)
        };
        if let Some((near, _)) = self.near_misses(table, pattern).find(conceals_more) {
            return Err(Error::usage(format!(
                "[tables.{near:?}] has private paths but does not match table {table:?}, which would get \
                 [tables.{pattern:?}]; rename it to [tables.{table:?}], or, if they are two tables, add that as a second section with its own `exclude`, which may be []"
            )));
        }
        // One misspelt header among several splits a section in two, and its columns and views may get the right name.
        let is_remainder = section.policy.keys.is_empty()
            && !(section.policy.columns.is_empty() && section.views.is_empty());
        let is_split_off = |(near, other): &(&String, &Section)| {
            !near.contains(['*', '?'])
                && (is_respelt(near, table) || (is_remainder && is_typo(near, table)))
                && !section.policy.conceals_as_much_as(&other.policy)
        };
        match self
            .0
            .iter()
            .filter(|_| pattern == table && !section.speaks_of_privacy)
            .find(is_split_off)
        {
            Some((near, _)) => Err(Error::usage(format!(
                "[tables.{near:?}] has private paths, but table {table:?} gets [tables.{pattern:?}], which has none; \
                 spell every header of the table as {table:?}, or, if they are two tables, write `exclude = []` under [tables.{pattern:?}]"
            ))),
            None => Ok(section),
        }
    }

    /// Returns the target name that the table's section sets, if any.
    pub fn target(&self, table: &str) -> Result<Option<String>> {
        let (target, (pattern, _)) = (&self.section(table)?.target, self.best_match(table)?);
        let Some(target) = target.as_ref().filter(|target| target.contains(STAR)) else {
            return Ok(target.clone());
        };
        let before = pattern.chars().take_while(|letter| *letter != '*').count();
        let length = (table.chars().count() + 1).saturating_sub(pattern.chars().count());
        let matched: String = table.chars().skip(before).take(length).collect();
        let name = target.replace(STAR, &names::fold(&matched));
        if !names::is_plain(&name, usize::MAX) {
            return Err(Error::usage(format!(
                "target = {target:?} gives table {table:?} the target {name:?}, which is not a table name; add [tables.{table:?}]"
            )));
        }
        Ok(Some(name))
    }

    /// Returns warnings about other sections that may have been meant for this table.
    pub fn config_warnings(&self, table: &str) -> Vec<String> {
        let Ok((pattern, section)) = self.best_match(table) else { return Vec::new() };
        let warning = |(near, _)| {
            format!(
                "[tables.{near:?}] does not match table {table:?}, which gets [tables.{pattern:?}]; \
                 write [tables.{table:?}], either in its place or, if they are two tables, as a second section"
            )
        };
        let is_outranked = |(other, theirs): &(&String, &Section)| {
            !section.speaks_of_privacy
                && theirs.policy.is_private()
                && WildMatch::new(other).matches(table)
        };
        let outranked = self.0.iter().filter(is_outranked).map(|(other, _)| {
            format!(
                "sections do not combine, so table {table:?} gets [tables.{pattern:?}] alone, without the private paths of [tables.{other:?}]; repeat those paths in its section, or write `exclude = []` there if it needs none"
            )
        });
        self.near_misses(table, pattern).map(warning).chain(outranked).collect()
    }

    /// The table's own name wins, then the pattern with the most fixed characters.
    fn best_match(&self, table: &str) -> Result<(&str, &Section)> {
        let matching = self.0.iter().filter(|(pattern, _)| WildMatch::new(pattern).matches(table));
        let mut ranked: Vec<_> = matching
            .map(|(pattern, section)| ((pattern == table, fixed(pattern)), pattern, section))
            .collect();
        ranked.sort_by_key(|(specificity, ..)| *specificity);
        match ranked[..] {
            [] => {
                let has_view = |(name, section): &(&String, &Section)| {
                    let target = section.target.clone().unwrap_or_else(|| names::fold(name));
                    section.views.keys().any(|view| table == format!("{target}_{view}"))
                };
                let fix = match (self.near_misses(table, "").next(), self.0.iter().find(has_view)) {
                    (Some((near, _)), _) => format!(
                        "did you mean {near:?}? If the section is misspelt, rename it to [tables.{table:?}]"
                    ),
                    (_, Some((name, _))) => format!(
                        "that is a view of {name:?}, and commands take the DynamoDB table's name; read a view with SQL"
                    ),
                    _ => format!("add [tables.{table:?}], or [tables.\"*\"] to accept all"),
                };
                Err(Error::usage(format!(
                    "the configuration has no section for table {table:?}; {fix}"
                )))
            }
            [.., (first, a, _), (second, b, _)] if first == second => Err(Error::usage(format!(
                "[tables.{a:?}] and [tables.{b:?}] match table {table:?} equally well; add [tables.{table:?}]"
            ))),
            [.., (_, pattern, section)] => Ok((pattern, section)),
        }
    }

    /// Returns the sections that would beat `chosen` if they were not spelt differently or had no typo.
    fn near_misses(&self, table: &str, chosen: &str) -> impl Iterator<Item = (&String, &Section)> {
        self.0.iter().filter(move |(near, _)| {
            chosen != table
                && (fixed(near) > fixed(chosen) || fixed(near) == near.chars().count())
                && !WildMatch::new(near).matches(table)
                && (is_respelt(near, table) || is_typo(near, table))
        })
    }

    pub fn has_inbox(&self) -> bool {
        self.0.values().any(|section| section.inbox == Some(true))
    }

    pub fn hashes(&self) -> bool {
        self.0.values().any(|section| section.policy.needs_hash_key())
    }
}

fn fixed(pattern: &str) -> usize {
    pattern.chars().filter(|letter| !"*?".contains(*letter)).count()
}

/// Whether the pattern names the table in another letter case, with other punctuation, or by its ARN.
fn is_respelt(pattern: &str, table: &str) -> bool {
    let pattern = pattern.split(":table/").last().unwrap_or(pattern);
    let plain = |name: &str| name.to_lowercase().replace(['_', '.'], "-");
    WildMatch::new(&plain(pattern)).matches(&plain(table))
        || (!pattern.contains(['*', '?']) && names::are_alike(pattern, table))
}
