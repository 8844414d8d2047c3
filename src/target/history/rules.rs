//! The rules that turn an item's records into its versions. The result does not depend on the order in which the
//! records arrived, or on how often.

use super::settled::ROUND;
use super::terms::Function::{Greatest, Least, Next, Place, Previous};
use super::terms::{Step, Term, Window, column};
use super::{ABSENT, Fields, NO_STREAM, REPAIR, SURELY_UNREAD, seen_at};
use crate::base::time::{Micros, SECOND};
use crate::change::OrderToken;
use crate::target::{ColumnType, Field, Target, slot};

pub const VALID_FROM: &str = "_skippr_valid_from";
pub const VALID_TO: &str = "_skippr_valid_to";
/// The column that numbers a key's versions from 1, and so orders those that begin at the same time.
pub const VERSION: &str = "_skippr_version";
/// The columns that a version has beside those of its row.
pub const VERSION_COLUMNS: [(&str, ColumnType); 3] = [
    (VALID_FROM, ColumnType::Timestamp),
    (VALID_TO, ColumnType::Timestamp),
    (VERSION, ColumnType::Integer),
];
/// The column with the greatest token of the key.
pub const NEWEST: &str = "_skippr_newest_token";
const SEQUENCE: &str = "_skippr_sequence";

/// Each step works on what the one before it keeps.
#[derive(Clone, Copy)]
pub struct VersionRules<'a> {
    pub target: &'a Target,
    pub own: Fields<'a>,
}

impl<'a> VersionRules<'a> {
    /// Returns `None` if the target has no history.
    pub fn of(target: &'a Target) -> Option<Self> {
        Some(Self { target, own: target.history()? })
    }

    /// Returns every step from the stored records to the numbered versions.
    pub fn all(&self, has_rounds: bool) -> Vec<Step> {
        vec![
            self.records(has_rounds),
            self.without_early_copies(),
            self.changes(),
            self.versions(),
            self.numbers(),
        ]
    }

    /// Keeps one copy of each record: the first that was loaded, or with `has_rounds` the last that was settled. Within
    /// a stream the sequence number gives the order, and a clock that steps back is taken to have stood still.
    pub fn records(&self, has_rounds: bool) -> Step {
        const BEFORE: &str = "_skippr_token_before";
        let token = || self.at(slot::TOKEN);
        let sequence = || Term::Sequence(token().into());
        let mut order =
            vec![Term::NoSequence.when(self.is_unstreamed()).or_else(sequence()), token()];
        order.extend(has_rounds.then(|| column(ROUND).or_else(Term::Number(0))));
        order.push(self.at(slot::LOADED_AT));
        let window =
            || Window { among: vec![self.stream()], order: order.clone(), is_reversed: false };
        Step {
            adds: vec![
                (SEQUENCE, sequence()),
                (VALID_FROM, Greatest(self.at(slot::CHANGED_AT)).over(window())),
                (BEFORE, Previous(token()).over(window())),
                (NEWEST, Greatest(token()).over(Window::default())),
            ],
            keeps: Some(column(BEFORE).missing() | !column(BEFORE).equals(token())),
        }
    }

    /// A snapshot is stamped earlier than it is read, so its record may show a change that follows the stamp. This drops
    /// the record if a later one has the same digest and was seen before the read. It drops it too if any later record
    /// is from before the read began, since a migration changes digests.
    pub fn without_early_copies(&self) -> Step {
        const ALIKE: &str = "_skippr_first_seen";
        const ANY: &str = "_skippr_next_seen";
        let seen_at = || column(&self.own.seen_at.name);
        let first_seen =
            |among| Least(seen_at()).over(Window { among, is_reversed: true, ..self.in_order() });
        // A record with an exact time was seen before this, so the second rule never drops it.
        let began = || Term::PlusSeconds(self.at(slot::CHANGED_AT).into(), SURELY_UNREAD / SECOND);
        let is_own_state = column(ALIKE).equals(seen_at())
            & (!column(ANY).below(began()) | seen_at().below(began()));
        Step {
            adds: vec![(ALIKE, first_seen(vec![self.digest()])), (ANY, first_seen(Vec::new()))],
            keeps: Some(!self.is_unstreamed() | is_own_state),
        }
    }

