//! Enterprise-managed authorization: a provider's ID-JAG stands in for a person's consent
//! (draft-ietf-oauth-identity-assertion-authz-grant).

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;

use super::claims::{Claims, Strings};
use super::discovery::{KEYS_KEPT_FOR, is_same_issuer};
use super::people::enabled_user;
use super::trip::still_trusted;
use super::{Provider, Vouched, quoted};
use crate::crypto::assertion::Assertion;
use crate::crypto::new_id;
use crate::crypto::secret::Fingerprint;
use crate::policy::client_metadata::AuthMethod;
use crate::policy::limits::Limits;
use crate::policy::scope::{Level, Scope};
use crate::policy::time::{HOUR, MINUTE, Time};
use crate::policy::toolsets::Toolsets;
use crate::service::audit::{Event, REFUSAL_EVENT};
use crate::service::cache::{KnownCredential, View};
use crate::service::client_auth::Authenticated;
use crate::service::config::Resource;
use crate::service::consent::no_access;
use crate::service::credentials::{Credential, CredentialKind, CredentialState, Terms};
use crate::service::error::OAuthCode;
use crate::service::limiter::Quota;
use crate::service::storage::refuse_held;
use crate::service::tokens::{Tokens, Wanted, invalid_grant};
use crate::service::users::allowance;
use crate::service::{Error, Result, Service};
use crate::store::changes::Subject;
use crate::store::{clients, credentials, identities};

const TYPE: &str = "oauth-id-jag+jwt";
const CLOCK_SLACK: Duration = MINUTE;
const MAX_LIFETIME: Duration = HOUR;
/// Anyone can send a token that no known key signed, and each may mean that the provider has a new key.
const REFETCHES_A_MINUTE: u32 = 10;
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

struct Verified {
    provider: Provider,
    vouched: Vouched,
    claims: GrantClaims,
    fingerprint: Fingerprint,
    issued_at: Time,
    expiry: Time,
}

impl Service {
    pub async fn accepts_id_jags(&self) -> Result<bool> {
        Ok(self.enabled_providers().await?.iter().any(|provider| provider.accepts_id_jag))
    }

    /// There is no refresh token: the client comes back with an ID-JAG, so the provider decides again.
    pub async fn redeem_id_jag(
        &self,
        view: &View<'_>,
        client: &Authenticated,
        token: &str,
        wanted: Wanted<'_>,
    ) -> Result<Tokens> {
        let verified = self.verify_id_jag(view, client, token).await?;
        let resource = target(view, client, verified.claims.resource.all(), wanted.resource)?;
        let allowed = resource.catalog.requested_scope(verified.claims.scope.as_deref().unwrap_or_default());
        let ceiling = client.client.ceiling.as_ref().map_or(Level::Create, |ceiling| ceiling.level);
        let scope = resource.catalog.clamp(&allowed.unwrap_or_default(), ceiling);

        let user_id = self.id_jag_user(client, &verified).await?;
        let owner = view.owner(&user_id).await?;
        let Some(access) = owner.and_then(|owner| owner.access(resource).level) else {
            let refusal = Event::new(REFUSAL_EVENT).user(&user_id).resource(&resource.id);
            let refusal = refusal.client(client.client.id.as_str()).with("client_name", &client.client.name);
            self.record_obstacle(refusal, "token", &no_access(), client.address).await?;
            return Err(invalid_grant(no_access().to_string()));
        };
        let scope = resource.catalog.clamp(&scope, access);
        if resource.paused {
            return Err(OAuthCode::TemporarilyUnavailable.because("an administrator has paused the resource"));
        }
        let grant = self.id_jag_grant(view, client, &verified, resource, &scope).await?;

        // The grant holds all that any ID-JAG has given, and this token only what its own gives.
        let known = KnownCredential { credential: Credential { scope, ..grant }, revoked_tokens: HashSet::new() };
        let holder = self.holder(view, Arc::new(known), None).await?;
        self.note_use(&holder, "");
        let lifetime = view.settings.access_token_lifetime.min(view.settings.grant_idle_lifetime);
        let tokens = self.sign_token(view, &holder, wanted.scope, lifetime)?;
        Ok(Tokens { resource: Some(resource.uri.clone()), idle_in: None, ..tokens })
    }

