//! Everything that knows SQL. Each part here imports only from those before it: `sql`, `protocol`,
//! `client`, `vendors`. Nothing retries: errors carry a kind, and the pipeline acts on it.

mod client;
mod protocol;
mod sql;
mod vendors;

pub use client::{Fate, KEYS_AT_ONCE, Logged, Selection, Totals, Warehouse, former_name};
pub use protocol::{Counting, Limits};
pub use sql::{Catalogue, Deadline};
pub use vendors::{Access, Destination};
#[cfg(test)]
pub use {
    sql::{Pages, Payload, Script, Syntax, Transport},
    vendors::duckdb,
};
