//! One caller's request on its way to the server and back, with the server's questions in the caller's own form.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, Stream, StreamExt};
use serde_json::{Value, json};
use tokio::time::timeout;

use super::caller::Caller;
use super::questions::Reply;
use super::revisions::{is_logged, translate_answer, translate_request};
use super::server::{Event, Sent};
use super::{Bridge, Error, Fault, Out, Running};
use crate::mcp::Era;
use crate::mcp::LOG_LEVEL_KEY;
use crate::mcp::methods::Method;
use crate::mcp::object::Object;
use crate::mcp::reply::{self, INTERNAL_ERROR, METHOD_NOT_FOUND};
use crate::mcp::transport::Outgoing;
use crate::offload::compute;

/// For a caller of 2026-07-28 to come back with its answer.
const RETRY_TIMEOUT: Duration = Duration::from_secs(10 * 60);
const MAX_ROUNDS: usize = 16;
/// Between rounds in which the server asks for nothing but time.
const ROUND_PAUSE: Duration = Duration::from_millis(250);
const QUESTION_KEY: &str = "question";

/// A caller's request, taken apart.
pub struct Request {
    pub id: Value,
    pub method: String,
    /// Without `_meta`.
    pub params: Object,
    pub meta: Object,
}

pub struct Call<E> {
    bridge: Arc<Bridge<E>>,
    running: Arc<Running<E>>,
    caller: Arc<Caller>,
    request: Request,
    progress_token: Option<Value>,
    /// The least that the caller wants to hear of the server's log.
    log_level: Option<String>,
    out: Out<E>,
}

/// A call that ends with no answer from the server.
enum Stop<E> {
    Failed(E),
    CallerLeft,
}

impl Request {
    pub fn of(message: &Object) -> Self {
        let mut params: Object = message.get("params").unwrap_or_default();
        let meta = params.get("_meta").unwrap_or_default();
        params.remove("_meta");
        Self {
            id: message.get("id").unwrap_or_default(),
            method: message.get("method").unwrap_or_default(),
            params,
            meta,
        }
    }

    /// Whoever retries must be the same caller, and must have been allowed the same tool, prompt or resource.
    pub fn addressee(&self, caller: &Caller) -> String {
        let subject = Method::named(&self.method).and_then(|known| self.params.get::<String>(known.subject?));
        format!("{} {} {}", caller.credential, self.method, subject.unwrap_or_default())
    }

    fn may_lead_to_questions(&self) -> bool {
        matches!(self.method.as_str(), "tools/call" | "prompts/get" | "resources/read" | "tasks/result")
    }
}

impl<E: Error> Call<E> {
    pub fn new(
        bridge: &Arc<Bridge<E>>,
        running: Arc<Running<E>>,
        caller: Caller,
        mut request: Request,
        out: Out<E>,
    ) -> Self {
        let log_level = match caller.era {
            Era::Stateless => request.meta.get(LOG_LEVEL_KEY),
            Era::Handshake => Some(bridge.listeners.lock().log_level(&caller).to_owned()),
        };
        let (progress_token, Request { params, meta, .. }) = (request.meta.get("progressToken"), &mut request);
        translate_request(params, meta, &caller, running.description.era, log_level.as_deref());
        Self { bridge: Arc::clone(bridge), running, caller: Arc::new(caller), request, progress_token, log_level, out }
    }

    pub async fn run(mut self, source: Outgoing) {
        let answer = match self.rounds(source).await {
            Ok(answer) => self.for_caller(answer).await,
            Err(Stop::Failed(failure)) => Err(failure),
            Err(Stop::CallerLeft) => return,
        };
        drop(self.out.send(answer).await);
    }

    async fn for_caller(&self, mut answer: Object) -> Result<Object, E> {
        answer.set("jsonrpc", "2.0");
        answer.set("id", &self.request.id);
        if self.caller.era == self.running.description.era {
            return Ok(answer);
        }
        let (running, method, era) = (Arc::clone(&self.running), self.request.method.clone(), self.caller.era);
        let translated = compute(answer.size(), move || {
            translate_answer(&mut answer, &method, era, &running.description);
            answer
        });
        translated.await.map_err(|_| Fault::Stopped.into())
    }

