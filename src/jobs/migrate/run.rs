//! Carries out a plan: stops the writers, copies if need be, and stores the new state.

use std::cell::RefCell;

use super::{Migrator, Plan, copy};
use crate::base::error::{Error, Kind, Result};
use crate::base::hash::random_id;
use crate::base::time;
use crate::destination::backup_name;
use crate::pipeline::{Ending, Pipeline, mark_lost, sync_schema};
use crate::target::{Layout, Migration, State, Step, Target, names};

struct Run<'a> {
    migrator: &'a Migrator<'a>,
    pipeline: &'a Pipeline,
    /// Names this run's mark: its own shadow, or that of a swap which it has taken over.
    staging: RefCell<String>,
    /// Shows that the new state is stored, even if the reply was lost.
    shape: String,
}

impl Migrator<'_> {
    /// Carries out a plan like `approved`. After a failure, or once `stop` is ready, the writers
    /// go on as before.
    pub async fn run(&self, approved: &Plan, stop: impl Future<Output = ()>) -> Result<()> {
        if let Some(rename) = &approved.rename {
            self.pipeline.attempt(async || self.pipeline.rename(rename).await).await.map_err(
                |error| error.and("run this again; until then, writers may wait for a few minutes"),
            )?;
        }
        let run = Run {
            migrator: self,
            pipeline: self.pipeline,
            staging: RefCell::default(),
            shape: random_id(),
        };
        let outcome = tokio::select! {
            biased;
            outcome = Box::pin(run.carry_out(approved)) => outcome,
            () = stop => Err(Error::fatal("interrupted")),
        };
        let Err(error) = outcome else { return Ok(()) };
        let abandon = async || match run.marked().await? {
            Some(marked) => self.pipeline.abandon(&marked).await.map(Some),
            None => run.tidy().await.map(|()| None),
        };
        Err(match self.pipeline.attempt(abandon).await {
            Ok(None) => error,
            Ok(Some(Ending::Undone)) => {
                error.and("the migration was undone, and writers go on as before")
            }
            Ok(Some(Ending::Finished)) => {
                error.and("the new tables are in place; run this again to be sure of the rest")
            }
            Err(_) => error.and("writers wait until this is run again, or for a few minutes"),
        })
    }
}

