//! The headers that cross the gateway. Both directions are lists of what may, so no spelling slips through.

use std::net::IpAddr;

use axum::http::header::{ACCEPT, CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE};
use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode};

use crate::app::bearer::Admission;
use crate::app::headers::{add_identity as add_callers_identity, put};
use crate::mcp::headers::PARAM_PREFIX;
use crate::mcp::refusal::Refusal;
use crate::mcp::{
    ACCEPTED, CHARGE_HEADER, JSON, LAST_EVENT_HEADER, METHOD_HEADER, NAME_HEADER, SESSION_HEADER, VERSION_HEADER,
};
use crate::service::caller::Caller;
use crate::service::handles::Handles;

const FROM_CALLER: &[&str] = &[
    "accept-language",
    "baggage",
    "traceparent",
    "tracestate",
    "user-agent",
    METHOD_HEADER,
    NAME_HEADER,
    VERSION_HEADER,
];
const FROM_UPSTREAM: &[&str] = &["allow", "retry-after", VERSION_HEADER];
/// Ends the id of a session whose client can be asked to open a link. Nothing rests on it but the form of a refusal.
pub const OPENS_URLS: &str = ".u";
/// With those that are added later.
const USUAL_HEADERS: usize = 20;

pub fn callers_headers(handles: &Handles, caller: &Caller, parts: &Parts) -> Result<HeaderMap, Refusal> {
    let mut headers = copied(&parts.headers, |name| FROM_CALLER.contains(&name) || name.starts_with(PARAM_PREFIX));
    // Servers refuse a client that does not name both types. `framing` gives it the one that it takes.
    headers.insert(ACCEPT, HeaderValue::from_static(ACCEPTED));
    if parts.method == Method::POST {
        headers.insert(CONTENT_TYPE, HeaderValue::from_static(JSON));
    }
    if let Some(presented) = parts.headers.get(SESSION_HEADER).filter(|presented| !presented.is_empty()) {
        let own = presented.to_str().ok().and_then(|presented| {
            handles.own_session(caller, presented.strip_suffix(OPENS_URLS).unwrap_or(presented))?.parse().ok()
        });
        // 404 tells a client to begin a new one.
        let unknown = || Refusal::new(StatusCode::NOT_FOUND, "This user has no such session. Initialize a new one.");
        headers.insert(SESSION_HEADER, own.ok_or_else(unknown)?);
    }
    let last_event = parts.headers.get(LAST_EVENT_HEADER).filter(|id| parts.method == Method::GET && !id.is_empty());
    if let Some(presented) = last_event {
        let session = headers.get(SESSION_HEADER).and_then(|id| id.to_str().ok()).unwrap_or_default();
        let presented = str::from_utf8(presented.as_bytes()).ok();
        let own = presented.and_then(|presented| handles.own_event(caller, session, presented)?.parse().ok());
        let unknown = || Refusal::new(StatusCode::BAD_REQUEST, "Last-Event-ID names no event of this session.");
        headers.insert(LAST_EVENT_HEADER, own.ok_or_else(unknown)?);
    }
    Ok(headers)
}

pub fn add_identity(headers: &mut HeaderMap, admission: &Admission, address: IpAddr, charge_id: Option<&str>) {
    add_callers_identity(headers, admission.caller.identity(), charge_id);
    let (scheme, host) = admission.config.issuer.split_once("://").unwrap_or_default();
    put(headers, "x-forwarded-for", &address.to_string());
    put(headers, "x-forwarded-host", host);
    put(headers, "x-forwarded-proto", scheme);
}

/// The console shares this origin, so nothing may set a cookie, redirect, or run as a page.
pub fn our_headers(charge_id: Option<&str>) -> HeaderMap {
    let mut headers = HeaderMap::from_iter([
        (CACHE_CONTROL, HeaderValue::from_static("no-store, no-transform")),
        (CONTENT_SECURITY_POLICY, HeaderValue::from_static("default-src 'none'; sandbox")),
    ]);
    if let Some(Ok(charge_id)) = charge_id.map(str::parse) {
        headers.insert(CHARGE_HEADER, charge_id);
    }
    headers
}

pub fn upstreams_headers(
    handles: &Handles,
    caller: &Caller,
    received: &HeaderMap,
    charge_id: Option<&str>,
    opens_urls: bool,
) -> HeaderMap {
    let mut headers = copied(received, |name| FROM_UPSTREAM.contains(&name));
    headers.extend(our_headers(charge_id));
    let session = received.get(SESSION_HEADER).and_then(|id| id.to_str().ok()).filter(|id| !id.is_empty());
    let mark = if opens_urls { OPENS_URLS } else { "" };
    if let Some(Ok(bound)) = session.map(|id| (handles.bind_session(caller, id) + mark).parse()) {
        headers.insert(SESSION_HEADER, bound);
    }
    headers
}

fn copied(headers: &HeaderMap, may_cross: impl Fn(&str) -> bool) -> HeaderMap {
    let mut copy = HeaderMap::with_capacity(USUAL_HEADERS);
    for (name, value) in headers.iter().filter(|(name, _)| may_cross(name.as_str())) {
        copy.append(name, value.clone());
    }
    copy
}
