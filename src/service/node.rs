//! What one process has of the database and its keys. Each subject takes the parts that it needs.

use std::path::PathBuf;
use std::sync::Arc;

use super::cache::Cache;
use super::change::Database;
use super::dpop::Proofs;
use super::limiter::Limiter;
use super::master_key;
use crate::clock::Clock;
use crate::crypto::keys::{MacKey, MasterKey};
use crate::fetch::Fetcher;
use crate::policy::catalog::Catalog;
use crate::store::Db;
use crate::store::db::{Location, Sharing};
use crate::upstream::HttpClients;
use crate::upstream::process::Host;

/// What belongs to one process. Everything else is in the database.
#[derive(Clone, Default)]
pub struct Options {
    pub data_dir: PathBuf,
    pub database_url: Option<String>,
    pub master_key: Option<String>,
    pub extra_roots_pem: Option<Vec<u8>>,
    pub clock: Clock,
    /// valetkey's binary, which supervises commands, if this program is another.
    pub program: Option<PathBuf>,
}

pub(super) struct Node {
    pub db: Database,
    pub clock: Clock,
    pub cache: Arc<Cache>,
    pub master_key: Arc<MasterKey>,
    pub mac_key: Arc<MacKey>,
    pub proofs: Arc<Proofs>,
    pub fetcher: Arc<Fetcher>,
    pub extra_roots_pem: Option<Vec<u8>>,
    pub http_clients: Arc<HttpClients>,
    pub host: Arc<Host>,
    /// Counts what only a credential or a signed-in person can do.
    pub call_limiter: Arc<Limiter>,
    /// Counts what strangers can do. It is separate so that a flood cannot push the other's counts out.
    pub stranger_limiter: Arc<Limiter>,
}

impl Options {
    pub(super) fn location(&self) -> anyhow::Result<Location> {
        Ok(Location::of(self.database_url.as_deref(), &self.data_dir)?.trusting(self.extra_roots_pem.as_deref()))
    }
}

impl Node {
    /// Opens the database only once the options have proved good, so that a bad one creates nothing.
    pub async fn open(
        options: &Options,
        location: Location,
        sharing: Sharing,
        built_in: Catalog,
    ) -> anyhow::Result<Self> {
        let fetcher = Arc::new(Fetcher::new(options.extra_roots_pem.as_deref())?);
        let supplied_key = options.master_key.as_deref().map(master_key::parse_supplied).transpose()?;
        let secret_files = location.path().into_iter().collect();
        let db = Db::open_at(location, sharing).await?;
        let unlocked = master_key::unlock(&db, supplied_key, &options.data_dir).await;
        let (master_key, mac_key) = db.close_on_error(unlocked).await?;
        let (master_key, mac_key) = (Arc::new(master_key), Arc::new(mac_key));
        let limiter = |kind| match db.is_local() {
            true => Ok(Arc::new(Limiter::alone(&options.clock))),
            false => Limiter::shared(&options.clock, &db.for_checks(), &mac_key, kind).map(Arc::new),
        };
        let (call_limiter, stranger_limiter) = (limiter("calls")?, limiter("strangers")?);
        Ok(Self {
            cache: Arc::new(Cache::new(db.for_checks(), Arc::clone(&master_key), built_in)),
            proofs: Arc::new(Proofs::new(&db, &options.clock, &mac_key)),
            db: Database::new(db, options.clock.clone()),
            clock: options.clock.clone(),
            master_key,
            mac_key,
            http_clients: Arc::new(HttpClients::new(Arc::clone(&fetcher))),
            host: Arc::new(Host { program: options.program.clone(), data_dir: options.data_dir.clone(), secret_files }),
            fetcher,
            extra_roots_pem: options.extra_roots_pem.clone(),
            call_limiter,
            stranger_limiter,
        })
    }
}
