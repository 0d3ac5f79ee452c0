//! Which resources are behind the gateway, and their metadata.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Path, State};
use axum::http::Uri;
use serde_json::Value;

use crate::app::App;
use crate::app::resource_metadata::{Suffix, document};
use crate::error::{Error, Result};
use crate::http::problem::Problem;
use crate::policy::text;
use crate::service::model::{Config, Resource};

pub async fn of_named_resource(
    State(app): State<App>,
    Path(name): Path<String>,
    uri: Uri,
) -> Result<Json<Value>, Problem> {
    let config = app.service.config().await?;
    Ok(document(&config, behind_gateway(&config, &name)?, &Suffix::of(&uri)))
}

pub async fn of_only_resource(State(app): State<App>) -> Result<Json<Value>, Problem> {
    let config = app.service.config().await?;
    let mut resources = config.resources.iter().filter(|resource| resource.upstream.is_some());
    match (resources.next(), resources.next()) {
        (Some(only), None) => Ok(document(&config, only, &Suffix::default())),
        _ => Err(Error::NotFound("ask for /.well-known/oauth-protected-resource/mcp/NAME".into()).into()),
    }
}

pub fn behind_gateway<'a>(config: &'a Config, name: &str) -> Result<&'a Arc<Resource>> {
    let resource = config.resources.by_name(name).filter(|resource| resource.upstream.is_some());
    resource.ok_or_else(|| {
        Error::NotFound(format!("no server named {:?} is behind this gateway", text::excerpt(name, 64)).into())
    })
}
