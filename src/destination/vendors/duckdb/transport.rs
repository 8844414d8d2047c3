//! Runs scripts on DuckDB, off the async threads.

use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use duckdb::Connection;
use duckdb::arrow::array::{Array, AsArray, StructArray};
use secrecy::SecretString;
use tokio::task::spawn_blocking;

use super::database::{Database, Storage};
use super::errors::{is_contested, translate};
use super::staging::{self, Lent};
use crate::aws::Secret;
use crate::base::deadline::Deadline;
use crate::base::error::{Error, Kind, Result};
use crate::base::threads::{blocking, locked};
use crate::destination::Billing;
use crate::destination::sql::script::stage_name;
use crate::destination::sql::{Pages, Payload, Script, Transport};
use crate::target::Row;

/// How long a file stays locked without use. Only one process can have it open for writing.
const IDLE: Duration = Duration::from_secs(1);

/// From this size on, a write counts as part of a load, and a row as large.
const LOAD_BYTES: usize = 16 << 20;
const LARGE_ROW_BYTES: usize = 4 << 10;

/// Takes a page of a result.
type Take<'a> = &'a mut dyn FnMut(Vec<Row>) -> Result<()>;

pub struct Engine {
    pool: Arc<Pool>,
    secret: Arc<Secret>,
}

struct Pool {
    storage: Storage,
    schema: String,
    usage: Mutex<Usage>,
    /// Serialises DDL. If two ALTERs of one table run at once, DuckDB 1.5 may report both as done and keep only one.
    altering: Mutex<()>,
}

struct Usage {
    database: Option<Database>,
    lent: usize,
    last_use: Instant,
}

impl Engine {
    pub fn new(storage: Storage, schema: String, secret: Arc<Secret>) -> Self {
        let is_file = matches!(storage, Storage::File(..));
        let pool = Pool::new(storage, schema);
        if is_file {
            let pool = Arc::downgrade(&pool);
            // If the thread cannot be started, the file just stays locked for longer.
            let _ = std::thread::Builder::new().spawn(move || close_when_idle(&pool));
        }
        Self { pool, secret }
    }
}

/// Returns a function that runs a script on the file in the caller's thread. `settings` runs on each opening.
#[cfg(test)]
pub fn in_this_thread(
    path: std::path::PathBuf,
    settings: &'static str,
) -> impl Fn(Script) -> Result<Vec<Row>> {
    let storage = Storage::File(path, crate::destination::Access::Write);
    let pool = Pool::new(storage, "main".into());
    move |script| {
        let (is_closed, mut rows) = (pool.usage().database.is_none(), Vec::new());
        let mut run = |script| {
            let loan = pool.clone().lend(&SecretString::default())?;
            loan.run(script, Deadline::NONE, &mut |page| {
                rows.extend(page);
                Ok(())
            })
        };
        if is_closed {
            run(Script::command(settings.to_owned()))?;
        }
        run(script).map(|()| rows)
    }
}

fn close_when_idle(pool: &Weak<Pool>) {
    while let Some(()) = pool.upgrade().map(|pool| pool.close_if_unused_for(IDLE)) {
        std::thread::sleep(IDLE / 10);
    }
}

#[async_trait]
impl Transport for Engine {
    async fn run(&self, script: Script, deadline: Deadline, pages: Pages) -> Result<()> {
        let token = match self.pool.storage {
            Storage::MotherDuck(_) => self.secret.get().await?,
            Storage::File(..) => SecretString::default(),
        };
        let pool = self.pool.clone();
        let loan = deadline.limit(blocking(move || pool.lend(&token))).await?;
        let _interrupt = Interrupt(loan.handle.clone());
        let run = move || loan.run(script, deadline, &mut |page| pages.blocking_send(page));
        deadline.limit(blocking(run)).await
    }

    async fn disconnect(&self) {
        let pool = self.pool.clone();
        let _ = spawn_blocking(move || pool.close_if_unused_for(Duration::ZERO)).await;
    }

    fn is_local_file(&self) -> bool {
        matches!(self.pool.storage, Storage::File(..))
    }

