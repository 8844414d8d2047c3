//! SQL text and how it travels: what every protocol and every vendor shares.

pub mod catalogue;
pub mod client;
pub mod expressions;
pub mod history;
pub mod protocol;
pub mod removal;
pub mod script;
pub mod state_row;
pub mod syntax;
pub mod tables;
pub mod transport;
pub mod vendor_error;
mod view_select;
pub mod views;

pub use catalogue::Catalogue;
pub use script::{Payload, Script};
pub use syntax::Syntax;
pub use transport::{Deadline, Pages, Transport};
