//! The SQL building and running that every protocol and vendor shares.

pub mod client;
mod conditions;
pub mod definitions;
pub mod expressions;
pub mod history;
pub mod protocol;
pub mod removal;
pub mod script;
pub mod state_row;
pub mod syntax;
pub mod transport;
pub mod union;
pub mod vendor_error;
pub mod view_select;
pub mod views;

pub use definitions::Definitions;
pub use script::{Payload, Script, field_name, staged_field};
pub use syntax::{Syntax, all, list};
pub use transport::{Pages, Transport};
