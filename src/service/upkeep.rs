//! What a server does in the background.

use std::sync::Arc;
use std::time::{Duration, Instant};

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

use super::cache::Cache;
use super::calls::Calls;
use super::change::{Change, Database};
use super::clients::evict_never_granted;
use super::limiter::Limiter;
use super::model::Actor;
use super::node::Node;
use super::notify::{self, Notify};
use super::providers::Providers;
use super::signing_keys::SigningKeys;
use super::spending::{Spending, delete_old_approvals};
use super::usage::{Label, Usage};
use crate::clock::Clock;
use crate::error::{Error, Result};
use crate::policy::time::{DAY, MINUTE, Time};
use crate::store::sweep::{self, Stale};
use crate::store::{StoreError, last_uses};

const SHORTEST_FLUSH_PAUSE: Duration = Duration::from_secs(1);
const FLUSH_PAUSE_PER_CREDENTIAL: Duration = Duration::from_micros(2_500);
const SHORTEST_RECORDS_PAUSE: Duration = Duration::from_millis(200);
const RECORDS_PAUSE_PER_ROW: Duration = Duration::from_millis(5);
/// A database that is away must not keep the process from ending. One that keeps committing is waited for.
const LAST_FLUSH_TIMEOUT: Duration = Duration::from_secs(5);
const RATES_PAUSE: Duration = Duration::from_secs(1);
const APPROVALS_PAUSE: Duration = Duration::from_secs(5);
const RECHECK_PAUSE: Duration = Duration::from_secs(2);
const WARNINGS_PAUSE: Duration = Duration::from_secs(5);
const NOTICES_PAUSE: Duration = Duration::from_millis(500);
/// Keeps an outage from filling the log.
const FAILURE_PAUSE: Duration = Duration::from_secs(5);
const SWEEP_PAUSE: Duration = Duration::from_secs(5 * 60);
/// A monthly budget is read from its days, however short the audit log is.
const SHORTEST_SPENDING_HISTORY: Duration = Duration::from_secs(35 * DAY.as_secs());

pub struct Upkeep {
    db: Database,
    clock: Clock,
    cache: Arc<Cache>,
    call_limiter: Arc<Limiter>,
    stranger_limiter: Arc<Limiter>,
    usage: Arc<Usage>,
    calls: Arc<Calls>,
    signing_keys: Arc<SigningKeys>,
    spending: Arc<Spending>,
    providers: Arc<Providers>,
    notify: Arc<Notify>,
    failures: Family<Label, Counter>,
    last_sweep: Gauge,
}

impl Upkeep {
    pub(super) fn new(
        node: &Node,
        usage: &Arc<Usage>,
        calls: &Arc<Calls>,
        signing_keys: &Arc<SigningKeys>,
        spending: &Arc<Spending>,
        providers: &Arc<Providers>,
        notify: &Arc<Notify>,
    ) -> Arc<Self> {
        Arc::new(Self {
            db: node.db.clone(),
            clock: node.clock.clone(),
            cache: Arc::clone(&node.cache),
            call_limiter: Arc::clone(&node.call_limiter),
            stranger_limiter: Arc::clone(&node.stranger_limiter),
            usage: Arc::clone(usage),
            calls: Arc::clone(calls),
            signing_keys: Arc::clone(signing_keys),
            spending: Arc::clone(spending),
            providers: Arc::clone(providers),
            notify: Arc::clone(notify),
            failures: Family::default(),
            last_sweep: Gauge::default(),
        })
    }

    /// Reads what was counted before this node began, or each start would allow a further share of every limit.
    pub(crate) async fn catch_up(&self) {
        if let Err(error) = self.exchange_counts().await {
            self.note_failure("rates", &error);
        }
    }

    /// Runs until it is dropped.
    pub async fn run(&self) {
        tokio::join!(
            self.keep_flushing(),
            self.keep_recording(),
            self.keep_sweeping(),
            self.repeat("rates", RATES_PAUSE, || self.exchange_counts()),
            self.repeat("approvals", APPROVALS_PAUSE, || self.spending.end_approvals()),
            self.repeat("providers", RECHECK_PAUSE, || self.providers.recheck()),
            self.repeat("warnings", WARNINGS_PAUSE, || self.notify.warn()),
            self.repeat("notices", NOTICES_PAUSE, || self.notify.route()),
            self.repeat("deliveries", NOTICES_PAUSE, || self.notify.start_sending()),
        );
    }

    /// Writes the records and counts that are still in memory.
    pub(crate) async fn flush_at_last(&self) {
        let commit = async || tokio::select! { () = self.calls.commits() => {}, () = self.usage.commits() => {} };
        let stalled = async { while tokio::time::timeout(LAST_FLUSH_TIMEOUT, commit()).await.is_ok() {} };
        let flush = async { self.calls.flush().await.and(self.usage.flush().await).and(self.exchange_counts().await) };
        let flushed = tokio::select! {
            flushed = flush => flushed,
            () = stalled => Err(StoreError::Timeout.into()),
        };
        if let Err(error) = flushed {
            tracing::error!(%error, "the last records and usage counts were not written");
        }
    }

