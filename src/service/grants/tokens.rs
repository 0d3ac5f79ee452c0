//! Issuing and revoking access tokens.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use super::Grants;
use super::id_tokens::USERINFO;
use crate::crypto::random;
use crate::crypto::refresh_token::RefreshToken;
use crate::crypto::secret::{Secret, SecretKind};
use crate::crypto::signing::Algorithm;
use crate::error::{Error, OAuthCode, Result, invalid_grant};
use crate::policy::decision::Denial;
use crate::policy::time::Time;
use crate::service::cache::{KnownCredential, View};
use crate::service::caller::Caller;
use crate::service::clients::Authenticated;
use crate::service::dpop::ClientProof;
use crate::service::model::{Actor, Attempt, Config, Credential, Event, PublishedKey, Resource, why};
use crate::store::changes::Subject;
use crate::store::credentials;
use crate::wire::{Claims, DOCTOR_PROBE};

/// A server that only verifies JWTs learns of a key's revocation this late.
const MAX_EXCHANGED_LIFETIME: Duration = Duration::from_secs(5 * 60);

const PROBE_CAUSE: &str = "subject_token: it is not an API key, but the probe of valetkey doctor";

pub struct Tokens {
    pub access_token: Secret,
    pub expires_in: i64,
    pub scope: String,
    pub is_bound: bool,
    pub id_token: Option<Secret>,
    pub refresh_token: Option<Secret>,
    /// In how many seconds the grant or key ends.
    pub ends_in: Option<u64>,
    /// In how many seconds the grant ends unless it is refreshed.
    pub idle_in: Option<u64>,
    /// The audience, for a grant whose answer must name it.
    pub resource: Option<String>,
}

impl Tokens {
    pub(super) fn of(access_token: Secret, claims: &Claims) -> Self {
        Self {
            access_token,
            expires_in: claims.exp - claims.iat,
            scope: claims.scope.clone(),
            is_bound: claims.cnf.is_some(),
            id_token: None,
            refresh_token: None,
            ends_in: None,
            idle_in: None,
            resource: None,
        }
    }
}

/// What a token request asks for besides its grant.
#[derive(Clone, Copy, Default)]
pub struct Wanted<'a> {
    pub resource: Option<&'a Resource>,
    pub scope: Option<&'a str>,
    /// Of the key to bind the tokens to.
    pub proof: Option<&'a ClientProof>,
    /// The proof is for the refresh token alone, unless the resource requires DPoP.
    pub as_bearer: bool,
}

impl Grants {
    /// The client credentials grant. It writes nothing.
    pub async fn machine_token(&self, view: &View<'_>, client: &Authenticated, wanted: Wanted<'_>) -> Result<Tokens> {
        let grant_id = client.client.machine_grant_id.as_deref().ok_or_else(|| {
            OAuthCode::UnauthorizedClient.because(
                "this is not a machine client; add one with `valetkey client add NAME --resource R --scope LEVEL`",
            )
        })?;
        let grant = view.credential(grant_id).await?.ok_or_else(|| invalid_grant("the client's grant was deleted"))?;
        let holder = self.holder(view, grant, wanted.resource).await?;
        self.usage.note_use(&holder);
        self.sign_token(view, &holder, wanted, view.settings.access_token_lifetime).await
    }

    /// Token exchange (RFC 8693) of a key, for servers that only verify JWTs.
    pub async fn exchange_key(&self, view: &View<'_>, key: &str, wanted: Wanted<'_>) -> Result<Tokens> {
        // §2.2.2: whatever is wrong with the subject token is `invalid_request`.
        let refused = |cause: &str| OAuthCode::InvalidRequest.because(format!("subject_token: {cause}"));
        if key == DOCTOR_PROBE {
            return Err(OAuthCode::InvalidRequest.because(PROBE_CAUSE));
        }
        let fingerprint = SecretKind::Key.recognise(key).ok_or_else(|| refused("it is not an API key"))?;
        let key = view.key(fingerprint).await?.ok_or_else(|| refused("the key is not known"))?;
        let holder = self.holder(view, key, wanted.resource).await.map_err(|error| match error {
            Error::OAuth(OAuthCode::InvalidGrant, cause) => refused(&cause),
            Error::NoAccess { message, user_id, resource_id, .. } => {
                let message = refused(&message).message();
                Error::NoAccess { code: OAuthCode::InvalidRequest, message, user_id, resource_id }
            }
            other => other,
        })?;
        if !holder.authority().reaches_all() || holder.credential().limits.any() {
            return Err(refused(
                "the key has toolsets, a rate, spending limits or limits on tools and arguments, which a server that \
                 only verifies JWTs cannot enforce",
            ));
        }
        self.usage.note_use(&holder);
        self.sign_token(view, &holder, wanted, view.settings.access_token_lifetime.min(MAX_EXCHANGED_LIFETIME)).await
    }

