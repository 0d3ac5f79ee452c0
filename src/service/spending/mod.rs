//! The last steps of the decision: maximum price, budget, approval and the charge, in one transaction.

mod approvals;
mod denied;
mod locks;
mod reservation;
mod rounds;
mod settlement;
mod standing;

use std::sync::Arc;
use std::time::Duration;

use self::approvals::UsedApproval;
pub(super) use self::approvals::delete_old_approvals;
pub use self::approvals::{APPROVAL_LIFETIME, ApprovalRequest, ApprovalState, MAX_PENDING};
pub use self::denied::Denied;
use self::locks::UserLocks;
pub use self::reservation::Reservation;
use self::reservation::{Paid, Used};
pub(super) use self::rounds::{TakenRound, unwrap_request_state};
pub use self::settlement::Spent;
pub(super) use self::settlement::lower;
pub use self::standing::{Standing, StandingApproval};
use super::cache::Cache;
use super::caller::{Call, Caller};
use super::change::{Change, Database};
use super::credentials::Credentials;
use super::limiter::{Limiter, Quota, Uncounted};
use super::model::{Config, Credential, CredentialState, Resource};
use super::node::Node;
use super::users::Users;
use crate::clock::Clock;
use crate::crypto::keys::{MacKey, MasterKey};
use crate::crypto::new_id;
use crate::error::{Error, Result};
use crate::offload;
use crate::policy::decision::{Denial, Permit};
use crate::policy::limits::{Limits, MAX_AMOUNT, Period, PriceUnit};
use crate::policy::settings::Settings;
use crate::policy::text;
use crate::policy::time::DAY;
use crate::service::model::{Notice, NoticeType};
use crate::store::calls::{self, Begun};
use crate::store::charges::{self, ChargeRow};
use crate::store::{credentials, users};
use crate::wire::{Charge, CostItem, Quote, Round};

const IDEMPOTENCY_LIFETIME: Duration = DAY;
const MAX_LABEL: usize = 200;
/// Stands in for a missing budget, and keeps every sum far from overflowing.
const MAX_EVER_SPENT: i64 = 256 * MAX_AMOUNT;

/// What an allowed call was charged or quoted.
#[derive(Default)]
pub struct Payment {
    /// Only for a dry run.
    pub quote: Option<Quote>,
    pub charge: Option<Charge>,
    /// For a call that was charged or approved.
    pub round: Option<Round>,
    pub reservation: Reservation,
}

/// A call that costs something or needs approval, in the form to which approvals and charges are bound.
struct PaidCall<'a> {
    pub call: Call<'a>,
    /// Of its charge too, if it comes to one.
    pub id: String,
    permit: &'a Permit,
    record: Option<&'a Begun>,
    pub total: i64,
    pub arguments: Option<String>,
    /// Keyed, so that a copy of the database does not let anyone test guesses at the arguments.
    pub request: [u8; 32],
    /// Under the MAC key, and then under each that it has replaced within the time that a repeat may take.
    idempotency: Vec<Idempotency>,
}

struct Idempotency {
    key: [u8; 32],
    request: [u8; 32],
}

/// How a paid call's transaction ends.
enum Outcome {
    /// Nothing that it wrote is kept.
    Answered(Result<Payment, Denied>),
    /// It may have opened an approval.
    Withheld(Denied),
    /// An idempotency key has come again.
    Repeated(Payment),
    Allowed(Payment, Option<UsedApproval>),
}

pub struct Spending {
    db: Database,
    clock: Clock,
    cache: Arc<Cache>,
    master_key: Arc<MasterKey>,
    mac_key: Arc<MacKey>,
    call_limiter: Arc<Limiter>,
    users: Arc<Users>,
    credentials: Arc<Credentials>,
    user_locks: UserLocks,
}

