//! Sends messages to one server, and keeps the session if its revision has one.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use http::header::{ACCEPT, CONTENT_TYPE};
use http::{HeaderMap, HeaderValue};
use reqwest::{Method, RequestBuilder, Response, StatusCode};
use serde_json::{Value, json};
use tokio::sync::{Mutex, OnceCell, mpsc, watch};
use tokio::time::timeout;
use url::Url;

use super::incoming::is_stream;
use super::mirrors::Mirrors;
use super::{Inbox, Limits, object};
use crate::mcp::message::Message;
use crate::mcp::object::Object;
use crate::mcp::{
    ACCEPTED, CAPABILITIES_KEY, CHARGE_HEADER, JSON, REFUSAL_KEY, SESSION_HEADER, VERSION_HEADER, VERSION_KEY, session,
};
use crate::remote::http::{MAX_DOCUMENT, SHORT_TIMEOUT, complaint};
use crate::remote::{Error, Kind, Remote, Result, read_body, text};

const MAX_PAGES: usize = 1_000;
/// An assistant kills a program that takes long to end.
const FAREWELL_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Link {
    pub(super) remote: Remote,
    pub(super) session: watch::Sender<Session>,
    limits: Limits,
    url: OnceCell<Url>,
    reopening: Mutex<()>,
    mirrors: parking_lot::Mutex<Mirrors>,
    own_requests: AtomicU64,
}

/// Empty before a handshake, and in the revisions that have none.
#[derive(Clone, Default)]
pub(super) struct Session {
    id: Option<HeaderValue>,
    version: Option<HeaderValue>,
    /// The `initialize` that began it.
    opening: Option<Arc<Message>>,
    /// Whether the handshake is complete.
    pub is_ready: bool,
}

impl Link {
    pub fn new(remote: Remote, limits: Limits) -> Arc<Self> {
        let (session, url, reopening, mirrors, own_requests) = Default::default();
        Arc::new(Self { remote, session, limits, url, reopening, mirrors, own_requests })
    }

    /// Returns the server's result or error, with the request's id. What comes before it goes to `inbox`.
    pub(super) async fn ask(&self, request: &Arc<Message>, inbox: &Inbox) -> Result<Object> {
        if request.is("initialize") {
            let (answer, session) = self.open(request, inbox).await?;
            if answer.has("result") {
                self.session.send_replace(session);
            }
            return Ok(answer);
        }
        let tool = request.subject.as_ref().filter(|_| request.is("tools/call") && request.is_stateless());
        // Finding out from a refusal which headers the tool needs would cost a paid call its approval.
        if tool.is_some_and(|tool| !self.mirrors.lock().knows(tool)) {
            let meta = json!({ VERSION_KEY: request.version, CAPABILITIES_KEY: {} });
            drop(timeout(SHORT_TIMEOUT, self.tools(json!({ "_meta": meta }), &mpsc::channel(1).0)).await);
        }
        self.exchange(request, inbox).await
    }

    /// Sends a notification, or an answer to a request of the server's.
    pub(super) async fn tell(&self, message: &Message) -> Result<()> {
        self.tell_in(&self.session_of(message), message).await?;
        if message.is("notifications/initialized") {
            self.session.send_if_modified(|session| !std::mem::replace(&mut session.is_ready, true));
        }
        Ok(())
    }

    /// Every tool once. An empty cursor is the end for some servers, and leads to a page for others.
    pub(super) async fn tools(&self, mut params: Value, inbox: &Inbox) -> Result<Vec<Value>> {
        let (mut tools, mut names, mut cursors) = (Vec::new(), HashSet::new(), HashSet::new());
        for _ in 0..MAX_PAGES {
            let request = self.own_request("tools/list", &object(&params))?;
            let answer = self.exchange(&request, inbox).await?;
            if params["cursor"] == "" && !answer.has("result") {
                return Ok(tools);
            }
            let page = result_of(&answer)?;
            let listed = page.get_mended::<Vec<Value>>("tools");
            let listed = listed.ok_or_else(|| Error::other("the server sent no list of tools", ""))?;
            tools.extend(listed.into_iter().filter(|tool| names.insert(tool["name"].to_string())));
            match page.get::<String>("nextCursor").filter(|cursor| cursors.insert(cursor.clone())) {
                Some(cursor) => params["cursor"] = cursor.into(),
                None => return Ok(tools),
            }
        }
        Err(Error::other(format!("the server lists its tools on more than {MAX_PAGES} pages"), ""))
    }

    pub(super) fn own_request(&self, method: &str, params: &Object) -> Result<Arc<Message>> {
        let id = format!("valetkey-{}", self.own_requests.fetch_add(1, Ordering::Relaxed));
        let mut request = object(&json!({ "jsonrpc": "2.0", "id": id, "method": method }));
        request.set("params", params);
        message(&request).map(Arc::new)
    }

    /// Ends the session, and lets a refresh finish.
    pub async fn close(&self) {
        let session = self.session.send_replace(Session::default());
        if session.id.is_some() {
            let end = async { self.remote.send(self.request(Method::DELETE, &session).await?).await };
            // A server need not let its clients end a session.
            drop(timeout(FAREWELL_TIMEOUT, end).await);
        }
        self.remote.settle().await;
    }

