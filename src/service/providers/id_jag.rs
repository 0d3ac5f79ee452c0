//! Verifies an ID-JAG, and finds the user that it is about (draft-ietf-oauth-identity-assertion-authz-grant).

use std::net::IpAddr;
use std::time::Duration;

use serde::Deserialize;

use super::claims::{Claims, Strings};
use super::discovery::is_same_issuer;
use super::groups::{Claimed, Found};
use super::joining::enabled_user;
use super::sign_in::still_trusted;
use super::{Providers, Vouched, quoted};
use crate::crypto::assertion::Assertion;
use crate::crypto::secret::Fingerprint;
use crate::error::{Result, as_invalid_grant, invalid_grant};
use crate::policy::time::{HOUR, MINUTE, Time};
use crate::service::accounts::refuse_held;
use crate::service::change::Change;
use crate::service::limiter::Quota;
use crate::service::model::{Actor, Identity, Provider, User};
use crate::service::users::{find_user, vouching};
use crate::store::identities;

const TYPE: &str = "oauth-id-jag+jwt";
const CLOCK_SLACK: Duration = MINUTE;
const MAX_LIFETIME: Duration = HOUR;
const TOKENS_A_MINUTE: u32 = 120;

#[derive(Deserialize)]
struct GrantClaims {
    client_id: Option<String>,
    jti: Option<String>,
    #[serde(default)]
    resource: Strings,
    scope: Option<String>,
    cnf: Option<serde_json::Value>,
}

/// One that a provider signed for this service and this client.
pub(in crate::service) struct IdJag {
    pub provider: Provider,
    vouched: Vouched,
    pub resources: Vec<String>,
    pub scope: String,
    pub fingerprint: Fingerprint,
    pub issued_at: Time,
    /// With the slack for the provider's clock.
    pub accepted_until: Time,
}

impl IdJag {
    /// The user that it is about, whose row is then locked.
    pub async fn lock_user(&self, change: &mut Change) -> Result<User> {
        let identity = identities::find(&mut change.tx, &self.provider.id, &self.vouched.subject).await?;
        let identity = identity.ok_or_else(|| invalid_grant("the user has just been unlinked"))?;
        let user = enabled_user(change, &identity.user_id).await.map_err(as_invalid_grant)?;
        refuse_held(&mut change.tx, &user.id, Some(&self.provider.id)).await.map_err(as_invalid_grant)?;
        Ok(user)
    }
}

impl Providers {
    pub async fn accepts_id_jags(&self) -> Result<bool> {
        Ok(self.list_enabled().await?.iter().any(|provider| provider.accepts_id_jag))
    }

    pub(in crate::service) async fn verify_id_jag(
        &self,
        issuer_here: &str,
        client_id: &str,
        token: &str,
    ) -> Result<IdJag> {
        let token = Assertion::read_as(token, &[TYPE]).map_err(refused)?;
        let (common, claims): (Claims, GrantClaims) =
            (token.payload().map_err(refused)?, token.payload().map_err(refused)?);
        let issuer = common.iss.as_deref().unwrap_or_default();
        let is_signer = |provider: &Provider| provider.accepts_id_jag && is_same_issuer(issuer, &provider.url);
        let provider = self.list_enabled().await?.into_iter().find(is_signer);
        let unlisted = || refused(format!("its issuer (iss) {} is no provider that may grant access", quoted(issuer)));
        let provider = provider.ok_or_else(unlisted)?;

        common.check_only_audience(issuer_here).map_err(refused)?;
        let (issued_at, expiry) = common.check_times(self.clock.now(), CLOCK_SLACK).map_err(refused)?;
        let jti = claims.jti.as_deref().unwrap_or_default();
        let faults = [
            (claims.client_id.as_deref() != Some(client_id), "its client_id is not this client's"),
            (jti.is_empty(), "it has no jti"),
            (expiry.since(issued_at) > MAX_LIFETIME, "it lasts more than an hour"),
            (claims.cnf.is_some(), "it is bound to a key (cnf), which is not supported for an ID-JAG"),
        ];
        if let Some((_, fault)) = faults.into_iter().find(|(holds, _)| *holds) {
            return Err(refused(fault));
        }

        let discovered = self.signer_of_strangers_token(&provider, &token).await?;
        let discovered = discovered.ok_or_else(|| refused("its signature is by none of the provider's keys"))?;
        common.check_issuer(&discovered.issuer).map_err(refused)?;
        let mut vouched = common.vouched(&discovered.issuer).map_err(refused)?;
        // An ID-JAG need not have the claim that the provider's ID tokens have.
        if let Found::Listed(groups) = Found::in_claims(&token.payload().map_err(refused)?, &provider.groups_claim) {
            vouched.groups = Claimed::All(groups);
        }
        let quota = Quota::per_minute(&["ID-JAG", &provider.id, &vouched.subject, client_id], TOKENS_A_MINUTE);
        self.call_limiter.require(&[quota], "too many tokens for this user").await?;
        let fingerprint = Fingerprint::of(format!("{} {jti}", provider.id));
        let (resources, scope) = (claims.resource.all().to_vec(), claims.scope.unwrap_or_default());
        Ok(IdJag { provider, vouched, resources, scope, fingerprint, issued_at, accepted_until: expiry + CLOCK_SLACK })
    }

    /// Somebody who is new joins by the same rule as in a browser. For anybody else it counts as a sign-in.
    pub(in crate::service) async fn id_jag_user(
        &self,
        IdJag { provider, vouched, issued_at, .. }: &IdJag,
        address: IpAddr,
    ) -> Result<String> {
        if let Some(identity) = identities::find(&mut self.db.reader(), &provider.id, &vouched.subject).await? {
            if identity.refused_at.is_some_and(|time| *issued_at <= time) {
                return Err(invalid_grant("the provider has stopped vouching for the user since it made this ID-JAG"));
            }
            if !self.is_news(&identity, vouched).await? {
                return Ok(identity.user_id);
            }
        }
        let mut change = self.db.exclusive_change().await?;
        let provider = still_trusted(&mut change, provider).await.map_err(as_invalid_grant)?;
        let user = self.user_of(&mut change, &provider, vouched, address).await.map_err(as_invalid_grant)?;
        refuse_held(&mut change.tx, &user.id, Some(&provider.id)).await.map_err(as_invalid_grant)?;
        let taken = self.take_sign_in(&mut change, &provider, vouched, false).await?;
        if taken.is_ok() {
            vouching::admit(&mut change, &Actor::as_user(user.clone(), Some(address)), &user.id)
                .await
                .map_err(as_invalid_grant)?;
        }
        change.commit().await?;
        // The caller's view must not have the user as they were.
        self.cache.newest_config().await?;
        taken.map(|()| user.id).map_err(as_invalid_grant)
    }

    /// A client comes every few minutes, and most times there is nothing to write.
    async fn is_news(&self, identity: &Identity, vouched: &Vouched) -> Result<bool> {
        let (now, span) = (self.clock.now(), self.cache.config().await?.settings.pause_after.unwrap_or_default());
        let user = find_user(&mut self.db.reader(), &identity.user_id).await?;
        let has_other_groups =
            vouched.groups.after(&identity.claimed_groups).is_some_and(|it| it != *identity.claimed_groups);
        Ok(user.refused || has_other_groups || user.pauses_at.is_some_and(|time| time + HOUR < now + span))
    }
}

fn refused(fault: impl std::fmt::Display) -> crate::error::Error {
    invalid_grant(format!("the ID-JAG is not valid: {fault}"))
}