impl Spending {
    pub(super) fn new(node: &Node, users: &Arc<Users>, credentials: &Arc<Credentials>) -> Arc<Self> {
        Arc::new(Self {
            db: node.db.clone(),
            clock: node.clock.clone(),
            cache: Arc::clone(&node.cache),
            master_key: Arc::clone(&node.master_key),
            mac_key: Arc::clone(&node.mac_key),
            call_limiter: Arc::clone(&node.call_limiter),
            users: Arc::clone(users),
            credentials: Arc::clone(credentials),
            user_locks: UserLocks::default(),
        })
    }

    /// Only a call that is about to be charged counts in its rates, so none is refused for a neighbour that is refused.
    /// If it is allowed, `record` is written in the same transaction.
    pub(super) async fn pay(
        &self,
        caller: &Caller,
        call: Call<'_>,
        permit: &Permit,
        record: Option<&Begun>,
    ) -> Result<Result<Payment, Denied>> {
        let quotas = &caller.quotas(permit);
        // A repeat of a call that was charged passes whatever the rate, and only the database knows of those.
        if call.idempotency_key.is_none()
            && let Err(full) = self.call_limiter.has_room(quotas)
        {
            return Ok(Err(full.into()));
        }
        let paid = PaidCall { record, ..self.paid_call(caller, call, permit).await? };
        let config = self.cache.config().await?;
        let user_lock = self.user_locks.lock(&caller.owner.user.id).await;
        let (change, outcome) = loop {
            let mut change = self.db.grouped_change().await?;
            if let Some(outcome) = self.spend(&mut change, caller, &paid, quotas, &config).await.transpose() {
                break (change, outcome);
            }
            change.tx.roll_back().await?;
            self.call_limiter.exchange().await?;
        };
        // The user's next call may share this commit.
        drop(user_lock);
        caller.note_writing(record.filter(|_| matches!(outcome, Ok(Outcome::Repeated(_) | Outcome::Allowed(..)))));
        match outcome {
            Ok(Outcome::Answered(verdict)) => Ok(change.tx.roll_back().await.map(|()| verdict)?),
            Ok(Outcome::Repeated(payment)) => change.commit().await.map(|()| Ok(payment)),
            Ok(Outcome::Withheld(denied)) => change.commit().await.map(|()| Err(denied)),
            Ok(Outcome::Allowed(mut payment, approval)) => {
                // With a key, a repeat may have been allowed on this charge by the time that it would be undone.
                if call.idempotency_key.is_none() {
                    let credential_id = caller.credential().id.clone();
                    let used = Used::Payment(Paid { credential_id, call_id: paid.id, approval });
                    payment.reservation = Reservation::of(&self.db, used);
                }
                change.commit().await.map(|()| Ok(payment)).inspect_err(|_| self.call_limiter.give_back(quotas))
            }
            Err(error) => {
                change.tx.roll_back().await?;
                Err(error)
            }
        }
    }

