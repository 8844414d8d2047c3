//! The inbox in S3, against a bucket in memory and a DuckDB file.

use std::time::Duration;

use serde_json::json;

use super::bed::{Bed, Writer, migration_lock};
use super::faults::{Fault, dying_after, inject, recorded, times_sent};
use super::records::{START, bare, id, remove, set};
use super::s3::{BUCKET, S3, account};
use crate::base::deadline::Deadline;
use crate::base::error::{Error, Kind};
use crate::base::time::{self, DAY, HOUR, MINUTE, SECOND};
use crate::change::OrderToken;
use crate::destination::Billing;
use crate::destination::sql::{Pages, Script, Transport};
use crate::jobs::inbox::{self, Backlog};
use crate::jobs::maintain::{Ledger, Maintainer, Plan, Report};
use crate::jobs::redrive::FailureBucket;

const DEFERRED: &str = "inbox = true";

fn bed(billing: Billing, group_bytes: u64) -> (Bed, S3) {
    let s3 = S3::default();
    (Bed::new("duckdb").with_s3_inbox(account(s3.clone()), billing, group_bytes), s3)
}

fn function(bed: &Bed, section: &str) -> Writer {
    bed.function_on(bed.warehouse.clone(), Some(section))
}

async fn maintain(function: &Writer) -> Report {
    let store = function.pipeline.settings.aws.bucket(BUCKET);
    let bucket = FailureBucket { store, retention: Some(30 * DAY) };
    let plan = Plan { merge_every: 15 * MINUTE, redrives: true, ..Plan::default() };
    Maintainer { pipeline: &function.pipeline, plan: &plan, bucket: Some(&bucket) }.run().await
}

/// Renames the inbox's objects as if they had been stored at this time.
fn backdate(s3: &S3, stored_at: i64) {
    for key in s3.keys("/inbox/") {
        let (folder, name) = key.rsplit_once('/').unwrap();
        let (content, _) = s3.contents().objects.remove(&key).unwrap();
        s3.put(&format!("{folder}/{stored_at:017}{}", &name[17..]), content);
    }
}

#[tokio::test]
async fn only_a_warehouse_that_bills_each_write_defers_by_default() {
    for (billing, section, is_deferred) in [
        (Billing::ByScan, "", true),
        (Billing::ByTime, "", true),
        (Billing::ByTime, "inbox = false", false),
        (Billing::ByUse, "", false),
        (Billing::Flat, "", false),
        (Billing::Flat, DEFERRED, true),
    ] {
        let (bed, s3) = bed(billing, 1 << 20);
        let counts = function(&bed, section).take(&[bare(1, "a")]).await.into_result().unwrap();
        let expected = u64::from(is_deferred);
        assert_eq!(
            (counts.deferred, counts.changed, s3.keys("").len() as u64),
            (expected, 1 - expected, expected)
        );
    }
}

#[tokio::test]
async fn an_unreadable_record_and_a_failed_put_are_partial_failures() {
    let (bed, s3) = bed(Billing::ByScan, 1 << 20);
    let function = function(&bed, "");
    let texts = [bare(1, "a").to_json(&bed.table), "{}".to_owned(), bare(2, "b").to_json("Other")];
    let failed =
        async || Vec::from_iter(function.take_texts(&texts).await.failures.iter().map(|it| it.0));
    assert_eq!(failed().await, [1]);
    assert_eq!([s3.keys(&bed.table).len(), s3.keys("/Other/").len()], [1, 1]);
    s3.contents().denied = Some("PUT");
    assert_eq!(failed().await, [0, 1, 2]);

    assert_eq!(function.drain().await.merged, 1);
    bed.assert_rows(json!([{"id": "a"}])).await;
    assert_eq!(s3.keys("").len(), 1);
}

