//! An operation as a JSON route.

use std::net::IpAddr;
use std::sync::Arc;

use axum::RequestExt;
use axum::extract::{Path, Request, State};
use axum::http::header::RETRY_AFTER;
use axum::http::{self, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodFilter, MethodRouter, on};
use schemars::JsonSchema;
use serde::Serialize;

use crate::api::read_json;
use crate::app::App;
use crate::app::address::ClientAddress;
use crate::app::bearer::possession;
use crate::app::resource_metadata::Challenger;
use crate::error::{Error, at};
use crate::export::{Format, RECORDS_PER_READ};
use crate::http::authorization::Challenge;
use crate::http::problem::{Problem, private_json, retry_after};
use crate::http::{authorization, body};
use crate::policy::decision::Denial;
use crate::policy::scope::Scope;
use crate::service::caller::Caller;
use crate::service::management::calls::ListCalls;
use crate::service::management::{About, Arguments, Operation};
use crate::service::model::{Asked, Attempt, Config, Ending, INVALID_REQUEST};

#[derive(Serialize, JsonSchema)]
pub struct Complaint {
    /// A code from an open list, such as not_found, or a reason of the check API, such as insufficient_scope.
    error: &'static str,
    /// For a person to read.
    error_description: String,
}

pub struct Refusal {
    status: StatusCode,
    complaint: Complaint,
    challenge: Option<Box<Challenge>>,
    retry_after: Option<u64>,
}

pub fn of(about: &'static About) -> MethodRouter<App> {
    let method = if about.only_reads() { MethodFilter::GET } else { MethodFilter::POST };
    on(method, move |State(app), ClientAddress(address), request| answer(about, app, address, request))
}

async fn answer(about: &'static About, app: App, address: IpAddr, request: Request) -> Result<Response, Refusal> {
    let (caller, arguments, config) = admit(about, &app, address, request).await?;
    let outcome = app.service.management.call(&caller, about.name, arguments).await?;
    outcome.map(private_json).map_err(|denial| Refusal::of_call(&config, &caller, &denial))
}

pub async fn export_calls(
    State(app): State<App>,
    ClientAddress(address): ClientAddress,
    request: Request,
) -> Result<Response, Refusal> {
    let (caller, mut arguments, config) = admit(&ListCalls::ABOUT, &app, address, request).await?;
    let format = arguments.remove("format").unwrap_or_default();
    let format: Format = format.as_str().unwrap_or_default().parse().map_err(at("format"))?;
    let filter = app.service.management.begin_export(&caller, arguments).await?;
    let filter = filter.map_err(|denial| Refusal::of_call(&config, &caller, &denial))?;
    let (now, export) = (app.service.now(), Arc::new((app.service, caller, filter)));
    let read = move |after: Option<String>| {
        let export = Arc::clone(&export);
        async move {
            let (service, caller, filter) = &*export;
            service.management.exported_calls(caller, filter, after.as_deref(), RECORDS_PER_READ).await
        }
    };
    Ok(format.download(now, read).await?)
}

async fn admit(
    about: &About,
    app: &App,
    address: IpAddr,
    request: Request,
) -> Result<(Caller, Arguments, Arc<Config>), Refusal> {
    let (parts, body) = request.into_parts();
    let credential = authorization::key_or_token(&parts.headers)?.map(str::to_owned);
    let possession = possession(&*app.service.config().await?, &parts);
    let attempt = Attempt::to_carry_out(address, app.service.now());
    attempt.ask(Asked::action(about.name));
    // A body can be slow to arrive, and the decision must not rest on a view from before it.
    let arguments = read_arguments(about, Request::from_parts(parts, body)).await;
    let view = app.service.view().await?;
    let credential = credential.ok_or_else(|| Refusal::of_stranger(&view))?;
    let resource = &view.resources.built_in;
    let caller = app.service.authorizer.authenticate(&view, resource, &credential, &possession, &attempt).await?;
    let caller = caller.map_err(|denial| Refusal::of_denial(&view, possession.uses_dpop(), &denial, None))?;
    if arguments.is_err() {
        app.service.calls.finish(&caller, Ending::of(INVALID_REQUEST));
    }
    Ok((caller, arguments?, view.config))
}

async fn read_arguments(about: &About, mut request: Request) -> Result<Arguments, Problem> {
    let query = request.uri().query().unwrap_or_default();
    let mut pairs: Vec<_> = url::form_urlencoded::parse(query.as_bytes()).into_owned().collect();
    if !about.only_reads() {
        if !pairs.is_empty() {
            return Err(Error::invalid("", "this route takes no query; send its arguments as a JSON body").into());
        }
        return read_json(request.into_body(), body::MAX_FORM).await;
    }
    if let Some(field) = about.path_field() {
        let segment = request.extract_parts::<Path<String>>().await;
        pairs.push((field.to_owned(), segment.map_err(|_| Error::invalid(field, "the path is not UTF-8"))?.0));
    }
    let count = pairs.len();
    let arguments: Arguments = pairs.into_iter().map(|(name, value)| (name, value.into())).collect();
    if arguments.len() < count {
        return Err(Error::invalid("", "a parameter is repeated; give each one once").into());
    }
    Ok(arguments)
}

impl Refusal {
    fn of_stranger(config: &Config) -> Self {
        let error_description = format!(
            "Send a key or an access token for {} in the header `Authorization: Bearer ...`.",
            config.resources.built_in.uri
        );
        Self {
            status: StatusCode::UNAUTHORIZED,
            complaint: Complaint { error: Denial::InvalidCredential.reason(), error_description },
            challenge: Some(Challenger::default().for_stranger(config, &config.resources.built_in).into()),
            retry_after: None,
        }
    }

    fn of_call(config: &Config, caller: &Caller, denial: &Denial) -> Self {
        Self::of_denial(config, caller.confirmation().is_some(), denial, caller.step_up_scope(denial))
    }

    fn of_denial(config: &Config, uses_dpop: bool, denial: &Denial, step_up: Option<Scope>) -> Self {
        let (resource, challenger) = (&config.resources.built_in, Challenger { uses_dpop, ..Challenger::default() });
        let invalid_token = challenger.for_denial(config, resource, denial);
        let step_up = step_up.map(|scope| challenger.to_step_up(config, resource, &scope));
        Self {
            status: match (&invalid_token, denial.retry_after()) {
                (Some(_), _) => StatusCode::UNAUTHORIZED,
                (None, Some(_)) => StatusCode::TOO_MANY_REQUESTS,
                (None, None) => StatusCode::FORBIDDEN,
            },
            complaint: Complaint { error: denial.reason(), error_description: denial.to_string() },
            challenge: invalid_token.or(step_up).map(Box::new),
            retry_after: denial.retry_after(),
        }
    }
}

/// The description keeps the characters that an OAuth error may not have, since it quotes people's names.
impl From<Problem> for Refusal {
    fn from(Problem { status, error }: Problem) -> Self {
        let complaint = Complaint { error: error.code(), error_description: error.public_message() };
        Self { status, complaint, challenge: None, retry_after: retry_after(&error) }
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Problem::from(error).into()
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let challenge = self.challenge.map(|challenge| *challenge);
        let retry_after = self.retry_after.map(|seconds| [(RETRY_AFTER, http::HeaderValue::from(seconds))]);
        (self.status, challenge, retry_after, private_json(self.complaint)).into_response()
    }
}