    fn billing(&self) -> Billing {
        if self.secret_purpose().is_some() { Billing::ByUse } else { Billing::Flat }
    }

    // Without a token, MotherDuck would open a browser.
    fn secret_purpose(&self) -> Option<&'static str> {
        matches!(self.pool.storage, Storage::MotherDuck(_)).then_some("a MotherDuck access token")
    }
}

/// A loan empties its handle before it lets go of its connection. The driver would otherwise interrupt a connection
/// while that is being freed, or after it has been lent again.
type Handle = Arc<Mutex<Option<Arc<duckdb::InterruptHandle>>>>;

/// Stops the running statement if the wait for it is given up.
struct Interrupt(Handle);

impl Drop for Interrupt {
    fn drop(&mut self) {
        locked(&self.0).iter().for_each(|handle| handle.interrupt());
    }
}

impl Pool {
    fn new(storage: Storage, schema: String) -> Arc<Self> {
        let usage = Mutex::new(Usage { database: None, lent: 0, last_use: Instant::now() });
        Arc::new(Self { storage, schema, usage, altering: Mutex::new(()) })
    }

    fn usage(&self) -> MutexGuard<'_, Usage> {
        locked(&self.usage)
    }

    fn lend(self: Arc<Self>, token: &SecretString) -> Result<Loan> {
        let mut usage = self.usage();
        let database = match &mut usage.database {
            Some(database) => database,
            closed => closed.insert(Database::open(&self.storage, &self.schema, token)?),
        };
        let connection = database.lend()?;
        let handle = Arc::new(Mutex::new(Some(connection.interrupt_handle())));
        usage.lent += 1;
        drop(usage);
        Ok(Loan { pool: self, connection: Some(connection), handle })
    }

    /// Keeps a load's time and memory from growing with the table. The caller has a connection.
    fn prepare_for_load(&self, has_large_rows: bool) -> Result<()> {
        let usage = self.usage();
        let Some(database) = &usage.database else { return Ok(()) };
        if has_large_rows {
            database.keep_row_groups_apart()?;
        }
        if usage.lent == 1 { database.empty_cache() } else { Ok(()) }
    }

    // A file must never be open twice in one process, where its lock would not protect it.
    fn close_if_unused_for(&self, idle: Duration) {
        let mut usage = self.usage();
        if usage.lent == 0 && usage.last_use.elapsed() >= idle {
            usage.database = None;
        }
    }
}

struct Loan {
    pool: Arc<Pool>,
    connection: Option<Connection>,
    handle: Handle,
}

impl Loan {
    fn take_connection(&mut self) -> Option<Connection> {
        *locked(&self.handle) = None;
        self.connection.take()
    }

    fn run(mut self, mut script: Script, deadline: Deadline, take: Take) -> Result<()> {
        // DDL is one statement, or two if a fence's check comes before it.
        let is_ddl = script.result.is_none() && script.statements.len() <= 2;
        let lent = matches!(self.pool.storage, Storage::File(..)).then(|| lend_rows(&mut script));
        let (rows, bytes) = lent.iter().flatten().map(|lent| lent.size).next().unwrap_or_default();
        if bytes >= LOAD_BYTES {
            self.pool.prepare_for_load(bytes >= rows * LARGE_ROW_BYTES)?;
        }
        let turn = is_ddl.then(|| self.pool.altering.lock());
        let run = |connection| execute(connection, &script, deadline, take);
        let outcome = self.connection.iter().try_for_each(run);
        drop(turn);
        if let Err(error) = &outcome {
            // Closing the connection rolls back. After some errors, DuckDB is unusable until it is reopened.
            drop(self.take_connection());
            let is_invalid = self.pool.usage().database.as_ref().is_some_and(Database::is_invalid);
            if is_invalid || error.kind() == Kind::Fatal {
                let pool = self.pool.clone();
                drop(self);
                pool.close_if_unused_for(Duration::ZERO);
            }
        }
        outcome
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        let connection = self.take_connection();
        let mut usage = self.pool.usage();
        if let (Some(connection), Some(database)) = (connection, &mut usage.database) {
            database.take_back(connection);
        }
        usage.lent -= 1;
        usage.last_use = Instant::now();
    }
}

