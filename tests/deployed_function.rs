//! The function as it is deployed: with Secrets Manager, over TLS, and with an inbox.

use serde_json::{Value, json};

use crate::support::dynamodb::{MOTO, call, unique_name};
use crate::support::{Answer, Record, Sandbox, event, service};

fn secrets_manager(operation: &str, body: Value) -> Value {
    call(&service(MOTO), "secretsmanager", &format!("secretsmanager.{operation}"), &body)
}

#[test]
fn the_secret_is_kept_until_the_warehouse_refuses_it() {
    let name = unique_name();
    let created =
        secrets_manager("CreateSecret", json!({"Name": name, "SecretString": "outdated"}));
    let rotate = |password: &str| {
        secrets_manager("PutSecretValue", json!({"SecretId": name, "SecretString": password}))
    };
    let sandbox = Sandbox::new().with_aws().with_clickhouse().with("DYNAMERGE_SECRET", "");
    let sandbox = sandbox.with("DYNAMERGE_SECRET_ARN", created["ARN"].as_str().unwrap());
    let password = service("DYNAMERGE_TEST_CLICKHOUSE_SECRET");
    let mut function = sandbox.function();
    let batch = |sequence| event(&[Record::put("a", sequence).table(&name)]);
    assert_eq!(function.invoke(batch(1)), Answer::failed_at("1"));
    rotate(&password);
    assert_eq!(function.invoke(batch(1)), Answer::committed());
    rotate("never read");
    assert_eq!(function.invoke(batch(2)), Answer::committed());
    assert!(!function.output().contains("outdated") && !function.output().contains(&password));
}

#[test]
fn clickhouse_is_reached_over_tls_only_with_a_trusted_certificate() {
    let name = unique_name();
    let sandbox = Sandbox::new()
        .with_clickhouse()
        .with("DYNAMERGE_DESTINATION", &service("DYNAMERGE_TEST_CLICKHOUSE_TLS"));
    sandbox.run(&["doctor", &name]).exits(1).prints(&["problem  connection", "certificate"]);
    let sandbox = sandbox.with("SSL_CERT_FILE", &service("DYNAMERGE_TEST_CA"));
    assert_eq!(
        sandbox.function().invoke(event(&[Record::put("a", 1).table(&name)])),
        Answer::committed()
    );
    assert_eq!(sandbox.column(&name, "id"), json!(["a"]));
}

#[test]
fn changes_wait_in_the_inbox_until_the_scheduled_merge() {
    let sandbox = Sandbox::new().configured("inbox = true");
    let waiting_and_rows = || {
        let status = &sandbox.run(&["status", "--json"]).exits(0).json()[0];
        json!([status["waiting"], status["rows"]])
    };
    let batch = event(&[Record::put("a", 1), Record::put("b", 2)]);
    assert_eq!(sandbox.function().invoke(batch), Answer::committed());
    assert_eq!(waiting_and_rows(), json!([2, 0]));
    let mut function = sandbox.function();
    assert_eq!(function.invoke(json!({"merge": true})), Answer::committed());
    assert!(function.metrics()[0]["InboxAgeSeconds"].is_u64(), "{}", function.output());
    drop(function);
    assert_eq!(waiting_and_rows(), json!([0, 2]));
}
