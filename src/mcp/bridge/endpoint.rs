//! The bridge as a caller sees it: a server that speaks Streamable HTTP in every revision.

use std::sync::Arc;

use axum::body::Bytes;
use futures_util::{StreamExt, stream};
use http::header::CONTENT_TYPE;
use http::{HeaderValue, Method, StatusCode};
use http_body::Frame;
use http_body_util::{BodyExt, Full, StreamBody};
use serde_json::{Value, json};
use tokio::sync::mpsc;

use super::call::{Call, Request};
use super::caller::{Caller, new_session};
use super::listeners::tagged;
use super::questions::{Reply, SPENT_STATE};
use super::revisions::{agreed_version, discover_result, initialize_result, is_log_level};
use super::server::BACKLOG;
use super::subscriptions::honoured;
use super::{Bridge, Error, Fault, InUse, Out};
use crate::mcp::Era;
use crate::mcp::cancellations::{Cancellable, unless_cancelled};
use crate::mcp::events::Event;
use crate::mcp::object::Object;
use crate::mcp::reply::{self, INVALID_PARAMS, METHOD_NOT_FOUND, MISSING_CAPABILITY, UNSUPPORTED_VERSION};
use crate::mcp::transport::{self, Answer, Outgoing};
use crate::mcp::{
    CAPABILITIES_KEY, EVENT_STREAM, HANDSHAKE_VERSIONS, JSON, SESSION_HEADER, STATELESS_VERSION, VERSION_KEY,
};
use crate::offload::compute;

/// What 2026-07-28 has removed, and what it has added.
const HANDSHAKE_ONLY: [&str; 5] =
    ["initialize", "ping", "logging/setLevel", "resources/subscribe", "resources/unsubscribe"];
const STATELESS_ONLY: [&str; 2] = ["server/discover", "subscriptions/listen"];

type Said<E> = mpsc::Receiver<Result<Object, E>>;

impl<E: Error> Bridge<E> {
    /// Callers that have the same `credential` may get each other's questions.
    pub async fn send(self: &Arc<Self>, credential: &str, request: transport::Request) -> Result<Answer<E>, E> {
        let session = request.headers.get(SESSION_HEADER).and_then(|id| id.to_str().ok());
        let caller = Caller::in_session(credential, session, &self.capabilities);
        let caller = caller.filter(|caller| !self.listeners.lock().has_ended(caller));
        match (request.body, caller) {
            (Some(source), caller) => self.post(credential, caller, source).await,
            (None, None) => Ok(status(StatusCode::NOT_FOUND)),
            (None, Some(_)) if session.is_none() => Ok(status(StatusCode::METHOD_NOT_ALLOWED)),
            (None, Some(caller)) if request.method == Method::DELETE => {
                self.listeners.lock().end_session(&caller);
                self.update_subscriptions();
                Ok(status(StatusCode::OK))
            }
            (None, Some(caller)) => {
                let (out, said) = mpsc::channel(BACKLOG);
                self.listeners.lock().add(caller, out, None);
                self.update_subscriptions();
                Ok(events(None, said))
            }
        }
    }

    async fn post(
        self: &Arc<Self>,
        credential: &str,
        caller: Option<Caller>,
        source: Outgoing,
    ) -> Result<Answer<E>, E> {
        let bytes = source.peek().clone();
        let read = move || Object::parse(&bytes).map(|message| (Request::of(&message), message));
        let (request, message) = compute(source.size(), read).await.ok().flatten().ok_or(Fault::Stopped)?;
        let version =
            request.meta.get::<String>(VERSION_KEY).filter(|version| !HANDSHAKE_VERSIONS.contains(&version.as_str()));
        let caller = match (version, caller) {
            (Some(version), _) if !request.id.is_null() => {
                match self.stateless_caller(credential, &version, &request) {
                    Ok(caller) => caller,
                    Err(error) => return Ok(json_answer(StatusCode::BAD_REQUEST, error.to_string())),
                }
            }
            (_, Some(caller)) => caller,
            (_, None) => return Ok(status(StatusCode::NOT_FOUND)),
        };
        if !message.has("method") {
            let (token, out) = (request.id.as_str().unwrap_or_default(), mpsc::channel(1).0);
            self.questions.reply(token, credential, Reply { message, out }).await;
            return Ok(status(StatusCode::ACCEPTED));
        }
        if request.id.is_null() {
            self.take_notification(&caller, &request, &message, source);
            return Ok(status(StatusCode::ACCEPTED));
        }
        // A call has a backlog of its own.
        let backlog = if request.method == "subscriptions/listen" { BACKLOG } else { 1 };
        let (era, (out, said)) = (caller.era, mpsc::channel(backlog));
        let session = self.take_request(caller, request, message, source, out).await?;
        let mut answer = answer_of(era, said).await?;
        answer.headers_mut().extend(session.map(|id| (http::HeaderName::from_static(SESSION_HEADER), id)));
        Ok(answer)
    }