    async fn verify_id_jag(&self, view: &View<'_>, client: &Authenticated, token: &str) -> Result<Verified> {
        let refused = |fault: String| invalid_grant(format!("the ID-JAG is not valid: {fault}"));
        let token = Assertion::read_as(token, &[TYPE]).map_err(refused)?;
        let (common, claims): (Claims, GrantClaims) =
            (token.payload().map_err(refused)?, token.payload().map_err(refused)?);
        let issuer = common.iss.as_deref().unwrap_or_default();
        let is_signer = |provider: &Provider| provider.accepts_id_jag && is_same_issuer(issuer, &provider.url);
        let provider = self.enabled_providers().await?.into_iter().find(is_signer);
        let unlisted = || refused(format!("its issuer (iss) {} is no provider that may grant access", quoted(issuer)));
        let provider = provider.ok_or_else(unlisted)?;

        common.check_only_audience(&view.issuer).map_err(refused)?;
        let (issued_at, expiry) = common.check_times(self.now(), CLOCK_SLACK).map_err(refused)?;
        let jti = claims.jti.as_deref().unwrap_or_default();
        let faults = [
            (claims.client_id.as_ref() != Some(&client.client.id), "its client_id is not this client's"),
            (jti.is_empty(), "it has no jti"),
            (expiry.since(issued_at) > MAX_LIFETIME, "it lasts more than an hour"),
            (claims.cnf.is_some(), "it is bound to a key (cnf), and DPoP is not offered"),
        ];
        if let Some((_, fault)) = faults.into_iter().find(|(holds, _)| *holds) {
            return Err(refused(fault.into()));
        }

        let mut discovered = self.discover(&provider, KEYS_KEPT_FOR).await?;
        if !token.is_signed_by(&discovered.keys) {
            let quota = Quota::per_minute(&["unknown provider key", &provider.id], REFETCHES_A_MINUTE);
            let counted = self.stranger_limiter.take(&[quota], self.now());
            counted
                .map_err(|exceeded| exceeded.of("too many ID-JAGs that none of the provider's known keys signed"))?;
            discovered = self.discover(&provider, Duration::ZERO).await?;
            if !token.is_signed_by(&discovered.keys) {
                return Err(refused("its signature is by none of the provider's keys".into()));
            }
        }
        common.check_issuer(&discovered.issuer).map_err(refused)?;
        let vouched = common.vouched(&discovered.issuer).map_err(refused)?;
        let quota = Quota::per_minute(&["ID-JAG", &provider.id, &vouched.subject, &client.client.id], TOKENS_A_MINUTE);
        self.call_limiter
            .take(&[quota], self.now())
            .map_err(|exceeded| exceeded.of("too many tokens for this user"))?;
        let fingerprint = Fingerprint::of(format!("{} {jti}", provider.id));
        Ok(Verified { provider, vouched, claims, fingerprint, issued_at, expiry })
    }

    /// Somebody who is new joins by the same rule as in a browser.
    async fn id_jag_user(
        &self,
        client: &Authenticated,
        Verified { provider, vouched, .. }: &Verified,
    ) -> Result<String> {
        if let Some(identity) = identities::find(&mut self.db.reader(), &provider.id, &vouched.subject).await? {
            return Ok(identity.user_id);
        }
        let mut change = self.exclusive_change().await?;
        let provider = still_trusted(&mut change, provider).await.map_err(as_invalid_grant)?;
        let user = self.user_of(&mut change, &provider, vouched, client.address).await.map_err(as_invalid_grant)?;
        refuse_held(&mut change.tx, &user.id, Some(&provider.id)).await.map_err(as_invalid_grant)?;
        change.commit().await?;
        Ok(user.id)
    }

