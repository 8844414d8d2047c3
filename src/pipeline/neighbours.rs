//! What the other targets of a schema, and those that were dropped, ask of a new one.

use super::Pipeline;
use crate::base::error::{Error, Kind, Result};
use crate::base::suggest::{self, quote};
use crate::destination::KEYS_AT_ONCE;
use crate::target::{Target, names};

impl Pipeline {
    /// Those whose source has or had this name.
    pub async fn targets_of(&self, table: &str) -> Result<Vec<Target>> {
        let mut targets = self.holders_of(table).await?;
        targets.retain(|target| !target.is_dropped());
        Ok(targets)
    }

    /// Like `targets_of`, with what `drop` has left of any.
    pub async fn holders_of(&self, table: &str) -> Result<Vec<Target>> {
        let mut holders = Vec::new();
        for neighbour in self
            .warehouse
            .schema()
            .neighbours(table)
            .await?
            .iter()
            .filter(|neighbour| neighbour.may_hold)
        {
            match self.neighbour(&neighbour.name).await {
                Err(error) if error.kind() == Kind::Fatal && !neighbour.has_hints => {
                    self.warn_once(format!("{error}; it is taken to be another table's"))
                }
                target => holders.extend(target?.filter(|target| target.state.has_held(table))),
            }
        }
        Ok(holders)
    }

    /// Retried here, or among hundreds a shaky connection would never reach the last.
    pub(super) async fn neighbour(&self, name: &str) -> Result<Option<Target>> {
        let target = self.attempt(async || self.warehouse.load(name).await).await;
        target.map_err(|error| error.at(format_args!("target {name}, in the same schema")))
    }

    /// Fails if the new target could show something private. Returns the table's other targets.
    pub(super) async fn check_neighbours(&self, draft: &Target) -> Result<Vec<Target>> {
        let source = &draft.state.source;
        self.check_hash_key(&draft.state.policy).await?;
        if self.settings().config.is_none() {
            self.check_none_is_private(&source.name).await?;
        }
        let mut others = self.holders_of(&source.name).await?;
        others.retain(|other| other.name != draft.name && other.state.source.matches(source));
        for other in &others {
            if other.is_dropped() {
                check_successor(draft, other)?
            } else {
                check_second_target(draft, other)?
            }
        }
        Ok(others)
    }

    /// Where one table has private paths there is a configuration, and this writer has lost it.
    async fn check_none_is_private(&self, table: &str) -> Result<()> {
        let neighbours = self.warehouse.schema().neighbours(table).await?;
        for neighbour in neighbours.iter().filter(|neighbour| neighbour.may_be_private) {
            let target = self.neighbour(&neighbour.name).await;
            let target = target.map_err(|error| {
                error.and("it may have private paths, so a new target needs a configuration")
            })?;
            let Some(other) = target.filter(|other| other.state.policy.is_private()) else {
                continue;
            };
            let (theirs, or_forget) = (&other.state.source.name, other.is_dropped());
            let has = if or_forget {
                "had private paths before it was dropped"
            } else {
                "has private paths"
            };
            let forget =
                or_forget.then(|| format!(", or run `dynamerge drop {} --forget`", quote(theirs)));
            return Err(Error::usage(format!(
                "no configuration was given, and the target of table {theirs:?} in this schema {has}, so no target is made for table {table:?}; \
                 name the configuration with --config or DYNAMERGE_CONFIG (an empty [tables.{table:?}] stores everything){}",
                forget.unwrap_or_default()
            )));
        }
        Ok(())
    }

    /// Whoever was erased from one target of a table stays erased in the next.
    pub(super) async fn inherit_erasures(
        &self,
        draft: &mut Target,
        others: &[Target],
    ) -> Result<()> {
        let removals = self.warehouse.removals();
        for other in
            others.iter().filter(|other| other.state.status.has_erased).map(Target::as_it_was)
        {
            draft.state.status.has_erased = true;
            removals.create_erasures(draft).await?;
            if other.name != draft.name {
                let catalogue = self.warehouse.schema().catalogue(&other).await?;
                for erasures in self.erasures(&other, &catalogue).await?.list().chunks(KEYS_AT_ONCE)
                {
                    removals.add_erasures(draft, erasures).await?;
                }
            }
        }
        Ok(())
    }
}

impl Target {
    /// It is only the state that `drop` leaves behind.
    pub fn is_dropped(&self) -> bool {
        self.name.starts_with(names::DROPPED)
    }

    /// Under the name that it had before it was dropped.
    pub fn as_it_was(&self) -> Self {
        let name = self.state.status.former_names.first().filter(|_| self.is_dropped());
        Self::new(name.unwrap_or(&self.name), self.state.clone(), &self.rules)
    }
}

/// A second target for one table must not show what the first conceals. Otherwise a configuration
/// that has lost its `target` line would quietly undo `exclude` and `hash`. Nor may it take a name
/// that the first has left, and let that one go stale.
fn check_second_target(draft: &Target, other: &Target) -> Result<()> {
    let source = &draft.state.source;
    if other.state.status.former_names.contains(&draft.name) {
        return Err(Error::usage(format!(
            "target {} of table {source} was renamed; set target = {:?}",
            draft.name, other.name
        )));
    }
    if !draft.state.policy.conceals_as_much_as(&other.state.policy) {
        return Err(Error::usage(format!(
            "target {0} holds table {source} and conceals values that a new target {1} would show; \
             set target = {0:?}, or write to another schema",
            other.name, draft.name
        )));
    }
    // Without this configuration, `drop` would take the first target.
    let [drop, rename] = ["drop TABLE --forget", "migrate TABLE --rename"]
        .map(|words| suggest::command(&words.replace("TABLE", &quote(&source.name))));
    tracing::warn!(
        "{0} becomes a second target of table {source}, beside {1}; to move {1} instead, \
         run `{drop}`, which with this configuration drops {0}, and `{rename}`",
        draft.name,
        other.name
    );
    Ok(())
}

/// A writer that followed the stored policy must not go back to its older one once that is dropped.
fn check_successor(draft: &Target, dropped: &Target) -> Result<()> {
    let (policy, before) = (&draft.state.policy, &dropped.state);
    if policy.conceals_as_much_as(&before.policy) {
        return Ok(());
    }
    let source = &draft.state.source;
    let fault = format!(
        "the dropped target of table {source} had private paths that this configuration lacks"
    );
    if before.status.former.has_policy(policy, &before.layout) {
        return Err(Error::usage(format!(
            "{fault}, since it is from before a `migrate`; deploy the newer one, or to store those values run `dynamerge drop {} --forget`",
            quote(&source.name)
        )));
    }
    tracing::warn!("{fault}, so the new target stores their values");
    Ok(())
}
