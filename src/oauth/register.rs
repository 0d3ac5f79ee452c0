//! Dynamic client registration (RFC 7591), and a registered client's own record (RFC 7592).

use std::net::IpAddr;

use axum::Router;
use axum::body::Body;
use axum::extract::{Path, State};
use axum::http::header::WWW_AUTHENTICATE;
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use serde_json::{Value, json};

use crate::app::App;
use crate::app::address::ClientAddress;
use crate::error::{Error, OAuthCode};
use crate::http::problem::{Problem, private_json};
use crate::http::{authorization, body};
use crate::policy::client_metadata::{Fields, GrantType};
use crate::service::Service;
use crate::service::clients::Registered;
use crate::service::model::Client;

pub fn routes() -> Router<App> {
    Router::new().route("/register/{client_id}", get(manage).put(manage).delete(manage))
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

async fn add_client(service: &Service, fields: &Fields, address: IpAddr) -> Result<Response, Problem> {
    let endpoint = service.config().await?.url("/register");
    let Registered { client, secret, token } = service.clients.register(fields, address).await?;
    let mut answer = information(&client, &endpoint, token.expose());
    if let Some(secret) = secret {
        answer["client_secret"] = secret.expose().into();
        answer["client_secret_expires_at"] = 0.into();
    }
    Ok((StatusCode::CREATED, private_json(answer)).into_response())
}

async fn manage(
    State(App { service, .. }): State<App>,
    ClientAddress(address): ClientAddress,
    Path(id): Path<String>,
    method: Method,
    headers: HeaderMap,
    body: Body,
) -> Response {
    let managed = async {
        let token = authorization::credentials(&headers, "Bearer")?.unwrap_or_default();
        let endpoint = service.config().await?.url("/register");
        let registrant = service.clients.registrant(&id, token, address).await?;
        let client = match method {
            Method::DELETE => {
                service.clients.delete_registration(&registrant).await?;
                return Ok(StatusCode::NO_CONTENT.into_response());
            }
            Method::PUT => &service.clients.replace_registration(&registrant, &read_fields(body).await?).await?,
            _ => registrant.client(),
        };
        Ok::<_, Problem>(private_json(information(client, &endpoint, token)))
    };
    let problem = match managed.await {
        Ok(response) => return response,
        Err(problem) => problem,
    };
    service.audit.record_refusal("register", Some(&id), &problem.error, address).await;
    match problem.error {
        Error::OAuth(OAuthCode::InvalidClient, _) => unauthorized(&problem.error, &headers),
        _ => problem.into_response(),
    }
}

/// RFC 6750 §3.1: the challenge names no error to a request that had no token.
fn unauthorized(error: &Error, headers: &HeaderMap) -> Response {
    let had_token = matches!(authorization::credentials(headers, "Bearer"), Ok(Some(_)));
    let challenge = if had_token { "Bearer error=\"invalid_token\"" } else { "Bearer realm=\"valetkey\"" };
    let body = private_json(json!({ "error": "invalid_token", "error_description": error.oauth_description() }));
    (StatusCode::UNAUTHORIZED, [(WWW_AUTHENTICATE, HeaderValue::from_static(challenge))], body).into_response()
}

/// It omits what is unset, since clients refuse `null` and `""`. Of the client's secret only a fingerprint is kept.
fn information(client: &Client, endpoint: &str, token: &str) -> Value {
    let metadata = &client.metadata;
    let response_types: &[&str] = if metadata.grant_types.contains(&GrantType::Code) { &["code"] } else { &[] };
    let method = if metadata.posts_secret { json!("client_secret_post") } else { json!(metadata.auth_methods.first()) };
    let mut answer = json!({
        "client_id": client.id,
        "client_id_issued_at": client.created_at.seconds(),
        "client_name": client.name,
        "redirect_uris": metadata.redirect_uris,
        "grant_types": metadata.grant_types,
        "response_types": response_types,
        "token_endpoint_auth_method": method,
        "jwks": metadata.jwks,
        "jwks_uri": metadata.jwks_uri,
        "post_logout_redirect_uris": Some(&metadata.post_logout_redirect_uris).filter(|uris| !uris.is_empty()),
        "id_token_signed_response_alg": metadata.id_token_signed_response_alg.unwrap_or_default(),
        "dpop_bound_access_tokens": metadata.dpop_bound_access_tokens,
        "require_pushed_authorization_requests": metadata.require_pushed_authorization_requests,
        "registration_client_uri": format!("{endpoint}/{}", client.id),
        "registration_access_token": token,
    });
    answer.as_object_mut().into_iter().for_each(|members| members.retain(|_, value| !value.is_null()));
    answer
}
