//! The parts of HTTP that know nothing of the service.

pub mod authorization;
pub mod body;
pub mod budget;
pub mod challenge;
pub mod problem;

use std::time::Duration;

use axum::http::header::{RETRY_AFTER, WWW_AUTHENTICATE};
use axum::http::{HeaderName, Method};
use tower_http::cors::{AllowHeaders, Any, CorsLayer};

use crate::policy::dpop::NONCE_HEADER;

/// For routes that read no cookie, and so can be called from any page.
pub fn open_cors() -> CorsLayer {
    CorsLayer::new()
        .allow_origin(Any)
        .allow_methods([Method::GET, Method::POST, Method::PUT, Method::DELETE])
        // A wildcard would not cover Authorization, and no list could cover Mcp-Param-*.
        .allow_headers(AllowHeaders::mirror_request())
        .expose_headers([
            WWW_AUTHENTICATE,
            RETRY_AFTER,
            HeaderName::from_static("mcp-session-id"),
            HeaderName::from_static(NONCE_HEADER),
        ])
        .max_age(Duration::from_secs(60 * 60))
}
