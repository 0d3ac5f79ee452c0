//! The decision with its state: finds the facts, asks `policy`, then counts, charges and records.

use std::net::IpAddr;
use std::sync::Arc;

use serde_json::value::RawValue;

use super::activity::{FailedCall, UpstreamFault};
use super::actor::Actor;
use super::audit::Event;
use super::cache::{KnownCredential, Owner, View};
use super::config::Resource;
use super::credentials::{Credential, CredentialKind, secret_in};
use super::limiter::{Exceeded, Quota};
use super::spending::Reservation;
use super::tokens::VerifiedToken;
use super::usage::{ALLOWED, Use};
use super::{Error, Result, Service};
use crate::crypto::secret::SecretKind;
use crate::crypto::signing::Algorithm;
use crate::policy::catalog::MAX_ACTION_NAME;
use crate::policy::decision::{self, Admitted, Authority, Denial, Facts, Permit};
use crate::policy::scope::{Level, Scope};
use crate::policy::settings::MAX_ACCESS_TOKEN_LIFETIME;
use crate::policy::text;
use crate::policy::time::Time;
use crate::policy::toolsets::Toolsets;
use crate::wire::{Approval, Charge, Cost, Identity, Quote, Round};

pub const READ_RESOURCE: &str = "resources/read";
pub const GET_PROMPT: &str = "prompts/get";

/// A credential that is live at a resource.
#[derive(Clone)]
pub struct Caller {
    pub resource: Arc<Resource>,
    pub owner: Arc<Owner>,
    /// When the presented key or token stops working.
    pub expires_at: Time,
    /// The access token, unless a key was presented.
    pub token: Option<Arc<VerifiedToken>>,
    /// The id and algorithm of the key that signed it.
    signer: Option<(String, Algorithm)>,
    known: Arc<KnownCredential>,
    admitted: Admitted,
    address: Option<IpAddr>,
}

/// What is known of a request before its credential has been looked at.
#[derive(Clone, Copy, Default)]
pub struct Attempt<'a> {
    pub action: Option<&'a str>,
    pub address: Option<IpAddr>,
}

#[derive(Clone, Copy, Default)]
pub struct Call<'a> {
    pub action: &'a str,
    pub arguments: Option<&'a RawValue>,
    pub cost: Option<&'a Cost>,
    /// The caller's own maximum.
    pub max_price: Option<i64>,
    /// Decides, but uses up and records nothing.
    pub dry_run: bool,
    pub idempotency_key: Option<&'a str>,
}

#[derive(Default)]
pub struct Verdict {
    /// `None` if the call is allowed.
    pub denial: Option<Denial>,
    pub approval: Option<Approval>,
    pub quote: Option<Quote>,
    pub charge: Option<Charge>,
    /// For an allowed call that was charged or approved.
    pub round: Option<Round>,
}

impl Verdict {
    /// Why the call is refused and what to do, for a model that sees nothing but this text.
    pub fn message(&self) -> Option<String> {
        let mut message = self.denial.as_ref()?.to_string();
        if let Some(approval) = &self.approval {
            if let Some(quote) = &self.quote {
                let left = quote.budget_remaining.map(|left| format!(" of the {left} left in the budget"));
                message.push_str(&format!(" It would cost {}{}.", quote.total, left.unwrap_or_default()));
            }
            message.push_str(&format!(" Approval link: {}", approval.url));
        }
        Some(message)
    }
}

impl From<Denial> for Verdict {
    fn from(denial: Denial) -> Self {
        Self { denial: Some(denial), ..Self::default() }
    }
}

impl From<Exceeded> for Denial {
    fn from(full: Exceeded) -> Self {
        Self::RateLimited { limit: full.limit, retry_after: full.retry_after }
    }
}

