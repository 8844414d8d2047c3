//! `dynamerge merge`

use serde_json::json;

use super::{Output, Verdict};
use crate::base::error::Result;
use crate::pipeline::{Merged, Pipeline};

pub async fn run(pipeline: &Pipeline, table: Option<&str>, output: &Output) -> Result<Verdict> {
    let names = match table {
        Some(table) => vec![pipeline.target(table).await?.name],
        None => pipeline.retry.run(async || pipeline.schema().targets().await).await?,
    };
    let mut is_complete = true;
    if names.is_empty() {
        tracing::info!("this destination has no targets yet");
    }
    for (name, merged) in pipeline.merger.merge_each(names).await {
        match merged {
            Ok(Merged { merged, changed, .. }) => {
                let json = json!({"target": name, "merged": merged, "changed": changed});
                output.result(json, format!("{name}: merged {merged}, changed {changed}"))?;
            }
            Err(error) => {
                tracing::error!("{name}: {error}");
                is_complete = false;
            }
        }
    }
    Ok(Verdict::done_if(is_complete))
}
