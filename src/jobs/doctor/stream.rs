//! Checks the table's stream or its Kinesis destination, and the mappings that read them.

use aws_sdk_lambda::types::{EventSourcePosition, FunctionResponseType};
use serde_json::{Value, json};

use super::Finding;
use crate::aws::{Aws, Function, Kinesis, Mapping, Stream, Table};

/// This is just short of a DynamoDB stream's retention, as in the template.
const RECORD_AGE_SECONDS: i32 = 86_000;
const BACKFILL: &str = "dynamerge backfill TABLE";

/// Returns the findings, and the functions that get the table's changes.
pub async fn check(
    table: &Table,
    keeps_rows: bool,
    is_followed: bool,
) -> (Vec<Finding>, Vec<Function>) {
    let (aws, mut findings, mut all) = (table.aws.cli(), Vec::new(), Vec::new());
    // This call may be denied, since most users of a DynamoDB stream have no need to allow it.
    let kinesis = Kinesis::of(table).await;
    let may_have_kinesis = match kinesis {
        Ok(_) => "",
        Err(_) => ", and DynamoDB does not say whether it sends to Kinesis",
    };
    let (stream, kinesis) = (table.stream.as_ref(), kinesis.ok().flatten());
    let mut arns = Vec::from_iter(stream.map(|stream| &stream.arn));
    arns.extend(kinesis.as_ref().map(|kinesis| &kinesis.arn));
    let Some(first) = arns.first() else {
        let message = format!("the table has no stream{may_have_kinesis}");
        return (vec![Finding::problem("stream", message, table.stream_commands())], Vec::new());
    };
    for arn in &arns {
        match table.aws.mappings(arn).await {
            Ok(mappings) => all.extend(mappings.into_iter().map(|mapping| (*arn, mapping))),
            // Someone who only runs `follow` has no need of access to Lambda.
            Err(_) if is_followed => {}
            Err(error) => {
                let fix = format!(
                    "{aws} sts get-caller-identity  # needs lambda:ListEventSourceMappings"
                );
                findings.push(Finding::failed("mapping", &error, fix));
            }
        }
    }
    if is_followed {
        findings.push(Finding::ok("mapping", "`dynamerge follow` reads this stream"));
    } else if all.is_empty() && findings.is_empty() {
        let age = if stream.is_some() { RECORD_AGE_SECONDS } else { -1 };
        findings.push(Finding::problem(
            "mapping",
            format!("no dynamerge function reads this stream, and no `follow` is running{may_have_kinesis}"),
            format!(
                "# name the table in `dynamerge stack` and deploy again, or:\n{aws} lambda create-event-source-mapping --function-name FUNCTION --event-source-arn {first} --starting-position TRIM_HORIZON \
                 --function-response-types ReportBatchItemFailures --maximum-record-age-in-seconds {age} {TO_BUCKET}"
            ),
        ));
    }
    // A stream that only other consumers read is not checked.
    let is_read = |arn: &String| {
        all.iter().any(|(read, _)| *read == arn) || (all.is_empty() && arn == *first)
    };
    let stream = stream.filter(|stream| is_read(&stream.arn));
    let images = stream.iter().map(|stream| check_images(table, stream, keeps_rows));
    let kinesis = kinesis.as_ref().filter(|kinesis| is_read(&kinesis.arn));
    let precision = kinesis.map(|kinesis| check_precision(table, kinesis));
    let of_mappings = all
        .iter()
        .flat_map(|(_, (mapping, _))| check_mapping(&table.aws, mapping, &table.source.name));
    let findings = images.chain(precision).chain(findings).chain(of_mappings).collect();
    (findings, all.into_iter().map(|(_, (_, function))| function).collect())
}

fn check_images(table: &Table, stream: &Stream, keeps_rows: bool) -> Finding {
    let view_type = &stream.view_type;
    if stream.has_images(keeps_rows) {
        return Finding::ok("stream", format!("the view type is {view_type}"));
    }
    let message = format!("the view type is {view_type}, so its records lack the items' values");
    let commands = table.stream_commands();
    let fix = format!("{commands}\n# then deploy with the new stream's ARN, and:\n{BACKFILL}");
    Finding::problem("stream", message, fix)
}

fn check_precision(table: &Table, kinesis: &Kinesis) -> Finding {
    let name = kinesis.name();
    if kinesis.has_microseconds {
        let message = format!("the Kinesis stream {name} gets times in microseconds");
        return Finding::ok("stream", message);
    }
    let message = format!(
        "the Kinesis stream {name} gets times in milliseconds, so each batch takes two more requests to order changes that share one"
    );
    Finding::warning("stream", message, kinesis.precision_command(table))
}

