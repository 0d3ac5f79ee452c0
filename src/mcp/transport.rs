//! How messages reach a server, whatever carries them.
//!
//! The terms are those of Streamable HTTP, which is what callers speak. Another transport translates to them.

use std::fmt::Display;
use std::sync::Arc;

use axum::body::Bytes;
use http::{HeaderMap, Method};
use http_body_util::BodyExt;
use http_body_util::combinators::BoxBody;
use parking_lot::Mutex;

pub trait Transport: Send + Sync + 'static {
    type Error: Display + Send + Sync + 'static;

    /// Returns when the answer's headers have come.
    fn send(&self, request: Request) -> impl Future<Output = Result<Answer<Self::Error>, Self::Error>> + Send;

    /// Whether a stream that ended with this error is worth taking up again.
    fn is_passing(error: &Self::Error) -> bool;
}

/// A POST has a message, a GET listens and a DELETE ends a session.
#[derive(Clone)]
pub struct Request {
    pub method: Method,
    pub headers: HeaderMap,
    pub body: Option<Outgoing>,
}

/// Its body arrives as it is read.
pub type Answer<E> = http::Response<BoxBody<Bytes, E>>;

/// A message that its sender can take back until it leaves.
#[derive(Clone)]
pub struct Outgoing {
    bytes: Bytes,
    state: SendState,
}

/// Whether a message has left. The transport and whoever gives up may ask at once, and the first decides.
#[derive(Clone, Default)]
pub struct SendState(Arc<Mutex<Option<bool>>>);

impl Outgoing {
    pub fn new(bytes: Bytes, state: SendState) -> Self {
        Self { bytes, state }
    }

    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    pub fn state(&self) -> SendState {
        self.state.clone()
    }

    /// For a transport that must read it before it can know where to send it.
    pub fn peek(&self) -> &Bytes {
        &self.bytes
    }

    /// For a transport that is about to write it. `None` if it has been withdrawn.
    pub fn take(self) -> Option<Bytes> {
        self.state.0.lock().get_or_insert(true).then_some(self.bytes)
    }

    /// For a transport whose server has turned it away unread. It can be withdrawn until it is taken again.
    pub fn put_back(&self) {
        self.state.0.lock().take_if(|has_left| *has_left);
    }
}

impl SendState {
    /// Whether the message has not left, in which case it now never will.
    pub fn withdraw(&self) -> bool {
        !*self.0.lock().get_or_insert(false)
    }
}

/// For the transports that are HTTP.
pub fn answer_of<E>(
    response: reqwest::Response,
    fail: impl Fn(reqwest::Error) -> E + Send + Sync + 'static,
) -> Answer<E> {
    http::Response::from(response).map(|body| body.map_err(fail).boxed())
}
