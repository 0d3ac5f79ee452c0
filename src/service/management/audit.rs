//! Listing and showing audit events.

use clap::Args;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::credentials::public_id;
use super::page::{Page, Pager};
use super::{About, Management, Operation};
use crate::error::{Error, Result};
use crate::policy::scope::Level;
use crate::policy::time::{Time, Window};
use crate::service::audit::{Described, Names};
use crate::service::model::{Actor, AuditFilter};

const TOOLSET: &str = "audit";

#[derive(Args, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ListAuditEvents {
    /// Such as key.revoked, action.called, or oauth.refused to see why a client cannot connect
    #[arg(long)]
    pub event: Option<String>,
    /// Only what concerns this user, who may have been deleted
    #[arg(long, value_name = "NAME")]
    pub user: Option<String>,
    /// Only what concerns this resource
    #[arg(long, value_name = "NAME")]
    pub resource: Option<String>,
    /// Only what concerns the key or grant with this id, or all with this name
    #[arg(long, value_name = "ID")]
    pub credential: Option<String>,
    /// From a date, a time in UTC, yesterday, or a span before now (2h, 7d)
    #[arg(long, value_name = "WHEN")]
    pub since: Option<String>,
    /// Up to a time, or to the end of a day
    #[arg(long, value_name = "WHEN")]
    pub until: Option<String>,
    /// The next_cursor of the answer before
    #[arg(skip)]
    pub cursor: Option<String>,
}

#[derive(Args, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ShowAuditEvent {
    /// The event's id, from the list
    pub id: String,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct AuditEvent {
    pub id: String,
    pub at: Time,
    pub event: String,
    #[serde(default)]
    pub sentence: String,
    /// Who did it, by their name at the time.
    pub actor: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub actor_id: Option<String>,
    /// The actor's IP address.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub address: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resource_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub client_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub credential_id: Option<String>,
    #[serde(flatten)]
    pub names: Names,
    /// Depends on the event. `via` is the key or grant with which the actor did it, and `was` has what a change replaced.
    pub detail: Map<String, Value>,
}

impl Operation for ListAuditEvents {
    const ABOUT: About = About {
        name: "list_audit_events",
        title: "List audit events",
        description: "List the audit log, newest first: every change, every call at the level create and every \
                      refused OAuth request. A member sees the events that concern them.",
        level: Level::Read,
        toolset: TOOLSET,
        path: "/v1/audit-events",
        admins_only: false,
    };
    type Output = Page<AuditEvent>;

    async fn run(self, management: &Management, actor: &Actor) -> Result<Self::Output> {
        let pager = Pager::new::<Self>(actor, self.cursor.as_deref())?;
        let user_id = match &self.user {
            Some(user) => Some(management.reports.audited_user(actor, public_id(user)?).await?),
            None => None,
        };
        let resource_id = match &self.resource {
            Some(resource) => Some(management.reports.audited_resource(actor, resource).await?),
            None => None,
        };
        let credential_ids = match &self.credential {
            Some(credential) => management.reports.audited_credentials(actor, public_id(credential)?).await?,
            None => Vec::new(),
        };
        let Window { since, until } =
            Window::parse(self.since.as_deref(), self.until.as_deref(), management.clock.now())
                .map_err(|(field, message)| Error::invalid(field, message))?;
        let event = self.event.map(|event| event.trim().to_ascii_lowercase());
        let filter =
            AuditFilter { event, credential_ids, since, until, user_id, resource_id, ..AuditFilter::default() };
        let found = management.audit.find(actor, filter, pager.after(), pager.wanted()).await?;
        Ok(pager.ending_at(found.stop).fill(found.rows.into_iter().map(AuditEvent::from), |event| &event.id))
    }
}

impl Operation for ShowAuditEvent {
    const ABOUT: About = About {
        name: "show_audit_event",
        title: "Show an audit event",
        description: "Show one event of the audit log.",
        level: Level::Read,
        toolset: TOOLSET,
        path: "/v1/audit-events/{id}",
        admins_only: false,
    };
    type Output = AuditEvent;

    async fn run(self, management: &Management, actor: &Actor) -> Result<Self::Output> {
        Ok(management.audit.record(actor, &self.id).await?.into())
    }
}

impl From<Described> for AuditEvent {
    fn from(Described { record, names, sentence, .. }: Described) -> Self {
        Self {
            id: record.id,
            at: record.at,
            event: record.event,
            actor: record.actor,
            actor_id: record.actor_id,
            address: record.address,
            user_id: record.user_id,
            resource_id: record.resource_id,
            client_id: record.client_id,
            credential_id: record.credential_id,
            detail: record.detail.0,
            names,
            sentence: sentence.to_string(),
        }
    }
}