    /// Only a server of 2026-07-28 with an older caller needs more than one.
    async fn rounds(&mut self, source: Outgoing) -> Result<Object, Stop<E>> {
        let server_era = self.running.description.era;
        let takes_turns =
            server_era == Era::Handshake && self.request.may_lead_to_questions() && self.caller.answers_questions();
        let mut source = Some(source);
        for round in 0..MAX_ROUNDS {
            let mut send = || self.send(source.take());
            let sent = if takes_turns { self.running.server.in_turn(&self.caller, send).await } else { send() };
            let answer = match async { self.follow(sent.map_err(Stop::Failed)?).await }.await {
                Err(Stop::Failed(failure)) if round > 0 => return Err(Stop::Failed(failure.after_sending())),
                answer => answer?,
            };
            let is_ours_to_retry = self.caller.era == Era::Handshake && server_era == Era::Stateless;
            let result = is_ours_to_retry.then(|| answer.get::<Object>("result")).flatten();
            match result.filter(|result| result.get::<String>("resultType").as_deref() == Some("input_required")) {
                Some(unfinished) => {
                    if let Some(refusal) = self.gather_input(&unfinished).await? {
                        return Ok(refusal);
                    }
                }
                None => return Ok(answer),
            }
        }
        Ok(error(INTERNAL_ERROR, &format!("The server still asked for more after {MAX_ROUNDS} rounds.")))
    }

    fn send(&self, source: Option<Outgoing>) -> Result<Sent<E>, E> {
        let Request { method, params, meta, .. } = &self.request;
        let (mut params, mut meta) = (params.clone(), meta.clone());
        let with_token = |id: u64| {
            // Two callers may have chosen the same one.
            self.progress_token.iter().for_each(|_| meta.set("progressToken", id));
            if meta.names().next().is_some() {
                params.set("_meta", meta);
            }
            params
        };
        let caller = self.request.may_lead_to_questions().then_some(&self.caller);
        self.running.server.request(method, with_token, caller, source)
    }

    /// Passes on what the server says about a request, up to its answer.
    async fn follow(&mut self, mut sent: Sent<E>) -> Result<Object, Stop<E>> {
        let (mut replies, mut tokens) = (FuturesUnordered::new(), Vec::new());
        loop {
            let event = tokio::select! {
                event = sent.next() => event,
                Some((id, Reply { message, .. })) = replies.next() => {
                    sent.reply(&id, message);
                    continue;
                }
                () = self.out.closed() => return Err(Stop::CallerLeft),
            };
            match event {
                Event::Answer(answer) => {
                    if !replies.is_empty() {
                        tokio::spawn(pass_late_replies(sent, replies, tokens.into_iter().map(|(id, _)| id).collect()));
                    }
                    return answer.map_err(Stop::Failed);
                }
                Event::Notification(notification) => self.notify(notification, &tokens).await?,
                Event::Question(question) => {
                    let id: Value = question.get("id").unwrap_or_default();
                    if self.caller.era == Era::Stateless {
                        sent.reply(&id, self.ask_by_result(question).await?);
                    } else {
                        let (token, reply) = self.ask_by_request(question).await?;
                        tokens.push((id.clone(), token));
                        replies.push(reply.map(|reply| (id, reply)));
                    }
                }
            }
        }
    }

    /// `tokens` has the server's id and the caller's for each question so far.
    async fn notify(&self, mut notification: Object, tokens: &[(Value, String)]) -> Result<(), Stop<E>> {
        let is_for_caller = match notification.get::<String>("method").unwrap_or_default().as_str() {
            "notifications/progress" => {
                notification.edit("params", |params| params.set("progressToken", &self.progress_token));
                self.progress_token.is_some()
            }
            "notifications/cancelled" => {
                let id = notification.get::<Object>("params").and_then(|params| params.get::<Value>("requestId"));
                let token = tokens.iter().find(|(known, _)| Some(known) == id.as_ref()).map(|(_, token)| token);
                notification.edit("params", |params| params.set("requestId", token));
                token.is_some()
            }
            "notifications/message" => is_logged(&notification, self.log_level.as_deref()),
            _ => self.caller.era == self.running.description.era,
        };
        if is_for_caller { self.pass(notification).await } else { Ok(()) }
    }

