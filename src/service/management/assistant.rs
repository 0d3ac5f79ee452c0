//! What the assistant in a person's browser may read: what the person may, in the answers that a key would get.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::page::{Page, Pager};
use super::{Arguments, Management, Operation, run};
use crate::error::{Error, Result};
use crate::policy::decision::{GET_PROMPT, READ_RESOURCE};
use crate::policy::scope::Level;
use crate::policy::text::excerpt;
use crate::policy::time::Time;
use crate::service::authorize::Explanation;
use crate::service::calls::CallRecord;
use crate::service::model::{Actor, InPerson};
use crate::service::reports::CallQuery;
use crate::service::spending::{ApprovalRequest, ApprovalState};

/// In characters. A rule may list thousands of values.
const MAX_RULE: usize = 300;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ListApprovals {
    /// The next_cursor of the answer before
    cursor: Option<String>,
}

/// Without the call's arguments, which are for the person who decides.
#[derive(Serialize)]
pub struct WaitingApproval {
    id: String,
    /// Where the person decides. Opening it decides nothing.
    page: String,
    action: String,
    credential_id: String,
    credential_name: String,
    user: String,
    resource: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    price: Option<String>,
    expires_at: Time,
    /// False if somebody else has to approve it.
    person_may_approve: bool,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ExplainRefusal {
    /// The id of the key or grant
    id: String,
    /// The tool that it calls. Without it, the one that was refused last
    action: Option<String>,
    /// The call's arguments, if the rules depend on them
    arguments: Option<Arguments>,
}

#[derive(Serialize)]
pub struct RefusalExplained {
    #[serde(skip_serializing_if = "Option::is_none")]
    last_refusal: Option<CallRecord>,
    /// How the call would be decided now.
    #[serde(skip_serializing_if = "Option::is_none")]
    now: Option<Explanation>,
    #[serde(skip_serializing_if = "Option::is_none")]
    notice: Option<&'static str>,
}

impl Management {
    pub async fn read_for_assistant<O: Operation>(&self, person: &InPerson, arguments: Arguments) -> Result<Value> {
        const { assert!(matches!(O::ABOUT.level, Level::Read)) };
        run::<O>(self, &assistant_of(person), arguments).await
    }

    /// Oldest first.
    pub async fn waiting_approvals(&self, person: &InPerson, input: ListApprovals) -> Result<Page<WaitingApproval>> {
        let pager = Pager::named("list_approvals", &assistant_of(person), input.cursor.as_deref())?;
        let (config, mut open) = (self.cache.config().await?, self.spending.open_approvals(person).await?);
        open.retain(|it| it.state == ApprovalState::Pending && pager.after().is_none_or(|id| *it.id > *id));
        open.sort_by(|one, other| one.id.cmp(&other.id));
        let waiting = |request: ApprovalRequest| WaitingApproval {
            page: format!("{}/approvals/{}", config.issuer, request.id),
            id: request.id,
            action: request.action,
            credential_id: request.asker.credential.id,
            credential_name: request.asker.credential.name,
            user: request.asker.user_name,
            resource: request.asker.resource_name,
            price: request.quote.map(|quote| config.settings.amount(quote.total).into()),
            expires_at: request.expires_at,
            person_may_approve: request.may_allow,
        };
        Ok(pager.fill(open.into_iter().map(waiting), |waiting| &waiting.id))
    }

    pub async fn explain_refusal(&self, person: &InPerson, input: ExplainRefusal) -> Result<RefusalExplained> {
        let actor = assistant_of(person);
        let id = self.credentials.get(&actor, &input.id).await?.credential.id;
        let query = CallQuery {
            credential: Some(id.clone()),
            action: input.action.clone(),
            outcome: Some("refused".into()),
            ..CallQuery::default()
        };
        let filter = self.reports.call_filter(&actor, &query).await?;
        let last_refusal = self.reports.calls(&actor, &filter, None, 1).await?.pop();
        let Some(action) = input.action.as_deref().or(last_refusal.as_ref().map(|call| call.action.as_str())) else {
            let notice = Some("No refusal of it is on record. Give action to see how a call would be decided.");
            return Ok(RefusalExplained { last_refusal, now: None, notice });
        };
        let notice = input.arguments.is_none().then_some("now was decided without the call's arguments.");
        let arguments = input.arguments.map(Value::Object).or_else(|| last_refusal.as_ref().and_then(what_was_read));
        let arguments = arguments.map(|json| json.to_string()).unwrap_or_default();
        match self.authorizer.explain(person, &id, action, &arguments).await {
            Ok(now) => Ok(RefusalExplained { last_refusal, now: Some(shortened(now)), notice }),
            // What was refused need not have been a call that can be repeated.
            Err(Error::Invalid { .. }) if input.action.is_none() => {
                Ok(RefusalExplained { last_refusal, now: None, notice: None })
            }
            Err(error) => Err(error),
        }
    }
}

/// As a bearer it gets small pages, and no recorded arguments.
fn assistant_of(person: &InPerson) -> Actor {
    Actor::clone(person).through("webmcp")
}

fn what_was_read(call: &CallRecord) -> Option<Value> {
    match call.action.as_str() {
        READ_RESOURCE => Some(json!({ "uri": call.uri.as_ref()? })),
        GET_PROMPT => Some(json!({ "name": call.prompt.as_ref()? })),
        _ => None,
    }
}

fn shortened(mut explanation: Explanation) -> Explanation {
    explanation.message = explanation.message.map(|message| excerpt(&message, 2 * MAX_RULE));
    for step in &mut explanation.steps {
        step.rule = excerpt(&step.rule, MAX_RULE).into();
    }
    explanation
}
