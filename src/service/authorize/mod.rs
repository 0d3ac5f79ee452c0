//! The decision with its state: finds the facts, asks `policy`, then counts, charges and records.

mod explain;
mod feed;
mod rounds;
mod verdict;

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;

pub use self::explain::{ExplainedStep, Explanation};
pub use self::feed::Feed;
pub use self::verdict::{Allowed, Judged, Verdict};
use super::audit::Audit;
use super::cache::{Cache, KnownCredential, View};
use super::caller::{Call, Caller, check_action_name};
use super::calls::Calls;
use super::credentials::Credentials;
use super::dpop::{Possession, Proofs};
use super::limiter::Limiter;
use super::model::{Attempt, Event, Resource};
use super::node::Node;
use super::spending::Spending;
use super::usage::Usage;
use crate::clock::Clock;
use crate::crypto::secret::{Fingerprint, SecretKind};
use crate::error::Result;
use crate::policy::decision::{Denial, GET_PROMPT, Permit};
use crate::policy::scope::Level;

/// A database that takes no writes must not stop reads.
const LONGEST_WAIT_FOR_BATCHES: Duration = Duration::from_millis(50);

pub struct Authorizer {
    clock: Clock,
    cache: Arc<Cache>,
    credentials: Arc<Credentials>,
    call_limiter: Arc<Limiter>,
    proofs: Arc<Proofs>,
    audit: Arc<Audit>,
    usage: Arc<Usage>,
    calls: Arc<Calls>,
    spending: Arc<Spending>,
}

impl Authorizer {
    pub(super) fn new(
        node: &Node,
        audit: &Arc<Audit>,
        usage: &Arc<Usage>,
        calls: &Arc<Calls>,
        credentials: &Arc<Credentials>,
        spending: &Arc<Spending>,
    ) -> Arc<Self> {
        Arc::new(Self {
            clock: node.clock.clone(),
            cache: Arc::clone(&node.cache),
            credentials: Arc::clone(credentials),
            call_limiter: Arc::clone(&node.call_limiter),
            proofs: Arc::clone(&node.proofs),
            audit: Arc::clone(audit),
            usage: Arc::clone(usage),
            calls: Arc::clone(calls),
            spending: Arc::clone(spending),
        })
    }

    /// The outer error means that nothing was decided. A refusal is counted and recorded against the credential, if
    /// there is one; a success is not counted until the caller does something.
    pub async fn authenticate(
        &self,
        view: &View<'_>,
        resource: &Arc<Resource>,
        presented: &str,
        possession: &Possession,
        attempt: &Arc<Attempt>,
    ) -> Result<Result<Caller, Denial>> {
        let (known, caller) = self.find(view, resource, presented, possession, attempt).await?;
        match (known, &caller) {
            // A step of the protocol, after which the client asks again.
            (_, Ok(_) | Err(Denial::NonceRequired(_))) => {}
            (Some(known), Err(denial)) => {
                self.calls.note_unadmitted(view, &known.credential, resource, attempt, denial).boxed().await?;
            }
            (None, Err(denial)) => self.usage.count_decision(denial.reason()),
        }
        Ok(caller)
    }

    /// The same, but it leaves no trace.
    pub async fn identify(
        &self,
        view: &View<'_>,
        resource: &Arc<Resource>,
        presented: &str,
        possession: &Possession,
        attempt: &Arc<Attempt>,
    ) -> Result<Result<Caller, Denial>> {
        Ok(self.find(view, resource, presented, possession, attempt).await?.1)
    }

    async fn find(
        &self,
        view: &View<'_>,
        resource: &Arc<Resource>,
        presented: &str,
        possession: &Possession,
        attempt: &Arc<Attempt>,
    ) -> Result<(Option<Arc<KnownCredential>>, Result<Caller, Denial>)> {
        let presented = presented.trim();
        let (known, token) = match (SecretKind::Key.recognise(presented), view.token(presented)) {
            (Some(fingerprint), _) => match view.cached_key(fingerprint) {
                None => (self.read_key(view, fingerprint).boxed().await?, None),
                cached => (cached, None),
            },
            (None, Some(token)) => (view.credential(&token.claims.credential_id).await?, Some(token)),
            (None, None) => (None, None),
        };
        let Some(known) = known else {
            return Ok((None, Err(Denial::InvalidCredential)));
        };
        let mut caller = Caller::admit(view, resource, Arc::clone(&known), token, self.clock.now()).await?;
        if let Ok(admitted) = &caller
            && attempt.proven.get().is_none()
        {
            let claims = admitted.token.as_ref().map(|token| &token.claims);
            match self.proofs.confirm(presented, claims, possession).await? {
                Ok(()) => drop(attempt.proven.set(())),
                Err(denial) => caller = Err(denial),
            }
        }
        Ok((Some(known), caller.map(|caller| caller.presented(attempt, view.signer_of(presented)))))
    }

    /// A key that is not in the cache will leave rows to write. So when such keys come faster than their rows can be
    /// written, each waits for a commit, and memory stays bounded.
    async fn read_key(&self, view: &View<'_>, fingerprint: Fingerprint) -> Result<Option<Arc<KnownCredential>>> {
        if self.calls.is_behind() || self.usage.is_behind() {
            let commit = async {
                tokio::select! { () = self.calls.commits() => {}, () = self.usage.commits() => {} }
            };
            drop(tokio::time::timeout(LONGEST_WAIT_FOR_BATCHES, commit).await);
        }
        view.key(fingerprint).await
    }

