//! Drops, moves and deletes. A row that must be gone for good has its file written again without it.

use async_trait::async_trait;
use foldhash::{HashMap, HashSet};

use super::Lake;
use super::groups::in_groups;
use super::history::{self, REMOVAL, Scope};
use super::logs::CHECKPOINT;
use super::merge::{heads, identity};
use super::table::{Edit, Found, Keys, Scan, Transplant};
use super::tables::{PART, TARGET, VERSIONS, versions_of};
use crate::base::error::Result;
use crate::base::hash::random_id;
use crate::base::time::Micros;
use crate::change::OrderToken;
use crate::destination::log_rows::{ID, KEY_DIGEST, TOKEN};
use crate::destination::{Admin, Catalogue, Dependent};
use crate::item::Key;
use crate::target::tables::Log;
use crate::target::{Erasure, Target, names, slot, token_of};

#[async_trait(?Send)]
impl Admin for Lake {
    async fn drop_views(&self, target: &Target) -> Result<()> {
        self.drop_own(&versions_of(&target.name), VERSIONS).await
    }

    /// A target's table holds its state, so it goes when the state does.
    async fn drop_tables(&self, tables: &[String]) -> Result<()> {
        for name in
            tables.iter().filter(|name| !tables.contains(&format!("{}{name}", names::STATE)))
        {
            match name.strip_prefix(names::STATE) {
                Some(target) => self.drop_state(target).await?,
                None => self.drop_own(name, role_of(name)).await?,
            }
        }
        Ok(())
    }

    /// Glue renames nothing, so each table is copied. A target's own table stays until its state is dropped.
    async fn rename_tables(&self, renames: Vec<(String, String)>) -> Result<()> {
        for (target, _) in renames.iter().filter(|(from, _)| role_of(from) == TARGET) {
            self.ask(self.commit_all_pending(target)).await?;
        }
        for (from, to) in renames {
            let role = role_of(&from);
            let source = self.own(&from, role).await?.contents().await?;
            let placeholder = crate::destination::log_rows::fields(Log::Checkpoints);
            let table =
                self.ensure(&to, role, &Vec::from_iter(&placeholder), Default::default()).await?;
            let transplant = self.ask(Transplant::of(&table, &source)).await?;
            // The table is loaded again, since each renewal of the lease has committed to it.
            let contents = self.own(&to, role).await?.contents().await?;
            if contents.table.metadata.last_column_id() != table.metadata.last_column_id() {
                return Err(table.conflict());
            }
            let mut edit = transplant.into_edit(&contents);
            edit.properties = source.table.metadata.properties().clone();
            edit.properties.retain(|name, _| name.starts_with(CHECKPOINT));
            self.check_fence().await?;
            self.ask(edit.commit()).await?;
            if role != TARGET {
                self.drop_own(&from, role).await?;
            }
        }
        Ok(())
    }

    async fn release_views(&self, _target: &Target) -> Result<()> {
        Ok(())
    }

    async fn rebind_views(&self, _target: &Target) -> Result<()> {
        Ok(())
    }

    async fn copy_access(&self, _table: &str, _successor: &str) -> Result<()> {
        Ok(())
    }

    async fn carry_over(&self, _dependents: Vec<Dependent>) -> Result<()> {
        Ok(())
    }

    async fn erase(&self, target: &Target, keys: &[(Key, OrderToken)]) -> Result<()> {
        self.ask(self.purge(target, keys, |stored, last| stored <= last)).await
    }

    async fn erase_versions(&self, target: &Target, versions: &[(Key, OrderToken)]) -> Result<()> {
        self.ask(self.purge(target, versions, |stored, ended| stored == ended)).await
    }

    async fn forget_erasures(&self, target: &Target, erasures: &[Erasure]) -> Result<()> {
        let digests: HashSet<_> =
            erasures.iter().map(|erasure| erasure.key_digest.as_str()).collect();
        self.delete_from(target, Log::Erasures, KEY_DIGEST, |digest| digests.contains(digest)).await
    }

