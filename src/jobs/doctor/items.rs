//! Tries the paths, the declared columns and the views on a sample of the table.

use std::collections::BTreeMap;

use super::Finding;
use crate::aws::Table;
use crate::base::error::Result;
use crate::base::words::counted;
use crate::pipeline::{Pipeline, SourceTable, lines_to_add};
use crate::source::table::TableReader;
use crate::target::{
    Concealer, HashKey, Layout, Observations, Policy, State, Target, View, Warning,
};

type Views = BTreeMap<String, View>;

pub async fn check(
    pipeline: &Pipeline,
    table: &Table,
    policy: Option<&Policy>,
    is_new: bool,
) -> Vec<Finding> {
    let section = pipeline.settings.section(&table.source.name).ok().flatten();
    let views = section.map(|section| section.views.clone()).unwrap_or_default();
    let has_paths = |policy: &&Policy| {
        policy.is_private()
            || !policy.filter.is_empty()
            || policy.declarations().next().is_some()
            || !views.is_empty()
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
    let sample =
        format!("a sample of {}", counted(observations.items.max(observations.tested), "item"));
    let unmatched = observations.unmatched(&target, true).into_iter().map(|subject| {
        let message = format!("{subject} matches nothing in {sample}");
        Finding::warning("items", message, "# check its spelling against an item that has it")
    });
    let others =
        observations.warnings.iter().filter(|warning| !matches!(warning, Warning::Copied { .. }));
    let made = others.map(|warning| {
        Finding::warning("items", warning.to_string(), format!("# {}", warning.fix()))
    });
    if observations.has_none_passed() {
        let message = pipeline.settings.none_passes(&table.source.name, &sample);
        return [Finding::problem("items", message, "# edit the configuration")]
            .into_iter()
            .chain(made)
            .collect();
    }
    let copied = observations.copies.paths().map(|(path, found)| {
        let finding = if is_new && found.is_usual() { Finding::problem } else { Finding::warning };
        finding(
            "privacy",
            found.describe(path),
            format!("# {}", lines_to_add(&target, [found].into_iter())),
        )
    });
    let findings: Vec<_> = unmatched.chain(made).chain(copied).collect();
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
    let sample = TableReader::new(&pipeline.retry, table, None)
        .await
        .sample(SourceTable::SAMPLE_ITEMS)
        .await?;
    let (empty, mut observations) =
        (Target::new("", state.clone(), &rules), Observations::default());
    // Any key will do, since no hash is shown or stored.
    let concealer = Concealer { target: &empty, hash_key: Some(&HashKey::new("")) };
    let mut items = Vec::new();
    for (key, item) in &sample {
        items.extend(concealer.admitted(key, item, &mut observations)?);
    }
    state.claim(&empty.unclaimed(items.iter().map(|(_, item)| item)), &[], &rules)?;
    let target = Target::new("", state, &rules);
    for (key, item) in &items {
        target.encoder().encode_content(key, Some(item), &mut observations);
    }
    observations
        .copies
        .add_across(&target, &Vec::from_iter(sample.iter().map(|(key, item)| (key, item))));
    Ok((observations, target))
}
