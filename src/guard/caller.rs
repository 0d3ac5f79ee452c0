//! What a handler knows of its caller, and can ask about it.

use std::fmt;
use std::sync::{Arc, OnceLock};

use super::call::{Allowed, Call};
use super::offline::check_expiry;
use super::online::Listed;
use super::presented::Presented;
use super::refusal::Refusal;
use super::{Guard, Mode};
use crate::wire::{Identity, Quote, Round};

/// The live credential of one request. The guard puts it into the request's extensions.
#[derive(Clone)]
pub struct Caller(Arc<Inner>);

struct Inner {
    guard: Guard,
    presented: Presented,
    identity: Arc<Identity>,
    challenge: OnceLock<Refusal>,
}

impl Caller {
    pub(super) async fn authenticate(guard: &Guard, mut presented: Presented) -> Result<Self, Refusal> {
        let identity = match &guard.mode {
            Mode::Online(online) => online.authenticate(&mut presented).await,
            Mode::Offline(offline) => offline.authenticate(&presented).await.map(Arc::new),
        };
        let identity = identity.map_err(|refusal| refusal.under_dpop(presented.dpop.is_some()))?;
        Ok(Self(Arc::new(Inner { guard: guard.clone(), presented, identity, challenge: OnceLock::new() })))
    }

    /// Who is calling, as of the start of the request.
    pub fn identity(&self) -> &Identity {
        &self.0.identity
    }

    /// Decides a call, and counts and charges it if it is allowed. Act only on `Ok`.
    ///
    /// The credential is looked at afresh, so a check late in a long request sees a revocation.
    pub async fn check(&self, call: &Call) -> Result<Allowed, Refusal> {
        let outcome = match &self.0.guard.mode {
            Mode::Online(online) => online.check(&self.0.presented, call).await,
            Mode::Offline(offline) => offline.check(&self.0.identity, call).map(|()| Allowed::default()),
        };
        outcome.map_err(|refusal| self.direct(refusal))
    }

    /// A dry run of [`check`](Self::check), which uses up nothing, opens no approval and permits nothing.
    ///
    /// It gives the quote, if the call costs anything. A call that lacks only its approval is not refused.
    pub async fn quote(&self, call: &Call) -> Result<Option<Quote>, Refusal> {
        let outcome = match &self.0.guard.mode {
            Mode::Online(online) => online.quote(&self.0.presented, call).await,
            Mode::Offline(offline) => offline.check(&self.0.identity, call).map(|()| None),
        };
        outcome.map_err(|refusal| self.direct(refusal))
    }

    /// Keeps the items, such as tools, whose action this credential may call. Rate, budget and approval are
    /// not asked, and a call still needs its own check.
    pub async fn filter<T>(&self, items: Vec<T>, action: impl Fn(&T) -> &str) -> Result<Vec<T>, Refusal> {
        self.usable(Listed::Actions, items, action).await
    }

    /// Decides reading, watching or completing an MCP resource. A credential that is limited to toolsets may read only
    /// what the catalog puts into one of them. An offline guard knows no toolsets, and allows every resource.
    pub async fn check_resource(&self, uri: &str) -> Result<(), Refusal> {
        let outcome = match &self.0.guard.mode {
            Mode::Online(online) => online.check_resource(&self.0.presented, uri).await,
            Mode::Offline(_) => check_expiry(self.0.identity.exp),
        };
        outcome.map_err(|refusal| self.direct(refusal))
    }

    /// As [`check_resource`](Self::check_resource), for an MCP prompt. `arguments` is JSON text, without which a prompt
    /// that has rules on them is refused.
    pub async fn check_prompt(&self, name: &str, arguments: Option<&str>) -> Result<(), Refusal> {
        let outcome = match &self.0.guard.mode {
            Mode::Online(online) => online.check_prompt(&self.0.presented, name, arguments).await,
            Mode::Offline(_) => check_expiry(self.0.identity.exp),
        };
        outcome.map_err(|refusal| self.direct(refusal))
    }

    /// Keeps the MCP resources, or templates of them, that this credential may read.
    pub async fn filter_resources<T>(&self, items: Vec<T>, uri: impl Fn(&T) -> &str) -> Result<Vec<T>, Refusal> {
        self.usable(Listed::Resources, items, uri).await
    }

    /// Keeps the MCP prompts that this credential may get.
    pub async fn filter_prompts<T>(&self, items: Vec<T>, name: impl Fn(&T) -> &str) -> Result<Vec<T>, Refusal> {
        self.usable(Listed::Prompts, items, name).await
    }

    /// For a paid MCP tool that answers `input_required`, and for no other answer: allows one more round of the call.
    ///
    /// `request_state` is the tool's own. Send the client the one that this returns in its place.
    pub async fn allow_round(&self, round: &Round, request_state: Option<&str>) -> Result<String, Refusal> {
        let online = self.0.guard.online().map_err(Refusal::unavailable)?;
        online.allow_round(round, request_state).await.map_err(Refusal::unavailable)
    }

    /// For a handler that cannot set the HTTP status, such as an MCP tool.
    ///
    /// If the client can mend the refusal by itself (refresh a token, step up, wait out an outage), the guard
    /// sends [`Refusal::to_response`] in place of the handler's response. Otherwise, or if the response has
    /// begun, this does nothing. So the handler must still return the refusal, as a tool error.
    pub fn challenge(&self, refusal: &Refusal) {
        if refusal.is_for_the_client() {
            self.0.challenge.get_or_init(|| refusal.clone());
        }
    }

    async fn usable<T>(&self, listed: Listed, mut items: Vec<T>, name: impl Fn(&T) -> &str) -> Result<Vec<T>, Refusal> {
        match (&self.0.guard.mode, listed) {
            (Mode::Online(online), _) => {
                let names: Vec<String> = items.iter().map(|item| name(item).to_owned()).collect();
                let usable = online.usable(&self.0.presented, listed, &names).await;
                let usable = usable.map_err(|refusal| self.direct(refusal))?;
                items.retain(|item| usable.contains(name(item)));
            }
            (Mode::Offline(offline), Listed::Actions) => {
                items.retain(|item| offline.check(&self.0.identity, &Call::new(name(item))).is_ok());
            }
            (Mode::Offline(_), Listed::Resources | Listed::Prompts) => {}
        }
        Ok(items)
    }

    fn direct(&self, refusal: Refusal) -> Refusal {
        self.0.guard.discovery.direct(refusal.under_dpop(self.0.presented.dpop.is_some()))
    }

    pub(super) fn raised_challenge(&self) -> Option<&Refusal> {
        self.0.challenge.get()
    }
}

impl fmt::Debug for Caller {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Caller").field("identity", self.identity()).finish_non_exhaustive()
    }
}
