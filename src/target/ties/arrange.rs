//! Orders the changes that one item had within one second.

use super::{Carrier, Link};
use crate::change::OrderToken;

/// The tokens that a link's change is written with.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Placement {
    /// `None` if a later change is known.
    pub row: Option<OrderToken>,
    /// `None` if the history has the change from the other carrier.
    pub version: Option<OrderToken>,
}

/// Takes distinct links, in the order in which they were logged. Returns the placement of each, and
/// whether the last change is known for sure. If it is not, the likeliest is taken.
///
/// A link that comes later and turns out to be the last gets a greater token than any before it.
pub fn arrange(links: &[Link]) -> (Vec<Placement>, bool) {
    let own = |link: &Link| Placement { row: Some(link.token), version: Some(link.token) };
    let mut placements: Vec<_> = links.iter().map(own).collect();
    let sorted = |carrier| {
        let mut places: Vec<_> =
            (0..links.len()).filter(|place| links[*place].carrier == carrier).collect();
        places.sort_by_key(|place| links[*place].token);
        places
    };
    let (streamed, mut kinesis) = (sorted(Carrier::Streams), sorted(Carrier::Kinesis));
    let mut is_sure = true;
    for tied in kinesis.chunk_by_mut(|a, b| links[*a].token == links[*b].token) {
        is_sure = untie(links, tied, &mut placements);
    }
    if !streamed.is_empty() && !kinesis.is_empty() {
        is_sure &= join(links, &streamed, &kinesis, &mut placements);
    }
    (placements, is_sure)
}

/// Orders links that share a token, and says whether their images left no doubt.
fn untie(links: &[Link], tied: &mut [usize], placements: &mut [Placement]) -> bool {
    let (first_logged, count) = (tied[0], tied.len() as i64);
    let path = path(&tied.iter().map(|place| links[*place]).collect::<Vec<_>>());
    let logged = tied.to_vec();
    let rank = |place: usize| match &path {
        Some(states) => states.iter().position(|state| *state == links[place].after),
        None => logged.iter().position(|other| *other == place),
    };
    let rank = |place| rank(place).unwrap_or_default() as i64;
    tied.sort_by_key(|place| rank(*place));
    let last = tied.last().map(|place| rank(*place));
    for &place in tied.iter() {
        let token = links[place].token;
        // The first to be logged may have been written alone, so its version keeps its token.
        let version = Some(token.shifted(rank(place) - rank(first_logged)));
        let row = (Some(rank(place)) == last).then(|| token.plus(count - 1));
        placements[place] = Placement { row, version };
    }
    path.is_some()
}

/// What the item was in turn, if the links form one chain that passes no state twice.
fn path(links: &[Link]) -> Option<Vec<i64>> {
    let first = links.first()?;
    if links.iter().all(|link| link.after == first.after) {
        return Some(vec![first.after]);
    }
    // A change of nothing that is stored fits anywhere.
    let mut rest: Vec<_> = links.iter().filter(|link| link.before != Some(link.after)).collect();
    let follows = |link: &&Link| rest.iter().any(|other| link.before == Some(other.after));
    let start = rest.swap_remove(rest.iter().position(|link| !follows(link))?);
    let mut states: Vec<_> = start.before.into_iter().chain([start.after]).collect();
    while !rest.is_empty() {
        let next =
            rest.swap_remove(rest.iter().position(|link| link.before.as_ref() == states.last())?);
        if states.contains(&next.after) {
            return None;
        }
        states.push(next.after);
    }
    links.iter().all(|link| states.contains(&link.after)).then_some(states)
}

