//! Takes the samples from files: a NoSQL Workbench model, the output of a scan, or lines of items.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::Path;

use super::{Sample, words};
use crate::aws::Aws;
use crate::base::error::{Error, Result};
use crate::change::{Action, OrderToken};
use crate::item::{Item, Key};
use crate::source::files::{self, FileItem};
use crate::source::sample::{WHOLE_BYTES, WHOLE_TIMES, prefix_of};

const LISTED_FAILURES: usize = 20;
/// Once a sample is full, it still takes this many items of each layout, for up to `MOST_LAYOUTS` of them.
const PER_LAYOUT: usize = 20;
const MOST_LAYOUTS: usize = 1000;
/// The usual names of a partition key and of a sort key.
const KEY_NAMES: [&str; 2] = ["pk partition_key hash_key", "sk sort_key range_key"];

pub struct Files<'a> {
    pub paths: &'a [String],
    /// Without it, every table that the files name is read.
    pub table: Option<&'a str>,
    pub keys: &'a [String],
    pub count: usize,
}

#[derive(Default)]
struct Gathered {
    items: Vec<Item>,
    bytes: usize,
    layouts: HashMap<Vec<String>, usize>,
    /// The key attributes, if a file names them.
    keys: Vec<String>,
    /// The facet of some of the items, by their positions.
    facets: Vec<(usize, String)>,
}

impl Files<'_> {
    /// Returns a sample of each table, and whether every item could be read.
    pub async fn read(&self, aws: &Aws) -> Result<(Vec<Sample>, bool)> {
        let mut batches = files::read_items(aws, self.paths, self.table, OrderToken::first_at(0))?;
        let (mut tables, mut page_key, mut failures) =
            (BTreeMap::<_, Gathered>::new(), Vec::new(), 0);
        while let Some(batch) = batches.next().await? {
            let mut problems = batch.problems;
            for (item, (file, line)) in batch.records.into_iter().zip(batch.places) {
                match item {
                    Ok(mut item) => {
                        tables.entry(item.table.take()).or_default().add(item, self.count)
                    }
                    Err(error) => problems.push(error.at(format_args!("{file}: line {line}"))),
                }
            }
            let room = LISTED_FAILURES.saturating_sub(failures);
            problems.iter().take(room).for_each(|problem| tracing::error!("{problem}"));
            failures += problems.len();
            page_key = if batch.page_key.is_empty() { page_key } else { batch.page_key };
        }
        if tables.is_empty() {
            return Err(Error::usage(if failures > 0 {
                "nothing is left to propose a configuration from"
            } else {
                "the files hold no item"
            }));
        }
        if failures > 0 {
            tracing::warn!("the proposal is made without what could not be read");
        }
        if let Some(unnamed) = tables.remove(&None) {
            let known = tables.entry(Some(self.name_of_table()?)).or_default();
            known.items.extend(unnamed.items);
            known.keys = [&known.keys, &unnamed.keys]
                .into_iter()
                .max_by_key(|keys| keys.len())
                .cloned()
                .unwrap_or_default();
        }
        let sample = |(table, gathered): (Option<String>, Gathered)| {
            let table = table.unwrap_or_default();
            let keys = self.key_names(&table, &gathered, &page_key)?;
            keyed(table, &keys, gathered)
        };
        Ok((tables.into_iter().map(sample).collect::<Result<_>>()?, failures == 0))
    }

    fn name_of_table(&self) -> Result<String> {
        let file = self.paths.first().and_then(|path| Path::new(path).file_name()?.to_str());
        let stem = file.and_then(|name| name.split('.').next()).filter(|stem| stem.len() > 2);
        match (self.table, stem) {
            (Some(table), _) => Ok(table.to_owned()),
            (None, Some(stem)) => {
                tracing::warn!(
                    "the files do not name their table, so it is called {stem:?}; to choose the name, run `dynamerge init TABLE --from-files …`"
                );
                Ok(stem.to_owned())
            }
            (None, None) => Err(Error::usage(
                "the files do not name their table; name it first, as in `dynamerge init Orders --from-files …`",
            )),
        }
    }

    fn key_names(
        &self,
        table: &str,
        gathered: &Gathered,
        page_key: &[String],
    ) -> Result<Vec<String>> {
        if let Some(known) = [self.keys, &gathered.keys].into_iter().find(|keys| !keys.is_empty()) {
            return Ok(known.to_vec());
        }
        let names =
            || gathered.items.iter().take(1).flat_map(Item::iter).map(|(name, _)| name.to_owned());
        let usual = |phrases: &&str| names().find(|name| words::is(name, phrases));
        let mut guess: Vec<_> = KEY_NAMES.iter().map_while(usual).collect();
        if guess.is_empty() {
            guess =
                if page_key.len() == 1 { page_key.to_vec() } else { Vec::from_iter(usual(&"id")) };
        }
        if guess.is_empty() {
            return Err(Error::usage(format!(
                "the files do not say which attributes are the key of {table:?}; name them with --keys, as in --keys email, or with a sort key --keys customerId,orderId"
            )));
        }
        tracing::warn!(
            "the key of {table:?} is taken to be {guess:?}; if that is wrong, name it with --keys"
        );
        Ok(guess)
    }
}