    fn stateless_caller(&self, credential: &str, version: &str, request: &Request) -> Result<Caller, Value> {
        if version != STATELESS_VERSION {
            let mut error = reply::error(&request.id, UNSUPPORTED_VERSION, "Unsupported protocol version");
            error["error"]["data"] = json!({ "supported": [STATELESS_VERSION], "requested": version });
            return Err(error);
        }
        let missing =
            || reply::error(&request.id, INVALID_PARAMS, &format!("params._meta must have {CAPABILITIES_KEY}"));
        let capabilities = request.meta.get(CAPABILITIES_KEY).filter(Value::is_object).ok_or_else(missing)?;
        Ok(Caller::stateless(credential, &capabilities, &self.capabilities))
    }

    /// A notification starts no server.
    fn take_notification(&self, caller: &Caller, request: &Request, message: &Object, source: Outgoing) {
        match request.method.as_str() {
            "notifications/initialized" => {}
            "notifications/roots/list_changed" if !caller.has_roots() => {}
            "notifications/cancelled" => {
                self.cancellations.cancel(&caller.key_of(&request.params.get("requestId").unwrap_or_default()));
            }
            _ => {
                let running = self.life.lock().running();
                running.inspect(|running| running.server.tell(message, source));
            }
        }
    }

    /// Sees to it that `out` gets an answer. Returns the id of the session that this request begins.
    async fn take_request(
        self: &Arc<Self>,
        caller: Caller,
        request: Request,
        message: Object,
        source: Outgoing,
        out: Out<E>,
    ) -> Result<Option<HeaderValue>, E> {
        let (id, method) = (request.id.clone(), request.method.as_str());
        let say = |answer: Value| drop(out.try_send(Ok(Object::of(&answer))));
        let of_other_era = if caller.era == Era::Stateless { &HANDSHAKE_ONLY[..] } else { &STATELESS_ONLY };
        if of_other_era.contains(&method) {
            say(reply::error(&id, METHOD_NOT_FOUND, "Method not found"));
            return Ok(None);
        }
        // Clients ping all day, which must not keep a server from ending.
        if method == "ping" {
            say(reply::result(&id, json!({})));
            return Ok(None);
        }
        let state = request.params.get::<String>("requestState").filter(|_| caller.era == Era::Stateless);
        if let Some(token) = state.as_ref().filter(|state| self.questions.is_token(state)) {
            let reply = Reply { message, out: out.clone() };
            if source.take().is_none() || !self.questions.reply(token, &request.addressee(&caller), reply).await {
                say(reply::error(&id, INVALID_PARAMS, SPENT_STATE));
            }
            return Ok(None);
        }
        drop(message);
        let in_use = self.in_use();
        let cancellable = (caller.era == Era::Handshake).then(|| self.cancellations.open(caller.key_of(&id)));
        let Some(running) = unless_cancelled(cancellable.as_ref(), self.running(caller.era)).await.transpose()? else {
            return Ok(None);
        };
        let (server, uri) = (&running.description, request.params.get::<String>("uri").unwrap_or_default());
        match method {
            // Running it anew would do twice what the caller takes for one call.
            _ if state.is_some() && server.era == Era::Handshake => say(reply::error(&id, INVALID_PARAMS, SPENT_STATE)),
            "initialize" => {
                say(reply::result(
                    &id,
                    initialize_result(server, &agreed_version(request.params.get("protocolVersion"))),
                ));
                let session = new_session(&request.params.get("capabilities").unwrap_or_default());
                return Ok(Some(session.ok().and_then(|id| id.parse().ok()).ok_or(Fault::Stopped)?));
            }
            "server/discover" => say(reply::result(&id, discover_result(server))),
            "subscriptions/listen" => {
                let filter = honoured(&request.params.get("notifications").unwrap_or_default(), server);
                let method = "notifications/subscriptions/acknowledged";
                let acknowledged = json!({ "jsonrpc": "2.0", "method": method, "params": { "notifications": filter } });
                drop(out.try_send(Ok(tagged(Object::of(&acknowledged), Some(&id)))));
                self.listeners.lock().add(caller, out, Some((id, filter)));
                self.update_subscriptions();
            }
            "resources/subscribe" if !self.listeners.lock().edit(&caller, |session| session.watch(&uri)) => {
                say(reply::error(&id, INVALID_PARAMS, "This session watches too many resources."));
            }
            "resources/subscribe" if server.era == Era::Handshake => {
                running.subscriptions.lock().uris.insert(uri);
                spawn_call(Call::new(self, running, caller, request, out), source, cancellable, in_use);
            }
            "resources/subscribe" | "resources/unsubscribe" => {
                if method == "resources/unsubscribe" {
                    self.listeners.lock().edit(&caller, |session| session.unwatch(&uri));
                }
                self.update_subscriptions();
                say(reply::result(&id, json!({})));
            }
            "logging/setLevel" => match request.params.get::<String>("level").filter(|level| is_log_level(level)) {
                Some(level) => {
                    self.listeners.lock().edit(&caller, |session| session.log_level = Some(level));
                    // Sessions want different levels, so the server says everything and each gets its part.
                    if server.era == Era::Handshake && server.offers("/logging") {
                        running.server.ask(method, &json!({ "level": "debug" }))?;
                    }
                    say(reply::result(&id, json!({})));
                }
                None => say(reply::error(&id, INVALID_PARAMS, "level must be a level of RFC 5424, such as info")),
            },
            _ => spawn_call(Call::new(self, running, caller, request, out), source, cancellable, in_use),
        }
        Ok(None)
    }
}

