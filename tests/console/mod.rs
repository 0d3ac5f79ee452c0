//! The pages, over HTTP, as a browser without scripts sees them.

mod account;
mod admin;
mod approvals;
mod consent;
mod guards;
mod keys;
mod providers;
mod sign_in;
pub mod studio;
mod two_step;
