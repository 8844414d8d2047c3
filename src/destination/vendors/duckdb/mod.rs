//! DuckDB files and MotherDuck: one engine, in this process.

mod database;
mod dialect;
mod errors;
mod expressions;
mod staging;
mod statements;
mod transport;

use std::path::Path;
use std::sync::Arc;

use database::Storage;
use dialect::DuckDb;
use transport::Engine;
#[cfg(test)]
pub use transport::in_this_thread;

use super::{Access, Address, Scheme};
use crate::aws::Secret;
use crate::base::error::{Error, Result};
use crate::destination::Destination;
use crate::destination::sql::client::Warehouse;
use crate::destination::sql::protocol::merging::Merging;

/// DuckDB keeps these schemas in every database.
const SYSTEM_SCHEMAS: [&str; 2] = ["information_schema", "pg_catalog"];
/// Names that mean other databases while a file is attached, so that no schema may have them.
const OTHER_DATABASES: [&str; 4] = ["temp", "system", "memory", database::ALIAS];

const FILE: Scheme = Scheme {
    form: "duckdb:PATH",
    vendor: "duckdb",
    options: &["schema"],
    files: &[],
    connect: local,
};

pub(super) const SCHEMES: &[Scheme] =
    &[FILE, Scheme { form: "md:DATABASE", connect: motherduck, ..FILE }];

fn local(address: &Address, secret: Arc<Secret>, access: Access) -> Result<Arc<dyn Destination>> {
    refuse_schemas(address, &[&SYSTEM_SCHEMAS[..], &OTHER_DATABASES].concat())?;
    Ok(open(address, file(address, access)?, None, secret))
}

fn motherduck(address: &Address, secret: Arc<Secret>, _: Access) -> Result<Arc<dyn Destination>> {
    refuse_schemas(address, &SYSTEM_SCHEMAS)?;
    let name = address.decode(&address.path)?;
    if name.is_empty() || name.contains(['/', '?', '&', '@']) {
        return Err(address.wrong("needs a database name, and nothing else"));
    }
    Ok(open(address, Storage::MotherDuck(name.clone()), Some(name), secret))
}

/// Opens a local file with MotherDuck's dialect, which is as near to the service as tests get.
#[cfg(test)]
pub fn local_as_motherduck(address: &Address, secret: Arc<Secret>) -> Result<Arc<dyn Destination>> {
    Ok(open(address, file(address, Access::Write)?, Some(database::ALIAS.to_owned()), secret))
}

fn file(address: &Address, access: Access) -> Result<Storage> {
    let path = file_path(&address.path);
    if (path.contains("schema=") || path.starts_with(['"', '\''])) && !Path::new(path).exists() {
        return Err(address.wrong("has quotes, or an option without its `?`, in its path"));
    }
    // An absolute path cannot be taken for `:memory:` or for another kind of database.
    match std::path::absolute(path) {
        Ok(absolute)
            if !path.trim_start_matches('/').starts_with(":memory:") && !path.contains('\0') =>
        {
            Ok(Storage::File(absolute, access))
        }
        _ => Err(address.wrong("needs the path of a file")),
    }
}

/// Resolves `duckdb://PATH`, which other tools write for a relative path, but which can also name an absolute one.
fn file_path(address: &str) -> &str {
    let Some(relative) = address.strip_prefix("//").filter(|rest| !rest.starts_with('/')) else {
        return address;
    };
    let has_folder = |path: &str| Path::new(path).parent().is_some_and(Path::is_dir);
    let is_only_at_root = relative.contains('/') && has_folder(address) && !has_folder(relative);
    if !Path::new(address).is_file() && !is_only_at_root {
        return relative;
    }
    tracing::warn!(
        "taking duckdb:{address} for /{relative}; write duckdb:/{relative} or duckdb:./{relative}"
    );
    address
}

fn refuse_schemas(address: &Address, reserved: &[&str]) -> Result<()> {
    match address.option("schema") {
        Some(schema) if reserved.contains(&schema.to_lowercase().as_str()) => {
            Err(Error::usage(format!("DuckDB reserves the name {schema}; choose another `schema`")))
        }
        _ => Ok(()),
    }
}

fn open(
    address: &Address,
    storage: Storage,
    hosted: Option<String>,
    secret: Arc<Secret>,
) -> Arc<dyn Destination> {
    let schema = address.option("schema").unwrap_or("main").to_owned();
    let engine = Engine::new(storage, schema.clone(), secret.clone());
    Warehouse::open(Merging(DuckDb { schema, hosted }), engine, secret)
}
