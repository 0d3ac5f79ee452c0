//! Sends an allowed request, and undoes its charge if it certainly did not run.

use std::io;
use std::sync::{Arc, OnceLock};

use axum::body::Bytes;
use axum::http::header::CONTENT_LENGTH;
use axum::http::{HeaderMap, Method};
use axum::response::{IntoResponse, Response};
use tokio::sync::OwnedSemaphorePermit;

use super::forward;
use super::refusal::Refusal;
use super::relay::{Relay, Stop};
use super::review::Purpose;
use crate::mcp::upstream::{Failure, Upstream};
use crate::service::spending::Reservation;

pub struct Delivery {
    pub upstream: Upstream,
    pub method: Method,
    pub headers: HeaderMap,
    pub body: Option<Bytes>,
    pub charge_id: Option<String>,
    pub dispatch: Dispatch,
    /// Among the requests that wait for this upstream.
    pub place: OwnedSemaphorePermit,
}

/// Whether a body has left. The connection and whoever gives up may ask at once, and the first decides.
pub struct Dispatch {
    has_left: Arc<OnceLock<bool>>,
    reservation: Option<Reservation>,
}

impl Delivery {
    pub async fn run(self, relay: Relay) -> Result<Response, Refusal> {
        let Self { upstream, method, mut headers, body, charge_id, dispatch, place: _place } = self;
        let (watch, id) = (Arc::clone(&relay.watch), relay.id.clone());
        let is_list = relay.review.as_ref().is_some_and(|review| review.purpose == Purpose::List);
        let body = body.map(|body| {
            headers.insert(CONTENT_LENGTH, body.len().into());
            dispatch.once(body)
        });
        let answer = async {
            let answer = upstream.send(method, headers, body).await?;
            let headers =
                forward::upstreams_headers(watch.service(), &watch.caller, answer.headers(), charge_id.as_deref());
            Ok((headers, relay.answer(answer).await?).into_response())
        };
        let in_time = async {
            match watch.patience() {
                Some(patience) => tokio::time::timeout(patience, answer).await.unwrap_or(Err(Failure::Slow.into())),
                None => answer.await,
            }
        };
        let stop: Stop = match watch.guard(in_time).await {
            Ok(Ok(response)) => return Ok(response),
            Ok(Err(stop)) => stop,
            Err(refusal) => refusal.into(),
        };
        let was_turned_away = match &stop {
            Stop::SessionEnded => true,
            Stop::Failed(failure) => failure.precedes_work(),
            Stop::Refused(_) => false,
        };
        let refusal = stop.into_refusal(&watch);
        if dispatch.withdraw() || was_turned_away {
            // Before the answer, so that a client that repeats the call at once finds its approval.
            if let Some(reservation) = &dispatch.reservation {
                reservation.undo().await;
            }
            return Err(refusal.about(&id));
        }
        // Asking for a list again does no harm.
        Err(if is_list { refusal.about(&id) } else { refusal.after_sending(&id) })
    }
}

impl Dispatch {
    pub fn of(reservation: Option<Reservation>) -> Self {
        Self { has_left: Arc::default(), reservation }
    }

    /// The connection asks for a body only once it is made, and keeps no copy of one that it has written.
    fn once(&self, body: Bytes) -> reqwest::Body {
        let has_left = Arc::clone(&self.has_left);
        reqwest::Body::wrap_stream(futures_util::stream::once(async move {
            has_left.get_or_init(|| true).then_some(body).ok_or_else(|| io::Error::other("the request was withdrawn"))
        }))
    }

    /// Whether the body has not left, in which case it now never will.
    fn withdraw(&self) -> bool {
        !self.has_left.get_or_init(|| false)
    }
}

/// This is all that runs when a caller hangs up. A reservation that is dropped without being kept undoes itself.
impl Drop for Dispatch {
    fn drop(&mut self) {
        if !self.withdraw()
            && let Some(reservation) = &self.reservation
        {
            reservation.keep();
        }
    }
}
