//! The life of a signing key: published, signing, published until its tokens have expired, deleted.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::change::{Change, Database};
use super::model::{Actor, Config, Event, InPerson};
use super::node::Node;
use crate::clock::Clock;
use crate::crypto::keys::MasterKey;
use crate::crypto::new_id;
use crate::crypto::signing::Algorithm;
use crate::error::{Error, Result};
use crate::policy::settings::MAX_ACCESS_TOKEN_LIFETIME;
use crate::policy::time::{HOUR, MINUTE, Time};
use crate::store::changes::Subject;
use crate::store::signing_keys::{self, SigningKeyRow};

/// How long a key is published before it signs: as long as verifiers commonly cache a key set.
const PUBLISH_AHEAD: Duration = HOUR;

pub struct SigningKeys {
    db: Database,
    clock: Clock,
    master_key: Arc<MasterKey>,
    /// Made ahead of the change that needs them. An RSA key can take seconds, for which no lock should be held.
    prepared: Mutex<BTreeMap<Algorithm, Vec<u8>>>,
    /// Any stranger can ask for the first key, and many at once must not each have one made.
    first_key: tokio::sync::Mutex<()>,
}

impl SigningKeys {
    pub(super) fn new(node: &Node) -> Arc<Self> {
        Arc::new(Self {
            db: node.db.clone(),
            clock: node.clock.clone(),
            master_key: Arc::clone(&node.master_key),
            prepared: Mutex::default(),
            first_key: tokio::sync::Mutex::default(),
        })
    }

    /// Publishes a successor for each algorithm in use, unless one is waiting already.
    pub async fn rotate(&self, actor: &InPerson) -> Result<()> {
        actor.require_admin()?;
        self.renew(actor, Duration::ZERO).await
    }

    /// Deletes a leaked key. Its tokens stop working at once, and another key takes over.
    pub async fn withdraw(&self, actor: &InPerson, id: &str) -> Result<()> {
        actor.require_admin()?;
        let keys = signing_keys::all(&mut self.db.reader()).await?;
        let is_newest = |key: &&SigningKeyRow| {
            keys.iter().rfind(|other| other.algorithm == key.algorithm).is_some_and(|last| last.id == key.id)
        };
        let needs_successor = |key: &&SigningKeyRow| is_newest(key) && key.signs_from <= self.clock.now();
        if let Some(leaked) = keys.iter().find(|key| key.id == id.trim()).filter(needs_successor) {
            self.prepare(leaked.algorithm).await?;
        }
        let mut change = self.db.exclusive_change().await?;
        let keys = signing_keys::all(&mut change.tx).await?;
        let Some(leaked) = keys.iter().find(|key| key.id == id.trim()) else {
            change.evict(Subject::SigningKeys);
            change.commit().await?;
            return Err(Error::NotFound(t!("there is no signing key {id:?}", id = id.trim())));
        };
        signing_keys::delete(&mut change.tx, &leaked.id).await?;
        change.record(actor, Event::new("signing_key.withdrawn").with("id", &leaked.id))?;
        change.evict(Subject::SigningKeys);

        let now = change.now;
        let line: Vec<_> = keys.iter().filter(|key| key.algorithm == leaked.algorithm).collect();
        let signer = line.iter().rfind(|key| key.signs_from <= now).or(line.first());
        if signer.is_some_and(|signer| signer.id == leaked.id) {
            match line.iter().find(|key| key.signs_from > now && key.id != leaked.id) {
                Some(waiting) => signing_keys::sign_from(&mut change.tx, &waiting.id, now).await?,
                None => self.add(&mut change, actor, leaked.algorithm, now).await?,
            }
        }
        change.commit().await
    }

    /// Gives a successor to each key that has signed for `lifetime`, and deletes keys with no live tokens.
    pub(super) async fn renew(&self, actor: &Actor, lifetime: Duration) -> Result<()> {
        let keys = signing_keys::all(&mut self.db.reader()).await?;
        let newest: BTreeMap<_, _> = keys.iter().map(|key| (key.algorithm, key.signs_from)).collect();
        for (algorithm, _) in newest.into_iter().filter(|(_, signs_from)| *signs_from + lifetime <= self.clock.now()) {
            self.prepare(algorithm).await?;
        }
        let mut change = self.db.exclusive_change().await?;
        let now = change.now;
        let keys = signing_keys::all(&mut change.tx).await?;
        for (position, key) in keys.iter().enumerate() {
            match keys.iter().skip(position + 1).find(|later| later.algorithm == key.algorithm) {
                Some(successor) if successor.signs_from + MAX_ACCESS_TOKEN_LIFETIME + 5 * MINUTE <= now => {
                    signing_keys::delete(&mut change.tx, &key.id).await?;
                    change.record(&Actor::system(), Event::new("signing_key.retired").with("id", &key.id))?;
                    change.evict(Subject::SigningKeys);
                }
                None if key.signs_from + lifetime <= now => {
                    self.add(&mut change, actor, key.algorithm, now + PUBLISH_AHEAD).await?;
                }
                _ => {}
            }
        }
        self.ensure(&mut change, actor, Algorithm::default()).await?;
        change.commit().await
    }

