//! BigQuery's errors and unusual replies, sent to the executables by a mock server in front of the stand-in.

use std::collections::{HashSet, VecDeque};
use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde_json::{Value, json};
use tokio::runtime::Runtime;
use wiremock::matchers::{path, path_regex, query_param};
use wiremock::{Mock, MockServer, Request, ResponseTemplate};

use crate::support::scripted::Scripted;
use crate::support::{Answer, Function, Record, Sandbox, assert_mentions, event, lines, service};

const PROJECT: &str = "/bigquery/v2/projects/stand-in";
const CONFLICT: &str = "Transaction is aborted due to concurrent update against table p:d.t";

/// The scripted outcome of one request. Once the steps run out, the stand-in answers.
#[derive(Clone)]
enum Step {
    Reply(u16, Value),
    /// The stand-in runs the request, and the connection breaks before the reply.
    Lose,
}

struct Stage {
    server: MockServer,
    runtime: Runtime,
    steps: Arc<Mutex<VecDeque<Step>>>,
    table: String,
}

impl Stage {
    fn new() -> Self {
        let runtime = Runtime::new().unwrap();
        let server = runtime.block_on(MockServer::builder().start());
        let table = format!("scripted_{}", fastrand::u64(..));
        let stage = Self { server, runtime, steps: Arc::default(), table };

        let steps = stage.steps.clone();
        let is_lost = move |request: &Request| {
            let step = steps.lock().unwrap().pop_front_if(|step| matches!(step, Step::Lose));
            step.is_some() && forward(request).0 == 200
        };
        let broken = |_: &Request| io::Error::from(io::ErrorKind::ConnectionReset);
        stage.mount(Mock::given(path_regex(PROJECT)).and(is_lost).respond_with_err(broken));

        let steps = stage.steps.clone();
        stage.mount(Mock::given(path_regex(PROJECT)).respond_with(move |request: &Request| {
            let (status, body) = match steps.lock().unwrap().pop_front() {
                Some(Step::Reply(status, body)) => (status, body),
                _ => forward(request),
            };
            ResponseTemplate::new(status).set_body_json(body)
        }));
        stage
    }

    fn mount(&self, mock: Mock) {
        self.runtime.block_on(mock.mount(&self.server));
    }

    fn answer(&self, at: &str, status: u16, body: Value) {
        let reply = ResponseTemplate::new(status).set_body_json(body);
        self.mount(Mock::given(path(at)).respond_with(reply));
    }

    fn play(&self, steps: impl IntoIterator<Item = Step>) {
        *self.steps.lock().unwrap() = steps.into_iter().collect();
    }

    fn requests(&self) -> Vec<Request> {
        self.runtime.block_on(self.server.received_requests()).unwrap()
    }

    /// Runs `work`, and returns its result and the requests that it caused.
    fn during<T>(&self, work: impl FnOnce() -> T) -> (T, Vec<Request>) {
        let earlier = self.requests().len();
        (work(), self.requests().split_off(earlier))
    }

    fn sandbox(&self) -> Sandbox {
        let options =
            format!("location=EU&maximum_bytes_billed=1000&endpoint={}", self.server.uri());
        Sandbox::new()
            .with("DYNAMERGE_DESTINATION", &format!("bigquery://stand-in/dynamerge?{options}"))
            .with("DYNAMERGE_SECRET", &key().to_string())
    }

    fn put(&self, id: &str, sequence: u64) -> Record {
        Record::put(id, sequence).text("note", "hunter2").table(&self.table)
    }

    /// Returns a function that has created its target and written item `a`.
    fn warm(&self, sandbox: &Sandbox) -> Function {
        let mut function = sandbox.function();
        assert_eq!(function.invoke(event(&[self.put("a", 1)])), Answer::committed());
        function
    }

    /// Sends item `b`, with sequence number 2, while the server follows `steps`.
    fn write(&self, function: &mut Function, steps: &[Step]) -> (Answer, Vec<Request>) {
        self.play(steps.to_vec());
        self.during(|| function.invoke(event(&[self.put("b", 2)])))
    }

