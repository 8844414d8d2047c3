//! DynamoDB's description of a table, and the time by DynamoDB's clock.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use aws_sdk_dynamodb::config::interceptors::BeforeDeserializationInterceptorContextRef;
use aws_sdk_dynamodb::config::{ConfigBag, Intercept, RuntimeComponents};
use aws_sdk_dynamodb::error::BoxError;
use aws_sdk_dynamodb::types::{
    ScalarAttributeType, TableDescription, TableStatus, TimeToLiveStatus,
};

use super::Aws;
use crate::base::deadline::Deadline;
use crate::base::error::{Error, Result};
use crate::base::suggest;
use crate::base::time::{self, Micros};
use crate::change::{OrderToken, Source};
use crate::item::KeyType;

/// The read units a second that a new on-demand table serves without scaling up.
const NEW_TABLE_READ_UNITS: u64 = 12_000;

#[derive(Clone, Debug)]
pub struct Table {
    pub aws: Aws,
    pub source: Source,
    pub arn: String,
    /// The table id, which differs from that of a later table with the same name.
    pub id: Option<String>,
    /// The key attributes, partition key first.
    pub keys: Vec<(String, KeyType)>,
    pub stream: Option<Stream>,
    /// DynamoDB updates this and `bytes` about every six hours.
    pub items: u64,
    pub bytes: u64,
    /// Read units a second: as provisioned, or what an on-demand table serves without scaling up.
    pub read_capacity: u64,
    /// Whether the table is a replica of a global table.
    pub has_replicas: bool,
    /// A table cannot be read while it is being created.
    pub is_being_created: bool,
    /// The ARN of the table's KMS key. `None` if DynamoDB owns the key.
    pub encryption_key: Option<String>,
    /// DynamoDB's time when it answered. The local clock may be wrong.
    pub now: Micros,
    /// The local time just before the request.
    pub asked_at: Micros,
}

#[derive(Clone, Debug)]
pub struct Stream {
    pub arn: String,
    pub view_type: String,
}

impl Table {
    pub async fn describe(aws: &Aws, name: &str) -> Result<Self> {
        let (clock, asked_at) = (Clock::default(), time::now());
        let request = aws.dynamodb().await.describe_table().table_name(name);
        let reply = request.customize().interceptor(clock.clone()).send().await;
        let reply = reply
            .map_err(aws.failed("dynamodb:DescribeTable"))
            .map_err(|error| error.at(format_args!("table {name:?}")))?;
        let now = *clock.0.get().ok_or_else(|| {
            Error::fatal("DynamoDB's reply has no Date header; a proxy may be removing it")
        })?;
        let table = reply.table.and_then(|table| Self::read(aws, name, table, now, asked_at));
        table.ok_or_else(|| Error::fatal("DynamoDB did not describe the table's keys"))
    }

    fn read(
        aws: &Aws,
        name: &str,
        table: TableDescription,
        now: Micros,
        asked_at: Micros,
    ) -> Option<Self> {
        let typed = |name: String| {
            let mut definitions = table.attribute_definitions().iter();
            let definition = definitions.find(|definition| definition.attribute_name == name)?;
            match definition.attribute_type {
                ScalarAttributeType::S => Some((name, KeyType::S)),
                ScalarAttributeType::N => Some((name, KeyType::N)),
                ScalarAttributeType::B => Some((name, KeyType::B)),
                _ => None,
            }
        };
        let enabled = table.stream_specification().filter(|stream| stream.stream_enabled);
        let view_type =
            enabled.and_then(|stream| Some(stream.stream_view_type()?.as_str().to_owned()));
        let stream = table.latest_stream_arn.clone().zip(view_type);
        let named = table.table_arn().and_then(Source::from_arn);
        let count = |number: Option<i64>| number.unwrap_or(0).unsigned_abs();
        let capacities = [
            table.provisioned_throughput().and_then(|capacity| capacity.read_capacity_units),
            table.on_demand_throughput().and_then(|cap| cap.max_read_request_units),
            table.warm_throughput().and_then(|warm| warm.read_units_per_second),
        ];
        // DynamoDB reports 0 or -1 for a capacity that is not set.
        let read_capacity = capacities.into_iter().flatten().filter(|units| *units > 0).min();
        let mut keys = table.key_schema.clone()?;
        keys.sort_by_key(|key| key.key_type != aws_sdk_dynamodb::types::KeyType::Hash);
        Some(Self {
            aws: aws.clone(),
            source: named.map_or_else(|| Source::named(name), |(source, _)| source),
            arn: table.table_arn.clone().unwrap_or_default(),
            id: table.table_id.clone(),
            keys: keys.into_iter().map(|key| typed(key.attribute_name)).collect::<Option<_>>()?,
            stream: stream.map(|(arn, view_type)| Stream { arn, view_type }),
            items: count(table.item_count),
            bytes: count(table.table_size_bytes),
            read_capacity: read_capacity.map_or(NEW_TABLE_READ_UNITS, i64::unsigned_abs),
            has_replicas: !table.replicas().is_empty(),
            is_being_created: table.table_status == Some(TableStatus::Creating),
            encryption_key: table.sse_description().and_then(|sse| sse.kms_master_key_arn.clone()),
            now,
            asked_at,
        })
    }

