//! Environment variables.

use std::env::{self, VarError};

use super::error::{Error, Result};

/// Reads a variable. An empty one counts as unset, since templates pass optional parameters that way.
pub fn variable(name: &str) -> Result<Option<String>> {
    match env::var(name) {
        Ok(value) => Ok(Some(value).filter(|value| !value.trim().is_empty())),
        Err(VarError::NotPresent) => Ok(None),
        Err(VarError::NotUnicode(_)) => Err(Error::usage(format!("{name} is not valid UTF-8"))),
    }
}