    /// Asserts that item `b` is written in spite of `steps`, and returns the requests that it took.
    fn survive(&self, steps: &[Step]) -> Vec<Request> {
        let sandbox = self.sandbox();
        let (answer, requests) = self.write(&mut self.warm(&sandbox), steps);
        assert_eq!(answer, Answer::committed());
        assert_eq!(sandbox.column(&self.table, "id"), json!(["a", "b"]));
        requests
    }
}

fn key() -> Value {
    serde_json::from_str(&service("DYNAMERGE_TEST_BIGQUERY_STAND_IN_KEY")).unwrap()
}

fn forward(request: &Request) -> (u16, Value) {
    let (head, body) = exchange(request, "stand-in");
    (head.split(' ').nth(1).unwrap().parse().unwrap(), body)
}

/// Sends the request to the stand-in as if that had the name `host`, and returns the reply's head and body.
fn exchange(request: &Request, host: &str) -> (String, Value) {
    let mut stream = TcpStream::connect(service("DYNAMERGE_TEST_BIGQUERY_STAND_IN")).unwrap();
    let (call, token, length) = (call(request), bearer(request), request.body.len());
    let head = format!(
        "{call} HTTP/1.0\r\nHost: {host}\r\nAuthorization: {token}\r\nContent-Length: {length}\r\n\r\n"
    );
    stream.write_all(&[head.as_bytes(), &request.body].concat()).unwrap();
    let mut reply = String::new();
    stream.read_to_string(&mut reply).unwrap();
    let (head, body) = reply.split_once("\r\n\r\n").unwrap();
    (head.to_owned(), serde_json::from_str(body).unwrap())
}

/// Returns the request's method, path and query.
fn call(request: &Request) -> String {
    format!("{} {}", request.method, &request.url[url::Position::BeforePath..])
}

fn bearer(request: &Request) -> &str {
    request.headers["authorization"].to_str().unwrap()
}

fn body(request: &Request) -> Value {
    request.body_json().unwrap()
}

fn request_ids(requests: &[Request]) -> HashSet<String> {
    requests.iter().map(|request| body(request)["requestId"].as_str().unwrap().into()).collect()
}

fn failure(status: u16, reason: &str, message: &str) -> Step {
    let errors = json!([{"reason": reason, "message": message}]);
    Step::Reply(status, json!({"error": {"code": status, "message": message, "errors": errors}}))
}

/// Returns a reply about the job `job_1`.
fn job(is_complete: bool, mut fields: Value) -> Step {
    fields["jobReference"] = json!({"jobId": "job_1", "location": "europe-west2"});
    fields["jobComplete"] = is_complete.into();
    Step::Reply(200, fields)
}

fn running() -> Step {
    job(false, json!({}))
}

fn job_status(error: Value) -> Step {
    Step::Reply(200, json!({"status": {"state": "DONE", "errorResult": error}}))
}

#[test]
fn a_steady_batch_is_one_labelled_and_capped_request() {
    let requests = Stage::new().survive(&[]);
    let [request] = &requests[..] else { panic!("{} requests", requests.len()) };
    assert_eq!(call(request), format!("POST {PROJECT}/queries"));
    let sent = body(request);
    assert_eq!(sent["labels"], json!({"application": "dynamerge"}));
    assert_eq!([&sent["maximumBytesBilled"], &sent["location"]], ["1000", "EU"]);
    assert_eq!([&sent["useLegacySql"], &sent["useQueryCache"]], [false, false]);
    assert!(sent["jobTimeoutMs"].as_str().unwrap().parse::<u32>().unwrap() < 100_000);
    assert!(sent["queryParameters"].to_string().contains("hunter2"));
    assert!(!sent["query"].to_string().contains("hunter2"));
    assert!(!sent["query"].to_string().contains("_skippr_result"), "a count would be billed");
}

#[test]
fn a_running_job_is_polled_until_its_outcome_is_known() {
    let warned = job(false, json!({"errors": [{"reason": "invalid", "message": "A warning"}]}));
    let stage = Stage::new();
    let mut function = stage.warm(&stage.sandbox());
    let steps = [warned, running(), failure(503, "backendError", ""), job(true, json!({}))];
    let (answer, requests) = stage.write(&mut function, &steps);
    assert_eq!((answer, requests.len()), (Answer::committed(), 4));
    let poll = format!("GET {PROJECT}/queries/job_1?location=europe-west2&");
    assert!(requests[1..].iter().all(|request| call(request).starts_with(&poll)));

    let steps = [running(), failure(403, "accessDenied", "Access Denied")];
    assert_eq!(stage.write(&mut function, &steps).0, Answer::failed_at("2"));
}

