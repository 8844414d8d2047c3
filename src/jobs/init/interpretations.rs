//! Infers a column's type and encoding from an attribute's values, by converting them as a writer would.

use super::words;
use crate::base::time::{Micros, SECOND};
use crate::item::epoch::{self, Unit};
use crate::item::{Number, Value};
use crate::target::{ColumnType, Compression, Encoding, Field, Rules, closest};

/// September 2001 to 2100.
const LIKELY_TIMES: std::ops::Range<Micros> = 1_000_000_000 * SECOND..4_102_444_800 * SECOND;

#[derive(Clone, Debug)]
pub struct Interpretation {
    pub kind: ColumnType,
    pub encoding: Encoding,
    /// If set, why this interpretation is only a suggestion.
    pub doubt: Option<String>,
}

impl Interpretation {
    pub fn of(kind: ColumnType) -> Self {
        Self { kind, encoding: Encoding::default(), doubt: None }
    }

    pub fn of_ttl() -> Self {
        let seconds = Encoding { unit: Some(Unit::Seconds), ..Encoding::default() };
        Self::encoded(ColumnType::Timestamp, seconds)
    }

    fn encoded(kind: ColumnType, encoding: Encoding) -> Self {
        Self { encoding, ..Self::of(kind) }
    }

    fn sure_if(self, is_sure: bool, doubt: &str) -> Self {
        Self { doubt: (!is_sure).then(|| doubt.to_owned()), ..self }
    }

    fn misfits(&self, values: &[&Value]) -> usize {
        let field = Field { encoding: self.encoding, ..Field::new(0, "", self.kind) };
        values.iter().filter(|value| !closest(value, &field, &Rules::PLAIN).1).count()
    }
}

/// Returns the best interpretation, or `None` if the first value's type will do. `values` must hold no NULL.
pub fn interpretation(name: &str, values: &[&Value]) -> Option<Interpretation> {
    let share = |kind: &ColumnType| {
        values.iter().filter(|value| ColumnType::of(value) == Some(*kind)).count()
    };
    let kinds = [
        ColumnType::Boolean,
        ColumnType::Binary,
        ColumnType::Json,
        ColumnType::NUMBER,
        ColumnType::Text,
    ];
    let usual = kinds.into_iter().max_by_key(share).filter(|_| !values.is_empty())?;
    let candidates = match usual {
        ColumnType::Text => of_strings(name, values),
        ColumnType::NUMBER => of_numbers(name, values, false),
        ColumnType::Binary => of_compressed(values, false),
        _ => Vec::new(),
    };
    let tried = candidates.into_iter().map(|candidate| (candidate.misfits(values), candidate));
    let others = values.len() - share(&usual);
    let mixed = (others > 0).then(|| (others, Interpretation::of(usual)));
    // A few fractions among whole numbers are no mistake.
    let is_near = |(misfits, _): &(usize, Interpretation)| {
        misfits * 5 <= values.len() && (usual != ColumnType::NUMBER || *misfits <= others)
    };
    let (misfits, interpretation) =
        tried.filter(is_near).min_by_key(|(misfits, _)| *misfits).or(mixed)?;
    let doubt =
        (misfits > 0).then(|| format!("{misfits} of {} values would be rescued", values.len()));
    Some(Interpretation { doubt: interpretation.doubt.clone().or(doubt), ..interpretation })
}

fn of_strings(name: &str, values: &[&Value]) -> Vec<Interpretation> {
    let texts: Vec<_> = values
        .iter()
        .filter_map(|value| if let Value::S(text) = value { Some(text.as_str()) } else { None })
        .collect();
    let (text, mut interpretations) = (Encoding { text: true, ..Encoding::default() }, Vec::new());
    // "20240131" is ISO 8601 too, but more often a code.
    if texts.iter().any(|text| text.get(4..5) == Some("-")) {
        let has_time = texts.iter().any(|text| text.len() > "2024-01-31".len());
        let kind = if has_time { ColumnType::Timestamp } else { ColumnType::Date };
        interpretations.push(Interpretation::of(kind));
    }
    let is_spelt_out =
        texts.iter().any(|text| text.len() > 1) || (texts.contains(&"t") && texts.contains(&"f"));
    if is_spelt_out || words::is_flag(name) {
        interpretations.push(Interpretation::encoded(ColumnType::Boolean, text));
    }
    interpretations.extend(of_numbers(name, values, true));
    interpretations.push(Interpretation::encoded(ColumnType::Json, text));
    interpretations.extend(of_compressed(values, true));
    let base64 = Encoding { base64: true, ..Encoding::default() };
    interpretations.push(Interpretation::encoded(ColumnType::Json, base64));
    interpretations
}

