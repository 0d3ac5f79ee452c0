//! OpenID Connect at the authorization endpoint: whether a request is a sign-in alone, and whether a session will do.

use std::time::Duration;

use super::Grants;
use super::authorization::AuthorizationRequest;
use crate::crypto::signing::Algorithm;
use crate::error::{Error, OAuthCode, Result};
use crate::policy::client_metadata::IdTokenAlgorithm;
use crate::policy::openid::{IdentityScope, OpenIdRequest};
use crate::policy::params::Params;
use crate::policy::time::Time;
use crate::service::accounts::Session;
use crate::service::cache::View;
use crate::service::model::{Client, ClientOrigin};
use crate::store::disclosures;

/// Our own parameter, which says when the browser was sent to sign in again. Without it that would never end.
pub const SIGN_IN_ASKED: &str = "valetkey_asked_at";
/// A provider gives the time of its own sign-in, by its own clock.
const PROVIDERS_CLOCK: Duration = Duration::from_secs(60);

pub struct OpenId {
    pub request: OpenIdRequest,
    pub(super) algorithm: Algorithm,
    /// The user whom `id_token_hint` names.
    expected_user: Option<String>,
    /// What tells this request from others of the client.
    identity: String,
    sign_in_asked_at: Option<Time>,
}

/// What has to happen before the person is asked.
pub enum Prerequisite {
    None,
    /// With a value for [`SIGN_IN_ASKED`], if a session that is there already would not do.
    SignIn(Option<String>),
    Impossible(Error),
}

impl Grants {
    pub(super) fn read_openid(&self, view: &View<'_>, client: &Client, params: &Params) -> Result<Option<OpenId>> {
        let request = OpenIdRequest::read(params).map_err(|cause| OAuthCode::InvalidRequest.because(cause))?;
        // Its ID tokens would have that resource as their audience.
        let is_resource = || view.resources.by_audience(&client.id).is_ok();
        let Some(request) = request.filter(|_| !is_resource()) else {
            return Ok(None);
        };
        let expected_user = params.optional("id_token_hint")?.map(|hint| {
            let hint = view
                .signing_keys
                .id_token(&view.issuer, hint)
                .filter(|hint| hint.aud == client.id)
                .map(|hint| hint.sub);
            hint.ok_or_else(|| OAuthCode::InvalidRequest.because(t!("id_token_hint is no ID token of this client")))
        });
        let own = ["state", "nonce", "code_challenge"].map(|name| params.all(name).next().unwrap_or_default());
        Ok(Some(OpenId {
            request,
            algorithm: id_token_algorithm(client),
            expected_user: expected_user.transpose()?,
            identity: format!("{} {own:?}", client.id),
            sign_in_asked_at: None,
        }))
    }

    /// It is signed, because the browser must not be able to weaken a pushed request.
    pub(super) fn read_detour(&self, openid: &mut OpenId, in_browser: &Params) {
        let (millis, tag) = in_browser.all(SIGN_IN_ASKED).last().and_then(|it| it.split_once('.')).unwrap_or_default();
        if self.mac_key.verify_hex(SIGN_IN_ASKED, &[openid.identity.as_bytes(), millis.as_bytes()], tag) {
            openid.sign_in_asked_at = millis.parse().ok().map(Time::from_millis);
        }
    }

    pub fn prerequisite(&self, request: &AuthorizationRequest, session: Option<&Session>) -> Prerequisite {
        let Some(openid) = &request.openid else {
            return if session.is_some() { Prerequisite::None } else { Prerequisite::SignIn(None) };
        };
        let (OpenIdRequest { prompt, max_age, .. }, now) = (&openid.request, self.clock.now());
        let asked_at = openid.sign_in_asked_at;
        let has_returned = |session: &Session| asked_at.is_some_and(|asked_at| session.signed_in_at >= asked_at);
        let will_do = |session: &Session| {
            let is_new = has_returned(session) && asked_at.is_some_and(|at| session.proved_at + PROVIDERS_CLOCK >= at);
            let is_recent = !prompt.login && max_age.is_none_or(|age| now.since(session.proved_at) < age);
            (is_new || is_recent) && openid.expected_user.as_ref().is_none_or(|id| *id == session.user.id)
        };
        let impossible = |cause| Prerequisite::Impossible(OAuthCode::LoginRequired.because(cause));
        match session {
            Some(session) if will_do(session) => Prerequisite::None,
            _ if prompt.none => impossible(t!("the person has to sign in")),
            Some(session) if has_returned(session) => {
                impossible(t!("the sign-in was not a new one, or not that of the user whom id_token_hint names"))
            }
            None if !prompt.login && max_age.is_none() => Prerequisite::SignIn(None),
            _ => {
                let millis = now.millis().to_string();
                let tag = self.mac_key.tag_hex(SIGN_IN_ASKED, &[openid.identity.as_bytes(), millis.as_bytes()]);
                Prerequisite::SignIn(Some(format!("{millis}.{tag}")))
            }
        }
    }

    pub(super) fn require_prerequisite(&self, request: &AuthorizationRequest, session: &Session) -> Result<()> {
        match self.prerequisite(request, Some(session)) {
            Prerequisite::None => Ok(()),
            _ => Err(Error::Forbidden(t!("the application asks for a new sign-in; load this page again"))),
        }
    }

    /// Whether the answer to `prompt=none` may go to the client without a page. For one that came by itself it takes
    /// that somebody signs in to it at this very address, or any stranger could have browsers sent anywhere.
    pub async fn may_answer_unseen(&self, request: &AuthorizationRequest) -> Result<bool> {
        let (client_id, redirect_uri) = (&request.ask.client.id, &request.reply.redirect_uri);
        Ok(request.reply.trusted
            || (request.is_silent()
                && disclosures::any_at(&mut self.db.reader(), client_id, redirect_uri, self.clock.now()).await?))
    }
}

/// MCP clients send `openid` out of habit, and some name no resource and rely on the default one. So naming none is not
/// enough: the client must also act like one that reads its ID token, or be a web application that an admin added.
pub(super) fn is_sign_in_alone(view: &View<'_>, client: &Client, openid: &OpenId, params: &Params) -> bool {
    let words = params.all("scope").flat_map(str::split_whitespace);
    let others = words.filter(|word| IdentityScope::named(word).is_none()).collect::<Vec<_>>().join(" ");
    let asks_for_resource = params.all("resource").next().is_some()
        || client.only_resource().is_some()
        || client.predates_openid
        || view.resources.iter().any(|resource| resource.catalog.requested_scope(&others).is_some());
    let is_web_application =
        client.origin == ClientOrigin::Admin && client.ceiling.is_none() && client.metadata.is_confidential();
    !asks_for_resource && (openid.request.nonce.is_some() || is_web_application || view.resources.is_empty())
}

pub(super) fn id_token_algorithm(client: &Client) -> Algorithm {
    match client.metadata.id_token_signed_response_alg {
        Some(IdTokenAlgorithm::Es256) => Algorithm::Es256,
        Some(IdTokenAlgorithm::Rs256) | None => Algorithm::Rs256,
    }
}
