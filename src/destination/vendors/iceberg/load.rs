//! A bulk load. Threads and workers write pending files side by side, and one commit then adds them all.
//!
//! That commit follows the same rule as a merge: it loads the target before the tombstones, and keeps a row only if it
//! is newer than everything else of its key. A pending file is noted under the snapshot that had the loader's state,
//! so whoever takes the lock afterwards finds the file.

use std::collections::hash_map::Entry;
use std::hash::{BuildHasher, RandomState};
use std::ops::Range;

use async_trait::async_trait;
use foldhash::{HashMap, HashMapExt};
use iceberg::spec::DataFile;

use super::Lake;
use super::history::Scope;
use super::merge::stamp;
use super::state::{self, check_version};
use super::table::{Contents, Edit, Pending, Place, Table};
use super::tables::TARGET;
use crate::base::error::{Error, Kind, Result};
use crate::base::time::{self, Micros};
use crate::change::OrderToken;
use crate::destination::{
    Appends, Counting, Loading, Schema, Statistics, Waiting, parts, stale_layout,
};
use crate::target::{Batch, Row, Target, is_set, names, slot, token_of};

/// The memory that a commit needs for each of its rows, and for all of them at most.
const BYTES_PER_ROW: u64 = 37;
const MOST_BYTES: u64 = 1 << 30;
/// How often the quick last step of some long work is repeated, after other writers have got in first.
const ATTEMPTS: usize = 10;

#[async_trait(?Send)]
impl Loading for Lake {
    /// The commit compares whole tokens, which is wrong for two changes of one stream. A migration's copy has one row
    /// for each key, so it has no such pair.
    fn takes(&self, target: &Target, batch: &Batch) -> bool {
        let (streams, is_copy) =
            (&target.state.status.streams, target.name.starts_with(names::RESERVED));
        let is_plain = |row: &Row| {
            let is_streamed = || token_of(row).is_none_or(|token| streams.of(token).is_some());
            !is_set(&row[slot::DELETED]) && (is_copy || !is_streamed())
        };
        let mut changes = batch.rows().iter().filter(|row| target.is_change(row)).peekable();
        changes.peek().is_some() && changes.all(is_plain)
    }

    async fn add(&self, target: &Target, batch: Batch) -> Result<()> {
        let mut rows = batch.into_rows();
        if target.state.policy.history {
            let records = rows.iter().filter(|row| target.is_version(row)).cloned().collect();
            self.ask(self.add_records(target, records)).await?;
            rows.retain(|row| target.is_change(row));
        }
        self.ask(self.add_pending(target, rows)).await
    }
}

#[async_trait(?Send)]
impl Appends for Lake {
    fn merge_parts<'a>(&self, waiting: &'a [Waiting], most_bytes: u64) -> Vec<&'a [Waiting]> {
        let sizes = waiting.iter().map(|file| file.changes * BYTES_PER_ROW);
        parts(waiting, sizes, most_bytes.min(MOST_BYTES), usize::MAX)
    }

    async fn merge(&self, target: &Target, ids: &[&str], _: Counting) -> Result<Option<u64>> {
        let won = self.ask(self.commit_pending(target, ids)).await?;
        if !self.view_names(target).is_empty() && target.state.status.lock.is_none() {
            self.ask(self.refresh_versions(&target.name, Scope::New)).await?;
        }
        Ok(Some(won))
    }
}

impl Lake {
    async fn add_pending(&self, target: &Target, rows: Vec<Row>) -> Result<()> {
        let mut table = self.current(target).await?;
        let loaded_at = table.load_time();
        let files = write(&table, target, false, rows, loaded_at).await?;
        for _ in 0..ATTEMPTS {
            if table.add_pending(&files, loaded_at).await? {
                return Ok(());
            }
            match self.current(target).await {
                Ok(again) if again.metadata.uuid() == table.metadata.uuid() => table = again,
                Err(error) if error.kind() != Kind::StaleLayout => return Err(error),
                _ => return give_up(&table, &files, stale_layout()).await,
            }
        }
        give_up(&table, &files, table.conflict()).await
    }

