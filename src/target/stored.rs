//! The one step from a raw change, as DynamoDB has it, to a stored one, as a destination may see it.
//!
//! Only a [`StoredItem`] can become a row, and only a raw `Item` can be concealed. So no private
//! value reaches a row, and no value is hashed twice.

use std::borrow::Cow;
use std::ops::Deref;
use std::sync::Arc;

use super::{HashKey, Observations, Policy, Target};
use crate::base::error::{Error, Result};
use crate::change::{Action, Change, OrderToken, Origin};
use crate::item::{Item, Key};

/// An item that has been concealed, or that was read back from a row.
#[derive(Clone, Debug, PartialEq)]
pub struct StoredItem<'a>(pub(super) Cow<'a, Item>);

#[derive(Clone, Debug)]
pub struct StoredChange<'a> {
    pub origin: Arc<Origin>,
    pub token: OrderToken,
    pub event: Event,
    /// The item that the change leaves in the table. A delete has one only if its row is kept.
    pub image: Option<StoredItem<'a>>,
    key: Cow<'a, Key>,
    /// The raw change, kept for its old image, which is concealed only if a tie needs it.
    raw: Option<&'a Change>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Event {
    Put,
    Delete,
    /// The table's TTL deleted the item.
    Expiry,
}

/// A change that the pipeline can write: a raw one, or one that is stored already.
pub trait Storable {
    fn origin(&self) -> &Origin;
    fn key(&self) -> &Key;
    fn token(&self) -> OrderToken;
    fn to_stored(&self, concealer: Concealer, seen: &mut Observations) -> Result<StoredChange<'_>>;
}

/// Applies a target's `include`, `exclude` and `hash`. Without a hash key, the values to hash are left out.
#[derive(Clone, Copy)]
pub struct Concealer<'a> {
    pub target: &'a Target,
    pub hash_key: Option<&'a HashKey>,
}

impl Concealer<'_> {
    pub fn item<'a>(self, key: &Key, item: &'a Item, seen: &mut Observations) -> StoredItem<'a> {
        let policy = &self.target.state.policy;
        let stored = policy.conceal(item, self.hash_key, seen);
        seen.review_concealed(policy, key, &stored);
        stored
    }
}

impl Storable for Change {
    fn origin(&self) -> &Origin {
        &self.origin
    }

    fn key(&self) -> &Key {
        &self.key
    }

    fn token(&self) -> OrderToken {
        self.token
    }

    fn to_stored(&self, concealer: Concealer, seen: &mut Observations) -> Result<StoredChange<'_>> {
        let (event, image) = match &self.action {
            Action::Put(item) => (Event::Put, Some(item)),
            Action::Delete { old, expired } => (Event::delete(*expired), old.as_ref()),
        };
        let missing = || {
            Error::rejected(format!(
                "target {} keeps deleted items, but this REMOVE has no OldImage; set StreamViewType to NEW_AND_OLD_IMAGES",
                concealer.target.name
            ))
        };
        let leaves_row = event.leaves_row(&concealer.target.state.policy);
        let image = leaves_row.then(|| image.ok_or_else(missing)).transpose()?;
        let image = image.map(|item| concealer.item(&self.key, item, seen));
        let (origin, key) = (self.origin.clone(), Cow::Borrowed(&self.key));
        Ok(StoredChange { origin, token: self.token, event, image, key, raw: Some(self) })
    }
}

impl Storable for StoredChange<'_> {
    fn origin(&self) -> &Origin {
        &self.origin
    }

    fn key(&self) -> &Key {
        &self.key
    }

    fn token(&self) -> OrderToken {
        self.token
    }

    fn to_stored(&self, concealer: Concealer, _: &mut Observations) -> Result<StoredChange<'_>> {
        let image = self.image.as_deref().map(|item| StoredItem(Cow::Borrowed(item)));
        let image = image.filter(|_| self.event.leaves_row(&concealer.target.state.policy));
        let (origin, key) = (self.origin.clone(), Cow::Borrowed(self.key()));
        Ok(StoredChange { origin, key, image, ..*self })
    }
}

impl<'a> StoredChange<'a> {
    pub fn new(
        origin: Arc<Origin>,
        key: Key,
        token: OrderToken,
        event: Event,
        image: Option<StoredItem<'a>>,
    ) -> Self {
        Self { origin, token, event, image, key: Cow::Owned(key), raw: None }
    }

    pub fn key(&self) -> &Key {
        &self.key
    }

    pub fn is_delete(&self) -> bool {
        self.event != Event::Put
    }

    /// Returns the item after the change, or `None` for a delete.
    pub fn after(&self) -> Option<&StoredItem<'a>> {
        self.image.as_ref().filter(|_| !self.is_delete())
    }

    /// Returns the item before the change, `Some(None)` if there was none, or `None` if that is not known.
    pub fn before(&self, concealer: Concealer) -> Option<Option<StoredItem<'static>>> {
        let conceal = |item: Item| {
            let stored = concealer.item(&self.key, &item, &mut Observations::unsampled());
            StoredItem(Cow::Owned(stored.0.into_owned()))
        };
        Some(self.raw?.item_before()?.map(conceal))
    }

    pub(super) fn without_values(self) -> Self {
        Self { image: None, raw: None, ..self }
    }
}

impl Event {
    pub fn delete(is_expiry: bool) -> Self {
        if is_expiry { Self::Expiry } else { Self::Delete }
    }

    pub fn leaves_row(self, policy: &Policy) -> bool {
        self == Self::Put || policy.keeps(self == Self::Expiry)
    }
}

impl Deref for StoredItem<'_> {
    type Target = Item;

    fn deref(&self) -> &Item {
        &self.0
    }
}
