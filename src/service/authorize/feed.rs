//! Lets a guard repeat answers in its own process, under the rules of the cache (`service/cache`).
//!
//! 1. The guard notes the time and asks for the [changes](Feed::changes) since its cursor. The node reads the log only
//!    then, so its own lease adds nothing to the guard's.
//! 2. The guard sends its cursor with a check. The answer may be [reused](Feed::reuse) only if that node had acted on
//!    the cursor's entry, so whatever the answer has missed is still to come in the feed.
//! 3. The guard [reports](Feed::count) what it has allowed.

mod reports;
mod reuse;
mod ticket;

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::clock::Clock;
use crate::crypto::keys::MacKey;
use crate::error::{Error, Result};
use crate::service::cache::Cache;
use crate::service::calls::Calls;
use crate::service::change::Database;
use crate::service::model::Resource;
use crate::service::node::Node;
use crate::service::usage::Usage;
use crate::store::changes::{Entry, Subject};
use crate::wire::feed::FeedAnswer;

/// Past this many, a guard is told to drop everything.
const MAX_CHANGED: usize = 2_000;

pub struct Feed {
    db: Database,
    clock: Clock,
    cache: Arc<Cache>,
    mac_key: Arc<MacKey>,
    usage: Arc<Usage>,
    calls: Arc<Calls>,
}

impl Feed {
    pub(in crate::service) fn new(node: &Node, usage: &Arc<Usage>, calls: &Arc<Calls>) -> Arc<Self> {
        Arc::new(Self {
            db: node.db.clone(),
            clock: node.clock.clone(),
            cache: Arc::clone(&node.cache),
            mac_key: Arc::clone(&node.mac_key),
            usage: Arc::clone(usage),
            calls: Arc::clone(calls),
        })
    }

    /// All that was committed after `cursor` and before now, as far as it can concern the resource.
    pub(crate) async fn changes(&self, resource: &Resource, cursor: Option<&str>) -> Result<FeedAnswer> {
        self.cache.catch_up().await?;
        let (entries, last) = self.cache.with_history(|history| {
            let since = cursor.and_then(number_in).map(|number| Vec::from_iter(history.since(number)));
            (since.unwrap_or_default(), history.last())
        });
        let last = last.ok_or_else(|| Error::Unavailable(anyhow::anyhow!("the change log is empty")))?;
        let news = entries.split_first().filter(|(seen, _)| Some(self.cursor_at(seen).as_str()) == cursor);
        let changed = news.and_then(|(_, news)| self.changed_in(news, resource));
        Ok(FeedAnswer {
            cursor: self.cursor_at(&last),
            drop_all: changed.is_none(),
            changed: changed.into_iter().flatten().collect(),
        })
    }

    /// `None` if anything may have.
    fn changed_in(&self, news: &[Arc<Entry>], resource: &Resource) -> Option<BTreeSet<String>> {
        let mut changed = BTreeSet::new();
        for subject in news.iter().flat_map(|entry| entry.subjects()) {
            match subject {
                Subject::Credential(id) | Subject::User(id) | Subject::Client(id) if changed.len() < MAX_CHANGED => {
                    changed.insert(self.label(resource, &id));
                }
                Subject::Resource(id) if id != resource.id => {}
                _ => return None,
            }
        }
        Some(changed)
    }

    /// A name for a credential, user or client that means nothing to a resource until an answer of its own has it.
    fn label(&self, resource: &Resource, id: &str) -> String {
        hex::encode(&self.mac_key.tag("feed label", &[resource.id.as_bytes(), id.as_bytes()])[..8])
    }

    /// The tag tells histories apart. The key is in it, since a node with another would give other labels.
    fn cursor_at(&self, Entry { number, tag, .. }: &Entry) -> String {
        let tag = self.mac_key.tag("feed cursor", &[&number.to_be_bytes(), tag.as_deref().unwrap_or_default()]);
        format!("{number}.{}", hex::encode(&tag[..16]))
    }
}

fn number_in(cursor: &str) -> Option<i64> {
    cursor.split_once('.')?.0.parse().ok()
}