#[test]
fn an_unanswered_request_is_resent_with_its_id() {
    let requests = Stage::new().survive(&[
        failure(429, "rateLimitExceeded", "Exceeded rate limits"),
        failure(500, "internalError", "An internal error occurred"),
        Step::Reply(502, "Bad Gateway".into()),
    ]);
    assert_eq!((requests.len(), request_ids(&requests).len()), (4, 1));
}

#[test]
fn a_reply_lost_after_the_commit_leaves_one_row() {
    let requests = Stage::new().survive(&[Step::Lose]);
    assert_eq!((requests.len(), request_ids(&requests).len()), (2, 1));
}

#[test]
fn a_conflict_and_a_rate_limit_are_retried_as_new_jobs() {
    let requests = Stage::new().survive(&[
        failure(400, "invalidQuery", CONFLICT),
        failure(403, "rateLimitExceeded", "Exceeded rate limits"),
        failure(400, "jobBackendError", "Retrying the job may solve the problem"),
    ]);
    assert_eq!((requests.len(), request_ids(&requests).len()), (4, 4));
}

#[test]
fn http_200_alone_is_not_a_commit() {
    let stopped = json!({"reason": "stopped", "message": "Job execution was cancelled"});
    let requests = Stage::new().survive(&[
        job(true, json!({"errors": [stopped]})),
        job_status(stopped),
        Step::Reply(200, "<html>A proxy's page</html>".into()),
    ]);
    assert_eq!(call(&requests[1]), format!("GET {PROJECT}/jobs/job_1?location=europe-west2"));
    assert_eq!(requests.len(), 4);
}

#[test]
fn a_warning_does_not_fail_a_job_that_succeeded() {
    let stage = Stage::new();
    let warned = job(true, json!({"errors": [{"reason": "invalid", "message": "A warning"}]}));
    let (answer, requests) =
        stage.write(&mut stage.warm(&stage.sandbox()), &[warned, job_status(Value::Null)]);
    assert_eq!((answer, requests.len()), (Answer::committed(), 2));
}

#[test]
fn a_job_is_cancelled_at_the_deadline() {
    let stage = Stage::new();
    let mut function = stage.warm(&stage.sandbox());
    stage.play(vec![running(); 1000]);
    let batch = event(&[stage.put("b", 2)]);
    assert_eq!(function.invoke_within(Duration::from_secs(5), batch), Answer::failed_at("2"));
    let cancel = format!("POST {PROJECT}/jobs/job_1/cancel?location=europe-west2");
    assert_eq!(call(stage.requests().last().unwrap()), cancel);
}

#[test]
fn every_page_is_read_and_a_short_result_is_an_error() {
    let stage = Stage::new();
    let (sandbox, show) = (stage.sandbox(), ["show", &stage.table, "--json", "--limit", "2000"]);
    let records: Vec<_> = (1..=1200).map(|step| stage.put(&format!("{step:04}"), step)).collect();
    sandbox.apply(&records).exits(0).counts(1200, 0, 0);
    let (run, requests) = stage.during(|| sandbox.run(&show));
    let ids: Vec<_> = run.exits(0).json().iter().map(|row| row["id"].clone()).collect();
    assert_eq!(ids, (1..=1200).map(|step| format!("{step:04}")).collect::<Vec<_>>());
    assert_eq!(requests.iter().filter(|request| call(request).contains("pageToken")).count(), 2);

    let last = ResponseTemplate::new(200).set_body_json(json!({"jobComplete": true}));
    stage.mount(Mock::given(query_param("pageToken", "500")).respond_with(last).with_priority(1));
    sandbox.run(&show).exits(1).logs(&["the read was interrupted"]);
}

