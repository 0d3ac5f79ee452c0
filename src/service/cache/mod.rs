//! Answers checks from memory without letting a revoked credential through.
//!
//! 1. A change to anything cached is logged in its own transaction (`Change`).
//! 2. A renewal notes the time, reads the log, evicts, and only then publishes that time.
//! 3. A reader first waits for a lease that held when it began, or a later one, and then reads the cache (`View`).
//! 4. A fill is dropped if anything was evicted while it read.
//! 5. Whoever revokes waits out the lease before reporting success (`Change`).
//!
//! So a reader that began after a revocation returned holds a lease noted after the revocation's commit,
//! and the renewal that published it has evicted the entry. The order of the steps matters.

mod history;
mod lookup;
mod reads;
#[cfg(test)]
mod tests;
mod view;

use std::collections::HashSet;
use std::sync::Arc;

use parking_lot::Mutex;
use quick_cache::Weighter;
use quick_cache::sync::Cache as Map;
use tokio::sync::watch;

pub(super) use self::history::History;
use self::reads::Reads;
use self::view::KnownClient;
pub use self::view::{KnownCredential, Owner, View};
use super::model::{Config, Stale, VerifiedToken};
use crate::crypto::keys::MasterKey;
use crate::crypto::secret::Fingerprint;
use crate::error::{Error, Result};
use crate::policy::catalog::Catalog;
use crate::store::changes::{self, Subject};
use crate::store::db::suspension::debug_assert_not_suspendable;
use crate::store::{self, Db};
use crate::wire::lease::LEASE;
pub use crate::wire::lease::{Moment, REVOCATION_WAIT};

/// About a kibibyte each.
pub(super) const MAX_CREDENTIALS: usize = 16_000;
const MAX_USERS: usize = 16_000;
/// Of the usual size. Strangers choose how large one is, so a larger one counts as several.
const MAX_CLIENTS: usize = 16_000;

pub(super) struct Cache {
    db: Db,
    master_key: Arc<MasterKey>,
    /// The catalog of the built-in resource, which is compiled and not stored.
    built_in: Catalog,
    reads: Arc<Reads>,
    key_lookup: lookup::KeyLookup,
    lease: Mutex<Option<Moment>>,
    /// Changes when a renewal ends: to why it failed, if it did.
    renewed: watch::Sender<Option<String>>,
    /// The number and tag of the last log entry seen. Holding it is the right to renew.
    cursor: Arc<tokio::sync::Mutex<Option<Cursor>>>,
    history: Mutex<History>,
    /// Counts evictions. Its lock is held while evicting and while inserting.
    generation: Mutex<u64>,
    config: Mutex<CachedConfig>,
    /// Held while the config is read, so that a crowd of checks reads it once.
    config_fill: tokio::sync::Mutex<()>,
    /// Those that were presented. Finding one takes a single look-up, and evicting any takes a pass over all.
    keys: Map<Fingerprint, Arc<KnownCredential>>,
    /// Grants, and keys that were asked for by their id.
    credentials: Map<String, Arc<KnownCredential>>,
    owners: Map<String, Arc<Owner>>,
    clients: Map<String, Arc<KnownClient>, ByKibibytes>,
    /// A token always has the same claims, so these are never stale.
    tokens: Map<Fingerprint, Arc<VerifiedToken>>,
}

#[derive(Clone, Default)]
struct CachedConfig {
    last_read: Option<Arc<Config>>,
    stale: Stale,
}

type Cursor = (i64, Option<Vec<u8>>);

#[derive(Clone)]
struct ByKibibytes;

impl Weighter<String, Arc<KnownClient>> for ByKibibytes {
    fn weight(&self, id: &String, known: &Arc<KnownClient>) -> u64 {
        let metadata = &known.client.metadata;
        let keys = metadata.jwks.as_ref().and_then(|jwks| jwks["keys"].as_array()).map_or(0, Vec::len);
        let text = 2 * id.len() + serde_json::to_vec(metadata).map_or(0, |json| json.len());
        (1 + keys + text / 1024) as u64
    }
}

impl Cache {
    pub fn new(db: Db, master_key: Arc<MasterKey>, built_in: Catalog) -> Self {
        let reads = Arc::<Reads>::default();
        Self {
            key_lookup: lookup::start(db.clone(), Arc::clone(&reads)),
            db,
            master_key,
            built_in,
            reads,
            lease: Mutex::default(),
            renewed: watch::Sender::new(None),
            cursor: Arc::default(),
            history: Mutex::default(),
            generation: Mutex::default(),
            config: Mutex::default(),
            config_fill: tokio::sync::Mutex::default(),
            credentials: Map::new(MAX_CREDENTIALS),
            owners: Map::new(MAX_USERS),
            clients: Map::with_weighter(MAX_CLIENTS, MAX_CLIENTS as u64, ByKibibytes),
            keys: Map::new(MAX_CREDENTIALS),
            tokens: Map::new(MAX_CREDENTIALS),
        }
    }

    /// Returns once the cache may be read. The lease is measured against the moment of asking, so one renewal serves
    /// all who waited for it, however slow it was: a revocation that it missed had not returned when they began.
    async fn hold_lease(self: &Arc<Self>) -> Result<()> {
        debug_assert_not_suspendable();
        let (lease, asked) = (*self.lease.lock(), Moment::now());
        match lease.map(|noted| noted.until(asked)).filter(|age| *age < LEASE) {
            Some(age) if age > LEASE / 2 => self.begin_renewal(),
            Some(_) => {}
            None => Box::pin(self.renew_until(|noted| noted.is_after(asked) || noted.until(asked) < LEASE)).await?,
        }
        Ok(())
    }

