//! Why a call is refused, in words that tell a model what to do.

use crate::policy::blocklist::Blocked;
use crate::policy::limits::{PriceUnit, with_unit};
use crate::policy::scope::Scope;
use crate::policy::toolsets::Toolsets;

/// Why a person's keys and grants wait for their next sign-in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Pause {
    #[error("has not signed in for too long")]
    NoSignIn,
    #[error("is no longer vouched for by their sign-in provider")]
    Refused,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Denial {
    #[error("This is not a key or access token that valetkey issued. Ask the user for a valid one.")]
    InvalidCredential,
    #[error("This credential has expired. Refresh the token, or ask the user for a new key.")]
    Expired,
    #[error("This credential was revoked. Do not retry; ask the user to connect again.")]
    Revoked,
    #[error("This credential was made for another resource and does not work here.")]
    WrongAudience,
    #[error("This access token is bound to a key. Send it as `Authorization: DPoP ...`, with a proof.")]
    ProofMissing,
    #[error(
        "This resource takes only access tokens that are bound to a key (DPoP). Do not retry with this credential; the \
         user needs a client that has DPoP."
    )]
    BindingRequired,
    #[error("The DPoP proof is refused: {0}.")]
    InvalidProof(String),
    /// It has the nonce.
    #[error("Repeat the request with a new DPoP proof that has the nonce from the header DPoP-Nonce.")]
    NonceRequired(String),
    #[error("An administrator has paused this resource. Do not retry; tell the user.")]
    ResourcePaused,
    #[error(
        "This credential is on hold, because the service was restored from a backup. Keep it, and tell the user; \
         the operator decides with `valetkey held`."
    )]
    Held,
    #[error("The owner of this credential is disabled. Do not retry; tell the user.")]
    OwnerDisabled,
    #[error(
        "This credential is paused, because its owner {0}. Keep it, and tell the user: it works again once they have \
         signed in to valetkey."
    )]
    OwnerPaused(Pause),
    #[error("The owner of this credential has no access to this resource. An administrator can grant it.")]
    NoAccess,
    #[error(
        "No key or token can ever {} ({}). Do not retry; the user has to do this in person.",
        .0.deed(), .0.id()
    )]
    Blocked(Blocked),
    #[error("This action is not in the resource's catalog. Do not retry; an administrator can add it.")]
    UnknownAction,
    #[error(
        "No action in the resource's catalog has this method and path. Do not retry; an administrator can add one."
    )]
    NoRoute,
    #[error("Servers could read this request in more than one way, because {0}. Nothing was done. Send it plainly.")]
    AmbiguousRequest(String),
    #[error(
        "The server has not listed a tool of this name, and no tool runs before it has been classified. Nothing \
         was done. List the tools again; if it is not among them, an administrator can add it to the catalog."
    )]
    Unclassified,
    #[error(
        "The server's tools could not be read: it {0}. No tool runs before it has been classified, so nothing \
         was done. Try again later, or tell the user."
    )]
    ToolsUnread(String),
    #[error("There is no action of this name. Nothing was done. Did you mean {0:?}?")]
    Misspelt(String),
    #[error("An administrator has disabled this action. Do not retry; tell the user.")]
    DisabledAction,
    #[error(
        "This action is new at the server, and runs only once an administrator has reviewed it. Nothing was done. Do \
         not retry; tell the user."
    )]
    AwaitsReview,
    #[error("These arguments are not allowed: {0}. Nothing was done.")]
    ArgumentNotAllowed(String),
    #[error(
        "This credential has been narrowed to some actions, and this is not among them. Do not retry with it; the \
         user can change that on its page."
    )]
    OutsideActions,
    /// The note says which part of the call is meant, or what would be allowed.
    #[error("{cause} {note}")]
    Noted { cause: Box<Self>, note: String },
    #[error(
        "This action needs the scope \"{needed}\" and the credential has \"{held}\". Do not retry with it; \
         ask the user for one that has that scope."
    )]
    InsufficientScope { held: Scope, needed: Scope },
    #[error(
        "This action is outside the toolsets of this credential ({0}). Do not retry with it; \
         ask the user for one that includes the action."
    )]
    OutsideToolsets(Toolsets),
    #[error(
        "This action needs the scope \"{needed}\", and the owner of this credential may only read at this \
         resource. No other key or token of theirs can do it. Do not retry; an administrator can raise their access."
    )]
    AboveOwnersAccess { needed: Scope },
    #[error(
        "This action is outside the toolsets that the owner of this credential may use ({0}). No other key or \
         token of theirs can do it. Do not retry; an administrator can widen their access."
    )]
    OutsideOwnersToolsets(Toolsets),
    #[error(
        "This action needs the scope \"read create\", which the owner of this credential has only in some toolsets \
         ({0}). Do not retry; an administrator can widen their access."
    )]
    OwnerCreatesElsewhere(Toolsets),
    #[error(
        "This server needs the user's own account, and has none that it accepts for this. Nothing was done. Give the \
         user this link, and when they have connected, list the tools and try again: {0}"
    )]
    ConnectionRequired(String),
    #[error("The limit of {limit} calls a minute is used up. Retry in {retry_after} seconds.")]
    RateLimited { limit: u32, retry_after: u64 },
    #[error("{}", over_max_price(*total, *max, None))]
    OverMaxPrice { total: i64, max: i64 },
    #[error("{}", over_budget(*total, *remaining, None))]
    OverBudget { total: i64, remaining: i64 },
    #[error(
        "This call needs a person's approval. Nothing was done or charged. Give the user the approval link, which \
         says who decides. When the call is approved, repeat exactly the same call."
    )]
    ApprovalRequired,
    #[error("A person denied this call. Nothing was done or charged. Do not retry.")]
    ApprovalDenied,
    #[error(
        "{limit} calls of this credential are waiting for approval. Wait until one is answered, or retry in \
         {retry_after} seconds."
    )]
    TooManyApprovals { limit: usize, retry_after: u64 },
}

