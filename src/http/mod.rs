//! The parts of HTTP that know nothing of the service.

pub mod authorization;
pub mod body;
pub mod budget;
pub mod challenge;
pub mod problem;

use std::time::Duration;

use axum::http::header::{ACCESS_CONTROL_ALLOW_ORIGIN, ACCESS_CONTROL_EXPOSE_HEADERS};
use axum::http::{HeaderMap, HeaderName, HeaderValue, Method};
use tower_http::cors::{AllowHeaders, Any, CorsLayer};

const EXPOSED: &str = "www-authenticate,retry-after,mcp-session-id,dpop-nonce";

/// For routes that read no cookie, and so can be called from any page.
pub fn open_cors() -> CorsLayer {
    CorsLayer::new()
        .allow_origin(Any)
        .allow_methods([Method::GET, Method::POST, Method::PUT, Method::DELETE])
        // A wildcard would not cover Authorization, and no list could cover Mcp-Param-*.
        .allow_headers(AllowHeaders::mirror_request())
        .expose_headers(Vec::from_iter(EXPOSED.split(',').map(HeaderName::from_static)))
        .max_age(Duration::from_secs(60 * 60))
}

/// Lets any page read an answer, as [`open_cors`] does.
pub fn open_to_pages(headers: &mut HeaderMap) {
    headers.insert(ACCESS_CONTROL_ALLOW_ORIGIN, const { HeaderValue::from_static("*") });
    headers.insert(ACCESS_CONTROL_EXPOSE_HEADERS, const { HeaderValue::from_static(EXPOSED) });
}
