//! The invariants that the simulator checks after every write, and at the end.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use serde_json::{Value, json};

use super::source::{KEYS, Version, is_test};
use super::{Simulation, When};
use crate::destination::RowSet;
use crate::destination::sql::Script;
use crate::target::{ColumnType, Field, is_set, slot};
use crate::tests::bed::{hashed, on_engine};
use crate::tests::records::START;

impl Simulation {
    /// Asserts that no key has two rows, and that no row holds the value of an excluded path.
    pub(super) fn check_step(&self) {
        let (warehouse, table) = (&self.bed.warehouse, &self.bed.table);
        let has_migrated = self.world().has_migrated;
        let is_versioned = self.bed.name == "clickhouse";
        if is_versioned && !has_migrated {
            return;
        }
        let rows = match warehouse.lake() {
            Some(lake) => {
                let fields = ["id", "pay"].map(|name| Field::new(0, name, ColumnType::Text));
                on_engine(async || lake.cells(table, &fields, false).await)
            }
            None => {
                let select = format!("SELECT id, pay FROM {}", warehouse.syntax().table(table));
                self.engine.execute(Script::query(select)).ok()
            }
        };
        // The table or its column may be missing at this moment.
        let Some(rows) = rows else { return };
        let keys: HashSet<_> = rows.iter().map(|row| &row[0]).collect();
        assert!(is_versioned || keys.len() == rows.len(), "a key has two rows: {rows:?}");
        if has_migrated && rows.iter().flatten().flatten().any(|cell| cell.contains("CARD")) {
            let state = self.stored().unwrap().state;
            let is_excluded = state.policy.exclude.len() > 1 && state.status.lock.is_none();
            assert!(!is_excluded, "an excluded value is stored: {rows:?}");
        }
    }

