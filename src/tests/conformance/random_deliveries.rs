//! Whatever the order, repetition, batching and faults, the table ends up equal to the model.

use fastrand::Rng;
use futures_util::future::join_all;

use crate::tests::bed::Bed;
use crate::tests::faults::unreliable;
use crate::tests::model::{Kept, deliveries, history};

pub async fn random_histories_end_as_the_model(bed: &Bed) {
    check_histories(bed, "", Kept::None, None).await;
}

pub async fn random_histories_through_the_inbox(bed: &Bed) {
    check_histories(bed, "inbox = true", Kept::None, None).await;
}

pub async fn random_histories_with_soft_deletes(bed: &Bed) {
    check_histories(bed, "deletes = 'soft'\nexclude = ['s1']", Kept::All, Some("s1")).await;
}

pub async fn random_histories_keeping_expired_items(bed: &Bed) {
    check_histories(bed, "keep_expired = true\ninbox = true", Kept::Expired, None).await;
}

/// Leaves a table that has seen many small writes, for other readers.
pub async fn many_deliveries(bed: &Bed) {
    let mut random = Rng::with_seed(0);
    let history = history(&mut random, 120, Kept::None, None);
    let batches = deliveries(&mut random, &history.records);
    bed.check(&Vec::from_iter(batches.iter().map(Vec::as_slice)), history.table.into()).await;
}

async fn check_histories(bed: &Bed, section: &str, kept: Kept, hidden: Option<&str>) {
    for seed in crate::tests::seeds().unwrap_or(0..1) {
        let mut random = Rng::with_seed(seed);
        let history = history(&mut random, 40, kept, hidden);
        let batches = deliveries(&mut random, &history.records);
        let writers = (0..2).map(async |number| {
            let writer = bed
                .writer_on(unreliable(&bed.warehouse, seed * 2 + number as u64, 16), Some(section));
            for (round, batch) in batches.iter().skip(number).step_by(2).enumerate() {
                writer.commit(batch).await;
                if round % 2 == number {
                    writer.pipeline.merger.merge(&bed.table).await.unwrap();
                }
            }
        });
        join_all(writers).await;
        bed.merge().await;
        assert_eq!(bed.rows().await, history.table, "seed {seed}");
        let is_due = bed.is_backfill_due().await;
        assert!(!is_due, "seed {seed}: a race was taken for a dropped column");
        bed.clean_up().await;
    }
}
