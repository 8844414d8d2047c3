//! `dynamerge backfill --from-export`

use std::sync::LazyLock;

use serde_json::{Value, json};

use crate::support::dynamodb::item;
use crate::support::export::{Export, FOLDER, checksum};
use crate::support::scripted::{Scripted, TABLE_ARN};
use crate::support::{Bucket, Record, Sandbox};

/// Returns a sandbox with the rows `a` and `stray`. No export has `stray`, so it shows whether there was a sweep.
fn with_old_rows() -> Sandbox {
    static DYNAMODB: LazyLock<Scripted> = LazyLock::new(Scripted::start);
    let sandbox = DYNAMODB.sandbox();
    sandbox.apply(&["a", "stray"].map(|id| Record::put(id, 1))).exits(0);
    sandbox
}

#[test]
fn a_full_export_sweeps_and_an_incremental_one_does_not() {
    let cases: [(fn() -> Export, _); 2] =
        [(Export::full, ["a", "b"]), (Export::incremental, ["b", "stray"])];
    for (export, ids) in cases {
        let sandbox = with_old_rows();
        export().load(&sandbox, &[]).exits(0).prints(&["read 2, changed 2"]);
        assert_eq!(sandbox.column("Items", "id"), json!(ids));

        let (sandbox, bucket) = (with_old_rows().with_aws(), Bucket::create());
        export().files().into_iter().for_each(|(key, bytes)| bucket.put(&key, bytes));
        sandbox
            .run(&["backfill", "Items", "--from-export", &bucket.url(FOLDER), "--allow-deletes"])
            .exits(0);
        assert_eq!(sandbox.column("Items", "id"), json!(ids));
    }
}

#[test]
fn a_new_target_needs_its_keys() {
    let sandbox = Sandbox::new();
    Export::full().load(&sandbox, &[]).exits(2).logs(&["declare `keys`"]);
    let sandbox = sandbox.configured("keys = ['id']");
    Export::full().load(&sandbox, &[]).exits(0);
    assert_eq!(sandbox.column("Items", "id"), json!(["a", "b"]));
}

#[test]
fn a_damaged_export_is_refused_and_sweeps_nothing() {
    let damaged = |damage: fn(&mut Export)| {
        let mut export = Export::full();
        damage(&mut export);
        export
    };
    for (export, code, words) in [
        (damaged(|export| export.listed[1]["md5Checksum"] = checksum(b"").into()), 1, "MD5"),
        (
            damaged(|export| export.listed[1]["itemCount"] = 2.into()).with("itemCount", 3),
            1,
            "holds 1 item,",
        ),
        (damaged(|export| drop(export.listed.pop())), 1, "lists 1 item;"),
        (damaged(|export| drop(export.data.pop_last())), 1, "1.json.gz"),
        (Export::full().with("outputFormat", "ION"), 1, "0.json.gz: line 1"),
        (
            Export::full().with("filterSpecification", json!({"projectionExpression": "id"})),
            2,
            "projection",
        ),
    ] {
        let sandbox = with_old_rows();
        export.load(&sandbox, &[]).exits(code).logs(&[words]);
        assert_eq!(sandbox.rows("Items").last().unwrap()["id"], "stray");
        Export::full().load(&sandbox, &[]).exits(0);
        assert_eq!(sandbox.column("Items", "note"), json!(["exported", "exported"]));
    }
}

#[test]
fn a_filtered_or_foreign_export_never_sweeps() {
    for (export, flags) in [
        (Export::full().with("filterSpecification", json!({"filterExpression": "a = b"})), &[][..]),
        (Export::full().with("tableArn", TABLE_ARN.replace("Items", "Other")), &[]),
        (Export::full().with("tableArn", TABLE_ARN.replace("1234", "9999")), &[]),
        (Export::full(), &["--no-sweep"]),
    ] {
        let sandbox = with_old_rows();
        export.load(&sandbox, flags).exits(0).prints(&["no sweep"]);
        assert_eq!(sandbox.column("Items", "id"), json!(["a", "b", "stray"]));
        sandbox.apply(&[Record::put("late", 2)]).counts(1, 0, 0);
    }
}

#[test]
fn only_an_export_from_after_a_drop_settles_the_backfill_that_is_due() {
    let sandbox = with_old_rows();
    sandbox.database().execute_batch("DROP TABLE items").unwrap();
    Export::full().load(&sandbox, &[]).exits(0).logs(&["a backfill is still due"]);
    let later = jiff::Timestamp::now() + jiff::SignedDuration::from_mins(6);
    Export::full().with("exportTime", format!("{later:.3}")).load(&sandbox, &[]).exits(0);
    assert_eq!(sandbox.run(&["status", "--json"]).json()[0]["note"], Value::Null);
}

