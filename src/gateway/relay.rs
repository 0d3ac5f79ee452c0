//! Decides what an upstream's answer is, and what the caller gets for it.

use std::sync::Arc;

use axum::body::{Body, HttpBody};
use axum::http::header::CONTENT_TYPE;
use axum::http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use futures_util::FutureExt;
use serde_json::Value;

use super::buffer::Buffer;
use super::ids::{EventIdBinder, RequestIdRestorer};
use super::masking;
use super::pump::Pump;
use super::review::Review;
use super::watch::{Lifetime, Watch};
use crate::error::Error;
use crate::http::body::has_media_type;
use crate::mcp::answer::Scanner;
use crate::mcp::headers::SESSION;
use crate::mcp::object::Object;
use crate::mcp::refusal::Refusal;
use crate::mcp::{EVENT_STREAM, JSON, session};
use crate::net;
use crate::policy::text::without_bom;
use crate::service::model::{Cause, Ending, FAILED, OK};
use crate::service::usage::UpstreamFault;
use crate::upstream::masking::Secrets;
use crate::upstream::{Answer, Failure};

/// An answer that declares no more than this is not worth a task of its own.
const SHORT_ANSWER: usize = 16 * 1024;
/// Enough of an answer to tell its format.
const FIRST_BYTES: usize = 8;
const JSON_HEADERS: [(HeaderName, HeaderValue); 1] = [(CONTENT_TYPE, HeaderValue::from_static(JSON))];
pub const EVENT_HEADERS: [(HeaderName, HeaderValue); 2] = [
    (CONTENT_TYPE, HeaderValue::from_static(EVENT_STREAM)),
    (HeaderName::from_static("x-accel-buffering"), HeaderValue::from_static("no")),
];

pub struct Relay {
    pub watch: Arc<Watch>,
    pub review: Option<Arc<Review>>,
    /// Of the request, or null.
    pub id: Value,
    /// What the upstream got in its place.
    pub own_id: Option<String>,
    /// The upstream's id of the session that the request is in.
    pub session: Option<String>,
    pub expected: Expected,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Expected {
    /// For a notification, or an answer to the upstream's own request.
    Receipt,
    /// Events, if there are any, that the upstream files apart from every other session's.
    Resumable,
    /// The same, in the session that this answer begins.
    NewSession,
    /// Events that it may file with other users', so that resuming would replay theirs.
    Unresumable,
}

/// Why the caller gets no answer from the upstream, or no more of it.
pub enum Stop {
    Failed(Failure),
    SessionEnded,
    Refused(Refusal),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Format {
    Json,
    Events,
}

impl Relay {
    pub async fn answer(self, mut answer: Answer, secrets: &Secrets) -> Result<Response, Stop> {
        let (status, mut format) = (answer.status(), Format::declared(answer.headers()));
        if !status.is_success() && format != Some(Format::Events) {
            let body = net::read_up_to(answer.body_mut(), SHORT_ANSWER).await?;
            return self.error(answer, body, secrets).boxed().await;
        }
        let mut start = Vec::new();
        if format.is_none() && !self.id.is_null() {
            start = net::read_up_to(answer.body_mut(), FIRST_BYTES).await?;
            format = Some(Format::beginning_with(&start).ok_or_else(|| Failure::not_mcp(status))?);
        }
        let (watch, has_no_answer) = (Arc::clone(&self.watch), self.id.is_null());
        let response = match format {
            // Clients wait for this very status, where servers also send 200 or 204.
            _ if self.expected == Expected::Receipt && status.is_success() => StatusCode::ACCEPTED.into_response(),
            None => status.into_response(),
            Some(Format::Json) => (status, JSON_HEADERS, self.json(answer, start, secrets).await?).into_response(),
            Some(Format::Events) => {
                let binder = self.binder(answer.headers());
                (status, EVENT_HEADERS, Pump::start(self, answer, Some(binder), start.into(), secrets)).into_response()
            }
        };
        if has_no_answer {
            watch.tracker.end(if status.is_success() { Ending::of(OK) } else { UpstreamFault::BadAnswer.into() });
        }
        if status.is_success() {
            watch.service().usage.note_upstream_answer(&watch.caller.resource);
        }
        Ok(response)
    }

    /// The status passes, because clients act on it: 405 means no stream, and 400 an older revision.
    async fn error(self, answer: Answer, body: Vec<u8>, secrets: &Secrets) -> Result<Response, Stop> {
        let (status, watch, id) = (answer.status(), Arc::clone(&self.watch), self.id.clone());
        if self.session.as_ref().is_some_and(|session| session::has_ended(status, &body, session.as_bytes())) {
            return Err(Stop::SessionEnded);
        }
        let body = masking::error_without(secrets, body);
        let json = without_bom(&body);
        let said = Object::parse(json).filter(|said| said.has("result") || said.get::<Object>("error").is_some());
        let is_long_json = body.len() > SHORT_ANSWER && Format::beginning_with(&body) == Some(Format::Json);
        let response = if is_long_json {
            (status, JSON_HEADERS, self.json(answer, body, secrets).await?).into_response()
        } else if said.is_some() {
            (status, JSON_HEADERS, self.whole(body).await?).into_response()
        } else {
            let message = format!("The server behind the gateway {}.", Failure::not_mcp(status));
            let refusal = Refusal::new(status, message).about(&self.id);
            serde_json::from_slice::<Value>(json).into_iter().fold(refusal, Refusal::with_data).into_response()
        };
        // A wrong path, a tunnel with nothing behind it, or a proxy that has turned a call away.
        let is_turned_away = watch.lifetime == Lifetime::Call || matches!(status.as_u16(), 404 | 405);
        if status.is_server_error() || (is_turned_away && !is_long_json && said.is_none() && !id.is_null()) {
            watch.note_failure(&Failure::Unreadable(format!("answered with status {}", status.as_u16())));
        }
        if !is_long_json {
            watch.tracker.end(UpstreamFault::BadAnswer.into());
        }
        Ok(response)
    }

