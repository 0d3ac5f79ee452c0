//! Keeps catalogs up with their upstreams: when to read the tools again, and which requests wait for that.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use parking_lot::Mutex;

use super::Gateway;
use crate::error::Result;
use crate::mcp::Era;
use crate::mcp::bridge::START_TIMEOUT;
use crate::policy::catalog::import::Import;
use crate::policy::catalog::{Hint, MAX_ACTION_NAME};
use crate::policy::time::Time;
use crate::service::caller::Caller;
use crate::service::model::Resource;
use crate::service::resources::{Listing, Pins};
use crate::service::upstreams::Reader;
use crate::upstream::Upstream;

const SHORTEST_RETRY: Duration = Duration::from_secs(1);
const LONGEST_RETRY: Duration = Duration::from_secs(30);
/// How long a request waits for an import.
const IMPORT_WAIT: Duration = Duration::from_secs(3);
/// The same for a call whose hint is too old, if the upstream was answering. Not waiting would let it run on that hint.
const HINT_WAIT: Duration = Duration::from_secs(25);
/// After an import that did not bring the tool that was called, such calls are refused without another.
const PAUSE: Duration = Duration::from_secs(10);
/// A call does not rest on a hint that is older than this. At half of it, calls have the tools read in the background.
const HINT_LIFETIME: Duration = Duration::from_secs(60);
/// For a server that nobody calls.
const PERIOD: Duration = Duration::from_secs(15 * 60);

#[derive(Default)]
pub struct Schedule {
    state: Mutex<State>,
    /// Held for the length of an import.
    running: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct State {
    is_wanted: bool,
    /// As it was last seen, so that a move is noticed.
    upstream: Option<String>,
    /// When the tools were last asked for. `None` before that, and once the upstream says that they have changed.
    asked_at: Option<Time>,
    /// When the upstream last said so.
    changed_at: Option<Instant>,
    /// When a request last waited in vain.
    paused_at: Option<Time>,
    /// Who has made a reading wanted. Their process is running, and they have a connection if it takes one.
    user_id: Option<String>,
    last: Option<Attempt>,
}

struct Attempt {
    began: Instant,
    ended: Instant,
    /// Grows while imports fail.
    rest: Duration,
    fault: Option<String>,
}

impl Gateway {
    /// Runs until it is dropped.
    pub async fn keep_importing(self: &Arc<Self>) {
        let mut has_started = false;
        loop {
            if let Ok(config) = self.service().config().await {
                self.resources.lock().retain(|id, _| config.resources.by_id(id).is_some());
                let now = self.service().now();
                for resource in config.resources.iter().filter(|resource| resource.upstream.is_some()) {
                    let schedule = &self.state_of(resource).imports;
                    let mut state = schedule.state.lock();
                    let is_old = state.asked_at.unwrap_or(resource.created_at) + PERIOD <= now;
                    let seen = std::mem::replace(&mut state.upstream, resource.upstream.clone());
                    let has_moved = seen.is_some() && seen != resource.upstream;
                    // A command is not started just to see whether it has changed. Its next call does that.
                    state.is_wanted |= has_moved || (!resource.is_command() && (!has_started || is_old));
                    let can_ask = state.user_id.is_some() || !resource.needs_own_connection();
                    let is_wanted = state.is_wanted || resource.catalog.import_fault().is_some();
                    let has_rested = state.last.as_ref().is_none_or(|last| last.ended.elapsed() >= last.rest);
                    if is_wanted && can_ask && has_rested && !resource.paused && schedule.running.try_lock().is_ok() {
                        // A task for each, so that a stalled upstream holds up no other.
                        tokio::spawn(Arc::clone(self).import(
                            Arc::clone(resource),
                            state.user_id.take(),
                            Instant::now(),
                        ));
                    }
                }
                has_started = true;
            }
            tokio::time::sleep(SHORTEST_RETRY).await;
        }
    }

    /// Before `tools/list`: with no catalog, a client would keep the empty list that it got.
    pub(super) async fn await_catalog(self: &Arc<Self>, caller: &Caller, era: Era) {
        if !caller.resource.has_catalog {
            self.await_import(caller, era, IMPORT_WAIT).boxed().await;
        }
    }

    /// Before `tools/call`: reads the tools again if this one is unknown, or if its hint may have changed.
    pub(super) async fn await_classification(self: &Arc<Self>, caller: &Caller, era: Era, tool: &str) {
        let resource = &caller.resource;
        let listed = resource.catalog.actions.get(tool);
        let can_change = match listed {
            // A credential that is tied to values needs to know which arguments the tool takes.
            Some(_) if !resource.catalog.is_pinned && !caller.authority().only.is_empty() => true,
            Some(action) => action.followed_hint().is_some_and(|hint| hint < Hint::Destructive),
            None => tool.len() <= MAX_ACTION_NAME && resource.catalog.blocked(tool).is_none(),
        };
        if !can_change {
            return;
        }
        let (schedule, now) = (&self.state_of(resource).imports, self.service().now());
        let is_within = |since: Option<Time>, span: Duration| since.is_some_and(|since| now < since + span);
        let must_wait = {
            let mut state = schedule.state.lock();
            if listed.is_some() && !is_within(state.asked_at, HINT_LIFETIME / 2) {
                (state.is_wanted, state.user_id) = (true, Some(caller.owner.user.id.clone()));
            }
            !is_within(state.paused_at, PAUSE) && (listed.is_none() || !is_within(state.asked_at, HINT_LIFETIME))
        };
        if must_wait {
            self.await_tool(caller, era, tool, schedule).boxed().await;
        }
    }

