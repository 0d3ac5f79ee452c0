//! Keys and grants that went with their owner or resource. The audit log keeps what they were, so that what they
//! did can be read for as long as it is kept.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::error::Result;
use crate::policy::limits::Limits;
use crate::policy::scope::Scope;
use crate::policy::time::Time;
use crate::policy::toolsets::Toolsets;
use crate::service::change::Change;
use crate::service::model::{
    Actor, AuditRecord, Credential, CredentialFilter, CredentialKind, Event, Listed, Status, Terms,
};
use crate::store::credentials;

const PAGE: i64 = 1_000;

/// A credential that exists, or one that the audit log remembers, which counts as revoked.
pub struct OnRecord {
    pub listed: Listed,
    pub deletion: Option<Deletion>,
}

pub struct Deletion {
    pub at: Time,
    /// In all, by then.
    pub spent: i64,
}

/// The detail of `key.deleted` and `grant.deleted`.
#[derive(Serialize, Deserialize)]
struct Detail {
    name: String,
    user_name: String,
    resource_name: String,
    hint: Option<String>,
    scope: Scope,
    toolsets: Toolsets,
    limits: Limits,
    created_at: Time,
    expires_at: Option<Time>,
    revoked_at: Option<Time>,
    last_used_at: Option<Time>,
    spent: i64,
}

/// Call it before deleting what these credentials belong to.
pub(in crate::service) async fn record_deletion(
    change: &mut Change,
    actor: &Actor,
    filter: CredentialFilter,
) -> Result<()> {
    let mut after = None;
    loop {
        let page = credentials::list(&mut change.tx, &filter, after.as_deref(), PAGE, change.now).await?;
        let Some(last) = page.last() else {
            return Ok(());
        };
        after = Some(last.credential.id.clone());
        let ids: Vec<_> = page.iter().map(|listed| listed.credential.id.as_str()).collect();
        let spent: HashMap<_, _> = credentials::spent_in_all(&mut change.tx, &ids).await?.into_iter().collect();
        for listed in page {
            let spent = spent.get(&listed.credential.id).copied().unwrap_or(0);
            change.record(actor, event_of(listed, spent))?;
        }
    }
}

fn event_of(Listed { credential, user_name, resource_name, last_used_at, .. }: Listed, spent: i64) -> Event {
    let name = if credential.kind == CredentialKind::Key { "key.deleted" } else { "grant.deleted" };
    let event = Event::new(name).credential(&credential);
    let Credential { name, hint, scope, toolsets, limits, created_at, expires_at, revoked_at, .. } = credential;
    let (toolsets, limits) = (toolsets.0, limits.0);
    let detail = Detail {
        name,
        user_name,
        resource_name,
        hint,
        scope,
        toolsets,
        limits,
        created_at,
        expires_at,
        revoked_at,
        last_used_at,
        spent,
    };
    event.with_all(serde_json::to_value(detail).unwrap_or_default())
}

pub(in crate::service) fn remembered(record: AuditRecord) -> Option<OnRecord> {
    let detail: Detail = serde_json::from_value(Value::Object(record.detail.0)).ok()?;
    let kind = if record.event == "key.deleted" { CredentialKind::Key } else { CredentialKind::Grant };
    let terms = Terms {
        resource_id: record.resource_id?,
        scope: detail.scope,
        toolsets: detail.toolsets,
        limits: detail.limits,
    };
    let credential = Credential {
        client_id: record.client_id,
        hint: detail.hint,
        expires_at: detail.expires_at,
        revoked_at: detail.revoked_at.or(Some(record.at)),
        ..Credential::new(record.credential_id?, kind, &detail.name, &record.user_id?, terms, detail.created_at)
    };
    let Detail { user_name, resource_name, last_used_at, .. } = detail;
    Some(OnRecord {
        listed: Listed { credential, user_name, resource_name, status_if_live: Status::Revoked, last_used_at },
        deletion: Some(Deletion { at: record.at, spent: detail.spent }),
    })
}
