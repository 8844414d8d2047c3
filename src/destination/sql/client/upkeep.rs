//! Builds indexes and settles the history, in steps that keep no writer waiting for long.

use std::ops::Range;

use async_trait::async_trait;

use super::{SqlWrites, changed_count};
use crate::base::deadline::Deadline;
use crate::base::error::{Error, Result};
use crate::destination::sql::history::History;
use crate::destination::sql::protocol::Transactions;
use crate::destination::sql::protocol::merging::KeyParts;
use crate::destination::{Destination, Setting, Stake, Upkeep};
use crate::target::{Target, names};

/// A cautious guess at how much of a table one index is built on in a second.
const INDEXED_BYTES_A_SECOND: u64 = 10 << 20;
/// Likewise for the rows that a hosted warehouse settles.
const SETTLED_ROWS_A_SECOND: u64 = 100_000;
/// A part with too many rows is split into this many.
const SPLIT: u32 = 4;
/// Settling writes each row anew. A vacuum after this share of the keys keeps the table from doubling.
const VACUUM_EVERY: usize = KeyParts::ALL.end as usize / 8;

#[async_trait(?Send)]
impl Upkeep for SqlWrites<'_> {
    async fn index(&self, target: &Target) -> Result<bool> {
        let Some(select) = self.0.syntax().select_index_work(target) else { return Ok(true) };
        let mut fits = true;
        for row in self.0.query(select).await? {
            let [Some(statement), Some(bytes)] = &row[..] else { continue };
            match bytes
                .parse()
                .is_ok_and(|bytes: u64| bytes <= self.in_time(INDEXED_BYTES_A_SECOND))
            {
                true => self.0.define(vec![statement.to_string()]).await?,
                false => fits = false,
            }
        }
        Ok(fits)
    }

    async fn settle(&self, target: &Target, until: Deadline) -> Result<bool> {
        let history = History::of(self.0.syntax(), target).filter(|_| target.rules.settles_history);
        let Some((history, transactions)) = history.zip(self.0.protocol.transactions()) else {
            return Ok(true);
        };
        let mut settling =
            Settling { writes: self, target, history, transactions, steps: 0, is_large: false };
        let outcome = settling.run(until).await;
        // What is settled stays so, and the next run goes on.
        if settling.steps > 0 && self.0.deadline.has_passed() { Ok(true) } else { outcome }
    }
}

struct Settling<'a> {
    writes: &'a SqlWrites<'a>,
    target: &'a Target,
    history: History<'a>,
    transactions: &'a dyn Transactions,
    /// How many parts have been settled.
    steps: u64,
    is_large: bool,
}

impl Settling<'_> {
    async fn run(&mut self, until: Deadline) -> Result<bool> {
        let (warehouse, dialect) = (self.writes.0, self.transactions.dialect());
        let at_once = dialect.key_parts().map(|parts| parts.rows);
        let most = at_once.unwrap_or(self.writes.in_time(SETTLED_ROWS_A_SECOND));
        let (mut parts, mut unvacuumed) = (vec![KeyParts::ALL], 0);
        while let Some(part) = parts.pop().filter(|_| !until.has_passed()) {
            let counted = warehouse.query(self.history.count_unsettled(dialect, &part, most + 1));
            match changed_count(&counted.await?).unwrap_or(0) {
                0 => {}
                rows if rows <= most => {
                    self.settle(&part).await?;
                    unvacuumed += part.len();
                }
                _ if at_once.is_none() => return Ok(false),
                _ if part.len() > 1 => parts.extend(self.split(part).await?),
                // One key has too many records for a writer, whose batch is waiting.
                _ if until.remaining().is_some() => {}
                _ => self.settle(&part).await?,
            }
            // A vacuum cannot be cancelled at a deadline. Work that has one is spread out, and autovacuum keeps up.
            let has_time = until.remaining().or(warehouse.deadline.remaining()).is_none();
            if unvacuumed >= VACUUM_EVERY && has_time && !parts.is_empty() {
                unvacuumed = 0;
                let vacuum = dialect.vacuum(&self.target.table(names::HISTORY));
                warehouse.define(Vec::from_iter(vacuum)).await?;
            }
        }
        if self.is_large && self.steps > 0 {
            self.analyze().await?;
        }
        Ok(true)
    }

    async fn settle(&mut self, part: &Range<u32>) -> Result<()> {
        let warehouse = self.writes.0;
        if self.steps == 0 {
            // If the INSERT missed a commit that the DELETE sees, those records would be lost.
            let wrong = warehouse.checks().unsafe_settings().await;
            if let Some(Setting { risk, fix, .. }) =
                wrong.iter().find(|setting| setting.stake == Stake::Correctness)
            {
                return Err(Error::fatal(format!("{risk}; {fix}")));
            }
        }
        let statements = self.history.settle(self.transactions.dialect(), part).into();
        warehouse.run(self.transactions.locked(self.target, statements)).await?;
        self.steps += 1;
        Ok(())
    }

    async fn split(&mut self, part: Range<u32>) -> Result<Vec<Range<u32>>> {
        if !std::mem::replace(&mut self.is_large, true) {
            self.analyze().await?;
        }
        let length = (part.end - part.start) / SPLIT;
        let starts = (0..SPLIT).map(|place| part.start + place * length);
        let mut smaller: Vec<_> = starts.map(|start| start..start + length).collect();
        // Writers that stop early must not all begin with the same keys.
        fastrand::shuffle(&mut smaller);
        Ok(smaller)
    }

    async fn analyze(&self) -> Result<()> {
        let statement = self.transactions.dialect().analyze(&self.target.table(names::HISTORY));
        self.writes.0.define(Vec::from_iter(statement)).await
    }
}

impl SqlWrites<'_> {
    /// Returns how much can be done before the deadline, at this rate.
    fn in_time(&self, each_second: u64) -> u64 {
        const NO_LIMIT: u64 = 1 << 50;
        self.0.deadline.remaining().map_or(NO_LIMIT, |left| left.as_secs().max(1) * each_second)
    }
}
