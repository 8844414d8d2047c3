//! Rows that were encoded apart, and wait to be written as one batch.

use std::collections::VecDeque;
use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::HashSet;
use foldhash::quality::FixedState;

use crate::base::error::Result;
use crate::change::OrderToken;
use crate::pipeline::Opened;
use crate::target::{Batch, PlannedRow, Reach};

/// One of DuckDB's row groups. It stores a whole one at once, and any other number of rows twice.
const MOST_ROWS: usize = 122_880;

pub struct Part<C> {
    pub make: Arc<dyn Fn() -> Result<Vec<C>> + Send + Sync>,
    pub bytes: usize,
}

pub struct Encoded {
    pub opened: Arc<Opened>,
    pub batch: Batch,
    pub oldest: OrderToken,
    /// Hashes of at least the keys that the table gets.
    keys: Vec<u64>,
    bytes: usize,
}

/// Each part with its rows, unless it has to take the ordinary write.
pub struct Buffer<C>(VecDeque<(Part<C>, Option<Encoded>)>);

impl<C> Buffer<C> {
    pub fn new() -> Self {
        Self(VecDeque::new())
    }

    pub fn add(&mut self, part: Part<C>, encoded: Option<Encoded>) {
        self.0.push_back((part, encoded));
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn is_full(&self, most_bytes: usize) -> bool {
        let (mut rows, mut bytes) = (0, 0);
        self.0.iter().any(|(part, encoded)| {
            encoded.as_ref().is_none_or(|encoded| {
                (rows, bytes) =
                    (rows + encoded.batch.rows().len(), bytes + part.bytes + encoded.bytes);
                rows >= MOST_ROWS || bytes >= most_bytes
            })
        })
    }

    /// The first `MOST_ROWS`. A part that is cut in two is among both these and those that stay.
    pub fn take(&mut self) -> Self {
        let (mut taken, mut room) = (Self::new(), MOST_ROWS);
        while room > 0
            && let Some((part, mut encoded)) = self.0.pop_front()
        {
            if let Some(first) =
                encoded.as_mut().filter(|encoded| encoded.batch.rows().len() > room)
            {
                let (batch, opened, keys) =
                    (first.batch.split_off(room), first.opened.clone(), first.keys.clone());
                self.0.push_front((
                    Part { make: part.make.clone(), ..part },
                    Some(Encoded { opened, batch, keys, ..*first }),
                ));
            }
            room -= encoded.as_ref().map_or(0, |encoded| encoded.batch.rows().len());
            taken.add(part, encoded);
        }
        taken
    }

    /// The parts, and their rows if those make one batch: it has one check of the version, and one row for a key.
    pub fn into_batch(self) -> (Vec<Part<C>>, Option<Encoded>) {
        let (parts, encoded): (Vec<_>, Vec<_>) = self.0.into_iter().unzip();
        let mut keys = HashSet::default();
        let mut distinct = encoded
            .into_iter()
            .map(|each| each.filter(|each| each.keys.iter().all(|key| keys.insert(*key))));
        let version = |encoded: &Encoded| encoded.opened.target.state.version.clone();
        let whole = distinct.next().flatten().and_then(|first| {
            distinct.try_fold(first, |mut whole, next| {
                let next = next.filter(|next| version(next) == version(&whole))?;
                whole.batch.extend(next.batch);
                Some(Encoded { oldest: whole.oldest.min(next.oldest), ..whole })
            })
        });
        (parts, whole)
    }
}

impl Encoded {
    /// Returns `None` if the batches of these rows take `most_bytes` or more before the last.
    pub fn new(
        opened: Arc<Opened>,
        rows: &[PlannedRow],
        mut batches: impl Iterator<Item = Batch>,
        most_bytes: usize,
    ) -> Option<Self> {
        let (mut batch, mut bytes) = (Batch::default(), 0);
        while bytes < most_bytes
            && let Some(more) = batches.next()
        {
            bytes += more.bytes();
            batch.extend(more);
        }
        let keys = rows.iter().filter(|(_, reach)| *reach != Reach::History);
        let keys =
            keys.map(|(winner, _)| FixedState::default().hash_one(winner.change.key())).collect();
        let oldest = rows.iter().map(|(winner, _)| winner.change.token).min()?;
        (batch.rows().len() == rows.len()).then_some(Self { opened, batch, oldest, keys, bytes })
    }
}
