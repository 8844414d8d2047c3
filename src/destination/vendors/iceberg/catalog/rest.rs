//! The calls of Iceberg's REST catalogue, which S3 Tables and Glue serve too.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use aws_config::Region;
use aws_credential_types::Credentials;
use aws_credential_types::provider::SharedCredentialsProvider;
use iceberg::spec::Schema;
use reqwest::Method;
use serde_json::{Map, Value, json};
use tokio::sync::OnceCell;

use super::login::Login;
use super::{Catalog, Commit, Loaded, Properties};
use crate::aws::{Aws, Secret};
use crate::base::deadline::Deadline;
use crate::base::error::{Error, Kind, Result};
use crate::base::threads::locked;
use crate::destination::vendors::http::{Http, Reply, base_url, segment};

const VENDOR: &str = "the Iceberg catalogue";
/// The settings with which a catalogue lends access to a table's files.
const LENT: [&str; 5] = [
    "s3.access-key-id",
    "s3.secret-access-key",
    "s3.session-token",
    "s3.endpoint",
    "client.region",
];

#[derive(Clone)]
pub enum Service {
    S3Tables {
        bucket: String,
    },
    /// Glue has no place of its own for files, so new tables go below `location`.
    Glue {
        location: String,
    },
    Other {
        base: String,
        warehouse: Option<String>,
    },
}

pub struct Rest {
    service: Service,
    namespace: String,
    http: Http,
    login: Login,
    session: OnceCell<Session>,
    /// The accounts that the catalogue has lent, since each needs a client of its own.
    lent: Mutex<HashMap<[Option<String>; 5], Aws>>,
}

struct Session {
    base: String,
    /// The address of the namespaces.
    namespaces: String,
    settings: Map<String, Value>,
}

#[async_trait]
impl Catalog for Rest {
    async fn list(&self) -> Result<Vec<String>> {
        let (mut names, mut page) = (Vec::new(), String::new());
        loop {
            let reply = self.call(Method::GET, &format!("{}{page}", self.tables()), None).await?;
            if is_missing(&reply, "namespace") {
                return Ok(names);
            }
            let body = self.accepted(reply, "list the tables")?;
            let listed = body["identifiers"].as_array().into_iter().flatten();
            names.extend(listed.filter_map(|table| table["name"].as_str()).map(String::from));
            match body["next-page-token"].as_str().filter(|token| !token.is_empty()) {
                Some(token) => page = format!("?pageToken={}", segment(token)),
                None => return Ok(names),
            }
        }
    }

    async fn load(&self, name: &str) -> Result<Option<Loaded>> {
        let reply = self.call(Method::GET, &self.table(name), None).await?;
        if is_missing(&reply, "") {
            return Ok(None);
        }
        let body = self.accepted(reply, &format!("load {name}"))?;
        Loaded::parse(name, &body["metadata"], self.account_for(&body).await?).map(Some)
    }

    async fn create(&self, name: &str, schema: Schema, mut properties: Properties) -> Result<()> {
        properties.insert("format-version".into(), "2".into());
        let mut table = json!({"name": name, "schema": schema, "properties": properties, "stage-create": false});
        if let Service::Glue { location } = &self.service {
            table["location"] = format!("{location}/{name}").into();
        }
        let mut reply = self.call(Method::POST, &self.tables(), Some(&table)).await?;
        if is_missing(&reply, "namespace") {
            let namespace = json!({"namespace": Vec::from_iter(self.namespace.split('.'))});
            let made = self.call(Method::POST, "", Some(&namespace)).await?;
            if made.status != 409 {
                self.accepted(made, &format!("create the namespace {}", self.namespace))?;
            }
            reply = self.call(Method::POST, &self.tables(), Some(&table)).await?;
        }
        if reply.status == 409 {
            Ok(())
        } else {
            self.accepted(reply, &format!("create {name}")).map(drop)
        }
    }

