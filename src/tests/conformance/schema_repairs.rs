//! Targets that are damaged, half created or someone else's, and the number of requests that a batch takes.

use serde_json::json;

use crate::target::names;
use crate::tests::bed::Bed;
use crate::tests::faults::{Fault, dying_after, inject, recorded, rejecting, times_sent};
use crate::tests::records::{bare, id, n, put, remove, s, set};

pub async fn a_dropped_table_comes_back(bed: &Bed) {
    let writer = bed.writer();
    writer.commit(&[set(1, "lost", "1"), remove(3, id("deleted"))]).await;
    bed.warehouse.admin(None).drop_tables(std::slice::from_ref(&bed.table)).await.unwrap();
    writer.commit(&[set(2, "deleted", "ghost"), set(4, "new", "4")]).await;
    bed.assert_rows(json!([{"id": "new", "v": "4"}])).await;
    assert!(bed.is_backfill_due().await);
}

pub async fn a_dropped_column_comes_back(bed: &Bed) {
    let writer = bed.writer();
    writer.commit(&[put(1, id("old"), json!({"v": s("1"), "w": s("1")}))]).await;
    assert!(!bed.is_backfill_due().await);
    bed.drop_column("v").await;
    writer.commit(&[set(2, "new", "2")]).await;
    bed.assert_rows(json!([{"id": "old", "w": "1"}, {"id": "new", "v": "2"}])).await;
    assert!(bed.is_backfill_due().await);
}

pub async fn a_lagging_catalogue_is_not_taken_for_damage(bed: &Bed) {
    bed.writer().commit(&[set(1, "old", "1")]).await;
    let mut lags = true;
    let lagging = inject(&bed.warehouse, move |script| {
        if script.carries("SELECT TABLE_NAME, COLUMN_NAME") && std::mem::take(&mut lags) {
            script.statements[0] += " AND COLUMN_NAME NOT IN ('v', 'V')";
        }
        Fault::None
    });
    let counts = bed.writer_on(lagging, None).commit(&[bare(2, "new")]).await;
    assert!(counts.retries > 0 && !bed.is_backfill_due().await);
}

/// The recreated target uses the same column name for another attribute.
pub async fn a_recreated_target_is_noticed(bed: &Bed) {
    let warm = bed.writer();
    warm.commit(&[put(1, id("a"), json!({"a!b": s("bang")}))]).await;
    bed.clean_up().await;
    bed.writer().commit(&[put(2, id("b"), json!({"a%b": s("percent")}))]).await;
    warm.commit(&[put(3, id("a"), json!({"a!b": s("bang")}))]).await;
    let moved = format!("a_b_{}", crate::base::hash::short("a!b", 8));
    bed.assert_rows(json!([{"id": "a", moved: "bang"}, {"id": "b", "a_b": "percent"}])).await;
}

pub async fn a_crash_while_evolving_heals(bed: &Bed) {
    let batches = [[set(1, "a", "1")], [put(2, id("b"), json!({"w": s("2")}))]];
    for scripts in (0..).step_by(if bed.is_in_process { 1 } else { 3 }) {
        let dying = bed.writer_on(dying_after(&bed.warehouse, scripts), None);
        let survived = dying.apply(&batches[0]).await.failures.is_empty()
            && dying.apply(&batches[1]).await.failures.is_empty();
        let expected = json!([{"id": "a", "v": "1"}, {"id": "b", "w": "2"}]);
        bed.check(&[&batches[0], &batches[1]], expected).await;
        assert!(!bed.is_backfill_due().await, "after {scripts} scripts");
        if survived {
            return;
        }
        bed.clean_up().await;
    }
}

pub async fn what_is_not_ours_is_refused(bed: &Bed) {
    let record = [bare(1, "k")];
    bed.writer().commit(&record).await;
    let duplicate = bed.for_table(&bed.table.to_uppercase());
    assert!(duplicate.writer().refusal(&record).await.contains("--adopt"));
    let refusal = bed.writer().refusal(&[put(2, json!({"id": n(1)}), json!({}))]).await;
    assert!(refusal.contains("is keyed by \"id\" (S)"));

    let target = bed.target().await;
    bed.warehouse.admin(None).drop_tables(&[target.table(names::STATE)]).await.unwrap();
    assert!(bed.writer().refusal(&record).await.contains("dynamerge did not make it"));
    assert!(bed.warehouse.schema().load(&bed.table).await.unwrap().is_none());
    bed.drop_target(&target).await;
}

pub async fn a_steady_batch_costs_no_ddl(bed: &Bed) {
    let (warehouse, scripts) = recorded(&bed.warehouse);
    let writer = bed.function_on(warehouse, None);
    writer.commit(&[set(1, "a", "1")]).await;
    scripts.lock().unwrap().clear();
    writer.commit(&[set(2, "a", "2"), remove(3, id("b"))]).await;
    let scripts = scripts.lock().unwrap().clone();
    assert_eq!(scripts.len(), if bed.name == "clickhouse" { 3 } else { 1 });
    let statements = scripts.iter().flat_map(|script| &script.statements);
    let sql: String = statements.map(|sql| sql.to_uppercase()).collect();
    for words in ["INFORMATION_SCHEMA", "ALTER TABLE", "CREATE TABLE"] {
        assert!(!sql.contains(words), "{sql}");
    }
}

pub async fn a_rejected_record_is_found_by_halving(bed: &Bed) {
    let picky = rejecting(&bed.warehouse, "poison");
    let text = |step| if step == 3 { "poison" } else { "fine" };
    let records: Vec<_> = (0..6).map(|step| set(step, &step.to_string(), text(step))).collect();
    let outcome = bed.writer_on(picky, None).apply(&records).await;
    assert_eq!(outcome.failures.iter().map(|(position, _)| *position).collect::<Vec<_>>(), [3]);
    let rows = ["0", "1", "2", "4", "5"].map(|key| json!({"id": key, "v": "fine"}));
    bed.assert_rows(rows.into()).await;
}

pub async fn halving_is_bounded(bed: &Bed) {
    let picky = rejecting(&bed.warehouse, "poison");
    let (picky, scripts) = recorded(&picky);
    let text = |step| if step < 200 { "poison" } else { "fine" };
    let records: Vec<_> = (0..400).map(|step| set(step, &step.to_string(), text(step))).collect();
    assert_eq!(bed.writer_on(picky, None).apply(&records).await.failures.len(), 200);
    assert!(times_sent(&scripts, "poison") < 45);
    assert_eq!(bed.totals().await.rows, 200);
}

pub async fn a_newer_stream_makes_a_backfill_due(bed: &Bed) {
    let (writer, record) = (bed.writer(), |step, label| [bare(step, "k").on_stream(label)]);
    for (step, label, is_due) in [
        (1, "2023-06-01T00:00:00.000", false),
        (2, "2023-01-01T00:00:00.000", false),
        (3, "2023-11-01T00:00:00.000", true),
    ] {
        let outcome = writer.apply(&record(step, label)).await;
        assert_eq!(outcome.tables[0].is_backfill_due, Some(is_due));
        assert_eq!(bed.is_backfill_due().await, is_due);
    }
}
