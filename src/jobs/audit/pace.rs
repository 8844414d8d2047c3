//! How often the audit takes a step, and how long a pass and a second look may take.

use crate::base::time::{DAY, HOUR, Micros, SECOND};
use crate::destination::Billing;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Pace {
    /// The time between two steps.
    pub interval: Micros,
    /// The time in which one pass reads the table. A row whose item is deleted just after it was read is found only at
    /// the end of the next pass, so two passes must fit in `audit_every`.
    pub pass: Micros,
    /// How long a write in flight is given to arrive.
    pub grace: Micros,
    /// Whether no step may be added between the regular ones, since each is billed as a scan of the table.
    pub is_strict: bool,
}

impl Pace {
    pub fn new(audit_every: Micros, billing: Billing) -> Self {
        let eighth = audit_every / 8;
        let interval = match billing {
            Billing::Flat => eighth.clamp(SECOND, HOUR),
            Billing::ByUse | Billing::ByTime | Billing::ByCommit => eighth.clamp(SECOND, DAY),
            Billing::ByScan => DAY,
        };
        let grace = eighth.clamp(20 * SECOND, HOUR);
        let pass = ((audit_every - 2 * interval - grace) / 2).max(0);
        Self { interval, pass, grace, is_strict: billing == Billing::ByScan }
    }

    /// Returns the time of the next regular step. It is the same for all tables, so that they wake a warehouse once.
    pub fn next_step(self, now: Micros) -> Micros {
        (now / self.interval + 1) * self.interval
    }

    /// Returns how many of the table's bytes a pass of this age must have read, if it is not to be late at the next step.
    pub fn bytes_due(self, table_bytes: u64, age: Micros) -> u64 {
        match age.max(0) + self.interval {
            age if age >= self.pass => u64::MAX,
            age => (table_bytes as f64 * age as f64 / self.pass as f64) as u64,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn two_passes_and_a_second_look_fit_in_audit_every() {
        for billing in [Billing::Flat, Billing::ByTime, Billing::ByScan] {
            for every in [3 * DAY, 7 * DAY, 30 * DAY, 365 * DAY] {
                let Pace { interval, pass, grace, .. } = Pace::new(every, billing);
                assert!(
                    pass > 0 && 2 * pass + 2 * interval + grace <= every,
                    "{billing:?} {every}"
                );
            }
        }
    }

    #[test]
    fn a_pass_is_spread_over_its_time_and_ends_in_it() {
        let pace = Pace::new(30 * DAY, Billing::ByScan);
        let due = [0, 6, 13].map(|days| pace.bytes_due(1400, days * DAY));
        assert_eq!(due, [100, 701, u64::MAX]);
        assert_eq!(Pace::new(HOUR, Billing::ByScan).next_step(DAY + HOUR), 2 * DAY);
    }
}
