//! The client's own requests: the handshake, and the pages of `tools/list`, also from servers that get paging wrong.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use serde_json::{Value, json};
use tokio::sync::mpsc;

use super::{Client, Fault, Inbox, Result};
use crate::crypto::secret::Fingerprint;
use crate::mcp::message::Message;
use crate::mcp::object::Object;
use crate::mcp::reply::{self, INVALID_PARAMS, METHOD_NOT_FOUND};
use crate::mcp::transport::Transport;
use crate::mcp::{CAPABILITIES_KEY, CLIENT_INFO_KEY, HANDSHAKE_VERSION, STATELESS_VERSION, VERSION_KEY};
use crate::policy::catalog::MAX_ACTIONS;

/// A server that filters its pages may send empty ones. One that always names a next page sends them for ever.
const MAX_IDLE_PAGES: usize = 20;
/// In its place, where a short list would pass for the whole.
pub const MAX_PAGES: usize = 1_000;

impl<T: Transport> Client<T> {
    /// An inbox for whoever answers no questions. A server's request is turned down, or the call that it belongs to
    /// would wait for ever. `on_progress` gets the `params` of each such notification.
    pub fn unattended(self: &Arc<Self>, on_progress: fn(&Value)) -> Inbox {
        let (client, (inbox, mut heard)) = (Arc::clone(self), mpsc::channel::<Object>(1));
        tokio::spawn(async move {
            while let Some(said) = heard.recv().await {
                let answer = match (said.get::<String>("method").unwrap_or_default().as_str(), said.get::<Value>("id"))
                {
                    ("ping", Some(id)) => reply::result(&id, json!({})),
                    (_, Some(id)) => reply::error(&id, METHOD_NOT_FOUND, "This client answers no questions."),
                    ("notifications/progress", None) => {
                        on_progress(&said.get_mended("params").unwrap_or_default());
                        continue;
                    }
                    (_, None) => continue,
                };
                match async { client.tell(&message(&Object::of(&answer))?).await }.await {
                    Ok(()) => {}
                    Err(Fault::Transport(error)) => {
                        tracing::warn!("a request of the server's was not answered: {error}")
                    }
                    Err(_) => tracing::warn!("the server did not take the answer to its request"),
                }
            }
        });
        inbox
    }

    /// The first half of the 2025 revisions' handshake. Returns the result.
    pub async fn initialize(&self, capabilities: &Value, inbox: &Inbox) -> Result<Object, T> {
        let params =
            json!({ "protocolVersion": HANDSHAKE_VERSION, "capabilities": capabilities, "clientInfo": client_info() });
        self.request("initialize", &Object::of(&params), inbox).await
    }

    /// The second half.
    pub async fn confirm(&self) -> Result<(), T> {
        self.tell(&initialized()?).await
    }

    /// Returns the result.
    pub async fn request(&self, method: &str, params: &Object, inbox: &Inbox) -> Result<Object, T> {
        self.result_of(&self.ask(&self.own_request(method, params)?, inbox).await?)
    }

    /// Hands `take` each entry of each page, so a tool may come twice.
    pub async fn list_tools(&self, mut params: Value, inbox: &Inbox, mut take: impl FnMut(Value)) -> Result<(), T> {
        let (mut names, mut cursors, mut idle_pages) = (HashSet::new(), HashSet::new(), 0);
        let is_lenient = self.rules.is_lenient;
        loop {
            let (tools, cursor) = match self.page(&params, inbox).await {
                Err(fault) if self.is_past_the_end(&params["cursor"], &fault) => return Ok(()),
                page => page?,
            };
            let known = names.len();
            names.extend(tools.iter().filter_map(|tool| tool["name"].as_str()).map(Fingerprint::of));
            if names.len() > MAX_ACTIONS {
                return Err(Fault::TooManyTools);
            }
            tools.into_iter().for_each(&mut take);
            idle_pages = if names.len() > known { 0 } else { idle_pages + 1 };
            // A cursor may repeat as long as it brings tools: some servers keep the position themselves.
            let leads_on = |cursor: &Value| cursors.insert(Fingerprint::of(cursor.to_string())) || idle_pages == 0;
            match cursor.filter(leads_on) {
                None => return Ok(()),
                Some(_) if is_lenient && idle_pages >= MAX_IDLE_PAGES => return Ok(()),
                Some(_) if !is_lenient && cursors.len() >= MAX_PAGES => return Err(Fault::TooManyPages),
                Some(cursor) => params["cursor"] = cursor,
            }
        }
    }

    /// Some servers name a cursor on their last page too, and then refuse it. For others an empty one leads to a page.
    fn is_past_the_end(&self, cursor: &Value, fault: &Fault<T::Error>) -> bool {
        match fault {
            Fault::Rejected { .. } if cursor == "" => true,
            _ if !self.rules.is_lenient || cursor.is_null() => false,
            Fault::Rejected { code, .. } => *code == Some(INVALID_PARAMS),
            fault => cursor == "" && fault.is_refusal(),
        }
    }

    /// For an import, an error counts even beside a result, which would pass for an empty list.
    pub(super) fn result_of(&self, answer: &Object) -> Result<Object, T> {
        let error = answer.get::<Object>("error");
        answer.get("result").filter(|_| error.is_none() || !self.rules.is_lenient).ok_or_else(|| {
            let error = error.unwrap_or_default();
            Fault::Rejected { code: error.get("code"), message: error.get_mended("message") }
        })
    }

    /// Its tools, and the cursor that it names.
    async fn page(&self, params: &Value, inbox: &Inbox) -> Result<(Vec<Value>, Option<Value>), T> {
        let request = self.own_request("tools/list", &Object::of(params))?;
        let page = self.result_of(&self.exchange(&request, inbox).await?)?;
        let tools = match page.raw("tools") {
            // Go writes an empty list as null.
            None if page.has("tools") => Vec::new(),
            _ => page.get_mended("tools").ok_or(Fault::NoList)?,
        };
        Ok((tools, page.get::<Value>("nextCursor").filter(|cursor| cursor.is_string() || cursor.is_number())))
    }

    fn own_request(&self, method: &str, params: &Object) -> Result<Arc<Message>, T> {
        let id = 1 + self.own_requests.fetch_add(1, Ordering::Relaxed);
        let mut request = Object::of(&json!({ "jsonrpc": "2.0", "id": id, "method": method }));
        request.set("params", params);
        message(&request).map(Arc::new)
    }
}

/// What every request's `_meta` holds in revision 2026-07-28.
pub fn stateless_meta(capabilities: &Value) -> Value {
    json!({ VERSION_KEY: STATELESS_VERSION, CAPABILITIES_KEY: capabilities, CLIENT_INFO_KEY: client_info() })
}

pub fn client_info() -> Value {
    json!({ "name": "valetkey", "version": env!("CARGO_PKG_VERSION") })
}

fn message<E>(envelope: &Object) -> std::result::Result<Message, Fault<E>> {
    Message::read(envelope.to_json().into()).map_err(|fault| Fault::Unsendable(fault.message))
}

pub(super) fn initialized<E>() -> std::result::Result<Message, Fault<E>> {
    message(&Object::of(&json!({ "jsonrpc": "2.0", "method": "notifications/initialized" })))
}
