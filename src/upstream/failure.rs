//! Why an upstream gave no usable answer.

use http::StatusCode;

use super::MAX_PARSED;
use super::masking::Secrets;
use crate::error::Error;
use crate::mcp::bridge;
use crate::mcp::refusal::Refusal;
use crate::message::Message;
use crate::policy::text;

/// Completes "The upstream ...". A caller may read it, so it never holds an address.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{}", self.summary())]
pub enum Failure {
    /// No connection was made, so nothing was sent.
    Unreachable {
        cause: String,
        timed_out: bool,
    },
    Broken {
        cause: String,
    },
    NotStarted {
        cause: String,
    },
    /// Its process or its one stream has ended, so nothing can be resumed.
    Stopped {
        cause: String,
    },
    Full,
    /// By a shutdown, or because the resource or the user has changed.
    Closed,
    Disconnected,
    Slow,
    Redirect {
        status: StatusCode,
        location: String,
    },
    Refused(StatusCode),
    TooLarge,
    Unreadable(String),
}

impl Failure {
    pub fn not_mcp(status: StatusCode) -> Self {
        Self::Unreadable(format!("answered with status {} and no MCP message", status.as_u16()))
    }

    /// Whether the request was certainly not carried out. Of the redirects, only two ask for the same request again.
    pub fn precedes_work(&self) -> bool {
        match self {
            Self::Unreachable { .. } | Self::Refused(_) | Self::NotStarted { .. } | Self::Full | Self::Disconnected => {
                true
            }
            Self::Redirect { status, .. } => matches!(status.as_u16(), 307 | 308),
            _ => false,
        }
    }

    /// A server's own words may quote the credential that it was given.
    pub fn without(self, secrets: &Secrets) -> Self {
        let hide = |said: String| text::excerpt(&secrets.hide(&said), 400);
        match self {
            Self::NotStarted { cause } => Self::NotStarted { cause: hide(cause) },
            Self::Stopped { cause } => Self::Stopped { cause: hide(cause) },
            Self::Unreachable { cause, timed_out } => Self::Unreachable { cause: hide(cause), timed_out },
            Self::Broken { cause } => Self::Broken { cause: hide(cause) },
            Self::Redirect { status, location } => Self::Redirect { status, location: hide(location) },
            Self::Unreadable(said) => Self::Unreadable(hide(said)),
            Self::Full | Self::Closed | Self::Disconnected | Self::Slow | Self::Refused(_) | Self::TooLarge => self,
        }
    }

    /// With what only an admin may see.
    pub fn in_full(&self) -> String {
        self.with_cause().into()
    }

    /// [`Self::in_full`] for a page.
    pub fn with_cause(&self) -> Message {
        match self {
            Self::Unreachable { cause, .. }
            | Self::Broken { cause }
            | Self::NotStarted { cause }
            | Self::Stopped { cause } => Message::join([self.summary(), cause.into()], ": "),
            Self::Redirect { location, .. } => {
                t!("{failure}; if {location:?} is its URL, use that", failure = self.summary(), location)
            }
            _ => self.summary(),
        }
    }

    fn summary(&self) -> Message {
        match self {
            Self::Unreachable { .. } => t!("cannot be reached"),
            Self::Broken { .. } => t!("broke off the connection"),
            Self::NotStarted { .. } => t!("could not be started"),
            Self::Stopped { .. } => t!("stopped before it had answered"),
            Self::Full => {
                t!("was not started, because valetkey runs as many processes as the setting max_processes allows")
            }
            Self::Closed => t!("was stopped by valetkey"),
            Self::Disconnected => t!("has ended this user's connection"),
            Self::Slow => t!("did not answer in time"),
            Self::Redirect { .. } => t!("answered with a redirect, which is not followed"),
            Self::Refused(status) => t!(
                "refused valetkey itself (status {status}); check the credential that is stored for it",
                status = status.as_u16()
            ),
            Self::TooLarge => t!("sent a message that is larger than the limit of {max} MiB", max = MAX_PARSED >> 20),
            // It is English, so a translation puts its own verb in front.
            Self::Unreadable(fault) => t!("{fault}", fault).meaning("what an upstream did, in English"),
        }
    }
}

impl From<bridge::Fault> for Failure {
    fn from(fault: bridge::Fault) -> Self {
        match fault {
            bridge::Fault::Stopped => Self::Closed,
            bridge::Fault::Handshake(_) => Self::NotStarted { cause: format!("it {fault}") },
            _ => Self::Stopped { cause: format!("it {fault}") },
        }
    }
}

impl bridge::Error for Failure {
    fn at_start(self) -> Self {
        match self {
            Self::Stopped { cause } => Self::NotStarted { cause },
            other => other,
        }
    }

    fn needs_backoff(&self) -> bool {
        !matches!(self, Self::Full)
    }

    fn after_sending(self) -> Self {
        if self.precedes_work() { Self::Stopped { cause: format!("it {}", self.in_full()) } } else { self }
    }
}

/// valetkey's own trouble on the way to the upstream.
impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Unreachable { cause: error.to_string(), timed_out: false }
    }
}

impl From<Failure> for Refusal {
    fn from(failure: Failure) -> Self {
        tracing::warn!("the upstream {}", failure.in_full());
        let status = match failure {
            Failure::Slow | Failure::Unreachable { timed_out: true, .. } => StatusCode::GATEWAY_TIMEOUT,
            Failure::Full => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::BAD_GATEWAY,
        };
        let outcome = match failure {
            Failure::Unreachable { .. } | Failure::Full => "Nothing was done; try again later.",
            Failure::Slow | Failure::Broken { .. } | Failure::Stopped { .. } | Failure::Closed => {
                "The request may have been carried out."
            }
            _ if failure.precedes_work() => "Nothing was done. Tell the user.",
            _ => "Tell the user.",
        };
        Self::new(status, format!("The server behind the gateway {failure}. {outcome} Keep the credential."))
    }
}
