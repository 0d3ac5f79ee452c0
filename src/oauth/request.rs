//! A form that a client posted, and what it says about the client.

use std::net::IpAddr;

use axum::body::Body;
use axum::extract::{FromRequest, FromRequestParts, Request};
use axum::http::HeaderMap;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};

use crate::app::App;
use crate::app::address::ClientAddress;
use crate::error::{Error, OAuthCode, Result};
use crate::http::problem::Problem;
use crate::http::{authorization, body};
use crate::policy::dpop;
use crate::policy::params::Params;
use crate::service::Service;
use crate::service::cache::View;
use crate::service::clients::{Authenticated, Presented, Proof, Purpose};
use crate::service::dpop::ClientProof;
use crate::service::grants::is_doctors_probe;

const ASSERTION_TYPE: &str = "urn:ietf:params:oauth:client-assertion-type:jwt-bearer";

pub struct ClientRequest {
    pub params: Params,
    pub address: IpAddr,
    headers: HeaderMap,
    endpoint: String,
}

impl FromRequest<App> for ClientRequest {
    type Rejection = Response;

    async fn from_request(request: Request, app: &App) -> Result<Self, Response> {
        let (mut parts, body) = request.into_parts();
        let ClientAddress(address) =
            ClientAddress::from_request_parts(&mut parts, app).await.map_err(IntoResponse::into_response)?;
        let endpoint = parts.uri.path().trim_start_matches('/').to_owned();
        let request = Self { params: Params::default(), address, headers: parts.headers, endpoint };
        match read_form(&request.headers, body).await {
            Ok(params) => Ok(Self { params, ..request }),
            Err(problem) => Err(request.refuse(&app.service, problem).await),
        }
    }
}

pub async fn read_form(headers: &HeaderMap, body: Body) -> Result<Params, Problem> {
    let bytes = body::read(body, body::MAX_FORM).await?;
    if headers.contains_key(CONTENT_TYPE) && !body::has_media_type(headers, "application/x-www-form-urlencoded") {
        return Err(OAuthCode::InvalidRequest.because("the body must be application/x-www-form-urlencoded").into());
    }
    Ok(Params::parse(&bytes))
}

/// The id and secret from Basic or from the body, whichever was used. Saying the same twice is harmless.
pub fn id_and_secret(headers: &HeaderMap, params: &Params) -> Result<(Option<String>, Option<String>)> {
    let (basic_id, basic_secret) = authorization::basic(headers)?.unzip();
    let either = |in_header: Option<String>, name| match (pasted(in_header.as_deref()), pasted(params.optional(name)?))
    {
        (Some(one), Some(other)) if one != other => Err(OAuthCode::InvalidRequest
            .because(format!("the {name} in the body is not the one in the Authorization header"))),
        (one, other) => Ok(one.or(other).map(str::to_owned)),
    };
    Ok((either(basic_id, "client_id")?, either(basic_secret, "client_secret")?))
}

/// People paste ids and secrets with space around them.
fn pasted(value: Option<&str>) -> Option<&str> {
    value.map(str::trim).filter(|value| !value.is_empty())
}

impl ClientRequest {
    pub async fn client(&self, service: &Service, view: &View<'_>) -> Result<Authenticated> {
        service.clients.authenticate(view, &self.presented()?).await
    }

    /// For a request that begins a flow, which takes more than going on with one.
    pub async fn beginning_client(&self, service: &Service, view: &View<'_>) -> Result<Authenticated> {
        service.clients.authenticate_for(Purpose::Authorization, view, &self.presented()?).await
    }

    /// For requests that need no client. One that is named must still be who it says.
    pub async fn client_if_named(&self, service: &Service, view: &View<'_>) -> Result<Option<Authenticated>> {
        match self.presented()? {
            Presented { client_id: None, proof: Proof::None, .. } => Ok(None),
            presented => service.clients.authenticate(view, &presented).await.map(Some),
        }
    }

    /// Read it before the client is authenticated, which uses up an assertion that the client may send again with
    /// its nonce.
    pub fn dpop_proof(&self, service: &Service, view: &View<'_>) -> Result<Option<ClientProof>> {
        if !self.headers.contains_key(dpop::HEADER) {
            return Ok(None);
        }
        let proof = authorization::dpop_proof(&self.headers);
        let proof = proof.ok_or_else(|| OAuthCode::InvalidDpopProof.because("send one DPoP header, in ASCII"))?;
        service.grants.read_proof(view, proof, &format!("/{}", self.endpoint)).map(Some)
    }

    /// Records why the request is refused, and says the same to the client.
    pub async fn refuse(&self, service: &Service, problem: impl Into<Problem>) -> Response {
        let problem = problem.into();
        let claimed = self.presented().ok().and_then(|presented| presented.claimed_id());
        let claimed = claimed.as_deref().or(self.params.all("client_id").next());
        let is_routine = matches!(problem.error, Error::NonceRequired(_));
        if !is_routine && (claimed.is_some() || !is_doctors_probe(&problem.error)) {
            service.audit.record_refusal(&self.endpoint, claimed, &problem.error, self.address).await;
        }
        problem.into_response()
    }

    fn presented(&self) -> Result<Presented> {
        let (client_id, secret) = id_and_secret(&self.headers, &self.params)?;
        let assertion_type = self.params.optional("client_assertion_type")?;
        let proof = match (secret, self.params.optional("client_assertion")?) {
            (Some(_), Some(_)) => {
                return Err(OAuthCode::InvalidRequest.because("send a secret or an assertion, not both"));
            }
            (None, Some(assertion)) if assertion_type == Some(ASSERTION_TYPE) => Proof::Assertion(assertion.to_owned()),
            (None, Some(_)) => {
                return Err(OAuthCode::InvalidClient.because(format!("client_assertion_type must be {ASSERTION_TYPE}")));
            }
            (Some(secret), None) => Proof::Secret(secret),
            (None, None) => Proof::None,
        };
        Ok(Presented { client_id, proof, address: self.address })
    }
}