    async fn await_tool(self: &Arc<Self>, caller: &Caller, era: Era, tool: &str, schedule: &Schedule) {
        let resource = &caller.resource;
        let is_worth_it = resource.catalog.actions.contains_key(tool) && resource.import_fault.is_none();
        let has_ended = self.await_import(caller, era, if is_worth_it { HINT_WAIT } else { IMPORT_WAIT }).await;
        // An upstream that fails at once costs no more than passing the call on would, and may be back any moment.
        let lacks_it = |now: Arc<Resource>| now.import_fault.is_none() && !now.catalog.actions.contains_key(tool);
        if !has_ended || self.service().resources.current(resource).await.is_ok_and(lacks_it) {
            schedule.state.lock().paused_at = Some(self.service().now());
        }
    }

    /// Merges a page of tools, or the instructions, that a caller is being sent. Returns the resource as it is then,
    /// and the pins. So a tool that only some callers are shown enters the catalog too.
    pub(super) async fn classify(&self, resource: &Arc<Resource>, listing: &Listing) -> Result<(Arc<Resource>, Pins)> {
        let resources = &self.service().resources;
        let current = resources.current(resource).await?;
        // One page must not take the place of a first import that is still under way.
        let may_merge = current.has_catalog || current.import_fault.is_some() || listing.tools.is_empty();
        if !may_merge || current.upstream != resource.upstream {
            let pins = resources.pins(&current, listing).await?;
            return Ok((current, pins));
        }
        let (import, pins) = resources.merge_listing(None, resource, listing).await?;
        report(resource, &import);
        Ok((resources.current(resource).await?, pins))
    }

    /// For `notifications/tools/list_changed`.
    pub(super) fn note_tools_changed(&self, caller: &Caller) {
        let schedule = &self.state_of(&caller.resource).imports;
        let mut state = schedule.state.lock();
        state.user_id = Some(caller.owner.user.id.clone());
        (state.is_wanted, state.changed_at) = (true, Some(Instant::now()));
        (state.asked_at, state.paused_at) = (None, None);
    }

    /// False if the import is still under way.
    async fn await_import(self: &Arc<Self>, caller: &Caller, era: Era, patience: Duration) -> bool {
        let (resource, owner) = (&caller.resource, &caller.owner);
        // Before the import, which others wait for. The request would have to wait for this start anyway.
        if resource.is_command()
            && let Ok(Upstream::Bridged(bridge, _)) = self.service().upstreams.connect(caller, None, era).await
        {
            drop(bridge.start(era).await);
        }
        let import =
            tokio::spawn(Arc::clone(self).import(Arc::clone(resource), Some(owner.user.id.clone()), Instant::now()));
        // The first import has a process of its own, which may still be starting.
        let patience = if resource.is_command() && !resource.has_catalog { START_TIMEOUT } else { patience };
        tokio::time::timeout(patience, import).await.is_ok()
    }

    /// Requests that ask while an import runs share the next one.
    async fn import(self: Arc<Self>, resource: Arc<Resource>, user_id: Option<String>, asked: Instant) {
        let schedule = &self.state_of(&resource).imports;
        let _running = schedule.running.lock().await;
        if schedule.state.lock().last.as_ref().is_some_and(|last| last.began >= asked) {
            return;
        }
        let (began, asked_at) = (Instant::now(), self.service().now());
        let fault = self.list_and_merge(&resource, user_id.as_deref()).await.err().map(|error| error.to_string());
        let mut state = schedule.state.lock();
        let last = state.last.take();
        let mut rest = SHORTEST_RETRY;
        if let Some(fault) = &fault {
            rest = last.as_ref().map_or(rest, |last| LONGEST_RETRY.min(2 * last.rest));
            if last.is_none_or(|last| last.fault.as_ref() != Some(fault)) {
                tracing::warn!("{fault}; trying again until it answers");
            }
        }
        let is_current = state.changed_at.is_none_or(|changed| changed < began);
        (state.is_wanted, state.asked_at) = (fault.is_some() || !is_current, is_current.then_some(asked_at));
        state.last = Some(Attempt { began, ended: Instant::now(), rest, fault });
    }

    async fn list_and_merge(&self, resource: &Resource, user_id: Option<&str>) -> Result<()> {
        let resource = self.service().resources.current(resource).await?;
        report(&resource, &self.service().upstreams.import_tools(Reader { admin: None, user_id }, &resource).await?);
        Ok(())
    }
}

fn report(resource: &Resource, Import { added, tightened, .. }: &Import) {
    if !added.is_empty() {
        tracing::info!(resource = resource.name, tools = added.len(), "new tools await an admin's review");
    }
    if !tightened.is_empty() {
        tracing::warn!(resource = resource.name, tools = tightened.len(), "tools became less safe, and await review");
    }
}