fn of_numbers(name: &str, values: &[&Value], text: bool) -> Vec<Interpretation> {
    let written = values.iter().filter(|value| matches!(value, Value::S(_) | Value::N(_)));
    let written: Vec<_> = written.map(|value| value.to_text()).collect();
    let mut numbers: Vec<_> = written.iter().filter_map(|text| Number::parse(text)).collect();
    numbers.sort();
    let Some(middle) = numbers.get(numbers.len() / 2) else { return Vec::new() };
    let (encoding, mut interpretations) = (Encoding { text, ..Encoding::default() }, Vec::new());
    // With no unit, each value is read by its own size.
    let has_one_unit = numbers.iter().all(|number| {
        let own = epoch::from_epoch(number, None).filter(|at| LIKELY_TIMES.contains(&at.micros));
        own.is_none() || Unit::by_size(number) == Unit::by_size(middle)
    });
    let (is_identifier, unit) =
        (words::is_identifier(name), has_one_unit.then(|| Unit::by_size(middle)));
    let is_likely = |number| {
        epoch::from_epoch(number, unit).is_some_and(|at| LIKELY_TIMES.contains(&at.micros))
    };
    let time = Interpretation::encoded(ColumnType::Timestamp, Encoding { unit, ..encoding });
    if numbers.iter().all(is_likely) && !is_identifier && !words::is_money(name) {
        interpretations
            .push(time.sure_if(words::is_time(name), "has the size of a time, but not the name"));
    } else if words::is_time(name) && middle.integer_digits() >= 9 {
        interpretations
            .push(time.sure_if(false, "check the unit: not every value is a recent time"));
    }
    if words::is_flag(name) {
        let number = Encoding { number: true, ..encoding };
        interpretations.push(Interpretation::encoded(ColumnType::Boolean, number));
    }
    let places = || written.iter().map(|text| Some(text.split_once('.')?.1.len()));
    let decimals = places().flatten().max().unwrap_or(0);
    // A sample cannot show that no later value has more places, and rounding would make sums wrong.
    let kind = match decimals {
        _ if text && is_identifier => return interpretations,
        0 if is_identifier => ColumnType::Integer,
        10.. => ColumnType::Float,
        // Text such as "19.90" is written to a fixed scale.
        1..=9 if text && places().all(|places| places == Some(decimals)) => {
            ColumnType::Decimal { precision: 38, scale: decimals as u8 }
        }
        _ if text => ColumnType::NUMBER,
        _ => return interpretations,
    };
    let is_quantity =
        decimals > 0 || words::is_count(name) || words::is_money(name) || words::is_measure(name);
    let is_small = written.iter().all(|text| text.len() <= 3);
    let interpretation = Interpretation::encoded(kind, encoding);
    interpretations.push(
        interpretation.sure_if(!text || is_quantity || is_small, "digits, but they may be a code"),
    );
    interpretations
}

fn of_compressed(values: &[&Value], base64: bool) -> Vec<Interpretation> {
    let plain = Encoding { base64, ..Encoding::default() };
    let method = |value: &&Value| match (plain.decode(value, ColumnType::Binary), value) {
        (Some((Value::B(bytes), _)), _) => Compression::suggested_by(&bytes),
        (_, Value::B(bytes)) => Compression::suggested_by(bytes),
        _ => None,
    };
    let Some(method) = values.iter().find_map(method) else { return Vec::new() };
    let encoding = Encoding { compression: Some(method), ..plain };
    [ColumnType::Json, ColumnType::Text].map(|kind| Interpretation::encoded(kind, encoding)).into()
}

/// Returns the type for a field of a view. A view reads JSON as it is, so no encoding applies.
pub fn field_type(name: &str, values: &[&Value]) -> ColumnType {
    let Some(kind) = values.first().and_then(|value| ColumnType::of(value)) else {
        return ColumnType::Text;
    };
    match kind {
        _ if values.iter().any(|value| ColumnType::of(value) != Some(kind)) => ColumnType::Json,
        ColumnType::Binary => ColumnType::Text,
        ColumnType::NUMBER => {
            let numbers = of_numbers(name, values, false).into_iter();
            let mut plain = numbers.filter(|interpretation| {
                interpretation.encoding.is_none() && interpretation.misfits(values) == 0
            });
            plain.next().map_or(kind, |interpretation| interpretation.kind)
        }
        _ => kind,
    }
}
