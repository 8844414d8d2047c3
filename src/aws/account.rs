//! The account and region that AWS is called in, and the SDK's configuration for them.

use std::sync::Arc;
use std::time::Duration;

use aws_config::default_provider::region::DefaultRegionChain;
use aws_config::profile::ProfileFileCredentialsProvider;
use aws_config::provider_config::ProviderConfig;
use aws_config::timeout::TimeoutConfig;
use aws_config::{Region, SdkConfig};
use tokio::sync::OnceCell;

use crate::base::suggest::flag;

/// The AWS account and region to call, by default the environment's. Clones share one configuration, which is loaded on
/// first use, because most invocations never call AWS and start-up is billed.
#[derive(Clone, Debug, Default)]
pub struct Aws {
    /// `--region` and `--profile` mean what they do in the AWS CLI.
    pub region: Option<String>,
    pub profile: Option<String>,
    pub sdk: Arc<OnceCell<SdkConfig>>,
    pub s3: Arc<OnceCell<aws_sdk_s3::Client>>,
}

impl Aws {
    pub async fn config(&self) -> &SdkConfig {
        self.sdk.get_or_init(|| Box::pin(self.load())).await
    }

    /// Returns the configuration for the region that `arn` names, if it names one.
    pub async fn config_for(&self, arn: &str) -> SdkConfig {
        let config = self.config().await;
        let region = arn.split(':').nth(3).filter(|region| !region.is_empty());
        let region = region.map(|region| Region::new(region.to_owned()));
        config.to_builder().region(region.or(config.region().cloned())).build()
    }

    pub async fn dynamodb(&self) -> aws_sdk_dynamodb::Client {
        aws_sdk_dynamodb::Client::new(self.config().await)
    }

    pub async fn s3(&self) -> &aws_sdk_s3::Client {
        let make = async || {
            let config = self.config().await;
            // A custom endpoint rarely has a host name for each bucket.
            let settings = aws_sdk_s3::config::Builder::from(config)
                .force_path_style(config.endpoint_url().is_some());
            aws_sdk_s3::Client::from_conf(settings.build())
        };
        self.s3.get_or_init(make).await
    }

    /// Returns the flags that point a suggested command at the same account and region.
    pub fn flags(&self) -> String {
        flag("--region", self.region.as_deref(), "REGION")
            + &flag("--profile", self.profile.as_deref(), "NAME")
    }

    /// Returns the start of a suggested command for the AWS CLI.
    pub fn cli(&self) -> String {
        format!("aws{}", self.flags())
    }

    async fn load(&self) -> SdkConfig {
        let timeouts = TimeoutConfig::builder().read_timeout(Duration::from_secs(60)).build();
        let mut loader = aws_config::from_env().timeout_config(timeouts);
        let mut region = self.region.clone().map(Region::new);
        if let Some(profile) = &self.profile {
            if region.is_none() {
                region = DefaultRegionChain::builder().profile_name(profile).build().region().await;
            }
            // The SDK's own chain would prefer keys in the environment, which may be another account's.
            let credentials = ProfileFileCredentialsProvider::builder()
                .configure(&ProviderConfig::without_region().with_region(region.clone()))
                .profile_name(profile);
            loader = loader.profile_name(profile).credentials_provider(credentials.build());
        }
        if let Some(region) = region {
            loader = loader.region(region);
        }
        loader.load().await
    }
}
