//! Reads through the cache.

use std::collections::BTreeSet;
use std::ops::Deref;
use std::sync::Arc;

use futures_util::FutureExt;

use super::{Cache, CachedConfig, lookup};
use crate::crypto::secret::Fingerprint;
use crate::error::{Error, Result};
use crate::policy::decision::Access;
use crate::service::model::{
    Client, Config, Connection, Credential, PublishedKey, Resource, Stale, User, VerifiedToken,
};
use crate::store::db::copy::place::{self, Place};
use crate::store::secrets::{self, SecretRow};
use crate::store::{Db, Json, clients, connections, users};

/// The service's state, no older than the moment at which the view was taken. It derefs to the
/// [`Config`]. Take a new one for each decision, and never while holding a transaction.
pub struct View<'a> {
    cache: &'a Cache,
    pub config: Arc<Config>,
}

/// What changes with every refresh (`generation`, `idle_until`) is stale here.
#[derive(Clone)]
pub struct KnownCredential {
    pub credential: Credential,
    pub revoked_tokens: BTreeSet<String>,
    /// If it was found as a key that somebody presented.
    pub(super) presented: Option<Fingerprint>,
}

impl KnownCredential {
    /// For one that did not come through the cache, and of which no token is in question.
    pub(in crate::service) fn of(credential: Credential) -> Self {
        Self { credential, revoked_tokens: BTreeSet::new(), presented: None }
    }
}

pub struct Owner {
    pub user: User,
    /// By resource id, wherever an exception or a group decides. So a check costs the same with any number of groups.
    pub(super) access: Vec<(String, Access)>,
    pub(super) connections: Vec<Connection>,
}

pub struct KnownClient {
    pub client: Client,
    pub(in crate::service) secrets: Vec<SecretRow>,
}

impl Cache {
    pub async fn view(self: &Arc<Self>) -> Result<View<'_>> {
        self.hold_lease().await?;
        let config = match self.current_config() {
            Some(config) => config,
            None => self.fill_config().boxed().await?,
        };
        Ok(View { cache: self, config })
    }

    pub async fn config(self: &Arc<Self>) -> Result<Arc<Config>> {
        Ok(self.view().await?.config)
    }

    /// Also has what another process has committed and is still waiting out the lease for.
    pub async fn newest_config(self: &Arc<Self>) -> Result<Arc<Config>> {
        self.catch_up().await?;
        self.config().await
    }

    fn current_config(&self) -> Option<Arc<Config>> {
        let cached = self.config.lock();
        cached.last_read.clone().filter(|_| cached.stale == Stale::default())
    }

    async fn fill_config(&self) -> Result<Arc<Config>> {
        let _filling = self.reads.behind_others(self.config_fill.lock()).await?;
        if let Some(filled_meanwhile) = self.current_config() {
            return Ok(filled_meanwhile);
        }
        // It runs only once `fill` has noted the generation, so no eviction falls between the two.
        let read = async {
            let CachedConfig { last_read, stale } = self.config.lock().clone();
            refuse_rewound(&self.db).await?;
            Config::read(&mut self.db.reader(), &self.master_key, &self.built_in, last_read.as_deref(), &stale)
                .await
                .map(Some)
        };
        let keep = |config| *self.config.lock() = CachedConfig { last_read: Some(config), stale: Stale::default() };
        let config = self.fill(self.reads.in_time(read), keep).await?;
        config.ok_or_else(|| Error::Unavailable(anyhow::anyhow!("the settings could not be read")))
    }
}

/// A dump that is loaded under a running node empties its cache, which leads here. The node does not hold what is in
/// the dump by itself, since it cannot know when all of it has been loaded.
async fn refuse_rewound(db: &Db) -> Result<()> {
    if !db.is_local() && place::find(&mut db.reader()).await? == Place::Moved {
        let cause = "a dump has been loaded into the database; when that is complete, run `valetkey held`";
        return Err(Error::Unavailable(anyhow::Error::msg(cause)));
    }
    Ok(())
}

impl Deref for View<'_> {
    type Target = Config;
    fn deref(&self) -> &Config {
        &self.config
    }
}

