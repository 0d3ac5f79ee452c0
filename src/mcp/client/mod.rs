//! An MCP client in revision 2026-07-28 and the 2025 revisions, for the import and for the personal commands.
//!
//! It sends messages to one server, and keeps the session if the revision has one.

mod fault;
mod headers;
mod incoming;
mod requests;
mod streams;

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use axum::body::Bytes;
use http::header::{ACCEPT, CONTENT_TYPE};
use http::{HeaderMap, HeaderValue, Method, StatusCode};
use http_body_util::{BodyExt, Full};
use serde_json::{Value, json};
use tokio::sync::{Mutex, mpsc, watch};
use tokio::time::timeout;

pub use self::fault::Fault;
use self::headers::RequestHeaders;
use self::incoming::is_stream;
use self::requests::initialized;
pub use self::requests::{MAX_PAGES, client_info, stateless_meta};
pub use self::streams::Backoff;
use super::message::Message;
use super::object::Object;
use super::transport::{Answer, Outgoing, Request, SendState, Transport};
use super::{
    ACCEPTED, CAPABILITIES_KEY, CHARGE_HEADER, HANDSHAKE_VERSION, JSON, REFUSAL_KEY, SESSION_HEADER, VERSION_HEADER,
    VERSION_KEY, session,
};
use crate::net;

/// For a notification to be taken, and for a list that a call is waiting for.
const SHORT_TIMEOUT: Duration = Duration::from_secs(30);
/// An assistant kills a program that takes long to end.
const FAREWELL_TIMEOUT: Duration = Duration::from_secs(5);
/// Of the body of an HTTP error.
const MAX_REFUSAL: usize = 64 * 1024;

/// Takes a server's notifications and requests. They are dropped if nobody receives them.
pub type Inbox = mpsc::Sender<Object>;

type Result<V, T> = std::result::Result<V, Fault<<T as Transport>::Error>>;

/// How far the server is trusted.
#[derive(Clone, Copy)]
pub struct Rules {
    /// The most bytes of one of its messages.
    pub max_message: usize,
    /// For an import, which should get whatever tools can be had: any answer counts whichever id it has, a session is
    /// the one that the server named last, and paging that goes wrong ends the list. A person is shown the error instead.
    pub is_lenient: bool,
}

pub struct Client<T> {
    pub transport: T,
    rules: Rules,
    session: watch::Sender<Session>,
    /// If it is lenient. Some servers open one for any request, even one that they refuse.
    last_named_session: parking_lot::Mutex<Option<HeaderValue>>,
    reopening: Mutex<()>,
    request_headers: parking_lot::Mutex<RequestHeaders>,
    own_requests: AtomicU64,
}

/// Empty before a handshake, and in the revisions that have none.
#[derive(Clone, Default)]
struct Session {
    id: Option<HeaderValue>,
    version: Option<HeaderValue>,
    /// The `initialize` that began it.
    opening: Option<Arc<Message>>,
    /// Whether the handshake is complete.
    is_ready: bool,
}

impl<T: Transport> Client<T> {
    pub fn new(transport: T, rules: Rules) -> Arc<Self> {
        let (session, last_named_session, reopening, request_headers, own_requests) = Default::default();
        Arc::new(Self { transport, rules, session, last_named_session, reopening, request_headers, own_requests })
    }

    /// Returns the server's result or error, with the request's id. What comes before it goes to `inbox`.
    pub async fn ask(&self, request: &Arc<Message>, inbox: &Inbox) -> Result<Object, T> {
        if request.is("initialize") {
            let (answer, session) = self.open(request, inbox).await?;
            if answer.has("result") {
                self.session.send_replace(session);
            }
            return Ok(answer);
        }
        let tool = request.subject.as_ref().filter(|_| request.is("tools/call") && request.is_stateless());
        // Finding out from a refusal which headers the tool needs would cost a paid call its approval.
        if tool.is_some_and(|tool| !self.request_headers.lock().knows(tool)) {
            let params = json!({ "_meta": { VERSION_KEY: request.version, CAPABILITIES_KEY: {} } });
            drop(timeout(SHORT_TIMEOUT, self.list_tools(params, &mpsc::channel(1).0, drop)).await);
        }
        self.exchange(request, inbox).await
    }

    /// Sends a notification, or an answer to a request of the server's.
    pub async fn tell(&self, message: &Message) -> Result<(), T> {
        self.tell_in(&self.session_of(message), message).await?;
        if message.is("notifications/initialized") {
            self.session.send_if_modified(|session| !std::mem::replace(&mut session.is_ready, true));
        }
        Ok(())
    }

    /// Ends the session.
    pub async fn close(&self) {
        let session = self.session.send_replace(Session::default());
        let session = Session { id: self.last_named_session.lock().take().or(session.id), ..session };
        if session.id.is_some() {
            // A server need not let its clients end a session.
            drop(timeout(FAREWELL_TIMEOUT, self.transport.send(session.request(Method::DELETE))).await);
        }
    }

