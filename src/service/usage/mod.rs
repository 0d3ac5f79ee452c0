//! Counts calls in memory and writes them in batches, so that a check writes nothing.

mod upstreams;

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::net::IpAddr;
use std::sync::Arc;

use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::registry::Registry;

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
use crate::store::usage::{self, ADDRESSES_KEPT, Batch};
pub use crate::store::usage::{Totals, UpstreamFault};

/// While the database is away, counts for further credentials are dropped.
const MAX_CREDENTIALS: usize = 200_000;
/// This many are written without waiting for the next flush, which keeps a batch small. Credentials that all fit the
/// cache never fill one: they would do so again at once, and flushes would follow each other without a pause.
pub(super) const FULL_BATCH: usize = cache::MAX_CREDENTIALS + 1;
/// Few, because revocations wait for the transaction's lock.
const CREDENTIALS_PER_TRANSACTION: usize = 1_024;
/// For one credential in one batch. Further actions are counted together.
const MAX_COUNTS: usize = 200;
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
    pending: Mutex<HashMap<String, Tally>>,
    upstreams: Mutex<Health>,
    is_full: tokio::sync::Notify,
    has_committed: tokio::sync::Notify,
    /// Held for the length of a flush: what it could not write waits here for the next one.
    unwritten: tokio::sync::Mutex<VecDeque<Batch>>,
}

#[derive(Default)]
struct Tally {
    last_used_at: Option<Time>,
    addresses: Vec<(IpAddr, Time)>,
    counts: Vec<Count>,
}

struct Count {
    hour: Time,
    resource_id: String,
    action: String,
    outcome: &'static str,
    calls: i64,
}

/// The value is `'static`, so that it cannot come from a request.
pub(super) type Label = [(&'static str, &'static str); 1];

impl Usage {
    pub(super) fn new(node: &Node) -> Arc<Self> {
        let (decisions, pending, upstreams, is_full, has_committed, unwritten) = Default::default();
        let (db, clock) = (node.db.clone(), node.clock.clone());
        Arc::new(Self { db, clock, decisions, pending, upstreams, is_full, has_committed, unwritten })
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
        self.decisions.get_or_create(&[("outcome", outcome)]).inc();
    }

    pub(super) fn credentials_pending(&self) -> u32 {
        self.pending.lock().len().try_into().unwrap_or(u32::MAX)
    }

    /// Returns when so much is pending that a flush should not wait.
    pub(super) async fn fills_up(&self) {
        self.is_full.notified().await;
    }

    pub(super) fn note(&self, used: &Use<'_>) {
        let now = self.clock.now();
        self.count_decision(used.outcome);
        self.tally(used.credential_id, |tally| tally.add(used, now, 1));
    }

    /// For uses that a guard allowed by itself, at these times.
    pub(super) fn note_past(&self, used: &Use<'_>, times: &[Time]) {
        self.decisions.get_or_create(&[("outcome", used.outcome)]).inc_by(times.len() as u64);
        self.tally(used.credential_id, |tally| {
            for in_one_hour in times.chunk_by(|one, next| one.floor(HOUR) == next.floor(HOUR)) {
                in_one_hour.iter().max().into_iter().for_each(|last| tally.add(used, *last, in_one_hour.len() as i64));
            }
        });
    }