#[test]
fn an_empty_result_has_no_rows_field() {
    let stage = Stage::new();
    let sandbox = stage.sandbox();
    sandbox.apply(&[Record::remove("a", 1).table(&stage.table)]).exits(0);
    assert!(sandbox.rows(&stage.table).is_empty());
}

#[test]
fn a_401_has_the_secret_read_again_once() {
    let stage = Stage::new();
    let rotating = |_: &Request| {
        let mut key = key();
        key["private_key_id"] = fastrand::u64(..).to_string().into();
        ResponseTemplate::new(200).set_body_json(json!({"SecretString": key.to_string()}))
    };
    stage.mount(Mock::given(path("/")).respond_with(rotating));
    let sandbox = stage
        .sandbox()
        .with("AWS_ENDPOINT_URL", &stage.server.uri())
        .with("DYNAMERGE_SECRET", "")
        .with("DYNAMERGE_SECRET_ARN", "arn:aws:secretsmanager:us-east-1:123456789012:secret:key");
    let mut function = stage.warm(&sandbox);
    let expired = [failure(401, "authError", "Invalid Credentials")];
    let (answer, requests) = stage.write(&mut function, &expired);
    assert_eq!((answer, requests.len()), (Answer::committed(), 3));
    assert_eq!(requests[1].headers["x-amz-target"], "secretsmanager.GetSecretValue");
    assert_ne!(bearer(&requests[0]), bearer(&requests[2]));

    let (answer, _) = stage.write(&mut function, &[expired.clone(), expired].concat());
    assert_eq!(answer, Answer::failed_at("2"));
    assert_mentions(&function.output(), &["the credentials were refused"]);
}

#[test]
fn an_error_that_quotes_an_item_or_the_secret_reaches_no_log() {
    let stage = Stage::new();
    let sandbox = stage.sandbox();
    let mut function = stage.warm(&sandbox);
    let token = bearer(&stage.requests()[0]).to_owned();
    let key = key()["private_key"].as_str().unwrap().lines().nth(1).unwrap().to_owned();
    let mut output = String::new();
    for (status, start) in [(400, "Invalid NUMERIC value:"), (400, "Unheard of:"), (401, "Bad:")] {
        let text = format!("{start} hunter2 {token} {key}");
        let steps = vec![failure(status, "invalidQuery", &text); 20];
        assert_eq!(stage.write(&mut function, &steps).0, Answer::failed_at("2"));
        let run = sandbox.apply(&[stage.put("b", 2)]);
        run.exits(1).logs(&[&format!("HTTP {status}")]);
        output.extend([run.stdout, run.stderr, function.output()]);
    }
    assert!(["hunter2", &token, &key].iter().all(|secret| !output.contains(secret)), "{output}");
}

/// Returns a sandbox whose secret is like the output of `gcloud iam workload-identity-pools create-cred-config --aws`.
fn federated(stage: &Stage) -> Sandbox {
    let at = |path: &str| format!("{}{path}", stage.server.uri());
    let secret = json!({
        "type": "external_account",
        "audience": "//iam.googleapis.com/projects/1/locations/global/workloadIdentityPools/p/providers/aws",
        "subject_token_type": "urn:ietf:params:aws:token-type:aws4_request",
        "token_url": at("/token"),
        "service_account_impersonation_url": at("/serviceAccounts/writer:generateAccessToken"),
        "credential_source": {
            "environment_id": "aws1",
            "region_url": at("/metadata/zone"),
            "url": at("/metadata/credentials"),
            "imdsv2_session_token_url": at("/metadata/session"),
            "regional_cred_verification_url": at("/sts?Action=GetCallerIdentity"),
        },
    });
    stage.sandbox().with("DYNAMERGE_SECRET", &secret.to_string())
}

