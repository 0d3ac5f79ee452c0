//! The first steps of every request to an MCP endpoint: admit the caller, then read the message.

use std::net::SocketAddr;
use std::sync::Arc;

use axum::body::{Body, Bytes};
use axum::extract::Request;
use axum::http::header::{CONTENT_ENCODING, CONTENT_TYPE};
use axum::http::request::Parts;
use axum::http::{HeaderMap, Method, StatusCode};
use futures_util::FutureExt;

use super::App;
use super::bearer::{Admission, Bearer, Locate};
use super::tracker::Tracker;
use crate::http::body;
use crate::mcp::message::{Message, request_id};
use crate::mcp::refusal::Refusal;
use crate::mcp::{JSON, headers};
use crate::offload::{SMALL, compute};
use crate::service::calls::UNREADABLE;
use crate::service::model::{Asked, Attempt, Ending, INVALID_REQUEST};

/// The last two are what `fetch` and `curl` call a body when a script names no type.
const JSON_LABELS: [&str; 3] = [JSON, "text/plain", "application/x-www-form-urlencoded"];

pub struct McpRequest {
    pub bearer: Bearer,
    /// From before the body, which can be slow to arrive. Admit again before deciding.
    pub admission: Admission,
    pub parts: Parts,
    /// `None` unless the request is a POST.
    pub message: Option<Arc<Message>>,
    pub tracker: Tracker,
}

impl McpRequest {
    pub async fn of(
        app: &App,
        locate: Locate,
        name: &str,
        peer: SocketAddr,
        request: Request,
    ) -> Result<Self, Refusal> {
        let (parts, body) = request.into_parts();
        let bearer = match Bearer::of(app, locate, name, &parts, peer.ip()).await {
            Ok(bearer) => bearer,
            Err(refusal) => return Err(refusal.about(&request_id(&body_of_refused(body).boxed().await))),
        };
        let admission = match bearer.identify(&app.service).await {
            Ok(admission) => admission,
            Err(refusal) => return Err(record_refusal(app, &bearer, body, refusal).boxed().await),
        };
        if parts.method != Method::POST {
            headers::check(&parts.headers, None)?;
            return Ok(Self { bearer, admission, parts, message: None, tracker: Tracker::default() });
        }
        let (holder, limit) = (&admission.caller.credential().lineage, admission.config.settings.max_request_bytes());
        let note_unreadable = |refusal: &Refusal| {
            if refusal.status().is_client_error() {
                bearer.attempt.ask(Asked::method(UNREADABLE));
                app.service.calls.finish(&admission.caller, Ending::of(INVALID_REQUEST));
            }
        };
        let bytes = app.budget.read::<Refusal>(holder, body, limit).await.inspect_err(note_unreadable)?;
        let (read, parts) = compute(bytes.len(), move || (read(&parts.headers, bytes), parts)).await?;
        let (message, agreement) = read.inspect_err(note_unreadable)?;
        ask(&bearer.attempt, &message);
        let tracker = Tracker::of(app, &admission.caller, &bearer.attempt, &parts.headers, &message);
        agreement.inspect_err(|refusal| tracker.refuse(refusal))?;
        Ok(Self { bearer, admission, parts, message: Some(Arc::new(message)), tracker })
    }
}

/// Makes the attempt a call, if the message is one.
fn ask(attempt: &Attempt, message: &Message) {
    let Some(method) = message.method.as_deref().filter(|_| message.known.is_none_or(|known| known.is_call())) else {
        return;
    };
    attempt.ask(match (message.uris.first(), &message.prompt, &message.subject) {
        (Some(uri), ..) => Asked::uri(method, uri),
        (_, Some(name), _) => Asked::prompt(method, name),
        (.., Some(tool)) if message.is("tools/call") => Asked::action(tool),
        _ if message.known.is_none() => Asked::action(method),
        _ => Asked::method(method),
    });
}

/// Asks again once it is known what the request was for, so that its record can say.
async fn record_refusal(app: &App, bearer: &Bearer, body: Body, refusal: Refusal) -> Refusal {
    let bytes = body_of_refused(body).await;
    let refusal = refusal.about(&request_id(&bytes));
    if !refusal.is_outage() {
        Message::read(bytes).iter().for_each(|message| ask(&bearer.attempt, message));
        drop(bearer.admit(&app.service).await);
    }
    refusal
}

/// A stranger's large body is not kept, but a client that is still sending must get to read the challenge.
async fn body_of_refused(body: Body) -> Bytes {
    body::read(body, SMALL).await.unwrap_or_default()
}

/// The message, and whether the headers agree with it.
fn read(headers: &HeaderMap, bytes: Bytes) -> Result<(Message, Result<(), Refusal>), Refusal> {
    check_encoding(headers)
        .map_err(|fault| Refusal::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, fault).about(&request_id(&bytes)))?;
    let message = Message::read(bytes)?;
    let agreement = headers::check(headers, Some(&message)).map_err(Refusal::from);
    Ok((message, agreement))
}

/// An upstream is told `application/json` and nothing more, so that is what the body has to be.
fn check_encoding(headers: &HeaderMap) -> Result<(), &'static str> {
    let is_taken = JSON_LABELS.iter().any(|label| body::has_media_type(headers, label));
    if headers.get_all(CONTENT_TYPE).iter().count() > usize::from(is_taken) {
        return Err("Send one Content-Type, application/json.");
    }
    let declared = headers.get(CONTENT_TYPE).map(|value| String::from_utf8_lossy(value.as_bytes())).unwrap_or_default();
    let is_other_charset = |parameter: &str| match parameter.to_ascii_lowercase().split_once('=') {
        Some((name, value)) => name.trim() == "charset" && !matches!(value.trim().trim_matches('"'), "utf-8" | "utf8"),
        None => false,
    };
    if declared.split(';').skip(1).any(is_other_charset) {
        return Err("The body's charset must be UTF-8.");
    }
    if headers.get_all(CONTENT_ENCODING).iter().any(|value| !value.as_bytes().eq_ignore_ascii_case(b"identity")) {
        return Err("The body must not be compressed.");
    }
    Ok(())
}