    async fn exchange(&self, request: &Message, inbox: &Inbox) -> Result<Object> {
        let mut session = self.session_of(request);
        let mut response = self.remote.send(self.post(&session, request).await?).await?;
        let mut has_ended = false;
        if let Some(id) = &session.id {
            (has_ended, response) = tells_of_ended_session(response, id.as_bytes()).await?;
        }
        // The server has forgotten the session and done nothing. A client on stdio would never begin another.
        if has_ended {
            session = self.reopen(&session, inbox).await?;
            if response.headers().contains_key(CHARGE_HEADER) {
                let problem = "the server had lost the session, and this call was charged although it gave no result";
                return Err(Error::other(problem, "There is a new session now. Repeating the call is charged again."));
            }
            response = self.remote.send(self.post(&session, request).await?).await?;
        }
        let was_charged = response.headers().contains_key(CHARGE_HEADER);
        let mut answer = self.await_answer(response, &request.id, &session, inbox).await?;
        if was_charged {
            drop_refusal(&mut answer);
        }
        if request.is("tools/list") && request.is_stateless() {
            let tools = answer.get::<Object>("result").and_then(|page| page.get_mended::<Vec<Value>>("tools"));
            self.mirrors.lock().learn(&tools.unwrap_or_default());
        }
        Ok(answer)
    }

    async fn open(&self, initialize: &Arc<Message>, inbox: &Inbox) -> Result<(Object, Session)> {
        let response = self.remote.send(self.post(&Session::default(), initialize).await?).await?;
        let id = response.headers().get(SESSION_HEADER).cloned();
        let mut session = Session { id, opening: Some(Arc::clone(initialize)), ..Session::default() };
        let answer = self.await_answer(response, &initialize.id, &session, inbox).await?;
        let version = answer.get::<Object>("result").and_then(|result| result.get::<String>("protocolVersion"));
        session.version = version.and_then(|version| version.parse().ok());
        Ok((answer, session))
    }

    /// Repeats the handshake, once for all the requests that found the session gone.
    async fn reopen(&self, lost: &Session, inbox: &Inbox) -> Result<Session> {
        let _turn = self.reopening.lock().await;
        let current = self.session.borrow().clone();
        let Some(initialize) = lost.opening.as_ref().filter(|_| current.id == lost.id) else {
            return Ok(current);
        };
        let (answer, session) = self.open(initialize, inbox).await?;
        result_of(&answer)?;
        self.tell_in(&session, &initialized()?).await?;
        let session = Session { is_ready: true, ..session };
        self.session.send_replace(session.clone());
        Ok(session)
    }

    async fn tell_in(&self, session: &Session, message: &Message) -> Result<()> {
        let response = self.remote.send(self.post(session, message).await?.timeout(SHORT_TIMEOUT)).await?;
        let status = response.status();
        if status.is_success() {
            return Ok(());
        }
        Err(Error::other(format!("{} answers {status}{}", self.remote.resource(), complaint(response).await), ""))
    }

    fn session_of(&self, message: &Message) -> Session {
        if message.is_stateless() { Session::default() } else { self.session.borrow().clone() }
    }

    async fn post(&self, session: &Session, message: &Message) -> Result<RequestBuilder> {
        let mut request = self.request(Method::POST, session).await?.header(CONTENT_TYPE, JSON);
        if message.is_stateless() {
            request = request.headers(self.mirrors.lock().headers(message));
        }
        if let Some(price) = self.limits.max_price {
            request = request.header("valetkey-max-price", price);
        }
        Ok(request.body(message.bytes.clone()))
    }

    pub(super) async fn request(&self, method: Method, session: &Session) -> Result<RequestBuilder> {
        let url = self.url.get_or_try_init(|| self.limits.impose(&self.remote)).await?;
        let mut headers = HeaderMap::from_iter([(ACCEPT, HeaderValue::from_static(ACCEPTED))]);
        for (name, value) in [(SESSION_HEADER, &session.id), (VERSION_HEADER, &session.version)] {
            if let Some(value) = value {
                headers.insert(name, value.clone());
            }
        }
        Ok(self.remote.http()?.request(method, url.clone()).headers(headers))
    }
}

/// Gives the response back, since finding out may take its body.
async fn tells_of_ended_session(response: Response, id: &[u8]) -> Result<(bool, Response)> {
    let status = response.status();
    if status != StatusCode::BAD_REQUEST || is_stream(&response) {
        return Ok((status == StatusCode::NOT_FOUND, response));
    }
    let headers = response.headers().clone();
    let mut copy = http::Response::new(read_body(response, MAX_DOCUMENT).await?);
    (*copy.status_mut(), *copy.headers_mut()) = (status, headers);
    Ok((session::has_ended(status, copy.body(), id), copy.into()))
}

pub(super) fn message(envelope: &Object) -> Result<Message> {
    let read = Message::read(envelope.to_json().into());
    read.map_err(|fault| Error::other(format!("the message cannot be sent: {}", fault.message), ""))
}

pub(super) fn initialized() -> Result<Message> {
    message(&object(&json!({ "jsonrpc": "2.0", "method": "notifications/initialized" })))
}

pub(super) fn result_of(answer: &Object) -> Result<Object> {
    answer.get("result").ok_or_else(|| {
        let error: Value = answer.get_mended("error").unwrap_or_default();
        let said = text::line(error["message"].as_str().unwrap_or("it gave no reason"));
        Error::new(Kind::Other, format!("the server answered with an error: {said}"), "")
    })
}

/// After a charge, a refusal is the upstream's word and not the gateway's, and a repeat would not be free.
fn drop_refusal(answer: &mut Object) {
    if let Some(mut result) = answer.get::<Object>("result")
        && let Some(mut meta) = result.get::<Object>("_meta")
    {
        meta.remove(REFUSAL_KEY);
        result.set("_meta", meta);
        answer.set("result", result);
    }
}
