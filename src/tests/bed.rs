//! The test bed: one temporary target on one warehouse, and writers for it.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use serde_json::{Map, Value};
use tempfile::TempDir;
use tokio::runtime::Runtime;

use super::faults::alone;
use super::records::{Record, START};

use super::conformance::migrate;
use super::s3::BUCKET;
use crate::aws::{Aws, Secret};
use crate::base::retry::Retry;
use crate::base::time::{self, SECOND};
use crate::change::{Change, OrderToken, Origin, Timing};
use crate::config::ProjectFile;
use crate::destination::Billing;
use crate::destination::sql::{Definitions, Script};
use crate::destination::vendors::duckdb;
use crate::destination::{Access, Address, Catalogue, Destination, RowSet, Totals, Waiting};
use crate::jobs::inbox::{self, Attempt, Drained};
use crate::jobs::migrate::Plan;
use crate::pipeline::{Caller, Counts, Merged, Outcome, Pipeline, Settings};
use crate::source::RecordReader;
use crate::source::failure::NOTES;
use crate::source::inbox::S3Inbox;
use crate::source::stream::event::{self, Event};
use crate::target::{
    Batch, ColumnType, Concealer, Field, HashKey, Lock, Observations, Phase, Purpose, Row,
    Storable, Target, names, normalise, slot,
};
use crate::tests::store::Store;

pub const HASH_KEY: &str = "a key that only tests use";

type Adjustment = dyn Fn(&mut Settings, Caller) + Send + Sync;

#[derive(Clone)]
pub struct Bed {
    pub warehouse: Store,
    pub aws: Aws,
    pub table: String,
    pub name: &'static str,
    /// Whether the warehouse is a local file or folder, which is fast and free, so that tests may try many more cases.
    pub is_in_process: bool,
    /// Changes the settings of each writer that is made from now on.
    pub adjust: Arc<Adjustment>,
    folder: Arc<TempDir>,
}

/// Stands for one process that writes to the bed's table. Each has its own cached layout.
pub struct Writer {
    pub pipeline: Pipeline,
    pub table: String,
}

impl Bed {
    /// Connects to the URL in `DYNAMERGE_TEST_<WAREHOUSE>`. If that is unset, `duckdb` and `motherduck` use a file.
    pub fn new(name: &'static str) -> Self {
        let folder = Arc::new(tempfile::tempdir().unwrap());
        let variable = format!("DYNAMERGE_TEST_{}", name.to_uppercase());
        let secret = std::env::var(format!("{variable}_SECRET")).ok();
        let secret = Arc::new(Secret::given("DYNAMERGE_SECRET", secret.as_deref()));
        let file =
            Address::parse(&format!("duckdb:{}/test.duckdb", folder.path().display())).unwrap();
        let table = format!("dmtest_{}", &crate::base::hash::random_id()[..12]);
        let bed = |warehouse, is_in_process| Self {
            warehouse,
            aws: Aws::default(),
            table: table.clone(),
            name,
            is_in_process,
            adjust: Arc::new(|_, _| {}),
            folder: folder.clone(),
        };
        if let Some(lake) = super::iceberg::lake(name, folder.path(), &table) {
            let is_in_process = lake.bare.capabilities().is_local_file;
            return bed(Store::Lake(lake), is_in_process);
        }
        let destination = match (name, std::env::var(&variable)) {
            (_, Ok(url)) => Address::parse(&url).unwrap().connect(secret, Access::Write),
            ("duckdb", _) => file.connect(secret, Access::Write),
            ("motherduck", _) => duckdb::local_as_motherduck(&file, secret),
            _ => panic!(
                "{variable} is not set; run `make test`, or `make services` and export .tools/services.env"
            ),
        };
        let is_in_process = std::env::var(variable).is_err();
        let warehouse = Store::behind(destination.unwrap());
        bed(if is_in_process { warehouse } else { alone(&warehouse, &table) }, is_in_process)
    }

    /// Returns whether a case should try many seeds or points of failure. MotherDuck's stand-in is DuckDB, which does.
    pub fn is_thorough(&self) -> bool {
        self.is_in_process && self.name != "motherduck"
    }