    /// The one live grant of this user, client and resource, made or widened as needed.
    async fn id_jag_grant(
        &self,
        view: &View<'_>,
        client: &Authenticated,
        verified: &Verified,
        resource: &Resource,
        scope: &Scope,
    ) -> Result<Credential> {
        let mut change = self.change().await?;
        let (now, client_id) = (change.now, &client.client.id);
        let identity = identities::find(&mut change.tx, &verified.provider.id, &verified.vouched.subject).await?;
        let identity = identity.ok_or_else(|| invalid_grant("the user has just been unlinked"))?;
        let user = enabled_user(&mut change, &identity).await.map_err(as_invalid_grant)?;
        refuse_held(&mut change.tx, &user.id, Some(&verified.provider.id)).await.map_err(as_invalid_grant)?;

        // The draft lets a client present an ID-JAG again. One that proves nothing could be anybody, so it may not.
        let is_new =
            clients::use_assertion(&mut change.tx, verified.fingerprint, verified.expiry + CLOCK_SLACK).await?;
        if !is_new && client.method == AuthMethod::None {
            return Err(invalid_grant("the ID-JAG has been used before; a public client needs a new one each time"));
        }
        let grants = identities::id_jag_grants(&mut change.tx, &user.id, client_id, &resource.id).await?;
        let revoked = || invalid_grant("the grant was revoked after this ID-JAG was issued");
        let last_revoked_at = grants.iter().filter_map(|grant| grant.revoked_at).max();
        let live = grants.into_iter().find(|grant| grant.state(now) == CredentialState::Active);
        if last_revoked_at
            .is_some_and(|time| verified.issued_at.seconds() < time.seconds() || (!is_new && live.is_none()))
        {
            return Err(revoked());
        }

        let idle_until = Some(now + view.settings.grant_idle_lifetime);
        let noted = |name, grant: &Credential| {
            Event::new(name).credential(grant).with("scope", &grant.scope).with("provider", &verified.provider.name)
        };
        let grant = match live {
            Some(grant) if grant.scope.includes(scope) => Credential { idle_until, ..grant },
            Some(grant) => {
                let grant = Credential { idle_until, scope: grant.scope.union(scope), ..grant };
                change.record(&client.actor(), noted("grant.widened", &grant))?;
                change.evict(Subject::Credential(grant.id.clone()));
                grant
            }
            None => {
                allowance::require_room(&mut change, &user.id).await.map_err(as_invalid_grant)?;
                let (resource_id, scope) = (resource.id.clone(), scope.clone());
                let terms = Terms { resource_id, scope, toolsets: Toolsets::All, limits: Limits::default() };
                let grant = Credential {
                    client_id: Some(client_id.clone()),
                    expires_at: Some(now + view.settings.grant_max_lifetime),
                    idle_until,
                    ..Credential::new(
                        new_id("grt", now)?,
                        CredentialKind::Grant,
                        &client.client.name,
                        &user.id,
                        terms,
                        now,
                    )
                };
                if !clients::mark_granted(&mut change.tx, client_id).await? {
                    return Err(OAuthCode::InvalidClient.because("the client has just been deleted"));
                }
                credentials::insert(&mut change.tx, &grant, None).await?;
                change.record(&client.actor(), noted("grant.created", &grant).with("name", &grant.name))?;
                grant
            }
        };
        if !identities::renew_id_jag_grant(&mut change.tx, &grant).await? {
            return Err(revoked());
        }
        change.commit().await?;
        Ok(grant)
    }
}

/// The request may choose among the resources that the ID-JAG names, or freely if it names none.
fn target<'a>(
    view: &'a View<'_>,
    client: &Authenticated,
    named: &[String],
    wanted: Option<&'a Resource>,
) -> Result<&'a Resource> {
    let wrong = |cause: &str| OAuthCode::InvalidTarget.because(cause);
    let ceiling = client.client.only_resource();
    let is_named = |wanted: &Resource| {
        named.is_empty()
            || named.iter().any(|uri| view.resource_by_audience(uri).is_ok_and(|named| named.id == wanted.id))
    };
    let resource: &Resource = match (wanted, named) {
        (Some(wanted), _) if is_named(wanted) => wanted,
        (Some(_), _) => return Err(wrong("the ID-JAG is not for this resource")),
        (None, [only]) => view.resource_by_audience(only)?,
        (None, []) => ceiling
            .map_or(view.default_resource(), |id| view.resource_by_id(id))
            .ok_or_else(|| wrong("neither the ID-JAG nor the request names a resource"))?,
        (None, _) => return Err(wrong("the ID-JAG names several resources; choose one with the parameter resource")),
    };
    if ceiling.is_some_and(|id| id != resource.id) {
        return Err(wrong("an administrator has limited this client to another resource"));
    }
    if resource.is_built_in() {
        return Err(wrong("managing valetkey needs a person's own consent"));
    }
    Ok(resource)
}

fn as_invalid_grant(error: Error) -> Error {
    match error {
        Error::Forbidden(cause) | Error::NotFound(cause) | Error::Invalid { message: cause, .. } => {
            invalid_grant(cause)
        }
        other => other,
    }
}
