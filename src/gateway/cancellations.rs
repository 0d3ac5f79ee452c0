//! Ends the calls that their clients have cancelled. A server never answers one, and a client may leave it open.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use axum::http::StatusCode;
use parking_lot::Mutex;

use crate::mcp::refusal::Refusal;

/// For the server to hear of it first, and for a result that is on its way.
const GRACE: Duration = Duration::from_secs(2);
const REQUEST_CANCELLED: i32 = -32800;

type CancelledAt = Arc<OnceLock<Instant>>;

/// The open calls of one resource on this node, by their user, session and id.
#[derive(Clone, Default)]
pub struct Cancellations(Arc<Mutex<HashMap<String, CancelledAt>>>);

pub struct Cancellable {
    all: Cancellations,
    id: String,
    cancelled_at: CancelledAt,
}

impl Cancellations {
    pub fn open(&self, id: &str) -> Cancellable {
        let cancelled_at = CancelledAt::default();
        self.0.lock().insert(id.to_owned(), Arc::clone(&cancelled_at));
        Cancellable { all: self.clone(), id: id.to_owned(), cancelled_at }
    }

    pub fn cancel(&self, id: &str) {
        if let Some(cancelled_at) = self.0.lock().get(id) {
            cancelled_at.get_or_init(Instant::now);
        }
    }
}

impl Cancellable {
    pub fn is_cancelled(&self) -> bool {
        self.cancelled_at.get().is_some()
    }

    pub fn is_over(&self) -> bool {
        self.cancelled_at.get().is_some_and(|at| at.elapsed() > GRACE)
    }
}

pub fn refusal() -> Refusal {
    Refusal::with_code(StatusCode::OK, REQUEST_CANCELLED, "The client cancelled this request.")
}

impl Drop for Cancellable {
    fn drop(&mut self) {
        let mut all = self.all.0.lock();
        // A later call may have taken the id.
        if all.get(&self.id).is_some_and(|open| Arc::ptr_eq(open, &self.cancelled_at)) {
            all.remove(&self.id);
        }
    }
}
