//! Enterprise-managed authorization: a provider's ID-JAG stands in for a person's consent.

use std::sync::Arc;

use serde_json::json;

use super::Grants;
use super::consent::no_access;
use super::tokens::{Tokens, Wanted};
use crate::crypto::new_id;
use crate::error::{OAuthCode, Result, as_invalid_grant, invalid_grant};
use crate::policy::client_metadata::AuthMethod;
use crate::policy::limits::Limits;
use crate::policy::scope::{Level, Scope};
use crate::policy::toolsets::Toolsets;
use crate::service::audit::REFUSAL_EVENT;
use crate::service::cache::{KnownCredential, View};
use crate::service::clients::Authenticated;
use crate::service::model::{Credential, CredentialKind, CredentialState, Event, Resource, Terms};
use crate::service::providers::IdJag;
use crate::service::users::allowance;
use crate::store::changes::Subject;
use crate::store::{clients, credentials, identities};

impl Grants {
    /// There is no refresh token: the client comes back with an ID-JAG, so the provider decides again.
    pub async fn redeem_id_jag(
        &self,
        view: &View<'_>,
        client: &Authenticated,
        token: &str,
        wanted: Wanted<'_>,
    ) -> Result<Tokens> {
        let verified = self.providers.verify_id_jag(&view.issuer, &client.client.id, token).await?;
        let resource = target(view, client, &verified.resources, wanted.resource)?;
        let allowed = resource.catalog.requested_scope(&verified.scope);
        let ceiling = client.client.ceiling.as_ref().map_or(Level::Create, |ceiling| ceiling.level);
        let scope = resource.catalog.clamp(&allowed.unwrap_or_default(), ceiling);

        // Before the ID-JAG is used up.
        self.confirmation(Some(resource), wanted.proof).await?;

        let user_id = self.providers.id_jag_user(&verified, client.address).await?;
        let owner = view.owner(&user_id).await?;
        let Some(access) = owner.and_then(|owner| owner.access(resource).level) else {
            let refusal = Event::new(REFUSAL_EVENT).user(&user_id).resource(&resource.id);
            let refusal = refusal.client(client.client.id.as_str()).with("client_name", &client.client.name);
            self.audit.record_obstacle(refusal, "token", &no_access(), client.address).await?;
            return Err(invalid_grant(no_access().to_string()));
        };
        let scope = resource.catalog.clamp(&scope, access);
        if resource.paused {
            return Err(OAuthCode::TemporarilyUnavailable.because("an administrator has paused the resource"));
        }
        let grant = self.id_jag_grant(view, client, &verified, resource, &scope).await?;

        // The grant holds all that any ID-JAG has given, and this token only what its own gives.
        let known = KnownCredential::of(Credential { scope, ..grant });
        let holder = self.holder(view, Arc::new(known), None).await?;
        self.usage.note_use(&holder);
        let lifetime = view.settings.access_token_lifetime.min(view.settings.grant_idle_lifetime);
        let tokens = self.sign_token(view, &holder, wanted, lifetime).await?;
        Ok(Tokens { resource: Some(resource.uri.clone()), idle_in: None, ..tokens })
    }

    /// The one live grant of this user, client and resource, made or widened as needed.
    async fn id_jag_grant(
        &self,
        view: &View<'_>,
        client: &Authenticated,
        verified: &IdJag,
        resource: &Resource,
        scope: &Scope,
    ) -> Result<Credential> {
        let mut change = self.db.change().await?;
        let (now, client_id) = (change.now, &client.client.id);
        let user = verified.lock_user(&mut change).await?;

        // The draft lets a client present an ID-JAG again. One that proves nothing could be anybody, so it may not.
        let is_new = clients::use_assertion(&mut change.tx, verified.fingerprint, verified.accepted_until).await?;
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
                let before = json!({ "scope": grant.scope });
                let grant = Credential { idle_until, scope: grant.scope.union(scope), ..grant };
                let event = noted("grant.widened", &grant).between(before, json!({ "scope": grant.scope }));
                change.record(&client.actor(), event)?;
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
            || named.iter().any(|uri| view.resources.by_audience(uri).is_ok_and(|named| named.id == wanted.id))
    };
    let resource: &Resource = match (wanted, named) {
        (Some(wanted), _) if is_named(wanted) => wanted,
        (Some(_), _) => return Err(wrong("the ID-JAG is not for this resource")),
        (None, [only]) => view.resources.by_audience(only)?,
        (None, []) => ceiling
            .map_or(view.default_resource(), |id| view.resources.by_id(id))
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
