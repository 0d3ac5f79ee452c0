//! What keys and grants have in common: finding, listing, limiting and revoking them.

mod choice;
mod keys;
mod narrowing;
mod rotation;
mod search;
mod status;

use std::sync::Arc;

use serde_json::json;

pub use self::choice::Choice;
pub use self::keys::{NewKey, expiry};
pub use self::rotation::{RelatedKey, what_still_works};
pub use self::search::{Concern, EXPIRES_SOON, LIES_UNUSED};
pub use self::status::{Assessed, Narrowed};
use super::audit::{OnRecord, remembered};
use super::cache::Cache;
use super::change::{Change, Database};
use super::model::{Actor, CredentialFilter, CredentialKind, Event, InPerson, Listed};
use super::node::Node;
use super::resources::{Resources, check_only};
use super::users::Users;
use crate::clock::Clock;
use crate::crypto::keys::MacKey;
use crate::crypto::refresh_token::RefreshToken;
use crate::crypto::secret::SecretKind;
use crate::error::{Error, Result};
use crate::policy::limits::Limits;
use crate::policy::text::secret_in;
use crate::store::changes::Subject;
use crate::store::{audit, codes, credentials, disclosures, users};

pub const MAX_SELECTION: usize = 1_000;

pub struct Credentials {
    db: Database,
    clock: Clock,
    cache: Arc<Cache>,
    mac_key: Arc<MacKey>,
    users: Arc<Users>,
    resources: Arc<Resources>,
}

impl Credentials {
    pub(super) fn new(node: &Node, users: &Arc<Users>, resources: &Arc<Resources>) -> Arc<Self> {
        Arc::new(Self {
            db: node.db.clone(),
            clock: node.clock.clone(),
            cache: Arc::clone(&node.cache),
            mac_key: Arc::clone(&node.mac_key),
            users: Arc::clone(users),
            resources: Arc::clone(resources),
        })
    }

    /// Newest first, beginning after the id `after`. A member sees only their own.
    pub async fn list(
        &self,
        actor: &Actor,
        mut filter: CredentialFilter,
        after: Option<&str>,
        limit: i64,
    ) -> Result<Vec<Listed>> {
        if !limit_to_own(actor, &mut filter)? {
            return Ok(Vec::new());
        }
        Ok(credentials::list(&mut self.db.reader(), &filter, after, limit, self.clock.now()).await?)
    }

    /// To a member, another's credential does not exist.
    pub async fn get(&self, actor: &Actor, id: &str) -> Result<Listed> {
        let filter = CredentialFilter { ids: Some(vec![id.trim().to_owned()]), ..CredentialFilter::default() };
        // The id is not repeated, because people paste the key itself in its place.
        let missing = || Error::NotFound(t!("no key or grant has that id"));
        self.list(actor, filter, None, 1).await?.pop().ok_or_else(missing)
    }

    /// The credential behind a key, a refresh token or an access token, such as one that has leaked.
    pub async fn by_secret(&self, actor: &Actor, secret: &str) -> Result<Listed> {
        let unknown = || match actor.is_admin() {
            true => Error::NotFound(t!("that is not a key or token that this service issued")),
            false => Error::NotFound(t!("that is not a key or token of yours; an admin can revoke anybody's")),
        };
        let secret = secret_in(secret).ok_or_else(unknown)?;
        let family = || RefreshToken::parse(secret, &self.mac_key).map(|token| token.family());
        let id = match SecretKind::Key.recognise(secret).or_else(family) {
            Some(fingerprint) => {
                credentials::by_fingerprint(&mut self.db.reader(), fingerprint).await?.map(|found| found.id)
            }
            None => self.cache.view().await?.token(secret).map(|token| token.claims.credential_id.clone()),
        };
        self.get(actor, &id.ok_or_else(unknown)?).await.map_err(|error| match error {
            Error::NotFound(_) => unknown(),
            other => other,
        })
    }

    /// Revokes one credential. Repeating it is no error, and waits as the first did.
    pub async fn revoke(&self, actor: &Actor, id: &str) -> Result<Listed> {
        let id = self.get(actor, id).await?.credential.id;
        let filter = CredentialFilter { ids: Some(vec![id.clone()]), ..CredentialFilter::default() };
        self.revoke_all(actor, filter).await?;
        self.get(actor, &id).await
    }

    /// Revokes a selection, or everything of a user, client or resource. Returns how many that ended.
    pub async fn revoke_all(&self, actor: &Actor, mut filter: CredentialFilter) -> Result<usize> {
        if filter.ids.is_none()
            && filter.user_id.is_none()
            && filter.client_id.is_none()
            && filter.resource_id.is_none()
        {
            return Err(Error::invalid(
                "",
                t!("say whose credentials to revoke: a user's, a client's or a resource's"),
            ));
        }
        if filter.ids.as_ref().is_some_and(|ids| ids.len() > MAX_SELECTION) {
            return Err(Error::invalid("ids", t!("select at most {max} credentials", max = MAX_SELECTION)));
        }
        if !limit_to_own(actor, &mut filter)? {
            return Err(Error::Forbidden(t!("only an admin can revoke another user's credentials")));
        }
        let ahead = self.revoke_in_batches(actor, &filter, None).await?;
        let mut change = match filter.ids.as_deref() {
            Some([_]) => self.db.change().await?,
            _ => self.db.exclusive_change().await?,
        };
        let last = revoke_in(&mut change, actor, &filter, None).await?;
        change.commit().await?;
        Ok(ahead + last)
    }

