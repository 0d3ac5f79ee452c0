//! Carries a local client's messages to the server. Each request gets one answer, unless the client cancels it.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use http::StatusCode;
use serde_json::Value;
use tokio::sync::{mpsc, oneshot};
use tokio::task::{self, AbortHandle, JoinError, JoinSet};

use super::{Link, MAX_MESSAGE};
use crate::mcp::client::{Backoff, Inbox};
use crate::mcp::message::Message;
use crate::mcp::object::Object;
use crate::mcp::reply::{self, INVALID_REQUEST, code_for};
use crate::remote::{Error, Kind, Result};

/// How long requests may still take once the client has stopped writing.
const GRACE: Duration = Duration::from_secs(30);
const SUBSCRIBE: &str = "subscriptions/listen";

/// From the client.
pub enum Line {
    Text(Vec<u8>),
    TooLong,
}

struct Relay {
    link: Arc<Link>,
    client: Inbox,
    /// A request's task returns its answer.
    tasks: JoinSet<Result<Option<Object>>>,
    open: HashMap<task::Id, (Arc<Message>, AbortHandle)>,
    /// Ready when the handshake's messages so far have been delivered. A script sends more without waiting.
    handshake: Shared<BoxFuture<'static, ()>>,
}

/// Returns when the lines have ended and been answered, or the client has stopped reading.
pub async fn run(link: &Arc<Link>, lines: mpsc::UnboundedReceiver<Line>, client: Inbox) {
    let (tasks, open, handshake) = (JoinSet::new(), HashMap::new(), async {}.boxed().shared());
    let relay = Relay { link: Arc::clone(link), client: client.clone(), tasks, open, handshake };
    tokio::select! {
        () = relay.serve(lines) => {}
        () = link.listen(&client) => {}
        () = client.closed() => {}
    }
}

impl Relay {
    async fn serve(mut self, mut lines: mpsc::UnboundedReceiver<Line>) {
        loop {
            tokio::select! {
                Some(ended) = self.tasks.join_next_with_id() => self.conclude(ended).await,
                line = lines.recv() => match line {
                    Some(line) => self.take(line).await,
                    None => break,
                },
            }
        }
        self.abandon(|request| request.is(SUBSCRIBE));
        let deadline = tokio::time::Instant::now() + GRACE;
        while let Ok(Some(ended)) = tokio::time::timeout_at(deadline, self.tasks.join_next_with_id()).await {
            self.conclude(ended).await;
        }
        self.tasks.abort_all();
        while let Some(ended) = self.tasks.join_next_with_id().await {
            self.conclude(ended).await;
        }
    }

    async fn take(&mut self, line: Line) {
        let text = match line {
            Line::Text(text) if text.trim_ascii().is_empty() => return,
            Line::Text(text) => axum::body::Bytes::from(text),
            Line::TooLong => {
                let problem = format!("the message is larger than the limit of {} MiB", MAX_MESSAGE >> 20);
                return self.refuse(&Value::Null, INVALID_REQUEST, &problem).await;
            }
        };
        match Message::read(text.clone()) {
            Ok(message) if message.is("notifications/cancelled") => self.cancel(message),
            Ok(message) => self.forward(Arc::new(message)),
            Err(fault) => {
                let batch: Vec<Value> = serde_json::from_slice(&text).unwrap_or_default();
                let requests = batch.iter().filter(|part| part["method"].is_string() && !part["id"].is_null());
                let ids: Vec<&Value> = requests.map(|request| &request["id"]).collect();
                for id in if ids.is_empty() { vec![&fault.id] } else { ids } {
                    self.refuse(id, fault.code, &fault.message).await;
                }
            }
        }
    }

    /// Since 2026-07-28, closing a request's stream is what cancels it. Before, the notification is.
    fn cancel(&mut self, notification: Message) {
        let id: Value = notification.params.get("requestId").unwrap_or_default();
        let needs_telling = self.open.values().any(|(request, _)| request.id == id && !request.is_stateless());
        self.abandon(|request| request.id == id);
        if needs_telling {
            self.forward(Arc::new(notification));
        }
    }

    fn abandon(&mut self, is_meant: impl Fn(&Message) -> bool) {
        self.open.extract_if(|_, (request, _)| is_meant(request)).for_each(|(_, (_, task))| task.abort());
    }

