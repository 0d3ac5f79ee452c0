//! Reaching a server behind the gateway. `mcp::transport` is all that the gateway and the import see of it.

mod command;
mod failure;
mod http;
pub mod masking;
pub mod oauth;
mod pool;
pub mod process;
pub mod secret_values;
pub mod sse;
mod tools;

use std::sync::Arc;

use serde_json::{Value, json};

pub use self::command::{Command, Variable};
pub use self::failure::Failure;
pub use self::http::{Account, Endpoint, HttpClients};
pub use self::pool::{Key, Pool};
pub use self::tools::{Offer, instructions_in, list_tools};
use crate::mcp::bridge::Bridge;
use crate::mcp::transport::{self, Request, Transport};

/// For a message that has to be read whole, such as a page of tools.
pub const MAX_PARSED: usize = 16 * 1024 * 1024;
/// For any message on a channel that carries all of a user's calls.
const MAX_BRIDGED: usize = 64 * 1024 * 1024;

pub type Answer = transport::Answer<Failure>;

#[derive(Clone)]
pub enum Upstream {
    /// Streamable HTTP, to which a caller's message passes as it is.
    Http(Endpoint),
    /// One user's channel to the server, and the credential that is using it.
    Bridged(Arc<Bridge<Failure>>, String),
}

impl Transport for Upstream {
    type Error = Failure;

    async fn send(&self, request: Request) -> Result<Answer, Failure> {
        match self {
            Self::Http(endpoint) => endpoint.send(request).await,
            Self::Bridged(bridge, credential) => Box::pin(bridge.send(credential, request)).await,
        }
    }

    fn is_passing(failure: &Failure) -> bool {
        matches!(failure, Failure::Unreachable { .. } | Failure::Broken { .. })
    }
}

/// What a bridge tells its server before it knows the callers. Roots are left out, because a file server takes them
/// in the place of the folders that the operator gave it.
fn bridged_capabilities() -> Value {
    json!({
        "sampling": { "context": {}, "tools": {} },
        "elicitation": { "form": {}, "url": {} },
        "extensions": { "io.modelcontextprotocol/ui": { "mimeTypes": ["text/html;profile=mcp-app"] } },
    })
}
