//! Tries a new policy on the stored rows, and refuses one that is almost certainly a mistake.

use super::Plan;
use crate::base::error::{Error, Result};
use crate::base::words::counted;
use crate::item::{Item, Key};
use crate::pipeline::{Pipeline, SourceTable, check_copies};
use crate::source::table::TableReader;
use crate::target::{Copies, Filter, Policy, Target, Test};

const SAMPLE_BYTES: usize = 8 << 20;

pub struct Trial<'a> {
    old: &'a Policy,
    next: &'a Target,
    adds_private_path: bool,
    copies: Copies,
    /// The first rows, and their size.
    sample: (Vec<(Key, Item)>, usize),
    /// The paths of the new tests that no row has had so far.
    unmet: Filter,
    rows: u64,
    passing: u64,
}

impl<'a> Trial<'a> {
    pub fn new(old: &'a Policy, next: &'a Target, tests: &Filter) -> Self {
        let new = &next.state.policy;
        let mut paths = new.private_paths().chain(new.hash_parts.keys());
        let adds_private_path = paths.any(|path| is_newly_private(path, old, new));
        let unmet = tests.keys().map(|path| (path.clone(), Test::Exists(false))).collect();
        let (copies, sample) = Default::default();
        Self { old, next, adds_private_path, copies, sample, unmet, rows: 0, passing: 0 }
    }

    /// Adds a live row. What the old policy left in clear stands for the item.
    pub fn add(&mut self, key: &Key, item: &Item, passes: bool) {
        (self.rows, self.passing) = (self.rows + 1, self.passing + u64::from(passes));
        if self.adds_private_path {
            self.copies.sample(self.next, key, item);
            let (rows, bytes) = &mut self.sample;
            *bytes += item.bytes();
            rows.extend((*bytes < SAMPLE_BYTES).then(|| (key.clone(), item.clone())));
        }
        self.unmet.retain(|path, test| {
            self.old.passes(&[(path.clone(), test.clone())].into(), key, item)
        });
    }

    pub async fn judge(mut self, pipeline: &Pipeline, plan: &Plan) -> Result<()> {
        let (new, table) = (&self.next.state.policy, &self.next.state.source.name);
        self.copies.add_across(
            self.next,
            &Vec::from_iter(self.sample.0.iter().map(|(key, item)| (key, item))),
        );
        for path in self.unmet.keys().filter(|_| self.rows > 0) {
            pipeline
                .warnings
                .once(format!("no row has the path {path:?} of `where`; check its spelling"));
        }
        check_copies(self.next, &self.copies, |path| is_newly_private(path, self.old, new))?;
        if self.rows == 0 || (self.passing > 0 && plan.sieve.untestable.is_empty()) {
            return Ok(());
        }
        let refusal = |items: String| {
            let message = pipeline.settings.none_passes(table, &items);
            Err(Error::usage(format!("{message}; nothing was changed")))
        };
        // The rows cannot show that anything would be left, but DynamoDB may.
        match sample(pipeline, table).await {
            Ok(items) if items.iter().any(|(key, item)| new.admits(key, item)) => Ok(()),
            _ if self.passing == 0 => refusal(format!("the {}", counted(self.rows, "stored row"))),
            Ok(items) if items.is_empty() => Ok(()),
            Ok(items) => refusal(format!("a sample of {}", counted(items.len() as u64, "item"))),
            Err(error) => {
                tracing::warn!(
                    "`where` was tried on no item, since no sample can be read: {error}"
                );
                Ok(())
            }
        }
    }
}

fn is_newly_private(path: &str, old: &Policy, new: &Policy) -> bool {
    match new.hash_parts.get(path) {
        Some(parts) => old.hash_parts.get(path) != Some(parts),
        None => old.private_paths().all(|private| private != path),
    }
}

async fn sample(pipeline: &Pipeline, table: &str) -> Result<Vec<(Key, Item)>> {
    let table = pipeline.settings.aws.describe_within(table, 5).await?;
    TableReader::new(&pipeline.retry, &table, None).await.sample(SourceTable::SAMPLE_ITEMS).await
}
