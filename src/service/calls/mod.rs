//! The record of calls. What changes or costs something is on disk before it runs, and the rest follows in batches.

mod backlog;
mod masking;
mod packed;
mod record;
mod rows;
mod sentence;

use std::collections::VecDeque;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};

use parking_lot::{Mutex, RwLock};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::registry::Registry;
use tokio::sync::Notify;

use self::backlog::{Backlog, Kept, Kind, Unwritten};
pub use self::masking::masked_uri;
pub use self::record::{CallRecord, OUTCOMES};
use self::rows::Ids;
pub(super) use self::rows::Party;
use super::cache::View;
use super::caller::{Call, Caller, check_action_name};
use super::change::Database;
use super::model::{ALLOWED, Asked, Attempt, Cause, Credential, Ending, Progress, Resource, Running};
use super::node::Node;
use super::usage::{FailedCall, Label, UpstreamFault, Usage, Use};
use crate::clock::Clock;
use crate::crypto::keys::MasterKey;
use crate::error::Result;
use crate::offload;
use crate::policy::decision::{Denial, GET_PROMPT, Permit, READ_RESOURCE};
use crate::policy::scope::Level;
use crate::policy::time::Time;
use crate::service::model::Notice;
use crate::store::calls::{self, Begun, CallRow, Class};
use crate::store::notices;

/// Revocations wait for the transaction's lock. With fewer, SQLite writes the same pages of the indexes again and again.
const ROWS_PER_TRANSACTION: usize = 2_048;
/// How far whoever follows the records may fall behind.
const MAX_UNREAD: usize = 32_768;
/// The action of a revoked credential's request that was no call.
const NO_CALL: &str = "(no call)";
/// The action of a request that was too large, or no valid message.
pub const UNREADABLE: &str = "(unreadable)";

pub struct Calls {
    db: Database,
    clock: Clock,
    master_key: Arc<MasterKey>,
    usage: Arc<Usage>,
    ids: Ids,
    backlog: Mutex<Backlog>,
    /// Held for the length of a flush: what it could not write waits here for the next one.
    unwritten: tokio::sync::Mutex<VecDeque<Unwritten>>,
    has_records: Notify,
    is_full: Notify,
    has_committed: Notify,
    follower: RwLock<Option<SyncSender<CallRow>>>,
    losses: Family<Label, Counter>,
    counted: Counter,
}

/// A caller can invent names without end, so a refused one is counted under a name that we know.
fn counted_name<'a>(resource: &Resource, action: &'a str) -> &'a str {
    if ["", READ_RESOURCE, GET_PROMPT].contains(&action) || resource.catalog.actions.contains_key(action) {
        return action;
    }
    let blocked = check_action_name(action).ok().and_then(|()| resource.catalog.blocked(action));
    blocked.map_or("(not in the catalog)", |entry| entry.id())
}

impl Calls {
    pub(super) fn new(node: &Node, usage: &Arc<Usage>) -> Result<Arc<Self>> {
        let (backlog, unwritten, has_records, is_full, has_committed, follower, losses, counted) = Default::default();
        Ok(Arc::new(Self {
            db: node.db.clone(),
            clock: node.clock.clone(),
            master_key: Arc::clone(&node.master_key),
            usage: Arc::clone(usage),
            ids: Ids::new()?,
            backlog,
            unwritten,
            has_records,
            is_full,
            has_committed,
            follower,
            losses,
            counted,
        }))
    }

    pub fn register_metrics(&self, registry: &mut Registry) {
        registry.register("calls_counted", "Calls that were counted in place of a record each", self.counted.clone());
        registry.register("call_records_lost", "Records for which there was no room", self.losses.clone());
    }

    /// Gives this node's records as their calls end. There is one follower at a time.
    pub fn follow(&self) -> impl Iterator<Item = CallRecord> + use<> {
        let (sender, receiver): (_, Receiver<CallRow>) = sync_channel(MAX_UNREAD);
        *self.follower.write() = Some(sender);
        receiver.into_iter().map(CallRecord::from)
    }

    /// The follower gets what is on its way, and then no more.
    pub fn stop_following(&self) {
        self.follower.write().take();
    }

