//! Tests of the write protocol that only ClickHouse uses.

use futures_util::future::join_all;
use serde_json::json;

use super::bed::{Bed, migration_lock};
use super::faults::{Fault, dying_after, inject};
use super::records::{bare, id, put, remove, s, set};
use crate::aws::Secret;
use crate::base::error::Kind;
use crate::destination::sql::Script;
use crate::destination::{Access, Address, RowSet};
use crate::pipeline::sync_schema;
use crate::tests::store::Store;

/// Connects as the database's owner, since the usual test user has only the grants that the product needs.
fn owner() -> Store {
    user("owner")
}

fn user(name: &str) -> Store {
    let variable = |name| std::env::var(name).unwrap();
    let secret =
        Secret::given("DYNAMERGE_SECRET", Some(&variable("DYNAMERGE_TEST_CLICKHOUSE_SECRET")));
    let url = variable("DYNAMERGE_TEST_CLICKHOUSE").replace("tester@", &format!("{name}@"));
    Store::behind(Address::parse(&url).unwrap().connect(secret.into(), Access::Write).unwrap())
}

async fn optimize(bed: &Bed) {
    owner().sql(|syntax| format!("OPTIMIZE TABLE {} FINAL", syntax.table(&bed.table))).await;
}

async fn stored_versions(bed: &Bed) -> Vec<String> {
    let table = bed.warehouse.syntax().table(&bed.table);
    bed.warehouse.sql(|_| format!("SELECT toString(count()) FROM {table}")).await
}

#[tokio::test]
async fn the_view_is_right_before_and_after_parts_merge() {
    let bed = Bed::new("clickhouse");
    let writer = bed.writer();
    let records =
        [set(2, "k", "new"), set(1, "k", "old"), set(3, "dead", "old"), remove(4, id("dead"))];
    for record in records {
        writer.commit(&[record]).await;
    }
    assert_eq!(bed.select("current", "v").await, ["new"]);
    optimize(&bed).await;
    assert_eq!(bed.select("current", "v").await, ["new"]);
    assert_eq!(stored_versions(&bed).await, ["2"]);

    writer.commit(&[set(3, "dead", "stale")]).await;
    assert_eq!(bed.select("current", "v").await, ["new"]);
    optimize(&bed).await;
    let tokens = bed.select("current", "_skippr_order_token").await;
    assert_eq!(tokens, [format!("1700000002000000{:040}", 2)]);
    bed.clean_up().await;
}

#[tokio::test]
async fn a_failure_between_tombstone_and_marker_heals() {
    let bed = Bed::new("clickhouse");
    bed.writer().commit(&[bare(1, "k")]).await;
    let delete = [remove(2, id("k"))];
    // Four scripts succeed: the reads of the state, the catalogue and the stored tokens, and the tombstone's insert.
    let dying = bed.function_on(dying_after(&bed.warehouse, 4), None);
    assert_eq!(dying.apply(&delete).await.failures.len(), 1);
    assert_eq!((bed.totals().await.tombstones, bed.totals().await.rows), (1, 1));
    bed.check(&[&delete], json!([])).await;
    assert_eq!(bed.totals().await.tombstones, 1);
    bed.clean_up().await;
}

#[tokio::test]
async fn a_value_that_the_server_quotes_stays_out_of_the_error() {
    let bed = Bed::new("clickhouse");
    let (writer, item) = (bed.writer(), |key, text| set(1, key, text));
    writer.commit(&[item("first", "ok")]).await;
    let constrain = "ADD CONSTRAINT short CHECK length(ifNull(v, '')) < 3";
    owner().sql(|syntax| format!("ALTER TABLE {} {constrain}", syntax.table(&bed.table))).await;

    let outcome = writer.apply(&[item("bad", "hunter2"), item("good", "ok")]).await;
    let [(0, error)] = &outcome.failures[..] else { panic!("{outcome:?}") };
    assert!(error.vendor_text().unwrap().contains("hunter2"));
    assert!(!format!("{error} {error:?}").contains("hunter2"));
    assert_eq!(bed.rows().await.len(), 2);
    bed.clean_up().await;
}

/// The stand-in has no Keeper, so the query is rewritten to take its `Atomic` database for a `Replicated` one.
#[tokio::test]
async fn a_database_that_replicates_no_rows_gets_no_target() {
    let bed = Bed::new("clickhouse");
    let replicated = inject(&bed.warehouse, |script| {
        script.statements[0] = script.statements[0].replace("'Replicated'", "'Atomic'");
        Fault::None
    });
    let writer = bed.writer_on(replicated, None);
    assert!(writer.refusal(&[bare(1, "k")]).await.contains("but not their rows"));
    assert!(bed.warehouse.schema().load(&bed.table).await.unwrap().is_none());
}

#[tokio::test]
async fn an_error_in_the_shape_of_a_row_is_not_taken_for_one() {
    let bed = Bed::new("clickhouse");
    bed.writer().commit(&[bare(1, "k")]).await;
    let (target, catalogue) = bed.catalogued().await;
    let failing = inject(&bed.warehouse, |script| {
        script.statements[0] = "SELECT 'Code: 241. DB::Exception'".into();
        Fault::None
    });
    assert!(failing.reads().rows(&target, &catalogue, RowSet::All).await.is_err());
    bed.clean_up().await;
}

#[tokio::test]
async fn a_stopped_writer_leaves_no_tombstone() {
    let bed = Bed::new("clickhouse");
    let warm = bed.function_on(bed.warehouse.clone(), None);
    warm.commit(&[bare(1, "k")]).await;
    let target = bed.target().await;
    let mut locked = target.state.clone();
    locked.status.lock = Some(migration_lock());
    sync_schema(&*bed.warehouse, &target, |_| Ok(locked)).await.unwrap();
    warm.impatient().refusal(&[remove(2, id("k"))]).await;
    assert_eq!(bed.totals().await.tombstones, 0);
    bed.clean_up().await;
}

