//! Why something was not done. Every message is a sentence for whoever asked.

use crate::crypto::CryptoError;
use crate::message::{Argument, Message, Translatable};
use crate::policy::params::ParamError;
use crate::store::StoreError;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// `field` is the input at fault, so that a form can put the message beside it.
    #[error("{message}")]
    Invalid { field: &'static str, message: Message },
    #[error("{0}")]
    NotFound(Message),
    #[error("{0}")]
    Forbidden(Message),
    /// It gives lasting power, and the person has not proved who they are in the last minutes.
    #[error("{}", self.message())]
    SignInTooOld,
    /// It contradicts something that was done before.
    #[error("{0}")]
    Conflict(Message),
    /// A refusal for which an OAuth specification has a code.
    #[error("{1}")]
    OAuth(OAuthCode, Message),
    /// The same, for want of access. Its record in the audit log concerns this user and this resource.
    #[error("{message}")]
    NoAccess { code: OAuthCode, message: Message, user_id: String, resource_id: String },
    /// It has the nonce, which goes in a header.
    #[error("the DPoP proof needs the nonce from the header DPoP-Nonce")]
    NonceRequired(String),
    /// `what` is marked as translatable, if a page can show it.
    #[error("{}", self.message())]
    Throttled { what: &'static str, retry_after: u64 },
    /// Nothing was decided, so the caller must keep its credential. The cause is for the log.
    #[error("{0:#}")]
    Unavailable(anyhow::Error),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OAuthCode {
    InvalidRequest,
    InvalidClient,
    InvalidGrant,
    InvalidTarget,
    UnauthorizedClient,
    UnsupportedGrantType,
    UnsupportedResponseType,
    AccessDenied,
    TemporarilyUnavailable,
    InvalidRedirectUri,
    InvalidClientMetadata,
    AuthorizationPending,
    SlowDown,
    ExpiredToken,
    InvalidDpopProof,
    InvalidRequestUri,
    RequestNotSupported,
    RequestUriNotSupported,
    LoginRequired,
    ConsentRequired,
    InteractionRequired,
}

impl OAuthCode {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::InvalidRequest => "invalid_request",
            Self::InvalidClient => "invalid_client",
            Self::InvalidGrant => "invalid_grant",
            Self::InvalidTarget => "invalid_target",
            Self::UnauthorizedClient => "unauthorized_client",
            Self::UnsupportedGrantType => "unsupported_grant_type",
            Self::UnsupportedResponseType => "unsupported_response_type",
            Self::AccessDenied => "access_denied",
            Self::TemporarilyUnavailable => "temporarily_unavailable",
            Self::InvalidRedirectUri => "invalid_redirect_uri",
            Self::InvalidClientMetadata => "invalid_client_metadata",
            Self::AuthorizationPending => "authorization_pending",
            Self::SlowDown => "slow_down",
            Self::ExpiredToken => "expired_token",
            Self::InvalidDpopProof => "invalid_dpop_proof",
            Self::InvalidRequestUri => "invalid_request_uri",
            Self::RequestNotSupported => "request_not_supported",
            Self::RequestUriNotSupported => "request_uri_not_supported",
            Self::LoginRequired => "login_required",
            Self::ConsentRequired => "consent_required",
            Self::InteractionRequired => "interaction_required",
        }
    }

    pub fn because(self, cause: impl Into<Message>) -> Error {
        Error::OAuth(self, cause.into())
    }
}

impl Error {
    pub fn invalid(field: &'static str, message: impl Into<Message>) -> Self {
        Self::Invalid { field, message: message.into() }
    }

    /// What it prints, in a form that can be translated.
    pub fn message(&self) -> Message {
        match self {
            Self::Invalid { message, .. } | Self::NoAccess { message, .. } | Self::OAuth(_, message) => message.clone(),
            Self::NotFound(message) | Self::Forbidden(message) | Self::Conflict(message) => message.clone(),
            Self::SignInTooOld => t!("sign in again to do this"),
            Self::Throttled { what, retry_after } => {
                t!("{what}; try again in {retry_after} seconds", what = Message::new(what), retry_after)
            }
            Self::NonceRequired(_) | Self::Unavailable(_) => self.to_string().into(),
        }
    }

    /// The `error` of an OAuth-shaped answer.
    pub fn code(&self) -> &'static str {
        match self {
            Self::Invalid { .. } => OAuthCode::InvalidRequest.as_str(),
            Self::NotFound(_) => "not_found",
            Self::Conflict(_) => "conflict",
            Self::NonceRequired(_) => "use_dpop_nonce",
            Self::Forbidden(_) | Self::SignInTooOld => OAuthCode::AccessDenied.as_str(),
            Self::OAuth(code, _) | Self::NoAccess { code, .. } => code.as_str(),
            Self::Throttled { .. } | Self::Unavailable(_) => OAuthCode::TemporarilyUnavailable.as_str(),
        }
    }

    /// What a remote caller may read. An outage's cause is logged in its place.
    pub fn public_message(&self) -> String {
        if let Self::Unavailable(cause) = self {
            tracing::error!(cause = ?format!("{cause:#}"), "a request could not be decided");
            return "valetkey cannot decide this request now. Keep the credential and try again.".into();
        }
        self.to_string()
    }

    /// The `error_description`, in the characters that RFC 6749 §5.2 allows.
    pub fn oauth_description(&self) -> String {
        let allowed = |c: char| match c {
            '"' => '\'',
            ' '..='~' if c != '\\' => c,
            _ => '?',
        };
        self.public_message().chars().map(allowed).take(1_000).collect()
    }
}

impl Error {
    /// Makes it a complaint about one input, unless it is of another kind.
    pub fn about(self, field: &'static str) -> Self {
        match self {
            Self::Invalid { message, .. } | Self::NotFound(message) => Self::Invalid { field, message },
            other => other,
        }
    }
}

/// For `map_err`: a rule's complaint about one input.
pub fn at<M: Into<Message>>(field: &'static str) -> impl Fn(M) -> Error {
    move |message| Error::invalid(field, message)
}

impl Translatable for Error {
    fn to_argument(&self) -> Argument {
        Argument::Message(self.message())
    }
}

impl From<StoreError> for Error {
    fn from(error: StoreError) -> Self {
        match error {
            StoreError::Nul => Self::invalid("", error.to_string()),
            _ => Self::Unavailable(anyhow::anyhow!("{error}")),
        }
    }
}

impl From<CryptoError> for Error {
    fn from(error: CryptoError) -> Self {
        Self::Unavailable(error.into())
    }
}

impl From<ParamError> for Error {
    fn from(error: ParamError) -> Self {
        OAuthCode::InvalidRequest.because(error.message())
    }
}

pub fn invalid_grant(cause: impl Into<Message>) -> Error {
    OAuthCode::InvalidGrant.because(cause)
}

/// For the token endpoint, which has one code for whatever is wrong with a grant.
pub fn as_invalid_grant(error: Error) -> Error {
    match error {
        Error::Forbidden(cause) | Error::NotFound(cause) | Error::Invalid { message: cause, .. } => {
            invalid_grant(cause)
        }
        other => other,
    }
}
