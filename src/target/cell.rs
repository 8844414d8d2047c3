//! One value in one column.
//!
//! Cells travel as text, so that no driver rounds them: numbers in canonical form, binaries in
//! lower-case hex, booleans as `true` or `false`, instants as `time::to_sql` writes them.

use std::convert::identity;

use super::compression::MOST_BYTES;
use super::{ColumnType, Field, Rules, nul};
use crate::base::time::{self, DAY, ParsedTime};
use crate::item::epoch::Unit;
use crate::item::{Number, Text, Value, epoch, from_plain_json};

pub type Cell = Option<Text>;
pub type Row = Vec<Cell>;

/// Estimates the row's size in memory.
pub fn row_bytes(row: &[Cell]) -> usize {
    size_of_val(row) + row.iter().flatten().map(Text::len).sum::<usize>()
}

pub fn flag(value: bool) -> Cell {
    Some(Text::const_new(if value { "true" } else { "false" }))
}

pub fn is_set(flag: &Cell) -> bool {
    flag.as_deref() == Some("true")
}

/// Converts `value` to the nearest cell that the field's column can hold, and returns whether the cell is exact.
pub fn closest(value: &Value, field: &Field, rules: &Rules) -> (Cell, bool) {
    let Field { kind, encoding, .. } = *field;
    if !encoding.is_layered() || *value == Value::Null {
        return closest_to_decoded(value, field, rules);
    }
    let Some((decoded, is_whole)) = encoding.decode(value, kind) else {
        // Some writers leave small values unencoded.
        let is_of_type = ColumnType::of(value) == Some(kind) || matches!(value, Value::N(_));
        let is_bare = kind.is_time() || (is_of_type && !encoding.starts_from(value));
        return (closest_to_decoded(value, field, rules).0.filter(|_| is_bare), false);
    };
    // Decoded text can still grow: exponents are written out, and control characters are escaped in the request.
    let escaped = |text: &Text| text.len() + 5 * text.bytes().filter(|byte| *byte < 0x20).count();
    match closest_to_decoded(&decoded, field, rules) {
        (Some(text), _) if escaped(&text) > 2 * MOST_BYTES => (None, false),
        (cell, is_exact) => (cell, is_exact && is_whole),
    }
}

fn closest_to_decoded(value: &Value, field: &Field, rules: &Rules) -> (Cell, bool) {
    let kind = field.kind;
    let near = |number: &Number, nearest: Option<Number>| {
        (nearest.as_ref().map(|nearest| nearest.as_str().into()), nearest.as_ref() == Some(number))
    };
    match (kind, value) {
        (_, Value::Null) => (None, true),
        (ColumnType::Text | ColumnType::Json, _) if !rules.holds_nul && nul::is_in(value) => {
            (closest_to_decoded(&nul::replaced(value), field, rules).0, false)
        }
        (ColumnType::NUMBER, Value::N(number)) if rules.holds_any_number => {
            (Some(number.as_str().into()), true)
        }
        (ColumnType::Text, _) => (Some(value.to_text()), matches!(value, Value::S(_))),
        (ColumnType::Boolean, Value::Bool(value)) => (flag(*value), true),
        (ColumnType::Binary, Value::B(bytes)) => (Some(hex::encode(bytes).into()), true),
        (ColumnType::Decimal { precision, scale }, Value::N(number)) => {
            near(number, number.rounded(precision.into(), scale.into()))
        }
        (ColumnType::Integer, Value::N(number)) => {
            let fits = |whole: &Number| whole.as_str().parse::<i64>().is_ok();
            near(number, number.rounded(19, 0).filter(fits))
        }
        (ColumnType::Float, Value::N(number)) => near(number, number.nearest_double()),
        (ColumnType::Json, _) => {
            let is_exact =
                ColumnType::of(value) == Some(ColumnType::Json) && json_keeps(value, rules);
            (Some(value.to_plain_json().into()), is_exact)
        }
        (ColumnType::Timestamp | ColumnType::Date, _) => {
            let instant = as_instant(value, field.encoding.unit);
            let (cell, is_exact) = match instant.filter(|at| rules.times.contains(&at.micros)) {
                Some(ParsedTime { micros, is_exact }) if kind == ColumnType::Date => {
                    (as_date(micros), is_exact && micros % DAY == 0)
                }
                Some(ParsedTime { micros, is_exact }) => (time::to_sql(micros), is_exact),
                None => (None, false),
            };
            let is_exact = is_exact && cell.is_some();
            (cell, is_exact)
        }
        _ => (None, false),
    }
}

pub fn json_keeps(value: &Value, rules: &Rules) -> bool {
    !value.any_number(&|number| !(rules.json_keeps)(number))
        && (rules.holds_nul || !nul::is_in(value))
}

fn as_instant(value: &Value, unit: Option<Unit>) -> Option<ParsedTime> {
    match value {
        Value::S(text) => time::from_iso(text),
        Value::N(number) => epoch::from_epoch(number, unit),
        _ => None,
    }
}

fn as_date(micros: time::Micros) -> Cell {
    Some(time::to_sql(micros)?.split(' ').next()?.into())
}

/// Rewrites what a warehouse printed, such as `1.500000000`, as `closest` would have written it. Text that does not
/// parse as the type is left alone, so that it shows as a difference.
pub fn normalise(text: Text, kind: ColumnType, rules: &Rules) -> Text {
    let number = |number: Number| Text::new(number.as_str());
    let normal = match kind {
        ColumnType::Text | ColumnType::Token | ColumnType::Digest => None,
        ColumnType::Integer | ColumnType::Decimal { .. } => Number::parse(&text).map(number),
        ColumnType::Float => {
            Number::parse(&text).and_then(|number| number.nearest_double()).map(number)
        }
        ColumnType::Boolean => flag(text == "1" || text.eq_ignore_ascii_case("true")),
        ColumnType::Binary => Some(text.to_ascii_lowercase()),
        ColumnType::Json => {
            // The warehouse stores a number that its JSON cannot keep as a double, and may print extra digits.
            let shortest = |number: Number| match (rules.json_keeps)(&number) {
                true => number,
                false => number.nearest_double().unwrap_or(number),
            };
            from_plain_json(&text, &shortest).map(|value| value.to_plain_json().into())
        }
        ColumnType::Date => time::from_iso(&text).and_then(|instant| as_date(instant.micros)),
        ColumnType::Timestamp => time::from_iso(&text).and_then(|at| time::to_sql(at.micros)),
    };
    normal.unwrap_or(text)
}

/// Converts a cell back to a value. Instants come back as ISO text.
pub fn cell_to_value(cell: &Cell, kind: ColumnType) -> Value {
    let Some(text) = cell else { return Value::Null };
    let value = match kind {
        ColumnType::Text | ColumnType::Token | ColumnType::Digest | ColumnType::Date => None,
        ColumnType::Integer | ColumnType::Decimal { .. } | ColumnType::Float => {
            Number::parse(text).map(Value::N)
        }
        ColumnType::Boolean => Some(Value::Bool(text == "true")),
        ColumnType::Binary => hex::decode(text).ok().map(Value::B),
        ColumnType::Json => from_plain_json(text, &identity),
        ColumnType::Timestamp => {
            time::from_iso(text).map(|instant| Value::S(time::to_iso(instant.micros).into()))
        }
    };
    value.unwrap_or_else(|| Value::S(text.clone()))
}
