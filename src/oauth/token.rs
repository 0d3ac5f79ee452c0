//! The token endpoint.

use axum::extract::State;
use axum::response::Response;
use serde::Serialize;

use super::request::ClientRequest;
use super::{client_credentials, code, device, exchange, jwt_bearer, refresh};
use crate::app::App;
use crate::error::{OAuthCode, Result};
use crate::http::problem::private_json;
use crate::policy::params::Params;
use crate::service::Service;
use crate::service::cache::View;
use crate::service::clients::Authenticated;
use crate::service::dpop::ClientProof;
use crate::service::grants::{Wanted, require_proof_of};

pub const GRANT_TYPES: [&str; 5] =
    [code::GRANT_TYPE, refresh::GRANT_TYPE, client_credentials::GRANT_TYPE, device::GRANT_TYPE, exchange::GRANT_TYPE];

#[derive(Serialize)]
struct Answer<'a> {
    access_token: &'a str,
    token_type: &'static str,
    expires_in: i64,
    scope: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    id_token: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    refresh_token: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    issued_token_type: Option<&'static str>,
    /// This and the next are from draft-ietf-oauth-refresh-token-expiration.
    #[serde(skip_serializing_if = "Option::is_none")]
    authorization_expires_in: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    refresh_token_timeout: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    resource: Option<&'a str>,
}

/// A request for a token, with its DPoP proof if it has one.
pub struct TokenRequest<'a> {
    pub params: &'a Params,
    request: &'a ClientRequest,
    proof: Option<ClientProof>,
}

impl TokenRequest<'_> {
    pub async fn client(&self, service: &Service, view: &View<'_>) -> Result<Authenticated> {
        self.as_it_registered(self.request.client(service, view).await?)
    }

    pub async fn beginning_client(&self, service: &Service, view: &View<'_>) -> Result<Authenticated> {
        self.as_it_registered(self.request.beginning_client(service, view).await?)
    }

    pub async fn client_if_named(&self, service: &Service, view: &View<'_>) -> Result<Option<Authenticated>> {
        self.request.client_if_named(service, view).await?.map(|client| self.as_it_registered(client)).transpose()
    }

    pub fn wanted<'a>(&'a self, view: &'a View<'_>) -> Result<Wanted<'a>> {
        let resource = view.resources.requested(self.params)?.map(AsRef::as_ref);
        Ok(Wanted { resource, scope: self.params.optional("scope")?, proof: self.proof.as_ref(), as_bearer: false })
    }

    fn as_it_registered(&self, client: Authenticated) -> Result<Authenticated> {
        require_proof_of(&client, self.proof.as_ref()).map(|()| client)
    }
}

pub async fn token(State(app): State<App>, request: ClientRequest) -> Response {
    match issue(&app.service, &request).await {
        Ok(response) => response,
        Err(error) => request.refuse(&app.service, error).await,
    }
}

async fn issue(service: &Service, request: &ClientRequest) -> Result<Response> {
    let grant_type = request.params.required("grant_type")?;
    let view = service.view().await?;
    let request = &TokenRequest { params: &request.params, proof: request.dpop_proof(service, &view)?, request };
    let tokens =
        match grant_type {
            code::GRANT_TYPE => Box::pin(code::grant(service, &view, request)).await,
            refresh::GRANT_TYPE => Box::pin(refresh::grant(service, &view, request)).await,
            client_credentials::GRANT_TYPE => Box::pin(client_credentials::grant(service, &view, request)).await,
            device::GRANT_TYPE => Box::pin(device::grant(service, &view, request)).await,
            exchange::GRANT_TYPE => Box::pin(exchange::grant(service, &view, request)).await,
            jwt_bearer::GRANT_TYPE if service.providers.accepts_id_jags().await? => {
                Box::pin(jwt_bearer::grant(service, &view, request)).await
            }
            _ => Err(OAuthCode::UnsupportedGrantType
                .because(format!("grant_type must be one of {}", GRANT_TYPES.join(", ")))),
        }?;
    Ok(private_json(Answer {
        access_token: tokens.access_token.expose(),
        token_type: if tokens.is_bound { "DPoP" } else { "Bearer" },
        expires_in: tokens.expires_in,
        scope: &tokens.scope,
        refresh_token: tokens.refresh_token.as_ref().map(|token| token.expose()),
        id_token: tokens.id_token.as_ref().map(|token| token.expose()),
        resource: tokens.resource.as_deref(),
        issued_token_type: (grant_type == exchange::GRANT_TYPE).then_some(exchange::ACCESS_TOKEN_TYPE),
        authorization_expires_in: tokens.ends_in,
        refresh_token_timeout: tokens.idle_in,
    }))
}
