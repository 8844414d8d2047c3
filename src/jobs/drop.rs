//! Removes a target, and all that belongs to it. Its private paths and erased keys stay, unless they
//! are to be forgotten too, so that a writer which goes on cannot store what they kept out.

use crate::base::error::{Error, Result};
use crate::change::Source;
use crate::pipeline::Pipeline;
use crate::target::{State, Step, Target, names};

pub struct DropPlan {
    /// `None` if it was dropped before.
    pub target: Option<Target>,
    pub views: Vec<String>,
    pub tables: Vec<String>,
    /// What earlier drops have left, and is now forgotten.
    pub forgotten: Vec<String>,
    /// Whether private paths or erased keys are left behind.
    pub remembers: bool,
}

pub async fn plan(pipeline: &Pipeline, table: &str, forgets: bool) -> Result<DropPlan> {
    let warehouse = pipeline.warehouse();
    let plan = async || {
        let forgotten = if forgets { left_of(pipeline, table).await? } else { Vec::new() };
        if !forgotten.is_empty() && pipeline.stored(&Source::named(table)).await?.is_none() {
            return Ok(DropPlan {
                target: None,
                views: Vec::new(),
                tables: Vec::new(),
                forgotten,
                remembers: false,
            });
        }
        let target = pipeline.find_own(table).await?;
        let (views, mut tables) = warehouse.schema().belongings(&target).await?;
        tables.retain(|name| forgets || *name != target.table(names::ERASED));
        let in_the_way =
            warehouse.swaps().in_the_way(&target, &[&views[..], &tables].concat()).await?;
        if !in_the_way.is_empty() {
            return Err(Error::fatal(format!(
                "{} cannot be dropped without what is yours: {}; drop that first; nothing was changed",
                target.name,
                in_the_way.join(", ")
            )));
        }
        let remembers = !forgets && has_secrets(&target.state);
        Ok(DropPlan { target: Some(target), views, tables, forgotten, remembers })
    };
    pipeline.attempt(plan).await
}

pub async fn run(pipeline: &Pipeline, plan: &DropPlan, forgets: bool) -> Result<()> {
    let warehouse = pipeline.warehouse();
    let drop = async |name: &str| {
        let Some(mut target) = warehouse.load(name).await? else { return Ok(()) };
        if target.state.status.swap().is_some() || target.state.status.rename.is_some() {
            target = pipeline.unmarked(target).await?;
        }
        // The mark keeps writers from mending what is dropped, and a copy from being swapped in.
        let mark = pipeline.mark(&names::new_staging(name), Step::Copying);
        let marked = target.state.revised(|state| state.status.migration = Some(mark));
        let target = warehouse.revise(&target, marked).await?;
        pipeline.drop_orphans(&target).await?;

        let (_, mut tables) = warehouse.schema().belongings(&target).await?;
        if !forgets && has_secrets(&target.state) {
            remember(pipeline, &target).await?;
            tables.retain(|table| *table != target.table(names::ERASED));
        }
        let held = warehouse.holding(&target);
        held.schema().drop_views(&target).await?;
        held.schema().drop_tables(&tables).await
    };
    if let Some(target) = &plan.target {
        pipeline.attempt(async || drop(&target.name).await).await?;
    }
    pipeline.attempt(async || warehouse.schema().drop_tables(&plan.forgotten).await).await
}

fn has_secrets(state: &State) -> bool {
    state.policy.is_private() || state.status.has_erased
}

async fn remember(pipeline: &Pipeline, target: &Target) -> Result<()> {
    let (warehouse, name) = (pipeline.warehouse(), names::dropped(&target.name));
    let State { source, policy, layout, status, .. } = target.state.clone();
    let mut state = State::new(source, policy, layout);
    state.status.former_names.insert(target.name.clone());
    state.status.former = status.former;
    (state.status.former_sources, state.status.has_erased) =
        (status.former_sources, status.has_erased);
    let Some(earlier) = warehouse.load(&name).await? else {
        return warehouse.create(&Target::new(&name, state, &target.rules)).await;
    };
    if !state.policy.is_private() {
        state.policy = earlier.state.policy.clone();
    }
    state.status.has_erased |= earlier.state.status.has_erased;
    warehouse.revise(&earlier, state).await.map(|_| ())
}

/// The tables that are left of the table's dropped targets.
async fn left_of(pipeline: &Pipeline, table: &str) -> Result<Vec<String>> {
    let mut tables = Vec::new();
    for left in pipeline.holders_of(table).await?.iter().filter(|holder| holder.is_dropped()) {
        let former = left.as_it_was();
        // A target that has taken the name has taken over the erased keys too.
        if left.state.status.has_erased && pipeline.warehouse().load(&former.name).await?.is_none()
        {
            tables.push(former.table(names::ERASED));
        }
        tables.push(left.table(names::STATE));
    }
    Ok(tables)
}