/// Takes the table payloads out of the script, and rewrites its statements to read the same rows through `Lent`.
fn lend_rows(script: &mut Script) -> Vec<Lent> {
    let mut all = Vec::new();
    for (position, payload) in std::mem::take(&mut script.payloads).into_iter().enumerate() {
        let Payload::Table { slots, rows } = payload else {
            script.payloads.push(payload);
            continue;
        };
        let (lent, table) =
            (Lent::new(slots, rows), format!("FROM temp.main.{})", stage_name(position)));
        let relation = format!("FROM {})", lent.relation());
        let statements = script.statements.iter_mut().chain(&mut script.shortcut);
        statements.for_each(|sql| *sql = sql.replace(&table, &relation));
        all.push(lent);
    }
    all
}

fn execute(connection: &Connection, script: &Script, deadline: Deadline, take: Take) -> Result<()> {
    let mut json = None;
    for (position, payload) in script.payloads.iter().enumerate() {
        match payload {
            Payload::Table { slots, rows } => {
                staging::append(connection, &stage_name(position), slots, rows)
                    .map_err(translate)?
            }
            other => json = other.json(),
        }
    }
    // The deadline is checked here too, since an interrupt that falls between two statements is lost.
    let check_time = || if deadline.has_passed() { Err(Deadline::passed()) } else { Ok(()) };
    let run =
        |sql: &String| check_time().and_then(|()| connection.execute_batch(sql).map_err(translate));
    if !script.shortcut.is_empty() {
        match script.shortcut.iter().try_for_each(run) {
            Err(error) if is_contested(&error) => {
                connection.execute_batch("ROLLBACK").map_err(translate)?
            }
            outcome => return outcome,
        }
    }
    for (position, sql) in script.statements.iter().enumerate() {
        check_time()?;
        if json.is_none() && script.result != Some(position) {
            connection.execute_batch(sql).map_err(translate)?;
            continue;
        }
        let mut statement = connection.prepare(sql).map_err(translate)?;
        let parameters = duckdb::params_from_iter(json.filter(|_| statement.parameter_count() > 0));
        if script.result != Some(position) {
            statement.execute(parameters).map_err(translate)?;
            continue;
        }
        // The iterator that `stream_arrow` returns panics on an error, so the rows are read with `step`.
        drop(statement.stream_arrow(parameters).map_err(translate)?);
        while let Some(chunk) = statement.step().map_err(translate)? {
            take(rows_of(&chunk)?)?;
        }
    }
    Ok(())
}

fn rows_of(chunk: &StructArray) -> Result<Vec<Row>> {
    let mut rows = vec![Vec::with_capacity(chunk.num_columns()); chunk.len()];
    for column in chunk.columns() {
        let texts = column
            .as_string_opt::<i32>()
            .ok_or_else(|| Error::fatal("DuckDB returned a column that is not text"))?;
        rows.iter_mut().zip(texts).for_each(|(row, text)| row.push(text.map(Into::into)));
    }
    Ok(rows)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::destination::Access;

    #[test]
    fn an_interrupt_reaches_a_connection_only_during_its_own_loan() {
        let folder = tempfile::tempdir().unwrap();
        let pool = Pool::new(Storage::File(folder.path().join("a"), Access::Write), "main".into());
        let lend = || pool.clone().lend(&SecretString::default()).unwrap();
        let read_beside = |loan: Loan, interrupt: Interrupt| {
            let mut interrupt = Some(interrupt);
            let script = Script::query("SELECT range::TEXT FROM range(1000000)".to_owned());
            loan.run(script, Deadline::NONE, &mut |_| {
                interrupt = None;
                Ok(())
            })
        };
        let ended = Interrupt(lend().handle.clone());
        read_beside(lend(), ended).unwrap();

        let loan = lend();
        let (handle, own) = (loan.handle.clone(), Interrupt(loan.handle.clone()));
        assert!(read_beside(loan, own).is_err());
        assert!(locked(&handle).is_none());
    }
}
