//! The steps that a decision took, for whoever asks why.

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
}

/// Each step with the rule behind it. If the call is refused, the last one refused it. The default notes nothing.
#[derive(Default)]
pub struct Trace(Option<Vec<(Step, String)>>);

impl Trace {
    pub fn noting() -> Self {
        Self(Some(Vec::new()))
    }

    pub fn begin(&mut self, step: Step, rule: impl FnOnce() -> String) {
        if let Some(steps) = &mut self.0 {
            steps.push((step, rule()));
        }
    }

    pub fn into_steps(self) -> Vec<(Step, String)> {
        self.0.unwrap_or_default()
    }
}
