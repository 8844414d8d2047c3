//! Tries a view on the sample, and narrows it until it shows one kind of item and no other.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use super::Sample;
use super::entities::Entity;
use super::keys::{KeyPatterns, text};
use crate::item::Item;
use crate::target::{ColumnType, Test, View, names};

/// Adds the tests that keep other kinds out, as where `ORDER#${id}` also fits `ORDER#1#LINE#2`. Returns whether the
/// view then shows just the entity's items, which are at the positions `members` of the sample.
pub fn narrow(
    Entity { view, items: own, doubts, .. }: &mut Entity,
    (sample, members): (&Sample, &[usize]),
    keys: &[KeyPatterns],
    is_stored: &dyn Fn(&str) -> bool,
) -> bool {
    let is_own: HashSet<_> = members.iter().collect();
    let is_intruder = |item: &usize| !is_own.contains(item) && shows(view, &sample.items[*item]);
    let mut intruders: Vec<_> = (0..sample.items.len()).filter(is_intruder).collect();
    // A label in the key holds for every item, while an attribute may only happen to be in the sampled ones.
    for key in keys {
        let is_foreign = |label: &String| {
            own.iter()
                .all(|item| text(item, key.attribute).is_some_and(|text| !text.contains(label)))
        };
        let labels: BTreeSet<_> =
            intruders.iter().flat_map(|item| key.inner_labels(*item)).collect();
        let labels: Vec<_> = labels.into_iter().filter(is_foreign).collect();
        if !labels.is_empty() && !view.tests.contains_key(key.attribute) {
            let test = Test::Not(Box::new(Test::Contains(labels)));
            intruders.retain(|item| test.passes(sample.items[*item].get(key.attribute)));
            view.tests.insert(key.attribute.to_owned(), test);
        }
    }
    let mut intruders: Vec<_> = intruders.iter().map(|item| &sample.items[*item]).collect();
    while !intruders.is_empty() {
        let kept_out = |(name, test): &(&str, Test)| {
            intruders.iter().filter(|item| !test.passes(item.get(name))).count()
        };
        let is_usable = |(name, test): &(&str, Test)| {
            !view.tests.contains_key(*name)
                && is_stored(name)
                && !name.contains('.')
                && !view.variables().contains(&names::fold(name))
                && own.iter().all(|item| test.passes(item.get(name)))
        };
        // Of tests that are equally good, the first is taken.
        let best =
            tests(own, &intruders, sample).into_iter().filter(is_usable).rev().max_by_key(kept_out);
        let Some((name, test)) = best.filter(|best| kept_out(best) > 0) else { return false };
        intruders.retain(|item| test.passes(item.get(name)));
        let (ours, theirs) =
            if test == Test::Exists(true) { ("has", "lack") } else { ("lacks", "have") };
        doubts.insert(format!(
            "The keys also fit another kind of item. Check that every item of this kind {ours} {name:?}, and that the others {theirs} it."
        ));
        view.tests.insert(name.to_owned(), test);
    }
    own.iter().all(|item| shows(view, item))
}

fn shows(view: &View, item: &Item) -> bool {
    let mut variables = BTreeMap::new();
    let fits = view.templates.iter().all(|(attribute, template)| {
        let Some(values) = text(item, attribute).and_then(|text| template.read(text)) else {
            return false;
        };
        template
            .columns()
            .zip(values)
            .all(|(name, value)| *variables.entry(name).or_insert(value) == value)
    });
    fits && view.tests.iter().all(|(attribute, test)| test.passes(item.get(attribute)))
}

/// Returns the tests that may tell `own` from `intruders`. They name no value, since those may be private.
fn tests<'a>(own: &[&'a Item], intruders: &[&'a Item], sample: &Sample) -> Vec<(&'a str, Test)> {
    let names = |items: &[&'a Item]| -> BTreeSet<&'a str> {
        items.iter().flat_map(|item| item.iter().map(|(name, _)| name)).collect()
    };
    // A value of another type than its column's is rescued, and so looks missing to a view.
    let has_one_type = |name: &&str| {
        let mut kinds = sample.items.iter().filter_map(|item| ColumnType::of(item.get(name)?));
        kinds.next().is_some_and(|first| kinds.all(|kind| kind == first))
    };
    let present =
        names(own).into_iter().filter(has_one_type).map(|name| (name, Test::Exists(true)));
    let absent =
        names(intruders).into_iter().filter(has_one_type).map(|name| (name, Test::Exists(false)));
    present.chain(absent).collect()
}
