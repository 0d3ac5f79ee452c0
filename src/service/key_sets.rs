//! What this node has fetched from where others publish their keys. How long it is believed, each user decides.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Instant;

use quick_cache::sync::Cache;
use tokio::sync::Mutex;

const KEPT: usize = 500;

type SharedAttempt<V, E> = Arc<Mutex<Option<Attempt<V, E>>>>;

/// By URL.
pub(super) struct KeySets<V, E = String> {
    last_good: Cache<String, Arc<V>>,
    /// Held during a fetch, whose outcome then serves those who waited for it.
    last_attempt: Cache<String, SharedAttempt<V, E>>,
}

struct Attempt<V, E> {
    ended: Instant,
    outcome: Result<Arc<V>, E>,
}

impl<V, E> Default for KeySets<V, E> {
    fn default() -> Self {
        Self { last_good: Cache::new(KEPT), last_attempt: Cache::new(KEPT) }
    }
}

impl<V, E: Clone> KeySets<V, E> {
    pub fn last_good(&self, url: &str) -> Option<Arc<V>> {
        self.last_good.get(url)
    }

    /// Keeps what `fetch` brings.
    pub async fn renew(&self, url: &str, fetch: impl Future<Output = Result<V, E>>) -> Result<Arc<V>, E> {
        fetch.await.map(Arc::new).inspect(|fetched| self.last_good.insert(url.to_owned(), Arc::clone(fetched)))
    }

    /// The same, but whoever asks during a fetch gets its outcome, and so waits only once for a host that is down.
    pub async fn renew_together(&self, url: &str, fetch: impl Future<Output = Result<V, E>>) -> Result<Arc<V>, E> {
        let asked = Instant::now();
        let Ok(last) = self.last_attempt.get_or_insert_with(url, || Ok::<_, Infallible>(Arc::default()));
        let mut last = last.lock().await;
        if let Some(attempt) = last.as_ref().filter(|attempt| attempt.ended > asked) {
            return attempt.outcome.clone();
        }
        let outcome = self.renew(url, fetch).await;
        last.insert(Attempt { ended: Instant::now(), outcome }).outcome.clone()
    }
}