impl Service {
    /// The outer error means that nothing was decided. A refusal is counted against the credential, if
    /// there is one; a success is not counted until the caller does something.
    pub async fn authenticate(
        &self,
        view: &View<'_>,
        resource: &Arc<Resource>,
        presented: &str,
        attempt: Attempt<'_>,
    ) -> Result<Result<Caller, Denial>> {
        let presented = presented.trim();
        let (known, token) = match (SecretKind::Key.recognise(presented), view.token(presented)) {
            (Some(fingerprint), _) => (view.key(fingerprint).await?, None),
            (None, Some(token)) => (view.credential(&token.claims.credential_id).await?, Some(token)),
            (None, None) => (None, None),
        };
        let Some(known) = known else {
            self.count_decision(Denial::InvalidCredential.reason());
            return Ok(Err(Denial::InvalidCredential));
        };
        let caller = self.admit(view, resource, Arc::clone(&known), token).await?;
        if let Err(denial) = &caller {
            let used = Use {
                credential_id: &known.credential.id,
                resource_id: &resource.id,
                action: counted_name(resource, attempt.action.unwrap_or_default()),
                outcome: denial.reason(),
                admitted: false,
                address: attempt.address,
            };
            self.usage.note(&used, self.now());
        }
        let signer = view.signer_of(presented).map(|key| (key.id.clone(), key.algorithm));
        Ok(caller.map(|caller| Caller { address: attempt.address, signer, ..caller }))
    }

    /// Admits the caller of a running call again. That its access token has expired since does not count.
    pub async fn readmit(&self, view: &View<'_>, caller: &Caller) -> Result<Result<Caller, Denial>> {
        let resource = view.resource_by_id(&caller.resource.id);
        let (Some(resource), Some(known)) = (resource, view.credential(&caller.credential().id).await?) else {
            return Ok(Err(Denial::Revoked));
        };
        if !caller.token_is_vouched_for(view, self.now()) {
            return Ok(Err(Denial::Revoked));
        }
        let again = self.admit_until(view, resource, known, caller.token.clone(), None).await?;
        Ok(again.map(|again| Caller { address: caller.address, signer: caller.signer.clone(), ..again }))
    }

    pub(super) async fn admit(
        &self,
        view: &View<'_>,
        resource: &Arc<Resource>,
        known: Arc<KnownCredential>,
        token: Option<Arc<VerifiedToken>>,
    ) -> Result<Result<Caller, Denial>> {
        let token_expiry = token.as_ref().map(|token| Time::from_seconds(token.claims.exp));
        self.admit_until(view, resource, known, token, token_expiry).await
    }

    async fn admit_until(
        &self,
        view: &View<'_>,
        resource: &Arc<Resource>,
        known: Arc<KnownCredential>,
        token: Option<Arc<VerifiedToken>>,
        token_expiry: Option<Time>,
    ) -> Result<Result<Caller, Denial>> {
        let credential = &known.credential;
        let Some(owner) = view.owner(&credential.user_id).await? else {
            return Ok(Err(Denial::Revoked));
        };
        let expires_at = credential.expires_at.into_iter().chain(token_expiry).min();
        let facts = Facts {
            revoked: credential.revoked_at.is_some()
                || token.as_ref().is_some_and(|token| known.revoked_tokens.contains(&token.claims.jti)),
            held: credential.held,
            expires_at,
            audience: &credential.resource_id,
            given: &Authority {
                scope: credential.scope.intersection(token.as_ref().map_or(&credential.scope, |token| &token.scope)),
                toolsets: credential.toolsets.0.clone(),
            },
            resource: &resource.id,
            resource_paused: resource.paused,
            catalog: &resource.catalog,
            owner_disabled: owner.user.disabled,
            owner_access: &owner.access(resource),
        };
        Ok(decision::admit(&facts, self.now()).map(|admitted| Caller {
            resource: Arc::clone(resource),
            expires_at: expires_at.unwrap_or(Time::from_millis(i64::MAX)),
            owner,
            token,
            signer: None,
            known,
            admitted,
            address: None,
        }))
    }

    /// Decides a call of an action. An allowed `create` call is in the audit log when this returns.
    pub async fn authorize(&self, caller: &Caller, call: Call<'_>) -> Result<Verdict> {
        let (verdict, reservation) = self.reserve(caller, call).await?;
        reservation.keep();
        Ok(verdict)
    }

    /// As [`Self::authorize`], for whoever may yet fail to pass the call on.
    pub async fn reserve(&self, caller: &Caller, call: Call<'_>) -> Result<(Verdict, Reservation)> {
        check_action_name(call.action)?;
        let reservation = Reservation::default();
        let verdict = match caller.permit(call) {
            Err(denial) => denial.into(),
            Ok(permit) if permit.is_paid() => {
                let quotas = caller.quotas(call.action, &permit);
                Box::pin(self.decide_paid_call(caller, call, &permit, &quotas, &reservation)).await?
            }
            Ok(permit) => self.decide_free_call(caller, call, &permit).await?,
        };
        self.count_verdict(caller, call, &verdict);
        Ok((verdict, reservation))
    }

