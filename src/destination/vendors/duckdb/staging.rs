//! Exposes a payload's rows to statements, as a table of text.

use std::collections::BTreeMap;
use std::error::Error;
use std::sync::atomic::{AtomicI64, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};

use duckdb::core::{DataChunkHandle, Inserter, LogicalTypeHandle, LogicalTypeId};
use duckdb::vtab::{BindInfo, InitInfo, TableFunctionInfo, VTab};
use duckdb::{Connection, appender_params_from_iter};

use crate::base::threads::locked;
use crate::destination::sql::{field_name, list};
use crate::target::{Row, row_bytes};

const FUNCTION: &str = "_skippr_lent";
/// The number of rows in one of DuckDB's vectors.
const CHUNK_ROWS: usize = 2048;

/// Copies rows into a local temporary table, since the Appender cannot reach MotherDuck's tables.
pub fn append(
    connection: &Connection,
    table: &str,
    slots: &[usize],
    rows: &[Row],
) -> duckdb::Result<()> {
    let columns = list(slots, |slot| format!("{} VARCHAR", field_name(*slot)));
    connection.execute_batch(&format!("CREATE OR REPLACE TEMP TABLE {table} ({columns})"))?;
    let mut appender = connection.appender_to_catalog_and_db(table, "temp", "main")?;
    for row in rows {
        let cells = slots.iter().map(|slot| row[*slot].as_deref());
        appender.append_row(appender_params_from_iter(cells))?;
    }
    appender.flush()
}

/// Rows in memory that statements on a file read through a table function, each only in the columns that it needs. That
/// avoids a copy into a table, which takes longer than the write.
pub struct Lent {
    id: i64,
    /// The number of rows, and their bytes.
    pub size: (usize, usize),
}

pub struct Rows {
    slots: Vec<usize>,
    rows: Vec<Row>,
}

pub struct Scan {
    columns: Vec<u64>,
    next: AtomicUsize,
}

impl Lent {
    pub fn register(connection: &Connection) -> duckdb::Result<()> {
        connection.register_table_function::<Self>(FUNCTION)
    }

    pub fn new(slots: Vec<usize>, rows: Vec<Row>) -> Self {
        static NEXT: AtomicI64 = AtomicI64::new(0);
        let id = NEXT.fetch_add(1, Ordering::Relaxed);
        let size = (rows.len(), rows.iter().map(|row| row_bytes(row)).sum());
        Self::all().insert(id, Arc::new(Rows { slots, rows }));
        Self { id, size }
    }

    /// Returns the table function call to put after FROM.
    pub fn relation(&self) -> String {
        format!("{FUNCTION}({})", self.id)
    }

    fn all() -> MutexGuard<'static, BTreeMap<i64, Arc<Rows>>> {
        static ALL: Mutex<BTreeMap<i64, Arc<Rows>>> = Mutex::new(BTreeMap::new());
        locked(&ALL)
    }
}

impl Drop for Lent {
    fn drop(&mut self) {
        // The binding delays freeing the rows until the mutex is unlocked.
        let _rows = Self::all().remove(&self.id);
    }
}

impl VTab for Lent {
    type BindData = Arc<Rows>;
    type InitData = Scan;

    fn parameters() -> Option<Vec<LogicalTypeHandle>> {
        Some(vec![LogicalTypeId::Bigint.into()])
    }

    fn supports_pushdown() -> bool {
        true
    }

    fn bind(bind: &BindInfo) -> Result<Arc<Rows>, Box<dyn Error>> {
        let lent = Self::all().get(&bind.get_parameter(0).to_int64()).cloned();
        let lent = lent.ok_or("these rows are no longer lent")?;
        lent.slots.iter().for_each(|slot| {
            bind.add_result_column(&field_name(*slot), LogicalTypeId::Varchar.into())
        });
        bind.set_cardinality(lent.rows.len() as u64, true);
        Ok(lent)
    }

    fn init(init: &InitInfo) -> Result<Scan, Box<dyn Error>> {
        Ok(Scan { columns: init.get_column_indices(), next: AtomicUsize::new(0) })
    }

    fn func(
        info: &TableFunctionInfo<Self>,
        output: &mut DataChunkHandle,
    ) -> Result<(), Box<dyn Error>> {
        let (Rows { slots, rows }, scan) = (&**info.get_bind_data(), info.get_init_data());
        let rest =
            rows.get(scan.next.fetch_add(CHUNK_ROWS, Ordering::Relaxed)..).unwrap_or_default();
        let rows = &rest[..rest.len().min(CHUNK_ROWS)];
        // A count asks for a column index that is out of range, and does not read it.
        let wanted = scan.columns.iter().enumerate().filter_map(|(position, column)| {
            Some((*slots.get(usize::try_from(*column).ok()?)?, output.flat_vector(position)))
        });
        let mut wanted: Vec<_> = wanted.collect();
        for (number, row) in rows.iter().enumerate() {
            for (slot, vector) in &mut wanted {
                match &row[*slot] {
                    Some(text) => vector.insert(number, text.as_str()),
                    None => vector.set_null(number),
                }
            }
        }
        output.set_len(rows.len());
        Ok(())
    }
}
