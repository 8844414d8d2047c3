//! Says, once for each table, what the configuration may have got wrong.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::{Opened, Pipeline};
use crate::target::{Observations, Target};

const TELLING_ITEMS: u64 = 100;

impl Pipeline {
    /// Settings that have no effect here, and sections that nearly name the table.
    pub fn config_warnings(&self, table: &str) -> Vec<String> {
        let (Some(config), Ok(Some(section))) = (&self.settings().config, self.section(table))
        else {
            return Vec::new();
        };
        let (policy, limit) = (&section.policy, self.warehouse.rules().max_columns);
        let without_effect = [
            (
                section.inbox && self.warehouse.inbox_limits().is_none(),
                "`inbox` has no effect: this warehouse takes every write without a lock".to_owned(),
            ),
            (
                policy.max_columns > limit && !policy.packed,
                format!(
                    "`max_columns` has no effect above {limit}, which is this warehouse's limit"
                ),
            ),
        ];
        let config_warnings =
            without_effect.into_iter().filter_map(|(applies, text)| applies.then_some(text));
        let is_key = |place: &&str| policy.keys.iter().any(|key| key == place);
        let listed = section
            .views
            .values()
            .flat_map(|view| view.columns.iter().flatten().map(String::as_str).chain(view.needs()));
        let listed = listed.filter(|name| !policy.nested.contains_key(*name));
        let places: BTreeSet<_> =
            policy.declarations().map(|(place, ..)| place).chain(listed).collect();
        let withheld = places.into_iter().filter(|place| !is_key(place)).filter_map(|place| {
            let (setting, _) = policy.withholds(place)?;
            Some(format!("table {table:?}: `{setting}` leaves out {place:?}, so unless that is a key, or one name with a dot in it, no column or view gets a value of it"))
        });
        let joined = policy.private_paths().filter(|path| path.contains(", ")).map(|path| format!("table {table:?}: {path:?} is taken as one path; if it is several, put each in its own quotes"));
        config_warnings.chain(withheld).chain(joined).chain(config.config_warnings(table)).collect()
    }

    /// Empty remarks that go on from where the table's last batch stopped.
    pub(super) fn next_observations(&self, table: &str) -> Observations {
        let mut next = Observations::default();
        next.items =
            self.memory().observations.get(table).map_or(0, |observations| observations.items);
        next
    }

    pub fn report(&self, table: &str, observations: Observations) {
        let is_first = !self.memory().observations.contains_key(table);
        for doubt in if is_first { self.config_warnings(table) } else { Vec::new() } {
            tracing::warn!("{doubt}");
        }
        let news =
            self.memory().observations.entry(table.to_owned()).or_default().absorb(observations);
        for warning in news {
            tracing::warn!("table {table:?}: {warning}; {}", warning.fix());
        }
    }

    /// For a caller that has written every item of the table.
    pub fn report_unmatched(&self, target: &Target) {
        // It has gained columns since the caller opened it.
        let is_same = |opened: &&Arc<Opened>| opened.target.name == target.name;
        let opened = self.memory().opened.values().find(is_same).cloned();
        self.report_unmatched_among(opened.as_ref().map_or(target, |opened| &opened.target), 1);
    }

    /// For a caller that has written some items of any tables. A few may well lack an attribute.
    pub fn report_all_unmatched(&self) {
        let opened: Vec<_> = self.memory().opened.values().cloned().collect();
        opened.iter().for_each(|opened| self.report_unmatched_among(&opened.target, TELLING_ITEMS));
    }

    fn report_unmatched_among(&self, target: &Target, least_items: u64) {
        let (memory, table) = (self.memory(), &target.state.source.name);
        let Some(observations) =
            memory.observations.get(table).filter(|observations| observations.items >= least_items)
        else {
            return;
        };
        for subject in observations.unmatched(target, least_items == 1) {
            tracing::warn!(
                "table {table:?}: {subject} matched nothing in the items that were loaded; check its spelling and its type"
            );
        }
    }
}
