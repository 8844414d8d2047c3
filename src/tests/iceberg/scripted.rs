//! Sends a catalogue's calls as scripts, so that the faults and the simulator of the warehouses apply to Iceberg too.

use std::any::Any;
use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use arrow_array::cast::AsArray;
use arrow_schema::DataType;
use async_trait::async_trait;
use iceberg::TableUpdate;
use iceberg::spec::Schema;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use serde_json::{Value, from_value, json};
use tokio::sync::mpsc;

use crate::aws::{Aws, Secret};
use crate::base::deadline::Deadline;
use crate::base::error::{Error, Result};
use crate::destination::sql::{Pages, Payload, Script, Transport};
use crate::destination::vendors::iceberg::Lake;
use crate::destination::vendors::iceberg::catalog::{Catalog, Commit, Loaded, Properties};
use crate::destination::vendors::iceberg::table::Scan;
use crate::destination::vendors::iceberg::tables::{from_catalog, in_catalog};
use crate::destination::{Access, Address};
use crate::target::{Field, Row};

#[derive(Clone)]
pub struct ScriptedLake {
    pub lake: Lake,
    /// The same tables, without scripts or faults.
    pub bare: Lake,
    calls: Calls,
}

#[derive(Clone)]
struct Calls {
    transport: Arc<dyn Transport>,
    aws: Aws,
    /// The local folder, and those of its files whose text a commit has carried. It is set once a test watches.
    watched: Option<Arc<Mutex<HashSet<PathBuf>>>>,
    folder: Option<PathBuf>,
}

impl ScriptedLake {
    pub fn new(url: &str, aws: Aws, folder: Option<PathBuf>) -> Self {
        let mut secret = Secret::given("DYNAMERGE_SECRET", None);
        secret.aws = aws.clone();
        let destination =
            Address::parse(url).unwrap().connect(secret.into(), Access::Write).unwrap();
        let bare = (&*destination as &dyn Any).downcast_ref::<Lake>().unwrap().clone();
        let calls =
            Calls { transport: Arc::new(Served(bare.catalog.clone())), aws, watched: None, folder };
        Self::of(bare, calls)
    }

    fn of(bare: Lake, calls: Calls) -> Self {
        let mut lake = bare.clone();
        lake.catalog = Arc::new(calls.clone());
        Self { lake, bare, calls }
    }

    pub fn through(self, wrap: impl FnOnce(Arc<dyn Transport>) -> Arc<dyn Transport>) -> Self {
        let (transport, watched) =
            (wrap(self.calls.transport), self.calls.watched.unwrap_or_default());
        watched
            .lock()
            .unwrap()
            .extend(self.calls.folder.iter().flat_map(|folder| parquet_files(folder)));
        Self::of(self.bare, Calls { transport, watched: Some(watched), ..self.calls })
    }

    /// Returns these fields of the table's rows, or `None` without such a table.
    pub async fn cells(
        &self,
        table: &str,
        fields: &[Field],
        with_deleted: bool,
    ) -> Option<Vec<Row>> {
        let fields = Vec::from_iter(
            fields.iter().enumerate().map(|(slot, field)| Field { slot, ..field.clone() }),
        );
        let (scan, mut rows) =
            (Scan { fields: fields.iter().collect(), with_deleted, ..Scan::default() }, Vec::new());
        let contents = self.bare.table(table).await.unwrap()?.contents().await.unwrap();
        contents.visit(&scan, |found| rows.push(found.row)).await.unwrap();
        Some(rows)
    }

    /// Does what another engine may do to a table, or with `DROP COLUMN NAME` as `verb` to one column.
    pub async fn by_hand(&self, verb: &str, table: &str) {
        serve(&*self.bare.catalog, script(verb, table, Value::Null)).await.unwrap();
    }
}

pub fn script(verb: &str, table: &str, arguments: Value) -> Script {
    let statements = vec![format!("{verb} {}", from_catalog(in_catalog(table).unwrap_or(table)))];
    Script { statements, payloads: vec![Payload::Json(arguments.to_string())], ..Script::default() }
}

