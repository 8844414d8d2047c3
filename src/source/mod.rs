//! The readers of streams, exports, files and tables. No wire format is exposed beyond this module.

pub mod documents;
pub mod export;
pub mod failure;
#[cfg(feature = "cli")]
pub mod files;
pub mod forms;
pub mod inbox;
#[cfg(feature = "cli")]
pub mod ion;
#[cfg(feature = "cli")]
pub mod keys;
mod lines;
pub mod location;
pub mod sample;
mod sdk;
pub mod stored_batch;
pub mod stream;
pub mod table;

pub use stream::record::{RecordReader, no_new_image};

use crate::base::error::{Error, Result};
use crate::item::explain;

/// Parses JSON that may hold an item's values, with an error that quotes none of them.
fn parse<'a, T: serde::Deserialize<'a>>(json: &'a str) -> Result<T> {
    serde_json::from_str(json).map_err(|error| Error::rejected(explain(&error)))
}
