//! Finds or creates the target of a source table, and checks whether this writer may use it.

use std::sync::Arc;

use crate::base::error::{Error, Kind, Result};
use crate::base::retry::Retry;
use crate::base::suggest::quote;
use crate::base::time::Micros;
use crate::change::Source;
use crate::destination::{Catalogue, Destination};
use crate::pipeline::{Caller, Locks, Settings, Warnings, warn_backfill_due};
use crate::target::{Erasures, Status, Target, names};

mod copies;
mod create;
mod dropped;
mod policy;
mod source_table;
mod typos;
mod unions;

pub use copies::{check_copies, known_copies, lines_to_add};
pub use policy::{check_global, check_source, warn_not_known_global};
pub use source_table::SourceTable;

#[derive(Clone)]
pub struct Registry {
    pub(super) destination: Arc<dyn Destination>,
    pub(super) settings: Arc<Settings>,
    pub(super) retry: Retry,
    pub(super) warnings: Arc<Warnings>,
    pub(super) caller: Caller,
}

impl Registry {
    /// Returns the target of a table, for reading. Nothing is created or repaired.
    pub async fn find(&self, table: &str) -> Result<Target> {
        if let Some(target) = self.stored(&Source::named(table)).await? {
            return Ok(target);
        }
        if table.contains(['*', '?']) {
            return Err(Error::usage("this command takes one table's name, and no pattern"));
        }
        let hint = match self.elsewhere(table).await.unwrap_or_default().first() {
            Some(Target { name, .. }) => format!(
                " under the configuration's name; set target = {name:?}, or move that one with `dynamerge migrate {} --rename`",
                quote(table)
            ),
            None => "; `dynamerge status` lists those it has".to_owned(),
        };
        let url = &self.settings.url;
        Err(Error::fatal(format!("{url} has no target for table {table:?}{hint}")))
    }

    /// Returns the target like `find`, but fails if it belongs to another table.
    pub async fn find_own(&self, table: &str) -> Result<Target> {
        let target = self.find(table).await?;
        check_source(&target, &Source::named(table)).map(|()| target)
    }

    /// Loads the target under the name that `source` would get, which may belong to another source.
    pub async fn stored(&self, source: &Source) -> Result<Option<Target>> {
        let name = self.settings.target_name(&source.name)?;
        let named = self.destination.schema().load(&name).await?;
        let is_ours = |target: &Target| target.state.source.matches(source);
        if self.settings.config.is_some() || named.as_ref().is_some_and(is_ours) {
            return Ok(named);
        }
        // With no configuration, search all targets, so as not to start a second copy without the first one's policy.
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

    /// Returns the table's targets whose name is not the one that the configuration gives.
    pub async fn elsewhere(&self, table: &str) -> Result<Vec<Target>> {
        let (name, mut targets) =
            (self.settings.target_name(table)?, self.targets_of(table).await?);
        targets.retain(|target| target.name != name && target.state.source.name == table);
        Ok(targets)
    }

    /// Returns whether rows of deleted items are kept, according to the configuration or else the stored policy.
    pub async fn keeps_rows(&self, source: &Source) -> Result<bool> {
        if let Some(section) = self.settings.section(&source.name)? {
            return Ok(section.policy.keeps_rows());
        }
        Ok(self.stored(source).await?.is_some_and(|target| target.state.policy.keeps_rows()))
    }

    /// Returns whether the source would get a new target with private paths or a `where`, which is first tried on a sample.
    pub async fn needs_sample(&self, source: &Source) -> Result<bool> {
        let section = self.settings.section(&source.name)?;
        let is_private = section.is_some_and(|section| {
            section.policy.is_private() || !section.policy.filter.is_empty()
        });
        Ok(is_private && self.retry.run(async || self.stored(source).await).await?.is_none())
    }

    pub async fn all_targets(&self) -> Result<Vec<Target>> {
        let mut targets = Vec::new();
        for name in self.destination.schema().targets().await? {
            targets.extend(self.neighbour(&name).await?);
        }
        Ok(targets)
    }

    /// Returns the targets whose source has or had this name.
    pub async fn targets_of(&self, table: &str) -> Result<Vec<Target>> {
        let mut targets = self.targets_and_dropped_of(table).await?;
        targets.retain(|target| !target.is_dropped());
        Ok(targets)
    }

    /// Returns the same as `targets_of`, plus the states that `drop` has left behind.
    pub async fn targets_and_dropped_of(&self, table: &str) -> Result<Vec<Target>> {
        let mut holders = Vec::new();
        let neighbours = self.destination.schema().neighbours(table).await?;
        for neighbour in neighbours.iter().filter(|neighbour| neighbour.may_have_source) {
            match self.neighbour(&neighbour.name).await {
                Err(error) if error.kind() == Kind::Fatal && !neighbour.has_hints => {
                    self.warnings.once(format!("{error}; it is taken to be another table's"))
                }
                target => {
                    holders.extend(target?.filter(|target| target.state.has_had_source(table)))
                }
            }
        }
        Ok(holders)
    }

    /// Loads a target, with its own retries. If a flaky connection restarted a list of hundreds, it would never end.
    pub(super) async fn neighbour(&self, name: &str) -> Result<Option<Target>> {
        let target = self.retry.run(async || self.destination.schema().load(name).await).await;
        target.map_err(|error| error.at(format_args!("target {name}, in the same schema")))
    }

    /// Loads the target's erasures. Each erasure changes the state version, so the list is complete until that changes.
    pub async fn erasures(&self, target: &Target, catalogue: &Catalogue) -> Result<Erasures> {
        let table = target.table(names::ERASED);
        if !target.state.status.has_erased && !catalogue.has(&table) {
            return Ok(Erasures::default());
        }
        match self.destination.writes().erasures(target).await {
            Err(error) if error.kind() == Kind::StaleLayout && !catalogue.has(&table) => {
                tracing::warn!(
                    "{table} was dropped, so a replay can bring erased values back; run `erase` again for those keys"
                );
                Ok(Erasures::default())
            }
            erasures => erasures,
        }
    }

    /// Stores a change of the target's status, unless another writer has changed the state meanwhile.
    pub async fn update_status(
        &self,
        target: &Target,
        change: impl FnOnce(&mut Status),
    ) -> Result<Target> {
        let next = target.state.revised(|state| change(&mut state.status));
        self.destination.writes().revise(target, next).await
    }

    /// Returns whether a snapshot covers the changes of `source` up to `time`. If none does, makes a backfill due.
    pub async fn is_covered_or_require_backfill(
        &self,
        source: &Source,
        time: Micros,
    ) -> Result<bool> {
        let attempt = async || {
            let Some(target) = self.stored(source).await? else { return Ok(false) };
            check_source(&target, source)?;
            if target.state.floor.is_some_and(|floor| floor.time() > time) {
                return Ok(true);
            }
            if target.state.status.backfill_due.is_none_or(|due| due.damaged_at < Some(time)) {
                let target = Locks::of(self).writable(target).await?;
                let require = |status: &mut Status| status.require_backfill_after(time);
                let target = self.update_status(&target, require).await?;
                warn_backfill_due(&target, "lacks changes that cannot be redriven");
            }
            Ok(false)
        };
        self.retry.run(attempt).await
    }
}