/// Returns whether the pattern is the one that `stack` writes to choose Kinesis records by table, and lists `table`.
fn lets_table_through(pattern: &str, table: &str) -> bool {
    let pattern: Value = serde_json::from_str(pattern).unwrap_or_default();
    let tables = &pattern["data"]["tableName"];
    pattern == json!({"data": {"tableName": tables}})
        && tables.as_array().is_some_and(|tables| tables.contains(&table.into()))
}

const TO_BUCKET: &str =
    r#"--destination-config '{"OnFailure":{"Destination":"arn:aws:s3:::BUCKET"}}'"#;

fn check_mapping(aws: &Aws, mapping: &Mapping, table: &str) -> Vec<Finding> {
    let (aws, uuid) = (aws.cli(), mapping.uuid().unwrap_or_default());
    let function =
        mapping.function_arn().and_then(|arn| arn.split(':').nth(6)).unwrap_or("FUNCTION");
    let subject = format!("{uuid}, of the function {function},");
    let update =
        |flags: &str| format!("{aws} lambda update-event-source-mapping --uuid {uuid} {flags}");
    let problem = |message: &str, fix: String| {
        Finding::problem("mapping", format!("{subject} {message}"), fix)
    };
    let warning = |message: &str, fix: String| {
        Finding::warning("mapping", format!("{subject} {message}"), fix)
    };
    let mut findings = Vec::new();
    if !mapping.function_response_types().contains(&FunctionResponseType::ReportBatchItemFailures) {
        let command = update("--function-response-types ReportBatchItemFailures");
        let fix = format!("{command}\ndynamerge verify TABLE --repair");
        findings.push(problem("lacks ReportBatchItemFailures, so Lambda takes a failed record for a success and loses it", fix));
    }
    if mapping.state().is_some_and(|state| state.starts_with("Disabl")) {
        findings
            .push(problem("is disabled, and records expire after 24 hours", update("--enabled")));
    }
    let filters = mapping.filter_criteria().map(|criteria| criteria.filters()).unwrap_or_default();
    let is_from_kinesis = mapping.event_source_arn().is_some_and(|arn| arn.contains(":kinesis:"));
    let mut patterns = filters.iter().filter_map(|filter| filter.pattern());
    let is_let_through = patterns.any(|pattern| lets_table_through(pattern, table));
    if is_from_kinesis && !filters.is_empty() && !is_let_through {
        let stack = "dynamerge stack TABLE --source kinesis";
        findings.push(problem(
            "has a filter that does not let all of this table's records through",
            format!("{stack}  # with the stack's other tables too; deploy it, and:\n{BACKFILL}"),
        ));
    } else if !is_from_kinesis && !filters.is_empty() {
        let fix = format!("{}\n{BACKFILL}", update("--filter-criteria '{}'"));
        findings.push(problem("filters records, so the table misses changes", fix));
    }
    let on_failure =
        mapping.destination_config().and_then(|config| config.on_failure()?.destination());
    if !on_failure.is_some_and(|arn| arn.contains(":s3:")) {
        let message = "has no S3 on-failure destination, so records that keep failing are lost";
        findings.push(warning(message, update(TO_BUCKET)));
    }
    let age_limit = mapping.maximum_record_age_in_seconds().filter(|age| *age >= 0);
    if is_from_kinesis && age_limit.is_some() {
        let message =
            "has an age limit, so older records that the stream still has go to the bucket";
        findings.push(warning(message, update("--maximum-record-age-in-seconds -1")));
    } else if !is_from_kinesis && age_limit.is_none_or(|age| age >= 86_400) {
        let fix = update(&format!("--maximum-record-age-in-seconds {RECORD_AGE_SECONDS}"));
        let message = "has no age limit below 24 hours, so in a long outage records expire unseen";
        findings.push(warning(message, fix));
    }
    if mapping.tumbling_window_in_seconds().is_some_and(|seconds| seconds > 0) {
        let fix = update("--tumbling-window-in-seconds 0");
        findings.push(warning("has a tumbling window, which only adds invocations", fix));
    }
    if mapping.starting_position() == Some(&EventSourcePosition::Latest) {
        findings.push(warning("started at LATEST, which can miss records", BACKFILL.to_owned()));
    }
    if let Some(result) =
        mapping.last_processing_result().filter(|result| result.starts_with("PROBLEM"))
    {
        findings.push(problem(
            &format!("last reported {result}"),
            format!("{aws} logs tail \"$({aws} lambda get-function-configuration --function-name {function} --query LoggingConfig.LogGroup --output text)\""),
        ));
    }
    if findings.is_empty() {
        let message = format!("{subject} reports failed records, and keeps them in S3");
        findings.push(Finding::ok("mapping", message));
    }
    findings
}
