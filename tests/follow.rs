//! `dynamerge follow`

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use serde_json::json;

use crate::support::dynamodb::{LOCAL, MOTO, Table, item};
use crate::support::running::Running;
use crate::support::scripted::{HOUR, Scripted};
use crate::support::{Record, Run, Sandbox, wait_for};

fn catch_up(sandbox: &Sandbox, table: &str) -> Run {
    let run = sandbox.run(&["follow", table, "--once"]);
    run.exits(0);
    run
}

#[test]
fn the_first_run_backfills_and_the_next_goes_on_from_its_positions() {
    for emulator in [MOTO, LOCAL] {
        let table = Table::create(emulator);
        let sandbox = table.sandbox();
        table.put(item("a", "first"));
        table.put(item("b", "first"));
        catch_up(&sandbox, &table.name).logs(&["backfilling"]);
        table.put(item("a", "second"));
        table.delete("b");
        table.put(item("c", "new"));
        let again = catch_up(&sandbox, &table.name);
        assert_eq!(again.prints(&["read 3, changed 3"]).stderr, "");
        assert_eq!(sandbox.column(&table.name, "note"), json!(["second", "new"]));
    }
}

#[test]
fn other_commands_work_beside_a_follower_and_ctrl_c_stops_it() {
    let table = Table::create(LOCAL);
    let sandbox = table.sandbox();
    let mut follower = Running::start(&sandbox, &["follow", &table.name]);
    follower.wait_for_log("up to date");
    table.put(item("a", "live"));
    wait_for("the row", || (sandbox.column(&table.name, "note") == json!(["live"])).then_some(()));
    follower.interrupt().exits(0).logs(&["stopping"]);
    assert_eq!(catch_up(&sandbox, &table.name).stderr, "");
}

fn converges_despite_kills(table: &Table, sandbox: &Sandbox) {
    let change = || {
        let id = fastrand::u8(..40).to_string();
        let mut item = item(&id, &fastrand::u32(..).to_string());
        item[format!("extra{}", fastrand::u8(..12))] = json!({"N": "1"});
        if fastrand::u8(..4) == 0 { table.delete(&id) } else { table.put(item) }
    };
    (0..30).for_each(|_| change());
    let is_over = AtomicBool::new(false);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            for _ in (0..2000).take_while(|_| !is_over.load(Ordering::Relaxed)) {
                change();
                std::thread::sleep(Duration::from_millis(20));
            }
        });
        for _ in 0..5 {
            let _killed = ["follow", "backfill"]
                .map(|command| Running::start(sandbox, &[command, &table.name]));
            std::thread::sleep(Duration::from_millis(fastrand::u64(100..1500)));
        }
        let backfill = Running::start(sandbox, &["backfill", &table.name]);
        catch_up(sandbox, &table.name);
        backfill.finish().exits(0);
        is_over.store(true, Ordering::Relaxed);
    });
    catch_up(sandbox, &table.name);
    sandbox.assert_verified(&table.name);
}

#[test]
fn a_backfill_a_follower_and_a_writer_converge_on_duckdb() {
    let table = Table::create(MOTO);
    converges_despite_kills(&table, &table.sandbox());
}

#[test]
fn a_backfill_a_follower_and_a_writer_converge_on_clickhouse() {
    let table = Table::create(LOCAL);
    converges_despite_kills(&table, &table.sandbox().with_clickhouse());
}

#[test]
fn splits_empty_pages_expired_iterators_and_throttling_lose_nothing() {
    let dynamodb = Scripted::start();
    let sandbox = dynamodb.sandbox();
    catch_up(&sandbox, "Items");
    {
        let mut world = dynamodb.world();
        for generation in ["parent", "child", "grandchild"] {
            (0..9).for_each(|id| world.put(&id.to_string(), generation));
            world.put(generation, "only here");
            world.split();
        }
        world.delete("3");
        world.shards.iter_mut().for_each(|shard| shard.empty_pages = 15);
        world.failures = [
            ("GetRecords", "ExpiredIteratorException"),
            ("GetRecords", "LimitExceededException"),
            ("DescribeStream", "ThrottlingException"),
        ]
        .repeat(3);
        world.requests.clear();
    }
    catch_up(&sandbox, "Items").prints(&["read 31,"]);
    sandbox.assert_verified("Items");
    let reads = dynamodb.world().calls("GetRecords");
    let shard_of = |read: &serde_json::Value| {
        read["ShardIterator"].as_str().unwrap().split('"').nth(1).unwrap().to_owned()
    };
    let shards: Vec<_> = reads.iter().map(shard_of).collect();
    for (position, shard) in shards.iter().enumerate() {
        let parent = &shard[..shard.len() - 1];
        assert!(
            !shards[position..].iter().any(|later| later == parent),
            "{shard} came before its parent's end"
        );
    }
}

#[test]
fn a_running_follower_crosses_a_split_and_a_new_stream() {
    let dynamodb = Scripted::start();
    let sandbox = dynamodb.sandbox();
    let shows = |note: &str| {
        wait_for(note, || (sandbox.column("Items", "note") == json!([note])).then_some(()))
    };
    let mut follower = Running::start(&sandbox, &["follow", "Items"]);
    follower.wait_for_log("up to date");
    dynamodb.world().split();
    dynamodb.world().put("a", "in a child");
    shows("in a child");
    {
        let mut world = dynamodb.world();
        world.items.insert("a".into(), item("a", "between the streams"));
        world.clock += HOUR;
        world.enable_stream();
    }
    follower.wait_for_log("backfilling again");
    shows("between the streams");
    follower.interrupt().exits(0);
}

