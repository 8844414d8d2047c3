//! `dynamerge drop`

use serde_json::json;

use super::arguments::{Consent, OneTable};
use super::{Output, Verdict};
use crate::base::error::Result;
use crate::jobs::drop;
use crate::pipeline::Pipeline;
use crate::target::names;

pub async fn run(
    pipeline: &Pipeline,
    table: &OneTable,
    forgets: bool,
    consent: Consent,
    output: &Output,
) -> Result<Verdict> {
    let table = table.name()?;
    let plan = drop::plan(pipeline, table, forgets).await?;
    let tables = plan.tables.iter().chain(&plan.forgotten);
    let steps: Vec<_> = if pipeline.capabilities().has_views {
        let views = plan.views.iter().map(|name| format!("drop view {name}"));
        views.chain(tables.map(|name| format!("drop table {name}"))).collect()
    } else {
        // There the history is a table, and the state is none.
        let tables = plan.views.iter().chain(tables).filter(|name| !name.starts_with(names::STATE));
        tables.map(|name| format!("drop table {}", pipeline.schema().stored_name(name))).collect()
    };
    for step in steps {
        output.result(json!({"step": step}), format!("- {step}"))?;
    }
    if plan.target.is_some() {
        tracing::info!(
            "a function or `follow` that still reads the table makes a new target with its next change; stop it first"
        );
    }
    if plan.remembers {
        tracing::info!(
            "dynamerge remembers which attributes were private and which keys were erased, so that a later load cannot store them by mistake; --forget drops those too"
        );
    } else if plan.target.as_ref().is_none_or(|target| target.state.status.has_erased) {
        tracing::warn!(
            "this forgets the private paths and erased keys, so a replay into a new target can bring their values back"
        );
    }
    if !consent.dry_run {
        consent.require().await?;
        drop::run(pipeline, &plan, forgets).await?;
    }
    let name = plan.target.map(|target| target.name);
    let text = match &name {
        _ if consent.dry_run => "nothing was changed".to_owned(),
        Some(name) => format!("{name} is dropped"),
        None => format!("table {table:?} is forgotten"),
    };
    output.result(json!({"target": name, "dropped": !consent.dry_run}), text)?;
    Ok(Verdict::Done)
}
