//! Signing in at an OpenID Connect provider, and asking it again.

use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;

use super::claims::{Claims, GOOGLE};
use super::code_flow::Redeemed;
use super::discovery::{Discovered, KEYS_KEPT_FOR};
use super::groups::{Claimed, Found};
use super::sign_in::Scopes;
use super::word::{FROM_BEFORE_GROUPS, Token, Unvouched};
use super::{Providers, Vouched};
use crate::crypto::assertion::Assertion;
use crate::error::Result;
use crate::message::Message;
use crate::policy::params::Params;
use crate::policy::time::MINUTE;
use crate::service::limiter::Quota;
use crate::service::model::{Joining, Provider};

/// Nearly every sign-in asks first, so that a provider that is down gives our page and not the browser's.
const RECENTLY: Duration = Duration::from_secs(1);
/// Any `max_age` obliges a provider to send `auth_time` (Core §3.1.2.1). A year asks nothing else of it.
const A_YEAR: &str = "31536000";
/// Anyone can send a token that no known key signed, and each may mean that the provider has a new key.
const REFETCHES_A_MINUTE: u32 = 10;

impl Providers {
    pub(super) async fn oidc_url(&self, provider: &Provider, state: &str, again: bool) -> Result<String> {
        let (discovered, nonce) = (self.discover(provider, RECENTLY).await?, self.nonce(state));
        let mut scope = "openid email profile".to_owned();
        let mut more = vec![("nonce", nonce.as_str()), ("max_age", if again { "60" } else { A_YEAR })];
        if Scopes::of(state) == Scopes::WithConsent {
            more.push(("prompt", "consent"));
        } else if again {
            more.push(("prompt", if provider.url == GOOGLE { "select_account" } else { "login" }));
        }
        match asks_offline(provider, &discovered, state) {
            true if provider.url == GOOGLE => more.push(("access_type", "offline")),
            true => scope.push_str(" offline_access"),
            false => {}
        }
        if self.asks_for_groups(provider, &discovered).await? {
            scope.push_str(" groups");
        }
        self.authorization_url(provider, discovered.authorization_endpoint.clone(), state, &scope, &more).await
    }

    pub(super) async fn oidc_answer(&self, provider: &Provider, state: &str, answer: &Params) -> Result<Vouched> {
        let discovered = self.discover(provider, KEYS_KEPT_FOR).await?;
        // RFC 9207: a code from another provider must not be sent to this one.
        let may_omit = !discovered.promises_iss || answer.optional("code")?.is_none();
        if !answer.optional("iss")?.map_or(may_omit, |named| named == discovered.issuer) {
            return Err(provider.disbelieved(t!("its parameter iss is not {issuer}", issuer = discovered.issuer)));
        }
        let auth_type = discovered.auth_type.clone();
        let tokens =
            self.redeem_at_provider(provider, discovered.token_endpoint.clone(), auth_type, state, answer).await?;

        let id_token =
            tokens.id_token.as_deref().ok_or_else(|| provider.unusable(t!("its token endpoint sent no ID token")))?;
        let (claims, all) = self.read_id_token(provider, &discovered, id_token).await?;
        if claims.nonce != Some(self.nonce(state)) {
            return Err(invalid_id_token(provider, t!("its nonce is not that of this sign-in")));
        }
        let mut vouched = claims.vouched(&discovered.issuer).map_err(|fault| invalid_id_token(provider, &fault))?;
        let mut reads_groups = false;
        let groups =
            self.oidc_groups(provider, &discovered, &tokens, Some(&all), &vouched.subject, &mut reads_groups).await;
        vouched.groups = groups.unwrap_or_else(|cause| {
            tracing::warn!(
                provider = provider.name,
                ?cause,
                "a person's groups could not be read, and stay as they were"
            );
            Claimed::Unknown
        });
        vouched.lacks_consent = tokens.refresh_token.is_none() && asks_offline(provider, &discovered, state);
        let lasting = tokens.refresh_token.clone().filter(|_| !tokens.ends_soon);
        let has_groups_scope = self.asks_for_groups(provider, &discovered).await?;
        // The person can edit the address that asks for the scope, and a group can withhold access.
        let is_withheld = tokens.scopes.as_ref().is_some_and(|scopes| !scopes.iter().any(|scope| scope == "groups"));
        if has_groups_scope && is_withheld && vouched.groups == Claimed::All(Default::default()) {
            return Err(provider.unusable(t!("it did not grant the scope groups")));
        }
        vouched.has_groups_scope = has_groups_scope;
        vouched.token = lasting.map(|value| Token { value, is_refresh_token: true, reads_groups, has_groups_scope });

        // Many providers keep the profile out of the ID token.
        if discovered.userinfo_endpoint.is_none() || claims.says_whether_verified() {
            return Ok(vouched);
        }
        let subject = vouched.subject.clone();
        let profile = async {
            let profile = self.userinfo(&discovered, &tokens.access_token, &subject).await?;
            let profile = serde_json::from_value::<Claims>(profile)
                .map_err(|_| t!("its userinfo endpoint answered with unexpected JSON"))?;
            profile.vouched(&discovered.issuer)
        };
        self.with_profile(provider, vouched, profile).await
    }

