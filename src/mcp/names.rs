//! The protocol's revisions, headers, `_meta` keys and media types.

/// The first revision with no handshake and no sessions, whose headers repeat the body.
pub const STATELESS_VERSION: &str = "2026-07-28";
/// The last revision with a handshake.
pub const HANDSHAKE_VERSION: &str = "2025-11-25";
pub const OLDEST_VERSION: &str = "2024-11-05";
pub const HANDSHAKE_VERSIONS: [&str; 4] = [OLDEST_VERSION, "2025-03-26", "2025-06-18", HANDSHAKE_VERSION];

pub const SESSION_HEADER: &str = "mcp-session-id";
pub const VERSION_HEADER: &str = "mcp-protocol-version";
pub const LAST_EVENT_HEADER: &str = "last-event-id";
pub const METHOD_HEADER: &str = "mcp-method";
pub const NAME_HEADER: &str = "mcp-name";
/// Ours: the id of the user for whom an upstream is asked.
pub const SUBJECT_HEADER: &str = "valetkey-subject";
/// Ours: on a request to an upstream and on its answer, if the gateway has charged for the call.
pub const CHARGE_HEADER: &str = "valetkey-charge-id";

pub const VERSION_KEY: &str = "io.modelcontextprotocol/protocolVersion";
pub const CAPABILITIES_KEY: &str = "io.modelcontextprotocol/clientCapabilities";
pub const CLIENT_INFO_KEY: &str = "io.modelcontextprotocol/clientInfo";
pub const SERVER_INFO_KEY: &str = "io.modelcontextprotocol/serverInfo";
pub const LOG_LEVEL_KEY: &str = "io.modelcontextprotocol/logLevel";
pub const SUBSCRIPTION_KEY: &str = "io.modelcontextprotocol/subscriptionId";
pub const RELATED_TASK_KEY: &str = "io.modelcontextprotocol/related-task";
/// Ours: why a call was not passed on, for programs.
pub const REFUSAL_KEY: &str = "valetkey/refusal";

pub const JSON: &str = "application/json";
pub const EVENT_STREAM: &str = "text/event-stream";
/// What a client has to accept.
pub const ACCEPTED: &str = "application/json, text/event-stream";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Era {
    /// 2024-11-05 and the 2025 revisions.
    Handshake,
    /// 2026-07-28.
    Stateless,
}

/// Revisions are dates, so they sort as text.
pub fn is_stateless(version: &str) -> bool {
    version.starts_with('2') && version >= STATELESS_VERSION
}
