//! Sends an allowed request, and undoes its charge if it certainly did not run.

use std::pin::{Pin, pin};
use std::sync::Arc;

use axum::body::Bytes;
use axum::http::{HeaderMap, Method};
use axum::response::Response;
use futures_util::FutureExt;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::{Instant, timeout_at};

use super::relay::{Relay, Stop};
use super::review::Purpose;
use super::watch::Watch;
use super::{forward, masking};
use crate::mcp::refusal::Refusal;
use crate::mcp::transport::{Outgoing, Request, SendState, Transport};
use crate::service::authorize::Allowed;
use crate::service::spending::Reservation;
use crate::upstream::masking::Secrets;
use crate::upstream::{Failure, Upstream};

pub struct Delivery {
    pub upstream: Upstream,
    pub secrets: Secrets,
    pub method: Method,
    pub headers: HeaderMap,
    pub body: Option<Bytes>,
    pub charge_id: Option<String>,
    pub dispatch: Dispatch,
    /// Among the requests that wait for this upstream.
    pub waiting_slot: OwnedSemaphorePermit,
    /// What the caller gets if the upstream ends the user's connection.
    pub if_disconnected: Option<Response>,
    /// Whether a session that this begins is marked as one whose client opens links.
    pub opens_urls: bool,
}

/// Ties what a call has used up to whether its message has left.
pub struct Dispatch {
    state: SendState,
    reservation: Reservation,
}

impl Delivery {
    pub async fn run(self, relay: Relay) -> Result<Response, Refusal> {
        let Self {
            upstream,
            mut secrets,
            method,
            headers,
            body,
            charge_id,
            dispatch,
            waiting_slot: _waiting_slot,
            if_disconnected,
            opens_urls,
        } = self;
        let (watch, id) = (Arc::clone(&relay.watch), relay.id.clone());
        let is_list = relay.review.as_ref().is_some_and(|review| review.purpose == Purpose::List);
        let body = body.map(|bytes| Outgoing::new(bytes, dispatch.state.clone()));
        let deadline = watch.patience().map(|patience| Instant::now() + patience);
        let answer = async {
            let answer = guarded(&watch, deadline, pin!(upstream.send(Request { method, headers, body }))).await?;
            secrets.keep_tokens();
            let mut headers = forward::upstreams_headers(
                &watch.service().handles,
                &watch.caller,
                answer.headers(),
                charge_id.as_deref(),
                opens_urls,
            );
            // A new guard checks a slow answer's caller at once, and so learns of a token from another node.
            let response = guarded(&watch, deadline, pin!(relay.answer(answer, &secrets))).await?;
            let (mut parts, body) = masking::without(&secrets, response).into_parts();
            headers.extend(parts.headers);
            parts.headers = headers;
            Ok(Response::from_parts(parts, body))
        };
        let stop: Stop = match answer.await {
            Ok(response) => return Ok(response),
            Err(stop) => stop,
        };
        if let (Stop::Failed(Failure::Disconnected), Some(answer)) = (&stop, if_disconnected) {
            dispatch.reservation.undo().boxed().await;
            watch.note_disconnection();
            return Ok(answer);
        }
        let was_turned_away = match &stop {
            Stop::SessionEnded => true,
            Stop::Failed(failure) => failure.precedes_work(),
            Stop::Refused(_) => false,
        };
        let has_not_run = dispatch.state.withdraw() || was_turned_away;
        if has_not_run {
            // Before the answer, so that a client that repeats the call at once finds its approval.
            dispatch.reservation.undo().boxed().await;
        }
        let refusal = stop.into_refusal(&watch, &secrets);
        // Asking for a list again does no harm.
        Err(if has_not_run || is_list { refusal.about(&id) } else { refusal.after_sending(&id) })
    }
}

impl Dispatch {
    /// A delivery needs one, so no caller's message is passed on without a decision.
    pub fn of(allowed: Allowed) -> Self {
        Self { state: SendState::default(), reservation: allowed.payment.reservation }
    }
}

/// This is all that runs when a caller hangs up. A reservation that is dropped without being kept undoes itself.
impl Drop for Dispatch {
    fn drop(&mut self) {
        if !self.state.withdraw() {
            self.reservation.keep();
        }
    }
}

async fn guarded<T>(
    watch: &Watch,
    deadline: Option<Instant>,
    work: Pin<&mut impl Future<Output = Result<T, impl Into<Stop>>>>,
) -> Result<T, Stop> {
    let in_time = async {
        match deadline {
            Some(deadline) => timeout_at(deadline, work).await.map_err(|_| Failure::Slow)?.map_err(Into::into),
            None => work.await.map_err(Into::into),
        }
    };
    watch.guard(pin!(in_time)).await?
}
