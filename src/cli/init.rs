//! `dynamerge init`

use std::collections::HashSet;

use serde_json::json;

use super::arguments::Init;
use super::{Output, Verdict, many};
use crate::aws::Aws;
use crate::base::error::Result;
use crate::jobs::init::{Sample, propose};

pub async fn run(aws: &Aws, options: &Init, output: &Output) -> Result<Verdict> {
    let read = async |table: &str| Sample::read(aws, table, options.sample as usize).await;
    let (selection, mut seen) = (options.tables.selection(), HashSet::new());
    let tables = selection.in_dynamodb(aws).await?;
    let mut samples = match selection.only_table() {
        Some(table) => vec![read(table).await?],
        None => many::gather(&tables, output, read).await?,
    };
    let is_whole = samples.len() == tables.len();
    // A table may have been named twice, by its name and by its ARN.
    samples.retain(|sample| seen.insert(sample.table.clone()));
    for (position, (sample, text)) in samples.iter().zip(propose(&samples)).enumerate() {
        let gap = if position > 0 { "\n" } else { "" };
        let json = json!({"table": sample.table, "items": sample.items.len(), "config": text});
        output.result(json, format!("{gap}{}", text.trim_end()))?;
    }
    Ok(Verdict::done_if(is_whole))
}
