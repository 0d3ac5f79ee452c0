//! The latest entries of the change log that the cache has acted on, for guards that follow it.

use std::collections::VecDeque;
use std::sync::Arc;

use crate::store::changes::{Entry, KEPT};

/// It has no gaps.
#[derive(Default)]
pub struct History(VecDeque<Arc<Entry>>);

impl History {
    pub(super) fn extend(&mut self, news: &[Entry]) {
        self.0.extend(news.iter().cloned().map(Arc::new));
        self.0.drain(..self.0.len().saturating_sub(KEPT as usize));
    }

    /// After a gap.
    pub(super) fn start_at(&mut self, entry: Option<&Entry>) {
        self.0 = entry.cloned().map(Arc::new).into_iter().collect();
    }

    pub fn last(&self) -> Option<Arc<Entry>> {
        self.0.back().cloned()
    }

    /// The entry `number` and all after it, or none if it is not here.
    pub fn since(&self, number: i64) -> impl Iterator<Item = Arc<Entry>> {
        let start = self.0.binary_search_by_key(&number, |entry| entry.number).unwrap_or(self.0.len());
        self.0.range(start..).cloned()
    }
}
