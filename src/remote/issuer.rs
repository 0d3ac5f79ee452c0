//! Requests to the authorization server.

use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use oauth2::basic::{
    BasicErrorResponse, BasicRevocationErrorResponse, BasicTokenIntrospectionResponse, BasicTokenType,
};
use oauth2::{
    AsyncHttpClient, ClientId, DeviceAuthorizationUrl, EndpointNotSet, EndpointSet, ErrorResponse, HttpRequest,
    HttpResponse, RefreshToken, RequestTokenError, Scope, StandardDeviceAuthorizationResponse, StandardRevocableToken,
    StandardTokenResponse, TokenResponse, TokenUrl,
};
use reqwest::header::CONTENT_TYPE;
use reqwest::{Method, Request, RequestBuilder, StatusCode};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use url::Url;

use super::address::Address;
use super::file::{Access, Grant};
use super::http::{Http, MAX_DOCUMENT, built, complaint, read_body, without_query};
use super::proof::{Attempts, ProofKey, USE_NONCE};
use super::{Error, Kind, Result, text};
use crate::clock::Clock;
use crate::mcp::reply::reason_in;
use crate::policy::time::Time;

const DEVICE_GRANT: &str = "urn:ietf:params:oauth:grant-type:device_code";

type Answer = StandardTokenResponse<Lifetimes, BasicTokenType>;
type Client = oauth2::Client<
    BasicErrorResponse,
    Answer,
    BasicTokenIntrospectionResponse,
    StandardRevocableToken,
    BasicRevocationErrorResponse,
    EndpointNotSet,
    EndpointNotSet,
    EndpointNotSet,
    EndpointNotSet,
    EndpointSet,
>;

#[derive(Debug, Serialize, Deserialize)]
struct Lifetimes {
    authorization_expires_in: Option<u64>,
    refresh_token_timeout: Option<u64>,
}

impl oauth2::ExtraTokenFields for Lifetimes {}

pub struct Tokens {
    pub access: Access,
    pub refresh_token: Option<String>,
    pub scope: Option<String>,
    pub expires_at: Option<Time>,
    pub idle_until: Option<Time>,
}

/// Every token that it asks for is for the one resource at `address`.
pub struct Issuer<'a> {
    pub address: &'a Address,
    pub http: &'a Http,
    /// With this, each request has a DPoP proof.
    pub key: Option<Arc<ProofKey>>,
}

