//! The pushed authorization request endpoint (RFC 9126).

use axum::extract::State;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde_json::json;

use super::request::ClientRequest;
use crate::app::App;
use crate::error::Result;
use crate::http::problem::private_json;
use crate::service::Service;
use crate::service::grants::PUSHED_LIFETIME;

pub async fn push(State(app): State<App>, request: ClientRequest) -> Response {
    match keep(&app.service, &request).await {
        Ok(request_uri) => {
            let answer = json!({ "request_uri": request_uri, "expires_in": PUSHED_LIFETIME.as_secs() });
            (StatusCode::CREATED, private_json(answer)).into_response()
        }
        Err(error) => request.refuse(&app.service, error).await,
    }
}

async fn keep(service: &Service, request: &ClientRequest) -> Result<String> {
    let view = service.view().await?;
    let proof = request.dpop_proof(service, &view)?;
    let client = request.beginning_client(service, &view).await?;
    service.grants.push(&view, &client, &request.params, proof.as_ref()).await
}
