//! Orders the changes that one item had within one second.

use super::{Carrier, Link};
use crate::change::OrderToken;
use crate::target::history::ABSENT;

/// The tokens that a link's change is written with.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Placement {
    /// `None` if a later change is known.
    pub row: Option<OrderToken>,
    /// `None` if the history already gets the same change from the other carrier.
    pub version: Option<OrderToken>,
}

/// Places distinct links, given in the order in which they were logged. `is_at_hand` says whether the caller has a
/// link's change. Returns each link's placement, and whether the row is sure to end at the last change once the
/// caller's changes are written. If the order is uncertain, the likeliest one is used.
///
/// A link that is logged later and turns out to be the last change gets a greater token than any earlier link.
pub fn arrange(links: &[Link], is_at_hand: impl Fn(&Link) -> bool) -> (Vec<Placement>, bool) {
    let (placements, is_sure) = place(links);
    let written = |links: &[Link], placements: &[Placement]| {
        let placed = links.iter().zip(placements);
        let rows = placed.filter_map(|(link, placement)| Some((placement.row?, *link)));
        rows.max_by_key(|(token, link)| (*token, is_at_hand(link))).map(|(_, link)| link)
    };
    // A new link may show that an older link is the last change, and that change will not be delivered again.
    let is_out_of_reach = written(links, &placements).is_some_and(|last| {
        let others: Vec<_> = links.iter().copied().filter(|link| !is_at_hand(link)).collect();
        !is_at_hand(&last)
            && written(&others, &place(&others).0).is_some_and(|before| before.after != last.after)
    });
    (placements, is_sure && !is_out_of_reach)
}

