//! `migrate`, beside a running writer.

use serde_json::json;

use crate::base::error::Result;
use crate::base::time::SECOND;
use crate::jobs::migrate::{Migrator, Plan};
use crate::target::{ColumnType, Field};
use crate::tests::bed::{Bed, Writer, hashed};
use crate::tests::records::{START, b, bare, gzipped, id, n, put, remove, s, set};

pub async fn migrate(writer: &Writer) -> Result<Plan> {
    let migrator = Migrator { pipeline: &writer.pipeline, table: &writer.table, adopted: None };
    let (_, plan) = migrator.plan().await?;
    Box::pin(migrator.run(&plan, std::future::pending())).await.map(|()| plan)
}

pub async fn newly_private_values_are_removed(bed: &Bed) {
    let card = json!({"M": {"card": s("SECRET"), "kind": s("visa")}});
    let item = json!({"ssn": s("SECRET"), "email": s("SECRET"), "pay": card, "old": s("hashed"), "drift": card});
    let (warm, appender) = (bed.writer(), bed.configured("inbox = true\nhash = ['old']"));
    appender.commit(&[put(1, id("first"), json!({"drift": s("text")}))]).await;
    warm.commit(&[put(2, id("stored"), item.clone())]).await;
    appender.commit(&[put(3, id("waiting"), item.clone())]).await;

    let section = "exclude = ['ssn', 'pay.card', 'drift.card']\nhash = ['old', 'email']";
    let plan = bed.migrate(section).await;
    assert!(plan.destroys() && plan.needs_backfill() && bed.is_backfill_due().await);
    warm.commit(&[put(4, id("later"), item.clone())]).await;
    appender.commit(&[put(5, id("later"), item)]).await;
    bed.merge().await;
    let kind = r#"{"kind":"visa"}"#;
    let row = |key| json!({"id": key, "pay": kind, "old": hashed("hashed"), "email": hashed("SECRET"), "drift": kind, "_skippr_rescued": r#"{"drift":{"M":{"kind":{"S":"visa"}}}}"#});
    let expected =
        json!([{"id": "first", "drift": "text"}, row("stored"), row("waiting"), row("later")]);
    bed.assert_rows(expected).await;
}

pub async fn columns_are_renamed_and_retyped(bed: &Bed) {
    let key = |number| json!({"id": n(number)});
    let records = [
        put(1, key(1), json!({"at": s("2024-01-01T00:00:00Z"), "a": n("1E-12"), "b": s("b")})),
        remove(3, key(2)),
    ];
    bed.writer().commit(&records).await;
    let writer = bed.configured(
        "[tables.'*'.columns]\nid = { type = 'integer', name = 'number' }\nat = 'timestamp'\n\
         a = { type = 'decimal(20,12)', name = 'b' }\nb = { type = 'text', name = 'a' }",
    );
    let plan = migrate(&writer).await.unwrap();
    assert!(!plan.destroys() && !plan.needs_backfill());
    assert_eq!(writer.commit(&[records[0].clone(), put(2, key(2), json!({}))]).await.changed, 0);
    bed.assert_rows(json!([{"number": "1", "at": "2024-01-01 00:00:00.000000", "b": "0.000000000001", "a": "b"}])).await;
    assert!(migrate(&writer).await.unwrap().steps.is_empty());
}

pub async fn the_delete_mode_changes(bed: &Bed) {
    bed.writer().commit(&[bare(1, "live"), remove(2, id("hard"))]).await;
    let soft = bed.configured("deletes = 'soft'");
    migrate(&soft).await.unwrap();
    assert!(soft.refusal(&[remove(3, id("bare"))]).await.contains("NEW_AND_OLD_IMAGES"));
    let expired = remove(5, id("ttl")).old(json!({})).by_ttl();
    soft.commit(&[remove(4, id("soft")).old(json!({})), expired]).await;
    assert!(bed.migrate("keep_expired = true").await.destroys());
    let replays = ["hard", "soft", "ttl"].map(|key| bare(1, key));
    bed.check(&[&replays], json!([{"id": "live"}, {"id": "ttl", "_skippr_deleted": "true", "_skippr_expired": "true"}])).await;
    bed.assert_view("current", "id", &["live"]).await;
}

pub async fn a_refill_must_outrank_what_waited_in_the_inbox(bed: &Bed) {
    let appender = bed.configured("inbox = true\nexclude = ['v']");
    appender.commit(&[set(7, "k", "wanted after all")]).await;
    bed.migrate("inbox = true").await;
    let refill_above =
        bed.target().await.state.status.backfill_due.and_then(|due| due.refill_above);
    assert_eq!(refill_above.map(|token| token.time()), Some((START + 7) * SECOND));
}

pub async fn a_column_taken_out_of_the_packed_item_needs_a_backfill(bed: &Bed) {
    bed.configured("packed = true").commit(&[put(1, id("k"), json!({"v": {"B": "AP8="}}))]).await;
    bed.migrate("packed = true\ncolumns.v = 'binary'").await;
    assert!(bed.is_backfill_due().await);
}

pub async fn a_users_column_is_not_taken_over(bed: &Bed) {
    bed.writer().commit(&[bare(1, "k")]).await;
    let theirs = Field::new(99, "region", ColumnType::Text);
    match bed.warehouse.lake() {
        Some(lake) => lake
            .bare
            .table(&bed.table)
            .await
            .unwrap()
            .unwrap()
            .add_columns(&[&theirs])
            .await
            .unwrap(),
        None => drop(
            bed.warehouse.sql(|syntax| syntax.add_columns(&bed.table, &[&theirs]).remove(0)).await,
        ),
    }
    for section in ["columns.Region = 'text'", "columns.r = { type = 'text', name = 'region' }"] {
        let error = migrate(&bed.configured(section)).await.err().unwrap();
        assert!(error.to_string().contains("column region that dynamerge did not add"), "{error}");
    }
    assert!(bed.target().await.state.layout.columns.is_empty());
}

pub async fn the_plan_counts_values(bed: &Bed) {
    let item = |price| json!({"price": price, "cards": {"L": [{"M": {"pin": n(1)}}, {"M": {"pin": n(2)}}]}});
    let prices = [("a", n(1)), ("b", n("1.5")), ("c", s("free"))];
    bed.writer().commit(&prices.map(|(key, price)| put(1, id(key), item(price)))).await;
    let writer = bed.configured("exclude = ['cards.pin', 'snn']\ncolumns.price = 'integer'");
    let plan = migrate(&writer).await.unwrap();
    let steps: Vec<_> = plan.steps.iter().map(|step| step.describe()).collect();
    assert_eq!(plan.steps.iter().map(|step| step.values).collect::<Vec<_>>(), [6, 0, 2].map(Some));
    assert!(steps[1].contains("MATCHES NOTHING"), "{steps:?}");
    assert!(steps[2].contains("2 values will not fit"), "{steps:?}");
}

pub async fn an_encoding_is_added(bed: &Bed) {
    let guessing = bed.configured("columns.at = 'timestamp'");
    guessing.commit(&[put(1, id("k"), json!({"at": n(50_000_000_000_i64)}))]).await;
    let told = bed.configured("columns.at = { type = 'timestamp', encoding = 'milliseconds' }");
    assert!(told.refusal(&[bare(2, "k")]).await.contains("differs"));
    migrate(&told).await.unwrap();
    bed.assert_rows(json!([{"id": "k", "at": "1971-08-02 16:53:20.000000"}])).await;
    let pinned = bed.with_config(&crate::config::describe(&bed.target().await, None));
    for (step, writer) in [(2, guessing), (3, pinned)] {
        writer.commit(&[put(step, id("k"), json!({"at": n(-1)}))]).await;
        bed.assert_rows(json!([{"id": "k", "at": "1969-12-31 23:59:59.999000"}])).await;
    }
}

pub async fn an_older_configuration_follows_the_stored_one(bed: &Bed) {
    let item = |step| put(step, id("k"), json!({"ssn": s("SECRET"), "v": s("x")}));
    let old_text = "views.old = { prefix = { id = 'k' } }";
    let (warm, cold) = (bed.configured(old_text), bed.configured(old_text));
    warm.commit(&[item(1)]).await;
    bed.migrate("exclude = ['ssn']\nviews.new = { prefix = { id = 'k' } }").await;
    for (step, writer) in [(2, &warm), (3, &cold)] {
        assert_eq!(writer.commit(&[item(step)]).await.changed, 1);
        assert!(!bed.all_text().await.contains("SECRET"));
        let views = bed.target().await.state.status.views.configured;
        assert_eq!(Vec::from_iter(views.into_keys()), ["new"]);
    }
    bed.assert_view("new", "v", &["x"]).await;
    let back = Migrator { pipeline: &cold.pipeline, table: &bed.table, adopted: None };
    assert!(back.plan().await.unwrap().1.exposes());
    assert!(bed.configured("exclude = ['v']").refusal(&[item(4)]).await.contains("differs"));
}

pub async fn a_nested_binary_goes_as_it_would_in_a_live_write(bed: &Bed) {
    let profile = json!({"M": {"blob": b(&gzipped(r#"{"ssn":"SECRET"}"#)), "age": n(40)}});
    bed.writer().commit(&[put(1, id("stored"), json!({"profile": profile}))]).await;
    let writer = bed.configured("exclude = ['profile.blob.ssn']");
    assert_eq!(migrate(&writer).await.unwrap().steps[0].values, Some(1));
    writer.commit(&[put(2, id("live"), json!({"profile": profile}))]).await;
    let row = |key| json!({"id": key, "profile": r#"{"age":40}"#});
    bed.assert_rows(json!([row("stored"), row("live")])).await;
}
