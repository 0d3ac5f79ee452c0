//! Accepts connections, cuts off those that stall, and drains the rest at the end.

use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures_util::FutureExt;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Notify, watch};
use tokio::task::JoinSet;
use tokio::time::Sleep;

use super::request::Handler;

/// The request line and all headers.
const MAX_HEAD: usize = 64 * 1024;
const ACCEPT_PAUSE: Duration = Duration::from_millis(250);

/// Only tests change these.
#[derive(Clone, Copy)]
pub struct Limits {
    /// Further ones wait in the system's queue, and those that are idle make room.
    pub connections: usize,
    /// For the head of a connection's first request to arrive, and for a client to read on.
    pub patience: Duration,
    /// For the head of each further request.
    pub keep_alive: Duration,
    /// For open requests to finish after a signal.
    pub drain: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            connections: 10_000,
            patience: Duration::from_secs(30),
            // A proxy must be the one to close, or its request can meet the closing. Google's waits longest: 600 s.
            keep_alive: Duration::from_secs(620),
            drain: Duration::from_secs(10),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Accepting,
    Full,
    Stopping,
}

pub async fn serve(listener: TcpListener, handler: Arc<Handler>, limits: Limits, stop: impl Future<Output = ()>) {
    let (state, mut open, mut stop) = (watch::Sender::new(State::Accepting), JoinSet::new(), pin!(stop));
    loop {
        handler.note_connections(open.len());
        let now = if open.len() < limits.connections { State::Accepting } else { State::Full };
        state.send_if_modified(|state| std::mem::replace(state, now) != now);
        let accepted = tokio::select! {
            biased;
            () = &mut stop => break,
            Some(_) = open.join_next() => continue,
            accepted = listener.accept(), if now == State::Accepting => accepted,
        };
        match accepted {
            Ok((stream, peer)) => {
                open.spawn(serve_connection(stream, peer, Arc::clone(&handler), limits, state.subscribe()));
            }
            Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
            // Most likely the process may open fewer files than our own limit.
            Err(error) => {
                tracing::warn!(%error, "cannot accept a connection, so the idle ones are closed");
                state.send_replace(State::Full);
                tokio::time::sleep(ACCEPT_PAUSE).await;
            }
        }
    }
    drop(listener);
    state.send_replace(State::Stopping);
    if tokio::time::timeout(limits.drain, async { while open.join_next().await.is_some() {} }).await.is_err() {
        tracing::warn!("stopping with requests still open");
    }
    open.shutdown().await;
}

async fn serve_connection(
    stream: TcpStream,
    peer: SocketAddr,
    handler: Arc<Handler>,
    limits: Limits,
    mut state: watch::Receiver<State>,
) {
    drop(stream.set_nodelay(true));
    let stream = TokioIo::new(Impatient { stream, patience: limits.patience, stalled: None });
    let has_request = Notify::new();
    let answer = service_fn(|request| {
        has_request.notify_one();
        handler.answer(request, peer).map(Ok::<_, Infallible>)
    });
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(limits.keep_alive).max_header_size(MAX_HEAD);
    // Otherwise each connection that has sent a large body keeps a buffer of 400 KB.
    http.max_buf_size(2 * MAX_HEAD);
    let mut connection = pin!(http.serve_connection(stream, answer));
    tokio::select! {
        biased;
        _ = &mut connection => return,
        () = has_request.notified() => {}
        () = tokio::time::sleep(limits.patience) => return,
        _ = state.wait_for(|state| *state == State::Stopping) => {}
    }
    tokio::select! {
        biased;
        _ = &mut connection => return,
        _ = state.wait_for(|state| *state != State::Accepting) => {}
    }
    connection.as_mut().graceful_shutdown();
    drop(connection.await);
}

/// Fails a write that makes no progress. hyper would wait for ever for a client that has stopped reading.
struct Impatient {
    stream: TcpStream,
    patience: Duration,
    stalled: Option<Pin<Box<Sleep>>>,
}

impl Impatient {
    fn unless_stalled(&mut self, write: Poll<io::Result<usize>>, context: &mut Context<'_>) -> Poll<io::Result<usize>> {
        if write.is_ready() {
            self.stalled = None;
            return write;
        }
        let patience = self.patience;
        ready!(self.stalled.get_or_insert_with(|| Box::pin(tokio::time::sleep(patience))).as_mut().poll(context));
        Poll::Ready(Err(io::ErrorKind::TimedOut.into()))
    }
}

impl AsyncRead for Impatient {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context<'_>, into: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(context, into)
    }
}

/// Not vectored: for a short answer, copying it behind its head costs less than `writev`.
impl AsyncWrite for Impatient {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let write = Pin::new(&mut self.stream).poll_write(context, bytes);
        self.unless_stalled(write, context)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
