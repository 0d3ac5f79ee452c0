//! How servers say that they no longer know a session.

use http::StatusCode;

use super::object::Object;

/// How the SDKs and the servers made from their examples begin to say so, in lower case.
const PHRASES: [&str; 10] = [
    "invalid or expired session",
    "invalid or missing session",
    "invalid session",
    "no valid session",
    "server not initialized",
    "session expired",
    "session has been terminated",
    "session not found",
    "session terminated",
    "unknown session",
];

/// Whether this answer to a request in a session turns it away, untouched, because the session has ended.
///
/// The protocol has 404 for that, and many servers use 400. An answer that names the request may come from a tool
/// that ran, so its status alone is not enough.
pub fn has_ended(status: StatusCode, body: &[u8]) -> bool {
    let answer = Object::parse(body).unwrap_or_default();
    let said = answer.get::<Object>("error").and_then(|error| error.get("message")).or_else(|| answer.get("error"));
    let said = said.unwrap_or_else(|| String::from_utf8_lossy(body).into_owned()).to_ascii_lowercase();
    let reason = said.trim().trim_start_matches("bad request: ").trim_start_matches("not found: ");
    let says_so = PHRASES.iter().any(|phrase| reason.starts_with(phrase));
    match status {
        _ if answer.has("result") => false,
        StatusCode::NOT_FOUND => says_so || answer.raw("id").is_none(),
        StatusCode::BAD_REQUEST => says_so,
        _ => false,
    }
}
