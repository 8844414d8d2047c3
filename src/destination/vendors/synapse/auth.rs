//! Logins: a SQL password, or a Microsoft Entra application or token.

use std::sync::Arc;

use secrecy::ExposeSecret;
use serde_json::Value;
use tiberius::AuthMethod;

use crate::aws::Secret;
use crate::base::deadline::Deadline;
use crate::base::error::{Error, Kind, Result};
use crate::destination::sql::vendor_error::{BAD_SECRET, BUSY, VendorError};
use crate::destination::vendors::http::{Http, base_url, segment};

const ENTRA: &str = "Microsoft Entra";

pub struct Login {
    user: String,
    secret: Arc<Secret>,
    http: Http,
}

impl Login {
    pub fn new(user: String, secret: Arc<Secret>) -> Self {
        Self { user, secret, http: Http::new(ENTRA) }
    }

    /// Returns the credentials for one connection. A token is needed only to connect, so it is not cached.
    pub async fn method(&self, deadline: Deadline) -> Result<AuthMethod> {
        let secret = self.secret.get().await?;
        let Ok(Value::Object(fields)) = serde_json::from_str(secret.expose_secret()) else {
            return Ok(AuthMethod::sql_server(&self.user, secret.expose_secret()));
        };
        let field = |name: &str| fields.get(name).and_then(Value::as_str);
        if let Some(token) = field("access_token") {
            return Ok(AuthMethod::aad_token(token));
        }
        let authority = base_url(field("authority").unwrap_or("https://login.microsoftonline.com"));
        let (Some(authority), Some(tenant), Some(client_secret)) =
            (authority, field("tenant_id"), field("client_secret"))
        else {
            return Err(Error::new(
                Kind::Authentication,
                "DYNAMERGE_SECRET, as JSON, needs `access_token`, or `tenant_id` and `client_secret` (and any `authority` must be https)",
            ));
        };
        let form = [
            ("grant_type", "client_credentials"),
            ("client_id", field("client_id").unwrap_or(&self.user)),
            ("client_secret", client_secret),
            ("scope", field("scope").unwrap_or("https://database.windows.net/.default")),
        ];
        let url = format!("{authority}/{}/oauth2/v2.0/token", segment(tenant));
        let reply = self.http.send(self.http.client()?.post(url).form(&form), deadline).await?;
        let text = |name: &str| reply.body[name].as_str().unwrap_or_default();
        if reply.status == 200 && !text("access_token").is_empty() {
            return Ok(AuthMethod::aad_token(text("access_token")));
        }
        // Any other refusal by Entra means that something in the secret is wrong.
        let refusal = match (text("error"), reply.status) {
            ("temporarily_unavailable", _) | (_, 429 | 500..) => BUSY,
            _ => BAD_SECRET,
        };
        let (code, text) = (text("error"), text("error_description"));
        let http_status = Some(reply.status);
        let error = VendorError { vendor: ENTRA, code, text, http_status, query_id: "" };
        // The empty phrase matches every text.
        Err(error.translate(&[refusal.phrases(&[""])]))
    }
}
