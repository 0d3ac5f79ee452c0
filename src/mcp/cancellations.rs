//! The open requests that a notification can cancel, from when they come until they are answered.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use parking_lot::Mutex;
use tokio::sync::Notify;

/// A key must name the caller as well as the request's id.
#[derive(Clone, Default)]
pub struct Cancellations(Arc<Mutex<HashMap<String, Arc<Signal>>>>);

pub struct Cancellable {
    all: Cancellations,
    key: String,
    signal: Arc<Signal>,
}

#[derive(Default)]
struct Signal {
    at: OnceLock<Instant>,
    given: Notify,
}

impl Cancellations {
    pub fn open(&self, key: String) -> Cancellable {
        let signal = Arc::default();
        self.0.lock().insert(key.clone(), Arc::clone(&signal));
        Cancellable { all: self.clone(), key, signal }
    }

    pub fn cancel(&self, key: &str) {
        if let Some(signal) = self.0.lock().get(key) {
            signal.at.get_or_init(Instant::now);
            signal.given.notify_one();
        }
    }
}

impl Cancellable {
    pub fn cancelled_at(&self) -> Option<Instant> {
        self.signal.at.get().copied()
    }
}

impl Drop for Cancellable {
    fn drop(&mut self) {
        let mut all = self.all.0.lock();
        // A later request may have taken the id.
        if all.get(&self.key).is_some_and(|open| Arc::ptr_eq(open, &self.signal)) {
            all.remove(&self.key);
        }
    }
}

/// `None` if the request is cancelled first.
pub async fn unless_cancelled<T>(request: Option<&Cancellable>, work: impl Future<Output = T>) -> Option<T> {
    let Some(request) = request else {
        return Some(work.await);
    };
    tokio::select! {
        biased;
        () = request.signal.given.notified() => None,
        done = work => Some(done),
    }
}
