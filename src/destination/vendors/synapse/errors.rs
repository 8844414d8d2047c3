//! Classifies Synapse's errors.

use tiberius::error::Error as TdsError;

use crate::base::error::Error;
use crate::destination::sql::vendor_error::{
    BAD_SECRET, BAD_VALUE, BUSY, Known, LOST_RACE, MISSING_OBJECT, NO_GRANT, VendorError, fatal,
    transient, unreachable,
};

pub const VENDOR: &str = "Synapse";

/// The known errors. A pool wraps many in codes of its own, such as 110802, and gives the cause only in the text.
const KNOWN: &[Known] = &[
    BAD_VALUE
        .codes(&[
            "241", "245", "511", "515", "611", "2628", "8114", "8115", "8152", "13609", "107093",
        ])
        .phrases(&[
            "conversion failed",
            "error converting",
            "arithmetic overflow",
            "would be truncated",
            "row of size",
        ]),
    BAD_SECRET.codes(&["18456", "40532"]).phrases(&["login failed"]),
    transient("the pool is paused or resuming; resume it")
        .codes(&["40892", "42108", "42109"])
        .phrases(&["is paused"]),
    transient("another writer holds the target's lock")
        .codes(&["1205", "1222"])
        .phrases(&["deadlock"]),
    BUSY.codes(&[
        "601", "7886", "10928", "10929", "40143", "40197", "40501", "40540", "40613", "40642",
        "40648", "40675", "49918", "49919", "49920",
    ])
    .phrases(&["transport-level error"]),
    fatal("its firewall refuses this address; add a rule for it")
        .codes(&["40615", "40914", "47073"]),
    fatal("the database does not exist, or this login has no user in it").codes(&["916", "4060"]),
    NO_GRANT.codes(&["229", "230", "262", "297", "2760", "6004", "15247"]).phrases(&["permission"]),
    LOST_RACE.codes(&["2705", "2714"]).phrases(&["already an object named", "must be unique"]),
    MISSING_OBJECT
        .codes(&["207", "208", "1088", "3701", "4902"])
        .phrases(&["invalid object name", "invalid column name"]),
    // These wrappers are matched last and by phrase, so that a cause which they quote decides.
    BUSY.phrases(&["distributed query failed", "internal dms error"]),
];

pub fn translate(error: TdsError) -> Error {
    match &error {
        TdsError::Server(server) => refusal(server.code(), server.message()),
        TdsError::Io { .. } => unreachable(VENDOR, &error),
        TdsError::Tls(cause) => Error::fatal(format!(
            "Synapse: TLS failed ({cause}); check the host name, or name a private CA with ?ca="
        )),
        _ => Error::transient("Synapse: the connection broke, or this is not a TDS port")
            .with_vendor_text(error.to_string()),
    }
}

/// Translates a server error. One from a compute node has a generic number, and its real number before its text.
fn refusal(number: u32, text: &str) -> Error {
    let inner = text.split_once(';').and_then(|(start, _)| start.parse().ok());
    let code = inner.unwrap_or(number).to_string();
    VendorError { vendor: VENDOR, code: &code, text, http_status: None, query_id: "" }
        .translate(KNOWN)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::error::Kind;

    #[test]
    fn each_error_has_its_kind() {
        let cases = [
            (8114, "Error converting data type nvarchar to numeric.", Kind::Rejected),
            (245, "Conversion failed when converting the value 'deadlock'", Kind::Rejected),
            (100_000, "107093;Row size exceeds the defined Maximum DMS row size", Kind::Rejected),
            (110_806, "110806;A distributed query failed: Arithmetic overflow", Kind::Rejected),
            (110_806, "110806;A distributed query failed: One or more errors", Kind::Transient),
            (100_000, "110802;An internal DMS error occurred", Kind::Transient),
            (18456, "Login failed for user 'dynamerge'.", Kind::Authentication),
            (42108, "Can not connect to the SQL pool since it is paused.", Kind::Transient),
            (42109, "The SQL pool is warming up.", Kind::Transient),
            (40613, "Database 'permission' is not currently available.", Kind::Transient),
            (1205, "Transaction was chosen as the deadlock victim.", Kind::Transient),
            (50001, "dynamerge_stale_layout", Kind::StaleLayout),
            (207, "Invalid column name 'deadlock'.", Kind::StaleLayout),
            (208, "Invalid object name 'dbo.items'.", Kind::StaleLayout),
            (2714, "There is already an object named 'items'.", Kind::StaleLayout),
            (4902, "Cannot find the object, or you do not have permissions.", Kind::StaleLayout),
            (6004, "User does not have permission to perform this action.", Kind::Fatal),
            (40615, "Client with IP address is not allowed to access the server.", Kind::Fatal),
            (4060, "Cannot open database requested by the login. The login failed.", Kind::Fatal),
            (103_010, "Parse error at line: 1, column: 8", Kind::Fatal),
        ];
        for (number, text, kind) in cases {
            let error = refusal(number, text);
            assert_eq!(error.kind(), kind, "{text}");
            assert!(!error.to_string().contains(text), "{error}");
        }
    }
}
