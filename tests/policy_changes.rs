//! `migrate`, `schema` and the hash key, from the command line.

use serde_json::json;

use crate::support::{Record, Sandbox};

fn with_one_item(key: &str, config: &str) -> Sandbox {
    let sandbox = Sandbox::new().with("DYNAMERGE_HASH_KEY", key).with("DYNAMERGE_CONFIG", config);
    sandbox.apply(&[Record::put("a", 1).text("email", "what do ya want for nothing?")]).exits(0);
    sandbox
}

#[test]
fn data_is_destroyed_only_with_consent() {
    let sandbox =
        with_one_item("", "").with("DYNAMERGE_CONFIG", "tables.Items.exclude = ['email']");
    sandbox.apply(&[Record::put("b", 2)]).exits(2).logs(&["in exclude", "dynamerge migrate Items"]);
    sandbox.run(&["migrate", "Items", "--dry-run"]).exits(0).prints(&["(destroys data)"]);
    sandbox.run(&["migrate", "Items"]).exits(2).logs(&["--yes"]);
    assert_eq!(sandbox.query("SELECT email FROM items").len(), 1);

    sandbox.run(&["migrate", "Items", "--yes"]).exits(0).prints(&["items is migrated"]);
    sandbox.apply(&[Record::put("b", 2).text("email", "x")]).exits(0);
    assert_eq!(sandbox.column("Items", "email"), json!([null, null]));
    sandbox.run(&["migrate", "Items"]).exits(0).prints(&["already matches"]);
}

#[test]
fn the_hash_is_hmac_sha_256_and_needs_its_own_key() {
    let sandbox = with_one_item("a key of sixteen letters", "tables.Items.hash = ['email']");
    // The expected value comes from Python's `hmac`.
    let hash = "90fa05d15fb722d8d234749466375a2282684c27b736ea51b40edb7669f85264";
    assert_eq!(sandbox.column("Items", "email"), json!([hash]));

    let sandbox = sandbox.with("DYNAMERGE_CONFIG", "").with("DYNAMERGE_HASH_KEY", "another");
    sandbox.apply(&[Record::put("b", 2)]).exits(2).logs(&["the hash key"]);
    let sandbox = sandbox.with("DYNAMERGE_HASH_KEY", "");
    sandbox.apply(&[Record::put("b", 2)]).exits(2).logs(&["set DYNAMERGE_HASH_KEY"]);
}

#[test]
fn schema_prints_a_configuration_that_the_target_accepts() {
    let sandbox = with_one_item("", "");
    sandbox.write("pinned.toml", &sandbox.run(&["schema", "Items"]).exits(0).stdout);
    let sandbox = sandbox.with("DYNAMERGE_CONFIG", "pinned.toml");
    sandbox.apply(&[Record::put("b", 2)]).exits(0);
    let printed = sandbox.run(&["schema", "Items", "--json"]).json();
    assert_eq!(
        printed[0]["tables"]["Items"]["columns"]["email"],
        json!({"type": "text", "name": "email"})
    );
}

#[test]
fn a_view_whose_name_is_taken_is_refused_before_anything_changes() {
    let sandbox = with_one_item("", "");
    sandbox.database().execute_batch("CREATE TABLE items_current (mine INTEGER)").unwrap();
    let soft = sandbox.with("DYNAMERGE_CONFIG", "tables.Items.deletes = 'soft'");
    soft.run(&["migrate", "Items"]).exits(1).logs(&["items_current exists"]);
    soft.with("DYNAMERGE_CONFIG", "").apply(&[Record::put("b", 2)]).counts(1, 0, 0);
}

#[test]
fn excluding_a_part_of_a_hashed_value_voids_the_hashes() {
    let sandbox = with_one_item("a key of sixteen letters", "tables.Items.hash = ['email']")
        .with("DYNAMERGE_CONFIG", "tables.Items = { hash = ['email'], exclude = ['email.old'] }");
    sandbox.run(&["migrate", "Items", "--yes"]).exits(0).prints(&["a backfill is due"]);
    assert_eq!(sandbox.column("Items", "email"), json!([null]));
}
