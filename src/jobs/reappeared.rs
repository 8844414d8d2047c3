//! Finds erased items that are back because the target has adopted a table that still has them.

use crate::base::error::{Error, Result};
use crate::base::suggest::quote;
use crate::destination::RowSet;
use crate::item::Key;
use crate::pipeline::Pipeline;
use crate::target::{Row, is_set, slot};

/// Returns the keys that were erased before the adoption, and have a live row. Each call reads the whole target, until
/// one finds no such key while no backfill is due.
pub async fn keys(pipeline: &Pipeline, table: &str) -> Result<Vec<Key>> {
    let look = async || {
        let target = pipeline.registry.find(table).await?;
        let (status, mut keys) = (&target.state.status, Vec::new());
        let Some(adopted_at) = status.adopted_at.filter(|_| status.has_erased) else {
            return Ok(keys);
        };
        let catalogue = pipeline.schema().catalogue(&target).await?;
        let erasures = pipeline.registry.erasures(&target, &catalogue).await?;
        let mut take = async |page: Vec<Row>| {
            let live = page.iter().filter(|row| !is_set(&row[slot::DELETED]));
            let is_back =
                |key: &Key| erasures.erased_at(key).is_some_and(|time| time <= adopted_at);
            keys.extend(live.filter_map(|row| target.decoder().key_of(row)).filter(is_back));
            Ok(())
        };
        pipeline.reads().read_whole(&target, &catalogue, RowSet::All, &mut take).await?;
        if keys.is_empty() && !status.is_backfill_due() && status.lock.is_none() {
            pipeline.registry.update_status(&target, |status| status.adopted_at = None).await?;
        }
        keys.sort_by_cached_key(Key::to_json);
        Ok(keys)
    };
    pipeline.retry.run(look).await
}

/// Returns the error to report if there are such keys. It names no key, so it may be logged.
pub fn error(keys: &[Key], table: &str) -> Option<Error> {
    (!keys.is_empty()).then(|| {
        Error::fatal(format!(
            "the adopted table has brought back {} of the items that were erased; delete each in DynamoDB, \
             let the stream deliver that, and run `dynamerge erase {}` again",
            keys.len(),
            quote(table)
        ))
    })
}

/// Returns the `error` for the table's `keys`, with a pointer to `verify`, for a caller that cannot list them.
pub async fn unlisted(pipeline: &Pipeline, table: &str) -> Result<Option<Error>> {
    let pointer = format!("`dynamerge verify {}` lists their keys", quote(table));
    Ok(error(&keys(pipeline, table).await?, table).map(|error| error.and(&pointer)))
}
