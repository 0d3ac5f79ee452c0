//! The one conversion from a precise cause to a status and OAuth-shaped JSON.

use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE, PRAGMA, RETRY_AFTER, WWW_AUTHENTICATE};
use axum::http::{HeaderMap, HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use serde_json::json;

use super::body::BodyError;
use crate::error::{Error, OAuthCode};
use crate::policy::dpop::NONCE_HEADER;

/// For an address that nothing serves.
pub const NOT_FOUND: (StatusCode, &str) = (StatusCode::NOT_FOUND, "Not found\n");
const OUTAGE_RETRY_SECONDS: u64 = 5;

pub struct Problem {
    pub status: StatusCode,
    pub error: Error,
}

pub fn status_of(error: &Error) -> StatusCode {
    match error {
        Error::OAuth(OAuthCode::InvalidClient, _) => StatusCode::UNAUTHORIZED,
        Error::OAuth(OAuthCode::TemporarilyUnavailable, _) | Error::Unavailable(_) => StatusCode::SERVICE_UNAVAILABLE,
        Error::OAuth(..) | Error::NoAccess { .. } | Error::Invalid { .. } | Error::NonceRequired(_) => {
            StatusCode::BAD_REQUEST
        }
        Error::NotFound(_) => StatusCode::NOT_FOUND,
        Error::Conflict(_) => StatusCode::CONFLICT,
        Error::Forbidden(_) | Error::SignInTooOld => StatusCode::FORBIDDEN,
        Error::Throttled { .. } => StatusCode::TOO_MANY_REQUESTS,
    }
}

/// The `Retry-After` that goes with an error, in seconds.
pub fn retry_after(error: &Error) -> Option<u64> {
    match error {
        Error::Throttled { retry_after, .. } => Some(*retry_after),
        _ => (status_of(error) == StatusCode::SERVICE_UNAVAILABLE).then_some(OUTAGE_RETRY_SECONDS),
    }
}

/// JSON that no cache may keep.
pub fn private_json(body: impl Serialize) -> Response {
    // Room for a usual answer, and for the headers that are added on its way out.
    let (mut json, mut headers) = (Vec::with_capacity(512), HeaderMap::with_capacity(6));
    if serde_json::to_writer(&mut json, &body).is_err() {
        return StatusCode::INTERNAL_SERVER_ERROR.into_response();
    }
    headers.insert(CONTENT_TYPE, const { HeaderValue::from_static("application/json") });
    headers.insert(CACHE_CONTROL, const { HeaderValue::from_static("no-store") });
    headers.insert(PRAGMA, const { HeaderValue::from_static("no-cache") });
    let mut response = Response::new(json.into());
    *response.headers_mut() = headers;
    response
}

impl<E: Into<Error>> From<E> for Problem {
    fn from(error: E) -> Self {
        let error = error.into();
        Self { status: status_of(&error), error }
    }
}

impl From<BodyError> for Problem {
    fn from(error: BodyError) -> Self {
        Self { status: error.status(), error: OAuthCode::InvalidRequest.because(error.to_string()) }
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let body = json!({ "error": self.error.code(), "error_description": self.error.oauth_description() });
        let mut response = (self.status, private_json(body)).into_response();
        if let Some(seconds) = retry_after(&self.error) {
            response.headers_mut().insert(RETRY_AFTER, seconds.into());
        }
        if let Error::NonceRequired(nonce) = &self.error
            && let Ok(nonce) = nonce.parse()
        {
            response.headers_mut().insert(NONCE_HEADER, nonce);
        }
        if self.status == StatusCode::UNAUTHORIZED {
            response.headers_mut().insert(WWW_AUTHENTICATE, HeaderValue::from_static("Basic realm=\"valetkey\""));
        }
        response
    }
}
