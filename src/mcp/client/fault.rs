//! Why a message got no result. Whoever uses the client words it for their own readers.

use http::StatusCode;
use serde_json::Value;

use crate::mcp::reply::reason_in;

pub enum Fault<E> {
    Transport(E),
    /// It is no message that MCP allows.
    Unsendable(String),
    Slow,
    TooLarge,
    /// A body with this status ended with no answer in it.
    NoAnswer(StatusCode),
    /// An HTTP error that holds no JSON-RPC error.
    Status {
        status: StatusCode,
        reason: Option<String>,
    },
    /// A JSON-RPC error.
    Rejected {
        code: Option<i32>,
        message: Option<String>,
    },
    /// It came after the server had taken the request, which may have been carried out.
    Interrupted(Box<Self>),
    /// There is a new session now, and repeating the call would be a second charge.
    ChargedInLostSession,
    NoList,
    TooManyTools,
    TooManyPages,
}

impl<E> Fault<E> {
    pub(super) fn of_status(status: StatusCode, body: &[u8]) -> Self {
        let said: Value = serde_json::from_slice(body).unwrap_or_default();
        Self::Status { status, reason: reason_in(&said).map(str::to_owned) }
    }

    /// Whether the server had its say, and that was no result.
    pub fn is_refusal(&self) -> bool {
        match self {
            Self::Interrupted(fault) => fault.is_refusal(),
            fault => matches!(fault, Self::NoAnswer(_) | Self::Status { .. } | Self::Rejected { .. } | Self::NoList),
        }
    }
}
