//! AWS as the tests see it: an emulator, or an endpoint that refuses everything.

use std::sync::LazyLock;

use aws_config::{BehaviorVersion, Region};
use aws_sdk_s3::config::Credentials;
use tokio::runtime::Runtime;
use wiremock::{Mock, MockServer, ResponseTemplate, matchers::any};

pub const REGION: &str = "us-east-1";
pub const CREDENTIAL: &str = "testing";

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());

pub fn emulator() -> String {
    super::service("DYNAMERGE_TEST_AWS")
}

/// Returns the URL of a server that refuses everything, so that no unexpected AWS call leaves the machine.
pub fn refusing_endpoint() -> &'static str {
    static SERVER: LazyLock<(MockServer, String)> = LazyLock::new(|| {
        let start = async {
            let server = MockServer::builder().disable_request_recording().start().await;
            Mock::given(any()).respond_with(ResponseTemplate::new(403)).mount(&server).await;
            let address = server.uri();
            (server, address)
        };
        // This blocks on another thread, since the caller may be an async test.
        std::thread::spawn(|| RUNTIME.block_on(start)).join().unwrap()
    });
    &SERVER.1
}

/// A new S3 bucket in the emulator.
pub struct Bucket {
    client: aws_sdk_s3::Client,
    pub name: String,
}

impl Bucket {
    pub fn create() -> Self {
        let config = aws_sdk_s3::Config::builder()
            .behavior_version(BehaviorVersion::latest())
            .endpoint_url(emulator())
            .force_path_style(true)
            .region(Region::new(REGION))
            .credentials_provider(Credentials::new(CREDENTIAL, CREDENTIAL, None, None, "tests"));
        let client = aws_sdk_s3::Client::from_conf(config.build());
        let name = format!("test-{:016x}", fastrand::u64(..));
        let created = RUNTIME.block_on(client.create_bucket().bucket(&name).send());
        created.expect("the AWS emulator makes a bucket; run `make services`");
        Self { client, name }
    }

    pub fn put(&self, key: &str, content: impl Into<Vec<u8>>) {
        let put = self.client.put_object().bucket(&self.name).key(key).body(content.into().into());
        RUNTIME.block_on(put.send()).unwrap();
    }

    pub fn keys(&self) -> Vec<String> {
        let listing = RUNTIME.block_on(self.client.list_objects_v2().bucket(&self.name).send());
        listing.unwrap().contents.into_iter().flatten().filter_map(|object| object.key).collect()
    }

    pub fn url(&self, prefix: &str) -> String {
        format!("s3://{}/{prefix}", self.name)
    }
}