    fn tally(&self, credential_id: &str, edit: impl FnOnce(&mut Tally)) {
        let mut pending = self.pending.lock();
        if let Some(tally) = pending.get_mut(credential_id) {
            edit(tally);
        } else if pending.len() < MAX_CREDENTIALS {
            edit(pending.entry(credential_id.to_owned()).or_default());
            if pending.len() == FULL_BATCH {
                self.is_full.notify_one();
            }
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

impl Tally {
    /// `at` is the time of the last of the calls. A guard's report can come after later uses.
    fn add(&mut self, used: &Use<'_>, at: Time, calls: i64) {
        if used.admitted {
            self.last_used_at = self.last_used_at.max(Some(at));
        }
        if let Some(address) = used.address {
            let seen = self.addresses.extract_if(.., |(known, _)| *known == address).next();
            let seen_at = seen.map_or(at, |(_, before)| before.max(at));
            self.addresses.insert(self.addresses.partition_point(|(_, other)| *other > seen_at), (address, seen_at));
            self.addresses.truncate(ADDRESSES_KEPT);
        }
        self.count(at.floor(HOUR), used.resource_id, used.action, used.outcome, calls);
    }

    fn count(&mut self, hour: Time, resource_id: &str, action: &str, outcome: &'static str, calls: i64) {
        let position = |action: &str| {
            self.counts.iter().position(|count| {
                (count.hour, count.outcome) == (hour, outcome)
                    && count.action == action
                    && count.resource_id == resource_id
            })
        };
        let (action, position) = match position(action) {
            None if self.counts.len() >= MAX_COUNTS && !action.is_empty() => (OTHER_ACTIONS, position(OTHER_ACTIONS)),
            found => (action, found),
        };
        match position.and_then(|position| self.counts.get_mut(position)) {
            Some(count) => count.calls += calls,
            None => {
                self.push(Count {
                    hour,
                    resource_id: resource_id.to_owned(),
                    action: action.to_owned(),
                    outcome,
                    calls,
                });
            }
        }
    }

    /// Most tallies have one count, and a first push would make room for four.
    fn push(&mut self, count: Count) {
        self.counts.reserve_exact(usize::from(self.counts.is_empty()));
        self.counts.push(count);
    }
}

impl Usage {
    pub async fn flush(&self) -> Result<()> {
        let mut unwritten = self.unwritten.lock().await;
        self.write(&mut unwritten).await?;
        let pending = std::mem::take(&mut *self.pending.lock());
        *unwritten = batches(pending);
        unwritten.extend(std::mem::take(&mut *self.upstreams.lock()).into_batch());
        self.write(&mut unwritten).await
    }

    /// Afterwards the database has all that this node has counted for the credential.
    pub(super) async fn flush_if_used(&self, credential_id: &str) -> Result<()> {
        let unwritten = self.unwritten.lock().await;
        let is_written = unwritten.is_empty() && !self.pending.lock().contains_key(credential_id);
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

fn batches(pending: HashMap<String, Tally>) -> VecDeque<Batch> {
    // In the order of the indexes, so that neighbouring rows are written together.
    let mut tallies = BTreeMap::from_iter(pending).into_iter();
    let next = || (tallies.len() > 0).then(|| batch(tallies.by_ref().take(CREDENTIALS_PER_TRANSACTION)));
    std::iter::from_fn(next).collect()
}

fn batch(tallies: impl Iterator<Item = (String, Tally)>) -> Batch {
    let mut batch = Batch::default();
    let mut totals: BTreeMap<(Time, String), [Totals; 2]> = BTreeMap::new();
    for (id, tally) in tallies {
        let mut counts: BTreeMap<_, i64> = BTreeMap::new();
        for count in tally.counts {
            let [calls, others] = totals.entry((count.hour, count.resource_id)).or_default();
            if count.action.is_empty() { others } else { calls }.add(count.outcome, count.calls);
            *counts.entry((count.hour, count.action, count.outcome)).or_default() += count.calls;
        }
        let counts =
            counts.into_iter().map(|((hour, action, outcome), calls)| (id.clone(), hour, action, outcome, calls));
        batch.counts.extend(counts);
        batch.addresses.extend(tally.addresses.iter().map(|(address, time)| (id.clone(), address.to_string(), *time)));
        batch.last_uses.extend(tally.last_used_at.map(|time| (id, time)));
    }
    batch.totals = totals.into_iter().collect();
    batch
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn many_credentials_are_written_in_several_transactions_and_counted_once() {
        let (mut pending, credentials) = (HashMap::<_, Tally>::new(), 2 * CREDENTIALS_PER_TRANSACTION + 1);
        for id in (0..credentials).map(|number| format!("key_{number}")) {
            let (resource_id, action, outcome) = ("studio", "list_media", ALLOWED);
            let used = Use { credential_id: &id, resource_id, action, outcome, admitted: true, address: None };
            pending.entry(id.clone()).or_default().add(&used, Time::from_millis(0), 1);
        }
        let sizes = |batch: &Batch| (batch.counts.len(), batch.last_uses.len(), batch.totals[0].1[0].allowed);
        let written: Vec<_> = batches(pending).iter().map(sizes).collect();
        assert_eq!(written, [(1024, 1024, 1024), (1024, 1024, 1024), (1, 1, 1)]);
    }
}
