//! Rates. A node counts in its own memory, and on PostgreSQL it exchanges its counts with the other nodes.

mod exchange;
#[cfg(test)]
mod tests;
mod windows;

use std::net::{IpAddr, Ipv6Addr};
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use parking_lot::Mutex;

use self::exchange::{Exchange, News};
use self::windows::Windows;
use super::grouped::Grouped;
use crate::clock::Clock;
use crate::crypto::keys::MacKey;
use crate::crypto::new_id;
use crate::crypto::secret::Fingerprint;
use crate::error::{Error, Result};
use crate::policy::time::MINUTE;
use crate::store::Db;

/// A node may count this part of a limit before it must hear from the others.
const SHARES: u32 = 10;

type Key = [u8; 16];

#[derive(Clone, Copy)]
pub(super) struct Quota {
    key: Key,
    limit: u32,
    window: Duration,
}

pub(super) struct Exceeded {
    pub limit: u32,
    pub retry_after: u64,
}

/// Why an event has not been counted.
pub(super) enum Uncounted {
    Exceeded(Exceeded),
    /// This node has used up its share. Ask again after [`Limiter::exchange`].
    ShareIsUsed,
}

pub(super) struct Limiter {
    clock: Clock,
    counts: Arc<Mutex<Counts>>,
    /// `None` for a node that is alone.
    shared: Option<Shared>,
}

struct Shared {
    mac_key: Arc<MacKey>,
    exchanges: Grouped<(), ()>,
}

#[derive(Default)]
struct Counts {
    windows: Windows,
    news: News,
}

impl Quota {
    /// `key` names what is counted, such as `["sign-in", name]`. It is hashed, so its length is free.
    pub fn per_minute(key: &[&str], limit: u32) -> Self {
        Self { key: shortened(Fingerprint::of(key.join("\0")).0), limit, window: MINUTE }
    }

    pub fn per(self, window: Duration) -> Self {
        Self { window, ..self }
    }

    fn share(&self) -> u32 {
        (self.limit / SHARES).max(1)
    }
}

fn shortened(hash: [u8; 32]) -> Key {
    hash.first_chunk().copied().unwrap_or_default()
}

impl Exceeded {
    pub fn of(self, what: &'static str) -> Error {
        Error::Throttled { what, retry_after: self.retry_after }
    }
}

impl Limiter {
    pub fn alone(clock: &Clock) -> Self {
        Self { clock: clock.clone(), counts: Arc::default(), shared: None }
    }

    /// It shares its counts with every other limiter of its kind.
    pub fn shared(clock: &Clock, db: &Db, mac_key: &Arc<MacKey>, kind: &'static str) -> Result<Self> {
        let (alone, id) = (Self::alone(clock), new_id("cnt", clock.now())?);
        let exchange = Exchange::new(db.clone(), clock.clone(), id, kind, Arc::clone(&alone.counts));
        let exchange = Arc::new(tokio::sync::Mutex::new(exchange));
        let exchanges = Grouped::start(move |askers| {
            Arc::clone(&exchange).lock_owned().then(async |mut exchange| exchange.run().await.map(|()| askers))
        });
        Ok(Self { shared: Some(Shared { mac_key: Arc::clone(mac_key), exchanges }), ..alone })
    }

    /// Counts one event in every quota, or in none. It may wait for the database, so never call it in a transaction.
    pub async fn take(&self, quotas: &[Quota]) -> Result<Result<(), Exceeded>> {
        loop {
            match self.try_take(quotas) {
                Ok(()) => return Ok(Ok(())),
                Err(Uncounted::Exceeded(exceeded)) => return Ok(Err(exceeded)),
                Err(Uncounted::ShareIsUsed) => self.exchange().boxed().await?,
            }
        }
    }

    /// [`Self::take`], with `what` as the error.
    pub async fn require(&self, quotas: &[Quota], what: &'static str) -> Result<()> {
        self.take(quotas).await?.map_err(|exceeded| exceeded.of(what))
    }

    /// [`Self::take`] for a transaction that can begin again.
    pub fn try_take(&self, quotas: &[Quota]) -> Result<(), Uncounted> {
        let (quotas, mut counts) = (self.keyed(quotas), self.counts.lock());
        counts.windows.have_room(&quotas, self.clock.now()).map_err(Uncounted::Exceeded)?;
        counts.news.has_room(&quotas).then(|| self.count(&mut counts, &quotas)).ok_or(Uncounted::ShareIsUsed)
    }

    /// [`Self::take`] for one that cannot. It misses what other nodes have counted since the last exchange.
    pub fn take_at_once(&self, quotas: &[Quota]) -> Result<(), Exceeded> {
        let (quotas, mut counts) = (self.keyed(quotas), self.counts.lock());
        counts.windows.have_room(&quotas, self.clock.now()).map(|()| self.count(&mut counts, &quotas))
    }

    /// For a limit on this node's own work, of which no other node hears.
    pub fn take_here(&self, quota: Quota) -> Result<(), Exceeded> {
        let (now, windows) = (self.clock.now(), &mut self.counts.lock().windows);
        windows.have_room(&[quota], now).map(|()| windows.add(quota.key, quota.window, now, 1))
    }

    /// Whether none of the quotas is known to be full.
    pub fn has_room(&self, quotas: &[Quota]) -> Result<(), Exceeded> {
        let quotas = self.keyed(quotas);
        self.counts.lock().windows.have_room(&quotas, self.clock.now())
    }

    /// Undoes a `take`. Counting first and giving back on success keeps parallel guesses within the limit.
    pub fn give_back(&self, quotas: &[Quota]) {
        let (quotas, mut counts) = (self.keyed(quotas), self.counts.lock());
        for quota in &quotas {
            counts.windows.remove(quota.key, 1);
            self.shared.iter().for_each(|_| counts.news.add(quota, self.clock.now(), -1));
        }
    }

    /// Returns once the other nodes can read all that this one had counted, and it has read what they have written.
    pub async fn exchange(&self) -> Result<()> {
        match &self.shared {
            Some(shared) => shared.exchanges.ask(()).await,
            None => Ok(()),
        }
    }

    fn count(&self, counts: &mut Counts, quotas: &[Quota]) {
        let now = self.clock.now();
        for quota in quotas {
            counts.windows.add(quota.key, quota.window, now, 1);
            self.shared.iter().for_each(|_| counts.news.add(quota, now, 1));
        }
    }

    /// A key may name what was typed as a login, which is sometimes a password. So the database gets no plain hash.
    fn keyed(&self, quotas: &[Quota]) -> Vec<Quota> {
        let key = |quota: &Quota| self.shared.as_ref().map(|it| shortened(it.mac_key.tag("rate", &[&quota.key])));
        quotas.iter().map(|quota| Quota { key: key(quota).unwrap_or(quota.key), ..*quota }).collect()
    }
}

/// What counts as one source: an IPv4 address, or the /64 that one IPv6 customer has.
pub(super) fn source(address: IpAddr) -> String {
    match address.to_canonical() {
        IpAddr::V4(address) => address.to_string(),
        IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() & (u128::MAX << 64)).to_string(),
    }
}