    /// `start` has been read already.
    async fn json(mut self, mut answer: Answer, mut start: Vec<u8>, secrets: &Secrets) -> Result<Body, Stop> {
        let is_short = answer.body().size_hint().exact().is_some_and(|length| length <= SHORT_ANSWER as u64);
        let limit = self.review.as_ref().map(|review| review.limit()).or(is_short.then_some(SHORT_ANSWER));
        let mut buffer = Buffer::of(&self.watch, &self.watch.gateway.overdrafts.review);
        if let Some(limit) = limit {
            while start.len() <= limit {
                let Some(chunk) = net::next_chunk(answer.body_mut()).await? else {
                    return Ok(buffer.hand_over(self.whole(start).await?).into());
                };
                start.extend_from_slice(&chunk);
                buffer.fit(start.len()).await;
            }
            if self.review.take().is_some_and(|review| review.is_needed()) {
                return Err(Failure::TooLarge.into());
            }
        }
        Ok(Pump::start(self, answer, None, buffer.hand_over(start), secrets))
    }

    /// An answer that has been read to its end.
    async fn whole(&self, mut json: Vec<u8>) -> Result<Vec<u8>, Stop> {
        json.drain(..json.len() - without_bom(&json).len());
        let is_followed = !self.watch.tracker.is_empty() && !self.id.is_null();
        let said = is_followed.then(|| Scanner::default().push(&json));
        if let Some(review) = &self.review {
            json = review.edit(json).boxed().await?;
        } else if let Some(mut restorer) = self.restorer() {
            json = [restorer.push(&json), restorer.finish()].concat();
        }
        match said {
            Some(Some(said)) => self.watch.tracker.answer(said),
            Some(None) => self.watch.tracker.end(UpstreamFault::BadAnswer.into()),
            None => {}
        }
        // A client waits until its time is up for an error that does not name its request.
        let may_lack_id =
            !self.id.is_null() && json.len() <= SHORT_ANSWER && memchr::memmem::find(&json, b"\"error\"").is_some();
        let error = may_lack_id.then(|| Object::parse(&json)).flatten();
        if let Some(mut error) = error.filter(|error| error.has("error") && error.raw("id").is_none()) {
            error.set("id", &self.id);
            json = error.to_json().into();
        }
        Ok(json)
    }

    pub fn restorer(&self) -> Option<RequestIdRestorer> {
        self.own_id.as_ref().map(|ours| RequestIdRestorer::new(ours, &self.id))
    }

    fn binder(&self, received: &HeaderMap) -> EventIdBinder {
        let session = match self.expected {
            Expected::Resumable => Some(self.session.clone().unwrap_or_default()),
            Expected::NewSession => {
                Some(received.get(&SESSION).and_then(|id| id.to_str().ok()).unwrap_or_default().to_owned())
            }
            Expected::Receipt | Expected::Unresumable => None,
        };
        let (service, caller) = (Arc::clone(&self.watch.gateway.app.service), self.watch.caller.clone());
        EventIdBinder::new(Box::new(move |id| Some(service.handles.bind_event(&caller, session.as_ref()?, id))))
    }
}

impl Format {
    fn declared(headers: &HeaderMap) -> Option<Self> {
        let is = |media_type| has_media_type(headers, media_type);
        is(EVENT_STREAM).then_some(Self::Events).or(is(JSON).then_some(Self::Json))
    }

    /// For a server that labels its answer wrongly, or not at all. The caller gets our label, so no page can run.
    fn beginning_with(start: &[u8]) -> Option<Self> {
        let start = without_bom(start).trim_ascii_start();
        let is_event =
            ["data:", "event:", "id:", "retry:", ":"].iter().any(|field| start.starts_with(field.as_bytes()));
        is_event.then_some(Self::Events).or(start.starts_with(b"{").then_some(Self::Json))
    }
}

impl Stop {
    /// Counts a failure as one.
    pub fn into_refusal(self, watch: &Watch, secrets: &Secrets) -> Refusal {
        match self {
            Self::Failed(failure) => {
                let failure = failure.without(secrets);
                watch.note_failure(&failure);
                failure.into()
            }
            // Whichever status the upstream chose, it is 404 that makes a client begin a new one.
            Self::SessionEnded => {
                watch.tracker.end(Ending::because(FAILED, Cause::SessionEnded));
                Refusal::new(StatusCode::NOT_FOUND, "This session has ended. Nothing was done. Initialize a new one.")
            }
            Self::Refused(refusal) => {
                watch.tracker.cut_off(&refusal);
                refusal
            }
        }
    }
}

impl From<Failure> for Stop {
    fn from(failure: Failure) -> Self {
        Self::Failed(failure)
    }
}

impl From<Refusal> for Stop {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Refused(error.into())
    }
}
