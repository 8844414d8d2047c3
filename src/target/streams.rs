//! Determines which stream a token came from. Within one stream the sequence number gives the order, whatever the times
//! are. `destination/sql/protocol/merging/order.rs` implements the same rule in SQL.
//!
//! A table has one stream at a time, so a token's time identifies its stream.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::StoredChange;
use crate::base::time::{self, DAY, Micros, SECOND};
use crate::change::{OrderToken, SNAPSHOT_MARGIN, Sequence};

/// How many streams are remembered. The tokens of older streams are ordered by their times.
const MOST_STREAMS: usize = 8;
/// How far a stream's clock may step back. This limit lets a write skip the rows that are older.
const LONGEST_STEP: Micros = DAY;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Streams {
    /// Each stream's label, by the second in which it began. An empty label is a boundary, as at an adoption.
    starts: BTreeMap<Micros, String>,
    /// Whether some tokens have a fraction of a second instead of a sequence number.
    pub has_fractions: bool,
}

impl Streams {
    /// Records a stream. A label that is not a timestamp is ignored.
    pub fn add(&mut self, label: &str) {
        if let Some(start) = start_of(label) {
            self.insert(start, label);
        }
    }

    /// Keeps sequence numbers from before `time` from being compared with later ones.
    pub fn cut_at(&mut self, time: Micros) {
        self.insert(time, "");
    }

    fn insert(&mut self, start: Micros, label: &str) {
        self.starts.entry(start).or_insert_with(|| label.to_owned());
        if self.starts.len() > MOST_STREAMS {
            self.starts.pop_first();
        }
    }

    /// Returns the least token of each stream, newest first.
    pub fn starts(&self) -> impl Iterator<Item = OrderToken> {
        self.starts.keys().rev().map(|start| OrderToken::first_at(*start))
    }

    /// Returns the least real sequence number. Below it are stamps and fractions, and only sample records otherwise.
    pub fn least_sequence(&self) -> Sequence {
        Sequence::ZERO.plus(if self.has_fractions { 2 * SECOND } else { 1 })
    }

    /// Returns when the token's stream began, if the token has a sequence number and its stream is known.
    pub fn of(&self, token: OrderToken) -> Option<Micros> {
        let (start, _) = self.starts.range(..=token.time()).next_back()?;
        (token.sequence() >= self.least_sequence()).then_some(*start)
    }

    /// Returns the label of the stream that was active at `time`.
    pub fn label_at(&self, time: Micros) -> Option<&str> {
        let mut labels = self.starts.range(..=time).rev().map(|(_, label)| label.as_str());
        labels.find(|label| !label.is_empty())
    }

    pub fn are_from_same_stream(&self, a: OrderToken, b: OrderToken) -> bool {
        self.of(a).is_some_and(|start| Some(start) == self.of(b))
    }

    /// Returns the later change's token, with its time raised if necessary so that it is also the greater token.
    pub fn later(&self, a: OrderToken, b: OrderToken) -> OrderToken {
        match self.are_from_same_stream(a, b) {
            true if a.sequence() > b.sequence() => a.lifted_to(b),
            true => b.lifted_to(a),
            false => a.max(b),
        }
    }

    /// Returns the token that a change is written with, given its key's stored ones, or `None` if one of those is of a
    /// later change in the same stream.
    pub fn placed(
        &self,
        token: OrderToken,
        stored: impl Iterator<Item = OrderToken>,
    ) -> Option<OrderToken> {
        let same_stream = stored.filter(|other| self.are_from_same_stream(*other, token));
        let latest = same_stream.fold(token, |latest, other| self.later(latest, other));
        (latest.sequence() == token.sequence()).then_some(latest)
    }

    pub fn is_after(&self, a: OrderToken, b: OrderToken) -> bool {
        if self.are_from_same_stream(a, b) { a.sequence() > b.sequence() } else { a > b }
    }

    /// Returns a bound below which no stored token can belong to a later change than any of `tokens`. Returns `None` if
    /// none of `tokens` is from a known stream.
    pub fn earliest_competing_token(
        &self,
        tokens: impl Iterator<Item = OrderToken>,
    ) -> Option<OrderToken> {
        let earliest = |token| Some(self.of(token)?.max(OrderToken::time(token) - LONGEST_STEP));
        tokens.filter_map(earliest).min().map(OrderToken::first_at)
    }

    /// Raises the token to the start of the change's stream, if it has no time or is from just before that start.
    pub fn within_own(&self, change: &StoredChange, token: OrderToken) -> OrderToken {
        let label = change.origin.stream.as_deref().filter(|label| !label.is_empty());
        let own = self.starts.iter().find(|(_, known)| Some(known.as_str()) == label);
        match own.map(|(start, _)| *start) {
            Some(start) if token.time() == 0 || start - token.time() < SNAPSHOT_MARGIN => {
                token.lifted_to(OrderToken::first_at(start))
            }
            _ => token,
        }
    }
}

/// Returns the label's time, rounded down to a second, since records have whole seconds and labels have milliseconds.
fn start_of(label: &str) -> Option<Micros> {
    let micros = time::from_iso(label)?.micros;
    (micros > 0).then_some(micros - micros % SECOND)
}