/// Each [`Denial::reason`] that a known credential can meet, and how it completes "was refused: ...".
pub const REASONS: [(&str, &str); 19] = [
    ("blocked_action", translatable!("the action is blocked")),
    ("revoked", translatable!("it had been revoked")),
    ("expired", translatable!("it had expired")),
    ("wrong_audience", translatable!("it belongs to another resource")),
    ("dpop_required", translatable!("it came without a DPoP proof")),
    ("invalid_dpop_proof", translatable!("its DPoP proof was not good")),
    ("no_access", translatable!("it had no access there")),
    ("unknown_action", translatable!("there is no such action")),
    ("ambiguous_request", translatable!("servers could read it in more than one way")),
    ("disabled_action", translatable!("the action is disabled or awaits review")),
    ("argument_not_allowed", translatable!("the arguments are not allowed")),
    ("insufficient_scope", translatable!("it lacks the scope")),
    ("outside_toolsets", translatable!("the action is outside its toolsets")),
    ("rate_limited", translatable!("it called too often")),
    ("connection_required", translatable!("its owner's account is not connected")),
    ("over_max_price", translatable!("the call costs too much")),
    ("over_budget", translatable!("the budget does not cover it")),
    ("approval_required", translatable!("the call needs approval")),
    ("approval_denied", translatable!("approval was denied")),
];

impl Denial {
    /// The `reason` of the check API.
    pub fn reason(&self) -> &'static str {
        match self {
            Self::InvalidCredential => "invalid_credential",
            Self::Expired => "expired",
            Self::Revoked => "revoked",
            Self::WrongAudience => "wrong_audience",
            Self::ProofMissing | Self::BindingRequired => "dpop_required",
            Self::InvalidProof(_) => "invalid_dpop_proof",
            Self::NonceRequired(_) => "use_dpop_nonce",
            Self::ResourcePaused | Self::Held | Self::OwnerDisabled | Self::OwnerPaused(_) | Self::NoAccess => {
                "no_access"
            }
            Self::Blocked(_) => "blocked_action",
            Self::UnknownAction | Self::NoRoute | Self::Unclassified | Self::ToolsUnread(_) | Self::Misspelt(_) => {
                "unknown_action"
            }
            Self::AmbiguousRequest(_) => "ambiguous_request",
            Self::DisabledAction | Self::AwaitsReview => "disabled_action",
            Self::ArgumentNotAllowed(_) => "argument_not_allowed",
            Self::Noted { cause, .. } => cause.reason(),
            Self::InsufficientScope { .. } | Self::AboveOwnersAccess { .. } | Self::OwnerCreatesElsewhere(_) => {
                "insufficient_scope"
            }
            Self::OutsideToolsets(_) | Self::OutsideOwnersToolsets(_) | Self::OutsideActions => "outside_toolsets",
            Self::RateLimited { .. } | Self::TooManyApprovals { .. } => "rate_limited",
            Self::ConnectionRequired(_) => "connection_required",
            Self::OverMaxPrice { .. } => "over_max_price",
            Self::OverBudget { .. } => "over_budget",
            Self::ApprovalRequired => "approval_required",
            Self::ApprovalDenied => "approval_denied",
        }
    }

    /// Without any note.
    pub fn cause(&self) -> &Self {
        if let Self::Noted { cause, .. } = self { cause.cause() } else { self }
    }

    pub(super) fn noted(self, note: String) -> Self {
        Self::Noted { cause: Box::new(self), note }
    }

    /// If it calls for a 401: the `error` of the challenge, and whether that is about DPoP.
    pub fn challenge(&self) -> Option<(&'static str, bool)> {
        match self {
            Self::InvalidCredential | Self::Expired | Self::Revoked | Self::WrongAudience => {
                Some(("invalid_token", false))
            }
            Self::ProofMissing | Self::BindingRequired => Some(("invalid_token", true)),
            Self::InvalidProof(_) | Self::NonceRequired(_) => Some((self.reason(), true)),
            _ => None,
        }
    }

    pub fn dpop_nonce(&self) -> Option<&str> {
        if let Self::NonceRequired(nonce) = self { Some(nonce) } else { None }
    }

    /// Its text, with the operator's unit after each amount.
    pub fn priced_in(&self, unit: Option<&PriceUnit>) -> String {
        match *self {
            Self::OverMaxPrice { total, max } => over_max_price(total, max, unit),
            Self::OverBudget { total, remaining } => over_budget(total, remaining, unit),
            _ => self.to_string(),
        }
    }

    /// In seconds, if waiting would help.
    pub fn retry_after(&self) -> Option<u64> {
        match self {
            Self::RateLimited { retry_after, .. } | Self::TooManyApprovals { retry_after, .. } => Some(*retry_after),
            _ => None,
        }
    }
}

fn over_max_price(total: i64, max: i64, unit: Option<&PriceUnit>) -> String {
    let [total, max] = [total, max].map(|amount| with_unit(amount, unit));
    format!(
        "This call costs {total}, and the most for one call is {max}. Nothing was charged. Do not retry; \
         choose something cheaper or tell the user."
    )
}

fn over_budget(total: i64, remaining: i64, unit: Option<&PriceUnit>) -> String {
    let [total, remaining] = [total, remaining].map(|amount| with_unit(amount, unit));
    format!(
        "This call costs {total}, and {remaining} is left of the budget. Nothing was charged. Do not retry; tell the user."
    )
}
