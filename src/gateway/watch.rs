//! Decides whether an allowed request may go on, and notes how its upstream did.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use axum::http::StatusCode;
use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use super::Gateway;
use super::slots::Slot;
use crate::app::bearer::{Admission, Bearer};
use crate::app::tracker::Tracker;
use crate::mcp::cancellations::Cancellable;
use crate::mcp::refusal::Refusal;
use crate::mcp::reply::REQUEST_CANCELLED;
use crate::policy::decision::Denial;
use crate::policy::time::Time;
use crate::service::cache::View;
use crate::service::caller::Caller;
use crate::service::model::{Cause, Config, Ending, FAILED};
use crate::service::usage::{FailedCall, UpstreamFault};
use crate::service::{Service, suspendable};
use crate::upstream::Failure;

/// With the cache's lease, this keeps a revocation's delay well under a second.
pub const CONFIRMED_FOR: Duration = Duration::from_millis(250);
/// A server never answers a cancelled call, and a client may leave it open. It is ended after this, which is for the
/// server to hear of it first, and for a result that is on its way.
const CANCELLING_GRACE: Duration = Duration::from_secs(2);
const CANCELLED: Ending = Ending::because(FAILED, Cause::Cancelled);

/// What ends a request, besides revocation, narrowing and the end of its key or grant.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Lifetime {
    /// Its cancellation.
    Call,
    /// The stream of an earlier request, taken up again: a shutdown or an outage. Its client can resume it again.
    Resumed,
    /// A stream that only listens: those, and the expiry of its access token.
    Listening,
    /// Any other request: an outage, or `upstream_timeout`.
    Short,
}

pub struct Watch {
    pub gateway: Arc<Gateway>,
    /// Among its open requests.
    pub place: usize,
    pub confirmed: Mutex<Confirmed>,
    pub bearer: Bearer,
    /// As the request was allowed.
    pub caller: Caller,
    /// From before the decision, since a large request may have waited for the parser after it.
    pub admitted_at: Instant,
    pub allowed_at: Time,
    /// The name under which it was counted.
    pub counted_as: String,
    pub action: Option<String>,
    /// The resources that it listens to.
    pub uris: Vec<String>,
    pub cancellable: Option<Cancellable>,
    pub lifetime: Lifetime,
    pub upstream_timeout: Duration,
    pub tracker: Tracker,
    /// Given up when the request and its stream have ended.
    pub _slot: Slot,
}

/// What the request's last check rested on.
pub struct Confirmed {
    config: Arc<Config>,
    caller: Caller,
    /// How many the cache had made when it was last seen to hold the same.
    evictions: Option<u64>,
    /// `None` if something may have changed since.
    at: Option<Instant>,
    waker: Waker,
}

impl Confirmed {
    pub fn as_admitted(config: Arc<Config>, caller: &Caller, at: Instant) -> Self {
        Self { config, caller: caller.clone(), evictions: None, at: Some(at), waker: Waker::noop().clone() }
    }
}

impl Watch {
    pub fn service(&self) -> &Service {
        self.gateway.service()
    }

    /// How long the upstream may take to answer, and a JSON answer may stall.
    pub fn patience(&self) -> Option<Duration> {
        (self.lifetime != Lifetime::Call).then_some(self.upstream_timeout)
    }

    /// Runs `work` for as long as the request stays allowed. It is suspended while we ask, so that nothing passes
    /// during an outage.
    pub async fn guard<T>(&self, work: Pin<&mut impl Future<Output = T>>) -> Result<T, Refusal> {
        let mut work = pin!(suspendable(work));
        if self.admitted_at.elapsed() >= CONFIRMED_FOR {
            self.check_until_decided().boxed().await?;
        }
        loop {
            let step = poll_fn(|context| match self.is_confirmed(context) {
                true => work.as_mut().poll(context).map(Some),
                false => Poll::Ready(None),
            });
            match step.await {
                Some(outcome) => return Ok(outcome),
                None => self.check_until_decided().boxed().await?,
            }
        }
    }

    fn is_confirmed(&self, context: &Context<'_>) -> bool {
        let mut confirmed = self.confirmed.lock();
        confirmed.waker.clone_from(context.waker());
        confirmed.at.is_some_and(|at| at.elapsed() < CONFIRMED_FOR)
    }

    /// False if a check could now come out differently. `evictions` and `now` are from after `view` was taken.
    pub fn confirm(&self, view: &View<'_>, evictions: u64, now: Time, asked_at: Instant) -> bool {
        let confirmed = &mut *self.confirmed.lock();
        let holds = self.interruption().is_none()
            && now < confirmed.caller.admitted_until()
            && Arc::ptr_eq(&confirmed.config, &view.config)
            && (confirmed.evictions == Some(evictions) || confirmed.caller.is_unchanged_in(view));
        if holds {
            (confirmed.evictions, confirmed.at) = (Some(evictions), confirmed.at.max(Some(asked_at)));
        }
        holds
    }

