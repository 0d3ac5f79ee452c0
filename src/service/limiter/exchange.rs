//! Tells the other nodes what this one has counted, and then reads what they have.
//!
//! A node counts no more than its share of a limit between two exchanges, and each exchange writes before it reads.
//! The node that has read last therefore knows of all but one share for each other node, and that is the margin.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::windows::MAX_KEYS;
use super::{Counts, Key, Quota};
use crate::clock::Clock;
use crate::policy::time::Time;
use crate::store::rates::{self, Batch};
use crate::store::{self, Db};

/// A key, a time and a number of events.
const COUNT_BYTES: usize = 16 + 8 + 4;

/// What this node has counted since the start of the last exchange that came to its end.
#[derive(Default)]
pub(super) struct News(HashMap<Key, Count>);

struct Count {
    window: Duration,
    at: Time,
    /// Not yet in a batch. It is below zero if events that were have been given back.
    unwritten: i32,
    /// Those that use up the share.
    events: u32,
    /// Of them, those that the exchange under way will settle.
    settling: u32,
}

pub(super) struct Exchange {
    db: Db,
    clock: Clock,
    id: String,
    kind: &'static str,
    counts: Arc<Mutex<Counts>>,
    batches: i64,
    /// What could not be written waits here for the next exchange.
    unwritten: VecDeque<Batch>,
    /// The number of the last batch that was read from each other limiter.
    seen: HashMap<String, i64>,
}

impl News {
    /// Whether the quotas' shares have room for them. Any has room for its first call.
    pub fn has_room(&self, quotas: &[Quota]) -> bool {
        let fits = |quota: &Quota| {
            let asked = quotas.iter().filter(|other| other.key == quota.key).count() as u32;
            self.0.get(&quota.key).is_none_or(|count| count.events == 0 || count.events + asked <= quota.share())
        };
        self.0.len() < MAX_KEYS && quotas.iter().all(fits)
    }

    /// `change` is 1, or -1 for an event that is given back.
    pub fn add(&mut self, quota: &Quota, at: Time, change: i32) {
        let new = || Count { window: quota.window, at, unwritten: 0, events: 0, settling: 0 };
        let count = self.0.entry(quota.key).or_insert_with(new);
        (count.at, count.unwritten) = (count.at.max(at), count.unwritten.saturating_add(change));
        count.events = count.events.saturating_add(u32::from(change > 0));
    }

    /// What is to be written, by the length of its windows, with the time of the latest event.
    fn begin_exchange(&mut self) -> BTreeMap<Duration, (Time, Vec<u8>)> {
        let mut batches = BTreeMap::new();
        for (key, count) in &mut self.0 {
            count.settling = count.events;
            let unwritten = std::mem::take(&mut count.unwritten);
            if unwritten != 0 {
                let (latest, bytes) = batches.entry(count.window).or_insert((count.at, Vec::new()));
                *latest = count.at.max(*latest);
                bytes.extend([&key[..], &count.at.millis().to_be_bytes(), &unwritten.to_be_bytes()].concat());
            }
        }
        batches
    }

    fn end_exchange(&mut self) {
        self.0.retain(|_, count| {
            count.events -= std::mem::take(&mut count.settling);
            count.events > 0 || count.unwritten != 0
        });
    }
}

impl Exchange {
    pub fn new(db: Db, clock: Clock, id: String, kind: &'static str, counts: Arc<Mutex<Counts>>) -> Self {
        Self { db, clock, id, kind, counts, batches: 0, unwritten: VecDeque::new(), seen: HashMap::new() }
    }

    pub async fn run(&mut self) -> store::Result<()> {
        let news = self.counts.lock().news.begin_exchange();
        for (window, (latest, counts)) in news {
            self.batches += 1;
            let seconds = window.as_secs().try_into().unwrap_or(i64::MAX);
            self.unwritten.push_back(Batch { number: self.batches, seconds, counts, expires_at: latest + window });
        }
        self.write().await?;
        self.read().await?;
        self.counts.lock().news.end_exchange();
        Ok(())
    }

    async fn write(&mut self) -> store::Result<()> {
        let now = self.clock.now();
        self.unwritten.retain(|batch| batch.expires_at > now);
        if self.unwritten.is_empty() {
            return Ok(());
        }
        let mut tx = self.db.begin().await?;
        for batch in &self.unwritten {
            rates::add(&mut tx, &self.id, self.kind, batch).await?;
        }
        tx.commit().await?;
        self.unwritten.clear();
        Ok(())
    }

    async fn read(&mut self) -> store::Result<()> {
        let mut conn = self.db.reader();
        let others: HashMap<_, _> = rates::other_counters(&mut conn, &self.id, self.kind).await?.into_iter().collect();
        self.seen.retain(|id, _| others.contains_key(id));
        for (id, latest) in others {
            let seen = self.seen.get(&id).copied().unwrap_or(0);
            if latest > seen {
                let batches = rates::batches(&mut conn, &id, seen, latest, self.clock.now()).await?;
                batches.iter().for_each(|batch| self.take_in(batch));
                self.seen.insert(id, latest);
            }
        }
        Ok(())
    }

    fn take_in(&self, batch: &Batch) {
        let (window, now) = (Duration::from_secs(batch.seconds.unsigned_abs()), self.clock.now());
        let windows = &mut self.counts.lock().windows;
        for (key, at, change) in batch.counts.as_chunks().0.iter().filter_map(read_count) {
            match u32::try_from(change) {
                // A clock that is ahead must not make its events count for longer.
                Ok(events) => windows.add(key, window, at.min(now), events),
                Err(_) => windows.remove(key, change.unsigned_abs()),
            }
        }
    }
}

fn read_count(bytes: &[u8; COUNT_BYTES]) -> Option<(Key, Time, i32)> {
    let (key, rest) = bytes.split_first_chunk()?;
    let (at, change) = rest.split_first_chunk()?;
    Some((*key, Time::from_millis(i64::from_be_bytes(*at)), i32::from_be_bytes(*change.first_chunk()?)))
}
