//! The Lambda function. No other code depends on Lambda's runtime.

mod handler;
mod metrics;

use std::cell::Cell;
use std::process::ExitCode;

use bytes::Bytes;
use handler::Function;
use lambda_runtime::tower::util::MapRequestLayer;
use lambda_runtime::{Diagnostic, LambdaEvent, LambdaInvocation, Runtime, service_fn};
use tracing::Instrument;

use crate::aws::Aws;
use crate::base::environment::variable;
use crate::base::error::{Error, Result};
use crate::base::suggest::{self, Suggestions};
use crate::destination::Access;
use crate::jobs::maintain::Plan;
use crate::jobs::redrive::FailureBucket;
use crate::pipeline::{Caller, Pipeline, Settings};
use crate::source::failure::NOTES;

/// Runs `dynamerge-lambda`.
pub fn main() -> ExitCode {
    let suggestions = Suggestions::default();
    crate::base::logging::as_json(&suggestions);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime =
        runtime.map_err(|error| Error::fatal(format!("the async runtime cannot start: {error}")));
    match runtime.and_then(|runtime| runtime.block_on(serve(&suggestions))) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            tracing::error!("{error}");
            ExitCode::from(if error.is_usage() { 2 } else { 1 })
        }
    }
}

/// Checks the settings, and serves invocations. Start-up does not call the warehouse, so an outage cannot fail it.
async fn serve(suggestions: &Suggestions) -> Result<()> {
    let config = variable("DYNAMERGE_CONFIG")?.or_else(crate::config::usual_file);
    let file = Settings::read_file(config.as_deref(), Caller::Function)?;
    let url = variable("DYNAMERGE_DESTINATION")?.or(file.project.destination.clone()).ok_or_else(
        || Error::usage("DYNAMERGE_DESTINATION is not set; set it to the warehouse's URL"),
    )?;
    let aws = Aws::default();
    let (destination, settings) =
        Settings::load(&aws, &url, file, Access::Write, Caller::Function)?;
    let plan = Plan::from_environment(settings.merge_every())?;
    let pipeline = Pipeline::new(destination, settings, Caller::Function);
    pipeline.check_secrets().await?;
    let bucket = FailureBucket::from_environment(&aws)?;
    let inbox = pipeline.settings.inbox.as_ref().zip(bucket.as_ref());
    if inbox.is_some_and(|(inbox, bucket)| {
        inbox.bucket == bucket.store && NOTES.starts_with(&inbox.prefix)
    }) {
        return Err(Error::usage(format!(
            "DYNAMERGE_INBOX needs a folder of its own in the failure bucket; end it in /{NOTES}inbox"
        )));
    }
    let (signals, has_merged_tables) = Default::default();
    let function = Function { bucket, plan, signals, has_merged_tables, suggestions };
    check_runtime()?;
    let to = suggest::flag("--to", Some(&url), "URL");
    suggestions.set(to + &suggest::flag("--config", config.as_deref(), "FILE"), None);
    if pipeline.capabilities().is_local_file {
        tracing::warn!(
            "a duckdb: file or an iceberg: folder is for local runs; Lambda would lose it, so deploy with md: or another warehouse"
        );
    }

    // The runtime would scan and copy the whole event just to hand it over as JSON text, so the bytes are taken out
    // before it sees them. One cell is enough, since it runs one invocation at a time.
    let payload = Cell::new(Bytes::new());
    let set_aside = MapRequestLayer::new(|mut invocation: LambdaInvocation| {
        payload.set(std::mem::replace(&mut invocation.body, Bytes::from_static(b"null")));
        invocation
    });
    let handle = async |event: LambdaEvent<()>| {
        let span = tracing::info_span!("invocation", request_id = event.context.request_id);
        let pipeline = pipeline.until(handler::deadline(event.context.deadline));
        let payload = payload.take();
        let json = str::from_utf8(&payload).unwrap_or_default();
        handler::handle(&pipeline, &function, json).instrument(span.clone()).await.map_err(
            |error| {
                span.in_scope(|| tracing::error!("{error}"));
                Diagnostic {
                    error_type: format!("{:?}", error.kind()),
                    error_message: suggestions.complete(&error.to_string()),
                }
            },
        )
    };
    let served = Runtime::new(service_fn(&handle)).layer(set_aside).run().await;
    served.map_err(|error| Error::fatal(format!("Lambda's Runtime API failed: {error}")))
}

/// Fails unless Lambda's environment variables are set, since `lambda_runtime` panics without them.
fn check_runtime() -> Result<()> {
    for name in ["RUNTIME_API", "FUNCTION_NAME", "FUNCTION_MEMORY_SIZE", "FUNCTION_VERSION"] {
        if variable(&format!("AWS_LAMBDA_{name}"))?.is_none() {
            return Err(Error::usage(format!(
                "AWS_LAMBDA_{name} is not set, so this is not Lambda; to try events locally, use `dynamerge apply` or `make invoke`"
            )));
        }
    }
    Ok(())
}
