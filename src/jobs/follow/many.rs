//! Follows many tables in one process, and adds new tables that match a pattern.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::time::{Instant, interval_at, sleep};

use super::{Follower, Scheduler, usable_stream};
use crate::base::error::{Error, Kind, Result};
use crate::base::scope;
use crate::jobs::backfill::Options;
use crate::jobs::selection::Selection;
use crate::pipeline::{Caller, Counts, Pipeline};

/// How often the tables are listed, and one that cannot be followed yet is tried again.
const LOOK_EVERY: Duration = Duration::from_secs(10);
const REMIND_EVERY: Duration = Duration::from_secs(60);

pub struct Followers<'a> {
    pipeline: &'a Pipeline,
    selection: Selection<'a>,
    options: Options,
    scheduler: Scheduler,
    followed: RefCell<BTreeMap<String, Rc<Followed>>>,
}

#[derive(Default)]
struct Followed {
    counts: Cell<Counts>,
    /// Why the table is not being followed at present.
    error: RefCell<Option<Error>>,
    has_ended: Cell<bool>,
    /// The table was missing from a listing after its follower had ended, so a table of its name is a new one.
    was_deleted: Cell<bool>,
    /// The table was still listed after its follower had ended.
    is_given_up: Cell<bool>,
}

impl<'a> Followers<'a> {
    pub fn new(pipeline: &'a Pipeline, selection: Selection<'a>, options: Options) -> Self {
        let scheduler = Scheduler::of_many();
        Self { pipeline, selection, options, scheduler, followed: RefCell::default() }
    }

    /// Follows the tables. Returns only if every table has failed for good, unless one that a pattern matched was deleted.
    pub async fn run(&self, first: Vec<String>) {
        let mut running: FuturesUnordered<_> =
            first.into_iter().map(|table| self.start(table)).collect();
        let mut look = Box::pin(self.next_new_tables());
        let mut reminders = interval_at(Instant::now() + REMIND_EVERY, REMIND_EVERY);
        while !running.is_empty() || (self.selection.has_pattern() && !self.has_given_up_on_all()) {
            tokio::select! {
                Some(()) = running.next() => {}
                _ = reminders.tick() => self.remind(),
                new_tables = &mut look, if self.selection.has_pattern() => {
                    for table in new_tables {
                        tracing::info!("table {table:?} is new; following it too");
                        running.push(self.start(table));
                    }
                    look = Box::pin(self.next_new_tables());
                }
            }
        }
    }

    pub fn tables(&self) -> Vec<String> {
        self.followed.borrow().keys().cloned().collect()
    }

    pub fn outcome(&self, table: &str) -> Result<Counts> {
        let followed = self.followed.borrow().get(table).cloned().unwrap_or_default();
        let error = followed.error.borrow().clone();
        error.map_or(Ok(followed.counts.get()), Err)
    }

    /// A deleted table is no failure, and a pattern may yet match its successor.
    fn has_given_up_on_all(&self) -> bool {
        self.followed.borrow().values().all(|followed| followed.is_given_up.get())
    }

    /// Says again which tables are not followed, since one line soon scrolls out of sight.
    fn remind(&self) {
        for (table, followed) in
            self.followed.borrow().iter().filter(|(_, followed)| !followed.was_deleted.get())
        {
            if let Some(error) = &*followed.error.borrow() {
                let next = if followed.has_ended.get() {
                    "fix that, and start `follow` again"
                } else {
                    "it is tried again"
                };
                tracing::error!("table {table:?} is still not followed: {error} ({next})");
            }
        }
    }

    async fn next_new_tables(&self) -> Vec<String> {
        sleep(LOOK_EVERY).await;
        let list = async || self.pipeline.settings.aws.table_names().await;
        let known = match self.pipeline.retry.run(list).await {
            Ok(known) => known,
            Err(error) => {
                tracing::warn!("{error} (new tables are not seen meanwhile)");
                return Vec::new();
            }
        };
        let followed = self.followed.borrow();
        for (table, state) in followed.iter() {
            let is_gone = state.has_ended.get() && !known.contains(table);
            state.was_deleted.update(|was| was || is_gone);
            state.is_given_up.set(state.has_ended.get() && !state.was_deleted.get());
        }
        let is_new = |table: &String| {
            known.contains(table) && followed.get(table).is_none_or(|state| state.was_deleted.get())
        };
        self.selection.among(&known).into_iter().filter(is_new).collect()
    }

    fn start(&self, table: String) -> impl Future<Output = ()> + use<'_, 'a> {
        let followed = Rc::new(Followed::default());
        self.followed.borrow_mut().insert(table.clone(), followed.clone());
        Box::pin(async move { scope::about(&table, self.follow(&table, &followed)).await })
    }

    async fn follow(&self, table: &str, followed: &Followed) {
        let (pipeline, options) = (&self.pipeline.restarted(Caller::Command), self.options);
        let (scheduler, counts) = (&self.scheduler, &followed.counts);
        let follower = Follower { pipeline, table, once: false, options, scheduler, counts };
        loop {
            let (outcome, lacks_stream) = match follower.describe().await {
                Ok(described) if described.is_being_created => (Ok(()), false),
                Ok(described) if usable_stream(&described).is_err() => {
                    (usable_stream(&described).map(drop), true)
                }
                Ok(_) => {
                    followed.error.take();
                    (follower.run().await, false)
                }
                Err(error) => (Err(error), false),
            };
            if let Err(error) = outcome {
                let has_ended = !lacks_stream && error.kind() != Kind::Transient;
                followed.has_ended.set(has_ended);
                let sentence = if has_ended { "it is not followed" } else { "it is tried again" };
                let last = followed.error.replace(Some(error.clone()));
                if last.is_none_or(|last| last.to_string() != error.to_string()) {
                    tracing::error!("{error} ({sentence}, and the other tables go on)");
                }
            }
            if followed.has_ended.get() {
                return;
            }
            sleep(LOOK_EVERY).await;
        }
    }
}
