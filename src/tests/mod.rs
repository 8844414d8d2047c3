//! Tests that need the crate's internals: faults, properties, SQL snapshots and the conformance suite.

mod bed;
mod clickhouse;
mod conformance;
mod faults;
mod iceberg;
mod interleaving;
mod migration_property;
mod model;
mod parsers;
mod protections;
mod records;
mod retries;
mod s3;
mod s3_inbox;
mod shortcut;
mod simulator;
mod statements;
mod store;
mod structure;
mod values;

/// Returns the seeds in `DYNAMERGE_TEST_SEEDS`, such as `100..5000`, if it is set. `5000` means `0..5000`.
fn seeds() -> Option<std::ops::Range<u64>> {
    let range = std::env::var("DYNAMERGE_TEST_SEEDS").ok().filter(|range| !range.is_empty())?;
    let (start, end) = range.split_once("..").unwrap_or(("0", &range));
    let number = |text: &str| text.parse().expect("the seeds are COUNT or START..END");
    Some(number(start)..number(end))
}
