//! One run of the server: its open requests, and where each message from it goes.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::{Notify, mpsc};
use tokio::time::{Instant, interval, timeout_at};

use super::attribution::{Attribution, Candidate, attribute};
use super::caller::Caller;
use super::channel::{Kind, Line, Received};
use super::listeners::Listeners;
use super::{Error, Fault};
use crate::mcp::methods::Method;
use crate::mcp::object::Object;
use crate::mcp::reply::{self, INTERNAL_ERROR, METHOD_NOT_FOUND};
use crate::mcp::transport::Outgoing;
use crate::offload::SMALL;

/// Messages that wait for one caller. Further notifications are dropped.
pub const BACKLOG: usize = 1024;
/// Open at once, for one call, and held for want of a clear caller.
const MAX_QUESTIONS: usize = 16;
const LONGEST_HOLD: Duration = Duration::from_secs(45);
/// Most questions come at once. Another credential's call waits this long for one, so that it is clear whose it is.
const HEAD_START: Duration = Duration::from_millis(500);

/// How long a server that has not noticed a cancellation may still ask about that call.
const AFTER_CANCELLING: Duration = Duration::from_secs(5);

pub struct Server<E> {
    state: Mutex<State<E>>,
    /// A call has ended or been asked something.
    changed: Notify,
    /// Held from finding that it is a call's turn until it is sent, so that no two find it at once.
    turn: Mutex<()>,
}

struct State<E> {
    /// Or why the server has ended.
    to_server: Result<mpsc::Sender<Line>, E>,
    last_id: u64,
    open: BTreeMap<u64, Open<E>>,
    held: Vec<Held>,
    /// Whose call came last. It gets what the server says while none is open.
    last_credential: String,
}

struct Open<E> {
    events: mpsc::Sender<Event<E>>,
    /// `None` unless the request can lead to a question.
    caller: Option<Arc<Caller>>,
    began: Instant,
    /// The ids of the questions that its caller has yet to answer.
    questions: Vec<Value>,
    /// Those of calls that have ended, and that may have been this one's. That is too unsure to count it as waiting.
    inherited: Vec<Value>,
    /// Of the last question.
    asked_at: Option<Instant>,
    cancelled_at: Option<Instant>,
}

struct Held {
    question: Object,
    calls: Vec<u64>,
    since: Instant,
}

pub enum Event<E> {
    Notification(Object),
    Question(Object),
    Answer(Result<Object, E>),
}

/// An open request. Dropping it cancels the request, unless `cancels` is unset.
pub struct Sent<E: Error> {
    server: Arc<Server<E>>,
    id: u64,
    events: mpsc::Receiver<Event<E>>,
    pub cancels: bool,
}

impl<E: Error> Server<E> {
    pub fn new(to_server: mpsc::Sender<Line>) -> Arc<Self> {
        let (open, held, last_credential) = Default::default();
        let state = State { to_server: Ok(to_server), last_id: 0, open, held, last_credential };
        Arc::new(Self { state: Mutex::new(state), changed: Notify::new(), turn: Mutex::default() })
    }