#[test]
fn a_trimmed_position_or_a_replaced_stream_brings_a_backfill() {
    let dynamodb = Scripted::start();
    let sandbox = dynamodb.sandbox();
    dynamodb.world().put("a", "read");
    catch_up(&sandbox, "Items");
    dynamodb.world().put("a", "trimmed");
    dynamodb.world().trim();
    dynamodb.world().clock += HOUR;
    catch_up(&sandbox, "Items").logs(&["trimmed", "backfilling again"]);
    assert_eq!(sandbox.column("Items", "note"), json!(["trimmed"]));

    dynamodb.world().put("a", "in the old stream");
    dynamodb.world().enable_stream();
    dynamodb.world().clock += HOUR;
    catch_up(&sandbox, "Items").logs(&["the stream was replaced", "backfilling again"]);
    assert_eq!(sandbox.column("Items", "note"), json!(["in the old stream"]));
}

#[test]
fn a_gap_of_over_a_day_is_healed_and_a_redrive_leaves_no_ghost() {
    let dynamodb = Scripted::start();
    let sandbox = dynamodb.sandbox();
    dynamodb.world().clock = -30 * HOUR;
    dynamodb
        .world()
        .items
        .extend(["changed", "deleted"].map(|id| (id.to_owned(), item(id, "old"))));
    catch_up(&sandbox, "Items");
    let then = dynamodb.world().now().as_second();
    {
        let mut world = dynamodb.world();
        world.put("changed", "new");
        world.put("ghost", "brief");
        ["deleted", "ghost"].into_iter().for_each(|id| world.delete(id));
        world.trim();
        world.clock = 0;
    }
    catch_up(&sandbox, "Items").logs(&["a day or more ago"]);
    sandbox.apply(&["ghost", "deleted"].map(|id| Record::put(id, 2).at(then))).counts(0, 2, 0);
    assert_eq!(sandbox.column("Items", "note"), json!(["new"]));
}

#[test]
fn a_stream_without_new_images_is_refused() {
    let dynamodb = Scripted::start();
    dynamodb.world().stream.as_mut().unwrap().1 = "KEYS_ONLY";
    dynamodb
        .sandbox()
        .run(&["follow", "Items"])
        .exits(1)
        .logs(&["KEYS_ONLY", "NEW_AND_OLD_IMAGES"]);
}

#[test]
fn catching_up_once_is_not_done_if_it_is_interrupted() {
    let dynamodb = Scripted::start();
    let sandbox = dynamodb.sandbox();
    dynamodb.world().failures = vec![("Scan", "ThrottlingException"); 10_000];
    let mut follower = Running::start(&sandbox, &["follow", "Items", "--once"]);
    follower.wait_for_log("backfilling");
    follower.interrupt().exits(1).logs(&["stopping"]);
}

#[test]
fn an_idle_follower_refills_a_dropped_table() {
    let dynamodb = Scripted::start();
    let sandbox = dynamodb.sandbox();
    dynamodb.world().items.insert("a".into(), item("a", "scanned"));
    let mut follower = Running::start(&sandbox, &["follow", "Items"]);
    follower.wait_for_log("up to date");
    let database =
        wait_for("the file", || duckdb::Connection::open(sandbox.path(Sandbox::DATABASE)).ok());
    database.execute_batch("DROP TABLE items").unwrap();
    drop(database);
    dynamodb.world().clock += HOUR;
    follower.wait_for_log("backfilling again");
    wait_for("the row", || (sandbox.column("Items", "note") == json!(["scanned"])).then_some(()));
}

#[test]
fn the_expiry_of_records_that_a_backfill_covers_brings_no_second_one() {
    for failure in [
        ("GetRecords", "TrimmedDataAccessException"),
        // The closed parent shard has expired. Its open children must be requested again.
        ("GetShardIterator", "ResourceNotFoundException"),
    ] {
        let dynamodb = Scripted::start();
        let sandbox = dynamodb.sandbox();
        dynamodb.world().split();
        dynamodb.world().put("a", "streamed");
        dynamodb.world().failures = vec![failure; 3];
        let run = catch_up(&sandbox, "Items");
        assert!(!run.prints(&["read 2,"]).stderr.contains("backfilling again"), "{run:?}");
    }
}

#[test]
fn a_backfill_that_outlasts_the_stream_is_not_taken_for_catching_up() {
    let dynamodb = Scripted::start();
    dynamodb.world().tick = 24 * HOUR;
    dynamodb.sandbox().run(&["follow", "Items", "--once"]).exits(1).logs(&["deploy the function"]);
}

#[test]
fn kept_rows_on_a_stream_without_old_images_are_refused_at_the_start() {
    let dynamodb = Scripted::start();
    dynamodb.world().stream.as_mut().unwrap().1 = "NEW_IMAGE";
    let sandbox = dynamodb.sandbox().configured("deletes = 'soft'");
    sandbox.run(&["follow", "Items", "--once"]).exits(2).logs(&["NEW_AND_OLD_IMAGES"]);
    assert!(dynamodb.world().calls("Scan").is_empty());
}

#[test]
fn shards_are_listed_when_one_ends_and_not_on_every_round() {
    let dynamodb = Scripted::start();
    let sandbox = dynamodb.sandbox();
    let mut follower = Running::start(&sandbox, &["follow", "Items"]);
    follower.wait_for_log("up to date");
    let count = |operation| dynamodb.world().calls(operation).len();
    let (rounds, lists) = (count("GetRecords"), count("DescribeStream"));
    wait_for("four rounds", || (count("GetRecords") >= rounds + 4).then_some(()));
    assert!(count("DescribeStream") < lists + 3);
    dynamodb.world().split();
    dynamodb.world().put("a", "in a child");
    wait_for("the row", || (sandbox.column("Items", "id") == json!(["a"])).then_some(()));
}