#[tokio::test]
async fn an_error_after_many_rows_fails_the_read() {
    let bed = Bed::new("clickhouse");
    bed.writer().commit(&[bare(1, "k")]).await;
    let (target, catalogue) = bed.catalogued().await;
    let failing = inject(&bed.warehouse, |script| {
        let cells = ["toString(number + throwIf(number = 500000))"; 5].join(", ");
        script.statements[0] = format!("SELECT {cells} FROM numbers(1000000)");
        Fault::None
    });
    let mut rows = 0;
    let count = &mut async |page: Vec<_>| {
        rows += page.len();
        Ok(())
    };
    let error = failing.reads().read(&target, &catalogue, RowSet::All, count).await.unwrap_err();
    assert!(rows > 0 && error.to_string().contains("code 395"), "{rows}: {error}");
    bed.clean_up().await;
}

#[tokio::test]
async fn of_overlapping_swaps_of_the_state_exactly_one_wins() {
    let bed = Bed::new("clickhouse");
    bed.writer().commit(&[bare(1, "k")]).await;
    for _ in 0..25 {
        let target = bed.target().await;
        let writes = bed.warehouse.writes();
        let swaps = (0..8).map(|_| writes.revise(&target, target.state.revised(|_| {})));
        let winners: Vec<_> =
            join_all(swaps).await.into_iter().flatten().map(|won| won.state).collect();
        assert_eq!(winners, [bed.target().await.state]);
    }
    bed.clean_up().await;
}

#[tokio::test]
async fn a_wide_insert_that_names_no_columns_still_notices_a_dropped_one() {
    let bed = Bed::new("clickhouse");
    let item: serde_json::Map<_, _> =
        (0..200).map(|number| (format!("attribute_{number}"), s("x"))).collect();
    let writer = bed.function_on(bed.warehouse.clone(), None);
    writer.commit(&[put(1, id("a"), item.clone().into())]).await;
    bed.drop_column("attribute_7").await;
    writer.commit(&[put(2, id("a"), item.into())]).await;
    assert!(bed.rows().await[0]["attribute_7"] == "x" && bed.is_backfill_due().await);
    bed.clean_up().await;
}

#[tokio::test]
async fn a_failed_mutation_of_ours_blocks_no_later_one_and_anothers_is_named() {
    let bed = Bed::new("clickhouse");
    bed.writer().commit(&[set(1, "a", "1"), set(1, "b", "2")]).await;
    let delete = async |warehouse: &Store, condition: &str| {
        warehouse.run(Script::command(warehouse.syntax().delete_where(&bed.table, condition))).await
    };
    let error = delete(&bed.warehouse, "throwIf(id = 'a')").await.unwrap_err();
    assert_eq!(error.kind(), Kind::Transient, "{error}");
    delete(&bed.warehouse, "id = 'a'").await.unwrap();
    bed.assert_rows(json!([{"id": "b", "v": "2"}])).await;

    // The server runs queued mutations together, so ours must not remove the row on which the other fails.
    bed.writer().commit(&[set(2, "c", "3")]).await;
    let table = bed.warehouse.syntax().table(&bed.table);
    // Whether this reports the failure depends on the server's version.
    let _ = owner()
        .run(Script::command(format!("ALTER TABLE {table} DELETE WHERE throwIf(id = 'c')")))
        .await;
    for _ in 0..2 {
        let error = delete(&bed.warehouse, "id = 'b'").await.unwrap_err();
        assert!(error.to_string().contains("KILL MUTATION"), "{error}");
    }
    let queued = format!(
        "SELECT toString(count()) FROM system.mutations WHERE table = '{}' AND NOT is_done",
        bed.table
    );
    assert_eq!(bed.warehouse.sql(|_| queued).await, ["1"]);
    bed.clean_up().await;
}

#[tokio::test]
async fn a_table_above_the_servers_limit_is_dropped_unless_the_profile_forbids_that() {
    let bed = Bed::new("clickhouse");
    bed.writer().commit(&[set(1, "a", "1")]).await;
    let tables = [bed.table.clone()];
    let error = user("never_dropping").admin(None).drop_tables(&tables).await.unwrap_err();
    assert!(
        error.kind() == Kind::Fatal && error.to_string().contains("max_table_size_to_drop"),
        "{error}"
    );
    user("careful").admin(None).drop_tables(&tables).await.unwrap();
    bed.clean_up().await;
}

#[tokio::test]
async fn a_condition_on_the_key_reaches_the_table_through_every_view() {
    let bed = Bed::new("clickhouse");
    let section = "history = true\nviews.users.match = { id = 'USER#${user}' }";
    bed.configured(section).commit(&[set(1, "USER#1", "x"), set(2, "USER#2", "y")]).await;
    for view in ["current", "users", "history", "users_history"] {
        let view = bed.warehouse.syntax().table(&format!("{}_{view}", bed.table));
        let plan = owner()
            .sql(|_| {
                format!(
                    "SELECT * FROM (EXPLAIN indexes = 1 SELECT v FROM {view} WHERE id = 'USER#2')"
                )
            })
            .await;
        let is_on_key =
            |line: &String| line.contains("Condition:") && line.contains("['USER#2', 'USER#2']");
        assert!(plan.iter().any(is_on_key), "{view}: {plan:#?}");
    }
    bed.clean_up().await;
}