    fn forward(&mut self, message: Arc<Message>) {
        let (earlier, (delivering, delivered)) = (self.handshake.clone(), oneshot::channel::<()>());
        if message.is("initialize") || message.is("notifications/initialized") {
            self.handshake = delivered.map(drop).boxed().shared();
        }
        let (link, client, sent) = (Arc::clone(&self.link), self.client.clone(), Arc::clone(&message));
        let task = self.tasks.spawn(async move {
            let _delivering = delivering;
            // The server may be waiting for an answer in order to finish the handshake.
            if sent.method.is_some() {
                earlier.await;
            }
            match sent.is_request() {
                true if sent.is(SUBSCRIBE) => subscribe(&link, &sent, &client).await.map(Some),
                true => ask(&link, &sent, &client).await.map(Some),
                false => link.tell(&sent).await.map(|()| None).map_err(|fault| link.transport.explain(fault)),
            }
        });
        if message.is_request() {
            self.open.insert(task.id(), (message, task));
        }
    }

    async fn conclude(&mut self, ended: Result<(task::Id, Result<Option<Object>>), JoinError>) {
        let (task, outcome) = match ended {
            Ok((task, outcome)) => (task, outcome.inspect_err(|error| tracing::warn!("{error}"))),
            Err(error) => {
                let problem = "the relay stopped before the server had answered";
                (error.id(), Err(Error::new(Kind::Broken, problem, "The request may have been carried out.")))
            }
        };
        match (self.open.remove(&task), outcome) {
            (Some(_), Ok(Some(answer))) => drop(self.client.send(answer).await),
            (Some((request, _)), Err(error)) => {
                let status =
                    if error.kind == Kind::Credential { StatusCode::UNAUTHORIZED } else { StatusCode::BAD_GATEWAY };
                self.refuse(&request.id, code_for(status), &error.to_string()).await;
            }
            _ => {}
        }
    }

    async fn refuse(&self, id: &Value, code: i32, problem: &str) {
        drop(self.client.send(Object::of(&reply::error(id, code, &format!("valetkey connect: {problem}")))).await);
    }
}

/// If the server refuses the first request because it is of another era, that is repeated in translation.
async fn ask(link: &Link, request: &Arc<Message>, inbox: &Inbox) -> Result<Object> {
    let server = &link.transport;
    // A call must not be repeated, so here the server is asked beforehand.
    if request.is_stateless() && request.is("tools/call") {
        server.begin_translating(request).await;
    }
    let is_opening = request.is("initialize") || (request.is_stateless() && !request.is("tools/call"));
    let may_repeat = is_opening && !server.is_translating();
    let mut outcome = link.ask(request, inbox).await;
    if may_repeat {
        match outcome.as_ref().map(|answer| answer.has("result")) {
            Ok(true) => server.note_same_era(),
            Err(fault) if !fault.is_refusal() => {}
            _ if server.begin_translating(request).await => outcome = link.ask(request, inbox).await,
            _ => {}
        }
    }
    outcome.map_err(|fault| server.explain(fault))
}

/// The gateway ends a subscription with its token, and a client on stdio expects it to last. So it is made again.
async fn subscribe(link: &Link, request: &Arc<Message>, client: &Inbox) -> Result<Object> {
    let (mut is_acknowledged, mut backoff) = (false, Backoff::new());
    loop {
        let (inbox, mut heard) = mpsc::channel::<Object>(1);
        let pass_on = async {
            while let Some(message) = heard.recv().await {
                let method: String = message.get("method").unwrap_or_default();
                if method != "notifications/subscriptions/acknowledged"
                    || !std::mem::replace(&mut is_acknowledged, true)
                {
                    drop(client.send(message).await);
                }
            }
        };
        let (outcome, ()) = tokio::join!(async move { ask(link, request, &inbox).await }, pass_on);
        let was_cut = outcome.as_ref().map_or_else(Error::is_passing, |answer| {
            let error: Value = answer.get("error").unwrap_or_default();
            let passing = [StatusCode::UNAUTHORIZED, StatusCode::BAD_GATEWAY, StatusCode::SERVICE_UNAVAILABLE];
            passing.into_iter().any(|status| error["code"] == code_for(status))
        });
        if !(is_acknowledged && was_cut) {
            return outcome;
        }
        backoff.wait().await;
    }
}
