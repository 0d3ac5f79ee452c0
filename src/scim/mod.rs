//! The entry point for a provider's SCIM 2.0 client (RFC 7643 and RFC 7644), as Microsoft Entra and Okta speak it.

mod discovery;
mod filter;
mod groups;
mod patch;
mod query;
mod reply;
mod schema;
mod users;

use std::sync::Arc;

use axum::Router;
use axum::extract::{FromRequest, FromRequestParts, Path, Request};
use axum::http::StatusCode;
use axum::routing::{get, post};
use serde_json::Value;

use self::query::{Page, Query};
use self::reply::{Fault, Reply};
use crate::app::App;
use crate::app::address::ClientAddress;
use crate::http::{authorization, body};
use crate::policy::json;
use crate::policy::text::without_bom;
use crate::service::Service;
use crate::service::provisioning::{ScimClient, scim_url};

/// Enough for a group of 30,000 in one request.
const MAX_BODY: usize = 4 * 1024 * 1024;

pub fn routes() -> Router<App> {
    let routes = Router::new()
        .route("/ServiceProviderConfig", get(discovery::configuration))
        .route("/ResourceTypes", get(discovery::resource_types))
        .route("/ResourceTypes/{id}", get(discovery::resource_types))
        .route("/Schemas", get(discovery::schemas))
        .route("/Schemas/{id}", get(discovery::schemas))
        .route("/Users", get(users::list).post(users::create))
        .route("/Users/.search", post(users::list))
        .route("/Users/{id}", get(users::read).put(users::replace).patch(users::modify).delete(users::delete))
        .route("/Groups", get(groups::list).post(groups::create))
        .route("/Groups/.search", post(groups::list))
        .route("/Groups/{id}", get(groups::read).put(groups::replace).patch(groups::modify).delete(groups::delete))
        .route("/.search", post(search))
        .method_not_allowed_fallback(async || {
            Fault::of(StatusCode::METHOD_NOT_ALLOWED, "this method is not offered here")
        })
        .fallback(async || Fault::of(StatusCode::NOT_FOUND, "there is no such SCIM endpoint"));
    Router::new().nest("/scim/v2", routes)
}

/// A request that came with a provider's secret. Its body is read only after that.
struct Call {
    service: Arc<Service>,
    client: ScimClient,
    /// Of the SCIM endpoints.
    base: String,
    /// Empty unless the path has one.
    id: String,
    query: Query,
    body: Value,
}

impl FromRequest<App> for Call {
    type Rejection = Fault;

    async fn from_request(request: Request, app: &App) -> Result<Self, Fault> {
        let (service, (mut parts, body)) = (Arc::clone(&app.service), request.into_parts());
        let address = ClientAddress::from_request_parts(&mut parts, app).await;
        let ClientAddress(address) = address.map_err(|status| Fault::of(status, "your address is unknown"))?;
        let client = service.provisioning.authenticate(authorization::key_or_token(&parts.headers)?, address).await?;
        let id = Option::<Path<String>>::from_request_parts(&mut parts, app).await;
        let id = id.map_err(|_| Fault::of(StatusCode::NOT_FOUND, "that is no id"))?.map(|id| id.0).unwrap_or_default();
        let has_body = ["POST", "PUT", "PATCH"].contains(&parts.method.as_str());
        let body = if has_body { read_object(&body::read(body, MAX_BODY).await?)? } else { Value::Null };
        let query = match parts.uri.path().ends_with("/.search") {
            true => Query::of_search(&body)?,
            false => Query::of_url(parts.uri.query().unwrap_or_default())?,
        };
        Ok(Self { base: scim_url(&*service.config().await?), service, client, id, query, body })
    }
}

fn read_object(bytes: &[u8]) -> Result<Value, Fault> {
    let bytes = without_bom(bytes);
    let parsed = json::check(bytes).and_then(|()| serde_json::from_slice(bytes).map_err(|error| error.to_string()));
    parsed
        .map(Value::Object)
        .map_err(|fault| Fault::bad("invalidSyntax", format!("the body is no JSON object: {fault}")))
}

/// Users, and then groups.
async fn search(call: Call) -> Reply {
    let Query { offset, count, .. } = call.query;
    let mut users = users::page(&call, offset, count).await?;
    let groups = groups::page(&call, offset.saturating_sub(users.total), count - users.resources.len()).await?;
    users.resources.extend(groups.resources);
    Ok(reply::list(Page { resources: users.resources, total: users.total + groups.total }, offset))
}
