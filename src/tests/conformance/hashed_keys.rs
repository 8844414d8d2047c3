//! Hashed keys and `hash_parts`: no table has the clear value, and keys still find their rows.

use serde_json::{Value, json};

use super::erase_and_prune::erase;
use super::history::HISTORY;
use super::migrating::migrate;
use crate::destination::RowSet;
use crate::tests::bed::{Bed, hashed};
use crate::tests::records::{Record, b, id, n, put, remove, s, set};

const PRIVATE: &str = "hash = ['email']
    hash_parts = { id = ['USER#${email}', 'USER#${email}#ORDER#${*}'], index = 'TENANT#${*}#PHONE#${phone}' }";

fn user(step: u32, name: &str) -> Record {
    let email = format!("{name}@example.org");
    put(
        step,
        id(&format!("USER#{email}")),
        json!({"email": s(&email), "index": s("TENANT#t1#PHONE#555-0100"), "v": s("x")}),
    )
}

fn user_row(name: &str) -> Value {
    let email = hashed(&format!("{name}@example.org"));
    json!({"id": format!("USER#{email}"), "email": email, "index": format!("TENANT#t1#PHONE#{}", hashed("555-0100")), "v": "x"})
}

async fn assert_no_clear_value(bed: &Bed) {
    let mut text = bed.all_text().await;
    for set in [RowSet::All, RowSet::Tombstones, RowSet::Records] {
        text += &format!("{:?}", bed.stored_rows(set).await.1);
    }
    assert!(!text.contains("example.org") && !text.contains("555-0100"), "{text}");
}

pub async fn a_hashed_key_joins_and_finds_its_row(bed: &Bed) {
    let view = "views.orders = { match = { id = 'USER#${buyer}#ORDER#${order}' }, columns = [] }";
    let section = format!("{HISTORY}\n{PRIVATE}\n{view}");
    let (writer, appender) =
        (bed.configured(&section), bed.configured(&format!("{section}\ninbox = true")));
    let order = set(2, "USER#ann@example.org#ORDER#7", "x");
    writer.commit(&[user(1, "ann"), user(1, "bob"), order, set(3, "PLAN#free", "x")]).await;
    appender.commit(&[remove(4, id("USER#bob@example.org"))]).await;
    assert_no_clear_value(bed).await;
    bed.merge().await;
    let ann = hashed("ann@example.org");
    let others = [format!("USER#{ann}#ORDER#7"), "PLAN#free".to_owned()]
        .map(|key| json!({"id": key, "v": "x"}));
    bed.assert_rows(json!([user_row("ann"), others[0], others[1]])).await;
    bed.assert_view("orders", "buyer", &[&ann]).await;
    bed.assert_view("orders", "order", &["7"]).await;

    assert_eq!(erase(bed, id("USER#bob@example.org")).await.versions, 1);
    writer.commit(&[user(1, "bob")]).await;
    assert_eq!(bed.versions("id", "v").await.len(), 3);
    assert_no_clear_value(bed).await;
}

pub async fn a_key_of_any_type_is_hashed_whole(bed: &Bed) {
    let key = |number: &str| json!({"pk": n(number), "sk": b(b"ab")});
    let section = "keys = ['pk', 'sk']\npacked = true";
    bed.configured(section)
        .commit(&[put(1, key("1.50"), json!({})), put(1, key("2"), json!({}))])
        .await;
    assert!(!bed.migrate(&format!("{section}\nhash = ['pk', 'sk']")).await.needs_backfill());
    bed.writer().commit(&[remove(2, key("2.0")), put(2, key("3"), json!({}))]).await;
    let row = |number: &str| {
        let key = json!({"pk": hashed(number), "sk": hashed("ab")});
        json!({"pk": key["pk"], "sk": key["sk"], "data": key.to_string()})
    };
    bed.assert_rows(json!([row("1.5"), row("3")])).await;
    let text_key = put(3, json!({"pk": s("3"), "sk": b(b"ab")}), json!({}));
    assert!(bed.writer().refusal(&[text_key]).await.contains("\"pk\" (N)"));

    assert!(bed.migrate(section).await.exposes() && bed.is_backfill_due().await);
    bed.writer().commit(&[put(4, key("4"), json!({}))]).await;
    assert_eq!(bed.rows().await.iter().map(|row| &row["pk"]).collect::<Vec<_>>(), ["4"]);
}

