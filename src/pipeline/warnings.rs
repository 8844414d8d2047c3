//! Warns of likely mistakes in the configuration, once for each table.

use std::collections::{HashMap, HashSet};
use std::sync::Mutex;

use super::Settings;
use crate::base::threads::locked;
use crate::target::{Observations, Target, Warning};

/// A few items may well lack an attribute, so fewer than this say nothing about a path.
const ENOUGH_ITEMS: u64 = 100;
/// A writer that never ends, as the function, reports a `where` once this many items in a row have failed it.
const SURE_ITEMS: u64 = 1000;

#[derive(Default)]
pub struct Warnings {
    said: Mutex<HashSet<String>>,
    by_table: Mutex<HashMap<String, Observations>>,
}

impl Warnings {
    pub fn once(&self, message: String) {
        if locked(&self.said).insert(message.clone()) {
            tracing::warn!("{message}");
        }
    }

    /// Returns empty observations that go on from where the table's last batch stopped.
    pub(super) fn continued(&self, table: &str) -> Observations {
        locked(&self.by_table).get(table).map(Observations::continued).unwrap_or_default()
    }

    /// Logs the warnings among `seen` that are new.
    pub fn report(&self, settings: &Settings, table: &str, seen: Observations) {
        let mut by_table = locked(&self.by_table);
        if !by_table.contains_key(table) {
            settings.config_warnings(table).iter().for_each(|warning| tracing::warn!("{warning}"));
        }
        let all = by_table.entry(table.to_owned()).or_default();
        for warning in all.absorb(seen) {
            if !matches!(&warning, Warning::Copied { attribute, .. } if settings.is_public(table, attribute))
            {
                tracing::warn!("table {table:?}: {warning}; {}", warning.fix());
            }
        }
        if all.tested >= SURE_ITEMS && all.has_none_passed() {
            self.report_none_passed(settings, table);
        }
    }

    fn report_none_passed(&self, settings: &Settings, table: &str) {
        self.once(format!("table {table:?}: {}", settings.none_passes(table, "the items so far")));
    }

    /// Logs the paths, columns and views that no item has matched. `is_whole` means that every item was written.
    pub(super) fn report_unmatched(&self, settings: &Settings, target: &Target, is_whole: bool) {
        let (by_table, table) = (locked(&self.by_table), &target.state.source.name);
        if by_table.get(table).is_some_and(Observations::has_none_passed) {
            return self.report_none_passed(settings, table);
        }
        let least = if is_whole { 1 } else { ENOUGH_ITEMS };
        let seen = by_table.get(table).filter(|seen| seen.items >= least);
        for subject in seen.iter().flat_map(|seen| seen.unmatched(target, is_whole)) {
            tracing::warn!(
                "table {table:?}: {subject} matched nothing in the items that were loaded; check its spelling and its type, and run `dynamerge migrate` if you change it"
            );
        }
    }
}