#[test]
fn federation_trades_the_roles_keys_for_a_token_without_instance_metadata() {
    let stage = Stage::new();
    let impersonate = "/serviceAccounts/writer:generateAccessToken";
    let exchanged = json!({
        "access_token": "of-the-role", "token_type": "Bearer", "expires_in": 3600,
        "issued_token_type": "urn:ietf:params:oauth:token-type:access_token",
    });
    stage.answer("/token", 200, exchanged);
    let granted = json!({"accessToken": "of-the-account", "expireTime": "2100-01-01T00:00:00Z"});
    stage.answer(impersonate, 200, granted);
    stage.play([job(true, json!({"totalRows": "0"}))]);
    let mut function = federated(&stage).with("AWS_SESSION_TOKEN", "role-session").function();
    assert_eq!(function.invoke(json!({"merge": true})), Answer::committed());

    let requests = stage.requests();
    let paths: Vec<_> = requests.iter().map(|request| request.url.path()).collect();
    assert_eq!(paths, ["/token", impersonate, &format!("{PROJECT}/queries")]);
    let exchange = String::from_utf8_lossy(&requests[0].body);
    assert_mentions(&exchange, &["AWS4-HMAC-SHA256", "role-session", "GetCallerIdentity"]);
    assert_eq!(bearer(&requests[1]), "Bearer of-the-role");
    assert_eq!(bearer(&requests[2]), "Bearer of-the-account");
}

#[test]
fn a_refused_exchange_is_explained() {
    let stage = Stage::new();
    stage.answer("/token", 400, json!({"error": "invalid_grant", "error_description": "hunter2"}));
    let run = federated(&stage).apply(&[stage.put("a", 1)]);
    run.exits(1).logs(&["DYNAMERGE_SECRET gives no token"]);
    assert!(!run.stderr.contains("hunter2"), "{}", run.stderr);
    assert!(stage.requests().iter().all(|request| request.url.path() == "/token"));
}

#[test]
fn a_dry_run_writes_nothing_and_status_reads_the_target() {
    let stage = Stage::new();
    let sandbox = stage.sandbox();
    sandbox.apply(&[stage.put("a", 1)]).exits(0);
    let input = lines(&[stage.put("b", 2).text("extra", "x")]);
    sandbox.run_with_input(&["apply", "-", "--dry-run"], input).exits(0).prints(&["MERGE INTO"]);
    assert_eq!(sandbox.column(&stage.table, "id"), json!(["a"]));
    // Other tests create and drop targets meanwhile, so the list of targets is scripted.
    let listed = json!({"f": [{"v": format!("_skippr_state_{}", stage.table)}]});
    stage.play([job(true, json!({"rows": [listed]}))]);
    assert_eq!(sandbox.run(&["status", "--json"]).exits(0).json()[0]["rows"], 1);
}

/// Sends a batch's SQL to the stand-in with one edit, given as `OLD => NEW`, and returns the error message.
fn error_of_edited_sql(sql: &str) -> Value {
    let stage = Stage::new();
    let mut request = stage.write(&mut stage.warm(&stage.sandbox()), &[]).1.remove(0);
    let (mut sent, (right, wrong)) = (body(&request), sql.split_once(" => ").unwrap());
    assert!(sent["query"].as_str().unwrap().contains(right));
    sent["query"] = sent["query"].as_str().unwrap().replace(right, wrong).into();
    request.body = sent.to_string().into();
    forward(&request).1["error"]["message"].clone()
}

/// DuckDB would accept both of these statements, so only the analyzer can reject them.
#[test]
fn googles_analyzer_rejects_a_wrong_type_and_a_wrong_function() {
    let wrong_type = error_of_edited_sql("`note` = s.f8 => `note` = s.f3");
    assert_mentions(wrong_type.as_str().unwrap(), &["type BOOL cannot be assigned", "type STRING"]);
    let wrong_function = error_of_edited_sql("CURRENT_TIMESTAMP() => NOW()");
    assert_mentions(wrong_function.as_str().unwrap(), &["Function not found: NOW"]);
}

#[test]
fn a_result_that_is_too_large_for_a_reply_is_read_through_a_table() {
    let stage = Stage::new();
    let sandbox = stage.sandbox();
    let rows = json!({"totalRows": "1", "rows": [{"f": [{"v": "_skippr_state_large"}]}]});
    let started = Step::Reply(200, json!({"jobReference": {"jobId": "job_1"}}));
    let done = || job(true, json!({}));
    stage.play([
        failure(403, "responseTooLarge", "Response too large"),
        started,
        job(true, rows),
        done(),
        done(),
    ]);
    let (run, requests) = stage.during(|| sandbox.run(&["merge"]));
    run.exits(0).prints(&["large: merged 0"]);
    assert_eq!(call(&requests[1]), format!("POST {PROJECT}/jobs"));
    let query = &body(&requests[1])["configuration"]["query"];
    assert_eq!(
        [&query["query"], &query["maximumBytesBilled"]],
        [&body(&requests[0])["query"], &json!("1000")]
    );
    let table = query["destinationTable"]["tableId"].as_str().unwrap();
    assert_mentions(&body(&requests[3]).to_string(), &[table, "expiration_timestamp"]);
    assert_mentions(&body(&requests[4]).to_string(), &[table, "DROP TABLE"]);
}

