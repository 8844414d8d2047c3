//! Every check of `doctor`, and for each finding the command or SQL that fixes it.

mod cost;
mod destination;
mod function;
mod items;
mod stream;

pub use destination::Checked;

use crate::aws::Table;
use crate::base::error::{Error, Result};
use crate::pipeline::Pipeline;

#[derive(Clone, Copy, PartialEq)]
pub enum Severity {
    Ok,
    Warning,
    Problem,
}

pub struct Finding {
    pub check: &'static str,
    pub status: Severity,
    pub message: String,
    /// The vendor's own words, which may repeat the secret.
    pub said: Option<String>,
    pub fix: Option<String>,
}

impl Finding {
    fn ok(check: &'static str, message: impl Into<String>) -> Self {
        Self { check, status: Severity::Ok, message: message.into(), said: None, fix: None }
    }

    fn warning(check: &'static str, message: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { status: Severity::Warning, ..Self::problem(check, message, fix) }
    }

    fn problem(check: &'static str, message: impl Into<String>, fix: impl Into<String>) -> Self {
        Self {
            check,
            status: Severity::Problem,
            message: message.into(),
            said: None,
            fix: Some(fix.into()),
        }
    }

    /// Reports an error with the vendor's own text, which is safe to show because no check sends an item.
    fn failed(check: &'static str, error: &Error, fix: impl Into<String>) -> Self {
        let said = error.vendor_text().filter(|text| !text.is_empty()).map(String::from);
        Self { said, ..Self::problem(check, error.to_string(), fix) }
    }
}

/// Returns the findings about one table. They are shown after those about the `warehouse`.
pub async fn examine(pipeline: &Pipeline, warehouse: &Checked, name: &str) -> Result<Vec<Finding>> {
    let section = pipeline.settings.section(name)?;
    let table = Table::describe(&pipeline.settings.aws, name).await;
    let (mut findings, target) = warehouse.check_target(pipeline, name, table.as_ref().ok()).await;
    let policy = section
        .map(|section| &section.policy)
        .or(target.as_ref().map(|target| &target.state.policy));
    let mut mappings = Vec::new();
    match &table {
        Ok(table) => {
            let of_stream;
            (of_stream, mappings) =
                stream::check(table, policy.is_some_and(|policy| policy.keeps_rows())).await;
            findings.extend(of_stream);
        }
        Err(error) => findings.push(Finding::failed(
            "table",
            error,
            format!(
                "{0} sts get-caller-identity && {0} dynamodb list-tables",
                pipeline.settings.aws.cli()
            ),
        )),
    }
    let config_warnings = pipeline.settings.config_warnings(name).into_iter();
    findings.extend(
        config_warnings
            .map(|doubt| Finding::warning("settings", doubt, "# edit the configuration")),
    );
    if let Ok(table) = &table {
        findings.extend(function::check(pipeline, &table.source.name, &mappings, policy).await);
        findings.extend(items::check(pipeline, table, policy).await);
    }
    let keeps_only_expired = policy.is_some_and(|policy| policy.keeps_only_expired());
    if keeps_only_expired && table.as_ref().is_ok_and(|table| table.has_replicas) {
        findings.push(Finding::problem(
            "table",
            "this is a global table, whose stream marks a TTL delete only in the region that made it, so `keep_expired` loses rows",
            "deletes = \"soft\"  # keeps every deleted item",
        ));
    }
    if let Some(target) = &target {
        findings.extend(function::check_waiting(pipeline, target).await);
    }
    if let (Ok(table), Some(limits)) = (&table, pipeline.capabilities().inbox) {
        findings.extend(cost::check(table, limits, pipeline.settings.uses_inbox(name)).await);
    }
    Ok(findings)
}
