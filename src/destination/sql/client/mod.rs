//! A [`Warehouse`] joins a protocol, which only builds text, to a transport, which only runs it.

mod checks;
mod counting;
mod dependents;
mod inbox;
mod links;
mod neighbours;
mod notes;
mod reading;
mod removals;
mod schema;
mod swapping;

pub use counting::Totals;
pub use dependents::Dependent;
pub use links::Logged;
pub use reading::{KEYS_AT_ONCE, RowSet};
pub use schema::Repairs;
pub use swapping::backup_name;

use std::fs::File;
use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc;

use crate::aws::Secret;
use crate::base::error::{Error, Kind, Result};
use crate::base::time::Micros;
use crate::change::OrderToken;
use crate::destination::sql::history::History;
use crate::destination::sql::protocol::{Counting, Limits, Protocol};
use crate::destination::sql::vendor_error::stale_layout;
use crate::destination::sql::{Catalogue, Deadline, Pages, Script, Syntax, Transport, state_row};
use crate::target::{Batch, Row, Rules, State, Target};

/// How long a transport may take, after the deadline, to cancel what it started.
const GRACE: Duration = Duration::from_millis(250);

/// A cheap handle. Any `Err` may follow a commit, and every write is safe to send again.
#[derive(Clone)]
pub struct Warehouse {
    protocol: Arc<dyn Protocol>,
    transport: Arc<dyn Transport>,
    secret: Arc<Secret>,
    deadline: Deadline,
    /// The whole schema's catalogue, read once, to answer in the warehouse's place.
    listing: Option<Arc<Catalogue>>,
    /// Takes the vendor's own words for each error.
    error_file: Option<Arc<File>>,
    /// The target whose mark must still be stored for a table to be changed.
    held: Option<Arc<Target>>,
}

/// Each job asks for the groups of operations that it needs, and sees no others.
macro_rules! operations {
    ($($(#[$doc:meta])* $name:ident: $group:ident),* $(,)?) => {$(
        $(#[$doc])*
        pub struct $group<'a>(&'a Warehouse);

        impl Warehouse {
            pub fn $name(&self) -> $group<'_> {
                $group(self)
            }
        }
    )*};
}

operations! {
    /// Rows and totals.
    reads: Reads,
    /// What exists, and the DDL that makes and drops a target's tables.
    schema: Schema,
    /// Appending now, and merging later.
    inbox: Inbox,
    /// What orders changes whose tokens tie.
links: Links,
/// Progress that outlasts a process.
    notes: Notes,
    /// The renames that end a migration, and what they do to users' indexes, grants and views.
    swaps: Swaps,
    /// Erasures, and the deletes that `erase` and `prune` make while the writers wait.
    removals: Removals,
    /// Grants, settings and the secret.
    checks: Checks,
}

impl Warehouse {
    pub fn new(
        protocol: impl Protocol + 'static,
        transport: impl Transport + 'static,
        secret: Arc<Secret>,
    ) -> Self {
        Self {
            protocol: Arc::new(protocol),
            transport: Arc::new(transport),
            secret,
            deadline: Deadline::NONE,
            listing: None,
            error_file: None,
            held: None,
        }
    }

    /// The same warehouse, giving up on every call at `deadline`.
    pub fn until(&self, deadline: Deadline) -> Self {
        Self { deadline, ..self.clone() }
    }

    /// The same warehouse, for the holder of this target's mark. Once it has lost that, it can rename,
    /// drop and delete nothing.
    pub fn holding(&self, marked: &Target) -> Self {
        Self { held: Some(Arc::new(marked.clone())), ..self.clone() }
    }

    pub fn writing_errors_to(&self, file: File) -> Self {
        Self { error_file: Some(Arc::new(file)), ..self.clone() }
    }

    #[cfg(test)]
    pub fn through(&self, wrap: impl FnOnce(Arc<dyn Transport>) -> Arc<dyn Transport>) -> Self {
        Self { transport: wrap(self.transport.clone()), ..self.clone() }
    }

    /// Spells a test's own statement.
    #[cfg(test)]
    pub fn text(&self, write: impl FnOnce(&dyn Syntax) -> String) -> String {
        write(self.syntax())
    }

    /// Runs a test's own statement, and returns the cells of a SELECT.
    #[cfg(test)]
    pub async fn sql(&self, write: impl FnOnce(&dyn Syntax) -> String) -> Vec<String> {
        let sql = write(self.syntax());
        let script =
            if sql.starts_with("SELECT") { Script::query(sql) } else { Script::command(sql) };
        self.run(script).await.unwrap().into_iter().flatten().flatten().map(String::from).collect()
    }

    /// `None` where there is no inbox.
    pub fn inbox_limits(&self) -> Option<Limits> {
        self.protocol.inbox().map(|inbox| inbox.limits())
    }

    /// Whether a write compares sequence numbers with those that are stored. If not, its caller must.
    pub fn compares_sequences(&self) -> bool {
        self.protocol.inbox().is_some()
    }

    /// How much a bulk load gathers for one write. `None` where it uses the inbox.
    pub fn buffer_bytes(&self) -> Option<usize> {
        self.protocol.buffer_bytes()
    }

    /// The same warehouse, asked anew each time.
    pub fn unlisted(&self) -> Self {
        Self { listing: None, ..self.clone() }
    }

    pub fn rules(&self) -> Rules {
        self.syntax().rules()
    }

    pub async fn check_secret(&self) -> Result<()> {
        match self.transport.secret_purpose() {
            Some(purpose) => self.secret.check_set(purpose).await,
            None => Ok(()),
        }
    }

    /// Whether this process keeps others out while it is connected.
    pub fn is_local_file(&self) -> bool {
        self.transport.is_local_file()
    }

