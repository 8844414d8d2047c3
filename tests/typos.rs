//! A typo in the project file must not load what the file means to keep out, and its message names the fix.

use serde_json::json;

use crate::support::values::typed;
use crate::support::{Run, Sandbox};

fn load(config: &str) -> (Run, Sandbox) {
    let sandbox = Sandbox::new().with("DYNAMERGE_HASH_KEY", "a key that only tests use");
    let item = json!({"PK": "USER#ann@example.org", "SK": "CODE#12345678", "passwordHash": "SECRET", "email": "ann@example.org",
        "cards": [{"number": "4111"}], "address1": "x"});
    sandbox.write("items.json", typed(item).to_string());
    sandbox.write("dynamerge.toml", config);
    (sandbox.run(&["backfill", "Shop", "--from-files", "items.json"]), sandbox)
}

fn load_section(settings: &str) -> Run {
    load(&format!("[tables.Shop]\nkeys = ['PK', 'SK']\n{settings}")).0
}

#[test]
fn a_misspelt_private_path_is_refused_before_anything_is_stored() {
    for (line, meant) in [
        ("exclude = ['passwordHsh']", "passwordHash"),
        ("hash = ['emial']", "email"),
        ("exclude = ['cards.numbr']", "cards.number"),
        ("exclude = ['card.number']", "cards.number"),
        ("exclude = ['cards/number']", "cards.number"),
        ("exclude = ['cards.0.M.number']", "cards.number"),
        ("exclude = ['cards_number']", "cards.number"),
        ("exclude = ['ssn, passwordHash']", "passwordHash"),
    ] {
        let (run, sandbox) = load(&format!("[tables.Shop]\nkeys = ['PK', 'SK']\n{line}"));
        run.exits(2).logs(&[&format!("some have {meant:?}"), &format!("public = [{meant:?}]")]);
        assert_eq!(sandbox.query("SELECT table_name FROM duckdb_tables()"), [""; 0]);
    }
    load_section("exclude = ['number']").exits(2).logs(&["**.number", "public = [\"cards\"]"]);
    load_section("exclude = ['*.passwordHash']").exits(2).logs(&["**.passwordHash"]);
    load_section("hash_parts.PK = 'user#${email}'").exits(2).logs(&["start with \"USER#\""]);
    load_section("hash_parts.PK = 'ORG#${email}'").exits(0);
    load_section("exclude = ['number', 'cards']").exits(0);
    load_section("exclude = ['emails']\npublic = ['email']").exits(0);
    load_section("exclude = ['passwordHashes', 'passwordHsh', 'passwordHash', 'address2']")
        .exits(0);
}

#[test]
fn a_misspelt_header_does_not_split_the_private_paths_from_their_table() {
    let private =
        |name| format!("[tables.{name}]\nkeys = ['PK', 'SK']\nexclude = ['passwordHash']\n");
    for name in ["shop", "Shpo"] {
        let (run, _) = load(&(private(name) + "[tables.Shop.columns]\nemail = 'text'"));
        run.exits(2).logs(&["spell every header"]);
    }
    let second = "[tables.Shop]\nkeys = ['PK', 'SK']\n";
    load(&(private("shop") + second)).0.exits(2).logs(&["`exclude = []`"]);
    load(&(private("shop") + second + "exclude = []")).0.exits(0);
    load(&(private("Shops") + second)).0.exits(0);
    load(&private("shop")).0.exits(2).logs(&["rename it to [tables.\"Shop\"]"]);
}

#[test]
fn the_line_that_hides_a_copy_keeps_the_templates_that_are_there() {
    let run = load_section("hash = ['email']\nhash_parts.SK = 'CODE#${code}'");
    run.exits(2)
        .logs(&[r#"hash_parts = { PK = "USER#${email}", SK = "CODE#${code}" } in place of"#]);
}

#[test]
fn a_near_miss_is_told_its_fix() {
    load_section("deletes = true").exits(2).logs(&[r#"takes "hard" or "soft""#]);
    load_section("[tables.Shop.columns]\ndeletes = 'soft'").exits(2).logs(&["goes above"]);
    load_section("hash = []\nhash = []").exits(2).logs(&["`hash` stands twice"]);
    load_section("views.users.match.PK = 'USER#{id}'").exits(0).logs(&["written as ${name}"]);
    load("[tables.Shop]\nkeys = ['pk']").0.exits(2).logs(&["did you mean \"PK\"?"]);

    let (_, sandbox) = load("[tables.Shop]\nkeys = ['PK', 'SK']\nviews.all = {}");
    sandbox.run(&["show", "shop_all"]).exits(2).logs(&["a view of \"Shop\""]);
    sandbox.run(&["init", "Shop", "items.json"]).exits(2).logs(&["put --from-files before it"]);
    let unknown = sandbox.run(&["backfill", "--dry-run"]);
    assert!(!unknown.exits(2).stderr.contains("-- --dry-run"), "{}", unknown.stderr);
}
