//! Charges after the call: settling them, and what a credential has spent.

use super::Spending;
use crate::error::{Error, Result};
use crate::policy::limits::Period;
use crate::service::change::Change;
use crate::service::model::{Actor, Credential, Event, Resource};
use crate::store::charges::{self, ChargeRow};
use crate::store::credentials;
use crate::wire::Charge;

/// What a credential and the keys that it replaced have spent.
pub struct Spent {
    pub in_all: i64,
    /// In the current period of its budget.
    pub in_period: i64,
    pub budget_remaining: Option<i64>,
    /// The newest.
    pub charges: Vec<ChargeRow>,
}

const CHARGES_SHOWN: i64 = 50;

impl Spending {
    /// Lowers a charge, once. An `amount` of 0 releases it. The approval that it used stays used.
    pub async fn settle_charge(&self, resource: &Resource, id: &str, amount: i64) -> Result<Charge> {
        let unknown = || Error::NotFound("this resource has no charge with that id".into());
        let mut change = self.db.change().await?;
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
            return Err(Error::Conflict(format!("this charge has been settled at {} already", charge.amount).into()));
        }
        if !charge.settled {
            lower(&mut change, &charge, amount).await?;
            change.commit().await?;
        }
        Ok(Charge { id: charge.id, amount })
    }

    pub async fn spent(&self, actor: &Actor, credential_id: &str) -> Result<Spent> {
        let Credential { lineage, limits, .. } = self.credentials.get(actor, credential_id).await?.credential;
        let mut conn = self.db.reader();
        let now = self.clock.now();
        let in_period = charges::spent_since(&mut conn, &lineage, limits.budget_period.start(now)).await?;
        Ok(Spent {
            in_all: charges::spent_since(&mut conn, &lineage, Period::Total.start(now)).await?,
            in_period,
            budget_remaining: limits.budget.map(|budget| (budget - in_period).max(0)),
            charges: charges::of_lineage(&mut conn, &lineage, CHARGES_SHOWN).await?,
        })
    }

    pub(in crate::service) async fn budget_remaining(&self, credential: &Credential) -> Result<Option<i64>> {
        let Some(budget) = credential.limits.budget else { return Ok(None) };
        let since = credential.limits.budget_period.start(self.clock.now());
        Ok(Some((budget - charges::spent_since(&mut self.db.reader(), &credential.lineage, since).await?).max(0)))
    }
}

/// The caller holds the lock of the charge's lineage.
pub(in crate::service) async fn lower(change: &mut Change, charge: &ChargeRow, amount: i64) -> Result<()> {
    charges::settle(&mut change.tx, charge, amount).await?;
    let event = Event::new(if amount == 0 { "charge.released" } else { "charge.settled" });
    let event = match credentials::by_id(&mut change.tx, &charge.credential_id).await? {
        Some(credential) => event.credential(&credential),
        None => event,
    };
    change.record(&Actor::system(), event.with("id", &charge.id).with("from", charge.quoted).with("to", amount))
}
