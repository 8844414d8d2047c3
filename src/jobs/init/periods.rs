//! Recognises the pieces of a key that are times, so that none is named as an id.

use super::keys::is_time;

#[derive(Clone, Copy, PartialEq)]
pub enum Period {
    Year,
    Month,
    Day,
    Date,
    Time,
}

impl Period {
    /// Returns what all of a piece's values are. `before` is what the piece before it is.
    pub fn of(values: &[&str], before: Option<Self>, has_more: bool) -> Option<Self> {
        let all = |fits: &dyn Fn(&str) -> bool| values.iter().all(|value| fits(value));
        let is_in = |text: &str, digits: usize, least: u64, most: u64| {
            text.len() == digits
                && text.parse().is_ok_and(|number| (least..=most).contains(&number))
        };
        let is_year = |text: &str| is_in(text, 4, 1990, 2100);
        let is_month = |text: &str| is_in(text, 2, 1, 12);
        // Ten digits at the end of a key are as likely to be an id.
        let is_epoch = |text: &str| {
            is_in(text, 13, 1_400_000_000_000, 2_100_000_000_000)
                || (has_more && is_in(text, 10, 1_400_000_000, 2_100_000_000))
        };
        let is_dashed_month =
            |text: &str| text.split_once('-').is_some_and(|(a, b)| is_year(a) && is_month(b));
        Some(match before {
            Some(Self::Year) if all(&is_month) => Self::Month,
            Some(Self::Month) if all(&|text| is_in(text, 2, 1, 31)) => Self::Day,
            _ if has_more && all(&is_year) => Self::Year,
            _ if all(&is_dashed_month) => Self::Month,
            _ if all(&|text| is_time(text) && text.len() == 10) => Self::Date,
            _ if all(&is_time) || all(&is_epoch) => Self::Time,
            _ => return None,
        })
    }

    pub fn word(self) -> &'static str {
        match self {
            Self::Year => "year",
            Self::Month => "month",
            Self::Day => "day",
            Self::Date => "date",
            Self::Time => "time",
        }
    }
}
