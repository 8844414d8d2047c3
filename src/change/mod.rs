//! A change, which is a put or a delete of one key, and the tokens that order changes. No I/O.

mod token;

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
pub use token::{OrderToken, SEQUENCE_DIGITS, SNAPSHOT_MARGIN, Sequence, TIME_DIGITS};

use crate::base::time::Micros;
use crate::item::{Item, Key, Text};

#[derive(Clone, Debug, PartialEq)]
pub struct Change {
    pub origin: Arc<Origin>,
    pub key: Key,
    pub token: OrderToken,
    pub action: Action,
    /// The item that a put replaced. A delete has its old item in `action`.
    pub before: Before,
}

/// The item before a put, which is used to order ties.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Before {
    #[default]
    Unknown,
    Absent,
    Item(Item),
    /// DynamoDB JSON, which is parsed only if it is needed.
    Json(Box<str>),
}

#[derive(Clone, Debug, PartialEq, Hash)]
pub enum Action {
    /// The new item. Its key attributes are read from the change's key, not from here.
    Put(Item),
    Delete {
        /// The deleted item, if the record has an old image.
        old: Option<Item>,
        /// Deleted by the table's TTL.
        expired: bool,
    },
}

impl Change {
    pub fn new(origin: Arc<Origin>, key: Key, token: OrderToken, action: Action) -> Self {
        Self { origin, key, token, action, before: Before::Unknown }
    }

    /// Returns the item before the change, `Some(None)` if there was none, or `None` if that is not known.
    pub fn item_before(&self) -> Option<Option<Item>> {
        match (&self.action, &self.before) {
            (Action::Delete { old, .. }, _) => old.clone().map(Some),
            (_, Before::Unknown) => None,
            (_, Before::Absent) => Some(None),
            (_, Before::Item(item)) => Some(Some(item.clone())),
            (_, Before::Json(json)) => {
                serde_json::from_str(json).ok().filter(|item: &Item| !item.is_empty()).map(Some)
            }
        }
    }

    pub fn bytes(&self) -> usize {
        match &self.action {
            Action::Put(item) | Action::Delete { old: Some(item), .. } => item.bytes(),
            Action::Delete { old: None, .. } => self.key.attributes().bytes(),
        }
    }
}

/// Where a change came from.
#[derive(Clone, Debug, PartialEq)]
pub struct Origin {
    pub source: Source,
    /// The stream's label, which is empty if the record has no real ARN. Sequence numbers compare only within one
    /// stream. Snapshots and changes from Kinesis have no sequence numbers, so their label is `None`.
    pub stream: Option<Text>,
    pub timing: Timing,
    /// Set if the change came through Kinesis.
    pub kinesis: Option<Kinesis>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Kinesis {
    /// The record's time in epoch microseconds. The token splits the same time into seconds and a fraction.
    pub time: Micros,
    /// The time has only millisecond precision, so two changes of the item may share it.
    pub is_coarse: bool,
}

/// When the item is known to have had the change's content. Only the history uses this.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Timing {
    /// At the token's time.
    Exact,
    /// A snapshot had read the item by this time, which is well after the snapshot's stamp.
    ReadBy(Micros),
    /// The change was read back from a history, which stored these values.
    Stored { stream: i64, seen_at: Micros },
}

impl Origin {
    pub fn streamed(source: Source, label: &str) -> Arc<Self> {
        Arc::new(Self { source, stream: Some(label.into()), timing: Timing::Exact, kinesis: None })
    }

    pub fn unstreamed(source: &Source, timing: Timing) -> Arc<Self> {
        Arc::new(Self { source: source.clone(), stream: None, timing, kinesis: None })
    }
}

/// A DynamoDB table.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Source {
    pub name: String,
    pub account: Option<String>,
    pub region: Option<String>,
}

impl Source {
    pub fn named(name: &str) -> Self {
        Self { name: name.to_owned(), account: None, region: None }
    }

    /// Parses `arn:PARTITION:dynamodb:REGION:ACCOUNT:table/NAME[/stream/LABEL]` into the table and the label.
    pub fn from_arn(arn: &str) -> Option<(Self, &str)> {
        let fields: Vec<&str> = arn.splitn(6, ':').collect();
        let ["arn", _, "dynamodb", region, account, resource] = fields[..] else { return None };
        let path = resource.strip_prefix("table/")?;
        let (name, label) = path.split_once("/stream/").unwrap_or((path, ""));
        let known = |text: &str| (!text.is_empty()).then(|| text.to_owned());
        Some((Self { name: known(name)?, account: known(account), region: known(region) }, label))
    }

    /// Whether both are the same table. The account and the region are compared only if both sides know them.
    pub fn matches(&self, other: &Self) -> bool {
        let agree = |a: &Option<String>, b: &Option<String>| a.is_none() || b.is_none() || a == b;
        self.name == other.name
            && agree(&self.account, &other.account)
            && agree(&self.region, &other.region)
    }
}

impl fmt::Display for Source {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:?}", self.name)?;
        let (Some(account), Some(region)) = (&self.account, &self.region) else { return Ok(()) };
        write!(formatter, " (account {}, {})", account.escape_debug(), region.escape_debug())
    }
}
