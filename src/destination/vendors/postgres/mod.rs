//! PostgreSQL 15 and later, directly or through a pooler.

mod dependents;
mod dialect;
mod errors;
mod expressions;
mod indexes;
mod payload;
mod statement;
mod tls;
mod transport;

use std::sync::Arc;
use std::time::Duration;

use dialect::{NAME_BYTES, Postgres};
use tls::Tls;
use tokio_postgres::config::ChannelBinding;
use transport::Server;

use super::{Access, Address, Scheme};
use crate::aws::Secret;
use crate::base::error::Result;
use crate::destination::Destination;
use crate::destination::sql::client::Warehouse;
use crate::destination::sql::protocol::merging::Merging;

const POSTGRES: Scheme = Scheme {
    form: "postgres://USER@HOST:5432/DATABASE?schema=SCHEMA",
    vendor: "postgres",
    options: &["schema", "sslmode", "sslrootcert", "channel_binding"],
    files: &["sslrootcert"],
    connect,
};

pub(super) const SCHEMES: &[Scheme] =
    &[POSTGRES, Scheme { form: "postgresql://USER@HOST:5432/DATABASE?schema=SCHEMA", ..POSTGRES }];

fn connect(address: &Address, secret: Arc<Secret>, _: Access) -> Result<Arc<dyn Destination>> {
    let (server, [database]) = address.server()?;
    let user = server.user.ok_or_else(|| address.wrong("has no user"))?;
    let schema = address.option("schema").unwrap_or("public").to_owned();
    if schema.len() > NAME_BYTES || schema.starts_with("pg_") || schema == "information_schema" {
        return Err(address.wrong(&format!(
            "has a `schema` that is PostgreSQL's own, or over its limit of {NAME_BYTES} bytes"
        )));
    }
    if schema.contains(['?', '=']) {
        return Err(address.wrong("has a `?` or `=` in its `schema`; options are joined by `&`"));
    }
    let channel_binding = match address.option("channel_binding") {
        Some("disable") => ChannelBinding::Disable,
        Some("prefer") | None => ChannelBinding::Prefer,
        Some("require") => ChannelBinding::Require,
        Some(_) => {
            return Err(address.wrong("takes disable, prefer or require for `channel_binding`"));
        }
    };
    let host = server.host.trim_matches(['[', ']']);
    let tls = Tls::new(address, host)?;
    let mut config = tokio_postgres::Config::new();
    config.host(host).port(server.port.unwrap_or(5432)).user(&user).dbname(&database);
    config.application_name("dynamerge").channel_binding(channel_binding);
    // A CLI command has no deadline, so keepalives must detect a server that has silently gone.
    config.keepalives_idle(Duration::from_secs(30)).keepalives_interval(Duration::from_secs(10));
    let transport = Server::new(config, tls, secret.clone());
    Ok(Warehouse::open(Merging(Postgres { database, schema, user }), transport, secret))
}
