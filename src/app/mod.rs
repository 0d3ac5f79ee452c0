//! What the entry points share: their state, and the first steps of a request.

pub mod address;
pub mod bearer;
pub mod headers;
pub mod mcp_request;
pub mod resource_metadata;
mod spans;
pub mod tag;
pub mod tracker;

use std::sync::Arc;

use ipnet::IpNet;
use tokio::sync::watch;

use crate::http::budget::Budget;
use crate::service::Service;
use crate::telemetry::Tracer;

/// The state of every entry point.
#[derive(Clone)]
pub struct App {
    pub service: Arc<Service>,
    pub trusted_proxies: Arc<[IpNet]>,
    /// Turns true when the server begins to shut down, so that open streams can end.
    pub stopping: watch::Receiver<bool>,
    pub budget: Budget,
    /// `None` unless traces are sent somewhere.
    pub tracer: Option<Tracer>,
}

impl App {
    pub fn new(service: Arc<Service>, trusted_proxies: Arc<[IpNet]>, stopping: watch::Receiver<bool>) -> Self {
        Self { service, trusted_proxies, stopping, budget: Budget::default(), tracer: None }
    }
}
