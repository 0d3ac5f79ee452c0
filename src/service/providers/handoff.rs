//! An application vouches for one of its own accounts. The pending sign-in's state is the nonce that it signs.

use std::time::Duration;

use url::Url;

use super::claims::Claims;
use super::groups::Found;
use super::{Providers, Vouched};
use crate::crypto::assertion::{Assertion, PublicKeys};
use crate::error::{Error, Result};
use crate::message::Message;
use crate::policy::params::Params;
use crate::policy::redirect;
use crate::policy::time::MINUTE;
use crate::service::model::Provider;

const MAX_LIFETIME: Duration = MINUTE;
const CLOCK_SLACK: Duration = Duration::from_secs(5);

/// It names no address to return to: an application that believed one would sign people in for anybody.
pub(in crate::service) fn url(provider: &Provider, nonce: &str, again: bool) -> String {
    let params: &[_] = if again { &[("nonce", nonce), ("prompt", "login")] } else { &[("nonce", nonce)] };
    redirect::with_params(&provider.url, params)
}

/// Not yet believed.
pub(super) fn claimed_nonce(provider: &Provider, answer: &Params) -> Result<String> {
    let (_, claims) = read(provider, answer)?;
    claims.nonce.ok_or_else(|| provider.disbelieved(t!("its token has no nonce")))
}

impl Providers {
    pub(super) async fn handoff_answer(&self, provider: &Provider, answer: &Params) -> Result<Vouched> {
        let (token, claims) = read(provider, answer)?;
        let config = self.cache.config().await?;
        let check = || {
            let keys = provider.public_keys.as_deref().map(PublicKeys::from_jwks).unwrap_or_default();
            if !token.is_signed_by(&keys) {
                return Err(t!("its signature is by none of the registered keys"));
            }
            let issuer = provider.handoff_issuer();
            claims.check_issuer(&issuer)?;
            claims.check_only_audience(&config.issuer)?;
            let (issued_at, expiry) = claims.check_times(self.clock.now(), CLOCK_SLACK)?;
            if expiry.since(issued_at) > MAX_LIFETIME {
                return Err(t!("its exp must be at most a minute after its iat"));
            }
            let groups = Found::in_claims(&token.payload()?, &provider.groups_claim).into();
            Ok(Vouched { groups, ..claims.vouched(&issuer)? })
        };
        check().map_err(|fault| invalid(provider, &fault))
    }
}

impl Provider {
    /// The `iss` of a hand-off's tokens: the origin of its sign-in page.
    pub fn handoff_issuer(&self) -> String {
        Url::parse(&self.url).map_or_else(|_| self.url.clone(), |url| url.origin().ascii_serialization())
    }
}

fn read<'a>(provider: &Provider, answer: &'a Params) -> Result<(Assertion<'a>, Claims)> {
    let token = answer.optional("token")?.ok_or_else(|| provider.disbelieved(t!("it has no parameter token")))?;
    let token = Assertion::read_as(token, &["jwt"]).map_err(|fault| invalid(provider, &fault))?;
    let claims = token.payload().map_err(|fault| invalid(provider, &fault))?;
    Ok((token, claims))
}

fn invalid(provider: &Provider, fault: impl Into<Message>) -> Error {
    provider.disbelieved(t!("the token is not valid: {fault}", fault = fault.into()))
}
