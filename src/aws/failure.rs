//! Classifies the failures of AWS calls by error kind.

use aws_sdk_dynamodb::config::http::HttpResponse;
use aws_sdk_dynamodb::error::{ProvideErrorMetadata, SdkError};

use super::Aws;
use crate::base::error::{Error, Kind, root_cause, speaks_no_tls};

impl Aws {
    /// Returns an error mapper for the IAM `action`. AWS's message may quote a key, so it is kept only as vendor text.
    pub fn failed<E>(&self, action: &'static str) -> impl Fn(SdkError<E, HttpResponse>) -> Error
    where
        E: ProvideErrorMetadata + std::error::Error + 'static,
    {
        move |error| {
            let Some(status) = error.raw_response().map(|response| response.status().as_u16())
            else {
                let is_network = match &error {
                    // A connection that was closed before the reply is among the "other" failures.
                    SdkError::DispatchFailure(failure) => {
                        failure.is_io() || failure.is_timeout() || failure.as_other().is_some()
                    }
                    other => matches!(other, SdkError::TimeoutError(_)),
                };
                let cause = root_cause(&error);
                // Secrets Manager needs no configured region, since a secret's ARN names one.
                let lacks_region = self.sdk.get().is_some_and(|config| {
                    config.region().is_none_or(|region| region.as_ref().is_empty())
                }) && !action.starts_with("secretsmanager");
                let profile = self.profile.as_ref();
                return if let Some(profile) = profile.filter(|_| lacks_region || !is_network) {
                    let cause = if lacks_region { "no AWS region is set" } else { &cause };
                    Error::usage(format!(
                        "{action}: {cause}; check that the AWS profile {profile:?} exists, and has a region and current credentials"
                    ))
                } else if lacks_region {
                    Error::usage(format!(
                        "{action}: no AWS region is set; set AWS_REGION, or `region` in your AWS profile, or pass --region"
                    ))
                } else if speaks_no_tls(&cause) {
                    Error::usage(format!(
                        "{action}: the endpoint does not speak TLS; check AWS_ENDPOINT_URL"
                    ))
                } else if is_network {
                    Error::transient(format!("{action}: AWS cannot be reached: {cause}"))
                } else {
                    Error::usage(format!(
                        "{action}: {cause}; check AWS_REGION and your AWS credentials"
                    ))
                };
            };
            let code = error.code().unwrap_or("an unreadable reply");
            let has = |words: &[&str]| words.iter().any(|word| code.contains(word));
            let (kind, fix) =
                if has(&["Throttl", "LimitExceeded", "ThroughputExceeded", "SlowDown"]) {
                    (Kind::Transient, "it is throttling requests")
                } else if status >= 500 || status == 429 || status < 300 {
                    (Kind::Transient, "try again later")
                } else if has(&["NotFound", "NoSuch"]) {
                    (Kind::Fatal, "check the name, the account and AWS_REGION")
                } else {
                    (
                        Kind::Fatal,
                        "check that your AWS credentials are current and allow this action",
                    )
                };
            Error::new(kind, format!("{action}: AWS answered {code}; {fix}"))
                .with_vendor_text(error.message().unwrap_or(""))
        }
    }
}