    /// Has the request check itself.
    pub fn wake(&self) {
        let mut confirmed = self.confirmed.lock();
        confirmed.at = None;
        confirmed.waker.wake_by_ref();
    }

    /// A call waits out an outage.
    async fn check_until_decided(&self) -> Result<(), Refusal> {
        loop {
            match self.check().await {
                Err(refusal) if refusal.is_outage() && self.lifetime == Lifetime::Call => sleep(CONFIRMED_FOR).await,
                decided => return decided,
            }
        }
    }

    /// What ends a request whatever its credential may do.
    fn interruption(&self) -> Option<Refusal> {
        // These would hold up a shutdown for ever. A call gets time to finish.
        if matches!(self.lifetime, Lifetime::Resumed | Lifetime::Listening) && *self.gateway.app.stopping.borrow() {
            let refusal = Refusal::new(StatusCode::SERVICE_UNAVAILABLE, "The gateway is stopping. Connect again.");
            return Some(refusal.retry_after(Some(1)));
        }
        let cancelled_at = self.cancellable.as_ref().and_then(Cancellable::cancelled_at);
        cancelled_at.is_some_and(|at| at.elapsed() > CANCELLING_GRACE).then(cancelled)
    }

    async fn check(&self) -> Result<(), Refusal> {
        self.interruption().map_or(Ok(()), Err)?;
        let Admission { config, caller, .. } = match self.lifetime {
            Lifetime::Listening => self.bearer.identify(self.service()).await?,
            _ => self.bearer.readmit(self.service(), &self.caller).await?,
        };
        self.service().upstreams.note_refresh(&self.caller, &caller)?;
        let (before, now) = (self.caller.authority(), caller.authority());
        // A tool is asked for by name, so that renaming its toolset does not end its call.
        let keeps_reach = match &self.action {
            Some(action) => caller.may_call(action),
            None => {
                now.toolsets.intersection(&before.toolsets) == before.toolsets
                    && now.toolsets_at_full_scope().intersection(before.toolsets_at_full_scope())
                        == *before.toolsets_at_full_scope()
                    && (now.actions.is_none() || now.actions == before.actions)
            }
        };
        let keeps_reach = keeps_reach && now.only.intersection(&before.only) == before.only;
        // There may be many, so they are judged again only when the catalog may have changed.
        let judged_by = Arc::clone(&self.confirmed.lock().caller.resource);
        let keeps_uris = Arc::ptr_eq(&judged_by, &caller.resource) || self.uris.iter().all(|uri| caller.may_read(uri));
        if keeps_reach && now.scope.includes(&before.scope) && keeps_uris {
            *self.confirmed.lock() = Confirmed::as_admitted(config, &caller, Instant::now());
            return Ok(());
        }
        let message = "What this credential may do was reduced while the request was open.";
        Err(Refusal::new(StatusCode::FORBIDDEN, message))
    }

    /// A server need not answer such a call.
    pub fn is_cancelled(&self) -> bool {
        self.cancellable.as_ref().is_some_and(|call| call.cancelled_at().is_some())
    }

    /// The request counts as refused, and the upstream not as failing.
    pub fn note_disconnection(&self) {
        let denial = Denial::ConnectionRequired(String::new());
        self.service().usage.note_refused_call(&self.caller, &self.counted_as, self.allowed_at, &denial);
        self.tracker.end((&denial).into());
    }

    /// The request no longer counts as allowed, and admins see why.
    pub fn note_failure(&self, failure: &Failure) {
        if self.is_cancelled() {
            return self.tracker.end(CANCELLED);
        }
        let fault = match failure {
            Failure::Unreachable { .. } => UpstreamFault::Unreachable,
            Failure::Refused(_) => UpstreamFault::Refused,
            Failure::NotStarted { .. } | Failure::Stopped { .. } | Failure::Full | Failure::Closed => {
                UpstreamFault::Stopped
            }
            Failure::Slow => UpstreamFault::TimedOut,
            _ => UpstreamFault::BadAnswer,
        };
        let call =
            FailedCall { action: &self.counted_as, decided_at: self.allowed_at, fault, cause: &failure.in_full() };
        self.service().usage.note_failed_call(&self.caller, call);
        self.tracker.end(fault.into());
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.gateway.open_requests.remove(self.place);
        if self.is_cancelled() {
            self.tracker.end(CANCELLED);
        }
    }
}

pub fn cancelled() -> Refusal {
    Refusal::with_code(StatusCode::OK, REQUEST_CANCELLED, "The client cancelled this request.")
}
