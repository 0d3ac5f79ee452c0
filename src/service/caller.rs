//! A credential that is live at a resource, and what the pure rules let it do there.

use std::net::IpAddr;
use std::ops::Deref;
use std::sync::Arc;

use serde_json::value::RawValue;

use super::cache::{KnownCredential, Owner, View};
use super::limiter::{Exceeded, Quota};
use super::model::{
    Actor, Attempt, Credential, CredentialKind, Event, Progress, PublishedKey, Resource, VerifiedToken,
};
use crate::crypto::signing::Algorithm;
use crate::error::{Error, Result};
use crate::offload;
use crate::policy::arguments::SchemaLimits;
use crate::policy::catalog::{MAX_ACTION_NAME, Routed};
use crate::policy::decision::{self, Admitted, Authority, Denial, Facts, Permit, Request, Trace};
use crate::policy::json::Text;
use crate::policy::scope::{Level, Scope};
use crate::policy::settings::MAX_ACCESS_TOKEN_LIFETIME;
use crate::policy::text::{self, secret_in};
use crate::policy::time::Time;
use crate::policy::toolsets::Toolsets;
use crate::store::calls::Begun;
use crate::wire::{Confirmation, Cost, Identity};

/// Only admission makes one.
#[derive(Clone)]
pub struct Caller(Arc<Particulars>);

/// Behind one pointer, since each step of a request keeps a [`Caller`].
#[derive(Clone)]
pub struct Particulars {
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
    /// The setting `record_reads`, as it was at admission.
    pub(super) records_reads: bool,
    /// `None` unless it was presented at a resource.
    attempt: Option<Arc<Attempt>>,
}

#[derive(Clone, Copy, Default)]
pub struct Call<'a> {
    pub action: &'a str,
    pub arguments: Option<Text<'a>>,
    /// If it is an HTTP request, which then decides in place of the name and the arguments.
    pub request: Option<&'a Routed>,
    pub cost: Option<&'a Cost>,
    /// The caller's own maximum.
    pub max_price: Option<i64>,
    /// Decides, but uses up and records nothing.
    pub dry_run: bool,
    pub idempotency_key: Option<&'a str>,
}

pub(super) fn check_action_name(name: &str) -> Result<()> {
    if name.trim().is_empty() || name.len() > MAX_ACTION_NAME || name.contains(text::is_deceptive) {
        let message =
            format!("an action's name is 1 to {MAX_ACTION_NAME} bytes, with no control or invisible characters");
        return Err(Error::invalid("action", message));
    }
    // Names are stored, in the audit log and elsewhere.
    if secret_in(name).is_some() {
        return Err(Error::invalid("action", t!("an action's name must not hold a key or a token")));
    }
    Ok(())
}

/// What a credential was given, within the scope of an access token of it.
pub(super) fn authority_of(credential: &Credential, token: Option<&Scope>) -> Authority {
    Authority {
        scope: credential.scope.intersection(token.unwrap_or(&credential.scope)),
        toolsets: credential.toolsets.0.clone(),
        only: credential.limits.only.clone(),
        actions: credential.limits.actions.clone(),
        creates_in: None,
    }
}

/// Whether holding it is enough to use it. A grant is never presented itself.
fn is_bearer(credential: &Credential, token: Option<&VerifiedToken>) -> bool {
    token.map_or(credential.kind == CredentialKind::Key, |token| token.claims.cnf.is_none())
}

impl<'a> Call<'a> {
    /// With no arguments and no cost.
    pub fn named(action: &'a str) -> Self {
        Self { action, ..Self::default() }
    }

    pub fn routed(request: &'a Routed) -> Self {
        Self { arguments: Some(Text::Raw(&request.arguments)), request: Some(request), ..Self::named(&request.name) }
    }

    pub(super) fn raw_arguments(&self) -> Result<Option<&'a RawValue>, Denial> {
        self.arguments.map(Text::raw).transpose().map_err(Denial::ArgumentNotAllowed)
    }

    fn total(&self) -> Option<i64> {
        self.cost.map(|cost| cost.items.iter().map(|item| item.amount).fold(0, i64::saturating_add))
    }
}

impl Deref for Caller {
    type Target = Particulars;
    fn deref(&self) -> &Particulars {
        &self.0
    }
}

impl Caller {
    pub(super) async fn admit(
        view: &View<'_>,
        resource: &Arc<Resource>,
        known: Arc<KnownCredential>,
        token: Option<Arc<VerifiedToken>>,
        now: Time,
    ) -> Result<Result<Self, Denial>> {
        let token_expiry = token.as_ref().map(|token| Time::from_seconds(token.claims.exp));
        let is_bearer = is_bearer(&known.credential, token.as_deref());
        Self::admit_until(view, resource, known, token, token_expiry, is_bearer, now).await
    }