fn place(links: &[Link]) -> (Vec<Placement>, bool) {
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

/// Orders links that share a token, and returns whether their images determine the order.
fn untie(links: &[Link], tied: &mut [usize], placements: &mut [Placement]) -> bool {
    let (first_logged, count) = (tied[0], tied.len() as i64);
    let path = path(&tied.iter().map(|place| links[*place]).collect::<Vec<_>>());
    let befores: Vec<_> = tied.iter().filter_map(|place| links[*place].before).collect();
    let mut guessed = tied.to_vec();
    guessed.sort_by_key(|place| match links[*place] {
        Link { before: Some(ABSENT), .. } => 0,
        // This link was made from a stored row, and no other link continues from it, so it is probably last.
        Link { before: None, after, .. } if !befores.is_empty() && !befores.contains(&after) => 3,
        Link { after: ABSENT, .. } => 2,
        _ => 1,
    });
    let rank = |place: usize| match &path {
        Some(states) => states.iter().position(|state| *state == links[place].after),
        None => guessed.iter().position(|other| *other == place),
    };
    let rank = |place| rank(place).unwrap_or_default() as i64;
    tied.sort_by_key(|place| rank(*place));
    let last = tied.last().map(|place| rank(*place));
    for &place in tied.iter() {
        let token = links[place].token;
        // The first logged link may already have been written alone, so its version keeps its token.
        let version = Some(token.shifted(rank(place) - rank(first_logged)));
        let row = (Some(rank(place)) == last).then(|| token.plus(count - 1));
        placements[place] = Placement { row, version };
    }
    // A stored row does not say what it replaced, so it may also have come last, and undone the other changes.
    let mut rows = tied.iter().map(|place| links[*place]).filter(|link| link.before.is_none());
    path.is_some_and(|states| rows.all(|row| Some(&row.after) == states.last()))
}

/// Returns the item's successive digests, if the links form a single chain that repeats no digest.
fn path(links: &[Link]) -> Option<Vec<i64>> {
    let first = links.first()?;
    if links.iter().all(|link| link.after == first.after) {
        return Some(vec![first.after]);
    }
    // A change that alters no stored value fits anywhere in the chain.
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

/// Places the Kinesis changes that the stream has not delivered yet after the stream's last change. Returns whether it
/// is certain which carrier is ahead.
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
    let (beyond, is_sure) = first_ahead(&of_stream, &of_kinesis).unwrap_or_default();
    let (behind, ahead) = kinesis.split_at(beyond);
    let last = if ahead.is_empty() { last_streamed } else { last_of_kinesis };
    // Only sample records have sequence numbers that are less than a fraction, so `top` is normally the stream's.
    let top = last_streamed.token.max(last_of_kinesis.token.plus(links.len() as i64));

    // An item can return to an earlier value, so a further link may change the order. Each link therefore raises the
    // row's token by a microsecond, which leaves the stream's next sequence numbers free.
    let was_ahead = !ahead.is_empty() || may_have_been_ahead(links);
    let raised = OrderToken::first_at(top.time() + links.len() as i64).plus(1);
    for (link, placement) in links.iter().zip(&mut *placements) {
        placement.row = match was_ahead {
            true => link.may_be_same(last).then_some(raised),
            false => (link == last).then_some(top),
        };
    }

    for (&place, steps) in ahead.iter().zip(1..) {
        placements[place].version = Some(top.plus(steps));
    }
    // This later token ends any version that was wrongly placed after the stream's last change.
    let is_last = |place: &&usize| links[**place].may_be_same(last);
    for &place in behind.iter().filter(|place| was_ahead && ahead.is_empty() && is_last(place)) {
        placements[place].version = Some(top.plus(links.len() as i64));
    }
    // The Kinesis changes that are ahead may already be in the history, below every token of the stream.
    let is_overtaken = last.after != last_streamed.after;
    for (&place, steps) in streamed.iter().rev().zip(1..).filter(|_| is_overtaken) {
        let link = &links[place];
        // A link with no old image represents a stored row, and so every change before that row too.
        let has_duplicate =
            of_kinesis.iter().any(|other| other.before.is_none() || other.may_be_same(link));
        let token = match of_kinesis.iter().find(|next| next.before == Some(link.after)) {
            Some(next) => next.token.shifted(-1),
            None => of_kinesis[0].token.shifted(-(kinesis.len() as i64) - steps),
        };
        placements[place].version = (!has_duplicate).then_some(token);
    }
    is_sure
}

/// Returns how many Kinesis links are no later than the stream's last link, and whether that count is certain.
fn first_ahead(of_stream: &[Link], of_kinesis: &[Link]) -> Option<(usize, bool)> {
    let (last_streamed, last_of_kinesis) = (of_stream.last()?, of_kinesis.last()?);
    let all = of_kinesis.len();
    let duplicate = of_kinesis.iter().position(|link| link.may_be_same(last_streamed));
    let is_last_streamed = of_stream.iter().any(|link| link.may_be_same(last_of_kinesis));
    let verdicts = match (duplicate.map(|duplicate| duplicate + 1), is_last_streamed) {
        (None, false) => (
            of_kinesis.iter().position(|link| link.before == Some(last_streamed.after)),
            of_stream.iter().any(|link| link.before == Some(last_of_kinesis.after)),
        ),
        by_duplicates => by_duplicates,
    };
    let agree = last_streamed.after == last_of_kinesis.after;
    Some(match verdicts {
        (Some(beyond), false) => (beyond, true),
        (None, true) => (all, true),
        _ if agree => (all, true),
        // The stream's earlier changes are not in the log, so the Kinesis link is probably one of them.
        (None, false) if of_stream.first()?.before.is_none() => (all, false),
        (beyond, _) => (beyond.unwrap_or(0).min(all - 1), false),
    })
}

/// Whether, at some point, the log had both a stream link and a Kinesis link that the stream had not delivered.
fn may_have_been_ahead(links: &[Link]) -> bool {
    let is_streamed = |link: &Link| link.carrier == Carrier::Streams;
    let first_streamed = links.iter().position(is_streamed).unwrap_or_default();
    links.iter().enumerate().filter(|(_, link)| !is_streamed(link)).any(|(position, link)| {
        let logged = &links[..=position.max(first_streamed)];
        !logged.iter().any(|other| is_streamed(other) && other.may_be_same(link))
    })
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;
    use crate::base::time::SECOND;

    /// Logs and writes each link in turn, and returns the digest with the greatest token, or `None` if an order was
    /// ever uncertain. The first `unlogged` links are written before the log begins.
    fn deliver(links: &[Link], unlogged: usize) -> Option<i64> {
        let stored = links[..unlogged].iter().max_by_key(|link| link.token);
        let mut log = Vec::from_iter(stored.map(|link| Link { before: None, ..*link }));
        let mut row = stored.map(|link| (link.token, link.after));
        for link in &links[unlogged..] {
            log.extend(Some(link).filter(|link| !log.contains(link)));
            let (placements, is_sure) = arrange(&log, |other| other == link);
            is_sure.then_some(())?;
            let placed = placements[log.iter().position(|other| other == link)?].row;
            if placed > row.map(|(token, _)| token) {
                row = placed.zip(Some(link.after));
            }
        }
        row.map(|(_, state)| state)
    }

    /// Simulates many items that each take a few values, some twice. `bring` decides how an item's changes arrive.
    fn check(bring: impl Fn(&mut Rng, &[Link]) -> (Vec<Link>, usize)) {
        let (random, mut decided) = (&mut Rng::with_seed(1), 0);
        for _ in 0..20_000 {
            let states: Vec<_> = (0..random.usize(2..6)).map(|_| random.i64(0..6)).collect();
            let token = OrderToken::unsequenced(SECOND + 5000);
            let link = |pair: &[i64]| Link {
                carrier: Carrier::Kinesis,
                token,
                before: Some(pair[0]),
                after: pair[1],
            };
            let (links, unlogged) = bring(random, &states.windows(2).map(link).collect::<Vec<_>>());
            if let Some(state) = deliver(&links, unlogged) {
                let steps: Vec<_> =
                    links.iter().map(|link| (link.carrier, link.before, link.after)).collect();
                assert_eq!(Some(&state), states.last(), "{states:?} {unlogged} {steps:?}");
                decided += 1;
            }
        }
        assert!(decided > 10_000, "{decided}");
    }

    fn shuffled_with_repeats(random: &mut Rng, links: &[Link]) -> Vec<Link> {
        let mut all = links.to_vec();
        all.extend(links.iter().filter(|_| random.bool()));
        random.shuffle(&mut all);
        all
    }

    #[test]
    fn one_millisecond_ends_at_the_last_state_or_in_doubt() {
        check(|random, links| (shuffled_with_repeats(random, links), 0));
    }

    #[test]
    fn a_stored_row_that_may_have_undone_a_change_leaves_doubt() {
        let token = OrderToken::unsequenced(SECOND + 5000);
        let link =
            |before, after| Link { carrier: Carrier::Kinesis, token, before: Some(before), after };
        for (first, second) in [(ABSENT, 1), (1, 2)] {
            assert_eq!(deliver(&[link(second, first), link(first, second)], 1), None);
        }
        assert_eq!(deliver(&[link(1, 2), link(1, 2)], 1), Some(2));
    }

    #[test]
    fn both_carriers_end_at_the_last_state_or_in_doubt() {
        check(|random, links| {
            let timed =
                |(link, step): (&Link, i64)| Link { token: link.token.plus(step * 1000), ..*link };
            let numbered = |(link, step): (&Link, i64)| Link {
                carrier: Carrier::Streams,
                token: link.token.plus(step << 40),
                ..*link
            };
            let kinesis: Vec<_> = links.iter().zip(1..).map(timed).collect();
            let mut rests = [
                shuffled_with_repeats(random, &kinesis),
                links.iter().zip(1..).map(numbered).collect(),
            ];
            rests[1].reverse();
            // The stream may have begun within this second.
            rests[1].truncate(random.usize(1..=links.len()));
            let mut all = Vec::new();
            while rests.iter().any(|rest| !rest.is_empty()) {
                all.extend(rests[random.usize(..2)].pop());
            }
            let alone = all.iter().take_while(|link| link.carrier == all[0].carrier).count();
            (all, if random.bool() { alone } else { 0 })
        });
    }
}
