//! Tries the paths, the declared columns and the views on a sample of the table.

use std::collections::BTreeMap;

use super::Finding;
use crate::aws::Table;
use crate::base::error::Result;
use crate::pipeline::Pipeline;
use crate::source::table::TableReader;
use crate::target::{Concealer, HashKey, Layout, Observations, Policy, State, Target, View};

const SAMPLE_ITEMS: usize = 1000;

type Views = BTreeMap<String, View>;

pub async fn check(pipeline: &Pipeline, table: &Table, policy: Option<&Policy>) -> Vec<Finding> {
    let section = pipeline.settings.section(&table.source.name).ok().flatten();
    let views = section.map(|section| section.views.clone()).unwrap_or_default();
    let has_paths = |policy: &&Policy| {
        let mut paths = policy.private_paths().chain(policy.include.iter().flatten());
        paths.next().is_some() || policy.declarations().next().is_some() || !views.is_empty()
    };
    let Some(policy) = policy.filter(has_paths) else { return Vec::new() };
    let (observations, target) = match review(pipeline, table, policy, &views).await {
        Ok(review) => review,
        Err(error) if error.is_usage() => {
            return vec![Finding::problem("items", error.to_string(), "# edit the configuration")];
        }
        Err(error) => {
            let fix = format!("{} sts get-caller-identity  # needs dynamodb:Scan", table.aws.cli());
            return vec![Finding::warning("items", format!("no sample can be read: {error}"), fix)];
        }
    };
    let sample = format!("a sample of {} items", observations.items);
    let unmatched = observations.unmatched(&target, true).into_iter().map(|subject| {
        let message = format!("{subject} matches nothing in {sample}");
        Finding::warning("items", message, "# check its spelling against an item that has it")
    });
    let made = observations.warnings.iter().map(|warning| {
        Finding::warning("items", warning.to_string(), format!("# {}", warning.fix()))
    });
    let findings: Vec<_> = unmatched.chain(made).collect();
    if findings.is_empty() {
        return vec![Finding::ok("items", format!("the configuration fits {sample}"))];
    }
    findings
}

async fn review(
    pipeline: &Pipeline,
    table: &Table,
    policy: &Policy,
    views: &Views,
) -> Result<(Observations, Target)> {
    let rules = pipeline.settings.rules.clone();
    let mut state =
        State::new(table.source.clone(), policy.clone(), Layout::new(&table.keys, policy, &rules)?);
    state.set_views(views)?;
    let sample = TableReader::new(&pipeline.retry, table, None).await.sample(SAMPLE_ITEMS).await?;
    let (empty, mut observations) =
        (Target::new("", state.clone(), &rules), Observations::default());
    // Any key will do, since no hash is shown or stored.
    let concealer = Concealer { target: &empty, hash_key: Some(&HashKey::new("")) };
    let items: Vec<_> =
        sample.iter().map(|(key, item)| concealer.item(key, item, &mut observations)).collect();
    state.claim(&empty.unclaimed(items.iter()), &[], &rules)?;
    let target = Target::new("", state, &rules);
    for ((key, _), item) in sample.iter().zip(&items) {
        target.encoder().encode_content(key, Some(item), &mut observations);
    }
    Ok((observations, target))
}
