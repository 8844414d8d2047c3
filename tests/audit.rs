//! The audit, as `follow --once` runs it, against a DynamoDB whose clock the tests move.

use serde_json::{Value, json};

use crate::support::dynamodb::item;
use crate::support::scripted::{HOUR, Scripted};
use crate::support::{Run, Sandbox};

struct Followed {
    dynamodb: Scripted,
    sandbox: Sandbox,
}

impl Followed {
    /// Loads the items `a` to `d`. With `audit_every = "8h"`, a step is due every hour, and so is a second look.
    fn loaded(settings: &str) -> Self {
        Self::loaded_into(|sandbox| sandbox, settings)
    }

    fn loaded_into(choose: impl FnOnce(Sandbox) -> Sandbox, settings: &str) -> Self {
        let dynamodb = Scripted::start();
        dynamodb
            .world()
            .items
            .extend(["a", "b", "c", "d"].map(|id| (id.to_owned(), item(id, "hunter2"))));
        let sandbox =
            choose(dynamodb.sandbox()).configured(&format!("audit_every = '8h'\n{settings}"));
        let followed = Self { dynamodb, sandbox };
        followed.after(0);
        followed
    }

    /// Lets this many hours pass, and runs `follow --once`.
    fn after(&self, hours: i64) -> Run {
        self.dynamodb.world().clock += hours * HOUR;
        let run = self.sandbox.run(&["follow", "Items", "--once"]);
        assert!(!run.exits(0).stderr.contains("hunter2"));
        run
    }

    /// Returns what eight hourly runs log.
    fn after_audit_every(&self) -> String {
        (0..8).map(|_| self.after(1).stderr).collect()
    }

    fn sql(&self, sql: &str) {
        self.sandbox.database().execute_batch(sql).unwrap();
    }

    fn status(&self) -> Value {
        self.sandbox.run(&["status", "--json"]).exits(0).json().remove(0)
    }

    fn scans(&self) -> usize {
        self.dynamodb.world().calls("Scan").len()
    }
}

#[test]
fn a_missing_an_extra_and_an_altered_row_are_repaired_within_audit_every() {
    let followed = Followed::loaded("history = true");
    followed
        .dynamodb
        .world()
        .items
        .extend((0..20).map(|id| (id.to_string(), item(&id.to_string(), "x"))));
    followed.sandbox.run(&["backfill", "Items"]).exits(0);
    assert_eq!(followed.status()["audited_at"], Value::Null);
    // The damage comes just after a pass has found every row right, which is the worst time.
    assert_eq!(followed.after(2).stderr, "");
    let audited_at = followed.status()["audited_at"].take();
    assert!(audited_at.is_string());
    followed
        .sql("DELETE FROM items WHERE id = 'a'; UPDATE items SET note = 'altered' WHERE id = 'b'");
    followed.dynamodb.world().items.remove("c");

    let log = followed.after_audit_every();
    assert!(log.contains("1 missing, 1 extra, 1 different") && !log.contains("backfill"), "{log}");
    followed.sandbox.assert_verified("Items");
    assert_ne!(followed.status()["audited_at"], audited_at);
}

#[test]
fn changes_that_no_stream_brought_are_repaired_in_iceberg() {
    let lake = |sandbox: Sandbox| sandbox.with("DYNAMERGE_DESTINATION", "iceberg:lake");
    let followed = Followed::loaded_into(lake, "history = true");
    let changed = ["b", "e"].map(|id| (id.to_owned(), item(id, "unseen")));
    followed.dynamodb.world().items.extend(changed);
    followed.dynamodb.world().items.remove("c");
    let log = followed.after_audit_every();
    assert!(log.contains("1 missing, 1 extra, 1 different") && !log.contains("backfill"), "{log}");
    followed.sandbox.assert_verified("Items");
    assert!(followed.status()["audited_at"].is_string());
}

#[test]
fn a_write_in_flight_is_not_taken_for_a_fault() {
    let followed = Followed::loaded("");
    let mut world = followed.dynamodb.world();
    world
        .items
        .extend([("a".into(), item("a", "in flight")), ("new".into(), item("new", "in flight"))]);
    let old = world.items.remove("b").unwrap();
    drop(world);
    assert_eq!(followed.after(2).stderr, "");
    assert!(
        !followed.dynamodb.world().calls("BatchGetItem").is_empty(),
        "the audit saw no difference"
    );
    assert_eq!(followed.sandbox.column("Items", "id"), json!(["a", "b", "c", "d"]));

    let mut world = followed.dynamodb.world();
    ["a", "new"].into_iter().for_each(|id| world.put(id, "in flight"));
    world.items.insert("b".into(), old);
    world.delete("b");
    drop(world);
    assert_eq!(followed.after_audit_every(), "");
    assert!(followed.status()["audited_at"].is_string());
}

#[test]
fn a_truncated_table_is_loaded_again_and_real_deletes_are_not_taken_for_that() {
    let followed = Followed::loaded("");
    ["a", "b"].into_iter().for_each(|id| followed.dynamodb.world().delete(id));
    assert_eq!(followed.after(1).stderr, "");
    // Deletes of the last day might explain a loss, so those have to age first.
    (0..2).for_each(|_| assert_eq!(followed.after(13).stderr, ""));
    followed.sql("TRUNCATE items");
    followed.after(1).logs(&["has lost 2 of its 2 rows"]);
    followed.after(0).logs(&["backfilling"]);
    assert_eq!(followed.sandbox.column("Items", "id"), json!(["c", "d"]));
}