    /// Whatever else happens, `token` is then the one to ask with next time.
    pub(super) async fn ask_oidc(
        &self,
        provider: &Provider,
        subject: &str,
        token: &mut Option<Token>,
    ) -> Result<Claimed, Unvouched> {
        let mut kept = token.clone().ok_or_else(|| Unvouched::Unknown("there is no refresh token".into()))?;
        let discovered = self.discover(provider, KEYS_KEPT_FOR).await?;
        let (endpoint, auth_type) = (discovered.token_endpoint.clone(), discovered.auth_type.clone());
        let tokens = self.refresh_at_provider(provider, endpoint, auth_type, &kept.value).await?;
        kept.value = tokens.refresh_token.clone().unwrap_or(kept.value);
        *token = Some(kept.clone()).filter(|_| !tokens.ends_soon);

        // Core §12.2: there need not be an ID token, and one that comes is about the same person.
        let id_token = match &tokens.id_token {
            Some(id_token) => Some(self.read_id_token(provider, &discovered, id_token).await?),
            None => None,
        };
        if id_token.as_ref().is_some_and(|(claims, _)| claims.subject() != Ok(subject)) {
            return Err(Unvouched::Unknown("its new ID token describes somebody else".into()));
        }
        if provider.joining == Joining::Groups && discovered.offers("groups") && !kept.has_groups_scope {
            return Err(Unvouched::Unknown(FROM_BEFORE_GROUPS.into()));
        }
        let all = id_token.as_ref().map(|(_, all)| all);
        let groups = self.oidc_groups(provider, &discovered, &tokens, all, subject, &mut kept.reads_groups).await;
        *token = token.take().and(Some(kept));
        groups.map_err(Unvouched::from)
    }

    async fn asks_for_groups(&self, provider: &Provider, discovered: &Discovered) -> Result<bool> {
        Ok(discovered.offers("groups") && self.uses_groups(provider).await?)
    }

    /// From the ID token, or else from wherever this provider keeps them. `in_userinfo` is set once they were there.
    async fn oidc_groups(
        &self,
        provider: &Provider,
        discovered: &Discovered,
        tokens: &Redeemed,
        id_token: Option<&Value>,
        subject: &str,
        in_userinfo: &mut bool,
    ) -> Result<Claimed, Message> {
        let found = id_token.map(|claims| Found::in_claims(claims, &provider.groups_claim));
        if let Some(Found::Listed(all)) = found {
            return Ok(Claimed::All(all));
        }
        let is_entra = id_token.is_some_and(|claims| claims.get("tid").is_some());
        if !self.uses_groups(provider).await.map_err(|error| error.message())? {
            // Nothing that was said earlier may fill a group that an admin links later.
            return Ok(Claimed::All(Default::default()));
        }
        match found {
            Some(Found::Elsewhere) if is_entra => {
                return self.groups_from_graph(discovered, &tokens.access_token).await;
            }
            Some(Found::Elsewhere) => {
                return Err(t!("its claim {claim} is no list of names", claim = provider.groups_claim));
            }
            _ if is_entra || discovered.userinfo_endpoint.is_none() => {
                return Ok(found.map(Claimed::from).unwrap_or_default());
            }
            _ => {}
        }
        let profile =
            Found::in_claims(&self.userinfo(discovered, &tokens.access_token, subject).await?, &provider.groups_claim);
        *in_userinfo |= matches!(profile, Found::Listed(_));
        // A provider that has them only in ID tokens, and sent none, has said nothing.
        let is_silent = profile == Found::Absent && id_token.is_none() && !*in_userinfo;
        Ok(if is_silent { Claimed::Unknown } else { profile.into() })
    }