    /// Estimates DynamoDB's current time, erring late. The estimate includes any stall since the request, and any time
    /// for which the machine slept, which a monotonic clock would miss.
    pub fn clock(&self) -> Micros {
        self.now + (time::now() - self.asked_at).max(0)
    }

    /// Returns the stamp for a snapshot that begins after the table was described.
    pub fn stamp(&self) -> Result<OrderToken> {
        OrderToken::snapshot(self.now)
            .ok_or_else(|| Error::fatal("DynamoDB's Date header is not a possible time"))
    }

    /// Returns the AWS CLI commands that give the table a stream with both images, replacing any other stream.
    pub fn stream_commands(&self) -> String {
        let (aws, name) = (self.aws.cli(), suggest::quote(&self.source.name));
        let update =
            format!("{aws} dynamodb update-table --table-name {name} --stream-specification");
        let disable = self.stream.as_ref().map(|_| {
            format!("{update} StreamEnabled=false\n{aws} dynamodb wait table-exists --table-name {name}\n")
        });
        let disable = disable.unwrap_or_default();
        format!("{disable}{update} StreamEnabled=true,StreamViewType=NEW_AND_OLD_IMAGES")
    }

    pub fn key_names(&self) -> impl Iterator<Item = &str> {
        self.keys.iter().map(|(name, _)| name.as_str())
    }
}

impl Stream {
    /// Returns whether the stream has the images that rows need. Keeping a deleted item's row needs the old image.
    pub fn has_images(&self, keeps_rows: bool) -> bool {
        self.view_type == "NEW_AND_OLD_IMAGES" || (self.view_type == "NEW_IMAGE" && !keeps_rows)
    }

    /// Returns the stream's label, which is the time when it was enabled, as ISO text.
    pub fn label(&self) -> &str {
        Source::from_arn(&self.arn).map_or("", |(_, label)| label)
    }
}

/// An interceptor that captures the reply's Date header.
#[derive(Clone, Debug, Default)]
struct Clock(Arc<OnceLock<Micros>>);

impl Intercept for Clock {
    fn name(&self) -> &'static str {
        "Clock"
    }

    fn read_after_transmit(
        &self,
        context: &BeforeDeserializationInterceptorContextRef<'_>,
        _: &RuntimeComponents,
        _: &mut ConfigBag,
    ) -> Result<(), BoxError> {
        if let Some(date) = context.response().headers().get("date")
            && let Ok(instant) = jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(date)
        {
            self.0.get_or_init(|| instant.as_microsecond());
        }
        Ok(())
    }
}

impl Aws {
    /// Describes a table, and gives up after `seconds`, for callers that can do without the description.
    pub async fn describe_within(&self, name: &str, seconds: u64) -> Result<Table> {
        Deadline::after(Duration::from_secs(seconds)).limit(Table::describe(self, name)).await
    }

    /// Lists the tables of this account and region.
    pub async fn table_names(&self) -> Result<Vec<String>> {
        let names = self.dynamodb().await.list_tables().into_paginator().items().send();
        names.try_collect().await.map_err(self.failed("dynamodb:ListTables"))
    }

    /// Returns the table's TTL attribute, if TTL is on.
    pub async fn ttl_attribute(&self, table: &str) -> Result<Option<String>> {
        let reply = self.dynamodb().await.describe_time_to_live().table_name(table).send().await;
        let ttl =
            reply.map_err(self.failed("dynamodb:DescribeTimeToLive"))?.time_to_live_description;
        let on = [Some(TimeToLiveStatus::Enabled), Some(TimeToLiveStatus::Enabling)];
        let ttl = ttl.filter(|ttl| on.contains(&ttl.time_to_live_status));
        Ok(ttl.and_then(|ttl| ttl.attribute_name))
    }
}
