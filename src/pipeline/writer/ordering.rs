//! Orders the changes that their tokens alone cannot order.

use std::collections::{HashMap, HashSet};

use crate::base::error::{Error, Result};
use crate::base::hash;
use crate::base::time::SECOND;
use crate::change::{OrderToken, Origin, Timing};
use crate::destination::{KEYS_AT_ONCE, RowSet};
use crate::item::Key;
use crate::pipeline::{Opened, Writer, warn_backfill_due};
use crate::target::history::ABSENT;
use crate::target::tables::Log;
use crate::target::ties::{Carrier, Link, Logged, Placement, Window, arrange};
use crate::target::{
    Observations, PlannedRow, Reach, StoredChange, StoredItem, Winner, is_set, names, slot,
};

/// Keeps a request within every warehouse's size limit.
const LINKS_AT_ONCE: usize = 1500;

/// A change, and where it is written.
pub type Placed<'a> = (StoredChange<'a>, Reach);

impl Writer {
    /// Returns the rows to write. Without transactions the write cannot compare sequence numbers, so this does.
    pub(in crate::pipeline) async fn plan_rows<'a>(
        &self,
        opened: &Opened,
        placed: &'a [Placed<'a>],
    ) -> Result<Vec<PlannedRow<'a>>> {
        let (target, streams) = (&opened.target, &opened.target.state.status.streams);
        let placed: Vec<_> = placed.iter().map(|(change, reach)| (change, *reach)).collect();
        let entries = target.encoder().entries(&placed);
        let rows = || {
            entries.iter().filter(|(_, reach)| *reach != Reach::History).map(|(winner, _)| winner)
        };
        let earliest = streams.earliest_competing_token(rows().map(|winner| winner.token));
        let has_transactions = self.destination().capabilities().has_transactions;
        let Some(earliest) = earliest.filter(|_| !has_transactions) else { return Ok(entries) };

        let keys: Vec<_> = rows().map(|winner| winner.change.key()).collect();
        let mut stored = HashMap::<_, Vec<_>>::new();
        for (key, token) in self.destination().reads().tokens(target, "", &keys, earliest).await? {
            stored.entry(key).or_default().push(token);
        }
        let (mut versions, mut rows) = (Vec::new(), Vec::new());
        for (winner @ Winner { change, token }, reach) in entries {
            let others = stored.get(change.key()).into_iter().flatten().copied();
            let placed = streams.placed(token, others).filter(|placed| {
                reach != Reach::History && target.encoder().is_above_floor(change, *placed)
            });
            if placed == Some(token) {
                rows.push((winner, reach));
                continue;
            }
            versions.extend((reach != Reach::Table).then_some((winner, Reach::History)));
            rows.extend(placed.map(|token| (Winner { change, token }, Reach::Table)));
        }
        versions.append(&mut rows);
        Ok(versions)
    }

    /// Uses the images to order changes whose tokens may tie. If the images cannot decide, a backfill falls due.
    pub(super) async fn untie<'a>(
        &self,
        opened: &Opened,
        changes: Vec<StoredChange<'a>>,
    ) -> Result<Vec<Placed<'a>>> {
        let as_it_is = |change| (change, self.reach);
        let Some(window) = &opened.target.state.status.ties.window else {
            return Ok(changes.into_iter().map(as_it_is).collect());
        };
        let linker = Linker { opened, window };
        let links: Vec<_> = changes.iter().map(|change| linker.link(change)).collect();
        let pairs = changes.iter().zip(&links);
        let linked: Vec<_> =
            pairs.filter_map(|(change, link)| Some((change, link.clone()?))).collect();
        let log = self.log_links(&linker, &linked).await?;
        let mut at_hand = HashMap::<_, Vec<_>>::new();
        linked
            .iter()
            .for_each(|(_, logged)| at_hand.entry(group_of(logged)).or_default().push(logged.link));
        let arranged: HashMap<_, _> = log
            .iter()
            .map(|(group, links)| {
                let own = at_hand.get(group).map_or(&[][..], Vec::as_slice);
                (group, (links, arrange(links, |link| own.contains(link))))
            })
            .collect();

        let (mut placed, mut doubt) = (Vec::new(), None);
        for (change, logged) in changes.into_iter().zip(links) {
            let found = logged.and_then(|logged| {
                let (links, (placements, is_sure)) = arranged.get(&group_of(&logged))?;
                let placement = placements[links.iter().position(|link| *link == logged.link)?];
                let is_guess =
                    placement.row.is_some() && window.may_precede_row(&logged.link, links);
                Some((placement, *is_sure && !is_guess))
            });
            let Some((placement, is_sure)) = found else {
                placed.push(as_it_is(change));
                continue;
            };
            doubt = doubt.max((!is_sure).then(|| change.token.time()));
            place(change, placement, &mut placed);
        }
        if let Some(time) = doubt {
            self.require_backfill_above(opened, OrderToken::first_at(time + SECOND)).await?;
        }
        Ok(placed)
    }

    /// Appends the links to the log, and returns all distinct links that share a key and a second with one of them.
    async fn log_links(
        &self,
        linker: &Linker<'_>,
        linked: &[(&StoredChange<'_>, Logged)],
    ) -> Result<HashMap<Group, Vec<Link>>> {
        let (opened, links, mut log) =
            (linker.opened, self.destination().writes(), HashMap::<_, Vec<Link>>::new());
        if linked.is_empty() {
            return Ok(log);
        }
        self.opener.ensure_log(opened, Log::Ties).await?;
        let mut entries = self.unlogged_rows(linker, linked).await?;
        entries.extend(linked.iter().map(|(_, logged)| logged.clone()));
        for entries in entries.chunks(LINKS_AT_ONCE) {
            links.add_links(&opened.target, entries).await?;
        }
        for entries in entries.chunks(LINKS_AT_ONCE) {
            let mut found = HashMap::<_, Vec<_>>::new();
            for logged in links.links_beside(&opened.target, entries).await? {
                found.entry(group_of(&logged)).or_default().push(logged);
            }
            log.extend(found.into_iter().map(|(group, logged)| (group, distinct(&logged))));
        }
        // A replica may not show yet what was just written.
        for (_, logged) in linked {
            let known = log.entry(group_of(logged)).or_default();
            known.extend(Some(logged.link).filter(|link| !known.contains(link)));
        }
        Ok(log)
    }

    /// Returns a link for each row or tombstone that shares its second with a change from before the log began.
    async fn unlogged_rows(
        &self,
        linker: &Linker<'_>,
        linked: &[(&StoredChange<'_>, Logged)],
    ) -> Result<Vec<Logged>> {
        let (Opened { target, catalogue, .. }, reads) = (linker.opened, self.destination().reads());
        let mut early = HashMap::<_, Vec<_>>::new();
        let since = linker.window.since;
        for (change, _) in linked.iter().filter(|(change, _)| change.token.time() < since) {
            early.entry((change.key(), change.token.time() / SECOND)).or_default().push(*change);
        }
        let starts = early.keys().map(|(_, second)| OrderToken::first_at(*second * SECOND));
        let Some(earliest) = starts.min() else { return Ok(Vec::new()) };
        self.merger.merge_once(target, catalogue, &mut Default::default()).await?;
        let keys = Vec::from_iter(early.keys().map(|(key, _)| *key).collect::<HashSet<_>>());
        let tombstones = reads.tokens(target, names::TOMBSTONES, &keys, earliest).await?;
        let mut stored: Vec<_> =
            tombstones.into_iter().map(|(key, token)| (key, token, None)).collect();
        for keys in keys.chunks(KEYS_AT_ONCE) {
            let keys =
                RowSet::Keys(keys.iter().map(|key| target.encoder().encode_key(key)).collect());
            let rows = reads.rows(target, catalogue, keys).await?;
            for row in rows.iter().filter(|row| !is_set(&row[slot::DELETED])) {
                let Some((key, token)) = target.decoder().key_and_token(row) else { continue };
                stored.push((key, token, Some(target.encoder().digest(row))));
            }
        }
        // Sort newest first, since `distinct` uses only the first row link of a group.
        stored.sort_by_key(|(_, token, _)| std::cmp::Reverse(*token));
        let link = |(key, token, content): &(Key, OrderToken, _)| {
            let changes =
                early.get(&(key, token.time() / SECOND)).filter(|_| token.read_time().is_none())?;
            Some(linker.link_of_row(key, *token, *content, changes))
        };
        Ok(stored.iter().filter_map(link).collect())
    }

    async fn require_backfill_above(&self, opened: &Opened, token: OrderToken) -> Result<()> {
        let (target, state) = (&opened.target, &opened.target.state);
        let recorded = state.status.backfill_due.and_then(|due| due.refill_above);
        if recorded.max(state.floor) < Some(token) {
            let registry = &self.opener.registry;
            registry.update_status(target, |status| status.require_backfill_above(token)).await?;
            let cause = "got changes of one item whose times and images do not say which came last";
            warn_backfill_due(target, cause);
            return Err(Error::stale("a backfill has just fallen due"));
        }
        Ok(())
    }
}

/// A key's digest, and a time in whole seconds.
type Group = (String, i64);

fn group_of(logged: &Logged) -> Group {
    (logged.key_digest.clone(), logged.link.token.time() / SECOND)
}

/// Removes duplicate links. A link made from a stored row stands for the change that wrote the row, so it is kept only
/// if it was logged first, and no record from the same carrier (Streams or Kinesis) gives that item.
fn distinct(logged: &[Logged]) -> Vec<Link> {
    let of = |is_row| {
        logged.iter().filter(move |logged| logged.is_row == is_row).map(|logged| logged.link)
    };
    let mut links = Vec::new();
    if let Some(Logged { link: first, is_row: true, .. }) = logged.first() {
        // A later batch may have logged the same row again, with a digest that matches a record's. That link is better.
        let is_known = |row: &Link| {
            of(false).any(|link| link.after == row.after || link.before == Some(row.after))
        };
        let row = of(true).find(|row| row.token == first.token && is_known(row)).unwrap_or(*first);
        let is_given = of(false).any(|link| (link.carrier, link.after) == (row.carrier, row.after));
        links.extend((!is_given).then_some(row));
    }
    for link in of(false) {
        links.extend(Some(link).filter(|link| !links.contains(link)));
    }
    links
}

fn place<'a>(
    change: StoredChange<'a>,
    Placement { row, version }: Placement,
    placed: &mut Vec<Placed<'a>>,
) {
    if (row, version) == (Some(change.token), Some(change.token)) {
        return placed.push((change, Reach::Both));
    }
    let at = |token: OrderToken| {
        // The new token is not the change's sequence number, so it must not be compared as one of its stream.
        let mut moved = change.clone();
        if token != change.token {
            (moved.token, moved.origin) =
                (token, Origin::unstreamed(&change.origin.source, Timing::Exact));
        }
        moved
    };
    placed.extend(row.map(|token| (at(token), Reach::Table)));
    placed.extend(version.map(|token| (at(token), Reach::History)));
}

/// Builds links. It digests only what the warehouse may see, so that a link reveals nothing private.
struct Linker<'a> {
    opened: &'a Opened,
    window: &'a Window,
}

impl Linker<'_> {
    /// Returns the change's link, or `None` if the change needs none.
    fn link(&self, change: &StoredChange) -> Option<Logged> {
        let carrier = Carrier::of(change).filter(|_| change.token.time() < self.window.until)?;
        let before = change.before(self.opened.concealer()).map(|item| self.digest(item.as_ref()));
        let after = self.digest(change.after());
        let link = Link { carrier, token: Link::token_of(change), before, after };
        Some(Logged { key_digest: self.key_digest(change.key()), link, is_row: false })
    }

    /// Returns a stored row's link. A row cannot be turned back into its item, so the images of `changes` are searched.
    fn link_of_row(
        &self,
        key: &Key,
        token: OrderToken,
        content: Option<i64>,
        changes: &[&StoredChange],
    ) -> Logged {
        let target = &self.opened.target;
        let after = content.map_or(ABSENT, |content| {
            let gives_row = |item: &StoredItem| {
                let row = target.encoder().encode_content(
                    key,
                    Some(item),
                    &mut Observations::unsampled(),
                );
                target.encoder().digest(&row) == content
            };
            let images = changes.iter().flat_map(|change| {
                [change.after().cloned(), change.before(self.opened.concealer()).flatten()]
            });
            images.flatten().find(gives_row).map_or(content, |item| self.digest(Some(&item)))
        });
        let carrier =
            if token.fraction().is_some() { self.window.unlogged } else { Carrier::Streams };
        let link = Link { carrier, token, before: None, after };
        Logged { key_digest: self.key_digest(key), link, is_row: true }
    }

    fn digest(&self, item: Option<&StoredItem>) -> i64 {
        item.map_or(ABSENT, |item| hash::number(item.to_dynamodb_json() + &self.window.shape))
    }

    fn key_digest(&self, key: &Key) -> String {
        hash::short(&(key.to_json() + &self.window.shape), 24)
    }
}
