//! What happens around every request: its id, its metrics and its line in the log.

use std::hash::{BuildHasher, RandomState};
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::{Context, Poll};
use std::time::Instant;

use axum::body::Body;
use axum::http::header::X_CONTENT_TYPE_OPTIONS;
use axum::http::{HeaderName, HeaderValue, Method, Request};
use axum::response::Response;
use hyper::body::Incoming;
use ipnet::IpNet;
use tower_service::Service;

use super::metrics::Metrics;
use super::routes::Routes;
use crate::app::tag::{Route, Tag};

const REQUEST_ID: HeaderName = HeaderName::from_static("x-request-id");
const MAX_ID: usize = 64;

/// The way from a connection to the routes.
pub struct Handler {
    routes: Routes,
    trusted_proxies: Arc<[IpNet]>,
    metrics: Option<Arc<Metrics>>,
    requests: AtomicU64,
    /// Keeps nodes' ids apart, and the count of requests to ourselves.
    scrambler: RandomState,
}

impl Handler {
    pub fn new(routes: Routes, trusted_proxies: Arc<[IpNet]>, metrics: Option<Arc<Metrics>>) -> Arc<Self> {
        Arc::new(Self { routes, trusted_proxies, metrics, requests: AtomicU64::new(0), scrambler: RandomState::new() })
    }

    pub fn note_connections(&self, open: usize) {
        if let Some(metrics) = &self.metrics {
            metrics.note_connections(open);
        }
    }

    pub async fn answer(&self, request: Request<Incoming>, peer: SocketAddr) -> Response {
        let tag = Tag::new(self.id_of(&request, peer));
        let (method, began) = (method_name(request.method()), Instant::now());
        let answer = async {
            let mut response = self.routes.answer(request.map(Body::new), peer).await;
            Tag::with(|tag| {
                let status = response.status().as_u16();
                tracing::debug!(method, status, millis = began.elapsed().as_secs_f64() * 1e3, "answered");
                if let Some(metrics) = &self.metrics {
                    metrics.note_request(tag.route(), status, began.elapsed());
                }
                response.headers_mut().insert(REQUEST_ID, tag.id.clone());
            });
            response.headers_mut().insert(X_CONTENT_TYPE_OPTIONS, const { HeaderValue::from_static("nosniff") });
            response
        };
        tag.scope(answer).await
    }

    /// A listed proxy's id, so that its log and ours can be joined, or else a new one.
    fn id_of(&self, request: &Request<Incoming>, peer: SocketAddr) -> HeaderValue {
        let is_plain = |id: &&HeaderValue| {
            (1..=MAX_ID).contains(&id.len()) && id.as_bytes().iter().all(|c| c.is_ascii_alphanumeric() || *c == b'-')
        };
        if self.trusted_proxies.iter().any(|proxy| proxy.contains(&peer.ip().to_canonical()))
            && let Some(id) = request.headers().get(REQUEST_ID).filter(is_plain)
        {
            return id.clone();
        }
        let number = self.scrambler.hash_one(self.requests.fetch_add(1, Ordering::Relaxed));
        let mut digits = [0; 16];
        let _ = hex::encode_to_slice(number.to_be_bytes(), &mut digits);
        HeaderValue::from_bytes(&digits).unwrap_or(HeaderValue::from_static("0"))
    }
}

/// A client can send any word as its method.
fn method_name(method: &Method) -> &'static str {
    let usual = ["POST", "GET", "HEAD", "PUT", "PATCH", "DELETE", "OPTIONS"];
    usual.into_iter().find(|name| *name == method.as_str()).unwrap_or("(other)")
}

/// Tells the request's tag which route matched. Only a layer inside the router can know.
#[derive(Clone)]
pub struct NoteRoute<S>(pub S);

impl<B, S: Service<Request<B>>> Service<Request<B>> for NoteRoute<S> {
    type Response = S::Response;
    type Error = S::Error;
    type Future = S::Future;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.0.poll_ready(context)
    }

    fn call(&mut self, request: Request<B>) -> S::Future {
        Tag::note_route(request.extensions().get().cloned().map_or(Route::None, Route::Matched));
        self.0.call(request)
    }
}
