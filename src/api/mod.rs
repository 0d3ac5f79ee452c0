//! The entry point for programs: the check API for resources, and the routes and tools that manage valetkey itself.

mod charges;
mod check;
mod feed;
mod forward_auth;
mod management;

use axum::Router;
use axum::body::Body;
use axum::extract::State;
use axum::routing::{get, post};
use serde::de::DeserializeOwned;

pub use self::check::check;
pub use self::forward_auth::forward_auth;
use crate::app::App;
use crate::error::{OAuthCode, Result};
use crate::http::problem::Problem;
use crate::http::{authorization, body};
use crate::policy::json;
use crate::policy::text::without_bom;
use crate::service::Service;
use crate::service::cache::View;
use crate::service::model::Resource;

pub const CHECK: &str = "/v1/check";
pub const FORWARD_AUTH: &str = "/v1/forward-auth";

/// The server calls [`check()`] and [`forward_auth()`] itself. The first is here too, for the 405 of other methods.
pub fn routes() -> Router<App> {
    Router::new()
        .route(CHECK, post(async |State(app), request| check(&app, request).await))
        .route("/v1/resource", get(check::own_resource))
        .route("/v1/feed", post(feed::changes))
        .route("/v1/feed/uses", post(feed::uses))
        .route("/v1/rounds", post(check::allow_round))
        .route("/v1/charges/{id}/settle", post(charges::settle))
        .route("/v1/charges/{id}/release", post(charges::release))
        .merge(forward_auth::routes())
        .merge(management::routes())
}

/// The resource whose id and secret are in HTTP Basic.
fn calling_resource<'a>(
    service: &Service,
    view: &'a View<'_>,
    headers: &axum::http::HeaderMap,
) -> Result<&'a std::sync::Arc<Resource>> {
    let (id, secret) = authorization::basic(headers)?
        .ok_or_else(|| OAuthCode::InvalidClient.because("send the resource's client_id and secret as HTTP Basic"))?;
    view.resources.authenticate(&id, &secret, service.now())
}

/// The same for a request that gives money back. A secret on hold may still ask, and so learn why it is refused.
fn settling_resource<'a>(
    service: &Service,
    view: &'a View<'_>,
    headers: &axum::http::HeaderMap,
) -> Result<&'a std::sync::Arc<Resource>> {
    let resource = calling_resource(service, view, headers)?;
    if authorization::basic(headers)?.is_some_and(|(_, secret)| resource.is_held_secret(&secret, service.now())) {
        return Err(OAuthCode::TemporarilyUnavailable.because("this secret is on hold after a restore from a backup"));
    }
    Ok(resource)
}

async fn read_json<T: DeserializeOwned>(body: Body, limit: usize) -> Result<T, Problem> {
    parse_json(&body::read(body, limit).await?)
}

fn parse_json<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Problem> {
    let bytes = without_bom(bytes);
    let parsed = json::check(bytes).and_then(|()| {
        // serde would also fill a struct from a list.
        if !bytes.trim_ascii_start().starts_with(b"{") {
            return Err("it must be a JSON object".to_owned());
        }
        // Keeping track of the path is slow, and only an error needs it.
        serde_json::from_slice(bytes)
            .or_else(|_| serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_slice(bytes)))
            .map_err(|error| error.to_string().replace("expected i64", "expected a whole number below 2^53"))
    });
    parsed.map_err(|fault| OAuthCode::InvalidRequest.because(format!("the body is not valid: {fault}")).into())
}
