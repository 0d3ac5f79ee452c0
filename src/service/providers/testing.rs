//! Testing a provider, so that the sign-in page offers none that cannot work.

use std::time::Duration;

use oauth2::AuthType;

use super::edit::ProviderEdit;
use super::{Providers, find_provider, github};
use crate::error::{Error, Result};
use crate::service::model::{Actor, InPerson, Provider, ProviderKind};

/// RFC 6749 §5.2. Any other OAuth error may be about the code, and so says nothing of the client.
const CLIENT_REFUSED: [&str; 2] = ["invalid_client", "unauthorized_client"];
/// What GitHub says to a client that it knows. The redirect URI may not be registered yet.
const CLIENT_KNOWN_AT_GITHUB: [&str; 2] = ["bad_verification_code", "redirect_uri_mismatch"];

impl Providers {
    /// One that fails is added disabled, so that nothing typed is lost, and comes with the cause.
    pub async fn test_and_add(
        &self,
        actor: &InPerson,
        name: &str,
        kind: ProviderKind,
        edit: ProviderEdit<'_>,
    ) -> Result<(Provider, Option<Error>)> {
        actor.require_fresh_admin()?;
        let draft = self.new_provider(&mut self.db.reader(), name, kind, &edit).await?;
        let fault = match self.check(actor, &draft).await {
            Err(outage @ Error::Unavailable(_)) => return Err(outage),
            outcome => outcome.err(),
        };
        let disabled = if fault.is_some() { Some(true) } else { edit.disabled };
        Ok((self.add(actor, name, kind, ProviderEdit { disabled, ..edit }).await?, fault))
    }

    /// Refuses an address, client id or secret that fails, unless the provider is off. One that fails when it is turned
    /// on comes with the cause, so that an admin has the last word.
    pub async fn test_and_edit(
        &self,
        actor: &InPerson,
        name: &str,
        edit: ProviderEdit<'_>,
    ) -> Result<(Provider, Option<Error>)> {
        actor.require_fresh_admin()?;
        let before = find_provider(&mut self.db.reader(), name).await?;
        let draft = self.changed_provider(&mut self.db.reader(), actor, &before, &edit).await?;
        let is_another_client = edit.url.or(edit.client_id).or(edit.client_secret).is_some();
        let mut fault = None;
        if !draft.disabled && (is_another_client || before.disabled) {
            fault = match self.check(actor, &draft).await {
                Err(Error::OAuth(_, cause)) if is_another_client => {
                    return Err(Error::invalid("", t!("nothing was changed, since with this change {cause}", cause)));
                }
                Err(fault @ Error::OAuth(..)) => Some(fault),
                outcome => outcome.map(|_| None)?,
            };
        }
        Ok((self.edit(actor, name, edit).await?, fault))
    }

    /// Fetches its endpoints and keys, and asks whether it knows the client. A hand-off has neither, which gives `false`.
    pub async fn check(&self, actor: &Actor, provider: &Provider) -> Result<bool> {
        actor.require_admin()?;
        let is_among =
            |codes: &[&str], code: &Option<String>| code.as_deref().is_some_and(|code| codes.contains(&code));
        let fault = match provider.kind {
            ProviderKind::Handoff => return Ok(false),
            ProviderKind::Oidc => {
                let discovered = self.discover(provider, Duration::ZERO).await?;
                let (endpoint, auth_type) = (discovered.token_endpoint.clone(), discovered.auth_type.clone());
                let fault = self.redeem_made_up_code(provider, endpoint, auth_type).await?;
                fault.filter(|fault| fault.code.is_none() || is_among(&CLIENT_REFUSED, &fault.code))
            }
            ProviderKind::GitHub => {
                let endpoint = github::endpoint(provider, "access_token")?;
                let fault = self.redeem_made_up_code(provider, endpoint, AuthType::RequestBody).await?;
                fault.filter(|fault| !is_among(&CLIENT_KNOWN_AT_GITHUB, &fault.code))
            }
        };
        fault.map_or(Ok(true), |fault| {
            Err(provider.unusable(t!("asked about the client id and secret, its token endpoint {fault}", fault)))
        })
    }
}