/// Makes the call that a script stands for. The one cell of the result is JSON.
pub async fn serve(catalog: &dyn Catalog, script: Script) -> Result<Vec<Row>> {
    let (verb, table) = script.statements[0].rsplit_once(' ').unwrap();
    let Payload::Json(arguments) = &script.payloads[0] else { panic!("this is no call") };
    let (table, mut arguments) =
        (in_catalog(table).unwrap_or_default(), serde_json::from_str::<Value>(arguments).unwrap());
    let metadata = |loaded: Option<Loaded>| json!(loaded.map(|loaded| loaded.metadata));
    let reply = match verb {
        "SELECT NAMES" => json!(catalog.list().await?),
        "SELECT" => metadata(catalog.load(table).await?),
        "DROP TABLE" => json!(catalog.drop_table(table).await?),
        "CREATE TABLE" => {
            let (schema, properties) = from_value(arguments).unwrap();
            json!(catalog.create(table, schema, properties).await?)
        }
        "UPDATE" => {
            let [requirements, updates] =
                ["requirements", "updates"].map(|part| arguments[part].take());
            let commit = Commit {
                requirements: from_value(requirements).unwrap(),
                updates: from_value(updates).unwrap(),
            };
            metadata(catalog.commit(table, commit).await?)
        }
        _ => {
            let column = verb.strip_prefix("DROP COLUMN ").unwrap();
            let loaded =
                catalog.load(table).await?.ok_or_else(|| Error::fatal("there is no such table"))?;
            let kept = loaded
                .metadata
                .current_schema()
                .as_struct()
                .fields()
                .iter()
                .filter(|field| field.name != column);
            let id =
                loaded.metadata.schemas_iter().map(|schema| schema.schema_id()).max().unwrap() + 1;
            let schema =
                Schema::builder().with_schema_id(id).with_fields(kept.cloned()).build().unwrap();
            let updates = vec![
                TableUpdate::AddSchema { schema },
                TableUpdate::SetCurrentSchema { schema_id: -1 },
            ];
            metadata(catalog.commit(table, Commit { requirements: Vec::new(), updates }).await?)
        }
    };
    Ok(vec![vec![Some(reply.to_string().into())]])
}

struct Served(Arc<dyn Catalog>);

#[async_trait]
impl Transport for Served {
    async fn run(&self, script: Script, _: Deadline, pages: Pages) -> Result<()> {
        // A folder answers at once, so racing writers would otherwise never meet.
        tokio::task::yield_now().await;
        pages.send(serve(&*self.0, script).await?).await
    }
}

impl Calls {
    async fn send(&self, script: Script) -> Result<Value> {
        let (pages, mut arriving) = mpsc::channel(1);
        self.transport.run(script, Deadline::NONE, Pages(pages)).await?;
        Ok(serde_json::from_str(arriving.try_recv().unwrap()[0][0].as_ref().unwrap()).unwrap())
    }

    async fn loaded(&self, name: &str, script: Script) -> Result<Option<Loaded>> {
        let reply = Some(self.send(script).await?).filter(Value::is_object);
        reply.map(|metadata| Loaded::parse(name, &metadata, self.aws.clone())).transpose()
    }
}

#[async_trait]
impl Catalog for Calls {
    async fn list(&self) -> Result<Vec<String>> {
        Ok(from_value(self.send(script("SELECT NAMES", "", Value::Null)).await?).unwrap())
    }

    async fn load(&self, name: &str) -> Result<Option<Loaded>> {
        self.loaded(name, script("SELECT", name, Value::Null)).await
    }

    async fn create(&self, name: &str, schema: Schema, properties: Properties) -> Result<()> {
        self.send(script("CREATE TABLE", name, json!([schema, properties]))).await.map(drop)
    }

    /// The script carries the text of the table's new files, as a warehouse's carries its rows.
    async fn commit(&self, name: &str, commit: Commit) -> Result<Option<Loaded>> {
        let mut script = script("UPDATE", name, json!(commit));
        if let Some((watched, folder)) = self.watched.as_ref().zip(self.folder.as_ref()) {
            let new = parquet_files(&folder.join(name))
                .filter(|file| watched.lock().unwrap().insert(file.clone()));
            script.payloads.extend(new.map(|file| Payload::Json(text_of(&file))));
        }
        self.loaded(name, script).await
    }

    async fn drop_table(&self, name: &str) -> Result<bool> {
        Ok(self.send(script("DROP TABLE", name, Value::Null)).await? == true)
    }
}

pub fn parquet_files(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let paths =
        walkdir::WalkDir::new(folder).into_iter().flatten().map(walkdir::DirEntry::into_path);
    paths.filter(|path| path.extension().is_some_and(|extension| extension == "parquet"))
}

/// Returns every cell of a file's text columns, a line for each.
pub fn text_of(file: &Path) -> String {
    let mut text = String::new();
    let Ok(file) = std::fs::File::open(file) else { return text };
    for batch in ParquetRecordBatchReaderBuilder::try_new(file).unwrap().build().unwrap() {
        for column in
            batch.unwrap().columns().iter().filter(|column| *column.data_type() == DataType::Utf8)
        {
            column.as_string::<i32>().iter().flatten().for_each(|cell| text.extend([cell, "\n"]));
        }
    }
    text
}
