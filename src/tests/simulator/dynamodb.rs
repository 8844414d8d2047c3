//! Answers the AWS SDK's calls from the simulated table, in this process.

use std::sync::Arc;

use aws_config::{BehaviorVersion, Region, SdkConfig};
use aws_sdk_dynamodb::config::http::{HttpRequest, HttpResponse};
use aws_sdk_dynamodb::config::{
    Credentials, SharedCredentialsProvider, StalledStreamProtectionConfig,
};
use aws_smithy_runtime_api::client::http::{
    HttpConnector, HttpConnectorFuture, SharedHttpConnector, http_client_fn,
};
use jiff::Timestamp;
use jiff::fmt::rfc2822::DateTimePrinter;
use serde_json::{Value, json};

use super::Simulation;
use crate::aws::Aws;
use crate::tests::records::s;

/// Returns an account whose calls the simulation answers.
pub fn account(simulation: Simulation) -> Aws {
    let connector = SharedHttpConnector::new(DynamoDb(simulation));
    let config = SdkConfig::builder()
        .behavior_version(BehaviorVersion::latest())
        .region(Region::new("us-east-1"))
        .credentials_provider(SharedCredentialsProvider::new(Credentials::new(
            "a", "b", None, None, "test",
        )))
        // Stalled stream protection uses the real clock, which would make a seed unrepeatable.
        .stalled_stream_protection(StalledStreamProtectionConfig::disabled())
        .http_client(http_client_fn(move |_, _| connector.clone()));
    Aws { sdk: Arc::new(config.build().into()), ..Aws::default() }
}

struct DynamoDb(Simulation);

impl std::fmt::Debug for DynamoDb {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str("DynamoDb")
    }
}

impl HttpConnector for DynamoDb {
    fn call(&self, request: HttpRequest) -> HttpConnectorFuture {
        let simulation = self.0.clone();
        HttpConnectorFuture::new(async move {
            tokio::time::sleep(simulation.up_to(2)).await;
            let operation =
                request.headers().get("x-amz-target").unwrap().rsplit('.').next().unwrap();
            simulation.trace("dynamodb", operation);
            let answer = simulation.answer(
                operation,
                &serde_json::from_slice(request.body().bytes().unwrap()).unwrap(),
            );
            let mut response =
                HttpResponse::new(200.try_into().unwrap(), answer.to_string().into());
            let now = Timestamp::from_microsecond(crate::base::time::now()).unwrap();
            response
                .headers_mut()
                .insert("date", DateTimePrinter::new().timestamp_to_rfc9110_string(&now).unwrap());
            // Scans are slower, so that a backfill writes its items in several parts.
            let usual = if operation == "Scan" { 12 } else { 2 };
            tokio::time::sleep(simulation.up_to(if simulation.one_in(10) { 90 } else { usual }))
                .await;
            Ok(response)
        })
    }
}

impl Simulation {
    fn answer(&self, operation: &str, request: &Value) -> Value {
        let (world, table) = (self.world(), &self.bed.table);
        let items = world.source.items.iter().map(|(key, attributes)| {
            let mut item = attributes.clone();
            item["id"] = s(key);
            item
        });
        match operation {
            "DescribeTable" => {
                let arn = format!("arn:aws:dynamodb:us-east-1:123456789012:table/{table}");
                json!({"Table": {
                    "TableArn": arn,
                    "KeySchema": [{"AttributeName": "id", "KeyType": "HASH"}],
                    "AttributeDefinitions": [{"AttributeName": "id", "AttributeType": "S"}],
                    "LatestStreamArn": format!("{arn}/stream/{}", world.source.label),
                    "StreamSpecification": {"StreamEnabled": world.source.is_stream_on, "StreamViewType": "NEW_AND_OLD_IMAGES"},
                }})
            }
            "Scan" => {
                let segment = |item: &Value| {
                    item["id"]["S"].as_str().unwrap().bytes().map(u64::from).sum::<u64>() % 4
                };
                json!({"Items": items.filter(|item| request["Segment"] == segment(item)).collect::<Value>()})
            }
            "BatchGetItem" => {
                let keys = request["RequestItems"][table]["Keys"].as_array().unwrap();
                let found = items.filter(|item| keys.iter().any(|key| key["id"] == item["id"]));
                json!({"Responses": {table: found.collect::<Value>()}})
            }
            _ => panic!("the simulated DynamoDB has no {operation}"),
        }
    }
}
