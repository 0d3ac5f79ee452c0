//! What valetkey needs to count a use of an answer. The guard keeps it, so that any node can take the report.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use serde::{Deserialize, Serialize};

use crate::crypto::keys::MacKey;
use crate::error::{Error, Result};
use crate::policy::time::Time;
use crate::service::caller::Caller;
use crate::service::model::{Asked, Attempt, Resource, Target};

const PURPOSE: &str = "feed ticket";

/// The names are short because a report repeats them for each credential.
#[derive(Serialize, Deserialize)]
pub(super) struct Ticket {
    #[serde(rename = "c")]
    pub credential_id: String,
    #[serde(rename = "t")]
    until_ms: i64,
    /// Empty for a use that is no call.
    #[serde(rename = "a")]
    pub action: String,
    /// Absent unless the call gets a record.
    #[serde(rename = "r", skip_serializing_if = "Option::is_none")]
    recorded: Option<Recorded>,
}

#[derive(Serialize, Deserialize)]
enum Recorded {
    Action,
    Uri(String),
    Prompt(String),
}

impl Ticket {
    pub fn of(caller: &Caller, until: Time) -> Self {
        let asked = caller.attempt().and_then(Attempt::asked);
        Self {
            credential_id: caller.credential().id.clone(),
            until_ms: until.millis(),
            action: asked.map(|asked| asked.action.clone()).unwrap_or_default(),
            recorded: asked.filter(|_| caller.records_reads).map(|asked| match &asked.target {
                Target::Action | Target::None => Recorded::Action,
                Target::Uri(uri) => Recorded::Uri(uri.clone()),
                Target::Prompt(name) => Recorded::Prompt(name.clone()),
            }),
        }
    }

    pub fn signed(&self, key: &MacKey, resource: &Resource) -> Result<String> {
        let json = serde_json::to_vec(self).map_err(|error| Error::Unavailable(error.into()))?;
        let tag = key.tag(PURPOSE, &[resource.id.as_bytes(), &json]);
        Ok(BASE64_URL_SAFE_NO_PAD.encode([&tag[..], &json].concat()))
    }

    /// `None` unless it was given to this resource.
    pub fn verified(text: &str, key: &MacKey, resource: &Resource) -> Option<Self> {
        let bytes = BASE64_URL_SAFE_NO_PAD.decode(text).ok()?;
        let (tag, json) = bytes.split_first_chunk::<32>()?;
        key.verify(PURPOSE, &[resource.id.as_bytes(), json], tag).then(|| serde_json::from_slice(json).ok())?
    }

    /// When its answer ran out.
    pub fn until(&self) -> Time {
        Time::from_millis(self.until_ms)
    }

    /// What the call's record says, if it gets one.
    pub fn asked(&self) -> Option<Asked> {
        self.recorded.as_ref().map(|recorded| match recorded {
            Recorded::Action => Asked::action(&self.action),
            Recorded::Uri(uri) => Asked::uri(&self.action, uri),
            Recorded::Prompt(name) => Asked::prompt(&self.action, name),
        })
    }
}
