//! DynamoDB exports, as DynamoDB lays them out.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::io::Write;

use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::{Compression, write::GzEncoder};
use md5::{Digest, Md5};
use serde_json::{Value, json};

use super::dynamodb::item;
use super::scripted::TABLE_ARN;
use super::{Run, Sandbox, TIME};

pub const FOLDER: &str = "dump/AWSDynamoDB/0123-abcd";

/// An export that was taken some weeks after `TIME`.
pub struct Export {
    pub summary: Value,
    pub listed: Vec<Value>,
    pub data: BTreeMap<String, Vec<u8>>,
}

pub fn checksum(bytes: &[u8]) -> String {
    BASE64_STANDARD.encode(Md5::digest(bytes))
}

impl Export {
    pub fn full() -> Self {
        let lines = ["a", "b"].map(|id| json!({"Item": item(id, "exported")}));
        Self::new(
            &format!("{FOLDER}/data"),
            json!({"exportTime": "2024-01-01T00:00:00.000Z"}),
            &lines,
        )
    }

    pub fn of_items(per_file: usize, items: impl Iterator<Item = Value>) -> Self {
        let lines: Vec<_> = items.map(|item| json!({"Item": item})).collect();
        Self::in_files_of(per_file, &format!("{FOLDER}/data"), Self::full().summary, &lines)
    }

    pub fn incremental() -> Self {
        let written = json!({"WriteTimestampMicros": {"N": format!("{}000123", TIME + 60)}});
        let line = |id: &str, image: &str| json!({"Metadata": written, "Keys": {"id": {"S": id}}, image: item(id, "exported")});
        let summary = json!({"exportType": "INCREMENTAL_EXPORT", "exportFromTime": "2023-11-14T00:00:00.000Z"});
        Self::new("dump/AWSDynamoDB/data", summary, &[line("a", "OldImage"), line("b", "NewImage")])
    }

    /// Builds an export with one data file for each line.
    pub fn new(folder: &str, summary: Value, lines: &[impl Display]) -> Self {
        Self::in_files_of(1, folder, summary, lines)
    }

    pub fn in_files_of(count: usize, folder: &str, summary: Value, all: &[impl Display]) -> Self {
        let mut export = Self { summary, listed: Vec::new(), data: BTreeMap::new() };
        for (number, lines) in all.chunks(count).enumerate() {
            let mut zipped = GzEncoder::new(Vec::new(), Compression::fast());
            zipped
                .write_all(
                    lines.iter().map(|line| format!("{line}\n")).collect::<String>().as_bytes(),
                )
                .unwrap();
            let (key, bytes) = (format!("{folder}/{number}.json.gz"), zipped.finish().unwrap());
            export.listed.push(
                json!({"itemCount": lines.len(), "md5Checksum": checksum(&bytes), "dataFileS3Key": key}),
            );
            export.data.insert(key, bytes);
        }
        export
            .with("exportArn", format!("{TABLE_ARN}/export/0123-abcd"))
            .with("tableArn", TABLE_ARN)
            .with("outputFormat", "DYNAMODB_JSON")
            .with("itemCount", all.len())
    }

    pub fn with(mut self, field: &str, value: impl Into<Value>) -> Self {
        self.summary[field] = value.into();
        self
    }

    pub fn files(self) -> BTreeMap<String, Vec<u8>> {
        self.files_in(FOLDER)
    }

    /// Returns the export's files by path, with the manifests in `folder`.
    pub fn files_in(self, folder: &str) -> BTreeMap<String, Vec<u8>> {
        let listed = self.listed.iter().map(|file| format!("{file}\n")).collect();
        let mut files = self.data;
        for (name, text) in [("summary", self.summary.to_string()), ("files", listed)] {
            files.insert(format!("{folder}/manifest-{name}.md5"), checksum(text.as_bytes()).into());
            files.insert(format!("{folder}/manifest-{name}.json"), text.into());
        }
        files
    }

    pub fn write(self, sandbox: &Sandbox) {
        self.files().into_iter().for_each(|(name, bytes)| sandbox.write(&name, bytes));
    }

    pub fn load(self, sandbox: &Sandbox, flags: &[&str]) -> Run {
        self.write(sandbox);
        sandbox.run(&[&["backfill", "Items", "--from-export", "dump"], flags].concat())
    }
}
