//! Sessions, events and tasks of an upstream. None of them is proof of anything but for its owner.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use super::caller::Caller;
use super::change::Database;
use super::node::Node;
use crate::clock::Clock;
use crate::crypto::keys::MacKey;
use crate::crypto::secret::Fingerprint;
use crate::error::Result;
use crate::policy::time::DAY;
use crate::store::handles::{self, Task};

const SESSION_PURPOSE: &str = "gateway session";
const EVENT_PURPOSE: &str = "gateway event";
const REQUEST_PURPOSE: &str = "gateway request";
const TASK_LIFETIME: Duration = Duration::from_secs(30 * DAY.as_secs());

pub struct Handles {
    db: Database,
    clock: Clock,
    mac_key: Arc<MacKey>,
}

impl Handles {
    pub(super) fn new(node: &Node) -> Arc<Self> {
        Arc::new(Self { db: node.db.clone(), clock: node.clock.clone(), mac_key: Arc::clone(&node.mac_key) })
    }

    /// The upstream's session id with a tag that binds it to the user, so that every node knows whose it is.
    pub fn bind_session(&self, caller: &Caller, upstream_id: &str) -> String {
        format!("{upstream_id}.{}", self.mac_key.tag_hex(SESSION_PURPOSE, &session_parts(caller, upstream_id)))
    }

    /// The upstream's id of a session, if this user began it.
    pub fn own_session<'a>(&self, caller: &Caller, presented: &'a str) -> Option<&'a str> {
        let (upstream_id, tag) = presented.rsplit_once('.')?;
        self.mac_key.verify_hex(SESSION_PURPOSE, &session_parts(caller, upstream_id), tag).then_some(upstream_id)
    }

    /// The upstream's id of an event, with a tag that binds it to the user and to the upstream's `session`, if any.
    pub fn bind_event(&self, caller: &Caller, session: &str, upstream_id: &str) -> String {
        let parts = [&session_parts(caller, session)[..], &[upstream_id.as_bytes()]].concat();
        format!("{upstream_id}.{}", self.mac_key.tag_hex(EVENT_PURPOSE, &parts))
    }

    /// The upstream's id of an event, if this user got it in this session.
    pub fn own_event<'a>(&self, caller: &Caller, session: &str, presented: &'a str) -> Option<&'a str> {
        let (upstream_id, tag) = presented.rsplit_once('.')?;
        let parts = [&session_parts(caller, session)[..], &[upstream_id.as_bytes()]].concat();
        self.mac_key.verify_hex(EVENT_PURPOSE, &parts, tag).then_some(upstream_id)
    }

    /// What sets the ids of one session's requests apart from those of every other. Every node finds the same.
    pub fn request_namespace(&self, caller: &Caller, session: &str) -> String {
        hex::encode(&self.mac_key.tag(REQUEST_PURPOSE, &session_parts(caller, session))[..16])
    }

    /// Notes whose a task is. `action` is what began it, if that is known.
    pub async fn claim_task(&self, caller: &Caller, id: &str, action: Option<&str>) -> Result<()> {
        let lineage = Some(caller.credential().lineage.clone());
        let task = Task { fingerprint: Fingerprint::of(id), action: action.map(str::to_owned), lineage };
        let (resource_id, user_id) = (&caller.resource.id, &caller.owner.user.id);
        let mut tx = self.db.begin().await?;
        handles::save_task(&mut tx, resource_id, user_id, &task, self.clock.now() + TASK_LIFETIME).await?;
        Ok(tx.commit().await?)
    }

    /// Those of the tasks that this user began, each with the action that began it.
    pub async fn own_tasks(&self, caller: &Caller, ids: &[String]) -> Result<HashMap<String, Option<String>>> {
        let ids: HashMap<Fingerprint, &String> = ids.iter().map(|id| (Fingerprint::of(id), id)).collect();
        let among: Vec<Fingerprint> = ids.keys().copied().collect();
        let (resource_id, user_id) = (&caller.resource.id, &caller.owner.user.id);
        let mut tasks =
            handles::tasks_of(&mut self.db.reader(), resource_id, user_id, &among, self.clock.now()).await?;
        // The arguments that began a task are not kept, so a credential that is tied to values gets only its own.
        tasks.retain(|task| {
            caller.authority().only.is_empty() || task.lineage.as_ref() == Some(&caller.credential().lineage)
        });
        Ok(tasks.into_iter().filter_map(|task| Some((ids.get(&task.fingerprint)?.to_string(), task.action))).collect())
    }
}

/// Another upstream's ids mean something else, so moving the resource ends its sessions.
fn session_parts<'a>(caller: &'a Caller, upstream_id: &'a str) -> [&'a [u8]; 4] {
    let upstream = caller.resource.upstream.as_deref().unwrap_or_default();
    [&caller.resource.id, upstream, &caller.owner.user.id, upstream_id].map(str::as_bytes)
}
