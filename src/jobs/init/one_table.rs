//! The items that the OneTable library stores for itself: markers of unique values, its schema and its migrations.

use crate::item::{Item, Value};
use crate::target::Test;

/// Returns the tests that leave out those of them that are among `items`.
pub fn filter(partition_key: &str, items: &[Item]) -> Vec<(String, Test)> {
    let kinds = ["_Schema", "_Migration"].map(|kind| Value::S(kind.into()));
    let own =
        [(partition_key, Test::Prefix("_unique#".into())), ("_type", Test::OneOf(kinds.into()))];
    let found =
        own.into_iter().filter(|(name, test)| items.iter().any(|item| test.passes(item.get(name))));
    found.map(|(name, test)| (name.to_owned(), Test::Not(Box::new(test)))).collect()
}
