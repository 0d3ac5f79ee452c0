//! The service through its JSON endpoints and its command line.

mod approvals;
mod check;
mod cli;
pub mod guard;
mod http_apis;
mod management;
mod oauth;
pub mod operations;
mod personal;
mod revocation;
mod secrets;
mod spending;
