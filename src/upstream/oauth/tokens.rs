//! The code flow with PKCE, and refreshing.
//!
//! The `oauth2` crate refuses token responses that MCP servers do send, such as one with `expires_in` as a string.

use std::time::Duration;

use http::{Method, StatusCode};
use oauth2::{PkceCodeChallenge, PkceCodeVerifier};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Client, Issuer, OAuth, refusal};
use crate::policy::params::Params;
use crate::policy::text;
use crate::policy::time::{DAY, Time};

const TOKEN_ENDPOINT: &str = "token endpoint";
/// How long before its end a token is replaced, unless that is more than a fifth of its life.
const MARGIN: Duration = Duration::from_secs(30);

/// What is kept while the browser is at the authorization server.
#[derive(Serialize, Deserialize)]
pub struct SignIn {
    pub issuer: String,
    pub client: Client,
    promises_iss: bool,
    verifier: String,
    redirect_uri: String,
    token_endpoint: String,
    revocation_endpoint: Option<String>,
    resource: String,
}

/// Its endpoints are those of the sign-in, so a server that later names another issuer gets no refresh token.
#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Grant {
    pub access_token: String,
    refresh_token: Option<String>,
    renew_at: Option<Time>,
    client: Client,
    token_endpoint: String,
    revocation_endpoint: Option<String>,
    resource: String,
}

pub enum Refresh {
    Renewed(Grant),
    /// The grant is over, and perhaps our registration too.
    Refused {
        client_is_gone: bool,
    },
    /// The grant may still be good.
    Failed(String),
}

impl Grant {
    pub fn is_due(&self, now: Time) -> bool {
        self.refresh_token.is_some() && self.renew_at.is_some_and(|renew_at| renew_at <= now)
    }

    /// `None` unless the answer has a token that can go in a header.
    fn with_tokens(self, answer: &Value, now: Time) -> Option<Self> {
        let token = |name: &str| answer[name].as_str().filter(|token| !token.is_empty()).map(str::to_owned);
        let access_token = token("access_token").filter(|token| token.bytes().all(|byte| byte.is_ascii_graphic()))?;
        let seconds = answer["expires_in"].as_u64().or_else(|| answer["expires_in"].as_str()?.parse().ok());
        let lifetime =
            seconds.filter(|seconds| *seconds > 0).map(|seconds| Duration::from_secs(seconds).min(3650 * DAY));
        let renew_at = lifetime.map(|lifetime| now + (lifetime - MARGIN.min(lifetime / 5)));
        Some(Self { access_token, refresh_token: token("refresh_token").or(self.refresh_token), renew_at, ..self })
    }
}

