//! The order token: 16 digits of epoch microseconds, then 40 of sequence number.

use serde::{Deserialize, Serialize};

use crate::base::time::{Micros, SECOND};
use crate::item::Text;

pub const TIME_DIGITS: usize = 16;
pub const SEQUENCE_DIGITS: usize = 40;

/// How far a snapshot's stamp lies before its read, so that recent stream records beat it.
pub const SNAPSHOT_MARGIN: Micros = 300 * SECOND;

/// Zero-padded digits, since sequence numbers outgrow `u128` and grow in length.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Sequence([u8; SEQUENCE_DIGITS]);

impl Sequence {
    pub const ZERO: Self = Self([b'0'; SEQUENCE_DIGITS]);

    pub fn parse(text: &str) -> Option<Self> {
        let padding = SEQUENCE_DIGITS.checked_sub(text.len())?;
        if text.is_empty() || !text.bytes().all(|byte| byte.is_ascii_digit()) {
            return None;
        }
        let mut sequence = Self::ZERO;
        sequence.0[padding..].copy_from_slice(text.as_bytes());
        Some(sequence)
    }

    pub fn as_str(&self) -> &str {
        str::from_utf8(&self.0).unwrap_or_default()
    }

    /// Adds `number`, saturating at the greatest number of 40 digits.
    pub fn plus(mut self, number: i64) -> Self {
        let mut carry = number.max(0);
        for digit in self.0.iter_mut().rev() {
            if carry == 0 {
                return self;
            }
            carry += i64::from(*digit - b'0');
            (*digit, carry) = (b'0' + (carry % 10) as u8, carry / 10);
        }
        if carry == 0 { self } else { Self([b'9'; SEQUENCE_DIGITS]) }
    }
}

/// A change wins only when its token is strictly greater.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "Text", try_from = "Text")]
pub struct OrderToken {
    time: Micros,
    sequence: Sequence,
}

impl OrderToken {
    /// Returns `None` for a time before 1970 or of more than 16 digits.
    pub fn new(time: Micros, sequence: Sequence) -> Option<Self> {
        (0..10_i64.pow(TIME_DIGITS as u32)).contains(&time).then_some(Self { time, sequence })
    }

    /// Returns the stamp of a snapshot that began at `read_time`, by DynamoDB's clock.
    pub fn snapshot(read_time: Micros) -> Option<Self> {
        Self::new(read_time.checked_sub(SNAPSHOT_MARGIN)?, Sequence::ZERO)
    }

    /// Returns the token of a change with an exact time and no sequence number. Stream records have whole seconds, so
    /// the fraction is stored as the sequence number, where it cannot beat a later stream record of the same second.
    pub fn unsequenced(time: Micros) -> Self {
        Self::first_at(time - time % SECOND).plus(time % SECOND)
    }

    /// Adds `places` to the sequence number, and keeps the time.
    pub fn plus(self, places: i64) -> Self {
        Self { sequence: self.sequence.plus(places), ..self }
    }

    /// Moves the token's fraction up or down by `places`, within its second. A token without a fraction is unchanged.
    pub fn shifted(self, places: i64) -> Self {
        match self.fraction() {
            Some(fraction) => Self::first_at(self.time).plus((fraction + places).max(1)),
            None => self,
        }
    }

    /// Returns the sequence number, if it is small enough to be a fraction of a second.
    pub fn fraction(self) -> Option<Micros> {
        self.sequence.as_str().parse().ok().filter(|fraction| *fraction < 2 * SECOND)
    }

    /// Returns the least token with this time.
    pub fn first_at(time: Micros) -> Self {
        Self { time: time.max(0), sequence: Sequence::ZERO }
    }

    /// Returns when the snapshot began, if this token is a stamp.
    pub fn read_time(self) -> Option<Micros> {
        (self.sequence == Sequence::ZERO).then_some(self.time + SNAPSHOT_MARGIN)
    }

    pub fn parse(text: &str) -> Option<Self> {
        let (time, sequence) = text.split_at_checked(TIME_DIGITS)?;
        let sequence = Sequence::parse(sequence).filter(|_| sequence.len() == SEQUENCE_DIGITS)?;
        Self::new(time.parse().ok()?, sequence)
    }

    pub fn time(self) -> Micros {
        self.time
    }

    pub fn sequence(self) -> Sequence {
        self.sequence
    }

    /// Returns this token with the later of the two tokens' times.
    pub fn lifted_to(self, other: Self) -> Self {
        Self { time: self.time.max(other.time), ..self }
    }

    pub fn to_text(self) -> Text {
        let mut digits = [b'0'; TIME_DIGITS + SEQUENCE_DIGITS];
        let mut time = self.time;
        for digit in digits[..TIME_DIGITS].iter_mut().rev() {
            *digit += (time % 10) as u8;
            time /= 10;
        }
        digits[TIME_DIGITS..].copy_from_slice(&self.sequence.0);
        Text::new(str::from_utf8(&digits).unwrap_or_default())
    }
}

impl From<OrderToken> for Text {
    fn from(token: OrderToken) -> Self {
        token.to_text()
    }
}

impl TryFrom<Text> for OrderToken {
    type Error = &'static str;

    fn try_from(text: Text) -> Result<Self, Self::Error> {
        Self::parse(&text).ok_or("an order token has 56 digits")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_order_is_token_order() {
        let token =
            |time, sequence| OrderToken::new(time, Sequence::parse(sequence).unwrap()).unwrap();
        let longest = "9".repeat(40);
        let tokens =
            [token(0, "5"), token(7, "99"), token(7, "100"), token(7, &longest), token(10, "1")];
        assert!(tokens.is_sorted_by(|a, b| a < b && a.to_text() < b.to_text()));
        assert_eq!(tokens[1].to_text(), format!("{:016}{:040}", 7, 99));
        assert_eq!(OrderToken::parse(&tokens[3].to_text()), Some(tokens[3]));
    }
}
