//! One keyed mutation of one table, and the order in which mutations win. No I/O.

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
    /// What a put replaced. A delete has that in its action.
    pub before: Before,
}

/// An item before a put. It orders changes whose times cannot.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Before {
    #[default]
    Unknown,
    Absent,
    Item(Item),
    /// DynamoDB JSON, which is read only if it is needed.
    Json(Box<str>),
}

#[derive(Clone, Debug, PartialEq, Hash)]
pub enum Action {
    /// The item as it now is. Its key attributes are read from the change's key, not from here.
    Put(Item),
    Delete {
        /// The item as it last was, where the record tells.
        old: Option<Item>,
        /// Deleted by the table's TTL.
        expired: bool,
    },
}

impl Change {
    pub fn new(origin: Arc<Origin>, key: Key, token: OrderToken, action: Action) -> Self {
        Self { origin, key, token, action, before: Before::Unknown }
    }

    /// The item before the change, or `Some(None)` where there was none. `None` if that is not known.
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
    /// The stream's label; empty for records with no real ARN. Sequence numbers compare only
    /// within one stream, so snapshots and changes from Kinesis, which have none, are `None`.
    pub stream: Option<Text>,
    pub timing: Timing,
    /// Set if it came through Kinesis.
    pub kinesis: Option<Kinesis>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Kinesis {
    /// In epoch microseconds. The token has it too, but apart.
    pub time: Micros,
    /// The time is in milliseconds, so another change of the item may have the same.
    pub is_coarse: bool,
}

/// When the item is known to have been as a change says. Only the history asks.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Timing {
    /// At the token's time.
    Exact,
    /// A snapshot read it by this time, which is well after its stamp.
    ReadBy(Micros),
    /// As a history has it already.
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

    /// Reads `arn:PARTITION:dynamodb:REGION:ACCOUNT:table/NAME[/stream/LABEL]`, and gives the label too.
    pub fn from_arn(arn: &str) -> Option<(Self, &str)> {
        let fields: Vec<&str> = arn.splitn(6, ':').collect();
        let ["arn", _, "dynamodb", region, account, resource] = fields[..] else { return None };
        let path = resource.strip_prefix("table/")?;
        let (name, label) = path.split_once("/stream/").unwrap_or((path, ""));
        let known = |text: &str| (!text.is_empty()).then(|| text.to_owned());
        Some((Self { name: known(name)?, account: known(account), region: known(region) }, label))
    }

    /// The same table, as far as both sides know.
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
        match (&self.account, &self.region) {
            (Some(account), Some(region)) => {
                write!(
                    formatter,
                    " (account {}, {})",
                    account.escape_debug(),
                    region.escape_debug()
                )
            }
            _ => Ok(()),
        }
    }
}