    /// Returns a bed for the same table, with connections that another runtime can use.
    pub fn reconnected(&self) -> Self {
        if self.is_in_process {
            self.clone()
        } else {
            Self { table: self.table.clone(), ..Self::new(self.name) }
        }
    }

    /// Returns a bed whose functions have an inbox in this account's bucket, and take this much JSON to a write.
    pub fn with_s3_inbox(&self, aws: Aws, billing: Billing, group_bytes: u64) -> Self {
        let adjust = move |settings: &mut Settings, caller| {
            let inbox = S3Inbox::parse(&settings.aws, &format!("s3://{BUCKET}/{NOTES}inbox")).ok();
            settings.inbox = inbox.filter(|_| caller == Caller::Function);
            (settings.billing, settings.group_bytes) = (billing, group_bytes);
        };
        Self { aws, adjust: Arc::new(adjust), ..self.clone() }
    }

    /// Returns a bed on the same warehouse, for another source table.
    pub fn for_table(&self, table: &str) -> Self {
        Self { table: table.to_owned(), ..self.clone() }
    }

    pub fn path(&self, file: &str) -> std::path::PathBuf {
        self.folder.path().join(file)
    }

    pub fn writer(&self) -> Writer {
        self.writer_on(self.warehouse.clone(), None)
    }

    /// Returns a writer whose configuration has `section` as the body of the table's section.
    pub fn configured(&self, section: &str) -> Writer {
        self.writer_on(self.warehouse.clone(), Some(section))
    }

    pub fn writer_on(&self, warehouse: Store, section: Option<&str>) -> Writer {
        self.caller_on(warehouse, section, Caller::Command)
    }

    /// Returns a writer that acts as the Lambda function. A composite key needs `keys`, or the writer would call AWS.
    pub fn function_on(&self, warehouse: Store, section: Option<&str>) -> Writer {
        self.caller_on(warehouse, section, Caller::Function)
    }

    fn caller_on(&self, warehouse: Store, section: Option<&str>, caller: Caller) -> Writer {
        let config = section.map(|section| format!("[tables.'*']\n{section}"));
        self.with(warehouse, config.as_deref(), caller)
    }

    pub fn with_config(&self, config: &str) -> Writer {
        self.with(self.warehouse.clone(), Some(config), Caller::Command)
    }

    fn with(&self, warehouse: Store, config: Option<&str>, caller: Caller) -> Writer {
        let config = config.map(|config| ProjectFile::parse(config).unwrap()).unwrap_or_default();
        let mut hash_key = Secret::given("DYNAMERGE_HASH_KEY", Some(HASH_KEY));
        hash_key.aws = self.aws.clone();
        let mut settings = Settings::new(&*warehouse, config, hash_key);
        (self.adjust)(&mut settings, caller);
        Writer {
            pipeline: Pipeline::new(warehouse.into_destination(), Arc::new(settings), caller),
            table: self.table.clone(),
        }
    }

    pub async fn target(&self) -> Target {
        self.writer().pipeline.registry.find(&self.table).await.unwrap()
    }

    /// Returns the target and its catalogue.
    pub async fn catalogued(&self) -> (Target, Catalogue) {
        let target = self.target().await;
        let catalogue = self.warehouse.schema().catalogue(&target).await.unwrap();
        (target, catalogue)
    }

    pub async fn is_backfill_due(&self) -> bool {
        self.target().await.state.status.is_backfill_due()
    }

    pub async fn totals(&self) -> Totals {
        let (target, catalogue) = self.catalogued().await;
        self.warehouse.reads().totals(&target, &catalogue).await.unwrap()
    }

    /// Returns the target, and these rows of it as they are encoded.
    pub async fn stored_rows(&self, set: RowSet) -> (Target, Vec<Row>) {
        let (target, catalogue) = self.catalogued().await;
        let rows = self.warehouse.reads().rows(&target, &catalogue, set).await.unwrap();
        (target, rows)
    }

