//! Lists and calls tools for a script, in whichever revision the server speaks.

use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tokio::sync::mpsc;

use super::link::{initialized, message, result_of};
use super::{Inbox, Link, object};
use crate::mcp::object::Object;
use crate::mcp::reply::{self, METHOD_NOT_FOUND};
use crate::mcp::{CAPABILITIES_KEY, HANDSHAKE_VERSION, REFUSAL_KEY, STATELESS_VERSION, VERSION_KEY};
use crate::remote::{Error, Kind, Result};
use crate::wire::{Approval, Quote};

/// For whatever is not a tool's own work.
const PATIENCE: Duration = Duration::from_secs(120);
const MAX_ROUNDS: usize = 10;

pub struct Client {
    link: Arc<Link>,
    inbox: Inbox,
    /// What every request's `_meta` holds.
    meta: Value,
}

/// A tool's result, as the server wrote it.
pub struct Called(pub Object);

/// Why the gateway did not pass a call on.
#[derive(Deserialize)]
pub struct Refusal {
    pub reason: String,
    pub approval: Option<Approval>,
    pub quote: Option<Quote>,
    pub retry_after: Option<u64>,
}

impl Client {
    /// `on_progress` gets the `params` of each such notification.
    pub async fn open(link: &Arc<Link>, on_progress: fn(&Value)) -> Result<Self> {
        let (inbox, heard) = mpsc::channel(1);
        tokio::spawn(attend(Arc::clone(link), heard, on_progress));
        let info = json!({ "name": "valetkey", "version": env!("CARGO_PKG_VERSION") });
        let meta =
            json!({ VERSION_KEY: STATELESS_VERSION, CAPABILITIES_KEY: {}, "io.modelcontextprotocol/clientInfo": info });
        let client = Self { link: Arc::clone(link), inbox, meta };
        match in_time(client.ask("server/discover", &object(&json!({ "_meta": client.meta })))).await {
            Ok(found) if is_among(STATELESS_VERSION, found.get("supportedVersions")) => return Ok(client),
            Err(error) if matches!(error.kind, Kind::Credential | Kind::Unreachable | Kind::Tls) => return Err(error),
            // Older servers refuse in many ways.
            _ => {}
        }
        let params = json!({ "protocolVersion": HANDSHAKE_VERSION, "capabilities": {}, "clientInfo": info });
        in_time(client.ask("initialize", &object(&params))).await?;
        link.tell(&initialized()?).await?;
        Ok(Self { meta: json!({}), ..client })
    }

    pub async fn tools(&self) -> Result<Vec<Value>> {
        in_time(self.link.tools(json!({ "_meta": self.meta }), &self.inbox)).await
    }

    pub async fn call(&self, tool: &str, arguments: &RawValue) -> Result<Called> {
        let mut meta = self.meta.clone();
        meta["progressToken"] = "call".into();
        let mut params = object(&json!({ "name": tool, "_meta": meta }));
        params.set("arguments", arguments);
        for _ in 0..MAX_ROUNDS {
            let result = self.ask("tools/call", &params).await?;
            let asks = result.get::<Object>("inputRequests").is_some_and(|asked| asked.names().next().is_some());
            match (result.get::<String>("resultType").as_deref(), result.raw("requestState")) {
                (None | Some("complete"), _) => return Ok(Called(result)),
                (Some("input_required"), Some(state)) if !asks => params.set("requestState", state),
                _ => break,
            }
        }
        let advice = "Call it from an assistant, through `valetkey connect`.";
        Err(Error::other("the tool did not finish: it needs more from its caller than a command can give", advice))
    }

    async fn ask(&self, method: &str, params: &Object) -> Result<Object> {
        result_of(&self.link.ask(&self.link.own_request(method, params)?, &self.inbox).await?)
    }
}

impl Called {
    pub fn is_error(&self) -> bool {
        self.0.get("isError") == Some(true)
    }

    pub fn refusal(&self) -> Option<Refusal> {
        self.0.get::<Object>("_meta").filter(|_| self.is_error())?.get(REFUSAL_KEY)
    }
}

/// A server's request is answered, or the call that it belongs to would wait for ever.
async fn attend(link: Arc<Link>, mut heard: mpsc::Receiver<Object>, on_progress: fn(&Value)) {
    while let Some(said) = heard.recv().await {
        let answer = match (said.get::<String>("method").unwrap_or_default().as_str(), said.get::<Value>("id")) {
            ("ping", Some(id)) => reply::result(&id, json!({})),
            (_, Some(id)) => reply::error(&id, METHOD_NOT_FOUND, "valetkey call answers no questions"),
            ("notifications/progress", None) => {
                on_progress(&said.get_mended("params").unwrap_or_default());
                continue;
            }
            (_, None) => continue,
        };
        if let Err(error) = async { link.tell(&message(&object(&answer))?).await }.await {
            tracing::warn!("{error}");
        }
    }
}

fn is_among(version: &str, versions: Option<Vec<String>>) -> bool {
    versions.is_some_and(|versions| versions.iter().any(|supported| supported == version))
}

async fn in_time<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let late = || Error::new(Kind::Unreachable, "the server did not answer in time", "Try again later.");
    tokio::time::timeout(PATIENCE, work).await.map_err(|_| late())?
}