#[tokio::test]
async fn a_locked_target_fails_no_batch_and_gets_it_at_the_next_run() {
    let (bed, s3) = bed(Billing::Flat, 1 << 20);
    let function = function(&bed, "");
    function.take(&[set(1, "a", "1")]).await.into_result().unwrap();
    let set_lock = async |lock| {
        let target = bed.target().await;
        let next = target.state.revised(|state| state.status.lock = lock);
        bed.warehouse.writes().revise(&target, next).await.unwrap();
    };
    set_lock(Some(migration_lock())).await;
    let counts = function.take(&[set(2, "a", "2"), bare(3, "b")]).await.into_result().unwrap();
    assert_eq!((counts.read, counts.deferred, counts.failed), (2, 2, 0));
    assert!(!maintain(&function).await.tables[&bed.table].is_failing);
    assert_eq!(s3.keys("/inbox/").len(), 1);

    set_lock(None).await;
    assert_eq!(maintain(&function).await.tables[&bed.table].merged, 2);
    bed.assert_rows(json!([{"id": "a", "v": "2"}, {"id": "b"}])).await;

    // An outage is still the stream's to retry.
    let down = inject(&bed.warehouse, |_| Fault::Refuse(Error::transient("injected: down")));
    let outcome = bed.function_on(down, Some("")).impatient().take(&[bare(4, "c")]).await;
    assert_eq!((outcome.failures.len(), s3.keys("/inbox/").len()), (1, 0));
}

#[tokio::test]
async fn a_schedule_merges_when_that_is_due_and_otherwise_leaves_the_warehouse_alone() {
    let (bed, s3) = bed(Billing::ByTime, 1 << 20);
    let (warehouse, scripts) = recorded(&bed.warehouse);
    let function = bed.function_on(warehouse, Some(""));
    let requests = || std::mem::take(&mut *scripts.lock().unwrap()).len();
    maintain(&function).await;
    assert_eq!(requests(), 0);
    function.take(&[bare(1, "a")]).await;
    assert_eq!(maintain(&function).await.tables[&bed.table].merged, 1);
    assert!(requests() > 0);

    function.take(&[bare(2, "b")]).await;
    maintain(&function).await;
    assert_eq!((requests(), s3.keys("/inbox/").len()), (0, 1));
    let bucket = bed.aws.bucket(BUCKET);
    let mut ledger = Ledger::read(&bucket).await.unwrap();
    ledger.drained_at = Some(time::now() - 15 * MINUTE);
    ledger.write(&bucket).await.unwrap();
    maintain(&function).await;
    assert_eq!((requests(), bed.rows().await.len()), (1, 2));
}

#[tokio::test]
async fn a_poison_record_is_set_aside_and_is_applied_once_it_can_be() {
    for billing in [Billing::Flat, Billing::ByScan] {
        let (bed, s3) = bed(billing, 1000);
        // An append takes any text, and only a statement that applies it refuses a bad value.
        let mut is_appended = false;
        let picky = inject(&bed.warehouse, move |script| {
            let is_append = script.statements[0].starts_with("INSERT");
            is_appended |= is_append && script.carries("POISON");
            let is_refused = (!is_append && script.carries("POISON"))
                || (is_appended && script.carries("newness"));
            if is_refused {
                Fault::Refuse(Error::rejected("injected: bad value"))
            } else {
                Fault::None
            }
        });
        let picky = bed.function_on(picky, Some(DEFERRED));
        picky.take(&[set(1, "a", "1"), set(2, "bad", "POISON"), set(3, "b", "3")]).await;
        picky.take(&[set(4, "c", "4"), set(5, "d", "5")]).await;
        backdate(&s3, time::now() - 2 * HOUR);
        let report = maintain(&picky).await;
        assert!(report.tables[&bed.table].is_failing && report.inbox_age >= 2 * HOUR);
        assert_eq!((bed.rows().await.len(), bed.waiting().await), (4, 0));
        let (target, catalogue) = bed.catalogued().await;
        let backlog = Backlog::of(&bed.writer().pipeline, &target, &catalogue).await.unwrap();
        assert_eq!((backlog.changes, backlog.rejected), (1, 1));

        // The alarms stay raised between merges, and the record holds up no later one.
        let report = maintain(&picky).await;
        assert!(report.tables[&bed.table].is_failing && report.inbox_age >= 2 * HOUR);
        picky.take(&[set(6, "e", "6")]).await;
        let drained = picky.drain().await;
        assert!(drained.merged == 1 && drained.error.unwrap().to_string().contains("/rejected/"));

        assert!(function(&bed, DEFERRED).drain().await.error.is_none());
        assert_eq!((bed.rows().await.len(), s3.keys("/inbox/").len()), (6, 0));
    }
}