    // A commit is never sent twice, since a conflict with its own first sending would look like a refusal.
    async fn commit(&self, name: &str, commit: Commit) -> Result<Option<Loaded>> {
        let reply = self.call(Method::POST, &self.table(name), Some(&json!(commit))).await?;
        if reply.status == 409 || is_missing(&reply, "") {
            return Ok(None);
        }
        let body = self.accepted(reply, &format!("commit to {name}"))?;
        Loaded::parse(name, &body["metadata"], self.login.secret.aws.clone()).map(Some)
    }

    // S3 Tables drops only with a purge, and Glue only without.
    async fn drop_table(&self, name: &str) -> Result<bool> {
        let purges = !matches!(self.service, Service::Glue { .. });
        let reply = self
            .call(Method::DELETE, &format!("{}?purgeRequested={purges}", self.table(name)), None)
            .await?;
        if !is_missing(&reply, "") {
            self.accepted(reply, &format!("drop {name}"))?;
        }
        Ok(purges)
    }
}

impl Rest {
    pub fn new(service: Service, namespace: String, secret: Arc<Secret>) -> Self {
        let (http, login) = (Http::new(VENDOR), Login::new(secret));
        Self { service, namespace, http, login, session: OnceCell::new(), lent: Mutex::default() }
    }

    fn tables(&self) -> String {
        format!("/{}/tables", segment(&self.namespace).replace('.', "%1F"))
    }

    fn table(&self, name: &str) -> String {
        format!("{}/{}", self.tables(), segment(name))
    }

