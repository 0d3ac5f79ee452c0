//! Asks an upstream for its tools, in whichever revision it speaks.

mod pages;

use std::time::Duration;

use http::header::{ACCEPT, CONTENT_TYPE};
use http::{HeaderMap, HeaderValue, Method};
use reqwest::Response;
use serde_json::{Value, json};
use url::Url;

use self::pages::Pages;
use super::events::Reader;
use super::reply::{self, INVALID_PARAMS, METHOD_NOT_FOUND};
use super::upstream::{Connections, Failure, MAX_PARSED, Upstream, read_up_to};
use super::{
    CAPABILITIES_KEY, EVENT_STREAM, HANDSHAKE_VERSION, JSON, METHOD_HEADER, SESSION_HEADER, STATELESS_VERSION,
    VERSION_HEADER, VERSION_KEY,
};
use crate::http::body::has_media_type;
use crate::policy::json::mended;
use crate::policy::text;
use crate::service::actor::InPerson;
use crate::service::config::Resource;
use crate::service::imports::{Import, Tool};
use crate::service::{Error, Result, Service};

/// For each of two attempts.
const TIME_LIMIT: Duration = Duration::from_secs(20);
const MAX_REDIRECTS: usize = 5;

/// Merges the upstream's tools into the resource's catalog, at an admin's wish.
pub async fn import_tools(service: &Service, actor: &InPerson, resource: &Resource) -> Result<Import> {
    actor.require_admin()?;
    let (resource, tools) = list_tools(service, &Connections::default(), Some(actor), resource).await?;
    service.import_tools(Some(actor), &resource, &tools).await
}

/// Reads the tools, and stores where they were found or why they were not. Returns the resource as it is then.
pub async fn list_tools(
    service: &Service,
    connections: &Connections,
    actor: Option<&InPerson>,
    resource: &Resource,
) -> Result<(Resource, Vec<Tool>)> {
    match find_tools(service, connections, resource).await? {
        Ok((found, tools)) => {
            // A server that has worked may redirect only for a while, so then it takes an admin to move it by more than
            // a trailing slash.
            let may_move = actor.is_some() || !resource.has_catalog || bare_path(&found) == bare_path(resource);
            let found = if may_move { found } else { resource.clone() };
            if found.upstream != resource.upstream {
                service.follow_redirect(actor, resource, &found).await?;
            }
            service.set_import_fault(&found, None).await?;
            Ok((found, tools))
        }
        Err(failure) => {
            let secrets = service.upstream_secrets(resource)?;
            let fault = secrets.hide(&failure.to_string());
            service.set_import_fault(resource, Some(&text::excerpt(&fault, 250))).await?;
            let cause = text::excerpt(&secrets.hide(&failure.in_full()), 400);
            let message = format!("the tools of {} were not imported: its upstream {cause}", resource.name);
            Err(Error::invalid("upstream", message))
        }
    }
}

fn bare_path(resource: &Resource) -> Option<&str> {
    Some(resource.upstream.as_ref()?.split('?').next()?.trim_end_matches('/'))
}

/// Follows redirects within the upstream's origin, and stores nothing.
pub async fn find_tools(
    service: &Service,
    connections: &Connections,
    resource: &Resource,
) -> Result<Result<(Resource, Vec<Tool>), Failure>> {
    let mut tried = resource.clone();
    let mut redirects = 0;
    loop {
        let failure = match as_any_client(&connections.to(service, &tried).await?).await {
            Ok(tools) => return Ok(Ok((tried, tools))),
            Err(failure) => failure,
        };
        let path = match &failure {
            Failure::Redirect { location, .. } => path_within(&service.upstream_url(&tried)?, location),
            _ => None,
        };
        match path.filter(|_| redirects < MAX_REDIRECTS) {
            Some(path) => tried = tried.with_upstream_path(&path)?,
            None => return Ok(Err(failure)),
        }
        redirects += 1;
    }
}