    /// `params` is given the request's id, which also serves as its progress token.
    pub fn request(
        self: &Arc<Self>,
        method: &str,
        params: impl FnOnce(u64) -> Object,
        caller: Option<&Arc<Caller>>,
        source: Option<Outgoing>,
    ) -> Result<Sent<E>, E> {
        let mut state = self.state.lock();
        let room = state.to_server.clone()?.try_reserve_owned().map_err(|_| Fault::Congested)?;
        let source = source.map(|source| source.take().ok_or(Fault::Stopped)).transpose()?;
        state.last_id += 1;
        let (id, (sender, events)) = (state.last_id, mpsc::channel(BACKLOG));
        let json =
            format!(r#"{{"jsonrpc":"2.0","id":{id},"method":{},"params":{}}}"#, json!(method), params(id).to_line());
        caller.inspect(|caller| state.last_credential.clone_from(&caller.credential));
        let open = Open {
            events: sender,
            caller: caller.cloned(),
            began: Instant::now(),
            questions: Vec::new(),
            inherited: Vec::new(),
            asked_at: None,
            cancelled_at: None,
        };
        state.open.retain(|_, open| !open.is_forgotten());
        state.open.insert(id, open);
        room.send(Line { json, kind: Kind::Request(id), _source: source });
        Ok(Sent { server: Arc::clone(self), id, events, cancels: true })
    }

    /// A request of the bridge's own.
    pub fn ask(self: &Arc<Self>, method: &str, params: &Value) -> Result<Sent<E>, E> {
        let mut sent = self.request(method, |_| Object::of(params), None, None)?;
        sent.cancels = false;
        Ok(sent)
    }

    /// Passes a caller's notification on.
    pub fn tell(&self, message: &Object, source: Outgoing) {
        if let (Ok(to_server), Some(source)) = (&self.state.lock().to_server, source.take()) {
            drop(to_server.try_send(Line { json: message.to_line(), kind: Kind::Other, _source: Some(source) }));
        }
    }

    pub fn confirm(&self) {
        let initialized = json!({ "jsonrpc": "2.0", "method": "notifications/initialized" });
        self.state.lock().write(initialized.to_string(), Kind::Confirmation);
    }

    /// Calls `send` after the head start of other credentials' calls, and what may follow those that they have cancelled.
    pub async fn in_turn<T>(&self, caller: &Caller, send: impl FnOnce() -> T) -> T {
        let (began, mut deadline) = (Instant::now(), None);
        loop {
            let changed = self.changed.notified();
            let until = {
                let _turn = self.turn.lock();
                let until = self.state.lock().open.values().filter_map(|open| open.holds_up(caller)).max();
                // Calls that begin meanwhile get their head start too, but must not keep it waiting for ever.
                let deadline = *deadline.get_or_insert(until.unwrap_or(began) + 4 * HEAD_START);
                match until.map(|until| until.min(deadline)).filter(|until| *until > Instant::now()) {
                    Some(until) => until,
                    None => return send(),
                }
            };
            drop(timeout_at(until, changed).await);
        }
    }

    /// Fails every open request, and closes the channel. The first reason stands.
    pub fn end(&self, failure: E) {
        let mut state = self.state.lock();
        for open in std::mem::take(&mut state.open).into_values() {
            drop(open.events.try_send(Event::Answer(Err(failure.clone()))));
        }
        if state.to_server.is_ok() {
            state.to_server = Err(failure);
        }
        self.changed.notify_waiters();
    }

    /// Returns why the server has ended.
    pub async fn receive(
        &self,
        mut from_server: BoxStream<'static, Received<E>>,
        listeners: &Mutex<Listeners<E>>,
    ) -> E {
        let mut each_second = interval(Duration::from_secs(1));
        loop {
            let is_holding = !self.state.lock().held.is_empty();
            let received = tokio::select! {
                received = from_server.next() => received,
                _ = each_second.tick(), if is_holding => {
                    self.state.lock().release_held();
                    continue;
                }
            };
            match received {
                Some(Received::Message(message)) => self.take(message, listeners),
                Some(Received::Failed(id, failure)) => self.state.lock().conclude(id, Err(failure)),
                Some(Received::Ended(failure)) => return failure,
                None => return Fault::Stopped.into(),
            }
            self.changed.notify_waiters();
        }
    }

    fn take(&self, message: Object, listeners: &Mutex<Listeners<E>>) {
        let mut state = self.state.lock();
        match (message.get::<String>("method"), message.get::<Value>("id")) {
            (None, id) => drop(id.as_ref().and_then(number).map(|id| state.conclude(id, Ok(message)))),
            (Some(method), Some(id)) if method == "ping" => {
                state.write(reply::result(&id, json!({})).to_string(), Kind::Other)
            }
            // A server that logs what it gets would log a refusal too, which would pass for its answer to the call.
            (Some(method), Some(_)) if Method::named(&method).is_some() => {}
            (Some(_), Some(_)) => state.place_question(message, None, Instant::now()),
            (Some(method), None) => {
                if let Some(message) = state.pass_to_call(&method, message) {
                    listeners.lock().pass(&method, message, &state.last_credential);
                }
            }
        }
    }
}

impl<E> State<E> {
    fn write(&self, json: String, kind: Kind) {
        if let Ok(to_server) = &self.to_server {
            drop(to_server.try_send(Line { json, kind, _source: None }));
        }
    }

    fn refuse(&self, id: &Value, code: i32, why: &str) {
        self.write(reply::error(id, code, why).to_string(), Kind::Other);
    }