    /// Keeps the records that change something.
    pub fn changes(&self) -> Step {
        const DIGEST: &str = "_skippr_digest_before";
        const TOKEN: &str = "_skippr_previous_token";
        let mut adds = vec![(DIGEST, Previous(self.digest()).over(self.in_order()))];
        let mut is_new = self.stream().is(REPAIR)
            | column(DIGEST).missing()
            | !column(DIGEST).equals(self.digest());
        if self.target.state.policy.every_write {
            // A record that arrived both with and without its stream's label is stored twice, under one token.
            adds.push((TOKEN, Previous(self.at(slot::TOKEN)).over(self.in_order())));
            is_new = is_new | (!self.is_unstreamed() & !column(TOKEN).equals(self.at(slot::TOKEN)));
        }
        Step { adds, keeps: Some(is_new) }
    }

    /// Keeps the changes that are versions, each with its `VALID_TO`.
    pub fn versions(&self) -> Step {
        let mut end = Next(column(VALID_FROM)).over(self.in_order());
        // Every item that the last snapshot found has a record at the floor or later, so any other item ends there.
        if let Some(floor) = self.target.state.floor {
            let is_unfound = column(NEWEST).below(Term::Token(floor));
            end = end.or_else(Term::Time(floor.time()).when(is_unfound));
        }
        Step { adds: vec![(VALID_TO, end)], keeps: Some(self.is_put()) }
    }

    pub fn numbers(&self) -> Step {
        Step { adds: vec![(VERSION, Place.over(self.in_order()))], keeps: None }
    }

    /// Keeps the newest record of each item that a snapshot with this stamp did not find.
    pub fn swept(&self, floor: OrderToken) -> Step {
        const NEWNESS: &str = "_skippr_newness";
        // Of a put and a delete with one token, the delete counts.
        let order = vec![self.at(slot::TOKEN), self.at(slot::DELETED)];
        let newness = Place.over(Window { order, is_reversed: true, ..Window::default() });
        let is_swept =
            column(NEWNESS).is(1) & self.at(slot::TOKEN).below(Term::Token(floor)) & self.is_put();
        Step { adds: vec![(NEWNESS, newness)], keeps: Some(is_swept) }
    }

    /// Returns the values of the delete that a sweep appends for such a record. A put that arrived late, below the
    /// former floor, gets its delete at that floor, where `versions` already ends it.
    pub fn end(&self, floor: OrderToken, read_by: Micros) -> [(&'a Field, Term); 7] {
        let field = |slot| self.target.field(slot);
        let end = |value: &dyn Fn(OrderToken, Micros) -> Term| {
            let at_former = self.target.state.floor.map(|former| {
                value(former, former.read_time().unwrap_or_default())
                    .when(self.at(slot::TOKEN).below(Term::Token(former)))
            });
            at_former.into_iter().fold(value(floor, read_by), |end, first| first.or_else(end))
        };
        [
            (field(slot::TOKEN), end(&|stamp, _| Term::Token(stamp))),
            (field(slot::CHANGED_AT), end(&|stamp, _| Term::Time(stamp.time()))),
            (field(slot::DELETED), Term::Flag(true)),
            (field(slot::EXPIRED), Term::Flag(false)),
            (self.own.stream, Term::Number(NO_STREAM)),
            (self.own.seen_at, end(&|_, read_by| Term::Time(seen_at(read_by)))),
            (self.own.digest, Term::Number(ABSENT)),
        ]
    }

    pub fn is_put(&self) -> Term {
        self.at(slot::DELETED).equals(Term::Flag(false))
    }

    pub(super) fn in_order(&self) -> Window {
        let ties = [self.at(slot::DELETED), self.stream(), self.at(slot::TOKEN)];
        let order = [column(VALID_FROM), column(SEQUENCE)].into_iter().chain(ties).collect();
        Window { order, ..Window::default() }
    }

    pub(super) fn is_unstreamed(&self) -> Term {
        self.stream().is(NO_STREAM)
    }

    pub(super) fn at(&self, slot: usize) -> Term {
        column(&self.target.field(slot).name)
    }

    fn stream(&self) -> Term {
        column(&self.own.stream.name)
    }

    fn digest(&self) -> Term {
        column(&self.own.digest.name)
    }
}
