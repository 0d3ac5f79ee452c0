//! Dynamic client registration (RFC 7591).

use std::net::IpAddr;

use axum::Router;
use axum::body::Body;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde_json::json;

use crate::app::App;
use crate::app::address::ClientAddress;
use crate::http::body;
use crate::http::problem::{Problem, private_json};
use crate::policy::client_metadata::{Fields, GrantType};
use crate::service::Service;

pub fn routes() -> Router<App> {
    Router::new()
}

pub async fn register(State(app): State<App>, ClientAddress(address): ClientAddress, body: Body) -> Response {
    let (problem, name) = match read_fields(body).await {
        Err(problem) => (problem, None),
        Ok(fields) => match add_client(&app.service, &fields, address).await {
            Ok(response) => return response,
            Err(problem) => (problem, fields.client_name()),
        },
    };
    app.service.audit.record_refused_registration(name.as_deref(), &problem.error, address).await;
    problem.into_response()
}

async fn read_fields(body: Body) -> Result<Fields, Problem> {
    Ok(Fields::parse(&body::read(body, body::MAX_FORM).await?)?)
}

/// The answer omits what is unset, since clients refuse `null` and `""`.
async fn add_client(service: &Service, fields: &Fields, address: IpAddr) -> Result<Response, Problem> {
    let (client, secret) = service.clients.register(fields, address).await?;
    let metadata = &client.metadata;
    let response_types: &[&str] = if metadata.grant_types.contains(&GrantType::Code) { &["code"] } else { &[] };
    let mut answer = json!({
        "client_id": client.id,
        "client_id_issued_at": client.created_at.seconds(),
        "client_name": client.name,
        "redirect_uris": metadata.redirect_uris,
        "grant_types": metadata.grant_types,
        "response_types": response_types,
        "token_endpoint_auth_method": fields.auth_method()?,
    });
    if let Some(secret) = secret {
        answer["client_secret"] = secret.expose().into();
        answer["client_secret_expires_at"] = 0.into();
    }
    if let Some(jwks) = &metadata.jwks {
        answer["jwks"] = jwks.clone();
    }
    if let Some(uri) = &metadata.jwks_uri {
        answer["jwks_uri"] = uri.as_str().into();
    }
    Ok((StatusCode::CREATED, private_json(answer)).into_response())
}
