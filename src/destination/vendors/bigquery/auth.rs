//! Access tokens, from a service-account key or from the function's own AWS role.

use std::sync::Arc;
use std::time::Duration;

use google_cloud_auth::credentials::service_account::AccessSpecifier;
use google_cloud_auth::credentials::{AccessTokenCredentials, external_account, service_account};
use secrecy::{ExposeSecret, SecretString};
use serde_json::Value;
use tokio::sync::Mutex;

use crate::aws::Secret;
use crate::base::deadline::Deadline;
use crate::base::error::{Error, Kind, Result};

const SCOPE: &str = "https://www.googleapis.com/auth/bigquery";

pub struct Login {
    secret: Arc<Secret>,
    /// The cached credentials, which refresh their own token.
    credentials: Mutex<Option<AccessTokenCredentials>>,
}

impl Login {
    pub fn new(secret: Arc<Secret>) -> Self {
        Self { secret, credentials: Mutex::new(None) }
    }

    pub async fn token(&self) -> Result<SecretString> {
        let mut kept = self.credentials.lock().await;
        let credentials = match kept.take() {
            Some(credentials) => credentials,
            None => build(self.secret.get().await?.expose_secret())?,
        };
        // Google's errors may quote the token exchange, so their text stays out of the message.
        let fetch = async {
            credentials.access_token().await.map_err(|error| match error.is_transient() {
                true => Error::transient("Google's token service cannot be reached"),
                false => refused(
                    "gives no token; check the key, or the workload identity pool and its binding",
                )
                .with_vendor_text(error.to_string()),
            })
        };
        let token = Deadline::after(Duration::from_secs(30)).limit(fetch).await?;
        *kept = Some(credentials);
        Ok(token.token.into())
    }

    pub async fn forget(&self) {
        *self.credentials.lock().await = None;
    }
}

fn build(secret: &str) -> Result<AccessTokenCredentials> {
    let mut json: Value = serde_json::from_str(secret).unwrap_or_default();
    let is_for_aws = json["credential_source"]["environment_id"].is_string();
    let built = match json["type"].as_str() {
        Some("service_account") => {
            let scopes = AccessSpecifier::from_scopes([SCOPE]);
            let builder = service_account::Builder::new(json).with_access_specifier(scopes);
            builder.build_access_token_credentials()
        }
        Some("external_account") if is_for_aws => {
            // Lambda has no instance metadata; its role's keys are in the environment.
            if let Some(source) = json["credential_source"].as_object_mut() {
                source.retain(|field, _| {
                    ["environment_id", "regional_cred_verification_url"].contains(&field.as_str())
                });
            }
            let builder = external_account::Builder::new(json).with_scopes([SCOPE]);
            builder.build_access_token_credentials()
        }
        _ => {
            return Err(refused(
                "must be the JSON of a service-account key, or of a workload identity configuration for AWS",
            ));
        }
    };
    built.map_err(|_| refused("lacks a field that Google's credentials need; download it again"))
}

fn refused(problem: &str) -> Error {
    Error::new(Kind::Authentication, format!("DYNAMERGE_SECRET {problem}"))
}
