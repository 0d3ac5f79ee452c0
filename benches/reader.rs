//! A server with one `read` action that does no work, for measuring the guard and for putting it under faults.
//!
//! The variable `GUARD` is `none`, `asking` or `following`.

use axum::response::Response;
use axum::routing::post;
use axum::{Extension, Router, http::Uri};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use valetkey::guard::{Call, Caller, Guard};

async fn list_media(Extension(caller): Extension<Caller>, arguments: String) -> Result<&'static str, Response> {
    caller.check(&Call::new("list_media").arguments(arguments)).await.map_err(|refusal| refusal.to_response())?;
    Ok("done")
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let guard = match std::env::var("GUARD")?.as_str() {
        "none" => None,
        "asking" => Some(Guard::from_env()?),
        "following" => Some(Guard::from_env()?.follow()?),
        _ => return Err("GUARD is none, asking or following".into()),
    };
    let app = match guard.clone() {
        Some(guard) => Router::new().route("/media", post(list_media)).layer(guard),
        None => Router::new().route("/media", post(async |_arguments: String| "done")),
    };
    let uri: Uri = std::env::var("VALETKEY_RESOURCE_URI")?.parse()?;
    let mut terminate = signal(SignalKind::terminate())?;
    let listener = TcpListener::bind(("127.0.0.1", uri.port_u16().unwrap_or(8000))).await?;
    axum::serve(listener, app)
        .with_graceful_shutdown(async move { terminate.recv().await.unwrap_or_default() })
        .await?;
    if let Some(guard) = guard {
        guard.flush().await?;
    }
    Ok(())
}
