//! Translates a vendor's error into ours, without repeating its text.

use crate::base::error::{Error, Kind, speaks_no_tls};
use crate::destination::stale_layout;

/// The text in the error of a script that finds that the state has changed.
pub const STALE_MARKER: &str = "dynamerge_stale_layout";

pub const MISSING_OBJECT: Known = known(
    Kind::StaleLayout,
    "a table or column is missing, or this user may not see it; `dynamerge doctor TABLE` checks the grants",
);
pub const LOST_RACE: Known = known(Kind::StaleLayout, "another writer got there first");
pub const BAD_VALUE: Known = known(
    Kind::Rejected,
    "a value was refused; undo any change made by hand to a column's type or constraints",
);
pub const BAD_SECRET: Known = known(
    Kind::Authentication,
    "the credentials were refused; check the user in the URL, and DYNAMERGE_SECRET",
);
pub const NO_GRANT: Known =
    fatal("this user lacks a grant; `dynamerge doctor TABLE` prints the SQL for it");
pub const BUSY: Known = transient("it is busy or unavailable");
pub const WITHHELD: &str = "its own message may quote an item, so it is not logged; \
    to read it, run the same work on the command line with --vendor-errors FILE";

/// A vendor error that is recognised by any of its codes or lower-case phrases. A code that ends in `*` is a prefix.
pub struct Known {
    codes: &'static [&'static str],
    phrases: &'static [&'static str],
    pub kind: Kind,
    pub message: &'static str,
}

/// Returns an error that nothing matches until it is given `codes` or `phrases`.
pub const fn known(kind: Kind, message: &'static str) -> Known {
    Known { codes: &[], phrases: &[], kind, message }
}

pub const fn fatal(message: &'static str) -> Known {
    known(Kind::Fatal, message)
}

pub const fn transient(message: &'static str) -> Known {
    known(Kind::Transient, message)
}

impl Known {
    pub const fn codes(self, codes: &'static [&'static str]) -> Self {
        Self { codes, ..self }
    }

    pub const fn phrases(self, phrases: &'static [&'static str]) -> Self {
        Self { phrases, ..self }
    }

    pub fn has_phrase_in(&self, lower_case: &str) -> bool {
        self.phrases.iter().any(|phrase| lower_case.contains(phrase))
    }
}

pub struct VendorError<'a> {
    pub vendor: &'static str,
    pub code: &'a str,
    /// The vendor's message, which may quote an item.
    pub text: &'a str,
    /// The HTTP status, which decides the kind if neither the code nor the text is known.
    pub http_status: Option<u16>,
    /// The statement's id in the vendor's query history.
    pub query_id: &'a str,
}

impl VendorError<'_> {
    /// Classifies the error by the first entry that has its code, or else by the first with one of its phrases, which
    /// are less certain. A wrong guess can only cause useless retries or an early failure, never a false success.
    pub fn translate(&self, table: &[Known]) -> Error {
        if self.text.contains(STALE_MARKER) {
            return stale_layout();
        }
        let lower = self.text.to_lowercase();
        let by_phrase = || table.iter().find(|known| known.has_phrase_in(&lower));
        let is_code = |code: &&str| {
            code.strip_suffix('*').map_or(*code == self.code, |start| self.code.starts_with(start))
        };
        let found = table.iter().find(|known| known.codes.iter().any(is_code)).or_else(by_phrase);
        let unknown = format!(
            "the statement failed, and its query history or log has the reason; {WITHHELD}"
        );
        let (kind, message) = match (found, self.http_status) {
            (Some(known), _) => (known.kind, known.message),
            (None, Some(401)) => (Kind::Authentication, BAD_SECRET.message),
            (None, Some(403)) => (Kind::Fatal, NO_GRANT.message),
            (None, Some(413)) => (Kind::Rejected, "the request is too large"),
            (None, Some(408 | 429 | 500..)) => (Kind::Transient, BUSY.message),
            _ => (Kind::Fatal, unknown.as_str()),
        };
        let is_label = |text: &&str| {
            (1..=64).contains(&text.len())
                && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
        };
        let facts = [
            self.http_status.map(|status| format!("HTTP {status}")),
            Some(self.code).filter(is_label).map(|code| format!("code {code}")),
            Some(self.query_id).filter(is_label).map(|id| format!("query {id}")),
        ];
        let facts = facts.into_iter().flatten().collect::<Vec<_>>().join(", ");
        let facts = if facts.is_empty() { facts } else { format!(" ({facts})") };
        Error::new(kind, format!("{}: {message}{facts}", self.vendor)).with_vendor_text(self.text)
    }
}

/// Returns the error for a network failure on the way to the vendor or back. The statement's outcome is unknown.
pub fn unreachable(vendor: &str, error: &(dyn std::error::Error + 'static)) -> Error {
    let cause = crate::base::error::root_cause(error);
    if speaks_no_tls(&cause) {
        return Error::usage(format!(
            "{vendor}: this port does not speak TLS; name its HTTPS port, or use clickhouse+http:// or an http:// endpoint"
        ));
    }
    Error::transient(format!("{vendor} cannot be reached: {cause}"))
}
