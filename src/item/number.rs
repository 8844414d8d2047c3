//! DynamoDB's numbers, exactly: 38 digits, from 1E-130 to just under 1E+126.

use std::cmp::Ordering;
use std::iter::repeat_n;

use super::Text;

/// A number as canonical text: no exponent, no `+`, no redundant zero. Equal numbers have equal text.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Number(Text);

const MAX_DIGITS: usize = 38;

impl Number {
    /// Returns `None` for anything that DynamoDB would refuse.
    pub fn parse(text: &str) -> Option<Self> {
        if is_short_and_canonical(text) {
            return Some(Self(text.into()));
        }
        let (negative, unsigned) = match text.strip_prefix('-') {
            Some(rest) => (true, rest),
            None => (false, text.strip_prefix('+').unwrap_or(text)),
        };
        let (mantissa, exponent) = match unsigned.split_once(['e', 'E']) {
            Some((mantissa, exponent)) => (mantissa, exponent.parse::<i32>().ok()?),
            None => (unsigned, 0),
        };
        let (integer, fraction) = split_at_point(mantissa);
        let mut digits = Text::new(integer);
        digits.push_str(fraction);
        if digits.is_empty() || !digits.bytes().all(|byte| byte.is_ascii_digit()) {
            return None;
        }
        let leading_zeros = digits.len() - digits.trim_start_matches('0').len();
        let significant = digits.trim_matches('0');
        if significant.is_empty() {
            return Some(Self("0".into()));
        }
        let point = integer.len() as i64 - leading_zeros as i64 + i64::from(exponent);
        let in_range = significant.len() <= MAX_DIGITS && (-129..=126).contains(&point);
        in_range.then(|| Self::from_digits(negative, significant, point))
    }

    /// Builds the number 0.`digits` × 10^`point`.
    fn from_digits(negative: bool, digits: &str, point: i64) -> Self {
        let mut text = Text::new(if negative { "-" } else { "" });
        let distance = point.unsigned_abs() as usize;
        if point <= 0 {
            text.push_str("0.");
            text.extend(repeat_n('0', distance));
            text.push_str(digits);
        } else if distance < digits.len() {
            let (integer, fraction) = digits.split_at(distance);
            text.extend([integer, ".", fraction]);
        } else {
            text.push_str(digits);
            text.extend(repeat_n('0', distance - digits.len()));
        }
        Self(text)
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Returns whether the number is negative, and its digits before and after the point.
    fn parts(&self) -> (bool, &str, &str) {
        let unsigned = self.0.strip_prefix('-');
        let (integer, fraction) = split_at_point(unsigned.unwrap_or(&self.0));
        (unsigned.is_some(), if integer == "0" { "" } else { integer }, fraction)
    }

    pub fn integer_digits(&self) -> usize {
        self.parts().1.len()
    }

    pub fn fraction_digits(&self) -> usize {
        self.parts().2.len()
    }

    pub fn significant_digits(&self) -> usize {
        self.0.trim_matches(['-', '0', '.']).bytes().filter(u8::is_ascii_digit).count()
    }

    /// Returns the canonical text, or a form with an exponent if that text has more digits than DynamoDB accepts.
    pub fn to_short_text(&self) -> String {
        let (negative, integer, fraction) = self.parts();
        if integer.len() + fraction.len() <= MAX_DIGITS {
            return self.0.to_string();
        }
        let digits = format!("{integer}{fraction}");
        let exponent =
            (digits.len() - digits.trim_end_matches('0').len()) as i64 - fraction.len() as i64;
        format!("{}{}E{exponent}", if negative { "-" } else { "" }, digits.trim_matches('0'))
    }

    /// Returns the number × 10^`scale`, rounded half away from zero.
    pub fn scaled(&self, scale: usize) -> Option<i128> {
        let (negative, integer, fraction) = self.parts();
        let mut digits = fraction.bytes().chain(std::iter::repeat(b'0'));
        let kept =
            integer.bytes().chain(digits.by_ref().take(scale)).try_fold(0_i128, |sum, digit| {
                sum.checked_mul(10)?.checked_add(i128::from(digit - b'0'))
            })?;
        let rounded = kept.checked_add(i128::from(digits.next() >= Some(b'5')))?;
        Some(if negative { -rounded } else { rounded })
    }

    /// Returns the nearest DECIMAL(`precision`, `scale`), or `None` on overflow.
    pub fn rounded(&self, precision: usize, scale: usize) -> Option<Self> {
        let nearest = if self.fraction_digits() <= scale {
            self.clone()
        } else {
            Self::parse(&format!("{}E-{scale}", self.scaled(scale)?))?
        };
        (nearest.integer_digits() + scale <= precision).then_some(nearest)
    }

    /// Returns the nearest double, in the fewest digits that identify it. Only for columns that hold doubles.
    pub fn nearest_double(&self) -> Option<Self> {
        Self::parse(&format!("{:e}", self.0.parse::<f64>().ok()?))
    }
}

/// Whether the text can be kept as it is, which is true of nearly every number that DynamoDB writes.
fn is_short_and_canonical(text: &str) -> bool {
    let (integer, fraction) = split_at_point(text.strip_prefix('-').unwrap_or(text));
    let are_digits = |text: &str| text.bytes().all(|byte| byte.is_ascii_digit());
    let is_trimmed = !integer.is_empty() && !integer.starts_with('0') && !fraction.ends_with('0');
    text.len() <= MAX_DIGITS
        && is_trimmed
        && !text.ends_with('.')
        && are_digits(integer)
        && are_digits(fraction)
}

fn split_at_point(text: &str) -> (&str, &str) {
    match text.bytes().position(|byte| byte == b'.') {
        Some(point) => (&text[..point], &text[point + 1..]),
        None => (text, ""),
    }
}

impl Ord for Number {
    fn cmp(&self, other: &Self) -> Ordering {
        let (negative, integer, fraction) = self.parts();
        let (other_negative, other_integer, other_fraction) = other.parts();
        let other_size = (other_integer.len(), other_integer, other_fraction);
        let by_size = (integer.len(), integer, fraction).cmp(&other_size);
        other_negative.cmp(&negative).then(if negative { by_size.reverse() } else { by_size })
    }
}

impl PartialOrd for Number {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn number(text: &str) -> Number {
        Number::parse(text).unwrap()
    }

