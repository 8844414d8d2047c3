//! One step of the audit: it counts the rows, looks again at what differed, and compares the next share of the table.

use std::sync::Arc;
use std::time::Duration;

use super::progress::{Doubt, Pass, Progress};
use super::{Audited, Auditor, Pace};
use crate::base::error::Result;
use crate::base::time::{self, DAY, Micros, STREAM_RETENTION};
use crate::base::words::counted;
use crate::change::OrderToken;
use crate::destination::{KEYS_AT_ONCE, RowSet};
use crate::jobs::spill;
use crate::jobs::verify::{Difference, Fault, Lister, Listing, Suspect, Verifier};
use crate::pipeline::{AuditedKeys, Opened, warn_backfill_due};
use crate::source::table::{Position, TableReader};
use crate::target::{Row, State, tables};

/// The keys of one step lie on disk, of which a function has 512 MB.
const MOST_ITEMS: u64 = 500_000;
/// The share of the remaining time in which items are read. Their rows have to be read in the rest.
const READING_SHARE: f64 = 0.4;

pub(super) struct Step<'a> {
    auditor: &'a Auditor<'a>,
    verifier: Verifier<'a>,
    opened: Arc<Opened>,
    pace: Pace,
    progress: Progress,
    audited: Audited,
    /// The step has read less than was due.
    is_behind: bool,
}

impl<'a> Step<'a> {
    pub async fn new(auditor: &'a Auditor<'a>, pace: Pace, progress: Progress) -> Result<Self> {
        let Auditor { pipeline, table, read_capacity, .. } = *auditor;
        let reader = TableReader::new(&pipeline.retry, table, read_capacity).await;
        let verifier = Verifier {
            pipeline,
            table,
            reader,
            settle: Duration::ZERO,
            repairs: true,
            export: None,
        };
        let opened = Arc::new(pipeline.retry.run(async || verifier.look().await).await?);
        Ok(Self {
            auditor,
            verifier,
            opened,
            pace,
            progress,
            audited: Audited::default(),
            is_behind: false,
        })
    }

    /// Returns whether a pass has ended.
    pub async fn take(&mut self, is_hurried: bool) -> Result<bool> {
        self.count_rows().await?;
        let Opened { target, catalogue, .. } = &*self.opened;
        let has_keys = catalogue.has(&tables::audited(target).name);
        if self.progress.pass.take_if(|_| !has_keys).is_some() {
            self.progress.next_pass_at = 0;
        }
        let mut pass = match self.progress.pass.take() {
            _ if self.audited.is_backfill_due => return Ok(false),
            Some(pass) => pass,
            None if self.now() < self.progress.next_pass_at => return Ok(false),
            None => self.begin_pass(is_hurried).await?,
        };
        self.settle_doubts(pass.listing).await?;
        if !pass.is_read && !self.progress.has_more_doubts && !self.audited.is_backfill_due {
            let before = pass.clone();
            self.compare_share(&mut pass).await?;
            if !self.progress.has_more_doubts
                && pass.segments.iter().all(|position| *position == Position::Done)
            {
                pass.is_read = self.look_for_extra_rows(pass.listing).await?;
            } else if self.progress.has_more_doubts && !self.progress.is_noisy {
                // The keys that found no room are met again, unless that would hold up a busy table's pass for ever.
                pass = before;
            }
        }
        let has_ended =
            pass.is_read && self.progress.doubts.is_empty() && !self.audited.is_backfill_due;
        self.progress.next_pass_at = pass.listing.began_at + self.pace.pass;
        self.progress.pass = (!has_ended).then_some(pass);
        Ok(has_ended)
    }

    /// Returns the progress, the counts, and the time of the next step.
    pub fn finish(self) -> (Progress, Audited, Micros) {
        let (now, progress) = (self.now(), &self.progress);
        let second_look = progress.doubts.iter().map(|doubt| self.ripe_at(doubt)).min();
        let going_on = (self.is_behind && !progress.has_more_doubts).then_some(now);
        let earlier = second_look.into_iter().chain(going_on).filter(|_| !self.pace.is_strict);
        let next_at = earlier.fold(self.pace.next_step(now), Micros::min);
        if self.is_behind && self.pace.is_strict {
            tracing::warn!(
                "the audit of {} takes one step a day, which did not read all that was due; it is late unless you raise `audit_every` or the function's timeout",
                self.opened.target.name
            );
        }
        (self.progress, self.audited, next_at)
    }

