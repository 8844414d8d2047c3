//! Classifies DuckDB's and MotherDuck's errors, which have only a text and no code.

use super::statements::CONTESTED;
use crate::base::error::{Error, Kind};
use crate::destination::sql::vendor_error::{
    Known, MISSING_OBJECT, STALE_MARKER, WITHHELD, fatal, known, transient,
};
use crate::destination::stale_layout;

/// The known errors. The first entry with a phrase in the message decides. Errors that may quote a value come first, so
/// that no value is mistaken for another error's phrase.
const KNOWN: &[Known] = &[
    known(
        Kind::Rejected,
        "DuckDB refused a value; undo any change made by hand to a column's type or constraints (--vendor-errors FILE names it)",
    )
    .phrases(&["conversion error", "constraint error", "out of range error", "malformed json"]),
    known(Kind::Rejected, "DuckDB ran out of memory; give it more, or lower the batch size")
        .phrases(&[
            "out of memory",
            "failed to pin block",
            "could not allocate",
            "failed to allocate",
        ]),
    fatal(
        "an index or a foreign key that dynamerge did not make depends on the table; \
         drop it, and make it again afterwards",
    )
    .phrases(&["dependency error"]),
    transient("the DuckDB file is locked by another process; close it there")
        .phrases(&["could not set lock"]),
    fatal("the disk is full; free some space and run again").phrases(&[
        "no space left",
        "disk quota",
        "file too large",
    ]),
    fatal("the database is read-only; give this user write access to it and to its folder")
        .phrases(&["permission denied", "read-only", "operation not permitted"]),
    fatal("this is not a DuckDB file; choose another path")
        .phrases(&["not a valid duckdb", "is a directory"]),
    fatal("the DuckDB file is cut short; restore it, or delete it and run a backfill")
        .phrases(&["could not read enough bytes"]),
    known(Kind::Authentication, "MotherDuck refused the token in DYNAMERGE_SECRET").phrases(&[
        "not authenticated",
        "unauthenticated",
        "invalid motherduck token",
        "jwt is expired",
    ]),
    fatal("MotherDuck has no such database; run CREATE DATABASE there")
        .phrases(&["no database/share named"]),
    transient("DuckDB has to be opened again after a failure").phrases(&["has been invalidated"]),
    transient("MotherDuck's catalogue changed meanwhile").phrases(&["remote catalog has changed"]),
    // These errors name tables and columns, which may be called `conflicts` or `interruptions`, so they come first.
    MISSING_OBJECT.phrases(&["catalog error", "binder error"]),
    transient("another writer committed first").phrases(&[
        "conflict",
        "has been altered",
        "transactioncontext error",
    ]),
    transient("the transaction was interrupted at the deadline").phrases(&["interrupt"]),
    transient("MotherDuck or its extension cannot be reached; check the network").phrases(&[
        "unavailable",
        "deadline_exceeded",
        "connection",
        "http error",
        "download",
    ]),
];

/// The error classes whose messages mention only files, settings and SQL text, and never an item.
const QUOTABLE: [&str; 8] = [
    "IO",
    "Parser",
    "Permission",
    "Not implemented",
    "Serialization",
    "Invalid Configuration",
    "Missing Extension",
    "Extension Autoloading",
];

pub fn translate(error: duckdb::Error) -> Error {
    translate_text(error.to_string())
}

pub fn translate_text(text: String) -> Error {
    // Later lines repeat the statement.
    let first_line = text.lines().next().unwrap_or_default();
    let lower = without_paths(first_line).to_lowercase();
    if lower.ends_with(STALE_MARKER) {
        return stale_layout();
    }
    let known = KNOWN.iter().find(|known| known.has_phrase_in(&lower));
    let error = known.map(|known| Error::new(known.kind, known.message)).unwrap_or_else(|| {
        Error::fatal(match first_line.split_once(" Error: ") {
            Some((class, _)) if QUOTABLE.contains(&class) => format!("DuckDB failed: {first_line}"),
            parts => format!(
                "DuckDB failed ({} error); {WITHHELD}",
                parts.map(|(class, _)| class).filter(|class| class.len() < 30).unwrap_or("unknown")
            ),
        })
    });
    error.with_vendor_text(text)
}

/// Returns whether the shortcut has given up.
pub fn is_contested(error: &Error) -> bool {
    error
        .vendor_text()
        .and_then(|text| text.lines().next())
        .is_some_and(|line| line.ends_with(CONTESTED))
}

/// Removes quoted paths from a message, since a file's name may contain any of the known phrases.
fn without_paths(message: &str) -> String {
    message.split('"').filter(|part| !part.starts_with('/')).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_refusal_of_a_token_has_the_secret_read_again() {
        for refusal in
            ["Jwt is expired", "Invalid MotherDuck token", "Your request is not authenticated"]
        {
            let error = translate_text(format!("Invalid Input Error: Request failed: {refusal}"));
            assert_eq!(error.kind(), Kind::Authentication, "{refusal}");
        }
    }

    #[test]
    fn an_unknown_error_is_quoted_only_if_it_cannot_hold_an_item() {
        assert!(translate_text("IO Error: odd fsync".into()).to_string().contains("odd fsync"));
        let withheld = translate_text("Invalid Input Error: odd hunter2".into()).to_string();
        assert!(withheld.contains("--vendor-errors") && !withheld.contains("hunter2"));
    }
}
