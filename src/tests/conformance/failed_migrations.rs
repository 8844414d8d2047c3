//! A `migrate` that is killed, fails or gets wrong results leaves the table correct and the writers running.

use std::time::Duration;

use serde_json::json;

use super::migrating::migrate;
use crate::base::deadline::Deadline;
use crate::base::error::Error;
use crate::destination::RowSet;
use crate::destination::sql::{Definitions, Payload, Script};
use crate::target::{ColumnType, State, Target, names, tables};
use crate::tests::bed::{Bed, migration_lock, on_engine};
use crate::tests::faults::{Fault, dying_after, inject, rejecting};
use crate::tests::records::{bare, id, put, remove, s, set};
use crate::tests::store::Store;

const NEW: &str = "exclude = ['ssn']\ncolumns.v = { type = 'text', name = 'renamed' }";

async fn load(bed: &Bed) {
    let item = json!({"v": s("1"), "ssn": s("SECRET")});
    bed.writer().commit(&[put(1, id("k"), item), remove(3, id("gone"))]).await;
}

/// Asserts that a write succeeds and that the table is either fully migrated or unchanged. Returns true if migrated.
async fn writers_go_on(bed: &Bed) -> bool {
    bed.writer().commit(&[bare(2, "gone")]).await;
    let state = bed.target().await.state;
    let is_migrated = !state.policy.exclude.is_empty();
    let row = match is_migrated {
        true => json!({"id": "k", "renamed": "1"}),
        false => json!({"id": "k", "v": "1", "ssn": "SECRET"}),
    };
    bed.assert_rows(json!([row])).await;
    assert!(!state.status.is_backfill_due() && state.status.lock.is_none());
    is_migrated
}

async fn refusal(bed: &Bed, warehouse: Store) -> String {
    migrate(&bed.writer_on(warehouse, Some(NEW))).await.err().unwrap().to_string()
}

/// Kills a migration after more and more scripts, until one completes. Calls `recover` after each.
async fn kill_everywhere(bed: &Bed, recover: impl AsyncFn()) {
    let step = match bed.name {
        _ if !bed.is_in_process => 29,
        "duckdb" => 3,
        _ => 7,
    };
    for scripts in (1..).step_by(step) {
        load(bed).await;
        let dying = bed.writer_on(dying_after(&bed.warehouse, scripts), Some(NEW));
        let has_survived = migrate(&dying).await.is_ok();
        Box::pin(recover()).await;
        if has_survived {
            return;
        }
        bed.clean_up().await;
    }
}

async fn kill_at_first_rename(bed: &Bed) -> String {
    let mut is_dead = false;
    let dying = inject(&bed.warehouse, move |script| {
        is_dead |= is_rename(script);
        if is_dead { Fault::Refuse(Error::fatal("injected: killed")) } else { Fault::None }
    });
    refusal(bed, dying).await;
    bed.target().await.state.status.swap().unwrap().id.clone()
}

pub fn is_rename(script: &Script) -> bool {
    let renames = |sql: &String| {
        sql.starts_with("RENAME ")
            || (sql.starts_with("ALTER TABLE") && sql.contains(" RENAME TO "))
    };
    script.statements.iter().any(renames)
}

pub async fn set_lease(bed: &Bed, until: Option<i64>) {
    set_lease_of(bed, &bed.table, until).await;
}

pub async fn set_lease_of(bed: &Bed, name: &str, until: Option<i64>) {
    let Some(target) = bed.warehouse.schema().load(name).await.unwrap() else { return };
    let set =
        |state: &mut State| state.status.lock.iter_mut().for_each(|lock| lock.leased_until = until);
    bed.warehouse.writes().revise(&target, target.state.revised(set)).await.unwrap();
}

pub async fn a_killed_migration_is_finished_by_the_next(bed: &Bed) {
    let recover = async || {
        bed.migrate(NEW).await;
        assert!(writers_go_on(bed).await);
    };
    kill_everywhere(bed, recover).await;
}

pub async fn a_killed_migration_lets_writers_go_on(bed: &Bed) {
    let recover = async || {
        set_lease(bed, Some(0)).await;
        writers_go_on(bed).await;
    };
    kill_everywhere(bed, recover).await;
    if bed.warehouse.replacing().is_some() {
        return;
    }

    // Writers wait for as long as the lease lasts, and then undo the renames.
    bed.clean_up().await;
    load(bed).await;
    kill_at_first_rename(bed).await;
    let impatient = bed.writer().impatient();
    assert!(impatient.refusal(&[bare(4, "k")]).await.contains("being migrated"));
    set_lease(bed, Some(0)).await;
    assert!(!writers_go_on(bed).await);
}

