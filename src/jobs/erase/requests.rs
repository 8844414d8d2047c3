//! Parses the keys that a user asks to erase. No error message repeats a value.

use std::collections::HashSet;

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::base::error::{Error, Result, abridged};
use crate::item::{Item, Key, KeyType, Number, Value};
use crate::pipeline::Pipeline;
use crate::target::Target;

/// Returns the keys in order, without duplicates. Each entry of `named` is a place to cite in errors, and the key's
/// attributes. A number or a binary may be given as text.
pub async fn requests(
    pipeline: &Pipeline,
    target: &Target,
    named: Vec<(String, Item)>,
) -> Result<Vec<Key>> {
    let (schema, mut keys, mut seen) =
        (target.state.layout.key_schema(), Vec::new(), HashSet::new());
    let mut partition_keys = HashSet::new();
    for (place, attributes) in named {
        let key = typed(&schema, &attributes)
            .map_err(|cause| Error::usage(format!("{place}: {cause}")))?;
        if let [(name, _)] = key.schema().collect::<Vec<_>>()[..]
            && schema.len() > 1
            && partition_keys.insert(name.to_owned())
        {
            check_partition_key(pipeline, target, name).await.map_err(|error| error.at(&place))?;
        }
        if seen.insert(key.clone()) {
            keys.push(key);
        }
    }
    Ok(keys)
}

fn typed(schema: &[(String, KeyType)], attributes: &Item) -> Result<Key, String> {
    let names =
        || schema.iter().map(|(name, _)| format!("{name:?}")).collect::<Vec<_>>().join(" and ");
    let mut key = Item::default();
    for (name, value) in attributes.iter() {
        let Some((_, key_type)) = schema.iter().find(|(known, _)| known == name) else {
            // The name may really be a value, from a file that has no header.
            let shown = name.chars().all(|letter| letter.is_alphabetic() || "_- ".contains(letter));
            let name =
                if shown { format!("{:?}", abridged(name, 40)) } else { "a name here".to_owned() };
            return Err(format!(
                "{name} is not a key attribute; as DynamoDB names them, they are {}; give only those, and in a CSV file put them on the first line",
                names()
            ));
        };
        let value = match (key_type, value) {
            (_, Value::S(text)) if text.is_empty() => {
                Err("is empty; for a whole partition, leave the sort key's name out too")
            }
            (KeyType::S, Value::S(_)) | (KeyType::N, Value::N(_)) | (KeyType::B, Value::B(_)) => {
                Ok(value.clone())
            }
            (KeyType::S, _) => Err("must be a string"),
            (KeyType::N, Value::S(text)) => {
                Number::parse(text.trim()).map(Value::N).ok_or("must be a number")
            }
            (KeyType::N, _) => Err("must be a number"),
            (KeyType::B, Value::S(text)) => {
                BASE64_STANDARD.decode(text.trim()).map(Value::B).or(Err("must be base64"))
            }
            (KeyType::B, _) => Err("must be base64"),
        };
        key.insert(name, value.map_err(|cause| format!("the value of {name:?} {cause}"))?);
    }
    Key::new(key).map_err(|_| format!("there is no key; its attributes are {}", names()))
}

/// Fails unless `name` is known to be the partition key. A sort key alone would select other people's items.
async fn check_partition_key(pipeline: &Pipeline, target: &Target, name: &str) -> Result<()> {
    let (state, table) = (&target.state, &target.state.source.name);
    let configured = pipeline.settings.declared_keys(table)?;
    let mut declared = configured.into_iter().chain(state.policy.keys.clone());
    // A record does not say which key is which. If the order was not known, the layout sorts the keys by name.
    let keys: Vec<_> = state.layout.keys.iter().map(|key| &key.column.attribute).collect();
    let stored = keys.first().filter(|first| !keys.is_sorted() || first.eq_ignore_ascii_case("pk"));
    let known = match declared.next().or(stored.map(|first| (*first).clone())) {
        None => {
            let described = pipeline.settings.aws.describe_within(table, 2).await.ok();
            described.and_then(|table| table.key_names().next().map(String::from))
        }
        first => first,
    };
    match known {
        Some(first) if first == name => Ok(()),
        Some(first) => Err(Error::usage(format!(
            "{name:?} is the sort key; give the partition key {first:?}, with it or alone"
        ))),
        None => Err(Error::usage(format!(
            "{name:?} alone is not known to be the partition key; give both keys or, if it is, declare it first in the configuration's `keys`"
        ))),
    }
}
