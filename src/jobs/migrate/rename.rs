//! Finds the target that `migrate --rename` is to move.

use crate::base::error::{Error, Result};
use crate::base::suggest::quote;
use crate::pipeline::Pipeline;
use crate::target::{Rename, Target};

/// Returns the target to move and its rename, or `None` if the table has no target under another name.
pub async fn needed(pipeline: &Pipeline, table: &str) -> Result<Option<(Target, Rename)>> {
    if pipeline.settings.config.is_none() {
        return Err(Error::usage(
            "--rename takes the new name from the configuration's `target`; give one with --config",
        ));
    }
    let (to, mut others) =
        (pipeline.settings.target_name(table)?, pipeline.registry.elsewhere(table).await?);
    let rename = |old: &Target| Rename { from: old.name.clone(), to: to.clone() };
    if let Some(begun) = others.iter().find(|old| old.state.status.rename() == Some(&rename(old))) {
        return Ok(Some((begun.clone(), rename(begun))));
    }
    let Some(old) = others.pop() else { return Ok(None) };
    if let Some(other) = others.pop() {
        return Err(Error::usage(format!(
            "{} and {} both hold table {table:?}, so it is not clear which to rename; drop one",
            other.name, old.name
        )));
    }
    if let Some(taken) = pipeline.schema().load(&to).await? {
        let hint = match taken.state.source.name == table {
            true => format!(
                "if it was made by mistake, remove it with `dynamerge drop {}`",
                quote(table)
            ),
            false => "choose another `target`".to_owned(),
        };
        return Err(Error::fatal(format!(
            "{} cannot be renamed, since {to} is a target already, of table {}; {hint}",
            old.name, taken.state.source
        )));
    }
    pipeline.schema().check_all_vacant(&old.renamed(&to)).await?;
    Ok(Some((old.clone(), rename(&old))))
}