pub async fn a_migration_hashes_the_stored_keys(bed: &Bed) {
    let gone = |step, name| remove(step, id(&format!("USER#{name}@example.org")));
    let stream = [
        user(1, "ann"),
        user(1, "bob"),
        gone(2, "bob"),
        user(1, "eve"),
        gone(2, "eve"),
        set(1, "PLAN#free", "x"),
    ];
    bed.configured(HISTORY).commit(&stream).await;
    erase(bed, id("USER#eve@example.org")).await;
    let refusal = migrate(&bed.configured(&format!("{HISTORY}\nhash = ['email']")))
        .await
        .err()
        .unwrap()
        .to_string();
    assert!(refusal.contains(r#"add hash_parts = { id = "USER#${email}" }"#), "{refusal}");

    let section = format!("{HISTORY}\n{PRIVATE}");
    bed.migrate(&section).await;
    assert_no_clear_value(bed).await;
    bed.writer().commit(&stream).await;
    let ann = user_row("ann");
    bed.assert_rows(json!([ann, {"id": "PLAN#free", "v": "x"}])).await;
    let versions = bed.versions("id", "email").await;
    assert!(
        versions.len() == 3
            && versions.concat().contains(&format!(" {} 1..2", hashed("bob@example.org")))
    );
    let (target, catalogue) = bed.catalogued().await;
    let erasures = bed.writer().pipeline.registry.erasures(&target, &catalogue).await.unwrap();
    assert_eq!((erasures.list().len(), target.state.status.horizon), (1, None));

    // Another template hashes more rows, and leaves those that are hashed already.
    assert!(
        !bed.migrate(&section.replace("id = [", "id = ['PLAN#${plan}', ")).await.needs_backfill()
    );
    bed.assert_rows(json!([ann, {"id": format!("PLAN#{}", hashed("free")), "v": "x"}])).await;

    // A hash cannot be undone, so its rows go, and a horizon stands for the erasure.
    assert!(bed.migrate(HISTORY).await.needs_backfill());
    bed.assert_rows(json!([])).await;
    assert!(bed.writer().refusal(&[user(1, "eve")]).await.contains("horizon"));
}

pub async fn a_migration_follows_every_change_of_templates(bed: &Bed) {
    let section =
        |more: &str| format!("hash_parts = {{ id = ['U#${{id}}'{more}], tags = 'U#${{id}}' }}");
    let record = put(1, id("U#SYSTEM#1"), json!({"tags": {"L": [s("U#ann"), s("x")]}}));
    bed.configured(&section(", 'U#SYSTEM#${*}'")).commit(&[record]).await;
    assert!(bed.migrate(&section(", 'U#SYSTEM#${*}'")).await.steps.is_empty());
    assert!(!bed.migrate(&section("")).await.needs_backfill());
    let tags = json!([format!("U#{}", hashed("ann")), "x"]).to_string();
    bed.assert_rows(json!([{"id": format!("U#{}", hashed("SYSTEM#1")), "tags": tags}])).await;
    assert!(bed.migrate(&section(", '${*}#PHONE#${phone}'")).await.needs_backfill());
}

pub async fn a_copy_of_a_private_value_is_refused(bed: &Bed) {
    let named = put(
        1,
        id("k"),
        json!({"email": s("ann@example.org"), "label": s("Ann <ann@example.org>")}),
    );
    let order = put(1, id("USER#ann@example.org#ORDER#7"), json!({"buyer": s("ann@example.org")}));
    let refusal =
        bed.configured("hash = ['email']").refusal(&[user(1, "ann"), named.clone(), order]).await;
    let lines = [
        r#"hash_parts = { id = ["USER#${email}", "USER#${email}#ORDER#${*}"] }"#,
        r#""buyer", "label" to `hash`"#,
        r#"public = ["buyer", "id", "label"]"#,
    ];
    assert!(
        lines.iter().all(|line| refusal.contains(line)) && !refusal.contains("ann"),
        "{refusal}"
    );
    assert!(bed.warehouse.schema().load(&bed.table).await.unwrap().is_none());

    // A target that is loading goes on, and remembers the attribute.
    let writer = bed.configured("hash = ['email']\npublic = ['label']");
    writer.commit(&[named]).await;
    writer.commit(&[user(2, "bob")]).await;
    let copies = bed.target().await.state.status.copies;
    assert_eq!(Vec::from_iter(copies), [("id".to_owned(), "email".to_owned())]);
    bed.migrate(&format!("{PRIVATE}\npublic = ['label']")).await;
    assert!(bed.target().await.state.status.copies.is_empty());
}
