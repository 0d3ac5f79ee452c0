//! A person's answer to an authorization request, and the code that carries it.

use std::time::Duration;

use super::Grants;
use super::authorization::AuthorizationRequest;
use super::binding::require_key;
use super::tokens::{Tokens, Wanted, check_target};
use crate::crypto::secret::{Secret, SecretKind};
use crate::crypto::{pkce, random};
use crate::error::{Error, OAuthCode, Result, invalid_grant};
use crate::policy::client_metadata::GrantType;
use crate::policy::time::{HOUR, Time};
use crate::service::accounts::Session;
use crate::service::cache::View;
use crate::service::clients::{Authenticated, unknown_client};
use crate::service::credentials::Choice;
use crate::service::users::allowance;
use crate::store::codes::{self, Code};
use crate::store::{Json, clients};

pub const CODE_LIFETIME: Duration = Duration::from_secs(5 * 60);
/// OAuth 2.1 §4.1.2. The client gets its code only when the person has connected their account at the upstream.
const LONGEST_CODE_LIFETIME: Duration = Duration::from_secs(10 * 60);
/// Shorter than a code's row is kept, so that an old form cannot make its code a second time.
const TICKET_LIFETIME: Duration = Duration::from_secs(12 * HOUR.as_secs());

pub struct Redemption<'a> {
    pub code: &'a str,
    pub verifier: &'a str,
    /// OAuth 2.1 clients leave it out.
    pub redirect_uri: Option<&'a str>,
    pub wanted: Wanted<'a>,
}

impl Grants {
    /// A value for one rendering of the consent form, which must send it back.
    pub fn consent_ticket(&self) -> Result<String> {
        Ok(format!("{}.{}", self.clock.now().seconds(), hex::encode(random::<16>()?)))
    }

    /// Returns where to send the browser. The code is derived from the form, so a double click gets the
    /// same answer twice and there is still one code. `None` if the client has used it already: a second use
    /// would end the grant.
    pub async fn allow_authorization(
        &self,
        session: &Session,
        request: &AuthorizationRequest,
        ticket: &str,
        resource: Option<&str>,
        choice: &Choice,
    ) -> Result<Option<String>> {
        let stale = || Error::Forbidden("this form is too old; go back to the application and connect again".into());
        let rendered_at = ticket.split('.').next().and_then(|seconds| seconds.parse().ok()).map(Time::from_seconds);
        if rendered_at.is_none_or(|time| time + TICKET_LIFETIME <= self.clock.now()) {
            return Err(stale());
        }
        let (ask, reply) = (&request.ask, &request.reply);
        let terms = Json(self.consented_terms(session, ask, resource, choice).await?);
        let view = self.cache.view().await?;
        let owner_at = view.owner(&session.user.id).await?.zip(view.resources.by_id(&terms.resource_id));
        let connects_first = owner_at.is_some_and(|(owner, resource)| owner.lacks_connection(resource));
        let chosen = serde_json::to_string(&terms).unwrap_or_default();
        let form = [&session.id, ticket, &ask.client.id, &reply.redirect_uri, &chosen].map(str::as_bytes);
        let seed = self.mac_key.tag("authorization code", &[form.as_slice(), &[&request.challenge.0]].concat());
        let secret = Secret::from_bytes(SecretKind::Code, seed);

        let mut change = self.db.change().await?;
        allowance::require_room(&mut change, &session.user.id).await?;
        if !clients::mark_granted(&mut change.tx, &ask.client.id).await? {
            return Err(unknown_client(&ask.client.id));
        }
        let code = Code {
            fingerprint: secret.fingerprint(),
            client_id: ask.client.id.clone(),
            user_id: session.user.id.clone(),
            terms,
            redirect_uri: reply.redirect_uri.clone(),
            challenge: request.challenge,
            dpop_jkt: request.dpop_jkt.clone(),
            grant_id: None,
            expires_at: change.now + if connects_first { LONGEST_CODE_LIFETIME } else { CODE_LIFETIME },
        };
        if codes::insert(&mut change.tx, &code).await? {
            let event = ask.event("consent.given", session).resource(&code.terms.resource_id);
            change.record(session.person(), event.with("scope", &code.terms.scope))?;
        } else {
            let first = codes::find(&mut change.tx, code.fingerprint).await?;
            if first.filter(|first| change.now < first.expires_at).ok_or_else(stale)?.grant_id.is_some() {
                return Ok(None);
            }
        }
        change.commit().await?;
        Ok(Some(reply.with(&[("code", secret.expose())])))
    }

    /// Returns where to send the browser.
    pub async fn deny_authorization(&self, session: &Session, request: &AuthorizationRequest) -> Result<String> {
        let obstacle = self.offers(session, &request.ask).await?.obstacle();
        let error = obstacle.unwrap_or_else(|| OAuthCode::AccessDenied.because("the person declined"));
        let mut change = self.db.change().await?;
        change
            .record(session.person(), request.ask.event("consent.denied", session).with("cause", error.to_string()))?;
        change.commit().await?;
        Ok(request.reply.with_error(&error))
    }

    pub async fn redeem_code(
        &self,
        view: &View<'_>,
        client: &Authenticated,
        request: Redemption<'_>,
    ) -> Result<Tokens> {
        client.require_grant_type(GrantType::Code)?;
        let unknown = || invalid_grant("the code is not known");
        let fingerprint = SecretKind::Code.recognise(request.code).ok_or_else(unknown)?;
        let code = codes::find(&mut self.db.reader(), fingerprint).await?.ok_or_else(unknown)?;
        // These come before the test for a second use, so that a thief without them cannot end the grant.
        if code.client_id != client.client.id {
            return Err(invalid_grant("the code was issued to another client"));
        }
        if request.redirect_uri.is_some_and(|uri| !same_uri(uri, &code.redirect_uri)) {
            return Err(invalid_grant("redirect_uri is not the one in the authorization request"));
        }
        if !pkce::is_verifier(request.verifier) {
            return Err(invalid_grant("code_verifier must be 43 to 128 characters long, with no spaces"));
        }
        if !pkce::verifies(request.verifier, code.challenge) {
            return Err(invalid_grant("code_verifier does not match the code_challenge"));
        }
        require_key("code", code.dpop_jkt.as_deref(), request.wanted.proof)?;
        check_target(request.wanted.resource, &code.terms.resource_id)?;

        if code.grant_id.is_none() && self.clock.now() < code.expires_at {
            let grant = self.draft_grant(view, client, &code.user_id, code.terms.0, request.wanted.proof).await?;
            let mut change = self.begin_grant(&grant).await?;
            if codes::redeem(&mut change.tx, fingerprint, grant.id(), change.now).await? {
                return self.commit_grant(change, client, grant).await;
            }
        }
        match codes::find(&mut self.db.reader(), fingerprint).await?.and_then(|code| code.grant_id) {
            None => Err(invalid_grant("the code has expired")),
            Some(grant_id) => {
                self.credentials
                    .revoke_because(&client.actor(), &grant_id, "its authorization code was used twice")
                    .await?;
                Err(invalid_grant("the code was used before, so the grant that it made is revoked"))
            }
        }
    }
}

/// URL libraries add a slash to an empty path between the two requests.
fn same_uri(sent: &str, bound: &str) -> bool {
    sent == bound || url::Url::parse(sent).is_ok_and(|sent| url::Url::parse(bound) == Ok(sent))
}
