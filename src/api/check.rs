//! `POST /v1/check`: the decision, for a resource that enforces it itself.

use axum::body::{Body, Bytes, HttpBody};
use axum::extract::{Request, State};
use axum::http::{HeaderMap, HeaderName};
use axum::response::Response;
use futures_util::FutureExt;
use serde::de::DeserializeOwned;

use super::{calling_resource, parse_json};
use crate::app::App;
use crate::error::{Error, Result};
use crate::http::authorization;
use crate::http::body::{self, MAX_FORM};
use crate::http::problem::{Problem, private_json};
use crate::offload;
use crate::policy::catalog::{MAX_ACTIONS, Routed};
use crate::policy::decision::{GET_PROMPT, READ_RESOURCE};
use crate::policy::dpop::urls_behind_proxy;
use crate::policy::json::Text;
use crate::policy::limits::MAX_AMOUNT;
use crate::service::Service;
use crate::service::authorize::{Allowed, Verdict};
use crate::service::caller::{Call, Caller};
use crate::service::dpop::Possession;
use crate::service::model::{Asked, Attempt};
use crate::service::spending::{Payment, Reservation};
use crate::wire::{CheckAnswer, CheckRequest, Dpop, HttpRequest, ResourceAnswer, RoundAnswer, RoundRequest};

const MAX_COST_ITEMS: usize = 100;
const MAX_IDEMPOTENCY_KEY: usize = 255;

pub async fn check(app: &App, request: Request) -> Result<Response, Problem> {
    let (service, (parts, body)) = (&app.service, request.into_parts());
    // The bytes hold the room that their parsed form takes too.
    let (mut request, bytes) = read(app, &parts.headers, body, validate).await?;

    let cursor = request.cursor.as_deref().filter(|_| asks_for_a_plain_decision(&request));
    let caught_up = cursor.and_then(|cursor| service.feed.caught_up_with(cursor));
    // A body can be slow to arrive, and the decision must not rest on a view from before it.
    let view = service.view().await?;
    let resource = calling_resource(service, &view, &parts.headers)?;
    let idempotency_key = idempotency_key(&parts.headers)?;
    let attempt = Attempt::to_decide(request.address, service.now());
    let routed = request.request.as_ref().map(|HttpRequest { method, path, headers, body }| {
        let headers = headers.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        Routed::of(&resource.catalog, method, path, headers, body.as_deref())
    });
    if let Some(asked) = asked(&request, routed.as_ref()) {
        attempt.ask(asked);
    }
    let possession = match request.dpop.take() {
        None => Possession::None,
        Some(Dpop::Receipt { receipt }) => Possession::Receipt(receipt),
        Some(Dpop::Proof { proof, method, url }) => {
            Possession::Proof { proof: Some(proof), method, urls: urls_behind_proxy(&resource.uri, &url) }
        }
    };
    let caller = match service.authorizer.authenticate(&view, resource, &request.token, &possession, &attempt).await? {
        Ok(caller) => caller,
        Err(denial) => return Ok(private_json(answer(Err(denial.into()), None).0)),
    };
    let verdict = decide(service, &caller, &request, routed.as_ref(), idempotency_key).await?;
    let reuse = match (caught_up, &verdict) {
        (Some(caught_up), Ok(allowed)) => {
            let (id, secret) = authorization::basic(&parts.headers)?.unwrap_or_default();
            let is_trusted_at = |time| view.resources.authenticate(&id, &secret, time).is_ok();
            service.feed.reuse(caught_up, &caller, allowed, is_trusted_at)?
        }
        _ => None,
    };
    let lists = [request.actions.take(), request.uris.take(), request.prompts.take()];
    let (answer, reservation) = answer(verdict, Some(&caller));
    let dpop_receipt = service.authorizer.dpop_receipt(&caller);
    let answer = CheckAnswer { action: routed.map(|routed| routed.name), dpop_receipt, reuse, ..answer };
    let answer = match lists {
        [None, None, None] => answer,
        lists => offload::compute(bytes.len(), move || filtered(&caller, lists, answer)).boxed().await?,
    };
    // A resource that hung up before now never learns of the charge, and so runs nothing.
    reservation.keep();
    Ok(private_json(answer))
}

