//! The answers that valetkey has let the guard keep.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use quick_cache::Weighter;
use quick_cache::unsync::Cache;

use super::question::{Fingerprint, Question};
use crate::wire::feed::Reuse;
use crate::wire::lease::Moment;
use crate::wire::{CheckAnswer, Identity};

const MAX_BYTES: u64 = 64 * 1024 * 1024;
/// Of an answer without its ticket, whose length callers can choose.
const USUAL_BYTES: u64 = 800;

pub struct Kept {
    /// Tells it from all that were kept before.
    pub number: u64,
    pub identity: Arc<Identity>,
    pub action: Option<String>,
    pub reuse: Reuse,
    asked: Moment,
}

pub struct Answers {
    kept: Cache<Fingerprint, Arc<Kept>, ByBytes>,
    count: u64,
}

#[derive(Clone)]
struct ByBytes;

impl Weighter<Fingerprint, Arc<Kept>> for ByBytes {
    fn weight(&self, _: &Fingerprint, kept: &Arc<Kept>) -> u64 {
        USUAL_BYTES + kept.reuse.ticket.len() as u64
    }
}

impl Default for Answers {
    fn default() -> Self {
        Self { kept: Cache::with_weighter(MAX_BYTES, ByBytes), count: 0 }
    }
}

impl Answers {
    pub fn get(&self, question: &Question, now: Moment) -> Option<Arc<Kept>> {
        let live = |key: &Fingerprint| {
            self.kept.get(key).filter(|kept| kept.asked.until(now) < Duration::from_millis(kept.reuse.for_ms))
        };
        live(&question.subject).or_else(|| live(&question.exactly()?)).cloned()
    }

    /// If valetkey lets it be reused.
    pub fn insert(&mut self, question: &Question, asked: Moment, answer: &CheckAnswer) {
        let (Some(reuse), Some(identity)) = (answer.reuse.clone(), &answer.identity) else {
            return;
        };
        let (identity, action) = (Arc::new(identity.clone()), answer.action.clone());
        let key = question.exactly().filter(|_| !reuse.any_arguments).unwrap_or(question.subject);
        self.count += 1;
        self.kept.insert(key, Arc::new(Kept { number: self.count, identity, action, reuse, asked }));
    }

    pub fn evict(&mut self, changed: &[String]) {
        if !changed.is_empty() {
            let changed: HashSet<&String> = changed.iter().collect();
            self.kept.retain(|_, kept| !kept.reuse.depends_on.iter().any(|label| changed.contains(label)));
        }
    }

    pub fn clear(&mut self) {
        self.kept.clear();
    }
}
