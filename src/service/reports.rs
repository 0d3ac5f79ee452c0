//! What admins look up across all users. Nothing here changes anything.

mod failures;

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

pub use self::failures::{Failure, Place};
use super::actor::Actor;
use super::audit::AuditRecord;
use super::clients::{Client, ClientOrigin};
use super::credentials::{CredentialFilter, CredentialKind, Listed};
use super::{Result, Service};
use crate::crypto::secret::SecretKind;
pub use crate::store::reports::{Calls, Concern, EXPIRES_SOON, LIES_UNUSED, ListedUser, SecretHolder, UserFilter};
use crate::store::{audit, reports};

impl Service {
    /// Keys and grants together, newest first, beginning after the id `after`. With a concern, only keys,
    /// in that concern's order.
    pub async fn search_credentials(
        &self,
        actor: &Actor,
        filter: &CredentialFilter,
        concern: Option<Concern>,
        after: Option<&str>,
        limit: i64,
    ) -> Result<Vec<Listed>> {
        actor.require_admin()?;
        let (mut conn, now) = (self.db.reader(), self.now());
        if let Some(concern) = concern {
            return Ok(reports::keys_of_concern(&mut conn, concern, filter, after, limit, now).await?);
        }
        let mut found = Vec::new();
        for kind in [CredentialKind::Key, CredentialKind::Grant] {
            if filter.kind.is_none_or(|wanted| wanted == kind) {
                found.extend(reports::credentials_of_kind(&mut conn, kind, filter, after, limit, now).await?);
            }
        }
        found.sort_by(|a, b| reports::age_of(&b.credential.id).cmp(reports::age_of(&a.credential.id)));
        found.truncate(usize::try_from(limit).unwrap_or(0));
        Ok(found)
    }

    /// Counts no further than `at_most`, so that a page need not wait for a million rows.
    pub async fn count_credentials(
        &self,
        actor: &Actor,
        filter: &CredentialFilter,
        concern: Option<Concern>,
        at_most: i64,
    ) -> Result<i64> {
        actor.require_admin()?;
        Ok(reports::count_credentials(&mut self.db.reader(), filter, concern, at_most, self.now()).await?)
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
        self.flush_usage().await?;
        let first = self.now().floor(period) - period * periods.saturating_sub(1);
        let hours = reports::calls_by_hour(&mut self.db.reader(), resource_id, first).await?;
        let sum = |number: u32| {
            let start = first + period * number;
            let within = || hours.iter().filter(move |hour| hour.start.floor(period) == start);
            Calls {
                start,
                allowed: within().map(|hour| hour.allowed).sum(),
                refused: within().map(|hour| hour.refused).sum(),
                failed: within().map(|hour| hour.failed).sum(),
            }
        };
        Ok((0..periods).map(sum).collect())
    }

    /// Whether any call was allowed and did not fail, as far back as counts are kept.
    pub async fn any_call_went_through(&self, actor: &Actor) -> Result<bool> {
        actor.require_admin()?;
        Ok(reports::any_call_went_through(&mut self.db.reader()).await?)
    }

    /// By name, beginning after the name `after`.
    pub async fn search_users(
        &self,
        actor: &Actor,
        filter: &UserFilter,
        after: Option<&str>,
        limit: i64,
    ) -> Result<Vec<ListedUser>> {
        actor.require_admin()?;
        Ok(reports::users(&mut self.db.reader(), filter, after, limit, self.now()).await?)
    }

    /// Clients with `text` in their name or id, beginning after the id `after`.
    pub async fn search_clients(
        &self,
        actor: &Actor,
        text: Option<&str>,
        origin: Option<ClientOrigin>,
        after: Option<&str>,
        limit: i64,
    ) -> Result<Vec<Client>> {
        actor.require_admin()?;
        Ok(reports::clients(&mut self.db.reader(), text, origin, after, limit).await?)
    }

    /// Whose secret this is, if it is a client's or a resource's and still works.
    pub async fn secret_holder(&self, actor: &Actor, secret: &str) -> Result<Option<SecretHolder>> {
        actor.require_admin()?;
        match SecretKind::Client.recognise(secret).or_else(|| SecretKind::Resource.recognise(secret)) {
            Some(fingerprint) => Ok(reports::secret_holder(&mut self.db.reader(), fingerprint, self.now()).await?),
            None => Ok(None),
        }
    }

    /// The events that the audit log holds.
    pub async fn audit_events(&self, actor: &Actor) -> Result<Vec<String>> {
        actor.require_admin()?;
        Ok(audit::events(&mut self.db.reader()).await?)
    }

    /// The names, by id, of the users, credentials and clients that records mention and that have a page.
    pub async fn names_in(&self, actor: &Actor, records: &[AuditRecord]) -> Result<HashMap<String, String>> {
        actor.require_admin()?;
        let ids = records.iter().flat_map(|record| [&record.user_id, &record.credential_id, &record.client_id]);
        let ids: BTreeSet<&str> = ids.flatten().map(String::as_str).collect();
        let (mut conn, ids) = (self.db.reader(), Vec::from_iter(ids));
        let deleted = audit::deletions_of(&mut conn, &ids).await?.into_iter();
        let deleted =
            deleted.filter_map(|record| Some((record.credential_id.clone()?, record.text("name")?.to_owned())));
        Ok(reports::names(&mut conn, &ids).await?.into_iter().chain(deleted).collect())
    }
}
