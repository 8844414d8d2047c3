//! A [`Warehouse`] is a destination that speaks SQL. It joins a protocol, which only builds text, to a
//! transport, which only runs it. Each file implements one of the destination's traits.

mod admin;
mod checks;
mod counts;
mod ddl;
mod inbox;
mod logs;
mod reads;
mod schema;
mod upkeep;
mod writes;

use std::fs::File;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tokio::sync::mpsc;

use super::protocol::{InboxSql, Protocol};
use crate::aws::Secret;
use crate::base::deadline::Deadline;
use crate::base::error::{Error, Kind, Result};
use crate::destination::sql::{Definitions, Pages, Script, Transport};
use crate::destination::{
    Admin, Capabilities, Catalogue, Checks, Destination, Inbox, Reads, Schema, Writes,
    collect_into, write_error,
};
use crate::target::{Row, Target};

/// How long a transport may take, after the deadline, to cancel what it started.
const GRACE: Duration = Duration::from_millis(250);

#[derive(Clone)]
pub struct Warehouse {
    pub protocol: Arc<dyn Protocol>,
    pub transport: Arc<dyn Transport>,
    secret: Arc<Secret>,
    deadline: Deadline,
    /// A cached catalogue of the whole schema. If it is set, catalogue lookups send no query.
    listing: Option<Arc<Catalogue>>,
    /// The file to which the vendor's text of each error is appended.
    error_file: Option<Arc<File>>,
    /// The target whose lock must still be stored for a table to be changed.
    locked: Option<Arc<Target>>,
}

struct SqlSchema<'a>(&'a Warehouse);
struct SqlReads<'a>(&'a Warehouse);
struct SqlChecks<'a>(&'a Warehouse);
struct SqlWrites<'a>(&'a Warehouse);
struct SqlInbox<'a>(&'a Warehouse, &'a dyn InboxSql);
struct SqlAdmin(Warehouse);

#[async_trait(?Send)]
impl Destination for Warehouse {
    fn capabilities(&self) -> Capabilities {
        let inbox = self.protocol.inbox().map(|inbox| inbox.limits());
        Capabilities {
            rules: self.syntax().rules(),
            has_transactions: inbox.is_some(),
            inbox,
            buffer_bytes: self.protocol.buffer_bytes(),
            loads_at_once: self
                .protocol
                .transactions()
                .map_or(1, |it| it.dialect().loads_at_once()),
            keeps_dependents: self.syntax().dependents().is_some(),
            has_views: true,
            snapshots_stay: None,
            is_local_file: self.transport.is_local_file(),
            billing: self.transport.billing(),
        }
    }

    fn schema(&self) -> Box<dyn Schema + '_> {
        Box::new(SqlSchema(self))
    }

    fn reads(&self) -> Box<dyn Reads + '_> {
        Box::new(SqlReads(self))
    }

    fn checks(&self) -> Box<dyn Checks + '_> {
        Box::new(SqlChecks(self))
    }

    fn writes(&self) -> Box<dyn Writes + '_> {
        Box::new(SqlWrites(self))
    }

    fn inbox(&self) -> Option<Box<dyn Inbox + '_>> {
        Some(Box::new(SqlInbox(self, self.protocol.inbox()?)))
    }

    fn admin(&self, locked: Option<&Target>) -> Box<dyn Admin> {
        Box::new(SqlAdmin(Self { locked: locked.cloned().map(Arc::new), ..self.clone() }))
    }

    fn until(&self, deadline: Deadline) -> Arc<dyn Destination> {
        Arc::new(Self { deadline, ..self.clone() })
    }

    fn writing_errors_to(&self, file: File) -> Arc<dyn Destination> {
        Arc::new(Self { error_file: Some(Arc::new(file)), ..self.clone() })
    }

    async fn listed(&self) -> Result<Arc<dyn Destination>> {
        let listing = Some(Arc::new(SqlSchema(self).read_catalogue("").await?));
        Ok(Arc::new(Self { listing, ..self.clone() }))
    }

    async fn check_secret(&self) -> Result<()> {
        match self.transport.secret_purpose() {
            Some(purpose) => self.secret.check_set(purpose).await,
            None => Ok(()),
        }
    }

    async fn disconnect(&self) {
        self.transport.disconnect().await;
    }
}

impl Warehouse {
    pub fn open(
        protocol: impl Protocol + 'static,
        transport: impl Transport + 'static,
        secret: Arc<Secret>,
    ) -> Arc<dyn Destination> {
        Arc::new(Self {
            protocol: Arc::new(protocol),
            transport: Arc::new(transport),
            secret,
            deadline: Deadline::NONE,
            listing: None,
            error_file: None,
            locked: None,
        })
    }

    pub fn syntax(&self) -> &dyn Definitions {
        self.protocol.syntax()
    }

    async fn query(&self, select: String) -> Result<Vec<Row>> {
        self.run(Script::query(select)).await
    }

    /// Returns the cells of the result that are not NULL.
    async fn texts(&self, select: String) -> Result<Vec<String>> {
        Ok(self.query(select).await?.into_iter().flatten().flatten().map(String::from).collect())
    }

    /// Runs each statement as a script of its own, since some warehouses take no DDL among other statements.
    async fn define(&self, statements: Vec<String>) -> Result<()> {
        let scripts =
            statements.into_iter().flat_map(|sql| self.fenced(Script::command(sql), true));
        self.run_all(scripts.collect()).await.map(drop)
    }

    fn fenced(&self, script: Script, is_definition: bool) -> Vec<Script> {
        match &self.locked {
            Some(locked) => self.protocol.fence(locked, script, is_definition),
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

    pub async fn run(&self, script: Script) -> Result<Vec<Row>> {
        let mut rows = Vec::new();
        // Boxed, since this large future would otherwise be embedded in every future that sends a statement.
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
        let running = self.transport.run(script, self.deadline, Pages(pages));
        let running = self.deadline.later_by(GRACE).limit(running);
        let taking = async {
            while let Some(page) = arriving.recv().await {
                take(page).await?;
            }
            Ok::<_, Error>(())
        };
        let outcome = tokio::try_join!(running, taking).map(drop);
        if let (Err(error), Some(file)) = (&outcome, self.error_file.as_deref())
            && let Some(text) = error.vendor_text()
        {
            write_error(file, error, text, &self.secret).await;
        }
        if outcome.as_ref().is_err_and(|error| error.kind() == Kind::Authentication) {
            // The secret may have been rotated.
            self.secret.forget().await;
            self.disconnect().await;
        }
        outcome
    }
}

fn changed_count(rows: &[Row]) -> Option<u64> {
    rows.first()?;
    rows.iter().map(|row| row.first()?.as_ref()?.parse::<u64>().ok()).sum()
}
