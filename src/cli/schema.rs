//! `dynamerge schema`

use serde_json::{Value, json};

use super::arguments::Schema;
use super::{Output, Verdict, dbt, many};
use crate::base::error::Result;
use crate::config;
use crate::jobs::selection::TableList;
use crate::pipeline::Pipeline;

/// Prints the targets' configuration. The text forms one valid file, even for several tables.
pub async fn run(pipeline: &Pipeline, options: &Schema, output: &Output) -> Result<Verdict> {
    let selection = options.tables.selection();
    let tables = selection.tables(pipeline, TableList::Targets).await?;
    let find = async |table: &str| Ok((table.to_owned(), pipeline.target(table).await?));
    let found = match selection.only_table() {
        Some(table) => vec![find(table).await?],
        None => many::gather(&tables, output, find).await?,
    };
    let verdict = Verdict::done_if(found.len() == tables.len());
    if options.dbt {
        dbt::print(pipeline, found.iter().map(|(_, target)| target), output)?;
        return Ok(verdict);
    }
    if options.sql {
        let targets = Vec::from_iter(found.iter().map(|(_, target)| target));
        let statements =
            pipeline.retry.run(async || pipeline.schema().view_statements(&targets).await).await?;
        if statements.is_empty() {
            tracing::info!(
                "there are no views to make, since none is configured; query the tables themselves"
            );
        }
        for statement in statements {
            output.result(json!({"sql": statement}), format!("{statement};"))?;
        }
        return Ok(verdict);
    }
    for (position, (table, target)) in found.iter().enumerate() {
        let text = config::describe(target, pipeline.settings.inbox_setting(table));
        let mut json: Value = toml::from_str(&text).unwrap_or_default();
        if selection.only_table().is_none() {
            json["table"] = table.as_str().into();
        }
        let gap = if position > 0 { "\n" } else { "" };
        output.result(json, format!("{gap}{}", text.trim_end()))?;
    }
    Ok(verdict)
}
