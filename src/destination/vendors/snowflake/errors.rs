//! Classifies Snowflake's errors. Code 100132 wraps a script's failing statement without its code, so each error is
//! recognised by phrases too. Every phrase has a space, so that no table's or column's name can match one.

use crate::base::error::{Error, Kind};
use crate::destination::sql::vendor_error::{
    BAD_SECRET, BAD_VALUE, BUSY, Known, LOST_RACE, MISSING_OBJECT, NO_GRANT, VendorError, known,
};
use crate::destination::vendors::http::Reply;

pub const VENDOR: &str = "Snowflake";

const KNOWN: &[Known] = &[
    known(
        &["100035", "100037", "100038", "100046", "100069", "100072", "100078"],
        &[
            "is not recognized",
            "out of range",
            "out of representable range",
            "error parsing json",
            "non-nullable column",
            "would be truncated",
            "max lob size",
        ],
        Kind::Rejected,
        BAD_VALUE,
    ),
    known(
        &["390114", "390144", "390303", "390318", "394400"],
        &["jwt token is invalid", "token is expired", "token has expired"],
        Kind::Authentication,
        BAD_SECRET,
    ),
    known(
        &["390422", "390432"],
        &["not allowed to access snowflake", "network policy is required"],
        Kind::Fatal,
        "the user's network policy must allow this address; a programmatic access token needs such a policy",
    ),
    known(
        &["391913"],
        &["autocommit is expected"],
        Kind::Fatal,
        "its SQL API needs autocommit; run ALTER USER … SET AUTOCOMMIT = TRUE",
    ),
    known(
        &["000625"],
        &["has locked table", "number of waiters"],
        Kind::Transient,
        "another writer holds the target's lock",
    ),
    known(
        &["000604", "000630"],
        &["execution canceled", "statement or warehouse timeout"],
        Kind::Transient,
        "the statement timed out, or was cancelled",
    ),
    known(
        &["000603", "390505", "391908"],
        &["internal error", "transaction has been aborted", "transaction was aborted"],
        Kind::Transient,
        BUSY,
    ),
    known(&["003001"], &["insufficient privileges"], Kind::Fatal, NO_GRANT),
    known(
        &["000606"],
        &["no active warehouse"],
        Kind::Fatal,
        "no warehouse is active; add ?warehouse= to the URL, and grant USAGE on it",
    ),
    known(
        &["090073"],
        &["resource monitor"],
        Kind::Fatal,
        "a resource monitor has suspended the warehouse; raise its quota",
    ),
    known(
        &["090105", "090106", "390189", "390201"],
        &["database '", "schema '", "role '"],
        Kind::Fatal,
        "the database, schema or role does not exist, or is not granted to this user",
    ),
    known(&["001430", "002002"], &["already exists"], Kind::StaleLayout, LOST_RACE),
    // Code 002003 means a missing schema as well as a missing table, so it is matched by phrase only.
    known(
        &["000904"],
        &["invalid identifier", "does not exist"],
        Kind::StaleLayout,
        MISSING_OBJECT,
    ),
];

pub fn translate(reply: &Reply) -> Error {
    let text = |field: &str| reply.body[field].as_str().unwrap_or_default();
    if matches!(reply.status, 300..400 | 404) && text("code").is_empty() {
        return Error::fatal(format!(
            "{VENDOR}: no SQL API is at this address; check the account in the URL (HTTP {})",
            reply.status
        ));
    }
    VendorError {
        vendor: VENDOR,
        code: text("code"),
        text: text("message"),
        http_status: Some(reply.status),
        query_id: text("statementHandle"),
    }
    .translate(KNOWN)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn kind(status: u16, code: &str, message: &str) -> Kind {
        translate(&Reply { status, body: json!({"code": code, "message": message}) }).kind()
    }

    #[test]
    fn a_statement_fails_the_same_way_alone_and_in_a_script() {
        let cases = [
            ("000904", "invalid identifier 'T.DEADLOCK'", Kind::StaleLayout),
            (
                "002003",
                "Object 'D.S.DEADLOCKS' does not exist or not authorized.",
                Kind::StaleLayout,
            ),
            ("002003", "Schema 'D.S' does not exist or not authorized.", Kind::Fatal),
            ("002003", "Database 'D' does not exist or not authorized.", Kind::Fatal),
            ("002002", "Object 'T' already exists.", Kind::StaleLayout),
            ("001430", "column 'A' already exists", Kind::StaleLayout),
            (
                "100038",
                "Numeric value 'dynamerge_stale_layout' is not recognized",
                Kind::StaleLayout,
            ),
            ("100038", "Numeric value 'has locked table' is not recognized", Kind::Rejected),
            ("100069", "Error parsing JSON: unknown keyword", Kind::Rejected),
            ("100072", "NULL result in a non-nullable column", Kind::Rejected),
            ("100078", "String 'x' is too long and would be truncated", Kind::Rejected),
            ("000625", "Statement '1' has locked table 'T' in transaction 2", Kind::Transient),
            ("000604", "SQL execution canceled", Kind::Transient),
            ("000630", "Statement reached its statement or warehouse timeout", Kind::Transient),
            ("003001", "Insufficient privileges to operate on schema 'S'", Kind::Fatal),
            ("000606", "No active warehouse selected in the current session.", Kind::Fatal),
            ("090073", "Warehouse 'W' cannot be resumed because resource monitor 'M'", Kind::Fatal),
            ("001003", "syntax error line 1 at position 0", Kind::Fatal),
        ];
        for (code, message, expected) in cases {
            let wrapped = format!(
                "JavaScript execution error: Uncaught Execution of multiple statements failed on \
                 statement \"MERGE INTO...\" (at line 1, position 0).\n{message} in SYSTEM$MULTISTMT"
            );
            assert_eq!(kind(422, code, message), expected, "{message}");
            assert_eq!(kind(422, "100132", &wrapped), expected, "in a script: {message}");
        }
    }

    #[test]
    fn a_refused_request_is_classified_by_its_code_or_status() {
        let cases = [
            (401, "390144", Kind::Authentication),
            (401, "390303", Kind::Authentication),
            (401, "", Kind::Authentication),
            (401, "390432", Kind::Fatal),
            (400, "390142", Kind::Fatal),
            (404, "", Kind::Fatal),
            (408, "", Kind::Transient),
            (413, "", Kind::Rejected),
            (429, "390505", Kind::Transient),
            (503, "", Kind::Transient),
        ];
        for (status, code, expected) in cases {
            assert_eq!(kind(status, code, ""), expected, "{status} {code}");
        }
    }
}
