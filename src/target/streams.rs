//! Which stream a token came from. Within one stream the sequence number decides, whatever the
//! times say. `warehouse/protocol/merging/order.rs` says the same in SQL.
//!
//! A table has one stream at a time, so a token's time tells its stream.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::StoredChange;
use crate::base::time::{self, DAY, Micros, SECOND};
use crate::change::{OrderToken, SNAPSHOT_MARGIN, Sequence};

/// The tokens of older streams are ordered by their times.
const MOST_STREAMS: usize = 8;
/// How far a clock may step back. It lets a write pass over the rows that are older than that.
const LONGEST_STEP: Micros = DAY;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Streams {
    /// Each stream's label, by the second in which it began. Where the source changed it is empty.
    starts: BTreeMap<Micros, String>,
    /// Some tokens have a fraction of a second in the place of a sequence number.
    pub has_fractions: bool,
}

impl Streams {
    /// A label that is no time tells nothing.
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

    /// The first token of each stream, newest first.
    pub fn starts(&self) -> impl Iterator<Item = OrderToken> {
        self.starts.keys().rev().map(|start| OrderToken::first_at(*start))
    }

    /// Anything less is a snapshot's zero or a fraction. Only samples have such short numbers.
    pub fn least_sequence(&self) -> Sequence {
        Sequence::ZERO.plus(if self.has_fractions { 2 * SECOND } else { 1 })
    }

    /// When its stream began, if it has a sequence number and its stream is known.
    pub fn of(&self, token: OrderToken) -> Option<Micros> {
        let (start, _) = self.starts.range(..=token.time()).next_back()?;
        (token.sequence() >= self.least_sequence()).then_some(*start)
    }

    /// The label of the stream that ran at that time.
    pub fn label_at(&self, time: Micros) -> Option<&str> {
        let mut labels = self.starts.range(..=time).rev().map(|(_, label)| label.as_str());
        labels.find(|label| !label.is_empty())
    }

    pub fn are_of_one(&self, a: OrderToken, b: OrderToken) -> bool {
        self.of(a).is_some_and(|start| Some(start) == self.of(b))
    }

    /// The later one, with a time that makes it the greater one too.
    pub fn later(&self, a: OrderToken, b: OrderToken) -> OrderToken {
        match self.are_of_one(a, b) {
            true if a.sequence() > b.sequence() => a.lifted_to(b),
            true => b.lifted_to(a),
            false => a.max(b),
        }
    }

    pub fn is_after(&self, a: OrderToken, b: OrderToken) -> bool {
        if self.are_of_one(a, b) { a.sequence() > b.sequence() } else { a > b }
    }

    /// No stored token below this can be of a later change than one of `tokens`. `None` if none of
    /// them is known to be of a stream.
    pub fn earliest_rival(&self, tokens: impl Iterator<Item = OrderToken>) -> Option<OrderToken> {
        let earliest = |token| Some(self.of(token)?.max(OrderToken::time(token) - LONGEST_STEP));
        tokens.filter_map(earliest).min().map(OrderToken::first_at)
    }

    /// A record that has no time, or one from just before its stream began, is moved to that start.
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

/// Records have whole seconds, and a label has milliseconds.
fn start_of(label: &str) -> Option<Micros> {
    let micros = time::from_iso(label)?.micros;
    (micros > 0).then_some(micros - micros % SECOND)
}