    #[test]
    fn spellings_of_one_number_share_one_text() {
        for text in ["100", "1E+2", "1e2", "+100.00", "0100", "0.1E3", "10000E-2", "100."] {
            assert_eq!(number(text).as_str(), "100", "{text}");
        }
        assert_eq!(number("-0.0E5").as_str(), "0");
        assert_eq!(number("-.50").as_str(), "-0.5");
        assert_eq!(number("1E-130").as_str(), format!("0.{}1", "0".repeat(129)));
        assert_eq!(number("9.9E+125").as_str(), format!("99{}", "0".repeat(124)));
    }

    #[test]
    fn what_dynamodb_refuses_is_refused() {
        let too_long = "1".repeat(39);
        let texts =
            ["", ".", "-", "--1", "1e", "e1", "1.2.3", " 1", "NaN", "0x1", "١", "1E126", "1E-131"];
        for text in texts.into_iter().chain(["1E99999999999", &too_long]) {
            assert_eq!(Number::parse(text), None, "{text}");
        }
    }

    #[test]
    fn rounding_carries_and_knows_its_limit() {
        let rounded = |text| number(text).rounded(5, 2).map(|near| near.as_str().to_owned());
        assert_eq!(rounded("1.005").unwrap(), "1.01");
        assert_eq!(rounded("-9.999").unwrap(), "-10");
        assert_eq!(rounded("-1E-130").unwrap(), "0");
        assert_eq!(rounded("999.995"), None);
        assert_eq!(rounded("1E50"), None);
    }

    #[test]
    fn order_is_numeric() {
        let texts = ["-100", "-9.5", "-9", "-1E-130", "0", "0.05", "0.5", "9", "10", "1E50"];
        assert!(texts.map(number).is_sorted_by(|a, b| a < b));
    }
}
