//! Targets as a dbt source, for `schema --dbt`.

use serde::Serialize;
use serde_json::{Value, json};

use super::Output;
use crate::base::error::{Error, Result};
use crate::pipeline::Pipeline;
use crate::target::{Target, names, slot};

#[derive(Serialize)]
struct File<'a> {
    version: u8,
    sources: [Source<'a>; 1],
}

#[derive(Serialize)]
struct Source<'a> {
    name: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    database: Option<&'a str>,
    schema: &'a str,
    loader: &'a str,
    /// Names are quoted, since a table may be named `order`.
    quoting: Value,
    tables: Vec<Relation>,
}

#[derive(Serialize)]
struct Relation {
    name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    identifier: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    config: Option<Value>,
}

pub fn print<'a>(
    pipeline: &Pipeline,
    targets: impl Iterator<Item = &'a Target>,
    output: &Output,
) -> Result<()> {
    let schema = pipeline.schema();
    let relation = |name: String, config| Relation {
        identifier: Some(schema.stored_name(&name)).filter(|stored| *stored != name),
        name,
        config,
    };
    let (mut tables, mut unions) = (Vec::new(), std::collections::BTreeSet::new());
    for target in targets {
        unions.extend(target.state.status.views.union.clone());
        // Staleness is only a warning, since a table that nobody writes to looks stale too.
        let freshness = json!({"warn_after": {"count": 24, "period": "hour"}});
        let config =
            json!({"loaded_at_field": target.field(slot::LOADED_AT).name, "freshness": freshness});
        tables.push(relation(target.name.clone(), Some(config)));
        let others = schema.view_names(target).into_iter().chain([target.table(names::TOMBSTONES)]);
        tables.extend(others.map(|name| relation(name, None)));
    }
    tables.extend(unions.into_iter().map(|name| relation(name, None)));
    let (database, schema) = schema.namespace();
    let capabilities = pipeline.capabilities();
    if capabilities.is_local_file && !capabilities.has_views {
        tracing::warn!(
            "a folder of Iceberg tables has no schema, so the source names {schema:?}; change that to the schema in which your engine shows the tables"
        );
    }
    let quoting = json!({"database": true, "schema": true, "identifier": true});
    let source = Source { name: "dynamo", database, schema, loader: "dynamerge", quoting, tables };
    let file = File { version: 2, sources: [source] };
    let yaml = serde_norway::to_string(&file)
        .map_err(|error| Error::fatal(format!("the YAML cannot be written: {error}")))?;
    output.result(json!(file), yaml.trim_end())
}