impl Issuer<'_> {
    pub fn proving(self, key: Option<Arc<ProofKey>>) -> Self {
        Self { key, ..self }
    }

    pub async fn register(&self, endpoint: &str) -> Result<String> {
        let metadata = json!({
            "client_name": "valetkey command line",
            "application_type": "native",
            "grant_types": [DEVICE_GRANT, "refresh_token"],
            "response_types": [],
            "token_endpoint_auth_method": "none",
        });
        let answer = self.ask("the registration", self.post(endpoint)?.json(&metadata)).await?;
        let id = answer["client_id"].as_str().map(str::to_owned);
        id.ok_or_else(|| Error::other("the issuer answered the registration with no client_id", ""))
    }

    pub async fn begin_device_grant(
        &self,
        client_id: &str,
        endpoint: &str,
        scope: &str,
    ) -> Result<StandardDeviceAuthorizationResponse> {
        let client = oauth2::basic::BasicClient::new(ClientId::new(client_id.into()))
            .set_device_authorization_url(DeviceAuthorizationUrl::from_url(self.endpoint(endpoint)?));
        let request = client.exchange_device_code().add_scope(Scope::new(scope.into()));
        let codes = request.add_extra_param("resource", &self.address.resource).request_async(self).await;
        codes.map_err(|error| failed("the sign-in", error))
    }

    /// Polls until the person has answered or the code has expired, and through outages.
    pub async fn finish_device_grant(
        &self,
        client_id: &str,
        endpoint: &str,
        codes: &StandardDeviceAuthorizationResponse,
    ) -> Result<Tokens> {
        let client = self.client(client_id, endpoint)?;
        let request = client.exchange_device_access_token(codes).add_extra_param("resource", &self.address.resource);
        let pause = |interval: Duration| tokio::time::sleep(interval.max(Duration::from_secs(1)));
        let answer = request.request_async(self, pause, None).await;
        self.tokens(&answer.map_err(|error| failed("the sign-in", error))?)
    }

    /// `scope` narrows the access token, and not the grant. Likewise `unbound` leaves the refresh token bound.
    pub async fn refresh(
        &self,
        grant: &Grant,
        refresh_token: &str,
        scope: Option<&str>,
        unbound: bool,
    ) -> Result<Tokens> {
        let (client, token) = (self.client(&grant.client_id, &grant.token_endpoint)?, refresh_token.to_owned());
        let token = RefreshToken::new(token);
        let request = client.exchange_refresh_token(&token).add_scopes(scope.map(|scope| Scope::new(scope.into())));
        let request = if unbound { request.add_extra_param("access_token_type", "Bearer") } else { request };
        let answer = request.add_extra_param("resource", &self.address.resource).request_async(self).await;
        self.tokens(&answer.map_err(|error| failed("the refresh", error))?)
    }

    /// RFC 8693, which the `oauth2` crate lacks.
    pub async fn exchange(&self, endpoint: &str, key: &str, scope: Option<&str>) -> Result<Tokens> {
        let mut form = vec![
            ("grant_type", "urn:ietf:params:oauth:grant-type:token-exchange"),
            ("subject_token_type", "urn:ietf:params:oauth:token-type:access_token"),
            ("subject_token", key),
            ("resource", &self.address.resource),
        ];
        form.extend(scope.map(|scope| ("scope", scope)));
        let answer = self.ask("a token for the key", self.post(endpoint)?.form(&form)).await?;
        self.tokens(&serde_json::from_value(answer).map_err(|_| unreadable("the key"))?)
    }

    /// RFC 7009. The `oauth2` crate would refuse an issuer on loopback.
    pub async fn revoke(&self, grant: &Grant) -> Result<()> {
        let endpoint = grant.revocation_endpoint.as_ref();
        let endpoint = endpoint.ok_or_else(|| Error::other("the issuer has no revocation endpoint", ""))?;
        let token = grant.refresh_token.as_ref().unwrap_or(&grant.access.token);
        let form = [("token", token), ("client_id", &grant.client_id)];
        self.ask("the revocation", self.post(endpoint)?.form(&form)).await.map(drop)
    }

    fn client(&self, client_id: &str, token_endpoint: &str) -> Result<Client> {
        let url = TokenUrl::from_url(self.endpoint(token_endpoint)?);
        Ok(oauth2::Client::new(ClientId::new(client_id.into())).set_token_uri(url))
    }

    fn endpoint(&self, url: &str) -> Result<Url> {
        self.address.onward("the issuer's endpoint", url)
    }

    fn post(&self, endpoint: &str) -> Result<RequestBuilder> {
        self.http.short(Method::POST, &self.endpoint(endpoint)?)
    }

    async fn ask(&self, what: &str, request: RequestBuilder) -> Result<Value> {
        let response = self.answer(request).await?;
        let body = serde_json::from_slice(response.body()).unwrap_or_default();
        if response.status().is_success() { Ok(body) } else { Err(refused(what, &body)) }
    }

    async fn answer(&self, request: RequestBuilder) -> Result<HttpResponse> {
        let mut request = built(request.build())?;
        let Some(key) = &self.key else {
            return answer(self.http, request).await;
        };
        let mut attempts = Attempts::new(key, &request, None);
        loop {
            let repeat = request.try_clone();
            let response = answer(self.http, attempts.prove(request)?).await?;
            let body: Value = serde_json::from_slice(response.body()).unwrap_or_default();
            match (attempts.should_repeat(response.headers(), body["error"].as_str()), repeat) {
                (true, Some(repeat)) => request = repeat,
                _ => return Ok(response),
            }
        }
    }

    fn tokens(&self, answer: &Answer) -> Result<Tokens> {
        let is_bound = answer.token_type().as_ref().eq_ignore_ascii_case("DPoP");
        tokens(answer, self.key.clone().filter(|_| is_bound))
    }
}

