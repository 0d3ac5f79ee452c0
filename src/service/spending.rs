//! The last steps of the decision: maximum price, budget, approval and the charge, in one transaction.

mod reservation;
mod rounds;

use std::time::Duration;

pub use self::reservation::Reservation;
use self::reservation::{Payment, Used};
use super::actor::Actor;
use super::approvals::{Approving, UsedApproval};
use super::audit::Event;
use super::change::Change;
use super::check::{Call, Caller, Verdict};
use super::config::Resource;
use super::credentials::{Credential, CredentialState};
use super::limiter::Quota;
use super::{Error, Result, Service, capacity};
use crate::crypto::new_id;
use crate::policy::decision::{Denial, Permit};
use crate::policy::limits::{MAX_AMOUNT, Period};
use crate::policy::text;
use crate::policy::time::DAY;
pub use crate::store::charges::ChargeRow;
use crate::store::{charges, credentials, users};
use crate::wire::{Charge, CostItem, Quote};

const IDEMPOTENCY_LIFETIME: Duration = DAY;
const CHARGES_SHOWN: i64 = 50;
const MAX_LABEL: usize = 200;
/// Stands in for a missing budget, and keeps every sum far from overflowing.
const MAX_EVER_SPENT: i64 = 256 * MAX_AMOUNT;

/// What a credential and the keys that it replaced have spent.
pub struct Spending {
    pub in_all: i64,
    /// In the current period of its budget.
    pub in_period: i64,
    pub budget_remaining: Option<i64>,
    /// The newest.
    pub charges: Vec<ChargeRow>,
}

/// A call that costs something or needs approval, in the form to which approvals and charges are bound.
pub(super) struct PaidCall<'a> {
    pub call: Call<'a>,
    /// Of its charge too, if it comes to one.
    pub id: String,
    needs_approval: bool,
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
    Answered(Verdict),
    /// It may have opened an approval.
    Withheld(Verdict),
    Allowed(Verdict, Option<UsedApproval>),
}

impl Service {
    /// Only a call that is about to be charged counts in `quotas`, so none is refused for a neighbour that is refused.
    pub(super) async fn decide_paid_call(
        &self,
        caller: &Caller,
        call: Call<'_>,
        permit: &Permit,
        quotas: &[Quota],
        reservation: &Reservation,
    ) -> Result<Verdict> {
        // A repeat of a call that was charged passes whatever the rate, and only the database knows of those.
        if call.idempotency_key.is_none()
            && let Err(full) = self.call_limiter.has_room(quotas, self.now())
        {
            return Ok(Denial::from(full).into());
        }
        let paid = self.paid_call(caller, call, permit).await?;
        let issuer = self.config().await?.issuer.clone();
        let turn = self.spending_turns.wait(&caller.owner.user.id).await;
        let mut change = self.grouped_change().await?;
        let outcome = self.spend(&mut change, caller, &paid, quotas, &issuer).await;
        // The user's next call may share this commit.
        drop(turn);
        match outcome {
            Ok(Outcome::Answered(verdict)) => Ok(change.tx.roll_back().await.map(|()| verdict)?),
            Ok(Outcome::Withheld(verdict)) => change.commit().await.map(|()| verdict),
            Ok(Outcome::Allowed(verdict, approval)) => {
                // With a key, a repeat may have been allowed on this charge by the time that it would be undone.
                if call.idempotency_key.is_none() {
                    let credential_id = caller.credential().id.clone();
                    reservation.cover(self, Used::Payment(Payment { credential_id, call_id: paid.id, approval }));
                }
                change.commit().await.map(|()| verdict).inspect_err(|_| self.call_limiter.give_back(quotas))
            }
            Err(error) => {
                change.tx.roll_back().await?;
                Err(error)
            }
        }
    }

    async fn spend(
        &self,
        change: &mut Change,
        caller: &Caller,
        paid: &PaidCall<'_>,
        quotas: &[Quota],
        issuer: &str,
    ) -> Result<Outcome> {
        let call = paid.call;
        let credential = match reread(change, caller).await? {
            Ok(credential) => credential,
            Err(denial) => return Ok(Outcome::Answered(denial.into())),
        };
        let spent_in_all = charges::lock(&mut change.tx, &credential.lineage).await?;
        if let Some(first) = replayed(change, paid).await? {
            let charge = (first.quoted > 0).then_some(Charge { id: first.id, amount: first.amount });
            return Ok(Outcome::Answered(if call.dry_run { Verdict::default() } else { paid.allowed(charge) }));
        }
        if let Err(full) = self.call_limiter.has_room(quotas, change.now) {
            return Ok(Outcome::Answered(Denial::from(full).into()));
        }

        let limits = &credential.limits;
        let spent = match limits.budget_period {
            Period::Total => spent_in_all,
            period => charges::spent_since(&mut change.tx, &credential.lineage, period.start(change.now)).await?,
        };
        let budget_remaining = limits.budget.map(|budget| (budget - spent).max(0));
        let quote = paid.quote(budget_remaining);
        let remaining = budget_remaining.unwrap_or(MAX_AMOUNT).min(MAX_EVER_SPENT - spent_in_all);
        if let Err(denial) =
            within_limits(paid.total, limits.max_price.into_iter().chain(call.max_price).min(), remaining)
        {
            return Ok(Outcome::Answered(Verdict { quote, ..denial.into() }));
        }

        let mut approval = None;
        if paid.needs_approval || paid.total > limits.auto_approve {
            match self.use_approval(change, caller, paid, quote.as_ref(), issuer).await? {
                Approving::Granted(used) => approval = Some(used),
                Approving::Withheld(verdict) if call.dry_run => {
                    return Ok(Outcome::Answered(Verdict { quote, ..*verdict }));
                }
                Approving::Withheld(verdict) => return Ok(Outcome::Withheld(Verdict { quote, ..*verdict })),
            }
        }
        if call.dry_run {
            return Ok(Outcome::Answered(Verdict { quote, ..Verdict::default() }));
        }
        let charge = charge(change, &credential, paid).await?;
        let event = caller.call_event(call.action).with("approval", approval.as_ref().map(|used| &used.id));
        change.record(&caller.actor(), event.with("charge", &charge))?;
        Ok(match self.call_limiter.take(quotas, change.now) {
            Ok(()) => Outcome::Allowed(paid.allowed(charge), approval),
            Err(full) => Outcome::Answered(Denial::from(full).into()),
        })
    }

