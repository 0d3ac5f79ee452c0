//! Sessions, events, tasks and unfinished calls of an upstream. None of them is proof of anything but for its owner.

use std::collections::HashMap;
use std::time::Duration;

use super::check::Caller;
use super::{Result, Service};
use crate::crypto::random;
use crate::crypto::secret::Fingerprint;
use crate::policy::time::DAY;
pub use crate::store::handles::Continuation;
use crate::store::handles::{self, Task};

const SESSION_PURPOSE: &str = "gateway session";
const EVENT_PURPOSE: &str = "gateway event";
const REQUEST_PURPOSE: &str = "gateway request";
const TASK_LIFETIME: Duration = Duration::from_secs(30 * DAY.as_secs());
const CONTINUATION_LIFETIME: Duration = Duration::from_secs(10 * 60);

impl Service {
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
        let task = Task { fingerprint: Fingerprint::of(id), action: action.map(str::to_owned) };
        let (resource_id, user_id) = (&caller.resource.id, &caller.owner.user.id);
        let mut tx = self.db.begin().await?;
        handles::save_task(&mut tx, resource_id, user_id, &task, self.now() + TASK_LIFETIME).await?;
        Ok(tx.commit().await?)
    }

    /// Those of the tasks that this user began, each with the action that began it.
    pub async fn own_tasks(&self, caller: &Caller, ids: &[String]) -> Result<HashMap<String, Option<String>>> {
        let ids: HashMap<Fingerprint, &String> = ids.iter().map(|id| (Fingerprint::of(id), id)).collect();
        let among: Vec<Fingerprint> = ids.keys().copied().collect();
        let (resource_id, user_id) = (&caller.resource.id, &caller.owner.user.id);
        let tasks = handles::tasks_of(&mut self.db.reader(), resource_id, user_id, &among, self.now()).await?;
        Ok(tasks.into_iter().filter_map(|task| Some((ids.get(&task.fingerprint)?.to_string(), task.action))).collect())
    }

    /// Allows one more round of a call, and returns the secret that claims it. `call` says which call it is.
    pub async fn allow_round(&self, call: &[&[u8]], charge_id: Option<&str>) -> Result<String> {
        let secret = hex::encode(random::<32>()?);
        self.restore_round(&Continuation {
            fingerprint: self.round_fingerprint(&secret, call),
            charge_id: charge_id.map(str::to_owned),
            expires_at: self.now() + CONTINUATION_LIFETIME,
        })
        .await?;
        Ok(secret)
    }

    /// Succeeds once, on whichever node, and only for the same call.
    pub async fn take_round(&self, secret: &str, call: &[&[u8]]) -> Result<Option<Continuation>> {
        let mut tx = self.db.begin().await?;
        let taken = handles::consume_continuation(&mut tx, self.round_fingerprint(secret, call), self.now()).await?;
        tx.commit().await?;
        Ok(taken)
    }

    /// For a round that certainly did not reach the upstream.
    pub async fn restore_round(&self, continuation: &Continuation) -> Result<()> {
        let mut tx = self.db.begin().await?;
        handles::insert_continuation(&mut tx, continuation).await?;
        Ok(tx.commit().await?)
    }

    fn round_fingerprint(&self, secret: &str, call: &[&[u8]]) -> Fingerprint {
        Fingerprint(self.mac_key.tag("gateway continuation", &[&[secret.as_bytes()], call].concat()))
    }
}

impl Caller {
    /// Whether the action that began one of the user's tasks is in this credential's toolsets. A task holds its result.
    pub fn reaches_task_of(&self, action: Option<&str>) -> bool {
        let listed = action.and_then(|action| self.resource.catalog.actions.get(action));
        self.authority().toolsets.holds(listed.and_then(|listed| listed.toolset.as_deref()))
    }
}

/// Another upstream's ids mean something else, so moving the resource ends its sessions.
fn session_parts<'a>(caller: &'a Caller, upstream_id: &'a str) -> [&'a [u8]; 4] {
    let upstream = caller.resource.upstream.as_deref().unwrap_or_default();
    [&caller.resource.id, upstream, &caller.owner.user.id, upstream_id].map(str::as_bytes)
}
