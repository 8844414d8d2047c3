//! Reduces a batch to one change per key.

use foldhash::{HashMap, HashMapExt};

use super::StoredChange;
use crate::change::OrderToken;

/// The change that wins for its key, and the token that it is written with.
#[derive(Clone, Copy, Debug)]
pub struct Winner<'a> {
    pub change: &'a StoredChange<'a>,
    pub token: OrderToken,
}

/// Picks one change per key, in the order in which the keys first appear. Within a stream the sequence number decides,
/// then the position in the batch, and the winner takes the greatest time. Between streams the token decides.
pub fn collapse<'a>(changes: impl Iterator<Item = &'a StoredChange<'a>>) -> Vec<Winner<'a>> {
    let alone = changes.map(|change| Winner { change, token: change.token });
    let per_stream = reduce(
        alone,
        |winner| (winner.change.key(), &winner.change.origin.stream),
        |held, next| {
            if held.change.origin.stream.is_none() {
                return greater_token(held, next);
            }
            let next_wins = next.token.sequence() >= held.token.sequence();
            let (winner, loser) = if next_wins { (next, held) } else { (held, next) };
            Winner { token: winner.token.lifted_to(loser.token), ..winner }
        },
    );
    if per_stream.is_sorted_by(|a, b| a.change.origin.stream == b.change.origin.stream) {
        return per_stream;
    }
    reduce(per_stream.into_iter(), |winner| winner.change.key(), greater_token)
}

fn greater_token<'a>(held: Winner<'a>, next: Winner<'a>) -> Winner<'a> {
    if next.token >= held.token { next } else { held }
}

fn reduce<'a, G: Eq + std::hash::Hash>(
    candidates: impl Iterator<Item = Winner<'a>>,
    group_of: impl Fn(&Winner<'a>) -> G,
    choose: impl Fn(Winner<'a>, Winner<'a>) -> Winner<'a>,
) -> Vec<Winner<'a>> {
    let mut positions = HashMap::with_capacity(candidates.size_hint().1.unwrap_or_default());
    let mut winners = Vec::new();
    for next in candidates {
        let position = *positions.entry(group_of(&next)).or_insert(winners.len());
        match winners.get_mut(position) {
            Some(held) => *held = choose(*held, next),
            None => winners.push(next),
        }
    }
    winners
}
