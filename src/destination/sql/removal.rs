//! How a SELECT names the rows that are to be deleted: by identity and token, each pair once.

use super::syntax::{Syntax, list};
use crate::target::{Field, Target, slot};

pub fn identity_and_token(target: &Target) -> impl Iterator<Item = &Field> {
    target.identity().chain([target.field(slot::TOKEN)])
}

/// Returns the fields that a tombstone or a delete marker copies from the row that it removes.
pub fn tombstone_copies(target: &Target) -> impl Iterator<Item = &Field> {
    target.key_fields().iter().chain([slot::TOKEN, slot::CHANGED_AT].map(|slot| target.field(slot)))
}

/// Returns the field's alias in such a SELECT. No user's column can have this name.
pub fn match_column(field: &Field) -> String {
    format!("_skippr_{}", field.slot)
}

/// Lists the identity and token columns of `t`, under their aliases.
pub fn match_columns(syntax: &dyn Syntax, target: &Target) -> String {
    list(identity_and_token(target), |field| {
        format!("{} AS {}", syntax.column("t", field), match_column(field))
    })
}
