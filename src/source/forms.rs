//! Classifies JSON by its content, and takes records and items out of their wrappers.

use std::collections::BTreeMap;
use std::fmt;

use serde::Deserialize;
use serde::de::{Deserializer, IgnoredAny, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::failure::Gap;
use crate::base::error::Error;
use crate::item::{Item, Tag, explain};

/// For comparison, a failed batch of SQS messages with SNS notifications of EventBridge events has five wrappers.
const MOST_WRAPPERS: usize = 8;
/// An object with none of these fields is not treated as a record, even a damaged one.
const RECORD_FIELDS: [&str; 3] = ["dynamodb", "eventName", "kinesis"];

pub enum Found<'a> {
    Record(&'a str),
    Item(Listed<'a>),
    /// A line of an incremental export.
    Exported(&'a str),
    /// The end of a page of items: the attributes of its last key, and whether more pages follow.
    PageEnd {
        key_names: Vec<String>,
        has_more: bool,
    },
    /// A failure object without its records.
    Gap(Gap),
    /// A malformed record or item.
    Fault(Error),
    /// JSON of no known form.
    Unrecognised(&'a str),
}

/// An item, and what its file says about its table.
#[derive(Clone, Copy, Default)]
pub struct Listed<'a> {
    pub json: &'a str,
    pub table: Option<&'a str>,
    pub key_names: &'a [String],
    pub facet: Option<&'a str>,
}

impl<'a> Listed<'a> {
    fn of(table: &'a str) -> Self {
        Self { table: Some(table), ..Self::default() }
    }
}

/// What a value is expected to be, given its position in the document.
#[derive(Clone, Copy, PartialEq)]
pub enum Context {
    Top,
    Records,
    Items,
}

impl Context {
    pub fn of_list(name: &str) -> Option<Self> {
        match name {
            "Records" | "records" | "Messages" => Some(Self::Records),
            "Items" => Some(Self::Items),
            _ => None,
        }
    }
}

/// An object's members, unparsed, including any with duplicate names.
pub struct Members<V = Box<RawValue>>(pub Vec<(String, V)>);

impl Found<'_> {
    /// Returns the JSON of a record or an item.
    pub fn json(&self) -> Option<&str> {
        match self {
            Self::Record(json) | Self::Exported(json) | Self::Item(Listed { json, .. }) => {
                Some(json)
            }
            _ => None,
        }
    }
}

pub struct Sorter<'a> {
    take: &'a mut dyn FnMut(Found),
    wrappers: usize,
    found: usize,
}

impl<'a> Sorter<'a> {
    pub fn new(take: &'a mut dyn FnMut(Found)) -> Self {
        Self { take, wrappers: 0, found: 0 }
    }

    fn hand_over(&mut self, found: Found) {
        self.found += 1;
        (self.take)(found);
    }

    fn fault(&mut self, message: impl Into<String>) {
        self.hand_over(Found::Fault(Error::rejected(message)));
    }

    /// Passes on an item whose file says nothing about its table.
    fn bare_item(&mut self, json: &str) {
        self.hand_over(Found::Item(Listed { json, ..Listed::default() }));
    }

    pub fn value(&mut self, json: &str, context: Context) {
        match Members::of(json) {
            // In a batch write, a table named Items has its requests where a scan has its items.
            Some(members) if context == Context::Items && members.is_request() => {
                self.parse(json, |sorter, request| sorter.request("Items", &request))
            }
            _ if context == Context::Items => self.bare_item(json),
            Some(members) => self.object(&members, json, context),
            None => self.other(json, context),
        }
    }

    pub fn object(&mut self, members: &Members, json: &str, context: Context) {
        let has = |name| members.get(name).is_some();
        if context == Context::Top && members.is_item() {
            return self.bare_item(json);
        }
        // These are the fields that `kinesis get-records`, Pipes and Firehose write for a record.
        let is_from_kinesis =
            has("rawData") || (has("data") && (has("partitionKey") || has("recordId")));
        if RECORD_FIELDS.into_iter().any(has) || is_from_kinesis {
            return self.hand_over(Found::Record(json));
        }
        let inside = |name, is_that_wrapper: bool| members.get(name).filter(|_| is_that_wrapper);
        let records = members.get("Records").filter(|list| list.starts_with('['));
        let message = inside("detail", has("detail-type") || has("source"))
            .or(inside("Message", has("Type") || has("TopicArn") || context == Context::Records))
            .or(inside("body", has("messageId") || has("eventSource") || has("receiptHandle")))
            .or(members.get("Sns"));
        if let Some(records) = records {
            return self.unwrap(records, Context::Records);
        } else if let Some(message) = message {
            return self.unwrap(message, context);
        }
        let batch = members.get("DDBStreamBatchInfo").or(members.get("KinesisBatchInfo"));
        let is_failure = batch.is_some() || has("requestContext");
        // A failure object whose event has no records is a gap, like one with no event.
        let found_before = self.found;
        let event = members.get("payload").or(members.get("requestPayload"));
        if let Some(event) = event.filter(|json| holds_anything(json)) {
            self.unwrap(event, if is_failure { Context::Records } else { context });
        }
        if self.found > found_before {
            return;
        }
        if is_failure {
            return self.hand_over(Found::Gap(Gap::read(batch.unwrap_or_default())));
        }
        if context != Context::Top || !self.items(members, json) {
            self.other(json, context);
        }
    }

    /// Handles the other members of an object whose list was streamed, to find the end of a page of items.
    pub fn after_list(&mut self, members: &Members, context: Context) {
        if context == Context::Items {
            let key = members.get("LastEvaluatedKey");
            let key = key.and_then(|json| serde_json::from_str::<Item>(json).ok());
            let key_names: Vec<_> =
                key.iter().flat_map(Item::iter).map(|(name, _)| name.to_owned()).collect();
            let has_more =
                !key_names.is_empty() || members.get("NextToken").is_some_and(holds_anything);
            self.hand_over(Found::PageEnd { key_names, has_more });
        }
    }

    /// Classifies the content of a wrapper. `json` may also be a string that contains the JSON.
    fn unwrap(&mut self, json: &str, context: Context) {
        if self.wrappers == MOST_WRAPPERS {
            return self.fault(format!(
                "this is inside more than {MOST_WRAPPERS} wrappers; take the records out of them"
            ));
        }
        self.wrappers += 1;
        let text: Option<String> = serde_json::from_str(json).ok();
        let json = text.as_deref().unwrap_or(json);
        match serde_json::from_str::<Vec<&RawValue>>(json) {
            Ok(list) => list.into_iter().for_each(|member| self.value(member.get(), context)),
            Err(_) => match serde_json::from_str::<IgnoredAny>(json) {
                Err(error) if context == Context::Records => self.fault(format!(
                    "this wrapper's payload, body or message is not valid JSON ({})",
                    explain(&error)
                )),
                _ => self.value(json, context),
            },
        }
        self.wrappers -= 1;
    }

    /// Passes on the object's items, and returns whether it is one of the forms that hold items.
    fn items(&mut self, members: &Members, json: &str) -> bool {
        if members.get("Metadata").is_some() && members.get("Keys").is_some() {
            self.hand_over(Found::Exported(json));
        } else if let Some(json) = members.get("Item").filter(|json| json.starts_with('{')) {
            self.bare_item(json);
        } else if let Some(responses) = members.get("Responses") {
            self.parse(responses, |sorter, tables: BTreeMap<String, Vec<&RawValue>>| {
                tables.iter().for_each(|(table, items)| sorter.list(Listed::of(table), items));
            });
            if members.get("UnprocessedKeys").is_some_and(holds_anything) {
                tracing::warn!(
                    "a reply of batch-get-item has UnprocessedKeys, whose items it lacks"
                );
            }
        } else if let Some(tables) = members.get("DataModel") {
            self.parse(tables, |sorter, tables: Vec<Modelled>| {
                tables.iter().for_each(|table| sorter.model(table))
            });
        } else {
            // The lists are borrowed, since an item's line number is found from its address in the document.
            let inner =
                members.get("RequestItems").and_then(|json| serde_json::from_str(json).ok());
            let own =
                || Members(members.0.iter().map(|(name, list)| (name.clone(), &**list)).collect());
            return self.requests(&inner.unwrap_or_else(own));
        }
        true
    }

    fn requests(&mut self, tables: &Members<&RawValue>) -> bool {
        let lists = tables.0.iter().map(|(table, list)| {
            Some((table, serde_json::from_str::<Vec<&RawValue>>(list.get()).ok()?))
        });
        let lists = lists.collect::<Option<Vec<_>>>().unwrap_or_default();
        let all = || {
            lists.iter().flat_map(|(table, list)| list.iter().map(move |json| (table, json.get())))
        };
        let has_requests =
            all().any(|(_, json)| Members::of(json).is_some_and(|members| members.is_request()));
        for (table, json) in all().filter(|_| has_requests) {
            match serde_json::from_str(json) {
                Ok(request) => self.request(table, &request),
                Err(_) => self.fault(r#"a request is not {"PutRequest":{"Item":…}}"#),
            }
        }
        has_requests
    }

    fn request(&mut self, table: &str, request: &WriteRequest) {
        match request {
            WriteRequest::PutRequest { item } => self.list(Listed::of(table), &[item]),
            WriteRequest::DeleteRequest(_) => self.fault(
                "a DeleteRequest cannot be loaded, since it has no time; take it out, and let a full backfill delete the row",
            ),
        }
    }

    fn model(&mut self, table: &Modelled) {
        let keys = [&table.key_attributes.partition_key, &table.key_attributes.sort_key];
        let key_names: Vec<_> =
            keys.into_iter().flatten().map(|key| key.attribute_name.clone()).collect();
        let listed = Listed { key_names: &key_names, ..Listed::of(&table.table_name) };
        for part in table.table_facets.iter().chain([table]) {
            self.list(Listed { facet: part.facet_name.as_deref(), ..listed }, &part.table_data);
        }
    }

    fn list(&mut self, listed: Listed, items: &[&RawValue]) {
        items
            .iter()
            .for_each(|item| self.hand_over(Found::Item(Listed { json: item.get(), ..listed })));
    }

    fn parse<'j, T: Deserialize<'j>>(&mut self, json: &'j str, sort: impl FnOnce(&mut Self, T)) {
        match serde_json::from_str(json) {
            Ok(value) => sort(self, value),
            Err(error) => self.fault(explain(&error)),
        }
    }

    /// Handles JSON of no known form. In a list of records it is passed on as a record, and fails as one.
    fn other(&mut self, json: &str, context: Context) {
        let is_record = context == Context::Records;
        self.hand_over(if is_record { Found::Record(json) } else { Found::Unrecognised(json) });
    }
}

fn holds_anything(json: &str) -> bool {
    !json.trim_matches(['"', '{', '}', ' ', '\n', '\r', '\t']).is_empty() && json != "null"
}

/// One request of `batch-write-item`.
#[derive(Deserialize)]
enum WriteRequest<'a> {
    PutRequest {
        #[serde(rename = "Item", borrow)]
        item: &'a RawValue,
    },
    DeleteRequest(IgnoredAny),
}

/// A table of a NoSQL Workbench model, or one of its facets.
#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
struct Modelled<'a> {
    table_name: String,
    facet_name: Option<String>,
    key_attributes: KeyAttributes,
    #[serde(borrow)]
    table_data: Vec<&'a RawValue>,
    table_facets: Vec<Modelled<'a>>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct KeyAttributes {
    partition_key: Option<KeyAttribute>,
    sort_key: Option<KeyAttribute>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct KeyAttribute {
    attribute_name: String,
}

impl Members {
    fn of(json: &str) -> Option<Self> {
        serde_json::from_str(json).ok()
    }

    /// Looks up a member, ignoring letter case.
    fn get(&self, name: &str) -> Option<&str> {
        self.0.iter().find(|(own, _)| own.eq_ignore_ascii_case(name)).map(|(_, value)| value.get())
    }

    pub fn to_json(&self) -> String {
        let member = |(name, value): &(String, Box<RawValue>)| {
            format!("{}:{value}", serde_json::Value::from(name.as_str()))
        };
        format!("{{{}}}", self.0.iter().map(member).collect::<Vec<_>>().join(","))
    }

    fn is_request(&self) -> bool {
        matches!(&self.0[..], [(name, _)] if name == "PutRequest" || name == "DeleteRequest")
            && !self.is_item()
    }

    /// Whether every member has type tags, and at least one is a string, a number or a binary, as a key must be.
    fn is_item(&self) -> bool {
        let mut has_key = false;
        let is_typed = |(_, value): &(String, Box<RawValue>)| {
            let tags = value.get().starts_with('{').then(|| Self::of(value.get()));
            let Some(tags) = tags.flatten() else { return false };
            tags.0.iter().all(|(name, value)| {
                let tag = Tag::named(name);
                has_key |= matches!(tag, Tag::S | Tag::N | Tag::B) && value.get().starts_with('"');
                tag != Tag::Unknown
            })
        };
        self.0.iter().all(is_typed) && has_key
    }
}

impl<'de, V: Deserialize<'de>> Deserialize<'de> for Members<V> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_map(Self(Vec::new()))
    }
}

impl<'de, V: Deserialize<'de>> Visitor<'de> for Members<V> {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self, A::Error> {
        std::iter::from_fn(|| map.next_entry().transpose()).collect::<Result<_, _>>().map(Self)
    }
}
