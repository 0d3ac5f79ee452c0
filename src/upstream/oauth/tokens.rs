//! The code flow with PKCE, and refreshing.
//!
//! The `oauth2` crate refuses token responses that MCP servers do send, such as one with `expires_in` as a string.

use std::time::Duration;

use http::Method;
use oauth2::{PkceCodeChallenge, PkceCodeVerifier};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use url::Url;

use super::{Client, Issuer, OAuth, covers, refusal};
use crate::policy::params::Params;
use crate::policy::text;
use crate::policy::time::{DAY, Time};

const TOKEN_ENDPOINT: &str = "token endpoint";
/// How long before its end a token is replaced, unless that is more than a fifth of its life.
const MARGIN: Duration = Duration::from_secs(30);
const EARLIER_TOKENS: usize = 3;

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
    /// They may still work, and a stream that was opened with one can repeat it.
    pub earlier_tokens: Vec<String>,
    refresh_token: Option<String>,
    renew_at: Option<Time>,
    client: Client,
    token_endpoint: String,
    revocation_endpoint: Option<String>,
    resource: String,
}

pub enum Refresh {
    Renewed(Box<Grant>),
    /// The grant is over, and perhaps our registration too.
    Ended {
        client_is_gone: bool,
    },
    /// There is no new token, and nothing says for certain that the grant is over.
    Refused,
    /// An outage, or a fault that only the operator can mend.
    Failed(String),
}

impl Grant {
    pub fn is_due(&self, now: Time) -> bool {
        self.refresh_token.is_some() && self.renew_at.is_some_and(|renew_at| renew_at <= now)
    }

    /// Whether its tokens were issued for the server at this URL.
    pub fn is_for(&self, upstream: &str) -> bool {
        Url::parse(upstream).is_ok_and(|upstream| covers(&self.resource, &upstream))
    }

    /// The operator's client has the secret that counts now, unless it is another client.
    fn client_with(&self, given: Option<Client>) -> (Client, bool) {
        let mut client = self.client.clone();
        let Some(given) = given.filter(|given| given.id == client.id) else {
            return (client, false);
        };
        client.secret = given.secret;
        (client, true)
    }

    /// `None` unless the answer has a token that can go in a header.
    fn with_tokens(mut self, answer: &Value, now: Time) -> Option<Self> {
        let token = |name: &str| answer[name].as_str().filter(|token| !token.is_empty()).map(str::to_owned);
        let access_token = token("access_token").filter(|token| token.bytes().all(|byte| byte.is_ascii_graphic()))?;
        let seconds = answer["expires_in"].as_u64().or_else(|| answer["expires_in"].as_str()?.parse().ok());
        let lifetime =
            seconds.filter(|seconds| *seconds > 0).map(|seconds| Duration::from_secs(seconds).min(3650 * DAY));
        let renew_at = lifetime.map(|lifetime| now + (lifetime - MARGIN.min(lifetime / 5)));
        let earlier = std::iter::once(self.access_token).chain(self.earlier_tokens).filter(|token| !token.is_empty());
        self.earlier_tokens = earlier.take(EARLIER_TOKENS).collect();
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
            earlier_tokens: Vec::new(),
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

    /// `given` is the client that the operator has given, if any.
    pub async fn refresh(&self, grant: &Grant, given: Option<Client>, now: Time) -> Refresh {
        let Some(refresh_token) = &grant.refresh_token else {
            let has_expired = grant.renew_at.is_some_and(|renew_at| renew_at <= now);
            return if has_expired { Refresh::Ended { client_is_gone: false } } else { Refresh::Refused };
        };
        let (client, is_given) = grant.client_with(given);
        let form =
            vec![("grant_type", "refresh_token"), ("refresh_token", refresh_token), ("resource", &grant.resource)];
        let asked = self.ask(TOKEN_ENDPOINT, Method::POST, &grant.token_endpoint, |request| client.post(request, form));
        let (status, answer) = match asked.await {
            Ok(answered) => answered,
            Err(cause) => return Refresh::Failed(cause),
        };
        if let Some(renewed) = grant.clone().with_tokens(&answer, now).filter(|_| status.is_success()) {
            return Refresh::Renewed(renewed.into());
        }
        // Besides the 400 and 401 of RFC 6749, some servers refuse with 200 or 403. Their own words could quote the refresh token.
        let is_refusal = matches!(status.as_u16(), 200 | 400 | 401 | 403);
        let failed = || Refresh::Failed(refusal(TOKEN_ENDPOINT, status, &Value::Null));
        match answer["error"].as_str().unwrap_or_default() {
            _ if !is_refusal => failed(),
            "temporarily_unavailable" | "server_error" => failed(),
            "invalid_client" | "unauthorized_client" if is_given => {
                Refresh::Failed("the server's token endpoint refuses the client that the operator gave".into())
            }
            "invalid_client" | "unauthorized_client" => Refresh::Ended { client_is_gone: true },
            "invalid_grant" => Refresh::Ended { client_is_gone: false },
            "" if status.is_success() => failed(),
            _ => Refresh::Refused,
        }
    }

    /// RFC 7009, if the server has it.
    pub async fn revoke(&self, grant: &Grant, given: Option<Client>) -> Result<(), String> {
        const WHAT: &str = "revocation endpoint";
        let Some(endpoint) = &grant.revocation_endpoint else {
            return Ok(());
        };
        let form = vec![("token", grant.refresh_token.as_ref().unwrap_or(&grant.access_token).as_str())];
        let (client, _) = grant.client_with(given);
        let (status, _) = self.ask(WHAT, Method::POST, endpoint, |request| client.post(request, form)).await?;
        if status.is_success() { Ok(()) } else { Err(refusal(WHAT, status, &Value::Null)) }
    }
}
