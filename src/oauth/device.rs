//! The device grant (RFC 8628).

use axum::extract::State;
use axum::response::Response;
use serde_json::json;

use super::request::ClientRequest;
use super::token::TokenRequest;
use crate::app::App;
use crate::error::Result;
use crate::http::problem::private_json;
use crate::service::Service;
use crate::service::cache::View;
use crate::service::grants::{DEVICE_CODE_LIFETIME, POLL_INTERVAL, Tokens};

pub const GRANT_TYPE: &str = "urn:ietf:params:oauth:grant-type:device_code";

pub async fn begin(State(app): State<App>, request: ClientRequest) -> Response {
    match issue_codes(&app.service, &request).await {
        Ok(response) => response,
        Err(error) => request.refuse(&app.service, error).await,
    }
}

async fn issue_codes(service: &Service, request: &ClientRequest) -> Result<Response> {
    let view = service.view().await?;
    let client = request.beginning_client(service, &view).await?;
    let codes = service.grants.begin_device_grant(&view, &client, &request.params).await?;
    let page = view.url("/device");
    Ok(private_json(json!({
        "device_code": codes.device_code.expose(),
        "user_code": codes.user_code,
        "verification_uri": page,
        "verification_uri_complete": format!("{page}?user_code={}", codes.user_code),
        "expires_in": DEVICE_CODE_LIFETIME.as_secs(),
        "interval": POLL_INTERVAL,
    })))
}

pub async fn grant(service: &Service, view: &View<'_>, request: &TokenRequest<'_>) -> Result<Tokens> {
    let client = request.client(service, view).await?;
    let device_code = request.params.required("device_code")?;
    service.grants.redeem_device_code(view, &client, device_code, request.wanted(view)?).await
}
