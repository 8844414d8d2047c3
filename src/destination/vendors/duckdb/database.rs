//! Opens a DuckDB file or a MotherDuck database.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use duckdb::{Config, Connection};
use secrecy::{ExposeSecret, SecretString};

use super::dialect::{literal, quote};
use super::errors::{translate, translate_text};
use super::staging::Lent;
use crate::base::error::{Error, Result};
use crate::destination::vendors::Access;

/// The alias under which a file is attached. Under its own name, `main.duckdb` would clash with its schema.
pub const ALIAS: &str = "_skippr";

/// DuckDB keeps about four blocks per column in memory while it writes a table to its file. At the default of 256 KB,
/// 250 columns would take all the memory that it may use in a Lambda function of 512 MB.
const BLOCK_BYTES: u32 = 16 << 10;

#[derive(Clone)]
pub enum Storage {
    File(PathBuf, Access),
    MotherDuck(String),
}

/// An open database. A file stays locked until this and all its connections are dropped.
pub struct Database {
    root: Connection,
    catalog: String,
    spare: Vec<Connection>,
}

impl Database {
    pub fn open(storage: &Storage, schema: &str, token: &SecretString) -> Result<Self> {
        let (root, catalog, access) = match storage {
            Storage::File(path, access) => {
                let root = open_file(path, *access).map_err(|error| error.at(path.display()))?;
                (root, ALIAS, *access)
            }
            Storage::MotherDuck(name) => {
                (open_motherduck(name, token)?, name.as_str(), Access::Write)
            }
        };
        if access == Access::Write && schema != "main" {
            let create =
                format!("CREATE SCHEMA IF NOT EXISTS {}.{}", quote(catalog), quote(schema));
            root.execute_batch(&create).map_err(translate)?;
        }
        Ok(Self { root, catalog: catalog.to_owned(), spare: Vec::new() })
    }

    pub fn lend(&mut self) -> Result<Connection> {
        if let Some(connection) = self.spare.pop() {
            return Ok(connection);
        }
        let connection = self.root.try_clone().map_err(translate)?;
        connection.execute_batch(&format!("USE {}", quote(&self.catalog))).map_err(translate)?;
        Ok(connection)
    }

    /// Returns whether the database refuses every statement, as it does after a write to its file has failed.
    pub fn is_invalid(&self) -> bool {
        let use_database = format!("USE {}", quote(&self.catalog));
        self.root.execute_batch(&use_database).is_err()
    }

    /// Stops DuckDB from joining small row groups until the file is closed. It joins them by their numbers of rows, so
    /// with large items every checkpoint would write the whole table again.
    pub fn keep_row_groups_apart(&self) -> Result<()> {
        self.root.execute_batch("SET max_vacuum_tasks = 0").map_err(translate)
    }

    /// Empties DuckDB's cache, which would grow with a load until it filled the machine. No statement may be running.
    pub fn empty_cache(&self) -> Result<()> {
        if function_megabytes().is_some() {
            return Ok(());
        }
        // DuckDB refuses the limit if it cannot free that much, which does no harm.
        let _ = self.root.execute_batch("SET memory_limit = '32MB'");
        // RESET restores the setting, but does not apply it.
        let restore = "RESET memory_limit; SET memory_limit = current_setting('memory_limit')";
        self.root.execute_batch(restore).map_err(translate)
    }

    pub fn take_back(&mut self, connection: Connection) {
        self.spare.push(connection);
    }
}

fn open_file(path: &Path, access: Access) -> Result<Connection> {
    let source = match access {
        Access::Write if path.parent().is_some_and(|folder| !folder.is_dir()) => {
            return Err(Error::usage(
                "its folder does not exist; create it, or choose another path",
            ));
        }
        Access::Write => {
            if is_missing_or_empty(path) {
                make_file(path)?;
            }
            format!("{} AS {ALIAS} (TYPE duckdb)", path_literal(path)?)
        }
        // A reader gets an empty in-memory database, so that it finds no targets and creates no file.
        Access::Read if is_missing_or_empty(path) => format!("':memory:' AS {ALIAS}"),
        Access::Read => format!("{} AS {ALIAS} (TYPE duckdb, READ_ONLY)", path_literal(path)?),
    };
    let open = || {
        let root = attach(&source)?;
        Lent::register(&root)?;
        if let Some(megabytes) = function_megabytes() {
            let block_size =
                "SELECT block_size FROM pragma_database_size() WHERE database_name = ?";
            if root.query_row(block_size, [ALIAS], |row| row.get::<_, u32>(0))? > BLOCK_BYTES {
                // A file that another program created has large blocks, and needs nearly all the memory.
                let limit = (megabytes / 5 * 4).max(400);
                root.execute_batch(&format!("SET memory_limit = '{limit}MB'"))?;
            }
        }
        Ok(root)
    };
    open().map_err(translate)
}