/// Whether the answer could serve for the same check again. Each field is named, so that a new one is thought about.
fn asks_for_a_plain_decision(request: &CheckRequest) -> bool {
    matches!(
        request,
        CheckRequest {
            token: _,
            action: _,
            request: _,
            uri: _,
            prompt: _,
            arguments: _,
            address: _,
            cursor: _,
            dpop: None,
            actions: None,
            uris: None,
            prompts: None,
            cost: None,
            max_price: None,
            request_state: None,
            dry_run: None | Some(false),
        }
    )
}

/// `None` unless the check is about a call.
fn asked(request: &CheckRequest, routed: Option<&Routed>) -> Option<Asked> {
    match (&request.action, &request.uri, &request.prompt) {
        _ if request.dry_run == Some(true) => None,
        _ if routed.is_some() => routed.map(Asked::request),
        (Some(action), ..) => Some(Asked::action(action)),
        (_, Some(uri), _) => Some(Asked::uri(READ_RESOURCE, uri)),
        (.., prompt) => prompt.as_ref().map(|name| Asked::prompt(GET_PROMPT, name)),
    }
}

async fn decide(
    service: &Service,
    caller: &Caller,
    request: &CheckRequest,
    routed: Option<&Routed>,
    idempotency_key: Option<&str>,
) -> Result<Verdict> {
    let dry_run = request.dry_run.unwrap_or(false);
    let arguments = request.arguments.as_deref().map(Text::Raw);
    let method = |action| Call { action, dry_run, arguments, ..Call::default() };
    match (routed.map(Call::routed).or(request.action.as_deref().map(method)), &request.uri, &request.prompt) {
        (Some(call), ..) => {
            let call =
                Call { cost: request.cost.as_ref(), max_price: request.max_price, dry_run, idempotency_key, ..call };
            service.authorizer.reserve_in_rounds(caller, call, request.request_state.as_deref()).await
        }
        (_, Some(uri), _) => service.authorizer.authorize_uri(caller, method(READ_RESOURCE), uri).boxed().await,
        (.., Some(prompt)) => service.authorizer.authorize_prompt(caller, method(GET_PROMPT), prompt).boxed().await,
        (None, None, None) => Ok(Ok(service.authorizer.authorize_use(caller, dry_run))),
    }
}

fn filtered(caller: &Caller, [actions, uris, prompts]: [Option<Vec<String>>; 3], answer: CheckAnswer) -> CheckAnswer {
    let kept = |names: Option<Vec<String>>, may: fn(&Caller, &str) -> bool| {
        names.map(|names| names.into_iter().filter(|name| may(caller, name)).collect())
    };
    CheckAnswer {
        actions: kept(actions, Caller::may_call),
        uris: kept(uris, Caller::may_read),
        prompts: kept(prompts, Caller::may_get_prompt),
        ..answer
    }
}

/// `GET /v1/resource`: what a guard needs for the resource's metadata.
pub async fn own_resource(State(app): State<App>, headers: HeaderMap) -> Result<Response, Problem> {
    let view = app.service.view().await?;
    let resource = calling_resource(&app.service, &view, &headers)?;
    Ok(private_json(ResourceAnswer { dpop_bound_access_tokens_required: resource.requires_dpop }))
}

/// `POST /v1/rounds`: a paid tool has answered `input_required`.
pub async fn allow_round(State(app): State<App>, request: Request) -> Result<Response, Problem> {
    let (service, (parts, body)) = (&app.service, request.into_parts());
    let (request, _bytes) = read(&app, &parts.headers, body, |_: &RoundRequest| Ok(())).await?;
    let view = service.view().await?;
    let resource = calling_resource(service, &view, &parts.headers)?;
    let request_state =
        service.spending.wrap_request_state(resource, &request.call, request.request_state.as_deref()).await?;
    Ok(private_json(RoundAnswer { request_state }))
}

async fn read<T: DeserializeOwned + Send + 'static>(
    app: &App,
    headers: &HeaderMap,
    body: Body,
    validate: fn(&T) -> Result<()>,
) -> Result<(T, Bytes), Problem> {
    // A stranger may send this much anywhere. More is read only from a resource.
    let bytes = if body.size_hint().upper().is_some_and(|declared| declared <= MAX_FORM as u64) {
        body::read(body, MAX_FORM).await?
    } else {
        let view = app.service.view().await?;
        let resource = calling_resource(&app.service, &view, headers)?;
        app.budget.read::<Problem>(&resource.id, body, view.settings.max_request_bytes()).boxed().await?
    };
    let parsed = offload::compute(bytes.len(), move || {
        let request = parse_json(&bytes)?;
        validate(&request)?;
        Ok((request, bytes))
    });
    match parsed.await? {
        // A wrong secret is the first thing to mend.
        Err(problem) => {
            calling_resource(&app.service, &app.service.view().await?, headers)?;
            Err(problem)
        }
        parsed => parsed,
    }
}

