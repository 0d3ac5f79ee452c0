//! The connections to one origin that no request is using.
//!
//! A connection has no task of its own. Its request drives it, and then its answer's body does, so a call changes
//! tasks nowhere, and nothing is sent once a request has been dropped.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use axum::body::Bytes;
use futures_util::FutureExt;
use http::Uri;
use http_body::{Body, Frame, SizeHint};
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::client::conn::{TrySendError, http1};
use parking_lot::Mutex;

use super::connector::{Connector, cause_of};
use super::stream::Stream;
use crate::mcp::transport::Outgoing;
use crate::upstream::Failure;

/// Uvicorn and Node close an idle connection after five seconds, and a call that meets the closing is lost.
pub const IDLE_TIMEOUT: Duration = Duration::from_secs(2);
/// For an answer's head, and for what is read of its body at once.
const MAX_BUFFER: usize = 128 * 1024;

type Request = http::Request<Full<Bytes>>;

pub struct Pool {
    connector: Connector,
    origin: Uri,
    idle: Mutex<Idle>,
}

#[derive(Default)]
struct Idle {
    connections: Vec<Connection>,
    is_swept: bool,
}

struct Connection {
    sender: http1::SendRequest<Full<Bytes>>,
    /// `None` once it has closed.
    driver: Option<Box<http1::Connection<Stream, Full<Bytes>>>>,
    is_writing: Arc<AtomicBool>,
    /// When its last answer began. The server's idle time may have begun then too, however late the body was read.
    answered_at: Instant,
}

pub struct AnswerBody {
    /// Dropped first, which lets the connection read past what is left of a short one.
    body: Incoming,
    lent: Lent,
}

/// Goes back to its pool when it is dropped, if it can take another request.
struct Lent {
    connection: Option<Connection>,
    pool: Arc<Pool>,
}

impl Pool {
    pub fn new(connector: Connector, origin: Uri) -> Arc<Self> {
        Arc::new(Self { connector, origin, idle: Mutex::default() })
    }

    /// `message` leaves only once there is a connection. It is never sent twice.
    pub async fn send(
        self: &Arc<Self>,
        mut request: Request,
        mut message: Option<Outgoing>,
    ) -> Result<http::Response<AnswerBody>, Failure> {
        loop {
            let (mut connection, is_new) = match self.take_idle() {
                Some(idle) => (idle, false),
                None => (self.connect().boxed().await?, true),
            };
            let state = message.as_ref().map(Outgoing::state);
            if let Some(message) = message.take() {
                let withdrawn = || Failure::Broken { cause: "the request was withdrawn".into() };
                *request.body_mut() = message.take().ok_or_else(withdrawn)?.into();
            }
            let mut error = match connection.send(request).await {
                Ok(answer) => {
                    let lent = Lent { connection: Some(connection), pool: Arc::clone(self) };
                    return Ok(answer.map(|body| AnswerBody { body, lent }));
                }
                Err(error) => error,
            };
            // It comes back only if not a byte of it was written, as when the server has closed an idle connection.
            request = error.take_message().filter(|_| !is_new).ok_or_else(|| broken(error.error()))?;
            if let Some(state) = state {
                let unsent = Outgoing::new(std::mem::take(request.body_mut()).into_inner().unwrap_or_default(), state);
                unsent.put_back();
                message = Some(unsent);
            }
        }
    }

    async fn connect(&self) -> Result<Connection, Failure> {
        let stream = self.connector.connect(self.origin.clone()).await?;
        let is_writing = Arc::clone(&stream.is_writing);
        let opened = http1::Builder::new().max_buf_size(MAX_BUFFER).handshake(stream).await;
        let (sender, driver) = opened.map_err(|error| broken(&error))?;
        Ok(Connection { sender, driver: Some(Box::new(driver)), is_writing, answered_at: Instant::now() })
    }

    fn take_idle(&self) -> Option<Connection> {
        let connection = self.idle.lock().connections.pop();
        connection.filter(Connection::is_fresh)
    }

    fn keep(self: &Arc<Self>, connection: Connection) {
        let mut idle = self.idle.lock();
        idle.connections.push(connection);
        if !std::mem::replace(&mut idle.is_swept, true) {
            drop(idle);
            tokio::runtime::Handle::try_current().iter().for_each(|it| drop(it.spawn(sweep(Arc::downgrade(self)))));
        }
    }
}

/// Closes the connections that have been idle for too long, until there are none.
async fn sweep(pool: Weak<Pool>) {
    loop {
        tokio::time::sleep(IDLE_TIMEOUT / 2).await;
        let Some(pool) = pool.upgrade() else {
            return;
        };
        let mut idle = pool.idle.lock();
        idle.connections.retain(Connection::is_fresh);
        idle.is_swept = !idle.connections.is_empty();
        if !idle.is_swept {
            return;
        }
    }
}

impl Connection {
    async fn send(&mut self, request: Request) -> Result<http::Response<Incoming>, TrySendError<Request>> {
        let mut answer = pin!(self.sender.try_send_request(request));
        let answer = poll_fn(|context| {
            self.drive(context);
            answer.as_mut().poll(context)
        })
        .await?;
        self.answered_at = Instant::now();
        // A server may accept a message before it has read it.
        if answer.status().is_success() && self.is_writing() {
            poll_fn(|context| {
                self.drive(context);
                if self.is_writing() { Poll::Pending } else { Poll::Ready(()) }
            })
            .await;
        }
        Ok(answer)
    }

    fn is_writing(&self) -> bool {
        self.driver.is_some() && self.is_writing.load(Ordering::Relaxed)
    }

    fn is_fresh(&self) -> bool {
        self.answered_at.elapsed() < IDLE_TIMEOUT
    }

    /// Its error reaches the request or the body by itself.
    fn drive(&mut self, context: &mut Context<'_>) {
        self.driver.take_if(|driver| driver.poll_unpin(context).is_ready());
    }
}

impl Body for AnswerBody {
    type Data = Bytes;
    type Error = Failure;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Failure>>> {
        let Self { body, lent } = &mut *self;
        let mut frame = Pin::new(&mut *body).poll_frame(context);
        if let (Poll::Pending, Some(connection)) = (&frame, &mut lent.connection) {
            connection.drive(context);
            frame = Pin::new(body).poll_frame(context);
        }
        frame.map_err(|error| broken(&error))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

impl Drop for Lent {
    fn drop(&mut self) {
        if let Some(mut connection) = self.connection.take() {
            connection.drive(&mut Context::from_waker(Waker::noop()));
            if connection.driver.is_some() && connection.sender.is_ready() && !connection.is_writing() {
                self.pool.keep(connection);
            }
        }
    }
}

fn broken(error: &hyper::Error) -> Failure {
    match error.is_parse_too_large() {
        true => Failure::Unreadable(format!("sent more than 100 headers, or {} KiB of them", MAX_BUFFER / 1024)),
        false => Failure::Broken { cause: cause_of(error) },
    }
}