    /// Lowers a charge, once. An `amount` of 0 releases it. The approval that it used stays used.
    pub async fn settle_charge(&self, resource: &Resource, id: &str, amount: i64) -> Result<Charge> {
        let unknown = || Error::NotFound("this resource has no charge with that id".into());
        let mut change = self.change().await?;
        let lineage = charges::by_id(&mut change.tx, id, &resource.id).await?.ok_or_else(unknown)?.lineage;
        charges::lock(&mut change.tx, &lineage).await?;
        let charge = charges::by_id(&mut change.tx, id, &resource.id).await?.ok_or_else(unknown)?;
        if !(0..=charge.quoted).contains(&amount) {
            return Err(Error::invalid(
                "amount",
                format!("amount must be a whole number from 0 to the {} charged", charge.quoted),
            ));
        }
        if charge.settled && charge.amount != amount {
            return Err(Error::Conflict(format!("this charge has been settled at {} already", charge.amount)));
        }
        if !charge.settled {
            lower(&mut change, &charge, amount).await?;
            change.commit().await?;
        }
        Ok(Charge { id: charge.id, amount })
    }

    pub async fn spending(&self, actor: &Actor, credential_id: &str) -> Result<Spending> {
        let Credential { lineage, limits, .. } = self.credential(actor, credential_id).await?.credential;
        let mut conn = self.db.reader();
        let now = self.now();
        let in_period = charges::spent_since(&mut conn, &lineage, limits.budget_period.start(now)).await?;
        Ok(Spending {
            in_all: charges::spent_since(&mut conn, &lineage, Period::Total.start(now)).await?,
            in_period,
            budget_remaining: limits.budget.map(|budget| (budget - in_period).max(0)),
            charges: charges::of_lineage(&mut conn, &lineage, CHARGES_SHOWN).await?,
        })
    }

    pub(super) async fn budget_remaining(&self, credential: &Credential) -> Result<Option<i64>> {
        let Some(budget) = credential.limits.budget else { return Ok(None) };
        let since = credential.limits.budget_period.start(self.now());
        Ok(Some((budget - charges::spent_since(&mut self.db.reader(), &credential.lineage, since).await?).max(0)))
    }

    async fn paid_call<'a>(&self, caller: &Caller, call: Call<'a>, permit: &Permit) -> Result<PaidCall<'a>> {
        let total = permit.price.unwrap_or(0);
        let arguments = match call.arguments {
            Some(arguments) => Some(capacity::canonical(arguments).await?),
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
            self.mac_key.in_use_since(self.now() - IDEMPOTENCY_LIFETIME).map(move |mac_key| Idempotency {
                // A credential has one resource, so this binds the key to both.
                key: mac_key.tag("idempotency", &[credential, key.as_bytes()]),
                request: mac_key.tag("paid call", &parts),
            })
        });
        Ok(PaidCall {
            id: new_id("chg", self.now())?,
            needs_approval: permit.approval,
            request: self.mac_key.tag("paid call", &parts),
            idempotency: idempotency.collect(),
            call,
            total,
            arguments,
        })
    }
}

impl PaidCall<'_> {
    fn quote(&self, budget_remaining: Option<i64>) -> Option<Quote> {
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
        })
    }

    fn allowed(&self, charge: Option<Charge>) -> Verdict {
        Verdict { round: Some(self.first_round(charge.as_ref())), charge, ..Verdict::default() }
    }
}

pub(super) fn within_limits(total: i64, max_price: Option<i64>, remaining: i64) -> Result<(), Denial> {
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

/// The caller holds the lock of the charge's lineage.
pub(super) async fn lower(change: &mut Change, charge: &ChargeRow, amount: i64) -> Result<()> {
    charges::settle(&mut change.tx, charge, amount).await?;
    let event = Event::new(if amount == 0 { "charge.released" } else { "charge.settled" });
    let event = match credentials::by_id(&mut change.tx, &charge.credential_id).await? {
        Some(credential) => event.credential(&credential),
        None => event,
    };
    change.record(&Actor::system(), event.with("id", &charge.id).with("from", charge.quoted).with("to", amount))
}
