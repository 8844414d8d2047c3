//! Which section of the configuration, and which target, belong to a source table.

use super::Pipeline;
use crate::base::error::{Error, Result};
use crate::base::suggest::quote;
use crate::change::Source;
use crate::config::Section;
use crate::target::{Target, names};

impl Pipeline {
    pub fn uses_inbox(&self, table: &str) -> bool {
        self.section(table).ok().flatten().is_some_and(|section| section.inbox)
    }

    /// By the configuration, or else by the stored policy.
    pub async fn keeps_rows(&self, source: &Source) -> Result<bool> {
        Ok(match self.section(&source.name)? {
            Some(section) => section.policy.keeps_rows(),
            None => {
                self.stored(source).await?.is_some_and(|target| target.state.policy.keeps_rows())
            }
        })
    }

    /// The target of a table, to read. Nothing is created or mended.
    pub async fn find(&self, table: &str) -> Result<Target> {
        if let Some(target) = self.stored(&Source::named(table)).await? {
            return Ok(target);
        }
        if table.contains(['*', '?']) {
            return Err(Error::usage("this command takes one table's name, and no pattern"));
        }
        let way_out = match self.elsewhere(table).await.unwrap_or_default().first() {
            Some(Target { name, .. }) => format!(
                " under the configuration's name; set target = {name:?}, or move that one with `dynamerge migrate {} --rename`",
                quote(table)
            ),
            None => "; `dynamerge status` lists those it has".to_owned(),
        };
        Err(Error::fatal(format!("this destination has no target for table {table:?}{way_out}")))
    }

    /// Like `find`, and fails if the target under that name is another table's.
    pub async fn find_own(&self, table: &str) -> Result<Target> {
        let target = self.find(table).await?;
        self.check_source(&target, &Source::named(table)).map(|()| target)
    }

    /// The table's targets that do not have the name that the configuration gives it.
    pub async fn elsewhere(&self, table: &str) -> Result<Vec<Target>> {
        let (name, mut targets) = (self.target_name(table)?, self.targets_of(table).await?);
        targets.retain(|target| target.name != name && target.state.source.name == table);
        Ok(targets)
    }

    /// What is stored under the name that `source` would get, which may be another source's.
    pub async fn stored(&self, source: &Source) -> Result<Option<Target>> {
        let name = self.target_name(&source.name)?;
        let named = self.warehouse.load(&name).await?;
        let is_ours = |target: &Target| target.state.source.matches(source);
        if self.settings().config.is_some() || named.as_ref().is_some_and(is_ours) {
            return Ok(named);
        }
        // A forgotten configuration must not start a second copy without the first one's policy.
        let (mut ours, former): (Vec<_>, _) =
            self.targets_of(&source.name).await?.into_iter().partition(is_ours);
        if let [first, second, ..] = &ours[..] {
            return Err(Error::usage(format!(
                "{} and {} both hold table {source}; give a configuration whose `target` chooses one",
                first.name, second.name
            )));
        }
        Ok(ours.pop().or(named).or(former.into_iter().next()))
    }

    pub async fn all_targets(&self) -> Result<Vec<Target>> {
        let mut targets = Vec::new();
        for name in self.warehouse.schema().targets().await? {
            targets.extend(self.neighbour(&name).await?);
        }
        Ok(targets)
    }

    /// `None` when there is no configuration at all.
    pub fn section(&self, table: &str) -> Result<Option<&Section>> {
        self.settings().config.as_ref().map(|config| config.section(table)).transpose()
    }

    /// Fails if one of `others` would have the same target.
    pub fn check_target_is_own(&self, table: &str, others: &[String]) -> Result<()> {
        let target = self.target_name(table)?;
        let shares = |other: &&String| {
            *other != table && self.target_name(other).is_ok_and(|name| name == target)
        };
        others.iter().find(shares).map_or(Ok(()), |other| {
            Err(Error::usage(format!(
                "tables {table:?} and {other:?} would both have the target {target}; give one another `target`, or use `{{*}}` in it"
            )))
        })
    }

    pub fn target_name(&self, table: &str) -> Result<String> {
        let rules = self.warehouse.rules();
        let limit = names::max_table_bytes(&rules);
        let config = self.settings().config.as_ref();
        match config.map(|config| config.target(table)).transpose()?.flatten() {
            Some(name) if name.len() > limit => {
                Err(Error::usage(format!("`target` is over {limit} bytes long; shorten it")))
            }
            name => Ok(name.unwrap_or_else(|| names::table(table, &rules))),
        }
    }
}
