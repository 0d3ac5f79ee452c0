//! Values that one request leaves for another, which may come to any node. Each is encrypted, and taken once.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::sync::oneshot;

use super::change::Database;
use super::node::Node;
use crate::clock::Clock;
use crate::crypto::keys::MasterKey;
use crate::crypto::secret::Fingerprint;
use crate::error::Result;
use crate::mcp::bridge::{Mailbox, outcome_address};
use crate::policy::time::HOUR;
use crate::store::handovers;
use crate::store::sealed::handover_place;

const LIFETIME: Duration = HOUR;
const SHORTEST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub(super) struct Handovers {
    db: Database,
    clock: Clock,
    master_key: Arc<MasterKey>,
}

impl Handovers {
    pub fn new(node: &Node) -> Self {
        Self { db: node.db.clone(), clock: node.clock.clone(), master_key: Arc::clone(&node.master_key) }
    }

    /// `address` must hold something random, and whatever the taker has to prove. Without a value, it waits for one.
    pub async fn leave(&self, address: &str, value: Option<&[u8]>) -> Result<()> {
        let id = id_of(address);
        let sealed = value.map(|value| self.master_key.seal(&handover_place(&id), value)).transpose()?;
        let mut tx = self.db.begin().await?;
        handovers::insert(&mut tx, &id, sealed.as_deref(), self.clock.now() + LIFETIME).await?;
        Ok(tx.commit().await?)
    }

    pub async fn take(&self, address: &str) -> Result<Option<Vec<u8>>> {
        let (id, mut tx) = (id_of(address), self.db.begin().await?);
        let sealed = handovers::take(&mut tx, &id, self.clock.now()).await?;
        tx.commit().await?;
        Ok(sealed.map(|sealed| self.master_key.open(&handover_place(&id), &sealed)).transpose()?)
    }

    async fn is_filled(&self, address: &str) -> Result<Option<bool>> {
        Ok(handovers::is_filled(&mut self.db.reader(), &id_of(address), self.clock.now()).await?)
    }

    async fn fill(&self, address: &str, value: &[u8]) -> Result<bool> {
        // A made-up address costs no write.
        if self.is_filled(address).await? != Some(false) {
            return Ok(false);
        }
        let (id, mut tx) = (id_of(address), self.db.begin().await?);
        let is_filled = handovers::fill(&mut tx, &id, &self.master_key.seal(&handover_place(&id), value)?).await?;
        tx.commit().await?;
        Ok(is_filled)
    }

    /// Through outages, until the value has come, its time is up or nobody wants it any more.
    async fn wait_for(&self, address: &str, mut taker: oneshot::Sender<Vec<u8>>) -> Result<()> {
        let began = tokio::time::Instant::now();
        while !taker.is_closed() && matches!(self.is_filled(address).await, Ok(Some(false)) | Err(_)) {
            let pause = (began.elapsed() / 20).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
            drop(tokio::time::timeout(pause, taker.closed()).await);
        }
        if self.take(address).await?.is_some_and(|value| taker.send(value).is_err()) {
            self.take(&outcome_address(address)).await?;
        }
        Ok(())
    }
}

/// In tasks of their own, because the gateway may suspend or drop a request at any point.
impl Mailbox for Handovers {
    fn expect(&self, address: String) -> BoxFuture<'static, BoxFuture<'static, Option<Vec<u8>>>> {
        let (handovers, (opening, opened), (taker, taken)) =
            (self.clone(), oneshot::channel::<()>(), oneshot::channel());
        tokio::spawn(async move {
            handovers.leave(&address, None).await?;
            drop(opening);
            handovers.wait_for(&address, taker).await
        });
        opened.map(|_| taken.map(Result::ok).boxed()).boxed()
    }

    fn deliver(&self, address: String, message: Vec<u8>) -> BoxFuture<'static, bool> {
        let handovers = self.clone();
        tokio::spawn(async move { handovers.fill(&address, &message).await })
            .map(|filled| matches!(filled, Ok(Ok(true))))
            .boxed()
    }
}

fn id_of(address: &str) -> String {
    hex::encode(Fingerprint::of(address).0)
}
