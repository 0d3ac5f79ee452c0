//! Counts calls in memory and writes them in batches, so that a check writes nothing.

mod tally;
mod upstreams;

use std::collections::VecDeque;
use std::net::IpAddr;
use std::sync::Arc;

use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::registry::Registry;

use self::tally::Tallies;
pub use self::upstreams::FailedCall;
use self::upstreams::Health;
use super::cache;
use super::caller::Caller;
use super::change::Database;
use super::model::ALLOWED;
use super::node::Node;
use crate::clock::Clock;
use crate::error::Result;
use crate::policy::time::{HOUR, Time};
use crate::store::instance;
use crate::store::notices;
use crate::store::usage::{self, Batch};
pub use crate::store::usage::{Totals, UpstreamFault};

/// This many are written without waiting for the next flush, which keeps a batch small. Credentials that all fit the
/// cache never fill one: they would do so again at once, and flushes would follow each other without a pause.
pub(super) const FULL_BATCH: usize = cache::MAX_CREDENTIALS + 1;
pub(super) const OTHER_ACTIONS: &str = "(other)";

pub(super) struct Use<'a> {
    pub credential_id: &'a str,
    pub resource_id: &'a str,
    /// Empty for a use that is no call, such as a handshake or a token request.
    pub action: &'a str,
    /// [`ALLOWED`], or the reason for the refusal.
    pub outcome: &'static str,
    /// Whether the credential counted at the resource, even if the action was refused.
    pub admitted: bool,
    pub address: Option<IpAddr>,
}

pub struct Usage {
    db: Database,
    clock: Clock,
    decisions: Family<Label, Counter>,
    /// One of those, which nearly every call needs.
    allowed: Counter,
    pending: Mutex<Tallies>,
    upstreams: Mutex<Health>,
    is_full: tokio::sync::Notify,
    has_committed: tokio::sync::Notify,
    /// Held for the length of a flush: what it could not write waits here for the next one.
    unwritten: tokio::sync::Mutex<VecDeque<Batch>>,
}

/// The value is `'static`, so that it cannot come from a request.
pub(super) type Label = [(&'static str, &'static str); 1];

impl Usage {
    pub(super) fn new(node: &Node) -> Arc<Self> {
        let decisions = Family::<Label, Counter>::default();
        let allowed = decisions.get_or_create(&[("outcome", ALLOWED)]).clone();
        let (pending, upstreams, is_full, has_committed, unwritten) = Default::default();
        let (db, clock) = (node.db.clone(), node.clock.clone());
        Arc::new(Self { db, clock, decisions, allowed, pending, upstreams, is_full, has_committed, unwritten })
    }

    pub fn register_metrics(&self, registry: &mut Registry) {
        registry.register("decisions", "Uses of credentials, allowed or refused", self.decisions.clone());
    }

    /// Counts a use that needed only a live credential.
    pub fn note_use(&self, caller: &Caller) {
        self.note_call(caller, "", ALLOWED);
    }

    pub(super) fn note_call(&self, caller: &Caller, action: &str, outcome: &'static str) {
        let (credential_id, resource_id) = (&caller.credential().id, &caller.resource.id);
        let (action, address) = (if_a_call(caller, action), caller.address());
        self.note(&Use { credential_id, resource_id, action, outcome, admitted: true, address });
    }

    /// For a refusal that no credential's usage counts.
    pub(super) fn count_decision(&self, outcome: &'static str) {
        match outcome {
            ALLOWED => self.allowed.inc(),
            _ => self.decisions.get_or_create(&[("outcome", outcome)]).inc(),
        };
    }

    pub(super) fn credentials_pending(&self) -> u32 {
        self.pending.lock().len().try_into().unwrap_or(u32::MAX)
    }

    /// Returns when so much is pending that a flush should not wait.
    pub(super) async fn fills_up(&self) {
        self.is_full.notified().await;
    }

    /// Whether a batch that is full has yet to be taken.
    pub(super) fn is_behind(&self) -> bool {
        self.pending.lock().len() >= FULL_BATCH
    }

    pub(super) fn note(&self, used: &Use<'_>) {
        self.count_decision(used.outcome);
        self.add(used, self.clock.now(), 1);
    }

    /// For uses that a guard allowed by itself, at these times.
    pub(super) fn note_past(&self, used: &Use<'_>, times: &[Time]) {
        self.decisions.get_or_create(&[("outcome", used.outcome)]).inc_by(times.len() as u64);
        for in_one_hour in times.chunk_by(|one, next| one.floor(HOUR) == next.floor(HOUR)) {
            in_one_hour.iter().max().into_iter().for_each(|last| self.add(used, *last, in_one_hour.len() as i64));
        }
    }

    fn add(&self, used: &Use<'_>, at: Time, calls: i64) {
        let mut pending = self.pending.lock();
        let was_full = pending.len() >= FULL_BATCH;
        pending.add(used, at, calls);
        if !was_full && pending.len() >= FULL_BATCH {
            self.is_full.notify_one();
        }
    }
}

fn if_a_call<'a>(caller: &Caller, action: &'a str) -> &'a str {
    if caller.attempt().is_some_and(|attempt| attempt.asked().is_some()) { action } else { "" }
}

impl Totals {
    pub(super) fn add(&mut self, outcome: &str, calls: i64) {
        match outcome {
            ALLOWED => self.allowed += calls,
            _ if outcome.parse::<UpstreamFault>().is_ok() => self.failed += calls,
            _ => self.refused += calls,
        }
    }

    pub fn all(&self) -> i64 {
        self.allowed + self.refused + self.failed
    }
}

impl Usage {
    pub async fn flush(&self) -> Result<()> {
        let mut unwritten = self.unwritten.lock().await;
        self.write(&mut unwritten).await?;
        let pending = std::mem::take(&mut *self.pending.lock());
        *unwritten = pending.into_batches();
        unwritten.extend(std::mem::take(&mut *self.upstreams.lock()).into_batch());
        self.write(&mut unwritten).await
    }

    /// Afterwards the database has all that this node has counted for the credential.
    pub(super) async fn flush_if_used(&self, credential_id: &str) -> Result<()> {
        let unwritten = self.unwritten.lock().await;
        let is_written = unwritten.is_empty() && !self.pending.lock().has(credential_id);
        drop(unwritten);
        if is_written { Ok(()) } else { self.flush().await }
    }

    async fn write(&self, unwritten: &mut VecDeque<Batch>) -> Result<()> {
        while let Some(batch) = unwritten.front() {
            let mut tx = self.db.begin().await?;
            // Like every change to many credentials, so that no two take their rows in different orders.
            instance::lock(&mut tx).await?;
            usage::add(&mut tx, batch).await?;
            notices::insert(&mut tx, &upstreams::notices(batch)?).await?;
            // A commit that is interrupted may have happened. Losing a batch is better than counting it twice.
            unwritten.pop_front();
            tx.commit().await?;
            self.has_committed.notify_waiters();
        }
        Ok(())
    }

    /// Returns when a flush has committed a part of its work.
    pub(super) async fn commits(&self) {
        self.has_committed.notified().await;
    }
}
