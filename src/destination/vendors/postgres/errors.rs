//! Classifies PostgreSQL's errors, and those of the poolers in front of it.

use tokio_postgres::error::DbError;

use crate::base::error::{Error, Kind, root_cause};
use crate::destination::sql::vendor_error::{
    BAD_SECRET, BAD_VALUE, BUSY, Known, LOST_RACE, MISSING_OBJECT, VendorError, fatal, known,
    transient, unreachable,
};

const VENDOR: &str = "PostgreSQL";
const NOT_ADMITTED: &str = "28000";

const KNOWN: &[Known] = &[
    transient(LOST_RACE.message).codes(&["40*"]),
    transient("another session holds a lock on the table; pg_locks shows which").codes(&["55P03"]),
    transient("the statement was cancelled, or ran out of time").codes(&["57014"]),
    transient(
        "the server is read-only, as after a failover; if that lasts, name the primary in the URL",
    )
    .codes(&["25006"]),
    transient("it has too many connections; put a pooler in front of it, or raise its limit")
        .codes(&["53300"])
        .phrases(&["no more connections", "max client", "too many"]),
    transient("its disk is full").codes(&["53100"]),
    // Supavisor says this while it starts, and also of a user that is not spelt its way.
    transient("its pooler does not know this user; if that lasts, write it as USER.PROJECT_REF")
        .phrases(&["enotfound"]),
    BAD_SECRET.codes(&["28P01"]).phrases(&["authentication failed", "user not found"]),
    known(
        Kind::Authentication,
        "it does not admit this user, from this address, with this `sslmode`; \
         check the URL, and pg_hba.conf",
    )
    .codes(&[NOT_ADMITTED])
    .phrases(&["ssl required", "esslrequired"]),
    fatal("the database does not exist; check the URL, or create it")
        .codes(&["3D000"])
        .phrases(&["no such database"]),
    fatal(
        "this user lacks a grant, does not own the table, or is under its row-level security; \
         `dynamerge doctor TABLE` prints the SQL for the grants",
    )
    .codes(&["42501"]),
    MISSING_OBJECT.codes(&["42P01", "42703", "3F000"]),
    LOST_RACE.codes(&["42P06", "42P07", "42P16", "42701", "42710"]).phrases(&["concurrently"]),
    fatal(
        "something of yours, such as a view, \
         depends on a table or view that has to be replaced; drop it, and make it again afterwards",
    )
    .codes(&["2BP01"]),
    fatal("a column has another type than dynamerge gave it; change it back")
        .codes(&["42804", "42883"]),
    fatal("it cannot do this to the table; if you gave that a rule, drop it").codes(&["0A000"]),
    BAD_VALUE.codes(&["22*", "23*", "54000", "P0*"]),
    // A pooler gives all its errors the code 08P01, so that code is matched as a phrase, after every other phrase.
    BUSY.codes(&[
        "08000", "08001", "08003", "08004", "08006", "08007", "25P03", "53*", "57*", "58*",
    ])
    .phrases(&[
        "08p01",
        "compute node",
        "control plane",
        "echeckouttimeout",
        "edbhandlerexited",
    ]),
];

pub fn translate(error: tokio_postgres::Error) -> Error {
    if let Some(refusal) = error.as_db_error() {
        return refused(refusal);
    }
    let (what, cause) = (error.to_string(), root_cause(&error));
    if cause.contains("password missing") {
        let message = format!("{VENDOR}: it asks for a password; set DYNAMERGE_SECRET");
        Error::new(Kind::Authentication, message)
    } else if cause.contains("channel binding") {
        Error::fatal(format!("{VENDOR}: {cause}; connect with TLS, or leave `channel_binding` out"))
    } else if cause.contains("does not support TLS") {
        Error::fatal(format!(
            "{VENDOR}: this server offers no TLS; check the port, or add sslmode=disable"
        ))
    } else if is_certificate(&error) {
        Error::fatal(format!(
            "{VENDOR}: TLS failed ({cause}); check the host's name, and name the file of its authority with `sslrootcert`"
        ))
    } else if what.contains("connecting") || what.contains("communicating") || what.contains("TLS")
    {
        unreachable(VENDOR, &error)
    } else {
        Error::transient(format!("{VENDOR}: the connection broke, or this is not its port"))
            .with_vendor_text(cause)
    }
}