pub async fn a_failed_migration_lets_writers_go_on(bed: &Bed) {
    load(bed).await;
    for failing in 1..=4 {
        let mut renames = 0;
        let refusing = inject(&bed.warehouse, move |script| {
            renames += usize::from(is_rename(script));
            match is_rename(script) && renames == failing {
                true => Fault::Refuse(Error::fatal("injected: an index depends on it")),
                false => Fault::None,
            }
        });
        assert!(refusal(bed, refusing).await.contains("writers go on as before"));
        assert!(!writers_go_on(bed).await);
    }
    if bed.warehouse.capabilities().inbox.is_some() {
        bed.configured("inbox = true").commit(&[bare(2, "gone")]).await;
        let picky = rejecting(&bed.warehouse, "newness");
        assert!(refusal(bed, picky).await.contains("stays in"));
        assert!(!writers_go_on(bed).await);
    }
}

pub async fn a_missing_staging_is_not_taken_for_swapped(bed: &Bed) {
    load(bed).await;
    let staging = kill_at_first_rename(bed).await;
    bed.warehouse.admin(None).drop_tables(&[staging]).await.unwrap();
    assert!(refusal(bed, bed.warehouse.clone()).await.contains("run this again"));
    assert!(!writers_go_on(bed).await);

    // An earlier release left a killed migration with no lease, and no backup state to return to.
    let staging = kill_at_first_rename(bed).await;
    set_lease(bed, None).await;
    for name in [names::backup(&staging), staging] {
        bed.warehouse.admin(None).drop_tables(&Vec::from_iter(tables::all(&name))).await.unwrap();
    }
    let _ = migrate(&bed.configured(NEW)).await;
    assert!(bed.is_backfill_due().await);
}

pub async fn a_truncated_result_fails_the_read(bed: &Bed) {
    load(bed).await;
    let cutting = inject(&bed.warehouse, |script| {
        let sql = &mut script.statements[0];
        if sql.starts_with("SELECT") && sql.to_lowercase().contains("ssn") && sql.ends_with(" AS t")
        {
            *sql += " WHERE 1 = 0";
        }
        Fault::None
    });
    let (target, catalogue) = bed.catalogued().await;
    let ignore = &mut async |_| Ok(());
    assert!(cutting.reads().read_whole(&target, &catalogue, RowSet::All, ignore).await.is_err());
    let renaming = bed.writer_on(cutting, Some("columns.v = { type = 'text', name = 'renamed' }"));
    let error = migrate(&renaming).await.err().unwrap();
    assert!(error.to_string().contains("returned 0 of the 1 rows"));
    assert!(!writers_go_on(bed).await);
}

pub async fn a_copy_that_lacks_rows_is_not_swapped_in(bed: &Bed) {
    bed.writer().commit(&[set(1, "k", "forgotten")]).await;
    let forgetful = inject(&bed.warehouse, |script| {
        match (script.carries("forgotten"), script.payloads.last_mut()) {
            (true, Some(Payload::Json(rows))) => *rows = "[]".to_owned(),
            (true, _) => *script = Script::command("SELECT 1".to_owned()),
            _ => {}
        }
        Fault::None
    });
    assert!(refusal(bed, forgetful).await.contains("the copy has 0 rows"));
    bed.assert_rows(json!([{"id": "k", "v": "forgotten"}])).await;
}

