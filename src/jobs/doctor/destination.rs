//! Checks the secret, the connection, the grants and the target.

use std::time::Duration;

use super::Finding;
use crate::aws::Table;
use crate::base::deadline::Deadline;
use crate::base::error::{Error, Kind, Result};
use crate::base::retry::Retry;
use crate::change::Source;
use crate::destination::{Setting, Stake};
use crate::pipeline::{Pipeline, probe};
use crate::target::Target;

const SET_SECRET: &str =
    "export DYNAMERGE_SECRET=...  # or DYNAMERGE_SECRET_ARN; docs/warehouses says what it holds";

/// The results of the checks that apply to every table.
pub struct Checked {
    pub findings: Vec<Finding>,
    answers: bool,
}

impl Checked {
    /// Checks the secret, the connection, the grants and the settings. Each check depends on the one before it.
    pub async fn warehouse(pipeline: &Pipeline) -> Self {
        let read_secret =
            async { pipeline.check_secrets().await.and(pipeline.checks().has_secret().await) };
        let mut findings = match read_secret.await {
            Ok(true) => vec![Finding::ok("secret", "it can be read")],
            Ok(false) => vec![Finding::ok("secret", "none is set")],
            Err(error) => {
                let findings = vec![Finding::failed("secret", &error, SET_SECRET)];
                return Self { findings, answers: false };
            }
        };
        if let Err(error) =
            in_turn(pipeline, async |pipeline| pipeline.schema().targets().await).await
        {
            let fix = match error.kind() {
                Kind::Authentication => SET_SECRET.to_owned(),
                Kind::Transient => {
                    "dynamerge doctor TABLE  # once the address and the network are right"
                        .to_owned()
                }
                _ => fix_for(pipeline, &error),
            };
            findings.push(Finding::failed("connection", &error, fix));
            return Self { findings, answers: false };
        }
        findings.push(Finding::ok("connection", "the warehouse answers"));
        findings.push(match probe(&within(pipeline, 180)).await {
            Ok(()) => {
                Finding::ok("grants", "a scratch target was created, altered, written and dropped")
            }
            Err(error) => Finding::failed("grants", &error, fix_for(pipeline, &error)),
        });
        for setting in within(pipeline, 60).checks().unsafe_settings().await {
            let Setting { risk, fix, .. } = *setting;
            findings.push(match setting.stake {
                Stake::Required | Stake::Correctness => Finding::problem("settings", risk, fix),
                Stake::Cost => Finding::warning("cost", risk, fix),
                Stake::Choice => Finding { fix: Some(fix.to_owned()), ..Finding::ok("cost", risk) },
            });
        }
        Self { findings, answers: true }
    }

    /// Returns the findings about the table's target, and the target if there is one.
    pub(super) async fn check_target(
        &self,
        pipeline: &Pipeline,
        name: &str,
        table: Option<&Table>,
    ) -> (Vec<Finding>, Option<Target>) {
        if !self.answers {
            return (Vec::new(), None);
        }
        let source = table.map_or_else(|| Source::named(name), |table| table.source.clone());
        match in_turn(pipeline, async |pipeline| check_target(pipeline, &source).await).await {
            Ok((finding, Some(target))) => {
                let privacy = check_readers(pipeline, &target).await;
                let outdated = target.state.status.views.outdated.iter().map(|(name, reason)| {
                    let message = format!("the view {name} is out of date: {reason}");
                    Finding::problem(
                        "views",
                        message,
                        "dynamerge migrate TABLE  # after you have removed the cause",
                    )
                });
                let protected = check_protections(pipeline, &target).await;
                (
                    [finding].into_iter().chain(privacy).chain(protected).chain(outdated).collect(),
                    Some(target),
                )
            }
            Ok((finding, None)) => (vec![finding], None),
            Err(error) => {
                (vec![Finding::failed("target", &error, "dynamerge migrate TABLE --dry-run")], None)
            }
        }
    }
}

/// Makes one attempt, so that a fault shows at once. Only a local file is waited for, since `follow` takes turns at it.
async fn in_turn<T>(pipeline: &Pipeline, check: impl AsyncFn(&Pipeline) -> Result<T>) -> Result<T> {
    let pipeline = &within(pipeline, 60);
    if !pipeline.capabilities().is_local_file {
        return check(pipeline).await;
    }
    let retry = Retry { patience: Some(Duration::from_secs(5)), ..pipeline.retry.clone() };
    retry.run(async || check(pipeline).await).await
}

fn within(pipeline: &Pipeline, seconds: u64) -> Pipeline {
    pipeline.until(Deadline::after(Duration::from_secs(seconds)))
}

/// Returns the grants to run, unless the error is about a limit in the user's profile, which no grant fixes.
fn fix_for(pipeline: &Pipeline, error: &Error) -> String {
    if error.to_string().contains("profile") {
        return "# change the profile as the message says".to_owned();
    }
    pipeline.checks().grants()
}

async fn check_target(pipeline: &Pipeline, source: &Source) -> Result<(Finding, Option<Target>)> {
    let Some(target) = pipeline.registry.stored(source).await? else {
        let message = "there is none yet; the first record or backfill creates it";
        return Ok((Finding::ok("target", message), None));
    };
    pipeline.registry.check_policy(&target, source).await?;
    let repairs =
        pipeline.schema().repairs(&target, &pipeline.schema().catalogue(&target).await?)?;
    let finding = if target.state.status.is_backfill_due() || repairs.is_damaged {
        let message = format!(
            "{} may lack data, since it was migrated, a table or column was dropped, or the stream was replaced",
            target.name
        );
        Finding::problem("target", message, "dynamerge backfill TABLE")
    } else {
        Finding::ok("target", format!("{} accepts this table", target.name))
    };
    Ok((finding, Some(target)))
}

async fn check_readers(pipeline: &Pipeline, target: &Target) -> Option<Finding> {
    let message = format!(
        "the role anon or authenticated can read tables of {}, so Supabase's API may serve them to anyone",
        target.name
    );
    match within(pipeline, 60).checks().revokes(target).await {
        Ok(revokes) if revokes.is_empty() => None,
        Ok(revokes) => Some(Finding::problem("privacy", message, revokes.join("\n"))),
        Err(error) => Some(Finding::failed("privacy", &error, fix_for(pipeline, &error))),
    }
}

async fn check_protections(pipeline: &Pipeline, target: &Target) -> Option<Finding> {
    let found =
        within(pipeline, 60).checks().protections(std::slice::from_ref(&target.name)).await.ok()?;
    let message = format!(
        "{} must show this user every row and value, or keys are inserted twice and `verify` finds differences",
        found.first()?
    );
    Some(Finding::warning(
        "privacy",
        message,
        "dynamerge verify TABLE  # finds out whether it does",
    ))
}
