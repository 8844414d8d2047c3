//! Unix timestamps, in units from days to nanoseconds.

use std::ops::Range;

use super::Number;
use crate::base::time::{Micros, ParsedTime, SECOND};

/// September 2001 to 2286. In this range, the number of digits identifies a timestamp's unit.
const UNMISTAKABLE: Range<Micros> = 1_000_000_000 * SECOND..10_000_000_000 * SECOND;

/// The unit of a Unix timestamp.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Unit {
    Days,
    Seconds,
    Milliseconds,
    Microseconds,
    Nanoseconds,
}

impl Unit {
    fn nanoseconds(self) -> i128 {
        match self {
            Self::Days => 86_400_000_000_000,
            Self::Seconds => 1_000_000_000,
            Self::Milliseconds => 1_000_000,
            Self::Microseconds => 1000,
            Self::Nanoseconds => 1,
        }
    }

    /// Guesses the unit. 11 digits of seconds reach the year 5138; 12 digits of milliseconds start in 1973.
    pub fn by_size(number: &Number) -> Self {
        match number.integer_digits() {
            0..=11 => Self::Seconds,
            12..=14 => Self::Milliseconds,
            15..=18 => Self::Microseconds,
            _ => Self::Nanoseconds,
        }
    }
}

/// Reads a Unix timestamp. A missing unit is guessed from the size, and the result is exact only if the guess is sure.
pub fn from_epoch(number: &Number, unit: Option<Unit>) -> Option<ParsedTime> {
    const SCALE: usize = 9;
    const PER_MICROSECOND: i128 = 1000 * 10_i128.pow(SCALE as u32);
    let nanoseconds = unit.unwrap_or_else(|| Unit::by_size(number)).nanoseconds();
    let scaled = number.scaled(SCALE)?.checked_mul(nanoseconds)?;
    let nearest = scaled.checked_add(scaled.signum() * PER_MICROSECOND / 2)? / PER_MICROSECOND;
    let micros = Micros::try_from(nearest).ok()?;
    let is_whole = number.fraction_digits() <= SCALE && scaled % PER_MICROSECOND == 0;
    Some(ParsedTime { micros, is_exact: is_whole && (unit.is_some() || is_unmistakable(micros)) })
}

/// Returns the number that `from_epoch` reads as this instant.
pub fn to_epoch(micros: Micros, unit: Unit) -> Option<Number> {
    Number::parse(&format!("{}E-9", i128::from(micros) * 1_000_000_000_000 / unit.nanoseconds()))
}

pub fn is_unmistakable(micros: Micros) -> bool {
    UNMISTAKABLE.contains(&micros)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::time::{from_iso, to_sql};

    #[test]
    fn one_instant_in_every_unit() {
        let expected = Some(1_700_000_000_250_000);
        for text in ["1700000000.25", "1.70000000025E9", "1700000000250", "1700000000250000"] {
            let reading = from_epoch(&Number::parse(text).unwrap(), None);
            assert_eq!(reading.map(|at| at.micros), expected, "{text}");
        }
        for text in
            ["2023-11-14T22:13:20.25Z", "2023-11-15T00:13:20.25+02:00", "2023-11-14 22:13:20.250"]
        {
            assert_eq!(from_iso(text).map(|at| at.micros), expected, "{text}");
        }
        assert_eq!(to_sql(1_700_000_000_250_000).unwrap(), "2023-11-14 22:13:20.250000");
    }

    #[test]
    fn text_that_does_not_pin_its_instant_is_not_exact() {
        for text in ["2016-12-31T23:59:60Z", "20161231T235960", "2024-06-01T12:00:00[Europe/Paris]"]
        {
            assert!(!from_iso(text).unwrap().is_exact, "{text}");
        }
        for text in ["1960-12-31T23:59:59.6Z", "2024-06-01T12:00:00+02:00[Europe/Paris]"] {
            assert!(from_iso(text).unwrap().is_exact, "{text}");
        }
    }

    #[test]
    fn nanoseconds_are_not_exact() {
        assert!(!from_iso("2023-11-14T22:13:20.000000001Z").unwrap().is_exact);
        assert!(!from_epoch(&Number::parse("1700000000.0000001").unwrap(), None).unwrap().is_exact);
    }
}