    /// Makes an algorithm's first key if there is none, and says whether `config` has one already. Only instances that
    /// use OpenID Connect, or have a resource that asks for it, spend the time on an RSA key.
    pub async fn require(&self, config: &Config, algorithm: Algorithm) -> Result<bool> {
        if config.signing_keys.iter().any(|key| key.algorithm == algorithm) {
            return Ok(true);
        }
        let _alone = self.first_key.lock().await;
        self.prepare_first(Some(algorithm)).await?;
        let mut change = self.db.exclusive_change().await?;
        self.ensure(&mut change, &Actor::system(), algorithm).await?;
        change.commit().await.map(|()| false)
    }

    /// Before a change that will call [`Self::ensure`].
    pub(super) async fn prepare_first(&self, algorithm: Option<Algorithm>) -> Result<()> {
        let Some(algorithm) = algorithm else { return Ok(()) };
        let has_one = signing_keys::all(&mut self.db.reader()).await?.iter().any(|key| key.algorithm == algorithm);
        if has_one { Ok(()) } else { self.prepare(algorithm).await }
    }

    /// The change must be exclusive, so that nodes agree on the first key.
    pub(super) async fn ensure(&self, change: &mut Change, actor: &Actor, algorithm: Algorithm) -> Result<()> {
        if signing_keys::all(&mut change.tx).await?.iter().any(|key| key.algorithm == algorithm) {
            return Ok(());
        }
        self.add(change, actor, algorithm, change.now).await
    }

    async fn prepare(&self, algorithm: Algorithm) -> Result<()> {
        let private_key = generate(algorithm).await?;
        self.prepared.lock().insert(algorithm, private_key);
        Ok(())
    }

    async fn add(&self, change: &mut Change, actor: &Actor, algorithm: Algorithm, signs_from: Time) -> Result<()> {
        let prepared = self.prepared.lock().remove(&algorithm);
        let private_key = match prepared {
            Some(private_key) => private_key,
            None => generate(algorithm).await?,
        };
        publish(change, actor, &self.master_key, algorithm, &private_key, signs_from).await
    }
}

/// Deletes every key, and makes one for each algorithm that had any. No access token outlives that.
pub(super) async fn replace_signing_keys(change: &mut Change, actor: &Actor, master_key: &MasterKey) -> Result<()> {
    let mut algorithms = BTreeSet::new();
    for key in signing_keys::all(&mut change.tx).await? {
        signing_keys::delete(&mut change.tx, &key.id).await?;
        change.record(actor, Event::new("signing_key.withdrawn").with("id", &key.id))?;
        algorithms.insert(key.algorithm);
    }
    for algorithm in algorithms {
        publish(change, actor, master_key, algorithm, &generate(algorithm).await?, change.now).await?;
    }
    Ok(())
}

async fn generate(algorithm: Algorithm) -> Result<Vec<u8>> {
    let private_key = tokio::task::spawn_blocking(move || algorithm.generate()).await;
    Ok(private_key.map_err(|error| Error::Unavailable(error.into()))??)
}

async fn publish(
    change: &mut Change,
    actor: &Actor,
    master_key: &MasterKey,
    algorithm: Algorithm,
    private_key: &[u8],
    signs_from: Time,
) -> Result<()> {
    let id = new_id("sig", change.now)?;
    let row = SigningKeyRow { sealed_key: master_key.seal(&id, private_key)?, id, algorithm, signs_from };
    signing_keys::insert(&mut change.tx, &row).await?;
    let event = Event::new("signing_key.published").with("id", &row.id).with("algorithm", algorithm);
    change.record(actor, event.with("signs_from", signs_from))?;
    change.evict(Subject::SigningKeys);
    Ok(())
}
