//! The way of one request: admit, read, decide, forward, relay.

use std::net::SocketAddr;
use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::Request;
use axum::http::header::ALLOW;
use axum::http::request::Parts;
use axum::http::{HeaderMap, Method, StatusCode};
use axum::response::{IntoResponse, Response};
use futures_util::FutureExt;
use serde_json::{Number, Value};
use tokio::time::Instant;

use super::buffer::Buffer;
use super::delivery::{Delivery, Dispatch};
use super::framing::{self, Accepts};
use super::metadata::behind_gateway;
use super::relay::{Expected, Relay};
use super::review::{Purpose, Review};
use super::rounds::Paid;
use super::watch::{self, Confirmed, Lifetime, Watch};
use super::{Gateway, MAX_WAITING, ResourceState, forward, ids};
use crate::app::bearer::{Admission, Bearer};
use crate::app::mcp_request::McpRequest;
use crate::app::tag::Tag;
use crate::app::tracker::Tracker;
use crate::crypto::random;
use crate::error::Error;
use crate::http::open_to_pages;
use crate::mcp::Era;
use crate::mcp::headers::{LAST_EVENT, SESSION};
use crate::mcp::message::{Edit, Message, edit};
use crate::mcp::refusal::Refusal;
use crate::offload::compute;
use crate::service::authorize::Allowed;
use crate::service::model::{Ending, OK};

pub struct Exchange {
    pub gateway: Arc<Gateway>,
    pub bearer: Bearer,
    pub admission: Admission,
    pub parts: Parts,
    pub tracker: Tracker,
}

/// An allowed request, with what goes to the upstream and what to look for in the answer.
pub struct Forwarding {
    pub allowed: Allowed,
    pub edits: Vec<Edit>,
    /// The name under which the request was counted.
    pub counted_as: String,
    pub action: Option<String>,
    pub paid: Option<Paid>,
    pub purpose: Option<Purpose>,
}

impl Forwarding {
    pub fn of(allowed: Allowed, counted_as: &str, purpose: Option<Purpose>) -> Self {
        Self { allowed, edits: Vec::new(), counted_as: counted_as.to_owned(), action: None, paid: None, purpose }
    }
}

/// A message as the upstream gets it.
struct Edited {
    bytes: Vec<u8>,
    /// Holds the request's share of the budget.
    _original: Bytes,
}

impl Gateway {
    pub async fn serve(self: &Arc<Self>, name: String, peer: SocketAddr, request: Request) -> Response {
        let mut response = self.exchange(&name, peer, request).await.into_response();
        open_to_pages(response.headers_mut());
        response
    }

    async fn exchange(self: &Arc<Self>, name: &str, peer: SocketAddr, request: Request) -> Result<Response, Refusal> {
        // Clients probe with HEAD, and need the challenge more than the 405.
        let McpRequest { bearer, admission, parts, message, tracker } =
            McpRequest::of(&self.app, behind_gateway, name, peer, request).await?;
        if !matches!(parts.method, Method::POST | Method::GET | Method::DELETE) {
            let refusal = Refusal::new(StatusCode::METHOD_NOT_ALLOWED, "An MCP endpoint takes POST, GET and DELETE.");
            return Ok(([(ALLOW, "POST, GET, DELETE")], refusal).into_response());
        }
        let exchange = Exchange { gateway: Arc::clone(self), bearer, admission, parts, tracker: tracker.clone() };
        let id = message.as_ref().map_or(Value::Null, |message| message.id.clone());
        Tag::note_resource(&exchange.admission.caller.resource);
        let answered = exchange.run(message, &id).await;
        answered.inspect_err(|refusal| tracker.refuse(refusal)).map_err(|refusal| refusal.about(&id))
    }
}

