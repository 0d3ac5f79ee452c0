//! `/v1/forward-auth`: the decision, for a proxy that asks about each request to an HTTP API.

use std::net::IpAddr;
use std::sync::Arc;

use axum::extract::{Path, Request, State};
use axum::http::header::CACHE_CONTROL;
use axum::http::{HeaderMap, HeaderName, HeaderValue};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use serde_json::Value;

use super::check::answer;
use crate::app::{App, headers, resource_metadata};
use crate::error::Error;
use crate::guard::Refusal;
use crate::http::problem::Problem;
use crate::http::{authorization, open_cors};
use crate::policy::audience;
use crate::policy::catalog::Routed;
use crate::policy::dpop::urls_behind_proxy;
use crate::policy::scope::Scope;
use crate::policy::text::excerpt;
use crate::service::Service;
use crate::service::cache::View;
use crate::service::caller::Call;
use crate::service::dpop::Possession;
use crate::service::model::{Asked, Attempt, Resource};

const SECRET: &str = "valetkey-resource-secret";
/// nginx drops the body of a subrequest's answer, and keeps its headers.
const REFUSAL: &str = "valetkey-refusal";
/// Six bytes for each still fit the buffer that deploy/forward-auth/nginx.conf sets.
const MAX_MESSAGE: usize = 2_000;
/// The API's own address leads to the proxy, which would have to be told of one more path.
const METADATA: &str = "/.well-known/oauth-protected-resource/api";

pub fn routes() -> Router<App> {
    Router::new().route(&format!("{METADATA}/{{id}}"), get(metadata)).layer(open_cors())
}

pub async fn forward_auth(app: &App, request: Request) -> Response {
    let (parts, _) = request.into_parts();
    match respond(&app.service, &parts.headers).await {
        Ok(identity) => ([(CACHE_CONTROL, "no-store")], identity).into_response(),
        Err(refusal) => {
            let mut response = refusal.to_response::<String>();
            let in_header = HeaderValue::try_from(as_ascii(response.body())).ok();
            response.headers_mut().extend(in_header.map(|json| (HeaderName::from_static(REFUSAL), json)));
            response.into_response()
        }
    }
}

async fn respond(service: &Service, headers: &HeaderMap) -> Result<HeaderMap, Refusal> {
    let view = service.view().await.map_err(undecided)?;
    // The caller sees this answer, and must not take the proxy's mistake for a fault of its own credential.
    let resource = only(headers, SECRET).and_then(|secret| view.resources.by_secret(secret, service.now()));
    let resource = resource.ok_or_else(|| {
        Refusal::outage("The proxy did not send its resource's secret in Valetkey-Resource-Secret. Tell the operator.")
    })?;
    decide(service, &view, resource, headers).await.map_err(|refusal| {
        refusal
            .under_dpop(authorization::uses_dpop(headers))
            .pointing_to(&view.url(&format!("{METADATA}/{}", resource.id)), Scope::default().to_string().as_str())
    })
}

async fn decide(
    service: &Service,
    view: &View<'_>,
    resource: &Arc<Resource>,
    headers: &HeaderMap,
) -> Result<HeaderMap, Refusal> {
    let forwarded = |name: &str| match headers.contains_key(name) {
        true => only(headers, name).ok_or_else(|| Refusal::invalid_call(format!("{name} is repeated or not UTF-8."))),
        false => Err(Refusal::outage(format!("The proxy did not send the header {name}. Tell the operator."))),
    };
    let (method, target) = (forwarded("x-forwarded-method")?, forwarded("x-forwarded-uri")?);
    let token =
        authorization::key_or_token(headers).map_err(|error| Refusal::malformed_header(&error.public_message()))?;
    let token = token.ok_or_else(Refusal::missing_credential)?;
    // CGI, PHP and some WSGI servers take `Valetkey_Subject` for the header that the proxy sets.
    if headers.keys().any(|name| name.as_str().starts_with("valetkey") && name.as_str().contains(['_', '.'])) {
        return Err(Refusal::invalid_call("Only valetkey sets the headers whose names begin with Valetkey."));
    }
    let max_price = headers::max_price(headers).map_err(Refusal::invalid_call)?;

    let callers = headers.iter().map(|(name, value)| (name.as_str(), value.to_str().unwrap_or_default()));
    let routed = Routed::of(&resource.catalog, method, target, callers, None);
    let attempt = Attempt::to_decide(address(headers), service.now());
    attempt.ask(Asked::request(&routed));
    let possession = match authorization::uses_dpop(headers) {
        false => Possession::None,
        true => Possession::Proof {
            proof: authorization::dpop_proof(headers).map(str::to_owned),
            method: method.to_owned(),
            urls: urls_behind_proxy(&resource.uri, &format!("{}{target}", audience::origin(&resource.uri))),
        },
    };
    let (verdict, caller) =
        match service.authorizer.authenticate(view, resource, token, &possession, &attempt).await.map_err(undecided)? {
            Ok(caller) => {
                let call = Call { max_price, ..Call::routed(&routed) };
                (service.authorizer.authorize(&caller, call).await.map_err(undecided)?, Some(caller))
            }
            Err(denial) => (Err(denial.into()), None),
        };
    let (mut answer, _) = answer(verdict, caller.as_ref());
    let Some(caller) = caller.filter(|_| answer.allowed) else {
        answer.identity = None;
        answer.message = answer.message.map(|message| excerpt(&message, MAX_MESSAGE));
        return Err(Refusal::of_answer(answer));
    };
    let mut allowed = HeaderMap::new();
    headers::Written::identity(&caller, answer.charge.as_ref().map(|charge| charge.id.as_str())).put_into(&mut allowed);
    Ok(allowed)
}

fn only<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    let mut values = headers.get_all(name).iter();
    str::from_utf8(values.next().filter(|_| values.next().is_none())?.as_bytes()).ok()
}

/// The proxy has shown its secret, so what it saw is believed. It comes last.
fn address(headers: &HeaderMap) -> Option<IpAddr> {
    let line = headers.get_all("x-forwarded-for").iter().next_back()?.to_str().ok()?;
    line.rsplit(',').next()?.trim().parse().ok().map(|address: IpAddr| address.to_canonical())
}

fn undecided(error: Error) -> Refusal {
    match error {
        Error::Invalid { .. } => Refusal::invalid_call(error.public_message()),
        _ => Refusal::unavailable(error),
    }
}

/// The same JSON with escapes, as a header needs it.
fn as_ascii(json: &str) -> String {
    let unit = |unit: u16| match u8::try_from(unit) {
        Ok(byte @ b' '..=b'~') => char::from(byte).to_string(),
        _ => format!("\\u{unit:04x}"),
    };
    json.encode_utf16().map(unit).collect()
}

async fn metadata(State(app): State<App>, Path(id): Path<String>) -> Result<Json<Value>, Problem> {
    let config = app.service.config().await?;
    let resource = config.resources.by_id(&id).ok_or_else(|| Error::NotFound("there is no such resource".into()))?;
    Ok(Json(resource_metadata::describe(&config, resource, &resource.uri)))
}