impl<'c> AsyncHttpClient<'c> for Issuer<'_> {
    type Error = Error;
    type Future = Pin<Box<dyn Future<Output = Result<HttpResponse>> + Send + 'c>>;

    fn call(&'c self, request: HttpRequest) -> Self::Future {
        Box::pin(async move {
            let (parts, body) = request.into_parts();
            let url = Url::parse(&parts.uri.to_string()).map_err(|fault| Error::other(fault.to_string(), ""))?;
            self.answer(self.http.short(parts.method, &url)?.headers(parts.headers).body(body)).await
        })
    }
}

/// An outage is an error whatever its body says, so that it is never taken for a refusal.
async fn answer(http: &Http, request: Request) -> Result<HttpResponse> {
    let response = http.execute(request).await?;
    let (status, place) = (response.status(), without_query(response.url()));
    if status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS {
        let problem = format!("{place} answers {status}{}", complaint(response).await);
        return Err(Error::new(Kind::Outage, problem, "Try again later."));
    }
    let headers = response.headers().clone();
    let mut answer = HttpResponse::new(read_body(response, MAX_DOCUMENT).await?);
    (*answer.status_mut(), *answer.headers_mut()) = (status, headers);
    // The `oauth2` crate would refuse JSON under another type.
    answer.headers_mut().remove(CONTENT_TYPE);
    Ok(answer)
}

/// `key` is the one to which the access token is bound.
fn tokens(answer: &Answer, key: Option<Arc<ProofKey>>) -> Result<Tokens> {
    let (token, now) = (answer.access_token().secret(), Clock::default().now());
    if (*answer.token_type() != BasicTokenType::Bearer && key.is_none()) || !is_token(token) {
        return Err(Error::other("the issuer sent something that is not a bearer token", ""));
    }
    let (lifetime, lifetimes) = (answer.expires_in(), answer.extra_fields());
    let after = |seconds| now + Duration::from_secs(seconds);
    Ok(Tokens {
        // The gateway ends a call when its token ends, so a call begins with half a token's life or more.
        access: Access {
            token: token.clone(),
            renew_at: lifetime.map(|lifetime| now + lifetime / 2),
            expires_at: lifetime.map(|lifetime| now + lifetime),
            is_bound: key.is_some(),
            key,
        },
        refresh_token: answer.refresh_token().map(|token| token.secret().clone()),
        scope: answer
            .scopes()
            .map(|scopes| text::line(&scopes.iter().map(|scope| scope.as_str()).collect::<Vec<_>>().join(" "))),
        expires_at: lifetimes.authorization_expires_in.map(after),
        idle_until: lifetimes.refresh_token_timeout.map(after),
    })
}

/// Whether it can go in a header and onto a terminal.
pub fn is_token(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_graphic())
}

fn failed<T: ErrorResponse>(what: &str, error: RequestTokenError<Error, T>) -> Error {
    match error {
        RequestTokenError::Request(error) => error,
        RequestTokenError::ServerResponse(body) => refused(what, &json!(body)),
        RequestTokenError::Parse(..) | RequestTokenError::Other(_) => unreadable(what),
    }
}

fn refused(what: &str, body: &Value) -> Error {
    let Some(code) = body["error"].as_str() else {
        return unreadable(what);
    };
    let kind = match code {
        "invalid_client" => Kind::UnknownClient,
        "invalid_target" => Kind::UnknownResource,
        "temporarily_unavailable" | "server_error" | USE_NONCE => Kind::Outage,
        _ => Kind::Credential,
    };
    Error::new(kind, format!("the issuer refused {what}: {}", text::line(reason_in(body).unwrap_or(code))), "")
}

/// Such as a proxy's page, which says nothing about the credential.
fn unreadable(what: &str) -> Error {
    Error::new(Kind::Outage, format!("the issuer's answer to {what} is not OAuth"), "Try again later.")
}
