//! Checks that the deployed function has the configuration, and that something merges its inbox.

use aws_sdk_lambda::Client;
use aws_sdk_lambda::error::ProvideErrorMetadata;

use super::Finding;
use crate::aws::{Aws, Function};
use crate::base::time::{self, DAY, HOUR};
use crate::config::{self, ProjectFile};
use crate::jobs::inbox::Backlog;
use crate::pipeline::Pipeline;
use crate::target::{Policy, Target};

const PACKAGE_CONFIG: &str = "sam build && sam deploy --guided  # with the TOML in deploy/dynamerge.toml, and Config=dynamerge.toml";
const SCHEDULE: &str = r#"# deploy the current template, or have a rule send the function {"maintain":true} every five minutes"#;

pub async fn check(
    pipeline: &Pipeline,
    name: &str,
    functions: &[Function],
    policy: Option<&Policy>,
) -> Vec<Finding> {
    let (client, mut findings) = (Client::new(pipeline.settings.aws.config().await), Vec::new());
    for function in functions {
        // A packaged file cannot be seen from here.
        let inline = function.variable("DYNAMERGE_CONFIG").filter(|text| config::is_inline(text));
        let section = inline.map(ProjectFile::load).transpose().and_then(|file| {
            file.and_then(|file| file.config)
                .map(|config| config.section(name).cloned())
                .transpose()
        });
        let mut setting = pipeline.settings.inbox_setting(name);
        match section {
            Err(error) => {
                let error = error.at("its DYNAMERGE_CONFIG");
                findings.push(Finding::failed("function", &error, PACKAGE_CONFIG));
            }
            Ok(Some(section)) => {
                setting = section.inbox;
                if policy.is_some_and(|policy| !section.policy.conceals_as_much_as(policy)) {
                    let message = "its DYNAMERGE_CONFIG lacks private paths that this table has";
                    findings.push(Finding::problem("function", message, PACKAGE_CONFIG));
                }
            }
            Ok(None) => {}
        }
        // A table that is written directly uses an inbox in S3 too, while it is locked.
        let uses_table = setting == Some(true) && pipeline.settings.has_inbox;
        if uses_table || function.variable("DYNAMERGE_INBOX").is_some() {
            findings.push(check_schedule(&pipeline.settings.aws, &client, function).await);
        }
    }
    findings
}

/// Looks for the permission that an EventBridge rule needs on the function, as Lambda shows no more of a schedule.
async fn check_schedule(aws: &Aws, client: &Client, function: &Function) -> Finding {
    let request = client.get_policy().function_name(&function.arn);
    let policy = match request.send().await {
        Ok(reply) => reply.policy.unwrap_or_default(),
        Err(error) if error.code() == Some("ResourceNotFoundException") => String::new(),
        Err(error) => {
            let error = aws.failed("lambda:GetPolicy")(error);
            let message =
                format!("dynamerge could not check for a schedule that merges the inbox: {error}");
            return Finding::warning("inbox", message, SCHEDULE);
        }
    };
    let policy: serde_json::Value = serde_json::from_str(&policy).unwrap_or_default();
    let mut statements =
        policy["Statement"].as_array().into_iter().flatten().map(ToString::to_string);
    // A schedule that only redrives does not count. A stack that has one gives its permission this name.
    if statements
        .any(|text| text.contains("events.amazonaws.com") && !text.contains("RedrivePermission"))
    {
        return Finding::ok("inbox", "a schedule may invoke the function");
    }
    Finding::problem(
        "inbox",
        "the function has an inbox, but no schedule invokes it, so the changes there never reach the table (unless something else merges them)",
        SCHEDULE,
    )
}

/// Checks the age of the oldest change in the inbox. An old change shows that nothing merges it.
pub async fn check_waiting(pipeline: &Pipeline, target: &Target) -> Option<Finding> {
    let catalogue = pipeline.schema().catalogue(target).await.ok()?;
    let backlog = Backlog::of(pipeline, target, &catalogue).await.ok()?;
    if backlog.rejected > 0 {
        let message = "it has changes that were rejected";
        return Some(Finding::problem("inbox", message, "dynamerge merge TABLE  # says why"));
    }
    let (since, _) = backlog.span?;
    if !pipeline.reads().uncommitted(target).await.ok()?.is_empty() {
        let message = "a backfill has written rows that it has not committed yet";
        return Some(Finding::warning(
            "inbox",
            message,
            "dynamerge backfill TABLE  # unless it is still running",
        ));
    }
    let message = format!("changes have waited in the inbox since {}", time::to_iso(since));
    let fix = format!("dynamerge merge TABLE\n{SCHEDULE}");
    Some(match time::now() - since {
        age if age > DAY => Finding::problem("inbox", message, fix),
        age if age > HOUR.max(2 * pipeline.settings.merge_every().length()) => {
            Finding::warning("inbox", message, fix)
        }
        _ => Finding::ok("inbox", message),
    })
}
