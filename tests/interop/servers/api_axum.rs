//! The notes API of the shared cases, behind the Rust guard.

use std::sync::atomic::{AtomicUsize, Ordering};

use axum::body::{Body, to_bytes};
use axum::extract::{Request, State};
use axum::http::{StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodFilter, get, on};
use axum::{Json, Router};
use serde_json::{Value, json};
use tokio::net::TcpListener;
use valetkey::guard::{Call, Caller, Guard};

const MAX_BODY: usize = 4 * 1024 * 1024;
static HANDLED: AtomicUsize = AtomicUsize::new(0);

async fn handle(handler: &str, guard: Guard, request: Request) -> Result<Json<Value>, Response> {
    let (parts, body) = request.into_parts();
    let caller = parts.extensions.get::<Caller>().ok_or_else(|| StatusCode::INTERNAL_SERVER_ERROR.into_response())?;
    let bytes = to_bytes(body, MAX_BODY).await.map_err(|_| StatusCode::PAYLOAD_TOO_LARGE.into_response())?;
    let is_json = parts.headers.get("content-type").is_some_and(|it| it.to_str().is_ok_and(|it| it.contains("json")));
    let text = str::from_utf8(&bytes).ok().filter(|text| is_json || text.is_empty());
    let body: Value = text.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default();

    let mut call = Call::request(&parts, text);
    if handler == "render" {
        call = call.cost("Scenes", body["scenes"].as_i64().unwrap_or(0).saturating_mul(10));
    }
    let allowed = caller.check(&call).await.map_err(|refusal| refusal.to_response::<Body>())?;
    if handler.is_empty() {
        return Err(StatusCode::NOT_FOUND.into_response());
    }
    HANDLED.fetch_add(1, Ordering::Relaxed);
    let charge = match (allowed.charge, body["settle"].as_i64()) {
        (Some(charge), Some(amount)) => guard.settle(&charge.id, amount).await.map(Some),
        (Some(charge), None) if body["release"] == true => guard.release(&charge.id).await.map(Some),
        (charge, _) => Ok(charge),
    };
    let seen: Vec<_> =
        ["authorization", "dpop", "x-api-key"].into_iter().filter(|it| parts.headers.contains_key(*it)).collect();
    Ok(Json(json!({
        "handler": handler,
        "subject": caller.identity().subject,
        "action": allowed.action,
        "charge": charge.map_err(|error| (StatusCode::BAD_GATEWAY, error.to_string()).into_response())?,
        "body": body,
        "credential_headers": seen,
    })))
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let guard = Guard::from_env()?;
    let handler = |name: &'static str| move |State(guard), request| handle(name, guard, request);
    let routes = [
        (MethodFilter::GET, "/notes", "list_notes"),
        (MethodFilter::POST, "/notes", "add_note"),
        (MethodFilter::GET, "/notes/{id}", "get_note"),
        (MethodFilter::DELETE, "/notes/{id}", "delete_note"),
        (MethodFilter::POST, "/renders", "render"),
        (MethodFilter::DELETE, "/account", "delete_account"),
    ];
    let app = routes
        .into_iter()
        .fold(Router::new(), |app, (method, path, name)| app.route(path, on(method, handler(name))))
        .fallback(handler(""))
        .method_not_allowed_fallback(handler(""))
        .layer(guard.clone())
        .route("/health", get(async || Json(json!({ "handled": HANDLED.load(Ordering::Relaxed) }))))
        .with_state(guard);
    let uri: Uri = std::env::var("VALETKEY_RESOURCE_URI")?.parse()?;
    Ok(axum::serve(TcpListener::bind(("127.0.0.1", uri.port_u16().unwrap_or(8000))).await?, app).await?)
}