    /// What must be written before this call runs, if anything.
    pub(super) async fn begin(&self, caller: &Caller, call: Call<'_>, permit: &Permit) -> Result<Option<Begun>> {
        let must_be_on_disk = !call.dry_run && (permit.level() == Level::Create || permit.is_paid());
        let Some(attempt) = caller.attempt().filter(|_| must_be_on_disk) else {
            return Ok(None);
        };
        let asked = attempt.asked().unwrap_or_else(|| attempt.ask(Asked::action(call.action)));
        let ending =
            if attempt.sees_result { Ending::because(ALLOWED, Cause::Unfinished) } else { Ending::of(ALLOWED) };
        let party = Party::of(caller);
        let row = |dispatched| party.row(&self.ids, attempt, asked, dispatched, permit.level().into(), ending);
        let mut rows: Vec<_> = [None].into_iter().chain(permit.dispatched().iter().map(Some)).map(row).collect();
        if attempt.sees_result {
            rows.iter_mut().for_each(|row| row.micros = None);
        }
        let is_wanted = caller.resource.records_arguments && permit.level() == Level::Create;
        let sealed_arguments = match call.arguments.zip(rows.first()).filter(|_| is_wanted) {
            Some((arguments, row)) => {
                let masked = offload::with_arguments(arguments, masking::masked_arguments).await?;
                Some(self.master_key.seal(&calls::arguments_place(&row.id), masked.as_bytes())?)
            }
            None => None,
        };
        Ok(Some(Begun { rows, sealed_arguments }))
    }

    /// What [`Self::begin`] gave has been written.
    pub(super) fn note_allowed(&self, caller: &Caller, action: &str, permit: &Permit) {
        for action in permit.dispatched().iter().map(String::as_str).chain([action]) {
            self.usage.note_call(caller, action, ALLOWED);
        }
        let Some(attempt) = caller.attempt() else {
            return;
        };
        let mut progress = attempt.progress.lock();
        let on_disk = if let Progress::Writing(rows) = &mut *progress { std::mem::take(rows) } else { Vec::new() };
        *progress = Progress::Running(Running {
            class: permit.level().into(),
            dispatched: permit.dispatched().to_vec(),
            on_disk,
        });
        drop(progress);
        if !attempt.sees_result {
            self.finish(caller, Ending::of(ALLOWED));
        }
    }

    pub(super) fn note_refused(&self, caller: &Caller, action: &str, denial: &Denial) {
        let action = match denial {
            Denial::Blocked(entry) if !caller.resource.catalog.actions.contains_key(action) => entry.id(),
            _ => counted_name(&caller.resource, action),
        };
        self.usage.note_call(caller, action, denial.reason());
        if let Denial::ToolsUnread(cause) = denial {
            let call = FailedCall { action, decided_at: self.clock.now(), fault: UpstreamFault::ToolsUnread, cause };
            self.usage.recount_as_failed(caller, call, denial.reason());
        }
        self.finish(caller, denial.into());
    }

    /// For a credential that does not count at `resource`. A revoked one is recorded whatever it was used for.
    pub(super) async fn note_unadmitted(
        &self,
        view: &View<'_>,
        credential: &Credential,
        resource: &Resource,
        attempt: &Attempt,
        denial: &Denial,
    ) -> Result<()> {
        self.usage.note(&Use {
            credential_id: &credential.id,
            resource_id: &resource.id,
            action: counted_name(resource, attempt.asked().map_or("", |asked| &asked.action)),
            outcome: denial.reason(),
            admitted: false,
            address: attempt.address,
        });
        if *denial == Denial::Revoked {
            attempt.ask(Asked::method(NO_CALL));
        }
        if let Some(owner) = view.owner(&credential.user_id).await? {
            self.end(Party { credential, username: &owner.user.name, resource }, attempt, denial.into(), true);
        }
        Ok(())
    }

    /// Records reads that a guard allowed by itself, at these times.
    pub(super) fn note_past_reads(&self, party: Party<'_>, asked: &Asked, address: Option<IpAddr>, times: &[Time]) {
        let (class, ending, now) = (Class::Read, Ending::of(ALLOWED), self.clock.now());
        let kind = Kind { resource_id: &party.resource.id, action: &asked.action, class, ending };
        for &at in times {
            let row = || party.row(&self.ids, &Attempt::to_decide(address, at), asked, None, class, ending);
            self.keep(party.credential, kind, at, now, || CallRow { micros: None, ..row() });
        }
    }

    /// Records how the caller's request has ended, unless that has been said before. Returns what was said first.
    pub fn finish(&self, caller: &Caller, ending: Ending) -> Ending {
        caller.attempt().map_or(ending, |attempt| self.end(Party::of(caller), attempt, ending, caller.records_reads))
    }

