//! The `requestState` of a call that needs approval or costs something.
//!
//! While the person decides, it says which approval the client waits for. Once the call runs, it wraps the
//! upstream's own state with a secret that is good for one further round.

use std::sync::Arc;

use crate::crypto::keys::MacKey;
use crate::crypto::secret::Fingerprint;
use crate::error::{Result, at};
use crate::mcp::message::{Edit, Message, edit};
use crate::mcp::object::Object;
use crate::offload::compute;
use crate::policy::json;
use crate::service::authorize::{Allowed, Authorizer, Judged};
use crate::service::caller::Caller;
use crate::service::spending::Spending;

const WAITING: &str = "valetkey.waiting.";
const RUNNING: &str = "valetkey.running.";

/// What makes two requests rounds of one call.
pub struct SameCall {
    credential_id: String,
    action: String,
    /// Of their canonical form, which may be megabytes long.
    arguments: Fingerprint,
}

pub struct Waiting {
    /// How often the client has been told to come back.
    pub round: u8,
    pub approval_id: String,
}

/// A call that was approved or charged.
pub struct Paid {
    call: SameCall,
    pub charge_id: Option<String>,
}

impl SameCall {
    pub async fn of(caller: &Caller, message: &Arc<Message>) -> Result<Self> {
        let (credential_id, action) = (caller.credential().id.clone(), message.subject.clone().unwrap_or_default());
        let message = Arc::clone(message);
        let arguments = compute(message.bytes.len(), move || {
            let canonical = message.arguments().raw().and_then(json::canonical);
            canonical.map(|canonical| Fingerprint::of(&canonical))
        });
        Ok(Self { credential_id, action, arguments: arguments.await?.map_err(at("arguments"))? })
    }

    fn and<'a>(&'a self, more: Option<&'a str>) -> Vec<&'a [u8]> {
        let parts = [self.credential_id.as_bytes(), self.action.as_bytes(), &self.arguments.0];
        parts.into_iter().chain(more.map(str::as_bytes)).collect()
    }
}

impl Waiting {
    pub fn is_claimed_by(state: &str) -> bool {
        state.starts_with(WAITING)
    }

    pub fn write(&self, mac_key: &MacKey, call: &SameCall) -> String {
        let state = format!("{WAITING}{}.{}", self.round, self.approval_id);
        format!("{state}.{}", mac_key.tag_hex(WAITING, &call.and(Some(&state))))
    }

    pub fn read(mac_key: &MacKey, call: &SameCall, state: &str) -> Option<Self> {
        let (state, tag) = state.rsplit_once('.')?;
        let (round, approval_id) = state.strip_prefix(WAITING)?.split_once('.')?;
        let waiting = Self { round: round.parse().ok()?, approval_id: approval_id.to_owned() };
        mac_key.verify_hex(WAITING, &call.and(Some(state)), tag).then_some(waiting)
    }
}

impl Paid {
    pub fn first_round(call: SameCall, charge_id: Option<String>) -> Self {
        Self { call, charge_id }
    }

    pub fn is_claimed_by(state: &str) -> bool {
        state.starts_with(RUNNING)
    }

    /// Uses up the round that `state` stands for, and has the upstream's own state put back.
    pub async fn further_round(
        authorizer: &Authorizer,
        judged: Judged<'_>,
        call: SameCall,
        state: &str,
        edits: &mut Vec<Edit>,
    ) -> Result<Option<(Self, Allowed)>> {
        let state = state.strip_prefix(RUNNING).unwrap_or_default();
        let (secret, inner) = state.split_once('.').map_or((state, None), |(secret, inner)| (secret, Some(inner)));
        edits.push(edit("requestState", inner));
        let taken = authorizer.reserve_further_round(judged, secret, &call.and(inner)).await?;
        Ok(taken.map(|(allowed, charge_id)| (Self { call, charge_id }, allowed)))
    }

    /// Only an upstream that says it has not finished earns another round, so one charge is one result.
    pub async fn allow_further_round(&self, spending: &Spending, result: &mut Object) -> Result<()> {
        if result.get::<String>("resultType").as_deref() == Some("input_required") {
            let inner: Option<String> = result.get("requestState");
            let secret = spending.allow_round(&self.call.and(inner.as_deref()), self.charge_id.as_deref()).await?;
            let inner = inner.map(|inner| format!(".{inner}")).unwrap_or_default();
            result.set("requestState", format!("{RUNNING}{secret}{inner}"));
        }
        Ok(())
    }
}
