//! Applies a batch, and sweeps. Both commit to the history, then to the tombstones, and last to the target.
//!
//! The target is loaded before its tombstones, and a batch with a delete always commits to it. So of a put and a delete
//! that race, either the put sees the tombstone, or one of the two commits fails.

use std::hash::BuildHasher;

use foldhash::HashMap;
use foldhash::quality::FixedState;

use super::Lake;
use super::history::Scope;
use super::state::{self, check_version};
use super::table::{Contents, Edit, Effort, Keys, Place, Scan, Table};
use crate::base::error::{Kind, Result};
use crate::base::time::{self, Micros};
use crate::change::OrderToken;
use crate::destination::Schema;
use crate::item::Text;
use crate::target::{Field, Row, State, Target, flag, is_set, names, slot, token_of};

/// A batch of this many rows is part of a load, which is tidied once at its end.
const LOAD_ROWS: usize = 50_000;

/// The cells that identify a row.
pub type Identity = Vec<Option<Text>>;
/// The token and the place of each key's row. A key has several only if another engine has added one.
type Stored = HashMap<Identity, Vec<(OrderToken, Place)>>;

pub fn identity(target: &Target, row: &Row) -> Identity {
    target.identity().map(|field| row[field.slot].clone()).collect()
}

/// Stands for a key where all of a table's must fit in memory, or be spread over files.
pub fn digest(target: &Target, row: &Row) -> u64 {
    FixedState::default().hash_one(identity(target, row))
}

impl Lake {
    /// Returns how many changes won.
    pub(super) async fn merge_rows(&self, target: &Target, rows: Vec<Row>) -> Result<u64> {
        let is_load = rows.len() >= LOAD_ROWS;
        let (log, table, tombstones) = self.load_for_write(target).await?;
        let mut committed = Vec::new();
        let records: Vec<_> = rows.iter().filter(|row| target.is_version(row)).cloned().collect();
        if let Some(log) = log.as_ref().filter(|_| !records.is_empty()) {
            let mut edit = Edit::new(log);
            append(&mut edit, target, &target.history_fields(), records).await?;
            committed.push(Box::pin(edit.commit()).await?);
        }

        let changes: Vec<_> = rows.into_iter().filter(|row| target.is_change(row)).collect();
        let keys = Keys::new(target.identity(), &changes);
        let (live, buried) =
            (stored(&table, target, &keys).await?, stored(&tombstones, target, &keys).await?);
        let (streams, floor) = (&target.state.status.streams, target.state.floor);
        let earliest = streams.earliest_competing_token(changes.iter().filter_map(token_of));
        let (mut edit, mut deletes, mut kept, mut won, mut has_deletes) =
            (Edit::new(&table), Vec::new(), Vec::new(), 0, false);
        for mut row in changes {
            let (key, is_delete) = (identity(target, &row), is_set(&row[slot::DELETED]));
            has_deletes |= is_delete;
            let [rows, graves] =
                [&live, &buried].map(|stored| stored.get(&key).map_or(&[][..], Vec::as_slice));
            let rivals = rows
                .iter()
                .chain(graves)
                .map(|(token, _)| *token)
                .filter(|token| Some(*token) >= earliest);
            let placed = token_of(&row).and_then(|own| streams.placed(own, rivals));
            let Some(own) = placed.filter(|own| is_delete || Some(*own) >= floor) else { continue };
            if token_of(&row) != Some(own) {
                (row[slot::TOKEN], row[slot::CHANGED_AT]) =
                    (Some(own.to_text()), time::to_sql(own.time()));
            }
            let [newest_row, newest_grave] =
                [rows, graves].map(|stored| stored.iter().map(|(token, _)| *token).max());
            deletes.extend(is_delete.then(|| row[..target.rescued().slot].to_vec()));
            // A delete meets its own tombstone if an earlier attempt got no further.
            let beats_tombstone =
                Some(own) > newest_grave || (is_delete && Some(own) == newest_grave);
            if beats_tombstone && Some(own) > newest_row {
                won += u64::from(Some(own) > newest_grave || !rows.is_empty());
                rows.iter().for_each(|(_, place)| edit.delete(*place));
                kept.extend(is_set(&row[slot::KEPT]).then_some(row));
            }
        }
        // A tombstone that an earlier attempt has left is written again, so that it is as recent as its row's removal.
        deletes.retain(|row| {
            is_newest(target, &buried, row, live.contains_key(&identity(target, row)))
        });
        committed.extend(self.bury(target, (&tombstones, &buried), deletes, edit.loaded_at).await?);
        append(&mut edit, target, &target.row_fields(), kept).await?;
        if has_deletes || !edit.is_empty() {
            committed.push(Box::pin(edit.commit()).await?);
        } else if !committed.is_empty() {
            // A migration that has begun meanwhile may not copy what the history has just got.
            self.confirm(target).await?;
        }
        if !self.view_names(target).is_empty() {
            committed.extend(self.refresh_versions(&target.name, Scope::New).await?);
        }
        for table in committed.iter().filter(|_| !is_load) {
            tidy(table).await;
        }
        Ok(won)
    }

