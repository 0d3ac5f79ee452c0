//! Decides a call without making it, and says how.

use serde::Serialize;
use serde_json::value::RawValue;

use super::Authorizer;
use crate::error::{Error, Result, at};
use crate::message::Message;
use crate::policy::catalog::Routed;
use crate::policy::decision::{Denial, GET_PROMPT, Permit, READ_RESOURCE, Step, Trace};
use crate::policy::json::{self, Text};
use crate::policy::settings::Settings;
use crate::service::caller::{Call, Caller, check_action_name};
use crate::service::model::{InPerson, Listed, Status};
use crate::service::spending::approved_in_advance;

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
    #[serde(skip)]
    pub title: Message,
    pub passed: bool,
    pub rule: Message,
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
        let named = Call { arguments: Some(Text::Raw(&arguments)), ..Call::named(action) };
        let call = Call { dry_run: true, ..routed.as_ref().map_or(named, Call::routed) };
        check_action_name(call.action)?;
        let mut trace = Trace::noting();
        let denial = match self.admit_traced(&listed, &mut trace).await? {
            Ok(caller) => self.decide_traced(&caller, call, &arguments, &mut trace).await?,
            Err(denial) => Some(denial),
        };
        let (config, steps) = (self.cache.config().await?, trace.into_steps());
        let passed = steps.len() - usize::from(denial.is_some());
        let explained = |(number, (step, rule)): (usize, (Step, Message))| ExplainedStep {
            step: step.as_str(),
            title: step.title(),
            passed: number < passed,
            rule,
        };
        Ok(Explanation {
            allowed: denial.is_none(),
            reason: denial.as_ref().map(Denial::reason),
            message: denial.as_ref().map(|denial| denial.priced_in(config.settings.price_unit.as_ref())),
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
            (Some(at), _) => t!("It was revoked at {at}.", at),
            (None, Some(at)) => t!("It is for {resource_name}, until {at}.", resource_name, at),
            (None, None) => t!("It is for {resource_name}, and does not expire.", resource_name),
        });
        if !matches!(admitted, Err(Denial::Revoked | Denial::Expired | Denial::BindingRequired)) {
            trace.begin(Step::Access, || match &admitted {
                Ok(caller) => {
                    let access = caller.owner.access(&caller.resource);
                    let level = access.level.unwrap_or_default();
                    let has = t!("{user_name} has the access {level} at {resource_name}, with the toolsets: {toolsets}.", user_name, level, resource_name, toolsets = access.toolsets);
let creates = access.creates_in.map(|toolsets| t!("Their groups create only in: {toolsets}.", toolsets));
Message::join([has].into_iter().chain(creates), " ")
                }
                Err(_) => t!("{user_name} must be enabled and have access, with no pause of theirs or of {resource_name}, and no hold.", user_name, resource_name),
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
                trace.begin(Step::Connection, || t!("The server needs the owner's own account."));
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
        let config = self.cache.config().await?;
        for (step, rule) in rules_with_state(&config.settings, caller, &permit, denial.is_none()) {
            trace.begin(step, || rule);
            if step == last {
                break;
            }
        }
        Ok(denial)
    }
}

fn read_arguments(typed: &str) -> Result<Box<RawValue>, Message> {
    let typed = Some(typed.trim_start_matches('\u{FEFF}').trim()).filter(|text| !text.is_empty()).unwrap_or("{}");
    let unfit =
        |cause: Message| t!("the arguments must be a JSON object, such as {{\"path\": \"/srv/a\"}}: {cause}", cause);
    json::check(typed.as_bytes()).map_err(|cause| unfit(cause.into()))?;
    let json = RawValue::from_string(typed.to_owned()).ok().filter(|json| json.get().starts_with('{'));
    json.ok_or_else(|| unfit(t!("this is another kind of value")))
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
        let mut entries: Vec<Message> = members.all().map(|member| member.describe()).collect();
        entries.sort_by(|one, other| one.as_str().cmp(other));
        entries.dedup();
        let entries = if entries.is_empty() { t!("none") } else { Message::join(entries, "; ") };
        t!(
            "Its entries: {entries}. The credential's toolsets: {toolsets}.",
            entries,
            toolsets = caller.authority().toolsets
        )
    });
    Ok(decided)
}

fn rules_with_state(settings: &Settings, caller: &Caller, permit: &Permit, is_allowed: bool) -> [(Step, Message); 3] {
    let limits = &caller.credential().limits;
    let rates = [(t!("the credential"), limits.rate), (t!("the resource"), caller.resource.rate)];
    let rates = rates.into_iter().filter_map(|(whose, rate)| Some((whose, rate?)));
    let rates = rates.chain(permit.rates().iter().map(|(name, rate)| (name.into(), *rate)));
    let rates: Vec<Message> = rates.map(|(whose, rate)| t!("{rate} for {whose}", rate, whose)).collect();
    let or_none =
        |amount: Option<i64>| amount.map_or_else(|| t!("none").meaning("limit"), |amount| settings.amount(amount));
    let spending = permit.price().map_or(t!("It costs nothing."), |price| {
        t!(
            "It costs {price}. The most for one call: {max}. The budget: {budget}.",
            price = settings.amount(price),
            max = or_none(limits.max_price),
            budget = or_none(limits.budget)
        )
    });
    let approval = match (
        permit.needs_approval(),
        permit.price().is_some_and(|price| price > approved_in_advance(&caller.resource, limits, settings)),
    ) {
        (false, false) => t!("It needs no approval."),
        _ if is_allowed => t!("It needs approval, which has been given."),
        (true, _) => t!("The catalog asks for a person's approval."),
        (false, true) => t!("It costs more than was approved in advance."),
    };
    let rate = if rates.is_empty() {
        t!("There is no limit.")
    } else {
        t!("Calls a minute: {rates}.", rates = Message::join(rates, ", "))
    };
    [(Step::Rate, rate), (Step::Spending, spending), (Step::Approval, approval)]
}
