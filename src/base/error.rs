//! The one error type. Its message names a cause and a fix, and never holds an item value or a secret.

use std::fmt::Display;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Messages are capped, since they quote names and settings, which may be of any length.
const LONGEST_MESSAGE: usize = 2000;

/// What the pipeline does about an error.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Retry while time remains.
    Transient,
    /// The target changed after this writer loaded it: load it again.
    StaleLayout,
    /// Read the secret again.
    Authentication,
    /// Some record is at fault: halve the batch to find it.
    Rejected,
    /// A person has to act.
    Fatal,
}

#[derive(Clone, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: Kind,
    message: String,
    is_usage: bool,
    is_lock: bool,
    vendor_text: Option<String>,
}

impl Error {
    pub fn new(kind: Kind, message: impl Into<String>) -> Self {
        let message = abridged(&message.into(), LONGEST_MESSAGE);
        Self { kind, message, is_usage: false, is_lock: false, vendor_text: None }
    }

    pub fn transient(message: impl Into<String>) -> Self {
        Self::new(Kind::Transient, message)
    }

    pub fn stale(message: impl Into<String>) -> Self {
        Self::new(Kind::StaleLayout, message)
    }

    pub fn rejected(message: impl Into<String>) -> Self {
        Self::new(Kind::Rejected, message)
    }

    pub fn fatal(message: impl Into<String>) -> Self {
        Self::new(Kind::Fatal, message)
    }

    /// A fatal error in a flag, a variable or the configuration.
    pub fn usage(message: impl Into<String>) -> Self {
        Self { is_usage: true, ..Self::fatal(message) }
    }

    /// A transient error that lasts for as long as a job holds the target's lock.
    pub fn lock(message: impl Into<String>) -> Self {
        Self { is_lock: true, ..Self::transient(message) }
    }

    pub fn is_lock(&self) -> bool {
        self.is_lock
    }

    pub fn kind(&self) -> Kind {
        self.kind
    }

    pub fn is_usage(&self) -> bool {
        self.is_usage
    }

    /// Prefixes the message with where the error happened.
    pub fn at(mut self, place: impl Display) -> Self {
        self.message =
            format!("{}: {}", abridged(&place.to_string(), LONGEST_MESSAGE), self.message);
        self
    }

    /// Appends `sentence` to the message.
    pub fn and(mut self, sentence: &str) -> Self {
        self.message = format!("{}; {sentence}", self.message);
        self
    }

    /// Attaches the vendor's error text. That text may quote an item, so it is kept out of the message.
    pub fn with_vendor_text(mut self, text: impl Into<String>) -> Self {
        self.vendor_text = Some(text.into());
        self
    }

    #[cfg(feature = "iceberg")]
    pub fn without_vendor_text(self) -> Self {
        Self { vendor_text: None, ..self }
    }

    /// Returns the vendor's error text. Use it only in `doctor`, which sends no items, and for `--vendor-errors`.
    pub fn vendor_text(&self) -> Option<&str> {
        self.vendor_text.as_deref()
    }
}

// Not derived, so that `{:?}` cannot print the vendor's text.
impl std::fmt::Debug for Error {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "{:?}: {}", self.kind, self.message)
    }
}

/// Cuts the middle out of the text, if it is longer than `bytes`.
pub fn abridged(text: &str, bytes: usize) -> String {
    if text.len() <= bytes {
        return text.to_owned();
    }
    let (end, start) =
        (text.floor_char_boundary(bytes / 2), text.ceil_char_boundary(text.len() - bytes / 2));
    format!("{}…{}", &text[..end], &text[start..])
}

/// Returns the message of the innermost error, which for a network fault is the one that says what happened.
pub fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    let chain = std::iter::successors(Some(error), |error| error.source());
    chain.last().map(ToString::to_string).unwrap_or_default()
}

/// Returns whether `cause` is rustls's error for a reply that is not TLS.
pub fn speaks_no_tls(cause: &str) -> bool {
    cause.contains("InvalidContentType")
}
