//! All SQL. Each query is written once; only `db` knows that there are two databases.

pub mod activity;
pub mod approvals;
pub mod audit;
pub mod calls;
pub mod changes;
pub mod charges;
pub mod clients;
pub mod codes;
pub mod connections;
pub mod credentials;
pub mod db;
pub mod deliveries;
pub mod devices;
pub mod disclosures;
pub mod dpop;
pub mod files;
pub mod groups;
pub mod handles;
pub mod handovers;
pub mod health;
pub mod identities;
pub mod instance;
pub mod last_uses;
pub mod links;
pub mod lookups;
pub mod notices;
pub mod passkeys;
pub mod pins;
pub mod providers;
pub mod pushed_requests;
pub mod rates;
pub mod recovery_codes;
pub mod reports;
pub mod resources;
pub mod scim;
pub mod sealed;
pub mod search;
pub mod secrets;
pub mod sessions;
pub mod signing_keys;
pub mod standing_approvals;
pub mod statement;
pub mod sweep;
pub mod totp;
pub mod usage;
pub mod users;
pub mod values;
pub mod webhooks;

pub use db::{Conn, Db};
pub use values::Json;

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("the database failed: {0}")]
    Database(#[from] sqlx::Error),
    #[error("the database did not answer in time")]
    Timeout,
    #[error("the database failed while it wrote several requests together")]
    GroupFailed,
    #[error("the database cannot be reached: {0}")]
    Away(String),
    /// SQLite would store it and PostgreSQL would fail, so neither gets to see it.
    #[error("text must not contain a NUL character")]
    Nul,
}

pub type Result<T> = std::result::Result<T, StoreError>;
