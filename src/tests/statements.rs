//! Snapshots of every kind of statement in each dialect, for review. The conformance suite shows that they work.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use serde_json::json;

use super::bed::batch_of;
use super::records::{n, put, remove, s};
use crate::aws::Secret;
use crate::base::deadline::Deadline;
use crate::base::error::Result;
use crate::change::{Change, OrderToken, Source};
use crate::destination::sql::history::History;
use crate::destination::sql::{Pages, Script, Transport};
use crate::destination::{Access, Address, Catalogue, Counting, RowSet};
use crate::item::KeyType;
use crate::source::RecordReader;
use crate::target::tables::Log;
use crate::target::{ColumnType, Deletes, Erasure, Layout, Policy, State, Target, View};
use crate::tests::store::Store;

/// A transport that records each script, and returns no rows.
#[derive(Default)]
struct Recorder(Mutex<Vec<Script>>);

#[async_trait]
impl Transport for Recorder {
    async fn run(&self, script: Script, _: Deadline, _: Pages) -> Result<()> {
        self.0.lock().unwrap().push(script);
        Ok(())
    }
}

fn target(warehouse: &Store) -> Target {
    let (rules, policy) =
        (warehouse.capabilities().rules, Policy { deletes: Deletes::Soft, ..Policy::default() });
    let layout =
        Layout::new(&[("pk".into(), KeyType::S), ("sk".into(), KeyType::N)], &policy, &rules)
            .unwrap();
    let mut state = State::new(Source::named("Orders"), policy, layout);
    (state.version, state.status.shape, state.status.generation) =
        ("v1".into(), "shape".into(), "generation".into());
    state.status.views.configured.insert(
        "users".into(),
        View {
            prefix: [("pk".into(), "it's_\\%".into())].into(),
            columns: Some(Vec::new()),
            ..View::default()
        },
    );
    state.floor = OrderToken::snapshot(1_000_000_000_000_000);
    Target::new("orders", state, &rules)
}

