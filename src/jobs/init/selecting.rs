//! Tries a view on the sample, and narrows it until it shows one kind of item and no other.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use super::Sample;
use super::keys::text;
use crate::item::Item;
use crate::target::{ColumnType, Test, View, names};

/// Adds the tests that keep other kinds out, as where `ORDER#${id}` also fits `ORDER#1#LINE#2`. Returns whether the
/// view then shows just the items of `own`.
pub fn narrow(
    view: &mut View,
    own: &[&Item],
    sample: &Sample,
    is_stored: &dyn Fn(&str) -> bool,
) -> bool {
    let is_own: HashSet<_> = own.iter().map(|item| std::ptr::from_ref(*item)).collect();
    let others = sample.items.iter().filter(|item| !is_own.contains(&std::ptr::from_ref(*item)));
    let mut intruders: Vec<_> = others.filter(|item| shows(view, item)).collect();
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
