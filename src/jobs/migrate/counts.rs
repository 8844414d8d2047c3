//! Counts the stored values that a plan's steps remove, or leave without a place in their column.

use super::Plan;
use super::plan::Subject;
use crate::base::error::Result;
use crate::destination::RowSet;
use crate::item::{Item, Value};
use crate::pipeline::Pipeline;
use crate::target::{Observations, Redaction, Row, Target, closest};

pub async fn count(pipeline: &Pipeline, target: &Target, plan: &mut Plan) -> Result<()> {
    let next = target.with_state(plan.next.clone());
    let mut counts: Vec<_> =
        plan.steps.iter_mut().filter_map(|step| Some((step.subject.clone()?, 0, step))).collect();
    let catalogue = pipeline.schema().catalogue(target).await?;
    // Halfway through a swap, or after a table was dropped, the tables are not what the state describes.
    let is_readable = catalogue.has_tables_of(target) && target.state.status.swap().is_none();
    if !is_readable {
        return Ok(());
    }
    let mut observations = Observations::default();
    let (old, new) = (&target.state, &next.state);
    if new.policy.declarations().ne(old.policy.declarations())
        || new.status.views.configured != old.status.views.configured
    {
        let redaction = Redaction::new(&old.policy, &new.policy, &plan.removed);
        let sample = RowSet::Live { limit: Some(1000) };
        for row in pipeline.reads().rows(target, &catalogue, sample).await? {
            if let Some(key) = target.decoder().key_of(&row) {
                let (item, _) = redaction.apply(target.decoder().item_of(&row));
                next.encoder().encode_content(&key, Some(&item), &mut observations);
            }
        }
    }
    pipeline.warnings.report(&pipeline.settings, &new.source.name, observations);
    if counts.is_empty() {
        return Ok(());
    }
    let bar = crate::base::progress::bar("counting", 0);
    let mut take = async |page: Vec<Row>| {
        for row in &page {
            let mut item = Item::clone(&target.decoder().item_of(row));
            for (name, value) in
                target.decoder().key_of(row).iter().flat_map(|key| key.attributes().iter())
            {
                item.insert(name, value.clone());
            }
            counts.iter_mut().for_each(|(subject, count, _)| {
                *count += affected(subject, &item, &next, old.policy.packed)
            });
        }
        bar.inc(page.len() as u64);
        pipeline.retry.record_progress();
        Ok(())
    };
    pipeline.reads().read_whole(target, &catalogue, RowSet::All, &mut take).await?;
    if old.policy.history && new.policy.history {
        pipeline.reads().read_whole(target, &catalogue, RowSet::Records, &mut take).await?;
    }
    counts.into_iter().for_each(|(_, count, step)| step.values = Some(count));
    Ok(())
}

fn affected(subject: &Subject, item: &Item, next: &Target, was_packed: bool) -> u64 {
    match subject {
        Subject::Path(path) => {
            next.state.policy.remove_stored(&mut item.clone(), path, was_packed).values as u64
        }
        Subject::NotIncluded => {
            let mut kept = item.clone();
            next.state.policy.keep_included_of_stored(&mut kept);
            let loses = |(name, value): &(&str, &Value)| {
                next.key_text(name).is_none() && kept.get(name) != Some(value)
            };
            item.iter().filter(loses).count() as u64
        }
        Subject::Column(attribute) => {
            let value = item.get(attribute).unwrap_or(&Value::Null);
            next.field_of(attribute)
                .is_some_and(|field| !closest(value, field, &next.rules).1)
                .into()
        }
    }
}
