//! Tells a database that does not answer from a node that has many reads to make, or little time to run.

use std::pin::pin;
use std::time::Duration;

use tokio::sync::{Semaphore, SemaphorePermit, watch};

use crate::store::{self, StoreError};

/// Three seconds in all. A node that is kept from running loses one tick by it, however long that lasts.
const TICK: Duration = Duration::from_millis(100);
const TICKS: usize = 30;
/// No more than the pool has connections, so that a renewal never queues behind a crowd.
const AT_ONCE: usize = 4;

pub struct Reads {
    slots: Semaphore,
    timed_out: watch::Sender<()>,
}

impl Default for Reads {
    fn default() -> Self {
        Self { slots: Semaphore::new(AT_ONCE), timed_out: watch::Sender::new(()) }
    }
}

impl Reads {
    /// For a read that the database has been asked for.
    pub async fn in_time<T, E: From<StoreError>>(&self, read: impl Future<Output = Result<T, E>>) -> Result<T, E> {
        let mut read = pin!(read);
        for _ in 0..TICKS {
            if let Ok(outcome) = tokio::time::timeout(TICK, &mut read).await {
                return outcome;
            }
        }
        self.timed_out.send_replace(());
        Err(StoreError::Timeout.into())
    }

    /// For a wait behind other reads, which may last for as long as those are answered.
    pub async fn behind_others<T>(&self, wait: impl Future<Output = T>) -> store::Result<T> {
        let mut timed_out = self.timed_out.subscribe();
        tokio::select! {
            biased;
            _ = timed_out.changed() => Err(StoreError::Timeout),
            outcome = wait => Ok(outcome),
        }
    }

    pub async fn slot(&self) -> store::Result<SemaphorePermit<'_>> {
        self.behind_others(self.slots.acquire()).await?.map_err(|_| StoreError::Timeout)
    }
}