fn spawn_call<E: Error>(call: Call<E>, source: Outgoing, cancellable: Option<Cancellable>, in_use: InUse<E>) {
    tokio::spawn(async move {
        unless_cancelled(cancellable.as_ref(), call.run(source)).await;
        drop(in_use);
    });
}

/// JSON if the answer is the first thing that is said, and otherwise events.
async fn answer_of<E: Error>(era: Era, mut said: Said<E>) -> Result<Answer<E>, E> {
    let first = match said.recv().await.transpose()? {
        Some(answer) if !answer.has("method") => answer,
        other => return Ok(events(other, said)),
    };
    let status =
        match first.get::<Object>("error").and_then(|error| error.get("code")).filter(|_| era == Era::Stateless) {
            Some(METHOD_NOT_FOUND) => StatusCode::NOT_FOUND,
            Some(MISSING_CAPABILITY | UNSUPPORTED_VERSION) => StatusCode::BAD_REQUEST,
            _ => StatusCode::OK,
        };
    Ok(json_answer(status, first.to_json()))
}

/// The stream ends with an answer, although a call that waits for its retry still holds the sender.
fn events<E: Error>(first: Option<Object>, said: Said<E>) -> Answer<E> {
    let rest = stream::unfold(Some(said), async |said: Option<Said<E>>| {
        let mut said = said?;
        let next = said.recv().await?;
        let goes_on = next.as_ref().is_ok_and(|message| message.has("method"));
        Some((next, goes_on.then_some(said)))
    });
    let event = |message: Object| Frame::data(Bytes::from(Event::message(message.to_line()).write()));
    let body = StreamBody::new(stream::iter(first.map(Ok)).chain(rest).map(move |message| message.map(event)));
    with_type(Answer::new(BodyExt::boxed(body)), EVENT_STREAM)
}

fn json_answer<E: Error>(code: StatusCode, json: String) -> Answer<E> {
    let mut answer = status(code);
    *answer.body_mut() = Full::from(json).map_err(|never| match never {}).boxed();
    with_type(answer, JSON)
}

fn with_type<E>(mut answer: Answer<E>, media_type: &'static str) -> Answer<E> {
    answer.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(media_type));
    answer
}

fn status<E: Error>(status: StatusCode) -> Answer<E> {
    let mut answer = Answer::default();
    *answer.status_mut() = status;
    answer
}
