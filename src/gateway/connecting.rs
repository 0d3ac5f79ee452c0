//! What a caller gets whose user has no connection to the upstream: a handshake of the gateway's own, and the link.

use std::sync::Arc;
use std::time::Duration;

use axum::http::{HeaderMap, HeaderName, Method, StatusCode};
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::calls::{HOLD, MAX_WAITING_ROUNDS, declined};
use super::exchange::Exchange;
use super::forward::{self, OPENS_URLS};
use super::framing::Accepts;
use super::relay::EVENT_HEADERS;
use crate::error::Error;
use crate::mcp::events::Event;
use crate::mcp::message::Message;
use crate::mcp::refusal::Refusal;
use crate::mcp::reply::{URL_ELICITATION_REQUIRED, code_for};
use crate::mcp::{REFUSAL_KEY, SERVER_INFO_KEY, SESSION_HEADER, STATELESS_VERSION, bridge};
use crate::offload::compute;
use crate::policy::decision::Denial;
use crate::policy::scope::Level;
use crate::service::caller::Call;
use crate::service::model::{Ending, OK};

/// The `requestState` of a client that waits for its user, followed by how often it has come back, and by
/// when the connection was made that the upstream has refused.
const WAITING: &str = "valetkey.connecting.";
const ELICITATION: &str = "valetkey_connection";
/// The only tool that is listed. Clients show a model no error of `tools/list`.
const TOOL: &str = "connect_account";
pub const NOT_CONNECTED: Ending = Ending::of("connection_required");
const PAUSE: Duration = Duration::from_millis(250);

impl Exchange {
    pub fn lacks_connection(&self) -> bool {
        self.admission.caller.owner.lacks_connection(&self.admission.caller.resource)
    }

    /// Of the session that the request is in or begins. Some servers name it in every answer, and clients take that over.
    pub fn session_opens_urls(&self, message: Option<&Message>) -> bool {
        let is_marked =
            self.parts.headers.get(SESSION_HEADER).is_some_and(|id| id.as_bytes().ends_with(OPENS_URLS.as_bytes()));
        is_marked || message.is_some_and(Message::begins_session_with_urls)
    }

    fn connected_at(&self) -> String {
        let caller = &self.admission.caller;
        caller.owner.connection(&caller.resource).map_or(0, |connection| connection.created_at.millis()).to_string()
    }

    /// Holds the retry of a client whose user is connecting, and takes our part out of it. Returns the answer for
    /// the case that there is no connection, now or when the upstream has been asked.
    pub async fn await_connection(&mut self, message: &mut Option<Arc<Message>>) -> Result<Response, Refusal> {
        let Some(message) = message else {
            let status = if self.parts.method == Method::GET { StatusCode::METHOD_NOT_ALLOWED } else { StatusCode::OK };
            return Ok(status.into_response());
        };
        let state: String = message.params.get("requestState").unwrap_or_default();
        let Some((round, refused)) = state.strip_prefix(WAITING).and_then(|state| state.split_once('.')) else {
            return self.without_connection(message, Some(0));
        };
        let sent = Arc::clone(message);
        let without_ours = move || {
            let edited = sent.edited(None, &[("requestState", None), ("inputResponses", None)]);
            Message::read(edited.into()).map(|edited| (edited, declined(&sent, ELICITATION)))
        };
        let (edited, has_declined) = compute(message.bytes.len(), without_ours).await??;
        let deadline = Instant::now() + HOLD;
        let is_pending = |exchange: &Self| exchange.lacks_connection() || exchange.connected_at() == refused;
        while !has_declined && is_pending(self) && Instant::now() < deadline && !*self.gateway.app.stopping.borrow() {
            sleep(PAUSE).await;
            self.admit_again().await?;
        }
        *message = Arc::new(edited);
        if has_declined && !self.lacks_connection() {
            self.tracker.end(NOT_CONNECTED);
            return Err(self.connection_required(message, None));
        }
        let goes_on = |round: &u8| *round < MAX_WAITING_ROUNDS && !has_declined && is_pending(self);
        self.without_connection(message, round.parse().ok().filter(goes_on))
    }

    /// Gives `answer`, unless the request would be refused with a connection too.
    pub async fn refuse_unconnected(&self, message: Option<&Message>, answer: Response) -> Result<Response, Refusal> {
        let (authorizer, caller) = (&self.gateway.service().authorizer, &self.admission.caller);
        let Some(message) = message.filter(|message| message.is_request() && !is_answered_here(message)) else {
            self.tracker.end(if message.is_some_and(|it| it.known.is_none()) { NOT_CONNECTED } else { Ending::of(OK) });
            return Ok(answer);
        };
        let verdict = match (&message.subject, message.known) {
            (Some(action), _) if message.is("tools/call") => {
                let arguments = Some(message.arguments());
                authorizer.authorize(caller, Call { arguments, ..Call::named(action) }).await?
            }
            (_, Some(known)) => authorizer.authorize_method(caller, Call::named(known.name), Level::Read).await?,
            (_, None) => Err(Denial::ConnectionRequired(String::new()).into()),
        };
        match verdict {
            Err(denied) if !matches!(denied.denial, Denial::ConnectionRequired(_)) => {
                Err(self.bearer.refuse_call(&self.admission, message, &denied))
            }
            _ => {
                self.tracker.end(NOT_CONNECTED);
                Ok(answer)
            }
        }
    }

