//! `tools/call`: the decision, and how a refusal or a quote reaches the model and the person.

use std::sync::Arc;
use std::time::Duration;

use axum::http::StatusCode;
use futures_util::FutureExt;
use serde_json::json;

use super::exchange::{Exchange, Forwarding};
use super::review::Purpose;
use super::rounds::{Paid, SameCall, Waiting};
use crate::app::headers::max_price;
use crate::mcp::message::Message;
use crate::mcp::object::Object;
use crate::mcp::refusal::Refusal;
use crate::offload::compute;
use crate::policy::catalog::Action;
use crate::policy::decision::Denial;
use crate::service::caller::Call;
use crate::service::spending::Denied;

/// TypeScript clients give up on a request after 60 seconds.
pub const HOLD: Duration = Duration::from_secs(45);
/// Clients allow ten rounds, and the upstream may need some of its own.
pub const MAX_WAITING_ROUNDS: u8 = 6;
const ELICITATION: &str = "valetkey_approval";

impl Exchange {
    pub async fn decide_call(&mut self, message: &Arc<Message>) -> Result<Forwarding, Refusal> {
        let gateway = Arc::clone(&self.gateway);
        let (service, action) = (gateway.service(), message.subject.as_deref().unwrap_or_default());
        let max_price = max_price(&self.parts.headers).map_err(|fault| Refusal::new(StatusCode::BAD_REQUEST, fault))?;
        let arguments = message.arguments();
        let state: String = message.params.get("requestState").unwrap_or_default();

        let (mut same_call, mut waiting, mut has_declined) = (None, None, false);
        if Waiting::is_claimed_by(&state) || self.may_be_paid(action) {
            let call = same_call.insert(SameCall::of(&self.admission.caller, message).await?);
            waiting = Waiting::read(service.mac_key(), call, &state);
        }
        if waiting.is_some() {
            let message = Arc::clone(message);
            has_declined = compute(message.bytes.len(), move || declined(&message, ELICITATION)).await?;
        }
        if let Some(waiting) = waiting.as_ref().filter(|_| !has_declined) {
            self.hold(waiting).boxed().await?;
        }
        // Both the parser and the person can take a while.
        if same_call.is_some() && !self.admission.asked_at.is_current() {
            self.admit_again().await?;
        }

        let caller = &self.admission.caller;
        let call = Call { action, arguments: Some(arguments), max_price, ..Call::default() };
        let judged = service.authorizer.judge(caller, call).await?;
        let same_call = match same_call {
            _ if !judged.is_paid() => None,
            // It runs another tool, which is paid.
            None => Some(SameCall::of(caller, message).await?),
            known => known,
        };
        let (has_rounds_of_ours, mut edits) = (same_call.is_some() || waiting.is_some(), Vec::new());

        let (paid, allowed) = match same_call {
            Some(same_call) if Paid::is_claimed_by(&state) => {
                let round =
                    Paid::further_round(&service.authorizer, judged, same_call, &state, &mut edits).boxed().await?;
                let spent = "This requestState was used already, has expired or belongs to another call. Nothing \
                             more was done. A call without it is a new one, with its own approval and charge.";
                let (paid, allowed) = round.ok_or_else(|| Refusal::of_call(message, spent, None))?;
                (Some(paid), allowed)
            }
            same_call => {
                let allowed = match service.authorizer.reserve(judged).await? {
                    Ok(allowed) => allowed,
                    Err(denied) => {
                        let same_call = same_call.filter(|_| !has_declined);
                        let ask = same_call.and_then(|call| self.ask_for_approval(message, &denied, &call, waiting));
                        let refuse = || self.bearer.refuse_call(&self.admission, message, &denied);
                        return Err(ask.unwrap_or_else(refuse));
                    }
                };
                // The person saw the arguments alone, so nothing else may steer the first round.
                if has_rounds_of_ours {
                    let unseen = ["requestState", "inputResponses"].into_iter().filter(|name| message.params.has(name));
                    edits.extend(unseen.map(|name| (name, None)));
                }
                let charge_id = allowed.payment.charge.as_ref().map(|charge| charge.id.clone());
                (same_call.map(|call| Paid::first_round(call, charge_id)), allowed)
            }
        };
        let may_go_on = paid.is_some() && message.is_stateless();
        let purpose = (may_go_on || message.may_begin_task()).then_some(Purpose::Outcome);
        Ok(Forwarding { edits, action: Some(action.to_owned()), paid, ..Forwarding::of(allowed, action, purpose) })
    }

    fn may_be_paid(&self, action: &str) -> bool {
        self.admission.caller.resource.catalog.actions.get(action).is_some_and(Action::may_be_paid)
    }

    async fn hold(&self, waiting: &Waiting) -> Result<(), Refusal> {
        let mut stopping = self.gateway.app.stopping.clone();
        tokio::select! {
            decided = self.gateway.service().spending.await_decision(&waiting.approval_id, HOLD) => drop(decided?),
            _ = stopping.wait_for(|stopping| *stopping) => {}
        }
        Ok(())
    }

    /// Asks once to open the link, then only to come back. `None` when text has to do.
    fn ask_for_approval(
        &self,
        message: &Message,
        denied: &Denied,
        call: &SameCall,
        waiting: Option<Waiting>,
    ) -> Option<Refusal> {
        let is_required = denied.denial == Denial::ApprovalRequired;
        let approval = denied.approval.as_ref().filter(|_| is_required && message.can_open_urls())?;
        let mut result = json!({ "resultType": "input_required" });
        let round = match waiting {
            None => {
                let price = denied.price().map(|price| format!(" It would cost {price}."));
                let action = message.subject.as_deref().unwrap_or_default();
                let text = format!("The call of {action} needs your approval.{}", price.unwrap_or_default());
                let params = json!({ "mode": "url", "url": approval.url, "message": text });
                result["inputRequests"] = json!({ ELICITATION: { "method": "elicitation/create", "params": params } });
                1
            }
            Some(Waiting { round, approval_id }) => {
                let goes_on = approval_id == approval.id && round < MAX_WAITING_ROUNDS;
                goes_on.then_some(round + 1)?
            }
        };
        let waiting = Waiting { round, approval_id: approval.id.clone() };
        result["requestState"] = waiting.write(self.gateway.service().mac_key(), call).into();
        Some(Refusal::result(result))
    }
}

/// Whether the person would not open the link. `accept` approves nothing; it only makes waiting worthwhile.
pub fn declined(message: &Message, key: &str) -> bool {
    let answer = message.params.get::<Object>("inputResponses").and_then(|answers| answers.get::<Object>(key));
    answer.is_some_and(|answer| answer.get::<String>("action").as_deref() != Some("accept"))
}