    fn end(&self, party: Party<'_>, attempt: &Attempt, ending: Ending, records_reads: bool) -> Ending {
        let mut progress = attempt.progress.lock();
        if let Progress::Ended(first) = *progress {
            return first;
        }
        let (class, dispatched, on_disk) = match std::mem::replace(&mut *progress, Progress::Ended(ending)) {
            Progress::Running(Running { class, dispatched, on_disk }) => (class, dispatched, on_disk),
            Progress::Writing(rows) if ending.is_abandonment() => {
                (rows.first().map_or(Class::Create, |row| row.class), Vec::new(), rows)
            }
            _ => (Class::Refused, Vec::new(), Vec::new()),
        };
        drop(progress);
        let class = if ending.is_refusal() { Class::Refused } else { class };
        match attempt.asked() {
            Some(asked) if on_disk.is_empty() && (records_reads || class != Class::Read) => {
                for dispatched in [None].into_iter().chain(dispatched.iter().map(Some)) {
                    let action = dispatched.unwrap_or(&asked.action);
                    let resource_id = &party.resource.id;
                    // A server can give error codes without end.
                    let kind = Kind { resource_id, action, class, ending: Ending { error_code: None, ..ending } };
                    let row = || party.row(&self.ids, attempt, asked, dispatched, class, ending);
                    self.keep(party.credential, kind, attempt.at, self.clock.now(), row);
                }
            }
            _ => on_disk.into_iter().for_each(|row| self.complete(row, attempt, class, ending)),
        }
        ending
    }

    fn complete(&self, row: CallRow, attempt: &Attempt, class: Class, ending: Ending) {
        if !attempt.sees_result {
            return self.tell_follower(|| row);
        }
        let row = row.ended(attempt, class, ending);
        self.tell_follower(|| row.clone());
        let mut backlog = self.backlog.lock();
        let (was_full, has_room) = (backlog.is_full(), backlog.add_ending(&row));
        let has_filled_up = !was_full && backlog.is_full();
        drop(backlog);
        if !has_room {
            self.note_loss("database");
        }
        if has_filled_up {
            self.is_full.notify_one();
        }
        self.has_records.notify_one();
    }

    fn keep(&self, credential: &Credential, kind: Kind<'_>, at: Time, now: Time, row: impl FnOnce() -> CallRow) {
        let mut backlog = self.backlog.lock();
        let (was_idle, was_full) = (backlog.is_idle(), backlog.is_full());
        let kept = backlog.add((&credential.id, &credential.user_id), kind, at, now, row);
        let has_filled_up = !was_full && backlog.is_full();
        drop(backlog);
        match kept {
            Kept::Alone(packed) => self.tell_follower(|| packed.row()),
            Kept::Counted => drop(self.counted.inc()),
            Kept::Lost => self.note_loss("database"),
        }
        if was_idle {
            self.has_records.notify_one();
        }
        if has_filled_up {
            self.is_full.notify_one();
        }
    }

    fn tell_follower(&self, row: impl FnOnce() -> CallRow) {
        if self.follower.read().as_ref().is_some_and(|follower| follower.try_send(row()).is_err()) {
            self.note_loss("output");
        }
    }

    fn note_loss(&self, place: &'static str) {
        let earlier = self.losses.get_or_create(&[("place", place)]).inc();
        if (earlier + 1).is_power_of_two() {
            tracing::error!(place, lost = earlier + 1, "records of calls come faster than they can be written");
        }
    }

    /// Writes what this node holds in memory, and says how many rows that was.
    pub async fn flush(&self) -> Result<usize> {
        let mut unwritten = self.unwritten.lock().await;
        self.write(&mut unwritten).await?;
        let (singles, counts) = self.backlog.lock().take(self.clock.now());
        counts.iter().for_each(|(grown, added)| self.tell_follower(|| CallRow { count: *added, ..grown.row() }));
        *unwritten = singles.chain(counts.into_iter().map(|(row, _)| row)).collect();
        // So that neighbours in the indexes are written together.
        unwritten.make_contiguous().sort_unstable_by(|one, other| one.credential_id().cmp(other.credential_id()));
        let rows = unwritten.len();
        self.write(&mut unwritten).await.map(|()| rows)
    }

    async fn write(&self, unwritten: &mut VecDeque<Unwritten>) -> Result<()> {
        while !unwritten.is_empty() {
            let rows: Vec<_> = unwritten.iter().take(ROWS_PER_TRANSACTION).map(Unwritten::row).collect();
            let rows = Vec::from_iter(&rows);
            let mut tx = self.db.begin().await?;
            calls::save(&mut tx, &rows).await?;
            notices::insert(&mut tx, &Notice::of_calls(&rows)?).await?;
            tx.commit().await?;
            unwritten.drain(..rows.len());
            self.has_committed.notify_waiters();
        }
        Ok(())
    }

    /// Whether a batch that is full has yet to be taken.
    pub(super) fn is_behind(&self) -> bool {
        self.backlog.lock().is_full()
    }

    /// Returns when there is something to write.
    pub(super) async fn has_records(&self) {
        self.has_records.notified().await;
    }

    /// Returns when so much is pending that a flush should not wait.
    pub(super) async fn fills_up(&self) {
        self.is_full.notified().await;
    }

    /// Returns when a flush has committed a part of its work.
    pub(super) async fn commits(&self) {
        self.has_committed.notified().await;
    }
}
