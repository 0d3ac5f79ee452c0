//! What a bridge needs of whatever carries its messages.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Bytes;
use futures_util::stream::{self, BoxStream};
use futures_util::{FutureExt, StreamExt};
use tokio::sync::mpsc;
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::timeout;

use super::Error;
use crate::mcp::client::{Client, Fault};
use crate::mcp::message::Message;
use crate::mcp::object::Object;
use crate::mcp::transport::Transport;

/// Messages that wait for the server to take them.
const BACKLOG: usize = 4096;
/// Every later message waits for the confirmation, but no longer than this.
const CONFIRMATION_TIMEOUT: Duration = Duration::from_secs(30);

/// It is closed by dropping both halves.
pub struct Channel<E> {
    pub to_server: mpsc::Sender<Line>,
    pub from_server: BoxStream<'static, Received<E>>,
}

/// One message for the server.
pub struct Line {
    /// On one line.
    pub json: String,
    pub(super) kind: Kind,
    /// The caller's own bytes, which hold its share of the budget until this has been written.
    pub(super) _source: Option<Bytes>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Request(u64),
    Cancellation(u64),
    /// `notifications/initialized`, which no later message may overtake.
    Confirmation,
    Other,
}

pub enum Received<E> {
    Message(Object),
    /// This request will get no answer, but the channel goes on.
    Failed(u64, E),
    Ended(E),
}

impl<E: Error> Channel<E> {
    /// Whoever carries the channel takes the server's lines from the receiver.
    pub fn new(from_server: BoxStream<'static, Received<E>>) -> (Self, mpsc::Receiver<Line>) {
        let (to_server, lines) = mpsc::channel(BACKLOG);
        (Self { to_server, from_server }, lines)
    }

    /// A channel on which each message is an HTTP request. `post` may return the message's answer.
    pub fn posting<Posted>(
        from_server: BoxStream<'static, Received<E>>,
        post: impl Fn(Line) -> Posted + Send + 'static,
    ) -> Self
    where
        Posted: Future<Output = Result<Option<Object>, E>> + Send + 'static,
    {
        let (outcomes, received) = mpsc::channel(1);
        // An answer must not overtake the notifications that came before it.
        let both = stream::select_with_strategy(from_server, stream_of(received), |(): &mut ()| stream::PollNext::Left);
        let (channel, lines) = Self::new(both.boxed());
        tokio::spawn(post_each(lines, post, outcomes));
        channel
    }

    /// A server that speaks Streamable HTTP, as one client of it.
    pub fn over<T: Transport>(client: Arc<Client<T>>, explain: fn(&Client<T>, Fault<T::Error>) -> E) -> Self {
        let (inbox, heard) = mpsc::channel(1);
        let (listener, listeners_inbox) = (Arc::clone(&client), inbox.clone());
        tokio::spawn(async move {
            tokio::select! {
                () = listener.listen(&listeners_inbox) => {}
                () = listeners_inbox.closed() => listener.close().await,
            }
        });
        Self::posting(stream_of(heard).map(Received::Message).boxed(), move |line| {
            let (client, inbox) = (Arc::clone(&client), inbox.clone());
            async move {
                let posted = match Message::read(line.json.into()) {
                    Ok(message) if message.is_request() => client.ask(&Arc::new(message), &inbox).await.map(Some),
                    Ok(message) => client.tell(&message).await.map(|()| None),
                    Err(fault) => Err(Fault::Unsendable(fault.message)),
                };
                posted.map_err(|fault| match fault {
                    Fault::Interrupted(_) => explain(&client, fault).after_sending(),
                    _ => explain(&client, fault),
                })
            }
        })
    }
}

/// Side by side, because a server may hold a request open until its question has been answered.
async fn post_each<E: Error, Posted>(
    mut lines: mpsc::Receiver<Line>,
    post: impl Fn(Line) -> Posted,
    outcomes: mpsc::Sender<Received<E>>,
) where
    Posted: Future<Output = Result<Option<Object>, E>> + Send + 'static,
{
    let (mut tasks, mut requests) = (JoinSet::new(), HashMap::<u64, AbortHandle>::new());
    while let Some(line) = lines.recv().await {
        while tasks.try_join_next().is_some() {}
        requests.retain(|_, task| !task.is_finished());
        let (kind, outcomes) = (line.kind, outcomes.clone());
        let posted = post(line).then(async move |outcome| match (outcome, kind) {
            (Ok(Some(answer)), _) => drop(outcomes.send(Received::Message(answer)).await),
            (Err(failure), Kind::Request(id)) => drop(outcomes.send(Received::Failed(id, failure)).await),
            _ => {}
        });
        match kind {
            Kind::Confirmation => drop(timeout(CONFIRMATION_TIMEOUT, posted).await),
            Kind::Request(id) => drop(requests.insert(id, tasks.spawn(posted))),
            // Since 2026-07-28, closing a request's stream is what cancels it.
            Kind::Cancellation(id) => drop((requests.remove(&id).map(|task| task.abort()), tasks.spawn(posted))),
            Kind::Other => drop(tasks.spawn(posted)),
        }
    }
}

fn stream_of<T: Send + 'static>(mut receiver: mpsc::Receiver<T>) -> BoxStream<'static, T> {
    stream::poll_fn(move |context| receiver.poll_recv(context)).boxed()
}
