//! What, how often and how dearly one credential may call.

mod typed;
mod unit;

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::typed::{is_ambiguous, number_as_typed, parse_amount, parse_number, parse_rate};
pub use self::unit::{PriceUnit, with_unit};
use super::arguments::Only;
use super::time::{DAY, Time};
use crate::message::Message;

/// The largest whole number that every JSON reader keeps exactly.
pub const MAX_AMOUNT: i64 = (1 << 53) - 1;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    /// Calls a minute.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rate: Option<u32>,
    /// For one call.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_price: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub budget: Option<i64>,
    pub budget_period: Period,
    /// Calls up to this price need no approval.
    pub auto_approve: i64,
    /// The values that each of these arguments must have.
    #[serde(skip_serializing_if = "Only::is_empty")]
    pub only: Only,
    /// It has been narrowed to these actions.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub actions: Option<Arc<BTreeSet<String>>>,
}

impl Limits {
    /// Whether any limit is looser than the other's.
    pub fn allows_more_than(&self, other: &Self) -> bool {
        // No `..`, so that a new limit has to be compared.
        let Self { rate, max_price, budget, budget_period, auto_approve, only, actions } = self;
        let exceeds = |ours: Option<i64>, theirs: Option<i64>| ours.unwrap_or(i64::MAX) > theirs.unwrap_or(i64::MAX);
        let is_within = |theirs: &BTreeSet<String>| actions.as_ref().is_some_and(|ours| ours.is_subset(theirs));
        exceeds(rate.map(i64::from), other.rate.map(i64::from))
            || exceeds(*max_price, other.max_price)
            || exceeds(*budget, other.budget)
            || (other.budget.is_some() && *budget_period != other.budget_period)
            || *auto_approve > other.auto_approve
            || only.intersection(&other.only) != *only
            || !other.actions.as_deref().is_none_or(is_within)
    }

    /// On failure, the field and what is wrong with it.
    pub fn validate(&self) -> Result<(), (&'static str, Message)> {
        let amounts =
            [("max_price", self.max_price), ("budget", self.budget), ("auto_approve", Some(self.auto_approve))];
        for (field, amount) in amounts {
            if amount.is_some_and(|amount| !(0..=MAX_AMOUNT).contains(&amount)) {
                return Err((field, t!("{field} must be a whole number from 0 to {max}", field, max = MAX_AMOUNT)));
            }
        }
        if self.rate == Some(0) {
            return Err(("rate", t!("a rate must be at least 1 call a minute")));
        }
        if self.budget.is_none() && self.auto_approve > 0 {
            return Err(("auto_approve", t!("approving in advance needs a budget, which bounds the sum")));
        }
        Ok(())
    }

    /// Refuses a period that has just been chosen and has no budget to apply to.
    pub fn check_period(&self, before: Period) -> Result<(), (&'static str, Message)> {
        if self.budget.is_none() && ![before, Period::Total].contains(&self.budget_period) {
            let fault = match self.budget_period {
                Period::Daily => t!("the period daily needs a budget"),
                _ => t!("the period monthly needs a budget"),
            };
            return Err(("budget_period", fault));
        }
        Ok(())
    }

    pub fn any(&self) -> bool {
        self.rate.is_some()
            || self.max_price.is_some()
            || self.budget.is_some()
            || !self.only.is_empty()
            || self.actions.is_some()
    }
}

/// When a budget starts afresh. Days and months are those of UTC.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Period {
    #[default]
    Total,
    Daily,
    Monthly,
}

impl Period {
    pub fn start(self, now: Time) -> Time {
        match self {
            Self::Total => Time::from_millis(0),
            Self::Daily => now.floor(DAY),
            Self::Monthly => {
                let day_of_month = jiff::tz::TimeZone::UTC.to_datetime(now.to_timestamp()).day();
                now.floor(DAY) - DAY * u32::from(day_of_month.unsigned_abs().saturating_sub(1))
            }
        }
    }
}

impl fmt::Display for Period {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Total => "total",
            Self::Daily => "daily",
            Self::Monthly => "monthly",
        })
    }
}

impl FromStr for Period {
    type Err = Message;
    fn from_str(text: &str) -> Result<Self, Message> {
        match text.trim().to_ascii_lowercase().as_str() {
            "total" => Ok(Self::Total),
            "daily" | "day" => Ok(Self::Daily),
            "monthly" | "month" => Ok(Self::Monthly),
            _ => Err(t!("{text:?} is not a period: use total, daily or monthly", text = text.trim())),
        }
    }
}