    /// Admits a key or grant for which a token is about to be issued. How that is bound is not known yet.
    pub(super) async fn admit_holder(
        view: &View<'_>,
        resource: &Arc<Resource>,
        known: Arc<KnownCredential>,
        now: Time,
    ) -> Result<Result<Self, Denial>> {
        Self::admit_until(view, resource, known, None, None, false, now).await
    }

    /// Admits the caller of a running call again. That its access token has expired since does not count.
    pub(super) async fn readmit(&self, view: &View<'_>, now: Time) -> Result<Result<Self, Denial>> {
        let resource = view.resources.by_id(&self.resource.id);
        let (Some(resource), Some(known)) = (resource, view.current(&self.known).await?) else {
            return Ok(Err(Denial::Revoked));
        };
        if !self.token_is_vouched_for(view, now) {
            return Ok(Err(Denial::Revoked));
        }
        let is_bearer = is_bearer(&known.credential, self.token.as_deref());
        let again = Self::admit_until(view, resource, known, self.token.clone(), None, is_bearer, now).await?;
        Ok(again.map(|again| again.with(|it| (it.attempt, it.signer) = (self.attempt.clone(), self.signer.clone()))))
    }

    async fn admit_until(
        view: &View<'_>,
        resource: &Arc<Resource>,
        known: Arc<KnownCredential>,
        token: Option<Arc<VerifiedToken>>,
        token_expiry: Option<Time>,
        is_bearer: bool,
        now: Time,
    ) -> Result<Result<Self, Denial>> {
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
            given: &authority_of(credential, token.as_ref().map(|token| &token.scope)),
            resource: &resource.id,
            resource_paused: resource.paused,
            lacks_binding: resource.requires_dpop && is_bearer,
            catalog: &resource.catalog,
            owner_disabled: owner.user.disabled,
            owner_pause: owner.user.pause(now),
            owner_access: &owner.access(resource),
            missing_connection: owner.lacks_connection(resource).then_some(&resource.connection_url),
        };
        Ok(decision::admit(&facts, now).map(|admitted| {
            Self(Arc::new(Particulars {
                resource: Arc::clone(resource),
                expires_at: expires_at.unwrap_or(Time::from_millis(i64::MAX)),
                owner,
                token,
                signer: None,
                known,
                admitted,
                records_reads: view.settings.record_reads,
                attempt: None,
            }))
        }))
    }

    fn with(mut self, edit: impl FnOnce(&mut Particulars)) -> Self {
        edit(Arc::make_mut(&mut self.0));
        self
    }

    /// Notes the request and, for an access token, which key signed it.
    pub(super) fn presented(self, attempt: &Arc<Attempt>, signer: Option<&PublishedKey>) -> Self {
        self.with(|it| {
            (it.attempt, it.signer) = (Some(Arc::clone(attempt)), signer.map(|key| (key.id.clone(), key.algorithm)))
        })
    }

    pub(super) fn attempt(&self) -> Option<&Attempt> {
        self.attempt.as_deref()
    }

    pub(super) fn admitted(&self) -> &Admitted {
        &self.admitted
    }

    pub(super) fn address(&self) -> Option<IpAddr> {
        self.attempt()?.address
    }

    pub fn credential(&self) -> &Credential {
        &self.known.credential
    }

    pub fn authority(&self) -> &Authority {
        self.admitted.authority()
    }

    /// When time alone ends this admission.
    pub fn admitted_until(&self) -> Time {
        self.owner.user.pauses_at.into_iter().fold(self.expires_at, Time::min)
    }

    /// Whether the cache still holds the very credential and owner that were admitted.
    pub fn is_unchanged_in(&self, view: &View<'_>) -> bool {
        view.holds(&self.known, &self.owner)
    }

    /// The key to which its access token is bound.
    pub(crate) fn confirmation(&self) -> Option<&Confirmation> {
        self.token.as_ref()?.claims.cnf.as_ref()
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

    /// Whether the pure rules allow some call of an action. Rate, budget and approval are not asked.
    pub fn may_call(&self, action: &str) -> bool {
        check_action_name(action).is_ok() && self.offers(action).is_ok()
    }

    /// The same, with the reason why they do not.
    pub fn offers(&self, action: &str) -> Result<(), Denial> {
        self.admitted.offers(&self.resource.catalog, action)
    }

    pub fn schema_limits(&self, action: &str) -> SchemaLimits {
        self.admitted.schema_limits(&self.resource.catalog, action)
    }

    /// Whether an MCP resource or resource template is this caller's to see.
    pub fn may_read(&self, uri: &str) -> bool {
        self.admitted.permit_resource(&self.resource.catalog, uri).is_ok()
    }

    pub fn may_get_prompt(&self, name: &str) -> bool {
        self.admitted.offers_prompt(&self.resource.catalog, name).is_ok()
    }

    /// The same caller, for a newer version of its resource.
    pub fn at(self, resource: Arc<Resource>) -> Self {
        self.with(|it| it.resource = resource)
    }

    /// The same caller, using less than it could.
    pub fn narrowed(self, level: Level, toolsets: &Toolsets) -> Self {
        if level == Level::Create && *toolsets == Toolsets::All {
            return self;
        }
        self.with(|it| it.admitted = it.admitted.narrowed(level, toolsets, &it.resource.catalog))
    }

    /// Held plus needed scopes, if the person could give them by authorizing again. A key cannot step up,
    /// and neither can a machine client.
    pub fn step_up_scope(&self, denial: &Denial) -> Option<Scope> {
        let Denial::InsufficientScope { held, needed } = denial.cause() else {
            return None;
        };
        let credential = self.credential();
        let by_consent = credential.kind == CredentialKind::Grant && credential.expires_at.is_some();
        let ceiling = self.owner.access(&self.resource).level?;
        (by_consent && needed.level <= ceiling).then(|| held.union(needed))
    }

    pub(super) fn permit(&self, call: Call<'_>, trace: &mut Trace) -> Result<Permit, Denial> {
        if let Some(request) = call.request {
            return self.admitted.permit_request(&self.resource.catalog, request, call.total(), trace);
        }
        let request = Request { action: call.action, arguments: call.raw_arguments()?, cost: call.total() };
        self.admitted.permit(&self.resource.catalog, request, trace)
    }

    /// The pure rules, away from the async workers if the arguments are large.
    pub(super) async fn judge(&self, call: Call<'_>) -> Result<Result<Permit, Denial>> {
        // Little of a request's body is ever sent along.
        let is_large = |arguments: &Text| call.request.is_none() && arguments.bytes().len() > offload::SMALL;
        let Some(arguments) = call.arguments.filter(is_large) else {
            return Ok(self.permit(call, &mut Trace::default()));
        };
        if self.admitted.ignores_arguments(&self.resource.catalog, call.action) {
            return Ok(self.permit(Call { arguments: None, ..call }, &mut Trace::default()));
        }
        let (caller, action, cost) = (self.clone(), call.action.to_owned(), call.total());
        let judge = move |arguments: &RawValue| {
            let request = Request { action: &action, arguments: Some(arguments), cost };
            caller.admitted.permit(&caller.resource.catalog, request, &mut Trace::default())
        };
        Box::pin(offload::with_arguments(arguments, judge)).await
    }

    pub(super) fn quotas(&self, permit: &Permit) -> Vec<Quota> {
        let credential = self.credential();
        let overall = credential.limits.rate.into_iter().chain(self.resource.rate).min();
        let overall = overall.map(|limit| Quota::per_minute(&["calls", &credential.lineage], limit));
        let for_action =
            |(action, limit): &(String, u32)| Quota::per_minute(&["calls", &credential.lineage, action], *limit);
        overall.into_iter().chain(permit.rates().iter().map(for_action)).collect()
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

    /// For the audit log. Only `management` may give it to a function that judges by role.
    pub(super) fn actor(&self) -> Actor {
        Actor::as_user(self.owner.user.clone(), self.address())
    }

    /// Comes before the commit of the call's record, which goes on if the caller hangs up.
    pub(super) fn note_writing(&self, begun: Option<&Begun>) {
        if let Some((attempt, begun)) = self.attempt().zip(begun) {
            *attempt.progress.lock() = Progress::Writing(begun.rows.clone());
        }
    }

    pub(super) fn call_event(&self, action: &str) -> Event {
        let is_unlisted = self.attempt().and_then(Attempt::asked).is_some_and(|asked| self.resource.lacks(asked));
        let event = Event::new("action.called").credential(self.credential()).with("action", action);
        event.with("unlisted", is_unlisted.then_some(true))
    }

    /// Whether the action that began one of the user's tasks is in this credential's toolsets. A task holds its result.
    pub fn reaches_task_of(&self, action: Option<&str>) -> bool {
        let listed = action.and_then(|action| self.resource.catalog.actions.get(action));
        let authority = self.authority();
        authority.toolsets.holds(listed.and_then(|listed| listed.toolset.as_deref()))
            && authority.holds_action(action.unwrap_or_default())
    }
}

impl From<Exceeded> for Denial {
    fn from(full: Exceeded) -> Self {
        Self::RateLimited { limit: full.limit, retry_after: full.retry_after }
    }
}