    fn conclude(&mut self, id: u64, answer: Result<Object, E>) {
        if let Some(open) = self.open.remove(&id) {
            drop(open.events.try_send(Event::Answer(answer)));
            self.pass_on_questions(open);
            self.release_held();
        }
    }

    /// A call that is answered while its question is open may have been a wrong guess. The next likeliest keeps it open.
    fn pass_on_questions(&mut self, Open { caller, questions, inherited, asked_at, .. }: Open<E>) {
        let questions = [questions, inherited].concat();
        let Some((caller, asked_at)) = caller.zip(asked_at).filter(|_| !questions.is_empty()) else {
            return;
        };
        let mut calls = self.candidates(None);
        calls.retain(|call| call.credential == caller.credential && call.began <= asked_at && !call.is_cancelled);
        if let Attribution::To(call) = attribute(calls)
            && let Some(open) = self.open.get_mut(&call)
        {
            open.inherited.extend(questions.into_iter().take(MAX_QUESTIONS.saturating_sub(open.inherited.len())));
            open.asked_at = open.asked_at.max(Some(asked_at));
        }
    }

    fn candidates(&self, among: Option<&[u64]>) -> Vec<Candidate<'_>> {
        let calls =
            self.open.iter().filter(|(id, open)| !open.is_forgotten() && among.is_none_or(|among| among.contains(id)));
        calls
            .filter_map(|(&id, open)| {
                let credential = &open.caller.as_ref()?.credential;
                let (awaits_answer, is_cancelled) = (!open.questions.is_empty(), open.cancelled_at.is_some());
                Some(Candidate { id, credential, began: open.began, awaits_answer, is_cancelled })
            })
            .collect()
    }

    fn place_question(&mut self, question: Object, among: Option<&[u64]>, since: Instant) {
        let id: Value = question.get("id").unwrap_or_default();
        match attribute(self.candidates(among)) {
            Attribution::To(call) => match self.open.get_mut(&call).filter(|open| open.questions.len() < MAX_QUESTIONS)
            {
                Some(open)
                    if open.cancelled_at.is_none()
                        && open.caller.as_ref().is_some_and(|caller| caller.can_answer(&question)) =>
                {
                    open.questions.push(id);
                    open.asked_at = Some(Instant::now());
                    drop(open.events.try_send(Event::Question(question)));
                }
                _ => self.refuse(&id, METHOD_NOT_FOUND, "The client does not answer this request."),
            },
            Attribution::OneOf(calls) if self.can_hold(&calls) && since.elapsed() < LONGEST_HOLD => {
                self.held.push(Held { question, calls, since });
            }
            Attribution::OneOf(_) => self.refuse(&id, INTERNAL_ERROR, "Several clients have calls open. Ask again."),
            Attribution::Nobody => self.refuse(&id, METHOD_NOT_FOUND, "Outside a call there is no client to ask."),
        }
    }

    /// A cancelled call never finishes, so nothing would show that the question is not its own.
    fn can_hold(&self, calls: &[u64]) -> bool {
        self.held.len() < MAX_QUESTIONS
            && calls.iter().all(|id| self.open.get(id).is_some_and(|open| open.cancelled_at.is_none()))
    }

    fn release_held(&mut self) {
        for Held { question, calls, since } in std::mem::take(&mut self.held) {
            self.place_question(question, Some(&calls), since);
        }
    }

    /// Returns a notification that is about no call.
    fn pass_to_call(&mut self, method: &str, notification: Object) -> Option<Object> {
        let member = |name| notification.get::<Object>("params")?.get::<Value>(name);
        let call = match method {
            _ if Listeners::<E>::is_broadcast(method) => return Some(notification),
            "notifications/subscriptions/acknowledged" => None,
            "notifications/progress" => member("progressToken").as_ref().and_then(number),
            "notifications/cancelled" => self.withdraw_question(&member("requestId")?),
            // It could hold what only one credential may see, so a call that waits for its caller counts too.
            _ => match attribute(
                self.candidates(None).into_iter().map(|it| Candidate { awaits_answer: false, ..it }).collect(),
            ) {
                Attribution::To(call) => Some(call),
                Attribution::OneOf(_) => None,
                Attribution::Nobody => return Some(notification),
            },
        };
        let open = self.open.get(&call?).filter(|open| has_room(&open.events, &notification))?;
        drop(open.events.try_send(Event::Notification(notification)));
        None
    }

