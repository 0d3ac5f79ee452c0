//! A refusal, with what a person needs in order to lift it.

use crate::message::Message;
use crate::policy::decision::Denial;
use crate::policy::limits::{PriceUnit, with_unit};
use crate::wire::{Approval, Quote};

pub struct Denied {
    pub denial: Denial,
    pub approval: Option<Box<Approval>>,
    pub quote: Option<Box<Quote>>,
    /// The quote has only its plural.
    pub(super) unit: Option<PriceUnit>,
}

impl Denied {
    /// Why the call is refused and what to do, for a model that sees nothing but this text.
    pub fn message(&self) -> String {
        let unit = self.unit.as_ref();
        let mut message = self.denial.priced_in(unit);
        if let Some(approval) = &self.approval {
            if let Some((quote, price)) = self.quote.as_ref().zip(self.price()) {
                let left =
                    quote.budget_remaining.map(|left| format!(" of the {} left in the budget", with_unit(left, unit)));
                message.push_str(&format!(" It would cost {price}{}.", left.unwrap_or_default()));
            }
            message.push_str(&format!(" Approval link: {}", approval.url));
        }
        message
    }

    pub fn price(&self) -> Option<Message> {
        Some(with_unit(self.quote.as_ref()?.total, self.unit.as_ref()))
    }

    pub(super) fn quoting(self, quote: Option<Quote>, unit: Option<&PriceUnit>) -> Self {
        Self { quote: quote.map(Box::new), unit: unit.cloned(), ..self }
    }
}

impl<D: Into<Denial>> From<D> for Denied {
    fn from(denial: D) -> Self {
        Self { denial: denial.into(), approval: None, quote: None, unit: None }
    }
}
