//! How a client proves who it is at the token, device and revocation endpoints.

use std::net::IpAddr;
use std::time::Duration;

use serde_json::Value;

use super::Clients;
use super::documents::Purpose;
use crate::crypto::assertion::{Assertion, PublicKeys};
use crate::crypto::secret::{Fingerprint, SecretKind};
use crate::error::{Error, OAuthCode, Result};
use crate::message::Message;
use crate::policy::client_metadata::{AuthMethod, GrantType};
use crate::policy::text::without_bom;
use crate::policy::time::{DAY, HOUR, MINUTE, Time};
use crate::service::cache::View;
use crate::service::limiter::{Quota, source};
use crate::service::model::{Actor, Client};
use crate::store::clients;

/// Anyone can send an assertion that no known key signed, and each may mean that the client has a new key.
const REFETCHES_A_MINUTE: u32 = 10;
/// Each assertion leaves a row, so those of clients that no admin chose are limited as registrations are.
const ASSERTIONS_PER_REGISTRATION: u32 = 4;
/// How long the last good key set stands in for one that cannot be fetched.
const STALE_GRACE: Duration = DAY;

/// What a request says about its client.
pub struct Presented {
    pub client_id: Option<String>,
    pub proof: Proof,
    pub address: IpAddr,
}

pub enum Proof {
    None,
    Secret(String),
    Assertion(String),
}

/// A client that has passed the authentication that it registered.
pub struct Authenticated {
    pub(in crate::service) client: Client,
    pub(in crate::service) method: AuthMethod,
    pub(in crate::service) address: IpAddr,
}

/// From a `jwks_uri`.
pub(super) struct FetchedKeys {
    keys: PublicKeys,
    fresh_until: Time,
}

impl Presented {
    /// The `client_id`, or the subject of the assertion in its place. Neither has been believed.
    pub fn claimed_id(&self) -> Option<String> {
        match (&self.client_id, &self.proof) {
            (None, Proof::Assertion(token)) => Assertion::read(token).ok()?.subject().map(str::to_owned),
            (id, _) => id.clone(),
        }
    }
}

impl Authenticated {
    pub(in crate::service) fn actor(&self) -> Actor {
        Actor::client(Some(&self.client.id), self.address)
    }

    pub(in crate::service) fn require_grant_type(&self, grant_type: GrantType) -> Result<()> {
        if self.client.metadata.grant_types.contains(&grant_type) {
            return Ok(());
        }
        let name = serde_json::to_string(&grant_type).unwrap_or_default();
        Err(OAuthCode::UnauthorizedClient.because(t!("the client did not register the grant type {name}", name)))
    }
}

impl Clients {
    pub async fn authenticate(&self, view: &View<'_>, presented: &Presented) -> Result<Authenticated> {
        self.authenticate_for(Purpose::Token, view, presented).await
    }

    pub async fn authenticate_for(
        &self,
        purpose: Purpose,
        view: &View<'_>,
        presented: &Presented,
    ) -> Result<Authenticated> {
        let assertion = match &presented.proof {
            Proof::Assertion(token) => Some(Assertion::read(token).map_err(bad_assertion)?),
            _ => None,
        };
        let id = presented.client_id.as_deref().or(assertion.as_ref().and_then(Assertion::subject));
        let id = id.ok_or_else(|| refused("the request names no client: send client_id or HTTP Basic"))?;
        let client = self.find(view, id, purpose, presented.address).await?;

        let (method, sent) = match &presented.proof {
            Proof::None => (AuthMethod::None, "no secret or assertion"),
            Proof::Secret(_) => (AuthMethod::Secret, "a secret"),
            Proof::Assertion(_) => (AuthMethod::PrivateKeyJwt, "an assertion"),
        };
        if !client.metadata.auth_methods.contains(&method) {
            let registered = serde_json::to_string(&client.metadata.auth_methods).unwrap_or_default();
            return Err(refused(format!("the client sent {sent}, but authenticates by {registered}")));
        }
        if let Proof::Secret(secret) = &presented.proof {
            let (known, presented, now) =
                (view.client(id).await?, SecretKind::Client.recognise(secret), self.clock.now());
            let accepted = known
                .zip(presented)
                .is_some_and(|(known, presented)| known.secrets.iter().any(|secret| secret.accepts(presented, now)));
            if !accepted {
                return Err(refused("the client secret is wrong, or was rotated out"));
            }
        }
        if let Some(assertion) = assertion {
            self.verify_assertion(view, &client, &assertion, presented.address).await?;
        }
        Ok(Authenticated { client, method, address: presented.address })
    }

