//! The pages, over HTTP, as a browser without scripts sees them.

mod account;
mod admin;
mod approvals;
mod brand;
mod consent;
mod fresh;
mod get_connected;
mod guards;
mod keys;
mod language;
mod passkeys;
mod providers;
mod sign_in;
pub mod studio;
mod two_step;
mod webmcp;
