//! Prometheus metrics. Every label's value comes from our own code, so no request can add a series.

use std::hash::{Hash, Hasher};
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use axum::routing::get;
use prometheus_client::encoding::{EncodeLabelSet, EncodeLabelValue, LabelValueEncoder, text};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::metrics::info::Info;
use prometheus_client::registry::Registry;

use crate::app::tag::Route;
use crate::service::Service;

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
const SECONDS: [f64; 11] = [0.000_1, 0.000_5, 0.001, 0.005, 0.025, 0.1, 0.25, 0.5, 1.0, 5.0, 30.0];

pub struct Metrics {
    service: Arc<Service>,
    registry: Registry,
    requests: Family<Answered, Counter>,
    durations: Family<[(&'static str, Route); 1], Histogram>,
    connections: Gauge,
    ready: Gauge,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, EncodeLabelSet)]
struct Answered {
    route: Route,
    status: u16,
}

impl Metrics {
    pub fn new(service: Arc<Service>) -> Arc<Self> {
        let mut metrics = Self {
            service,
            registry: Registry::with_prefix("valetkey"),
            requests: Family::default(),
            durations: Family::new_with_constructor(|| Histogram::new(SECONDS)),
            connections: Gauge::default(),
            ready: Gauge::default(),
        };
        let Self { service, registry, requests, durations, connections, ready } = &mut metrics;
        registry.register("build", "The running release", Info::new([("version", env!("CARGO_PKG_VERSION"))]));
        registry.register("ready", "Whether the database can be read", ready.clone());
        registry.register("http_connections", "Open connections", connections.clone());
        registry.register("http_requests", "Answered requests", requests.clone());
        registry.register("http_request_duration_seconds", "Time until an answer begins", durations.clone());
        service.usage.register_metrics(registry);
        service.calls.register_metrics(registry);
        service.upkeep.register_metrics(registry);
        Arc::new(metrics)
    }

    pub fn routes(self: Arc<Self>) -> Router {
        Router::new().route("/metrics", get(scrape)).with_state(self)
    }

    pub fn note_request(&self, route: Route, status: u16, took: Duration) {
        self.requests.get_or_create(&Answered { route: route.clone(), status }).inc();
        self.durations.get_or_create(&[("route", route)]).observe(took.as_secs_f64());
    }

    pub fn note_connections(&self, open: usize) {
        self.connections.set(open.try_into().unwrap_or(i64::MAX));
    }
}

async fn scrape(State(metrics): State<Arc<Metrics>>) -> Result<impl IntoResponse, StatusCode> {
    metrics.ready.set(metrics.service.view().await.is_ok().into());
    let mut body = String::new();
    text::encode(&mut body, &metrics.registry).map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?;
    Ok(([(CONTENT_TYPE, OPEN_METRICS)], body))
}

impl PartialEq for Route {
    fn eq(&self, other: &Self) -> bool {
        self.as_str() == other.as_str()
    }
}

impl Eq for Route {}

impl Hash for Route {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.as_str().hash(state);
    }
}

impl EncodeLabelValue for Route {
    fn encode(&self, encoder: &mut LabelValueEncoder) -> std::fmt::Result {
        EncodeLabelValue::encode(&self.as_str(), encoder)
    }
}