#[test]
fn apply_names_the_command_for_an_export() {
    let sandbox = Sandbox::new();
    Export::full().write(&sandbox);
    for source in ["dump", FOLDER, &format!("{FOLDER}/data"), &format!("{FOLDER}/data/0.json.gz")] {
        sandbox.run(&["apply", source]).exits(1).logs(&["backfill TABLE --from-export"]);
    }
}

#[test]
fn a_prefix_with_an_unfinished_export_is_refused() {
    for other in ["dump/AWSDynamoDB/data/other.json.gz", "dump/AWSDynamoDB/0456-next/_started"] {
        let sandbox = with_old_rows();
        sandbox.write(other, "");
        Export::incremental().load(&sandbox, &[]).exits(2).logs(&["in turn"]);
        sandbox.run(&["backfill", "Items", "--from-export", FOLDER]).exits(0);
    }
}

#[test]
fn a_gap_between_incremental_exports_is_named_until_it_is_filled() {
    let sandbox = with_old_rows();
    let day = |day: u8| {
        let time = |day| format!("2023-12-0{day}T00:00:00.000Z");
        Export::incremental()
            .with("exportFromTime", time(day))
            .with("exportToTime", time(day + 1))
            .load(&sandbox, &[])
    };
    day(1).exits(0).logs(&["no full backfill"]);
    day(3).exits(1).logs(&["2023-12-02T00:00:00Z to 2023-12-03T00:00:00Z"]);
    day(4).exits(1);
    day(2).exits(0);
    day(5).exits(0);
}

#[test]
fn a_line_over_the_limit_is_called_that() {
    let line = json!({"Item": item("a", &"x".repeat(17 << 20))});
    let export = Export::new(&format!("{FOLDER}/data"), Export::full().summary, &[line]);
    export.load(&with_old_rows(), &[]).exits(1).logs(&["line 1 is larger than the limit of 16 MB"]);
}

#[test]
fn keys_that_repeat_in_a_full_export_are_not_the_tables() {
    let sandbox = Sandbox::new().configured("keys = ['note']");
    Export::full().load(&sandbox, &[]).exits(2).logs(&["not the table's whole key"]);
    sandbox.run(&["status"]).logs(&["no targets"]);
}

#[test]
fn the_export_of_an_earlier_table_of_the_same_name_never_sweeps() {
    let dynamodb = Scripted::start();
    dynamodb.world().described = vec![("TableId", json!("today"))];
    let sandbox = with_old_rows().with("AWS_ENDPOINT_URL", &dynamodb.url());
    Export::full()
        .with("tableId", "deleted")
        .load(&sandbox, &[])
        .exits(0)
        .logs(&["an earlier table"])
        .prints(&["no sweep"]);
    Export::full().with("tableId", "today").load(&sandbox, &[]).exits(0).prints(&["swept 1"]);
}

/// Returns an export with more than one part in each file, and late attributes that the threads race to claim.
fn large() -> Export {
    let numbered = |number: usize| json!({"id": {"S": number.to_string()}, format!("from{}", number / 7000): {"N": "1"}});
    Export::of_items(15_000, (0..45_000).map(numbered))
}

#[test]
fn the_parts_of_every_thread_are_loaded_and_counted() {
    let (postgres, session) = Sandbox::new().in_new_schema();
    let sum = "SELECT CAST(count(DISTINCT id) + count(from0) + count(from3) + count(from6) AS text) FROM items";
    for (sandbox, session) in [(Sandbox::new(), None), (postgres, Some(session))] {
        let sandbox = sandbox.configured("keys = ['id']");
        sandbox.apply(&[Record::put("44999", 1).at(1_740_000_000)]).exits(0);
        large().load(&sandbox, &[]).exits(0).prints(&["read 45000, changed 44999, stale 1,"]);
        assert_eq!(
            session.map_or_else(|| sandbox.query(sum), |session| session.sql(sum)),
            ["61999"]
        );
        large().load(&sandbox, &[]).exits(0).prints(&["read 45000, changed 0,"]);
    }
}

#[test]
fn a_bad_line_in_any_part_is_named_and_stops_the_sweep() {
    let line = |number: usize| {
        if number == 23_456 { json!({"id": {"X": "?"}}) } else { item(&number.to_string(), "") }
    };
    let sandbox = with_old_rows();
    Export::of_items(12_000, (0..40_000).map(line))
        .load(&sandbox, &[])
        .exits(1)
        .logs(&["1.json.gz: line 11457"]);
    assert_eq!(sandbox.query("SELECT id FROM items WHERE id = 'stray'").len(), 1);
}

