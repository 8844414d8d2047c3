//! Errors, time, hashing and logging. This module depends on no other in the crate.

pub mod deadline;
pub mod environment;
pub mod error;
pub mod hash;
pub mod logging;
pub mod progress;
pub mod retry;
pub mod scope;
pub mod suggest;
pub mod threads;
pub mod time;
pub mod words;
