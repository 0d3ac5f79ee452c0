//! Follows an MCP request to its end, which goes into the record of calls and into its spans.

use std::sync::Arc;

use axum::http::{HeaderMap, StatusCode};
use tokio::sync::watch;

use super::App;
use super::spans::Spans;
use crate::mcp::answer::Said;
use crate::mcp::message::{Edit, Message};
use crate::mcp::refusal::Refusal;
use crate::service::Service;
use crate::service::caller::Caller;
use crate::service::model::{Attempt, Cause, Ending, FAILED, INVALID_REQUEST, OK, TOOL_ERROR};

/// The first ending that it is told counts. If the last clone goes without one, the connection has closed.
///
/// It is empty for a request that is neither recorded nor traced.
#[derive(Clone, Default)]
pub struct Tracker(Option<Arc<Tracked>>);

struct Tracked {
    service: Arc<Service>,
    caller: Caller,
    spans: Option<Spans>,
    stopping: watch::Receiver<bool>,
}

impl Tracker {
    pub(super) fn of(app: &App, caller: &Caller, attempt: &Attempt, headers: &HeaderMap, message: &Message) -> Self {
        let spans = app.tracer.as_ref().and_then(|tracer| Spans::start(tracer, caller, attempt, headers, message));
        let is_needed = spans.is_some() || attempt.asked().is_some();
        Self(is_needed.then(|| {
            let (service, stopping) = (Arc::clone(&app.service), app.stopping.clone());
            Arc::new(Tracked { service, caller: caller.clone(), spans, stopping })
        }))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    /// For the message that goes to the upstream: makes our span the parent of the upstream's.
    pub fn pass_on(&self, message: &Message, headers: &mut HeaderMap) -> Option<Edit> {
        let tracked = self.0.as_ref()?;
        tracked.spans.as_ref()?.pass_on(&tracked.caller.resource, message, headers)
    }

    pub fn end(&self, ending: Ending) {
        self.0.iter().for_each(|tracked| tracked.end(ending));
    }

    pub fn answer(&self, said: Said) {
        self.end(match said {
            Said::Result => Ending::of(OK),
            Said::Task => Ending::because(OK, Cause::Task),
            Said::InputRequired => Ending::because(OK, Cause::InputRequired),
            Said::ToolError => Ending::of(TOOL_ERROR),
            Said::Error(error_code) => Ending { error_code, ..Ending::because(FAILED, Cause::RpcError) },
        });
    }

    /// For a request that has not been passed on. If the decision refused it, its reason counts and this does not.
    pub fn refuse(&self, refusal: &Refusal) {
        let outcome = if refusal.status() == StatusCode::TOO_MANY_REQUESTS { "rate_limited" } else { INVALID_REQUEST };
        self.end(failure_in(refusal).unwrap_or(Ending::of(outcome)));
    }

    /// For a request that has been passed on, and may not go on.
    pub fn cut_off(&self, refusal: &Refusal) {
        self.end(failure_in(refusal).unwrap_or(Ending::because(FAILED, Cause::CutOff)));
    }
}

/// `None` if the refusal is about the credential or the request.
fn failure_in(refusal: &Refusal) -> Option<Ending> {
    let cancelled = refusal.is_cancellation().then_some(Cause::Cancelled);
    let cause = cancelled.or(refusal.status().is_server_error().then_some(Cause::Unavailable))?;
    Some(Ending::because(FAILED, cause))
}

impl Tracked {
    fn end(&self, ending: Ending) {
        let ending = self.service.calls.finish(&self.caller, ending);
        self.spans.iter().for_each(|spans| spans.end(ending));
    }
}

impl Drop for Tracked {
    fn drop(&mut self) {
        let cause = if *self.stopping.borrow() { Cause::Shutdown } else { Cause::CallerLeft };
        self.end(Ending::because(FAILED, cause));
    }
}
