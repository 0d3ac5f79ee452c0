//! A node's bridges: one for each user of each server that needs one, with a bound on those that are processes.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::sync::watch;

use super::process::{self, Launch, Output};
use super::{Endpoint, Failure, MAX_BRIDGED, Upstream, bridged_capabilities, sse};
use crate::crypto::secret::Fingerprint;
use crate::mcp::bridge::channel::Channel;
use crate::mcp::bridge::{Bridge, Dial, Mailbox};
use crate::mcp::client::{Client, Rules};

/// For an idle process to make way. Its supervisor kills it well within this.
const EXIT_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Key {
    pub resource_id: String,
    /// `None` for an import that no user asked for.
    pub user_id: Option<String>,
    /// Of the command or URL and the credentials. With any change, it is another bridge.
    pub version: Fingerprint,
    pub is_sse: bool,
}

pub struct Pool {
    mailbox: Arc<dyn Mailbox>,
    bridges: Mutex<HashMap<Key, Entry>>,
    processes: watch::Sender<usize>,
    max_processes: AtomicUsize,
    /// For each resource, the process that has written last since this was taken.
    outputs: Mutex<HashMap<String, Arc<Output>>>,
}

struct Entry {
    bridge: Arc<Bridge<Failure>>,
    is_process: bool,
}

/// A place among a node's processes.
struct Slot(watch::Sender<usize>);

impl Pool {
    pub fn new(mailbox: Arc<dyn Mailbox>) -> Arc<Self> {
        let (bridges, processes, max_processes, outputs) = Default::default();
        Arc::new(Self { mailbox, bridges, processes, max_processes, outputs })
    }

    pub fn get(&self, key: &Key) -> Option<Arc<Bridge<Failure>>> {
        self.bridges.lock().get(key).map(|entry| Arc::clone(&entry.bridge))
    }

    pub fn add_process(self: &Arc<Self>, key: Key, launch: Launch) -> Arc<Bridge<Failure>> {
        let (pool, launch, resource_id) = (Arc::downgrade(self), Arc::new(launch), key.resource_id.clone());
        let dial = move || {
            let (pool, launch, resource_id) = (pool.clone(), Arc::clone(&launch), resource_id.clone());
            let start = async move {
                let slot = pool.upgrade().ok_or(Failure::Full)?.take_slot().await?;
                let on_output = move |output: &Arc<Output>| {
                    pool.upgrade()
                        .inspect(|pool| drop(pool.outputs.lock().insert(resource_id.clone(), Arc::clone(output))));
                };
                process::start(&launch, on_output, slot)
            };
            start.boxed()
        };
        self.add(key, Box::new(dial), true)
    }

    /// Over HTTP+SSE if the key says so, and otherwise over Streamable HTTP.
    pub fn add_remote(&self, key: Key, endpoint: Endpoint) -> Arc<Bridge<Failure>> {
        let is_sse = key.is_sse;
        let dial = move || {
            let endpoint = endpoint.clone();
            let open = async move {
                if is_sse {
                    return sse::open(&endpoint).await;
                }
                let client =
                    Client::new(Upstream::Http(endpoint), Rules { max_message: MAX_BRIDGED, is_lenient: false });
                Ok(Channel::over(client, |_, fault| fault.into()))
            };
            open.boxed()
        };
        self.add(key, Box::new(dial), false)
    }

    pub fn set_max_processes(&self, max: usize) {
        self.max_processes.store(max, Ordering::Relaxed);
    }

    pub fn keys(&self) -> Vec<Key> {
        self.bridges.lock().keys().cloned().collect()
    }

    /// A process is ended at once. Calls to a URL go on, as they do without a bridge, and learn why if they fail.
    pub fn retire(&self, key: &Key) {
        let is_busy = self.bridges.lock().get(key).is_some_and(|entry| !entry.is_process && entry.bridge.is_busy());
        if !is_busy {
            self.close(key);
        }
    }

    fn close(&self, key: &Key) {
        let entry = self.bridges.lock().remove(key);
        entry.inspect(|entry| entry.bridge.close());
    }

    /// Stops the servers that nobody needs, and starts again those that somebody waits for.
    pub fn tend(&self, timeout: Duration) {
        self.bridges.lock().retain(|_, Entry { bridge, .. }| {
            bridge.stop_if_idle_for(timeout);
            bridge.revive();
            // Whoever has just been given it could start a process that nobody would end.
            !bridge.is_abandoned_for(timeout) || Arc::strong_count(bridge) > 1
        });
    }

    /// Returns when the processes have ended.
    pub async fn close_all(&self) {
        self.keys().iter().for_each(|key| self.close(key));
        drop(tokio::time::timeout(EXIT_TIMEOUT, self.processes.subscribe().wait_for(|count| *count == 0)).await);
    }

    /// The last lines of each resource whose processes have written anything since the last time.
    pub fn take_outputs(&self) -> Vec<(String, Vec<String>)> {
        let outputs = std::mem::take(&mut *self.outputs.lock());
        outputs.into_iter().map(|(resource_id, output)| (resource_id, output.lines())).collect()
    }

    fn add(&self, key: Key, dial: Dial<Failure>, is_process: bool) -> Arc<Bridge<Failure>> {
        let new =
            || Entry { bridge: Bridge::new(dial, bridged_capabilities(), Some(Arc::clone(&self.mailbox))), is_process };
        Arc::clone(&self.bridges.lock().entry(key).or_insert_with(new).bridge)
    }

    /// When all are taken, the process that has been idle longest makes way.
    async fn take_slot(&self) -> Result<Slot, Failure> {
        let deadline = tokio::time::Instant::now() + EXIT_TIMEOUT;
        let mut changes = self.processes.subscribe();
        loop {
            let max = self.max_processes.load(Ordering::Relaxed);
            if self.processes.send_if_modified(|count| *count < max && std::mem::replace(count, *count + 1) < max) {
                return Ok(Slot(self.processes.clone()));
            }
            // With none idle, one that is ending may still give its place up.
            let until = if self.stop_longest_idle() { deadline } else { deadline - EXIT_TIMEOUT * 3 / 4 };
            let has_room = tokio::time::timeout_at(until, changes.wait_for(|count| *count < max)).await.is_ok();
            if !has_room {
                return Err(Failure::Full);
            }
        }
    }

    fn stop_longest_idle(&self) -> bool {
        let bridges = self.bridges.lock();
        let processes = bridges.values().filter(|entry| entry.is_process);
        let idle = processes.filter_map(|Entry { bridge, .. }| Some((bridge.idle_for()?, bridge)));
        idle.max_by_key(|(idle, _)| *idle).inspect(|(_, bridge)| bridge.stop_if_idle_for(Duration::ZERO)).is_some()
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.0.send_modify(|count| *count -= 1);
    }
}