#[tokio::test]
async fn one_tables_trouble_holds_up_no_other() {
    let (bed, s3) = bed(Billing::ByTime, 1 << 20);
    let broken = inject(&bed.warehouse, |script| match script.carries("DOOMED") {
        true => Fault::Refuse(Error::fatal("injected: no grant")),
        false => Fault::None,
    });
    let function = bed.function_on(broken, Some(""));
    function
        .take_texts(&[set(1, "a", "DOOMED").to_json("Aaa"), bare(2, "b").to_json(&bed.table)])
        .await;
    s3.put(&format!("_dynamerge/inbox/{}/waiting/0-notes.txt", bed.table), "of a person");
    s3.put(
        &format!("_dynamerge/inbox/{}/waiting/{:017}-1-9-x--y.json.zst", bed.table, time::now()),
        "not JSON",
    );
    let report = maintain(&function).await;
    assert_eq!((report.tables["Aaa"].is_failing, report.tables[&bed.table].merged), (true, 1));
    let left = ["/Aaa/waiting/", "notes.txt", "/rejected/"].map(|part| s3.keys(part).len());
    assert_eq!(left, [1, 1, 1]);
}

#[tokio::test]
async fn a_merge_that_is_killed_at_any_point_loses_nothing() {
    for billing in [Billing::Flat, Billing::ByScan] {
        for scripts in 0.. {
            let (bed, s3) = bed(billing, 400);
            let function = function(&bed, DEFERRED);
            for record in
                [set(1, "a", "1"), bare(2, "gone"), set(3, "a", "3"), remove(4, id("gone"))]
            {
                function.take(&[record]).await;
            }
            let dying = bed.function_on(dying_after(&bed.warehouse, scripts), Some(DEFERRED));
            let has_survived = dying.drain().await.error.is_none();
            assert!(function.drain().await.error.is_none());
            bed.assert_rows(json!([{"id": "a", "v": "3"}])).await;
            assert_eq!((s3.keys("").len(), bed.waiting().await), (0, 0), "after {scripts} scripts");
            if has_survived {
                break;
            }
        }
    }
}

#[tokio::test]
async fn two_merges_at_once_and_deadlines_drain_a_backlog_page_by_page() {
    let (bed, s3) = bed(Billing::Flat, 4000);
    s3.contents().page_length = Some(25);
    let function = function(&bed, DEFERRED);
    for step in 1..=200 {
        function.take(&[set(step, &(step % 7).to_string(), &step.to_string())]).await;
    }
    let mut time = Duration::from_millis(20);
    while !s3.keys("").is_empty() {
        let hurried = || Writer {
            pipeline: function.pipeline.until(Deadline::after(time)),
            table: bed.table.clone(),
        };
        let (first, second) = (hurried(), hurried());
        let (a, b) = tokio::join!(first.drain(), second.drain());
        assert!([a.error, b.error].iter().flatten().all(|error| error.kind() != Kind::Fatal));
        time = time.mul_f64(1.3);
    }
    let rows = (194..=200).map(|step| json!({"id": (step % 7).to_string(), "v": step.to_string()}));
    bed.assert_rows(rows.collect()).await;
}

#[tokio::test]
async fn objects_from_before_a_backfill_are_written_only_to_a_history() {
    for (section, is_written) in [("", false), ("history = true", true), ("deletes = 'soft'", true)]
    {
        let (bed, s3) = bed(Billing::ByScan, 1 << 20);
        let (warehouse, scripts) = recorded(&bed.warehouse);
        let function = bed.function_on(warehouse, Some(section));
        function.commit(&[set(9000, "a", "loaded")]).await;
        let target = bed.target().await;
        let floor = Some(OrderToken::first_at((START + 8000) * SECOND));
        bed.warehouse
            .writes()
            .revise(&target, target.state.revised(|state| state.floor = floor))
            .await
            .unwrap();
        function.take(&[remove(1, id("EARLY")).old(json!({}))]).await;
        backdate(&s3, (START + 2) * SECOND);
        function.take(&[set(9001, "a", "later")]).await;
        assert_eq!((function.drain().await.merged, s3.keys("").len()), (2, 0));
        assert_eq!(
            (times_sent(&scripts, "EARLY") > 0, times_sent(&scripts, "later") > 0),
            (is_written, true)
        );
    }
}