    /// RFC 7009. A refresh token ends its grant, and an access token only itself. Holding a key is enough to
    /// revoke it, or a token exchanged for it. What we do not know is no error.
    pub async fn revoke_token(&self, client: Option<&Authenticated>, token: &str, address: IpAddr) -> Result<()> {
        let token = token.trim();
        let (view, client_id) = (self.cache.view().await?, client.map(|client| client.client.id.as_str()));
        let access_token = view.token(token);
        if let Some(claims) = access_token.as_ref().map(|it| &it.claims).filter(|it| it.aud == view.url(USERINFO)) {
            check_revoker(Some(&claims.client_id), client_id)?;
            return self.end_userinfo_token(&claims.jti).await;
        }
        let family = || RefreshToken::parse(token, &self.mac_key).map(|token| token.family());
        let mut conn = self.db.reader();
        let credential = match (&access_token, SecretKind::Key.recognise(token).or_else(family)) {
            (Some(token), _) => credentials::by_id(&mut conn, &token.claims.credential_id).await?,
            (None, Some(fingerprint)) => credentials::by_fingerprint(&mut conn, fingerprint).await?,
            (None, None) => None,
        };
        let Some(credential) = credential else {
            return Ok(());
        };
        check_revoker(credential.client_id.as_deref(), client_id)?;
        let actor = Actor::client(client_id, address);
        let Some(token) = access_token else {
            return self.credentials.revoke_because(&actor, &credential.id, why::HOLDER_ASKED).await;
        };
        let mut change = self.db.change().await?;
        // A running call outlives its token, and must still learn of this.
        let expiry = Time::from_seconds(token.claims.exp).max(change.now);
        if credentials::revoke_token(&mut change.tx, &credential.id, &token.claims.jti, expiry).await? {
            change.record(&actor, Event::new("token.revoked").credential(&credential))?;
        }
        change.evict(Subject::Credential(credential.id));
        change.commit().await
    }

    /// Puts a credential through the same admission as a check, before a token is issued for it.
    pub(in crate::service) async fn holder(
        &self,
        view: &View<'_>,
        known: Arc<KnownCredential>,
        wanted: Option<&Resource>,
    ) -> Result<Caller> {
        check_target(wanted, &known.credential.resource_id)?;
        let kind = known.credential.kind.as_str();
        let resource = view.resources.by_id(&known.credential.resource_id);
        let resource = resource.ok_or_else(|| invalid_grant(format!("the {kind}'s resource was deleted")))?;
        let denial = match Caller::admit_holder(view, resource, Arc::clone(&known), self.clock.now()).await? {
            Ok(holder) => return Ok(holder),
            Err(denial) => denial,
        };
        if denial == Denial::Revoked {
            self.note_use_after_revocation(view, &known.credential).await?;
        }
        Err(match denial {
            // The grant is still good, so the client must not throw it away.
            Denial::OwnerPaused(pause) => OAuthCode::TemporarilyUnavailable
                .because(format!("the {kind} is paused until its owner signs in, who {pause}")),
            Denial::ResourcePaused => {
                OAuthCode::TemporarilyUnavailable.because("an administrator has paused the resource")
            }
            Denial::Held => OAuthCode::TemporarilyUnavailable
                .because(format!("the {kind} is on hold after a restore from a backup")),
            Denial::NoAccess => {
                let owner = view.owner(&known.credential.user_id).await?;
                let user = owner.as_ref().map_or("its owner", |owner| &owner.user.name);
                Error::NoAccess {
                    code: OAuthCode::InvalidGrant,
                    message: format!("{user} has no access to {}; an administrator can give it", resource.name).into(),
                    user_id: known.credential.user_id.clone(),
                    resource_id: resource.id.clone(),
                }
            }
            Denial::Revoked if known.credential.is_machine_grant() => {
                invalid_grant("the grant was revoked; a new secret or key set brings the machine client back")
            }
            Denial::Revoked => invalid_grant(format!("the {kind} was revoked")),
            Denial::Expired => invalid_grant(format!("the {kind} has expired")),
            other => invalid_grant(other.to_string()),
        })
    }

