//! Calls that an upstream failed, and whether it has answered since.

use std::collections::BTreeMap;

use foldhash::HashMap;

use super::{ALLOWED, Usage, Use, if_a_call};
use crate::error::Result;
use crate::policy::decision::Denial;
use crate::policy::text;
use crate::policy::time::{HOUR, Time};
use crate::service::audit::without_secrets;
use crate::service::caller::Caller;
use crate::service::model::{Notice, Resource};
use crate::store::usage::{Batch, LastFailure, UpstreamFault};

const MAX_CAUSE: usize = 400;

pub struct FailedCall<'a> {
    /// The name under which it was counted.
    pub action: &'a str,
    pub decided_at: Time,
    pub fault: UpstreamFault,
    /// Completes "The upstream ...". Only admins see it.
    pub cause: &'a str,
}

/// What has been seen of upstreams since the last flush.
#[derive(Default)]
pub(super) struct Health {
    failures: BTreeMap<(Time, String), LastFailure>,
    answers: HashMap<String, Time>,
}

impl Health {
    pub fn into_batch(self) -> Option<Batch> {
        let (failures, answers) = (Vec::from_iter(self.failures), Vec::from_iter(self.answers));
        (!failures.is_empty() || !answers.is_empty()).then(|| Batch { failures, answers, ..Batch::default() })
    }
}

/// For each upstream that has not answered since it failed.
pub(super) fn notices(batch: &Batch) -> Result<Vec<Notice>> {
    let has_answered = |id: &String, since| batch.answers.iter().any(|(answered, at)| answered == id && *at > since);
    let down = batch.failures.iter().filter(|((_, id), failure)| !has_answered(id, failure.last_failed_at));
    down.map(|((_, id), failure)| Notice::upstream_down(id, failure.fault.cause(), failure.last_failed_at)).collect()
}

impl UpstreamFault {
    /// Completes "The upstream ...", for whoever may not learn where it is.
    pub fn cause(self) -> &'static str {
        match self {
            Self::Unreachable => translatable!("could not be reached"),
            Self::Refused => translatable!("refused valetkey itself"),
            Self::Stopped => translatable!("could not be started, or stopped"),
            Self::TimedOut => translatable!("did not answer in time"),
            Self::BadAnswer => translatable!("gave no usable answer"),
            Self::ToolsUnread => translatable!("did not list its tools"),
        }
    }

    /// What an admin can do.
    pub fn remedy(self) -> &'static str {
        match self {
            Self::Unreachable => translatable!("Start the server, or correct its URL in the resource's settings."),
            Self::Refused => translatable!("Store the credential that the server expects in the resource's settings."),
            Self::Stopped => translatable!("Read what the server last wrote, on the resource's page."),
            Self::TimedOut => {
                translatable!("Check that the server is not stuck, or raise the setting upstream_timeout.")
            }
            Self::BadAnswer => translatable!("Read the server's log, and check that its URL is an MCP endpoint."),
            Self::ToolsUnread => {
                translatable!("Start the server, or correct its URL or credential in the resource's settings.")
            }
        }
    }
}

impl Usage {
    /// Counts a call as failed in place of allowed.
    pub fn note_failed_call(&self, caller: &Caller, call: FailedCall<'_>) {
        self.recount_as_failed(caller, call, ALLOWED);
    }

    /// Counts a call as refused in place of allowed.
    pub fn note_refused_call(&self, caller: &Caller, action: &str, decided_at: Time, denial: &Denial) {
        self.recount(caller, action, decided_at, ALLOWED, denial.reason());
    }

    fn recount(&self, caller: &Caller, action: &str, decided_at: Time, from: &'static str, to: &'static str) {
        let (credential_id, resource_id, action) =
            (&caller.credential().id, &caller.resource.id, if_a_call(caller, action));
        let mut pending = self.pending.lock();
        for (outcome, calls) in [(from, -1), (to, 1)] {
            pending.add(
                &Use { credential_id, resource_id, action, outcome, admitted: false, address: None },
                decided_at,
                calls,
            );
        }
    }

    pub(in crate::service) fn recount_as_failed(&self, caller: &Caller, call: FailedCall<'_>, outcome: &'static str) {
        let (hour, resource_id) = (call.decided_at.floor(HOUR), &caller.resource.id);
        self.recount(caller, call.action, call.decided_at, outcome, call.fault.as_str());
        let cause = text::excerpt(&without_secrets(call.cause), MAX_CAUSE);
        let failure = LastFailure { fault: call.fault, cause, last_failed_at: self.clock.now() };
        self.upstreams.lock().failures.insert((hour, resource_id.clone()), failure);
    }

    /// Its earlier failures need nobody's attention any more.
    pub fn note_upstream_answer(&self, resource: &Resource) {
        let (now, mut upstreams) = (self.clock.now(), self.upstreams.lock());
        match upstreams.answers.get_mut(&resource.id) {
            Some(last) => *last = now,
            None => upstreams.answers.extend([(resource.id.clone(), now)]),
        }
    }
}