pub(super) fn answer(verdict: Verdict, caller: Option<&Caller>) -> (CheckAnswer, Reservation) {
    let answer = CheckAnswer { identity: caller.map(Caller::identity), ..CheckAnswer::default() };
    match verdict {
        Ok(Allowed { payment: Payment { quote, charge, round, reservation }, .. }) => {
            (CheckAnswer { allowed: true, quote, charge, round, ..answer }, reservation)
        }
        Err(denied) => {
            let refusal = CheckAnswer {
                allowed: false,
                reason: Some(denied.denial.reason().to_owned()),
                message: Some(denied.message()),
                required_scope: caller.and_then(|caller| caller.step_up_scope(&denied.denial)).map(String::from),
                retry_after: denied.denial.retry_after(),
                dpop_nonce: denied.denial.dpop_nonce().map(str::to_owned),
                approval: denied.approval.map(|approval| *approval),
                quote: denied.quote.map(|quote| *quote),
                ..answer
            };
            (refusal, Reservation::default())
        }
    }
}

fn validate(request: &CheckRequest) -> Result<()> {
    for (field, names) in [("actions", &request.actions), ("uris", &request.uris), ("prompts", &request.prompts)] {
        if names.as_ref().is_some_and(|names| names.len() > MAX_ACTIONS) {
            return Err(Error::invalid(field, format!("{field} lists at most {MAX_ACTIONS} names")));
        }
    }
    let named = [&request.action, &request.uri, &request.prompt].into_iter().flatten().count();
    if named + usize::from(request.request.is_some()) > 1 {
        return Err(Error::invalid("action", "a check has at most one of action, request, uri and prompt"));
    }
    if request.request.is_some() && request.arguments.is_some() {
        return Err(Error::invalid("arguments", "a request's arguments are its path, its query and request.body"));
    }
    // A server that meant to name an action must not get a check that only authenticates.
    if request.action.is_none()
        && request.request.is_none()
        && (request.arguments.is_some() && request.prompt.is_none()
            || request.cost.is_some()
            || request.max_price.is_some())
    {
        return Err(Error::invalid("action", "arguments, cost and max_price need an action"));
    }
    if request.request_state.is_some() && (request.action.is_none() || request.dry_run == Some(true)) {
        return Err(Error::invalid("request_state", "request_state needs an action, and cannot go with dry_run"));
    }
    let amount = |field: &'static str, amount: i64| match amount {
        0..=MAX_AMOUNT => Ok(()),
        _ => Err(Error::invalid(field, format!("{field} must be a whole number from 0 to {MAX_AMOUNT}"))),
    };
    amount("max_price", request.max_price.unwrap_or(0))?;
    let Some(cost) = &request.cost else {
        return Ok(());
    };
    if !(1..=MAX_COST_ITEMS).contains(&cost.items.len()) {
        return Err(Error::invalid("cost", format!("cost.items must have 1 to {MAX_COST_ITEMS} items")));
    }
    cost.items.iter().try_for_each(|item| amount("cost.items[].amount", item.amount))?;
    amount("the sum of cost.items", cost.items.iter().map(|item| item.amount).sum())?;
    amount("cost.balance", cost.balance.unwrap_or(0))
}

fn idempotency_key(headers: &HeaderMap) -> Result<Option<&str>> {
    let mut values = headers.get_all(const { HeaderName::from_static("idempotency-key") }).iter();
    let Some(value) = values.next() else {
        return Ok(None);
    };
    let key =
        value.to_str().ok().filter(|key| (1..=MAX_IDEMPOTENCY_KEY).contains(&key.len()) && values.next().is_none());
    let message = || format!("send one Idempotency-Key of 1 to {MAX_IDEMPOTENCY_KEY} ASCII characters");
    key.map(Some).ok_or_else(|| Error::invalid("idempotency_key", message()))
}