impl Exchange {
    async fn run(mut self, mut message: Option<Arc<Message>>, id: &Value) -> Result<Response, Refusal> {
        let (gateway, asked_at) = (Arc::clone(&self.gateway), Instant::now());
        let state = gateway.state_of(&self.admission.caller.resource);
        let slot = state.slots.take(&self.admission.caller.credential().lineage)?;
        // Before any wait, such as for a process to start.
        let call = message.as_deref().filter(|message| is_call(message));
        let key = call.and_then(|call| self.cancellation_key(call, &call.id));
        let cancellable = key.map(|key| state.cancellations.open(key));
        let mut if_disconnected = None;
        if self.admission.caller.resource.connection_kind.is_some() {
            if_disconnected = Some(self.await_connection(&mut message).boxed().await?);
        }
        if let Some(message) = message.as_ref().filter(|_| !self.lacks_connection()) {
            self.await_catalog(message).await;
        }
        // A body can be slow to arrive, and the decision must not rest on a view from before it.
        if !self.admission.asked_at.is_current() {
            self.admit_again().await?;
        }

        if cancellable.as_ref().is_some_and(|call| call.cancelled_at().is_some()) {
            return Err(watch::cancelled());
        }
        if self.lacks_connection()
            && let Some(answer) = if_disconnected
        {
            return self.refuse_unconnected(message.as_deref(), answer).boxed().await;
        }

        if let Some(confirmation) = message.as_ref().and_then(|message| self.confirm_connection(message)) {
            self.tracker.end(Ending::of(OK));
            return Ok(confirmation);
        }

        // Whatever else can refuse comes before the decision, which may charge.
        let mut headers = forward::callers_headers(&gateway.service().handles, &self.admission.caller, &self.parts)?;
        let session = headers.get(&SESSION).and_then(|id| id.to_str().ok()).map(str::to_owned);
        let era = message.as_ref().map_or(Era::Handshake, |message| message.era());
        let upstream = gateway.service().upstreams.connect(&self.admission.caller, session.as_deref(), era).await?;
        let secrets = gateway.service().upstreams.secrets(&self.admission.caller)?;
        let waiting_slot = Arc::clone(&state.waiting).try_acquire_owned().map_err(|_| {
            let message = format!("{MAX_WAITING} requests are waiting for this server. Nothing was done; try again.");
            Refusal::new(StatusCode::SERVICE_UNAVAILABLE, message).retry_after(Some(5))
        })?;
        let opens_urls = if_disconnected.is_some() && self.session_opens_urls(message.as_deref());
        let lifetime = self.lifetime(message.as_deref(), &headers);

        let admitted_at = Instant::now();
        let mut forwarding = match &message {
            Some(message) => self.decide(message).await?,
            None => self.decide_without_message(lifetime),
        };
        let allowed_at = gateway.service().now();
        let own_id = self.own_id(message.as_deref(), session.as_deref(), &state, &mut forwarding)?;
        let expected = expected(message.as_deref(), lifetime, own_id.is_some());
        let Forwarding { allowed, mut edits, counted_as, action, paid, purpose } = forwarding;
        edits.extend(message.as_ref().and_then(|message| self.tracker.pass_on(message, &mut headers)));
        let listens = message.as_ref().filter(|_| lifetime == Lifetime::Listening);
        let uris = listens.map(|message| message.uris.clone()).unwrap_or_default();
        // From here on only the connection holds the body, and only until it has written it.
        let body = match message {
            Some(message) => Some(body_of(message, own_id.clone(), edits).await?),
            None => None,
        };

        let Self { bearer, admission, parts, tracker, .. } = self;
        // Its headers hold on to the connection's buffer, which would otherwise have to be replaced.
        let (accepts, Parts { method, .. }) = (Accepts::of(&parts.headers), { parts });
        let charge_id = paid.as_ref().and_then(|paid| paid.charge_id.clone());
        forward::add_identity(&mut headers, &admission, bearer.address, charge_id.as_deref());
        let Admission { config, caller, .. } = admission;
        let review = purpose.map(|purpose| {
            let (gateway, caller, action) = (Arc::clone(&gateway), caller.clone(), action.clone());
            Arc::new(Review { gateway, caller, purpose, era, action, paid })
        });
        let upstream_timeout = config.settings.upstream_timeout;
        let watch = gateway.open_requests.add(|place| Watch {
            gateway: Arc::clone(&gateway),
            place,
            confirmed: Confirmed::as_admitted(config, &caller, admitted_at).into(),
            bearer,
            caller,
            admitted_at,
            allowed_at,
            counted_as,
            action,
            uris,
            cancellable,
            lifetime,
            upstream_timeout,
            tracker,
            _slot: slot,
        });
        let relay = Relay { watch, review, id: id.clone(), own_id, session, expected };
        let dispatch = Dispatch::of(allowed);
        let delivery = Delivery {
            upstream,
            secrets,
            method,
            headers,
            body,
            charge_id,
            dispatch,
            waiting_slot,
            if_disconnected,
            opens_urls,
        };
        answer(delivery, relay, accepts, asked_at).await
    }

    /// With no catalog, a client would keep the empty list that it got. And no tool runs before it is classified.
    async fn await_catalog(&self, message: &Message) {
        let (caller, era) = (&self.admission.caller, message.era());
        match (message.method.as_deref(), &message.subject) {
            (Some("tools/list"), _) => self.gateway.await_catalog(caller, era).await,
            // It is the import that finds out what the server speaks.
            (Some("initialize" | "server/discover"), _) if !caller.resource.is_command() => {
                self.gateway.await_catalog(caller, era).await
            }
            (Some("tools/call"), Some(action)) => self.gateway.await_classification(caller, era, action).await,
            _ => {}
        }
    }