    /// Decides a request that has a level and is no action of the catalog, such as `resources/read`.
    pub async fn authorize_method(&self, caller: &Caller, method: &str, level: Level) -> Result<Verdict> {
        self.decide_method(caller, named(method), caller.admitted.permit_level(level)).await
    }

    /// Decides a request about one MCP resource or resource template, such as `resources/read`.
    pub async fn authorize_uri(&self, caller: &Caller, method: &str, uri: &str) -> Result<Verdict> {
        self.decide_uri(caller, named(method), uri).await
    }

    /// Decides a request about one MCP prompt, such as `prompts/get`.
    pub async fn authorize_prompt(&self, caller: &Caller, method: &str, name: &str) -> Result<Verdict> {
        self.decide_prompt(caller, named(method), name).await
    }

    /// As [`Self::authorize_uri`], for a method that may be a dry run.
    pub async fn decide_uri(&self, caller: &Caller, method: Call<'_>, uri: &str) -> Result<Verdict> {
        self.decide_method(caller, method, caller.admitted.permit_resource(&caller.resource.catalog, uri)).await
    }

    pub async fn decide_prompt(&self, caller: &Caller, method: Call<'_>, name: &str) -> Result<Verdict> {
        self.decide_method(caller, method, caller.admitted.permit_prompt(&caller.resource.catalog, name)).await
    }

    /// Counts a use that needed only a live credential. `what` is one of a fixed few names, or empty.
    pub fn note_use(&self, caller: &Caller, what: &str) {
        self.count(caller, what, ALLOWED);
    }

    async fn decide_method(&self, caller: &Caller, call: Call<'_>, permit: Result<Permit, Denial>) -> Result<Verdict> {
        check_action_name(call.action)?;
        let verdict = match permit {
            Err(denial) => denial.into(),
            Ok(permit) => self.decide_free_call(caller, call, &permit).await?,
        };
        self.count_verdict(caller, call, &verdict);
        Ok(verdict)
    }

    async fn decide_free_call(&self, caller: &Caller, call: Call<'_>, permit: &Permit) -> Result<Verdict> {
        let (limiter, quotas) = (&self.call_limiter, caller.quotas(call.action, permit));
        let room = match call.dry_run {
            _ if quotas.is_empty() => Ok(()),
            true => limiter.has_room(&quotas, self.now()),
            false => limiter.take(&quotas, self.now()),
        };
        if let Err(full) = room {
            return Ok(Denial::from(full).into());
        }
        if permit.level == Level::Create && !call.dry_run {
            let record = caller.call_event(call.action).by(&caller.actor(), self.now())?;
            self.journal.append(record).await.inspect_err(|_| limiter.give_back(&quotas))?;
        }
        Ok(Verdict::default())
    }

    fn count_verdict(&self, caller: &Caller, call: Call<'_>, verdict: &Verdict) {
        match &verdict.denial {
            _ if call.dry_run => {}
            None => self.count(caller, call.action, ALLOWED),
            Some(denial) => {
                let action = counted_name(&caller.resource, call.action);
                self.count(caller, action, denial.reason());
                if let Denial::ToolsUnread(cause) = denial {
                    let call = FailedCall { action, decided_at: self.now(), fault: UpstreamFault::ToolsUnread, cause };
                    self.recount_as_failed(caller, call, denial.reason());
                }
            }
        }
    }

    fn count(&self, caller: &Caller, action: &str, outcome: &'static str) {
        let (credential_id, resource_id) = (&caller.credential().id, &caller.resource.id);
        let used = Use { credential_id, resource_id, action, outcome, admitted: true, address: caller.address };
        self.usage.note(&used, self.now());
    }
}

impl Caller {
    pub fn credential(&self) -> &Credential {
        &self.known.credential
    }

    pub fn authority(&self) -> &Authority {
        self.admitted.authority()
    }

    /// The OAuth client, or for a key its own id.
    pub fn client_id(&self) -> &str {
        self.credential().client_id.as_ref().unwrap_or(&self.credential().id)
    }

    pub fn identity(&self) -> Identity {
        Identity {
            subject: self.owner.user.id.clone(),
            username: Some(self.owner.user.name.clone()),
            external_id: self.owner.user.external_id.clone(),
            external_provider: self.owner.user.external_provider.clone(),
            credential_id: self.credential().id.clone(),
            client_id: self.client_id().to_owned(),
            scope: self.authority().scope.to_string(),
            toolsets: self.authority().toolsets.names(),
            exp: self.expires_at.seconds(),
        }
    }

