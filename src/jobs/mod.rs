//! The long-running jobs. They hold no SQL, and write items only through the pipeline.

pub mod backfill;
#[cfg(feature = "cli")]
pub mod doctor;
#[cfg(feature = "cli")]
pub mod drop;
#[cfg(feature = "cli")]
pub mod erase;
#[cfg(feature = "cli")]
pub mod follow;
#[cfg(feature = "cli")]
pub mod init;
#[cfg(feature = "cli")]
pub mod migrate;
#[cfg(feature = "cli")]
pub mod prune;
pub mod reappeared;
#[cfg(feature = "lambda")]
pub mod redrive;
#[cfg(feature = "cli")]
pub mod selection;
#[cfg(feature = "cli")]
mod spill;
#[cfg(feature = "cli")]
pub mod stack;
#[cfg(feature = "cli")]
pub mod verify;