    /// Rotates signing keys that are due, and deletes what has run out.
    pub async fn sweep(&self) -> Result<()> {
        let config = self.cache.config().await?;
        self.signing_keys.renew(&Actor::system(), config.settings.signing_key_lifetime).await?;
        let mut change = self.db.exclusive_change().await?;
        delete_old_approvals(&mut change).await?;
        evict_never_granted(&mut change).await?;
        change.commit().await?;
        self.spending.end_approvals().await?;

        let (now, retention) = (self.clock.now(), config.settings.audit_retention);
        let long_ago = now - retention.max(SHORTEST_SPENDING_HISTORY);
        let calls = sweep::calls(now - config.settings.keeps_calls_for(), now - config.settings.keeps_arguments_for());
        let history = calls.into_iter().chain(sweep::history(now - retention)).chain(sweep::spending(long_ago));
        for stale in sweep::expired(now).chain(history).chain(sweep::notices(now - notify::KEPT_FOR.min(retention))) {
            while stale.any(&mut self.db.reader()).await? {
                self.delete_chunk(&stale).await?;
            }
        }
        // After their charges, or one credential could take a million rows with it.
        let mut after = String::new();
        while let Some(stale) = sweep::next_ended_credentials(&mut self.db.reader(), long_ago, &mut after).await? {
            self.delete_chunk(&stale).await?;
        }
        self.move_last_uses(now).await?;
        self.last_sweep.set(now.seconds());
        Ok(())
    }

    async fn delete_chunk(&self, stale: &Stale) -> Result<()> {
        let mut change = self.db.exclusive_change().await?;
        let began = Instant::now();
        stale.delete_chunk(&mut change.tx).await?;
        commit_and_rest(change, began).await
    }

    async fn move_last_uses(&self, now: Time) -> Result<()> {
        let mut due = last_uses::due(&mut self.db.reader(), "", now).await?;
        while let Some(last) = due.last() {
            let mut change = self.db.exclusive_change().await?;
            let began = Instant::now();
            last_uses::move_to_rows(&mut change.tx, &due).await?;
            commit_and_rest(change, began).await?;
            due = last_uses::due(&mut self.db.reader(), last, now).await?;
        }
        Ok(())
    }

    async fn exchange_counts(&self) -> Result<()> {
        self.call_limiter.exchange().await.and(self.stranger_limiter.exchange().await)
    }

    fn note_failure(&self, job: &'static str, error: &Error) {
        self.failures.get_or_create(&[("job", job)]).inc();
        tracing::warn!(job, %error, "a background job failed, and will be tried again");
    }

    async fn keep_flushing(&self) {
        loop {
            let (began, credentials) = (Instant::now(), self.usage.credentials_pending());
            if let Err(error) = self.usage.flush().await {
                self.note_failure("usage", &error);
            }
            // Prompt when there is little to write, and a small share of the time when there is much.
            let pause = (20 * began.elapsed())
                .max(credentials * FLUSH_PAUSE_PER_CREDENTIAL)
                .clamp(SHORTEST_FLUSH_PAUSE, MINUTE);
            drop(tokio::time::timeout(pause, self.usage.fills_up()).await);
        }
    }

    async fn keep_recording(&self) {
        loop {
            // Counts that have ended are forgotten by a flush too.
            drop(tokio::time::timeout(MINUTE, self.calls.has_records()).await);
            let pause = loop {
                match self.calls.flush().await {
                    Ok(rows) => break RECORDS_PAUSE_PER_ROW * u32::try_from(rows).unwrap_or(u32::MAX),
                    Err(error) => self.note_failure("calls", &error),
                }
                tokio::time::sleep(SHORTEST_FLUSH_PAUSE).await;
            };
            let pause = pause.clamp(SHORTEST_RECORDS_PAUSE, MINUTE);
            drop(tokio::time::timeout(pause, self.calls.fills_up()).await);
        }
    }

    async fn repeat<Job: Future<Output = Result<()>>>(
        &self,
        name: &'static str,
        pause: Duration,
        job: impl Fn() -> Job,
    ) {
        loop {
            tokio::time::sleep(pause).await;
            if let Err(error) = job().await {
                self.note_failure(name, &error);
                tokio::time::sleep(FAILURE_PAUSE.saturating_sub(pause)).await;
            }
        }
    }

    async fn keep_sweeping(&self) {
        loop {
            if let Err(error) = self.sweep().await {
                self.note_failure("sweep", &error);
            }
            tokio::time::sleep(SWEEP_PAUSE).await;
        }
    }

    pub fn register_metrics(&self, registry: &mut Registry) {
        registry.register("upkeep_failures", "Background jobs that failed", self.failures.clone());
        registry.register("last_sweep_timestamp_seconds", "When this node last cleaned up", self.last_sweep.clone());
    }
}

/// Leaves the lock to others for at least half of the time.
async fn commit_and_rest(change: Change, began: Instant) -> Result<()> {
    change.commit().await?;
    tokio::time::sleep(began.elapsed()).await;
    Ok(())
}
