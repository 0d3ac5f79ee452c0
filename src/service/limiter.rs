//! Sliding windows in this node's memory: no span of a window's length holds more than its limit.

use std::collections::VecDeque;
use std::net::{IpAddr, Ipv6Addr};
use std::time::Duration;

use parking_lot::Mutex;
use quick_cache::unsync::Cache;

use crate::crypto::secret::Fingerprint;
use crate::error::Error;
use crate::policy::time::{MINUTE, Time};

const MAX_KEYS: usize = 100_000;
/// Events this close together share an entry, which bounds a window's memory whatever its limit.
const GRAIN: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
pub(super) struct Quota {
    key: Fingerprint,
    limit: u32,
    window: Duration,
}

impl Quota {
    /// `key` names what is counted, such as `["sign-in", name]`. It is hashed, so its length is free.
    pub fn per_minute(key: &[&str], limit: u32) -> Self {
        Self { key: Fingerprint::of(key.join("\0")), limit, window: MINUTE }
    }

    pub fn per(self, window: Duration) -> Self {
        Self { window, ..self }
    }
}

pub(super) struct Exceeded {
    pub limit: u32,
    pub retry_after: u64,
}

impl Exceeded {
    pub fn of(self, what: &'static str) -> Error {
        Error::Throttled { what, retry_after: self.retry_after }
    }
}

/// The time of an entry's latest event, and how many it holds.
type Window = VecDeque<(Time, u32)>;

pub(super) struct Limiter(Mutex<Cache<Fingerprint, Window>>);

impl Default for Limiter {
    fn default() -> Self {
        Self(Mutex::new(Cache::new(MAX_KEYS)))
    }
}

impl Limiter {
    /// Counts one event in every quota, or in none.
    pub fn take(&self, quotas: &[Quota], now: Time) -> Result<(), Exceeded> {
        let mut windows = self.0.lock();
        Self::room_in(&windows, quotas, now)?;
        for quota in quotas {
            if windows.get(&quota.key).is_none() {
                windows.insert(quota.key, Window::new());
            }
            let Some(mut window) = windows.get_mut(&quota.key) else {
                continue;
            };
            window.retain(|(time, _)| *time + quota.window > now);
            match window.back_mut() {
                Some((time, count)) if time.floor(GRAIN) >= now.floor(GRAIN) => {
                    *time = now.max(*time);
                    *count += 1;
                }
                _ => window.push_back((now, 1)),
            }
        }
        Ok(())
    }

    /// Whether `take` would succeed.
    pub fn has_room(&self, quotas: &[Quota], now: Time) -> Result<(), Exceeded> {
        Self::room_in(&self.0.lock(), quotas, now)
    }

    /// Undoes a `take`. Counting first and giving back on success keeps parallel guesses within the limit.
    pub fn give_back(&self, quotas: &[Quota]) {
        let mut windows = self.0.lock();
        for quota in quotas {
            if let Some(mut window) = windows.get_mut(&quota.key)
                && let Some((_, count)) = window.iter_mut().rfind(|(_, count)| *count > 0)
            {
                *count -= 1;
            }
        }
    }

    fn room_in(windows: &Cache<Fingerprint, Window>, quotas: &[Quota], now: Time) -> Result<(), Exceeded> {
        let exceeded = quotas.iter().enumerate().filter_map(|(position, quota)| {
            // A quota that is named several times counts as many events.
            let mut counted = quotas[..position].iter().filter(|earlier| earlier.key == quota.key).count() as u32;
            if counted > 0 && counted >= quota.limit {
                return Some(Exceeded { limit: quota.limit, retry_after: quota.window.as_secs() });
            }
            // Counting back from the newest, the entry that fills the quota is the one to wait out.
            let (time, _) = windows.get(&quota.key)?.iter().rev().find(|(_, count)| {
                counted += count;
                counted >= quota.limit
            })?;
            let wait = (*time + quota.window).since(now);
            let retry_after = wait.as_secs() + u64::from(wait.subsec_nanos() > 0);
            (retry_after > 0).then_some(Exceeded { limit: quota.limit, retry_after })
        });
        exceeded.max_by_key(|exceeded| exceeded.retry_after).map_or(Ok(()), Err)
    }
}

/// What counts as one source: an IPv4 address, or the /64 that one IPv6 customer has.
pub(super) fn source(address: IpAddr) -> String {
    match address.to_canonical() {
        IpAddr::V4(address) => address.to_string(),
        IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() & (u128::MAX << 64)).to_string(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_minute_holds_more_than_the_limit() {
        let limiter = Limiter::default();
        let quota = [Quota::per_minute(&["key"], 5)];
        let attempts = (0..600).map(|step| Time::from_millis(step * 700));
        let allowed: Vec<_> = attempts.filter(|now| limiter.take(&quota, *now).is_ok()).collect();
        assert!(allowed.len() >= 30, "{}", allowed.len());
        assert!(allowed.windows(6).all(|six| six[5].since(six[0]) >= MINUTE));
    }

    #[test]
    fn a_refusal_counts_nowhere_and_says_when_to_retry() {
        let limiter = Limiter::default();
        let (wide, narrow) = (Quota::per_minute(&["wide"], 2), Quota::per_minute(&["narrow"], 1));
        assert!(limiter.take(&[wide, narrow], Time::from_seconds(0)).is_ok());
        let exceeded = limiter.take(&[wide, narrow], Time::from_millis(20_500)).err().unwrap();
        assert_eq!((exceeded.limit, exceeded.retry_after), (1, 40));
        assert!(limiter.take(&[wide], Time::from_seconds(21)).is_ok());
        assert!(limiter.take(&[narrow], Time::from_seconds(60)).is_ok());
    }
}