    /// `None` if it must be rolled back, and tried again once this node has heard what the others have counted.
    async fn spend(
        &self,
        change: &mut Change,
        caller: &Caller,
        paid: &PaidCall<'_>,
        quotas: &[Quota],
        config: &Config,
    ) -> Result<Option<Outcome>> {
        let call = paid.call;
        let credential = match reread(change, caller).await? {
            Ok(credential) => credential,
            Err(denial) => return Ok(Some(Outcome::Answered(Err(denial.into())))),
        };
        let spent_in_all = charges::lock(&mut change.tx, &credential.lineage).await?;
        if let Some(first) = replayed(change, paid).await? {
            let charge = (first.quoted > 0).then_some(Charge { id: first.id, amount: first.amount });
            if call.dry_run {
                return Ok(Some(Outcome::Answered(Ok(Payment::default()))));
            }
            calls::begin(&mut change.tx, paid.record.as_slice()).await?;
            return Ok(Some(Outcome::Repeated(paid.payment(charge))));
        }
        if let Err(full) = self.call_limiter.has_room(quotas) {
            return Ok(Some(Outcome::Answered(Err(full.into()))));
        }

        let limits = &credential.limits;
        let spent = match limits.budget_period {
            Period::Total => spent_in_all,
            period => charges::spent_since(&mut change.tx, &credential.lineage, period.start(change.now)).await?,
        };
        let budget_remaining = limits.budget.map(|budget| (budget - spent).max(0));
        let unit = config.settings.price_unit.as_ref();
        let quote = paid.quote(budget_remaining, unit);
        let remaining = budget_remaining.unwrap_or(MAX_AMOUNT).min(MAX_EVER_SPENT - spent_in_all);
        if let Err(denial) =
            within_limits(paid.total, limits.max_price.into_iter().chain(call.max_price).min(), remaining)
        {
            return Ok(Some(Outcome::Answered(Err(Denied::from(denial).quoting(quote, unit)))));
        }

        let mut approval = None;
        if paid.permit.needs_approval() || paid.total > approved_in_advance(&caller.resource, limits, &config.settings)
        {
            match self.use_approval(change, caller, paid, quote.as_ref(), &config.issuer).await? {
                Ok(used) => approval = used,
                Err(denied) if call.dry_run => return Ok(Some(Outcome::Answered(Err(denied.quoting(quote, unit))))),
                Err(denied) => return Ok(Some(Outcome::Withheld(denied.quoting(quote, unit)))),
            }
        }
        if call.dry_run {
            return Ok(Some(Outcome::Answered(Ok(Payment { quote, ..Payment::default() }))));
        }
        if paid.total > 0 && budget_remaining == Some(paid.total) {
            let notice = Notice::new(NoticeType::BudgetExhausted, change.now)?.about(&credential);
            change.notify(notice.of_action(call.action).once_in(DAY));
        }
        let charge = charge(change, &credential, paid).await?;
        let approved_by =
            approval.as_ref().map(|used| used.id.as_str()).or(paid.permit.needs_approval().then_some("standing"));
        let event = caller.call_event(call.action).of_call(paid.record).with("approval", approved_by);
        calls::begin(&mut change.tx, paid.record.as_slice()).await?;
        change.record(&caller.actor(), event.with("charge", &charge))?;
        Ok(match self.call_limiter.try_take(quotas) {
            Ok(()) => Some(Outcome::Allowed(paid.payment(charge), approval)),
            Err(Uncounted::Exceeded(full)) => Some(Outcome::Answered(Err(full.into()))),
            Err(Uncounted::ShareIsUsed) => None,
        })
    }

    async fn paid_call<'a>(&self, caller: &Caller, call: Call<'a>, permit: &'a Permit) -> Result<PaidCall<'a>> {
        let total = permit.price().unwrap_or(0);
        let arguments = match call.arguments {
            Some(arguments) => Some(offload::canonical(arguments).await?),
            None => None,
        };
        let credential = caller.credential().id.as_bytes();
        let parts = [
            credential,
            call.action.as_bytes(),
            arguments.as_deref().unwrap_or_default().as_bytes(),
            &total.to_be_bytes(),
        ];
        let idempotency = call.idempotency_key.into_iter().flat_map(|key| {
            self.mac_key.in_use_since(self.clock.now() - IDEMPOTENCY_LIFETIME).map(move |mac_key| Idempotency {
                // A credential has one resource, so this binds the key to both.
                key: mac_key.tag("idempotency", &[credential, key.as_bytes()]),
                request: mac_key.tag("paid call", &parts),
            })
        });
        Ok(PaidCall {
            id: new_id("chg", self.clock.now())?,
            permit,
            record: None,
            request: self.mac_key.tag("paid call", &parts),
            idempotency: idempotency.collect(),
            call,
            total,
            arguments,
        })
    }
}

