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
mod open_requests;
mod pinned;
mod pump;
mod relay;
mod review;
mod rounds;
mod slots;
mod watch;

use std::sync::Arc;

use axum::Router;
use axum::routing::{get, options};
use foldhash::HashMap;
use parking_lot::Mutex;
use percent_encoding::percent_decode_str;
use tokio::sync::Semaphore;

use crate::app::App;
use crate::http::open_cors;
use crate::mcp::cancellations::Cancellations;
use crate::service::Service;
use crate::service::model::{BUILT_IN, Resource};

/// Requests that may wait for one upstream on one node, so that a stalled one cannot use up the sockets.
const MAX_WAITING: usize = 1024;
const ENDPOINT: &str = "/mcp/{name}";
const ENDPOINT_WITH_SLASH: &str = "/mcp/{name}/";

pub struct Gateway {
    app: App,
    open_requests: open_requests::OpenRequests,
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
        let (open_requests, overdrafts, resources) = Default::default();
        Arc::new(Self { app, open_requests, overdrafts, resources })
    }

    fn service(&self) -> &Service {
        &self.app.service
    }

    fn state_of(&self, resource: &Resource) -> Arc<ResourceState> {
        let mut resources = self.resources.lock();
        resources
            .get(&resource.id)
            .cloned()
            .unwrap_or_else(|| resources.entry(resource.id.clone()).or_default().clone())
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

/// The route and the resource's name, if the path is one for [`Gateway::serve`].
pub fn endpoint_at(path: &str) -> Option<(&'static str, String)> {
    let rest = path.strip_prefix("/mcp/")?;
    let (route, name) = rest.strip_suffix('/').map_or((ENDPOINT, rest), |name| (ENDPOINT_WITH_SLASH, name));
    let is_ours = !name.is_empty() && !name.contains('/') && name != BUILT_IN;
    is_ours.then(|| (route, percent_decode_str(name).decode_utf8_lossy().into_owned()))
}

/// The metadata, and the endpoints' preflight requests, which the layer answers.
pub fn routes() -> Router<App> {
    Router::new()
        .route(ENDPOINT, options(()))
        .route(ENDPOINT_WITH_SLASH, options(()))
        .route("/.well-known/oauth-protected-resource", get(metadata::of_only_resource))
        .route("/.well-known/oauth-protected-resource/mcp/{name}", get(metadata::of_named_resource))
        .route("/.well-known/oauth-protected-resource/mcp/{name}/", get(metadata::of_named_resource))
        .layer(open_cors())
}
