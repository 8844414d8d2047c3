//! Snowflake, through its SQL API.

mod auth;
mod dialect;
mod errors;
mod expressions;
mod transport;

use std::sync::Arc;

use auth::Login;
use dialect::Snowflake;
use serde_json::{Map, Value};
use transport::SqlApi;

use super::{Address, Scheme};
use crate::aws::Secret;
use crate::base::error::Result;
use crate::destination::Destination;
use crate::destination::sql::client::Warehouse;
use crate::destination::sql::protocol::merging::Merging;

pub(super) const SCHEMES: &[Scheme] = &[Scheme {
    form: "snowflake://USER@ACCOUNT/DATABASE/SCHEMA",
    vendor: "snowflake",
    options: &["warehouse", "role", "auth", "endpoint"],
    files: &[],
    connect: |address, secret, _| connect(address, secret),
}];

fn connect(address: &Address, secret: Arc<Secret>) -> Result<Arc<dyn Destination>> {
    let (server, [database, schema]) = address.server()?;
    let user = server.user.ok_or_else(|| address.wrong("has no user"))?;
    let host = server.host.to_lowercase();
    let account = host.trim_end_matches(".snowflakecomputing.com");
    let endpoint = address
        .endpoint(&format!("https://{}.snowflakecomputing.com", account.replace('_', "-")))?;
    let (database, schema) = (resolve(&database), resolve(&schema));
    let (warehouse, role) =
        (address.option("warehouse").map(resolve), address.option("role").map(resolve));
    let names = [
        ("database", Some(&database)),
        ("schema", Some(&schema)),
        ("warehouse", warehouse.as_ref()),
        ("role", role.as_ref()),
    ];
    let context: Map<_, _> = names
        .into_iter()
        .filter_map(|(field, name)| Some((field.to_owned(), Value::from(name?.as_str()))))
        .collect();
    let uses_aws_role = match address.option("auth") {
        None => false,
        Some("aws") => true,
        Some(_) => return Err(address.wrong("takes only aws for `auth`")),
    };
    let login = Login::new(account, &user, secret.clone(), uses_aws_role);
    let transport = SqlApi::new(endpoint, context, login);
    Ok(Warehouse::open(Merging(Snowflake { database, schema, warehouse, role }), transport, secret))
}

/// Upper-cases a name unless it is written in double quotes, as Snowflake's SQL does.
fn resolve(name: &str) -> String {
    name.strip_prefix('"')
        .and_then(|name| name.strip_suffix('"'))
        .map_or_else(|| name.to_uppercase(), String::from)
}
