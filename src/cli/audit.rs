//! `valetkey audit`

use anyhow::Result;
use clap::Subcommand;
use serde_json::Value;

use super::manager::{Manager, facts};
use crate::service::management::audit::{AuditEvent, ListAuditEvents, ShowAuditEvent};

#[derive(Subcommand)]
pub enum Command {
    /// List events, newest first
    List {
        #[command(flatten)]
        filter: ListAuditEvents,
        /// The most events to show
        #[arg(long, value_name = "N", default_value_t = 500)]
        limit: usize,
    },
    /// Show one event in full
    Show(ShowAuditEvent),
}

impl Command {
    pub async fn run(self, manager: &Manager<'_>) -> Result<()> {
        match self {
            Self::List { filter, limit } => {
                let events: Vec<AuditEvent> = manager.collect(filter, Some(limit)).await?;
                manager.show_list(&events, ["ID", "TIME", "EVENT", "ABOUT", "WHAT"], |event| {
                    let about = [&event.credential_id, &event.client_id, &event.user_id, &event.resource_id];
                    let about = about.into_iter().flatten().next().cloned().unwrap_or_default();
                    [&event.id, &event.at.to_string(), &event.event, &about, &event.sentence].map(String::from)
                })
            }
            Self::Show(which) => {
                let event = manager.call(which).await?;
                let named = |name: &Option<String>, id: &Option<String>| match (name, id) {
                    (Some(name), Some(id)) => Some(format!("{name} ({id})")),
                    (name, id) => name.clone().or(id.clone()),
                };
                let text = facts([
                    ("What", Some(event.sentence.clone())),
                    ("Event", Some(event.event.clone())),
                    ("Time", Some(event.at.to_string())),
                    ("Actor", Some(event.actor.clone())),
                    ("Address", event.address.clone()),
                    ("User", named(&event.names.username, &event.user_id)),
                    ("Resource", named(&event.names.resource, &event.resource_id)),
                    ("Client", named(&event.names.client_name, &event.client_id)),
                    ("Credential", named(&event.names.credential_name, &event.credential_id)),
                    ("Detail", Some(detail(&event)).filter(|detail| !detail.is_empty())),
                ]);
                manager.show(event, text)
            }
        }
    }
}

/// Values stay JSON, so that users' text cannot pass for another field or move the cursor.
fn detail(event: &AuditEvent) -> String {
    let field = |(name, value): (&String, &Value)| format!("{name}={value}");
    event.detail.iter().map(field).collect::<Vec<_>>().join(" ")
}
