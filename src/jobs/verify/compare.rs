//! Reads chosen keys from both sides, and says how they differ now.

use std::collections::HashMap;

use super::Verifier;
use crate::base::error::Result;
use crate::base::hash::sha256_hex;
use crate::change::OrderToken;
use crate::destination::RowSet;
use crate::item::{Item, Key};
use crate::pipeline::Opened;
use crate::target::{Observations, Row, StoredItem, Target, is_set, slot};

#[derive(Clone, Debug, PartialEq)]
pub enum Fault {
    Missing,
    Extra,
    /// In these columns.
    Different(Vec<String>),
    Duplicated,
    /// The row is right, but is not the history's open version.
    History,
}

pub struct Difference {
    pub key: Key,
    pub fault: Fault,
    pub item: Option<Item>,
    /// What the table holds instead.
    pub stored: Option<StoredItem<'static>>,
    /// The open version is neither the item nor the row.
    pub is_history_wrong: bool,
    /// The least order token of the key's live rows.
    pub token: Option<OrderToken>,
}

/// Returns a digest that shows a later read whether the item has changed. It is empty for no item.
pub fn item_digest(item: Option<&Item>) -> String {
    item.map(|item| short_digest(&item.to_dynamodb_json())).unwrap_or_default()
}

/// Returns a digest of the row's content. NULLs are left out, so that a column added meanwhile changes nothing.
pub fn row_digest(opened: &Opened, row: &Row) -> String {
    let content = opened.target.decoder().content(row);
    let cells = content.into_iter().filter_map(|(field, cell)| Some((field.slot, cell?)));
    let texts = cells.map(|(slot, text)| format!("{slot} {} {text}", text.len()));
    short_digest(&texts.collect::<String>())
}

fn short_digest(text: &str) -> String {
    sha256_hex(text).split_off(32)
}

impl Opened {
    pub fn row_for(&self, key: &Key, item: &Item) -> Row {
        let unread = &mut Observations::unsampled();
        self.target.encoder().encode_content(
            key,
            Some(&self.concealer().item(key, item, unread)),
            unread,
        )
    }
}

impl Verifier<'_> {
    /// Items are read before rows, so a row can only be ahead by a write made during this call.
    pub(super) async fn differences(&self, keys: &[Key]) -> Result<Vec<Difference>> {
        let mut items = self.reader.get(keys).await?;
        let read = async || {
            let opened = self.look().await?;
            let (Opened { target, catalogue, .. }, reads) = (&opened, self.pipeline.reads());
            let wanted: Vec<_> = keys.iter().map(|key| target.encoder().encode_key(key)).collect();
            let rows = reads.rows(target, catalogue, RowSet::Keys(wanted.clone())).await?;
            let versions = match target.state.policy.history {
                true => reads.rows(target, catalogue, RowSet::OpenVersions(Some(wanted))).await?,
                false => rows.clone(),
            };
            Ok((opened, rows, versions))
        };
        let (opened, rows, versions) = self.pipeline.retry.run(read).await?;
        let target = &opened.target;
        let [mut rows, mut versions] = [rows, versions].map(|rows| live_by_key(target, rows));
        let compare = |key: &Key| {
            let item = items.remove(key);
            let [rows, versions] =
                [&mut rows, &mut versions].map(|side| side.remove(key).unwrap_or_default());
            let wanted = item.as_ref().map(|item| opened.row_for(key, item));
            let version_differs = fault(target, wanted.as_ref(), &versions).is_some();
            let fault = fault(target, wanted.as_ref(), &rows)
                .or(version_differs.then_some(Fault::History))?;
            let is_history_wrong =
                version_differs && self::fault(target, rows.first(), &versions).is_some();
            let stored = rows.first().or(versions.first()).map(|row| target.decoder().item_of(row));
            let tokens = rows.iter().filter_map(|row| target.decoder().key_and_token(row));
            let token = tokens.map(|(_, token)| token).min();
            Some(Difference { key: key.clone(), fault, item, stored, is_history_wrong, token })
        };
        Ok(keys.iter().filter_map(compare).collect())
    }
}

fn live_by_key(target: &Target, rows: Vec<Row>) -> HashMap<Key, Vec<Row>> {
    let mut by_key = HashMap::<_, Vec<_>>::new();
    for row in rows.into_iter().filter(|row| !is_set(&row[slot::DELETED])) {
        if let Some(key) = target.decoder().key_of(&row) {
            by_key.entry(key).or_default().push(row);
        }
    }
    by_key
}

fn fault(target: &Target, wanted: Option<&Row>, rows: &[Row]) -> Option<Fault> {
    match (wanted, rows) {
        (None, []) => None,
        (Some(_), []) => Some(Fault::Missing),
        (None, _) => Some(Fault::Extra),
        (Some(wanted), [row]) => {
            let pairs =
                target.decoder().content(wanted).into_iter().zip(target.decoder().content(row));
            let unequal = pairs.filter(|(wanted, stored)| wanted != stored);
            let columns: Vec<_> = unequal.map(|(wanted, _)| wanted.0.name.clone()).collect();
            (!columns.is_empty()).then_some(Fault::Different(columns))
        }
        (Some(_), _) => Some(Fault::Duplicated),
    }
}
