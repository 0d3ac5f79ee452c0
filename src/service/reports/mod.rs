//! What admins look up across all users, and people about themselves. Nothing here changes anything.

mod activity;
mod calls;
mod failures;
mod health;
mod notices;
mod person;
mod unused;

use std::sync::Arc;
use std::time::Duration;

pub use self::activity::{Activity, HOURS_CHARTED, Hour, MAX_ROWS};
pub use self::calls::{CallQuery, Summary, SummaryRow};
pub use self::failures::{Failure, Place};
pub use self::health::{Health, UpstreamState};
pub use self::notices::{Notice, NoticeKind};
pub use self::person::{AccessAt, CREDENTIALS_SHOWN, ConnectionAt, Profile};
pub use self::unused::Uses;
use super::audit::Audit;
use super::cache::Cache;
use super::change::Database;
use super::credentials::Credentials;
use super::model::Actor;
use super::node::Node;
use super::resources::Resources;
use super::usage::Usage;
use super::users::Users;
use crate::clock::Clock;
use crate::crypto::keys::MasterKey;
use crate::crypto::secret::SecretKind;
use crate::crypto::time_of_id;
use crate::error::{Error, Result};
use crate::policy::text::excerpt;
pub use crate::store::reports::{Calls, SecretHolder};
pub use crate::store::search::Found;
use crate::store::users::fold;
use crate::store::{audit, credentials, reports};

/// Of credentials with one name.
const MAX_NAMESAKES: usize = 500;

pub struct Reports {
    db: Database,
    clock: Clock,
    cache: Arc<Cache>,
    master_key: Arc<MasterKey>,
    audit: Arc<Audit>,
    usage: Arc<Usage>,
    calls: Arc<super::calls::Calls>,
    users: Arc<Users>,
    resources: Arc<Resources>,
    credentials: Arc<Credentials>,
}

impl Reports {
    pub(super) fn new(
        node: &Node,
        audit: &Arc<Audit>,
        usage: &Arc<Usage>,
        calls: &Arc<super::calls::Calls>,
        users: &Arc<Users>,
        resources: &Arc<Resources>,
        credentials: &Arc<Credentials>,
    ) -> Arc<Self> {
        Arc::new(Self {
            db: node.db.clone(),
            clock: node.clock.clone(),
            cache: Arc::clone(&node.cache),
            master_key: Arc::clone(&node.master_key),
            audit: Arc::clone(audit),
            usage: Arc::clone(usage),
            calls: Arc::clone(calls),
            users: Arc::clone(users),
            resources: Arc::clone(resources),
            credentials: Arc::clone(credentials),
        })
    }

    /// The calls in each of the last `periods` periods, oldest first. `period` is a whole number of hours.
    pub async fn calls_over_time(
        &self,
        actor: &Actor,
        resource_id: Option<&str>,
        period: Duration,
        periods: u32,
    ) -> Result<Vec<Calls>> {
        actor.require_admin()?;
        self.usage.flush().await?;
        let first = self.clock.now().floor(period) - period * periods.saturating_sub(1);
        let hours = reports::calls_by_hour(&mut self.db.reader(), resource_id, first).await?;
        let idle = |number| Calls { start: first + period * number, allowed: 0, refused: 0, failed: 0 };
        let mut sums: Vec<_> = (0..periods).map(idle).collect();
        for hour in hours {
            if let Ok(number) = sums.binary_search_by_key(&hour.start.floor(period), |sum| sum.start) {
                sums[number].allowed += hour.allowed;
                sums[number].refused += hour.refused;
                sums[number].failed += hour.failed;
            }
        }
        Ok(sums)
    }

    /// Whether any call was allowed and did not fail, as far back as counts are kept.
    pub async fn any_call_went_through(&self, actor: &Actor) -> Result<bool> {
        actor.require_admin()?;
        Ok(reports::any_call_went_through(&mut self.db.reader()).await?)
    }

    /// Whose secret this is, if it is a client's or a resource's and still works.
    pub async fn secret_holder(&self, actor: &Actor, secret: &str) -> Result<Option<SecretHolder>> {
        actor.require_admin()?;
        match SecretKind::Client.recognise(secret).or_else(|| SecretKind::Resource.recognise(secret)) {
            Some(fingerprint) => {
                Ok(reports::secret_holder(&mut self.db.reader(), fingerprint, self.clock.now()).await?)
            }
            None => Ok(None),
        }
    }

    /// The id behind a user's name or id. For an admin, it may be that of a deleted user.
    pub async fn audited_user(&self, actor: &Actor, reference: &str) -> Result<String> {
        let found = self.users.get(actor, reference).await.map(|user| user.id);
        self.audit.or_deleted(actor, found, "user.deleted", reference, |record| record.user_id).await
    }

    /// The id behind a resource's name, id or URI. For an admin, it may be that of a deleted resource.
    pub async fn audited_resource(&self, actor: &Actor, reference: &str) -> Result<String> {
        let found = self.resources.visible(actor, reference).await.map(|resource| resource.id.clone());
        self.audit.or_deleted(actor, found, "resource.deleted", reference, |record| record.resource_id).await
    }

    /// The id itself, or the ids of all keys and grants that have or had this name.
    pub async fn audited_credentials(&self, actor: &Actor, reference: &str) -> Result<Vec<String>> {
        let wanted = fold(reference);
        if is_credentials_id(&wanted) {
            return Ok(vec![wanted]);
        }
        let (mut conn, own, limit) = (self.db.reader(), actor.limited_to()?, MAX_NAMESAKES as i64 + 1);
        let mut ids = credentials::search::named(&mut conn, reference, own, limit).await?;
        ids.extend(audit::deleted_named(&mut conn, reference, own, limit).await?);
        if ids.len() > MAX_NAMESAKES {
            let message = t!("more than {max} keys and grants have such a name; give an id", max = MAX_NAMESAKES);
            return Err(Error::invalid("credential", message));
        }
        let unknown = || {
            Error::NotFound(t!("no key or grant has the name or id {reference:?}", reference = excerpt(reference, 100)))
        };
        Some(ids).filter(|ids| !ids.is_empty()).ok_or_else(unknown)
    }
}

fn is_credentials_id(text: &str) -> bool {
    (text.starts_with("key_") || text.starts_with("grt_")) && time_of_id(text).is_some()
}
