//! A person's answer to an authorization request, and the code that carries it.

use std::time::Duration;

use super::Grants;
use super::authorization::AuthorizationRequest;
use super::disclosures::remember;
use super::pushed::spent_request;
use crate::crypto::random;
use crate::crypto::secret::{Secret, SecretKind};
use crate::error::{Error, OAuthCode, Result};
use crate::policy::time::{HOUR, Time};
use crate::service::accounts::Session;
use crate::service::clients::unknown_client;
use crate::service::credentials::Choice;
use crate::service::limiter::Quota;
use crate::service::model::Terms;
use crate::service::users::allowance;
use crate::store::codes::{self, Authentication, Code};
use crate::store::{Json, clients, disclosures, pushed_requests, users};

pub const CODE_LIFETIME: Duration = Duration::from_secs(5 * 60);
/// OAuth 2.1 §4.1.2. The client gets its code only when the person has connected their account at the upstream.
pub(super) const LONGEST_CODE_LIFETIME: Duration = Duration::from_secs(10 * 60);
/// Shorter than a code's row is kept, so that an old form cannot make its code a second time.
const TICKET_LIFETIME: Duration = Duration::from_secs(12 * HOUR.as_secs());
/// For one person. A client that loops would otherwise fill the database with nobody clicking.
const UNASKED_SIGN_INS_A_MINUTE: u32 = 60;

/// What a code rests on.
enum Basis<'a> {
    /// The form with this ticket. Without terms it is for a sign-in alone.
    Answer(&'a str, Option<Terms>),
    EarlierConsent,
}

impl Grants {
    /// A value for one rendering of the consent form, which must send it back.
    pub fn consent_ticket(&self, request: &AuthorizationRequest) -> Result<String> {
        Ok(format!("{}.{}.{}", self.clock.now().seconds(), hex::encode(random::<16>()?), self.tag_of_shown(request)))
    }

    /// A client can change its name and its only redirect URI while the page is open.
    fn tag_of_shown(&self, request: &AuthorizationRequest) -> String {
        self.mac_key
            .tag_hex("consent page", &[request.ask.client.name.as_bytes(), request.reply.redirect_uri.as_bytes()])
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
        let terms = self.consented_terms(session, &request.ask, resource, choice).await?;
        self.issue_code(session, request, Basis::Answer(ticket, Some(terms))).await
    }

    /// The same for a sign-in alone.
    pub async fn allow_sign_in(
        &self,
        session: &Session,
        request: &AuthorizationRequest,
        ticket: &str,
    ) -> Result<Option<String>> {
        self.issue_code(session, request, Basis::Answer(ticket, None)).await
    }

    /// Returns where to send the browser, if the person need not be asked.
    pub async fn repeat_sign_in(&self, session: &Session, request: &AuthorizationRequest) -> Result<Option<String>> {
        if !self.is_consented(&mut self.db.reader(), session, request).await? {
            return Ok(None);
        }
        let quota = Quota::per_minute(&["unasked sign-in", &session.user.id], UNASKED_SIGN_INS_A_MINUTE);
        self.call_limiter.require(&[quota], translatable!("too many sign-ins")).await?;
        self.issue_code(session, request, Basis::EarlierConsent).await
    }

