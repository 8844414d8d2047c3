//! Spells the history's rules in SQL. Each relation selects from the previous one, aliased as `t`.

use crate::change::{SEQUENCE_DIGITS, TIME_DIGITS};
use crate::destination::sql::syntax::{Syntax, list};
use crate::target::history::terms::{Function, Step, Term, Window, column};
use crate::target::{ColumnType, Field, Target};

#[derive(Clone)]
pub struct Spelling<'a> {
    syntax: &'a dyn Syntax,
    /// The columns by which every window is partitioned.
    partition: String,
}

impl<'a> Spelling<'a> {
    pub fn new(syntax: &'a dyn Syntax, target: &Target) -> Self {
        Self {
            syntax,
            partition: list(partition(syntax, target), |field| syntax.column("t", field)),
        }
    }

    pub fn steps(&self, from: String, steps: impl IntoIterator<Item = Step>) -> String {
        steps.into_iter().fold(from, |from, Step { adds, keeps }| {
            let added = self.adding(&from, &adds);
            match keeps {
                Some(keeps) => {
                    format!("(SELECT t.* FROM {added} AS t WHERE {})", self.term(&keeps))
                }
                None => added,
            }
        })
    }

    /// Spells `Settling::marking`.
    pub fn marking(&self, mut from: String, steps: Vec<(Step, Option<&'static str>)>) -> String {
        let (mut apart, mut was_kept) = (self.clone(), None::<Term>);
        for (Step { adds, keeps }, flag) in steps {
            from = apart.adding(&from, &adds);
            let Some((keeps, flag)) = keeps.zip(flag) else { continue };
            let is_kept = was_kept.into_iter().fold(keeps, |keeps, before| before & keeps);
            let value = Term::Number(1).when(is_kept).or_else(Term::Number(0));
            from = self.adding(&from, &[(flag, value)]);
            apart.partition = format!("{}, {}", self.partition, self.term(&column(flag)));
            was_kept = Some(column(flag).is(1));
        }
        from
    }

    pub fn term(&self, term: &Term) -> String {
        spell(self.syntax, term, &mut |leaf| match leaf {
            Leaf::Column(name) => format!("t.{}", self.syntax.quote(name)),
            Leaf::Over(function, window) => self.over(function, window),
        })
    }

    fn over(&self, function: &Function, window: &Window) -> String {
        let among = window.among.iter().map(|term| format!(", {}", self.term(term)));
        let mut over = format!("PARTITION BY {}{}", self.partition, among.collect::<String>());
        let mut frame = "";
        if !window.order.is_empty() {
            let direction = if window.is_reversed { " DESC" } else { "" };
            over +=
                &format!(" ORDER BY {}", list(&window.order, |term| self.term(term) + direction));
            frame = " ROWS BETWEEN UNBOUNDED PRECEDING AND CURRENT ROW";
        }
        let aggregate =
            |name: &str, term| format!("{name}({}) OVER ({over}{frame})", self.term(term));
        match function {
            Function::Least(term) => aggregate("MIN", term),
            Function::Greatest(term) => aggregate("MAX", term),
            Function::Sum(term) => aggregate("SUM", term),
            Function::Previous(term) => self.syntax.previous(&self.term(term), &over),
            Function::Next(term) => self.syntax.next(&self.term(term), &over),
            Function::Place => {
                self.syntax.cast(&format!("ROW_NUMBER() OVER ({over})"), ColumnType::Integer)
            }
        }
    }

    fn adding(&self, from: &str, adds: &[(&str, Term)]) -> String {
        let adds = list(adds, |(name, term)| {
            format!("{} AS {}", self.term(term), self.syntax.quote(name))
        });
        format!("(SELECT t.*, {adds} FROM {from} AS t)")
    }
}

/// Returns the fields by which records are grouped. The key's own columns are among them, so that a query's filter on
/// those precedes any sort.
pub fn partition<'a>(syntax: &dyn Syntax, target: &'a Target) -> Vec<&'a Field> {
    let is_wanted = |field: &&Field| {
        target.identity().any(|identity| identity == *field)
            || (syntax.can_sort(field.kind) && field.kind != ColumnType::Float)
    };
    target.key_fields().iter().filter(is_wanted).collect()
}

/// The terms whose spelling depends on how the records are laid out.
pub enum Leaf<'a> {
    Column(&'a str),
    Over(&'a Function, &'a Window),
}

pub fn spell(syntax: &dyn Syntax, term: &Term, leaf: &mut dyn FnMut(Leaf) -> String) -> String {
    let mut part = |term: &Term| spell(syntax, term, leaf);
    match term {
        Term::Column(name) => leaf(Leaf::Column(name)),
        Term::Over(function, window) => leaf(Leaf::Over(function, window)),
        Term::Number(number) => number.to_string(),
        Term::Flag(flag) => syntax.boolean(*flag).to_owned(),
        Term::Token(token) => syntax.token(*token),
        Term::Time(time) => syntax.instant(*time),
        Term::NoSequence => "''".to_owned(),
        Term::Sequence(token) => {
            let (start, digits) = ((TIME_DIGITS + 1).to_string(), SEQUENCE_DIGITS.to_string());
            let text = syntax.to_text(&part(token), ColumnType::Token);
            syntax.substring(&text, &start, Some(&digits))
        }
        Term::Plus(term, number) => format!("({} + {number})", part(term)),
        Term::PlusSeconds(time, seconds) => syntax.plus_seconds(&part(time), *seconds),
        Term::Equals(a, b) => format!("{} = {}", part(a), part(b)),
        Term::IsBelow(a, b) => format!("{} < {}", part(a), part(b)),
        Term::IsNull(term) => format!("{} IS NULL", part(term)),
        Term::Not(term) => format!("NOT ({})", part(term)),
        Term::And(a, b) => format!("({} AND {})", part(a), part(b)),
        Term::Or(a, b) => format!("({} OR {})", part(a), part(b)),
        Term::When(value, condition) => {
            format!("CASE WHEN {} THEN {} END", part(condition), part(value))
        }
        Term::OrElse(a, b) => format!("COALESCE({}, {})", part(a), part(b)),
    }
}
