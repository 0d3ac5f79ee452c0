//! Finds out which revision a server speaks, and what it offers.

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::timeout;

use super::server::Server;
use super::{Error, Fault};
use crate::mcp::Era;
use crate::mcp::client::{client_info, stateless_meta};
use crate::mcp::object::Object;
use crate::mcp::{HANDSHAKE_VERSION, OLDEST_VERSION, SERVER_INFO_KEY, STATELESS_VERSION};
use crate::policy::text;

/// An older server may never answer a method that it does not know.
const DISCOVERY_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Description {
    pub era: Era,
    pub capabilities: Value,
    pub info: Value,
    pub instructions: Option<String>,
}

pub async fn open<E: Error>(server: &Arc<Server<E>>, capabilities: &Value, preferred: Era) -> Result<Description, E> {
    if preferred == Era::Stateless
        && let Some(description) = discover(server, capabilities).await
    {
        return Ok(description);
    }
    let refusal = match initialize(server, HANDSHAKE_VERSION, capabilities).await {
        Ok(description) => return Ok(description),
        Err(refusal) => refusal,
    };
    match discover(server, capabilities).await {
        Some(description) => Ok(description),
        // Some servers choke on a version or a capability that is newer than they are.
        None => initialize(server, OLDEST_VERSION, &json!({})).await.map_err(|_| refusal),
    }
}

async fn discover<E: Error>(server: &Arc<Server<E>>, capabilities: &Value) -> Option<Description> {
    let sent = server.ask("server/discover", &json!({ "_meta": stateless_meta(capabilities) })).ok()?;
    let result: Value = timeout(DISCOVERY_TIMEOUT, sent.answer()).await.ok()?.ok()?.get_mended("result")?;
    let is_stateless = result["supportedVersions"].as_array()?.contains(&STATELESS_VERSION.into());
    is_stateless.then(|| Description::of(Era::Stateless, &result, &result["_meta"][SERVER_INFO_KEY]))
}

async fn initialize<E: Error>(server: &Arc<Server<E>>, version: &str, capabilities: &Value) -> Result<Description, E> {
    let params = json!({ "protocolVersion": version, "capabilities": capabilities, "clientInfo": client_info() });
    let answer = server.ask("initialize", &params)?.answer().await?;
    let result: Value = answer.get_mended("result").ok_or_else(|| {
        let said = answer.get::<Object>("error").and_then(|error| error.get_mended::<String>("message"));
        Fault::Handshake(text::excerpt(&said.unwrap_or_default(), 20_000))
    })?;
    server.confirm();
    Ok(Description::of(Era::Handshake, &result, &result["serverInfo"]))
}

impl Description {
    fn of(era: Era, result: &Value, info: &Value) -> Self {
        let object_or = |value: &Value, otherwise: Value| if value.is_object() { value.clone() } else { otherwise };
        Self {
            era,
            capabilities: object_or(&result["capabilities"], json!({})),
            info: object_or(info, client_info()),
            instructions: result["instructions"].as_str().map(str::to_owned),
        }
    }

    /// `capability` is a JSON pointer, such as `/tools/listChanged`.
    pub fn offers(&self, capability: &str) -> bool {
        self.capabilities.pointer(capability).is_some_and(|value| value.is_object() || value == true)
    }
}
