//! Turns the secret into a bearer token. A key pair signs a JWT, and a token is sent as it is. With `auth=aws`, AWS
//! issues a token for the role, and no secret is needed.

use std::sync::Arc;

use aws_lc_rs::digest::{SHA256, digest};
use aws_lc_rs::encoding::AsDer;
use aws_lc_rs::signature::{KeyPair, RsaKeyPair};
use base64::prelude::{BASE64_STANDARD, Engine};
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use pkcs8::{EncryptedPrivateKeyInfoRef, PrivateKeyInfoRef, SecretDocument};
use reqwest::RequestBuilder;
use secrecy::{ExposeSecret, SecretString};
use serde_json::{Value, json};
use tokio::sync::Mutex;

use crate::aws::{Aws, Secret};
use crate::base::error::{Error, Kind, Result};
use crate::base::time::{self, Micros, SECOND};

/// The lifetime of a token for the AWS role. A token is renewed when half of it has passed.
const ROLE_TOKEN_SECONDS: i32 = 300;

pub struct Login {
    /// `ACCOUNT.USER`
    subject: String,
    secret: Arc<Secret>,
    /// Whether to log in as this process's AWS role, which needs no secret.
    uses_aws_role: bool,
    /// The credential and when to renew it. It is cached, since decrypting a key is slow on purpose.
    credential: Mutex<Option<(Arc<Credential>, Micros)>>,
}

pub enum Credential {
    KeyPair {
        key: EncodingKey,
        subject: String,
        fingerprint: String,
    },
    /// A token. Without `kind`, Snowflake tells an OAuth token from a programmatic one by itself.
    Token {
        token: SecretString,
        kind: Option<String>,
    },
}

impl Login {
    pub fn new(account: &str, user: &str, secret: Arc<Secret>, uses_aws_role: bool) -> Self {
        // A locator's region and `.privatelink` belong to the host name only.
        let account = account.split('.').next().unwrap_or(account);
        let subject = format!("{account}.{user}").to_uppercase();
        Self { subject, secret, uses_aws_role, credential: Mutex::new(None) }
    }

    pub async fn credential(&self) -> Result<Arc<Credential>> {
        let mut kept = self.credential.lock().await;
        if let Some((credential, _)) = kept.as_ref().filter(|(_, until)| time::now() < *until) {
            return Ok(credential.clone());
        }
        let (credential, until) = if self.uses_aws_role {
            let token = role_token(&self.secret.aws).await?;
            (token, time::now() + Micros::from(ROLE_TOKEN_SECONDS / 2) * SECOND)
        } else {
            let secret = self.secret.get().await?;
            (self.read(secret.expose_secret().trim()).map_err(unusable)?, Micros::MAX)
        };
        Ok(kept.insert((Arc::new(credential), until)).0.clone())
    }

    pub fn needs_secret(&self) -> bool {
        !self.uses_aws_role
    }

    pub async fn forget(&self) {
        *self.credential.lock().await = None;
    }

    fn read(&self, secret: &str) -> Result<Credential, &'static str> {
        if secret.starts_with("-----") {
            return self.key_pair(secret, None);
        }
        if !secret.starts_with('{') {
            return Ok(Credential::Token { token: secret.into(), kind: None });
        }
        let fields: Value =
            serde_json::from_str(secret).map_err(|_| "starts like JSON but is not")?;
        let text = |name: &str| fields[name].as_str();
        match (text("private_key"), text("token")) {
            (Some(pem), _) => self.key_pair(pem, text("passphrase")),
            (None, Some(token)) => Ok(Credential::Token {
                token: token.into(),
                kind: text("token_type").map(str::to_uppercase),
            }),
            (None, None) => Err("has neither `private_key` nor `token`"),
        }
    }

    fn key_pair(&self, pem: &str, passphrase: Option<&str>) -> Result<Credential, &'static str> {
        const NOT_A_KEY: &str = "is not an RSA key of 2048 bits or more, in PKCS#8 PEM";
        let (label, mut document) = SecretDocument::from_pem(pem.trim()).map_err(|_| NOT_A_KEY)?;
        if label == "ENCRYPTED PRIVATE KEY" {
            let passphrase = passphrase
                .ok_or(r#"is an encrypted key; give it as {"private_key":"…","passphrase":"…"}"#)?;
            let encrypted = EncryptedPrivateKeyInfoRef::try_from(document.as_bytes())
                .map_err(|_| "is encrypted in a way other than PKCS#5 v2")?;
            document = encrypted
                .decrypt(passphrase)
                .map_err(|_| "has the wrong passphrase for its key")?;
        }
        let info = PrivateKeyInfoRef::try_from(document.as_bytes()).map_err(|_| NOT_A_KEY)?;
        let pair = RsaKeyPair::from_pkcs8(document.as_bytes()).map_err(|_| NOT_A_KEY)?;
        let public = pair.public_key().as_der().map_err(|_| NOT_A_KEY)?;
        Ok(Credential::KeyPair {
            key: EncodingKey::from_rsa_der(info.private_key.as_bytes()),
            subject: self.subject.clone(),
            fingerprint: BASE64_STANDARD.encode(digest(&SHA256, public.as_ref())),
        })
    }
}

impl Credential {
    /// Adds the credential to a request. Each gets a new JWT, since Snowflake may refuse one that is over a minute old.
    pub fn authorize(&self, request: RequestBuilder) -> Result<RequestBuilder> {
        const TOKEN_TYPE: &str = "X-Snowflake-Authorization-Token-Type";
        match self {
            Self::Token { token, kind } => {
                let request = request.bearer_auth(token.expose_secret());
                Ok(kind.iter().fold(request, |request, kind| request.header(TOKEN_TYPE, kind)))
            }
            Self::KeyPair { key, subject, fingerprint } => {
                let now = time::now() / SECOND;
                let claims = json!({"iss": format!("{subject}.SHA256:{fingerprint}"), "sub": subject, "iat": now, "exp": now + 3540});
                let jwt = jsonwebtoken::encode(&Header::new(Algorithm::RS256), &claims, key)
                    .map_err(|_| unusable("cannot sign a token"))?;
                Ok(request.bearer_auth(jwt).header(TOKEN_TYPE, "KEYPAIR_JWT"))
            }
        }
    }
}

async fn role_token(aws: &Aws) -> Result<Credential> {
    let request = aws_sdk_sts::Client::new(aws.config().await)
        .get_web_identity_token()
        .audience("snowflakecomputing.com")
        .signing_algorithm("ES384")
        .duration_seconds(ROLE_TOKEN_SECONDS);
    let reply = request.send().await.map_err(aws.failed("sts:GetWebIdentityToken"))?;
    let token = format!("WIF.AWS.{}", reply.web_identity_token.unwrap_or_default());
    let kind = Some("WORKLOAD_IDENTITY_FEDERATION".to_owned());
    Ok(Credential::Token { token: token.into(), kind })
}

fn unusable(problem: &str) -> Error {
    Error::new(Kind::Authentication, format!("DYNAMERGE_SECRET {problem}"))
}
