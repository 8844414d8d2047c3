//! Apache Iceberg, written natively. It has no SQL, and no transaction over two tables.
//!
//! A target's state lies in its table's properties, so the table's snapshot is the one lock for the state and the rows.
//! Every other table is loaded *before* the state is checked, and its commit requires the snapshot that was loaded. So
//! a writer that stalls can commit nothing to a table that an `erase` or a `migrate` has since committed to.

mod address;
mod admin;
mod athena;
pub mod catalog;
mod checks;
mod counts;
mod groups;
pub mod history;
mod load;
mod logs;
mod merge;
mod reads;
mod schema;
mod state;
mod swap;
pub mod table;
pub mod tables;
mod writes;

use std::fs::File;
use std::sync::Arc;

pub(super) use address::SCHEMES;
use async_trait::async_trait;
use catalog::{Catalog, Service};

use crate::aws::Secret;
use crate::base::deadline::Deadline;
use crate::base::error::Result;
use crate::destination::{
    Admin, Billing, Capabilities, Checks, Destination, Inbox, Loading, Reads, Replacing, Schema,
    Writes, write_error,
};
use crate::target::{Rules, Target};

#[derive(Clone)]
pub struct Lake {
    pub catalog: Arc<dyn Catalog>,
    /// `None` for a local folder.
    service: Option<Service>,
    namespace: String,
    /// The URL's `write`. Without one, each table keeps the mode that it has.
    write_mode: Option<String>,
    secret: Arc<Secret>,
    cache: Arc<table::Cache>,
    deadline: Deadline,
    /// The file to which the catalogue's text of each error is appended.
    error_file: Option<Arc<File>>,
    /// The target whose lock must still be stored for a table to be changed.
    locked: Option<Arc<Target>>,
}

const RULES: Rules = Rules { settles_history: false, ..Rules::PLAIN };

#[async_trait(?Send)]
impl Destination for Lake {
    fn capabilities(&self) -> Capabilities {
        Capabilities {
            rules: RULES,
            has_transactions: true,
            inbox: None,
            buffer_bytes: Some(128 << 20),
            loads_at_once: crate::base::threads::cores(),
            keeps_dependents: false,
            has_views: false,
            snapshots_stay: Some(match self.tidies_itself() {
                true => {
                    "until S3 Tables removes them, which by default takes about 15 days".to_owned()
                }
                false => format!(
                    "for at least {} minutes; run `dynamerge merge` after that time to remove those snapshots",
                    table::KEPT_FOR / crate::base::time::MINUTE
                ),
            }),
            is_local_file: self.is_folder(),
            billing: if self.is_folder() { Billing::Flat } else { Billing::ByCommit },
        }
    }

    fn schema(&self) -> Box<dyn Schema + '_> {
        Box::new(self.clone())
    }

    fn reads(&self) -> Box<dyn Reads + '_> {
        Box::new(self.clone())
    }

    fn checks(&self) -> Box<dyn Checks + '_> {
        Box::new(self.clone())
    }

    fn writes(&self) -> Box<dyn Writes + '_> {
        Box::new(self.clone())
    }

    fn inbox(&self) -> Option<Box<dyn Inbox + '_>> {
        None
    }

    fn loading(&self) -> Option<Box<dyn Loading + '_>> {
        Some(Box::new(self.clone()))
    }

    fn replacing(&self) -> Option<Box<dyn Replacing + '_>> {
        Some(Box::new(self.clone()))
    }

    fn admin(&self, locked: Option<&Target>) -> Box<dyn Admin> {
        Box::new(self.fenced_by(locked))
    }

    fn until(&self, deadline: Deadline) -> Arc<dyn Destination> {
        Arc::new(Self { deadline, ..self.clone() })
    }

    fn writing_errors_to(&self, file: File) -> Arc<dyn Destination> {
        Arc::new(Self { error_file: Some(Arc::new(file)), ..self.clone() })
    }

    async fn listed(&self) -> Result<Arc<dyn Destination>> {
        Ok(Arc::new(self.clone()))
    }

    async fn check_secret(&self) -> Result<()> {
        Ok(())
    }

    async fn disconnect(&self) {}
}

impl Lake {
    fn is_folder(&self) -> bool {
        self.service.is_none()
    }

    /// Whether the service compacts files and expires snapshots, and lets nobody else delete a file.
    fn tidies_itself(&self) -> bool {
        matches!(self.service, Some(Service::S3Tables { .. }))
    }

    fn fenced_by(&self, locked: Option<&Target>) -> Self {
        Self { locked: locked.cloned().map(Arc::new), ..self.clone() }
    }

    /// Runs a call of the catalogue, or other work whose error may have a vendor's text.
    async fn ask<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let error = match self.deadline.limit(Box::pin(work)).await {
            Ok(value) => return Ok(value),
            Err(error) => error,
        };
        let Some((file, text)) = self.error_file.as_deref().zip(error.vendor_text()) else {
            return Err(error);
        };
        write_error(file, &error, text, &self.secret).await;
        Err(error.without_vendor_text())
    }
}
