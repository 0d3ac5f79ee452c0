//! The requests and streams that are open on this node. One task looks after all, and wakes those that may have to end.
//!
//! A request does not depend on that task for its safety: it goes on only for as long as somebody has lately
//! confirmed it, and otherwise asks for itself.

use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use slab::Slab;
use tokio::time::{Instant, sleep, timeout};

use super::Gateway;
use super::watch::{CONFIRMED_FOR, Watch};

/// Short enough that a confirmation is renewed before it runs out.
const PAUSE: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct OpenRequests(Mutex<Slab<Weak<Watch>>>);

impl OpenRequests {
    /// `make` gets the place that the watch must give to [`Self::remove`].
    pub fn add(&self, make: impl FnOnce(usize) -> Watch) -> Arc<Watch> {
        Arc::new_cyclic(|watch| {
            let place = self.0.lock().insert(Weak::clone(watch));
            make(place)
        })
    }

    pub fn remove(&self, place: usize) {
        self.0.lock().try_remove(place);
    }

    fn is_empty(&self) -> bool {
        self.0.lock().is_empty()
    }

    fn all(&self) -> Vec<Arc<Watch>> {
        self.0.lock().iter().filter_map(|(_, watch)| watch.upgrade()).collect()
    }
}

impl Gateway {
    /// Runs until it is dropped.
    pub async fn keep_watching(&self) {
        loop {
            sleep(PAUSE).await;
            if self.open_requests.is_empty() {
                continue;
            }
            let asked_at = Instant::now();
            // Without a view, each finds out for itself what an outage means for it.
            let view = timeout(CONFIRMED_FOR, self.service().view()).await.ok().and_then(Result::ok);
            let seen = view.as_ref().map(|view| (view, view.evictions(), self.service().now()));
            for watch in self.open_requests.all() {
                let holds = seen.is_some_and(|(view, evictions, now)| watch.confirm(view, evictions, now, asked_at));
                if !holds {
                    watch.wake();
                }
            }
        }
    }
}
