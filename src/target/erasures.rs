//! The keys that were erased, and what that does to their changes.

use foldhash::HashMap;

use super::{StoredChange, Streams};
use crate::base::hash::sha256_hex;
use crate::base::time::Micros;
use crate::change::OrderToken;
use crate::item::Key;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Erasure {
    /// Every change of the key up to this one is of the erased item.
    pub token: OrderToken,
    pub erased_at: Micros,
    pub key_digest: String,
}

impl Erasure {
    pub fn new(key: &Key, token: OrderToken, erased_at: Micros) -> Self {
        Self { token, erased_at, key_digest: digest(key) }
    }
}

/// The latest erasure of each key.
#[derive(Clone, Debug, Default)]
pub struct Erasures(HashMap<String, (OrderToken, Micros)>);

impl Erasures {
    pub fn add(&mut self, Erasure { token, erased_at, key_digest }: Erasure) {
        let known = self.0.entry(key_digest).or_insert((token, erased_at));
        *known = (token, erased_at).max(*known);
    }

    pub fn list(&self) -> Vec<Erasure> {
        let erasure = |(key_digest, (token, erased_at)): (&String, &(OrderToken, Micros))| {
            Erasure { token: *token, erased_at: *erased_at, key_digest: key_digest.clone() }
        };
        self.0.iter().map(erasure).collect()
    }

    pub fn erased_at(&self, key: &Key) -> Option<Micros> {
        self.0.get(&digest(key)).map(|(_, erased_at)| *erased_at)
    }

    /// The change without any value of an erased item, unless nothing is left of it.
    pub fn redact<'a>(
        &self,
        change: StoredChange<'a>,
        streams: &Streams,
    ) -> Option<StoredChange<'a>> {
        let erasure = (!self.0.is_empty()).then(|| self.0.get(&digest(change.key()))).flatten();
        let Some((token, erased_at)) = erasure else { return Some(change) };
        // Where a snapshot found the item gone, its own REMOVE is later, and may be yet to come.
        let may_be_own = token.read_time().is_some() && change.token.time() <= *erased_at;
        // The stream's record of a change outranks the one that Kinesis brought.
        let is_duplicate = token.fraction().is_some()
            && change.token.fraction().is_none()
            && change.token.time() == token.time()
            && token.read_time().is_none()
            && streams.has_fractions;
        if is_duplicate || !streams.is_after(change.token, *token) {
            return None;
        }
        Some(if change.is_delete() && may_be_own { change.without_values() } else { change })
    }
}

fn digest(key: &Key) -> String {
    sha256_hex(key.to_json())
}