    /// Returns every row, including those kept for deleted items. Each has its user columns that are not NULL,
    /// `_skippr_rescued`, and the flags that are set.
    pub async fn rows(&self) -> Vec<Value> {
        let (target, rows) = self.stored_rows(RowSet::All).await;
        let describe = |row: &Row| {
            let is_set = |slot: &usize| row[*slot].as_deref() == Some("true");
            let flags = [slot::DELETED, slot::EXPIRED].into_iter().filter(is_set);
            let ours = flags.map(|slot| target.field(slot)).chain([target.rescued()]);
            let fields = target.key_columns().iter().chain(target.data_fields()).chain(ours);
            let cells = fields
                .filter_map(|field| Some((field.name.clone(), row[field.slot].as_deref()?.into())));
            Value::Object(cells.collect::<Map<_, _>>())
        };
        sorted(rows.iter().map(describe).collect())
    }

    /// Returns one text column of one of the target's views, sorted.
    pub async fn select(&self, view: &str, column: &str) -> Vec<String> {
        let rows = self.view(view, &[(column, "text")]).await;
        let texts = rows.as_array().unwrap().iter().filter_map(|row| row[0].as_str());
        let mut texts = Vec::from_iter(texts.map(String::from));
        texts.sort();
        texts
    }

    /// Returns these columns (name and type) of one of the target's views, sorted. Each cell is text or null.
    pub async fn view(&self, view: &str, columns: &[(&str, &str)]) -> Value {
        let kinds: Vec<ColumnType> =
            columns.iter().map(|(_, kind)| kind.parse().unwrap()).collect();
        if let Some(lake) = self.warehouse.lake() {
            let fields = Vec::from_iter(
                columns.iter().zip(kinds).map(|((name, _), kind)| Field::new(0, name, kind)),
            );
            let name = format!("{}_{view}", self.table);
            if self.name == "trino" {
                return super::iceberg::trino::view(self, &name, &fields).await.into();
            }
            let rows = lake.cells(&name, &fields, false).await.unwrap();
            return sorted(rows.iter().map(|row| serde_json::json!(row)).collect()).into();
        }
        let syntax = self.warehouse.syntax();
        let typed = columns.iter().map(|(name, _)| syntax.quote(name)).zip(&kinds);
        let texts = typed.map(|(name, kind)| syntax.to_text(&format!("v.{name}"), *kind));
        let texts = Vec::from_iter(texts).join(", ");
        let view = syntax.table(&format!("{}_{view}", self.table));
        let select = Script::query(format!("SELECT {texts} FROM {view} AS v"));
        let rows = self.warehouse.run(select).await;
        let rows = rows.unwrap_or_else(|error| panic!("{error}: {:?}", error.vendor_text()));
        let rules = &self.warehouse.capabilities().rules;
        let cell = |(cell, kind): (Option<_>, &ColumnType)| {
            cell.map(|text| normalise(text, *kind, rules).to_string())
        };
        let rows = rows.into_iter().map(|row| row.into_iter().zip(&kinds).map(cell).collect());
        sorted(rows.collect()).into()
    }

    /// Returns the history's versions as `KEY VALUE FROM..TO`, sorted, with times in seconds after `START`.
    pub async fn versions(&self, key: &str, value: &str) -> Vec<String> {
        let times = ["_skippr_valid_from", "_skippr_valid_to"].map(|name| (name, "timestamp"));
        let rows = self.view("history", &[[(key, "text"), (value, "text")], times].concat()).await;
        let describe = |row: &Value| {
            let seconds =
                |cell: &Value| Some(time::from_iso(cell.as_str()?)?.micros / SECOND - START);
            let [key, value] = [0, 1].map(|place| row[place].as_str().unwrap_or("-"));
            let (from, to) = (seconds(&row[2]).unwrap(), seconds(&row[3]).map(|to| to.to_string()));
            format!("{key} {value} {from}..{}", to.unwrap_or_default())
        };
        let mut versions: Vec<_> = rows.as_array().unwrap().iter().map(describe).collect();
        versions.sort();
        versions
    }