    /// Whether the pure rules allow an action. Rate, budget and approval are not asked.
    pub fn may_call(&self, action: &str) -> bool {
        check_action_name(action).is_ok() && self.admitted.permit(&self.resource.catalog, action, None).is_ok()
    }

    /// Whether an MCP resource or resource template is this caller's to see.
    pub fn may_read(&self, uri: &str) -> bool {
        self.admitted.permit_resource(&self.resource.catalog, uri).is_ok()
    }

    pub fn may_get_prompt(&self, name: &str) -> bool {
        self.admitted.permit_prompt(&self.resource.catalog, name).is_ok()
    }

    /// The same caller, using less than it could.
    pub fn narrowed(self, level: Level, toolsets: &Toolsets) -> Self {
        Self { admitted: self.admitted.narrowed(level, toolsets, &self.resource.catalog), ..self }
    }

    /// Held plus needed scopes, if the person could give them by authorizing again. A key cannot step up,
    /// and neither can a machine client.
    pub fn step_up_scope(&self, denial: &Denial) -> Option<Scope> {
        let Denial::InsufficientScope { held, needed } = denial else {
            return None;
        };
        let credential = self.credential();
        let by_consent = credential.kind == CredentialKind::Grant && credential.expires_at.is_some();
        let ceiling = self.owner.access(&self.resource).level?;
        (by_consent && needed.level <= ceiling).then(|| held.union(needed))
    }

    pub(super) fn permit(&self, call: Call<'_>) -> Result<Permit, Denial> {
        let total = call.cost.map(|cost| cost.items.iter().map(|item| item.amount).fold(0, i64::saturating_add));
        self.admitted.permit(&self.resource.catalog, call.action, total)
    }

    fn quotas(&self, action: &str, permit: &Permit) -> Vec<Quota> {
        let credential = self.credential();
        let overall = credential.limits.rate.into_iter().chain(self.resource.rate).min();
        let overall = overall.map(|limit| Quota::per_minute(&["calls", &credential.lineage], limit));
        let for_action = permit.rate.map(|limit| Quota::per_minute(&["calls", &credential.lineage, action], limit));
        overall.into_iter().chain(for_action).collect()
    }

    /// False once the issuer has changed, or the token's signing key was withdrawn. A key that is merely retired goes
    /// only when a successor has signed for as long as a token can live.
    fn token_is_vouched_for(&self, view: &View<'_>, now: Time) -> bool {
        let Some((token, (id, algorithm))) = self.token.as_ref().zip(self.signer.as_ref()) else {
            return true;
        };
        let issued_at = Time::from_seconds(token.claims.iat);
        let is_published_or_retired = view.signing_keys.iter().any(|key| {
            let is_successor = key.algorithm == *algorithm && key.signs_from >= issued_at;
            key.id == *id || (is_successor && key.signs_from + MAX_ACCESS_TOKEN_LIFETIME <= now)
        });
        token.claims.iss == view.issuer && is_published_or_retired
    }

    /// For the audit log. Only `Service::manage` may give it to a function that judges by role.
    pub(super) fn actor(&self) -> Actor {
        Actor::as_user(self.owner.user.clone(), self.address)
    }

    pub(super) fn call_event(&self, action: &str) -> Event {
        Event::new("action.called").credential(self.credential()).with("action", action)
    }
}

fn named(method: &str) -> Call<'_> {
    Call { action: method, ..Call::default() }
}

fn check_action_name(name: &str) -> Result<()> {
    if name.trim().is_empty() || name.len() > MAX_ACTION_NAME || name.contains(text::is_deceptive) {
        let message =
            format!("an action's name is 1 to {MAX_ACTION_NAME} bytes, with no control or invisible characters");
        return Err(Error::invalid("action", message));
    }
    // Names are stored, in the audit log and elsewhere.
    if secret_in(name).is_some() {
        return Err(Error::invalid("action", "an action's name must not hold a key or a token"));
    }
    Ok(())
}

/// A caller can invent names without end, so a refused one is counted under a name that we know.
fn counted_name<'a>(resource: &Resource, action: &'a str) -> &'a str {
    if ["", READ_RESOURCE, GET_PROMPT].contains(&action) || resource.catalog.actions.contains_key(action) {
        return action;
    }
    let blocked = check_action_name(action).ok().and_then(|()| resource.catalog.blocked(action));
    blocked.map_or("(not in the catalog)", |entry| entry.id())
}
