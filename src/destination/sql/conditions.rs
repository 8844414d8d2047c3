//! A test of a view's `where` as SQL.

use super::syntax::Syntax;
use crate::item::Value;
use crate::target::{ColumnType, Field, Test, closest};

/// Returns the condition that this column of `t` passes. The test's values must be of the column's type.
pub fn passes(syntax: &dyn Syntax, field: &Field, test: &Test) -> String {
    let (column, is_text) = (syntax.column("t", field), field.kind == ColumnType::Text);
    let constant = |value: &Value| {
        let (cell, _) = closest(value, &Field::new(0, "", field.kind), &syntax.rules());
        let literal = syntax.literal(&cell.unwrap_or_default());
        match (field.kind, value) {
            (ColumnType::Text, _) => literal,
            (_, Value::Bool(flag)) => syntax.boolean(*flag).to_owned(),
            (kind, _) if kind.is_time() => syntax.parse(&literal, kind),
            (kind, _) => syntax.cast(&literal, kind),
        }
    };
    match test {
        // NOT would leave a NULL undecided, and a missing attribute passes `not`.
        Test::Not(test) => {
            format!("CASE WHEN {} THEN 1 ELSE 0 END = 0", passes(syntax, field, test))
        }
        Test::Exists(true) => format!("{column} IS NOT NULL"),
        Test::Exists(false) => format!("{column} IS NULL"),
        Test::Prefix(prefix) => syntax.starts_with(&column, prefix),
        Test::Contains(parts) => {
            let has =
                |part: &String| format!("{} > 0", syntax.position(&column, &syntax.literal(part)));
            any(&parts.iter().map(has).collect::<Vec<_>>())
        }
        Test::OneOf(values) => {
            let equals = |value| match is_text {
                true => syntax.same_text(&column, &constant(value)),
                false => format!("{column} = {}", constant(value)),
            };
            any(&values.iter().map(equals).collect::<Vec<_>>())
        }
        Test::Range { at_least, below } => {
            let column = if is_text { syntax.by_code_point(&column) } else { column };
            let bounds = [(">=", at_least), ("<", below)].into_iter();
            let bounds = bounds.filter_map(|(sign, bound)| {
                Some(format!("{column} {sign} {}", constant(bound.as_ref()?)))
            });
            bounds.collect::<Vec<_>>().join(" AND ")
        }
    }
}

/// Joins the conditions as a balanced tree, since parsers limit how deep an expression may be.
fn any(conditions: &[String]) -> String {
    match conditions {
        [] => "1 = 0".to_owned(),
        [only] => only.clone(),
        _ => {
            let (first, second) = conditions.split_at(conditions.len() / 2);
            format!("({} OR {})", any(first), any(second))
        }
    }
}