impl View<'_> {
    /// While this stays the same, so does all that the cache has given.
    pub fn evictions(&self) -> u64 {
        *self.cache.generation.lock()
    }

    pub(in crate::service) fn holds(&self, known: &Arc<KnownCredential>, owner: &Arc<Owner>) -> bool {
        let cached = known
            .presented
            .map_or_else(|| self.cache.credentials.get(&known.credential.id), |key| self.cached_key(key));
        cached.is_some_and(|cached| Arc::ptr_eq(&cached, known))
            && self.cache.owners.get(&owner.user.id).is_some_and(|cached| Arc::ptr_eq(&cached, owner))
    }

    /// What has become of it.
    pub(in crate::service) async fn current(&self, known: &KnownCredential) -> Result<Option<Arc<KnownCredential>>> {
        match known.presented {
            Some(fingerprint) => self.key(fingerprint).await,
            None => self.credential(&known.credential.id).await,
        }
    }

    pub(in crate::service) async fn credential(&self, id: &str) -> Result<Option<Arc<KnownCredential>>> {
        let read = || async { Ok(lookup::by_id(&self.cache.db, id).await?) };
        self.cache.cached_or_read(&self.cache.credentials, id, read).await
    }

    pub(in crate::service) fn cached_key(&self, fingerprint: Fingerprint) -> Option<Arc<KnownCredential>> {
        self.cache.keys.get(&fingerprint)
    }

    pub(in crate::service) async fn key(&self, fingerprint: Fingerprint) -> Result<Option<Arc<KnownCredential>>> {
        if let Some(known) = self.cached_key(fingerprint) {
            return Ok(Some(known));
        }
        let read = async { self.cache.reads.behind_others(self.cache.key_lookup.ask(fingerprint)).await? };
        Box::pin(self.cache.fill(read, |known| self.cache.keys.insert(fingerprint, known))).await
    }

    /// The published key that a token names. Only `token` says whether it really signed.
    pub(in crate::service) fn signer_of(&self, token: &str) -> Option<&PublishedKey> {
        self.signing_keys.iter().find(|published| published.key.wrote_header_of(token))
    }

    /// The claims of a token that one of the published keys signed for this issuer.
    pub(in crate::service) fn token(&self, token: &str) -> Option<Arc<VerifiedToken>> {
        let signer = self.signer_of(token)?;
        let fingerprint = Fingerprint::of(token);
        let verified = self.cache.tokens.get(&fingerprint).or_else(|| {
            let verified = Arc::new(VerifiedToken::from(signer.key.verify(token)?));
            self.cache.tokens.insert(fingerprint, Arc::clone(&verified));
            Some(verified)
        })?;
        (verified.claims.iss == self.issuer).then_some(verified)
    }

    pub async fn owner(&self, id: &str) -> Result<Option<Arc<Owner>>> {
        let read = || async {
            let mut conn = self.cache.db.reader();
            let Some(user) = users::by_id(&mut conn, id).await? else {
                return Ok(None);
            };
            let access = deciding_access(&users::access_sources(&mut conn, id).await?);
            Ok(Some(Owner { user, access, connections: connections::of_user(&mut conn, id).await? }))
        };
        self.cache.cached_or_read(&self.cache.owners, id, read).await
    }

    pub async fn client(&self, id: &str) -> Result<Option<Arc<KnownClient>>> {
        let read = || async {
            let mut conn = self.cache.db.reader();
            let Some(client) = clients::by_id(&mut conn, id).await? else {
                return Ok(None);
            };
            Ok(Some(KnownClient { client, secrets: secrets::of_client(&mut conn, id).await? }))
        };
        self.cache.cached_or_read(&self.cache.clients, id, read).await
    }
}

impl Owner {
    /// The one that serves their calls. The shared one does not stand in for their own that has ended, since it may
    /// have more rights, and bears another name.
    pub fn connection<'a>(&'a self, resource: &'a Resource) -> Option<&'a Connection> {
        self.own_connection(resource).or(resource.shared_connection.as_ref()).filter(|it| !it.has_ended)
    }

    pub fn own_connection(&self, resource: &Resource) -> Option<&Connection> {
        self.connections.iter().find(|own| own.resource_id == resource.id)
    }

    pub fn lacks_connection(&self, resource: &Resource) -> bool {
        resource.connection_kind.is_some() && self.connection(resource).is_none()
    }

    pub fn access(&self, resource: &Resource) -> Access {
        match self.access.binary_search_by(|(id, _)| id.cmp(&resource.id)).ok().and_then(|at| self.access.get(at)) {
            Some((_, access)) => access.clone(),
            None => Access::up_to(resource.default_access),
        }
    }
}

/// A user's own exception wins, and else the most that their groups give. In the order of the resources' ids.
fn deciding_access(sources: &[(String, Json<Access>, bool)]) -> Vec<(String, Access)> {
    let at_resource = |id: &String| {
        let here = sources.iter().filter(move |(resource_id, ..)| resource_id == id);
        let exception = here.clone().find(|(.., is_exception)| *is_exception).map(|(_, access, _)| access.0.clone());
        Some((id.clone(), exception.or_else(|| Access::of_groups(here.map(|(_, access, _)| &access.0)))?))
    };
    BTreeSet::from_iter(sources.iter().map(|(id, ..)| id)).into_iter().filter_map(at_resource).collect()
}