/// Returns whether libpq, with sslmode `allow` or `prefer`, would retry with TLS switched on or off.
pub fn may_be_the_sslmode(error: &tokio_postgres::Error) -> bool {
    let is_not_admitted = |refusal: &DbError| {
        let says = |words| refusal.message().contains(words);
        refusal.code().code() == NOT_ADMITTED || says("SSL required") || says("ESSLREQUIRED")
    };
    error.as_db_error().is_some_and(is_not_admitted) || error.to_string().contains("TLS")
}

fn is_certificate(error: &tokio_postgres::Error) -> bool {
    let cause =
        std::error::Error::source(error).and_then(|cause| cause.downcast_ref::<std::io::Error>());
    let cause = cause.and_then(|cause| cause.get_ref()?.downcast_ref());
    matches!(cause, Some(rustls::Error::InvalidCertificate(_)))
}

fn refused(refusal: &DbError) -> Error {
    // If two writers create one table at once, the second violates a unique key of the catalogue.
    let lost_race = refusal.schema() == Some("pg_catalog") && refusal.code().code() == "23505";
    let (code, message) =
        (if lost_race { "42P07" } else { refusal.code().code() }, refusal.message());
    let is_raised = refusal.routine() == Some("exec_stmt_raise");
    let mut error = classify(code, message);
    if is_raised && error.kind() == Kind::Fatal {
        error = Error::rejected(format!("{VENDOR}: a trigger refused a row (code {})", code));
    }
    // These messages contain only names, so they are safe to quote.
    let quotable = ["permission denied for", "must be owner of"];
    if !is_raised && quotable.iter().any(|start| message.starts_with(start)) {
        error = error.and(&format!("it says: {}", message.escape_debug()));
    } else if let Some(constraint) = refusal.constraint().filter(|_| !lost_race && !is_raised) {
        error = error.and(&format!("the constraint is {constraint:?}"));
    }
    error.with_vendor_text(refusal.to_string())
}

fn classify(code: &str, message: &str) -> Error {
    let text = format!("{code} {message}");
    VendorError { vendor: VENDOR, code, text: &text, http_status: None, query_id: "" }
        .translate(KNOWN)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_error_has_its_kind() {
        for (code, text, kind) in [
            ("40P01", "deadlock detected", Kind::Transient),
            ("40001", "could not serialize access due to concurrent update", Kind::Transient),
            ("57P01", "terminating connection due to administrator command", Kind::Transient),
            ("57P03", "the database system is starting up", Kind::Transient),
            ("08P01", "no more connections allowed (max_client_conn)", Kind::Transient),
            ("08P01", "query_wait_timeout", Kind::Transient),
            ("08P01", "SASL authentication failed", Kind::Authentication),
            ("08P01", "no such database: shop", Kind::Fatal),
            ("XX000", "Tenant or user not found", Kind::Authentication),
            ("XX000", "Max client connections reached", Kind::Transient),
            ("XX000", "(ECHECKOUTTIMEOUT) unable to check out a connection", Kind::Transient),
            ("XX000", "(EDBHANDLEREXITED) connection to database closed", Kind::Transient),
            ("XX000", "(ENOTFOUND) tenant/user loader not found", Kind::Transient),
            ("XX000", "(ESSLREQUIRED) SSL connection is required", Kind::Authentication),
            ("XX000", "tuple concurrently updated", Kind::StaleLayout),
            ("XX001", "invalid page in block 7", Kind::Fatal),
            ("22P02", "invalid input syntax for type numeric: \"too many\"", Kind::Rejected),
            ("P0001", "dynamerge_stale_layout", Kind::StaleLayout),
        ] {
            let error = classify(code, text);
            assert_eq!(error.kind(), kind, "{text}");
            assert!(!error.to_string().contains(text), "{error}");
        }
    }
}