impl Run<'_> {
    async fn carry_out(&self, approved: &Plan) -> Result<()> {
        let pipeline = self.pipeline;
        let name = pipeline.attempt(async || self.clear_up().await).await?;
        // A name of its own keeps two runs at once from spoiling each other's copy.
        let staging = names::new_staging(&name);
        self.staging.replace(staging.clone());
        let Some(plan) = pipeline.attempt(async || self.begin(approved, &staging).await).await?
        else {
            return Ok(());
        };
        let (layout, next) = tokio::select! {
            biased;
            prepared = Box::pin(self.prepare(&plan, &staging)) => prepared?,
            error = pipeline.keep_lease(async || self.marked().await) => return Err(error),
        };
        pipeline.attempt(async || self.commit(&next, layout.as_ref(), &staging).await).await?;
        // This mends the tables, and removes appends of the old shape, which may hold what is now excluded.
        pipeline.merge_table(self.migrator.table).await.map(drop)
    }

    /// Deals with what earlier runs and releases have left, and returns the target's name.
    async fn clear_up(&self) -> Result<String> {
        let pipeline = self.pipeline;
        self.finish_earlier_swap().await?;
        let mut target = pipeline.find(self.migrator.table).await?;
        if target.state.status.swap().is_none() && target.state.status.migration.is_some() {
            // This run takes over from one that was copying.
            pipeline.abandon(&target).await?;
            target = pipeline.find(self.migrator.table).await?;
        }
        let target = pipeline.writable(target).await?;
        match pipeline.drop_orphans(&target).await {
            // The migration may be what ends a leak, so it goes on.
            Err(error) if error.kind() == Kind::Fatal => tracing::warn!("{error}"),
            dropped => dropped?,
        }
        Ok(target.name)
    }

    async fn finish_earlier_swap(&self) -> Result<()> {
        let stored = self.pipeline.find(self.migrator.table).await?;
        if let Some(rename) = &stored.state.status.rename {
            return self.pipeline.finish_rename(rename).await.map(drop);
        }
        let Some(Migration { staging, .. }) = stored.state.status.swap() else {
            return Ok(());
        };
        self.staging.replace(staging.clone());
        match self.pipeline.finish(&self.pipeline.renew(&stored).await?, staging).await? {
            Ending::Finished => self.pipeline.merge(&stored.name).await.map(drop),
            Ending::Undone => {
                tracing::warn!(
                    "an earlier migration of {} could not be finished, and is undone",
                    stored.name
                );
                Ok(())
            }
        }
    }

    /// Stops the writers and returns the plan, or just stores it if they need not stop.
    async fn begin(&self, approved: &Plan, staging: &str) -> Result<Option<Plan>> {
        let target = self.pipeline.find(self.migrator.table).await?;
        let plan = self.migrator.plan_once(&target).await?;
        plan.check_way_is_clear()?;
        let earlier = target.state.status.migration.as_ref();
        let is_moving =
            target.state.status.swap().is_some() || target.state.status.rename.is_some();
        let is_worse =
            (plan.destroys() && !approved.destroys()) || (plan.exposes() && !approved.exposes());
        if is_worse || is_moving {
            return Err(changed_since_plan());
        }
        // A backfill must outrank every row written the old way, so no more may come.
        let stops_writers = plan.rewrites() || plan.needs_backfill();
        let mut state = if stops_writers {
            target.state.clone()
        } else {
            self.next_state(&target, &plan).await?
        };
        state.status.migration = stops_writers.then(|| self.pipeline.mark(staging, Step::Copying));
        let earlier = earlier.map(|mark| mark.staging.clone()).filter(|earlier| earlier != staging);
        state.status.leftovers.extend(earlier);
        sync_schema(self.pipeline.warehouse(), &target, |_| Ok(state)).await?;
        Ok(stops_writers.then_some(plan))
    }

    /// The long part. Gives the shadow's layout if there is a shadow, and the state to store.
    async fn prepare(&self, plan: &Plan, staging: &str) -> Result<(Option<Layout>, State)> {
        let (pipeline, warehouse) = (self.pipeline, self.pipeline.warehouse());
        let merge = async || {
            let frozen = self.held().await?;
            let catalogue = warehouse.schema().catalogue(&frozen).await?;
            pipeline.merge_once(&frozen, &catalogue, &mut Default::default()).await?;
            Ok((frozen, catalogue))
        };
        let (frozen, catalogue) = pipeline.attempt(merge).await?;
        let copy = async || copy::copy(pipeline, &frozen, &catalogue, plan, staging).await;
        let copied = if plan.rewrites() { Some(pipeline.attempt(copy).await?) } else { None };
        let (layout, doubt) = copied.map(|copied| (copied.layout, copied.doubt)).unzip();
        if let Some(layout) = &layout {
            let next = frozen.with_state(State { layout: layout.clone(), ..plan.next.clone() });
            pipeline.attempt(async || self.carry_over(&frozen, &next, plan, staging).await).await?;
        }
        let mut next = pipeline.attempt(async || self.next_state(&frozen, plan).await).await?;
        doubt.flatten().into_iter().for_each(|token| next.status.require_backfill_above(token));
        Ok((layout, next))
    }

    /// Gives the shadow the user's indexes and grants, as they are by now.
    async fn carry_over(
        &self,
        frozen: &Target,
        next: &Target,
        plan: &Plan,
        staging: &str,
    ) -> Result<()> {
        let swaps = self.pipeline.warehouse().swaps();
        let dependents = swaps.dependents(frozen, next, Some(staging)).await?;
        if !plan.foresees(&dependents) {
            return Err(changed_since_plan());
        }
        if next.state.policy.history && !frozen.state.policy.history {
            swaps.copy_access(&frozen.name, &format!("{}{staging}", names::HISTORY)).await?;
        }
        swaps.carry_over(dependents).await
    }

    async fn commit(&self, next: &State, layout: Option<&Layout>, staging: &str) -> Result<()> {
        let (pipeline, warehouse) = (self.pipeline, self.pipeline.warehouse());
        let mut stored = pipeline.find(self.migrator.table).await?;
        if stored.state.status.shape != self.shape {
            stored = self.held().await?;
            // No late append, from the former source or policy, may ever be merged.
            let mut next = next.revised(|next| next.status.shape = self.shape.clone());
            next.status.migration = None;
            if let Some(layout) = layout {
                warehouse
                    .create(&Target::new(
                        &backup_name(staging),
                        stored.state.clone(),
                        &stored.rules,
                    ))
                    .await?;
                (next.layout, next.status.built_columns) =
                    (layout.clone(), Some(layout.columns.len()));
                next.status.migration = Some(pipeline.mark(staging, Step::Renaming));
            }
            stored = warehouse.revise(&stored, next).await?;
        }
        let is_swapping = stored.state.status.swap().is_some_and(|swap| swap.staging == staging);
        if is_swapping && pipeline.finish(&stored, staging).await? == Ending::Undone {
            return Err(Error::fatal(
                "the copy lost a table before it was swapped in, so the migration was undone; run this again",
            ));
        }
        Ok(())
    }

    /// The plan's state, on top of whatever has happened to `target` since it was planned.
    async fn next_state(&self, target: &Target, plan: &Plan) -> Result<State> {
        let warehouse = self.pipeline.warehouse();
        let State { source, policy, layout, .. } = plan.next.clone();
        let mut next = State { source, policy, layout, ..target.state.clone() };
        next.set_views(&plan.next.status.views.configured)?;
        if next.source.name != target.state.source.name {
            next.status.former_sources.insert(target.state.source.name.clone());
        }
        if next.policy != target.state.policy {
            next.status.former.replace_policy(
                &target.state.policy,
                &target.state.layout,
                &next.layout,
            );
        }
        if plan.needs_backfill() {
            let catalogue = warehouse.schema().catalogue(target).await?;
            let newest = warehouse.reads().newest(target, &catalogue, None).await?;
            next.require_backfill(newest);
            if plan.adopts {
                next.status.adopted_at = Some(time::now());
                // The former table's stream may have gone on after the new one began.
                newest.iter().for_each(|token| next.status.streams.cut_at(token.time() + 1));
            }
        }
        Ok(next)
    }

    /// The state does not name this run's shadow, so it is of no use to anyone.
    async fn tidy(&self) -> Result<()> {
        let staging = self.staging.borrow().clone();
        if staging.is_empty() {
            return Ok(());
        }
        let target = self.pipeline.find(self.migrator.table).await?;
        self.pipeline.warehouse().swaps().put_back_missing(&target, &staging).await?;
        // The error that ended the run matters more.
        let _ = self.pipeline.drop_staging(&staging).await;
        Ok(())
    }

    /// The target, if it bears this run's mark.
    async fn marked(&self) -> Result<Option<Target>> {
        let staging = self.staging.borrow().clone();
        self.pipeline.marked(self.migrator.table, &staging).await
    }

    async fn held(&self) -> Result<Target> {
        self.marked().await?.ok_or_else(mark_lost)
    }
}

fn changed_since_plan() -> Error {
    Error::fatal("the target changed since the plan was shown; run this again")
}
