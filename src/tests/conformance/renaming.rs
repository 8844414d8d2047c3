//! `migrate --rename` and `drop`, which must both reach all of a target's tables.

use serde_json::json;

use super::failed_migrations::set_lease_of;
use super::history::HISTORY;
use crate::base::error::{Error, Result};
use crate::jobs::drop;
use crate::jobs::migrate::Migrator;
use crate::tests::bed::{Bed, Writer};
use crate::tests::faults::{Fault, inject};
use crate::tests::records::{id, remove, set};
use crate::tests::store::Store;

fn section(target: &str) -> String {
    format!("{HISTORY}\ninbox = true\nviews.all = {{}}\ntarget = '{target}'")
}

pub async fn rename(writer: &Writer) -> Result<()> {
    let migrator = Migrator { pipeline: &writer.pipeline, table: &writer.table, adopted: None };
    let (_, plan) = migrator.plan_with_rename().await?;
    Box::pin(migrator.run(&plan, std::future::pending())).await
}

/// Creates the target, and leaves one change in its inbox.
async fn load(bed: &Bed) -> Writer {
    let writer = bed.configured(&section(&bed.table));
    writer.commit(&[set(1, "k", "x"), remove(3, id("gone"))]).await;
    bed.merge().await;
    writer.commit(&[set(2, "k", "y")]).await;
    writer
}

/// Asserts that the source's only target is intact, drops that target, and returns its name.
async fn assert_whole(bed: &Bed) -> String {
    let writer = bed.writer();
    writer.commit(&[set(2, "gone", "x")]).await;
    let target = bed.target().await;
    writer.pipeline.merger.merge(&target.name).await.unwrap();
    assert!(!target.state.status.is_backfill_due());
    bed.assert_rows(json!([{"id": "k", "v": "y"}])).await;
    let moved = bed.for_table(&target.name);
    assert_eq!(moved.versions("id", "v").await, ["gone x 2..3", "k x 1..2", "k y 2.."]);
    moved.assert_view("all", "v", &["y"]).await;
    let plan = drop::plan(&writer.pipeline, &bed.table, true).await.unwrap();
    drop::run(&writer.pipeline, &plan, true).await.unwrap();
    for name in [&bed.table, &target.name] {
        bed.warehouse.schema().check_all_vacant(&target.renamed(name)).await.unwrap();
    }
    target.name
}

pub async fn a_rename_moves_everything(bed: &Bed) {
    let (warm, new) = (load(bed).await, format!("{}_new", bed.table));
    rename(&bed.configured(&section(&new))).await.unwrap();
    assert!(warm.refusal(&[set(9, "k", "lost")]).await.contains("was renamed"));
    assert_eq!(assert_whole(bed).await, new);
}

pub async fn a_killed_rename_ends_under_one_name(bed: &Bed) {
    let new = format!("{}_new", bed.table);
    // On PostgreSQL the run is killed after every script. Elsewhere it is killed once, between the table renames.
    let kills = if bed.name == "postgres" { 0..40 } else { 13..14 };
    for scripts in kills {
        let warm = load(bed).await;
        let dying = bed.writer_on(dying_after_lock(bed, scripts), Some(&section(&new)));
        if rename(&dying).await.is_ok() {
            assert_eq!(assert_whole(bed).await, new);
            return;
        }
        if scripts % 2 == 0 {
            rename(&bed.configured(&section(&new))).await.unwrap();
            assert_eq!(assert_whole(bed).await, new);
        } else {
            for name in [&bed.table, &new] {
                set_lease_of(bed, name, Some(0)).await;
                warm.pipeline.merger.merge(name).await.unwrap();
            }
            assert_whole(bed).await;
        }
    }
}

/// Returns a warehouse that runs the write of the rename's lock and `scripts` more scripts, and then fails all.
fn dying_after_lock(bed: &Bed, scripts: usize) -> Store {
    let mut left = None;
    inject(&bed.warehouse, move |script| {
        let is_write = !script.statements[0].starts_with("SELECT") || script.statements.len() > 1;
        left = left.map(|left: usize| left.saturating_sub(1)).or(is_write.then_some(scripts + 1));
        if left == Some(0) { Fault::Refuse(Error::fatal("injected: killed")) } else { Fault::None }
    })
}

pub async fn a_drop_leaves_what_is_not_the_targets(bed: &Bed) {
    load(bed).await;
    let theirs = bed.for_table(&format!("{}_notes", bed.table));
    theirs.writer().commit(&[set(1, "k", "theirs")]).await;
    assert_whole(bed).await;
    theirs.assert_rows(json!([{"id": "k", "v": "theirs"}])).await;
    theirs.clean_up().await;
}
