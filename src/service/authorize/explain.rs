//! Decides a call without making it, and says how.

use serde::Serialize;
use serde_json::value::RawValue;

use super::Authorizer;
use crate::error::{Error, Result, at};
use crate::policy::catalog::Routed;
use crate::policy::decision::{Denial, GET_PROMPT, Permit, READ_RESOURCE, Step, Trace};
use crate::policy::json;
use crate::service::caller::{Call, Caller, check_action_name};
use crate::service::model::{InPerson, Listed, Status};

#[derive(Serialize)]
pub struct Explanation {
    pub allowed: bool,
    /// As the check API gives it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<&'static str>,
    /// What a model would be told.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    /// Up to the one that refuses.
    pub steps: Vec<ExplainedStep>,
}

#[derive(Serialize)]
pub struct ExplainedStep {
    pub step: &'static str,
    pub passed: bool,
    pub rule: String,
}

/// The `params` of `resources/read` or `prompts/get`.
#[derive(serde::Deserialize)]
struct Reading<'a> {
    uri: Option<String>,
    name: Option<String>,
    #[serde(borrow)]
    arguments: Option<&'a RawValue>,
}

impl Authorizer {
    /// For the credential's owner and for admins. Nothing is counted, charged or asked of anybody.
    pub async fn explain(
        &self,
        person: &InPerson,
        credential_id: &str,
        action: &str,
        arguments: &str,
    ) -> Result<Explanation> {
        let (listed, action) = (self.credentials.get(person, credential_id).await?, action.trim());
        let arguments = read_arguments(arguments).map_err(at("arguments"))?;
        let routed = self.routed(&listed, action, Some(arguments.get()).filter(|json| *json != "{}")).await?;
        let named = Call { arguments: Some(&arguments), ..Call::named(action) };
        let call = Call { dry_run: true, ..routed.as_ref().map_or(named, Call::routed) };
        check_action_name(call.action)?;
        let mut trace = Trace::noting();
        let denial = match self.admit_traced(&listed, &mut trace).await? {
            Ok(caller) => self.decide_traced(&caller, call, &arguments, &mut trace).await?,
            Err(denial) => Some(denial),
        };
        let steps = trace.into_steps();
        let passed = steps.len() - usize::from(denial.is_some());
        let explained = |(number, (step, rule)): (usize, (Step, String))| ExplainedStep {
            step: step.as_str(),
            passed: number < passed,
            rule,
        };
        Ok(Explanation {
            allowed: denial.is_none(),
            reason: denial.as_ref().map(Denial::reason),
            message: denial.as_ref().map(Denial::to_string),
            steps: steps.into_iter().enumerate().map(explained).collect(),
        })
    }

    /// `None` unless a method and a path were typed.
    async fn routed(&self, listed: &Listed, typed: &str, body: Option<&str>) -> Result<Option<Routed>> {
        let config = self.cache.config().await?;
        let resource = config.resources.by_id(&listed.credential.resource_id);
        let request = typed.split_once(' ').map(|(method, path)| (method.to_uppercase(), path.trim()));
        let request = request.filter(|(_, path)| path.starts_with('/'));
        Ok(resource.zip(request).map(|(it, (method, path))| Routed::of(&it.catalog, &method, path, [], body)))
    }

    async fn admit_traced(&self, listed: &Listed, trace: &mut Trace) -> Result<Result<Caller, Denial>> {
        let (view, credential) = (self.cache.view().await?, &listed.credential);
        let admitted = match (view.resources.by_id(&credential.resource_id), view.credential(&credential.id).await?) {
            // A grant that has lain idle has no token left to present.
            _ if listed.status(self.clock.now()) == Status::Expired => Err(Denial::Expired),
            (Some(resource), Some(known)) => Caller::admit(&view, resource, known, None, self.clock.now()).await?,
            _ => Err(Denial::Revoked),
        };
        let Listed { user_name, resource_name, .. } = listed;
        trace.begin(Step::Credential, || match (credential.revoked_at, credential.ends_at()) {
            (Some(at), _) => format!("It was revoked at {at}."),
            (None, Some(at)) => format!("It is for {resource_name}, until {at}."),
            (None, None) => format!("It is for {resource_name}, and does not expire."),
        });
        if !matches!(admitted, Err(Denial::Revoked | Denial::Expired | Denial::BindingRequired)) {
            trace.begin(Step::Access, || match &admitted {
                Ok(caller) => {
                    let access = caller.owner.access(&caller.resource);
                    let level = access.level.unwrap_or_default();
                    let creates = access.creates_in.map(|toolsets| format!(" Their groups create only in: {toolsets}."));
                    format!(
                        "{user_name} has the access {level} at {resource_name}, with the toolsets: {}.{}",
                        access.toolsets,
                        creates.unwrap_or_default()
                    )
                }
                Err(_) => format!(
                    "{user_name} must be enabled and have access, with no pause of theirs or of {resource_name}, and no hold."
                ),
            });
        }
        Ok(admitted)
    }

