//! Spells the history's rules with arrays, since a condition on the key passes a GROUP BY and no window function.
//!
//! A key becomes one row, and each column an array with a member for each record. All those arrays keep one order and
//! one length, so a record that a step leaves out is only marked, and later windows keep it apart.

use super::syntax::ClickHouse;
use crate::destination::sql::history::spelling::{Leaf, partition, spell};
use crate::destination::sql::{Syntax, list};
use crate::target::Target;
use crate::target::history::rules::VERSION_COLUMNS;
use crate::target::history::terms::{Function, Step, Term, Window, column};

struct Arrays<'a> {
    syntax: &'a ClickHouse,
    /// The column that is 1 for the records that every step so far has kept.
    kept: Option<String>,
}

pub fn by_key(syntax: &ClickHouse, table: &str, target: &Target, steps: Vec<Step>) -> String {
    let (key, fields) = (partition(syntax, target), target.history_fields());
    let others = fields.iter().filter(|field| !key.contains(field));
    let others: Vec<_> = others.map(|field| field.name.as_str()).collect();
    let key = list(key, |field| syntax.column("t", field));
    // groupArray would skip a bare NULL.
    let gathered = list(&others, |name| {
        format!(
            "tupleElement(groupArray(tuple(t.{})), 1) AS {}",
            syntax.quote(name),
            array(syntax, name)
        )
    });
    let mut from = format!("(SELECT {key}, {gathered} FROM {table} AS t GROUP BY {key})");
    let mut arrays = Arrays { syntax, kept: None };
    for (number, Step { adds, keeps }) in steps.into_iter().enumerate() {
        from = arrays.adding(&from, &adds);
        let Some(keeps) = keeps else { continue };
        let keeps = arrays.kept.iter().fold(keeps, |keeps, kept| column(kept).is(1) & keeps);
        let kept = format!("_skippr_kept_{number}");
        from =
            arrays.adding(&from, &[(&kept, Term::Number(1).when(keeps).or_else(Term::Number(0)))]);
        arrays.kept = Some(kept);
    }
    let kept = arrays.kept.unwrap_or_default();
    let shown: Vec<_> = others.into_iter().chain(VERSION_COLUMNS.map(|(name, _)| name)).collect();
    // The members get their columns' names only outside, since an alias hides a column of the same name.
    let members = list(shown.iter().enumerate(), |(place, name)| {
        format!("_skippr_member_{place} AS {}", syntax.quote(name))
    });
    let joined = list(shown.iter().enumerate(), |(place, name)| {
        format!("{} AS _skippr_member_{place}", array(syntax, name))
    });
    format!(
        "(SELECT {key}, {members} FROM {from} AS t ARRAY JOIN {joined}, {} AS _skippr_is_kept WHERE _skippr_is_kept = 1)",
        array(syntax, &kept)
    )
}

fn array(syntax: &ClickHouse, column: &str) -> String {
    syntax.quote(&format!("_skippr_all_{column}"))
}

impl Arrays<'_> {
    fn adding(&self, from: &str, adds: &[(&str, Term)]) -> String {
        let adds = list(adds, |(name, term)| {
            format!("{} AS {}", self.each(&[term], str::to_owned), array(self.syntax, name))
        });
        format!("(SELECT t.*, {adds} FROM {from} AS t)")
    }

    /// Returns an array with the terms' values, as `join` puts their list together. No lambda mentions an array, since
    /// ClickHouse would copy that for each member.
    fn each(&self, terms: &[&Term], join: impl Fn(&str) -> String) -> String {
        let mut inputs = Vec::new();
        let mut leaf = |leaf: Leaf| {
            let input = match leaf {
                Leaf::Column(name) => array(self.syntax, name),
                Leaf::Over(function, window) => self.over(function, window),
            };
            let place = inputs.iter().position(|known| *known == input).unwrap_or(inputs.len());
            inputs.extend((place == inputs.len()).then_some(input));
            format!("_skippr_{place}")
        };
        let body = join(&list(terms, |term| spell(self.syntax, term, &mut leaf)));
        match &inputs[..] {
            [only] if body == "_skippr_0" => only.clone(),
            _ => {
                let names = list(0..inputs.len(), |place| format!("_skippr_{place}"));
                format!("arrayMap(({names}) -> {body}, {})", inputs.join(", "))
            }
        }
    }

    /// Sorts the records, splits them into windows, works each window out, and restores the order.
    fn over(&self, function: &Function, window: &Window) -> String {
        // A running extreme takes one pass for each doubling of the distance that it has looked back.
        let extreme = |which: &str| match window.order.is_empty() {
            true => format!(
                "arrayWithConstant(length(_w), arrayReduce('{}', _w))",
                if which == "least" { "min" } else { "max" }
            ),
            false => format!(
                "arrayFold((_v, _d) -> arrayMap((_a, _b) -> {which}(_a, _b), _v, arrayConcat(arraySlice(_v, 1, _d), arraySlice(_v, 1, length(_v) - _d))), \
                 arrayMap(_p -> toInt64(intExp2(_p)), range(toUInt8(ceil(log2(length(_w)))))), _w)"
            ),
        };
        let (value, result) = match function {
            Function::Least(term) => (term, extreme("least")),
            Function::Greatest(term) => (term, extreme("greatest")),
            Function::Sum(term) if window.order.is_empty() => {
                (term, "arrayWithConstant(length(_w), arraySum(_w))".into())
            }
            Function::Sum(term) => (term, "arrayCumSum(_w)".into()),
            Function::Previous(term) => (term, "arrayPopBack(arrayPushFront(_w, NULL))".into()),
            Function::Next(term) => (term, "arrayPopFront(arrayPushBack(_w, NULL))".into()),
            Function::Place => (
                &Term::Number(0),
                "arrayMap(_p -> toNullable(toInt64(_p)), arrayEnumerate(_w))".into(),
            ),
        };
        let kept = self.kept.as_deref().map(column);
        let among: Vec<_> = kept.iter().chain(&window.among).collect();
        if among.is_empty() && window.order.is_empty() {
            return format!(
                "arrayMap(_w -> {result}, [{}])[1]",
                self.each(&[value], str::to_owned)
            );
        }
        let tuple = |terms: &[&Term]| self.each(terms, |terms| format!("tuple({terms})"));
        let terms: Vec<_> = among.iter().copied().chain(&window.order).chain([value]).collect();
        let records = tuple(&terms);
        let sort = if window.is_reversed { "arrayReverseSort" } else { "arraySort" };
        let sorted = format!("{sort}(arrayZip({records}, arrayEnumerate({records})))");
        let member = |place: usize| format!("tupleElement(_r.1, {place})");
        let groups =
            format!("arrayMap(_r -> tuple(0, {}), {sorted})", list(1..=among.len(), member));
        let values = format!("arrayMap(_r -> {}, {sorted})", member(terms.len()));
        let windows =
            format!("arraySplit((_a, _p) -> _p = 1, {values}, arrayEnumerateUniq({groups}))");
        format!(
            "arraySort((_a, _r) -> _r.2, arrayFlatten(arrayMap(_w -> {result}, {windows})), {sorted})"
        )
    }
}