#[test]
fn verify_reads_an_export_in_the_place_of_a_scan() {
    let dynamodb = Scripted::start();
    let sandbox = dynamodb.sandbox();
    dynamodb.world().items.extend(["a", "b"].map(|id| (id.to_owned(), item(id, "exported"))));
    Export::full().load(&sandbox, &[]).exits(0);
    let verify = || sandbox.verify("Items", &["--from-export", "dump"]);
    // An item that changed after the export is not reported as different, if its change has reached the target.
    dynamodb.world().items.insert("b".into(), item("b", "later"));
    sandbox.apply(&[Record::put("b", 1).at(1_740_000_000).text("note", "later")]).counts(1, 0, 0);
    verify().exits(0).prints(&["2 items, 2 rows: no differences", "those of 2024-01-01T00:00:00Z"]);
    sandbox.database().execute_batch("DELETE FROM items WHERE id = 'a'").unwrap();
    verify().exits(1).prints(&["1 missing"]);
    assert!(dynamodb.world().calls("Scan").is_empty());
    for (export, fault) in [
        (Export::full().with("tableArn", TABLE_ARN.replace("Items", "Other")), "another table"),
        (
            Export::full().with("filterSpecification", json!({"filterExpression": "a = b"})),
            "filtered",
        ),
        (Export::full().with("exportType", "INCREMENTAL_EXPORT"), "incremental"),
    ] {
        export.write(&sandbox);
        verify().exits(2).logs(&[fault]);
    }
}

#[test]
fn an_export_in_ion_keeps_every_digit() {
    let line = "$ion_1_0 {Item:{id:\"a\",total:12345678901234567890123456789.123456789}}";
    let sandbox = with_old_rows();
    let export = Export::new(&format!("{FOLDER}/data"), Export::full().summary, &[line]);
    export.with("outputFormat", "ION").load(&sandbox, &[]).exits(0).prints(&["swept 1"]);
    assert_eq!(
        sandbox.query("SELECT CAST(total AS text) FROM items"),
        ["12345678901234567890123456789.123456789"]
    );
}

#[test]
fn a_full_export_and_the_incremental_ones_after_it_load_in_order() {
    let sandbox = with_old_rows();
    let time = |day: u8| format!("2024-01-0{day}T00:00:00.000Z");
    let write_day = |day: u8, image: &str| {
        let micros = (1_704_067_200 + 86_400 * i64::from(day) - 60) * 1_000_000;
        let line = json!({"Metadata": {"WriteTimestampMicros": {"N": micros.to_string()}}, "Keys": {"id": {"S": "a"}}, image: item("a", &time(day))});
        let summary = json!({"exportType": "INCREMENTAL_EXPORT", "exportFromTime": time(day), "exportToTime": time(day + 1)});
        // The folders' names sort in the opposite order to the exports' times.
        let folder = format!("dump/AWSDynamoDB/00{}", 9 - day);
        let files = Export::new(&format!("{folder}/data"), summary, &[line]).files_in(&folder);
        files.into_iter().for_each(|(name, bytes)| sandbox.write(&name, bytes));
    };
    write_day(1, "OldImage");
    write_day(3, "NewImage");
    let run = Export::full().load(&sandbox, &[]);
    run.exits(1)
        .prints(&["read 4, changed 4", "swept 1"])
        .logs(&["2024-01-02T00:00:00Z to 2024-01-03T00:00:00Z"]);
    write_day(2, "NewImage");
    Export::full().load(&sandbox, &[]).exits(0);
    assert_eq!(sandbox.column("Items", "note"), json!([time(3), "exported"]));
    Export::full()
        .with("tableArn", TABLE_ARN.replace("Items", "Other"))
        .load(&sandbox, &[])
        .exits(2)
        .logs(&["different tables"]);
}

#[test]
fn dynamodb_is_asked_about_a_folder_and_without_an_answer_no_row_goes() {
    let dynamodb = Scripted::start();
    let sandbox = with_old_rows().with("AWS_ENDPOINT_URL", &dynamodb.url());
    dynamodb.world().export_filter = json!({"ProjectionExpression": "id"});
    Export::full().load(&sandbox, &[]).exits(2).logs(&["projection"]);
    dynamodb.world().export_filter = json!({"FilterExpression": "a = b"});
    Export::full().load(&sandbox, &[]).exits(0).prints(&["no sweep"]);

    let sandbox = sandbox.with("AWS_ENDPOINT_URL", crate::support::refusing_endpoint());
    Export::full().load(&sandbox, &[]).exits(1).logs(&["may be filtered", "--allow-deletes"]);
    assert_eq!(sandbox.column("Items", "id"), json!(["a", "b", "stray"]));
    Export::full().load(&sandbox, &["--allow-deletes"]).exits(0).prints(&["swept 1"]);
}