    /// Returns once the cache has caught up with all that was committed before now.
    pub async fn catch_up(self: &Arc<Self>) -> Result<()> {
        let asked = Moment::now();
        self.renew_until(|noted| noted.is_after(asked)).await
    }

    /// Whatever is read from the cache after this is no older than any entry that `read` saw.
    pub fn with_history<T>(&self, read: impl FnOnce(&History) -> T) -> T {
        read(&self.history.lock())
    }

    async fn renew_until(self: &Arc<Self>, is_enough: impl Fn(Moment) -> bool) -> Result<()> {
        let mut renewed = self.renewed.subscribe();
        let mut fault = None;
        loop {
            if self.lease.lock().is_some_and(&is_enough) {
                return Ok(());
            }
            if let Some(cause) = fault {
                return Err(Error::Unavailable(anyhow::Error::msg(cause)));
            }
            self.begin_renewal();
            renewed.changed().await.map_err(|error| Error::Unavailable(error.into()))?;
            fault = renewed.borrow_and_update().clone();
        }
    }

    /// Unless one is under way. It has a task of its own, since it serves more than the request that began it.
    fn begin_renewal(self: &Arc<Self>) {
        if let Ok(mut cursor) = Arc::clone(&self.cursor).try_lock_owned() {
            let cache = Arc::clone(self);
            tokio::spawn(async move {
                let outcome = cache.reads.in_time(cache.renew(&mut cursor)).await;
                drop(cursor);
                cache.renewed.send_replace(outcome.err().map(|error| error.to_string()));
            });
        }
    }

    async fn renew(&self, cursor: &mut Option<Cursor>) -> store::Result<()> {
        let noted = Moment::now();
        let from = cursor.as_ref().map_or(i64::MAX, |(number, _)| *number);
        let entries = changes::since(&mut self.db.reader(), from).await?;
        let position = |entry: &changes::Entry| (entry.number, entry.tag.clone());
        match entries.split_first() {
            Some((seen, news)) if Some(position(seen)) == *cursor => {
                self.evict(&Vec::from_iter(news.iter().flat_map(changes::Entry::subjects)));
                self.history.lock().extend(news);
            }
            // The log was pruned past the cursor, or this is no longer the same history.
            _ => {
                self.evict(&[Subject::Everything]);
                self.history.lock().start_at(entries.last());
            }
        }
        *cursor = entries.last().map(position);
        *self.lease.lock() = Some(noted);
        Ok(())
    }

    fn evict(&self, subjects: &[Subject]) {
        let mut generation = self.generation.lock();
        *generation += subjects.len() as u64;
        let mut credential_ids = HashSet::new();
        for subject in subjects {
            self.evict_one(subject, &mut credential_ids);
        }
        if !credential_ids.is_empty() {
            self.keys.retain(|_, known| !credential_ids.contains(known.credential.id.as_str()));
        }
    }

    /// Leaves single keys to its caller.
    fn evict_one<'a>(&self, subject: &'a Subject, credential_ids: &mut HashSet<&'a str>) {
        match subject {
            Subject::Credential(id) => {
                self.credentials.remove(id);
                credential_ids.insert(id);
            }
            Subject::User(id) => drop(self.owners.remove(id)),
            Subject::Client(id) => drop(self.clients.remove(id)),
            Subject::Resource(id) => drop(self.config.lock().stale.resource_ids.insert(id.clone())),
            Subject::Settings => self.config.lock().stale.settings = true,
            Subject::SigningKeys => self.config.lock().stale.signing_keys = true,
            Subject::AllCredentialsUsersAndClients | Subject::Everything => {
                self.keys.clear();
                self.credentials.clear();
                self.owners.clear();
                self.clients.clear();
                if *subject == Subject::Everything {
                    *self.config.lock() = CachedConfig::default();
                }
            }
        }
    }

    /// Reads a value, and has `keep` insert it unless there was an eviction meanwhile.
    async fn fill<V>(
        &self,
        read: impl Future<Output = Result<Option<V>>>,
        keep: impl FnOnce(Arc<V>),
    ) -> Result<Option<Arc<V>>> {
        let before = *self.generation.lock();
        let value = read.await?.map(Arc::new);
        let generation = self.generation.lock();
        if let Some(value) = value.as_ref().filter(|_| *generation == before) {
            keep(Arc::clone(value));
        }
        Ok(value)
    }

    /// A value from its map, or else from the database. Of a crowd that lacks the same one, only the first few read it.
    async fn cached_or_read<V, Read: Future<Output = Result<Option<V>>>>(
        &self,
        map: &Map<String, Arc<V>, impl Weighter<String, Arc<V>> + Clone>,
        id: &str,
        read: impl FnOnce() -> Read,
    ) -> Result<Option<Arc<V>>> {
        if let Some(value) = map.get(id) {
            return Ok(Some(value));
        }
        Box::pin(async {
            let _slot = self.reads.slot().await?;
            match map.get(id) {
                None => self.fill(self.reads.in_time(read()), |value| map.insert(id.to_owned(), value)).await,
                filled_meanwhile => Ok(filled_meanwhile),
            }
        })
        .await
    }
}