    async fn exchange(&self, request: &Message, inbox: &Inbox) -> Result<Object, T> {
        let mut session = self.session_of(request);
        let mut response = self.post(&session, request).await?;
        // The server has forgotten the session and done nothing. A client on stdio would never begin another.
        if let Some(id) = &session.id
            && tells_of_ended_session(&mut response, id.as_bytes()).await.map_err(Fault::Transport)?
        {
            session = self.reopen(&session, inbox).await?;
            if response.headers().contains_key(CHARGE_HEADER) {
                return Err(Fault::ChargedInLostSession);
            }
            response = self.post(&session, request).await?;
        }

        let was_charged = response.headers().contains_key(CHARGE_HEADER);
        let mut answer = self.await_answer(response, &request.id, &session, inbox).await?;
        if was_charged {
            drop_refusal(&mut answer);
        }
        if request.is("tools/list") && request.is_stateless() {
            let tools = answer.get::<Object>("result").and_then(|page| page.get_mended::<Vec<Value>>("tools"));
            self.request_headers.lock().learn(&tools.unwrap_or_default());
        }
        Ok(answer)
    }

    async fn open(&self, initialize: &Arc<Message>, inbox: &Inbox) -> Result<(Object, Session), T> {
        let response = self.post(&Session::default(), initialize).await?;
        let id = response.headers().get(SESSION_HEADER).cloned();
        let mut session = Session { id, opening: Some(Arc::clone(initialize)), ..Session::default() };
        let answer = self.await_answer(response, &initialize.id, &session, inbox).await?;
        let version = answer.get::<Object>("result").and_then(|result| result.get::<String>("protocolVersion"));
        let assumed = self.rules.is_lenient.then(|| HeaderValue::from_static(HANDSHAKE_VERSION));
        session.version = version.and_then(|version| version.parse().ok()).or(assumed);
        Ok((answer, session))
    }

    /// Repeats the handshake, once for all the requests that found the session gone.
    async fn reopen(&self, lost: &Session, inbox: &Inbox) -> Result<Session, T> {
        let _reopening = self.reopening.lock().await;
        let current = self.session.borrow().clone();
        let Some(initialize) = lost.opening.as_ref().filter(|_| current.id == lost.id) else {
            return Ok(current);
        };
        let (answer, session) = self.open(initialize, inbox).await?;
        self.result_of(&answer)?;
        self.tell_in(&session, &initialized()?).await?;
        let session = Session { is_ready: true, ..session };
        self.session.send_replace(session.clone());
        Ok(session)
    }

    async fn tell_in(&self, session: &Session, message: &Message) -> Result<(), T> {
        let told = async {
            let mut response = self.post(session, message).await?;
            if response.status().is_success() {
                return Ok(());
            }
            let body = net::read_up_to(response.body_mut(), MAX_REFUSAL).await.unwrap_or_default();
            Err(Fault::of_status(response.status(), &body))
        };
        timeout(SHORT_TIMEOUT, told).await.unwrap_or(Err(Fault::Slow))
    }

    fn session_of(&self, message: &Message) -> Session {
        if message.is_stateless() { Session::default() } else { self.session.borrow().clone() }
    }

    async fn post(&self, session: &Session, message: &Message) -> Result<Answer<T::Error>, T> {
        let mut request = session.request(Method::POST);
        request.headers.insert(CONTENT_TYPE, HeaderValue::from_static(JSON));
        if message.is_stateless() {
            request.headers.extend(self.request_headers.lock().headers(message));
        }
        request.body = Some(Outgoing::new(message.bytes.clone(), SendState::default()));
        if let Some(id) = self.last_named_session.lock().clone().filter(|_| !message.is("initialize")) {
            request.headers.insert(SESSION_HEADER, id);
        }
        let response = self.transport.send(request).await.map_err(Fault::Transport)?;
        if let Some(id) = response.headers().get(SESSION_HEADER).filter(|_| self.rules.is_lenient) {
            *self.last_named_session.lock() = Some(id.clone());
        }
        Ok(response)
    }
}

impl Session {
    fn request(&self, method: Method) -> Request {
        let mut headers = HeaderMap::from_iter([(ACCEPT, HeaderValue::from_static(ACCEPTED))]);
        for (name, value) in [(SESSION_HEADER, &self.id), (VERSION_HEADER, &self.version)] {
            if let Some(value) = value {
                headers.insert(name, value.clone());
            }
        }
        Request { method, headers, body: None }
    }
}

/// It puts back what it has to read of the body.
async fn tells_of_ended_session<E: 'static>(response: &mut Answer<E>, id: &[u8]) -> std::result::Result<bool, E> {
    let status = response.status();
    if status != StatusCode::BAD_REQUEST || is_stream(response) {
        return Ok(status == StatusCode::NOT_FOUND);
    }
    let body = Bytes::from(net::read_up_to(response.body_mut(), MAX_REFUSAL).await?);
    *response.body_mut() = Full::new(body.clone()).map_err(|never| match never {}).boxed();
    Ok(session::has_ended(status, &body, id))
}

/// After a charge, a refusal is the upstream's word and not the gateway's, and a repeat would not be free.
fn drop_refusal(answer: &mut Object) {
    answer.edit("result", |result| result.edit("_meta", |meta| meta.remove(REFUSAL_KEY)));
}
