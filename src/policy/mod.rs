//! The rules, as pure functions: nothing here reads a clock, a socket or a database.

pub mod address;
pub mod arguments;
pub mod audience;
pub mod blocklist;
pub mod catalog;
pub mod catalog_file;
pub mod client_metadata;
pub mod config_file;
pub mod decision;
pub mod definition;
pub mod dpop;
pub mod json;
pub mod limits;
pub mod openapi;
pub mod openid;
pub mod params;
pub mod redirect;
pub mod request;
pub mod route;
pub mod scope;
pub mod settings;
pub mod spelling;
pub mod suggestion;
pub mod text;
pub mod time;
pub mod toolsets;
mod typed;
pub mod warnings;

/// Property tests try the same cases on every run, and write no files.
#[cfg(test)]
pub(crate) fn seeded(cases: u32) -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        cases,
        rng_seed: proptest::test_runner::RngSeed::Fixed(8780),
        failure_persistence: None,
        ..Default::default()
    }
}
