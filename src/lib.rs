//! dynamerge keeps a warehouse table equal to a DynamoDB table.
//!
//! The library only serves its two executables. Their commands, flags and variables are the interface.

// A build for one warehouse, or without the command-line tool, leaves shared code unused.
#![cfg_attr(
    not(feature = "full"),
    allow(dead_code, unused_imports, unused_variables, irrefutable_let_patterns)
)]
#![cfg_attr(
    not(test),
    deny(
        clippy::unwrap_used,
        clippy::expect_used,
        clippy::panic,
        clippy::print_stdout,
        clippy::print_stderr
    )
)]

mod aws;
mod base;
mod change;
#[cfg(feature = "cli")]
mod cli;
mod config;
#[cfg(feature = "cli")]
mod deploy;
mod destination;
#[cfg(feature = "bench")]
mod encoding_speed;
mod item;
mod jobs;
#[cfg(feature = "lambda")]
mod lambda;
mod pipeline;
mod source;
mod target;
#[cfg(test)]
mod tests;

#[cfg(feature = "cli")]
pub use cli::main as cli_main;
#[cfg(feature = "bench")]
pub use encoding_speed::measure as encoding_speed;
#[cfg(feature = "lambda")]
pub use lambda::main as lambda_main;
