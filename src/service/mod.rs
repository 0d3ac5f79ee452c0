//! What can be done, a file for each noun. Doors translate; the rules and the transactions are here.

pub mod access;
pub mod account;
pub mod activity;
pub mod actor;
pub mod approvals;
pub mod audit;
pub mod authorization;
pub mod cache;
pub mod capacity;
mod change;
pub mod check;
pub mod client_auth;
pub mod clients;
pub mod codes;
pub mod config;
pub mod consent;
pub mod credentials;
pub mod devices;
pub mod documents;
pub mod error;
pub mod grants;
mod grouped;
pub mod handles;
pub mod imports;
mod journal;
pub mod keys;
mod limiter;
pub mod links;
pub mod management;
mod master_key;
mod metrics;
pub mod providers;
pub mod registration;
pub mod reports;
pub mod resources;
pub mod sessions;
pub mod settings;
pub mod signing_keys;
pub mod snippets;
pub mod spending;
pub mod storage;
pub mod tokens;
pub mod totp;
mod turns;
mod upkeep;
mod usage;
pub mod users;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

pub use self::error::{Error, Result};
use crate::clock::Clock;
use crate::crypto::keys::{MacKey, MasterKey};
use crate::crypto::password::Passwords;
use crate::fetch::Fetcher;
use crate::policy::time::Time;
use crate::store::db::group::Groups;
use crate::store::db::{Location, Sharing};
use crate::store::{Db, StoreError};

/// A database that is away must not keep the process from ending. One that keeps committing is waited for.
const LAST_FLUSH_TIMEOUT: Duration = Duration::from_secs(5);

/// What belongs to one process. Everything else is in the database.
#[derive(Clone, Default)]
pub struct Options {
    pub data_dir: PathBuf,
    pub database_url: Option<String>,
    pub master_key: Option<String>,
    pub extra_roots_pem: Option<Vec<u8>>,
    pub clock: Clock,
}

impl Options {
    fn location(&self) -> anyhow::Result<Location> {
        Ok(Location::of(self.database_url.as_deref(), &self.data_dir)?.trusting(self.extra_roots_pem.as_deref()))
    }
}

pub struct Service {
    db: Db,
    clock: Clock,
    master_key: MasterKey,
    mac_key: MacKey,
    passwords: Passwords,
    fetcher: Fetcher,
    cache: Arc<cache::Cache>,
    journal: journal::Journal,
    groups: Groups,
    usage: usage::Usage,
    metrics: metrics::Metrics,
    /// Counts what only a credential or a signed-in person can do.
    call_limiter: limiter::Limiter,
    /// Counts what strangers can do. It is separate so that a flood cannot push the other's counts out.
    stranger_limiter: limiter::Limiter,
    remote_keys: client_auth::RemoteKeys,
    spending_turns: turns::Turns,
    providers: providers::Fetched,
}

impl Service {
    /// Whoever can open the database is the operator.
    pub async fn open(options: Options) -> anyhow::Result<(Arc<Self>, actor::InPerson)> {
        let db = Db::open_at(options.location()?, Sharing::WithOthers);
        let service = Self::on(db, &options).await?;
        service.hold_if_rewound().await?;
        service.seal_upstream_urls().await?;
        Ok((Arc::new(service), actor::InPerson::operator()))
    }

    /// Awaits `db` only once the options have proved good, so that a bad one creates nothing.
    async fn on(db: impl Future<Output = anyhow::Result<Db>>, options: &Options) -> anyhow::Result<Self> {
        let fetcher = Fetcher::new(options.extra_roots_pem.as_deref())?;
        let supplied_key = options.master_key.as_deref().map(master_key::parse_supplied).transpose()?;
        let db = db.await?;
        let (master_key, mac_key) = master_key::unlock(&db, supplied_key, &options.data_dir).await?;
        Ok(Self {
            cache: Arc::new(cache::Cache::new(db.for_checks())),
            journal: journal::Journal::start(db.clone()),
            groups: Groups::start(&db),
            db,
            clock: options.clock.clone(),
            master_key,
            mac_key,
            passwords: Passwords::default(),
            fetcher,
            usage: usage::Usage::default(),
            metrics: metrics::Metrics::default(),
            spending_turns: turns::Turns::default(),
            providers: providers::Fetched::default(),
            call_limiter: limiter::Limiter::default(),
            stranger_limiter: limiter::Limiter::default(),
            remote_keys: client_auth::RemoteKeys::default(),
        })
    }

    pub fn now(&self) -> Time {
        self.clock.now()
    }

    /// For signing what a door hands out and expects back, such as a form's token.
    pub fn mac_key(&self) -> &MacKey {
        &self.mac_key
    }

    pub fn fetcher(&self) -> &Fetcher {
        &self.fetcher
    }

    /// Writes what is still counted in memory, and closes the database.
    pub async fn close(&self) {
        if !self.db.is_closed() {
            self.flush_at_last().await;
            self.close_database().await;
        }
    }

    pub(crate) async fn flush_at_last(&self) {
        let stalled = async {
            while tokio::time::timeout(LAST_FLUSH_TIMEOUT, self.usage.has_committed.notified()).await.is_ok() {}
        };
        let flushed = tokio::select! {
            flushed = self.flush_usage() => flushed,
            () = stalled => Err(StoreError::Timeout.into()),
        };
        if let Err(error) = flushed {
            tracing::error!(%error, "the last usage counts were not written");
        }
    }

    pub(crate) async fn close_database(&self) {
        self.db.close().await;
    }
}