impl PaidCall<'_> {
    fn quote(&self, budget_remaining: Option<i64>, unit: Option<&PriceUnit>) -> Option<Quote> {
        let item = |label: &str, amount| CostItem { label: text::excerpt(label, MAX_LABEL), amount };
        let items = match self.call.cost {
            Some(cost) => cost.items.iter().map(|given| item(&given.label, given.amount)).collect(),
            None => vec![item(self.call.action, self.total)],
        };
        let balance = self.call.cost.and_then(|cost| cost.balance);
        (self.total > 0).then(|| Quote {
            status: "quote_only_nothing_charged".into(),
            items,
            total: self.total,
            affordable: [balance, budget_remaining].into_iter().flatten().all(|available| self.total <= available),
            balance,
            budget_remaining,
            unit: unit.map(|unit| unit.plural().to_owned()),
        })
    }

    fn payment(&self, charge: Option<Charge>) -> Payment {
        Payment { round: Some(self.first_round(charge.as_ref())), charge, ..Payment::default() }
    }
}

/// The price up to which a call needs no approval. A limit that a browser can set is no way round `passkey_above`.
pub(super) fn approved_in_advance(resource: &Resource, limits: &Limits, settings: &Settings) -> i64 {
    let without_passkey = settings.passkey_above.and_then(|above| above.try_into().ok());
    resource.approved_in_advance(limits).min(without_passkey.unwrap_or(i64::MAX))
}

fn within_limits(total: i64, max_price: Option<i64>, remaining: i64) -> Result<(), Denial> {
    match max_price {
        Some(max) if total > max => Err(Denial::OverMaxPrice { total, max }),
        _ if total > remaining => Err(Denial::OverBudget { total, remaining }),
        _ => Ok(()),
    }
}

/// The cache may be a moment old, and money must not move for a credential that has just ended.
///
/// It locks the user and then the credential, before the caller locks the spending: the order in which
/// deleting a user or a resource takes them.
async fn reread(change: &mut Change, caller: &Caller) -> Result<Result<Credential, Denial>> {
    let owner_enabled = users::lock_enabled(&mut change.tx, &caller.owner.user.id).await?.is_some();
    let Some(credential) = credentials::lock(&mut change.tx, &caller.credential().id).await? else {
        return Ok(Err(Denial::Revoked));
    };
    Ok(match credential.state(change.now) {
        CredentialState::Revoked => Err(Denial::Revoked),
        CredentialState::Expired => Err(Denial::Expired),
        CredentialState::Active if !owner_enabled => Err(Denial::OwnerDisabled),
        CredentialState::Active => Ok(credential),
    })
}

/// The charge that this same check made before.
async fn replayed(change: &mut Change, paid: &PaidCall<'_>) -> Result<Option<ChargeRow>> {
    for Idempotency { key, request } in &paid.idempotency {
        match charges::by_idempotency_key(&mut change.tx, key).await? {
            Some(first) if first.created_at + IDEMPOTENCY_LIFETIME <= change.now => {
                charges::forget_idempotency_key(&mut change.tx, &first.id).await?;
            }
            Some(first) if first.request != request => {
                let message = "this Idempotency-Key was used for another action, other arguments or another total";
                return Err(Error::Conflict(message.into()));
            }
            Some(first) => return Ok(Some(first)),
            None => {}
        }
    }
    Ok(None)
}

async fn charge(change: &mut Change, credential: &Credential, paid: &PaidCall<'_>) -> Result<Option<Charge>> {
    if paid.total == 0 && paid.idempotency.is_empty() {
        return Ok(None);
    }
    let row = ChargeRow {
        id: paid.id.clone(),
        lineage: credential.lineage.clone(),
        credential_id: credential.id.clone(),
        resource_id: credential.resource_id.clone(),
        action: paid.call.action.to_owned(),
        quoted: paid.total,
        amount: paid.total,
        settled: false,
        request: paid.request.to_vec(),
        created_at: change.now,
    };
    charges::insert(&mut change.tx, &row, paid.idempotency.first().map(|newest| newest.key.as_slice())).await?;
    Ok((row.amount > 0).then_some(Charge { id: row.id, amount: row.amount }))
}
