//! Counts each credential's open requests and streams, so that none can take all of an upstream's places.

use std::sync::Arc;

use axum::http::StatusCode;
use foldhash::HashMap;
use parking_lot::Mutex;

use crate::mcp::refusal::Refusal;

/// At one resource, on one node.
const MAX_OPEN: usize = 256;

/// By lineage, so that rotating a key gives no more.
#[derive(Clone, Default)]
pub struct ConcurrencySlots(Arc<Mutex<HashMap<Arc<str>, usize>>>);

pub struct Slot {
    slots: ConcurrencySlots,
    lineage: Arc<str>,
}

impl ConcurrencySlots {
    pub fn take(&self, lineage: &str) -> Result<Slot, Refusal> {
        let (lineage, mut counts) = (Arc::from(lineage), self.0.lock());
        let open = counts.entry(Arc::clone(&lineage)).or_default();
        if *open >= MAX_OPEN {
            let message = format!("This credential has {MAX_OPEN} requests and streams open. Nothing was done.");
            return Err(Refusal::new(StatusCode::TOO_MANY_REQUESTS, message).retry_after(Some(5)));
        }
        *open += 1;
        Ok(Slot { slots: self.clone(), lineage })
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        let mut counts = self.slots.0.lock();
        match counts.get_mut(&self.lineage) {
            Some(open) if *open > 1 => *open -= 1,
            _ => drop(counts.remove(&self.lineage)),
        }
    }
}
