//! Finds the entry point of a request.

use std::net::SocketAddr;
use std::sync::Arc;

use axum::Router;
use axum::extract::{ConnectInfo, Request, State};
use axum::http::Method;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tower_service::Service;

use super::request::NoteRoute;
use crate::app::App;
use crate::app::tag::{Route, Tag};
use crate::gateway::{self, Gateway};
use crate::http::open_cors;
use crate::http::problem::{NOT_FOUND, Problem};
use crate::{api, console, oauth, scim};

pub struct Routes {
    router: Router,
    /// Every call of an assistant takes one of their few paths. They go round the router, whose layers and extractors
    /// would cost a check more than its decision.
    direct: Option<(App, Arc<Gateway>)>,
}

impl Routes {
    pub fn of_service(app: App, gateway: Arc<Gateway>) -> Self {
        // Clients probe for metadata in many places, some from a page. A miss must be a plain 404.
        let unknown_metadata = Router::new().route("/.well-known/{*rest}", get(NOT_FOUND)).layer(open_cors());
        let router = Router::new()
            .route("/healthz", get(async || "ok\n"))
            .route("/readyz", get(ready))
            .merge(oauth::routes())
            .merge(api::routes())
            .merge(scim::routes())
            .merge(gateway::routes())
            .merge(console::routes())
            .merge(unknown_metadata)
            .fallback(console::fallback())
            .layer(tower_layer::layer_fn(NoteRoute))
            .with_state(app.clone());
        Self { router, direct: Some((app, gateway)) }
    }

    pub fn only(router: Router) -> Self {
        Self { router, direct: None }
    }

    pub fn answer(&self, mut request: Request, peer: SocketAddr) -> BoxFuture<'_, Response> {
        if let Some((app, gateway)) = &self.direct {
            let (method, path) = (request.method(), request.uri().path());
            if path == api::CHECK && method == Method::POST {
                Tag::note_route(Route::Direct(api::CHECK));
                return api::check(app, request).map(IntoResponse::into_response).boxed();
            }
            if path == api::FORWARD_AUTH {
                Tag::note_route(Route::Direct(api::FORWARD_AUTH));
                return api::forward_auth(app, request).boxed();
            }
            if let Some((route, name)) = gateway::endpoint_at(path).filter(|_| method != Method::OPTIONS) {
                Tag::note_route(Route::Direct(route));
                return gateway.serve(name, peer, request).boxed();
            }
        }
        request.extensions_mut().insert(ConnectInfo(peer));
        self.router.clone().call(request).map(IntoResponse::into_response).boxed()
    }
}

async fn ready(State(app): State<App>) -> Result<&'static str, Problem> {
    app.service.view().await?;
    Ok("ok\n")
}
