//! What each credential has done since the last batch.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashSet, VecDeque};
use std::hash::BuildHasher;
use std::net::IpAddr;
use std::sync::Arc;

use foldhash::HashMap;
use smallvec::SmallVec;

use super::{OTHER_ACTIONS, Totals, Use};
use crate::policy::time::{HOUR, Time};
use crate::store::usage::{ADDRESSES_KEPT, Batch};

/// While the database is away, counts for further credentials are dropped.
const MAX_CREDENTIALS: usize = 200_000;
/// Few, because revocations wait for the transaction's lock.
const CREDENTIALS_PER_TRANSACTION: usize = 1_024;
/// For one credential in one batch. Further actions are counted together.
const MAX_COUNTS: usize = 200;

#[derive(Default)]
pub(super) struct Tallies {
    /// By a keyed hash of the id, for which no caller can find a twin. Under a flood, each pointer is a cache miss.
    by_credential: HashMap<u64, Tally>,
    /// Of resources and actions, which many credentials share.
    names: HashSet<Arc<str>>,
}

struct Tally {
    credential_id: Arc<str>,
    last_used_at: Option<Time>,
    /// The latest first.
    addresses: Vec<(IpAddr, Time)>,
    /// Most have one.
    counts: SmallVec<[Count; 1]>,
}

struct Count {
    hour: Time,
    resource_id: Arc<str>,
    action: Arc<str>,
    outcome: &'static str,
    calls: i64,
}

impl Tallies {
    pub fn len(&self) -> usize {
        self.by_credential.len()
    }

    pub fn has(&self, credential_id: &str) -> bool {
        self.by_credential.contains_key(&self.names.hasher().hash_one(credential_id))
    }

    /// `at` is the time of the last of the calls, which are below zero if they are taken back. A guard's report can
    /// come after later uses.
    pub fn add(&mut self, used: &Use<'_>, at: Time, calls: i64) {
        let has_room = self.len() < MAX_CREDENTIALS;
        let tally = match self.by_credential.entry(self.names.hasher().hash_one(used.credential_id)) {
            Entry::Vacant(_) if !has_room => return,
            entry => entry.or_insert_with(|| Tally::of(used.credential_id)),
        };
        if used.admitted {
            tally.last_used_at = tally.last_used_at.max(Some(at));
        }
        used.address.into_iter().for_each(|address| tally.note_address(address, at));
        tally.count(used, at.floor(HOUR), calls, &mut self.names);
    }

    pub fn into_batches(self) -> VecDeque<Batch> {
        let mut tallies = Vec::from_iter(self.by_credential.into_values());
        // In the order of the indexes, so that neighbouring rows are written together.
        tallies.sort_unstable_by(|one, other| one.credential_id.cmp(&other.credential_id));
        let mut tallies = tallies.into_iter();
        let next = || (tallies.len() > 0).then(|| batch(tallies.by_ref().take(CREDENTIALS_PER_TRANSACTION)));
        std::iter::from_fn(next).collect()
    }
}

impl Tally {
    fn of(credential_id: &str) -> Self {
        Self { credential_id: credential_id.into(), last_used_at: None, addresses: Vec::new(), counts: SmallVec::new() }
    }

    fn note_address(&mut self, address: IpAddr, at: Time) {
        if self.addresses.is_empty() {
            return self.addresses = vec![(address, at)];
        }
        let seen = self.addresses.extract_if(.., |(known, _)| *known == address).next();
        let seen_at = seen.map_or(at, |(_, before)| before.max(at));
        self.addresses.insert(self.addresses.partition_point(|(_, other)| *other > seen_at), (address, seen_at));
        self.addresses.truncate(ADDRESSES_KEPT);
    }

    fn count(&mut self, used: &Use<'_>, hour: Time, calls: i64, names: &mut HashSet<Arc<str>>) {
        let Use { resource_id, action, outcome, .. } = *used;
        let position = |action: &str| {
            self.counts.iter().position(|count| {
                (count.hour, count.outcome, &*count.action, &*count.resource_id) == (hour, outcome, action, resource_id)
            })
        };
        let (action, position) = match position(action) {
            None if self.counts.len() >= MAX_COUNTS && !action.is_empty() => (OTHER_ACTIONS, position(OTHER_ACTIONS)),
            found => (action, found),
        };
        match position.and_then(|position| self.counts.get_mut(position)) {
            Some(count) => count.calls += calls,
            None => {
                let [resource_id, action] = [resource_id, action].map(|name| shared(names, name));
                self.counts.push(Count { hour, resource_id, action, outcome, calls });
            }
        }
    }
}

fn shared(names: &mut HashSet<Arc<str>>, name: &str) -> Arc<str> {
    names.get(name).cloned().unwrap_or_else(|| {
        let name = Arc::<str>::from(name);
        names.insert(Arc::clone(&name));
        name
    })
}

fn batch(tallies: impl Iterator<Item = Tally>) -> Batch {
    let mut batch = Batch::default();
    let mut totals: BTreeMap<(Time, Arc<str>), [Totals; 2]> = BTreeMap::new();
    for Tally { credential_id: id, last_used_at, addresses, counts } in tallies {
        let mut sums: BTreeMap<_, i64> = BTreeMap::new();
        for count in counts {
            let [calls, others] = totals.entry((count.hour, count.resource_id)).or_default();
            if count.action.is_empty() { others } else { calls }.add(count.outcome, count.calls);
            *sums.entry((count.hour, count.action, count.outcome)).or_default() += count.calls;
        }
        let sums = sums.into_iter().map(|((hour, action, outcome), calls)| (id.clone(), hour, action, outcome, calls));
        batch.counts.extend(sums);
        batch.addresses.extend(addresses.into_iter().map(|(address, time)| (id.clone(), address, time)));
        batch.last_uses.extend(last_used_at.map(|time| (id, time)));
    }
    batch.totals = totals.into_iter().collect();
    batch
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::service::model::ALLOWED;

    #[test]
    fn many_credentials_are_written_in_several_transactions_and_counted_once() {
        let (mut tallies, credentials) = (Tallies::default(), 2 * CREDENTIALS_PER_TRANSACTION + 1);
        for id in (0..credentials).map(|number| format!("key_{number}")) {
            let (resource_id, action, outcome) = ("studio", "list_media", ALLOWED);
            let used = Use { credential_id: &id, resource_id, action, outcome, admitted: true, address: None };
            tallies.add(&used, Time::from_millis(0), 1);
        }
        let sizes = |batch: &Batch| (batch.counts.len(), batch.last_uses.len(), batch.totals[0].1[0].allowed);
        let written: Vec<_> = tallies.into_batches().iter().map(sizes).collect();
        assert_eq!(written, [(1024, 1024, 1024), (1024, 1024, 1024), (1, 1, 1)]);
    }
}