    /// Makes a backfill due if many rows are gone that no delete explains, as after a TRUNCATE.
    async fn count_rows(&mut self) -> Result<()> {
        let (opened, pipeline) = (self.opened.clone(), self.verifier.pipeline);
        let (Opened { target, catalogue, .. }, reads) = (&*opened, pipeline.reads());
        let count = async || reads.count_below(target, OrderToken::first_at(0)).await;
        let ((_, rows), now) = (pipeline.retry.run(count).await?, self.now());
        // With no earlier count, an empty target is compared with DynamoDB's own count, which may be hours old.
        let is_emptied = rows == 0 && target.state.policy.filter.is_empty();
        let estimate = is_emptied.then_some((self.verifier.table.items, now));
        let Some((before, at)) = self.progress.census.replace((rows, now)).or(estimate) else {
            return Ok(());
        };
        let (gone, tolerated) = (before.saturating_sub(rows), before / 10);
        if gone <= tolerated {
            return Ok(());
        }
        let count_deletes = async || {
            let (old, _) =
                reads.count_before(target, catalogue, at - STREAM_RETENTION, false).await?;
            Ok(reads.totals(target, catalogue).await?.tombstones.saturating_sub(old))
        };
        let lost = gone.saturating_sub(pipeline.retry.run(count_deletes).await?);
        if lost > tolerated {
            self.audited.repairs += lost;
            // A backfill that is under way may have lost rows too, so it has to start again.
            let cause = format!(
                "has lost {lost} of its {}, though no item was deleted",
                counted(before, "row")
            );
            self.require_backfill(&cause, |state| state.require_backfill(None)).await?;
        }
        Ok(())
    }

    async fn begin_pass(&self, is_hurried: bool) -> Result<Pass> {
        AuditedKeys::new(self.verifier.pipeline, &self.opened.target, OrderToken::first_at(0))
            .clear()
            .await?;
        let (listing, segments) = (self.verifier.listing().await?, self.verifier.reader.segments());
        Ok(Pass { listing, is_hurried, segments, bytes: 0, is_read: false })
    }

    /// Reads the items that are due, then their rows in one query, and notes the differences.
    async fn compare_share(&mut self, pass: &mut Pass) -> Result<()> {
        let (opened, pipeline) = (self.opened.clone(), self.verifier.pipeline);
        let (target, age) = (&opened.target, self.now() - pass.listing.began_at);
        let due = if pass.is_hurried {
            u64::MAX
        } else {
            self.pace.bytes_due(self.verifier.table.bytes, age)
        };
        let mut keys = AuditedKeys::new(pipeline, target, OrderToken::first_at(time::now()));
        let (mut items, until) =
            (Lister::new(&opened), pipeline.retry.deadline.share(READING_SHARE));
        // What this reader has to wait for must not hold up the reading of single items afterwards.
        let reader =
            TableReader::new(&pipeline.retry, self.verifier.table, self.auditor.read_capacity)
                .await;
        while pass.segments.iter().any(|position| *position != Position::Done) {
            for page in reader.advance(&mut pass.segments).await? {
                pass.bytes += page.bytes as u64;
                self.audited.items += page.items.len() as u64;
                for (key, _) in
                    page.items.iter().filter(|(key, item)| target.state.policy.admits(key, item))
                {
                    keys.add(opened.concealer().key(key)?.into_owned()).await?;
                }
                items.add_items(|| Ok(page.items)).await?;
            }
            let has_more = pass.segments.iter().any(|position| *position != Position::Done);
            self.is_behind = has_more && pass.bytes < due;
            let is_late = until.remaining().is_some_and(|left| left <= reader.wait());
            if !self.is_behind || is_late || self.audited.items >= MOST_ITEMS {
                break;
            }
        }
        keys.flush().await?;
        let items = items.finish().await?.list;
        if items.len == 0 {
            return Ok(());
        }
        let read_rows = async || {
            let mut rows = Lister::new(&opened);
            let mut take = async |page: Vec<Row>| rows.add_rows(page).await;
            pipeline
                .reads()
                .read(target, &opened.catalogue, RowSet::Audited(keys.token), &mut take)
                .await?;
            Ok(rows.finish().await?.list)
        };
        let rows = pipeline.retry.run(read_rows).await?;
        for suspects in Suspect::parts(spill::mismatches(items, rows).await?)? {
            if !self.note_differences(&suspects?, pass.listing).await? {
                break;
            }
        }
        Ok(())
    }

