//! How a SELECT names the rows that are to be deleted: by identity and token, each pair once.

use super::syntax::{Syntax, list};
use crate::target::{Field, Target, slot};

pub fn identity_and_token(target: &Target) -> impl Iterator<Item = &Field> {
    target.identity().chain([target.field(slot::TOKEN)])
}

/// No user's column has such a name.
pub fn match_column(field: &Field) -> String {
    format!("_skippr_{}", field.slot)
}

/// The SELECT's columns, from `t`.
pub fn match_columns(syntax: &dyn Syntax, target: &Target) -> String {
    list(identity_and_token(target), |field| {
        format!("{} AS {}", syntax.column("t", field), match_column(field))
    })
}
