//! Iceberg's test beds, and the tests of what only Iceberg does.

mod files;
mod loading;
mod protocol;
mod readers;
mod rest;
pub mod scripted;
pub mod trino;

use std::path::Path;
use std::sync::{Arc, Once};

use aws_config::{BehaviorVersion, Region, SdkConfig};
use aws_credential_types::Credentials;
use aws_credential_types::provider::SharedCredentialsProvider;
pub use scripted::ScriptedLake;

use super::bed::{Bed, on_engine};
use super::store::Store;
use crate::aws::Aws;
use crate::destination::vendors::iceberg::table::Table;

/// Returns the lake that a bed of this name has, if any. Each bed has a folder or a namespace of its own.
pub fn lake(name: &str, folder: &Path, namespace: &str) -> Option<ScriptedLake> {
    let folder = folder.join("lake");
    let local = |options| {
        ScriptedLake::new(
            &format!("iceberg:{}{options}", folder.display()),
            Aws::default(),
            Some(folder.clone()),
        )
    };
    match name {
        "iceberg" => Some(local("")),
        "iceberg_copy_on_write" => Some(local("?write=copy-on-write")),
        "s3_tables" | "trino" => Some(ScriptedLake::new(
            &format!("iceberg+s3tables://lake/{namespace}"),
            emulator(),
            None,
        )),
        _ => None,
    }
}

/// Returns the emulator's account, which has the table bucket `lake`, and the ordinary bucket `files`.
fn emulator() -> Aws {
    let url = std::env::var("DYNAMERGE_TEST_MINISTACK")
        .expect("run `make services`, and export .tools/services.env");
    let signed = |service| {
        format!(
            "AWS4-HMAC-SHA256 Credential=testing/20240101/us-east-1/{service}/aws4_request, SignedHeaders=host, Signature=0"
        )
    };
    static BUCKETS: Once = Once::new();
    let make_buckets = async || {
        for (service, path, body) in
            [("s3tables", "buckets", r#"{"name":"lake"}"#), ("s3", "files", "")]
        {
            let request = reqwest::Client::new()
                .put(format!("{url}/{path}"))
                .header("Authorization", signed(service));
            let status = request.body(body).send().await.unwrap().status();
            assert!(status.is_success() || status == 409, "{status}");
        }
    };
    BUCKETS.call_once(|| on_engine(make_buckets));
    let config = SdkConfig::builder()
        .behavior_version(BehaviorVersion::latest())
        .region(Region::new("us-east-1"))
        .endpoint_url(url)
        .credentials_provider(SharedCredentialsProvider::new(Credentials::new(
            "testing", "testing", None, None, "test",
        )));
    Aws { sdk: Arc::new(config.build().into()), ..Aws::default() }
}

impl Bed {
    /// Returns a bed for the same folder, with no option in its URL and nothing cached.
    fn reopened(&self) -> Self {
        let mut bed = self.clone();
        bed.warehouse = Store::Lake(lake("iceberg", &self.path(""), "").unwrap());
        bed
    }

    async fn iceberg_table(&self) -> Table {
        self.warehouse.lake().unwrap().bare.table(&self.table).await.unwrap().unwrap()
    }
}

/// Returns a figure from the summary of the table's current snapshot.
fn figure(table: &Table, name: &str) -> u64 {
    table.metadata.current_snapshot().unwrap().summary().additional_properties[name]
        .parse()
        .unwrap()
}