    /// Drops connections, and with them a local file's lock.
    pub async fn disconnect(&self) {
        self.transport.disconnect().await;
    }

    pub async fn forget_credentials(&self) {
        self.secret.forget().await;
        self.disconnect().await;
    }

    /// `None` if the target has no state table.
    pub async fn load(&self, name: &str) -> Result<Option<Target>> {
        let rows = match self.query(state_row::select(self.syntax(), name)).await {
            Err(error) if error.kind() == Kind::StaleLayout => Vec::new(),
            rows => rows?,
        };
        Ok(state_row::read(name, &rows)?.map(|state| Target::new(name, state, &self.rules())))
    }

    /// Creates the state table with its row, unless it exists. Load it to see whose row it has.
    pub async fn create(&self, target: &Target) -> Result<()> {
        self.run_all(self.protocol.create_state(target)).await.map(drop)
    }

    /// Replaces the state, unless another writer has done so since `target` was loaded.
    pub async fn revise(&self, target: &Target, next: State) -> Result<Target> {
        self.run(self.protocol.swap_state(target, &next)).await?;
        Ok(target.with_state(next))
    }

    /// Applies the batch, and says how many of its changes won, if that was counted.
    pub async fn write(
        &self,
        target: &Target,
        batch: Batch,
        counting: Counting,
    ) -> Result<Option<u64>> {
        if batch.rows().is_empty() {
            // Even leaving a change out is a decision, which a stale layout must not make.
            return self.confirm(target).await.map(|()| Some(0));
        }
        Ok(changed_count(&self.run_all(self.protocol.write(target, batch, counting)).await?))
    }

    /// Stores `next`, whose floor is `floor`, and removes the live rows below it. The snapshot was
    /// `read_by` that time.
    pub async fn sweep(
        &self,
        target: &Target,
        next: &State,
        floor: OrderToken,
        read_by: Micros,
    ) -> Result<()> {
        let ends = History::of(self.syntax(), target).map(|history| history.sweep(floor, read_by));
        self.run_all(self.protocol.sweep(target, next, floor, ends)).await.map(drop)
    }

    /// Fails with a stale layout unless `target` is still what is stored.
    pub async fn confirm(&self, target: &Target) -> Result<()> {
        match self.load(&target.name).await? {
            Some(stored) if stored.state.version == target.state.version => Ok(()),
            _ => Err(stale_layout()),
        }
    }

    /// The statements that would take the target from `stored` to `next`, and apply the batch.
    pub fn explain(
        &self,
        stored: Option<&Target>,
        next: &Target,
        repairs: Repairs,
        batch: Batch,
    ) -> Vec<String> {
        let mut scripts = match stored {
            None => self.protocol.create_state(next),
            Some(stored) if stored.state != next.state => {
                vec![self.protocol.swap_state(stored, &next.state)]
            }
            Some(_) => Vec::new(),
        };
        scripts.extend(repairs.statements.into_iter().map(Script::command));
        scripts.extend(self.protocol.write(next, batch, Counting::IfFree));
        scripts.into_iter().flat_map(|script| script.statements).collect()
    }

    fn syntax(&self) -> &dyn Syntax {
        self.protocol.syntax()
    }

    async fn query(&self, select: String) -> Result<Vec<Row>> {
        self.run(Script::query(select)).await
    }

    /// Runs each statement on its own: some warehouses take no DDL among other statements.
    async fn define(&self, statements: Vec<String>) -> Result<()> {
        let scripts =
            statements.into_iter().flat_map(|sql| self.fenced(Script::command(sql), true));
        self.run_all(scripts.collect()).await.map(drop)
    }

    fn fenced(&self, script: Script, is_definition: bool) -> Vec<Script> {
        match &self.held {
            Some(marked) => self.protocol.fence(marked, script, is_definition),
            None => vec![script],
        }
    }

    async fn run_all(&self, scripts: Vec<Script>) -> Result<Vec<Row>> {
        let mut rows = Vec::new();
        for script in scripts {
            rows.extend(self.run(script).await?);
        }
        Ok(rows)
    }

    pub(crate) async fn run(&self, script: Script) -> Result<Vec<Row>> {
        let mut rows = Vec::new();
        // Boxed, since every future that sends a statement would otherwise hold this one.
        Box::pin(self.stream(script, collect_into(&mut rows))).await?;
        Ok(rows)
    }

    async fn stream(
        &self,
        script: Script,
        mut take: impl AsyncFnMut(Vec<Row>) -> Result<()>,
    ) -> Result<()> {
        self.check_secret().await?;
        let (pages, mut arriving) = mpsc::channel(2);
        let running = self.deadline.later_by(GRACE).limit(self.transport.run(
            script,
            self.deadline,
            Pages(pages),
        ));
        let taking = async {
            while let Some(page) = arriving.recv().await {
                take(page).await?;
            }
            Ok::<_, Error>(())
        };
        let outcome = tokio::try_join!(running, taking).map(drop);
        if let (Err(error), Some(mut file)) = (&outcome, self.error_file.as_deref())
            && let Some(text) = error.vendor_text()
        {
            // The error itself matters more than its copy.
            let _ = writeln!(file, "{error}\n{}\n", self.checks().without_secret(text).await);
        }
        outcome
    }
}

fn changed_count(rows: &[Row]) -> Option<u64> {
    rows.first()?;
    rows.iter().map(|row| row.first()?.as_ref()?.parse::<u64>().ok()).sum()
}

fn collect_into(rows: &mut Vec<Row>) -> impl AsyncFnMut(Vec<Row>) -> Result<()> {
    async |page| {
        rows.extend(page);
        Ok(())
    }
}