    /// Notes the rows from before the pass whose keys it has not met. Returns whether that was all of them.
    async fn look_for_extra_rows(&mut self, listing: Listing) -> Result<bool> {
        let (Opened { target, catalogue, .. }, pipeline) = (&*self.opened, self.verifier.pipeline);
        let unmet = || RowSet::Unaudited { below: listing.stamp, limit: KEYS_AT_ONCE as u64 };
        let rows = pipeline
            .retry
            .run(async || pipeline.reads().rows(target, catalogue, unmet()).await)
            .await?;
        let keys = rows.iter().filter_map(|row| target.decoder().key_of(row));
        let suspects: Vec<_> =
            keys.map(|key| Suspect { key, clear: None, digest: String::new() }).collect();
        // If the limit is reached by rows that are right, the keys were lost. Reading them again would not help.
        Ok(suspects.is_empty()
            || self.note_differences(&suspects, listing).await?
            || self.progress.is_noisy)
    }

    /// Compares the suspects again, and notes those that still differ. Returns false if some found no room.
    async fn note_differences(&mut self, suspects: &[Suspect], listing: Listing) -> Result<bool> {
        let stamp = self.verifier.stamp().await?;
        let differences = self.verifier.differences(&self.opened.target, suspects, listing).await?;
        // A row of the last five minutes was just replaced whole, and a repair could not beat it.
        let mut settled =
            differences.iter().filter(|found| !found.is_too_new && found.token <= Some(stamp));
        let now = self.now();
        Ok(settled.all(|found| self.progress.doubt(found, now)))
    }

    /// Repairs the differences that have outlasted any write in flight, and forgets the others.
    async fn settle_doubts(&mut self, listing: Listing) -> Result<()> {
        let (now, doubts) = (self.now(), std::mem::take(&mut self.progress.doubts));
        let (ripe, unripe): (Vec<_>, _) =
            doubts.into_iter().partition(|doubt| self.ripe_at(doubt) <= now);
        self.progress.doubts = unripe;
        if ripe.is_empty() {
            return Ok(());
        }
        let had_more = std::mem::take(&mut self.progress.has_more_doubts);
        let suspects: Vec<_> = ripe.iter().filter_map(Doubt::suspect).collect();
        // The stamp is taken before the items are read, as in a backfill.
        let stamp = self.verifier.stamp().await?;
        let mut wrong = self.verifier.differences(&self.opened.target, &suspects, listing).await?;
        wrong.retain(|found| ripe.iter().any(|doubt| doubt.is_confirmed_by(found)));
        self.progress.is_noisy = wrong.is_empty() && (had_more || self.progress.is_noisy);
        if wrong.is_empty() {
            return Ok(());
        }
        self.audited.repairs += wrong.len() as u64;
        self.log(&wrong);
        // A stream that is not read makes rows differ all the time, which must not cost a backfill at every step.
        let may_backfill = self.opened.target.state.snapshot_time() < Some(now - DAY);
        let is_widespread = had_more && 2 * wrong.len() >= ripe.len() && may_backfill;
        // DynamoDB cannot be asked about a hashed key, so only a backfill may decide that its item is gone.
        let (repairable, unknown): (Vec<_>, Vec<_>) =
            wrong.into_iter().partition(|found| found.clear.is_some());
        if !repairable.is_empty() {
            self.verifier.repair(&repairable, stamp, listing).await?;
        }
        self.is_behind = had_more;
        if is_widespread || !unknown.is_empty() {
            self.require_backfill("has wrong rows that the audit cannot repair one by one", |_| {})
                .await?;
        }
        Ok(())
    }

    /// Keys are item values, so only the counts are logged.
    fn log(&self, wrong: &[Difference]) {
        let count =
            |faults: &[Fault]| wrong.iter().filter(|found| faults.contains(&found.fault)).count();
        let (missing, extra) =
            (count(&[Fault::Missing]), count(&[Fault::Extra, Fault::Duplicated]));
        tracing::warn!(
            "the audit repairs {}: {missing} missing, {extra} extra, {} different; either changes were lost, or something else writes to it",
            self.opened.target.name,
            wrong.len() - missing - extra
        );
    }

    async fn require_backfill(&mut self, cause: &str, also: impl Fn(&mut State)) -> Result<()> {
        let (pipeline, now) = (self.verifier.pipeline, self.now());
        let require = async || {
            let target = pipeline
                .locks
                .writable(pipeline.registry.find(&self.verifier.table.source.name).await?)
                .await?;
            let mut next = target.state.clone();
            also(&mut next);
            next.status.require_backfill_after(now);
            pipeline.registry.update_status(&target, |status| *status = next.status).await
        };
        warn_backfill_due(&pipeline.retry.run(require).await?, cause);
        self.audited.is_backfill_due = true;
        Ok(())
    }

    fn ripe_at(&self, doubt: &Doubt) -> Micros {
        // No write is in flight for longer than the stream keeps it.
        self.auditor.troubled_at.clamp(doubt.noted_at, doubt.noted_at + DAY) + self.pace.grace
    }

    fn now(&self) -> Micros {
        self.verifier.table.clock()
    }
}
