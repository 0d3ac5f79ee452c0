//! A record of a call, as commands, routes, exports and the log give it.

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::RawValue;

use super::sentence::sentence;
use crate::export::Exported;
use crate::message::Message;
use crate::policy::scope::Level;
use crate::policy::time::Time;
use crate::service::model::{ALLOWED, FAILED, INVALID_REQUEST, OK, TOOL_ERROR};
use crate::store::calls::CallRow;

/// Besides the reasons for refusals.
pub const OUTCOMES: [&str; 5] = [OK, TOOL_ERROR, FAILED, ALLOWED, INVALID_REQUEST];

// Names are as they were at the time. A doc comment would end up in the schemas.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct CallRecord {
    pub id: String,
    /// When the call began.
    pub at: Time,
    #[serde(deserialize_with = "as_written")]
    #[schemars(with = "String")]
    pub sentence: Message,
    pub username: String,
    pub user_id: String,
    pub credential_id: String,
    /// A key's label, or the name of a grant's client.
    pub credential_name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub client_id: Option<String>,
    pub resource: String,
    pub resource_id: String,
    /// A tool, or a method such as resources/read or prompts/get.
    pub action: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub uri: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prompt: Option<String>,
    /// The tool that was called in order to run this one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub via: Option<String>,
    /// What it needed. Absent if it was refused.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub level: Option<Level>,
    /// ok, tool_error or failed where valetkey saw the answer, allowed where it only decided, or a refusal's reason.
    pub outcome: String,
    /// Why it failed, or the entry of the blocklist.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cause: Option<String>,
    /// Of the server's JSON-RPC error.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error_code: Option<i64>,
    /// Until the answer or, where valetkey only decided, the decision.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub duration_ms: Option<f64>,
    /// How many calls it stands for. Above 1, they came too fast to be recorded one by one.
    pub count: i64,
    /// When the last of those began.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_at: Option<Time>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub address: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trace_id: Option<String>,
    /// No key or token is given them.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(skip)]
    pub arguments: Option<Box<RawValue>>,
}

fn as_written<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Message, D::Error> {
    String::deserialize(deserializer).map(Message::from)
}

impl From<CallRow> for CallRecord {
    fn from(row: CallRow) -> Self {
        Self {
            sentence: sentence(&row),
            id: row.id,
            at: row.at,
            username: row.username,
            user_id: row.user_id,
            credential_id: row.credential_id,
            credential_name: row.credential_name,
            client_id: row.client_id,
            resource: row.resource,
            resource_id: row.resource_id,
            action: row.action,
            uri: row.uri,
            prompt: row.prompt,
            via: row.via,
            level: row.class.as_str().parse().ok(),
            outcome: row.outcome,
            cause: row.cause,
            error_code: row.error_code,
            duration_ms: row.micros.map(|micros| micros as f64 / 1e3),
            count: row.count,
            last_at: row.last_at,
            address: row.address,
            trace_id: row.trace_id,
            arguments: None,
        }
    }
}

impl CallRecord {
    /// `0.4 ms`, `120 ms` or `3.5 s`.
    pub fn duration(&self) -> Option<Message> {
        let with_tenths = |amount: f64| {
            let tenths = format!("{amount:.1}");
            let (whole, fraction) = tenths.split_once('.').unwrap_or_default();
            t!("{whole}.{fraction}", whole, fraction)
        };
        self.duration_ms.map(|millis| match millis {
            ..10.0 => Message::join([with_tenths(millis), "ms".into()], " "),
            ..1_000.0 => format!("{millis:.0} ms").into(),
            _ => Message::join([with_tenths(millis / 1e3), "s".into()], " "),
        })
    }
}

impl Exported for CallRecord {
    const NAME: &'static str = "calls";
    const COLUMNS: &'static str = "id at sentence username user_id credential_name credential_id client_id resource \
                                   resource_id action uri prompt via level outcome cause error_code duration_ms count \
                                   last_at address trace_id arguments";

    fn id(&self) -> &str {
        &self.id
    }
}