    /// Returns the model's key for a stored one. Panics if no key is stored so under the policy.
    fn model_key(&self, stored: &str, is_strict: bool) -> &'static str {
        let as_stored = |key: &str| match key.split_at(1) {
            _ if !self.hashed_key.applies(is_strict) => key.to_owned(),
            _ if self.hashes_whole_key => hashed(key),
            (first @ ("a" | "c"), rest) => format!("{first}{}", hashed(rest)),
            _ => key.to_owned(),
        };
        KEYS.into_iter()
            .find(|key| as_stored(key) == stored)
            .unwrap_or_else(|| panic!("{stored:?} is no stored key"))
    }

    pub(super) fn check_table(&self) {
        let (warehouse, target, is_strict) =
            (&self.bed.warehouse, self.stored().unwrap(), self.is_strict());
        let rows = on_engine(async || {
            let catalogue = warehouse.schema().catalogue(&target).await.unwrap();
            assert_eq!(warehouse.reads().waiting(&target, &catalogue).await.unwrap().len(), 0);
            warehouse.reads().rows(&target, &catalogue, RowSet::All).await.unwrap()
        });
        let (mut live, mut kept) = (BTreeMap::new(), BTreeMap::new());
        for row in &rows {
            let key = self.model_key(row[slot::FIRST_KEY].as_deref().unwrap(), is_strict);
            if is_set(&row[slot::DELETED]) {
                kept.insert(key, is_set(&row[slot::EXPIRED]));
            } else {
                live.insert(
                    key,
                    serde_json::from_str::<Value>(
                        &target.decoder().item_of(row).to_dynamodb_json(),
                    )
                    .unwrap(),
                );
            }
        }
        assert_eq!(live.len() + kept.len(), rows.len(), "a key has two rows");

        let world = self.world();
        let mut items = world.source.items.clone();
        items.retain(|_, item| !(self.filter.applies(is_strict) && is_test(item)));
        for item in items.values_mut() {
            item.as_object_mut().unwrap().remove("ssn");
            if is_strict {
                item["pay"] = json!({"M": {}});
            }
        }
        assert_eq!(live, items, "the table is not the model");
        let mut deleted = world.source.deleted.clone();
        deleted.retain(|_, is_expired| {
            self.keeping.contains("soft") || (*is_expired && !self.keeping.is_empty())
        });
        kept.retain(|key, _| !world.is_in_doubt(key));
        deleted.retain(|key, _| !world.is_in_doubt(key));
        assert!(
            !world.keeps_exactly || kept == deleted,
            "the kept rows are {kept:?}, not {deleted:?}"
        );
    }

    /// Asserts that no deleted item has a live row, which must hold even where the horizon has refused changes.
    pub(super) fn check_no_ghosts(&self) {
        let (bed, is_strict) = (&self.bed, self.is_strict());
        let rows = on_engine(async || bed.rows().await);
        let world = self.world();
        for row in rows.iter().filter(|row| row.get("_skippr_deleted").is_none()) {
            let is_live = world
                .source
                .items
                .contains_key(self.model_key(row["id"].as_str().unwrap(), is_strict));
            assert!(is_live, "a deleted item has a row: {row}");
        }
    }

    pub(super) fn check_history(&self) {
        let (bed, target) = (&self.bed, self.stored().unwrap());
        let Some(column) = target.field_of("v").filter(|_| target.state.policy.history) else {
            return;
        };
        let (stored, is_strict) =
            (on_engine(async || bed.versions("id", &column.name).await), self.is_strict());
        let with_model_key = |text: &String| {
            let key = text.rsplitn(3, ' ').last().unwrap();
            format!("{}{}", self.model_key(key, is_strict), &text[key.len()..])
        };
        let mut stored: Vec<_> = stored.iter().map(with_model_key).collect();
        stored.sort();
        let is_copied = |version: &&Version| !(self.filter.applies(is_strict) && version.is_test);
        let world = self.world();
        let (model, forgotten) = (&world.source.history, &world.forgotten);
        let version_of = |text: &String| {
            let (name, _) = text.rsplit_once(' ').unwrap();
            let found =
                model.iter().find(|version| format!("{} {}", version.key, version.number) == name);
            found.unwrap_or_else(|| panic!("{text} was never a version"))
        };
        let mut open: Vec<_> = stored
            .iter()
            .filter(|text| text.ends_with(".."))
            .map(|text| version_of(text).number)
            .collect();
        open.sort();
        let current = model
            .iter()
            .filter(is_copied)
            .filter(|version| version.to.is_none())
            .map(|version| version.number);
        assert_eq!(
            open,
            current.collect::<Vec<_>>(),
            "the open versions are not the items: {stored:?}"
        );
        if self.history != When::Always || !world.has_whole_past {
            return;
        }
        let is_judged = |version: &&Version| {
            Some(version.from) >= forgotten.horizon
                && !forgotten.doubtful.contains(&version.key)
                && !world.is_in_doubt(version.key)
        };
        let describe = |version: &Version| {
            let to = version.to.map(|to| (to - START).to_string()).unwrap_or_default();
            format!("{} {} {}..{to}", version.key, version.number, version.from - START)
        };
        let expected = model
            .iter()
            .filter(is_copied)
            .filter(is_judged)
            .filter(|version| !forgotten.erased.contains(&version.number));
        let expected: BTreeSet<_> = expected.map(describe).collect();
        let judged = stored.iter().filter(|text| is_judged(&version_of(text)));
        // A backfill after a migration can split a version in two. On ClickHouse, so can repairing a partial write.
        let may_split = world.has_migrated || bed.name == "clickhouse";
        let judged = if may_split { joined(judged) } else { judged.cloned().collect() };
        assert_eq!(judged, Vec::from_iter(expected), "the history is not the model");
    }

    /// Asserts that settling what is left changes no version.
    pub(super) async fn check_settling(&self) {
        let (bed, target) = (&self.bed, self.stored().unwrap());
        let Some(column) = target.field_of("v").filter(|_| target.state.policy.history) else {
            return;
        };
        let times = ["_skippr_valid_from", "_skippr_valid_to"].map(|name| (name, "timestamp"));
        let columns = [[(&*column.name, "text"), ("_skippr_version", "integer")], times].concat();
        let versions = || on_engine(async || bed.view("history", &columns).await);
        let before = versions();
        self.start("operator", "", false).writer.pipeline.tuner().tune_target(&target.name).await;
        assert_eq!(versions(), before, "settling has changed the history");
    }

    pub(super) fn check_erased(&self) {
        let (bed, is_strict) = (&self.bed, self.is_strict());
        let text = on_engine(async || bed.all_text().await);
        assert!(!is_strict || !text.contains("CARD"), "an excluded value is stored: {text}");
        for number in &self.world().forgotten.erased {
            assert!(
                !text.contains(&format!("\"{number}\"")),
                "the erased v{number} is stored: {text}"
            );
        }
    }
}

impl super::World {
    /// Returns whether only the key's live row and open version are guaranteed. That is so if its tie is ambiguous,
    /// or if a `migrate`, `erase` or `prune` between two tied changes may have made the writers forget the first.
    fn is_in_doubt(&self, key: &str) -> bool {
        self.source.ambiguous.contains(&key)
            || (self.has_forgotten_ties && self.source.tied.contains(&key))
    }
}

/// Joins adjacent versions that have the same key and `v`. A backfill adds such a version after a migration has
/// stopped excluding a path.
fn joined<'a>(versions: impl Iterator<Item = &'a String>) -> Vec<String> {
    let mut spans = BTreeMap::<_, Vec<_>>::new();
    for text in versions {
        let (name, span) = text.rsplit_once(' ').unwrap();
        let (from, to) = span.split_once("..").unwrap();
        spans.entry(name).or_default().push((from.parse::<i64>().unwrap(), to));
    }
    let join = |(name, mut spans): (&str, Vec<(i64, &str)>)| {
        spans.sort_by_key(|(from, to)| (*from, to.parse().unwrap_or(i64::MAX)));
        assert!(
            spans.is_sorted_by(|a, b| a.1 == b.0.to_string()),
            "{name} is there twice: {spans:?}"
        );
        format!("{name} {}..{}", spans[0].0, spans[spans.len() - 1].1)
    };
    let mut joined: Vec<_> = spans.into_iter().map(join).collect();
    joined.sort();
    joined
}
