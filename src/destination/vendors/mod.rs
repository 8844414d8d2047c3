//! The warehouses, one folder each. `docs/architecture.md` lists the files that a new one touches.

mod address;
#[cfg(feature = "bigquery")]
mod bigquery;
#[cfg(feature = "clickhouse")]
mod clickhouse;
#[cfg(feature = "duckdb")]
pub mod duckdb;
#[cfg(any(feature = "snowflake", feature = "bigquery", feature = "synapse", feature = "iceberg"))]
mod http;
#[cfg(feature = "iceberg")]
pub mod iceberg;
#[cfg(any(feature = "synapse", feature = "postgres"))]
mod idle;
#[cfg(feature = "postgres")]
mod postgres;
#[cfg(feature = "snowflake")]
mod snowflake;
#[cfg(feature = "synapse")]
mod synapse;

use address::Scheme;
pub use address::{Access, Address};

const VENDORS: &[&[Scheme]] = &[
    #[cfg(feature = "duckdb")]
    duckdb::SCHEMES,
    #[cfg(feature = "clickhouse")]
    clickhouse::SCHEMES,
    #[cfg(feature = "snowflake")]
    snowflake::SCHEMES,
    #[cfg(feature = "bigquery")]
    bigquery::SCHEMES,
    #[cfg(feature = "synapse")]
    synapse::SCHEMES,
    #[cfg(feature = "postgres")]
    postgres::SCHEMES,
    #[cfg(feature = "iceberg")]
    iceberg::SCHEMES,
];