/// The path of a redirect that stays with the same server. Only the path is ever taken from it.
fn path_within(url: &Url, location: &str) -> Option<String> {
    let target = url.join(location).ok()?;
    // Behind a proxy that ends TLS, a server often takes its own scheme for http.
    let has_lost_tls = url.scheme() == "https" && target.host() == url.host() && target.port() == url.port();
    (target.origin() == url.origin() || has_lost_tls).then(|| target.path().to_owned())
}

/// Servers hide the tools that a client could not use, so we claim every capability. One that chokes on that, or
/// waits for us to live up to it, is asked again as the plainest client.
async fn as_any_client(upstream: &Upstream) -> Result<Vec<Tool>, Failure> {
    let attempt = async |capabilities: Value| {
        tokio::time::timeout(TIME_LIMIT, in_either_revision(upstream, capabilities)).await.unwrap_or(Err(Failure::Slow))
    };
    let every_capability = json!({
        "sampling": { "context": {}, "tools": {} },
        "elicitation": { "form": {}, "url": {} },
        "roots": {},
        "tasks": {
            "list": {},
            "cancel": {},
            "requests": { "sampling": { "createMessage": {} }, "elicitation": { "create": {} } },
        },
        "extensions": {
            "io.modelcontextprotocol/ui": { "mimeTypes": ["text/html;profile=mcp-app"] },
            "io.modelcontextprotocol/tasks": {},
        },
    });
    match attempt(every_capability).await {
        Err(Failure::Slow | Failure::Unreadable(_)) => attempt(json!({})).await,
        listed => listed,
    }
}

async fn in_either_revision(upstream: &Upstream, capabilities: Value) -> Result<Vec<Tool>, Failure> {
    let stateless = match Conversation::new(upstream).list_statelessly(&capabilities).await {
        Ok(Some(tools)) => return Ok(tools),
        other @ (Ok(None) | Err(Failure::Unreadable(_))) => other,
        Err(failure) => return Err(failure),
    };
    let mut conversation = Conversation::new(upstream);
    let listed = match conversation.shake_hands(&capabilities).await {
        Ok(()) => conversation.list(json!({})).await,
        // It knows no handshake, so its first answer stands.
        Err(_) if conversation.was_refused => stateless,
        Err(failure) => Err(failure),
    };
    conversation.end().await;
    Ok(listed?.unwrap_or_default())
}

struct Conversation<'a> {
    upstream: &'a Upstream,
    headers: HeaderMap,
    last_id: u32,
    /// Whether the last request was answered with a JSON-RPC error.
    was_refused: bool,
}

impl<'a> Conversation<'a> {
    fn new(upstream: &'a Upstream) -> Self {
        let headers = HeaderMap::from_iter([
            (ACCEPT, HeaderValue::from_static("application/json, text/event-stream")),
            (CONTENT_TYPE, HeaderValue::from_static(JSON)),
        ]);
        Self { upstream, headers, last_id: 0, was_refused: false }
    }

    async fn list_statelessly(mut self, capabilities: &Value) -> Result<Option<Vec<Tool>>, Failure> {
        self.headers.insert(VERSION_HEADER, HeaderValue::from_static(STATELESS_VERSION));
        self.headers.insert(METHOD_HEADER, HeaderValue::from_static("tools/list"));
        let meta = json!({
            VERSION_KEY: STATELESS_VERSION,
            CAPABILITIES_KEY: capabilities,
            "io.modelcontextprotocol/clientInfo": client_info(),
        });
        let listed = self.list(json!({ "_meta": meta })).await;
        // Some older servers open a session even for a request that they refuse.
        self.end().await;
        listed
    }

    async fn shake_hands(&mut self, capabilities: &Value) -> Result<(), Failure> {
        let params =
            json!({ "protocolVersion": HANDSHAKE_VERSION, "capabilities": capabilities, "clientInfo": client_info() });
        let result = result_of(self.ask("initialize", &params).await?)?;
        let version = result["protocolVersion"].as_str().and_then(|version| version.parse().ok());
        self.headers.insert(VERSION_HEADER, version.unwrap_or(HeaderValue::from_static(HANDSHAKE_VERSION)));
        self.post(json!({ "jsonrpc": "2.0", "method": "notifications/initialized" })).await.map(drop)
    }

