//! The headers that cross the gateway. Both directions are lists of what may, so no spelling slips through.

use std::net::IpAddr;

use axum::http::header::{ACCEPT, CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE};
use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode};

use crate::app::bearer::Admission;
use crate::app::headers::Written;
use crate::mcp::headers::{LAST_EVENT, PARAM_PREFIX, SESSION};
use crate::mcp::refusal::Refusal;
use crate::mcp::{ACCEPTED, CHARGE_HEADER, JSON, METHOD_HEADER, NAME_HEADER, VERSION_HEADER};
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
const USUAL_IN_REQUEST: usize = 20;
const USUAL_IN_ANSWER: usize = 12;

pub fn callers_headers(handles: &Handles, caller: &Caller, parts: &Parts) -> Result<HeaderMap, Refusal> {
    let mut headers =
        copied(&parts.headers, USUAL_IN_REQUEST, |name| FROM_CALLER.contains(&name) || name.starts_with(PARAM_PREFIX));
    // Servers refuse a client that does not name both types. `framing` gives it the one that it takes.
    headers.insert(ACCEPT, const { HeaderValue::from_static(ACCEPTED) });
    if parts.method == Method::POST {
        headers.insert(CONTENT_TYPE, const { HeaderValue::from_static(JSON) });
    }
    if let Some(presented) = parts.headers.get(&SESSION).filter(|presented| !presented.is_empty()) {
        let own = presented.to_str().ok().and_then(|presented| {
            handles.own_session(caller, presented.strip_suffix(OPENS_URLS).unwrap_or(presented))?.parse().ok()
        });
        // 404 tells a client to begin a new one.
        let unknown = || Refusal::new(StatusCode::NOT_FOUND, "This user has no such session. Initialize a new one.");
        headers.insert(&SESSION, own.ok_or_else(unknown)?);
    }
    let last_event = parts.headers.get(&LAST_EVENT).filter(|id| parts.method == Method::GET && !id.is_empty());
    if let Some(presented) = last_event {
        let session = headers.get(&SESSION).and_then(|id| id.to_str().ok()).unwrap_or_default();
        let presented = str::from_utf8(presented.as_bytes()).ok();
        let own = presented.and_then(|presented| handles.own_event(caller, session, presented)?.parse().ok());
        let unknown = || Refusal::new(StatusCode::BAD_REQUEST, "Last-Event-ID names no event of this session.");
        headers.insert(&LAST_EVENT, own.ok_or_else(unknown)?);
    }
    Ok(headers)
}

pub fn add_identity(headers: &mut HeaderMap, admission: &Admission, address: IpAddr, charge_id: Option<&str>) {
    let mut written = Written::identity(&admission.caller, charge_id);
    let (scheme, host) = admission.config.issuer.split_once("://").unwrap_or_default();
    written.add(const { HeaderName::from_static("x-forwarded-for") }, [address.to_string()]);
    written.add(const { HeaderName::from_static("x-forwarded-host") }, [host]);
    written.add(const { HeaderName::from_static("x-forwarded-proto") }, [scheme]);
    written.put_into(headers);
}

/// The console shares this origin, so nothing may set a cookie, redirect, or run as a page.
pub fn add_ours(headers: &mut HeaderMap, charge_id: Option<&str>) {
    headers.insert(CACHE_CONTROL, const { HeaderValue::from_static("no-store, no-transform") });
    headers.insert(CONTENT_SECURITY_POLICY, const { HeaderValue::from_static("default-src 'none'; sandbox") });
    if let Some(Ok(charge_id)) = charge_id.map(str::parse) {
        headers.insert(CHARGE_HEADER, charge_id);
    }
}

pub fn upstreams_headers(
    handles: &Handles,
    caller: &Caller,
    received: &HeaderMap,
    charge_id: Option<&str>,
    opens_urls: bool,
) -> HeaderMap {
    let mut headers = copied(received, USUAL_IN_ANSWER, |name| FROM_UPSTREAM.contains(&name));
    add_ours(&mut headers, charge_id);
    let session = received.get(&SESSION).and_then(|id| id.to_str().ok()).filter(|id| !id.is_empty());
    let mark = if opens_urls { OPENS_URLS } else { "" };
    if let Some(Ok(bound)) = session.map(|id| (handles.bind_session(caller, id) + mark).parse()) {
        headers.insert(&SESSION, bound);
    }
    headers
}

fn copied(headers: &HeaderMap, room: usize, may_cross: impl Fn(&str) -> bool) -> HeaderMap {
    let mut copy = HeaderMap::with_capacity(room);
    for (name, value) in headers.iter().filter(|(name, _)| may_cross(name.as_str())) {
        copy.append(name, value.clone());
    }
    copy
}
