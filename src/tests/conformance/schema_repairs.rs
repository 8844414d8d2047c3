//! Targets that are damaged, half created or someone else's, and the number of requests that a batch takes.

use serde_json::json;

use crate::base::error::Error;
use crate::destination::Destination;
use crate::target::names;
use crate::tests::bed::Bed;
use crate::tests::faults::{Fault, dying_after, inject, recorded};
use crate::tests::records::{id, n, put, remove, s};

pub async fn a_dropped_table_comes_back(bed: &Bed) {
    let writer = bed.writer();
    writer.commit(&[put(1, id("lost"), json!({"v": s("1")})), remove(3, id("deleted"))]).await;
    bed.warehouse.admin(None).drop_tables(std::slice::from_ref(&bed.table)).await.unwrap();
    writer
        .commit(&[
            put(2, id("deleted"), json!({"v": s("ghost")})),
            put(4, id("new"), json!({"v": s("4")})),
        ])
        .await;
    bed.assert_rows(json!([{"id": "new", "v": "4"}])).await;
    assert!(bed.target().await.state.status.is_backfill_due());
}

pub async fn a_dropped_column_comes_back(bed: &Bed) {
    let writer = bed.writer();
    writer.commit(&[put(1, id("old"), json!({"v": s("1"), "w": s("1")}))]).await;
    assert!(!bed.target().await.state.status.is_backfill_due());
    bed.warehouse
        .sql(|syntax| {
            format!("ALTER TABLE {} DROP COLUMN {}", syntax.table(&bed.table), syntax.quote("v"))
        })
        .await;
    writer.commit(&[put(2, id("new"), json!({"v": s("2")}))]).await;
    bed.assert_rows(json!([{"id": "old", "w": "1"}, {"id": "new", "v": "2"}])).await;
    assert!(bed.target().await.state.status.is_backfill_due());
}

pub async fn a_lagging_catalogue_is_not_taken_for_damage(bed: &Bed) {
    bed.writer().commit(&[put(1, id("old"), json!({"v": s("1")}))]).await;
    let mut lags = true;
    let lagging = inject(&bed.warehouse, move |script| {
        if script.carries("SELECT TABLE_NAME, COLUMN_NAME") && std::mem::take(&mut lags) {
            script.statements[0] += " AND COLUMN_NAME NOT IN ('v', 'V')";
        }
        Fault::None
    });
    let counts = bed.writer_on(lagging, None).commit(&[put(2, id("new"), json!({}))]).await;
    assert!(counts.retries > 0 && !bed.target().await.state.status.is_backfill_due());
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
    let batches =
        [[put(1, id("a"), json!({"v": s("1")}))], [put(2, id("b"), json!({"w": s("2")}))]];
    for scripts in (0..).step_by(if bed.is_in_process { 1 } else { 3 }) {
        let dying = bed.writer_on(dying_after(&bed.warehouse, scripts), None);
        let survived = dying.apply(&batches[0]).await.failures.is_empty()
            && dying.apply(&batches[1]).await.failures.is_empty();
        bed.check(
            &[&batches[0], &batches[1]],
            json!([{"id": "a", "v": "1"}, {"id": "b", "w": "2"}]),
        )
        .await;
        assert!(!bed.target().await.state.status.is_backfill_due(), "after {scripts} scripts");
        if survived {
            return;
        }
        bed.clean_up().await;
    }
}

pub async fn what_is_not_ours_is_refused(bed: &Bed) {
    let record = [put(1, id("k"), json!({}))];
    bed.writer().commit(&record).await;
    let duplicate = bed.for_table(&bed.table.to_uppercase());
    assert!(duplicate.writer().refusal(&record).await.contains("--adopt"));
    assert!(
        bed.writer()
            .refusal(&[put(2, json!({"id": n(1)}), json!({}))])
            .await
            .contains("is keyed by \"id\" (S)")
    );

    let target = bed.target().await;
    bed.warehouse.admin(None).drop_tables(&[target.table(names::STATE)]).await.unwrap();
    assert!(bed.writer().refusal(&record).await.contains("dynamerge did not make it"));
    assert!(bed.warehouse.schema().load(&bed.table).await.unwrap().is_none());
    bed.drop_target(&target).await;
}

pub async fn a_steady_batch_costs_no_ddl(bed: &Bed) {
    let (warehouse, scripts) = recorded(&bed.warehouse);
    let writer = bed.function_on(warehouse, None);
    writer.commit(&[put(1, id("a"), json!({"v": s("1")}))]).await;
    scripts.lock().unwrap().clear();
    writer.commit(&[put(2, id("a"), json!({"v": s("2")})), remove(3, id("b"))]).await;
    let scripts = scripts.lock().unwrap().clone();
    assert_eq!(scripts.len(), if bed.name == "clickhouse" { 3 } else { 1 });
    let sql = scripts
        .iter()
        .flat_map(|script| &script.statements)
        .map(|sql| sql.to_uppercase())
        .collect::<String>();
    assert!(
        ["INFORMATION_SCHEMA", "ALTER TABLE", "CREATE TABLE"]
            .iter()
            .all(|words| !sql.contains(words)),
        "{sql}"
    );
}

pub async fn a_rejected_record_is_found_by_halving(bed: &Bed) {
    let picky = inject(&bed.warehouse, |script| match script.carries("poison") {
        true => Fault::Refuse(Error::rejected("injected: bad value")),
        false => Fault::None,
    });
    let text = |step| if step == 3 { "poison" } else { "fine" };
    let records: Vec<_> =
        (0..6).map(|step| put(step, id(&step.to_string()), json!({"v": s(text(step))}))).collect();
    let outcome = bed.writer_on(picky, None).apply(&records).await;
    assert_eq!(outcome.failures.iter().map(|(position, _)| *position).collect::<Vec<_>>(), [3]);
    bed.assert_rows(
        ["0", "1", "2", "4", "5"].iter().map(|key| json!({"id": key, "v": "fine"})).collect(),
    )
    .await;
}

pub async fn halving_is_bounded(bed: &Bed) {
    let picky = inject(&bed.warehouse, |script| match script.carries("poison") {
        true => Fault::Refuse(Error::rejected("injected: bad value")),
        false => Fault::None,
    });
    let (picky, scripts) = recorded(&picky);
    let text = |step| if step < 200 { "poison" } else { "fine" };
    let records: Vec<_> = (0..400)
        .map(|step| put(step, id(&step.to_string()), json!({"v": s(text(step))})))
        .collect();
    assert_eq!(bed.writer_on(picky, None).apply(&records).await.failures.len(), 200);
    assert!(scripts.lock().unwrap().iter().filter(|script| script.carries("poison")).count() < 45);
    assert_eq!(bed.totals().await.rows, 200);
}

pub async fn a_newer_stream_makes_a_backfill_due(bed: &Bed) {
    let (writer, record) =
        (bed.writer(), |step, label| [put(step, id("k"), json!({})).on_stream(label)]);
    for (step, label, is_due) in [
        (1, "2023-06-01T00:00:00.000", false),
        (2, "2023-01-01T00:00:00.000", false),
        (3, "2023-11-01T00:00:00.000", true),
    ] {
        assert_eq!(
            writer.apply(&record(step, label)).await.tables[0].is_backfill_due,
            Some(is_due)
        );
        assert_eq!(bed.target().await.state.status.is_backfill_due(), is_due);
    }
}
