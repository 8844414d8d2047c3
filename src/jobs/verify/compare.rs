//! Reads chosen keys from both sides, and says how they differ now.

use std::borrow::Cow;
use std::collections::HashMap;

use super::Verifier;
use super::suspect::{Listing, Suspect};
use crate::base::error::{Error, Result};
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
    /// The key as it is stored.
    pub key: Key,
    /// The key as DynamoDB has it. It is not known for a hashed key whose item was not listed.
    pub clear: Option<Key>,
    pub fault: Fault,
    /// `None` also if the item fails `where`.
    pub item: Option<Item>,
    /// The row is newer than the listing that lacks its item, and DynamoDB cannot be asked for a hashed key.
    pub is_too_new: bool,
    /// The item was the same when the suspect was last compared.
    pub is_steady: bool,
    /// What the table holds instead, unless the item fails `where`, and so must leave no kept row.
    pub stored: Option<StoredItem<'static>>,
    /// The open version is neither the item, nor the row, nor a later change than the row.
    pub is_history_wrong: bool,
    /// The least order token of the key's live rows.
    pub token: Option<OrderToken>,
    /// The digest of the row that the item should have, which shows no private value. It is empty for no item.
    pub wanted: String,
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
    /// Returns the stored key of an item, and the row that it should have unless it fails `where`.
    pub fn row_for<'a>(&self, key: &'a Key, item: &'a Item) -> Result<(Cow<'a, Key>, Option<Row>)> {
        let unread = &mut Observations::unsampled();
        Ok(match self.concealer().admitted(key, item, unread)? {
            Some((key, item)) => {
                let row = self.target.encoder().encode_content(&key, Some(&item), unread);
                (key, Some(row))
            }
            None => (self.concealer().key(key)?, None),
        })
    }
}

impl Verifier<'_> {
    /// Items are read before rows, so a row can only be ahead by a write made during this call.
    pub(in crate::jobs) async fn differences(
        &self,
        target: &Target,
        suspects: &[Suspect],
        listing: Listing,
    ) -> Result<Vec<Difference>> {
        let clear = |Suspect { key, clear, .. }: &Suspect| {
            clear.clone().or_else(|| target.state.policy.is_clear(key).then(|| key.clone()))
        };
        let mut items = self.reader.get(&Vec::from_iter(suspects.iter().filter_map(clear))).await?;
        let keys: Vec<_> = suspects.iter().map(|suspect| &suspect.key).collect();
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
        if opened.target.state.status.generation != target.state.status.generation
            && (target.hashes_keys() || opened.target.hashes_keys())
        {
            return Err(Error::fatal(format!(
                "{} was migrated meanwhile; run this again",
                target.name
            )));
        }
        let target = &opened.target;
        let [mut rows, mut versions] = [rows, versions].map(|rows| live_by_key(target, rows));
        let mut differences = Vec::new();
        for suspect @ Suspect { key, digest, .. } in suspects {
            let clear = clear(suspect);
            let found = clear.as_ref().and_then(|clear| Some((clear, items.remove(clear)?)));
            let wanted =
                found.as_ref().map(|(clear, item)| opened.row_for(clear, item)).transpose()?;
            let wanted = wanted.and_then(|(_, row)| row);
            let is_filtered = found.is_some() && wanted.is_none();
            let item = found.map(|(_, item)| item).filter(|_| !is_filtered);
            let [rows, versions] =
                [&mut rows, &mut versions].map(|side| side.remove(key).unwrap_or_default());
            let version_differs = fault(target, wanted.as_ref(), &versions).is_some();
            let fault =
                fault(target, wanted.as_ref(), &rows).or(version_differs.then_some(Fault::History));
            let Some(fault) = fault else { continue };
            let stored = rows.first().or(versions.first()).filter(|_| !is_filtered);
            let stored = stored.map(|row| target.decoder().item_of(row));
            let token_of = |row| target.decoder().key_and_token(row).map(|(_, token)| token);
            // A write that broke off between its tables leaves the history ahead of the row, and not damaged.
            let newest = |side: &[Row]| side.iter().filter_map(crate::target::token_of).max();
            let is_ahead = newest(&versions) > newest(&rows)
                || (versions.is_empty() && fault != Fault::History);
            let is_history_wrong = version_differs
                && !is_ahead
                && self::fault(target, rows.first(), &versions).is_some();
            let is_later =
                |token: OrderToken| token.read_time().unwrap_or(token.time()) > listing.began_at;
            let is_too_new =
                clear.is_none() && rows.iter().chain(&versions).filter_map(token_of).any(is_later);
            differences.push(Difference {
                key: key.clone(),
                is_steady: *digest == item_digest(item.as_ref()),
                token: rows.iter().filter_map(token_of).min(),
                wanted: wanted.map(|row| row_digest(&opened, &row)).unwrap_or_default(),
                clear,
                fault,
                item,
                is_too_new,
                stored,
                is_history_wrong,
            });
        }
        Ok(differences)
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