impl OAuth<'_> {
    /// Returns where to send the browser. `state` and `verifier` are random.
    pub fn begin(
        &self,
        issuer: Issuer,
        client: Client,
        redirect_uri: String,
        state: &str,
        verifier: String,
    ) -> Result<(String, SignIn), String> {
        let mut url = self.url("authorization endpoint", &issuer.authorization_endpoint)?;
        let challenge = PkceCodeChallenge::from_code_verifier_sha256(&PkceCodeVerifier::new(verifier.clone()));
        let parameters = [
            ("response_type", "code"),
            ("client_id", &client.id),
            ("redirect_uri", &redirect_uri),
            ("state", state),
            ("code_challenge", challenge.as_str()),
            ("code_challenge_method", "S256"),
            ("resource", &issuer.resource),
        ];
        // OpenID Connect ignores that scope without this.
        let prompt = issuer
            .scope
            .as_ref()
            .filter(|scope| text::is_among(scope, "offline_access"))
            .map(|_| ("prompt", "consent"));
        url.query_pairs_mut()
            .extend_pairs(parameters)
            .extend_pairs(issuer.scope.iter().map(|scope| ("scope", scope)))
            .extend_pairs(prompt);
        let promises_iss = issuer.authorization_response_iss_parameter_supported == Some(true);
        let Issuer { issuer, token_endpoint, revocation_endpoint, resource, .. } = issuer;
        let sign_in = SignIn {
            issuer,
            client,
            promises_iss,
            verifier,
            redirect_uri,
            token_endpoint,
            revocation_endpoint,
            resource,
        };
        Ok((url.into(), sign_in))
    }

    /// `answer` is the query with which the browser came back.
    pub async fn redeem(&self, sign_in: &SignIn, answer: &Params, now: Time) -> Result<Grant, String> {
        let parameter = |name| answer.optional(name).map_err(|fault| format!("the server's answer is faulty: {fault}"));
        // RFC 9207: the code of another authorization server must not go to this one.
        if parameter("iss")?.map_or(sign_in.promises_iss, |iss| iss != sign_in.issuer) {
            return Err("the answer does not come from the authorization server that was asked".into());
        }
        if let Some(error) = parameter("error")? {
            let said = parameter("error_description")?.map_or(error.to_owned(), |more| format!("{error}: {more}"));
            return Err(format!("you were not connected, because the server said {:?}", text::excerpt(&said, 300)));
        }
        let SignIn { client, token_endpoint, revocation_endpoint, resource, .. } = sign_in;
        let form = vec![
            ("grant_type", "authorization_code"),
            ("code", parameter("code")?.ok_or("the server's answer has no code")?),
            ("code_verifier", &sign_in.verifier),
            ("redirect_uri", &sign_in.redirect_uri),
            ("resource", resource),
        ];
        let (status, answer) =
            self.ask(TOKEN_ENDPOINT, Method::POST, token_endpoint, |request| client.post(request, form)).await?;
        let grant = Grant {
            access_token: String::new(),
            refresh_token: None,
            renew_at: None,
            client: client.clone(),
            token_endpoint: token_endpoint.clone(),
            revocation_endpoint: revocation_endpoint.clone(),
            resource: resource.clone(),
        };
        grant
            .with_tokens(&answer, now)
            .filter(|_| status.is_success())
            .ok_or_else(|| refusal(TOKEN_ENDPOINT, status, &answer))
    }

    pub async fn refresh(&self, grant: &Grant, now: Time) -> Refresh {
        let Some(refresh_token) = &grant.refresh_token else {
            return Refresh::Refused { client_is_gone: false };
        };
        let form =
            vec![("grant_type", "refresh_token"), ("refresh_token", refresh_token), ("resource", &grant.resource)];
        let asked =
            self.ask(TOKEN_ENDPOINT, Method::POST, &grant.token_endpoint, |request| grant.client.post(request, form));
        let (status, answer) = match asked.await {
            Ok(answered) => answered,
            Err(cause) => return Refresh::Failed(cause),
        };
        let is_outage = status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS;
        match (grant.clone().with_tokens(&answer, now).filter(|_| status.is_success()), answer["error"].as_str()) {
            (Some(renewed), _) => Refresh::Renewed(renewed),
            (None, Some(code)) if !is_outage && !matches!(code, "temporarily_unavailable" | "server_error") => {
                Refresh::Refused { client_is_gone: matches!(code, "invalid_client" | "unauthorized_client") }
            }
            // Its own words could quote the refresh token.
            (None, _) => Refresh::Failed(refusal(TOKEN_ENDPOINT, status, &Value::Null)),
        }
    }

    /// RFC 7009, if the server has it.
    pub async fn revoke(&self, grant: &Grant) -> Result<(), String> {
        const WHAT: &str = "revocation endpoint";
        let Some(endpoint) = &grant.revocation_endpoint else {
            return Ok(());
        };
        let form = vec![("token", grant.refresh_token.as_ref().unwrap_or(&grant.access_token).as_str())];
        let (status, _) = self.ask(WHAT, Method::POST, endpoint, |request| grant.client.post(request, form)).await?;
        if status.is_success() { Ok(()) } else { Err(refusal(WHAT, status, &Value::Null)) }
    }
}