    /// What a resource sends in place of this caller's proof, if it has shown one.
    pub fn dpop_receipt(&self, caller: &Caller) -> Option<String> {
        let claims = &caller.token.as_ref()?.claims;
        claims.cnf.is_some().then(|| self.proofs.receipt(claims))
    }

    /// For the caller of a running call. That its access token has expired since does not count.
    pub async fn readmit(&self, view: &View<'_>, caller: &Caller) -> Result<Result<Caller, Denial>> {
        caller.readmit(view, self.clock.now()).await
    }

    /// Decides a call of an action. An allowed `create` call is on disk when this returns.
    pub async fn authorize(&self, caller: &Caller, call: Call<'_>) -> Result<Verdict> {
        Ok(self.reserve(self.judge(caller, call).await?).await?.inspect(|allowed| allowed.payment.reservation.keep()))
    }

    /// The first half of [`Self::authorize`]: the pure rules.
    pub async fn judge<'a>(&self, caller: &'a Caller, call: Call<'a>) -> Result<Judged<'a>> {
        check_action_name(call.action)?;
        Ok(Judged { caller, call, permit: caller.judge(call).await? })
    }

    /// The second half, for whoever may yet fail to pass the call on. A charge is undone unless it is kept.
    pub async fn reserve(&self, Judged { caller, call, permit }: Judged<'_>) -> Result<Verdict> {
        self.decide(caller, call, permit).await
    }

    /// Decides a request that steers what a call of `action` began.
    pub async fn authorize_steering(&self, caller: &Caller, method: &str, action: &str) -> Result<Verdict> {
        // Which operation began it is not kept, so it needs what the action needs in no case.
        let level = caller.resource.catalog.actions.get(action).map_or(Level::Create, |listed| listed.level);
        match caller.offers(action) {
            Ok(()) => self.authorize_method(caller, Call::named(method), level).await,
            Err(denial) => self.decide(caller, Call::named(action), Err(denial)).await,
        }
    }

    /// Decides a request that has a level and is no action of the catalog, such as `resources/list`.
    pub async fn authorize_method(&self, caller: &Caller, method: Call<'_>, level: Level) -> Result<Verdict> {
        check_action_name(method.action)?;
        self.decide(caller, method, caller.admitted().permit_level(level)).await
    }

    /// Decides a request about one MCP resource or resource template, such as `resources/read`.
    pub async fn authorize_uri(&self, caller: &Caller, method: Call<'_>, uri: &str) -> Result<Verdict> {
        self.decide(caller, method, caller.admitted().permit_resource(&caller.resource.catalog, uri)).await
    }

    /// Decides a request about one MCP prompt. Only `prompts/get` is judged by its arguments.
    pub async fn authorize_prompt(&self, caller: &Caller, method: Call<'_>, name: &str) -> Result<Verdict> {
        let (admitted, catalog) = (caller.admitted(), &caller.resource.catalog);
        let permit = match method.action {
            GET_PROMPT => method.raw_arguments().and_then(|arguments| admitted.permit_prompt(catalog, name, arguments)),
            _ => admitted.offers_prompt(catalog, name),
        };
        self.decide(caller, method, permit).await
    }

    /// For a request that needs only a live credential.
    pub fn authorize_use(&self, caller: &Caller, dry_run: bool) -> Allowed {
        if !dry_run {
            self.usage.note_use(caller);
        }
        Allowed::free(caller.admitted().permit_use())
    }

    async fn decide(&self, caller: &Caller, call: Call<'_>, pure_rules: Result<Permit, Denial>) -> Result<Verdict> {
        let verdict = match caller.admitted().require_connection(pure_rules) {
            Err(denial) => Err(denial.into()),
            Ok(permit) if permit.is_paid() => {
                let begun = self.calls.begin(caller, call, &permit).boxed().await?;
                let payment = self.spending.pay(caller, call, &permit, begun.as_ref()).boxed().await?;
                payment.map(|payment| Allowed::paid(permit, payment))
            }
            Ok(permit) => self.decide_free_call(caller, call, permit).await?,
        };
        match &verdict {
            _ if call.dry_run => {}
            Ok(allowed) => self.calls.note_allowed(caller, call.action, &allowed.permit),
            Err(denied) => self.calls.note_refused(caller, call.action, &denied.denial),
        }
        Ok(verdict)
    }

    async fn decide_free_call(&self, caller: &Caller, call: Call<'_>, permit: Permit) -> Result<Verdict> {
        let (limiter, quotas) = (&self.call_limiter, caller.quotas(&permit));
        let room = match call.dry_run {
            _ if quotas.is_empty() => Ok(()),
            true => limiter.has_room(&quotas),
            false => limiter.take(&quotas).await?,
        };
        if let Err(full) = room {
            return Ok(Err(full.into()));
        }
        if permit.level() == Level::Create && !call.dry_run {
            let written = self.write_ahead(caller, call, &permit, Some(caller.call_event(call.action))).boxed().await;
            written.inspect_err(|_| limiter.give_back(&quotas))?;
        }
        Ok(Ok(Allowed::free(permit)))
    }

    /// Returns once the call's record and its event are durable.
    async fn write_ahead(&self, caller: &Caller, call: Call<'_>, permit: &Permit, event: Option<Event>) -> Result<()> {
        let begun = self.calls.begin(caller, call, permit).await?;
        let event = event.map(|event| event.of_call(begun.as_ref()).by(&caller.actor(), self.clock.now()));
        caller.note_writing(begun.as_ref());
        self.audit.append_call(event.transpose()?, begun).await
    }
}
