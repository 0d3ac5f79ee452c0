//! A real server on loopback for each test, with a database and a clock of its own.
//!
//! Only this folder names valetkey's internals, so that they can move without a test changing. [`Instance`] has a
//! method for each thing that a test does behind the server's back, in a file for each subject. It panics on an error,
//! and its `try_` form returns the error.
//!
//! The database is SQLite unless `VALETKEY_TEST_POSTGRES` holds the URL of a PostgreSQL server, such as
//! `postgres://user@127.0.0.1:5432/postgres`, on which each test then creates a database. The tests that
//! need PostgreSQL are ignored unless `-- --include-ignored` is given.
//! `TestApp::second_node` starts another server on the same database, and `TestApp::cli` runs the binary on it.

mod app;
mod audit;
mod browser;
mod checks;
mod clients;
mod command;
mod credentials;
mod database;
mod deadline;
mod instance;
pub mod jwt;
mod loopback;
mod node;
mod oauth;
mod panics;
mod passkeys;
mod people;
mod process;
mod prover;
mod providers;
mod reply;
mod resources;
mod sessions;
mod signing_keys;
mod spending;
mod template;
mod types;
mod waiting;

pub use self::app::{Setup, TestApp};
pub use self::browser::{Browser, Form};
pub use self::checks::{TestCaller, outcome};
pub use self::command::{Ran, run};
pub use self::credentials::TestKey;
pub use self::database::Database;
pub use self::instance::Instance;
pub use self::loopback::{awaiting_body_of, http_client, serve};
pub use self::node::{IdleNode, Node};
pub use self::oauth::{CHALLENGE, Grant, REDIRECT_URI, VERIFIER};
pub use self::panics::assert_no_panic_in;
pub use self::passkeys::SecurityKey;
pub use self::people::PASSWORD;
pub use self::process::Process;
pub use self::prover::Prover;
pub use self::reply::{Reply, send};
pub use self::resources::{CATALOG, TestResource, parse_catalog, render_catalog};
pub use self::sessions::{Authenticator, Person};
pub use self::spending::Reserved;
pub use self::types::*;
pub use self::waiting::{eventually, until_closed};
