//! Classifies the failures of AWS calls by error kind.

use aws_config::SdkConfig;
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
        move |error| match error.raw_response() {
            Some(response) => refused(action, response, &error),
            None => self.unanswered(action, is_network(&error), &root_cause(&error)),
        }
    }

    /// Returns the reply to `action`, or `None` if the service answered with the error that `is_expected`.
    pub(super) fn optional<T, E: ProvideErrorMetadata + std::error::Error + 'static>(
        &self,
        action: &'static str,
        reply: Result<T, SdkError<E, HttpResponse>>,
        is_expected: fn(&E) -> bool,
    ) -> Result<Option<T>, Error> {
        match reply {
            Err(error) if error.as_service_error().is_some_and(is_expected) => Ok(None),
            reply => reply.map(Some).map_err(self.failed(action)),
        }
    }

    fn unanswered(&self, action: &str, is_network: bool, cause: &str) -> Error {
        let has_no_region =
            |config: &SdkConfig| config.region().is_none_or(|region| region.as_ref().is_empty());
        // Secrets Manager needs no configured region, since a secret's ARN names one.
        let lacks_region =
            self.sdk.get().is_some_and(has_no_region) && !action.starts_with("secretsmanager");
        // The SDK lists every place in which it looked for credentials, a line for each.
        let cause = match cause {
            _ if lacks_region => "no AWS region is set",
            _ => cause.split(". Attempted:").next().unwrap_or(cause),
        };
        Error::usage(match &self.profile {
            Some(profile) if lacks_region || !is_network => format!(
                "{action}: {cause}; check that the AWS profile {profile:?} exists, and has a region and current credentials"
            ),
            _ if lacks_region => format!(
                "{action}: {cause}; set AWS_REGION, or `region` in your AWS profile, or pass --region"
            ),
            _ if speaks_no_tls(cause) => {
                format!("{action}: the endpoint does not speak TLS; check AWS_ENDPOINT_URL")
            }
            _ if is_network => {
                return Error::transient(format!("{action}: AWS cannot be reached: {cause}"));
            }
            _ => format!("{action}: {cause}; check AWS_REGION and your AWS credentials"),
        })
    }
}

fn is_network<E>(error: &SdkError<E, HttpResponse>) -> bool {
    match error {
        // A connection that was closed before the reply is among the "other" failures.
        SdkError::DispatchFailure(failure) => {
            failure.is_io() || failure.is_timeout() || failure.as_other().is_some()
        }
        other => matches!(other, SdkError::TimeoutError(_)),
    }
}

fn refused(action: &str, response: &HttpResponse, error: &impl ProvideErrorMetadata) -> Error {
    let (status, words) = (response.status().as_u16(), error.message().unwrap_or(""));
    let region = response.headers().get("x-amz-bucket-region").unwrap_or("another region");
    let elsewhere = format!(
        "the bucket is in {region}; call AWS there, or copy the objects to a bucket in the table's region"
    );
    let code = error.code().unwrap_or("an unreadable reply");
    let has = |words: &[&str]| words.iter().any(|word| code.contains(word));
    let (kind, fix) = if has(&["Throttl", "LimitExceeded", "ThroughputExceeded", "SlowDown"]) {
        (Kind::Transient, "it is throttling requests")
    } else if status >= 500 || status == 429 || status < 300 {
        (Kind::Transient, "try again later")
    } else if has(&["PermanentRedirect", "IllegalLocationConstraint"]) || status == 301 {
        (Kind::Fatal, elsewhere.as_str())
    } else if has(&["KMS", "DecryptionFailure"])
        || ["KMS ", " KMS", "kms:"].iter().any(|sign| words.contains(sign))
    {
        (
            Kind::Fatal,
            "KMS refused; check that the key is enabled, and that its policy and yours allow kms:Decrypt",
        )
    } else if has(&["NotFound", "NoSuch"]) {
        (Kind::Fatal, "check the name, the account and AWS_REGION")
    } else {
        (Kind::Fatal, "check that your AWS credentials are current and allow this action")
    };
    Error::new(kind, format!("{action}: AWS answered {code}; {fix}")).with_vendor_text(words)
}
