//! Calls to AWS, through the SDK's usual chain of credentials and endpoints.

mod account;
mod bucket;
pub mod exports;
#[cfg(feature = "cli")]
mod kinesis;
#[cfg(feature = "cli")]
mod machine;
mod secret;
#[cfg(feature = "cli")]
mod shards;
mod table;

use std::time::Duration;

use aws_config::{SdkConfig, timeout::TimeoutConfig};
use aws_sdk_dynamodb::config::http::HttpResponse;
use aws_sdk_dynamodb::error::{ProvideErrorMetadata, SdkError};
use aws_sdk_dynamodb::types::{KeySchemaElement, KeyType};
use secrecy::SecretString;
use tokio::sync::OnceCell;

pub use account::Account;
pub use bucket::{Bucket, Object, Store, s3};
pub use secret::Secret;
pub use table::{Stream, Table, table_names, ttl_attribute};
#[cfg(feature = "cli")]
pub use {
    kinesis::Kinesis,
    machine::{Execution, Machine},
    shards::{Shard, shards},
};

use crate::base::error::{Error, Kind, Result, root_cause, speaks_no_tls};

static CONFIG: OnceCell<SdkConfig> = OnceCell::const_new();

#[cfg(test)]
thread_local! {
    /// Leads this thread's calls to a simulated DynamoDB.
    pub static SIMULATED: std::cell::Cell<Option<&'static SdkConfig>> = const { std::cell::Cell::new(None) };
}

/// Loaded on first use: most invocations never call AWS, and start-up is billed.
pub async fn config() -> &'static SdkConfig {
    #[cfg(test)]
    if let Some(config) = SIMULATED.get() {
        return config;
    }
    let timeouts = TimeoutConfig::builder().read_timeout(Duration::from_secs(60)).build();
    let load = async || Account::chosen().loader().await.timeout_config(timeouts).load().await;
    CONFIG.get_or_init(|| Box::pin(load())).await
}

pub async fn read_secret(arn: &str) -> Result<SecretString> {
    let mut settings = aws_sdk_secretsmanager::config::Builder::from(config().await);
    if let Some(region) = arn.split(':').nth(3).filter(|region| !region.is_empty()) {
        settings = settings.region(aws_config::Region::new(region.to_owned()));
    }
    let client = aws_sdk_secretsmanager::Client::from_conf(settings.build());
    let reply = client
        .get_secret_value()
        .secret_id(arn)
        .send()
        .await
        .map_err(failed("secretsmanager:GetSecretValue"))?;
    let binary = || String::from_utf8(reply.secret_binary.clone()?.into_inner()).ok();
    let text = reply.secret_string.clone().or_else(binary);
    text.map(SecretString::from)
        .ok_or_else(|| Error::usage("the secret holds no text; store it as a plain string"))
}

/// A table's key attributes, partition key first. The caller can do without, so it asks briefly.
pub async fn key_order(table: &str) -> Option<Vec<String>> {
    let ask = async {
        let client = aws_sdk_dynamodb::Client::new(config().await);
        client.describe_table().table_name(table).send().await.ok()?.table?.key_schema
    };
    Some(partition_key_first(tokio::time::timeout(Duration::from_secs(2), ask).await.ok()??))
}

pub fn partition_key_first(mut schema: Vec<KeySchemaElement>) -> Vec<String> {
    schema.sort_by_key(|element| element.key_type != KeyType::Hash);
    schema.into_iter().map(|element| element.attribute_name).collect()
}

/// Translates the failure of an IAM `action`. AWS's own message may quote a key, so it is set aside.
pub fn failed<E>(action: &'static str) -> impl Fn(SdkError<E, HttpResponse>) -> Error
where
    E: ProvideErrorMetadata + std::error::Error + 'static,
{
    move |error| {
        let Some(status) = error.raw_response().map(|response| response.status().as_u16()) else {
            let is_network = match &error {
                // A connection that was closed before the reply is among the "other" failures.
                SdkError::DispatchFailure(failure) => {
                    failure.is_io() || failure.is_timeout() || failure.as_other().is_some()
                }
                other => matches!(other, SdkError::TimeoutError(_)),
            };
            let cause = root_cause(&error);
            // A secret's ARN names its own region.
            let lacks_region = CONFIG.get().is_some_and(|config| {
                config.region().is_none_or(|region| region.as_ref().is_empty())
            }) && !action.starts_with("secretsmanager");
            let profile = Account::chosen().profile;
            return if let Some(profile) = profile.filter(|_| lacks_region || !is_network) {
                let cause = if lacks_region { "no AWS region is set" } else { &cause };
                Error::usage(format!(
                    "{action}: {cause}; check that the AWS profile {profile:?} exists, and has a region and current credentials"
                ))
            } else if lacks_region {
                Error::usage(format!(
                    "{action}: no AWS region is set; set AWS_REGION, or `region` in your AWS profile, or pass --region"
                ))
            } else if speaks_no_tls(&cause) {
                Error::usage(format!(
                    "{action}: the endpoint does not speak TLS; check AWS_ENDPOINT_URL"
                ))
            } else if is_network {
                Error::transient(format!("{action}: AWS cannot be reached: {cause}"))
            } else {
                Error::usage(format!(
                    "{action}: {cause}; check AWS_REGION and your AWS credentials"
                ))
            };
        };
        let code = error.code().unwrap_or("an unreadable reply");
        let has = |words: &[&str]| words.iter().any(|word| code.contains(word));
        let (kind, fix) = if has(&["Throttl", "LimitExceeded", "ThroughputExceeded", "SlowDown"]) {
            (Kind::Transient, "it is throttling requests")
        } else if status >= 500 || status == 429 || status < 300 {
            (Kind::Transient, "try again later")
        } else if has(&["NotFound", "NoSuch"]) {
            (Kind::Fatal, "check the name, the account and AWS_REGION")
        } else {
            (Kind::Fatal, "check that your AWS credentials are current and allow this action")
        };
        Error::new(kind, format!("{action}: AWS answered {code}; {fix}"))
            .with_vendor_text(error.message().unwrap_or(""))
    }
}
