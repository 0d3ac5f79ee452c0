//! The entry point for MCP clients: a reverse proxy that enforces the decision.
//!
//! `exchange` is the way of one request, and the other files are its steps.

mod buffer;
mod calls;
mod connecting;
mod delivery;
mod exchange;
mod forward;
mod framing;
mod ids;
mod importer;
mod masking;
mod metadata;
mod methods;
mod pinned;
mod pump;
mod relay;
mod review;
mod rounds;
mod slots;
mod watch;

use std::collections::HashMap;
use std::sync::Arc;

use axum::routing::{any, get};
use axum::{Extension, Router};
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use crate::app::App;
use crate::http::open_cors;
use crate::mcp::cancellations::Cancellations;
use crate::service::Service;
use crate::service::model::Resource;

/// Requests that may wait for one upstream on one node, so that a stalled one cannot use up the sockets.
const MAX_WAITING: usize = 1024;

pub struct Gateway {
    app: App,

    overdrafts: buffer::Overdrafts,
    resources: Mutex<HashMap<String, Arc<ResourceState>>>,
}

/// What this node keeps for one resource.
struct ResourceState {
    waiting: Arc<Semaphore>,
    cancellations: Cancellations,
    slots: slots::ConcurrencySlots,
    imports: importer::Schedule,
}

impl Gateway {
    pub fn new(app: App) -> Arc<Self> {
        Arc::new(Self { app, overdrafts: buffer::Overdrafts::default(), resources: Mutex::default() })
    }

    fn service(&self) -> &Service {
        &self.app.service
    }

    fn state_of(&self, resource: &Resource) -> Arc<ResourceState> {
        Arc::clone(self.resources.lock().entry(resource.id.clone()).or_default())
    }
}

impl Default for ResourceState {
    fn default() -> Self {
        Self {
            waiting: Arc::new(Semaphore::new(MAX_WAITING)),
            cancellations: Cancellations::default(),
            slots: slots::ConcurrencySlots::default(),
            imports: importer::Schedule::default(),
        }
    }
}

pub fn routes(gateway: Arc<Gateway>) -> Router<App> {
    Router::new()
        .route("/mcp/{name}", any(exchange::serve))
        .route("/mcp/{name}/", any(exchange::serve))
        .route("/.well-known/oauth-protected-resource", get(metadata::of_only_resource))
        .route("/.well-known/oauth-protected-resource/mcp/{name}", get(metadata::of_named_resource))
        .route("/.well-known/oauth-protected-resource/mcp/{name}/", get(metadata::of_named_resource))
        .layer(Extension(gateway))
        .layer(open_cors())
}