#[test]
fn a_table_that_is_emptied_before_the_audit_has_counted_it_is_loaded_again() {
    let dynamodb = Scripted::start();
    dynamodb.world().items.insert("a".into(), item("a", "hunter2"));
    dynamodb.world().described.push(("ItemCount", json!(1)));
    let followed =
        Followed { sandbox: dynamodb.sandbox().configured("audit_every = '8h'"), dynamodb };
    followed.sandbox.run(&["backfill", "Items"]).exits(0);
    followed.sql("TRUNCATE items");
    assert!(followed.after_audit_every().contains("has lost 1 of its 1 row,"));
    assert_eq!(followed.sandbox.column("Items", "id"), json!(["a"]));
}

#[test]
fn hashed_keys_are_audited_and_stay_out_of_the_warehouse() {
    let dynamodb = Scripted::start();
    let ids = ["ann@example.org", "bob@example.org", "eve@example.org"];
    dynamodb.world().items.extend(ids.map(|id| (id.to_owned(), item(id, &id[..1]))));
    let sandbox = dynamodb.sandbox().configured("audit_every = '8h'\nhash = ['id']");
    let followed = Followed {
        sandbox: sandbox.with("DYNAMERGE_HASH_KEY", "a key that only tests use"),
        dynamodb,
    };
    followed.after(0);
    followed.sql("UPDATE items SET note = 'altered' WHERE note = 'a'");
    followed.dynamodb.world().items.remove(ids[1]);
    followed.after(2);
    for table in ["_skippr_progress_items", "_skippr_audited_items"] {
        let stored =
            followed.sandbox.query(&format!("SELECT t::VARCHAR FROM {table} AS t")).concat();
        assert!(!stored.is_empty() && !stored.contains("example"), "{stored}");
    }
    let log = followed.after_audit_every();
    assert!(log.contains("0 missing, 1 extra, 1 different") && !log.contains("example"), "{log}");
    followed.sandbox.assert_verified("Items");
}

#[test]
fn a_key_that_where_leaves_out_is_not_stored_by_the_audit() {
    let followed = Followed::loaded("where = { id = { not = 'd' } }");
    assert_eq!(followed.after_audit_every(), "");
    assert_eq!(
        followed.sandbox.query("SELECT id FROM _skippr_audited_items ORDER BY id"),
        ["a", "b", "c"]
    );
}

#[test]
fn damage_to_more_rows_than_can_be_noted_ends_in_a_right_table() {
    let followed = Followed::loaded("");
    followed
        .dynamodb
        .world()
        .items
        .extend((0..900).map(|id| (id.to_string(), item(&id.to_string(), "x"))));
    followed.sandbox.run(&["backfill", "Items"]).exits(0);
    (0..3).for_each(|_| drop(followed.after(9)));
    followed.sql("UPDATE items SET note = 'altered'");
    let log = followed.after_audit_every();
    assert!(log.contains("cannot repair one by one") && log.contains("backfilling"), "{log}");
    followed.sandbox.assert_verified("Items");
}

#[test]
fn a_pass_is_spread_over_its_time() {
    let dynamodb = Scripted::start();
    let mut world = dynamodb.world();
    world
        .items
        .extend((0..2000).map(|id| (id.to_string(), item(&id.to_string(), &"x".repeat(100)))));
    // At this capacity a page has 400 items.
    (world.read_capacity, world.described) = (400, vec![("TableSizeBytes", json!(220_000))]);
    drop(world);
    let followed =
        Followed { sandbox: dynamodb.sandbox().configured("audit_every = '30d'"), dynamodb };
    followed.after(0);
    let before = followed.scans();
    followed.after(2);
    assert_eq!(followed.scans() - before, 4, "one page of each segment");
    followed.after(0);
    assert_eq!(followed.scans() - before, 4, "no step is due");
}

#[test]
fn never_reads_nothing() {
    let dynamodb = Scripted::start();
    dynamodb.world().put("a", "x");
    let sandbox = dynamodb.sandbox().with("DYNAMERGE_CONFIG", "[project]\naudit_every = 'never'");
    let followed = Followed { dynamodb, sandbox };
    followed.after(0);
    let before = followed.scans();
    followed.after_audit_every();
    assert_eq!(followed.scans(), before);
}

#[test]
fn follow_does_not_scan_what_was_just_backfilled() {
    for (hours, scans_again) in [(0, false), (23, true)] {
        let dynamodb = Scripted::start();
        dynamodb.world().put("a", "x");
        let followed = Followed { sandbox: dynamodb.sandbox(), dynamodb };
        followed.sandbox.run(&["backfill", "Items"]).exits(0);
        followed.dynamodb.world().put("b", "x");
        let before = followed.scans();
        followed.after(hours);
        assert_eq!(followed.scans() > before, scans_again);
        assert_eq!(followed.sandbox.column("Items", "id"), json!(["a", "b"]));
    }
}

#[test]
fn a_pass_starts_again_if_its_keys_are_dropped() {
    let followed = Followed::loaded("");
    followed.sql("UPDATE items SET note = 'altered' WHERE id = 'b'");
    followed.after(2);
    followed.sql("DROP TABLE _skippr_audited_items");
    followed.after(1).logs(&["0 missing, 0 extra, 1 different"]);
}