#[tokio::test]
async fn a_command_finds_the_inbox_and_deletes_only_what_is_meant_for_its_destination() {
    let (bed, s3) = bed(Billing::ByScan, 1 << 20);
    let function = function(&bed, "");
    function.commit(&[bare(1, "a")]).await;
    function.take(&[bare(2, "b")]).await;
    let (mut copy, adjust) = (bed.clone(), bed.adjust.clone());
    copy.adjust = std::sync::Arc::new(move |settings, caller| {
        adjust(settings, caller);
        settings.url = "postgres://u@restored/db".to_owned();
    });
    let drained = inbox::take_in(&copy.writer().pipeline, &bed.target().await, true).await;
    assert_eq!((drained.merged, drained.foreign, s3.keys("").len()), (1, 1, 1));
    let drained = inbox::take_in(&bed.writer().pipeline, &bed.target().await, true).await;
    assert_eq!((drained.merged, drained.foreign, s3.keys("").len()), (1, 0, 0));
}

#[tokio::test]
async fn a_redrive_takes_many_objects_to_a_write_and_does_not_list_the_inbox() {
    let (bed, s3) = bed(Billing::ByScan, 1 << 20);
    s3.contents().page_length = Some(10);
    let (warehouse, scripts) = recorded(&bed.warehouse);
    let function = bed.function_on(warehouse, Some(""));
    function.commit(&[set(1, "first", "0")]).await;
    for step in 2..62 {
        function.take(&[bare(step, "deferred")]).await;
    }
    for step in 2..7 {
        let record = set(step, &step.to_string(), "failed").to_json(&bed.table);
        s3.put(&format!("aws/lambda/mapping/{step}"), format!(r#"{{"Records":[{record}]}}"#));
    }
    s3.contents().requests.clear();
    let bucket = FailureBucket { store: bed.aws.bucket(BUCKET), retention: None };
    assert_eq!(bucket.redrive(&function.pipeline).await.unwrap().deleted, 5);
    let listings = s3.contents().requests.iter().filter(|method| *method == "LIST").count();
    assert_eq!((times_sent(&scripts, "failed"), listings, s3.keys("").len()), (1, 2, 60));
}

#[tokio::test]
async fn functions_that_share_an_inbox_take_only_their_own_objects() {
    let (bed, s3) = bed(Billing::ByScan, 1 << 20);
    let deployed = |name: &'static str, url: &'static str| {
        let (mut other, adjust) = (bed.clone(), bed.adjust.clone());
        other.adjust = std::sync::Arc::new(move |settings, caller| {
            adjust(settings, caller);
            (settings.function, settings.url) = (name.to_owned(), url.to_owned());
        });
        function(&other, "")
    };
    for heir in
        [deployed("first", "postgres://u@pooler/db"), deployed("next", "postgres://u@one/db")]
    {
        deployed("first", "postgres://u@one/db").take(&[bare(1, "a")]).await;
        assert_eq!(deployed("second", "postgres://u@two/db").drain().await.merged, 0);
        assert_eq!((heir.drain().await.merged, s3.keys("").len()), (1, 0));
    }
}

#[tokio::test(start_paused = true)]
async fn merges_that_run_out_of_time_get_smaller_and_then_call_for_a_person() {
    struct Hanging;

    #[async_trait::async_trait]
    impl Transport for Hanging {
        async fn run(&self, _: Script, _: Deadline, _: Pages) -> crate::base::error::Result<()> {
            std::future::pending().await
        }
    }

    let (bed, s3) = bed(Billing::ByScan, 16_000);
    let hanging =
        bed.function_on(bed.warehouse.through(|_| std::sync::Arc::new(Hanging)), Some(""));
    for step in 0..100 {
        hanging.take(&[bare(step + 1, "a")]).await;
    }
    let mut runs = Vec::new();
    for _ in 0..4 {
        s3.contents().requests.clear();
        let is_failing = maintain(&hanging).await.tables[&bed.table].is_failing;
        // One of the downloads is of the ledger.
        let downloads = s3.contents().requests.iter().filter(|method| *method == "GET").count() - 1;
        runs.push((downloads, is_failing));
    }
    let usual = runs[0].0;
    assert_eq!(runs, [(usual, false), (usual / 4, false), (usual / 16, true), (0, true)]);
}