#[test]
fn doctor_estimates_the_month_and_warns_of_direct_writes() {
    let (stage, dynamodb) = (Stage::new(), Scripted::start());
    dynamodb.world().described.push(("TableSizeBytes", json!(10_u64 << 30)));
    let report = |sandbox: Sandbox| {
        sandbox.with("AWS_ENDPOINT_URL", &dynamodb.url()).run(&["doctor", "Items"]).stdout
    };
    let usual = report(stage.sandbox());
    assert_mentions(
        &usual,
        &["merges, a month costs about $15 in AWS and $179 in", "$15,884", "list prices of"],
    );
    assert!(!usual.contains("would save"), "{usual}");
    assert_mentions(
        &report(stage.sandbox().configured("inbox = false")),
        &["would save up to $15,7", "inbox = true"],
    );
}

/// Applies 5 MB of rows, which is more than one request takes.
fn apply_large_batch(sandbox: &Sandbox, table: &str) -> crate::support::Run {
    let large =
        |n: u64| Record::put(&n.to_string(), n).text("v", &"x".repeat(300_000)).table(table);
    let run = sandbox.apply(&Vec::from_iter((1..=17).map(large)));
    run.counts(17, 0, 0);
    run
}

#[test]
fn a_large_write_is_a_load_job_and_one_merge() {
    let stage = Stage::new();
    let own = stage.server.address().to_string();
    let upload = move |request: &Request| {
        let (head, body) = exchange(request, &own);
        let location = head.lines().find_map(|line| line.strip_prefix("Location: "));
        ResponseTemplate::new(200)
            .set_body_json(body)
            .insert_header("Location", location.unwrap_or_default())
    };
    stage.mount(
        Mock::given(path(format!("/upload{PROJECT}/jobs"))).respond_with(upload).with_priority(1),
    );
    apply_large_batch(&stage.sandbox(), &stage.table);
    let requests = stage.requests();
    let with = |text: &str| {
        requests.iter().filter(|it| String::from_utf8_lossy(&it.body).contains(text)).count()
    };
    assert_eq!([with("xxxxxxxx"), with("CREATE_NEVER"), with("newness")], [1, 1, 1]);
}

#[test]
fn a_load_job_that_is_refused_or_sent_elsewhere_gives_way_to_inserts() {
    let error = json!({"error": {"message": "Quota exceeded: imports per table", "errors": [{"reason": "quotaExceeded"}]}});
    let elsewhere = format!("{}/upload", crate::support::refusing_endpoint());
    for reply in [
        ResponseTemplate::new(403).set_body_json(error),
        ResponseTemplate::new(200).insert_header("Location", elsewhere),
    ] {
        let stage = Stage::new();
        let uploads = Mock::given(path(format!("/upload{PROJECT}/jobs"))).respond_with(reply);
        stage.mount(uploads.with_priority(1).expect(1));
        apply_large_batch(&stage.sandbox(), &stage.table).logs(&["with INSERT for an hour"]);
    }
}

#[test]
fn a_small_write_names_its_keys_so_that_other_blocks_are_not_read() {
    let stage = Stage::new();
    let requests = stage.survive(&[]);
    let request: Value = serde_json::from_slice(&requests[0].body).unwrap();
    assert_mentions(
        request["query"].as_str().unwrap(),
        &["t.`id` IN UNNEST(@rows0)", "g.`id` IN UNNEST(@rows0)"],
    );
    assert_eq!(
        request["queryParameters"][0]["parameterValue"],
        json!({"arrayValues": [{"value": "b"}]})
    );
}
