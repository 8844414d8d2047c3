//! An Azure Synapse dedicated SQL pool, over TDS.

mod auth;
mod dialect;
mod errors;
mod expressions;
mod transport;

use std::sync::Arc;

use auth::Login;
use dialect::Synapse;
use transport::Tds;

use super::{Address, Scheme};
use crate::aws::Secret;
use crate::base::error::Result;
use crate::destination::Destination;
use crate::destination::sql::client::Warehouse;
use crate::destination::sql::protocol::merging::Merging;

/// Host suffixes of other products that speak TDS, and would otherwise fail only at the first table.
const OTHER_PRODUCTS: [(&str, &str); 3] = [
    (".fabric.microsoft.com", "Microsoft Fabric"),
    (".pbidedicated.windows.net", "Microsoft Fabric"),
    ("-ondemand.sql.azuresynapse.net", "a serverless pool"),
];

pub(super) const SCHEMES: &[Scheme] = &[Scheme {
    form: "synapse://USER@HOST:1433/DATABASE",
    vendor: "synapse",
    options: &["schema", "ca"],
    files: &["ca"],
    connect: |address, secret, _| connect(address, secret),
}];

fn connect(address: &Address, secret: Arc<Secret>) -> Result<Arc<dyn Destination>> {
    let (server, [database]) = address.server()?;
    let user = server.user.ok_or_else(|| address.wrong("has no user"))?;
    let host = server.host.to_lowercase();
    if let Some((_, product)) = OTHER_PRODUCTS.iter().find(|(suffix, _)| host.ends_with(suffix)) {
        let problem = format!("is {product}, which does not take a dedicated SQL pool's SQL");
        return Err(address.wrong(&problem));
    }
    let mut config = tiberius::Config::new();
    config.host(&server.host);
    config.port(server.port.unwrap_or(1433));
    config.database(database);
    config.application_name("dynamerge");
    config.encryption(tiberius::EncryptionLevel::Required);
    // A merge may take hours, so only the deadline, if there is one, ends the wait.
    config.command_timeout(None);
    if let Some(path) = address.option("ca") {
        if !std::path::Path::new(path).is_file() {
            return Err(address.wrong("has a `ca` that is not a file"));
        }
        config.trust_cert_ca(path);
    }
    let schema = address.option("schema").unwrap_or("dbo").to_owned();
    let transport = Tds::new(config, Login::new(user.clone(), secret.clone()));
    Ok(Warehouse::open(Merging(Synapse { schema, user }), transport, secret))
}