    fn without_connection(&self, message: &Message, round: Option<u8>) -> Result<Response, Refusal> {
        if !message.is_request() {
            return Ok(StatusCode::ACCEPTED.into_response());
        }
        if is_answered_here(message) {
            return self.own_answer(message);
        }
        Ok(self.connection_required(message, round).about(&message.id).into_response())
    }

    /// `round` is how often the client has been asked to open the link or to wait. With `None`, text has to do.
    fn connection_required(&self, message: &Message, round: Option<u8>) -> Refusal {
        let resource = &self.admission.caller.resource;
        let (link, denial) = (&resource.connection_url, Denial::ConnectionRequired(resource.connection_url.clone()));
        let (text, facts) = (denial.to_string(), json!({ "reason": denial.reason(), "connection": { "url": link } }));
        let mut question =
            json!({ "mode": "url", "url": link, "message": format!("Connect your account at {}.", resource.name) });
        let can_retry = ["tools/call", "prompts/get", "resources/read"].iter().any(|method| message.is(method));
        match round {
            Some(round) if message.can_open_urls() && can_retry => {
                let mut result = json!({ "resultType": "input_required", "requestState": format!("{WAITING}{}.{}", round + 1, self.connected_at()) });
                if round == 0 {
                    result["inputRequests"] =
                        json!({ ELICITATION: { "method": "elicitation/create", "params": question } });
                }
                result["_meta"] = json!({ REFUSAL_KEY: facts });
                Refusal::result(result)
            }
            _ if !message.is_stateless() && self.session_opens_urls(None) => {
                question["elicitationId"] = format!("connection-{}", resource.name).into();
                let data = json!({ "elicitations": [question], REFUSAL_KEY: facts });
                Refusal::with_code(StatusCode::OK, URL_ELICITATION_REQUIRED, &text).with_data(data)
            }
            _ if message.is("tools/call") => Refusal::of_call(message, &text, Some(facts)),
            _ => Refusal::with_code(StatusCode::OK, code_for(StatusCode::FORBIDDEN), &text)
                .with_data(json!({ REFUSAL_KEY: facts })),
        }
    }

    /// A client whose handshake fails shows nobody the link. The session is a bridge's, so it goes on once connected.
    fn own_answer(&self, message: &Message) -> Result<Response, Refusal> {
        let caller = &self.admission.caller;
        let (name, link) = (&caller.resource.name, &caller.resource.connection_url);
        let text = format!("The tools of {name} need the user's own account. Have the user connect it at {link}");
        let (info, capabilities) =
            (json!({ "name": name, "version": "0" }), json!({ "tools": { "listChanged": true } }));
        let mut headers = HeaderMap::new();
        let mut result = match message.method.as_deref().unwrap_or_default() {
            "initialize" => {
                let session = bridge::new_session(&message.params.get("capabilities").unwrap_or_default())
                    .map_err(Error::from)?;
                let named =
                    session.parse().into_iter().map(|id| (HeaderName::from_static(SESSION_HEADER), id)).collect();
                let handles = &self.gateway.service().handles;
                headers = forward::upstreams_headers(handles, caller, &named, None, message.begins_session_with_urls());
                let version = bridge::agreed_version(message.params.get("protocolVersion"));
                json!({ "protocolVersion": version, "capabilities": capabilities, "serverInfo": info, "instructions": text })
            }
            "server/discover" => json!({
                "supportedVersions": [STATELESS_VERSION],
                "capabilities": { "tools": {} },
                "instructions": text,
                "_meta": { SERVER_INFO_KEY: info },
            }),
            "tools/list" => {
                let (schema, hints) = (json!({ "type": "object", "properties": {} }), json!({ "readOnlyHint": true }));
                json!({ "tools": [{ "name": TOOL, "description": text, "inputSchema": schema, "annotations": hints }] })
            }
            _ => json!({}),
        };
        if message.is_stateless() {
            (result["resultType"], result["ttlMs"], result["cacheScope"]) =
                ("complete".into(), Value::from(0), "private".into());
        }
        Ok((headers, Refusal::result(result).about(&message.id)).into_response())
    }

    /// The answer to a call of the stand-in tool, once the user has connected.
    pub fn confirm_connection(&self, message: &Message) -> Option<Response> {
        let resource = &self.admission.caller.resource;
        let is_ours = message.is("tools/call")
            && message.subject.as_deref() == Some(TOOL)
            && !resource.catalog.actions.contains_key(TOOL);
        (is_ours && resource.connection_kind.is_some()).then(|| {
            let text = format!(
                "The account is connected. List the tools of {} again, or have the user reconnect this client.",
                resource.name
            );
            let mut result = json!({ "content": [{ "type": "text", "text": text }] });
            if message.is_stateless() {
                result["resultType"] = "complete".into();
            }
            let answer = Refusal::result(result).about(&message.id);
            if message.is_stateless() || !matches!(Accepts::of(&self.parts.headers), Accepts::Events) {
                return answer.into_response();
            }
            // The client got no stream of its own while there was no connection.
            let changed = json!({ "jsonrpc": "2.0", "method": "notifications/tools/list_changed" }).to_string();
            let events = [changed, answer.into_message()].map(|data| Event::message(data).write());
            (EVENT_HEADERS, events.concat()).into_response()
        })
    }
}

fn is_answered_here(message: &Message) -> bool {
    ["initialize", "server/discover", "ping", "tools/list"].iter().any(|method| message.is(method))
}
