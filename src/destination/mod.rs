//! Everything that knows SQL. Each part here imports only from those before it: `sql`, `protocol`,
//! `client`, `vendors`. Nothing retries: errors carry a kind, and the pipeline acts on it.

mod sql;
mod vendors;

pub use sql::client::{Dependent, KEYS_AT_ONCE, Logged, RowSet, Totals, Warehouse, backup_name};
pub use sql::protocol::{Counting, Limits};
pub use sql::{Catalogue, Deadline};
pub use vendors::{Access, Address};
#[cfg(test)]
pub use {
    sql::{Pages, Payload, Script, Syntax, Transport},
    vendors::duckdb,
};
