//! Logins and refusals of REST catalogues, and Glue's.

use std::sync::Arc;

use serde_json::json;
use wiremock::matchers::{header, method, path};
use wiremock::{Mock, MockServer, ResponseTemplate};

use super::{ScriptedLake, emulator};
use crate::aws::Secret;
use crate::base::error::Kind;
use crate::destination::{Access, Address};
use crate::tests::bed::Bed;
use crate::tests::records::{id, remove, set};
use crate::tests::store::Store;

#[tokio::test]
async fn a_token_is_renewed_and_throttling_is_retried() {
    let (server, tables) = (MockServer::start().await, "/v1/w/namespaces/n/tables");
    let reply = |status, body| ResponseTemplate::new(status).set_body_json(body);
    let token = |token| {
        Mock::given(path("/v1/oauth/tokens"))
            .respond_with(reply(200, json!({"access_token": token})))
    };
    let with = |token: &str| {
        Mock::given(path(tables)).and(header("Authorization", format!("Bearer {token}")))
    };
    let mocks = [
        token("old").up_to_n_times(1),
        token("new"),
        Mock::given(method("GET"))
            .and(path("/v1/config"))
            .respond_with(reply(200, json!({"overrides": {"prefix": "w"}}))),
        with("old").respond_with(reply(419, json!({}))),
        with("new").respond_with(reply(429, json!({}))).up_to_n_times(1),
        // This is not the catalogue's own 404, so it must not pass for an empty namespace.
        with("new").respond_with(ResponseTemplate::new(404)).up_to_n_times(1),
        with("new").respond_with(reply(200, json!({"identifiers": []}))),
    ];
    for mock in mocks {
        mock.mount(&server).await;
    }
    let secret =
        Secret::given("DYNAMERGE_SECRET", Some(r#"{"client_id": "a", "client_secret": "b"}"#));
    let address = Address::parse(&format!("iceberg+{}?namespace=n", server.uri())).unwrap();
    let lake = address.connect(Arc::new(secret), Access::Write).unwrap();
    for expected in [Some(Kind::Authentication), Some(Kind::Transient), Some(Kind::Fatal), None] {
        assert_eq!(lake.schema().targets().await.err().map(|error| error.kind()), expected);
    }
}

#[tokio::test]
async fn a_target_is_written_and_migrated_in_glue() {
    let mut bed = Bed::new("iceberg");
    let url = format!("iceberg+glue://{0}?location=s3://files/{0}", bed.table);
    bed.warehouse = Store::Lake(ScriptedLake::new(&url, emulator(), None));
    let batches = [[set(1, "a", "x"), set(1, "b", "x")], [set(2, "a", "y"), remove(2, id("b"))]];
    bed.check(&[&batches[0], &batches[1], &batches[0]], json!([{"id": "a", "v": "y"}])).await;
    bed.migrate("columns.v = { type = 'text', name = 'w' }").await;
    bed.assert_rows(json!([{"id": "a", "w": "y"}])).await;
}

#[test]
fn a_wrong_url_names_its_fault() {
    for (url, cause) in [
        ("iceberg:s3://bucket/lake", "iceberg+glue://"),
        ("iceberg:file:///lake", "`file:`"),
        ("iceberg:~/lake", "`~`"),
        ("iceberg:lake&write=copy-on-write", "follows a `?`"),
        ("iceberg:lake?write=fast", "copy-on-write"),
        ("iceberg+s3tables://arn:aws:s3tables:us-east-1:1:bucket/b/n", "not its ARN"),
        ("iceberg+s3tables://bucket/Sales", "a name that AWS does not take"),
        ("iceberg+s3tables://b*/n", "a table bucket's name"),
        ("iceberg+glue://sales", "needs a `location`"),
        ("iceberg+glue://sales?location=s3://b/*", "more than letters"),
        ("iceberg+http://example.com/catalog?namespace=n", "iceberg+https"),
        ("iceberg+https://example.com/catalog", "needs a `namespace`"),
    ] {
        let secret = Arc::new(Secret::given("DYNAMERGE_SECRET", None));
        let error = Address::parse(url)
            .and_then(|address| address.connect(secret, Access::Read))
            .err()
            .unwrap();
        assert!(error.to_string().contains(cause), "{url}: {error}");
    }
}
