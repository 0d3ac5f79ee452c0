//! MCP messages and callers, for the doors that speak the protocol, and valetkey as a client of its upstreams.

pub mod arrival;
pub mod events;
pub mod import;
pub mod message;
pub mod metadata;
pub mod methods;
pub mod mirror;
mod names;
pub mod object;
pub mod refusal;
pub mod reply;
pub mod session;
pub mod upstream;
pub mod visitor;

pub use import::{import_tools, list_tools};
pub use names::*;