    /// Appends to the history at once, since its records need no comparing.
    async fn add_records(&self, target: &Target, records: Vec<Row>) -> Result<()> {
        let first = self.contents(target, names::HISTORY).await?.table;
        let files = write(&first, target, true, records, time::now()).await?;
        for _ in 0..ATTEMPTS {
            let log = self.contents(target, names::HISTORY).await?;
            match self.confirm(target).await {
                Ok(()) if log.table.metadata.uuid() == first.metadata.uuid() => {}
                Err(error) if error.kind() != Kind::StaleLayout => return Err(error),
                _ => return give_up(&first, &files, stale_layout()).await,
            }
            let mut edit = Edit::new(&log);
            edit.add_lasting(files.clone());
            if Box::pin(edit.try_commit()).await?.is_some() {
                return Ok(());
            }
        }
        give_up(&first, &files, first.conflict()).await
    }

    /// Commits the target's pending files, which a copy of its table would lose.
    pub(super) async fn commit_all_pending(&self, name: &str) -> Result<()> {
        let Some(target) = self.load_state(name).await? else { return Ok(()) };
        let waiting = self.uncommitted(&target).await?;
        for part in self.merge_parts(&waiting, MOST_BYTES) {
            let names = Vec::from_iter(part.iter().map(|file| file.id.as_str()));
            self.commit_pending(&target, &names).await?;
        }
        Ok(())
    }

    /// Commits the pending files that have these names, and returns how many of their rows won.
    async fn commit_pending(&self, target: &Target, names: &[&str]) -> Result<u64> {
        let (table, mut files) = (self.current(target).await?, Vec::new());
        for file in table.pending().into_iter().filter(|file| names.contains(&&*file.name)) {
            match table.describe(&file).await {
                Ok(described) => files.push((file, described)),
                Err(error) if error.kind() == Kind::StaleLayout => {
                    return Err(self
                        .record_loss(target, &table, &file)
                        .await
                        .err()
                        .unwrap_or(error));
                }
                Err(error) => return Err(error),
            }
        }
        if files.is_empty() {
            return Ok(0);
        }
        // The pending keys are read only once, so that a repeat is quick enough to land between a stream's commits.
        let mut contents = table.contents().await?;
        let places = contents.include(&files);
        let candidates = Candidates::read(&contents, target, places).await?;
        for _ in 0..ATTEMPTS {
            let mut contents = self.contents(target, "").await?;
            check_version(&contents.table, target)?;
            let tombstones = self.contents(target, names::TOMBSTONES).await?;
            let pending = contents.table.pending();
            if files.iter().any(|(file, _)| pending.binary_search(file).is_err()) {
                break;
            }
            let places = contents.include(&files);
            let (edit, won) = candidates.against(&contents, &tombstones, target, places).await?;
            if Box::pin(edit.try_commit()).await?.is_some() {
                return Ok(won);
            }
        }
        Err(table.conflict())
    }

    /// Forgets a pending file that is missing. The load's checkpoint counts its rows as safe, so a backfill is due.
    async fn record_loss(&self, target: &Target, table: &Table, file: &Pending) -> Result<()> {
        let (contents, next) =
            (table.contents().await?, target.state.revised(|state| state.require_backfill(None)));
        let mut edit = Edit::new(&contents);
        edit.properties = state::properties(&next);
        edit.forget(file);
        Box::pin(edit.commit()).await?;
        let target = &target.name;
        tracing::warn!(
            "a file of an unfinished backfill of {target} is gone, so a backfill is due"
        );
        Ok(())
    }

    /// Loads the target's table, and fails unless it has the target's state.
    async fn current(&self, target: &Target) -> Result<Table> {
        let table = self.own(&target.name, TARGET).await?;
        check_version(&table, target).map(|()| table)
    }
}

/// The rows are not sorted. DynamoDB gives them in the order of a hash, so each file spans all keys whatever its order.
async fn write(
    table: &Table,
    target: &Target,
    is_history: bool,
    mut rows: Vec<Row>,
    loaded_at: Micros,
) -> Result<Vec<DataFile>> {
    let fields = if is_history { target.history_fields() } else { target.row_fields() };
    let mut writer = table.writer()?;
    stamp(&mut rows, loaded_at);
    Box::pin(writer.write_rows(&fields, &rows)).await?;
    writer.finish().await
}

