//! What the operator counts prices in.

use std::fmt;

use crate::message::{self, Integer, Message};

/// It prints as it is set: `EUR`, or `credit/credits`.
#[derive(Clone, Debug)]
pub struct PriceUnit(Box<str>);

impl PriceUnit {
    pub fn new(forms: &str) -> Self {
        Self(forms.into())
    }

    /// The singular and the plural.
    pub fn forms(&self) -> [&str; 2] {
        self.0.split_once('/').map_or([&*self.0; 2], Into::into)
    }

    pub fn plural(&self) -> &str {
        self.forms()[1]
    }
}

impl fmt::Display for PriceUnit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// "1 credit", "40 credits", or the number alone.
pub fn with_unit(amount: impl Integer, unit: Option<&PriceUnit>) -> Message {
    let number = Message::with("{n}", vec![("n", message::number(&amount))]);
    match unit.map(PriceUnit::forms) {
        Some([one, other]) => Message::join([number, if amount.widened() == 1 { one } else { other }.into()], " "),
        None => number,
    }
}
