//! ClickHouse: no transactions, and none needed, since writers only insert.

mod arrays;
mod expressions;
mod protocol;
mod row_binary;
mod settings;
mod syntax;
mod transport;

use std::sync::Arc;

use syntax::ClickHouse;
use transport::Http;

use super::{Address, Scheme};
use crate::aws::Secret;
use crate::base::error::Result;
use crate::destination::Destination;
use crate::destination::sql::client::Warehouse;

pub(super) const SCHEMES: &[Scheme] = &[
    Scheme {
        form: "clickhouse://USER@HOST:8443/DATABASE",
        vendor: "clickhouse",
        options: &[],
        files: &[],
        connect: |address, secret, _| connect(address, secret, true),
    },
    Scheme {
        form: "clickhouse+http://USER@HOST:8123/DATABASE",
        vendor: "clickhouse",
        options: &[],
        files: &[],
        connect: |address, secret, _| connect(address, secret, false),
    },
];

fn connect(address: &Address, secret: Arc<Secret>, uses_tls: bool) -> Result<Arc<dyn Destination>> {
    let (server, [database]) = address.server()?;
    let (scheme, default_port) = if uses_tls { ("https", 8443) } else { ("http", 8123) };
    let url = format!("{scheme}://{}:{}", server.host, server.port.unwrap_or(default_port));
    let user = server.user.unwrap_or_else(|| "default".to_owned());
    let transport = Http::new(url, user.clone(), database.clone(), secret.clone());
    Ok(Warehouse::open(ClickHouse { database, user }, transport, secret))
}