    /// Returns the text of every cell that could hold an item's value, in the table, the history and the inbox.
    pub async fn all_text(&self) -> String {
        let (target, catalogue) = self.catalogued().await;
        let mut text = String::new();
        let cells: Vec<_> =
            target.data_fields().iter().chain([target.rescued()]).cloned().collect();
        if let Some(lake) = self.warehouse.lake() {
            for table in [
                target.name.clone(),
                target.table(names::HISTORY),
                format!("{}_history", target.name),
            ] {
                text += &format!("{:?}", lake.cells(&table, &cells, true).await);
            }
            return text;
        }
        let payload = [Field::new(0, "payload", ColumnType::Text)];
        for (prefix, fields) in
            [("", &cells[..]), (names::HISTORY, &cells), (names::INBOX, &payload)]
        {
            let table = target.table(prefix);
            if catalogue.has(&table) {
                let select = |syntax: &dyn Definitions| {
                    let as_text =
                        |field: &Field| syntax.to_text(&syntax.column("t", field), field.kind);
                    let texts = Vec::from_iter(fields.iter().map(as_text)).join(", ");
                    format!("SELECT {texts} FROM {} AS t", syntax.table(&table))
                };
                text += &format!("{:?}", self.warehouse.sql(select).await);
            }
        }
        text
    }

    /// Asserts, as `verify` does, that each row equals the one that its record's item would be encoded as.
    pub async fn assert_rows_are_of(&self, records: &[Record]) {
        let (target, rows) = self.stored_rows(RowSet::All).await;
        assert_eq!(rows.len(), records.len());
        for record in records {
            let change = RecordReader::new(None).read(&record.to_json(&self.table)).unwrap();
            let wanted = batch_of(&target, &[&change]).into_rows().remove(0);
            let stored = rows
                .iter()
                .find(|row| target.decoder().key_of(row).as_ref() == Some(&change.key))
                .unwrap();
            assert_eq!(target.decoder().content(stored), target.decoder().content(&wanted));
        }
    }

    /// Returns the appends that wait in the inbox.
    pub async fn appends(&self) -> Vec<Waiting> {
        let (target, catalogue) = self.catalogued().await;
        self.warehouse.reads().waiting(&target, &catalogue).await.unwrap()
    }

    pub async fn waiting(&self) -> u64 {
        self.appends().await.iter().map(|append| append.changes).sum()
    }

    /// Migrates the table to the configuration that has `section`.
    pub async fn migrate(&self, section: &str) -> Plan {
        migrate(&self.configured(section)).await.unwrap()
    }

    pub async fn merge(&self) -> Merged {
        self.writer().pipeline.merger.merge(&self.table).await.unwrap()
    }

    pub async fn assert_rows(&self, expected: Value) {
        assert_eq!(self.rows().await, sorted(expected.as_array().unwrap().clone()));
    }

    /// Applies each batch in turn, and asserts that the table ends as `expected`.
    pub async fn check(&self, batches: &[&[Record]], expected: Value) {
        let writer = self.writer();
        for batch in batches {
            writer.commit(batch).await;
        }
        self.assert_rows(expected).await;
    }

    /// Asserts what `select` returns. Iceberg has no views, so there this asserts that none was made.
    pub async fn assert_view(&self, view: &str, column: &str, expected: &[&str]) {
        match self.warehouse.lake() {
            Some(lake) => {
                assert_eq!(lake.cells(&format!("{}_{view}", self.table), &[], false).await, None)
            }
            None => assert_eq!(self.select(view, column).await, expected),
        }
    }

    pub async fn drop_column(&self, name: &str) {
        if let Some(lake) = self.warehouse.lake() {
            return lake.by_hand(&format!("DROP COLUMN {name}"), &self.table).await;
        }
        let syntax = self.warehouse.syntax();
        let (table, column) = (syntax.table(&self.table), syntax.quote(name));
        self.warehouse.sql(|_| format!("ALTER TABLE {table} DROP COLUMN {column}")).await;
    }

    pub async fn clean_up(&self) {
        if let Some(target) = self.warehouse.schema().load(&self.table).await.unwrap() {
            self.drop_target(&target).await;
        }
    }

    pub async fn drop_target(&self, target: &Target) {
        let (_, tables) = self.warehouse.schema().owned_objects(target).await.unwrap();
        self.warehouse.admin(None).drop_views(target).await.unwrap();
        self.warehouse.admin(None).drop_tables(&tables).await.unwrap();
    }
}

