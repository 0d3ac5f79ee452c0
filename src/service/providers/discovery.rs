//! What an OpenID Connect provider publishes: its endpoints and its keys.

use std::sync::Arc;
use std::time::Duration;

use oauth2::AuthType;
use serde::Deserialize;
use serde_json::Value;
use url::Url;

use super::edit::secure_url;
use super::{Providers, quoted};
use crate::crypto::assertion::PublicKeys;
use crate::error::Result;
use crate::message::Message;
use crate::policy::audience::is_loopback;
use crate::policy::time::Time;
use crate::service::model::Provider;

pub(super) const WELL_KNOWN: &str = "/.well-known/openid-configuration";
/// How long a key that the provider has withdrawn is still believed. A new one is fetched when it is first seen.
pub(super) const KEYS_KEPT_FOR: Duration = Duration::from_secs(10 * 60);

#[derive(Deserialize)]
struct Document {
    issuer: String,
    authorization_endpoint: String,
    token_endpoint: String,
    jwks_uri: String,
    userinfo_endpoint: Option<String>,
    scopes_supported: Option<Vec<String>>,
    token_endpoint_auth_methods_supported: Option<Vec<String>>,
    authorization_response_iss_parameter_supported: Option<bool>,
}

pub(super) struct Discovered {
    /// As the provider writes it, which may be with a trailing slash.
    pub issuer: String,
    pub authorization_endpoint: Url,
    pub token_endpoint: Url,
    pub userinfo_endpoint: Option<Url>,
    pub auth_type: AuthType,
    pub scopes: Vec<String>,
    pub promises_iss: bool,
    pub keys: PublicKeys,
    fetched_at: Time,
}

impl Discovered {
    pub fn offers(&self, scope: &str) -> bool {
        self.scopes.iter().any(|offered| offered == scope)
    }
}

impl Providers {
    pub(super) async fn discover(&self, provider: &Provider, max_age: Duration) -> Result<Arc<Discovered>> {
        let query = provider.discovery_query.as_ref().map(|query| format!("?{query}")).unwrap_or_default();
        let address = format!("{}{WELL_KNOWN}{query}", provider.url);
        let known = self.discoveries.last_good(&address);
        if let Some(known) = known.filter(|known| self.clock.now().since(known.fetched_at) < max_age) {
            return Ok(known);
        }
        let outcome = self.discoveries.renew_together(&address, self.fetch_discovery(&provider.url, &address)).await;
        outcome.map_err(|cause| provider.unusable(cause))
    }

    async fn fetch_discovery(&self, issuer: &str, address: &str) -> Result<Discovered, Message> {
        let document = self.get_from_provider::<Document>(address, None).await;
        let document = document.map_err(|fault| t!("its discovery document {address} {fault}", address, fault))?;
        if document.issuer.contains("{tenantid}") {
            return Err(t!("this issuer stands for every Microsoft tenant; put your tenant's id in its address"));
        }
        if !is_same_issuer(&document.issuer, issuer) {
            return Err(t!(
                "it calls itself {named}, and was added as {issuer}",
                named = quoted(&document.issuer),
                issuer
            ));
        }
        let is_local = Url::parse(issuer).is_ok_and(|issuer| is_loopback(&issuer));
        let its = |member: &str| t!("its {member}", member);
        let endpoint = |text: &str, what: Message| match secure_url(text, &what)? {
            url if is_loopback(&url) && !is_local => Err(t!("{what} must not be on loopback", what)),
            url => Ok(url),
        };
        let jwks = self.get_from_provider::<Value>(endpoint(&document.jwks_uri, its("jwks_uri"))?.as_str(), None).await;
        let keys = PublicKeys::from_jwks(&jwks.map_err(|fault| t!("its key set {fault}", fault))?);
        if keys.is_empty() {
            return Err(t!("its key set has no RSA, P-256 or Ed25519 signing key"));
        }
        let methods = document.token_endpoint_auth_methods_supported.unwrap_or_default();
        let takes = |method: &str| methods.iter().any(|listed| listed == method);
        let takes_secret_in_body = takes("client_secret_post") && !takes("client_secret_basic");
        Ok(Discovered {
            authorization_endpoint: endpoint(&document.authorization_endpoint, its("authorization_endpoint"))?,
            token_endpoint: endpoint(&document.token_endpoint, its("token_endpoint"))?,
            userinfo_endpoint: document
                .userinfo_endpoint
                .map(|url| endpoint(&url, its("userinfo_endpoint")))
                .transpose()?,
            auth_type: if takes_secret_in_body { AuthType::RequestBody } else { AuthType::BasicAuth },
            promises_iss: document.authorization_response_iss_parameter_supported == Some(true),
            scopes: document.scopes_supported.unwrap_or_default(),
            issuer: document.issuer,
            keys,
            fetched_at: self.clock.now(),
        })
    }
}

/// We store a URL in its usual form, and a provider may write a trailing slash, capitals or `:443`.
pub(super) fn is_same_issuer(named: &str, stored: &str) -> bool {
    Url::parse(named).is_ok_and(|named| named.as_str().trim_end_matches('/') == stored)
}
