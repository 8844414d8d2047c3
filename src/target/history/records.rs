//! Applies the history's rules in memory, for a destination that has no SQL. It works on whole columns at a time.

use std::cmp::Ordering;

use compact_str::ToCompactString;
use foldhash::HashMap;

use super::terms::{Function, Step, Term, Window};
use crate::base::time::{self, SECOND};
use crate::change::TIME_DIGITS;
use crate::item::Text;
use crate::target::{ColumnType, Field, Row, Target, flag, slot};

/// A flag and a time are numbers too.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Datum {
    Null,
    Number(i64),
    Text(Text),
}

/// The records that the steps so far have kept. They must be all the records of their keys.
pub struct Records {
    /// The place of each among the rows that were given.
    places: Vec<usize>,
    /// A number for the key of each.
    keys: Vec<usize>,
    columns: HashMap<String, Vec<Datum>>,
}

impl Records {
    pub fn new(target: &Target, rows: &[Row]) -> Self {
        let mut numbers = HashMap::default();
        let key = |row| {
            let (row, next): (&Row, _) = (row, numbers.len());
            *numbers
                .entry(Vec::from_iter(target.identity().map(|field| &row[field.slot])))
                .or_insert(next)
        };
        let own =
            target.history().into_iter().flat_map(|own| [own.stream, own.seen_at, own.digest]);
        let column = |field: &Field| {
            (
                field.name.clone(),
                rows.iter().map(|row| Datum::of(row[field.slot].as_deref(), field.kind)).collect(),
            )
        };
        let columns = target.fields()[..=slot::DELETED].iter().chain(own).map(column).collect();
        Self { places: (0..rows.len()).collect(), keys: rows.iter().map(key).collect(), columns }
    }

    pub fn apply(&mut self, steps: impl IntoIterator<Item = Step>) {
        for Step { adds, keeps } in steps {
            let added: Vec<_> =
                adds.iter().map(|(name, term)| ((*name).to_owned(), self.values(term))).collect();
            self.columns.extend(added);
            keeps.iter().for_each(|keeps| self.keep(keeps));
        }
    }

    pub fn keep(&mut self, condition: &Term) {
        fn retain<T>(values: &mut Vec<T>, stays: &[Datum]) {
            let mut stays = stays.iter();
            values.retain(|_| stays.next().and_then(Datum::truth) == Some(true));
        }
        let stays = self.values(condition);
        [&mut self.places, &mut self.keys].into_iter().for_each(|values| retain(values, &stays));
        self.columns.values_mut().for_each(|values| retain(values, &stays));
    }

    /// Returns the term's value for each record, as a cell of this type.
    pub fn cells(&self, term: &Term, kind: ColumnType) -> Row {
        let cell = |datum| match (datum, kind) {
            (Datum::Null, _) => None,
            (Datum::Text(text), _) => Some(text),
            (Datum::Number(micros), ColumnType::Timestamp) => time::to_sql(micros),
            (Datum::Number(number), ColumnType::Boolean) => flag(number != 0),
            (Datum::Number(number), _) => Some(number.to_compact_string()),
        };
        self.values(term).into_iter().map(cell).collect()
    }

    pub fn into_places(self) -> Vec<usize> {
        self.places
    }

    fn values(&self, term: &Term) -> Vec<Datum> {
        let constant = |datum| vec![datum; self.places.len()];
        let map = |term, change: &dyn Fn(Datum) -> Datum| {
            self.values(term).into_iter().map(change).collect()
        };
        let zip = |a, b, join: fn(Datum, Datum) -> Datum| {
            self.values(a).into_iter().zip(self.values(b)).map(|(a, b)| join(a, b)).collect()
        };
        match term {
            Term::Column(name) => {
                self.columns.get(name).cloned().unwrap_or_else(|| constant(Datum::Null))
            }
            Term::Number(number) | Term::Time(number) => constant(Datum::Number(*number)),
            Term::Flag(flag) => constant(Some(*flag).into()),
            Term::Token(token) => constant(Datum::Text(token.to_text())),
            Term::NoSequence => constant(Datum::Text(Text::default())),
            Term::Sequence(token) => map(token, &|token| match token {
                Datum::Text(text) => {
                    Datum::Text(text.get(TIME_DIGITS..).unwrap_or_default().into())
                }
                _ => Datum::Null,
            }),
            Term::Plus(term, number) => map(term, &|datum| datum.plus(*number)),
            Term::PlusSeconds(time, seconds) => map(time, &|datum| datum.plus(seconds * SECOND)),
            Term::Equals(a, b) => zip(a, b, |a, b| a.compared(&b).map(Ordering::is_eq).into()),
            Term::IsBelow(a, b) => zip(a, b, |a, b| a.compared(&b).map(Ordering::is_lt).into()),
            Term::IsNull(term) => map(term, &|datum| Some(datum == Datum::Null).into()),
            Term::Not(term) => map(term, &|datum| datum.truth().map(|truth| !truth).into()),
            Term::And(a, b) => zip(a, b, |a, b| decided_by(false, a.truth(), b.truth())),
            Term::Or(a, b) => zip(a, b, |a, b| decided_by(true, a.truth(), b.truth())),
            Term::When(value, condition) => {
                zip(
                    value,
                    condition,
                    |value, holds| if holds.truth() == Some(true) { value } else { Datum::Null },
                )
            }
            Term::OrElse(a, b) => zip(a, b, |a, b| if a == Datum::Null { b } else { a }),
            Term::Over(function, window) => self.over(function, window),
        }
    }