    /// Returns the call that it was put to.
    fn withdraw_question(&mut self, id: &Value) -> Option<u64> {
        self.held.retain(|held| held.question.get::<Value>("id").as_ref() != Some(id));
        let (call, open) = self.open.iter_mut().find(|(_, open)| open.has_question(id))?;
        open.questions.retain(|open| open != id);
        open.inherited.retain(|open| open != id);
        Some(*call)
    }
}

impl<E: Error> Sent<E> {
    pub async fn next(&mut self) -> Event<E> {
        self.events.recv().await.unwrap_or_else(|| Event::Answer(Err(Fault::Stopped.into())))
    }

    pub async fn answer(mut self) -> Result<Object, E> {
        loop {
            if let Event::Answer(answer) = self.next().await {
                return answer;
            }
        }
    }

    /// Ready once the server waits for no reply to any of these questions.
    pub async fn settled(&self, questions: &[Value]) {
        let is_asked = |open: &Open<E>| questions.iter().any(|id| open.has_question(id));
        loop {
            let changed = self.server.changed.notified();
            if !self.server.state.lock().open.values().any(is_asked) {
                return;
            }
            changed.await;
        }
    }

    /// Gives the server a result or an error for its question, unless it has withdrawn that.
    pub fn reply(&self, question_id: &Value, mut reply: Object) {
        reply.set("jsonrpc", "2.0");
        reply.set("id", question_id);
        let mut state = self.server.state.lock();
        if state.withdraw_question(question_id).is_some() {
            state.write(reply.to_line(), Kind::Other);
        }
    }
}

impl<E: Error> Drop for Sent<E> {
    fn drop(&mut self) {
        let mut state = self.server.state.lock();
        let Some(mut open) = state.open.remove(&self.id).filter(|_| self.cancels) else {
            return;
        };
        let is_waiting = !open.questions.is_empty();
        let mut questions: Vec<Value> = open.questions.drain(..).chain(open.inherited.drain(..)).collect();
        // One that was waiting for an answer gets an error for that, and has no more to ask.
        if open.caller.is_some() && !is_waiting {
            state.open.insert(self.id, Open { cancelled_at: Some(Instant::now()), ..open });
        }
        // A held question may have been this call's, and must not fall to the one that is left.
        let held = state.held.extract_if(.., |held| held.calls.contains(&self.id));
        questions.extend(held.filter_map(|held| held.question.get::<Value>("id")));
        let cancelled =
            json!({ "jsonrpc": "2.0", "method": "notifications/cancelled", "params": { "requestId": self.id } });
        state.write(cancelled.to_string(), Kind::Cancellation(self.id));
        questions.iter().for_each(|id| state.refuse(id, INTERNAL_ERROR, "The client has gone."));
        self.server.changed.notify_waiters();
    }
}

impl<E> Open<E> {
    fn has_question(&self, id: &Value) -> bool {
        self.questions.contains(id) || self.inherited.contains(id)
    }

    fn is_forgotten(&self) -> bool {
        self.cancelled_at.is_some_and(|at| at.elapsed() >= AFTER_CANCELLING)
    }

    /// Until when a call of this other caller is not sent.
    fn holds_up(&self, other: &Caller) -> Option<Instant> {
        let caller = self.caller.as_ref().filter(|caller| caller.credential != other.credential)?;
        let head_start = (caller.answers_questions() && self.questions.is_empty()).then(|| self.began + HEAD_START);
        self.cancelled_at.map(|at| at + AFTER_CANCELLING).or(head_start)
    }
}

/// Whether a notification may wait for a caller who reads slowly. Room stays for questions and the answer.
pub fn has_room<T>(queue: &mpsc::Sender<T>, notification: &Object) -> bool {
    let waiting = queue.max_capacity() - queue.capacity();
    waiting < if notification.size() <= SMALL { BACKLOG - 2 * MAX_QUESTIONS } else { 4 }
}

/// Some servers write a number back as a string.
fn number(id: &Value) -> Option<u64> {
    id.as_u64().or_else(|| id.as_str()?.parse().ok())
}
