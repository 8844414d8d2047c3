//! A record's fields, however a library or a forwarder has spelt and nested them.

use std::fmt;

use serde::Deserialize;
use serde::de::value::MapAccessDeserializer;
use serde::de::{DeserializeSeed, Deserializer, IgnoredAny, MapAccess, Visitor};
use serde_json::value::RawValue;

use crate::item::{AnyCase, Item, Text, complaint};

#[derive(Default)]
pub struct WireRecord<'a> {
    pub event_name: Option<Text>,
    pub arn: Option<&'a RawValue>,
    pub identity: Identity,
    pub time: Option<&'a RawValue>,
    pub keys: Option<Item>,
    pub new_image: Option<Item>,
    /// Left unparsed, since most old images are never needed.
    pub old_image: Option<&'a RawValue>,
    pub sequence: Option<&'a RawValue>,
    pub view_type: Option<Text>,
    /// Only the records that DynamoDB sends to Kinesis have this field.
    pub table_name: Option<Text>,
    pub is_for_kinesis: bool,
    pub region: Option<&'a RawValue>,
    /// The payload of a Kinesis record.
    pub data: Option<&'a RawValue>,
    pub has_change: bool,
    /// The fields that were read, as bits.
    seen: u32,
}

#[derive(Default)]
pub struct Identity {
    pub kind: Option<Text>,
    pub principal_id: Option<Text>,
}

impl Identity {
    pub fn is_ttl(&self) -> bool {
        self.kind.as_deref() == Some("Service")
            && self.principal_id.as_deref() == Some("dynamodb.amazonaws.com")
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Field {
    Dynamodb,
    Kinesis,
    UserIdentity,
    EventName,
    EventSourceArn,
    AwsRegion,
    ApproximateCreationDateTime,
    Keys,
    NewImage,
    OldImage,
    SequenceNumber,
    StreamViewType,
    TableName,
    RecordFormat,
    Data,
    Type,
    PrincipalId,
}

const FIELDS: [(&str, Field); 18] = [
    ("dynamodb", Field::Dynamodb),
    ("kinesis", Field::Kinesis),
    ("userIdentity", Field::UserIdentity),
    ("eventName", Field::EventName),
    ("eventSourceARN", Field::EventSourceArn),
    ("awsRegion", Field::AwsRegion),
    ("ApproximateCreationDateTime", Field::ApproximateCreationDateTime),
    ("Keys", Field::Keys),
    ("NewImage", Field::NewImage),
    ("OldImage", Field::OldImage),
    ("SequenceNumber", Field::SequenceNumber),
    ("StreamViewType", Field::StreamViewType),
    ("tableName", Field::TableName),
    ("recordFormat", Field::RecordFormat),
    ("data", Field::Data),
    // Firehose uses this name in the objects that it could not deliver.
    ("rawData", Field::Data),
    ("type", Field::Type),
    ("principalId", Field::PrincipalId),
];

struct Name(Option<Field>);

impl<'de> Deserialize<'de> for Name {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_str(AnyCase(&FIELDS)).map(Self)
    }
}

/// An enum value, which .NET writes as `{"Value":"INSERT"}`.
struct Constant(Text);

impl<'de> Deserialize<'de> for Constant {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_any(Self(Text::default()))
    }
}

impl<'de> Visitor<'de> for Constant {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a string")
    }

    fn visit_str<E>(self, text: &str) -> Result<Self, E> {
        Ok(Self(text.into()))
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Self, A::Error> {
        #[derive(Deserialize)]
        struct Boxed {
            #[serde(rename = "Value", alias = "value")]
            value: Text,
        }
        Boxed::deserialize(MapAccessDeserializer::new(map)).map(|boxed| Self(boxed.value))
    }
}

impl<'de: 'a, 'a> Deserialize<'de> for WireRecord<'a> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let mut record = Self::default();
        input.deserialize_map(Fields { record: &mut record, inside: None }).map(|()| record)
    }
}

/// Reads the fields of the record itself, or of one of its objects. A forwarder may put `dynamodb`'s at the top level.
struct Fields<'r, 'a> {
    record: &'r mut WireRecord<'a>,
    inside: Option<Field>,
}

impl<'de: 'a, 'a> DeserializeSeed<'de> for Fields<'_, 'a> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, input: D) -> Result<(), D::Error> {
        input.deserialize_any(self)
    }
}

impl<'de: 'a, 'a> Visitor<'de> for Fields<'_, 'a> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match FIELDS.iter().find(|(_, field)| Some(*field) == self.inside) {
            Some((name, _)) => write!(formatter, "an object for `{name}`"),
            None => formatter.write_str("a record, which is a JSON object"),
        }
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        let Self { record, inside } = self;
        record.has_change |= inside == Some(Field::Dynamodb);
        while let Some(Name(field)) = map.next_key()? {
            let belongs = |field: &Field| match field {
                Field::Type | Field::PrincipalId => inside == Some(Field::UserIdentity),
                Field::Data => matches!(inside, None | Some(Field::Kinesis)),
                Field::ApproximateCreationDateTime
                | Field::Keys
                | Field::NewImage
                | Field::OldImage
                | Field::SequenceNumber
                | Field::StreamViewType => matches!(inside, None | Some(Field::Dynamodb)),
                _ => inside.is_none(),
            };
            let Some(field) = field.filter(belongs) else {
                map.next_value::<IgnoredAny>()?;
                continue;
            };
            if record.seen & 1 << field as u32 != 0 {
                return Err(complaint(format!("duplicate field {field:?}")));
            }
            record.seen |= 1 << field as u32;
            let constant =
                |map: &mut A| Ok(map.next_value::<Option<Constant>>()?.map(|constant| constant.0));
            match field {
                Field::Dynamodb | Field::Kinesis | Field::UserIdentity => {
                    map.next_value_seed(Fields { record, inside: Some(field) })?
                }
                Field::EventName => record.event_name = constant(&mut map)?,
                Field::StreamViewType => record.view_type = constant(&mut map)?,
                Field::EventSourceArn => record.arn = map.next_value()?,
                Field::AwsRegion => record.region = map.next_value()?,
                Field::ApproximateCreationDateTime => record.time = map.next_value()?,
                Field::Keys => record.keys = map.next_value()?,
                Field::NewImage => record.new_image = map.next_value()?,
                Field::OldImage => record.old_image = map.next_value()?,
                Field::SequenceNumber => record.sequence = map.next_value()?,
                Field::TableName => record.table_name = map.next_value()?,
                Field::RecordFormat => {
                    record.is_for_kinesis = map.next_value::<Option<IgnoredAny>>()?.is_some()
                }
                Field::Data => record.data = map.next_value()?,
                Field::Type => record.identity.kind = map.next_value()?,
                Field::PrincipalId => record.identity.principal_id = map.next_value()?,
            }
        }
        Ok(())
    }
}
