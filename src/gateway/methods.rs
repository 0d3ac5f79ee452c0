//! The decision for every request but `tools/call`.

use std::sync::Arc;

use axum::http::StatusCode;
use futures_util::FutureExt;

use super::exchange::{Exchange, Forwarding};
use super::review::{self, Purpose};
use super::watch::Lifetime;
use crate::error::Result;
use crate::mcp::message::Message;
use crate::mcp::methods::Needs;
use crate::mcp::refusal::Refusal;
use crate::mcp::reply::INVALID_PARAMS;
use crate::policy::decision::Denial;
use crate::policy::scope::Level;
use crate::service::authorize::Verdict;
use crate::service::caller::Call;
use crate::service::spending::Denied;

impl Exchange {
    /// A GET listens on a session and a DELETE ends one.
    pub fn decide_without_message(&self, lifetime: Lifetime) -> Forwarding {
        let allowed = self.gateway.service().authorizer.authorize_use(&self.admission.caller, false);
        // A resumed stream repeats answers, and any of them may be one that we had to edit.
        Forwarding::of(allowed, "", (lifetime == Lifetime::Resumed).then_some(Purpose::Replay))
    }

    pub async fn decide(&mut self, message: &Arc<Message>) -> Result<Forwarding, Refusal> {
        match message.is("tools/call") && message.tasks.is_empty() {
            true => self.decide_call(message).await,
            // Apart, so that the usual call does not carry the room that these steps need.
            false => self.decide_by_method(message).boxed().await,
        }
    }

    async fn decide_by_method(&mut self, message: &Arc<Message>) -> Result<Forwarding, Refusal> {
        let action_of_task = self.check_tasks(message).await?;
        let (service, caller) = (self.gateway.service(), &self.admission.caller);
        let method = message.method.as_deref().unwrap_or_default();
        let needs = match (message.known, &message.method) {
            (Some(known), _) => known.needs,
            (None, Some(_)) => {
                self.check_extension(message, method).await?;
                Needs::Level(Level::Create)
            }
            // An answer to the upstream's question. The session says whose question it was.
            (None, None) => Needs::Credential,
        };
        let verdict = match (needs, action_of_task.as_deref()) {
            (Needs::Tool, _) => return self.decide_call(message).await,
            (Needs::Credential, _) => Ok(service.authorizer.authorize_use(caller, false)),
            (Needs::Level(level), _) => self.authorize_reading(message, method, level).await?,
            (Needs::ToolOfTask, None) => {
                service.authorizer.authorize_method(caller, Call::named(method), Level::Create).await?
            }
            (Needs::ToolOfTask, Some(action)) => service.authorizer.authorize_steering(caller, method, action).await?,
        };
        let allowed = verdict.map_err(|Denied { denial, .. }| self.refuse(&denial, denial.to_string()))?;
        let purpose = match review::is_list(method) {
            true => Some(Purpose::List),
            false if message.is("initialize") || message.is("server/discover") => Some(Purpose::Instructions),
            false => (message.is_request() && message.may_begin_task()).then_some(Purpose::Outcome),
        };
        Ok(Forwarding::of(allowed, method, purpose))
    }

    /// One verdict, and so one count, however many resources the message names: for the first that is refused.
    async fn authorize_reading(&self, message: &Message, method: &str, level: Level) -> Result<Verdict> {
        let (service, caller) = (self.gateway.service(), &self.admission.caller);
        match (message.uris.iter().find(|uri| !caller.may_read(uri)), &message.prompt, message.uris.first()) {
            (Some(uri), ..) | (None, None, Some(uri)) => {
                service.authorizer.authorize_uri(caller, Call::named(method), uri).await
            }
            (None, Some(name), _) => {
                let arguments = Some(message.arguments());
                service.authorizer.authorize_prompt(caller, Call { arguments, ..Call::named(method) }, name).await
            }
            (None, None, None) => {
                let call = Call { arguments: Some(message.params.as_text()), ..Call::named(method) };
                service.authorizer.authorize_method(caller, call, level).await
            }
        }
    }

    /// A method of the upstream's own obeys the blocklist and a catalog entry of its name. It could read anything,
    /// so without an entry it is outside every toolset.
    async fn check_extension(&self, message: &Message, method: &str) -> Result<(), Refusal> {
        let caller = &self.admission.caller;
        let catalog = &caller.resource.catalog;
        let is_listed = catalog.actions.contains_key(method) || catalog.blocked(method).is_some();
        if catalog.actions.get(method).is_some_and(|action| action.may_be_paid() || action.has_rules()) {
            return Err(only_a_tool());
        }
        let authorizer = &self.gateway.service().authorizer;
        let call = Call { arguments: Some(message.params.as_text()), ..Call::named(method) };
        let judged = authorizer.judge(caller, call).await?;
        // Being unlisted does not refuse a method, but what it would run can.
        let is_known = is_listed
            || matches!(
                judged.denial(),
                Some(Denial::Blocked(_) | Denial::ArgumentNotAllowed(_) | Denial::Noted { .. })
            );
        if judged.is_paid() {
            return Err(only_a_tool());
        }
        if judged.denial().is_none() || !is_known && (!message.is_request() || caller.authority().reaches_all()) {
            return Ok(());
        }
        let verdict = authorizer.reserve(judged).await?;
        let unlisted =
            "This credential is limited to toolsets, tools or values, and this method is in none. Do not retry.";
        verdict.map(drop).map_err(|Denied { denial, .. }| {
            self.refuse(&denial, if is_known { denial.to_string() } else { unlisted.into() })
        })
    }

    /// Refuses a message that refers to another user's task. Returns the action of the task that it is about.
    async fn check_tasks(&self, message: &Message) -> Result<Option<String>, Refusal> {
        if message.tasks.is_empty() {
            return Ok(None);
        }
        let mut own = self.gateway.service().handles.own_tasks(&self.admission.caller, &message.tasks).await?;
        // Steering a task is refused later, with the reason.
        if !message.known.is_some_and(|known| known.needs == Needs::ToolOfTask) {
            own.retain(|_, action| self.admission.caller.reaches_task_of(action.as_deref()));
        }
        if !message.tasks.iter().all(|task| own.contains_key(task)) {
            let status = if message.is_request() { StatusCode::OK } else { StatusCode::BAD_REQUEST };
            return Err(Refusal::with_code(status, INVALID_PARAMS, "This user has no such task."));
        }
        Ok(message.subject.as_ref().and_then(|task| own.remove(task)).flatten())
    }

    pub fn refuse(&self, denial: &Denial, text: String) -> Refusal {
        let status = denial.retry_after().map_or(StatusCode::FORBIDDEN, |_| StatusCode::TOO_MANY_REQUESTS);
        let refusal = || Refusal::new(status, self.bearer.explain(denial, text)).retry_after(denial.retry_after());
        self.bearer.challenge(&self.admission, denial).unwrap_or_else(refusal)
    }
}

fn only_a_tool() -> Refusal {
    let text = "The catalog gives this a price, a need for approval or rules, so only tools/call can run it.";
    Refusal::new(StatusCode::FORBIDDEN, text)
}
