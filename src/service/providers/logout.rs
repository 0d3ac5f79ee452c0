//! OpenID Connect Back-Channel Logout 1.0.
//!
//! A logout does not say whether the person left the company or only their desk. So their browsers are signed out, and
//! the provider is asked. If it cannot be asked, their keys and grants pause until they sign in again.

use std::time::Duration;

use serde_json::Value;

use super::claims::Claims;
use super::word::take_refusal;
use super::{Providers, find_provider};
use crate::crypto::assertion::Assertion;
use crate::crypto::secret::Fingerprint;
use crate::error::{OAuthCode, Result};
use crate::policy::time::{HOUR, MINUTE};
use crate::service::model::{Actor, ProviderKind};
use crate::service::users::{find_user, user_event};
use crate::store::identities::{self, rechecks};
use crate::store::{clients, providers, sessions};

const LOGOUT: &str = "http://schemas.openid.net/event/backchannel-logout";
const MAX_AGE: Duration = HOUR;

impl Providers {
    /// A person who is not known, or a token that has come before, is no error (§2.7).
    pub async fn log_out(&self, name: &str, token: &str) -> Result<()> {
        let provider = find_provider(&mut self.db.reader(), name).await?;

        if provider.kind != ProviderKind::Oidc || provider.disabled {
            return Err(refused("this provider is disabled, or is not one for OpenID Connect"));
        }
        // §2.6. The event and the lack of a nonce tell it from an ID token, which its person may hold.
        let token = Assertion::read_as(token, &["logout+jwt", "jwt"]).map_err(refused)?;
        let (claims, all): (Claims, Value) = (token.payload().map_err(refused)?, token.payload().map_err(refused)?);
        let jti = all["jti"].as_str().unwrap_or_default();
        let faults = [
            (!all["events"][LOGOUT].is_object(), "its events do not name a back-channel logout"),
            (all.get("nonce").is_some(), "it has a nonce"),
            (jti.is_empty(), "it has no jti"),
            (!claims.has_subject() && claims.session_id().is_none(), "it has neither sub nor sid"),
        ];
        if let Some((_, fault)) = faults.into_iter().find(|(holds, _)| *holds) {
            return Err(refused(fault));
        }
        let issued_at = claims.check_recent(self.clock.now(), MINUTE, MAX_AGE).map_err(refused)?;
        let discovered = self.signer_of_strangers_token(&provider, &token).await?;
        let discovered = discovered.ok_or_else(|| refused("its signature is by none of the provider's keys"))?;
        claims.check_issuer(&discovered.issuer).and_then(|()| provider.check_audience(&claims)).map_err(refused)?;

        let mut change = self.db.exclusive_change().await?;
        change.wait_out_lease();
        let subject = match claims.session_id().filter(|_| !claims.has_subject()) {
            Some(id) => providers::subject_of_session(&mut change.tx, &provider.id, id).await?.unwrap_or_default(),
            None => claims.subject().map_err(refused)?.to_owned(),
        };
        let once = Fingerprint::of(format!("logout {} {jti}", provider.id));
        let is_new = clients::use_assertion(&mut change.tx, once, issued_at + MAX_AGE + MINUTE).await?;
        if let Some(identity) = identities::find(&mut change.tx, &provider.id, &subject).await?.filter(|_| is_new) {
            let user = find_user(&mut change.tx, &identity.user_id).await?;
            sessions::delete_through(&mut change.tx, &provider.id, Some(&user.id)).await?;
            change.record(
                &Actor::system(),
                user_event("user.signed_out_by_provider", &user).with("provider", &provider.name),
            )?;
            if identity.can_be_asked() {
                rechecks::ask_by(&mut change.tx, &provider.id, Some(&subject), change.now).await?;
            } else {
                take_refusal(&mut change, &provider, identity, "signed them out, and cannot be asked why").await?;
            }
        }
        change.commit().await
    }
}

fn refused(fault: impl std::fmt::Display) -> crate::error::Error {
    OAuthCode::InvalidRequest.because(format!("the logout token is not valid: {fault}"))
}