/// Makes every kind of call. Those that need a row fail, but only after their statement has been recorded.
async fn run_everything(warehouse: &Store) {
    let bare = target(warehouse);
    let mut state = bare.state.clone();
    state.layout.claim(&ColumnType::NAMED, &[], &bare.rules).unwrap();
    let lines = r#"match = { pk = "it's#${id}%${rest}" }
        where = { text = "\\", integer = 1 }
        each = "json"
        fields = { "a'b" = "text", count = "integer", flag = "boolean", more = "json" }"#;
    state.status.views.configured.insert("lines".into(), toml::from_str(lines).unwrap());
    state.version = "v2".into();
    let (wide, built) = (bare.with_state(state), Catalogue::default().completed(&bare));
    let key = |number| json!({"pk": s("a"), "sk": n(number)});
    let records = [put(1, key(1), json!({"text": s("x")})), remove(2, key(2)).old(json!({}))];
    let changes =
        records.map(|record| RecordReader::new(None).read(&record.to_json("Orders")).unwrap());
    let batch = |target| batch_of(target, &[&changes[0], &changes[1]]);
    let floor = OrderToken::snapshot(1_500_000_000_000_000).unwrap();

    warehouse.checks().unsafe_settings().await;
    warehouse.schema().targets().await.unwrap();
    warehouse.schema().load("orders").await.unwrap();
    warehouse.schema().catalogue(&bare).await.unwrap();
    warehouse.writes().create(&bare).await.unwrap();
    warehouse.writes().repair(&bare, &Catalogue::default()).await.unwrap();
    warehouse.writes().revise(&bare, wide.state.clone()).await.unwrap();
    warehouse.writes().repair(&wide, &built).await.unwrap();
    warehouse.writes().write(&wide, batch(&wide), Counting::Exact).await.unwrap();
    if let Some(inbox) = warehouse.inbox() {
        warehouse.writes().create_log(&bare, Log::Inbox).await.unwrap();
        inbox.append(&bare, &batch(&bare), &mut Vec::new()).await.unwrap();
        inbox.merge(&bare, &["id"], Counting::IfFree).await.unwrap();
    }
    warehouse
        .writes()
        .sweep(
            &bare,
            &State { floor: Some(floor), version: "v3".into(), ..bare.state.clone() },
            floor,
            0,
        )
        .await
        .unwrap();
    warehouse
        .reads()
        .rows(&wide, &built.clone().completed(&wide), RowSet::Live { limit: Some(5) })
        .await
        .unwrap();
    warehouse
        .reads()
        .rows(&bare, &built, RowSet::Keys(vec![bare.encoder().encode_key(&changes[0].key)]))
        .await
        .unwrap();
    warehouse.reads().rows(&bare, &built, RowSet::Tombstones).await.unwrap();
    warehouse.reads().totals(&bare, &built).await.unwrap_err();
    warehouse.reads().count_below(&bare, floor).await.unwrap_err();
    warehouse.reads().newest(&bare, &built, Some(floor)).await.unwrap();
    assert!(warehouse.reads().fingerprint(&bare, &built).await.is_err());
    warehouse.writes().create_log(&bare, Log::Checkpoints).await.unwrap();
    warehouse.writes().save_checkpoint(&bare, "follow", r#"{"it's":"\\"}"#).await.unwrap();
    warehouse.writes().clear_audited(&bare).await.unwrap();
    warehouse.writes().add_audited(&bare, &[changes[0].key.clone()], floor).await.unwrap();
    for set in [RowSet::Audited(floor), RowSet::Unaudited { below: floor, limit: 5 }] {
        warehouse.reads().rows(&bare, &built, set).await.unwrap();
    }
    run_history(warehouse, &bare, &[&changes[0], &changes[1]]).await;
    warehouse.sql(|syntax| syntax.rename_table("_skippr_next_1", "orders")).await;
    warehouse.sql(|syntax| syntax.drop_view("orders_users")).await;
    warehouse.admin(None).drop_tables(&["orders".into()]).await.unwrap();
}

async fn run_history(warehouse: &Store, bare: &Target, changes: &[&Change]) {
    let mut state = bare.state.clone();
    (state.policy.history, state.status.views) = (true, Default::default());
    let (target, catalogue) = (bare.with_state(state), Catalogue::default().completed(bare));
    warehouse.writes().repair(&target, &catalogue).await.unwrap();
    warehouse.writes().write(&target, batch_of(&target, changes), Counting::IfFree).await.unwrap();
    let (key, token, time) = (changes[0].key.clone(), changes[0].token, changes[0].token.time());
    warehouse.writes().sweep(&target, &target.state, token, time).await.unwrap();
    warehouse.writes().index(&target).await.unwrap();
    if let Some(transactions) =
        warehouse.warehouse().protocol.transactions().filter(|_| target.rules.settles_history)
    {
        let (history, dialect) =
            (History::of(warehouse.syntax(), &target).unwrap(), transactions.dialect());
        warehouse.sql(|_| history.count_unsettled(dialect, &(0..256), 5)).await;
        warehouse
            .run(transactions.locked(&target, history.settle(dialect, &(0..256)).into()))
            .await
            .unwrap();
    }
    let (logs, admin) = (warehouse.writes(), warehouse.admin(None));
    logs.create_log(&target, Log::Erasures).await.unwrap();
    logs.add_erasures(&target, &[Erasure::new(&key, token, time)]).await.unwrap();
    admin.erase(&target, &[(key, token)]).await.unwrap();
    admin.prune(&target, &catalogue, time, true).await.unwrap();
}

#[tokio::test]
async fn statements_are_as_reviewed() {
    for url in [
        "duckdb:x",
        "md:db",
        "clickhouse://u@host/db",
        "snowflake://u@account/db/public",
        "bigquery://project/data",
        "synapse://u@host/db",
        "postgres://u@host/db",
    ] {
        let recorder = Arc::new(Recorder::default());
        let secret = Arc::new(Secret::given("DYNAMERGE_SECRET", None));
        let destination = Address::parse(url).unwrap().connect(secret, Access::Read).unwrap();
        let warehouse = Store::behind(destination).through(|_| recorder.clone());
        run_everything(&warehouse).await;
        let (scripts, mut seen) = (recorder.0.lock().unwrap(), HashSet::new());
        let texts: Vec<_> = scripts
            .iter()
            .flat_map(|script| [&script.shortcut, &script.statements])
            .filter(|statements| !statements.is_empty())
            .map(|statements| without_random_id(statements.join(";\n") + ";"))
            .filter(|text| seen.insert(text.clone()))
            .collect();
        insta::assert_snapshot!(url.split(':').next().unwrap(), texts.join("\n\n"));
    }
}

/// Replaces an append's random id of 32 hex digits, so that the snapshot is stable.
fn without_random_id(sql: String) -> String {
    let is_id = |word: &&str| word.len() == 32 && word.bytes().all(|byte| byte.is_ascii_hexdigit());
    sql.split('\'').find(is_id).map_or(sql.clone(), |id| sql.replace(id, "id"))
}