fn attach(source: &str) -> duckdb::Result<Connection> {
    let root = Connection::open_in_memory_with_flags(config()?.enable_autoload_extension(false)?)?;
    root.execute_batch(&format!("ATTACH {source}"))?;
    Ok(root)
}

fn path_literal(path: &Path) -> Result<String> {
    path.to_str().map(literal).ok_or_else(|| Error::usage("the path is not valid UTF-8"))
}

fn is_missing_or_empty(path: &Path) -> bool {
    !path.exists() || path.metadata().is_ok_and(|file| file.is_file() && file.len() == 0)
}

/// Creates the database file. DuckDB refuses an empty file, which is what a kill leaves while DuckDB creates one. So
/// the process that locks the empty file creates the database beside it, and renames that into place.
fn make_file(path: &Path) -> Result<()> {
    let failed = |error: std::io::Error| translate_text(format!("IO Error: {error}"));
    let empty = File::options().append(true).create(true).open(path).map_err(failed)?;
    empty.lock().map_err(failed)?;
    if !is_missing_or_empty(path) {
        return Ok(());
    }
    let path = path.canonicalize().map_err(failed)?;
    let draft = path.with_added_extension("skippr-new");
    // A write-ahead log that outlived its database must not be replayed into the new one.
    for stale in [&draft, &path.with_added_extension("wal")] {
        if stale.exists() {
            fs::remove_file(stale).map_err(failed)?;
        }
    }
    let source = format!("{} AS {ALIAS} (TYPE duckdb)", path_literal(&draft)?);
    drop(attach(&source).map_err(translate)?);
    let permissions = empty.metadata().map_err(failed)?.permissions();
    fs::set_permissions(&draft, permissions).map_err(failed)?;
    fs::rename(&draft, &path).map_err(failed)
}

/// Attaches MotherDuck to an in-memory database. Opening `md:` would look for the extension before options apply.
fn open_motherduck(name: &str, token: &SecretString) -> Result<Connection> {
    let open = || {
        let mut config = config()?.custom_user_agent("dynamerge")?;
        // The extension is downloaded on first use, and in Lambda only /tmp can be written.
        let has_home = std::env::var_os("HOME").is_some_and(|home| Path::new(&home).is_dir());
        if !has_home || std::env::var_os("LAMBDA_TASK_ROOT").is_some() {
            let folder = std::env::temp_dir();
            config = config
                .with("home_directory", folder.to_string_lossy())?
                .with("extension_directory", folder.join("duckdb-extensions").to_string_lossy())?;
        }
        let root = Connection::open_in_memory_with_flags(config)?;
        root.execute_batch("INSTALL motherduck; LOAD motherduck")?;
        root.execute_batch(&format!("SET motherduck_token = {}", literal(token.expose_secret())))?;
        root.execute_batch("SET motherduck_attach_mode = 'single'")?;
        root.execute_batch(&format!("ATTACH {}", literal(&format!("md:{name}"))))?;
        Ok(root)
    };
    open().map_err(|error: duckdb::Error| {
        translate_text(error.to_string().replace(token.expose_secret(), "[secret]"))
    })
}

fn config() -> duckdb::Result<Config> {
    // Readers share a file, so each process spills to a folder of its own.
    let spill = std::env::temp_dir().join(format!("dynamerge-{}", crate::base::hash::random_id()));
    let config = Config::default()
        .with("temp_directory", spill.to_string_lossy())?
        .with("default_block_size", BLOCK_BYTES.to_string())?;
    // DuckDB would size itself by the host's memory, which in Lambda is not the function's.
    let Some(megabytes) = function_megabytes() else { return Ok(config) };
    config
        .max_memory(&format!("{}MB", (megabytes / 2).max(256)))?
        .with("allocator_flush_threshold", "8MB")?
        .with("allocator_bulk_deallocation_flush_threshold", "8MB")
}

pub fn function_megabytes() -> Option<u32> {
    std::env::var("AWS_LAMBDA_FUNCTION_MEMORY_SIZE").ok()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_emptied_cache_has_its_room_again() {
        let folder = tempfile::tempdir().unwrap();
        let storage = Storage::File(folder.path().join("x.duckdb"), Access::Write);
        let mut database = Database::open(&storage, "main", &SecretString::default()).unwrap();
        let connection = database.lend().unwrap();
        let megabytes = || {
            let select = "SELECT sum(memory_usage_bytes)::BIGINT >> 20 FROM duckdb_memory()";
            connection.query_row(select, [], |row| row.get::<_, i64>(0)).unwrap()
        };
        let fill = "CREATE OR REPLACE TEMP TABLE numbers AS FROM range(10_000_000)";
        connection.execute_batch(fill).unwrap();
        database.empty_cache().unwrap();
        assert!(megabytes() <= 32);
        connection.execute_batch(fill).unwrap();
        assert!(megabytes() > 64);
    }
}
