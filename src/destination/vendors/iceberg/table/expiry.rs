//! Removes old snapshots, the files that only they need, and the files that failed commits have left.

use std::collections::HashSet;

use iceberg::TableUpdate;
use iceberg::spec::{Snapshot, SnapshotRef};

use super::{Effort, LOADED_AT, OWN_FILE, Table};
use crate::base::error::Result;
use crate::base::time::{self, DAY, HOUR, MINUTE, Micros};
use crate::destination::vendors::iceberg::catalog::Commit;

/// How long a snapshot stays once the next has replaced it, so that a query which began before can end.
pub const KEPT_FOR: Micros = HOUR;
/// The property with which users keep snapshots for another length of time.
const OWN_AGE: &str = "history.expire.max-snapshot-age-ms";
/// Every commit rewrites the list of snapshots. So those beyond this many stay only for a shorter time.
const MANY: usize = 200;
const KEPT_AMONG_MANY: Micros = 10 * MINUTE;
/// A writer waits until this many snapshots are due, or until one is overdue.
const AT_ONCE: usize = 10;
/// A file that no snapshot names may belong to a commit that is under way, but not for this long.
const STRAY_AFTER: Micros = 3 * DAY;

impl Table {
    pub(super) async fn expire(&self, effort: Effort) -> Result<()> {
        let (mut snapshots, now): (Vec<_>, _) = (self.metadata.snapshots().collect(), time::now());
        snapshots.sort_by_key(|snapshot| std::cmp::Reverse(snapshot.sequence_number()));
        let own = self
            .property(OWN_AGE)
            .and_then(|text| text.parse::<i64>().ok())
            .map(|age| age.saturating_mul(1000));
        let (mut due, mut is_overdue) = (Vec::new(), false);
        for (newer, pair) in snapshots.windows(2).enumerate() {
            let (age, id) = (now.saturating_sub(time_of(pair[0])), pair[1].snapshot_id());
            let limit = own.unwrap_or(if newer < MANY { KEPT_FOR } else { KEPT_AMONG_MANY });
            if age >= limit
                && !self.named.contains(&id)
                && self.metadata.current_snapshot_id() != Some(id)
            {
                due.push(id);
                is_overdue |= age / 2 >= limit;
            }
        }
        if effort == Effort::Brief && due.len() < AT_ONCE && !is_overdue {
            return Ok(());
        }
        let (going, staying): (Vec<_>, Vec<_>) =
            snapshots.into_iter().partition(|snapshot| due.contains(&snapshot.snapshot_id()));
        let (mut unneeded, needed) = (self.files_of(&going).await?, self.files_of(&staying).await?);
        if effort == Effort::Whole {
            for folder in ["data", "metadata"] {
                let own = self.files.list(&self.folder(folder), OWN_FILE).await?.into_iter();
                unneeded.extend(
                    own.filter(|(_, written_at)| now - written_at >= STRAY_AFTER)
                        .map(|(path, _)| path),
                );
            }
        }
        if !due.is_empty() {
            let updates = vec![TableUpdate::RemoveSnapshots { snapshot_ids: due }];
            let commit = Commit { requirements: self.same_contents(), updates };
            let after = self.commit(commit).await?.ok_or_else(|| self.conflict())?;
            // A catalogue may decline to remove a snapshot.
            if going
                .iter()
                .any(|snapshot| after.metadata.snapshot_by_id(snapshot.snapshot_id()).is_some())
            {
                return Ok(());
            }
        }
        // Two engines may spell one file's path in two ways.
        let name = |path: &str| path.rsplit('/').next().unwrap_or_default().to_owned();
        let pending = self.pending().into_iter().map(|file| file.name);
        let needed: HashSet<_> = needed.iter().map(|path| name(path)).chain(pending).collect();
        self.discard(&Vec::from_iter(
            unneeded.into_iter().filter(|path| !needed.contains(&name(path))),
        ))
        .await
    }

    /// Deletes those of these files that lie in the table's own folder, where the service lets us.
    pub async fn discard(&self, paths: &[String]) -> Result<()> {
        let folder = self.folder("");
        let is_own = |path: &&String| {
            path.trim_start_matches("file:").starts_with(folder.trim_start_matches("file:"))
                && !path.contains("/../")
                && !self.lake.tidies_itself()
        };
        self.files.delete(&Vec::from_iter(paths.iter().filter(is_own).cloned())).await
    }

    /// Returns the path of every file that these snapshots need.
    async fn files_of(&self, snapshots: &[&SnapshotRef]) -> Result<HashSet<String>> {
        const MOST_KNOWN: usize = 4096;
        let (known, mut all) = (&self.lake.cache.paths, HashSet::new());
        for snapshot in snapshots {
            let paths = async {
                Ok(self
                    .manifests_of(snapshot)
                    .await?
                    .into_iter()
                    .map(|manifest| manifest.manifest_path)
                    .collect())
            };
            all.insert(snapshot.manifest_list().to_owned());
            for manifest in known.get(snapshot.manifest_list(), MOST_KNOWN, paths).await?.iter() {
                if all.insert(manifest.clone()) {
                    all.extend(
                        known
                            .get(manifest, MOST_KNOWN, self.paths_in(manifest))
                            .await?
                            .iter()
                            .cloned(),
                    );
                }
            }
        }
        Ok(all)
    }
}

pub(super) fn time_of(snapshot: &Snapshot) -> Micros {
    let own =
        snapshot.summary().additional_properties.get(LOADED_AT).and_then(|text| text.parse().ok());
    own.unwrap_or(snapshot.timestamp_ms().saturating_mul(1000))
}
