//! Reads an authorization request. Nothing is stored, so its page can be loaded any number of times.

use std::net::IpAddr;

use super::Grants;
use super::consent::Ask;
use crate::crypto::pkce;
use crate::crypto::secret::Fingerprint;
use crate::error::{Error, OAuthCode, Result};
use crate::policy::client_metadata::{GrantType, check_self_chosen_redirect};
use crate::policy::params::{ParamError, Params};
use crate::policy::settings::Settings;
use crate::policy::{redirect, text};
use crate::service::cache::View;
use crate::service::clients::Purpose;
use crate::service::model::{Client, ClientOrigin};

pub struct AuthorizationRequest {
    pub ask: Ask,
    pub reply: Reply,
    pub(super) challenge: Fingerprint,
    pub(super) dpop_jkt: Option<String>,
}

/// Where the answer goes: a redirect URI that has been matched with the client's.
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

impl Grants {
    /// A refusal has been recorded when it is returned.
    pub async fn authorization_request(
        &self,
        query: &str,
        address: IpAddr,
    ) -> Result<AuthorizationRequest, Box<Refusal>> {
        let params = Params::parse(query.as_bytes());
        let refusal = match self.find_reply(&params, Params::opaque(query, "state"), address).await {
            Err(error) => Refusal { error, reply: None },
            Ok((view, client, reply)) => match read_rest(&view, client, &params) {
                Ok((ask, challenge, dpop_jkt)) => {
                    return Ok(AuthorizationRequest { ask, reply, challenge, dpop_jkt });
                }
                Err(error) => Refusal { error, reply: Some(reply) },
            },
        };
        self.audit.record_refusal("authorize", params.all("client_id").next(), &refusal.error, address).await;
        Err(Box::new(refusal))
    }

    async fn find_reply(
        &self,
        params: &Params,
        state: Option<Vec<u8>>,
        address: IpAddr,
    ) -> Result<(View<'_>, Client, Reply)> {
        let view = self.cache.view().await?;
        let client =
            self.clients.find(&view, params.required("client_id")?.trim(), Purpose::Authorization, address).await?;
        let redirect_uri = redirect_uri(&client, params.optional("redirect_uri")?, &view.settings)?;
        let reply = Reply {
            trusted: matches!(client.origin, ClientOrigin::Admin | ClientOrigin::Pinned)
                || redirect::is_loopback(&redirect_uri),
            redirect_uri,
            state,
            issuer: view.issuer.clone(),
        };
        Ok((view, client, reply))
    }
}

fn redirect_uri(client: &Client, requested: Option<&str>, settings: &Settings) -> Result<String> {
    let invalid = |cause: String| OAuthCode::InvalidRequest.because(cause);
    let registered = client.metadata.redirect_uris.as_slice();
    let uri = match (requested, registered) {
        (Some(uri), _) => uri,
        (None, [only]) => only,
        (None, _) => {
            return Err(invalid("redirect_uri is missing, and the client did not register exactly one".into()));
        }
    };
    // The policy comes first: it dropped such a URI from the registration, and its message names the setting.
    let allowed = match client.origin {
        ClientOrigin::Admin | ClientOrigin::Pinned => redirect::check(uri, &settings.http_redirect_origins),
        ClientOrigin::Registration | ClientOrigin::Document => check_self_chosen_redirect(uri, settings),
    };
    allowed.map_err(invalid)?;
    if !registered.iter().any(|registered| redirect::matches(registered, uri)) {
        let uri = text::excerpt(uri, 200);
        return Err(invalid(format!("the redirect_uri {uri} is not one that this client registered")));
    }
    Ok(uri.to_owned())
}

fn read_rest(view: &View<'_>, client: Client, params: &Params) -> Result<(Ask, Fingerprint, Option<String>)> {
    if params.all("state").count() > 1 {
        return Err(ParamError::Repeated("state").into());
    }
    if params.required("response_type")? != "code" {
        return Err(OAuthCode::UnsupportedResponseType.because("response_type must be code"));
    }
    if !client.metadata.grant_types.contains(&GrantType::Code) {
        return Err(OAuthCode::UnauthorizedClient.because("the client did not register the authorization_code grant"));
    }
    // RFC 7636 §4.3: no method means plain, which OAuth 2.1 forbids.
    let (challenge, method) = (params.optional("code_challenge")?, params.optional("code_challenge_method")?);
    let challenge =
        challenge.ok_or_else(|| OAuthCode::InvalidRequest.because("PKCE is required: code_challenge is missing"))?;
    if method != Some("S256") {
        return Err(OAuthCode::InvalidRequest.because("code_challenge_method must be S256"));
    }
    let challenge = pkce::parse_challenge(challenge)
        .ok_or_else(|| OAuthCode::InvalidRequest.because("code_challenge must be a SHA-256 digest in base64url"))?;
    Ok((Ask::read(view, client, params)?, challenge, params.optional("dpop_jkt")?.map(str::to_owned)))
}
