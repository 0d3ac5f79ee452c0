//! Gives an answer the form, JSON or events, that its caller can take.

use std::pin::Pin;
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::http::header::{ACCEPT, CONTENT_TYPE};
use axum::http::{HeaderMap, HeaderValue};
use axum::response::{IntoResponse, Response};
use futures_util::future::BoxFuture;
use futures_util::{FutureExt, StreamExt, TryStreamExt, stream};
use tokio::time::{Instant, timeout, timeout_at};

use super::buffer::Buffer;
use super::forward;
use super::pump::{KEEP_ALIVE, KEEP_ALIVE_PAUSE};
use super::relay::EVENT_HEADERS;
use crate::app::tag::Tag;
use crate::http::body::has_media_type;
use crate::mcp::events::{Event, Reader};
use crate::mcp::object::Object;
use crate::mcp::refusal::Refusal;
use crate::mcp::{EVENT_STREAM, JSON};
use crate::offload::compute;
use crate::upstream::{Failure, MAX_PARSED};

/// Load balancers and proxies give up on an answer that has not begun after a minute.
const LONGEST_SILENCE: Duration = Duration::from_secs(45);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Accepts {
    Events,
    /// It names no type, so it gets the upstream's.
    Anything,
    JsonOnly,
}

impl Accepts {
    pub fn of(headers: &HeaderMap) -> Self {
        let names = |wanted: &str| {
            let mut parts = headers.get_all(ACCEPT).iter().flat_map(|line| line.as_bytes().windows(wanted.len()));
            parts.any(|part| part.eq_ignore_ascii_case(wanted.as_bytes()))
        };
        match (names(EVENT_STREAM), names(JSON)) {
            (true, _) => Self::Events,
            (false, true) => Self::JsonOnly,
            (false, false) => Self::Anything,
        }
    }
}

/// If the answer is long in coming, begins an event stream, and keeps it alive until then.
pub async fn keep_alive(
    answer: BoxFuture<'static, Result<Response, Refusal>>,
    asked_at: Instant,
    upstream_timeout: Duration,
    charge_id: Option<String>,
) -> Response {
    let mut answer = answer.map(IntoResponse::into_response);
    if let Ok(response) = timeout_at(asked_at + LONGEST_SILENCE.min(upstream_timeout), &mut answer).await {
        return response;
    }
    let comment = || Body::from(KEEP_ALIVE);
    let later = stream::unfold(Some(Box::pin(Tag::passed_to(answer))), move |answer: Option<Pin<Box<_>>>| async move {
        let mut answer = answer?;
        Some(match timeout(KEEP_ALIVE_PAUSE, &mut answer).await {
            Ok(response) => (as_events(response), None),
            Err(_) => (comment(), Some(answer)),
        })
    });
    let bodies = stream::iter([comment()]).chain(later);
    let mut headers = HeaderMap::new();
    forward::add_ours(&mut headers, charge_id.as_deref());
    (headers, EVENT_HEADERS, Body::from_stream(bodies.flat_map(Body::into_data_stream))).into_response()
}

fn as_events(response: Response) -> Body {
    if has_media_type(response.headers(), EVENT_STREAM) {
        return response.into_body();
    }
    // In JSON a line can end only where a space may stand.
    let on_one_line =
        |chunk: Bytes| chunk.iter().map(|&byte| if b"\r\n".contains(&byte) { b' ' } else { byte }).collect();
    let text = |text: &'static str| stream::iter([Ok(Bytes::from(text))]);
    let data = response.into_body().into_data_stream().map_ok(on_one_line);
    Body::from_stream(text("event: message\ndata: ").chain(data).chain(text("\n\n")))
}

/// Of an event stream, only the result or the error.
pub async fn as_json(response: Response, mut buffer: Buffer) -> Result<Response, Refusal> {
    if !has_media_type(response.headers(), EVENT_STREAM) {
        return Ok(response);
    }
    let (mut parts, body) = response.into_parts();
    let (mut chunks, mut reader) = (body.into_data_stream(), Reader::default());
    while let Some(Ok(chunk)) = chunks.next().await {
        let events = reader.split(&chunk);
        let has_ended_one = !events.is_empty();
        for event in events {
            let is_answer = |data: &String| Object::parse(data.as_bytes()).is_some_and(|said| !said.has("method"));
            if let Some(answer) = compute(event.len(), move || Event::parse(&event).data.filter(is_answer)).await? {
                parts.headers.insert(CONTENT_TYPE, HeaderValue::from_static(JSON));
                return Ok(Response::from_parts(parts, buffer.hand_over(answer.into()).into()));
            }
        }
        if reader.pending.len() > MAX_PARSED {
            return Err(Failure::TooLarge.into());
        }
        if has_ended_one {
            buffer.clear();
        }
        buffer.fit(reader.pending.len()).await;
    }
    Err(Failure::Broken { cause: "its stream ended with no answer".into() }.into())
}
