//! The entry point for OAuth clients: the protocol endpoints that speak JSON.

mod client_credentials;
mod code;
mod device;
mod exchange;
mod introspect;
mod jwt_bearer;
mod logout;
mod metadata;
mod pushed;
mod refresh;
mod register;
mod request;
mod revoke;
mod token;
mod userinfo;

use axum::Router;
use axum::extract::State;
use axum::http::{Method, StatusCode, Uri};
use axum::routing::{get, post};

use crate::app::App;
use crate::app::address::ClientAddress;
use crate::error::OAuthCode;
use crate::http::open_cors;
use crate::http::problem::Problem;
use crate::service::grants::USERINFO;

pub fn routes() -> Router<App> {
    Router::new()
        .route("/.well-known/oauth-authorization-server", get(metadata::authorization_server))
        .route("/.well-known/openid-configuration", get(metadata::openid_provider))
        .route("/jwks.json", get(metadata::jwks))
        .route("/register", post(register::register).fallback(post_only))
        .route("/par", post(pushed::push).fallback(post_only))
        .route(USERINFO, get(userinfo::userinfo).post(userinfo::userinfo))
        .route("/token", post(token::token).fallback(post_only))
        .route("/device_authorization", post(device::begin).fallback(post_only))
        .route("/revoke", post(revoke::revoke).fallback(post_only))
        .merge(register::routes())
        .layer(open_cors())
        // Only servers call this, with a secret that has no place in a page.
        .route("/introspect", post(introspect::introspect).fallback(post_only))
        .route("/backchannel-logout/{name}", post(logout::log_out))
}

/// Recorded like any refusal, since a proxy's redirect turns a client's POST into a GET.
async fn post_only(State(app): State<App>, ClientAddress(address): ClientAddress, method: Method, uri: Uri) -> Problem {
    let error = OAuthCode::InvalidRequest.because(format!("this endpoint takes POST, not {method}"));
    app.service.audit.record_refusal(uri.path().trim_start_matches('/'), None, &error, address).await;
    Problem { status: StatusCode::METHOD_NOT_ALLOWED, error }
}
