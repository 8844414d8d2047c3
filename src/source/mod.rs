//! The readers of streams, exports, files and tables. No wire format is exposed beyond this module.

pub mod documents;
pub mod export;
pub mod failure;
#[cfg(feature = "cli")]
pub mod files;
pub mod forms;
#[cfg(feature = "cli")]
pub mod ion;
#[cfg(feature = "cli")]
pub mod keys;
mod lines;
pub mod location;
#[cfg(feature = "cli")]
mod sdk;
pub mod stream;
#[cfg(feature = "cli")]
pub mod table;

pub use stream::record::{RecordReader, no_new_image};