    pub(super) async fn sweep_below(
        &self,
        target: &Target,
        next: &State,
        floor: OrderToken,
        read_by: Micros,
    ) -> Result<()> {
        let (log, table, tombstones) = self.load_for_write(target).await?;
        if let Some(log) = &log {
            let mut edit = Edit::new(log);
            append(
                &mut edit,
                target,
                &target.history_fields(),
                super::history::ends(log, target, floor, read_by).await?,
            )
            .await?;
            Box::pin(edit.commit()).await?;
        }

        let (mut edit, mut swept, bound) = (Edit::new(&table), Vec::new(), floor.to_text());
        let below = Some((target.field(slot::TOKEN), &*bound));
        table
            .visit(&Scan { below, ..heads(target) }, |mut found| {
                if token_of(&found.row) < Some(floor) && !is_set(&found.row[slot::DELETED]) {
                    edit.delete(found.place);
                    found.row[slot::EXPIRED] = flag(false);
                    swept.push(found.row);
                }
            })
            .await?;
        let (keys, mut kept) = (Keys::new(target.identity(), &swept), Vec::new());
        if target.state.policy.keeps(false) {
            let whole = Scan { fields: target.row_fields(), keys: Some(&keys), ..Scan::default() };
            table.visit(&whole, |found| kept.push(found.row)).await?;
            kept.iter_mut().for_each(|row| row[slot::DELETED] = flag(true));
        }
        let buried = stored(&tombstones, target, &keys).await?;
        swept.retain(|row| is_newest(target, &buried, row, true));
        self.bury(target, (&tombstones, &buried), swept, edit.loaded_at).await?;
        append(&mut edit, target, &target.row_fields(), kept).await?;
        edit.properties = state::properties(next);
        Box::pin(edit.commit()).await?;
        let next = target.with_state(next.clone());
        if !self.view_names(target).is_empty() {
            self.refresh_versions(&target.name, Scope::New).await?;
        }
        self.copy_state(&next).await
    }

    /// Loads the history's records, the target and its tombstones. The protocol rests on this order.
    async fn load_for_write(
        &self,
        target: &Target,
    ) -> Result<(Option<Contents>, Contents, Contents)> {
        let log = match target.state.policy.history {
            true => Some(self.contents(target, names::HISTORY).await?),
            false => None,
        };
        let table = self.contents(target, "").await?;
        check_version(&table.table, target)?;
        Ok((log, table, self.contents(target, names::TOMBSTONES).await?))
    }

    /// Commits the deletes in the place of their keys' tombstones, and the state's copy if that is old. `loaded_at` is
    /// that of the target's rows, since readers follow both tables with one cursor.
    async fn bury(
        &self,
        target: &Target,
        (tombstones, buried): (&Contents, &Stored),
        deletes: Vec<Row>,
        loaded_at: Micros,
    ) -> Result<Option<Table>> {
        let mut edit = Edit::new(tombstones);
        edit.loaded_at = loaded_at;
        let graves = deletes.iter().filter_map(|row| buried.get(&identity(target, row)));
        graves.flatten().for_each(|(_, place)| edit.delete(*place));
        edit.properties = state::copy_for(&tombstones.table, target);
        if deletes.is_empty() && edit.is_empty() {
            return Ok(None);
        }
        // The tombstones were loaded after the state, and may be a later migration's.
        self.confirm(target).await?;
        append(&mut edit, target, &target.tombstone_fields(), deletes).await?;
        Box::pin(edit.commit()).await.map(Some)
    }
}

/// Returns whether the delete is newer than its key's tombstone, or with `or_same` whether it is not older.
fn is_newest(target: &Target, buried: &Stored, delete: &Row, or_same: bool) -> bool {
    let (own, graves) = (token_of(delete), buried.get(&identity(target, delete)));
    graves
        .into_iter()
        .flatten()
        .all(|(theirs, _)| own > Some(*theirs) || (or_same && own == Some(*theirs)))
}

/// Returns a scan of each row's key, token, times and flags.
pub fn heads(target: &Target) -> Scan<'_> {
    Scan { fields: target.fields()[..target.rescued().slot].iter().collect(), ..Scan::default() }
}

async fn stored(contents: &Contents, target: &Target, keys: &Keys) -> Result<Stored> {
    let (fields, mut stored) =
        (target.identity().chain([target.field(slot::TOKEN)]).collect(), Stored::default());
    contents
        .visit(&Scan { fields, keys: Some(keys), ..Scan::default() }, |found| {
            let token = token_of(&found.row).unwrap_or(OrderToken::first_at(0));
            stored.entry(identity(target, &found.row)).or_default().push((token, found.place));
        })
        .await?;
    Ok(stored)
}

/// Adds the rows in the order of their keys, so that the bounds of a file and of its parts tell readers much.
async fn append(
    edit: &mut Edit<'_>,
    target: &Target,
    fields: &[&Field],
    mut rows: Vec<Row>,
) -> Result<()> {
    let slots = Vec::from_iter(target.identity().map(|field| field.slot));
    stamp(&mut rows, edit.loaded_at);
    rows.sort_by(|a, b| slots.iter().map(|slot| &a[*slot]).cmp(slots.iter().map(|slot| &b[*slot])));
    Box::pin(edit.append(fields, &rows)).await
}

pub fn stamp(rows: &mut [Row], loaded_at: Micros) {
    let loaded_at = time::to_sql(loaded_at);
    rows.iter_mut().for_each(|row| row[slot::LOADED_AT].clone_from(&loaded_at));
}

/// The write is committed whatever becomes of this, and the next one tries again.
pub async fn tidy(table: &Table) {
    if let Err(error) = Box::pin(table.tidy(Effort::Brief)).await
        && error.kind() == Kind::Fatal
    {
        tracing::warn!(
            "the files of {} cannot be tidied, so it gets slower to read: {error}",
            table.name
        );
    }
}
