//! `--region` and `--profile`.

use wiremock::matchers::any;
use wiremock::{Mock, MockServer, ResponseTemplate};

use crate::support::dynamodb::{LOCAL, Table};
use crate::support::{Sandbox, assert_mentions};

fn with_profile(sandbox: Sandbox) -> Sandbox {
    let keys = "aws_access_key_id = OTHERKEY\naws_secret_access_key = secret";
    sandbox.write(".aws/config", format!("[profile other]\nregion = eu-north-1\n{keys}\n"));
    sandbox
}

#[tokio::test(flavor = "multi_thread")]
async fn region_and_profile_take_precedence_as_in_the_aws_cli() {
    let server = MockServer::start().await;
    Mock::given(any()).respond_with(ResponseTemplate::new(403)).mount(&server).await;
    for (variable, flags, key, region) in [
        ("us-east-1", &["--region", "sa-east-1"][..], "testing", "sa-east-1"),
        ("us-east-1", &["--profile", "other"], "OTHERKEY", "us-east-1"),
        ("", &["--profile", "other"], "OTHERKEY", "eu-north-1"),
        ("", &["--profile", "other", "--region", "sa-east-1"], "OTHERKEY", "sa-east-1"),
    ] {
        let sandbox = with_profile(Sandbox::new().with("AWS_ENDPOINT_URL", &server.uri()));
        let mut command = sandbox.command(Sandbox::CLI);
        if variable.is_empty() {
            command.env_remove("AWS_REGION");
        }
        command.args(["backfill", "Orders"]).args(flags).output().unwrap();
        let request = server.received_requests().await.unwrap().pop().unwrap();
        let signature = request.headers["authorization"].to_str().unwrap();
        assert_mentions(
            signature,
            &[&format!("Credential={key}/"), &format!("/{region}/dynamodb/")],
        );
    }
}

#[test]
fn a_mistyped_profile_or_region_is_refused_with_no_fallback() {
    let table = Table::create(LOCAL);
    let sandbox = with_profile(table.sandbox());
    sandbox
        .run(&["backfill", &table.name, "--profile", "othre"])
        .exits(2)
        .logs(&["profile \"othre\""]);
    sandbox.run(&["backfill", &table.name, "--region", "EU West"]).exits(2).logs(&["eu-west-1"]);
}

#[test]
fn suggested_commands_repeat_the_region_flag() {
    let table = Table::create(LOCAL);
    table.set_stream(None);
    let run = table.sandbox().run(&["doctor", &table.name, "--region", "us-east-1"]);
    run.exits(1).prints(&["aws --region us-east-1 dynamodb update-table"]);
    let run = table.sandbox().run(&["follow", &table.name, "--region", "us-east-1"]);
    run.exits(1).logs(&[&format!("dynamerge doctor {} --region us-east-1", table.name)]);
}