impl Writer {
    /// Returns the same writer, which retries nothing.
    pub fn impatient(self) -> Self {
        let retry = Retry { patience: Some(Duration::ZERO), ..Retry::default() };
        Self { pipeline: self.pipeline.with_retry(retry), ..self }
    }

    pub async fn apply(&self, records: &[Record]) -> Outcome {
        let mut reader = RecordReader::new(None);
        let records: Vec<_> =
            records.iter().map(|record| reader.read(&record.to_json(&self.table))).collect();
        self.pipeline.writer.apply(&records).await
    }

    /// Takes the records as the function takes a batch.
    pub async fn take(&self, records: &[Record]) -> Outcome {
        let texts: Vec<_> = records.iter().map(|record| record.to_json(&self.table)).collect();
        self.take_texts(&texts).await
    }

    pub async fn take_texts(&self, texts: &[String]) -> Outcome {
        let json = format!(r#"{{"Records":[{}]}}"#, texts.join(","));
        let Ok(Event::Records(records, _)) = event::read(&json) else { panic!("this is no batch") };
        inbox::take_batch(&self.pipeline, &json, &records).await
    }

    /// Merges the table's objects in the inbox, as the function does.
    pub async fn drain(&self) -> Drained {
        let inbox = self.pipeline.settings.inbox.as_ref().unwrap();
        inbox::merge(&self.pipeline, inbox, vec![(self.table.clone(), Attempt::USUAL)])
            .await
            .remove(0)
    }

    pub async fn commit(&self, records: &[Record]) -> Counts {
        self.apply(records).await.into_result().unwrap()
    }

    /// Writes an item as a snapshot does. `stamp` and `read_by` are in seconds after `START`.
    pub async fn snapshot(&self, record: Record, stamp: i64, read_by: i64) {
        self.unstreamed(record, stamp, Timing::ReadBy((START + read_by) * SECOND)).await;
    }

    pub async fn unstreamed(&self, record: Record, stamp: i64, timing: Timing) {
        let mut change = RecordReader::new(None).read(&record.to_json(&self.table)).unwrap();
        change.origin = Origin::unstreamed(&change.origin.source, timing);
        change.token = OrderToken::first_at((START + stamp) * SECOND);
        self.pipeline.writer.apply(&[Ok(change)]).await.into_result().unwrap();
    }

    pub async fn refusal(&self, records: &[Record]) -> String {
        self.apply(records).await.into_result().unwrap_err().to_string()
    }
}

/// Returns the lock of a migration that some other process has just begun.
pub fn migration_lock() -> Lock {
    let (id, leased_until) = (format!("{}held", names::STAGING), Some(time::now() + 180 * SECOND));
    Lock { id, purpose: Purpose::Migrate(Phase::Copying), leased_until, fence: "held".to_owned() }
}

/// Conceals and encodes the changes as a write would.
pub fn batch_of(target: &Target, changes: &[&Change]) -> Batch {
    let concealer = Concealer { target, hash_key: Some(&HashKey::new(HASH_KEY)) };
    let seen = &mut Observations::unsampled();
    let stored = changes.iter().map(|change| change.to_stored(concealer, seen).unwrap());
    Batch::new(target, &Vec::from_iter(stored))
}

/// Runs `work` on a runtime with a real clock. The caller blocks, so any virtual clock stands still.
pub fn on_engine<T: Send>(work: impl AsyncFnOnce() -> T + Send) -> T {
    static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());
    std::thread::scope(|scope| scope.spawn(|| RUNTIME.block_on(work())).join().unwrap())
}

pub fn sorted(mut rows: Vec<Value>) -> Vec<Value> {
    rows.sort_by_cached_key(Value::to_string);
    rows
}

pub fn hashed(text: &str) -> String {
    use aws_lc_rs::hmac;
    let key = hmac::Key::new(hmac::HMAC_SHA256, HASH_KEY.as_bytes());
    hex::encode(hmac::sign(&key, text.as_bytes()))
}