    async fn decide_traced(
        &self,
        caller: &Caller,
        call: Call<'_>,
        arguments: &RawValue,
        trace: &mut Trace,
    ) -> Result<Option<Denial>> {
        let decided = match call.action {
            READ_RESOURCE | GET_PROMPT => permit_reading(caller, call.action, arguments, trace)?,
            _ => caller.permit(call, trace),
        };
        let permit = match caller.admitted().require_connection(decided) {
            Ok(permit) => permit,
            Err(denial @ Denial::ConnectionRequired(_)) => {
                trace.begin(Step::Connection, || "The server needs the owner's own account.".into());
                return Ok(Some(denial));
            }
            Err(denial) => return Ok(Some(denial)),
        };
        let denial = self.decide(caller, call, Ok(permit.clone())).await?.err().map(|denied| denied.denial);
        let last = match denial {
            Some(Denial::RateLimited { .. }) => Step::Rate,
            Some(Denial::OverMaxPrice { .. } | Denial::OverBudget { .. }) => Step::Spending,
            _ => Step::Approval,
        };
        for (step, rule) in rules_with_state(caller, &permit, denial.is_none()) {
            trace.begin(step, || rule);
            if step == last {
                break;
            }
        }
        Ok(denial)
    }
}

fn read_arguments(typed: &str) -> Result<Box<RawValue>, String> {
    let typed = Some(typed.trim_start_matches('\u{FEFF}').trim()).filter(|text| !text.is_empty()).unwrap_or("{}");
    let unfit =
        |cause: String| format!("the arguments must be a JSON object, such as {{\"path\": \"/srv/a\"}}: {cause}");
    json::check(typed.as_bytes()).map_err(unfit)?;
    let json = RawValue::from_string(typed.to_owned()).ok().filter(|json| json.get().starts_with('{'));
    json.ok_or_else(|| unfit("this is another kind of value".into()))
}

fn permit_reading(
    caller: &Caller,
    method: &str,
    params: &RawValue,
    trace: &mut Trace,
) -> Result<Result<Permit, Denial>> {
    let (admitted, catalog) = (caller.admitted(), &caller.resource.catalog);
    let (members, decided) = match (method, serde_json::from_str(params.get())) {
        (READ_RESOURCE, Ok(Reading { uri: Some(uri), .. })) => {
            (catalog.members_for_uri(&uri), admitted.permit_resource(catalog, &uri))
        }
        (GET_PROMPT, Ok(Reading { name: Some(name), arguments, .. })) => (
            catalog.members_for_prompt(&name),
            admitted.permit_prompt(catalog, &name, arguments.or(Some(json::empty_object()))),
        ),
        _ => {
            return Err(Error::invalid(
                "arguments",
                t!("resources/read takes a uri, and prompts/get a name and its arguments"),
            ));
        }
    };
    trace.begin(Step::Catalog, || {
        let entries: std::collections::BTreeSet<String> = members.all().map(|member| member.describe()).collect();
        let entries = if entries.is_empty() { "none".into() } else { Vec::from_iter(entries).join("; ") };
        format!("Its entries: {entries}. The credential's toolsets: {}.", caller.authority().toolsets)
    });
    Ok(decided)
}

fn rules_with_state(caller: &Caller, permit: &Permit, is_allowed: bool) -> [(Step, String); 3] {
    let limits = &caller.credential().limits;
    let rates = [("the credential", limits.rate), ("the resource", caller.resource.rate)];
    let rates = rates.into_iter().filter_map(|(whose, rate)| Some((whose, rate?)));
    let rates = rates.chain(permit.rates().iter().map(|(name, rate)| (name.as_str(), *rate)));
    let rates: Vec<String> = rates.map(|(whose, rate)| format!("{rate} for {whose}")).collect();
    let or_none = |amount: Option<i64>| amount.map_or("none".into(), |amount| amount.to_string());
    let spending = permit.price().map_or("It costs nothing.".into(), |price| {
        format!(
            "It costs {price}. The most for one call: {}. The budget: {}.",
            or_none(limits.max_price),
            or_none(limits.budget)
        )
    });
    let approval = match (
        permit.needs_approval(),
        permit.price().is_some_and(|price| price > caller.resource.approved_in_advance(limits)),
    ) {
        (false, false) => "It needs no approval.",
        _ if is_allowed => "It needs approval, which has been given.",
        (true, _) => "The catalog asks for a person's approval.",
        (false, true) => "It costs more than was approved in advance.",
    };
    let rate =
        if rates.is_empty() { "There is no limit.".into() } else { format!("Calls a minute: {}.", rates.join(", ")) };
    [(Step::Rate, rate), (Step::Spending, spending), (Step::Approval, approval.into())]
}
