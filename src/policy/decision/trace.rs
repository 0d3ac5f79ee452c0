//! The steps that a decision took, for whoever asks why.

use crate::message::Message;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Credential,
    Access,
    Route,
    Blocklist,
    Catalog,
    Case,
    Level,
    Toolset,
    Arguments,
    Dispatch,
    Connection,
    Rate,
    Spending,
    Approval,
}

impl Step {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Credential => "credential",
            Self::Access => "access",
            Self::Route => "route",
            Self::Blocklist => "blocklist",
            Self::Catalog => "catalog",
            Self::Case => "case",
            Self::Level => "level",
            Self::Toolset => "toolset",
            Self::Arguments => "arguments",
            Self::Dispatch => "dispatch",
            Self::Connection => "connection",
            Self::Rate => "rate",
            Self::Spending => "spending",
            Self::Approval => "approval",
        }
    }

    pub fn title(self) -> Message {
        match self {
            Self::Credential => t!("Credential"),
            Self::Access => t!("Access"),
            Self::Route => t!("Route"),
            Self::Blocklist => t!("Blocklist"),
            Self::Catalog => t!("Catalog"),
            Self::Case => t!("Case"),
            Self::Level => t!("Level"),
            Self::Toolset => t!("Toolset"),
            Self::Arguments => t!("Arguments"),
            Self::Dispatch => t!("Dispatch"),
            Self::Connection => t!("Connection"),
            Self::Rate => t!("Rate"),
            Self::Spending => t!("Spending"),
            Self::Approval => t!("Approval"),
        }
    }
}

/// Each step with the rule behind it. If the call is refused, the last one refused it. The default notes nothing.
#[derive(Default)]
pub struct Trace(Option<Vec<(Step, Message)>>);

impl Trace {
    pub fn noting() -> Self {
        Self(Some(Vec::new()))
    }

    pub fn begin(&mut self, step: Step, rule: impl FnOnce() -> Message) {
        if let Some(steps) = &mut self.0 {
            steps.push((step, rule()));
        }
    }

    pub fn into_steps(self) -> Vec<(Step, Message)> {
        self.0.unwrap_or_default()
    }
}
