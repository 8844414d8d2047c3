//! The destination under test. Faults reach either kind through a `Transport`.

use std::any::Any;
use std::ops::Deref;
use std::sync::Arc;

use super::iceberg::ScriptedLake;
use crate::base::error::Result;
use crate::destination::Destination;
use crate::destination::sql::client::Warehouse;
use crate::destination::sql::{Definitions, Script, Transport};
use crate::target::Row;

#[derive(Clone)]
#[allow(clippy::large_enum_variant, reason = "A test has only a few.")]
pub enum Store {
    Sql(Warehouse),
    Lake(ScriptedLake),
}

impl Deref for Store {
    type Target = dyn Destination;

    fn deref(&self) -> &Self::Target {
        match self {
            Self::Sql(warehouse) => warehouse,
            Self::Lake(scripted) => &scripted.lake,
        }
    }
}

impl Store {
    pub fn behind(destination: Arc<dyn Destination>) -> Self {
        Self::Sql((&*destination as &dyn Any).downcast_ref::<Warehouse>().unwrap().clone())
    }

    pub fn into_destination(self) -> Arc<dyn Destination> {
        match self {
            Self::Sql(warehouse) => Arc::new(warehouse),
            Self::Lake(scripted) => Arc::new(scripted.lake),
        }
    }

    pub fn through(&self, wrap: impl FnOnce(Arc<dyn Transport>) -> Arc<dyn Transport>) -> Self {
        match self.clone() {
            Self::Sql(mut warehouse) => {
                warehouse.transport = wrap(warehouse.transport);
                Self::Sql(warehouse)
            }
            Self::Lake(scripted) => Self::Lake(scripted.through(wrap)),
        }
    }

    pub fn lake(&self) -> Option<&ScriptedLake> {
        if let Self::Lake(scripted) = self { Some(scripted) } else { None }
    }

    pub fn warehouse(&self) -> &Warehouse {
        let Self::Sql(warehouse) = self else { panic!("this case needs SQL") };
        warehouse
    }

    pub fn syntax(&self) -> &dyn Definitions {
        self.warehouse().syntax()
    }

    pub async fn run(&self, script: Script) -> Result<Vec<Row>> {
        self.warehouse().run(script).await
    }

    /// Runs a test's own statement, and returns the cells of a SELECT.
    pub async fn sql(&self, write: impl FnOnce(&dyn Definitions) -> String) -> Vec<String> {
        let sql = write(self.syntax());
        let script =
            if sql.starts_with("SELECT") { Script::query(sql) } else { Script::command(sql) };
        self.run(script).await.unwrap().into_iter().flatten().flatten().map(String::from).collect()
    }
}
