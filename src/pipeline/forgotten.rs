//! Keeps changes from bringing back what `erase` and `prune` have removed.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};

use super::apply::Numbered;
use super::{Opened, Pipeline};
use crate::base::error::{Error, Kind, Result};
use crate::base::suggest::quote;
use crate::base::time::{self, Micros};
use crate::change::{Change, OrderToken};
use crate::destination::{Catalogue, KEYS_AT_ONCE, RowSet};
use crate::item::Key;
use crate::target::{Erasures, Target, names};

impl Pipeline {
    /// Every erasure gives the state a new version, so these are whole for as long as it holds.
    pub async fn erasures(&self, target: &Target, catalogue: &Catalogue) -> Result<Erasures> {
        let table = target.table(names::ERASED);
        if !target.state.status.has_erased && !catalogue.has(&table) {
            return Ok(Erasures::default());
        }
        match self.warehouse.removals().erasures(target).await {
            Err(error) if error.kind() == Kind::StaleLayout && !catalogue.has(&table) => {
                tracing::warn!(
                    "{table} was dropped, so a replay can bring erased values back; run `erase` again for those keys"
                );
                Ok(Erasures::default())
            }
            erasures => erasures,
        }
    }

    /// The changes that may be written. Of the rest, those that may be missed are `refused`.
    pub(super) async fn without_forgotten<'a>(
        &self,
        opened: &Opened,
        changes: Vec<Numbered<'a>>,
        refused: &mut Vec<(usize, Error)>,
    ) -> Result<Vec<Cow<'a, Change>>> {
        let (target, horizon) = (&opened.target, opened.target.state.status.horizon.unwrap_or(0));
        let streams = &target.state.status.streams;
        let redact =
            |(position, change)| Some((position, opened.erasures.redact(change, streams)?));
        let mut changes: Vec<_> = changes.into_iter().filter_map(redact).collect();
        let is_old = |change: &Change| change.token.time() < horizon;
        if changes.iter().any(|(_, change)| is_old(change)) {
            let keys = |wants_old: bool| -> HashSet<Key> {
                let chosen = changes.iter().filter(|(_, change)| is_old(change) == wants_old);
                chosen.map(|(_, change)| change.key.clone()).collect()
            };
            let (rows, recent) = (self.tokens_of_rows(opened, keys(true)).await?, keys(false));
            changes.retain(|(position, change)| {
                let cause = match rows.get(&change.key) {
                    _ if !is_old(change) => return true,
                    Some(row) if !streams.is_after(change.token, *row) => return false,
                    Some(_) if change.is_delete() || !target.state.policy.history => return true,
                    _ if recent.contains(&change.key) => return false,
                    Some(_) => "it can add no version to the history",
                    None => "its key has no row, so the item may have been deleted since",
                };
                refused.push((*position, below_horizon(target, horizon, cause)));
                false
            });
        }
        Ok(changes.into_iter().map(|(_, change)| change).collect())
    }

    async fn tokens_of_rows(
        &self,
        opened: &Opened,
        keys: HashSet<Key>,
    ) -> Result<HashMap<Key, OrderToken>> {
        let (target, mut tokens) = (&opened.target, HashMap::new());
        for keys in Vec::from_iter(keys).chunks(KEYS_AT_ONCE) {
            let keys = RowSet::Keys(keys.iter().map(|key| target.encode_key(key)).collect());
            for row in self.warehouse.reads().rows(target, &opened.catalogue, keys).await? {
                tokens.extend(target.key_and_token(&row));
            }
        }
        Ok(tokens)
    }
}

fn below_horizon(target: &Target, horizon: Micros, cause: &str) -> Error {
    Error::rejected(format!(
        "this change is from before {}, the horizon up to which {} was pruned, and {cause}; \
         `dynamerge verify {} --repair` loads whatever is missing",
        time::to_iso(horizon),
        target.name,
        quote(&target.state.source.name)
    ))
}