    pub async fn admit_again(&mut self) -> Result<(), Refusal> {
        self.admission = self.bearer.admit(self.gateway.service()).boxed().await?;
        Ok(())
    }

    fn lifetime(&self, message: Option<&Message>, forwarded: &HeaderMap) -> Lifetime {
        match message {
            None if forwarded.contains_key(&LAST_EVENT) => Lifetime::Resumed,
            None if self.parts.method == Method::GET => Lifetime::Listening,
            Some(message) if message.is("subscriptions/listen") => Lifetime::Listening,
            Some(message) if is_call(message) => Lifetime::Call,
            _ => Lifetime::Short,
        }
    }

    /// Only a request in a session is cancelled by a notification.
    fn cancellation_key(&self, message: &Message, id: &Value) -> Option<String> {
        let session = self.parts.headers.get(&SESSION).filter(|_| !message.is_stateless())?.to_str().ok()?;
        Some(format!("{} {session} {id}", self.admission.caller.owner.user.id))
    }

    /// The id under which the upstream gets a request, if not the caller's. A cancellation gets the same.
    fn own_id(
        &self,
        message: Option<&Message>,
        session: Option<&str>,
        state: &ResourceState,
        forwarding: &mut Forwarding,
    ) -> Result<Option<String>, Error> {
        let Some(message) = message else {
            return Ok(None);
        };
        // Within a session, an upstream sends an answer to whichever request has its id. So a list is asked for
        // under one that the caller cannot give to a request whose answer we do not read.
        if matches!(forwarding.purpose, Some(Purpose::List | Purpose::Instructions)) {
            return Ok(Some(ids::request_id(&hex::encode(random::<16>()?), &message.id)));
        }
        let Some(session) = session.filter(|_| !message.is_stateless()) else {
            return Ok(None);
        };
        let namespace = self.gateway.service().handles.request_namespace(&self.admission.caller, session);
        if let Some(id) = cancelled_request(message) {
            self.cancellation_key(message, &id).inspect(|key| state.cancellations.cancel(key));
            forwarding.edits.push(edit("requestId", Some(ids::request_id(&namespace, &id))));
        }
        Ok(message.is_request().then(|| ids::request_id(&namespace, &message.id)))
    }
}

/// `tasks/result` waits for a task to end, and a method of the upstream's own may do any work.
fn is_call(message: &Message) -> bool {
    message.is("tools/call") || message.is("tasks/result") || (message.is_request() && message.known.is_none())
}

fn cancelled_request(message: &Message) -> Option<Value> {
    let params = message.is("notifications/cancelled").then_some(&message.params)?;
    params.get("requestId").map(Value::String).or_else(|| params.get::<Number>("requestId").map(Value::Number))
}

/// `is_filed_apart` says that the upstream cannot take the request for another session's or user's.
fn expected(message: Option<&Message>, lifetime: Lifetime, is_filed_apart: bool) -> Expected {
    match message {
        Some(message) if !message.is_request() => Expected::Receipt,
        Some(message) if message.is("initialize") => Expected::NewSession,
        Some(_) if is_filed_apart => Expected::Resumable,
        None if lifetime == Lifetime::Resumed => Expected::Resumable,
        _ => Expected::Unresumable,
    }
}

async fn body_of(message: Arc<Message>, own_id: Option<String>, edits: Vec<Edit>) -> Result<Bytes, Error> {
    if own_id.is_none() && edits.is_empty() {
        return Ok(message.bytes.clone());
    }
    let size = message.bytes.len();
    let edited = move || Edited { bytes: message.edited(own_id.as_deref(), &edits), _original: message.bytes.clone() };
    compute(size, edited).await.map(Bytes::from_owner)
}

async fn answer(delivery: Delivery, relay: Relay, accepts: Accepts, asked_at: Instant) -> Result<Response, Refusal> {
    match accepts {
        Accepts::Events if relay.watch.lifetime == Lifetime::Call => {
            let (charge_id, upstream_timeout) = (delivery.charge_id.clone(), relay.watch.upstream_timeout);
            Ok(framing::keep_alive(delivery.run(relay).boxed(), asked_at, upstream_timeout, charge_id).await)
        }
        Accepts::JsonOnly if !relay.id.is_null() && relay.watch.lifetime != Lifetime::Listening => {
            let (id, buffer) = (relay.id.clone(), Buffer::of(&relay.watch, &relay.watch.gateway.overdrafts.framing));
            framing::as_json(delivery.run(relay).boxed().await?, buffer)
                .boxed()
                .await
                .map_err(|refusal| refusal.after_sending(&id))
        }
        _ => delivery.run(relay).boxed().await,
    }
}

impl AsRef<[u8]> for Edited {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}