    /// `None` if the server has no such method.
    async fn list(&mut self, mut params: Value) -> Result<Option<Vec<Tool>>, Failure> {
        let mut pages = Pages::default();
        loop {
            let answer = self.ask("tools/list", &params).await;
            let code = answer.as_ref().ok().and_then(|answer| answer["error"]["code"].as_i64()?.try_into().ok());
            match (code, params.get("cursor")) {
                (Some(METHOD_NOT_FOUND), None) => return Ok(None),
                // Its last page named a cursor too.
                (Some(INVALID_PARAMS), Some(_)) => return Ok(Some(pages.into_tools())),
                _ => {}
            }
            let cursor = match answer.and_then(result_of).and_then(|page| pages.add(&page)) {
                // Some servers send an empty cursor for "no more", and then refuse it.
                Err(Failure::Unreadable(_)) if params["cursor"] == "" && !pages.is_too_long() => None,
                cursor => cursor?,
            };
            match cursor {
                Some(cursor) => params["cursor"] = cursor,
                None => return Ok(Some(pages.into_tools())),
            }
        }
    }

    async fn ask(&mut self, method: &str, params: &Value) -> Result<Value, Failure> {
        self.last_id += 1;
        let request = json!({ "jsonrpc": "2.0", "id": self.last_id, "method": method, "params": params });
        let response = self.post(request).await?;
        if let Some(session) = response.headers().get(SESSION_HEADER) {
            self.headers.insert(SESSION_HEADER, session.clone());
        }
        let answer = self.answer_in(response).await?;
        self.was_refused = answer["error"].is_object();
        Ok(answer)
    }

    /// The first message that is an answer. A stream may bring notifications and requests before it.
    async fn answer_in(&self, mut response: Response) -> Result<Value, Failure> {
        let parse = |json: &[u8]| -> Value {
            serde_json::from_slice(&mended(json.strip_prefix("\u{FEFF}".as_bytes()).unwrap_or(json)))
                .unwrap_or_default()
        };
        let is_answer = |message: &Value| message["result"].is_object() || message["error"].is_object();
        if !has_media_type(response.headers(), EVENT_STREAM) {
            let body = read_up_to(&mut response, MAX_PARSED).await?;
            if body.len() > MAX_PARSED {
                return Err(Failure::TooLarge);
            }
            return Some(parse(&body)).filter(is_answer).ok_or_else(|| Failure::not_mcp(response.status()));
        }
        let mut reader = Reader::default();
        while let Some(chunk) = response.chunk().await? {
            for event in reader.push(&chunk) {
                let message = parse(event.data.unwrap_or_default().as_bytes());
                if is_answer(&message) {
                    return Ok(message);
                }
                if message["method"].is_string() && !message["id"].is_null() {
                    self.post(reply::error(&message["id"], METHOD_NOT_FOUND, "This client only lists tools.")).await?;
                }
            }
            if reader.pending.len() > MAX_PARSED {
                return Err(Failure::TooLarge);
            }
        }
        Err(Failure::not_mcp(response.status()))
    }

    async fn post(&self, message: Value) -> Result<Response, Failure> {
        self.upstream.send(Method::POST, self.headers.clone(), Some(message.to_string().into())).await
    }

    async fn end(mut self) {
        if self.headers.contains_key(SESSION_HEADER) {
            self.headers.remove(METHOD_HEADER);
            self.headers.remove(VERSION_HEADER);
            // A server need not let its clients end a session.
            drop(self.upstream.send(Method::DELETE, self.headers, None).await);
        }
    }
}

fn result_of(mut answer: Value) -> Result<Value, Failure> {
    if answer["error"].is_object() {
        // Cut to its final length only once secrets are hidden, so that none survives in part.
        let message = text::excerpt(answer["error"]["message"].as_str().unwrap_or_default(), 20_000);
        return Err(Failure::Unreadable(format!("answered with the error {message:?}")));
    }
    Ok(answer["result"].take())
}

fn client_info() -> Value {
    json!({ "name": "valetkey", "version": env!("CARGO_PKG_VERSION") })
}