    async fn verify_assertion(
        &self,
        view: &View<'_>,
        client: &Client,
        assertion: &Assertion<'_>,
        address: IpAddr,
    ) -> Result<()> {
        let audiences = [view.issuer.clone(), view.url("/token"), view.url("/par")];
        let single_use = assertion.check_claims(&client.id, &audiences, self.clock.now()).map_err(bad_assertion)?;
        let signed = match (&client.metadata.jwks, &client.metadata.jwks_uri) {
            (Some(jwks), _) => assertion.is_signed_by(&PublicKeys::from_jwks(jwks)),
            (None, Some(uri)) => self.is_signed_by_key_at(uri, view, assertion, address).await?,
            (None, None) => false,
        };
        if !signed {
            return Err(bad_assertion("none of the client's keys signed it".into()));
        }
        if !client.origin.is_verified() {
            let limit = ASSERTIONS_PER_REGISTRATION * view.settings.registration_rate;
            let quota = Quota::per_minute(&["assertions", &source(address)], limit);
            self.stranger_limiter
                .require(&[quota], "too many assertions from this address (the setting registration_rate)")
                .await?;
        }
        let fingerprint = Fingerprint::of(format!("{} {}", client.id, single_use.id));
        let mut tx = self.db.begin().await?;
        if !clients::use_assertion(&mut tx, fingerprint, single_use.until).await? {
            return Err(bad_assertion("its jti has been used before".into()));
        }
        Ok(tx.commit().await?)
    }

    /// False only on the word of a key set that was fetched just now.
    async fn is_signed_by_key_at(
        &self,
        uri: &str,
        view: &View<'_>,
        assertion: &Assertion<'_>,
        address: IpAddr,
    ) -> Result<bool> {
        let now = self.clock.now();
        let take = |key: &[&str], limit| self.stranger_limiter.take_here(Quota::per_minute(key, limit));
        let cached = self.key_sets.last_good(uri).filter(|cached| now < cached.fresh_until + STALE_GRACE);
        let by_cached_key = cached.as_ref().is_some_and(|cached| assertion.is_signed_by(&cached.keys));
        match cached {
            None => self.count_introduction(&view.settings, address).await?,
            // While a host is down, its client's requests do not each wait for it.
            Some(cached) if by_cached_key => {
                if now < cached.fresh_until || take(&["stale key set", uri], 1).is_err() {
                    return Ok(true);
                }
            }
            Some(_) => take(&["unknown key", uri], REFETCHES_A_MINUTE)
                .map_err(|exceeded| exceeded.of("too many assertions that none of this client's known keys signed"))?,
        }
        match self.key_sets.renew(uri, self.fetch_keys(uri, view.issuer_is_loopback())).await {
            Ok(fetched) => Ok(assertion.is_signed_by(&fetched.keys)),
            Err(_) if by_cached_key => Ok(true),
            Err(cause) => Err(OAuthCode::TemporarilyUnavailable
                .because(format!("the client's jwks_uri could not be fetched: {cause}"))),
        }
    }

    async fn fetch_keys(&self, uri: &str, allow_loopback: bool) -> Result<FetchedKeys, String> {
        let fetched = self.fetcher.get(uri, allow_loopback).await.map_err(|error| error.to_string())?;
        let body = without_bom(&fetched.body);
        let jwks = serde_json::from_slice::<Value>(body).ok().filter(|jwks| jwks["keys"].is_array());
        let keys = PublicKeys::from_jwks(&jwks.ok_or("the answer is not a JWK Set")?);
        Ok(FetchedKeys { keys, fresh_until: self.clock.now() + fetched.max_age.unwrap_or(HOUR).clamp(MINUTE, HOUR) })
    }
}

fn refused(cause: impl Into<Message>) -> Error {
    OAuthCode::InvalidClient.because(cause)
}

fn bad_assertion(fault: String) -> Error {
    refused(format!("the client assertion is not valid: {fault}"))
}