    fn over(&self, function: &Function, window: &Window) -> Vec<Datum> {
        let [among, order] = [&window.among, &window.order]
            .map(|terms| Vec::from_iter(terms.iter().map(|term| self.values(term))));
        let by = |columns: &[Vec<Datum>], a: usize, b: usize| {
            columns.iter().map(|values| &values[a]).cmp(columns.iter().map(|values| &values[b]))
        };
        let by_window =
            |a: usize, b: usize| self.keys[a].cmp(&self.keys[b]).then_with(|| by(&among, a, b));
        let mut sorted: Vec<_> = (0..self.places.len()).collect();
        sorted.sort_by(|a, b| {
            by_window(*a, *b).then_with(|| {
                if window.is_reversed { by(&order, *b, *a) } else { by(&order, *a, *b) }
            })
        });
        let values = match function {
            Function::Least(term)
            | Function::Greatest(term)
            | Function::Sum(term)
            | Function::Previous(term)
            | Function::Next(term) => self.values(term),
            Function::Place => Vec::new(),
        };
        let mut results = vec![Datum::Null; sorted.len()];
        for records in sorted.chunk_by(|a, b| by_window(*a, *b).is_eq()) {
            let value = |place: Option<usize>| {
                place
                    .and_then(|place| records.get(place))
                    .map_or(Datum::Null, |record| values[*record].clone())
            };
            let mut so_far = Datum::Null;
            for (place, record) in records.iter().enumerate() {
                so_far = match function {
                    Function::Place => Datum::Number(place as i64 + 1),
                    Function::Previous(_) => value(place.checked_sub(1)),
                    Function::Next(_) => value(Some(place + 1)),
                    _ => so_far.gathered(function, value(Some(place))),
                };
                results[*record] = so_far.clone();
            }
            if order.is_empty()
                && matches!(function, Function::Least(_) | Function::Greatest(_) | Function::Sum(_))
            {
                records.iter().for_each(|record| results[*record] = so_far.clone());
            }
        }
        results
    }
}

/// Returns `value` if either is that, NULL if either is unknown, and else the opposite.
fn decided_by(value: bool, a: Option<bool>, b: Option<bool>) -> Datum {
    if a == Some(value) || b == Some(value) { Some(value) } else { a.and(b) }.into()
}

impl Datum {
    fn of(cell: Option<&str>, kind: ColumnType) -> Self {
        let number = match (cell, kind) {
            (Some(text), ColumnType::Timestamp) => {
                time::from_iso(text).map(|instant| instant.micros)
            }
            (Some(text), ColumnType::Integer) => text.parse().ok(),
            (Some(text), ColumnType::Boolean) => Some(i64::from(text == "true")),
            (Some(text), _) => return Self::Text(text.into()),
            (None, _) => None,
        };
        number.map_or(Self::Null, Self::Number)
    }

    fn truth(&self) -> Option<bool> {
        if let Self::Number(number) = self { Some(*number != 0) } else { None }
    }

    fn compared(&self, other: &Self) -> Option<Ordering> {
        (*self != Self::Null && *other != Self::Null).then(|| self.cmp(other))
    }

    fn plus(self, more: i64) -> Self {
        if let Self::Number(number) = self {
            Self::Number(number.saturating_add(more))
        } else {
            Self::Null
        }
    }

    /// Takes the next value into a least, a greatest or a sum. NULL counts for nothing.
    fn gathered(self, function: &Function, next: Self) -> Self {
        match (self, next, function) {
            (Self::Null, known, _) | (known, Self::Null, _) => known,
            (sum, Self::Number(more), Function::Sum(_)) => sum.plus(more),
            (a, b, Function::Least(_)) => a.min(b),
            (a, b, _) => a.max(b),
        }
    }
}

impl From<Option<bool>> for Datum {
    fn from(truth: Option<bool>) -> Self {
        truth.map_or(Self::Null, |truth| Self::Number(truth.into()))
    }
}
