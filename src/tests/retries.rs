//! How long work is retried, and how many requests a schema with many targets takes.

use std::time::Duration;

use super::bed::Bed;
use super::faults::{Fault, inject, recorded};
use super::records::bare;
use crate::base::error::Error;
use crate::base::retry::Retry;
use crate::source::RecordReader;

#[tokio::test]
async fn progress_renews_patience_a_limited_number_of_times() {
    let retry = Retry { patience: Some(Duration::from_millis(100)), ..Retry::default() };
    for (progresses, expected) in [(false, 2), (true, 11)] {
        let mut tries = 0;
        let work = async || {
            tries += 1;
            tokio::time::sleep(Duration::from_millis(110)).await;
            if progresses {
                retry.record_progress();
            }
            Err::<(), _>(Error::transient("injected: hiccup"))
        };
        assert!(retry.run(work).await.is_err());
        assert_eq!(tries, expected);
    }
}

/// The cost of reading the catalogue grows with the number of tables.
#[tokio::test]
async fn many_sources_share_one_reading_of_the_schema() {
    let bed = Bed::new("duckdb");
    let (warehouse, scripts) = recorded(&bed.warehouse);
    let record = |table| RecordReader::new(None).read(&bare(1, "k").to_json(&format!("t{table}")));
    let records: Vec<_> = (0..30).map(record).collect();
    let outcome = bed.writer_on(warehouse, None).pipeline.writer.apply(&records).await;
    assert_eq!(outcome.into_result().unwrap().changed, 30);
    let scripts = scripts.lock().unwrap();
    assert_eq!(scripts.iter().filter(|script| script.carries("information_schema")).count(), 1);
    assert!(scripts.len() < 30 * 10, "{}", scripts.len());
}

#[tokio::test]
async fn a_hiccup_does_not_restart_the_reading_of_other_targets() {
    let bed = Bed::new("duckdb");
    for table in 0..12 {
        bed.for_table(&format!("t{table}")).writer().commit(&[bare(1, "k")]).await;
    }
    let mut scripts = 0;
    let shaky = inject(&bed.warehouse, move |_| {
        scripts += 1;
        match scripts % 5 {
            0 => Fault::Refuse(Error::transient("injected: hiccup")),
            _ => Fault::None,
        }
    });
    assert_eq!(bed.writer_on(shaky, None).pipeline.registry.all_targets().await.unwrap().len(), 12);
}

#[tokio::test]
async fn a_new_target_reads_no_other_targets_state() {
    let bed = Bed::new("duckdb");
    let requests_for = async |table: &str, section| {
        let (warehouse, scripts) = recorded(&bed.warehouse);
        bed.for_table(table).writer_on(warehouse, section).commit(&[bare(1, "k")]).await;
        scripts.lock().unwrap().len()
    };
    let first = [requests_for("a", None).await, requests_for("b", Some("")).await];
    for table in 0..12 {
        requests_for(&format!("t{table}"), None).await;
    }
    let state = bed.warehouse.syntax().table("_skippr_state_t3");
    bed.warehouse.sql(|_| format!("UPDATE {state} SET policy = 'damaged'")).await;
    assert_eq!([requests_for("y", None).await, requests_for("z", Some("")).await], first);
}
