//! Decisions by the check API.

use std::collections::HashSet;
use std::sync::Arc;

use http::HeaderValue;
use reqwest::RequestBuilder;
use serde_json::json;

use super::Error;
use super::call::{Allowed, Call, json_of};
use super::follower::{Follower, Kept, Miss, Question};
use super::issuer::Account;
use super::presented::Presented;
use super::refusal::Refusal;
use super::requirements::Requirements;
use crate::wire::{Charge, CheckAnswer, CheckRequest, Cost, Dpop, Identity, Quote, Round, RoundAnswer, RoundRequest};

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
    account: Arc<Account>,
    requirements: Requirements,
    follower: Option<Arc<Follower>>,
}

impl Online {
    pub fn new(account: Account) -> Self {
        Self { account: Arc::new(account), requirements: Requirements::default(), follower: None }
    }

    pub fn following(&self) -> Self {
        let (account, requirements) = (Arc::clone(&self.account), Requirements::default());
        Self { follower: self.follower.clone().or_else(|| Some(Follower::new(&account))), account, requirements }
    }

    pub async fn flush(&self) -> Result<(), Error> {
        match &self.follower {
            Some(follower) => follower.flush().await,
            None => Ok(()),
        }
    }

    pub async fn requires_dpop(&self) -> bool {
        self.requirements.requires_dpop(&self.account).await
    }

    /// Puts the receipt for a DPoP proof in its place.
    pub async fn authenticate(&self, presented: &mut Presented) -> Result<Arc<Identity>, Refusal> {
        let miss = match self.kept(presented, |token| Some(Question::credential(token))) {
            Ok(kept) => return Ok(Arc::clone(&kept.identity)),
            Err(miss) => miss,
        };
        let request = CheckRequest { cursor: miss.as_ref().map(Miss::cursor), ..presented.request() };
        let answer = Box::pin(self.ask_about_credential(&request)).await?;
        miss.into_iter().for_each(|miss| miss.keep(&answer));
        if presented.dpop.is_some() {
            let no_receipt = || Refusal::unavailable("valetkey allowed a DPoP proof and gave no receipt");
            presented.dpop = Some(Dpop::Receipt { receipt: answer.dpop_receipt.ok_or_else(no_receipt)? });
        }
        let no_owner = || Refusal::unavailable("valetkey allowed a credential and named no owner");
        answer.identity.map(Arc::new).ok_or_else(no_owner)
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
        let request = || Ok(CheckRequest { uri: Some(uri.to_owned()), ..presented.request() });
        self.decide(presented, |token| Question::resource(token, uri), request, None).await.map(drop)
    }

    pub async fn check_prompt(
        &self,
        presented: &Presented,
        name: &str,
        arguments: Option<&str>,
    ) -> Result<(), Refusal> {
        let request = || {
            let arguments = arguments.map(json_of).transpose()?;
            Ok(CheckRequest { prompt: Some(name.to_owned()), arguments, ..presented.request() })
        };
        self.decide(presented, |token| Question::prompt(token, name, arguments), request, None).await.map(drop)
    }

    pub async fn allow_round(&self, round: &Round, request_state: Option<&str>) -> Result<String, Error> {
        let request = RoundRequest { call: round.call.clone(), request_state: request_state.map(str::to_owned) };
        let answer: RoundAnswer = self.account.send(self.account.post("/v1/rounds").json(&request)).await?;
        Ok(answer.request_state)
    }

    pub async fn check(&self, presented: &Presented, call: &Call) -> Result<Allowed, Refusal> {
        let (request, key) = (|| presented.request_for(call), call.idempotency_key.as_deref());
        self.decide(presented, |token| Question::call(token, call), request, key).await
    }

    pub async fn quote(&self, presented: &Presented, call: &Call) -> Result<Option<Quote>, Refusal> {
        let request = CheckRequest { dry_run: Some(true), request_state: None, ..presented.request_for(call)? };
        let answer = self.ask_about_call(self.account.post("/v1/check").json(&request)).await?;
        match answer.reason.as_deref() {
            Some("approval_required") => Ok(answer.quote),
            _ => Ok(allowed(answer)?.quote),
        }
    }

    pub async fn settle(&self, charge_id: &str, amount: i64) -> Result<Charge, Error> {
        self.account
            .send(self.account.post(&charge_path(charge_id, "settle")?).json(&json!({ "amount": amount })))
            .await
    }

    pub async fn release(&self, charge_id: &str) -> Result<Charge, Error> {
        self.account.send(self.account.post(&charge_path(charge_id, "release")?)).await
    }

    async fn decide<'a>(
        &self,
        presented: &Presented,
        question: impl FnOnce(&str) -> Option<Question<'a>>,
        request: impl FnOnce() -> Result<CheckRequest, Refusal>,
        idempotency_key: Option<&str>,
    ) -> Result<Allowed, Refusal> {
        let miss = match self.kept(presented, question) {
            Ok(kept) => return Ok(Allowed { action: kept.action.clone(), ..Allowed::default() }),
            Err(miss) => miss,
        };
        let check = CheckRequest { cursor: miss.as_ref().map(Miss::cursor), ..request()? };
        let mut request = self.account.post("/v1/check").json(&check);
        if let Some(key) = idempotency_key {
            let not_a_header = |_| Refusal::invalid_call("an Idempotency-Key must be printable ASCII");
            request = request.header("idempotency-key", HeaderValue::from_str(key).map_err(not_a_header)?);
        }
        let answer = allowed(Box::pin(self.ask_about_call(request)).await?)?;
        miss.into_iter().for_each(|miss| miss.keep(&answer));
        Ok(Allowed { action: answer.action, charge: answer.charge, round: answer.round })
    }

    /// The error has a miss if the check API's answer could be kept.
    fn kept<'a>(
        &self,
        presented: &Presented,
        question: impl FnOnce(&str) -> Option<Question<'a>>,
    ) -> Result<Arc<Kept>, Option<Miss<'_, 'a>>> {
        // Only valetkey knows whether a proof was used before.
        let follower = self.follower.as_ref().filter(|_| presented.dpop.is_none()).ok_or(None)?;
        follower.answer(question(&presented.token).ok_or(None)?, presented.address)
    }

    /// The guard wrote all of this request, so a rejection is not the caller's fault.
    async fn ask_about_credential(&self, request: &CheckRequest) -> Result<CheckAnswer, Refusal> {
        let request = self.account.post("/v1/check").json(request);
        allowed(self.account.send(request).await.map_err(Refusal::unavailable)?)
    }

    async fn ask_about_call(&self, request: RequestBuilder) -> Result<CheckAnswer, Refusal> {
        self.account.send(request).await.map_err(|error| match error {
            Error::Rejected(message) => Refusal::invalid_call(message),
            other => Refusal::unavailable(other),
        })
    }
}

impl Presented {
    fn request(&self) -> CheckRequest {
        CheckRequest {
            token: self.token.clone(),
            dpop: self.dpop.clone(),
            address: self.address,
            ..CheckRequest::default()
        }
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
