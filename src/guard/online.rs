//! Decisions by the check API.

use std::collections::HashSet;
use std::net::IpAddr;

use http::{HeaderValue, Method};
use reqwest::RequestBuilder;
use serde_json::json;

use super::Error;
use super::call::{Allowed, Call, json_of};
use super::issuer::Issuer;
use super::refusal::Refusal;
use crate::wire::{Charge, CheckAnswer, CheckRequest, Cost, Identity, Quote, Round, RoundAnswer, RoundRequest};

/// Keeps a list of any length inside the limits of one check and its answer.
const NAMES_IN_A_CHECK: usize = 1000;
const BYTES_IN_A_CHECK: usize = 32 * 1024;

/// What a list's names are the names of.
#[derive(Clone, Copy)]
pub(super) enum Listed {
    Actions,
    Resources,
    Prompts,
}

pub(super) struct Online {
    issuer: Issuer,
    client_id: String,
    client_secret: String,
}

/// A key or token as it arrived.
pub(super) struct Presented {
    pub token: String,
    pub address: Option<IpAddr>,
}

impl Online {
    pub fn new(issuer: Issuer, client_id: &str, client_secret: &str) -> Result<Self, Error> {
        let (client_id, client_secret) = (client_id.trim().to_owned(), client_secret.trim().to_owned());
        if client_id.is_empty() || client_secret.is_empty() {
            return Err(Error::Config("give the client id and secret that `valetkey resource add` printed".into()));
        }
        Ok(Self { issuer, client_id, client_secret })
    }

    pub async fn authenticate(&self, presented: &Presented) -> Result<Identity, Refusal> {
        let answer = self.ask_about_credential(&presented.request()).await?;
        answer.identity.ok_or_else(|| Refusal::unavailable("valetkey allowed a credential and named no owner"))
    }

    /// Those of the names that the credential may use.
    pub async fn usable(
        &self,
        presented: &Presented,
        listed: Listed,
        mut names: &[String],
    ) -> Result<HashSet<String>, Refusal> {
        let mut usable = HashSet::new();
        while !names.is_empty() {
            let some;
            (some, names) = names.split_at(fitting_one_check(names));
            let mut request = CheckRequest { dry_run: Some(true), ..presented.request() };
            *listed.among([&mut request.actions, &mut request.uris, &mut request.prompts]) = Some(some.to_vec());
            let answer = self.ask_about_credential(&request).await?;
            usable.extend(listed.among([answer.actions, answer.uris, answer.prompts]).unwrap_or_default());
        }
        Ok(usable)
    }

    pub async fn check_resource(&self, presented: &Presented, uri: &str) -> Result<(), Refusal> {
        let request = CheckRequest { uri: Some(uri.to_owned()), ..presented.request() };
        allowed(self.ask_about_call(self.post("/v1/check").json(&request)).await?).map(drop)
    }

    pub async fn check_prompt(
        &self,
        presented: &Presented,
        name: &str,
        arguments: Option<&str>,
    ) -> Result<(), Refusal> {
        let arguments = arguments.map(json_of).transpose()?;
        let request = CheckRequest { prompt: Some(name.to_owned()), arguments, ..presented.request() };
        allowed(self.ask_about_call(self.post("/v1/check").json(&request)).await?).map(drop)
    }

    pub async fn allow_round(&self, round: &Round, request_state: Option<&str>) -> Result<String, Error> {
        let request = RoundRequest { call: round.call.clone(), request_state: request_state.map(str::to_owned) };
        let answer: RoundAnswer = self.issuer.send(self.post("/v1/rounds").json(&request)).await?;
        Ok(answer.request_state)
    }

    pub async fn check(&self, presented: &Presented, call: &Call) -> Result<Allowed, Refusal> {
        let mut request = self.post("/v1/check").json(&presented.request_for(call)?);
        if let Some(key) = &call.idempotency_key {
            let not_a_header = |_| Refusal::invalid_call("an Idempotency-Key must be printable ASCII");
            request = request.header("idempotency-key", HeaderValue::from_str(key).map_err(not_a_header)?);
        }
        let CheckAnswer { action, charge, round, .. } = allowed(self.ask_about_call(request).await?)?;
        Ok(Allowed { action, charge, round })
    }

    pub async fn quote(&self, presented: &Presented, call: &Call) -> Result<Option<Quote>, Refusal> {
        let request = CheckRequest { dry_run: Some(true), request_state: None, ..presented.request_for(call)? };
        let answer = self.ask_about_call(self.post("/v1/check").json(&request)).await?;
        match answer.reason.as_deref() {
            Some("approval_required") => Ok(answer.quote),
            _ => Ok(allowed(answer)?.quote),
        }
    }

    pub async fn settle(&self, charge_id: &str, amount: i64) -> Result<Charge, Error> {
        self.issuer.send(self.post(&charge_path(charge_id, "settle")?).json(&json!({ "amount": amount }))).await
    }

    pub async fn release(&self, charge_id: &str) -> Result<Charge, Error> {
        self.issuer.send(self.post(&charge_path(charge_id, "release")?)).await
    }

    /// The guard wrote all of this request, so a rejection is not the caller's fault.
    async fn ask_about_credential(&self, request: &CheckRequest) -> Result<CheckAnswer, Refusal> {
        let request = self.post("/v1/check").json(request);
        allowed(self.issuer.send(request).await.map_err(Refusal::unavailable)?)
    }

    async fn ask_about_call(&self, request: RequestBuilder) -> Result<CheckAnswer, Refusal> {
        self.issuer.send(request).await.map_err(|error| match error {
            Error::Rejected(message) => Refusal::invalid_call(message),
            other => Refusal::unavailable(other),
        })
    }

    fn post(&self, path: &str) -> RequestBuilder {
        self.issuer.request(Method::POST, path).basic_auth(&self.client_id, Some(&self.client_secret))
    }
}

impl Presented {
    fn request(&self) -> CheckRequest {
        CheckRequest { token: self.token.clone(), address: self.address, ..CheckRequest::default() }
    }

    fn request_for(&self, call: &Call) -> Result<CheckRequest, Refusal> {
        Ok(CheckRequest {
            action: call.request.is_none().then(|| call.action.clone()),
            request: call.request.clone(),
            arguments: call.json_arguments()?,
            cost: (!call.items.is_empty()).then(|| Cost { items: call.items.clone(), balance: call.balance }),
            max_price: call.max_price,
            request_state: call.request_state.clone(),
            ..self.request()
        })
    }
}

impl Listed {
    fn among<T>(self, [actions, resources, prompts]: [T; 3]) -> T {
        match self {
            Self::Actions => actions,
            Self::Resources => resources,
            Self::Prompts => prompts,
        }
    }
}

/// How many of the names, and at least one.
fn fitting_one_check(names: &[String]) -> usize {
    let mut bytes = 0;
    let fitting = names.iter().take(NAMES_IN_A_CHECK).take_while(|name| {
        bytes += name.len();
        bytes <= BYTES_IN_A_CHECK
    });
    fitting.count().max(1)
}

fn allowed(answer: CheckAnswer) -> Result<CheckAnswer, Refusal> {
    if answer.allowed { Ok(answer) } else { Err(Refusal::of_answer(answer)) }
}

/// An id from outside must not steer the resource's secret to another route.
fn charge_path(id: &str, verb: &str) -> Result<String, Error> {
    if id.is_empty() || !id.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte)) {
        return Err(Error::Rejected("this is not the id of a charge".into()));
    }
    Ok(format!("/v1/charges/{id}/{verb}"))
}
