//! Reads an authorization request. Nothing is stored, so its page can be loaded any number of times.

use std::net::IpAddr;

use super::Grants;
use super::consent::Ask;
use super::openid::{OpenId, is_sign_in_alone};
use super::pushed::spent_request;
use crate::crypto::pkce;
use crate::crypto::secret::Fingerprint;
use crate::error::{Error, OAuthCode, Result};
use crate::policy::client_metadata::GrantType;
use crate::policy::params::{ParamError, Params};
use crate::policy::settings::Settings;
use crate::policy::{redirect, text};
use crate::service::cache::View;
use crate::service::clients::{Purpose, check_redirect_uri};
use crate::service::model::Client;

/// Those that mean something here, but for `client_id` and `dpop_jkt`.
pub(super) const PARAMETERS: [&str; 14] = [
    "code_challenge",
    "code_challenge_method",
    "id_token_hint",
    "login_hint",
    "max_age",
    "nonce",
    "prompt",
    "redirect_uri",
    "request",
    "resource",
    "response_type",
    "scope",
    "state",
    "ui_locales",
];
/// Our own parameter, by which a person says that a client which only seemed to sign them in needs a resource too.
pub const WITH_RESOURCE: &str = "valetkey_with_resource";

pub struct AuthorizationRequest {
    pub ask: Ask,
    pub reply: Reply,
    pub openid: Option<OpenId>,
    /// The client is to learn who the person is, and gets nothing at any resource.
    pub is_sign_in_alone: bool,
    pub login_hint: Option<String>,
    /// Only a sign-in alone can do without one.
    pub(super) challenge: Option<Fingerprint>,
    pub(super) dpop_jkt: Option<String>,
    pub(super) pushed: Option<Fingerprint>,
}

/// What the browser is doing with a request.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    Asking,
    /// A double click answers twice, so it is the code that decides whether a pushed request is spent.
    Answering,
}

/// Where the answer goes: a redirect URI that has been matched with the client's.
#[derive(Clone)]
pub struct Reply {
    pub redirect_uri: String,
    /// Whether the browser may be sent there without the person's say. Anyone can register a URI, so
    /// otherwise an error would make this endpoint an open redirector.
    pub trusted: bool,
    state: Option<Vec<u8>>,
    issuer: String,
}

pub struct Refusal {
    pub error: Error,
    /// `None` if the client or its redirect URI is in doubt. Then there must be no redirect.
    pub reply: Option<Reply>,
}

impl Reply {
    pub fn with_error(&self, error: &Error) -> String {
        self.with(&[("error", error.code()), ("error_description", &error.oauth_description())])
    }

    pub(in crate::service) fn with(&self, answer: &[(&str, &str)]) -> String {
        let location = redirect::with_params(&self.redirect_uri, &[answer, &[("iss", &self.issuer)]].concat());
        match &self.state {
            Some(state) => redirect::with_bytes(&location, "state", state),
            None => location,
        }
    }
}

impl AuthorizationRequest {
    /// Whether the person could give it a resource instead. The browser has no say in a pushed request.
    pub fn may_have_resource(&self) -> bool {
        self.challenge.is_some() && self.pushed.is_none()
    }

    /// With `prompt=none`, the person must be shown no page.
    pub fn is_silent(&self) -> bool {
        self.openid.as_ref().is_some_and(|openid| openid.request.prompt.none)
    }
}

impl Grants {
    /// A refusal has been recorded when it is returned.
    pub async fn authorization_request(
        &self,
        query: &str,
        stage: Stage,
        address: IpAddr,
    ) -> Result<AuthorizationRequest, Box<Refusal>> {
        let (in_browser, mut reply) = (Params::parse(query.as_bytes()), None);
        let reading = async {
            let view = self.cache.view().await?;
            let client_id = in_browser.required("client_id")?.trim();
            let client = self.clients.find(&view, client_id, Purpose::Authorization, address).await?;
            let pushed = self.pushed(&in_browser).await?;
            if stage == Stage::Asking && pushed.as_ref().is_some_and(|pushed| pushed.answer.is_some()) {
                return Err(spent_request());
            }
            let (query, pushed) = pushed.as_ref().map_or((query, None), |it| (&it.query, Some(it.fingerprint)));
            let reply = reply.insert(read_reply(&view, &client, query)?);
            let mut request = self.read_request(&view, client, reply.clone(), query, pushed)?;
            if request.is_sign_in_alone && request.may_have_resource() && in_browser.optional(WITH_RESOURCE)?.is_some()
            {
                request.ask = Ask::read(&view, request.ask.client, &Params::parse(query.as_bytes()))?;
                request.is_sign_in_alone = false;
            }
            if let Some(openid) = &mut request.openid {
                self.read_detour(openid, &in_browser);
                self.signing_keys.require(&view, openid.algorithm).await?;
            }
            Ok(request)
        };
        let error = match reading.await {
            Ok(request) => return Ok(request),
            Err(error) => error,
        };
        self.audit.record_refusal("authorize", in_browser.all("client_id").next(), &error, address).await;
        Err(Box::new(Refusal { error, reply }))
    }