/// Puts what Kinesis has brought beyond the stream's last change after that change. Says whether it
/// is sure which of the two is ahead.
fn join(
    links: &[Link],
    streamed: &[usize],
    kinesis: &[usize],
    placements: &mut [Placement],
) -> bool {
    let [of_stream, of_kinesis] = [streamed, kinesis]
        .map(|places| places.iter().map(|place| links[*place]).collect::<Vec<_>>());
    let (Some(last_streamed), Some(last_of_kinesis)) = (of_stream.last(), of_kinesis.last()) else {
        return true;
    };
    let beyond_twin =
        of_kinesis.iter().position(|link| link.is_twin(last_streamed)).map(|twin| twin + 1);
    let verdicts = match (beyond_twin, of_stream.iter().any(|link| link.is_twin(last_of_kinesis))) {
        (None, false) => (
            of_kinesis.iter().position(|link| link.before == Some(last_streamed.after)),
            of_stream.iter().any(|link| link.before == Some(last_of_kinesis.after)),
        ),
        by_twins => by_twins,
    };
    let agree = last_streamed.after == last_of_kinesis.after;
    let (beyond, is_sure) = match verdicts {
        (Some(beyond), false) => (beyond, true),
        (None, true) => (kinesis.len(), true),
        // The stream's earlier changes are not in the log, so this is likely one of them.
        (None, false) if of_stream[0].before.is_none() => (kinesis.len(), agree),
        (beyond, _) => (beyond.unwrap_or(0).min(kinesis.len() - usize::from(!agree)), agree),
    };

    // Only a sample's sequence number is less than a fraction of a second.
    let top = last_streamed.token.max(last_of_kinesis.token.plus(links.len() as i64));
    let (behind, ahead) = kinesis.split_at(beyond);
    behind.iter().for_each(|place| placements[*place].row = None);
    for (&place, steps) in ahead.iter().zip(1..) {
        let (token, is_last) = (Some(top.plus(steps)), links[place].after == last_of_kinesis.after);
        placements[place] = Placement { row: token.filter(|_| is_last), version: token };
    }
    for (&place, steps) in streamed.iter().rev().zip(1..) {
        placements[place].row = (steps == 1 && (ahead.is_empty() || agree)).then_some(top);
        if !ahead.is_empty() && !agree {
            // What is ahead may be in the history already, below every token of the stream.
            // A link with no old image stands for a row, and for whatever came before that.
            let has_twin =
                of_kinesis.iter().any(|link| link.before.is_none() || link.is_twin(&links[place]));
            let earliest = of_kinesis[0].token.shifted(-(kinesis.len() as i64) - steps);
            placements[place].version = (!has_twin).then_some(earliest);
        }
    }
    is_sure
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::time::SECOND;

    /// Delivers a chain of changes within one millisecond in this order, each once it is logged, and
    /// returns the state with the greatest token, unless there was a doubt.
    fn deliver(states: &[i64], order: &[usize]) -> Option<i64> {
        let token = OrderToken::unsequenced(SECOND + 5000);
        let (mut log, mut row) = (Vec::new(), None);
        for &step in order {
            let link = Link {
                carrier: Carrier::Kinesis,
                token,
                before: Some(states[step]),
                after: states[step + 1],
            };
            if !log.contains(&link) {
                log.push(link);
            }
            let (placements, is_sure) = arrange(&log);
            is_sure.then_some(())?;
            let placed = placements[log.iter().position(|other| *other == link)?].row;
            if placed > row.map(|(token, _)| token) {
                row = placed.zip(Some(link.after));
            }
        }
        row.map(|(_, state)| state)
    }

    #[test]
    fn any_delivery_ends_at_the_last_state_or_in_doubt() {
        let (mut random, mut decided) = (fastrand::Rng::with_seed(1), 0);
        for _ in 0..20_000 {
            let states: Vec<_> = (0..random.usize(2..6)).map(|_| random.i64(2..7)).collect();
            let mut order: Vec<_> = (0..states.len() - 1).collect();
            order.extend(order.clone().into_iter().filter(|_| random.bool()));
            random.shuffle(&mut order);
            if let Some(state) = deliver(&states, &order) {
                assert_eq!(Some(&state), states.last(), "{states:?} {order:?}");
                decided += 1;
            }
        }
        assert!(decided > 10_000, "{decided}");
    }
}
