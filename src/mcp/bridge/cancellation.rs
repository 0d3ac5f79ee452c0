//! The requests that a notification can cancel, from when they come until they are answered.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;

/// By caller and id.
#[derive(Clone, Default)]
pub struct Cancellations(Arc<Mutex<HashMap<String, Arc<Notify>>>>);

pub struct Cancellable {
    all: Cancellations,
    key: Option<String>,
    cancelled: Arc<Notify>,
}

impl Cancellations {
    /// Without a key, nothing cancels it.
    pub fn open(&self, key: Option<String>) -> Cancellable {
        let cancelled = Arc::default();
        self.0.lock().extend(key.clone().map(|key| (key, Arc::clone(&cancelled))));
        Cancellable { all: self.clone(), key, cancelled }
    }

    pub fn cancel(&self, key: &str) {
        self.0.lock().get(key).inspect(|cancelled| cancelled.notify_one());
    }
}

impl Cancellable {
    /// `None` if the request is cancelled first.
    pub async fn run<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            () = self.cancelled.notified() => None,
            done = work => Some(done),
        }
    }
}

impl Drop for Cancellable {
    fn drop(&mut self) {
        let mut all = self.all.0.lock();
        // A later request may have taken the id.
        if let Some(key) =
            self.key.as_ref().filter(|key| all.get(*key).is_some_and(|it| Arc::ptr_eq(it, &self.cancelled)))
        {
            all.remove(key);
        }
    }
}