    async fn prune(
        &self,
        target: &Target,
        catalogue: &Catalogue,
        time: Micros,
        with_versions: bool,
    ) -> Result<()> {
        let horizon = OrderToken::first_at(time);
        // Deleted rows and tombstones have the keys too, which are to go with their last tombstone.
        for prefix in ["", names::TOMBSTONES] {
            let contents = self.contents(target, prefix).await?;
            let mut edit = Edit::new(&contents);
            let note = |found: Found| {
                if (found.is_deleted || !prefix.is_empty()) && token_of(&found.row) < Some(horizon)
                {
                    edit.purge(found.place);
                }
            };
            contents
                .visit(
                    &Scan {
                        fields: vec![target.field(slot::TOKEN)],
                        with_deleted: true,
                        ..Scan::default()
                    },
                    note,
                )
                .await?;
            self.check_fence().await?;
            if !edit.is_empty() {
                self.ask(edit.commit()).await?;
            }
        }
        for (log, column) in [(Log::Erasures, TOKEN), (Log::Ties, ID)] {
            if catalogue.has(&log.table(target)) {
                let least = horizon.to_text();
                self.delete_from(target, log, column, |token| token < least.as_str()).await?;
            }
        }
        if !with_versions || !target.state.policy.history {
            return Ok(());
        }
        let log = self.contents(target, names::HISTORY).await?;
        let mut edit = Edit::new(&log);
        let take = async |group| {
            history::prunable(target, group, horizon)
                .into_iter()
                .for_each(|place| edit.purge(place));
            Ok(())
        };
        in_groups(&log, target, &history::records(target, None, false), take).await?;
        self.commit_removal(edit).await?;
        self.ask(self.refresh_versions(&target.name, Scope::Due)).await.map(drop)
    }
}

impl Lake {
    /// Purges each row and record of these keys whose token `matches` one that is given for its key.
    async fn purge(
        &self,
        target: &Target,
        chosen: &[(Key, OrderToken)],
        matches: fn(OrderToken, OrderToken) -> bool,
    ) -> Result<()> {
        let rows: Vec<_> = chosen.iter().map(|(key, _)| target.encoder().encode_key(key)).collect();
        let (keys, mut tokens) =
            (Keys::new(target.identity(), &rows), HashMap::<_, Vec<_>>::default());
        for (row, (_, token)) in rows.iter().zip(chosen) {
            tokens.entry(identity(target, row)).or_default().push(*token);
        }
        let history = target.state.policy.history.then_some(names::HISTORY);
        for prefix in [""].into_iter().chain(history) {
            let contents = self.contents(target, prefix).await?;
            let mut edit = Edit::new(&contents);
            let note = |Found { place, is_deleted, row }| {
                let mut given = tokens.get(&identity(target, &row)).into_iter().flatten();
                if is_deleted
                    || token_of(&row)
                        .is_some_and(|stored| given.any(|given| matches(stored, *given)))
                {
                    edit.purge(place);
                }
            };
            contents
                .visit(&Scan { keys: Some(&keys), with_deleted: true, ..heads(target) }, note)
                .await?;
            if !prefix.is_empty() {
                self.commit_removal(edit).await?;
                let before = contents.table.property(REMOVAL).unwrap_or_default();
                self.refresh_versions(&target.name, Scope::Erased(&rows, before)).await?;
            } else if !edit.is_empty() {
                self.check_fence().await?;
                Box::pin(edit.commit()).await?;
            }
        }
        Ok(())
    }

    /// This commits even if no record goes, so that a stalled writer cannot append what was erased.
    async fn commit_removal(&self, mut edit: Edit<'_>) -> Result<()> {
        edit.properties.insert(REMOVAL.into(), random_id());
        self.check_fence().await?;
        self.ask(edit.commit()).await.map(drop)
    }
}

fn role_of(table: &str) -> &'static str {
    let is_part = crate::target::tables::prefixes()
        .any(|prefix| !prefix.is_empty() && table.starts_with(prefix));
    if is_part { PART } else { TARGET }
}