impl Gathered {
    /// Keeps the item while there is room, and after that only if few items are like it. A file may be sorted by kind.
    fn add(&mut self, FileItem { entry, key_names, facet, .. }: FileItem, count: usize) {
        let Action::Put(item) = entry.action else { return };
        if !key_names.is_empty() {
            self.keys = key_names;
        }
        if self.items.len() >= WHOLE_TIMES * count || self.bytes >= WHOLE_BYTES {
            let part = |(name, value): (&str, &crate::item::Value)| {
                let is_key = self.keys.iter().any(|key| key == name)
                    || KEY_NAMES.iter().any(|usual| words::is(name, usual));
                format!(
                    "{name} {}",
                    if is_key { prefix_of(&value.to_text()).to_owned() } else { String::new() }
                )
            };
            let layout = Vec::from_iter(item.iter().map(part));
            let is_full = self.layouts.len() >= MOST_LAYOUTS || self.bytes >= 4 * WHOLE_BYTES;
            if is_full || self.layouts.get(&layout) >= Some(&PER_LAYOUT) {
                return;
            }
            *self.layouts.entry(layout).or_default() += 1;
        }
        self.bytes += item.bytes();
        self.facets.extend(facet.map(|facet| (self.items.len(), facet)));
        self.items.push(item);
    }
}

/// Fails unless every item has these keys, and no two different items have the same.
fn keyed(table: String, names: &[String], gathered: Gathered) -> Result<Sample> {
    let hint = "name the whole key with --keys, the partition key first";
    let with_key = |item: Item| {
        let key = Key::of(&item, names.iter().map(String::as_str)).map_err(|error| {
            let near = item.name_in_other_case(names);
            let hint = near.map_or(hint.to_owned(), |near| format!("did you mean {near:?}?"));
            Error::usage(format!("table {table:?}: {error}; {hint}"))
        });
        Ok((key?, item))
    };
    let mut items = gathered.items.into_iter().map(with_key).collect::<Result<Vec<_>>>()?;
    let facets =
        gathered.facets.into_iter().map(|(item, facet)| (items[item].0.clone(), facet)).collect();
    if let [first, second] = names
        && words::is(first, KEY_NAMES[1])
        && words::is(second, KEY_NAMES[0])
    {
        tracing::warn!(
            "{first:?} is taken for the partition key, since it comes first; if it is the sort key, pass --keys {second},{first}"
        );
    }
    items.sort_by_cached_key(|(key, _)| key.to_json());
    items.dedup();
    if items.iter().map(|(key, _)| key).collect::<HashSet<_>>().len() < items.len() {
        return Err(Error::usage(format!(
            "different items of {table:?} have the same {names:?}; {hint}"
        )));
    }
    let type_of = |name: &String| items.first()?.0.schema().find(|(own, _)| own == name);
    let keys =
        names.iter().filter_map(type_of).map(|(name, kind)| (name.to_owned(), kind)).collect();
    let items = items.into_iter().map(|(_, item)| item).collect();
    Ok(Sample { facets, ..Sample::new(table, keys, None, items) })
}
