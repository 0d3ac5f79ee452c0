//! The Model Context Protocol: its messages, a client, and a bridge between revisions. Nothing here knows of the service.

pub mod answer;
pub mod bridge;
pub mod cancellations;
pub mod client;
pub mod events;
pub mod headers;
pub mod members;
pub mod message;
pub mod methods;
mod names;
pub mod object;
pub mod refusal;
pub mod reply;
pub mod session;
pub mod transport;
pub mod well_known;

pub use names::*;