    async fn userinfo(&self, discovered: &Discovered, access_token: &str, subject: &str) -> Result<Value, Message> {
        let endpoint = discovered.userinfo_endpoint.as_ref().ok_or(t!("it has no userinfo endpoint"))?;
        let profile = self.get_from_provider::<Value>(endpoint.as_str(), Some(access_token)).await;
        let profile = profile.map_err(|fault| t!("its userinfo endpoint {fault}", fault))?;
        Some(profile)
            .filter(|profile| profile["sub"] == subject)
            .ok_or_else(|| t!("its userinfo endpoint describes somebody else"))
    }

    /// Core §3.1.3.7, apart from the nonce. Also gives the claims that are not known by name.
    async fn read_id_token(
        &self,
        provider: &Provider,
        discovered: &Discovered,
        id_token: &str,
    ) -> Result<(Claims, Value)> {
        let refused = |fault: Message| invalid_id_token(provider, fault);
        let malformed = |fault: String| invalid_id_token(provider, fault);
        let id_token = Assertion::read_as(id_token, &["jwt"]).map_err(malformed)?;
        let claims: Claims = id_token.payload().map_err(malformed)?;
        if !id_token.is_signed_by(&discovered.keys)
            && !id_token.is_signed_by(&self.discover(provider, Duration::ZERO).await?.keys)
            && !self.is_signed_by_application_key(provider, &id_token, &claims).await?
        {
            return Err(refused("its signature is by none of the provider's keys".into()));
        }
        claims.check_issuer(&discovered.issuer).and_then(|()| provider.check_audience(&claims)).map_err(refused)?;
        claims.check_times(self.clock.now(), MINUTE).map_err(refused)?;
        Ok((claims, id_token.payload().map_err(malformed)?))
    }

    /// For a token that anybody could have sent. `None` if the provider did not sign it.
    pub(super) async fn signer_of_strangers_token(
        &self,
        provider: &Provider,
        token: &Assertion<'_>,
    ) -> Result<Option<Arc<Discovered>>> {
        let discovered = self.discover(provider, KEYS_KEPT_FOR).await?;
        if token.is_signed_by(&discovered.keys) {
            return Ok(Some(discovered));
        }
        let quota = Quota::per_minute(&["unknown provider key", &provider.id], REFETCHES_A_MINUTE);
        let counted = self.stranger_limiter.take_here(quota);
        counted.map_err(|exceeded| exceeded.of("too many tokens that none of the provider's known keys signed"))?;
        Ok(Some(self.discover(provider, Duration::ZERO).await?)
            .filter(|discovered| token.is_signed_by(&discovered.keys)))
    }

    fn nonce(&self, state: &str) -> String {
        self.mac_key.tag_hex("provider nonce", &[state.as_bytes()])
    }
}

impl Provider {
    pub(super) fn check_audience(&self, claims: &Claims) -> Result<(), Message> {
        let ours = self.client_id.clone().unwrap_or_default();
        let is_for_us = claims.azp.as_ref().map_or(claims.audiences().len() == 1, |party| *party == ours);
        if !claims.audiences().contains(&ours) || !is_for_us {
            return Err(t!("its audience (aud and azp) is not the client {ours}", ours));
        }
        Ok(())
    }
}

/// Google has a parameter for it, and refuses the scope.
fn asks_offline(provider: &Provider, discovered: &Discovered, state: &str) -> bool {
    let is_offered = provider.url == GOOGLE || discovered.offers("offline_access");
    provider.rechecks && is_offered && Scopes::of(state) != Scopes::Online
}

fn invalid_id_token(provider: &Provider, fault: impl Into<Message>) -> crate::error::Error {
    provider.disbelieved(t!("the ID token is not valid: {fault}", fault = fault.into()))
}