    /// All that comes after the client and its redirect URI.
    pub(super) fn read_request(
        &self,
        view: &View<'_>,
        client: Client,
        reply: Reply,
        query: &str,
        pushed: Option<Fingerprint>,
    ) -> Result<AuthorizationRequest> {
        let params = Params::parse(query.as_bytes());
        check_form(&client, &params, pushed.is_some())?;
        let openid = self.read_openid(view, &client, &params)?;
        let is_sign_in_alone = openid.as_ref().is_some_and(|openid| is_sign_in_alone(view, &client, openid, &params));
        // OAuth 2.1 §7.5.1. The nonce then ties the code to the browser that asked for it.
        let nonce_would_do = is_sign_in_alone && client.metadata.is_confidential();
        let challenge = read_challenge(&params)?;
        if challenge.is_none() && !(nonce_would_do && params.optional("nonce")?.is_some()) {
            return Err(OAuthCode::InvalidRequest.because(match nonce_would_do {
                true => t!(
                    "PKCE is required: code_challenge is missing; turn on S256 in the application, or have it send a nonce"
                ),
                false => t!("PKCE is required: code_challenge is missing"),
            }));
        }
        Ok(AuthorizationRequest {
            challenge,
            dpop_jkt: read_thumbprint(&params)?,
            login_hint: params.all("login_hint").next().map(|hint| text::excerpt(hint, 254)),
            ask: match is_sign_in_alone {
                true => Ask { client, resource: None, scope: String::new() },
                false => Ask::read(view, client, &params)?,
            },
            reply,
            openid,
            is_sign_in_alone,
            pushed,
        })
    }
}

pub(super) fn read_reply(view: &View<'_>, client: &Client, query: &str) -> Result<Reply> {
    let params = Params::parse(query.as_bytes());
    let redirect_uri = redirect_uri(client, params.optional("redirect_uri")?, &view.settings)?;
    let trusted = is_trusted(client, &redirect_uri);
    Ok(Reply { trusted, redirect_uri, state: Params::opaque(query, "state"), issuer: view.issuer.clone() })
}

pub(super) fn is_trusted(client: &Client, uri: &str) -> bool {
    client.origin.is_verified() || redirect::is_loopback(uri)
}

/// Whether today's settings let the browser be sent there.
pub(super) fn check_redirect(client: &Client, uri: &str, settings: &Settings) -> Result<()> {
    check_redirect_uri(uri, client.origin, settings).map_err(|cause| OAuthCode::InvalidRequest.because(cause))
}

fn redirect_uri(client: &Client, requested: Option<&str>, settings: &Settings) -> Result<String> {
    let invalid = |cause| OAuthCode::InvalidRequest.because(cause);
    let registered = client.metadata.redirect_uris.as_slice();
    let uri = match (requested, registered) {
        (Some(uri), _) => uri,
        (None, [only]) => only,
        (None, _) => {
            return Err(invalid(t!("redirect_uri is missing, and the client did not register exactly one")));
        }
    };
    // The policy comes first: it dropped such a URI from the registration, and its message names the setting.
    check_redirect(client, uri, settings)?;
    if !registered.iter().any(|registered| redirect::matches(registered, uri)) {
        let uri = text::excerpt(uri, 200);
        return Err(invalid(t!("the redirect_uri {uri} is not one that this client registered", uri)));
    }
    Ok(uri.to_owned())
}

fn check_form(client: &Client, params: &Params, is_pushed: bool) -> Result<()> {
    if params.all("state").count() > 1 {
        return Err(ParamError::Repeated("state").into());
    }
    // What they hold would otherwise be ignored, and the client would believe that it counts.
    if params.optional("request_uri")?.is_some() {
        return Err(OAuthCode::RequestUriNotSupported.because(t!("a request_uri must come from /par")));
    }
    if params.optional("request")?.is_some() {
        return Err(
            OAuthCode::RequestNotSupported.because(t!("request objects are not taken; push the request to /par"))
        );
    }
    if client.metadata.require_pushed_authorization_requests && !is_pushed {
        return Err(OAuthCode::InvalidRequest.because(t!("this client must push its requests to /par")));
    }
    if params.required("response_type")? != "code" {
        return Err(OAuthCode::UnsupportedResponseType.because(t!("response_type must be code")));
    }
    if !client.metadata.grant_types.contains(&GrantType::Code) {
        return Err(
            OAuthCode::UnauthorizedClient.because(t!("the client did not register the authorization_code grant"))
        );
    }
    Ok(())
}

fn read_challenge(params: &Params) -> Result<Option<Fingerprint>> {
    let invalid = |cause| OAuthCode::InvalidRequest.because(cause);
    // RFC 7636 §4.3: no method means plain, which OAuth 2.1 forbids.
    match (params.optional("code_challenge")?, params.optional("code_challenge_method")?) {
        (None, _) => Ok(None),
        (Some(challenge), Some("S256")) => pkce::parse_challenge(challenge)
            .map(Some)
            .ok_or_else(|| invalid(t!("code_challenge must be a SHA-256 digest in base64url"))),
        (Some(_), _) => Err(invalid(t!("code_challenge_method must be S256"))),
    }
}

fn read_thumbprint(params: &Params) -> Result<Option<String>> {
    match params.optional("dpop_jkt")? {
        Some(thumbprint) if pkce::parse_challenge(thumbprint).is_none() => {
            Err(OAuthCode::InvalidRequest.because(t!("dpop_jkt must be a SHA-256 thumbprint in base64url")))
        }
        thumbprint => Ok(thumbprint.map(|text| text.trim_end_matches('=').to_owned())),
    }
}
