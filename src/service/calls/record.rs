//! A record of a call, as commands, routes, exports and the log give it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::{NO_CALL, UNREADABLE};
use crate::export::Exported;
use crate::policy::blocklist::Blocked;
use crate::policy::decision::{READ_RESOURCE, REASONS};
use crate::policy::scope::Level;
use crate::policy::text::{capitalised, quoted};
use crate::policy::time::Time;
use crate::service::model::{ALLOWED, Cause, FAILED, INVALID_REQUEST, OK, TOOL_ERROR};
use crate::service::usage::{OTHER_ACTIONS, UpstreamFault};
use crate::store::calls::{CallRow, Class};

/// Besides the reasons for refusals.
pub const OUTCOMES: [&str; 5] = [OK, TOOL_ERROR, FAILED, ALLOWED, INVALID_REQUEST];

// Names are as they were at the time. A doc comment would end up in the schemas.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct CallRecord {
    pub id: String,
    /// When the call began.
    pub at: Time,
    pub sentence: String,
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
    pub fn duration(&self) -> Option<String> {
        self.duration_ms.map(|millis| match millis {
            ..10.0 => format!("{millis:.1} ms"),
            ..1_000.0 => format!("{millis:.0} ms"),
            _ => format!("{:.1} s", millis / 1e3),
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

fn sentence(row: &CallRow) -> String {
    let kind = if row.client_id.is_some() { "application" } else { "key" };
    let who = format!("The {kind} {:?} of {}", row.credential_name, quoted(&row.username));
    let (verb, past, object) = match (row.action.as_str(), &row.uri, &row.prompt) {
        (NO_CALL, ..) => ("connect", "connected", String::new()),
        (UNREADABLE, ..) => ("send", "sent", " a request that could not be read".into()),
        (OTHER_ACTIONS, ..) => ("call", "called", " other actions".into()),
        ("resources/subscribe", Some(uri), _) => ("watch", "watched", format!(" {}", quoted(uri))),
        (action, Some(path), _) if action != READ_RESOURCE && path.starts_with('/') => {
            ("call", "called", format!(" {} for {}", quoted(action), quoted(path)))
        }
        (_, Some(uri), _) => ("read", "read", format!(" {}", quoted(uri))),
        (READ_RESOURCE, ..) => ("read", "read", " resources".into()),
        (.., Some(prompt)) => ("get", "got", format!(" the prompt {}", quoted(prompt))),
        (action, ..) => ("call", "called", format!(" {}", quoted(action))),
    };
    let deed = match (row.class, row.outcome.as_str()) {
        (Class::Refused, _) | (_, FAILED) => format!("tried to {verb}"),
        (_, ALLOWED) => format!("was allowed to {verb}"),
        _ => past.to_owned(),
    };
    let via = row.via.as_deref().map(|outer| format!(" through {}", quoted(outer))).unwrap_or_default();
    let times = if row.count > 1 { format!(" {} times", row.count) } else { String::new() };
    let mut sentence = format!("{who} {deed}{object}{via} at {}{times}{}.", row.resource, outcome_of(row));
    if row.unlisted {
        sentence += " The catalog has no such action.";
    }
    if row.last_at.is_some() {
        sentence += " The calls came too fast to be recorded one by one, so they were counted.";
    }
    sentence
}

fn outcome_of(row: &CallRow) -> String {
    let cause = row.cause.as_deref().unwrap_or_default();
    let remark = Cause::remark_on(cause).map(str::to_owned);
    let remark = remark.or_else(|| Some(format!("the server {}", cause.parse::<UpstreamFault>().ok()?.cause())));
    let code = row.error_code.map(|code| format!(" ({code})")).unwrap_or_default();
    let blocked = Blocked::ALL.into_iter().find(|entry| entry.id() == cause);
    match (row.outcome.as_str(), remark, blocked) {
        (OK | ALLOWED, None, _) => String::new(),
        (OK | ALLOWED, Some(remark), _) => format!(". {}", capitalised(&remark)),
        (TOOL_ERROR, ..) => ", and the tool reported an error".into(),
        (FAILED, remark, _) => format!(", but {}{code}", remark.as_deref().unwrap_or("the call failed")),
        (_, _, Some(entry)) => format!(", and was refused: no key or token can ever {}", entry.deed()),
        (reason, remark, None) => {
            let known = REASONS.into_iter().find(|(word, _)| *word == reason).map(|(_, why)| why);
            format!(", and was refused: {}", remark.as_deref().or(known).unwrap_or("the request was not valid"))
        }
    }
}
