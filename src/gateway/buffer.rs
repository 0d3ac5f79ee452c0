//! Counts what is kept of an upstream's answer against the caller's budget of bytes in flight.
//!
//! The upstream has done its work by now, so an answer is never refused for want of room. Those that do not fit go
//! over the budget one at a time.

use std::sync::Arc;

use axum::body::Bytes;
use tokio::sync::{Mutex, OwnedMutexGuard};

use super::watch::Watch;
use crate::http::budget::Share;

/// The right to go over the budget. One answer can be in both steps at once, so each step has its own.
#[derive(Default)]
pub struct Overdrafts {
    pub review: Arc<Mutex<()>>,
    pub framing: Arc<Mutex<()>>,
}

pub struct Buffer {
    share: Share,
    right: Arc<Mutex<()>>,
    overdraft: Option<OwnedMutexGuard<()>>,
}

struct Held {
    bytes: Vec<u8>,
    _buffer: Buffer,
}

impl Buffer {
    pub fn of(watch: &Watch, overdraft: &Arc<Mutex<()>>) -> Self {
        let share = watch.gateway.app.budget.share(&watch.caller.credential().lineage);
        Self { share, right: Arc::clone(overdraft), overdraft: None }
    }

    /// Returns once `size` bytes may be kept.
    pub async fn fit(&mut self, size: usize) {
        if self.overdraft.is_none() && self.share.grow_to(size).is_err() {
            self.overdraft = Some(Arc::clone(&self.right).lock_owned().await);
        }
    }

    pub fn clear(&mut self) {
        self.share.clear();
        self.overdraft = None;
    }

    /// What has been counted stays so until these bytes have been sent.
    pub fn hand_over(self, bytes: Vec<u8>) -> Bytes {
        Bytes::from_owner(Held { bytes, _buffer: self })
    }
}

impl AsRef<[u8]> for Held {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}