    pub(super) async fn note_use_after_revocation(&self, view: &View<'_>, credential: &Credential) -> Result<()> {
        let Some(resource) = view.resources.by_id(&credential.resource_id) else {
            return Ok(());
        };
        let attempt = Attempt::to_decide(None, self.clock.now());
        self.calls.note_unadmitted(view, credential, resource, &attempt, &Denial::Revoked).await
    }

    pub(super) async fn sign_token(
        &self,
        view: &View<'_>,
        holder: &Caller,
        wanted: Wanted<'_>,
        lifetime: Duration,
    ) -> Result<Tokens> {
        let cnf = self.confirmation(Some(&holder.resource), wanted.proof).await?;
        let cnf = cnf.filter(|_| !wanted.as_bearer || holder.resource.requires_dpop);
        let (now, resource) = (self.clock.now(), &holder.resource);
        let held = &holder.authority().scope;
        let requested = wanted.scope.and_then(|scope| resource.catalog.requested_scope(scope));
        let scope = requested.map_or_else(|| held.clone(), |requested| held.intersection(&requested));
        let claims = Claims {
            iss: view.issuer.clone(),
            sub: holder.owner.user.id.clone(),
            aud: resource.uri.clone(),
            exp: (now + lifetime).min(holder.expires_at).seconds(),
            iat: now.seconds(),
            jti: hex::encode(random::<16>()?),
            client_id: holder.client_id().to_owned(),
            scope: scope.to_string(),
            credential_id: holder.credential().id.clone(),
            external_id: holder.owner.user.external_id.clone(),
            external_provider: holder.owner.user.external_provider.clone(),
            cnf,
        };
        let access_token = signer(view, resource.algorithm, now)?.key.sign(&claims)?.into();
        let ends_in = holder.credential().expires_at.map(|end| end.since(now).as_secs());
        let idle_in = holder.credential().idle_until.map(|end| end.min(holder.expires_at).since(now).as_secs());
        Ok(Tokens { ends_in, idle_in, ..Tokens::of(access_token, &claims) })
    }

    /// The id of the resource that a key is for, if it is one of ours.
    pub async fn resource_of_key(&self, view: &View<'_>, key: &str) -> Result<Option<String>> {
        let Some(fingerprint) = SecretKind::Key.recognise(key) else {
            return Ok(None);
        };
        Ok(view.key(fingerprint).await?.map(|key| key.credential.resource_id.clone()))
    }
}

pub(super) fn signer(config: &Config, algorithm: Algorithm, now: Time) -> Result<&PublishedKey> {
    let signer = config.signing_keys.signer(algorithm, now);
    signer.ok_or_else(|| Error::Unavailable(anyhow::anyhow!("there is no signing key")))
}

/// Only a request with no other fault gets this error, and it held nothing that could have been a key.
pub fn is_doctors_probe(error: &Error) -> bool {
    matches!(error, Error::OAuth(OAuthCode::InvalidRequest, cause) if *cause == PROBE_CAUSE)
}

fn check_revoker(issued_to: Option<&str>, asker: Option<&str>) -> Result<()> {
    match (issued_to, asker) {
        (Some(_), None) => Err(OAuthCode::InvalidClient.because("send the client_id that the token was issued to")),
        (Some(owner), Some(asker)) if owner != asker => Err(invalid_grant("the token was issued to another client")),
        _ => Ok(()),
    }
}

pub(super) fn check_target(wanted: Option<&Resource>, resource_id: &str) -> Result<()> {
    match wanted {
        Some(wanted) if wanted.id != resource_id => {
            Err(OAuthCode::InvalidTarget.because(format!("this grant or key is not for the resource {}", wanted.uri)))
        }
        _ => Ok(()),
    }
}