    async fn issue_code(
        &self,
        session: &Session,
        request: &AuthorizationRequest,
        basis: Basis<'_>,
    ) -> Result<Option<String>> {
        let stale = || Error::Forbidden(t!("this form is too old; go back to the application and connect again"));
        let is_unasked = matches!(basis, Basis::EarlierConsent);
        let (ticket, terms) = match basis {
            Basis::Answer(ticket, terms) => (ticket.to_owned(), terms),
            Basis::EarlierConsent => (self.consent_ticket(request)?, None),
        };
        let rendered_at = ticket.split('.').next().and_then(|seconds| seconds.parse().ok()).map(Time::from_seconds);
        if rendered_at.is_none_or(|time| time + TICKET_LIFETIME <= self.clock.now()) {
            return Err(stale());
        }
        if terms.is_none() != request.is_sign_in_alone || !ticket.ends_with(&self.tag_of_shown(request)) {
            let message = t!("the application has changed since this page was shown; go back to it and connect again");
            return Err(Error::Forbidden(message));
        }
        self.require_prerequisite(request, session)?;
        let (view, client_id) = (self.cache.view().await?, &request.ask.client.id);
        let resource = terms.as_ref().and_then(|terms| view.resources.by_id(&terms.resource_id));
        let connects_first =
            view.owner(&session.user.id).await?.zip(resource).is_some_and(|(it, at)| it.lacks_connection(at));
        let lifetime = if connects_first { LONGEST_CODE_LIFETIME } else { CODE_LIFETIME };
        let (secret, code) = self.derive_code(session, request, &ticket, terms, lifetime);

        let mut change = self.db.change().await?;
        // The user, then the client, then the consent: whatever ends a consent locks them in that order too.
        users::lock_enabled(&mut change.tx, &session.user.id).await?;
        if code.terms.is_some() {
            allowance::require_room(&mut change, &session.user.id).await?;
        }
        if !clients::mark_granted(&mut change.tx, client_id).await? {
            return Err(unknown_client(client_id));
        }
        // It may have been withdrawn since it was read, and must not come back by this.
        if is_unasked
            && !(disclosures::lock(&mut change.tx, &session.user.id, client_id).await?
                && self.is_consented(&mut change.tx, session, request).await?)
        {
            return Ok(None);
        }
        if let Some(pushed) = request.pushed
            && !pushed_requests::answer(&mut change.tx, pushed, code.fingerprint).await?
        {
            return Err(spent_request());
        }
        if codes::insert(&mut change.tx, &code).await? {
            if let Some(terms) = &code.terms.0 {
                let event = request.ask.event("consent.given", session).resource(&terms.resource_id);
                change.record(session.person(), event.with("scope", &terms.scope))?;
            }
            if let Some(authentication) = &code.authentication {
                let event = request.ask.event("consent.disclosed", session);
                change.record(
                    session.person(),
                    event.with("disclosed", format!("their {}", authentication.scopes.nouns())),
                )?;
                // Only the page of a sign-in alone says that it will not be shown again.
                if request.is_sign_in_alone {
                    remember(&mut change, &view, session, request, &authentication.scopes).await?;
                }
            }
        } else {
            let first = codes::find(&mut change.tx, code.fingerprint).await?;
            if first.filter(|first| change.now < first.expires_at).ok_or_else(stale)?.grant_id.is_some() {
                return Ok(None);
            }
        }
        change.commit().await?;
        Ok(Some(request.reply.with(&[("code", secret.expose())])))
    }

    fn derive_code(
        &self,
        session: &Session,
        request: &AuthorizationRequest,
        ticket: &str,
        terms: Option<Terms>,
        lifetime: Duration,
    ) -> (Secret, Code) {
        let authentication = request.openid.as_ref().map(|openid| Authentication {
            scopes: openid.request.scopes.clone(),
            nonce: openid.request.nonce.clone(),
            time: session.proved_at.seconds(),
            methods: session.methods().into_iter().map(str::to_owned).collect(),
            session_id: session.id.clone(),
        });
        let (client_id, redirect_uri) = (request.ask.client.id.clone(), request.reply.redirect_uri.clone());
        let challenge = request.challenge.map(|challenge| challenge.0.to_vec()).unwrap_or_default();
        let chosen = serde_json::to_string(&(&terms, &authentication, &request.dpop_jkt)).unwrap_or_default();
        let form = [&session.id, ticket, &client_id, &redirect_uri, &chosen].map(str::as_bytes);
        let seed = self.mac_key.tag("authorization code", &[form.as_slice(), &[&challenge]].concat());
        let secret = Secret::from_bytes(SecretKind::Code, seed);
        let code = Code {
            fingerprint: secret.fingerprint(),
            client_id,
            user_id: session.user.id.clone(),
            terms: Json(terms),
            authentication: authentication.map(Json),
            redirect_uri,
            challenge,
            dpop_jkt: request.dpop_jkt.clone(),
            grant_id: None,
            expires_at: self.clock.now() + lifetime,
        };
        (secret, code)
    }

    /// Returns where to send the browser.
    pub async fn deny_authorization(&self, session: &Session, request: &AuthorizationRequest) -> Result<String> {
        let obstacle = self.offers(session, &request.ask).await?.obstacle().filter(|_| !request.is_sign_in_alone);
        let error = obstacle.unwrap_or_else(|| OAuthCode::AccessDenied.because("the person declined"));
        let mut change = self.db.change().await?;
        if let Some(pushed) = request.pushed {
            pushed_requests::delete(&mut change.tx, pushed).await?;
        }
        change
            .record(session.person(), request.ask.event("consent.denied", session).with("cause", error.to_string()))?;
        change.commit().await?;
        Ok(request.reply.with_error(&error))
    }
}