    /// Leaves less than a batch for the transaction that follows. One that revoked a million would keep every other
    /// writer out, and run into the time limit for a statement.
    pub(super) async fn revoke_in_batches(
        &self,
        actor: &Actor,
        filter: &CredentialFilter,
        why: Option<&str>,
    ) -> Result<usize> {
        let (mut revoked, mut after) = (0, None);
        loop {
            let ids =
                credentials::unrevoked(&mut self.db.reader(), filter, after, MAX_SELECTION as i64, self.clock.now())
                    .await?;
            if ids.len() < MAX_SELECTION {
                return Ok(revoked);
            }
            after = ids.last().cloned();
            let batch = CredentialFilter { ids: Some(ids), ..CredentialFilter::default() };
            let mut change = self.db.exclusive_change().await?;
            revoked += revoke_in(&mut change, actor, &batch, why).await?;
            change.commit_without_waiting().await?;
        }
    }

    /// Sets the limits of a grant, or of a key and the keys that it replaced.
    pub async fn set_limits(&self, actor: &InPerson, id: &str, limits: Limits) -> Result<Listed> {
        self.edit_limits(actor, id, |stored| *stored = limits).await
    }

    /// Edits the stored limits under a lock, so that a change to one limit undoes no change to another.
    pub async fn edit_limits(&self, actor: &InPerson, id: &str, edit: impl FnOnce(&mut Limits)) -> Result<Listed> {
        let credential = self.get(actor, id).await?.credential;
        if !actor.speaks_for(&self.users.get(actor, &credential.user_id).await?) {
            return Err(Error::Forbidden(t!("only a credential's owner sets its limits")));
        }
        let resource = Arc::clone(self.cache.config().await?.resources.find(&credential.resource_id)?);
        let mut change = self.db.exclusive_change().await?;
        users::lock_enabled(&mut change.tx, &credential.user_id).await?;
        let stored = credentials::by_id(&mut change.tx, &credential.id).await?;
        let mut limits = stored.ok_or_else(|| Error::NotFound(t!("that credential has just been deleted")))?.limits.0;
        let before = limits.clone();
        edit(&mut limits);
        if limits.only != before.only {
            check_only(&limits.only, &resource)?;
        }
        let period = limits.check_period(before.budget_period);
        limits.validate().and(period).map_err(|(field, message)| Error::invalid(field, message))?;
        if limits.allows_more_than(&before) {
            keys::require_fresh_to_create(actor, &credential.scope)?;
        }
        for id in credentials::set_limits(&mut change.tx, &credential.lineage, &limits).await? {
            change.evict(Subject::Credential(id));
        }
        let event = Event::new("limits.changed").credential(&credential).with("limits", &limits);
        change.record(actor, event.between(json!({ "limits": before }), json!({ "limits": limits })))?;
        change.commit().await?;
        self.get(actor, id).await
    }
}

/// Unless the filter is one id, the change must be exclusive.
pub(super) async fn revoke_in(
    change: &mut Change,
    actor: &Actor,
    filter: &CredentialFilter,
    why: Option<&str>,
) -> Result<usize> {
    let (user_id, client_id) = (filter.user_id.as_deref(), filter.client_id.as_deref());
    match &filter.ids {
        // Every id, revoked before or not: a repeat must wait too.
        Some(ids) => ids.iter().for_each(|id| change.evict(Subject::Credential(id.clone()))),
        None => {
            if let Some(user_id) = user_id {
                users::lock_enabled(&mut change.tx, user_id).await?;
            }
            if filter.kind != Some(CredentialKind::Key) {
                let resource_id = filter.resource_id.as_deref();
                codes::expire_unredeemed(&mut change.tx, user_id, client_id, resource_id, change.now).await?;
                if resource_id.is_none() {
                    disclosures::delete(&mut change.tx, user_id, client_id).await?;
                }
            }
            change.evict(Subject::AllCredentialsUsersAndClients);
        }
    }
    let revoked = credentials::revoke(&mut change.tx, filter, change.now).await?;
    for credential in &revoked {
        let event = match credential.kind {
            CredentialKind::Key => Event::new("key.revoked"),
            CredentialKind::Grant => Event::new("grant.revoked"),
        };
        let event = event.credential_id(&credential.id).user(&credential.user_id).resource(&credential.resource_id);
        change.record(actor, event.client(credential.client_id.as_deref()).with("why", why))?;
    }
    Ok(revoked.len())
}

impl Credentials {
    /// Revokes on the service's own judgement, or at the request of whoever holds the secret.
    pub(super) async fn revoke_because(&self, actor: &Actor, id: &str, why: &str) -> Result<()> {
        let filter = CredentialFilter { ids: Some(vec![id.to_owned()]), ..CredentialFilter::default() };
        let mut change = self.db.change().await?;
        revoke_in(&mut change, actor, &filter, Some(why)).await?;
        change.commit().await
    }

    /// To a member, another's credential does not exist.
    pub async fn on_record(&self, actor: &Actor, id: &str) -> Result<OnRecord> {
        let missing = match self.get(actor, id).await {
            Err(missing @ Error::NotFound(_)) => missing,
            found => return Ok(OnRecord { listed: found?, deletion: None }),
        };
        let own = actor.limited_to()?;
        let record = audit::deletions_of(&mut self.db.reader(), &[id.trim()]).await?.pop();
        record.filter(|record| own.is_none() || record.user_id.as_deref() == own).and_then(remembered).ok_or(missing)
    }
}

/// False if the filter asks for another user's things and the actor may not have them.
fn limit_to_own(actor: &Actor, filter: &mut CredentialFilter) -> Result<bool> {
    let Some(own) = actor.limited_to()? else {
        return Ok(true);
    };
    Ok(filter.user_id.get_or_insert_with(|| own.to_owned()) == own)
}