pub async fn an_illegible_rescued_value_stops_the_copy(bed: &Bed) {
    load(bed).await;
    let target = bed.target().await;
    let corrupt = |syntax: &dyn Definitions| {
        let (table, column) = (syntax.table(&bed.table), syntax.column("", target.rescued()));
        let value = syntax.literal(r#"{"v":"bare"}"#);
        match bed.name {
            "clickhouse" => format!(
                "INSERT INTO {table} SELECT * REPLACE ({value} AS {column}) FROM {table} FINAL"
            ),
            "snowflake" | "bigquery" => {
                format!("UPDATE {table} SET {column} = PARSE_JSON({value}) WHERE 1 = 1")
            }
            _ => format!(
                "UPDATE {table} SET {column} = CAST({value} AS {})",
                syntax.type_name(ColumnType::Json)
            ),
        }
    };
    bed.warehouse.sql(corrupt).await;
    assert!(refusal(bed, bed.warehouse.clone()).await.contains("a copy would lose it"));
    assert_eq!(bed.rows().await[0]["_skippr_rescued"], r#"{"v":"bare"}"#);
}

pub async fn a_migration_delays_no_other_merge(bed: &Bed) {
    let other = bed.for_table(&format!("{}_other", bed.table));
    load(bed).await;
    other.configured("inbox = true").commit(&[bare(1, "k")]).await;
    let (target, pipeline) = (bed.target().await, bed.writer().pipeline);
    let locked = target.state.revised(|state| state.status.lock = Some(migration_lock()));
    bed.warehouse.writes().revise(&target, locked).await.unwrap();
    let seconds = if bed.is_in_process { 4 } else { 20 };
    let hurried = pipeline.until(Deadline::after(Duration::from_secs(seconds)));
    let outcomes = hurried.merger.merge_each(vec![bed.table.clone(), other.table.clone()]).await;
    assert!(matches!(&outcomes[..], [(_, Ok(_)), (_, Err(_))]), "{outcomes:?}");
    other.assert_rows(json!([{"id": "k"}])).await;
    other.clean_up().await;
}

/// The migration stalls before one rename while a writer undoes it, and is killed just after that rename.
pub async fn a_migration_that_lost_its_lease_changes_no_table(bed: &Bed) {
    for stalled in 1..=if ["snowflake", "bigquery", "synapse"].contains(&bed.name) { 2 } else { 4 }
    {
        load(bed).await;
        let (meanwhile, mut renames) = (bed.clone(), 0);
        let stalling = inject(&bed.warehouse, move |script| {
            // ClickHouse checks the lease in a request of its own, so there the run has to put the table back.
            if renames >= stalled && meanwhile.name != "clickhouse" {
                return Fault::Refuse(Error::fatal("injected: killed"));
            }
            renames += usize::from(is_rename(script));
            if is_rename(script) && renames == stalled {
                let bed = meanwhile.reconnected();
                on_engine(async || {
                    set_lease(&bed, Some(0)).await;
                    assert!(!writers_go_on(&bed).await);
                });
            }
            Fault::None
        });
        refusal(bed, stalling).await;
        assert!(!writers_go_on(bed).await);
        bed.clean_up().await;
    }
}

async fn own_stagings(bed: &Bed) -> usize {
    let stagings = bed.warehouse.schema().stagings().await.unwrap();
    stagings.iter().filter(|staging| staging.starts_with(&names::stagings_of(&bed.table))).count()
}

pub async fn no_copy_outlives_the_state_that_names_it(bed: &Bed) {
    load(bed).await;
    kill_at_first_rename(bed).await;
    set_lease(bed, Some(0)).await;
    let mut drops = 0;
    let shaky = inject(&bed.warehouse, move |script| {
        drops += usize::from(script.carries("DROP TABLE"));
        match script.carries("DROP TABLE") && [1, 3, 6].contains(&drops) {
            true => Fault::Refuse(Error::transient("injected: connection lost")),
            false => Fault::None,
        }
    });
    bed.writer_on(shaky, None).commit(&[bare(2, "gone")]).await;
    assert_eq!(own_stagings(bed).await, 0);

    // A stalled process can leave a staging target that no state names.
    let target = bed.target().await;
    let orphan = Target::new(&names::new_staging(&bed.table), target.state.clone(), &target.rules);
    bed.warehouse.writes().create(&orphan).await.unwrap();
    assert_eq!(own_stagings(bed).await, 1);
    super::erase_and_prune::erase(bed, id("gone")).await;
    assert_eq!(own_stagings(bed).await, 0);
}

pub async fn a_lost_connection_does_not_end_the_copy(bed: &Bed) {
    load(bed).await;
    let mut has_failed = false;
    let shaky = inject(&bed.warehouse, move |script| {
        let sql = script.statements[0].to_lowercase();
        let is_copying = sql.starts_with("select") && sql.contains("ssn") && sql.ends_with(" as t");
        match is_copying && !std::mem::replace(&mut has_failed, true) {
            true => Fault::Refuse(Error::transient("injected: connection lost")),
            false => Fault::None,
        }
    });
    let renaming = bed.writer_on(shaky, Some("columns.v = { type = 'text', name = 'renamed' }"));
    migrate(&renaming).await.unwrap();
    bed.assert_rows(json!([{"id": "k", "renamed": "1", "ssn": "SECRET"}])).await;
}
