//! The management operations as JSON routes and as MCP tools.

mod openapi;
mod route;
mod tools;

use axum::extract::State;
use axum::http::Uri;
use axum::routing::{any, get};
use axum::{Json, Router};
use serde_json::Value;

use crate::app::App;
use crate::app::resource_metadata::{self, Suffix};
use crate::http::open_cors;
use crate::http::problem::Problem;
use crate::service::management::OPERATIONS;
use crate::service::management::calls::EXPORT_PATH;

pub fn routes() -> Router<App> {
    let for_mcp_clients = Router::new()
        .route("/mcp/valetkey", any(tools::serve))
        .route("/mcp/valetkey/", any(tools::serve))
        .route("/.well-known/oauth-protected-resource/mcp/valetkey", get(metadata))
        .route("/.well-known/oauth-protected-resource/mcp/valetkey/", get(metadata))
        .layer(open_cors());
    OPERATIONS
        .iter()
        .fold(for_mcp_clients, |router, operation| router.route(operation.about.path, route::of(&operation.about)))
        .route(EXPORT_PATH, get(route::export_calls))
        .route("/v1/openapi.json", get(openapi::serve))
}

async fn metadata(State(app): State<App>, uri: Uri) -> Result<Json<Value>, Problem> {
    let config = app.service.config().await?;
    Ok(resource_metadata::document(&config, &config.resources.built_in, &Suffix::of(&uri)))
}