/// Deletes files that are certain not to be noted or committed, since they may hold what is private by now.
async fn give_up(table: &Table, files: &[DataFile], error: Error) -> Result<()> {
    let paths: Vec<_> = files.iter().map(|file| file.file_path().to_owned()).collect();
    table.discard(&paths).await.and(Err(error))
}

/// A pending row: its file, counted from the first pending one, and its position there.
type Spot = (u32, u32);

/// The newest pending row of each key.
struct Candidates {
    by_key: HashMap<[u64; 2], Spot>,
    /// A key is known by 128 bits of keyed SipHash, which no two keys share by chance or by design.
    hashers: [RandomState; 2],
    /// Each token, with the first row of the run that has it. A snapshot's rows all have one token.
    tokens: Vec<(Spot, OrderToken)>,
    /// The rows that are below the floor, or older than another pending row of their key.
    outdated: Vec<Spot>,
}

impl Candidates {
    async fn read(contents: &Contents, target: &Target, files: Range<usize>) -> Result<Self> {
        let rows = contents.rows(Some(contents.table.metadata.last_sequence_number()));
        let by_key = HashMap::with_capacity(rows as usize);
        let (mut all, first) = (
            Self { by_key, hashers: Default::default(), tokens: Vec::new(), outdated: Vec::new() },
            files.start,
        );
        let mut last = (Vec::new(), OrderToken::first_at(0));
        let note = |place: Place, key: &[u8], text: &[u8]| {
            let spot = ((place.file - first) as u32, place.position as u32);
            if all.tokens.is_empty() || last.0 != text {
                last = (text.to_vec(), parsed(text));
                all.tokens.push((spot, last.1));
            }
            if Some(last.1) < target.state.floor {
                return all.outdated.push(spot);
            }
            match all.by_key.entry(fingerprint(&all.hashers, key)) {
                Entry::Vacant(free) => drop(free.insert(spot)),
                Entry::Occupied(mut taken) => {
                    let is_newer = last.1 > token_at(&all.tokens, *taken.get());
                    all.outdated.push(if is_newer { taken.insert(spot) } else { spot });
                }
            }
        };
        each_key(contents, target, files, note).await.map(|()| all)
    }

    /// Returns the edit that adds the rows that win and deletes those that they replace, and how many win.
    async fn against<'a>(
        &self,
        table: &'a Contents,
        tombstones: &Contents,
        target: &Target,
        files: Range<usize>,
    ) -> Result<(Edit<'a>, u64)> {
        let place = |(file, position): Spot| Place {
            file: files.start + file as usize,
            position: position.into(),
        };
        let (mut edit, mut won) = (Edit::new(table), self.by_key.len() as u64);
        self.outdated.iter().for_each(|spot| edit.delete(place(*spot)));
        // The tombstones come first, so that a row which has lost to one replaces nothing.
        for (stored, files, has_rows) in
            [(tombstones, tombstones.files(), false), (table, 0..files.start, true)]
        {
            let compare = |theirs: Place, key: &[u8], text: &[u8]| {
                let own = self.by_key.get(&fingerprint(&self.hashers, key)).copied();
                let Some(own) = own.filter(|own| !edit.has_deleted(place(*own))) else { return };
                if token_at(&self.tokens, own) <= parsed(text) {
                    won -= 1;
                    edit.delete(place(own));
                } else if has_rows {
                    edit.delete(theirs);
                }
            };
            each_key(stored, target, files, compare).await?;
        }
        Ok((edit, won))
    }
}

fn fingerprint(hashers: &[RandomState; 2], key: &[u8]) -> [u64; 2] {
    hashers.each_ref().map(|hasher| hasher.hash_one(key))
}

fn token_at(runs: &[(Spot, OrderToken)], spot: Spot) -> OrderToken {
    runs[runs.partition_point(|(first, _)| *first <= spot) - 1].1
}

fn parsed(text: &[u8]) -> OrderToken {
    str::from_utf8(text).ok().and_then(OrderToken::parse).unwrap_or(OrderToken::first_at(0))
}

async fn each_key(
    contents: &Contents,
    target: &Target,
    files: Range<usize>,
    each: impl FnMut(Place, &[u8], &[u8]),
) -> Result<()> {
    let key = Vec::from_iter(target.identity());
    Box::pin(contents.each_key(files, &key, target.field(slot::TOKEN), each)).await
}