    fn signs_as(&self) -> Option<&'static str> {
        match self.service {
            Service::S3Tables { .. } => Some("s3tables"),
            Service::Glue { .. } => Some("glue"),
            Service::Other { .. } => None,
        }
    }

    async fn call(&self, method: Method, path: &str, body: Option<&Value>) -> Result<Reply> {
        let Session { base, namespaces, .. } = self.session().await?;
        self.send(method, base, &format!("{namespaces}{path}"), body).await
    }

    async fn send(
        &self,
        method: Method,
        base: &str,
        url: &str,
        body: Option<&Value>,
    ) -> Result<Reply> {
        let body = body.map(Value::to_string).unwrap_or_default().into_bytes();
        let request = self
            .http
            .client()?
            .request(method.clone(), url)
            .header("Content-Type", "application/json");
        let request = match self.signs_as() {
            Some(service) => self.login.signed(request, service, (&method, url, &body)).await?,
            None => {
                let request = request.header("X-Iceberg-Access-Delegation", "vended-credentials");
                self.login.with_token(request, &self.http, base).await?
            }
        };
        let reply = self.http.send(request.body(body), Deadline::NONE).await?;
        if is_expired(&reply) {
            self.login.forget().await;
        }
        Ok(reply)
    }

    async fn session(&self) -> Result<&Session> {
        self.session.get_or_try_init(|| Box::pin(self.open())).await
    }

    async fn open(&self) -> Result<Session> {
        let (base, warehouse) = match &self.service {
            Service::Other { base, warehouse } => (base.clone(), warehouse.clone()),
            service => {
                let (aws, region) = (&self.login.secret.aws, self.login.region().await?);
                let (partition, account) = self.login.caller().await?;
                let domain =
                    if partition == "aws-cn" { "amazonaws.com.cn" } else { "amazonaws.com" };
                let own =
                    format!("https://{}.{region}.{domain}", self.signs_as().unwrap_or_default());
                let endpoint =
                    aws.config().await.endpoint_url().unwrap_or(&own).trim_end_matches('/');
                let warehouse = match service {
                    Service::S3Tables { bucket } => {
                        format!("arn:{partition}:s3tables:{region}:{account}:bucket/{bucket}")
                    }
                    _ => account,
                };
                (format!("{endpoint}/iceberg"), Some(warehouse))
            }
        };
        let query = warehouse
            .map(|warehouse| format!("?warehouse={}", segment(&warehouse).replace(':', "%3A")));
        let url = format!("{base}/v1/config{}", query.unwrap_or_default());
        let body = self
            .accepted(self.send(Method::GET, &base, &url, None).await?, "read its configuration")?;
        let parts = ["defaults", "overrides"]
            .map(|part| body[part].as_object().cloned().unwrap_or_default());
        let settings: Map<_, _> = parts.into_iter().flatten().collect();
        let prefix =
            settings.get("prefix").and_then(Value::as_str).filter(|prefix| !prefix.is_empty());
        let namespaces = format!(
            "{base}/v1/{}namespaces",
            prefix.map(|prefix| format!("{prefix}/")).unwrap_or_default()
        );
        Ok(Session { base, namespaces, settings })
    }

    /// Returns the account that the catalogue lends for the table's files, or else our own.
    async fn account_for(&self, table: &Value) -> Result<Aws> {
        let (own, settings) = (&self.login.secret.aws, &self.session().await?.settings);
        let lent = LENT.map(|name| {
            let places = [
                table["storage-credentials"][0]["config"].get(name),
                table["config"].get(name),
                settings.get(name),
            ];
            places.into_iter().flatten().find_map(Value::as_str).map(String::from)
        });
        if self.signs_as().is_some() || lent.iter().all(Option::is_none) {
            return Ok(own.clone());
        }
        if let Some(known) = locked(&self.lent).get(&lent) {
            return Ok(known.clone());
        }
        let ([id, key, token, endpoint, region], mut config) =
            (lent.clone(), own.config().await.to_builder());
        if let Some((id, key)) = id.zip(key) {
            let credentials = Credentials::new(id, key, token, None, VENDOR);
            config = config.credentials_provider(SharedCredentialsProvider::new(credentials));
        }
        if let Some(endpoint) = endpoint {
            let unencrypted = || {
                Error::fatal(format!(
                    "{VENDOR} keeps its files at an address without TLS, to which no item is sent"
                ))
            };
            config = config.endpoint_url(base_url(&endpoint).ok_or_else(unencrypted)?);
        }
        if let Some(region) = region {
            config = config.region(Region::new(region));
        }
        let aws = Aws { sdk: Arc::new(config.build().into()), ..Aws::default() };
        let mut known = locked(&self.lent);
        if known.len() >= 64 {
            known.clear();
        }
        Ok(known.entry(lent).or_insert(aws).clone())
    }

    /// Returns the body of a successful reply. `action` completes "was asked to".
    fn accepted(&self, reply: Reply, action: &str) -> Result<Value> {
        let login =
            if self.signs_as().is_some() { "your AWS credentials" } else { "DYNAMERGE_SECRET" };
        let (kind, fix) = match reply.status {
            200..300 => return Ok(reply.body),
            _ if is_expired(&reply) => (Kind::Authentication, format!("check {login}")),
            _ if is_throttled(&reply) => (Kind::Transient, "it is throttling requests".to_owned()),
            408 | 500.. => (Kind::Transient, "it is busy or unavailable".to_owned()),
            403 => (
                Kind::Fatal,
                format!(
                    "check that {login} may do that; `dynamerge doctor` prints the access that is needed"
                ),
            ),
            404 => (Kind::Fatal, "check the names in the destination's URL".to_owned()),
            _ => (Kind::Fatal, "--vendor-errors FILE shows its reason".to_owned()),
        };
        let message =
            format!("{VENDOR} answered {} when it was asked to {action}; {fix}", reply.status);
        Err(Error::new(kind, message).with_vendor_text(reply.body.to_string()))
    }
}

fn says(reply: &Reply, words: &str) -> bool {
    reply.body.to_string().to_lowercase().contains(words)
}

/// A 404 without the catalogue's own error is from something else, and must not pass for a missing table.
fn is_missing(reply: &Reply, what: &str) -> bool {
    reply.status == 404
        && reply.body["error"].is_object()
        && (says(reply, what) || says(reply, "database"))
}

fn is_expired(reply: &Reply) -> bool {
    matches!(reply.status, 401 | 419)
        || (matches!(reply.status, 400 | 403) && says(reply, "expired"))
}

fn is_throttled(reply: &Reply) -> bool {
    reply.status == 429
        || (reply.status == 400 && (says(reply, "throttl") || says(reply, "rate exceeded")))
}
