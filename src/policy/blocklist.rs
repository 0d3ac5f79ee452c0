//! The actions that no key or token can ever perform. Nothing removes an entry.

mod description;
pub mod dispatch;
mod grammar;
mod letters;
mod matcher;
mod meaning;
mod routes;
mod rule;
mod table;
mod words;

use serde::{Deserialize, Serialize};

use crate::message::Message;

pub use self::letters::plain;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Blocked {
    #[serde(rename = "account.delete")]
    AccountDelete,
    #[serde(rename = "account.change_password")]
    AccountChangePassword,
    #[serde(rename = "account.change_email")]
    AccountChangeEmail,
    #[serde(rename = "billing.pay")]
    BillingPay,
    #[serde(rename = "billing.buy_credits")]
    BillingBuyCredits,
    #[serde(rename = "billing.auto_top_up")]
    BillingAutoTopUp,
    #[serde(rename = "key.create")]
    KeyCreate,
    #[serde(rename = "social.connect")]
    SocialConnect,
}

impl Blocked {
    pub const ALL: [Self; 8] = [
        Self::AccountDelete,
        Self::AccountChangePassword,
        Self::AccountChangeEmail,
        Self::BillingPay,
        Self::BillingBuyCredits,
        Self::BillingAutoTopUp,
        Self::KeyCreate,
        Self::SocialConnect,
    ];

    pub fn id(self) -> &'static str {
        match self {
            Self::AccountDelete => "account.delete",
            Self::AccountChangePassword => "account.change_password",
            Self::AccountChangeEmail => "account.change_email",
            Self::BillingPay => "billing.pay",
            Self::BillingBuyCredits => "billing.buy_credits",
            Self::BillingAutoTopUp => "billing.auto_top_up",
            Self::KeyCreate => "key.create",
            Self::SocialConnect => "social.connect",
        }
    }

    /// Completes "No key or token can ever ...".
    pub fn deed(self) -> Message {
        match self {
            Self::AccountDelete => t!("delete an account"),
            Self::AccountChangePassword => t!("change a password"),
            Self::AccountChangeEmail => t!("change an e-mail address"),
            Self::BillingPay => t!("make a payment"),
            Self::BillingBuyCredits => t!("buy credits"),
            Self::BillingAutoTopUp => t!("set up automatic top-ups"),
            Self::KeyCreate => t!("create a key"),
            Self::SocialConnect => t!("connect a social account"),
        }
    }

    /// The entry that an action's name stands for, in time linear in the name. It knows no schema, so a name with
    /// two meanings has the blocked one.
    pub fn by_name(action: &str) -> Option<Self> {
        matcher::find(action, |_| true).map(|rule| rule.entry)
    }

    /// Like [`Self::by_name`], but `parameters`, the top-level properties of the pinned input schema, may show that a
    /// name with two meanings has the harmless one.
    pub fn by_tool(name: &str, parameters: &[String]) -> Option<Self> {
        let holds = |rule: &rule::Rule| !rule.other_meaning.is_some_and(|meaning| meaning.is_shown_by(parameters));
        matcher::find(name, holds).map(|rule| rule.entry)
    }

    /// The entry that a route's method and words stand for. A parameter is `None`.
    pub fn by_route(method: &str, segments: &[Option<&str>]) -> Option<Self> {
        routes::find(method, segments)
    }

    /// The same for the decoded segments of a request's own path.
    pub fn by_path(method: &str, segments: &[&str]) -> Option<Self> {
        routes::find_in_path(method, segments)
    }

    /// The entry that a description says its tool performs. Prose is too loose to block on, so this is a proposal.
    pub fn by_description(description: &str) -> Option<Self> {
        description::find(description)
    }
}

#[cfg(test)]
mod tests;
