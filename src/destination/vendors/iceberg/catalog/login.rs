//! Proves who sends a request to a REST catalogue: by AWS's signature, by a token, or by OAuth2's client credentials.

use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use aws_credential_types::Credentials;
use aws_credential_types::provider::ProvideCredentials;
use aws_sigv4::http_request::{
    PayloadChecksumKind, SignableBody, SignableRequest, SigningSettings, sign,
};
use aws_sigv4::sign::v4::SigningParams;
use reqwest::{Method, RequestBuilder};
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;

use crate::aws::Secret;
use crate::base::deadline::Deadline;
use crate::base::error::{Error, Kind, Result, root_cause};
use crate::base::threads::locked;
use crate::destination::vendors::http::{Http, base_url};

/// Credentials are renewed this long before they expire.
const MARGIN: Duration = Duration::from_secs(120);

pub struct Login {
    pub secret: Arc<Secret>,
    credentials: Mutex<Option<Credentials>>,
    token: Mutex<Option<(SecretString, SystemTime)>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Client {
    client_id: String,
    client_secret: String,
    token_url: Option<String>,
    scope: Option<String>,
}

impl Login {
    pub fn new(secret: Arc<Secret>) -> Self {
        Self { secret, credentials: Mutex::default(), token: Mutex::default() }
    }

    /// Makes the next request fetch its credentials again.
    pub async fn forget(&self) {
        (*locked(&self.credentials), *locked(&self.token)) = (None, None);
        self.secret.forget().await;
    }

    pub async fn region(&self) -> Result<String> {
        let region = self.secret.aws.config().await.region().map(ToString::to_string);
        region.ok_or_else(|| {
            Error::usage(
                "no AWS region is set; set AWS_REGION, or `region` in [project], or pass --region",
            )
        })
    }

    /// Returns the partition and the id of the account that the credentials belong to.
    pub async fn caller(&self) -> Result<(String, String)> {
        let aws = &self.secret.aws;
        let reply = aws_sdk_sts::Client::new(aws.config().await).get_caller_identity().send().await;
        let reply = reply.map_err(aws.failed("sts:GetCallerIdentity"))?;
        let partition = reply.arn().and_then(|arn| arn.split(':').nth(1)).map(String::from);
        partition
            .zip(reply.account)
            .ok_or_else(|| Error::transient("sts:GetCallerIdentity: the reply names no account"))
    }

    pub async fn signed(
        &self,
        request: RequestBuilder,
        service: &str,
        (method, url, body): (&Method, &str, &[u8]),
    ) -> Result<RequestBuilder> {
        let (identity, region) = (self.credentials().await?.into(), self.region().await?);
        let mut settings = SigningSettings::default();
        settings.payload_checksum_kind = PayloadChecksumKind::XAmzSha256;
        let parameters = SigningParams::builder().identity(&identity).region(&region).name(service);
        let signature = || {
            let parameters = parameters.time(SystemTime::now()).settings(settings).build().ok()?;
            let signable = SignableRequest::new(
                method.as_str(),
                url,
                std::iter::empty(),
                SignableBody::Bytes(body),
            );
            Some(sign(signable.ok()?, &parameters.into()).ok()?.into_parts().0)
        };
        let signature = signature()
            .ok_or_else(|| Error::fatal("the request to the catalogue cannot be signed"))?;
        Ok(signature.headers().fold(request, |request, (name, value)| request.header(name, value)))
    }

    /// `base` is the catalogue's address, where tokens are asked for unless the secret names another.
    pub async fn with_token(
        &self,
        request: RequestBuilder,
        http: &Http,
        base: &str,
    ) -> Result<RequestBuilder> {
        let secret = self.secret.get().await?;
        let token = match secret.expose_secret().trim() {
            "" => return Ok(request),
            json if json.starts_with('{') => self.token(json, http, base).await?,
            token => token.into(),
        };
        Ok(request.bearer_auth(token.expose_secret()))
    }

    async fn credentials(&self) -> Result<Credentials> {
        let is_fresh =
            |known: &Credentials| known.expiry().is_none_or(|end| SystemTime::now() + MARGIN < end);
        if let Some(known) = locked(&self.credentials).clone().filter(is_fresh) {
            return Ok(known);
        }
        let missing = |cause: String| {
            Error::usage(format!("there are no AWS credentials ({cause}); check your AWS profile"))
        };
        let provider = self.secret.aws.config().await.credentials_provider();
        let provider = provider.ok_or_else(|| missing("none are configured".to_owned()))?;
        let fresh =
            provider.provide_credentials().await.map_err(|error| missing(root_cause(&error)))?;
        Ok(locked(&self.credentials).insert(fresh).clone())
    }

    async fn token(&self, json: &str, http: &Http, base: &str) -> Result<SecretString> {
        if let Some((token, _)) =
            locked(&self.token).clone().filter(|(_, end)| SystemTime::now() < *end)
        {
            return Ok(token);
        }
        let wrong = || {
            Error::usage(
                r#"DYNAMERGE_SECRET must be a token, or {"client_id":"…","client_secret":"…"} with an optional "scope" and an https:// "token_url""#,
            )
        };
        let client: Client = serde_json::from_str(json).map_err(|_| wrong())?;
        let url = client.token_url.unwrap_or_else(|| format!("{base}/v1/oauth/tokens"));
        base_url(&url).ok_or_else(wrong)?;
        let form = [
            ("grant_type", "client_credentials"),
            ("client_id", &client.client_id),
            ("client_secret", &client.client_secret),
            ("scope", client.scope.as_deref().unwrap_or("catalog")),
        ];
        let reply = http.send(http.client()?.post(&url).form(&form), Deadline::NONE).await?;
        let token = match (reply.status, reply.body["access_token"].as_str()) {
            (200, Some(token)) => SecretString::from(token),
            (429 | 500.., _) => {
                return Err(Error::transient(
                    "the catalogue's token service is busy or unavailable",
                ));
            }
            (status, _) => {
                let message = format!(
                    "the catalogue's token service answered {status}; check the client and the scope in DYNAMERGE_SECRET"
                );
                return Err(Error::new(Kind::Authentication, message));
            }
        };
        let life =
            Duration::from_secs(reply.body["expires_in"].as_u64().unwrap_or(3600).min(86_400));
        *locked(&self.token) =
            Some((token.clone(), SystemTime::now() + life.saturating_sub(MARGIN)));
        Ok(token)
    }
}