    async fn pass(&self, message: Object) -> Result<(), Stop<E>> {
        self.out.send(Ok(message)).await.map_err(|_| Stop::CallerLeft)
    }

    /// As the 2025 revisions ask: on the stream of the call.
    async fn ask_by_request(&self, mut question: Object) -> Result<(String, BoxFuture<'static, Reply<E>>), Stop<E>> {
        let (token, reply) = self.bridge.questions.ask(&self.caller.credential).await?;
        question.set("jsonrpc", "2.0");
        question.set("id", &token);
        question.edit("params", |params| {
            if params.has("url") && !params.has("elicitationId") {
                params.set("elicitationId", &token);
            }
        });
        self.pass(question).await?;
        Ok((token, reply))
    }

    /// As 2026-07-28 asks: the request ends, and the call goes on in its retry. Returns the server's answer.
    async fn ask_by_result(&mut self, mut question: Object) -> Result<Object, Stop<E>> {
        ["jsonrpc", "id"].into_iter().for_each(|name| question.remove(name));
        question.edit("params", |params| params.remove("elicitationId"));
        for _ in 0..MAX_ROUNDS {
            let (token, retry) = self.bridge.questions.ask(&self.request.addressee(&self.caller)).await?;
            let result = json!({ "resultType": "input_required", "inputRequests": {}, "requestState": token });
            let mut unfinished = Object::of(&reply::result(&self.request.id, result));
            unfinished
                .edit("result", |result| result.edit("inputRequests", |asked| asked.set(QUESTION_KEY, &question)));
            self.pass(unfinished).await?;
            let Reply { message, out } = timeout(RETRY_TIMEOUT, retry).await.map_err(|_| Stop::CallerLeft)?;
            let retry = Request::of(&message);
            (self.out, self.request.id, self.progress_token) = (out, retry.id, retry.meta.get("progressToken"));
            if let Some(result) =
                retry.params.get::<Object>("inputResponses").and_then(|all| all.get::<Object>(QUESTION_KEY))
            {
                let mut answer = Object::default();
                answer.set("result", result);
                return Ok(answer);
            }
        }
        Ok(error(INTERNAL_ERROR, "The client gave no answer."))
    }

    /// Puts the caller's answers into the request for its next round. Returns an error for it if there can be none.
    async fn gather_input(&mut self, unfinished: &Object) -> Result<Option<Object>, Stop<E>> {
        let (asked, mut responses) = (unfinished.get::<Object>("inputRequests").unwrap_or_default(), Object::default());
        for key in asked.names() {
            let Some(question) = asked.get::<Object>(key).filter(|question| self.caller.can_answer(question)) else {
                return Ok(Some(error(
                    METHOD_NOT_FOUND,
                    "The server has a question that this client does not answer.",
                )));
            };
            let (_, reply) = self.ask_by_request(question).await?;
            let Reply { message, .. } = tokio::select! {
                reply = reply => reply,
                () = self.out.closed() => return Err(Stop::CallerLeft),
            };
            match message.raw("result") {
                Some(result) => responses.set(key, result),
                None => return Ok(Some(message)),
            }
        }
        let params = &mut self.request.params;
        ["inputResponses", "requestState"].into_iter().for_each(|name| params.remove(name));
        unfinished.raw("requestState").inspect(|state| params.set("requestState", state));
        match responses.names().next() {
            Some(_) => params.set("inputResponses", &responses),
            None => tokio::time::sleep(ROUND_PAUSE).await,
        }
        Ok(None)
    }
}

impl<E: Error> From<Fault> for Stop<E> {
    fn from(fault: Fault) -> Self {
        Self::Failed(fault.into())
    }
}

/// The call has been answered, so its questions were another's, which still needs the replies.
async fn pass_late_replies<E: Error>(
    sent: Sent<E>,
    mut replies: impl Stream<Item = (Value, Reply<E>)> + Unpin,
    questions: Vec<Value>,
) {
    loop {
        tokio::select! {
            next = replies.next() => match next {
                Some((id, Reply { message, .. })) => sent.reply(&id, message),
                None => return,
            },
            () = sent.settled(&questions) => return,
        }
    }
}

fn error(code: i32, message: &str) -> Object {
    Object::of(&reply::error(&Value::Null, code, message))
}
