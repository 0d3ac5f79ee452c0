//! What the doors share.

pub mod address;
pub mod authorization;
pub mod body;
pub mod budget;
pub mod problem;

use std::sync::Arc;
use std::time::Duration;

use axum::http::header::{RETRY_AFTER, WWW_AUTHENTICATE};
use axum::http::{HeaderName, Method};
use ipnet::IpNet;
use tokio::sync::watch;
use tower_http::cors::{AllowHeaders, Any, CorsLayer};

use crate::service::Service;

/// The state of every door.
#[derive(Clone)]
pub struct App {
    pub service: Arc<Service>,
    pub trusted_proxies: Arc<[IpNet]>,
    /// Turns true when the server begins to shut down, so that open streams can end.
    pub stopping: watch::Receiver<bool>,
    pub budget: budget::Budget,
}

impl App {
    pub fn new(service: Arc<Service>, trusted_proxies: Arc<[IpNet]>, stopping: watch::Receiver<bool>) -> Self {
        Self { service, trusted_proxies, stopping, budget: budget::Budget::default() }
    }
}

/// For routes that read no cookie, and so can be called from any page.
pub fn open_cors() -> CorsLayer {
    CorsLayer::new()
        .allow_origin(Any)
        .allow_methods([Method::GET, Method::POST, Method::DELETE])
        // A wildcard would not cover Authorization, and no list could cover Mcp-Param-*.
        .allow_headers(AllowHeaders::mirror_request())
        .expose_headers([WWW_AUTHENTICATE, RETRY_AFTER, HeaderName::from_static("mcp-session-id")])
        .max_age(Duration::from_secs(60 * 60))
}
