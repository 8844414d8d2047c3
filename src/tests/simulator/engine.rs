//! Runs the simulator's scripts on the real engine, synchronously, while virtual time stands still.

use std::collections::{BTreeSet, HashMap};
use std::sync::Mutex;

use async_trait::async_trait;
use futures_util::FutureExt;

use crate::base::deadline::Deadline;
use crate::base::error::Result;
use crate::destination::sql::{Pages, Script, Transport};
use crate::destination::vendors::duckdb;
use crate::target::{Row, names};
use crate::tests::bed::{Bed, on_engine};
use crate::tests::iceberg::scripted::serve;

/// DuckDB settings for tiny tables, where more threads and these optimizers cost more than they save.
const FOR_FEW_ROWS: &str = "SET threads = 1; SET disabled_optimizers = 'expression_rewriter,statistics_propagation,\
    join_order,compressed_materialization,column_lifetime,common_subplan,common_subexpressions'";

type Run = Box<dyn Fn(Script) -> Result<Vec<Row>> + Send + Sync>;
/// The tables that a query read, and its rows.
type Cached = (BTreeSet<String>, Vec<Row>);

/// A transport that caches a query's result until one of its tables is written, since most reads find nothing new.
pub struct Engine {
    run: Run,
    table: String,
    results: Mutex<HashMap<String, Cached>>,
}

impl Engine {
    pub fn new(bed: &Bed) -> Self {
        let warehouse = bed.warehouse.clone();
        let run: Run = match bed.is_in_process {
            _ if let Some(lake) = warehouse.lake().cloned() => {
                Box::new(move |script| serve(&*lake.bare.catalog, script).now_or_never().unwrap())
            }
            true => Box::new(duckdb::in_this_thread(bed.path("simulated.duckdb"), FOR_FEW_ROWS)),
            false => Box::new(move |script| on_engine(async || warehouse.run(script).await)),
        };
        Self { run, table: bed.table.clone(), results: Mutex::default() }
    }

    pub fn execute(&self, script: Script) -> Result<Vec<Row>> {
        let mut results = self.results.lock().unwrap();
        if let [sql] = &script.statements[..]
            && self.is_repeatable(sql)
            && script.payloads.is_empty()
        {
            if let Some((_, rows)) = results.get(sql) {
                return Ok(rows.clone());
            }
            let rows = (self.run)(script.clone())?;
            let tables = if is_of_catalogue(sql) { BTreeSet::new() } else { self.tables_in(sql) };
            results.insert(sql.clone(), (tables, rows.clone()));
            return Ok(rows);
        }
        // Incrementing the counter invalidates no result, since no query reads it.
        let is_write =
            |sql: &&String| !sql.starts_with("SELECT") && !sql.contains("\"counter\" + 1 WHERE");
        for sql in script.statements.iter().filter(is_write) {
            let (written, is_ddl) = (self.tables_in(sql), is_ddl(sql));
            results.retain(|_, (read, _)| !is_ddl && read.is_disjoint(&written));
        }
        (self.run)(script)
    }

    /// Returns whether the result of `sql` may be cached. A view's may not, since it depends on unnamed tables.
    fn is_repeatable(&self, sql: &str) -> bool {
        let reads_view = sql.contains(&format!("{}_", self.table)) && !is_of_catalogue(sql);
        sql.starts_with("SELECT") && !reads_view
    }

    fn tables_in(&self, sql: &str) -> BTreeSet<String> {
        let is_table = |name: &&str| name.ends_with(&self.table) || name.contains(names::STAGING);
        sql.split(['"', '`', '\'']).filter(is_table).map(str::to_owned).collect()
    }
}

fn is_of_catalogue(sql: &str) -> bool {
    sql.starts_with("SELECT TABLE_NAME") || sql.starts_with("SELECT DISTINCT TABLE_NAME")
}

fn is_ddl(sql: &str) -> bool {
    let sql = sql.replace("CREATE OR REPLACE TEMP ", "");
    ["CREATE ", "ALTER ", "DROP ", "RENAME "].iter().any(|verb| sql.contains(verb))
}

#[async_trait]
impl Transport for Engine {
    async fn run(&self, script: Script, _: Deadline, pages: Pages) -> Result<()> {
        pages.send(self.execute(script)?).await
    }
}
