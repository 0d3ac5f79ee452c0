//! Sliding windows in memory: no span of a window's length holds more than its limit.

use std::collections::VecDeque;
use std::time::Duration;

use quick_cache::unsync::Cache;

use super::{Exceeded, Key, Quota};
use crate::policy::time::Time;

pub(super) const MAX_KEYS: usize = 100_000;
/// Events this close together share an entry, which bounds a window's memory whatever its limit.
const GRAIN: Duration = Duration::from_secs(1);

/// The time of an entry's latest event, and how many it holds. The oldest is first.
type Window = VecDeque<(Time, u32)>;

pub(super) struct Windows(Cache<Key, Window>);

impl Default for Windows {
    fn default() -> Self {
        Self(Cache::new(MAX_KEYS))
    }
}

impl Windows {
    /// Another node's events can be older than our latest.
    pub fn add(&mut self, key: Key, length: Duration, at: Time, events: u32) {
        if self.0.get(&key).is_none() {
            self.0.insert(key, Window::new());
        }
        let Some(mut window) = self.0.get_mut(&key) else {
            return;
        };
        window.retain(|(time, _)| *time + length > at);
        let place = window.partition_point(|(time, _)| time.floor(GRAIN) < at.floor(GRAIN));
        match window.get_mut(place).filter(|(time, _)| time.floor(GRAIN) == at.floor(GRAIN)) {
            Some((time, count)) => (*time, *count) = (at.max(*time), count.saturating_add(events)),
            None => window.insert(place, (at, events)),
        }
    }

    /// The latest ones.
    pub fn remove(&mut self, key: Key, mut events: u32) {
        for (_, count) in self.0.get_mut(&key).iter_mut().flat_map(|window| window.iter_mut().rev()) {
            let removed = events.min(*count);
            (*count, events) = (*count - removed, events - removed);
        }
    }

    pub fn have_room(&self, quotas: &[Quota], now: Time) -> Result<(), Exceeded> {
        let exceeded = quotas.iter().enumerate().filter_map(|(position, quota)| {
            // A quota that is named several times counts as many events.
            let mut counted = quotas[..position].iter().filter(|earlier| earlier.key == quota.key).count() as u32;
            if counted > 0 && counted >= quota.limit {
                return Some(Exceeded { limit: quota.limit, retry_after: quota.window.as_secs() });
            }
            // Counting back from the newest, the entry that fills the quota is the one to wait out.
            let (time, _) = self.0.get(&quota.key)?.iter().rev().find(|(_, count)| {
                counted = counted.saturating_add(*count);
                counted >= quota.limit
            })?;
            let wait = (*time + quota.window).since(now);
            let retry_after = wait.as_secs() + u64::from(wait.subsec_nanos() > 0);
            (retry_after > 0).then_some(Exceeded { limit: quota.limit, retry_after })
        });
        exceeded.max_by_key(|exceeded| exceeded.retry_after).map_or(Ok(()), Err)
    }
}
